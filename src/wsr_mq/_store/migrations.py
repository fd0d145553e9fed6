"""The tables, as the steps that take a store from each format to the next.

A new store runs all the steps, and an old one those that it lacks, in one transaction. A released step is
never edited, as users' stores have already been through it. A step is SQL, or a function that runs SQL and
rewrites rows. It names its own columns, because the statements in `sql` are written for the latest format.
"""

from __future__ import annotations

import contextlib
import json
import zlib
from collections.abc import Callable, Iterator

from wsr_mq._model.causes import cause_text
from wsr_mq._model.codec import dumps, load_header
from wsr_mq._model.message import ErrorInfo
from wsr_mq._model.text import with_checksum
from wsr_mq._store import instances, subscriptions
from wsr_mq._store.rows import DELAYED, HELD, READY
from wsr_mq._store.sql import Tx

_ROWS_AT_ONCE = 200  # so that a step's memory, and each statement's time, do not grow with the store
_GARBLED = (ValueError, TypeError, KeyError, AttributeError, RecursionError)  # from JSON of another shape


def migrate(tx: Tx, format: int) -> None:
    """Takes the store from `format`, which is 0 if it has no tables, to the latest one."""
    for step in MIGRATIONS[format:]:
        if isinstance(step, str):
            _run_script(tx, step)
        else:
            step(tx)
    if format < FORMAT:
        tx.run("UPDATE wsr_mq_meta SET format = ?", (FORMAT,))


def exclude_old_writers(tx: Tx, format: int) -> None:
    """Waits for an older release's writes that are under way, so that the migration sees their commits."""
    if tx.many_writers:
        queues = "wsr_mq_queues" if format == 1 else "wsr_mq_destinations"
        tx.run(f"LOCK TABLE {queues}, wsr_mq_messages, wsr_mq_commits")


def _run_script(tx: Tx, script: str) -> None:
    """Fills in the blanks from `Tx.types`. So double any other brace, and keep semicolons out of literals."""
    for statement in script.format(**tx.types).split(";"):
        if statement.strip():
            tx.run(statement)


def _message_ranges(tx: Tx) -> Iterator[tuple[int, int]]:
    """The first and last seq of each page of the messages, of all managers."""
    page = f"SELECT seq FROM wsr_mq_messages WHERE seq > ? ORDER BY seq LIMIT {_ROWS_AT_ONCE}"
    last = 0
    while True:
        [(first, last)] = tx.query(f"SELECT MIN(seq), MAX(seq) FROM ({page}) AS page", (last,))
        if first is None:
            return
        yield first, last


# Format 3


def _to_format_3(tx: Tx) -> None:
    """To add to it, append a `_run_script` for tables, or a function like `_complete_messages` for rows."""
    _run_script(tx, _SHUT_OUT_FORMAT_2[tx.driver])
    _run_script(tx, _FLOW_CONTROL)
    _add_step_checksums(tx)
    _add_subscription_checksums(tx)
    for first, last in _message_ranges(tx):
        _complete_messages(tx, first, last)
        _extend_checksums(tx, first, last)
        _add_causes(tx, first, last)
    _complete_instances(tx)  # it copies requests, with the checksums that they now have
    _add_instance_checksums(tx)
    if tx.many_writers:
        _run_script(tx, _LEFT_BY_APPLICATIONS)
    _add_declarations(tx)
    # A store that has history already is not given a limit that would delete some.
    tx.run("INSERT INTO wsr_mq_keys SELECT id, ?, 'none', 0 FROM wsr_mq_managers", ("\x02history events",))


# A process reads the format only when it opens the store, so one of format 2 may still be running. Renamed
# columns make its statements fail. Nearly all its calls look up a destination by `manager`. Those that do
# not, such as recording a step, still take a `stamp` on SQLite, or leave their commit's `number` on
# PostgreSQL. SQLite has RENAME COLUMN only from 3.25, and refuses it if the application has a broken view.
_SHUT_OUT_FORMAT_2 = {
    "sqlite": """
        CREATE TABLE wsr_mq_copy AS SELECT * FROM wsr_mq_destinations;
        DROP TABLE wsr_mq_destinations;
        CREATE TABLE wsr_mq_destinations (
            manager_id INTEGER NOT NULL, name TEXT NOT NULL, definition TEXT NOT NULL,
            depth BIGINT NOT NULL DEFAULT 0, topic INTEGER NOT NULL DEFAULT 0,
            PRIMARY KEY (manager_id, name)) WITHOUT ROWID;
        INSERT INTO wsr_mq_destinations SELECT * FROM wsr_mq_copy;
        DROP TABLE wsr_mq_copy;
        CREATE TABLE wsr_mq_copy AS SELECT * FROM wsr_mq_meta;
        DROP TABLE wsr_mq_meta;
        CREATE TABLE wsr_mq_meta (format INTEGER NOT NULL, last_stamp BIGINT NOT NULL);
        INSERT INTO wsr_mq_meta SELECT * FROM wsr_mq_copy;
        DROP TABLE wsr_mq_copy
    """,
    "postgres": """
        ALTER TABLE wsr_mq_destinations RENAME COLUMN manager TO manager_id;
        ALTER TABLE wsr_mq_commits RENAME COLUMN number TO last_number
    """,
}


