"""The dispatcher decides which cycles a started manager runs, and on which thread.

Each consumer has a number of slots, and a waiter in its queue's line. A consumer that is awake and has a
free slot is runnable. Slots are reserved before a claim is written, so a message is claimed only for a worker
that is free, and several cycles can be under way at once. No lock is held while one writes.

A job that has ended is settled in one of three ways:

- Most wait for the next shared cycle, which settles them all in one commit and fills the freed slots. The
  dispatcher's thread runs that. So does a worker that has no other job of its consumer to wait for, which
  then takes the next one itself: at `concurrency=1` no message changes threads.
- One that runs the application's code in its commit, or waits for it, gets a cycle of its own, on a worker.
- One that ends on an event loop or at a time limit is handed in, and goes one of those two ways.

A claim is made in one of three ways, too. It shares a cycle with settlements. Or it has a write of its own,
after a look at the queue. Or it joins the commit that brings an idle consumer its message, and saves a sync.
"""

from __future__ import annotations

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from wsr_mq._delivery.cycle import Claim, Consumer, Job, run_cycle
from wsr_mq._delivery.housekeeper import POLL
from wsr_mq._delivery.receiver import Receiver
from wsr_mq._ledger.change import Change
from wsr_mq._ledger.ledger import Ledger
from wsr_mq._ledger.waiters import Waiter
from wsr_mq._model.errors import JMSException
from wsr_mq._model.log import log
from wsr_mq._model.message import error_info
from wsr_mq._threads import Background, Pool, Wakeup

_CYCLE = 50  # jobs that a cycle settles, and that it claims. The others run while it commits.
_JOIN_PATIENCE = 0.05  # seconds to wait for news of a joined commit, before asking the store
LONGEST_REST = 5  # seconds between tries while the store is down


def log_failure(ledger: Ledger, error: BaseException, queue: str | None = None) -> None:
    """Of background work, which is tried again."""
    event = "store.failed" if issubclass(type(error), JMSException) else "worker.failed"
    log("error", event, {"manager": ledger.name, "queue": queue}, error_info(error))


def rest_after(failures: int) -> float:
    return float(min(POLL * 2 ** min(failures - 1, 10), LONGEST_REST))


class _ConsumerWaiter(Waiter):
    def __init__(self, dispatcher: Dispatcher, consumer: Consumer) -> None:
        super().__init__(consumer.queue, consumer.selector)
        self.consumer = consumer
        self.failures = 0  # in a row
        self._dispatcher = dispatcher

    def on_wake(self) -> bool:
        self._dispatcher.on_wake(self.consumer)
        return True

    def join_commit(self, change: Change) -> None:
        self._dispatcher.join_commit(self.consumer, change)


