"""The tables, their format version, and the managers that they hold."""

from __future__ import annotations

from wsr_mq._model.errors import ConfigurationError, StoreError
from wsr_mq._model.queue import DMQ, dead_queue
from wsr_mq._store.sql import Tx

# Each table or index that a commit touches is one more page to sync. So a row's seq is the number of
# the event that put it on its queue: messages need no counter, and no index by id, of their own.
#
# A clustered table lists its key first: otherwise the integrity_check of SQLite 3.40 reports false NULLs.
#
# MIGRATIONS[n] takes a store from format n to format n + 1. Never edit a released step: add one.
MIGRATIONS = (
    """
    CREATE TABLE wsr_mq_meta (format INTEGER NOT NULL, stamp BIGINT NOT NULL);
    INSERT INTO wsr_mq_meta VALUES (0, 0);
    CREATE TABLE wsr_mq_managers (id INTEGER PRIMARY KEY, name {text} NOT NULL UNIQUE);
    CREATE TABLE wsr_mq_queues (
        manager INTEGER NOT NULL, name {text} NOT NULL, definition {text} NOT NULL,
        depth BIGINT NOT NULL DEFAULT 0, PRIMARY KEY (manager, name)){clustered};
    CREATE TABLE wsr_mq_messages (
        seq {number} PRIMARY KEY, manager INTEGER NOT NULL, queue {text} NOT NULL, state INTEGER NOT NULL,
        rank INTEGER NOT NULL, lane {text} NOT NULL DEFAULT '', due BIGINT NOT NULL DEFAULT 0,
        expires BIGINT NOT NULL DEFAULT 0, wake BIGINT NOT NULL DEFAULT 0,
        holder {text} NOT NULL DEFAULT '', deliveries BIGINT NOT NULL DEFAULT 0,
        returned BIGINT NOT NULL DEFAULT 0, id {text} NOT NULL, trace_id {text} NOT NULL DEFAULT '',
        correlation {text} NOT NULL DEFAULT '', sent_at BIGINT NOT NULL, ttl BIGINT NOT NULL DEFAULT 0,
        stream {text} NOT NULL DEFAULT '', number BIGINT NOT NULL DEFAULT 0,
        call_id {text} NOT NULL DEFAULT '', cause {text} NOT NULL DEFAULT '',
        parts {text} NOT NULL DEFAULT '', format INTEGER NOT NULL,
        header {text} NOT NULL DEFAULT '', body {blob} NOT NULL, trouble {text} NOT NULL DEFAULT '');
    CREATE INDEX wsr_mq_by_order ON wsr_mq_messages (manager, queue, state, rank{and_seq}){by_manager};
    CREATE INDEX wsr_mq_by_lane ON wsr_mq_messages (manager, queue, lane{and_seq}) WHERE lane <> '';
    CREATE INDEX wsr_mq_by_wake ON wsr_mq_messages (manager, queue, wake) WHERE wake <> 0;
    CREATE INDEX wsr_mq_by_correlation ON wsr_mq_messages (manager, queue, correlation, state, rank{and_seq})
        WHERE correlation <> '';
    CREATE INDEX wsr_mq_by_call ON wsr_mq_messages (manager, queue, call_id, state, rank{and_seq})
        WHERE call_id <> '';
    CREATE INDEX wsr_mq_by_return ON wsr_mq_messages (manager, queue, state, returned{and_seq})
        WHERE returned <> 0;
    CREATE TABLE wsr_mq_parts (
        key {text} NOT NULL, number INTEGER NOT NULL, data {blob} NOT NULL, PRIMARY KEY (key, number));
    CREATE TABLE wsr_mq_events (
        number {serial}, manager INTEGER NOT NULL, at BIGINT NOT NULL, kind {text} NOT NULL,
        queue {text} NOT NULL, message_id {text} NOT NULL, trace_id {text} NOT NULL DEFAULT '',
        thread BIGINT NOT NULL, final INTEGER NOT NULL DEFAULT 0, correlation {text} NOT NULL DEFAULT '',
        call_id {text} NOT NULL DEFAULT '', common_id {text} NOT NULL DEFAULT '',
        detail {text} NOT NULL DEFAULT '');
    CREATE INDEX wsr_mq_events_by_message ON wsr_mq_events (message_id);
    CREATE INDEX wsr_mq_events_by_trace ON wsr_mq_events (trace_id) WHERE trace_id <> '';
    CREATE INDEX wsr_mq_events_by_correlation ON wsr_mq_events (correlation) WHERE correlation <> '';
    CREATE INDEX wsr_mq_events_by_call ON wsr_mq_events (call_id) WHERE call_id <> '';
    CREATE INDEX wsr_mq_events_by_common ON wsr_mq_events (common_id) WHERE common_id <> '';
    CREATE INDEX wsr_mq_events_by_end ON wsr_mq_events (manager, at) WHERE final <> 0;
    CREATE TABLE wsr_mq_keys (
        manager INTEGER NOT NULL, key {text} NOT NULL, value {text} NOT NULL, expires BIGINT NOT NULL,
        PRIMARY KEY (manager, key));
    CREATE INDEX wsr_mq_keys_by_end ON wsr_mq_keys (manager, expires) WHERE expires <> 0;
    CREATE TABLE wsr_mq_ranges (
        manager INTEGER NOT NULL, stream {text} NOT NULL, high BIGINT NOT NULL, low BIGINT NOT NULL,
        PRIMARY KEY (manager, stream, high)){clustered};
    {own}
    """,
    # Every operation of format 1 reads wsr_mq_queues, so without it a process of that release can do no harm.
    # The change to wsr_mq_meta comes last, as it locks out the other openers' look at the format.
    """
    CREATE TABLE wsr_mq_destinations (
        manager INTEGER NOT NULL, name {text} NOT NULL, definition {text} NOT NULL,
        depth BIGINT NOT NULL DEFAULT 0, topic INTEGER NOT NULL DEFAULT 0,
        PRIMARY KEY (manager, name)){clustered};
    CREATE TABLE wsr_mq_subscriptions (
        manager INTEGER NOT NULL, topic {text} NOT NULL, queue {text} NOT NULL, selector {text} NOT NULL,
        PRIMARY KEY (manager, topic, queue)){clustered};
    INSERT INTO wsr_mq_destinations SELECT manager, name, definition, depth, 0 FROM wsr_mq_queues;
    DROP TABLE wsr_mq_queues;
    ALTER TABLE wsr_mq_messages ADD COLUMN ready_at BIGINT NOT NULL DEFAULT 0;
    ALTER TABLE wsr_mq_messages ADD COLUMN size BIGINT NOT NULL DEFAULT 0;
    ALTER TABLE wsr_mq_messages ADD COLUMN checksum BIGINT NOT NULL DEFAULT 0;
    UPDATE wsr_mq_messages SET size = COALESCE(
        (SELECT MAX(number * 1048576 + LENGTH(data)) FROM wsr_mq_parts WHERE key = parts), 1)
        WHERE parts <> '';
    ALTER TABLE wsr_mq_messages ADD COLUMN exempt INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE wsr_mq_messages ADD COLUMN dedup {text} NOT NULL DEFAULT '';
    CREATE INDEX wsr_mq_keys_by_value ON wsr_mq_keys (value) WHERE expires <> 0;
    UPDATE wsr_mq_messages SET dedup = COALESCE(
        (SELECT MIN(key) FROM wsr_mq_keys WHERE expires <> 0 AND value = id), '')
        WHERE id IN (SELECT value FROM wsr_mq_keys WHERE expires <> 0);
    DROP INDEX wsr_mq_keys_by_value;
    CREATE TABLE wsr_mq_instances (
        manager INTEGER NOT NULL, call_id {text} NOT NULL, process {text} NOT NULL, queue {text} NOT NULL,
        message_id {text} NOT NULL, trace_id {text} NOT NULL, since BIGINT NOT NULL,
        waiting_for {text} NOT NULL, awaits {text} NOT NULL, PRIMARY KEY (manager, call_id));
    CREATE INDEX wsr_mq_instances_by_trace ON wsr_mq_instances (trace_id);
    CREATE TABLE wsr_mq_steps (
        manager INTEGER NOT NULL, call_id {text} NOT NULL, number INTEGER NOT NULL, record {text} NOT NULL,
        format INTEGER NOT NULL, body {blob} NOT NULL, PRIMARY KEY (manager, call_id, number));
    {new_events};
    {identify_meta}
    """,
)
FORMAT = len(MIGRATIONS)


