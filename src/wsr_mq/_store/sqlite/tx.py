"""The statements that differ on SQLite, for the library's own connection or the application's.

They are mainly the inserts, which keep new events out of the indexes for a while.
"""

from __future__ import annotations

import functools
import sqlite3
from collections.abc import Callable, Sequence
from itertools import chain, compress
from typing import Any, cast

from wsr_mq._store.rows import EventRow, NewEvent, Row, inserted
from wsr_mq._store.sql import INSERTED, Tx
from wsr_mq._store.sqlite.enlisting import Connection, lend

# An index costs each commit one more page to sync. So events wait in a table that has none, and move to
# wsr_mq_events together. SQLite numbers a row one above the highest that it has, so a blank row stays behind.
_NEW = "wsr_mq_new_events"
_WAITING = 500  # events, at most
_DIRECT = 50  # so many events in one write need not wait
_LAST = f"SELECT MAX(number) FROM {_NEW}"
_NEW_EVENT = (
    f"INSERT INTO {_NEW} (manager, {', '.join(EventRow._fields)}) VALUES (1{', ?' * len(EventRow._fields)})"
)
_BLANK = f"INSERT INTO {_NEW} (number) VALUES (?)"

_FEW = 8  # fewer rows than this are inserted one by one
_MANY = 100 if sqlite3.sqlite_version_info >= (3, 32) else 40  # before that, 999 values to a statement


class Inserter:
    """Inserts many rows to a statement, and binds only once a value that they all share."""

    def __init__(self, table: str, names: Sequence[str]) -> None:
        self._table = table
        self._names = names
        self._one = f"INSERT INTO {table} (manager, {', '.join(names)}) VALUES (1{', ?' * len(names)})"
        self._many = functools.lru_cache(256)(self._statement)

    def add(self, cursor: sqlite3.Cursor, rows: Sequence[Sequence[Any]], first: int) -> None:
        """The first of the names is the rows' number, which counts from `first`."""
        if len(rows) < _FEW:
            for number, row in enumerate(rows, first):
                cursor.execute(self._one, (number, *row))
            return
        for start in range(0, len(rows), _MANY):
            some = rows[start : start + _MANY]
            count = len(some)
            columns = [range(first + start, first + start + count), *zip(*some, strict=True)]
            same = (False, *(column.count(column[0]) == count for column in columns[1:]))
            varying = [column for column, shared in zip(columns, same, strict=True) if not shared]
            values = [column[0] for column in compress(columns, same)]
            values += chain.from_iterable(zip(*varying, strict=True))
            cursor.execute(self._many(same, count), values)

    def _statement(self, same: tuple[bool, ...], count: int) -> str:
        shared = list(compress(self._names, same))
        varying = [name for name in self._names if name not in shared]
        rows = ", ".join([f"({', '.join('?' * len(varying))})"] * count)
        return (  # OR FAIL spares a statement journal; the caller rolls back on any error
            f"INSERT OR FAIL INTO {self._table} (manager, {', '.join(shared + varying)}) "
            f"SELECT 1{', ?' * len(shared)}, * FROM (VALUES {rows})"
        )


_EVENTS = Inserter("wsr_mq_events", ("number", *EventRow._fields))
_MESSAGES = Inserter("wsr_mq_messages", ("seq", *INSERTED))


# Binding a value takes longer than storing it, so the commonest send leaves most columns to defaults.
_PLAIN_MESSAGE = (
    "INSERT INTO wsr_mq_messages (manager, seq, queue, state, rank, id, sent_at, header, format, body, "
    f"ready_at, checksum) VALUES (1{', ?' * 11})"
)


def _is_plain(row: Row) -> bool:
    return not (
        row.lane or row.due or row.expires or row.wake or row.trace_id or row.correlation or row.call_id
        or row.ttl or row.parts or row.stream or row.number or row.trouble or row.size or row.dedup
        or row.collapse
    )  # fmt: skip


def lenient_text(data: bytes) -> str:
    return data.decode(errors="replace")


