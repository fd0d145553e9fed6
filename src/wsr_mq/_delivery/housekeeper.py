"""The job that needs no user code: delays, expiry, lost consumers, parked messages and old history.

It reads first, and takes the write lock only when there is something to change. It is also the slow
poll behind every wake-up. Each step is bounded, so that a receive can afford one.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Sequence
from functools import partial

from wsr_mq._ledger import definitions, housekeeping
from wsr_mq._ledger.change import Change
from wsr_mq._ledger.ledger import Ledger
from wsr_mq._model.clock import SECOND
from wsr_mq._model.errors import StoreError
from wsr_mq._model.queue import Queue
from wsr_mq._store.contract import GaveWay
from wsr_mq._store.rows import QueueProbe
from wsr_mq._store.sql import PAGE

POLL = 0.2  # seconds
_FEW = 200  # queues; more are looked at less often, in proportion, so that an idle manager stays idle
_QUEUES_A_STEP = 8  # that it changes


class Housekeeper:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self.transfer_queues: list[Queue] = []  # as of the last look at all queues
        self.wake = 0  # the next instant at which a message comes due or expires, or 0
        self.received = 0  # messages since history was last pruned
        self._due = 0
        self._count = 0  # of queues
        self._dead_queues: set[str] = set()
        self._start = 0  # the first to tend, so that none is starved
        self._polled = self._saw_all = self._saw_awaited = -float("inf")
        self._lost: dict[str, list[tuple[str, int]]] = {}  # (holder, seq) still to recover, by queue

    def step(self) -> bool:
        """Looks at all queues. Returns whether it did something, and so should be called again at once."""
        self._saw_all = self._saw_awaited = self._polled = time.monotonic()
        probes = self._ledger.store.read(lambda tx: tx.probe())
        self._count = len(probes)
        self._dead_queues = {probe.queue.name for probe in probes if probe.queue.kind == "dead"}
        self.transfer_queues = [probe.queue for probe in probes if probe.queue.kind == "transfer"]
        self.wake = min((probe.wake for probe in probes if probe.wake), default=0)
        if busy := self._tend_all(probes):
            self.hurry()
        return self._end_step(busy)

    def hurry(self) -> None:
        """Has the next step look at all queues."""
        self._saw_all = -float("inf")

    def step_sparingly(self, queue: str | None = None) -> bool:
        """Like `step`. Among many queues it mostly looks only at `queue`, or at those that are awaited."""
        now = self._polled = time.monotonic()
        if (
            _is_time(now - self._saw_all, self._count)
            or queue in self._dead_queues  # any queue's messages may die into it
            or (self.wake and self.wake <= self._ledger.clock._time())
        ):
            return self.step()
        names = [queue] if queue else self._ledger.bell.awaited()
        if not queue:
            if not _is_time(now - self._saw_awaited, len(names)):
                return False
            self._saw_awaited = now
        return self._end_step(self.tend(names))

    def step_if_due(self, queue: str) -> None:
        """Lets an application that only receives keep its store tidy."""
        if self._ledger.clock._monotonic() >= self._due:
            self.step_sparingly(queue)

    def poll(self) -> None:
        """For waiters, of whom there may be many. It goes by real time, as other processes do."""
        if time.monotonic() - self._polled >= POLL or not self._due:
            self.step_sparingly()

    def next_wake(self) -> int | None:
        if not self.wake or self._ledger.locked_out:
            return None
        return max(0, self.wake - self._ledger.clock._time())

    def tend(self, queues: Collection[str]) -> bool:
        return self._tend_all(self._ledger.store.read(lambda tx: tx.probe(list(queues))))

    def _end_step(self, busy: bool) -> bool:
        received, self.received = self.received, 0
        busy |= not self._ledger.locked_out and housekeeping.prune(self._ledger, received)
        self._due = 0 if busy else self._ledger.clock._monotonic() + int(POLL * SECOND)
        return busy

    def _tend_all(self, probes: Sequence[QueueProbe]) -> bool:
        settled = self._ledger.unfinished.try_all()
        if self._ledger.locked_out:
            return settled
        now, changed, start = self._ledger.clock._time(), 0, self._start
        for at in (at % len(probes) for at in range(start, start + len(probes))):
            probe = probes[at]
            if changed < _QUEUES_A_STEP:
                try:
                    changed += self._tend(probe, now)
                except StoreError as error:  # those who use that queue are told, and it stops no other
                    if error.error_code != "store_damaged":
                        raise
                if changed == _QUEUES_A_STEP:
                    self._start = at + 1
            if probe.ready and probe.queue.delivers:
                self._ledger.bell.ring(probe.queue.name)
        return settled or changed > 0

    def _tend(self, probe: QueueProbe, now: int) -> bool:
        queue, busy = probe.queue, False
        if probe.held:
            busy |= self._recover(queue.name)
        if probe.parked and self._ledger.read(partial(housekeeping.can_unpark, queue=queue)):
            busy |= self._write(partial(housekeeping.unpark, queue=queue.name))
        if probe.wake and probe.wake <= now:
            busy |= self._write(partial(housekeeping.sweep, queue=queue.name))
        if queue.reordering:
            busy |= self._write(partial(definitions.reorder_step, name=queue.name))
            time.sleep(definitions.REORDER_REST)
        return busy

    def _recover(self, queue: str) -> bool:
        ledger = self._ledger
        if not (claims := self._lost.pop(queue, None)):
            claims = ledger.store.read(lambda tx: tx.holders(queue))
            lost = ledger.lost({holder for holder, _ in claims})
            claims = [claim for claim in reversed(claims) if claim[0] in lost]
        page = [claims.pop() for _ in range(min(PAGE, len(claims)))]
        if not page:
            return False
        if claims:
            self._lost[queue] = claims
        lost = ledger.lost({holder for holder, _ in page})  # a lease may have been renewed since
        rows = [
            row
            for row in ledger.store.read(lambda tx: tx.peek([seq for _, seq in page]))
            if row.holder in lost
        ]
        return self._write(lambda change: housekeeping.recover(change, rows)) if rows else bool(claims)

    def _write(self, work: Callable[[Change], object]) -> bool:
        """A queue that another transaction has locked is left for later, so that it delays no other."""

        def politely(change: Change) -> None:
            change.tx.give_way()
            work(change)

        try:
            self._ledger.write(politely)
        except GaveWay:
            return False
        return True


def _is_time(elapsed: float, queues: int) -> bool:
    return queues <= _FEW or elapsed >= POLL * queues / _FEW
