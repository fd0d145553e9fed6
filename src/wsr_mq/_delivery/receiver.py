"""Finds the next messages of a queue. An empty queue costs no write lock."""

from __future__ import annotations

import random
import threading

from wsr_mq._delivery.housekeeper import POLL, Housekeeper
from wsr_mq._delivery.search import Search, Wanted
from wsr_mq._ledger import housekeeping
from wsr_mq._ledger.change import Change
from wsr_mq._ledger.claim import Claimed, Miss, Outcome, OutOfTurn, Request, check_destination, claim
from wsr_mq._ledger.ledger import Ledger
from wsr_mq._ledger.turns import note_wait
from wsr_mq._model.errors import InvalidDestinationError
from wsr_mq._store.contract import closed

_SEARCHES = 20_000


class Withdrawal:
    """Lets another thread call a claim off, up to the moment at which it commits."""

    def __init__(self) -> None:
        self._withdrawn = self._committing = False
        self._lock = threading.RLock()  # an event loop takes it too, so it is never held over I/O

    def check(self, *, committing: bool = False) -> None:
        with self._lock:
            if self._withdrawn:
                raise closed()  # a caller that is still there to see this was overtaken by close()
            self._committing |= committing

    def withdraw(self) -> bool:
        """Returns whether it came too late, so that there may be messages to give back."""
        with self._lock:
            self._withdrawn = True
            return self._committing


class Receiver:
    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.housekeeper = Housekeeper(ledger)
        self.by_hand: set[str] | None = None  # for the simulator: the ids that receives have returned
        self._wakes: dict[str, int] = {}
        self._searches: dict[tuple[str, Wanted], Search] = {}  # those that have something to remember

    def start_anew(self) -> None:
        self.ledger.start_anew()
        self._searches = {}  # another thread may have held one's lock at the fork

    def _find(self, queue: str, wanted: Wanted, limit: int, tried: set[int]) -> list[int]:
        searches, key = self._searches, (queue, wanted)
        search = searches.get(key) or Search(self.ledger.store, queue, wanted)
        found = search.find(limit, tried)
        if search._marks and key not in searches:
            if len(searches) >= _SEARCHES:  # at random: dropping the oldest would fail all who take turns
                for old in random.Random().sample(list(searches), _SEARCHES // 100):
                    searches.pop(old, None)
            searches[key] = search
        return found

    def try_claim(self, request: Request, withdrawal: Withdrawal | None = None) -> Outcome:
        """Claims what is there now. It asks again, or passes over a message, where the outcome says so."""
        queue = request.queue
        wanted = Wanted(request.selector) if request.selector else None
        tried: set[int] = set()
        seqs: list[int] | None = None

        def work(change: Change) -> Outcome:
            outcome = claim(change, request, seqs)
            if withdrawal and isinstance(outcome, Claimed):
                withdrawal.check(committing=True)
            elif isinstance(outcome, OutOfTurn):
                note_wait(change, outcome.row, outcome.risk, outcome.obstacle)
            return outcome

        while (likely := queue in self.ledger.stocked) or self.has_ready(request):
            self.mark_empty(queue)
            if wanted and not (seqs := self._find(queue, wanted, request.limit, tried)):
                if likely and self.has_ready(request):  # its match may not have been swept in yet
                    seqs = self._find(queue, wanted, request.limit, tried)
                if not seqs:
                    break
            match outcome := self.ledger.write(work):
                case Claimed():
                    self.ledger.stocked.add(queue)
                    return outcome
                case OutOfTurn(_, risk, _, max_deliveries):
                    self.ledger.turns.wake_later(self.ledger.bell, queue)
                    if max_deliveries == 1 and not risk.suspect:  # so is each one behind it
                        break
                    waiting = frozenset([risk, *(wanted.waiting if wanted else ())])
                    wanted = Wanted(request.selector, waiting, max_deliveries)
                case Miss.AGAIN:
                    pass
                case Miss.EMPTY if seqs:  # others were quicker
                    tried.update(seqs)
                case Miss.EMPTY:
                    self.has_ready(request)  # learns when the next is due
                    break
                case _:
                    return outcome
        return Miss.EMPTY

    def claim_for_job(self, request: Request) -> Outcome:
        """If a job's queue is deleted it idles, until declaring the queue again rings the bell."""
        try:
            return self.try_claim(request)
        except InvalidDestinationError:
            self._wakes.pop(request.queue, None)
            return Miss.EMPTY

    def has_more(self, request: Request) -> bool:
        """For a job that has just had messages."""
        self.mark_empty(request.queue)
        try:
            return self.has_ready(request)
        except InvalidDestinationError:
            return True  # for `claim_for_job` to deal with

    def poll(self, request: Request, withdrawal: Withdrawal | None = None, *, waits: bool) -> Outcome:
        """Like `try_claim`, for an application that may run no background jobs.

        One who `waits` for longer than the slow poll may leave the other queues to that.
        """
        housekeeper, queue = self.housekeeper, request.queue
        housekeeper.step_if_due(queue)
        outcome = self.try_claim(request, withdrawal)
        # One step for the other queues, whose messages may die into this one, and then only its own work.
        if outcome is Miss.EMPTY and not waits and housekeeper.step_sparingly(queue):
            while (outcome := self.try_claim(request, withdrawal)) is Miss.EMPTY and housekeeper.tend(
                [queue]
            ):
                pass
        return outcome

    def mark_empty(self, queue: str) -> None:
        self.ledger.stocked.discard(queue)

    def has_ready(self, request: Request) -> bool:
        name = request.queue
        while True:
            probes = self.ledger.store.read(lambda tx: tx.probe([name]))
            if not probes:
                self.ledger.read(lambda change: change.queue(name))  # raises why
                continue
            [probe] = probes
            check_destination(probe.queue, request.destination)
            if not probe.wake or probe.wake > self.ledger.clock._time():
                self._wakes[name] = probe.wake
                return probe.ready and probe.queue.delivers
            self.ledger.write(lambda change: housekeeping.sweep(change, name))

    def until_wake(self, queue: str) -> int | None:
        """How long until one of the queue's messages comes due, as of the last look."""
        wake = self._wakes.get(queue)
        return max(0, wake - self.ledger.clock._time()) if wake else None

    def max_sleep(self, queue: str, left: int | None) -> float:
        """How many real seconds a waiter may sleep if nothing rings."""
        spans = (span for span in (left, self.until_wake(queue)) if span is not None)
        return min([POLL, *map(self.ledger.clock._real_seconds, spans)])


def is_over(left: int | None) -> bool:
    return left is not None and left <= 0
