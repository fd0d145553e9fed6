"""Work in the application's own transaction, on any driver. Its planner and timeouts are left alone.

That transaction may stay open for minutes, and sends in whatever order it likes. If it locked lanes and
counters as the library's writers do, it would stall them and deadlock with its like. So in place of each
lock it writes a row:

- A lane. Its message is stored BLOCKED, with a note in `wsr_mq_unplaced`. Whoever next looks at the queue
  locks the lane, and gives it a head. Seqs are drawn at the send, so they keep the group's order.
- A collapse key. Its note is in the same table, and whoever next looks replaces the earlier messages.
- A counter. The change is a row of `wsr_mq_growth`, which counts once it has committed. Each such row takes
  over the committed ones that it finds, so they stay few.
- A dedup key. Its unique row makes another send with that key wait.
- A definition. It shares a lock on the queue's row, which a change to that queue must have alone. A row's
  sharers overtake whoever waits, so on a busy site a change would never get its turn. So the transaction also
  shares the queue's gate, an advisory lock, which is fair. Only those use the server's small lock table.
"""

from __future__ import annotations

import contextlib
import re
import sys
from collections.abc import Collection, Sequence
from typing import Any

import psycopg
from psycopg.rows import tuple_row

from wsr_mq._model.errors import ConfigurationError
from wsr_mq._model.queue import Queue
from wsr_mq._store.contract import T, Work
from wsr_mq._store.external import ExternalConnection, no_transaction, wrong_connection
from wsr_mq._store.postgres.channel import translate
from wsr_mq._store.postgres.tx import APPLICATIONS, IDENTITY, PostgresTx, SchemaInfo
from wsr_mq._store.rows import COLLAPSE_KEY

_NO_TRANSACTION, _NO_TABLE = "25P01", ("42P01", "3F000")
_GATES = 32  # that one transaction takes, at most
_NEEDS_FRESH_READS = "a send with a group or a dedup_key, or to an ordered or bounded queue,"
_READ_TYPES = [
    psycopg.postgres.types[name].oid for name in ("bool", "bytea", "int2", "int4", "int8", "float8", "text")
]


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
        for reader in (types.BOOLEAN, binary, types.FLOAT, types.LONGINTEGER, types.INTEGER, types.UNICODE):
            types.register_type(reader, cursor)
    else:
        cursor = external.connection.cursor()
    return cursor


class ExternalTx(PostgresTx):
    stays_open = True

    def __init__(self, schema: SchemaInfo, external: ExternalConnection) -> None:
        super().__init__(schema)
        self._definition += " FOR KEY SHARE"  # fails if an old snapshot shows a queue that has gone
        self._isolation = ""
        self._gates: list[str] = []  # the numbers of those that the transaction has taken
        blocking_psycopg = isinstance(external.connection, psycopg.Connection)
        self._numbered = blocking_psycopg or external.package == "asyncpg"  # whether it takes $1, and not %s
        self._options = {"prepare": False} if blocking_psycopg else {}
        self._cursor = _plain_cursor(external)

    def join(self) -> bool:
        """Returns whether the connection is to this store."""
        try:
            [(identity, encoding, self._isolation, gates, _)] = self.query(
                f"SELECT {IDENTITY}, current_setting('client_encoding'), "
                "current_setting('transaction_isolation'), current_setting('wsr_mq.gates', true), "
                "pg_advisory_xact_lock_shared(?) FROM wsr_mq_meta",
                (self._schema.lock_number(APPLICATIONS),),
            )
        except psycopg.Error as error:
            if error.sqlstate in _NO_TABLE:
                return False
            raise
        self._gates = (gates or "").split()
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

    def queue(self, name: str) -> Queue | None:
        gate = self._schema.gate_number(name)
        if str(gate) not in self._gates and len(self._gates) < _GATES:
            self._gates.append(str(gate))
            self.run(
                "SELECT pg_advisory_xact_lock_shared(?), set_config('wsr_mq.gates', ?, true)",
                (gate, " ".join(self._gates)),
            )
        return super().queue(name)

    def leave_unplaced(self, lanes: Collection[tuple[str, str]]) -> None:
        if not all(lane.startswith(COLLAPSE_KEY) for _, lane in lanes):
            self._need_fresh_reads(_NEEDS_FRESH_READS)
        sql = f"INSERT INTO wsr_mq_unplaced VALUES ({self.manager}, ?, {self.next_stamp()}, ?)"
        self.run_many(sql, sorted(lanes))

    def counter(self, name: str) -> int:
        self._need_fresh_reads(_NEEDS_FRESH_READS)
        return super().counter(name)

    def move_counter(self, name: str, by: int) -> None:
        free = f"SELECT number FROM wsr_mq_growth {self._on_queue} FOR UPDATE SKIP LOCKED"
        taken = f"DELETE FROM wsr_mq_growth {self._on_queue} AND number = ANY(ARRAY({free})) RETURNING amount"
        self.run(
            f"WITH taken AS ({taken}) INSERT INTO wsr_mq_growth "
            f"SELECT {self.manager}, ?, {self.next_stamp()}, COALESCE(SUM(amount), 0)::bigint + ? FROM taken",
            (name, name, name, by),
        )

    def take_key(self, key: str, value: str, now: int, expires: int) -> str | None:
        """It looks first, as the insert would lock the row even for a repeat."""
        self._need_fresh_reads(_NEEDS_FRESH_READS)
        return self.value(key, now) or super().take_key(key, value, now, expires)

    def hold_until_end(self, key: str) -> None:
        self._need_fresh_reads("acknowledge()")
        self.run("SELECT pg_advisory_xact_lock(?)", (self._schema.lock_number(key),))
