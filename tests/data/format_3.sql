CREATE TABLE wsr_mq_commits (
    session bigint NOT NULL,
    last_number bigint NOT NULL,
    at bigint NOT NULL
);
CREATE TABLE wsr_mq_destinations (
    manager_id integer NOT NULL,
    name text NOT NULL COLLATE pg_catalog."C",
    definition text NOT NULL COLLATE pg_catalog."C",
    depth bigint DEFAULT 0 NOT NULL,
    topic integer DEFAULT 0 NOT NULL,
    declared text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    migrated integer DEFAULT 0 NOT NULL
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
CREATE TABLE wsr_mq_flow (
    manager integer NOT NULL,
    queue text NOT NULL COLLATE pg_catalog."C",
    held_until bigint NOT NULL,
    counted_at bigint NOT NULL,
    tokens double precision NOT NULL
);
CREATE TABLE wsr_mq_growth (
    manager integer NOT NULL,
    queue text NOT NULL COLLATE pg_catalog."C",
    number bigint NOT NULL,
    amount bigint NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='5000', vacuum_index_cleanup='on', vacuum_truncate=off);
CREATE TABLE wsr_mq_instances (
    manager integer NOT NULL,
    call_id text NOT NULL COLLATE pg_catalog."C",
    process text NOT NULL COLLATE pg_catalog."C",
    queue text NOT NULL COLLATE pg_catalog."C",
    message_id text NOT NULL COLLATE pg_catalog."C",
    trace_id text NOT NULL COLLATE pg_catalog."C",
    since bigint NOT NULL,
    waiting_for text NOT NULL COLLATE pg_catalog."C",
    awaits text NOT NULL COLLATE pg_catalog."C",
    checksum bigint DEFAULT 0 NOT NULL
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
    dedup text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    collapse text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C"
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
    body bytea NOT NULL,
    checksum bigint DEFAULT 0 NOT NULL
);
CREATE TABLE wsr_mq_subscriptions (
    manager integer NOT NULL,
    topic text NOT NULL COLLATE pg_catalog."C",
    queue text NOT NULL COLLATE pg_catalog."C",
    selector text NOT NULL COLLATE pg_catalog."C",
    checksum bigint DEFAULT 0 NOT NULL
);
CREATE TABLE wsr_mq_unplaced (
    manager integer NOT NULL,
    queue text NOT NULL COLLATE pg_catalog."C",
    number bigint NOT NULL,
    lane text NOT NULL COLLATE pg_catalog."C"
)
WITH (autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='5000', vacuum_index_cleanup='on', vacuum_truncate=off);
ALTER TABLE ONLY wsr_mq_events ALTER COLUMN number SET DEFAULT nextval('wsr_mq_events_number_seq'::regclass);
INSERT INTO wsr_mq_commits VALUES (2782052285811878509, 54, 1798701338060703);
INSERT INTO wsr_mq_destinations VALUES (1, 'DMQ', '{"name": "DMQ", "kind": "dead", "max_deliveries": null, "ttl": null, "capacity": null, "ordered": false, "backoff": {"initial": 1.0, "factor": 2, "maximum": 300.0, "jitter": 0.1}, "dead_queue": null, "dead_fallback": "keep", "on_expiry": "dead", "dedup_window": 86400000000, "remote_manager": "", "remote_queue": "", "send_paused": false, "receive_paused": false, "reordering": false, "counting": "", "rate": null, "max_in_flight": null, "checksum": 4207361596}', 0, 0, '{"name": "DMQ", "kind": "dead", "max_deliveries": null, "ttl": null, "capacity": null, "ordered": false, "backoff": {"initial": 1.0, "factor": 2, "maximum": 300.0, "jitter": 0.1}, "dead_queue": null, "dead_fallback": "keep", "on_expiry": "dead", "dedup_window": 86400000000, "remote_manager": "", "remote_queue": "", "send_paused": false, "receive_paused": false, "reordering": false, "counting": "", "rate": null, "max_in_flight": null, "checksum": 4207361596}', 0);
INSERT INTO wsr_mq_destinations VALUES (1, 'ticks', '{"name": "ticks", "kind": "local", "max_deliveries": 10, "ttl": null, "capacity": null, "ordered": false, "backoff": {"initial": 1.0, "factor": 2, "maximum": 300.0, "jitter": 0.1}, "dead_queue": "DMQ", "dead_fallback": "keep", "on_expiry": "dead", "dedup_window": 86400000000, "remote_manager": "", "remote_queue": "", "send_paused": false, "receive_paused": false, "reordering": false, "counting": "", "rate": null, "max_in_flight": null, "checksum": 63118905}', 0, 0, '{"name": "ticks", "kind": "local", "max_deliveries": 10, "ttl": null, "capacity": null, "ordered": false, "backoff": {"initial": 1.0, "factor": 2, "maximum": 300.0, "jitter": 0.1}, "dead_queue": "DMQ", "dead_fallback": "keep", "on_expiry": "dead", "dedup_window": 86400000000, "remote_manager": "", "remote_queue": "", "send_paused": false, "receive_paused": false, "reordering": false, "counting": "", "rate": null, "max_in_flight": null, "checksum": 63118905}', 0);
INSERT INTO wsr_mq_destinations VALUES (1, 'requests', '{"name": "requests", "kind": "local", "max_deliveries": 10, "ttl": null, "capacity": null, "ordered": false, "backoff": {"initial": 1.0, "factor": 2, "maximum": 300.0, "jitter": 0.1}, "dead_queue": "DMQ", "dead_fallback": "keep", "on_expiry": "dead", "dedup_window": 86400000000, "remote_manager": "", "remote_queue": "", "send_paused": false, "receive_paused": false, "reordering": false, "counting": "", "rate": null, "max_in_flight": null, "checksum": 4173683870}', 0, 0, '{"name": "requests", "kind": "local", "max_deliveries": 10, "ttl": null, "capacity": null, "ordered": false, "backoff": {"initial": 1.0, "factor": 2, "maximum": 300.0, "jitter": 0.1}, "dead_queue": "DMQ", "dead_fallback": "keep", "on_expiry": "dead", "dedup_window": 86400000000, "remote_manager": "", "remote_queue": "", "send_paused": false, "receive_paused": false, "reordering": false, "counting": "", "rate": null, "max_in_flight": null, "checksum": 4173683870}', 0);
INSERT INTO wsr_mq_destinations VALUES (1, 'replies', '{"name": "replies", "kind": "local", "max_deliveries": 10, "ttl": null, "capacity": null, "ordered": false, "backoff": {"initial": 1.0, "factor": 2, "maximum": 300.0, "jitter": 0.1}, "dead_queue": "DMQ", "dead_fallback": "keep", "on_expiry": "dead", "dedup_window": 86400000000, "remote_manager": "", "remote_queue": "", "send_paused": false, "receive_paused": false, "reordering": false, "counting": "", "rate": null, "max_in_flight": null, "checksum": 440704194}', 0, 0, '{"name": "replies", "kind": "local", "max_deliveries": 10, "ttl": null, "capacity": null, "ordered": false, "backoff": {"initial": 1.0, "factor": 2, "maximum": 300.0, "jitter": 0.1}, "dead_queue": "DMQ", "dead_fallback": "keep", "on_expiry": "dead", "dedup_window": 86400000000, "remote_manager": "", "remote_queue": "", "send_paused": false, "receive_paused": false, "reordering": false, "counting": "", "rate": null, "max_in_flight": null, "checksum": 440704194}', 0);
INSERT INTO wsr_mq_destinations VALUES (1, 'flights', '{"name": "flights", "kind": "local", "max_deliveries": 10, "ttl": null, "capacity": null, "ordered": false, "backoff": {"initial": 1.0, "factor": 2, "maximum": 300.0, "jitter": 0.1}, "dead_queue": "DMQ", "dead_fallback": "keep", "on_expiry": "dead", "dedup_window": 86400000000, "remote_manager": "", "remote_queue": "", "send_paused": false, "receive_paused": false, "reordering": false, "counting": "", "rate": null, "max_in_flight": null, "checksum": 2940676237}', 0, 0, '{"name": "flights", "kind": "local", "max_deliveries": 10, "ttl": null, "capacity": null, "ordered": false, "backoff": {"initial": 1.0, "factor": 2, "maximum": 300.0, "jitter": 0.1}, "dead_queue": "DMQ", "dead_fallback": "keep", "on_expiry": "dead", "dedup_window": 86400000000, "remote_manager": "", "remote_queue": "", "send_paused": false, "receive_paused": false, "reordering": false, "counting": "", "rate": null, "max_in_flight": null, "checksum": 2940676237}', 0);
INSERT INTO wsr_mq_destinations VALUES (1, 'steps', '{"name": "steps", "kind": "local", "max_deliveries": 10, "ttl": null, "capacity": null, "ordered": false, "backoff": {"initial": 1.0, "factor": 2, "maximum": 300.0, "jitter": 0.1}, "dead_queue": "DMQ", "dead_fallback": "keep", "on_expiry": "dead", "dedup_window": 86400000000, "remote_manager": "", "remote_queue": "", "send_paused": false, "receive_paused": false, "reordering": false, "counting": "", "rate": null, "max_in_flight": null, "checksum": 3753983384}', 0, 0, '{"name": "steps", "kind": "local", "max_deliveries": 10, "ttl": null, "capacity": null, "ordered": false, "backoff": {"initial": 1.0, "factor": 2, "maximum": 300.0, "jitter": 0.1}, "dead_queue": "DMQ", "dead_fallback": "keep", "on_expiry": "dead", "dedup_window": 86400000000, "remote_manager": "", "remote_queue": "", "send_paused": false, "receive_paused": false, "reordering": false, "counting": "", "rate": null, "max_in_flight": null, "checksum": 3753983384}', 0);
INSERT INTO wsr_mq_destinations VALUES (1, 'altered', '{"name": "altered", "kind": "local", "max_deliveries": 7, "ttl": null, "capacity": null, "ordered": false, "backoff": {"initial": 1.0, "factor": 2, "maximum": 300.0, "jitter": 0.1}, "dead_queue": "DMQ", "dead_fallback": "keep", "on_expiry": "dead", "dedup_window": 86400000000, "remote_manager": "", "remote_queue": "", "send_paused": false, "receive_paused": false, "reordering": false, "counting": "", "rate": null, "max_in_flight": null, "checksum": 1504238376}', 0, 0, '{"name": "altered", "kind": "local", "max_deliveries": 3, "ttl": null, "capacity": null, "ordered": false, "backoff": {"initial": 1.0, "factor": 2, "maximum": 300.0, "jitter": 0.1}, "dead_queue": "DMQ", "dead_fallback": "keep", "on_expiry": "dead", "dedup_window": 86400000000, "remote_manager": "", "remote_queue": "", "send_paused": false, "receive_paused": false, "reordering": false, "counting": "", "rate": null, "max_in_flight": null, "checksum": 3929560300}', 0);
INSERT INTO wsr_mq_destinations VALUES (1, 'paced', '{"name": "paced", "kind": "local", "max_deliveries": 10, "ttl": null, "capacity": null, "ordered": false, "backoff": {"initial": 1.0, "factor": 2, "maximum": 300.0, "jitter": 0.1}, "dead_queue": "DMQ", "dead_fallback": "keep", "on_expiry": "dead", "dedup_window": 86400000000, "remote_manager": "", "remote_queue": "", "send_paused": false, "receive_paused": false, "reordering": false, "counting": "", "rate": {"count": 1, "per": 60.0, "burst": 2}, "max_in_flight": null, "checksum": 663174459}', 0, 0, '{"name": "paced", "kind": "local", "max_deliveries": 10, "ttl": null, "capacity": null, "ordered": false, "backoff": {"initial": 1.0, "factor": 2, "maximum": 300.0, "jitter": 0.1}, "dead_queue": "DMQ", "dead_fallback": "keep", "on_expiry": "dead", "dedup_window": 86400000000, "remote_manager": "", "remote_queue": "", "send_paused": false, "receive_paused": false, "reordering": false, "counting": "", "rate": {"count": 1, "per": 60.0, "burst": 2}, "max_in_flight": null, "checksum": 663174459}', 0);
INSERT INTO wsr_mq_destinations VALUES (1, 'deferred', '{"name": "deferred", "kind": "local", "max_deliveries": 10, "ttl": null, "capacity": null, "ordered": false, "backoff": {"initial": 1.0, "factor": 2, "maximum": 300.0, "jitter": 0.1}, "dead_queue": "DMQ", "dead_fallback": "keep", "on_expiry": "dead", "dedup_window": 86400000000, "remote_manager": "", "remote_queue": "", "send_paused": false, "receive_paused": false, "reordering": false, "counting": "", "rate": null, "max_in_flight": null, "checksum": 2528221176}', 0, 0, '{"name": "deferred", "kind": "local", "max_deliveries": 10, "ttl": null, "capacity": null, "ordered": false, "backoff": {"initial": 1.0, "factor": 2, "maximum": 300.0, "jitter": 0.1}, "dead_queue": "DMQ", "dead_fallback": "keep", "on_expiry": "dead", "dedup_window": 86400000000, "remote_manager": "", "remote_queue": "", "send_paused": false, "receive_paused": false, "reordering": false, "counting": "", "rate": null, "max_in_flight": null, "checksum": 2528221176}', 0);
INSERT INTO wsr_mq_destinations VALUES (1, 'jobs', '{"name": "jobs", "kind": "local", "max_deliveries": 10, "ttl": null, "capacity": null, "ordered": false, "backoff": {"initial": 1.0, "factor": 2, "maximum": 300.0, "jitter": 0.1}, "dead_queue": "DMQ", "dead_fallback": "keep", "on_expiry": "dead", "dedup_window": 86400000000, "remote_manager": "", "remote_queue": "", "send_paused": false, "receive_paused": false, "reordering": false, "counting": "", "rate": null, "max_in_flight": null, "checksum": 1313579719}', 0, 0, '{"name": "jobs", "kind": "local", "max_deliveries": 10, "ttl": null, "capacity": null, "ordered": false, "backoff": {"initial": 1.0, "factor": 2, "maximum": 300.0, "jitter": 0.1}, "dead_queue": "DMQ", "dead_fallback": "keep", "on_expiry": "dead", "dedup_window": 86400000000, "remote_manager": "", "remote_queue": "", "send_paused": false, "receive_paused": false, "reordering": false, "counting": "", "rate": null, "max_in_flight": null, "checksum": 1313579719}', 0);
INSERT INTO wsr_mq_destinations VALUES (1, 'work', '{"name": "work", "kind": "local", "max_deliveries": 1, "ttl": null, "capacity": null, "ordered": false, "backoff": {"initial": 1.0, "factor": 2, "maximum": 300.0, "jitter": 0.1}, "dead_queue": "DMQ", "dead_fallback": "keep", "on_expiry": "dead", "dedup_window": 86400000000, "remote_manager": "", "remote_queue": "", "send_paused": false, "receive_paused": false, "reordering": false, "counting": "", "rate": null, "max_in_flight": null, "checksum": 193562549}', 0, 0, '{"name": "work", "kind": "local", "max_deliveries": 1, "ttl": null, "capacity": null, "ordered": false, "backoff": {"initial": 1.0, "factor": 2, "maximum": 300.0, "jitter": 0.1}, "dead_queue": "DMQ", "dead_fallback": "keep", "on_expiry": "dead", "dedup_window": 86400000000, "remote_manager": "", "remote_queue": "", "send_paused": false, "receive_paused": false, "reordering": false, "counting": "", "rate": null, "max_in_flight": null, "checksum": 193562549}', 0);
INSERT INTO wsr_mq_destinations VALUES (1, 'outbox', '{"name": "outbox", "kind": "local", "max_deliveries": 10, "ttl": null, "capacity": 2, "ordered": false, "backoff": {"initial": 1.0, "factor": 2, "maximum": 300.0, "jitter": 0.1}, "dead_queue": "DMQ", "dead_fallback": "keep", "on_expiry": "dead", "dedup_window": 86400000000, "remote_manager": "", "remote_queue": "", "send_paused": false, "receive_paused": false, "reordering": false, "counting": "", "rate": null, "max_in_flight": null, "checksum": 99503190}', 0, 0, '{"name": "outbox", "kind": "local", "max_deliveries": 10, "ttl": null, "capacity": 2, "ordered": false, "backoff": {"initial": 1.0, "factor": 2, "maximum": 300.0, "jitter": 0.1}, "dead_queue": "DMQ", "dead_fallback": "keep", "on_expiry": "dead", "dedup_window": 86400000000, "remote_manager": "", "remote_queue": "", "send_paused": false, "receive_paused": false, "reordering": false, "counting": "", "rate": null, "max_in_flight": null, "checksum": 99503190}', 0);
INSERT INTO wsr_mq_events VALUES (1, 1, 1893456000000000, 'message.sent', 'requests', 'ID:070dbd8802352779281bc7284-0000002', '', 139771137670016, 0, '', 'withdrawn', '', '{"facts":{"client_correlation_id":"withdrawn"}}');
INSERT INTO wsr_mq_events VALUES (2, 1, 1893456000000000, 'process.started', 'requests', 'ID:070dbd8802352779281bc7284-0000002', '', 139771137670016, 0, '', '', 'CSC-070dbd8802352779281bc7284-0000002', '{"facts":{"role":"hcsc","common_id":"CSC-070dbd8802352779281bc7284-0000002","service":"trip","client_correlation_id":"withdrawn"}}');
INSERT INTO wsr_mq_events VALUES (4, 1, 1893456000000000, 'process.step', 'requests', 'ID:070dbd8802352779281bc7284-0000002', '', 139771137670016, 0, '', '', 'CSC-070dbd8802352779281bc7284-0000002', '{"facts":{"role":"hcsc","common_id":"CSC-070dbd8802352779281bc7284-0000002","service":"trip","client_correlation_id":"withdrawn","step":1,"step_kind":"invoke","step_name":"hotel","invokes":[{"service":"hotel","outcome":"answered"}]}}');
INSERT INTO wsr_mq_events VALUES (5, 1, 1893456000000000, 'message.sent', 'flights', 'ID:070dbd8802352779281bc7284-0000003', 'ID:070dbd8802352779281bc7284-0000002', 139771137670016, 0, '', 'withdrawn', 'CSC-070dbd8802352779281bc7284-0000002', '{"facts":{"role":"hcsc","common_id":"CSC-070dbd8802352779281bc7284-0000002","service":"trip","client_correlation_id":"withdrawn","parent":"ID:070dbd8802352779281bc7284-0000002","input":true,"step_id":"withdrawn/CSC-070dbd8802352779281bc7284-0000002.2"}}');
INSERT INTO wsr_mq_events VALUES (6, 1, 1893456000000000, 'process.waiting', 'requests', 'ID:070dbd8802352779281bc7284-0000002', '', 139771137670016, 0, '', '', 'CSC-070dbd8802352779281bc7284-0000002', '{"facts":{"role":"hcsc","common_id":"CSC-070dbd8802352779281bc7284-0000002","service":"trip","client_correlation_id":"withdrawn","waiting_for":"the reply of ''flight'', until 2030-01-01 00:10:00 UTC"}}');
INSERT INTO wsr_mq_events VALUES (8, 1, 1893456000000000, 'message.consumed', 'flights', 'ID:070dbd8802352779281bc7284-0000003', 'ID:070dbd8802352779281bc7284-0000002', 139771137670016, 1, '', '', '', '');
INSERT INTO wsr_mq_events VALUES (9, 1, 1893456000000000, 'message.sent', 'steps', 'ID:070dbd8802352779281bc7284-0000004', '', 139771137670016, 0, '', '', '', '');
INSERT INTO wsr_mq_events VALUES (10, 1, 1893456601000000, 'message.sent', 'requests', 'ID:070dbd8802352779281bc7284-0000005', '', 139771137670016, 0, '', 'kept', '', '{"facts":{"client_correlation_id":"kept"}}');
INSERT INTO wsr_mq_events VALUES (11, 1, 1893456601000000, 'message.sent', 'requests', 'ID:070dbd8802352779281bc7284-0000006', '', 139771137670016, 0, '', 'cancelled', '', '{"facts":{"client_correlation_id":"cancelled"}}');
INSERT INTO wsr_mq_events VALUES (12, 1, 1893456601000000, 'message.sent', 'requests', 'ID:070dbd8802352779281bc7284-0000007', '', 139771137670016, 0, '', 'kept', '', '{"facts":{"client_correlation_id":"kept","input":true,"signal":"approve"}}');
INSERT INTO wsr_mq_events VALUES (14, 1, 1893456601000000, 'process.step', 'requests', 'ID:070dbd8802352779281bc7284-0000002', '', 139771137670016, 0, '', '', 'CSC-070dbd8802352779281bc7284-0000002', '{"facts":{"role":"hcsc","common_id":"CSC-070dbd8802352779281bc7284-0000002","service":"trip","client_correlation_id":"withdrawn","step":2,"step_kind":"start","step_name":"flight","step_fault":"the time ran out while waiting for the reply of ''flight'' (code timeout)","step_id":"withdrawn/CSC-070dbd8802352779281bc7284-0000002.2","step_undo":"refund"}}');
INSERT INTO wsr_mq_events VALUES (15, 1, 1893456601000000, 'process.step', 'requests', 'ID:070dbd8802352779281bc7284-0000002', '', 139771137670016, 0, '', '', 'CSC-070dbd8802352779281bc7284-0000002', '{"facts":{"role":"hcsc","common_id":"CSC-070dbd8802352779281bc7284-0000002","service":"trip","client_correlation_id":"withdrawn","step":3,"step_kind":"undo","step_name":"refund","invokes":[{"service":"refund","outcome":"answered"}]}}');
INSERT INTO wsr_mq_events VALUES (16, 1, 1893456601000000, 'message.consumed', 'requests', 'ID:070dbd8802352779281bc7284-0000002', '', 139771137670016, 1, '', '', 'CSC-070dbd8802352779281bc7284-0000002', '{"facts":{"role":"hcsc","common_id":"CSC-070dbd8802352779281bc7284-0000002","service":"trip","client_correlation_id":"withdrawn","fault":"the time ran out while waiting for the reply of ''flight''","fault_code":"timeout","fault_service":"flight","fault_origin":"wait","reply":"ID:070dbd8802352779281bc7284-0000008"}}');
INSERT INTO wsr_mq_events VALUES (17, 1, 1893456601000000, 'message.sent', 'replies', 'ID:070dbd8802352779281bc7284-0000008', 'ID:070dbd8802352779281bc7284-0000002', 139771137670016, 0, '', 'withdrawn', 'CSC-070dbd8802352779281bc7284-0000002', '{"facts":{"role":"hcsc","common_id":"CSC-070dbd8802352779281bc7284-0000002","service":"trip","client_correlation_id":"withdrawn","fault":"the time ran out while waiting for the reply of ''flight''","fault_code":"timeout","fault_service":"flight","fault_origin":"wait","reply":"ID:070dbd8802352779281bc7284-0000008","parent":"ID:070dbd8802352779281bc7284-0000002"}}');
INSERT INTO wsr_mq_events VALUES (18, 1, 1893456601000000, 'process.started', 'requests', 'ID:070dbd8802352779281bc7284-0000005', '', 139771137670016, 0, '', '', 'CSC-070dbd8802352779281bc7284-0000005', '{"facts":{"role":"hcsc","common_id":"CSC-070dbd8802352779281bc7284-0000005","service":"trip","client_correlation_id":"kept"}}');
INSERT INTO wsr_mq_events VALUES (20, 1, 1893456601000000, 'process.step', 'requests', 'ID:070dbd8802352779281bc7284-0000005', '', 139771137670016, 0, '', '', 'CSC-070dbd8802352779281bc7284-0000005', '{"facts":{"role":"hcsc","common_id":"CSC-070dbd8802352779281bc7284-0000005","service":"trip","client_correlation_id":"kept","step":1,"step_kind":"invoke","step_name":"hotel","invokes":[{"service":"hotel","outcome":"answered"}]}}');
INSERT INTO wsr_mq_events VALUES (21, 1, 1893456601000000, 'message.sent', 'flights', 'ID:070dbd8802352779281bc7284-0000009', 'ID:070dbd8802352779281bc7284-0000005', 139771137670016, 0, '', 'kept', 'CSC-070dbd8802352779281bc7284-0000005', '{"facts":{"role":"hcsc","common_id":"CSC-070dbd8802352779281bc7284-0000005","service":"trip","client_correlation_id":"kept","parent":"ID:070dbd8802352779281bc7284-0000005","input":true,"step_id":"kept/CSC-070dbd8802352779281bc7284-0000005.2"}}');
INSERT INTO wsr_mq_events VALUES (22, 1, 1893456601000000, 'process.waiting', 'requests', 'ID:070dbd8802352779281bc7284-0000005', '', 139771137670016, 0, '', '', 'CSC-070dbd8802352779281bc7284-0000005', '{"facts":{"role":"hcsc","common_id":"CSC-070dbd8802352779281bc7284-0000005","service":"trip","client_correlation_id":"kept","waiting_for":"the reply of ''flight'', until 2030-01-01 00:20:01 UTC"}}');
INSERT INTO wsr_mq_events VALUES (24, 1, 1893456601000000, 'process.started', 'requests', 'ID:070dbd8802352779281bc7284-0000006', '', 139771137670016, 0, '', '', 'CSC-070dbd8802352779281bc7284-0000006', '{"facts":{"role":"hcsc","common_id":"CSC-070dbd8802352779281bc7284-0000006","service":"trip","client_correlation_id":"cancelled"}}');
INSERT INTO wsr_mq_events VALUES (26, 1, 1893456601000000, 'process.step', 'requests', 'ID:070dbd8802352779281bc7284-0000006', '', 139771137670016, 0, '', '', 'CSC-070dbd8802352779281bc7284-0000006', '{"facts":{"role":"hcsc","common_id":"CSC-070dbd8802352779281bc7284-0000006","service":"trip","client_correlation_id":"cancelled","step":1,"step_kind":"invoke","step_name":"hotel","invokes":[{"service":"hotel","outcome":"answered"}]}}');
INSERT INTO wsr_mq_events VALUES (27, 1, 1893456601000000, 'message.sent', 'flights', 'ID:070dbd8802352779281bc7284-000000a', 'ID:070dbd8802352779281bc7284-0000006', 139771137670016, 0, '', 'cancelled', 'CSC-070dbd8802352779281bc7284-0000006', '{"facts":{"role":"hcsc","common_id":"CSC-070dbd8802352779281bc7284-0000006","service":"trip","client_correlation_id":"cancelled","parent":"ID:070dbd8802352779281bc7284-0000006","input":true,"step_id":"cancelled/CSC-070dbd8802352779281bc7284-0000006.2"}}');
INSERT INTO wsr_mq_events VALUES (28, 1, 1893456601000000, 'process.waiting', 'requests', 'ID:070dbd8802352779281bc7284-0000006', '', 139771137670016, 0, '', '', 'CSC-070dbd8802352779281bc7284-0000006', '{"facts":{"role":"hcsc","common_id":"CSC-070dbd8802352779281bc7284-0000006","service":"trip","client_correlation_id":"cancelled","waiting_for":"the reply of ''flight'', until 2030-01-01 00:20:01 UTC"}}');
INSERT INTO wsr_mq_events VALUES (30, 1, 1893456601000000, 'process.input', 'requests', 'ID:070dbd8802352779281bc7284-0000007', '', 139771137670016, 0, '', '', 'CSC-070dbd8802352779281bc7284-0000007', '{"facts":{"role":"hcsc","common_id":"CSC-070dbd8802352779281bc7284-0000007","client_correlation_id":"kept"}}');
INSERT INTO wsr_mq_events VALUES (32, 1, 1893456601000000, 'message.sent', 'paced', 'ID:070dbd8802352779281bc7284-000000b', '', 139771137670016, 0, '', '', '', '');
INSERT INTO wsr_mq_events VALUES (33, 1, 1893456601000000, 'message.sent', 'paced', 'ID:070dbd8802352779281bc7284-000000c', '', 139771137670016, 0, '', '', '', '');
INSERT INTO wsr_mq_events VALUES (34, 1, 1893456601000000, 'message.sent', 'paced', 'ID:070dbd8802352779281bc7284-000000d', '', 139771137670016, 0, '', '', '', '');
INSERT INTO wsr_mq_events VALUES (35, 1, 1893456601000000, 'message.consumed', 'paced', 'ID:070dbd8802352779281bc7284-000000b', '', 139771137670016, 1, '', '', '', '');
INSERT INTO wsr_mq_events VALUES (36, 1, 1893456601000000, 'message.sent', 'deferred', 'ID:070dbd8802352779281bc7284-000000e', '', 139771137670016, 0, '', '', '', '');
INSERT INTO wsr_mq_events VALUES (37, 1, 1893456601000000, 'message.sent', 'deferred', 'ID:070dbd8802352779281bc7284-000000f', '', 139771137670016, 0, '', '', '', '');
INSERT INTO wsr_mq_events VALUES (38, 1, 1893456601000000, 'message.sent', 'jobs', 'ID:070dbd8802352779281bc7284-0000010', '', 139771137670016, 0, 'replaced', '', '', '');
INSERT INTO wsr_mq_events VALUES (39, 1, 1893456601000000, 'message.sent', 'jobs', 'ID:070dbd8802352779281bc7284-0000011', '', 139771137670016, 0, 'waiting', '', '', '');
INSERT INTO wsr_mq_events VALUES (40, 1, 1893456601000000, 'message.replaced', 'jobs', 'ID:070dbd8802352779281bc7284-0000010', '', 139771137670016, 1, '', '', '', '{"facts":{"replaced_by":"ID:070dbd8802352779281bc7284-0000011"}}');
INSERT INTO wsr_mq_events VALUES (42, 1, 1893456601000000, 'message.sent', 'work', 'ID:070dbd8802352779281bc7284-0000012', '', 139771137670016, 0, '', '', '', '');
INSERT INTO wsr_mq_events VALUES (43, 1, 1893456601000000, 'delivery.deferred', 'deferred', 'ID:070dbd8802352779281bc7284-000000e', '', 139771137670016, 0, '', '', '', '{"facts":{"delay":300.0,"deferrals":1,"whole_queue":true}}');
INSERT INTO wsr_mq_events VALUES (45, 1, 1893456601000000, 'delivery.failed', 'work', 'ID:070dbd8802352779281bc7284-0000012', '', 139771137670016, 0, '', '', '', '{"facts":{"deliveries":1},"error":{"type":"KeyError","text":"''failed''","traceback":"KeyError: ''failed''\n"}}');
INSERT INTO wsr_mq_events VALUES (46, 1, 1893456601000000, 'message.dead', 'work', 'ID:070dbd8802352779281bc7284-0000012', '', 139771137670016, 0, '', '', '', '{"facts":{"reason":"max_deliveries","deliveries":1,"dead_queue":"DMQ"},"error":{"type":"KeyError","text":"''failed''","traceback":"KeyError: ''failed''\n"}}');
INSERT INTO wsr_mq_events VALUES (48, 1, 1893456601000000, 'message.sent', 'outbox', 'ID:070dbd8802352779281bc7284-0000013', '', 139771137670016, 0, '', '', '', '');
INSERT INTO wsr_mq_events VALUES (51, 1, 1893456601000000, 'message.sent', 'outbox', 'ID:070dbd8802352779281bc7284-0000014', '', 139771137670016, 0, '', '', '', '');
INSERT INTO wsr_mq_flow VALUES (1, 'paced', 0, 1893456601000000, 1);
INSERT INTO wsr_mq_flow VALUES (1, 'deferred', 1893456901000000, 0, 0);
INSERT INTO wsr_mq_growth VALUES (1, 'outbox', 53, 2);
INSERT INTO wsr_mq_instances VALUES (1, 'kept', 'trip', 'requests', 'ID:070dbd8802352779281bc7284-0000005', 'ID:070dbd8802352779281bc7284-0000005', 1893456601000000, 'the reply of ''flight'', until 2030-01-01 00:20:01 UTC', '["step 2", "reply kept/CSC-070dbd8802352779281bc7284-0000005.2", "cancel"]', 2119509461);
INSERT INTO wsr_mq_instances VALUES (1, 'cancelled', 'trip', 'requests', 'ID:070dbd8802352779281bc7284-0000006', 'ID:070dbd8802352779281bc7284-0000006', 1893456601000000, 'the reply of ''flight'', until 2030-01-01 00:20:01 UTC', '["step 2", "reply cancelled/CSC-070dbd8802352779281bc7284-0000006.2", "cancel"]', 1118932574);
INSERT INTO wsr_mq_keys VALUES (1, 'schedule hourly', '{"name": "hourly", "queue": "ticks", "times": {"cron": "", "tz": "UTC", "every": 3600000000}, "last": 0, "next": 1893459600000000, "timed_at": 1893456000000000, "checksum": 2636291215}', 0);
INSERT INTO wsr_mq_keys VALUES (1, '"requests"stopped stopped', '', 0);
INSERT INTO wsr_mq_keys VALUES (1, 'late withdrawn/CSC-070dbd8802352779281bc7284-0000002.2', '{"of": "flight", "properties": {"CSCCorrelationID": "withdrawn.489b3cde2211", "CSCServiceName": "refund", "CSCIdempotencyKey": "CSC-070dbd8802352779281bc7284-0000002.2.undo", "CSCCommonID": "CSC-070dbd8802352779281bc7284-0000002"}, "correlation": null}', 1894061401000000);
INSERT INTO wsr_mq_keys VALUES (1, 'open kept/CSC-070dbd8802352779281bc7284-0000005.2', '', 0);
INSERT INTO wsr_mq_keys VALUES (1, 'open cancelled/CSC-070dbd8802352779281bc7284-0000006.2', '', 0);
INSERT INTO wsr_mq_keys VALUES (1, '"work"last error', '{"type":"KeyError","text":"''failed''","traceback":"KeyError: ''failed''\n"}', 0);
INSERT INTO wsr_mq_managers VALUES (1, 'shop');
INSERT INTO wsr_mq_messages VALUES (9, 1, 'steps', 1, 5, '', 0, 0, 0, '', 0, 0, 'ID:070dbd8802352779281bc7284-0000004', '', '', 1893456000000000, 0, '', 0, '', '', '', 0, '', '\x77697468647261776e2f4353432d303730646264383830323335323737393238316263373238342d303030303030322e32', '', 1893456000000000, 0, 1316254257, 0, '', '');
INSERT INTO wsr_mq_messages VALUES (17, 1, 'replies', 1, 5, '', 0, 0, 0, '', 0, 0, 'ID:070dbd8802352779281bc7284-0000008', 'ID:070dbd8802352779281bc7284-0000002', '', 1893456601000000, 0, '', 0, 'withdrawn', '', '', 2, '{"type":"CSCFault","properties":{"CSCCorrelationID":"withdrawn"}}', '\x7b22636f6465223a2274696d656f7574222c226d657373616765223a227468652074696d652072616e206f7574207768696c652077616974696e6720666f7220746865207265706c79206f662027666c6967687427222c226163746f72223a2273686f70222c2264657461696c223a6e756c6c7d', '', 1893456601000000, 0, 2473133487, 0, '', '');
INSERT INTO wsr_mq_messages VALUES (21, 1, 'flights', 1, 5, '', 0, 1893457201000000, 1893457201000000, '', 0, 0, 'ID:070dbd8802352779281bc7284-0000009', 'ID:070dbd8802352779281bc7284-0000005', '', 1893456601000000, 600000000, '', 0, 'kept', '', '', 0, '{"properties":{"CSCCorrelationID":"kept","CSCStepID":"kept/CSC-070dbd8802352779281bc7284-0000005.2"},"reply_to":"requests"}', '\x4f736c6f', '', 1893456601000000, 0, 1425652707, 0, '', '');
INSERT INTO wsr_mq_messages VALUES (10, 1, 'requests', 5, 5, '', 0, 0, 1893457201000000, '', 0, 23, 'ID:070dbd8802352779281bc7284-0000005', '', '', 1893456601000000, 0, '', 0, 'kept', '', '', 0, '{"properties":{"CSCServiceName":"trip","CSCCorrelationID":"kept","CSCReplyToQueueName":"replies"}}', '\x4f736c6f', '{"error":null,"crashed":false,"in_doubt":false,"parked_for":"expired","died_at":0,"died_after":0,"deferrals":0,"returns":0,"edition":0,"owner":""}', 1893457201000000, 0, 637988950, 1, '', '');
INSERT INTO wsr_mq_messages VALUES (27, 1, 'flights', 1, 5, '', 0, 1893457201000000, 1893457201000000, '', 0, 0, 'ID:070dbd8802352779281bc7284-000000a', 'ID:070dbd8802352779281bc7284-0000006', '', 1893456601000000, 600000000, '', 0, 'cancelled', '', '', 0, '{"properties":{"CSCCorrelationID":"cancelled","CSCStepID":"cancelled/CSC-070dbd8802352779281bc7284-0000006.2"},"reply_to":"requests"}', '\x526f6d65', '', 1893456601000000, 0, 1165548203, 0, '', '');
INSERT INTO wsr_mq_messages VALUES (11, 1, 'requests', 5, 5, '', 0, 0, 1893457201000000, '', 0, 29, 'ID:070dbd8802352779281bc7284-0000006', '', '', 1893456601000000, 0, '', 0, 'cancelled', '', '', 0, '{"properties":{"CSCServiceName":"trip","CSCCorrelationID":"cancelled","CSCReplyToQueueName":"replies"}}', '\x526f6d65', '{"error":null,"crashed":false,"in_doubt":false,"parked_for":"expired","died_at":0,"died_after":0,"deferrals":0,"returns":0,"edition":0,"owner":""}', 1893457201000000, 0, 2950563853, 1, '', '');
INSERT INTO wsr_mq_messages VALUES (12, 1, 'requests', 5, 0, '', 0, 0, 0, '', 0, 31, 'ID:070dbd8802352779281bc7284-0000007', '', '', 1893456601000000, 0, '', 0, 'kept 50273cb7229c9607009cb987', '', '', 0, '{"properties":{"CSCCorrelationID":"kept","CSCSignalName":"approve"}}', '\x6561726c79', '{"error":null,"crashed":false,"in_doubt":false,"parked_for":"expired","died_at":0,"died_after":0,"deferrals":1,"returns":0,"edition":0,"owner":""}', 0, 0, 4019630738, 1, '', '');
INSERT INTO wsr_mq_messages VALUES (33, 1, 'paced', 1, 5, '', 0, 0, 0, '', 0, 0, 'ID:070dbd8802352779281bc7284-000000c', '', '', 1893456601000000, 0, '', 0, '', '', '', 0, '', '\x7365636f6e64', '', 1893456601000000, 0, 1378242358, 0, '', '');
INSERT INTO wsr_mq_messages VALUES (34, 1, 'paced', 1, 5, '', 0, 0, 0, '', 0, 0, 'ID:070dbd8802352779281bc7284-000000d', '', '', 1893456601000000, 0, '', 0, '', '', '', 0, '', '\x7468697264', '', 1893456601000000, 0, 3528982694, 0, '', '');
INSERT INTO wsr_mq_messages VALUES (37, 1, 'deferred', 1, 5, '', 0, 0, 0, '', 0, 0, 'ID:070dbd8802352779281bc7284-000000f', '', '', 1893456601000000, 0, '', 0, '', '', '', 0, '', '\x626568696e64', '', 1893456601000000, 0, 462088742, 0, '', '');
INSERT INTO wsr_mq_messages VALUES (38, 1, 'jobs', 1, 5, '', 0, 0, 0, '', 0, 41, 'ID:070dbd8802352779281bc7284-0000011', '', 'waiting', 1893456601000000, 0, '', 0, '', '', '', 0, '{"correlation_id":"waiting"}', '\x77616974696e67', '', 1893456601000000, 0, 4258437915, 0, '', 'collapse ["catalogue",null]');
INSERT INTO wsr_mq_messages VALUES (36, 1, 'deferred', 2, 5, '', 1893456901000000, 0, 1893456901000000, '', 0, 44, 'ID:070dbd8802352779281bc7284-000000e', '', '', 1893456601000000, 0, '', 0, '', '', '', 0, '', '\x707574206f6666', '{"error":null,"crashed":false,"in_doubt":false,"parked_for":"expired","died_at":0,"died_after":0,"deferrals":1,"returns":0,"edition":0,"owner":""}', 1893456901000000, 0, 1306706086, 0, '', '');
INSERT INTO wsr_mq_messages VALUES (42, 1, 'DMQ', 1, 5, '', 0, 0, 0, '', 0, 47, 'ID:070dbd8802352779281bc7284-0000012', '', '', 1893456601000000, 0, '', 0, '', '["work","max_deliveries","KeyError","KeyError: ''failed''"]', '', 0, '', '\x6661696c6564', '{"error":{"type":"KeyError","text":"''failed''","traceback":"KeyError: ''failed''\n"},"crashed":false,"in_doubt":false,"parked_for":"expired","died_at":1893456601000000,"died_after":1,"deferrals":0,"returns":0,"edition":0,"owner":""}', 1893456601000000, 0, 31101161, 0, '', '');
INSERT INTO wsr_mq_messages VALUES (48, 1, 'outbox', 3, 5, 'g', 0, 0, 0, '', 0, 0, 'ID:070dbd8802352779281bc7284-0000013', '', '', 1893456601000000, 0, '', 0, '', '', '', 0, '{"group":"g"}', '\x6669727374', '', 0, 0, 1706824919, 0, '', '');
INSERT INTO wsr_mq_messages VALUES (51, 1, 'outbox', 3, 5, 'g', 0, 0, 0, '', 0, 0, 'ID:070dbd8802352779281bc7284-0000014', '', '', 1893456601000000, 0, '', 0, '', '', '', 0, '{"group":"g"}', '\x7365636f6e64', '', 0, 0, 3243530469, 0, '', '');
INSERT INTO wsr_mq_meta VALUES (3, 471468506272336);
INSERT INTO wsr_mq_steps VALUES (1, 'kept', 1, '{"kind":"invoke","name":"hotel","undo":"refund","outcome":"done","ended":[1893456601000000,0],"stay":10}', 0, '\x6120726f6f6d20696e204f736c6f', 1226104894);
INSERT INTO wsr_mq_steps VALUES (1, 'kept', 2, '{"kind":"start","name":"flight","undo":"refund","deadline":1893457201000000,"step_id":"kept/CSC-070dbd8802352779281bc7284-0000005.2","answerer":"component","awaited":true}', 2, '\x6e756c6c', 2914744741);
INSERT INTO wsr_mq_steps VALUES (1, 'cancelled', 1, '{"kind":"invoke","name":"hotel","undo":"refund","outcome":"done","ended":[1893456601000000,0],"stay":11}', 0, '\x6120726f6f6d20696e20526f6d65', 228848156);
INSERT INTO wsr_mq_steps VALUES (1, 'cancelled', 2, '{"kind":"start","name":"flight","undo":"refund","deadline":1893457201000000,"step_id":"cancelled/CSC-070dbd8802352779281bc7284-0000006.2","answerer":"component","awaited":true}', 2, '\x6e756c6c', 2727963329);
INSERT INTO wsr_mq_unplaced VALUES (1, 'outbox', 49, 'g');
INSERT INTO wsr_mq_unplaced VALUES (1, 'outbox', 52, 'g');
SELECT pg_catalog.setval('wsr_mq_events_number_seq', 53, true);
ALTER TABLE ONLY wsr_mq_commits
    ADD CONSTRAINT wsr_mq_commits_pkey PRIMARY KEY (session);
ALTER TABLE ONLY wsr_mq_destinations
    ADD CONSTRAINT wsr_mq_destinations_pkey PRIMARY KEY (manager_id, name);
ALTER TABLE ONLY wsr_mq_events
    ADD CONSTRAINT wsr_mq_events_pkey PRIMARY KEY (number);
ALTER TABLE ONLY wsr_mq_flow
    ADD CONSTRAINT wsr_mq_flow_pkey PRIMARY KEY (manager, queue);
ALTER TABLE ONLY wsr_mq_growth
    ADD CONSTRAINT wsr_mq_growth_pkey PRIMARY KEY (manager, queue, number);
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
ALTER TABLE ONLY wsr_mq_unplaced
    ADD CONSTRAINT wsr_mq_unplaced_pkey PRIMARY KEY (manager, queue, number);
CREATE INDEX wsr_mq_by_call ON wsr_mq_messages USING btree (manager, queue, call_id, state, rank, seq) WHERE (call_id <> ''::text);
CREATE INDEX wsr_mq_by_collapse ON wsr_mq_messages USING btree (manager, queue, collapse) WHERE (collapse <> ''::text);
CREATE INDEX wsr_mq_by_collapsed_id ON wsr_mq_messages USING btree (id) WHERE (collapse <> ''::text);
CREATE INDEX wsr_mq_by_correlation ON wsr_mq_messages USING btree (manager, queue, correlation, state, rank, seq) WHERE (correlation <> ''::text);
CREATE INDEX wsr_mq_by_head ON wsr_mq_messages USING btree (manager, queue, lane) WHERE ((lane <> ''::text) AND (state <> 3));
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
