"""Lends the store's own connection to an enlisted function.

The function must not end the transaction, and an authorizer refuses the statements that would. Nor may what
it sets up on the connection reach a later call. Much of that cannot be undone: an SQL function that has
replaced a built-in one stays. So the connection is only marked as `altered`, and the store replaces it before
its next use. The few settings that the present commit depends on are put back at once.
"""

from __future__ import annotations

import sqlite3
import sys
from collections.abc import Callable
from typing import Any

from wsr_mq._model.errors import IllegalStateError

SETTINGS = (
    "PRAGMA foreign_keys = ON",
    "PRAGMA secure_delete = ON",  # some builds leave deleted rows in the file
    "PRAGMA fullfsync = ON",  # on macOS a plain fsync does not reach the disk
    "PRAGMA locking_mode = NORMAL",
    "PRAGMA query_only = OFF",
)

# These take an argument, and leave nothing on the connection. Inside a transaction, `foreign_keys` is fixed.
_HARMLESS_PRAGMAS = {"foreign_keys", "defer_foreign_keys", "table_info", "table_xinfo", "user_version"}
_ALTERING_METHODS = (
    "create_aggregate", "create_collation", "create_function", "create_window_function",
    "enable_load_extension", "load_extension", "set_authorizer", "set_progress_handler",
    "set_trace_callback", "setconfig", "setlimit",
)  # fmt: skip


class Connection(sqlite3.Connection):
    # While it is lent, the function's cursors. One that is left half read would pin an old snapshot.
    lent: list[sqlite3.Cursor] | None = None
    altered = False

    def cursor(self, *arguments: Any, **keywords: Any) -> Any:
        cursor = super().cursor(*arguments, **keywords)
        if self.lent is not None:
            self.lent.append(cursor)
        return cursor

    def execute(self, *arguments: Any) -> Any:
        return self.cursor().execute(*arguments)

    def close(self) -> None:
        raise IllegalStateError("an enlisted function cannot close the connection: leave it open")


def _noting_alteration(method: Callable[..., Any]) -> Callable[..., Any]:
    def call(connection: Connection, *arguments: Any, **keywords: Any) -> Any:
        if connection.lent is not None:
            connection.altered = True
        return method(connection, *arguments, **keywords)

    return call


for _name in _ALTERING_METHODS:
    if hasattr(sqlite3.Connection, _name):  # some depend on Python's version and build
        setattr(Connection, _name, _noting_alteration(getattr(sqlite3.Connection, _name)))


def _alters(action: int, name: str, argument: str | None, database: str | None) -> bool:
    if action == sqlite3.SQLITE_PRAGMA:
        return argument is not None and name.lower() not in _HARMLESS_PRAGMAS
    # Whatever is created in the temporary database is inserted into its catalogue.
    return action == sqlite3.SQLITE_ATTACH or (action == sqlite3.SQLITE_INSERT and database == "temp")


def _allow_all(*_: object) -> int:
    return sqlite3.SQLITE_OK


def lend(connection: Connection, function: Callable[[Any], object]) -> None:
    # commit(), `with connection:` and executescript() would commit the acknowledgement. After
    # INSERT OR ROLLBACK, the driver's implicit BEGIN is refused too, so nothing more is written.
    refused = []
    cursors: list[sqlite3.Cursor] = []

    def authorize(action: int, name: Any, argument: str | None, database: str | None, *_: object) -> int:
        if action == sqlite3.SQLITE_TRANSACTION or not connection.in_transaction:
            refused.append(action)
            return sqlite3.SQLITE_DENY
        if _alters(action, name, argument, database):
            connection.altered = True
        return sqlite3.SQLITE_OK

    try:
        connection.set_authorizer(authorize)
        connection.lent = cursors
        function(connection)
    except sqlite3.DatabaseError:
        if not refused:
            raise
    finally:
        connection.lent = None
        for cursor in cursors:
            cursor.close()
        _take_back(connection)
    if refused or not connection.in_transaction:
        raise IllegalStateError(
            "an enlisted function cannot end the transaction: "
            "leave out commit(), rollback(), executescript(), `with connection:` and OR ROLLBACK"
        )


def _take_back(connection: Connection) -> None:
    connection.set_authorizer(_allow_all)  # None needs Python 3.11
    connection.row_factory = None
    connection.text_factory = str
    connection.isolation_level = "DEFERRED"
    if sys.version_info >= (3, 12):
        connection.autocommit = sqlite3.LEGACY_TRANSACTION_CONTROL
    if connection.altered:
        connection.set_progress_handler(None, 0)
        connection.set_trace_callback(None)  # it would be shown other messages' bodies
        for setting in SETTINGS:
            connection.execute(setting).fetchall()
