"""Work in the application's own transaction, on any driver. Its planner and timeouts are left alone."""

from __future__ import annotations

import contextlib
import re
import sys
from collections.abc import Collection, Sequence
from typing import Any

import psycopg
from psycopg.rows import tuple_row

from wsr_mq._model.errors import ConfigurationError
from wsr_mq._store.contract import T, Work
from wsr_mq._store.external import ExternalConnection, no_transaction, wrong_connection
from wsr_mq._store.postgres.channel import translate
from wsr_mq._store.postgres.tx import IDENTITY, QUEUES, PostgresTx, SchemaInfo

_NO_TRANSACTION, _NO_TABLE = "25P01", ("42P01", "3F000")
_READ_TYPES = [psycopg.postgres.types[name].oid for name in ("bool", "bytea", "int2", "int4", "int8", "text")]


def within(external: ExternalConnection, schema: SchemaInfo, where: str, work: Work[T]) -> T:
    """Raises psycopg's errors, whichever the driver."""
    if external.package not in ("psycopg", "psycopg2", "asyncpg") or getattr(
        external.driver, "closed", False
    ):
        raise _foreign(where)
    tx = ExternalTx(schema, external)
    try:
        tx.run("SAVEPOINT wsr_mq")
    except psycopg.Error as error:
        if error.sqlstate == _NO_TRANSACTION:
            raise no_transaction() from None
        raise
    try:
        if not tx.join():
            raise _foreign(where)
        result = work(tx)
    except BaseException:
        with contextlib.suppress(psycopg.Error):
            tx.run("ROLLBACK TO wsr_mq")
            tx.run("RELEASE wsr_mq")
        raise
    tx.run("RELEASE wsr_mq")
    return result


def _foreign(where: str) -> ConfigurationError:
    return wrong_connection(
        f"is not to this manager's store: pass an open psycopg, psycopg2, Django or SQLAlchemy connection "
        f"in UTF8 to {where}"
    )


def _plain_cursor(external: ExternalConnection) -> Any:
    """One that is free of the application's row factory, and of its readers for the store's types."""
    cursor: Any
    if isinstance(external.connection, psycopg.Connection):
        cursor = psycopg.RawCursor(external.connection, row_factory=tuple_row)
        for oid in _READ_TYPES:
            cursor.adapters.register_loader(oid, psycopg.adapters.get_loader(oid, psycopg.pq.Format.TEXT))
    elif external.package == "psycopg2":
        types = sys.modules["psycopg2.extensions"]
        cursor = external.connection.cursor(cursor_factory=types.cursor)
        binary = sys.modules["psycopg2"].BINARY
        for reader in (types.BOOLEAN, binary, types.LONGINTEGER, types.INTEGER, types.UNICODE):
            types.register_type(reader, cursor)
    else:
        cursor = external.connection.cursor()
    return cursor


class ExternalTx(PostgresTx):
    _many_keys = 2000  # the lock for all keys would hold up other writers until the application commits

    def __init__(self, schema: SchemaInfo, external: ExternalConnection) -> None:
        super().__init__(schema)
        self._definition += " FOR KEY SHARE"  # fails if an old snapshot shows a queue that has gone
        self._isolation = ""
        blocking_psycopg = isinstance(external.connection, psycopg.Connection)
        self._numbered = blocking_psycopg or external.package == "asyncpg"  # whether it takes $1, and not %s
        self._options = {"prepare": False} if blocking_psycopg else {}
        self._cursor = _plain_cursor(external)

    def join(self) -> bool:
        """Returns whether the connection is to this store."""
        try:
            [(identity, encoding, self._isolation, keys, _)] = self.query(
                f"SELECT {IDENTITY}, current_setting('client_encoding'), "
                "current_setting('transaction_isolation'), current_setting('wsr_mq.keys', true), "
                "pg_advisory_xact_lock_shared(?) FROM wsr_mq_meta",
                (self._schema.lock_number(QUEUES),),
            )
        except psycopg.Error as error:
            if error.sqlstate in _NO_TABLE:
                return False
            raise
        self._keys_locked = int(keys or 0)  # by earlier sends in this transaction
        return bool(identity == self._schema.identity and encoding == "UTF8")

    def query(self, sql: str, values: Sequence[Any] = ()) -> list[Any]:
        self.run(sql, values)
        return [
            tuple(bytes(value) if type(value) is memoryview else value for value in row)  # psycopg2's bytea
            for row in self._cursor.fetchall()
        ]

    def run(self, sql: str, values: Sequence[Any] = ()) -> None:
        sql = translate(sql, self._schema.name)
        if not self._numbered:
            sql = re.sub(r"(?<=[ (])\$\d+", "%s", sql.replace("%", "%%"))
        try:
            self._cursor.execute(sql, tuple(values), **self._options)
        except Exception as error:
            state = getattr(error, "pgcode", None) or getattr(error, "sqlstate", None)
            text = str(error).partition("\n")[0]  # the other lines may quote a body
            kind = psycopg.DatabaseError if state else psycopg.OperationalError
            converted = type(error)(text) if isinstance(error, psycopg.Error) else kind(text)
            converted.sqlstate = state
            raise converted from None

    _wait_for = run

    def _need_fresh_reads(self, what: str) -> None:
        if not self._isolation.startswith("read"):  # its snapshot would hide what others have committed
            raise wrong_connection(
                f"has a transaction that is {self._isolation}: {what} needs READ COMMITTED"
            )

    def lock(self, keys: Collection[str]) -> None:
        self._need_fresh_reads("a send with a group or a dedup_key, or to an ordered or bounded queue,")
        super().lock(keys)
        self.run("SELECT set_config('wsr_mq.keys', ?, true)", (str(self._keys_locked),))

    def hold_until_end(self, key: str) -> None:
        self._need_fresh_reads("acknowledge()")
        self.run("SELECT pg_advisory_xact_lock(?)", (self._schema.lock_number(key),))
