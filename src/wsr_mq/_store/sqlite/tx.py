"""A transaction on a `sqlite3` connection, the library's own or the application's."""

from __future__ import annotations

import sqlite3
from collections.abc import Callable, Sequence
from typing import Any, cast

from wsr_mq._model.errors import IllegalStateError
from wsr_mq._store.rows import EventRow, Row
from wsr_mq._store.sql import INSERTED, Tx, inserted
from wsr_mq._store.sqlite.inserter import Inserter

_EVENTS = Inserter("wsr_mq_events", EventRow._fields)
_MESSAGES = Inserter("wsr_mq_messages", ("seq", *INSERTED))


class Connection(sqlite3.Connection):
    """Remembers the cursors of enlisted functions: one left half read would pin an old snapshot."""

    lent: list[sqlite3.Cursor] | None = None

    def cursor(self, *arguments: Any, **keywords: Any) -> Any:
        cursor = super().cursor(*arguments, **keywords)
        if self.lent is not None:
            self.lent.append(cursor)
        return cursor

    def execute(self, *arguments: Any) -> Any:
        return self.cursor().execute(*arguments)

    def close(self) -> None:
        raise IllegalStateError("an enlisted function cannot close the connection: leave it open")


class SqliteTx(Tx):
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
    }

    def __init__(self, connection: sqlite3.Connection) -> None:
        super().__init__(1)
        self.connection = connection
        self._cursor = connection.cursor()
        if isinstance(self._cursor, sqlite3.Cursor):  # and not an adapter's for an async driver
            self._cursor.row_factory = None

    def query(self, sql: str, values: Sequence[Any] = ()) -> list[Any]:
        try:
            return self._cursor.execute(sql, values).fetchall()
        except sqlite3.OperationalError as error:
            if "Could not decode" not in str(error):
                raise
        # One damaged text must not hide the other rows, nor keep its own from the dead queue.
        usual, self.connection.text_factory = (
            self.connection.text_factory,
            lambda data: data.decode(errors="replace"),
        )
        try:
            return self._cursor.execute(sql, values).fetchall()
        finally:
            self.connection.text_factory = usual

    def run(self, sql: str, values: Sequence[Any] = ()) -> None:
        self._cursor.execute(sql, values)

    def run_many(self, sql: str, rows: Sequence[Sequence[Any]]) -> None:
        self._cursor.executemany(sql, rows)

    def record(self, events: Sequence[EventRow]) -> None:
        _EVENTS.add(self._cursor, events)

    def insert(self, rows: Sequence[Row], arrivals: Sequence[EventRow]) -> None:
        _EVENTS.add(self._cursor, arrivals)
        first = (self._cursor.lastrowid or 0) - len(rows) + 1
        _MESSAGES.add(self._cursor, [(seq, *inserted(row)) for seq, row in enumerate(rows, first)])

    def next_stamp(self) -> str:
        self.run("UPDATE wsr_mq_meta SET stamp = stamp + 1")
        return "(SELECT stamp FROM wsr_mq_meta)"

    def prune(self, ends: Sequence[tuple[int, str]], keys: Sequence[str], now: int) -> None:
        # SQLite numbers a row one above the highest that it has, so a blank event keeps the place.
        self.record([EventRow(0, "", "", "", "", 0, 0, "", "", "", "")])
        self.run("DELETE FROM wsr_mq_events WHERE message_id = '' AND number < last_insert_rowid()")
        super().prune(ends, keys, now)

    def has_schema(self) -> bool:
        return bool(self.query("SELECT 1 FROM sqlite_master WHERE name = 'wsr_mq_meta'"))

    def enlist(self, function: Callable[[Any], object]) -> None:
        # commit(), `with connection:` and executescript() would commit the acknowledgement. After
        # INSERT OR ROLLBACK, the driver's implicit BEGIN is refused too, so nothing more is written.
        connection, refused = cast(Connection, self.connection), []
        cursors: list[sqlite3.Cursor] = []
        connection.lent = cursors

        def authorize(action: int, *_: object) -> int:
            if action == sqlite3.SQLITE_TRANSACTION or not connection.in_transaction:
                refused.append(action)
                return sqlite3.SQLITE_DENY
            return sqlite3.SQLITE_OK

        connection.set_authorizer(authorize)
        try:
            function(connection)
        except sqlite3.DatabaseError:
            if not refused:
                raise
        finally:
            connection.lent = None
            for cursor in cursors:
                cursor.close()
            connection.set_authorizer(lambda *_: sqlite3.SQLITE_OK)  # None needs Python 3.11
            connection.row_factory, connection.text_factory = None, str
            connection.isolation_level = "DEFERRED"
        if refused or not connection.in_transaction:
            raise IllegalStateError(
                "an enlisted function cannot end the transaction: "
                "leave out commit(), rollback(), executescript(), `with connection:` and OR ROLLBACK"
            )