def find_manager(tx: Tx, name: str | None, where: str, *, create: bool) -> tuple[int, str] | None:
    """The manager's number and name, or None if `prepare` must run first. Changes nothing."""
    format = _format(tx, where)
    managers = dict(tx.query("SELECT name, id FROM wsr_mq_managers ORDER BY name")) if format else {}
    if name is None and len(managers) == 1:
        [name] = managers
    if name is not None and name in managers:
        return (managers[name], name) if format == FORMAT else None
    if managers and (not create or not tx.many_managers):
        raise ConfigurationError(
            f"{where} holds the manager{'s' * (len(managers) > 1)} {', '.join(map(repr, managers))}"
            + (": name one of them" if name is None else f", not {name!r}: use that name or another store"),
            error_code="wrong_manager",
        )
    if not create:
        raise no_store(where)
    return None


def prepare(tx: Tx, name: str | None, where: str, *, create: bool) -> tuple[int, str]:
    """Creates or migrates the tables and adds the manager. The caller's transaction has locked the schema."""
    for format in range(_format(tx, where), FORMAT):
        for statement in MIGRATIONS[format].format(**tx.types).split(";"):
            if statement.strip():
                tx.run(statement)
        tx.run("UPDATE wsr_mq_meta SET format = ?", (format + 1,))
    if found := find_manager(tx, name, where, create=create):
        return found
    [(number,)] = tx.query("SELECT COALESCE(MAX(id), 0) + 1 FROM wsr_mq_managers")
    tx.run("INSERT INTO wsr_mq_managers VALUES (?, ?)", (number, name))
    tx.run(
        "INSERT INTO wsr_mq_destinations VALUES (?, ?, ?, 0, 0)", (number, DMQ, dead_queue(DMQ, None).dumps())
    )
    return number, str(name)


def is_outdated(tx: Tx, where: str) -> bool:
    return 0 < _format(tx, where) < FORMAT


def exclude_old_writers(tx: Tx) -> None:
    """Waits for the writes of format 1 that are under way, so that a migration copies what they commit."""
    if tx.many_writers:
        tx.run("LOCK TABLE wsr_mq_queues, wsr_mq_messages")


def no_store(where: str) -> StoreError:
    return StoreError(
        f"there is no queue manager in {where}: check the spelling, or create one with QueueManager()",
        error_code="no_store",
    )


def _format(tx: Tx, where: str) -> int:
    format: int = tx.query("SELECT format FROM wsr_mq_meta")[0][0] if tx.has_schema() else 0
    if format > FORMAT:
        raise StoreError(
            f"{where} has format {format}, newer than this release's {FORMAT}: upgrade wsr_mq",
            error_code="newer_format",
        )
    return format
