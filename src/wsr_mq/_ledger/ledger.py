"""Runs changes against one manager's store, and tells waiters and the log once they have committed."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from wsr_mq._ledger import turns
from wsr_mq._ledger.bell import Bell
from wsr_mq._ledger.change import Change, Facts
from wsr_mq._ledger.identity import Identity, owner_of
from wsr_mq._ledger.unfinished import Unfinished
from wsr_mq._model.clock import Clock
from wsr_mq._model.log import log
from wsr_mq._model.message import ErrorInfo, Message
from wsr_mq._store.contract import Store, closed
from wsr_mq._store.external import ExternalConnection, unwrap
from wsr_mq._store.sql import Tx

if TYPE_CHECKING:
    from wsr_mq._ledger.send import Draft


# What a manager tells its telemetry, if it has any. No method raises an error of its own.


class Observer(Protocol):
    def send(self, draft: Draft, store: Callable[..., str], /, *args: Any, **kwargs: Any) -> str:
        """Runs `store(*args, **kwargs)`, which commits the draft and returns a message id."""

    def stage(self, draft: Draft, add: Callable[[], str]) -> str:
        """Runs `add`, which leaves the draft for a later commit and returns a message id."""

    def sent(self, drafts: Sequence[Draft]) -> None:
        """These staged drafts have committed."""

    def received(self, messages: Sequence[Message], began: int) -> None:
        """A receive that `began`, by `time.time_ns`, is about to return these to the application."""

    def process(
        self, message: Message, facts: Facts, deliver: Callable[[], BaseException | None]
    ) -> BaseException | None:
        """Runs `deliver`, which calls a handler, settles, and returns what went wrong. `facts` may grow."""

    def note(self, event: str, keys: Facts, error: ErrorInfo | None) -> None:
        """A log line of a write that has committed, on the thread that asked for the write."""


T = TypeVar("T")


class Standby(Protocol):
    """An idle job's next claim: see `standby`."""

    willing: Callable[[], bool]

    def claim(self, change: Change) -> None: ...


class Ledger:
    def __init__(self, store: Store, clock: Clock) -> None:
        self.name = store.name
        self.store = store
        self.clock = clock
        self.bell = Bell()
        self.identity = Identity(clock)
        self.turns = turns.PROCESS
        self.closed = False
        self.stocked: set[str] = set()  # queues that likely have a message, so a claim needs no look first
        self.standbys: dict[str, dict[Standby, bool]] = {}  # by queue; whoever pops one has it
        self.spent_keys: list[str] = []  # to be deleted together
        self.unfinished = Unfinished()
        self.observer: Observer | None = None
        self.revision = 0  # moves whenever this process changes a queue's definition
        clock._on_jump(self.bell.ring_all)

    def read(self, work: Callable[[Change], T], *, snapshot: bool = False) -> T:
        """Runs rules that only read."""
        return self.store.read(lambda tx: work(Change(tx, self.clock, self.identity, 0)), snapshot=snapshot)

    def write(
        self,
        work: Callable[[Change], T],
        *,
        sync: bool = True,
        own_commit: bool = False,
        connection: Any = None,
    ) -> T:
        thread = threading.get_ident()

        def transaction(tx: Tx) -> tuple[Change, T]:
            change = Change(tx, self.clock, self.identity, thread)
            result = work(change)
            change.flush()
            if self.standbys and sync and connection is None and not tx.many_writers:
                self._claim_for_idle_jobs(change)
            return change, result

        if connection is not None:  # not committed yet: the slow poll will find it when it is
            change, result = self.store.within(unwrap(connection), transaction)
            change.rings = set()
            self.announce(change)
            return result
        change, result = self.store.write(transaction, sync=sync, own_commit=own_commit)
        self.announce(change)
        return result

    def _claim_for_idle_jobs(self, change: Change) -> None:
        for queue in tuple(change.rings):
            for standby in tuple(waiting := self.standbys.get(queue, {})):
                if standby.willing() and waiting.pop(standby, False):
                    standby.claim(change)
                    break

    def join(self, guest: ExternalConnection, work: Callable[[Change], object]) -> None:
        """Like a `write` on a connection, but it is for the caller to announce the change."""
        self.store.within(
            guest, lambda tx: work(Change(tx, self.clock, self.identity, threading.get_ident()))
        )

    def announce(self, change: Change) -> None:
        """Of a change that has committed."""
        for waiter in change.waiters:
            waiter.ring()
        if change.rings:
            self.store.signal(change.rings)
            for queue in change.rings:
                if self.bell.is_awaited(queue):
                    self.stocked.add(queue)
                    self.bell.ring(queue)
        for level, event, keys, error in change.lines:
            log(level, event, {**keys, "manager": self.name}, error)
            if self.observer is not None:
                self.observer.note(event, keys, error)

    def lost(self, holders: set[str]) -> set[str]:
        """Those that have given up, or whose process has died."""
        identity = self.identity
        alive = self.store.alive({owner_of(holder) for holder in holders} - {identity.owner})
        return {
            holder for holder in holders if holder not in identity.holders and owner_of(holder) not in alive
        }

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
        self.identity.holders.clear()
        self.turns.leave(self.identity)
        self.bell.ring_all()

    def start_anew(self) -> None:
        self.identity = Identity(self.clock)
        self.unfinished = Unfinished()
        self.standbys = {}
        self.bell.forget()
