"""A transaction on the library's own connection, in as few round trips as can be.

Statements wait until an answer is needed. Where the answer is almost sure, it is guessed, and a check
goes along with the next statements; if that fails, the transaction is run again without guesses.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import psycopg

from wsr_mq._model.queue import Queue, load_queue
from wsr_mq._store.contract import LOCK_WAIT, enlist_failed
from wsr_mq._store.postgres.channel import DEFERRED, PLANNER, Channel, Statement, ended_by_function
from wsr_mq._store.postgres.tx import NOW, QUEUES, PostgresTx, SchemaInfo
from wsr_mq._store.rows import Row

STALE = "wsr_mq: a remembered value was out of date, so the transaction is repeated"
_ENDED = "wsr_mq: an enlisted function cannot end the transaction"
_WAITING = 1000  # statements
_KNOWN_QUEUES = 2000  # definitions that a store remembers, at most
_GUESSED_ROWS = 100  # the check compares each row with each

_PLAN = "SELECT " + ", ".join(f"set_config('{name}', '{value}', true)" for name, value in PLANNER.items())
UNPLAN = "SELECT " + ", ".join(f"set_config('{name}', NULL, true)" for name in PLANNER)
_FOR_FUNCTION = f"{UNPLAN}, set_config('lock_timeout', '{LOCK_WAIT}s', true)"
_SETTINGS = (
    f"{_PLAN}, set_config('lock_timeout', ?, true), "
    "set_config('idle_in_transaction_session_timeout', ?, true), set_config('synchronous_commit', ?, true), "
    "pg_advisory_xact_lock(?)"  # the session's: by it another connection can find and end this one
)
_SHARING = f"{_SETTINGS}, pg_advisory_xact_lock_shared(?)"
# The queue's gate comes first, so that no other writer is kept out while an application is awaited.
_EXCLUDING = f"{_SETTINGS}, pg_advisory_xact_lock(?), pg_advisory_xact_lock(?)"
_LOCK_TIMEOUT = "SELECT set_config('lock_timeout', ?, true)"
_KEY_WAIT = 5  # milliseconds
# The evidence of a commit, for when its answer is lost. A negative number bars the session for good.
_MARK = (
    f"INSERT INTO wsr_mq_commits AS old VALUES (?, ?, {NOW}) ON CONFLICT (session) DO UPDATE "
    "SET last_number = CASE WHEN old.last_number > 0 THEN excluded.last_number END, at = excluded.at"
)

# What an enlisted function leaves in the session must not reach the connection's next user. `DISCARD ALL`
# would drop the library's own plans, and cannot share a round trip with the COMMIT. Behind a pooler it must:
# once a round trip ends outside a transaction, the session is another client's.
_OWN_ROLE: list[Statement] = [("RESET SESSION AUTHORIZATION", ()), ("RESET ROLE", ())]
_CLEAN_SESSION: list[Statement] = [
    ("RESET ALL", ()),
    ("CLOSE ALL", ()),
    ("UNLISTEN *", ()),
    ("DISCARD TEMP", ()),
    ("DISCARD SEQUENCES", ()),
    ("SELECT pg_advisory_unlock_all()", ()),
]


class ReadingTx(PostgresTx):
    def __init__(self, schema: SchemaInfo, channel: Channel, snapshot: bool) -> None:
        super().__init__(schema)
        self._channel = channel
        self._waiting: list[Statement] = []
        self._snapshot = snapshot
        self.open = False  # whether the server holds a transaction

    def _add(self, sql: str, values: Sequence[Any] = ()) -> None:
        self._waiting.append((sql, values))

    def _opening(self) -> list[Statement]:
        self.open = self._snapshot
        statements: list[Statement] = []
        if self._snapshot:
            statements.append(("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY", ()))
        if not self._channel.direct:  # otherwise its session has these settings
            statements.append((_PLAN, ()))
        return statements

    def _exchange(self) -> list[Any]:
        statements, self._waiting = self._waiting, []
        if not self.open:
            statements = self._opening() + statements
        return self._channel.exchange(statements, self._schema.name)

    def query(self, sql: str, values: Sequence[Any] = ()) -> list[Any]:
        self._add(sql, values)
        return self._exchange()

    def run(self, sql: str, values: Sequence[Any] = ()) -> None:
        self.query(sql, values)

    def _wait_for(self, sql: str, values: Sequence[Any]) -> None:
        self._add(sql, values)

    def end(self) -> None:
        """Rolls back what has not been committed."""
        if self.open and self._channel.in_step:
            self._waiting = [("ROLLBACK", ())]
            self._exchange()
            self.open = False


class WritingTx(ReadingTx):
    def __init__(
        self, schema: SchemaInfo, channel: Channel, *, sync: bool, guess: bool, wait: float, idle: float
    ) -> None:
        super().__init__(schema, channel, snapshot=False)
        self._lock_timeout = int(wait * 1000)
        self._settings = [self._lock_timeout, int(idle * 1000), schema.sync_level if sync else "off"]
        self._guess = guess
        self._locking = _SHARING
        self._locks = [schema.lock_number(QUEUES)]
        self.guessed = False  # a guess has not been checked yet
        self.mark = 0  # this transaction's number in its session, once it has changed something
        self.enlisted = False
        self.committing = False
        self.gives_way = False

    def _opening(self) -> list[Statement]:
        self.open = True
        return [
            ("BEGIN ISOLATION LEVEL READ COMMITTED", ()),
            (self._locking, [*self._settings, self._channel.session, *self._locks]),
        ]

    def _exchange(self) -> list[Any]:
        self.guessed = False
        return super()._exchange()

    def run(self, sql: str, values: Sequence[Any] = ()) -> None:
        self._leave_mark()
        self._add(sql, values)
        if len(self._waiting) >= _WAITING:
            self._exchange()

    def _leave_mark(self) -> None:
        if not self.mark and self._schema.name:
            self.mark = self._channel.commits = self._channel.commits + 1
            self._add(_MARK, (self._channel.session, self.mark))

    def put_parts(self, key: str, body: bytes) -> None:
        super().put_parts(key, body)
        if len(body) > 2**20:
            self._exchange()

    def lock_queues(self, name: str) -> None:
        self._locking, self._guess = _EXCLUDING, False
        self._locks.insert(0, self._schema.gate_number(name))
        self._add(f"{self._definition} FOR UPDATE NOWAIT", (name,))

    def take_key(self, key: str, value: str, now: int, expires: int) -> str | None:
        """The library's writers take turns at the key's advisory lock, so only an application makes it wait.

        It may have locked a lane or a counter by now. So it gives up at once, and the write is tried again.
        """
        self._leave_mark()
        self._add(_LOCK_TIMEOUT, (_KEY_WAIT,))
        first = super().take_key(key, value, now, expires)
        self._add(_LOCK_TIMEOUT, (self._lock_timeout,))
        return first

    def give_way(self) -> None:
        self.gives_way = True

    def _assume(self, condition: str, values: Sequence[Any]) -> None:
        self._add(f"SELECT (CASE WHEN {condition} THEN '0' ELSE '{STALE}' END)::integer", values)
        self.guessed = True

    def expect(self, condition: str, values: Sequence[Any]) -> bool:
        if not self._guess:
            return super().expect(condition, values)
        self._assume(condition, values)
        return True

    def queue(self, name: str) -> Queue | None:
        known = self._schema.definitions
        text = known.get(name)
        if self._guess and text:
            self._assume(f"({self._definition}) = ?", (name, text))
            return load_queue(text)
        found = self.query(self._definition, (name,))
        if not found:
            known.pop(name, None)
            return None
        [(text,)] = found
        if len(known) >= _KNOWN_QUEUES:  # another process may have deleted them
            known.clear()
        known[name] = text
        return load_queue(text)

    def drop_queue(self, name: str) -> None:
        super().drop_queue(name)
        self._schema.definitions.pop(name, None)

    def put_queue(self, queue: Queue) -> None:
        super().put_queue(queue)
        self._schema.definitions.pop(queue.name, None)

    def held_lanes(self, rows: Sequence[Row]) -> dict[int, str]:
        if not self._guess or len(rows) > _GUESSED_ROWS:
            return super().held_lanes(rows)
        held = (
            "SELECT 1 FROM wsr_mq_messages "
            "WHERE seq = ANY(?) AND seq || ' ' || holder || ' ' || lane = ANY(?) FOR UPDATE"
        )
        seqs = [row.seq for row in rows]
        as_claimed = [f"{row.seq} {row.holder} {row.lane}" for row in rows]
        self._assume(f"(SELECT COUNT(*) FROM ({held}) AS held) = ?", (seqs, as_claimed, len(rows)))
        return {row.seq: row.lane for row in rows}

    def before_enlisting(self) -> None:
        self._leave_mark()
        self._add(_FOR_FUNCTION)
        # A commit reads such a cursor to its end, so until it is closed the transaction cannot commit.
        self._add(
            f"DECLARE guard CURSOR WITH HOLD FOR SELECT ('{_ENDED}' || left(random()::text, 0))::integer"
        )
        self._exchange()
        self._guess, self.enlisted = False, True  # the function may not be run again

    def enlist(self, function: Callable[[Any], object]) -> None:
        connection = self._channel.connection
        try:
            with self._channel.lend():
                function(connection)
            if connection.info.transaction_status != psycopg.pq.TransactionStatus.INTRANS:
                raise ended_by_function()
            self._add("CLOSE guard")  # fails if this is no longer the same transaction
            self._waiting += _OWN_ROLE
            self._drop_functions_statements()
        except psycopg.Error as error:
            if connection.closed:
                raise self._channel.address.failure(error) from error
            if _ENDED in str(error) or error.sqlstate == "34000":
                raise ended_by_function() from None
            raise

    def _drop_functions_statements(self) -> None:
        if self.query("SELECT 1 FROM pg_prepared_statements WHERE from_sql LIMIT 1"):
            self._channel.deallocate()

    def front(self, queue: str, limit: int, now: int, *, if_all_placed: bool) -> list[Row]:
        if self.enlisted:
            self._add(_PLAN)
        return super().front(queue, limit, now, if_all_placed=if_all_placed)

    def commit(self) -> None:
        if self.enlisted and not self._channel.direct:
            # A COMMIT that fails would give the session back to the pooler before `end` has cleaned it.
            self._add("SET CONSTRAINTS ALL IMMEDIATE")
        self._add("COMMIT")
        if self.enlisted:
            self._waiting += _CLEAN_SESSION + self._channel.settings
        self.committing = True
        try:
            self._exchange()
        except psycopg.Error as error:
            if self.enlisted and (error.sqlstate or "").startswith(DEFERRED):
                raise enlist_failed(error) from error
            raise
        self.open = False

    def end(self) -> None:
        if not (self.enlisted and self.open and self._channel.in_step):
            super().end()
            return
        # Locks and prepared statements outlast a rollback. The new transaction keeps a pooler's session.
        self._waiting = [("ROLLBACK", ()), ("BEGIN ISOLATION LEVEL READ COMMITTED", ())]
        self._drop_functions_statements()
        self._waiting = [("ROLLBACK", ()), *_OWN_ROLE, *_CLEAN_SESSION, *self._channel.settings]
        self._exchange()
        self.open = False
