"""Finds the next messages of a queue, for receives and for the dispatcher.

It always reads first, so an empty queue costs no write lock.
"""

from __future__ import annotations

import random
import threading

from wsr_mq._delivery.housekeeper import Housekeeper
from wsr_mq._delivery.owed import OwedSettlements
from wsr_mq._delivery.search import Search, SelectorRouter, Wanted
from wsr_mq._ledger import housekeeping
from wsr_mq._ledger.change import Change
from wsr_mq._ledger.claim import Claimed, ClaimRequest, Gated, Miss, Outcome, check_destination, claim
from wsr_mq._ledger.ledger import Ledger
from wsr_mq._ledger.suspects import note_wait
from wsr_mq._ledger.waiters import Waiter
from wsr_mq._model.errors import Guard
from wsr_mq._store.contract import closed
from wsr_mq._store.rows import READY, QueueProbe
from wsr_mq._store.sql import PAGE, START

_SEARCHES = 20_000  # that are remembered for one queue
_FEW = 4  # up to this many selectors look for themselves, which lets them use an index


class CancelToken:
    """Lets another thread call a claim off, up to the moment at which it commits."""

    def __init__(self) -> None:
        self._cancelled = False
        self._committing = False
        self._lock = threading.RLock()  # an event loop takes it too, so it is never held over I/O

    def check(self, *, committing: bool = False) -> None:
        with self._lock:
            if self._cancelled:
                raise closed()  # a caller that is still there to see this was overtaken by close()
            self._committing |= committing

    def cancel(self) -> bool:
        """Returns whether it came too late, so that there may be messages to give back."""
        with self._lock:
            self._cancelled = True
            return self._committing


