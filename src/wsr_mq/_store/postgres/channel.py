"""A connection that sends many statements in one round trip, and gives up on a server that is silent.

It drives libpq's pipeline itself: psycopg's cursors have no timeout, and cost more than the statements.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import re
import select
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any, NoReturn

import psycopg
from psycopg.adapt import PyFormat, Transformer
from psycopg.pq import DiagnosticField, ExecStatus, TransactionStatus
from psycopg.pq.abc import PGresult

from wsr_mq._model.errors import IllegalStateError
from wsr_mq._store.postgres.address import READ_ONLY, Address, is_loss

Statement = tuple[str, Sequence[Any]]

DEFERRED = ("22", "23", "P0")  # what a deferred constraint or trigger raises
_PREPARED = 300  # statements that a connection keeps planned
_READ_ONLY_LIFE = 1  # seconds; then a new connection finds out whether the address leads to a writer
_GREETING = "SELECT pg_backend_pid(), current_setting('transaction_read_only') = 'on', pg_is_in_recovery()"
# A queue's depth swings faster than its statistics, and a plan made while it was empty must not scan it.
PLANNER = {
    "enable_seqscan": "off",
    "enable_bitmapscan": "off",
    "jit": "off",
    "plan_cache_mode": "force_generic_plan",
}
_SESSION = {"default_transaction_isolation": "read committed", **PLANNER}
_SET_SESSION: Statement = (
    "SELECT " + ", ".join(f"set_config('{name}', '{value}', false)" for name, value in _SESSION.items()),
    (),
)
# For one transaction, as a pooler needs. `SET TRANSACTION` would warn where there is no `BEGIN`.
_READ_COMMITTED: Statement = ("SET transaction_isolation = 'read committed'", ())


@functools.lru_cache(1024)
def translate(sql: str, schema: str) -> str:
    """Numbers the placeholders, and puts the schema before the names of the tables."""
    numbers = itertools.count(1)
    sql = re.sub(r"\?", lambda _: f"${next(numbers)}", sql)
    return sql.replace(" wsr_mq_", f" {schema}.wsr_mq_") if schema else sql


class Silence(psycopg.OperationalError):
    def __init__(self, seconds: float) -> None:
        super().__init__(f"the server has not answered for {seconds:g} s")


def ready(sockets: Sequence[int], seconds: float, *, write: bool = False) -> bool:
    """Waits until one of them can be read or, with `write`, written."""
    if not hasattr(select, "poll"):  # Windows. Elsewhere, select() refuses descriptors above 1023.
        return any(select.select(sockets, sockets if write else [], sockets, seconds))
    poll = select.poll()
    for socket in sockets:
        poll.register(socket, select.POLLIN | (select.POLLOUT if write else 0))
    return bool(poll.poll(seconds * 1000))


def limited(
    steps: Generator[Any, Any, Any], max_silence: float, working: Callable[[], bool]
) -> Generator[Any, Any, Any]:
    """Runs one of psycopg's operations, until the server has neither answered nor been seen `working`.

    psycopg sends `steps` what its socket is ready for, and ten times a second that it is ready for nothing.
    """
    heard = asked = time.monotonic()
    try:
        wanted = next(steps)
        while True:
            events = yield wanted
            if events:
                heard = asked = time.monotonic()
            elif time.monotonic() - heard >= max_silence:
                raise Silence(max_silence)
            elif time.monotonic() - asked >= max_silence / 4:
                seen = working()
                asked = time.monotonic()
                if seen:
                    heard = asked
            wanted = steps.send(events)
    except StopIteration as end:
        return end.value


class Connection(psycopg.Connection[Any]):
    """As an enlisted function gets it."""

    limit: tuple[float, Callable[[], bool]] | None = None  # the arguments of `limited`

    def wait(self, gen: Any, *args: Any, **options: Any) -> Any:
        try:
            return super().wait(limited(gen, *self.limit) if self.limit else gen, *args, **options)
        except Silence:
            self.pgconn.finish()
            raise

    def _refuse(self) -> NoReturn:
        raise ended_by_function()

    commit = rollback = close = _refuse


def ended_by_function() -> IllegalStateError:
    return IllegalStateError(
        "an enlisted function cannot end the transaction: leave out commit(), rollback(), close() and "
        "`with connection:`, and catch an SQL error only outside `with connection.transaction():`"
    )


class Channel:
    def __init__(self, address: Address, max_silence: float, **parameters: Any) -> None:
        try:
            self.connection = Connection.connect(**address.parameters | parameters, prepare_threshold=None)
        except (psycopg.Error, UnicodeError) as error:  # its own `pgconn` attribute would keep the password
            raise psycopg.OperationalError(str(error)) from None
        self.address = address
        self._pg = self.connection.pgconn
        self.socket = self._pg.socket
        self._max_silence = max_silence
        self._keep_until = float("inf")
        self._values = Transformer()
        self._prepared: dict[str, bytes] = {}
        self.session = int.from_bytes(os.urandom(8), "big") >> 1
        self.commits = 1  # the number of a session that was barred before it had committed
        self.direct = self.read_only = self.standby = False
        self.announced = False  # whether it shares the lock by which a copy sees an open manager
        self.in_step = True  # False once an exchange has broken off: then it is good only for closing
        self._names = (b"wsr_mq_%d" % number for number in itertools.count())
        try:
            [(pid, self.read_only, self.standby)] = self.exchange([(_GREETING, ())], "")
            # A pooler makes up the process id that it announces. Behind one, nothing outlasts a transaction.
            self.direct = pid == self._pg.backend_pid
            self.settings = [_SET_SESSION] if self.direct else []  # to be made again after a reset
            if self.settings:
                self.exchange(self.settings, "")
        except BaseException:
            self.close()
            raise
        if self.read_only:
            self._keep_until = time.monotonic() + _READ_ONLY_LIFE

    def exchange(self, statements: Sequence[Statement], schema: str) -> list[Any]:
        """Returns the last statement's rows. Outside a transaction, the statements are one.

        That one is READ COMMITTED, whatever the server's default.
        """
        pg, dump = self._pg, self._values
        if not self.direct and pg.transaction_status == TransactionStatus.IDLE:
            statements = [_READ_COMMITTED, *statements]
        self.in_step = False
        pg.enter_pipeline_mode()
        commands: list[str | None] = []  # for each that prepares a statement, its text
        for text, values in statements:
            sql = translate(text, schema)
            if sql not in self._prepared and self.direct and len(self._prepared) < _PREPARED:
                self._prepared[sql] = next(self._names)
                pg.send_prepare(self._prepared[sql], sql.encode())
                commands.append(sql)
            formats = [PyFormat.BINARY if type(value) is bytes else PyFormat.TEXT for value in values]
            data = dump.dump_sequence(values, formats)
            name = self._prepared.get(sql)
            if name:
                pg.send_query_prepared(name, data, dump.formats, 1)
            else:
                pg.send_query_params(sql.encode(), data, None, dump.formats, 1)
            commands.append(None)
        pg.pipeline_sync()
        while pg.flush():
            self._wait(write=True)
        last = self._last_result(commands)
        if not last.ntuples:
            return []
        self._values.set_pgresult(last)
        rows = self._values.load_rows(0, last.ntuples, tuple)
        self._values.set_pgresult(None)
        return rows

    def _last_result(self, commands: Sequence[str | None]) -> PGresult:
        error = None
        for prepared in commands:
            last = self._next_result()
            if last.status == ExecStatus.FATAL_ERROR:
                error = error or _error_of(last)
                if is_loss(error):
                    raise error
            if error and prepared:  # the server skips all that follows an error
                del self._prepared[prepared]
        end = self._next_result()
        if end.status != ExecStatus.PIPELINE_SYNC:
            raise _error_of(end)
        self._pg.exit_pipeline_mode()
        self.in_step = True
        if error:
            if error.sqlstate == READ_ONLY:
                self._keep_until = 0
            raise error
        return last

    def _next_result(self) -> PGresult:
        pg = self._pg
        while True:
            while pg.is_busy():
                self._wait()
            result = pg.get_result()
            if result:  # None comes between two statements
                return result
            if pg.status:
                raise psycopg.OperationalError("the connection was lost")

    def _wait(self, *, write: bool = False) -> None:
        if not ready([self.socket], self._max_silence, write=write):
            raise Silence(self._max_silence)
        self._pg.consume_input()

    @property
    def disturbed(self) -> bool:
        """An idle connection has something to read only if the server has ended it."""
        return ready([self.socket], 0)

    @property
    def expired(self) -> bool:
        """A session that cannot write may stay so for life, wherever the address has come to lead."""
        return time.monotonic() > self._keep_until

    @contextlib.contextmanager
    def lend(self) -> Iterator[Connection]:
        """For an enlisted function. Its row factory, adapters and handlers are taken off afterwards."""
        connection = self.connection
        attributes = dict(vars(connection))
        for name, value in attributes.items():
            if isinstance(value, list):
                setattr(connection, name, list(value))
        try:
            yield connection
        finally:
            vars(connection).update(attributes)
            if connection.prepare_threshold is not None:  # psycopg now has prepared statements of its own
                self._keep_until = 0

    def deallocate(self) -> None:
        """Drops every prepared statement. The library's are prepared again as they are needed."""
        self.exchange([("DEALLOCATE ALL", ())], "")
        self._prepared.clear()

    def notifications(self) -> set[str]:
        """The payloads that other connections have sent."""
        self._pg.consume_input()
        own = self._pg.backend_pid
        return {n.extra.decode(errors="replace") for n in iter(self._pg.notifies, None) if n.be_pid != own}

    def close(self) -> None:
        psycopg.Connection.close(self.connection)

    def abandon(self) -> None:
        """In a forked child. Closing would end the parent's session, and holding on would outlast it."""
        if not self.connection.closed:
            with open(os.devnull) as nothing:
                os.dup2(nothing.fileno(), self.socket)
            self.close()


def _error_of(result: PGresult) -> psycopg.Error:
    state, severity, text = (
        (result.error_field(field) or b"").decode(errors="replace")
        for field in (
            DiagnosticField.SQLSTATE,
            DiagnosticField.SEVERITY_NONLOCALIZED,
            DiagnosticField.MESSAGE_PRIMARY,  # the detail may quote a row, and so a body
        )
    )
    if severity != "ERROR":  # from libpq or a pooler, or the end of the session
        return psycopg.OperationalError(text or "the connection was lost")
    # The application's deferred constraint or trigger may quote a value. With `info`, it is told without it.
    error = psycopg.DatabaseError(text, info=result if state.startswith(DEFERRED) else None)
    error.sqlstate = state
    return error