_FLOW_CONTROL = """
    CREATE TABLE wsr_mq_flow (
        manager INTEGER NOT NULL, queue {text} NOT NULL, held_until BIGINT NOT NULL,
        counted_at BIGINT NOT NULL, tokens DOUBLE PRECISION NOT NULL,
        PRIMARY KEY (manager, queue)){clustered};
    ALTER TABLE wsr_mq_messages ADD COLUMN collapse {text} NOT NULL DEFAULT '';
    CREATE INDEX wsr_mq_by_collapse ON wsr_mq_messages (manager, queue, collapse) WHERE collapse <> '';
    CREATE INDEX wsr_mq_by_collapsed_id ON wsr_mq_messages (id) WHERE collapse <> ''
"""


# What an application's transaction leaves for others to do: see `postgres/external.py`.
_LEFT_BY_APPLICATIONS = """
    CREATE TABLE wsr_mq_unplaced (
        manager INTEGER NOT NULL, queue {text} NOT NULL, number BIGINT NOT NULL, lane {text} NOT NULL,
        PRIMARY KEY (manager, queue, number)) WITH ({vacuum});
    CREATE TABLE wsr_mq_growth (
        manager INTEGER NOT NULL, queue {text} NOT NULL, number BIGINT NOT NULL, amount BIGINT NOT NULL,
        PRIMARY KEY (manager, queue, number)) WITH ({vacuum});
    CREATE INDEX wsr_mq_by_head ON wsr_mq_messages (manager, queue, lane) WHERE lane <> '' AND state <> 3
"""


def _add_declarations(tx: Tx) -> None:
    """Format 2 did not tell a declaration from an alteration, so `migrated` marks `declared` as a guess."""
    _run_script(
        tx,
        """
        ALTER TABLE wsr_mq_destinations ADD COLUMN declared {text} NOT NULL DEFAULT '';
        ALTER TABLE wsr_mq_destinations ADD COLUMN migrated INTEGER NOT NULL DEFAULT 0
        """,
    )
    for manager, name, definition in tx.query("SELECT manager_id, name, definition FROM wsr_mq_destinations"):
        text = with_checksum(str(definition))
        tx.run(
            "UPDATE wsr_mq_destinations SET definition = ?, declared = ?, migrated = 1 "
            "WHERE manager_id = ? AND name = ?",
            (text, text, manager, name),
        )


def _complete_messages(tx: Tx, first: int, last: int) -> None:
    """Gives the rows that format 1 stored a checksum and a `ready_at`.

    Format 1 could tell only that a body had the wrong size, or that headers had the wrong shape. Such a row
    keeps the checksum 0, which nothing matches, so that it still dies at its claim.
    """
    rows = tx.query(
        f"SELECT seq, id, sent_at, format, header, CAST(body AS {tx.types['blob']}), parts, size "
        "FROM wsr_mq_messages WHERE seq BETWEEN ? AND ? AND checksum = 0",
        (first, last),
    )
    checksums = []
    for seq, id, sent_at, format, header, body, parts, size in rows:
        body_crc = _crc_of_parts(tx, parts, size) if parts else zlib.crc32(body)
        if body_crc is None or not header.isascii() or load_header(header) is None:
            checksums.append((0, seq))
        else:
            about = f"{id} {sent_at} {format} {header}".encode("utf-8", "replace")  # as in `rows.checksum`
            checksums.append((zlib.crc32(about, body_crc) + 1, seq))
    # A row in another state gets its `ready_at` when it leaves that state.
    tx.run_many(
        "UPDATE wsr_mq_messages SET checksum = ?, ready_at = CASE "
        f"WHEN ready_at <> 0 OR state NOT IN ({HELD}, {READY}, {DELAYED}) THEN ready_at "
        "WHEN due > sent_at THEN due ELSE sent_at END WHERE seq = ?",
        checksums,
    )


def _extend_checksums(tx: Tx, first: int, last: int) -> None:
    """Format 2's did not cover the trace id. A CRC goes on from its last value, so no body is read."""
    rows = tx.query(
        "SELECT seq, trace_id, checksum FROM wsr_mq_messages "
        "WHERE seq BETWEEN ? AND ? AND trace_id <> '' AND checksum > 0",
        (first, last),
    )
    for seq, trace_id, checksum in rows:
        extended = zlib.crc32(trace_id.encode("utf-8", "replace"), checksum - 1) + 1
        tx.run("UPDATE wsr_mq_messages SET checksum = ? WHERE seq = ?", (extended, seq))


def _add_causes(tx: Tx, first: int, last: int) -> None:
    """Earlier formats told deaths apart only by source, reason and error type. Damage is left as it is."""
    rows = tx.query(
        "SELECT seq, cause, trouble FROM wsr_mq_messages WHERE seq BETWEEN ? AND ? AND cause <> ''",
        (first, last),
    )
    causes = []
    for seq, cause, trouble in rows:
        with contextlib.suppress(*_GARBLED):
            source, reason, error_type = json.loads(cause)
            error = None
            with contextlib.suppress(*_GARBLED):
                error = ErrorInfo(**json.loads(trouble)["error"])
            causes.append((dumps([source, reason, error_type, cause_text(reason, error)]), seq))
    tx.run_many("UPDATE wsr_mq_messages SET cause = ? WHERE seq = ?", causes)


