"""The statements and locks that differ on PostgreSQL.

Each of the library's writers shares one lock for its manager, which a change of definitions takes alone.
Groups, counters and keys have advisory locks of their own. All of them end with the transaction, as a pooler
needs. An application's transaction takes none of these: `external` says what it does instead.
"""

from __future__ import annotations

import abc
import hashlib
from collections.abc import Collection, Sequence
from typing import Any

import attrs

from wsr_mq._store.rows import BLOCKED, EventRow, NewEvent, Row, inserted
from wsr_mq._store.sql import INSERTED, PAGE, Tx

QUEUES = "queues"  # the key of the manager's lock
APPLICATIONS = "applications"  # that of a lock which excludes nobody, and shows who may yet commit rows
OPEN = "open"  # that of a lock which each connection of a manager shares, so that a copy sees who is there

NOW = "(EXTRACT(EPOCH FROM clock_timestamp()) * 1000000)::bigint"  # by the database's clock
IDENTITY = "current_database() || ' ' || stamp"  # from wsr_mq_meta
SEQUENCE = "$name$ wsr_mq_events_number_seq$name$"  # of events, seqs and stamps
_ADVISORY = (
    "FROM pg_locks WHERE locktype = 'advisory' AND granted AND objsubid = 1 "
    "AND (classid::bigint << 32 | objid::bigint)"
)
HOLDERS = f"{_ADVISORY} = ?"  # of the advisory lock with a number
HOLDERS_OF_EITHER = f"{_ADVISORY} IN (?, ?)"
# A role that the login takes on by `ALTER ROLE ... SET role` may neither see nor end the login's sessions.
AS_LOGIN = "SELECT set_config('role', 'none', true)"
AS_USUAL = "SELECT set_config('role', NULL, true)"

_EVENT = (
    f"INSERT INTO wsr_mq_events (manager, {', '.join(EventRow._fields)}) "
    f"VALUES (?{', ?' * len(EventRow._fields)})"
)
_MESSAGE = (
    f"WITH arrival AS ({_EVENT} RETURNING number, manager) "
    f"INSERT INTO wsr_mq_messages (seq, manager, {', '.join(INSERTED)}) "
    f"SELECT number, manager{', ?' * len(INSERTED)} FROM arrival"
)
# Each row is soon dead, and a claim walks over dead index entries until they are vacuumed.
_VACUUM = "autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000, vacuum_index_cleanup = on"
# The one table without a primary key. In a publication, it could otherwise not be updated.
_IDENTIFY_META = "ALTER TABLE wsr_mq_meta REPLICA IDENTITY FULL"


@attrs.frozen(eq=False)
class SchemaInfo:
    """The defaults serve until the tables have been found."""

    manager: int = 0
    name: str = ""  # quoted. Tables are named in full, as an application may change the search path.
    identity: str = ""  # tells this store from any other
    sync_level: str = "on"
    definitions: dict[str, str] = attrs.Factory(dict)  # of queues, as last seen

    def lock_number(self, key: str) -> int:
        digest = hashlib.blake2b(f"wsr_mq {self.identity} {self.manager} {key}".encode(), digest_size=8)
        return int.from_bytes(digest.digest(), "big") >> 1

    def gate_number(self, queue: str) -> int:
        """Of the lock at which a change to the queue waits for the applications' transactions that use it."""
        return self.lock_number(f"gate {queue}")