class Dispatcher:
    def __init__(self, receiver: Receiver, settlers: Pool, may_claim: Callable[[], bool]) -> None:
        self._receiver = receiver
        self._ledger = receiver.ledger
        self._settlers = settlers  # for a job that must settle alone, and has no thread
        self._may_claim = may_claim
        self.thread = Background("dispatcher", self._step)
        self._waiters: dict[Consumer, _ConsumerWaiter] = {}
        self._runnable: dict[Consumer, None] = {}  # in the order in which they are served
        self._ended: deque[Job] = deque()  # for the next shared cycle
        self._unsettled: set[Job | Claim] = set()
        self._lock = threading.RLock()  # over slots; never held over I/O
        self._sharing = threading.Lock()  # one shared cycle at a time, so that the next one is fuller

    def enrol(self, consumers: Iterable[Consumer]) -> None:
        """From now on it claims for these and no others."""
        with self._lock:
            wanted = dict.fromkeys(consumers)
            for consumer in self._waiters.keys() - wanted.keys():
                self._runnable.pop(consumer, None)
                self._ledger.waiters.leave(self._waiters.pop(consumer))
            for consumer in wanted:
                if consumer not in self._waiters:
                    self._waiters[consumer] = _ConsumerWaiter(self, consumer)
                    self._ledger.waiters.join(self._waiters[consumer])
                    self.on_wake(consumer)

    def unsettled(self) -> list[Job | Claim]:
        """All that a stop has to wait for."""
        with self._lock:
            return list(self._unsettled)

    def forget_unsettled(self) -> None:
        with self._lock:
            self._unsettled.clear()

    @property
    def idle(self) -> bool:
        return not self._unsettled

    # Which consumers are runnable

    def on_wake(self, consumer: Consumer) -> None:
        if consumer.free_slots() > 0:  # or else the end of one of its jobs sees that it is awake
            self._runnable[consumer] = None
            self.thread.wake()

    def _reconsider(self, consumer: Consumer) -> None:
        if consumer.free_slots() > 0:
            waiter = self._waiters.get(consumer)
            if waiter and not waiter.asleep:
                self._runnable[consumer] = None

    def _seconds_until_due(self, consumer: Consumer) -> float:
        if consumer not in self._waiters or not self._may_claim():
            return math.inf
        if consumer.is_held_up():
            duration = consumer.held_up_for()
            return math.inf if duration is None else max(self._ledger.clock._real_seconds(duration), 0.001)
        return consumer.rests_until and max(consumer.rests_until - time.monotonic(), 0)

    def _seconds_until_work(self) -> float:
        if self._ended:
            return 0
        return min(map(self._seconds_until_due, list(self._runnable)), default=math.inf)

    # Slots

    def _reserve(self, consumer: Consumer, most: int, claims: list[Claim]) -> int:
        """Under the lock. Returns how many slots it took, for a claim that the owner of `claims` must end.

        It arms the waiter, so that what arrives from now on wakes the consumer again.
        """
        if self._seconds_until_due(consumer) > 0:
            return 0
        self._runnable.pop(consumer, None)
        slots = min(consumer.free_slots(), most)
        if slots <= 0:
            return 0
        claim = Claim(self._receiver, consumer, slots)
        claims.append(claim)
        self._unsettled.add(claim)
        consumer.occupy(claim)
        self._waiters[consumer].arm()
        return slots

    def _start_jobs(self, claim: Claim, *, free_soon: bool) -> bool:
        """Ends a claim, however its write went. Returns whether it got anything."""
        consumer = claim.consumer
        waiter = self._waiters.get(consumer)
        jobs: Sequence[Job] = ()
        try:
            jobs = claim.finish()
            for job in jobs:
                job.hand_in = self._hand_in
        finally:
            with self._lock:
                consumer.jobs.update(jobs)
                self._unsettled.update(jobs)
                consumer.claims.discard(claim)
                self._unsettled.discard(claim)
                if waiter and not claim.exhausted:
                    waiter.disarm()
                self._reconsider(consumer)
        if jobs:
            consumer.pool.submit(self._work, consumer.start_tasks(jobs), free_soon=free_soon)
        if waiter and waiter.line.changed:
            self._receiver.pass_on(waiter)
        return bool(jobs)

    # Cycles

    def _cycle(self, jobs: Sequence[Job], others: Iterable[Consumer], *, free_soon: bool) -> bool:
        """Settles the jobs, and claims for their consumers and then for `others`. Returns whether it did."""
        consumers: dict[Consumer, None] = {}
        claims: list[Claim] = []
        room, started = _CYCLE, False
        with self._lock:
            for job in jobs:
                job.consumer.jobs.discard(job)
                consumers[job.consumer] = None
            own = list(consumers)
            for consumer in others:
                consumers[consumer] = None
            for consumer in consumers:
                if room and consumer.shares_cycles:
                    room -= self._reserve(consumer, room, claims)
        try:
            if jobs[0].settles_alone:  # so that its log lines have its variables
                jobs[0].variables.copy().run(run_cycle, self._ledger, jobs, claims)
            else:
                run_cycle(self._ledger, jobs, claims)
        finally:
            for claim in claims:
                started |= self._start_jobs(claim, free_soon=free_soon and not started)
            self._unsettled.difference_update(jobs)
            for consumer in own:
                self._reconsider(consumer)
        return started

    def _shared_cycle(self, *, free_soon: bool) -> bool:
        jobs: list[Job] = []
        while self._ended and len(jobs) < _CYCLE:
            jobs.append(self._ended.popleft())
        return bool(jobs) and self._cycle(jobs, list(self._runnable), free_soon=free_soon)

    def _look(self, consumers: Iterable[Consumer], *, free_soon: bool) -> None:
        """Has the first of these that is due claim by itself."""
        claims: list[Claim] = []
        with self._lock:
            for consumer in consumers:
                if consumer not in self._waiters:
                    self._runnable.pop(consumer, None)
                elif self._reserve(consumer, _CYCLE, claims):
                    break
            if not claims:
                return
            [claim] = claims
            waiter = self._waiters[claim.consumer]
        try:
            claim.take_after_a_look(waiter)
            waiter.failures = 0
        except BaseException as error:
            waiter.failures += 1
            claim.consumer.rests_until = time.monotonic() + rest_after(waiter.failures)
            if self._may_claim():
                log_failure(self._ledger, error, waiter.queue)
        finally:
            self._start_jobs(claim, free_soon=free_soon)

    # On the dispatcher's thread

    def _step(self) -> float | None:
        try:
            with self._sharing:
                self._shared_cycle(free_soon=False)
            if self._runnable and self._ledger.locked_out:
                return 0 if self._ended else POLL
            self._look(list(self._runnable), free_soon=False)
            if not (self._may_claim() or self._ended):
                return None
            return min(self._seconds_until_work(), POLL)
        except BaseException as error:
            log_failure(self._ledger, error)
            return None if self._ledger.closed else POLL

    # On a worker's thread

    def _work(self, job: Job) -> None:
        try:
            if not job.variables.run(job.run):
                return
        except BaseException as error:  # of the library's own, as the job has caught its handler's
            log_failure(self._ledger, error, job.consumer.queue)
        self._settle_on_worker(job)

    def _settle_on_worker(self, job: Job) -> None:
        consumer = job.consumer
        try:
            if job.settles_alone:
                started = self._cycle([job], (), free_soon=True)
            else:
                self._ended.append(job)
                if not (len(self._ended) >= len(consumer.jobs) and self._sharing.acquire(False)):
                    self.thread.try_start()
                    return
                try:
                    started = self._shared_cycle(free_soon=True)
                finally:
                    self._sharing.release()
            if not started and self._runnable and not self._ledger.locked_out:
                self._look(list(self._runnable), free_soon=True)  # in their order, so that none is starved
        except BaseException as error:
            log_failure(self._ledger, error, consumer.queue)
        self._leave_the_rest()

    def _leave_the_rest(self) -> None:
        if self._ended or (self._runnable and self._seconds_until_work() < math.inf):
            self.thread.try_start()

    def _hand_in(self, job: Job) -> None:
        """From a thread that must not block."""
        if job.settles_alone:
            self._settlers.submit(self._settle_on_worker, [job])
        else:
            self._ended.append(job)
            self.thread.try_start()

    # Joining another thread's commit

    def join_commit(self, consumer: Consumer, change: Change) -> None:
        """On the writer's thread, which may be interrupted at any point, and may have to write again.

        So first a worker is given the task of ending the claim, and only then is there a claim to end.
        """
        if consumer.selector or consumer.free_slots() <= 0 or self._seconds_until_due(consumer) > 0:
            return
        committed = Wakeup()
        made: list[Claim] = []
        consumer.pool.submit(partial(self._end_joined, consumer, made), [committed])
        with self._lock:
            self._reserve(consumer, _CYCLE, made)
        for claim in made:
            claim.request.routine_only = True
            claim.take_in_passing(change)
        change.on_commit.append(committed)

    def _end_joined(self, consumer: Consumer, made: list[Claim], committed: Wakeup) -> None:
        try:
            if not committed.wait(_JOIN_PATIENCE):  # it is slow, has failed, or its thread was interrupted
                self._ledger.store.await_write()
                for claim in made:
                    claim.keep_if_committed()
        except BaseException as error:
            log_failure(self._ledger, error, consumer.queue)
        for claim in made:
            self._start_jobs(claim, free_soon=True)
        self._leave_the_rest()
