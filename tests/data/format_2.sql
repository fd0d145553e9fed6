CREATE TABLE wsr_mq_commits (
    session bigint NOT NULL,
    number bigint NOT NULL,
    at bigint NOT NULL
);
CREATE TABLE wsr_mq_destinations (
    manager integer NOT NULL,
    name text NOT NULL COLLATE pg_catalog."C",
    definition text NOT NULL COLLATE pg_catalog."C",
    depth bigint DEFAULT 0 NOT NULL,
    topic integer DEFAULT 0 NOT NULL
);
CREATE TABLE wsr_mq_events (
    number bigint NOT NULL,
    manager integer NOT NULL,
    at bigint NOT NULL,
    kind text NOT NULL COLLATE pg_catalog."C",
    queue text NOT NULL COLLATE pg_catalog."C",
    message_id text NOT NULL COLLATE pg_catalog."C",
    trace_id text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    thread bigint NOT NULL,
    final integer DEFAULT 0 NOT NULL,
    correlation text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    call_id text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    common_id text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    detail text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C"
);
CREATE SEQUENCE wsr_mq_events_number_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE wsr_mq_events_number_seq OWNED BY wsr_mq_events.number;
CREATE TABLE wsr_mq_instances (
    manager integer NOT NULL,
    call_id text NOT NULL COLLATE pg_catalog."C",
    process text NOT NULL COLLATE pg_catalog."C",
    queue text NOT NULL COLLATE pg_catalog."C",
    message_id text NOT NULL COLLATE pg_catalog."C",
    trace_id text NOT NULL COLLATE pg_catalog."C",
    since bigint NOT NULL,
    waiting_for text NOT NULL COLLATE pg_catalog."C",
    awaits text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE wsr_mq_keys (
    manager integer NOT NULL,
    key text NOT NULL COLLATE pg_catalog."C",
    value text NOT NULL COLLATE pg_catalog."C",
    expires bigint NOT NULL
);
CREATE TABLE wsr_mq_managers (
    id integer NOT NULL,
    name text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE wsr_mq_messages (
    seq bigint NOT NULL,
    manager integer NOT NULL,
    queue text NOT NULL COLLATE pg_catalog."C",
    state integer NOT NULL,
    rank integer NOT NULL,
    lane text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    due bigint DEFAULT 0 NOT NULL,
    expires bigint DEFAULT 0 NOT NULL,
    wake bigint DEFAULT 0 NOT NULL,
    holder text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    deliveries bigint DEFAULT 0 NOT NULL,
    returned bigint DEFAULT 0 NOT NULL,
    id text NOT NULL COLLATE pg_catalog."C",
    trace_id text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    correlation text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    sent_at bigint NOT NULL,
    ttl bigint DEFAULT 0 NOT NULL,
    stream text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    number bigint DEFAULT 0 NOT NULL,
    call_id text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    cause text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    parts text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    format integer NOT NULL,
    header text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    body bytea NOT NULL,
    trouble text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    ready_at bigint DEFAULT 0 NOT NULL,
    size bigint DEFAULT 0 NOT NULL,
    checksum bigint DEFAULT 0 NOT NULL,
    exempt integer DEFAULT 0 NOT NULL,
    dedup text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C"
)
WITH (autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='5000', vacuum_index_cleanup='on', vacuum_truncate=off);
CREATE TABLE wsr_mq_meta (
    format integer NOT NULL,
    stamp bigint NOT NULL
);
ALTER TABLE ONLY wsr_mq_meta REPLICA IDENTITY FULL;
CREATE TABLE wsr_mq_owners (
    owner text NOT NULL,
    expires bigint NOT NULL
);
CREATE TABLE wsr_mq_parts (
    key text NOT NULL COLLATE pg_catalog."C",
    number integer NOT NULL,
    data bytea NOT NULL
);
CREATE TABLE wsr_mq_ranges (
    manager integer NOT NULL,
    stream text NOT NULL COLLATE pg_catalog."C",
    high bigint NOT NULL,
    low bigint NOT NULL
);
CREATE TABLE wsr_mq_steps (
    manager integer NOT NULL,
    call_id text NOT NULL COLLATE pg_catalog."C",
    number integer NOT NULL,
    record text NOT NULL COLLATE pg_catalog."C",
    format integer NOT NULL,
    body bytea NOT NULL
);
CREATE TABLE wsr_mq_subscriptions (
    manager integer NOT NULL,
    topic text NOT NULL COLLATE pg_catalog."C",
    queue text NOT NULL COLLATE pg_catalog."C",
    selector text NOT NULL COLLATE pg_catalog."C"
);
ALTER TABLE ONLY wsr_mq_events ALTER COLUMN number SET DEFAULT nextval('wsr_mq_events_number_seq'::regclass);
INSERT INTO wsr_mq_commits VALUES (6154214564706548527, 37, 1798284669522361);
INSERT INTO wsr_mq_destinations VALUES (1, 'DMQ', '{"name": "DMQ", "kind": "dead", "max_deliveries": null, "ttl": null, "capacity": null, "ordered": false, "backoff": {"initial": 1.0, "factor": 2, "maximum": 300.0, "jitter": 0.1}, "dead_queue": null, "dead_fallback": "keep", "on_expiry": "dead", "dedup_window": 86400000000, "remote_manager": "", "remote_queue": "", "send_paused": false, "receive_paused": false, "reordering": false}', 0, 0);
INSERT INTO wsr_mq_destinations VALUES (1, 'done', '{"name": "done", "kind": "local", "max_deliveries": 10, "ttl": null, "capacity": null, "ordered": false, "backoff": {"initial": 1.0, "factor": 2, "maximum": 300.0, "jitter": 0.1}, "dead_queue": "DMQ", "dead_fallback": "keep", "on_expiry": "dead", "dedup_window": 86400000000, "remote_manager": "", "remote_queue": "", "send_paused": false, "receive_paused": false, "reordering": false}', 0, 0);
INSERT INTO wsr_mq_destinations VALUES (1, 'news', '{"name": "news", "kind": "topic", "max_deliveries": 10, "ttl": null, "capacity": null, "ordered": false, "backoff": {"initial": 1.0, "factor": 2, "maximum": 300.0, "jitter": 0.1}, "dead_queue": null, "dead_fallback": "keep", "on_expiry": "dead", "dedup_window": 86400000000, "remote_manager": "", "remote_queue": "", "send_paused": false, "receive_paused": false, "reordering": false}', 0, 1);
INSERT INTO wsr_mq_destinations VALUES (1, 'all', '{"name": "all", "kind": "local", "max_deliveries": 10, "ttl": null, "capacity": null, "ordered": false, "backoff": {"initial": 1.0, "factor": 2, "maximum": 300.0, "jitter": 0.1}, "dead_queue": "DMQ", "dead_fallback": "keep", "on_expiry": "dead", "dedup_window": 86400000000, "remote_manager": "", "remote_queue": "", "send_paused": false, "receive_paused": false, "reordering": false}', 0, 0);
INSERT INTO wsr_mq_destinations VALUES (1, 'east', '{"name": "east", "kind": "local", "max_deliveries": 10, "ttl": null, "capacity": null, "ordered": false, "backoff": {"initial": 1.0, "factor": 2, "maximum": 300.0, "jitter": 0.1}, "dead_queue": "DMQ", "dead_fallback": "keep", "on_expiry": "dead", "dedup_window": 86400000000, "remote_manager": "", "remote_queue": "", "send_paused": false, "receive_paused": false, "reordering": false}', 0, 0);
INSERT INTO wsr_mq_destinations VALUES (1, 'keyed', '{"name": "keyed", "kind": "local", "max_deliveries": 10, "ttl": null, "capacity": null, "ordered": false, "backoff": {"initial": 1.0, "factor": 2, "maximum": 300.0, "jitter": 0.1}, "dead_queue": "DMQ", "dead_fallback": "keep", "on_expiry": "dead", "dedup_window": 86400000000, "remote_manager": "", "remote_queue": "", "send_paused": false, "receive_paused": false, "reordering": false}', 0, 0);
INSERT INTO wsr_mq_destinations VALUES (1, 'work', '{"name": "work", "kind": "local", "max_deliveries": 1, "ttl": null, "capacity": null, "ordered": false, "backoff": {"initial": 1.0, "factor": 2, "maximum": 300.0, "jitter": 0.1}, "dead_queue": "DMQ", "dead_fallback": "keep", "on_expiry": "dead", "dedup_window": 86400000000, "remote_manager": "", "remote_queue": "", "send_paused": false, "receive_paused": false, "reordering": false}', 0, 0);
INSERT INTO wsr_mq_destinations VALUES (1, 'requests', '{"name": "requests", "kind": "local", "max_deliveries": 10, "ttl": null, "capacity": null, "ordered": false, "backoff": {"initial": 1.0, "factor": 2, "maximum": 300.0, "jitter": 0.1}, "dead_queue": "DMQ", "dead_fallback": "keep", "on_expiry": "dead", "dedup_window": 86400000000, "remote_manager": "", "remote_queue": "", "send_paused": false, "receive_paused": false, "reordering": false}', 0, 0);
INSERT INTO wsr_mq_destinations VALUES (1, 'replies', '{"name": "replies", "kind": "local", "max_deliveries": 10, "ttl": null, "capacity": null, "ordered": false, "backoff": {"initial": 1.0, "factor": 2, "maximum": 300.0, "jitter": 0.1}, "dead_queue": "DMQ", "dead_fallback": "keep", "on_expiry": "dead", "dedup_window": 86400000000, "remote_manager": "", "remote_queue": "", "send_paused": false, "receive_paused": false, "reordering": false}', 0, 0);
INSERT INTO wsr_mq_events VALUES (1, 1, 1893456000000000, 'message.sent', 'done', 'ID:070dbd880c949848ede2b540b-0000001', '', 139932353796992, 0, 'done-0', '', '', '');
INSERT INTO wsr_mq_events VALUES (2, 1, 1893456000000000, 'message.sent', 'done', 'ID:070dbd880c949848ede2b540b-0000002', '', 139932353796992, 0, 'done-1', '', '', '');
INSERT INTO wsr_mq_events VALUES (3, 1, 1893456000000000, 'message.sent', 'done', 'ID:070dbd880c949848ede2b540b-0000003', '', 139932353796992, 0, 'done-2', '', '', '');
INSERT INTO wsr_mq_events VALUES (4, 1, 1893456000000000, 'message.sent', 'done', 'ID:070dbd880c949848ede2b540b-0000004', '', 139932353796992, 0, 'done-3', '', '', '');
INSERT INTO wsr_mq_events VALUES (5, 1, 1893456000000000, 'message.sent', 'done', 'ID:070dbd880c949848ede2b540b-0000005', '', 139932353796992, 0, 'done-4', '', '', '');
INSERT INTO wsr_mq_events VALUES (6, 1, 1893456000000000, 'message.sent', 'done', 'ID:070dbd880c949848ede2b540b-0000006', '', 139932353796992, 0, 'done-5', '', '', '');
INSERT INTO wsr_mq_events VALUES (7, 1, 1893456000000000, 'message.sent', 'done', 'ID:070dbd880c949848ede2b540b-0000007', '', 139932353796992, 0, 'done-6', '', '', '');
INSERT INTO wsr_mq_events VALUES (8, 1, 1893456000000000, 'message.sent', 'done', 'ID:070dbd880c949848ede2b540b-0000008', '', 139932353796992, 0, 'done-7', '', '', '');
INSERT INTO wsr_mq_events VALUES (9, 1, 1893456000000000, 'message.sent', 'done', 'ID:070dbd880c949848ede2b540b-0000009', '', 139932353796992, 0, 'done-8', '', '', '');
INSERT INTO wsr_mq_events VALUES (10, 1, 1893456000000000, 'message.sent', 'done', 'ID:070dbd880c949848ede2b540b-000000a', '', 139932353796992, 0, 'done-9', '', '', '');
INSERT INTO wsr_mq_events VALUES (11, 1, 1893456000000000, 'message.sent', 'done', 'ID:070dbd880c949848ede2b540b-000000b', '', 139932353796992, 0, 'done-10', '', '', '');
INSERT INTO wsr_mq_events VALUES (12, 1, 1893456000000000, 'message.sent', 'done', 'ID:070dbd880c949848ede2b540b-000000c', '', 139932353796992, 0, 'done-11', '', '', '');
INSERT INTO wsr_mq_events VALUES (13, 1, 1893456000000000, 'message.sent', 'done', 'ID:070dbd880c949848ede2b540b-000000d', '', 139932353796992, 0, 'done-12', '', '', '');
INSERT INTO wsr_mq_events VALUES (14, 1, 1893456000000000, 'message.sent', 'done', 'ID:070dbd880c949848ede2b540b-000000e', '', 139932353796992, 0, 'done-13', '', '', '');
INSERT INTO wsr_mq_events VALUES (15, 1, 1893456000000000, 'message.sent', 'done', 'ID:070dbd880c949848ede2b540b-000000f', '', 139932353796992, 0, 'done-14', '', '', '');
INSERT INTO wsr_mq_events VALUES (16, 1, 1893456000000000, 'message.sent', 'done', 'ID:070dbd880c949848ede2b540b-0000010', '', 139932353796992, 0, 'done-15', '', '', '');
INSERT INTO wsr_mq_events VALUES (17, 1, 1893456000000000, 'message.sent', 'done', 'ID:070dbd880c949848ede2b540b-0000011', '', 139932353796992, 0, 'done-16', '', '', '');
INSERT INTO wsr_mq_events VALUES (18, 1, 1893456000000000, 'message.sent', 'done', 'ID:070dbd880c949848ede2b540b-0000012', '', 139932353796992, 0, 'done-17', '', '', '');
INSERT INTO wsr_mq_events VALUES (19, 1, 1893456000000000, 'message.sent', 'done', 'ID:070dbd880c949848ede2b540b-0000013', '', 139932353796992, 0, 'done-18', '', '', '');
INSERT INTO wsr_mq_events VALUES (20, 1, 1893456000000000, 'message.sent', 'done', 'ID:070dbd880c949848ede2b540b-0000014', '', 139932353796992, 0, 'done-19', '', '', '');
INSERT INTO wsr_mq_events VALUES (21, 1, 1893456000000000, 'message.sent', 'done', 'ID:070dbd880c949848ede2b540b-0000015', '', 139932353796992, 0, 'done-20', '', '', '');
INSERT INTO wsr_mq_events VALUES (22, 1, 1893456000000000, 'message.sent', 'done', 'ID:070dbd880c949848ede2b540b-0000016', '', 139932353796992, 0, 'done-21', '', '', '');
INSERT INTO wsr_mq_events VALUES (23, 1, 1893456000000000, 'message.sent', 'done', 'ID:070dbd880c949848ede2b540b-0000017', '', 139932353796992, 0, 'done-22', '', '', '');
INSERT INTO wsr_mq_events VALUES (24, 1, 1893456000000000, 'message.sent', 'done', 'ID:070dbd880c949848ede2b540b-0000018', '', 139932353796992, 0, 'done-23', '', '', '');
INSERT INTO wsr_mq_events VALUES (25, 1, 1893456000000000, 'message.sent', 'done', 'ID:070dbd880c949848ede2b540b-0000019', '', 139932353796992, 0, 'done-24', '', '', '');
INSERT INTO wsr_mq_events VALUES (26, 1, 1893456000000000, 'message.sent', 'done', 'ID:070dbd880c949848ede2b540b-000001a', '', 139932353796992, 0, 'done-25', '', '', '');
INSERT INTO wsr_mq_events VALUES (27, 1, 1893456000000000, 'message.sent', 'done', 'ID:070dbd880c949848ede2b540b-000001b', '', 139932353796992, 0, 'done-26', '', '', '');
INSERT INTO wsr_mq_events VALUES (28, 1, 1893456000000000, 'message.sent', 'done', 'ID:070dbd880c949848ede2b540b-000001c', '', 139932353796992, 0, 'done-27', '', '', '');
INSERT INTO wsr_mq_events VALUES (29, 1, 1893456000000000, 'message.sent', 'done', 'ID:070dbd880c949848ede2b540b-000001d', '', 139932353796992, 0, 'done-28', '', '', '');
INSERT INTO wsr_mq_events VALUES (30, 1, 1893456000000000, 'message.sent', 'done', 'ID:070dbd880c949848ede2b540b-000001e', '', 139932353796992, 0, 'done-29', '', '', '');
INSERT INTO wsr_mq_events VALUES (31, 1, 1893456000000000, 'message.sent', 'done', 'ID:070dbd880c949848ede2b540b-000001f', '', 139932353796992, 0, 'done-30', '', '', '');
INSERT INTO wsr_mq_events VALUES (32, 1, 1893456000000000, 'message.sent', 'done', 'ID:070dbd880c949848ede2b540b-0000020', '', 139932353796992, 0, 'done-31', '', '', '');
INSERT INTO wsr_mq_events VALUES (33, 1, 1893456000000000, 'message.sent', 'done', 'ID:070dbd880c949848ede2b540b-0000021', '', 139932353796992, 0, 'done-32', '', '', '');
INSERT INTO wsr_mq_events VALUES (34, 1, 1893456000000000, 'message.sent', 'done', 'ID:070dbd880c949848ede2b540b-0000022', '', 139932353796992, 0, 'done-33', '', '', '');
INSERT INTO wsr_mq_events VALUES (35, 1, 1893456000000000, 'message.sent', 'done', 'ID:070dbd880c949848ede2b540b-0000023', '', 139932353796992, 0, 'done-34', '', '', '');
INSERT INTO wsr_mq_events VALUES (36, 1, 1893456000000000, 'message.sent', 'done', 'ID:070dbd880c949848ede2b540b-0000024', '', 139932353796992, 0, 'done-35', '', '', '');
INSERT INTO wsr_mq_events VALUES (37, 1, 1893456000000000, 'message.sent', 'done', 'ID:070dbd880c949848ede2b540b-0000025', '', 139932353796992, 0, 'done-36', '', '', '');
INSERT INTO wsr_mq_events VALUES (38, 1, 1893456000000000, 'message.sent', 'done', 'ID:070dbd880c949848ede2b540b-0000026', '', 139932353796992, 0, 'done-37', '', '', '');
INSERT INTO wsr_mq_events VALUES (39, 1, 1893456000000000, 'message.sent', 'done', 'ID:070dbd880c949848ede2b540b-0000027', '', 139932353796992, 0, 'done-38', '', '', '');
INSERT INTO wsr_mq_events VALUES (40, 1, 1893456000000000, 'message.sent', 'done', 'ID:070dbd880c949848ede2b540b-0000028', '', 139932353796992, 0, 'done-39', '', '', '');
INSERT INTO wsr_mq_events VALUES (41, 1, 1893456000000000, 'message.sent', 'done', 'ID:070dbd880c949848ede2b540b-0000029', '', 139932353796992, 0, 'done-40', '', '', '');
INSERT INTO wsr_mq_events VALUES (42, 1, 1893456000000000, 'message.sent', 'done', 'ID:070dbd880c949848ede2b540b-000002a', '', 139932353796992, 0, 'done-41', '', '', '');
INSERT INTO wsr_mq_events VALUES (43, 1, 1893456000000000, 'message.sent', 'done', 'ID:070dbd880c949848ede2b540b-000002b', '', 139932353796992, 0, 'done-42', '', '', '');
INSERT INTO wsr_mq_events VALUES (44, 1, 1893456000000000, 'message.sent', 'done', 'ID:070dbd880c949848ede2b540b-000002c', '', 139932353796992, 0, 'done-43', '', '', '');
INSERT INTO wsr_mq_events VALUES (45, 1, 1893456000000000, 'message.sent', 'done', 'ID:070dbd880c949848ede2b540b-000002d', '', 139932353796992, 0, 'done-44', '', '', '');
INSERT INTO wsr_mq_events VALUES (46, 1, 1893456000000000, 'message.sent', 'done', 'ID:070dbd880c949848ede2b540b-000002e', '', 139932353796992, 0, 'done-45', '', '', '');
INSERT INTO wsr_mq_events VALUES (47, 1, 1893456000000000, 'message.sent', 'done', 'ID:070dbd880c949848ede2b540b-000002f', '', 139932353796992, 0, 'done-46', '', '', '');
INSERT INTO wsr_mq_events VALUES (48, 1, 1893456000000000, 'message.sent', 'done', 'ID:070dbd880c949848ede2b540b-0000030', '', 139932353796992, 0, 'done-47', '', '', '');
INSERT INTO wsr_mq_events VALUES (49, 1, 1893456000000000, 'message.sent', 'done', 'ID:070dbd880c949848ede2b540b-0000031', '', 139932353796992, 0, 'done-48', '', '', '');
INSERT INTO wsr_mq_events VALUES (50, 1, 1893456000000000, 'message.sent', 'done', 'ID:070dbd880c949848ede2b540b-0000032', '', 139932353796992, 0, 'done-49', '', '', '');
INSERT INTO wsr_mq_events VALUES (51, 1, 1893456000000000, 'message.consumed', 'done', 'ID:070dbd880c949848ede2b540b-0000001', '', 139932353796992, 1, '', '', '', '');
INSERT INTO wsr_mq_events VALUES (52, 1, 1893456000000000, 'message.consumed', 'done', 'ID:070dbd880c949848ede2b540b-0000002', '', 139932353796992, 1, '', '', '', '');
INSERT INTO wsr_mq_events VALUES (53, 1, 1893456000000000, 'message.consumed', 'done', 'ID:070dbd880c949848ede2b540b-0000003', '', 139932353796992, 1, '', '', '', '');
INSERT INTO wsr_mq_events VALUES (54, 1, 1893456000000000, 'message.consumed', 'done', 'ID:070dbd880c949848ede2b540b-0000004', '', 139932353796992, 1, '', '', '', '');
INSERT INTO wsr_mq_events VALUES (55, 1, 1893456000000000, 'message.consumed', 'done', 'ID:070dbd880c949848ede2b540b-0000005', '', 139932353796992, 1, '', '', '', '');
INSERT INTO wsr_mq_events VALUES (56, 1, 1893456000000000, 'message.consumed', 'done', 'ID:070dbd880c949848ede2b540b-0000006', '', 139932353796992, 1, '', '', '', '');
INSERT INTO wsr_mq_events VALUES (57, 1, 1893456000000000, 'message.consumed', 'done', 'ID:070dbd880c949848ede2b540b-0000007', '', 139932353796992, 1, '', '', '', '');
INSERT INTO wsr_mq_events VALUES (58, 1, 1893456000000000, 'message.consumed', 'done', 'ID:070dbd880c949848ede2b540b-0000008', '', 139932353796992, 1, '', '', '', '');
INSERT INTO wsr_mq_events VALUES (59, 1, 1893456000000000, 'message.consumed', 'done', 'ID:070dbd880c949848ede2b540b-0000009', '', 139932353796992, 1, '', '', '', '');
INSERT INTO wsr_mq_events VALUES (60, 1, 1893456000000000, 'message.consumed', 'done', 'ID:070dbd880c949848ede2b540b-000000a', '', 139932353796992, 1, '', '', '', '');
INSERT INTO wsr_mq_events VALUES (61, 1, 1893456000000000, 'message.consumed', 'done', 'ID:070dbd880c949848ede2b540b-000000b', '', 139932353796992, 1, '', '', '', '');
INSERT INTO wsr_mq_events VALUES (62, 1, 1893456000000000, 'message.consumed', 'done', 'ID:070dbd880c949848ede2b540b-000000c', '', 139932353796992, 1, '', '', '', '');
INSERT INTO wsr_mq_events VALUES (63, 1, 1893456000000000, 'message.consumed', 'done', 'ID:070dbd880c949848ede2b540b-000000d', '', 139932353796992, 1, '', '', '', '');
INSERT INTO wsr_mq_events VALUES (64, 1, 1893456000000000, 'message.consumed', 'done', 'ID:070dbd880c949848ede2b540b-000000e', '', 139932353796992, 1, '', '', '', '');
INSERT INTO wsr_mq_events VALUES (65, 1, 1893456000000000, 'message.consumed', 'done', 'ID:070dbd880c949848ede2b540b-000000f', '', 139932353796992, 1, '', '', '', '');
INSERT INTO wsr_mq_events VALUES (66, 1, 1893456000000000, 'message.consumed', 'done', 'ID:070dbd880c949848ede2b540b-0000010', '', 139932353796992, 1, '', '', '', '');
INSERT INTO wsr_mq_events VALUES (67, 1, 1893456000000000, 'message.consumed', 'done', 'ID:070dbd880c949848ede2b540b-0000011', '', 139932353796992, 1, '', '', '', '');
INSERT INTO wsr_mq_events VALUES (68, 1, 1893456000000000, 'message.consumed', 'done', 'ID:070dbd880c949848ede2b540b-0000012', '', 139932353796992, 1, '', '', '', '');
INSERT INTO wsr_mq_events VALUES (69, 1, 1893456000000000, 'message.consumed', 'done', 'ID:070dbd880c949848ede2b540b-0000013', '', 139932353796992, 1, '', '', '', '');
INSERT INTO wsr_mq_events VALUES (70, 1, 1893456000000000, 'message.consumed', 'done', 'ID:070dbd880c949848ede2b540b-0000014', '', 139932353796992, 1, '', '', '', '');
INSERT INTO wsr_mq_events VALUES (71, 1, 1893456000000000, 'message.consumed', 'done', 'ID:070dbd880c949848ede2b540b-0000015', '', 139932353796992, 1, '', '', '', '');
INSERT INTO wsr_mq_events VALUES (72, 1, 1893456000000000, 'message.consumed', 'done', 'ID:070dbd880c949848ede2b540b-0000016', '', 139932353796992, 1, '', '', '', '');
INSERT INTO wsr_mq_events VALUES (73, 1, 1893456000000000, 'message.consumed', 'done', 'ID:070dbd880c949848ede2b540b-0000017', '', 139932353796992, 1, '', '', '', '');
INSERT INTO wsr_mq_events VALUES (74, 1, 1893456000000000, 'message.consumed', 'done', 'ID:070dbd880c949848ede2b540b-0000018', '', 139932353796992, 1, '', '', '', '');
INSERT INTO wsr_mq_events VALUES (75, 1, 1893456000000000, 'message.consumed', 'done', 'ID:070dbd880c949848ede2b540b-0000019', '', 139932353796992, 1, '', '', '', '');
INSERT INTO wsr_mq_events VALUES (76, 1, 1893456000000000, 'message.consumed', 'done', 'ID:070dbd880c949848ede2b540b-000001a', '', 139932353796992, 1, '', '', '', '');
INSERT INTO wsr_mq_events VALUES (77, 1, 1893456000000000, 'message.consumed', 'done', 'ID:070dbd880c949848ede2b540b-000001b', '', 139932353796992, 1, '', '', '', '');
INSERT INTO wsr_mq_events VALUES (78, 1, 1893456000000000, 'message.consumed', 'done', 'ID:070dbd880c949848ede2b540b-000001c', '', 139932353796992, 1, '', '', '', '');
INSERT INTO wsr_mq_events VALUES (79, 1, 1893456000000000, 'message.consumed', 'done', 'ID:070dbd880c949848ede2b540b-000001d', '', 139932353796992, 1, '', '', '', '');
INSERT INTO wsr_mq_events VALUES (80, 1, 1893456000000000, 'message.consumed', 'done', 'ID:070dbd880c949848ede2b540b-000001e', '', 139932353796992, 1, '', '', '', '');
INSERT INTO wsr_mq_events VALUES (81, 1, 1893456000000000, 'message.consumed', 'done', 'ID:070dbd880c949848ede2b540b-000001f', '', 139932353796992, 1, '', '', '', '');
INSERT INTO wsr_mq_events VALUES (82, 1, 1893456000000000, 'message.consumed', 'done', 'ID:070dbd880c949848ede2b540b-0000020', '', 139932353796992, 1, '', '', '', '');
INSERT INTO wsr_mq_events VALUES (83, 1, 1893456000000000, 'message.consumed', 'done', 'ID:070dbd880c949848ede2b540b-0000021', '', 139932353796992, 1, '', '', '', '');
INSERT INTO wsr_mq_events VALUES (84, 1, 1893456000000000, 'message.consumed', 'done', 'ID:070dbd880c949848ede2b540b-0000022', '', 139932353796992, 1, '', '', '', '');
INSERT INTO wsr_mq_events VALUES (85, 1, 1893456000000000, 'message.consumed', 'done', 'ID:070dbd880c949848ede2b540b-0000023', '', 139932353796992, 1, '', '', '', '');
INSERT INTO wsr_mq_events VALUES (86, 1, 1893456000000000, 'message.consumed', 'done', 'ID:070dbd880c949848ede2b540b-0000024', '', 139932353796992, 1, '', '', '', '');
INSERT INTO wsr_mq_events VALUES (87, 1, 1893456000000000, 'message.consumed', 'done', 'ID:070dbd880c949848ede2b540b-0000025', '', 139932353796992, 1, '', '', '', '');
INSERT INTO wsr_mq_events VALUES (88, 1, 1893456000000000, 'message.consumed', 'done', 'ID:070dbd880c949848ede2b540b-0000026', '', 139932353796992, 1, '', '', '', '');
INSERT INTO wsr_mq_events VALUES (89, 1, 1893456000000000, 'message.consumed', 'done', 'ID:070dbd880c949848ede2b540b-0000027', '', 139932353796992, 1, '', '', '', '');
INSERT INTO wsr_mq_events VALUES (90, 1, 1893456000000000, 'message.consumed', 'done', 'ID:070dbd880c949848ede2b540b-0000028', '', 139932353796992, 1, '', '', '', '');
INSERT INTO wsr_mq_events VALUES (91, 1, 1893456000000000, 'message.consumed', 'done', 'ID:070dbd880c949848ede2b540b-0000029', '', 139932353796992, 1, '', '', '', '');
INSERT INTO wsr_mq_events VALUES (92, 1, 1893456000000000, 'message.consumed', 'done', 'ID:070dbd880c949848ede2b540b-000002a', '', 139932353796992, 1, '', '', '', '');
INSERT INTO wsr_mq_events VALUES (93, 1, 1893456000000000, 'message.consumed', 'done', 'ID:070dbd880c949848ede2b540b-000002b', '', 139932353796992, 1, '', '', '', '');
INSERT INTO wsr_mq_events VALUES (94, 1, 1893456000000000, 'message.consumed', 'done', 'ID:070dbd880c949848ede2b540b-000002c', '', 139932353796992, 1, '', '', '', '');
INSERT INTO wsr_mq_events VALUES (95, 1, 1893456000000000, 'message.consumed', 'done', 'ID:070dbd880c949848ede2b540b-000002d', '', 139932353796992, 1, '', '', '', '');
INSERT INTO wsr_mq_events VALUES (96, 1, 1893456000000000, 'message.consumed', 'done', 'ID:070dbd880c949848ede2b540b-000002e', '', 139932353796992, 1, '', '', '', '');
INSERT INTO wsr_mq_events VALUES (97, 1, 1893456000000000, 'message.consumed', 'done', 'ID:070dbd880c949848ede2b540b-000002f', '', 139932353796992, 1, '', '', '', '');
INSERT INTO wsr_mq_events VALUES (98, 1, 1893456000000000, 'message.consumed', 'done', 'ID:070dbd880c949848ede2b540b-0000030', '', 139932353796992, 1, '', '', '', '');
INSERT INTO wsr_mq_events VALUES (99, 1, 1893456000000000, 'message.consumed', 'done', 'ID:070dbd880c949848ede2b540b-0000031', '', 139932353796992, 1, '', '', '', '');
INSERT INTO wsr_mq_events VALUES (100, 1, 1893456000000000, 'message.consumed', 'done', 'ID:070dbd880c949848ede2b540b-0000032', '', 139932353796992, 1, '', '', '', '');
INSERT INTO wsr_mq_events VALUES (101, 1, 1893456000000000, 'message.published', 'news', 'ID:070dbd880c949848ede2b540b-0000033', '', 139932353796992, 1, '', '', '', '{"facts":{"copies":2}}');
INSERT INTO wsr_mq_events VALUES (102, 1, 1893456000000000, 'message.sent', 'all', 'ID:070dbd880c949848ede2b540b-0000033~1', 'ID:070dbd880c949848ede2b540b-0000033', 139932353796992, 0, '', '', '', '{"facts":{"parent":"ID:070dbd880c949848ede2b540b-0000033","topic":"news"}}');
INSERT INTO wsr_mq_events VALUES (103, 1, 1893456000000000, 'message.sent', 'east', 'ID:070dbd880c949848ede2b540b-0000033~2', 'ID:070dbd880c949848ede2b540b-0000033', 139932353796992, 0, '', '', '', '{"facts":{"parent":"ID:070dbd880c949848ede2b540b-0000033","topic":"news"}}');
INSERT INTO wsr_mq_events VALUES (104, 1, 1893456000000000, 'message.published', 'news', 'ID:070dbd880c949848ede2b540b-0000034', '', 139932353796992, 1, '', '', '', '{"facts":{"copies":1}}');
INSERT INTO wsr_mq_events VALUES (105, 1, 1893456000000000, 'message.sent', 'all', 'ID:070dbd880c949848ede2b540b-0000034~1', 'ID:070dbd880c949848ede2b540b-0000034', 139932353796992, 0, '', '', '', '{"facts":{"parent":"ID:070dbd880c949848ede2b540b-0000034","topic":"news"}}');
INSERT INTO wsr_mq_events VALUES (106, 1, 1893456000000000, 'message.sent', 'keyed', 'ID:070dbd880c949848ede2b540b-0000035', '', 139932353796992, 0, '', '', '', '');
INSERT INTO wsr_mq_events VALUES (107, 1, 1893456000000000, 'message.sent', 'work', 'ID:070dbd880c949848ede2b540b-0000036', '', 139932353796992, 0, 'failed', '', '', '');
INSERT INTO wsr_mq_events VALUES (108, 1, 1893456000000000, 'message.sent', 'work', 'ID:070dbd880c949848ede2b540b-0000037', '', 139932353796992, 0, 'rejected', '', '', '');
INSERT INTO wsr_mq_events VALUES (109, 1, 1893456000000000, 'message.sent', 'work', 'ID:070dbd880c949848ede2b540b-0000038', '', 139932353796992, 0, 'later', '', '', '');
INSERT INTO wsr_mq_events VALUES (110, 1, 1893456000000000, 'message.sent', 'requests', 'ID:070dbd880c949848ede2b540b-0000039', '', 139932353796992, 0, '', 'signalled', '', '{"facts":{"client_correlation_id":"signalled"}}');
INSERT INTO wsr_mq_events VALUES (111, 1, 1893456000000000, 'message.sent', 'requests', 'ID:070dbd880c949848ede2b540b-000003a', '', 139932353796992, 0, '', 'forgotten', '', '{"facts":{"client_correlation_id":"forgotten"}}');
INSERT INTO wsr_mq_events VALUES (112, 1, 1893456000000000, 'delivery.failed', 'work', 'ID:070dbd880c949848ede2b540b-0000036', '', 139932353796992, 0, '', '', '', '{"facts":{"deliveries":1},"error":{"type":"KeyError","text":"''failed''","traceback":"KeyError: ''failed''\n"}}');
INSERT INTO wsr_mq_events VALUES (113, 1, 1893456000000000, 'message.dead', 'work', 'ID:070dbd880c949848ede2b540b-0000036', '', 139932353796992, 0, '', '', '', '{"facts":{"reason":"max_deliveries","deliveries":1,"dead_queue":"DMQ"},"error":{"type":"KeyError","text":"''failed''","traceback":"KeyError: ''failed''\n"}}');
INSERT INTO wsr_mq_events VALUES (115, 1, 1893456000000000, 'process.started', 'requests', 'ID:070dbd880c949848ede2b540b-0000039', '', 139932353796992, 0, '', '', 'CSC-070dbd880c949848ede2b540b-0000039', '{"facts":{"role":"hcsc","common_id":"CSC-070dbd880c949848ede2b540b-0000039","service":"order","client_correlation_id":"signalled"}}');
INSERT INTO wsr_mq_events VALUES (117, 1, 1893456000000000, 'process.step', 'requests', 'ID:070dbd880c949848ede2b540b-0000039', '', 139932353796992, 0, '', '', 'CSC-070dbd880c949848ede2b540b-0000039', '{"facts":{"role":"hcsc","common_id":"CSC-070dbd880c949848ede2b540b-0000039","service":"order","client_correlation_id":"signalled","step":1,"step_kind":"step","step_name":"reserve"}}');
INSERT INTO wsr_mq_events VALUES (119, 1, 1893456000000000, 'process.waiting', 'requests', 'ID:070dbd880c949848ede2b540b-0000039', '', 139932353796992, 0, '', '', 'CSC-070dbd880c949848ede2b540b-0000039', '{"facts":{"role":"hcsc","common_id":"CSC-070dbd880c949848ede2b540b-0000039","service":"order","client_correlation_id":"signalled","waiting_for":"the signal ''paid'', until 2030-01-01 01:00:00 UTC"}}');
INSERT INTO wsr_mq_events VALUES (121, 1, 1893456000000000, 'process.started', 'requests', 'ID:070dbd880c949848ede2b540b-000003a', '', 139932353796992, 0, '', '', 'CSC-070dbd880c949848ede2b540b-000003a', '{"facts":{"role":"hcsc","common_id":"CSC-070dbd880c949848ede2b540b-000003a","service":"order","client_correlation_id":"forgotten"}}');
INSERT INTO wsr_mq_events VALUES (123, 1, 1893456000000000, 'process.step', 'requests', 'ID:070dbd880c949848ede2b540b-000003a', '', 139932353796992, 0, '', '', 'CSC-070dbd880c949848ede2b540b-000003a', '{"facts":{"role":"hcsc","common_id":"CSC-070dbd880c949848ede2b540b-000003a","service":"order","client_correlation_id":"forgotten","step":1,"step_kind":"step","step_name":"reserve"}}');
INSERT INTO wsr_mq_events VALUES (125, 1, 1893456000000000, 'process.waiting', 'requests', 'ID:070dbd880c949848ede2b540b-000003a', '', 139932353796992, 0, '', '', 'CSC-070dbd880c949848ede2b540b-000003a', '{"facts":{"role":"hcsc","common_id":"CSC-070dbd880c949848ede2b540b-000003a","service":"order","client_correlation_id":"forgotten","waiting_for":"the signal ''paid'', until 2030-01-01 01:00:00 UTC"}}');
INSERT INTO wsr_mq_events VALUES (127, 1, 1893456000000000, 'delivery.failed', 'work', 'ID:070dbd880c949848ede2b540b-0000037', '', 139932353796992, 0, '', '', '', '{"facts":{"deliveries":1},"error":{"type":"Rejected","text":"not for us","traceback":""}}');
INSERT INTO wsr_mq_events VALUES (128, 1, 1893456000000000, 'message.dead', 'work', 'ID:070dbd880c949848ede2b540b-0000037', '', 139932353796992, 0, '', '', '', '{"facts":{"reason":"rejected","deliveries":1,"dead_queue":"DMQ"},"error":{"type":"Rejected","text":"not for us","traceback":""}}');
INSERT INTO wsr_mq_events VALUES (130, 1, 1893456000000000, 'delivery.deferred', 'work', 'ID:070dbd880c949848ede2b540b-0000038', '', 139932353796992, 0, '', '', '', '{"facts":{"delay":600.0,"deferrals":1}}');
INSERT INTO wsr_mq_instances VALUES (1, 'signalled', 'order', 'requests', 'ID:070dbd880c949848ede2b540b-0000039', 'ID:070dbd880c949848ede2b540b-0000039', 1893456000000000, 'the signal ''paid'', until 2030-01-01 01:00:00 UTC', '["signal paid", "cancel"]');
INSERT INTO wsr_mq_instances VALUES (1, 'forgotten', 'order', 'requests', 'ID:070dbd880c949848ede2b540b-000003a', 'ID:070dbd880c949848ede2b540b-000003a', 1893456000000000, 'the signal ''paid'', until 2030-01-01 01:00:00 UTC', '["signal paid", "cancel"]');
INSERT INTO wsr_mq_keys VALUES (1, '"news"once', 'ID:070dbd880c949848ede2b540b-0000033 ', 1893542400000000);
INSERT INTO wsr_mq_keys VALUES (1, '"keyed"once', 'ID:070dbd880c949848ede2b540b-0000035 ', 1893542400000000);
INSERT INTO wsr_mq_keys VALUES (1, '"work"last error', '{"type":"Rejected","text":"not for us","traceback":""}', 0);
INSERT INTO wsr_mq_managers VALUES (1, 'shop');
INSERT INTO wsr_mq_messages VALUES (102, 1, 'all', 1, 5, '', 0, 0, 0, '', 0, 0, 'ID:070dbd880c949848ede2b540b-0000033~1', 'ID:070dbd880c949848ede2b540b-0000033', '', 1893456000000000, 0, '', 0, '', '', '', 0, '{"properties":{"region":"east"}}', '\xe6b3a8e69687', '', 1893456000000000, 0, 2125518300, 0, '');
INSERT INTO wsr_mq_messages VALUES (103, 1, 'east', 1, 5, '', 0, 0, 0, '', 0, 0, 'ID:070dbd880c949848ede2b540b-0000033~2', 'ID:070dbd880c949848ede2b540b-0000033', '', 1893456000000000, 0, '', 0, '', '', '', 0, '{"properties":{"region":"east"}}', '\xe6b3a8e69687', '', 1893456000000000, 0, 4258858265, 0, '');
INSERT INTO wsr_mq_messages VALUES (105, 1, 'all', 1, 5, '', 0, 0, 0, '', 0, 0, 'ID:070dbd880c949848ede2b540b-0000034~1', 'ID:070dbd880c949848ede2b540b-0000034', '', 1893456000000000, 0, '', 0, '', '', '070dbd880c949848ede2b540b.2', 0, '{"properties":{"region":"west"}}', '\x', '', 1893456000000000, 5000, 2659846976, 0, '');
INSERT INTO wsr_mq_messages VALUES (106, 1, 'keyed', 1, 5, '', 0, 0, 0, '', 0, 0, 'ID:070dbd880c949848ede2b540b-0000035', '', '', 1893456000000000, 0, '', 0, '', '', '', 0, '', '\x6669727374', '', 1893456000000000, 0, 1321232082, 0, '"keyed"once');
INSERT INTO wsr_mq_messages VALUES (107, 1, 'DMQ', 1, 5, '', 0, 0, 0, '', 0, 114, 'ID:070dbd880c949848ede2b540b-0000036', '', 'failed', 1893456000000000, 0, '', 0, '', '["work","max_deliveries","KeyError"]', '', 0, '{"correlation_id":"failed"}', '\x6661696c6564', '{"error":{"type":"KeyError","text":"''failed''","traceback":"KeyError: ''failed''\n"},"crashed":false,"in_doubt":false,"parked_for":"expired","died_at":1893456000000000,"died_after":1,"deferrals":0,"edition":0}', 1893456000000000, 0, 2615725544, 0, '');
INSERT INTO wsr_mq_messages VALUES (110, 1, 'requests', 5, 5, '', 0, 0, 1893459600000000, '', 0, 120, 'ID:070dbd880c949848ede2b540b-0000039', '', '', 1893456000000000, 0, '', 0, 'signalled', '', '', 0, '{"properties":{"CSCServiceName":"order","CSCCorrelationID":"signalled","CSCReplyToQueueName":"replies"}}', '\x746561', '{"error":null,"crashed":false,"in_doubt":false,"parked_for":"expired","died_at":0,"died_after":0,"deferrals":0,"edition":0}', 1893459600000000, 0, 2334038794, 1, '');
INSERT INTO wsr_mq_messages VALUES (111, 1, 'requests', 5, 5, '', 0, 0, 1893459600000000, '', 0, 126, 'ID:070dbd880c949848ede2b540b-000003a', '', '', 1893456000000000, 0, '', 0, 'forgotten', '', '', 0, '{"properties":{"CSCServiceName":"order","CSCCorrelationID":"forgotten","CSCReplyToQueueName":"replies"}}', '\x746561', '{"error":null,"crashed":false,"in_doubt":false,"parked_for":"expired","died_at":0,"died_after":0,"deferrals":0,"edition":0}', 1893459600000000, 0, 1263916200, 1, '');
INSERT INTO wsr_mq_messages VALUES (108, 1, 'DMQ', 1, 5, '', 0, 0, 0, '', 0, 129, 'ID:070dbd880c949848ede2b540b-0000037', '', 'rejected', 1893456000000000, 0, '', 0, '', '["work","rejected","Rejected"]', '', 0, '{"correlation_id":"rejected"}', '\x72656a6563746564', '{"error":{"type":"Rejected","text":"not for us","traceback":""},"crashed":false,"in_doubt":false,"parked_for":"expired","died_at":1893456000000000,"died_after":1,"deferrals":0,"edition":0}', 1893456000000000, 0, 746111242, 0, '');
INSERT INTO wsr_mq_messages VALUES (109, 1, 'work', 2, 5, '', 1893456600000000, 0, 1893456600000000, '', 0, 131, 'ID:070dbd880c949848ede2b540b-0000038', '', 'later', 1893456000000000, 0, '', 0, '', '', '', 0, '{"correlation_id":"later"}', '\x6c61746572', '{"error":null,"crashed":false,"in_doubt":false,"parked_for":"expired","died_at":0,"died_after":0,"deferrals":1,"edition":0}', 1893456600000000, 0, 3445222001, 0, '');
INSERT INTO wsr_mq_meta VALUES (2, 324693797906358);
INSERT INTO wsr_mq_owners VALUES ('070dbd880c949848ede2b540b', 1798284670419423);
INSERT INTO wsr_mq_parts VALUES ('070dbd880c949848ede2b540b.2', 0, '\x6c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e67206c6f6e6720');
INSERT INTO wsr_mq_steps VALUES (1, 'signalled', 1, '["step", "reserve", "done", 0, "", 110]', 0, '\x74686520666972737420686f6c64');
INSERT INTO wsr_mq_steps VALUES (1, 'signalled', 2, '["receive", "paid", "", 1893459600000000, "", 110]', 2, '\x6e756c6c');
INSERT INTO wsr_mq_steps VALUES (1, 'forgotten', 1, '["step", "reserve", "done", 0, "", 111]', 0, '\x74686520666972737420686f6c64');
INSERT INTO wsr_mq_steps VALUES (1, 'forgotten', 2, '["receive", "paid", "", 1893459600000000, "", 111]', 2, '\x6e756c6c');
INSERT INTO wsr_mq_subscriptions VALUES (1, 'news', 'all', '""');
INSERT INTO wsr_mq_subscriptions VALUES (1, 'news', 'east', '"region = ''east''"');
SELECT pg_catalog.setval('wsr_mq_events_number_seq', 131, true);
ALTER TABLE ONLY wsr_mq_commits
    ADD CONSTRAINT wsr_mq_commits_pkey PRIMARY KEY (session);
ALTER TABLE ONLY wsr_mq_destinations
    ADD CONSTRAINT wsr_mq_destinations_pkey PRIMARY KEY (manager, name);
ALTER TABLE ONLY wsr_mq_events
    ADD CONSTRAINT wsr_mq_events_pkey PRIMARY KEY (number);
ALTER TABLE ONLY wsr_mq_instances
    ADD CONSTRAINT wsr_mq_instances_pkey PRIMARY KEY (manager, call_id);
ALTER TABLE ONLY wsr_mq_keys
    ADD CONSTRAINT wsr_mq_keys_pkey PRIMARY KEY (manager, key);
ALTER TABLE ONLY wsr_mq_managers
    ADD CONSTRAINT wsr_mq_managers_name_key UNIQUE (name);
ALTER TABLE ONLY wsr_mq_managers
    ADD CONSTRAINT wsr_mq_managers_pkey PRIMARY KEY (id);
ALTER TABLE ONLY wsr_mq_messages
    ADD CONSTRAINT wsr_mq_messages_pkey PRIMARY KEY (seq);
ALTER TABLE ONLY wsr_mq_owners
    ADD CONSTRAINT wsr_mq_owners_pkey PRIMARY KEY (owner);
ALTER TABLE ONLY wsr_mq_parts
    ADD CONSTRAINT wsr_mq_parts_pkey PRIMARY KEY (key, number);
ALTER TABLE ONLY wsr_mq_ranges
    ADD CONSTRAINT wsr_mq_ranges_pkey PRIMARY KEY (manager, stream, high);
ALTER TABLE ONLY wsr_mq_steps
    ADD CONSTRAINT wsr_mq_steps_pkey PRIMARY KEY (manager, call_id, number);
ALTER TABLE ONLY wsr_mq_subscriptions
    ADD CONSTRAINT wsr_mq_subscriptions_pkey PRIMARY KEY (manager, topic, queue);
CREATE INDEX wsr_mq_by_call ON wsr_mq_messages USING btree (manager, queue, call_id, state, rank, seq) WHERE (call_id <> ''::text);
CREATE INDEX wsr_mq_by_correlation ON wsr_mq_messages USING btree (manager, queue, correlation, state, rank, seq) WHERE (correlation <> ''::text);
CREATE INDEX wsr_mq_by_lane ON wsr_mq_messages USING btree (manager, queue, lane, seq) WHERE (lane <> ''::text);
CREATE INDEX wsr_mq_by_order ON wsr_mq_messages USING btree (manager, queue, state, rank, seq) WHERE (manager > 0);
CREATE INDEX wsr_mq_by_return ON wsr_mq_messages USING btree (manager, queue, state, returned, seq) WHERE (returned <> 0);
CREATE INDEX wsr_mq_by_wake ON wsr_mq_messages USING btree (manager, queue, wake) WHERE (wake <> 0);
CREATE INDEX wsr_mq_events_by_call ON wsr_mq_events USING btree (call_id) WHERE (call_id <> ''::text);
CREATE INDEX wsr_mq_events_by_common ON wsr_mq_events USING btree (common_id) WHERE (common_id <> ''::text);
CREATE INDEX wsr_mq_events_by_correlation ON wsr_mq_events USING btree (correlation) WHERE (correlation <> ''::text);
CREATE INDEX wsr_mq_events_by_end ON wsr_mq_events USING btree (manager, at) WHERE (final <> 0);
CREATE INDEX wsr_mq_events_by_message ON wsr_mq_events USING btree (message_id);
CREATE INDEX wsr_mq_events_by_trace ON wsr_mq_events USING btree (trace_id) WHERE (trace_id <> ''::text);
CREATE INDEX wsr_mq_instances_by_trace ON wsr_mq_instances USING btree (trace_id);
CREATE INDEX wsr_mq_keys_by_end ON wsr_mq_keys USING btree (manager, expires) WHERE (expires <> 0);