class Receiver:
    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.by_hand: set[str] | None = None  # for the simulator: the ids that receives have returned
        self.reset()

    def reset(self) -> None:
        self.owed = OwedSettlements(self.ledger)
        self.housekeeper = Housekeeper(self.ledger, on_ready=self._wake_for_ready, on_queues=self._keep_only)
        self._searches: dict[str, dict[Wanted, Search]] = {}  # those that have something to remember
        self._routers: dict[str, SelectorRouter] = {}

    def forget(self, queue: str) -> None:
        """The queue has been deleted."""
        self._searches.pop(queue, None)
        self._routers.pop(queue, None)
        self.housekeeper.expect(queue, 0)
        self.ledger.identity.streams.pop(queue, None)

    def _keep_only(self, queues: set[str]) -> None:
        for queue in {
            *list(self._searches),
            *list(self._routers),
            *list(self.ledger.identity.streams),
        } - queues:
            self.forget(queue)

    # Claiming

    def try_claim(
        self, request: ClaimRequest, waiter: Waiter | None = None, token: CancelToken | None = None
    ) -> Claimed | None:
        """Claims what is there now. A `waiter` is left armed if there was nothing."""
        if waiter is None:
            outcome = self._claim(request, None, token)
        else:
            waiter.arm()
            outcome = self._claim(request, waiter, token)
            waiter.passed_over = outcome is Miss.PASSED_OVER
            if isinstance(outcome, Claimed):
                waiter.disarm()
                if outcome.queue.rate:
                    # It may have had the last token, and may not be back soon. Another waiter must look,
                    # or nobody would know when the next one comes.
                    self.ledger.waiters.notify(request.queue)
            self.pass_on(waiter)
        return outcome if isinstance(outcome, Claimed) else None

    def _claim(self, request: ClaimRequest, waiter: Waiter | None, token: CancelToken | None) -> Outcome:
        """It asks again, or passes over a message, where the outcome of a write says so."""
        wanted = Wanted(request.selector) if request.selector else None
        tried: set[int] = set()
        seqs: list[int] | None = None
        miss = Miss.EMPTY

        def work(change: Change) -> Outcome:
            if request.gives_way:
                change.tx.give_way()
            outcome = claim(change, request, seqs)
            if token and isinstance(outcome, Claimed):
                token.check(committing=True)
            elif isinstance(outcome, Gated):
                note_wait(change, outcome.row, outcome.risk, outcome.obstacle)
            return outcome

        while True:
            probe = self._probe(request.queue, request.gives_way, sweep_all=wanted is not None)
            check_destination(probe.queue, request.destination)
            more_is_due = probe.wake != 0 and probe.wake <= self.ledger.clock._time()
            if probe.limited:
                return Miss.PASSED_OVER
            if not probe.ready and not more_is_due:
                return miss
            if not probe.queue.delivers:
                return Miss.PASSED_OVER
            if wanted:
                seqs = self._find(request.queue, wanted, request.limit, tried)
                if not seqs:
                    return miss
            outcome = self.ledger.write(work)
            if isinstance(outcome, Claimed):
                return outcome
            if outcome is Miss.AGAIN or outcome is Miss.LIMITED:  # the look learns when the limit opens
                continue
            miss = Miss.PASSED_OVER
            if isinstance(outcome, Gated):
                if waiter:
                    self.ledger.gate.wake_at_next_exit(waiter)
                if outcome.max_deliveries == 1 and not outcome.risk.suspect:  # so is each one behind it
                    return miss
                waiting = frozenset([outcome.risk, *(wanted.waiting if wanted else ())])
                wanted = Wanted(request.selector, waiting, outcome.max_deliveries)
            elif seqs:  # others were quicker
                tried.update(seqs)
            else:
                return miss

    def _probe(self, name: str, gives_way: bool, sweep_all: bool) -> QueueProbe:
        """Looks at a queue, once a page of what was due on it has been swept.

        A claim can find the front of a queue that has more due. A search cannot, and needs `sweep_all`.
        """

        def sweep(change: Change) -> None:
            if gives_way:
                change.tx.give_way()
            housekeeping.sweep(change, name)

        def place(change: Change) -> int:
            if gives_way:
                change.tx.give_way()
            return change.place(name)

        placed = False  # all that had committed at the start; busy senders must not keep it here
        may_sweep = True
        while True:
            probes = self.ledger.look([name])
            if not probes:
                self.ledger.read(lambda change: change.queue(name))  # raises why
                continue
            [probe] = probes
            if probe.unplaced and not placed:
                placed = self.ledger.write(place, sync=False) < PAGE
                continue
            if not may_sweep or not probe.wake or probe.wake > self.ledger.clock._time():
                self.housekeeper.expect(name, probe.next_due)
                return probe
            self.ledger.write(sweep)
            may_sweep = sweep_all

    def _find(self, queue: str, wanted: Wanted, limit: int, tried: set[int]) -> list[int]:
        search = self._searches.get(queue, {}).get(wanted) or Search(self.ledger.store, queue, wanted)
        found = search.find(limit, tried)
        if search.worth_keeping:
            searches = self._searches.setdefault(queue, {})
            if wanted not in searches and len(searches) >= _SEARCHES:
                # At random: dropping the oldest would fail all who take turns.
                for old in random.Random().sample(list(searches), _SEARCHES // 100):
                    searches.pop(old, None)
            searches[wanted] = search
        return found

    # Waking the right waiters

    def pass_on(self, waiter: Waiter) -> None:
        """After an attempt: the commit that woke this waiter may have brought messages for others."""
        if not waiter.line.changed:
            return
        waiter.line.changed = False
        if not waiter.line.asleep:
            return
        with Guard():  # what was claimed must reach its caller, and the poll looks again
            for probe in self.ledger.look([waiter.queue]):
                self.housekeeper.expect(waiter.queue, probe.next_due)
                if probe.ready and probe.queue.delivers:
                    self._wake_for_ready(probe)

    def _wake_for_ready(self, probe: QueueProbe) -> None:
        line = self.ledger.waiters.lines.get(probe.queue.name)
        if line and line.asleep:
            for waiter in list(line.asleep):
                if waiter.passed_over and waiter.selector:  # the router may have passed its message too
                    waiter.wake()
            self._route(probe.queue.name, probe.allowed)

    def _route(self, queue: str, allowed: int) -> None:
        """Wakes a waiter for each of the queue's ready messages, of which `allowed` may be claimed."""
        line = self.ledger.waiters.lines.get(queue)
        if line is None:
            return
        asleep = list(line.asleep)
        choosy = [waiter for waiter in asleep if waiter.selector]
        self._wake_any(queue, [waiter for waiter in asleep if not waiter.selector], allowed)
        if len(choosy) <= _FEW:
            for waiter in choosy:
                waiter.wake()
            return
        if queue not in self._routers:
            self._routers[queue] = SelectorRouter(self.ledger.store, queue)
        self._routers[queue].route(choosy)
        for newcomer in set(list(line.asleep)).difference(asleep):  # noqa: C414
            newcomer.wake()  # the router may have passed a message that came after this one's own attempt

    def _wake_any(self, queue: str, waiters: list[Waiter], allowed: int) -> None:
        wanted = min(len(waiters), allowed, PAGE)
        if wanted > 1:
            wanted = len(self.ledger.store.read(lambda tx: tx.page(queue, READY, START, wanted)))
        for waiter in waiters:
            if wanted > 0 and waiter.wake():
                wanted -= 1
