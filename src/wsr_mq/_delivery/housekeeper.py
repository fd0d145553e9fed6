"""The work that needs no user code: delays, expiry, lost consumers, parked messages and old history.

It is also the slow poll behind every wake-up, as a hint from another process may be lost. It has no thread of
its own: a started manager calls it, and so does whoever receives. It reads first, and takes the write lock
only when there is something to change. Each step is bounded, so that a receive can afford one.
"""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Callable, Collection, Sequence
from functools import partial

from wsr_mq._ledger import definitions, housekeeping
from wsr_mq._ledger.change import Change
from wsr_mq._ledger.ledger import Ledger
from wsr_mq._ledger.retention import Pruner
from wsr_mq._model.clock import SECOND
from wsr_mq._model.errors import JMSException, StoreError
from wsr_mq._model.queue import Queue
from wsr_mq._store.contract import GaveWay
from wsr_mq._store.rows import QueueProbe
from wsr_mq._store.sql import PAGE
from wsr_mq._threads import Background

POLL = 0.2  # seconds
_FEW = 200  # queues; more are looked at less often, in proportion, so that an idle manager stays idle
_QUEUES_A_STEP = 8  # that it changes
_SHORTEST_SLEEP = 0.001  # seconds; what is due may be locked by another transaction


class Housekeeper:
    def __init__(
        self, ledger: Ledger, on_ready: Callable[[QueueProbe], None], on_queues: Callable[[set[str]], None]
    ) -> None:
        self._ledger = ledger
        self._on_ready = on_ready  # is told of each queue that has a message to deliver
        self._on_queues = on_queues  # is told which queues exist
        self.pollers: list[Background] = []  # threads that sleep for `seconds_to_next_poll`
        self.transfer_queues: list[Queue] = []  # as of the last look at all queues
        self._pruner = Pruner(ledger)
        self._wakes: dict[str, int] = {}  # by queue, the next instant at which a message comes due or expires
        self._wake = 0  # no later than the first of those, or 0 if there is none
        self._due = 0  # of the next step, by the monotonic clock; 0 while there is work left
        self._count = 0  # of queues
        self._dead_queues: set[str] = set()
        self._start = 0  # the first queue to tend, so that none is starved
        self._polled = self._saw_all = self._saw_awaited = -math.inf
        self._lost: dict[str, list[tuple[str, int]]] = {}  # (holder, seq) still to recover, by queue

    # When it runs

    def expect(self, queue: str, wake: int) -> None:
        """Notes the queue's next delay or expiry, as somebody has just read it."""
        if not wake:
            self._wakes.pop(queue, None)
            return
        self._wakes[queue] = wake
        if not self._wake or wake < self._wake:
            self._wake = wake
            for poller in self.pollers:
                poller.wake()

    def next_wake(self) -> int | None:
        """How long until a message comes due or expires."""
        if not self._wake or self._ledger.locked_out:
            return None
        return max(0, self._wake - self._ledger.clock._time())

    def seconds_to_next_poll(self) -> float:
        if not self._due:
            return 0
        seconds = self._polled + POLL - time.monotonic()
        wake = self.next_wake()
        if wake is not None:
            seconds = min(seconds, self._ledger.clock._real_seconds(wake))
        return max(seconds, _SHORTEST_SLEEP)

    def poll(self) -> None:
        """For those who wait, of whom there may be many. It goes by real time, as other processes do."""
        if time.monotonic() - self._polled >= POLL or not self._due:
            self.step_sparingly()
        else:
            self._tend_due()

    def step_if_due(self, queue: str) -> None:
        if self._ledger.clock._monotonic() >= self._due or self._ledger.finished >= PAGE:
            self.step_sparingly(queue)

    def keep_up(self) -> None:
        """After a commit. A process that only publishes, transfers in or purges has no other housekeeping."""
        if self._ledger.finished >= PAGE and not self._ledger.locked_out:
            with contextlib.suppress(JMSException):  # the caller's work has committed, so it must not raise
                self._pruner.prune()

    def hurry(self) -> None:
        """Has the next poll look at all queues."""
        self._saw_all = self._polled = -math.inf

    def poll_soon(self) -> None:
        self._polled = -math.inf

    # What it looks at. Each returns whether it did something, and so should be called again at once.

    def step(self) -> bool:
        """Looks at all queues."""
        self._saw_all = self._saw_awaited = self._polled = time.monotonic()
        probes = self._ledger.look()
        self._count = len(probes)
        self._dead_queues = {probe.queue.name for probe in probes if probe.queue.kind == "dead"}
        self.transfer_queues = [probe.queue for probe in probes if probe.queue.kind == "transfer"]
        self._ledger.identity.forget_dropped()
        self._on_queues({probe.queue.name for probe in probes})
        busy = self._tend_all(probes, {*list(self._wakes), *list(self._ledger.waiters.lines)})
        if busy:
            self._saw_all = -math.inf
        return self._end_step(busy)

    def step_sparingly(self, queue: str | None = None) -> bool:
        """Like `step`. Among many queues it mostly looks only at `queue`, or at those that are awaited."""
        now = self._polled = time.monotonic()
        if _is_time(now - self._saw_all, self._count) or queue in self._dead_queues:
            return self.step()  # any queue's messages may die into a dead queue
        busy = self._tend_due()
        awaited = list(self._ledger.waiters.lines)
        if queue:
            busy |= self.tend([queue])
        elif _is_time(now - self._saw_awaited, len(awaited)):
            self._saw_awaited = now
            busy |= self.tend(awaited)
        return self._end_step(busy)

    def tend(self, queues: Collection[str]) -> bool:
        return self._tend_all(self._ledger.look(list(queues)), queues)

    def _tend_due(self) -> bool:
        now = self._ledger.clock._time()
        if not self._wake or self._wake > now:
            return False
        return self.tend([queue for queue, wake in list(self._wakes.items()) if wake <= now])

    def _end_step(self, busy: bool) -> bool:
        if not self._ledger.locked_out:
            busy |= self._pruner.prune()
        self._due = 0 if busy else self._ledger.clock._monotonic() + int(POLL * SECOND)
        return busy

    # What it does

    def _tend_all(self, probes: Sequence[QueueProbe], expected: Collection[str]) -> bool:
        self._note_wakes(probes, expected)
        settled = self._ledger.unfinished.try_all()
        if self._ledger.locked_out:
            return settled
        now, changed, start = self._ledger.clock._time(), 0, self._start
        for count in range(len(probes)):
            place = (start + count) % len(probes)
            probe = probes[place]
            try:
                if changed < _QUEUES_A_STEP and self._tend(probe, now):
                    changed += 1
                    if changed == _QUEUES_A_STEP:
                        self._start = place + 1
                if probe.ready and probe.queue.delivers:
                    self._on_ready(probe)
            except StoreError as error:  # those who use that queue are told, and it stops no other
                if error.error_code != "store_damaged":
                    raise
                self._ledger.waiters.wake_line(probe.queue.name)
        return settled or changed > 0

    def _note_wakes(self, probes: Sequence[QueueProbe], expected: Collection[str]) -> None:
        for queue in set(expected).difference(probe.queue.name for probe in probes):
            self._wakes.pop(queue, None)
            self._ledger.waiters.wake_line(queue)  # to find out that it is deleted, or damaged
        for probe in probes:
            if probe.next_due:
                self._wakes[probe.queue.name] = probe.next_due
            else:
                self._wakes.pop(probe.queue.name, None)
        self._wake = min(list(self._wakes.values()), default=0)

    def _tend(self, probe: QueueProbe, now: int) -> bool:
        queue, busy = probe.queue, False
        if probe.unplaced:
            busy |= self._write(partial(Change.place, queue=queue.name))
        if probe.held:
            busy |= self._recover(queue.name)
        if probe.parked and self._ledger.read(partial(housekeeping.can_unpark, queue=queue)):
            busy |= self._write(partial(housekeeping.unpark, queue=queue.name))
        if probe.wake and probe.wake <= now:
            busy |= self._write(partial(housekeeping.sweep, queue=queue.name))
        if queue.counting:
            shortfall = self._ledger.store.read(lambda tx: tx.counter_shortfall(queue.name))
            busy |= self._write(partial(definitions.correct_counter, queue=queue, shortfall=shortfall))
        if queue.reordering:
            step = self._ledger.read(partial(definitions.next_reordering_step, queue=queue))
            if step:
                busy |= self._write(step)
                time.sleep(definitions.REORDER_REST)
        return busy

    def _recover(self, queue: str) -> bool:
        """Returns a page of the rows whose holders are gone. The rest of them wait for the next step."""
        ledger = self._ledger
        claims = self._lost.pop(queue, None)
        if not claims:
            claims = ledger.store.read(lambda tx: tx.holders(queue))
            lost = ledger.lost({holder for holder, _ in claims})
            claims = [(holder, seq) for holder, seq in claims if holder in lost]
        page, rest = claims[:PAGE], claims[PAGE:]
        if not page:
            return False
        if rest:
            self._lost[queue] = rest
        lost = ledger.lost({holder for holder, _ in page})  # a lease may have been renewed since
        rows = ledger.store.read(lambda tx: tx.peek([seq for _, seq in page]))
        rows = [row for row in rows if row.holder in lost]
        if not rows:
            return bool(rest)
        return self._write(partial(housekeeping.recover, rows=rows))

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