def _crc_of_parts(tx: Tx, key: str, size: int) -> int | None:
    """Reads a long body one part at a time. Returns None unless the parts add up to `size`."""
    crc = 0
    length = 0
    for (number,) in tx.query("SELECT number FROM wsr_mq_parts WHERE key = ? ORDER BY number", (key,)):
        sql = f"SELECT {tx.part_data} FROM wsr_mq_parts WHERE key = ? AND number = ?"
        for (data,) in tx.query(sql, (key, number)):
            crc = zlib.crc32(data, crc)
            length += len(data)
    return crc if length == size else None


def _add_step_checksums(tx: Tx) -> None:
    """Reads one step at a time, as a result may be as long as any body."""
    tx.run("ALTER TABLE wsr_mq_steps ADD COLUMN checksum BIGINT NOT NULL DEFAULT 0")
    key = "manager, call_id, number"
    last = (0, "", 0)
    while True:
        found = tx.query(
            f"SELECT {key}, record, format, CAST(body AS {tx.types['blob']}) FROM wsr_mq_steps "
            f"WHERE ({key}) > (?, ?, ?) ORDER BY {key} LIMIT 1",
            last,
        )
        if not found or found[0][:3] == last:  # a key that is not valid text would be found for ever
            return
        [(manager, call_id, number, record, format, body)] = found
        last = (manager, call_id, number)
        checksum = instances.step_checksum(call_id, number, instances.StepRow(record, format, body))
        tx.run(f"UPDATE wsr_mq_steps SET checksum = ? WHERE ({key}) = (?, ?, ?)", (checksum, *last))


def _complete_instances(tx: Tx) -> None:
    """Gives each step that awaits a reply its key, and each dead instance a copy of its request."""
    waiting = tx.query("SELECT manager, awaits FROM wsr_mq_instances WHERE awaits LIKE ?", ('["reply %',))
    for manager, awaits in waiting:
        step_id = awaits.split('"')[1].removeprefix("reply ")  # such an id has nothing that JSON escapes
        tx.run("INSERT INTO wsr_mq_keys VALUES (?, ?, '', 0)", (manager, instances.open_key(step_id)))
    dead = tx.query(
        "SELECT m.manager, m.seq FROM wsr_mq_messages m JOIN wsr_mq_instances i "
        "ON i.manager = m.manager AND i.call_id = m.call_id AND i.message_id = m.id WHERE m.cause <> ''"
    )
    for manager, seq in dead:
        for row in tx.peek([seq]):
            copy = instances.as_copy(row, tx.body(row) or b"")
            checksum = instances.step_checksum(row.call_id, instances.REQUEST_COPY, copy)
            values = (manager, row.call_id, instances.REQUEST_COPY, *copy, checksum)
            tx.run("INSERT INTO wsr_mq_steps VALUES (?, ?, ?, ?, ?, ?, ?)", values)


def _add_instance_checksums(tx: Tx) -> None:
    rows = tx.query("SELECT manager, call_id, queue, message_id, awaits FROM wsr_mq_instances")
    tx.run("ALTER TABLE wsr_mq_instances ADD COLUMN checksum BIGINT NOT NULL DEFAULT 0")
    for manager, call_id, queue, message_id, awaits in rows:
        tx.run(
            "UPDATE wsr_mq_instances SET checksum = ? WHERE manager = ? AND call_id = ?",
            (instances.instance_checksum(queue, message_id, awaits), manager, call_id),
        )


def _add_subscription_checksums(tx: Tx) -> None:
    rows = tx.query("SELECT manager, topic, queue, selector FROM wsr_mq_subscriptions")
    tx.run("ALTER TABLE wsr_mq_subscriptions ADD COLUMN checksum BIGINT NOT NULL DEFAULT 0")
    for manager, topic, queue, selector in rows:
        tx.run(
            "UPDATE wsr_mq_subscriptions SET checksum = ? WHERE manager = ? AND topic = ? AND queue = ?",
            (subscriptions.checksum(topic, queue, selector), manager, topic, queue),
        )
    tx.run(
        "UPDATE wsr_mq_destinations SET depth = (SELECT COUNT(*) FROM wsr_mq_subscriptions s "
        "WHERE s.manager = manager_id AND s.topic = name) WHERE topic = 1"
    )


# MIGRATIONS[n] takes a store from format n to format n + 1.
#
# Each table or index that a commit touches is one more page to sync. So a row's seq is the number of
# the event that put it on its queue: messages need no counter, and no index by id, of their own.
#
# A clustered table lists its key first: otherwise the integrity_check of SQLite 3.40 reports false NULLs.
MIGRATIONS: tuple[str | Callable[[Tx], None], ...] = (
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
    _to_format_3,
)
FORMAT = len(MIGRATIONS)