class SqliteTx(Tx):
    driver = "sqlite"
    many_managers = many_writers = False
    select = Tx.select.replace(" body,", " CAST(body AS BLOB),")  # a damaged body may be of any type
    part_data = "CAST(data AS BLOB)"
    types = {
        "text": "TEXT",
        "blob": "BLOB",
        "serial": "INTEGER PRIMARY KEY",
        "number": "INTEGER",
        "and_seq": "",  # every index ends with the row id anyway
        "clustered": " WITHOUT ROWID",
        "by_manager": "",
        "identify_meta": "",
        "own": "",
        "new_events": f"""
            CREATE TABLE {_NEW} (
                number INTEGER PRIMARY KEY, manager INTEGER, at BIGINT, kind TEXT, queue TEXT,
                message_id TEXT, trace_id TEXT, thread BIGINT, final INTEGER, correlation TEXT, call_id TEXT,
                common_id TEXT, detail TEXT);
            INSERT INTO {_NEW} (number) SELECT COALESCE(MAX(number), 0) FROM wsr_mq_events""",
    }
    event_tables = ("wsr_mq_events", _NEW)

    def __init__(self, connection: sqlite3.Connection) -> None:
        super().__init__(1)
        self.connection = connection
        self.cursor = connection.cursor()
        if isinstance(self.cursor, sqlite3.Cursor):  # and not an adapter's for an async driver
            self.cursor.row_factory = None

    def query(self, sql: str, values: Sequence[Any] = ()) -> list[Any]:
        try:
            return self.cursor.execute(sql, values).fetchall()
        except sqlite3.OperationalError as error:
            if "Could not decode" not in str(error):
                raise
        # One damaged text must not hide the other rows, nor keep its own from the dead queue.
        usual = self.connection.text_factory
        self.connection.text_factory = lenient_text
        try:
            return self.cursor.execute(sql, values).fetchall()
        finally:
            self.connection.text_factory = usual

    def run(self, sql: str, values: Sequence[Any] = ()) -> None:
        self.cursor.execute(sql, values)

    def run_many(self, sql: str, rows: Sequence[Sequence[Any]]) -> None:
        self.cursor.executemany(sql, rows)

    def delete_if_held(self, row: Row) -> bool:
        sql = "DELETE FROM wsr_mq_messages WHERE seq = ? AND holder = ? AND lane = ?"
        return self.cursor.execute(sql, (row.seq, row.holder, row.lane)).rowcount == 1

    def record(self, events: Sequence[NewEvent]) -> None:
        self._record(events)

    def insert(self, rows: Sequence[Row], arrivals: Sequence[NewEvent]) -> None:
        first = self._record(arrivals)
        if len(rows) == 1 and _is_plain(rows[0]):
            row = rows[0]
            body = bytearray(row.body)  # sqlite3 would look for an adapter for bytes
            self.cursor.execute(
                _PLAIN_MESSAGE,
                (first, row.queue, row.state, row.rank, row.id, row.sent_at, row.header, row.format, body,
                 row.ready_at, row.checksum),
            )  # fmt: skip
            return
        _MESSAGES.add(self.cursor, list(map(inserted, rows)), first)

    def _record(self, events: Sequence[NewEvent]) -> int:
        """Returns the first one's number."""
        cursor = self.cursor
        count = len(events)
        if count < _DIRECT:
            for event in events:
                cursor.execute(_NEW_EVENT, event)
            before: int = (cursor.lastrowid or 0) - count
        else:
            [(before,)] = self.query(_LAST)
            _EVENTS.add(cursor, events, before + 1)
            self.run(_BLANK, (before + count,))
        if before // _WAITING != (before + count) // _WAITING:
            self.index_events()
        return before + 1

    def index_events(self) -> None:
        self.run(f"INSERT OR FAIL INTO wsr_mq_events SELECT * FROM {_NEW} WHERE manager IS NOT NULL")
        [last] = self.query(_LAST)
        self.run(f"DELETE FROM {_NEW}")
        self.run(_BLANK, last)

    def next_stamp(self) -> str:
        self.run("UPDATE wsr_mq_meta SET last_stamp = last_stamp + 1")
        return "(SELECT last_stamp FROM wsr_mq_meta)"

    def stale(self, finished_before: int, now: int, limit: int) -> tuple[list[tuple[int, str]], list[str]]:
        ends, keys = super().stale(finished_before, now, limit)
        oldest = self.query(f"SELECT at FROM {_NEW} WHERE manager IS NOT NULL ORDER BY number LIMIT 1")
        if oldest and oldest[0][0] < finished_before:
            sql = f"SELECT number, message_id FROM {_NEW} WHERE final <> 0 AND at < ? LIMIT ?"
            ends += self.query(sql, (finished_before, limit - len(ends)))
        return ends, keys

    def has_schema(self) -> bool:
        return bool(self.query("SELECT 1 FROM sqlite_master WHERE name = 'wsr_mq_meta'"))

    def enlist(self, function: Callable[[Any], object]) -> None:
        lend(cast(Connection, self.connection), function)
