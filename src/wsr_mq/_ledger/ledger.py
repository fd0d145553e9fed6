"""Runs changes against one manager's store, and tells waiters and the log once they have committed.

A write's work may run twice, on another thread, or in one transaction with other threads' work. So whatever
it does outside the store must be safe to repeat. Log lines and wake-ups are not, so they wait in the `Change`
until `announce`. These effects do happen inside a write:

- It draws transfer numbers and tokens from memory. A repeat at worst leaves a gap.
- It fills in the drafts and rows that it was given.
- A claim enters the `CrashGate`, and tells a cancellable receive that it is about to commit.
- A claim that joins the commit reserves slots and a worker. If the write is undone, that worker frees them.
- It calls enlisted functions. Such work has its `own_commit`, so they never run twice for one commit.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from wsr_mq._ledger import flow, suspects
from wsr_mq._ledger.acknowledgement import Unfinished
from wsr_mq._ledger.change import Change, Facts
from wsr_mq._ledger.identity import Identity, owner_of
from wsr_mq._ledger.waiters import Waiters
from wsr_mq._model.clock import Clock
from wsr_mq._model.log import log
from wsr_mq._model.message import ErrorInfo, Message
from wsr_mq._store.contract import Store, closed
from wsr_mq._store.external import ExternalConnection, unwrap
from wsr_mq._store.rows import QueueProbe
from wsr_mq._store.sql import Tx

if TYPE_CHECKING:
    from wsr_mq._ledger.send import Draft

T = TypeVar("T")

# Ends what `Observer.process` began, given the delivery's facts and what went wrong.
EndProcess = Callable[[Facts, BaseException | None], None]


class Observer(Protocol):
    """What a manager tells its telemetry, if it has any. No method raises an error of its own."""

    def send(self, draft: Draft, store: Callable[..., str], /, *args: Any, **kwargs: Any) -> str:
        """Runs `store(*args, **kwargs)`, which commits the draft and returns a message id."""

    def stage(self, draft: Draft, add: Callable[[], str]) -> str:
        """Runs `add`, which leaves the draft for a later commit and returns a message id."""

    def sent(self, drafts: Sequence[Draft]) -> None:
        """These staged drafts have committed."""

    def received(self, messages: Sequence[Message], began: int) -> None:
        """A receive that `began`, by `time.time_ns`, is about to return these to the application."""

    def process(self, message: Message) -> EndProcess:
        """A handler is about to run, on this thread and with context variables of its own.

        The result is called once the delivery has been settled, perhaps on another thread.
        """

    def note(self, event: str, keys: Facts, error: ErrorInfo | None) -> None:
        """A log line of a write that has committed."""


class Ledger:
    def __init__(self, store: Store, clock: Clock) -> None:
        self.name = store.name
        self.store = store
        self.clock = clock
        self.waiters = Waiters()
        self.identity = Identity(clock, self.name)
        self.gate = suspects.PROCESS
        self.closed = False
        self.spent_keys: list[str] = []  # to be deleted together
        self.unfinished = Unfinished()
        self.observer: Observer | None = None
        self.finished = 0  # about how many messages this process has finished since it last pruned history
        self.revision = 0  # moves whenever this process changes a queue's definition
        clock._on_jump(self.waiters.wake_all)

    def read(self, work: Callable[[Change], T], *, snapshot: bool = False) -> T:
        """Runs rules that only read."""
        return self.store.read(lambda tx: work(Change(tx, self.clock, self.identity, 0)), snapshot=snapshot)

    def look(self, queues: Sequence[str] | None = None) -> list[QueueProbe]:
        """What some queues, or all, have ready and need done."""
        return self.store.read(lambda tx: flow.look(tx, self.clock._time(), queues))

    def write(
        self,
        work: Callable[[Change], T],
        *,
        sync: bool = True,
        own_commit: bool = False,
        connection: Any = None,
    ) -> T:
        """Commits `work`, or with a `connection` writes it into the application's transaction."""
        thread = threading.get_ident()

        def transaction(tx: Tx) -> tuple[Change, T]:
            change = Change(tx, self.clock, self.identity, thread)
            result = work(change)
            change.flush()
            # A claim must be on disk before a handler sees its message, so an unsynced write cannot carry
            # one. Nor can one of many writers, as the claim would take its locks out of order.
            if self.waiters.lines and sync and connection is None and not tx.many_writers:
                self._let_waiters_join(change)
            return change, result

        if connection is None:
            change, result = self.store.write(transaction, sync=sync, own_commit=own_commit)
        else:
            change, result = self.store.within(unwrap(connection), transaction)
            change.to_wake.clear()  # it has not committed yet: the housekeeper's poll finds it when it has
        self.announce(change)
        return result

    def _let_waiters_join(self, change: Change) -> None:
        for queue in tuple(change.to_wake):
            line = self.waiters.lines.get(queue)
            waiter = line.first_asleep() if line else None
            if waiter:
                waiter.join_commit(change)

    def write_unannounced(self, connection: ExternalConnection, work: Callable[[Change], object]) -> None:
        """Like a `write` on a connection, but it is for the caller to announce the change."""
        thread = threading.get_ident()
        self.store.within(connection, lambda tx: work(Change(tx, self.clock, self.identity, thread)))

    def announce(self, change: Change) -> None:
        """Of a change that has committed."""
        self.finished += change.finished
        for wakeup in change.on_commit:
            wakeup.set()
        if change.to_wake:
            self.store.signal(change.to_wake)
            if self.waiters.lines:
                for queue in change.to_wake:
                    self.waiters.notify(queue)
        for level, event, keys, error in change.log_lines:
            log(level, event, {**keys, "manager": self.name}, error)
            if self.observer is not None:
                self.observer.note(event, keys, error)

    def lost(self, holders: set[str]) -> set[str]:
        """Those that have given up, or whose process has died."""
        identity = self.identity
        alive = self.store.alive({owner_of(holder) for holder in holders} - {identity.owner})
        return {holder for holder in holders if not identity.holds(holder) and owner_of(holder) not in alive}

    @property
    def locked_out(self) -> bool:
        """Whether a transaction that a handler left open has the only write lock, so a write would stall."""
        return bool(self.unfinished) and not self.store.read(lambda tx: tx.many_writers)

    def check_open(self) -> None:
        if self.closed:
            raise closed(self.name)

    def close(self) -> None:
        self.store.close()
        self.closed = True
        self.unfinished.close()
        self.identity.give_up_all()
        self.gate.leave(self.identity)
        self.waiters.wake_all()

    def start_anew(self) -> None:
        """In a forked child."""
        self.identity = Identity(self.clock, self.name)
        self.unfinished = Unfinished()
        self.waiters.reset()