class PostgresTx(Tx):
    driver = "postgres"
    many_managers = many_writers = True
    for_update = " FOR UPDATE"
    skip_locked = " FOR UPDATE SKIP LOCKED"
    among = "= ANY(ARRAY({}))"
    _many_keys = 600  # the server's lock table is small, so past this one lock stands for all keys
    types = {
        "text": 'TEXT COLLATE "C"',
        "blob": "BYTEA",
        "serial": "BIGSERIAL PRIMARY KEY",
        "number": "BIGINT",
        "and_seq": ", seq",
        "clustered": "",
        # Always true, but keeps a lookup by seq from scanning that index when the statistics show no rows.
        "by_manager": " WHERE manager > 0",
        "identify_meta": _IDENTIFY_META,
        "new_events": "",
        "vacuum": f"{_VACUUM}, vacuum_truncate = off",
        "own": f"""
            {_IDENTIFY_META};
            UPDATE wsr_mq_meta SET stamp = random() * 1e15;
            ALTER TABLE wsr_mq_messages SET ({_VACUUM}, vacuum_truncate = off);
            CREATE TABLE wsr_mq_owners (owner TEXT PRIMARY KEY, expires BIGINT NOT NULL);
            CREATE TABLE wsr_mq_commits (
                session BIGINT PRIMARY KEY, number BIGINT NOT NULL, at BIGINT NOT NULL)
        """,
    }

    def __init__(self, schema: SchemaInfo) -> None:
        super().__init__(schema.manager)
        self._schema = schema
        self._keys_locked = 0
        self._depth = (
            "depth + (SELECT COALESCE(SUM(amount), 0)::bigint FROM wsr_mq_growth "
            f"WHERE {self._mine} AND queue = q.name)"
        )

    @abc.abstractmethod
    def _wait_for(self, sql: str, values: Sequence[Any]) -> None:
        """Runs a statement that takes locks."""

    def run_many(self, sql: str, rows: Sequence[Sequence[Any]]) -> None:
        for values in rows:
            self.run(sql, values)

    def record(self, events: Sequence[NewEvent]) -> None:
        self.run_many(_EVENT, [(self.manager, *event) for event in events])

    def insert(self, rows: Sequence[Row], arrivals: Sequence[NewEvent]) -> None:
        for row, event in zip(rows, arrivals, strict=True):
            self.run(_MESSAGE, (self.manager, *event, *inserted(row)))

    def next_stamp(self) -> str:
        return f"nextval({SEQUENCE})"

    def has_schema(self) -> bool:
        tables = "pg_tables WHERE schemaname = ANY(current_schemas(false))"
        return bool(self.query(f"SELECT 1 FROM {tables} AND tablename = 'wsr_mq_meta'"))

    def lock(self, keys: Collection[str]) -> None:
        before, every = self._keys_locked, self._schema.lock_number("keys")
        self._keys_locked += len(keys)
        if self._keys_locked <= self._many_keys:
            numbers = sorted(self._schema.lock_number(f"key {key}") for key in keys)
            self._wait_for(
                "SELECT pg_advisory_xact_lock_shared(?), "
                "(SELECT COUNT(pg_advisory_xact_lock(number)) FROM unnest(?::bigint[]) AS number)",
                (every, numbers),
            )
        elif before <= self._many_keys:
            self._wait_for("SELECT pg_advisory_xact_lock(?)", (every,))

    def try_lock(self, key: str) -> bool:
        numbers = self._schema.lock_number("keys"), self._schema.lock_number(f"key {key}")
        sql = "SELECT pg_try_advisory_xact_lock_shared(?) AND pg_try_advisory_xact_lock(?)"
        return bool(self.query(sql, numbers)[0][0])

    def lock_schema(self) -> None:
        self._wait_for("SELECT pg_advisory_xact_lock(?)", (self._schema.lock_number("schema"),))

    def drop_queue(self, name: str) -> None:
        super().drop_queue(name)
        self.run(f"DELETE FROM wsr_mq_growth {self._on_queue}", (name,))
        self.run(f"DELETE FROM wsr_mq_unplaced {self._on_queue}", (name,))

    def _seq_of_head(self, lane: str) -> str:
        """SQL that binds the queue twice. `lane` is SQL too, and occurs four times.

        An application's transaction may commit a row ahead of one that has gone out. So the head is not
        always the first.
        """
        # With `lane = ?`, the planner might walk the whole table in the order of seq.
        rows = f"FROM wsr_mq_messages {self._on_queue} AND lane BETWEEN {lane} AND {lane} AND lane <> ''"
        return (
            f"COALESCE((SELECT seq {rows} AND state <> {BLOCKED} ORDER BY lane LIMIT 1), "
            f"(SELECT seq {rows} ORDER BY lane, seq LIMIT 1))"
        )

    def head(self, queue: str, lane: str) -> Row | None:
        rows = self.rows(f"WHERE seq = {self._seq_of_head('?')}", (queue, lane, lane) * 2)
        return rows[0] if rows else None

    def unplaced(self, queue: str) -> list[tuple[int, str]]:
        sql = f"SELECT number, lane FROM wsr_mq_unplaced {self._on_queue} ORDER BY number LIMIT {PAGE}"
        return self.query(sql, (queue,))

    def drop_unplaced(self, queue: str, numbers: Sequence[int]) -> None:
        sql = f"DELETE FROM wsr_mq_unplaced {self._on_queue} AND number = ANY(?)"
        self.run(sql, (queue, list(numbers)))

    def unplaced_heads(self, queue: str, now: int) -> tuple[int, int]:
        lanes = f"SELECT DISTINCT lane AS name FROM wsr_mq_unplaced {self._on_queue}"
        heads = f"SELECT {self._seq_of_head('lanes.name')} FROM ({lanes}) AS lanes"
        [(count, since)] = self.query(
            "SELECT COUNT(*), COALESCE(MIN(GREATEST(sent_at, due)), 0) FROM wsr_mq_messages "
            f"WHERE seq = ANY(ARRAY({heads})) AND state + 0 = {BLOCKED} AND due <= ?",
            (queue, queue, queue, now),
        )
        return count, since

    def take_key(self, key: str, value: str, now: int, expires: int) -> str | None:
        """The key's unique row is its lock: the insert waits for an open transaction that has taken it."""
        taken = self.query(
            f"INSERT INTO wsr_mq_keys AS old VALUES ({self.manager}, ?, ?, ?) ON CONFLICT (manager, key) "
            "DO UPDATE SET value = excluded.value, expires = excluded.expires "
            "WHERE old.expires <> 0 AND old.expires <= ? RETURNING 1",
            (key, value, expires, now),
        )
        return None if taken else self.value(key, now)

    def _longer_pages(self, values: Sequence[Any]) -> list[tuple[str, Sequence[Any]]]:
        return [("= ANY(?)", [list(values[start : start + PAGE])]) for start in range(0, len(values), PAGE)]

    def _after(
        self, where: str, values: list[str], column: str, after: tuple[int, int], limit: int
    ) -> list[Row]:
        rest = f"AND ({column}, seq) > (?, ?) ORDER BY {column}, seq LIMIT {limit}"
        return self.rows(f"{where} {rest}", [*values, *after])
