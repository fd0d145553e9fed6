"""A transacted session."""

from __future__ import annotations

import warnings
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from wsr_mq._delivery.receive import Receive
from wsr_mq._delivery.receiver import Receiver
from wsr_mq._delivery.transaction import Transaction
from wsr_mq._ledger.send import SendOptions
from wsr_mq._model.clock import Duration, micros
from wsr_mq._model.errors import IllegalStateError, located
from wsr_mq._model.message import ErrorInfo, Message, error_info
from wsr_mq._model.selector import Selector

if TYPE_CHECKING:
    from typing_extensions import Unpack

_DROPPED = ErrorInfo("SessionDropped", "its session was dropped without a commit, a rollback or a close")


class Session:
    """Receives and sends that commit together or not at all. Get one from `QueueManager.session()`.

    It belongs to one thread or task at a time, and may be used again after a commit or a rollback.
    As a context manager it commits on exit, rolls back on an exception, and closes either way.
    """

    def __init__(self, receiver: Receiver, working: weakref.WeakSet[Session]) -> None:
        self._receiver = receiver
        self._ledger = receiver.ledger
        self._working = working  # the manager's sessions that have a transaction open
        self._transaction: Transaction | None = None
        self._closed = False

    def _open(self) -> Transaction:
        transaction = self._current()
        transaction.check_changeable()
        return transaction

    def _current(self) -> Transaction:
        if self._closed:
            raise IllegalStateError("the session is closed: open another with session()", error_code="closed")
        self._ledger.check_open()
        transaction = self._transaction
        if transaction is None or transaction.over or (transaction.inherited and transaction.empty):
            transaction = self._transaction = Transaction(self._ledger)
            self._working.add(self)
        return transaction

    def _forget(self) -> None:
        """Only once the transaction is over: after an interrupt, `close` must still find it."""
        if self._transaction and self._transaction.over:
            self._transaction = None
            self._working.discard(self)

    @located
    def send(self, queue: str, body: Any, **options: Unpack[SendOptions]) -> str:
        """As `QueueManager.send`, but nobody sees the message until the commit.

        It is checked at the call, and again at the commit.
        """
        return self._open().send(queue, body, options)

    def receive(
        self, queue: str, *, timeout: Duration | None = None, selector: str | Selector | None = None
    ) -> Message | None:
        """The next message, held until the commit or rollback; or None at the timeout.

        A message whose stored form is damaged is rejected unseen. A body is decoded after its delivery has
        been counted, so running out of memory or stack there fails that delivery alone.
        `QueueManager.receive` decodes before its one commit, so it raises and leaves the message waiting.

        When thousands of delays end at once, a receive readies only a few pages of them, and still takes the
        first in order. One with a selector readies them all first. A message behind an expired one of its
        group waits until that has been removed.
        """
        messages = self.receive_many(queue, 1, timeout=timeout, selector=selector)
        return messages[0] if messages else None

    @located
    def receive_many(
        self,
        queue: str,
        limit: int,
        *,
        timeout: Duration | None = None,
        selector: str | Selector | None = None,
    ) -> list[Message]:
        """Waits for one message, and returns up to `limit` of those that are ready then."""
        return Receive(self._receiver, queue, limit, timeout, selector).wait(self._open())

    @located
    def reject(self, message: Message, reason: str) -> None:
        """At the commit, the message goes to its dead queue instead of being acknowledged."""
        self._open().reject(message, reason)

    @located
    def enlist(self, fn: Callable[[Any], object]) -> None:
        """Runs `fn(connection)` inside the commit's own database transaction.

        `fn` must not change anything through the manager. On SQLite, foreign keys are enforced on its
        connection. Its pragmas, temporary tables, attached databases and SQL functions do not outlast the
        commit. Setting any of them makes the store open a new connection, and ":memory:" copy itself.

        On PostgreSQL, its role and prepared statements end when it returns. Its settings, temporary tables,
        cursors, advisory locks and `LISTEN` end with the commit or the rollback. A slow statement is not cut.
        Every 5 s, one more connection asks whether the server is still running it. After 20 s with no sign of
        that, the connection counts as lost.
        """
        self._open().enlist(fn)

    @located
    def acknowledge(self, connection: Any) -> None:
        """Writes the receives and sends so far into your open transaction, which then decides alone.

        Once that has ended, `commit` tells whether they committed.
        """
        self._current().acknowledge(connection)

    @located
    def commit(self) -> None:
        self._receiver.owed.write_now()
        try:
            self._current().commit()
        finally:
            self._forget()
        self._receiver.housekeeper.keep_up()

    @located
    def rollback(self, delay: Duration | None = None) -> None:
        """Drops the sends, and puts the messages back in place, to be delivered again after `delay`."""
        wait = 0 if delay is None else micros(delay, "delay")
        try:
            transaction = self._current()
            transaction.roll_back(transaction.as_release("failed", None, wait), quietly=False)
        finally:
            self._forget()

    @located
    def close(self) -> None:
        """Rolls back what is not committed."""
        self._close(None)

    def _close(self, error: BaseException | None) -> None:
        transaction, self._closed = self._transaction, True
        if transaction and not transaction.over:
            info = None if error is None else error_info(error)
            transaction.roll_back(transaction.as_release("failed", info, 0), quietly=True)
        self._forget()

    def __del__(self) -> None:
        """The collector may run inside a write or under any lock, so the rollback is left for later."""
        transaction = getattr(self, "_transaction", None)
        if transaction is None or transaction.over or transaction.empty or transaction.inherited:
            return
        if self._ledger.closed:
            return
        self._receiver.owed.add(transaction.as_release("failed", _DROPPED, 0), transaction, ends_it=True)
        warnings.warn(
            f"a session of {self._ledger.name!r} was dropped with work in it, and is rolled back: "
            "use `with qm.session() as session`, or call commit() or close()",
            ResourceWarning,
            stacklevel=1,
            source=self,
        )

    def __enter__(self) -> Session:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            # Work that closing the manager rolled back must not seem to have committed.
            if error is None and (not self._closed or self._ledger.closed):
                self.commit()
        finally:
            self._close(error)
