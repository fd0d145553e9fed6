"""The dispatcher decides which cycles a started manager runs, and on which thread.

Each consumer has a number of slots, and a waiter in its queue's line. A consumer that is awake and has a
free slot is runnable. Slots are reserved before a claim is written, so a message is claimed only for a worker
that is free, and several cycles can be under way at once. No lock is held while one writes.

A job that has ended is settled in one of three ways:

- Most wait for the next shared cycle, which settles them all in one commit and fills the freed slots. The
  dispatcher's thread runs that. So does a worker that has no other job of its consumer to wait for, which
  then takes the next one itself: at `concurrency=1` no message changes threads.
- One that runs the application's code in its commit, or waits for it, gets a cycle of its own, on a worker.
  So does each job of a shared cycle that has failed, or has met a lock.
- One that ends on an event loop or at a time limit is handed in, and goes one of those two ways.

A claim is made in one of three ways, too. It shares a cycle with settlements. Or it has a write of its own,
after a look at the queue. Or it joins the commit that brings an idle consumer its message, and saves a sync.

That last way needs a synced write of this process on SQLite. It leaves some messages for an ordinary claim: a
suspect, a last delivery, one that is about to expire, and any for a listener with a selector.
"""

from __future__ import annotations

import contextlib
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence

from wsr_mq._delivery.cycle import Claim, Consumer, Job, run_cycle
from wsr_mq._delivery.housekeeper import POLL
from wsr_mq._delivery.receiver import Receiver
from wsr_mq._ledger.change import Change
from wsr_mq._ledger.ledger import Ledger
from wsr_mq._ledger.waiters import Waiter
from wsr_mq._model.errors import JMSException
from wsr_mq._model.log import log
from wsr_mq._model.message import error_info
from wsr_mq._store.contract import GaveWay
from wsr_mq._threads import Background, Wakeup

_CYCLE = 50  # jobs that a cycle settles, and that it claims. The others run while it commits.
_JOIN_PATIENCE = 0.05  # seconds to wait for news of a joined commit, before asking the store
_RECHECK = 1.0  # seconds for which a consumer is set aside, at most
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
        return self._dispatcher.on_wake(self.consumer)

    def join_commit(self, change: Change) -> None:
        self._dispatcher.join_commit(self.consumer, change)


class _Join:
    """A claim inside another thread's write, as the worker that ends it sees it."""

    def __init__(self) -> None:
        self.claims: list[Claim] = []  # one, unless the writer was interrupted or the slots had gone
        self.committed = Wakeup()


class Dispatcher:
    """Where a method takes `free_soon`, its caller is a worker whose task is about to end."""

    def __init__(self, receiver: Receiver, may_claim: Callable[[], bool]) -> None:
        self._receiver = receiver
        self._ledger = receiver.ledger
        self._may_claim = may_claim
        self.thread = Background("dispatcher", self._step)
        self._waiters: dict[Consumer, _ConsumerWaiter] = {}
        self._runnable: dict[Consumer, None] = {}  # in the order in which they are served
        self._held_up: dict[Consumer, None] = {}  # set aside, so that they cost the others nothing
        self._recheck_at = math.inf  # by `time.monotonic`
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
                self._held_up.pop(consumer, None)
                self._ledger.waiters.leave(self._waiters.pop(consumer))
            for consumer in wanted:
                if consumer not in self._waiters:
                    self._waiters[consumer] = _ConsumerWaiter(self, consumer)
                    self._ledger.waiters.join(self._waiters[consumer])
                    self.on_wake(consumer)

    # For a shutdown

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

    @contextlib.contextmanager
    def one_cycle(self) -> Iterator[None]:
        """The jobs that are handed in meanwhile are settled together, unless a cycle is stuck."""
        paused = self._sharing.acquire(timeout=_JOIN_PATIENCE)
        try:
            yield
        finally:
            if paused:
                self._sharing.release()

    def settle_ended(self) -> None:
        """On the caller's thread, unless another is at it."""
        if self._ended and self._sharing.acquire(blocking=False):
            try:
                self._shared_cycle(free_soon=False)
            finally:
                self._sharing.release()

    # Which consumers are runnable

    def on_wake(self, consumer: Consumer) -> bool:
        """Returns whether it can claim now. If not, the end of one of its jobs sees that it is awake."""
        if consumer.free_slots() <= 0:
            return False
        self._runnable[consumer] = None
        self.thread.wake()
        return not consumer.is_held_up()

    def recheck(self) -> None:
        """Whatever held a consumer up may be over."""
        with self._lock:
            self._runnable.update(self._held_up)
            self._held_up.clear()
            self._recheck_at = math.inf
        self.thread.wake()

    def wake_if_needed(self) -> None:
        if self._ended or self._runnable:
            self.thread.try_start()

    def _reconsider(self, consumer: Consumer) -> None:
        """One of its slots may have come free."""
        if consumer.free_slots() <= 0:
            return
        if consumer.shares_limits and self._held_up:  # those that have waited go first
            self.recheck()
        waiter = self._waiters.get(consumer)
        if waiter and not waiter.asleep:
            self._runnable[consumer] = None

    def _seconds_until_due(self, consumer: Consumer) -> float:
        if not self._may_claim():
            return math.inf
        if consumer.is_held_up():
            duration = consumer.held_up_for()
            return math.inf if duration is None else max(self._ledger.clock._real_seconds(duration), 0.001)
        return max(consumer.rests_until - time.monotonic(), 0)

    def _is_due(self, consumer: Consumer) -> bool:
        """Under the lock. A runnable consumer that is not due is set aside."""
        if consumer not in self._waiters:
            self._runnable.pop(consumer, None)
            return False
        seconds = self._seconds_until_due(consumer)
        if seconds > 0 and consumer in self._runnable:
            del self._runnable[consumer]
            self._held_up[consumer] = None
            due = time.monotonic() + min(seconds, _RECHECK)
            if due < self._recheck_at:
                self._recheck_at = due
                self.thread.wake()
        return seconds == 0

    # Slots

    def _reserve(self, consumer: Consumer, claims: list[Claim], most: int, ending: Sequence[Job] = ()) -> int:
        """Under the lock. Returns how many slots it took, for a claim that the owner of `claims` must end.

        The claim may take over the slots of the jobs that are `ending` in the same write. The waiter is
        armed, so that what arrives from now on wakes the consumer again.
        """
        if not self._is_due(consumer):
            return 0
        free = consumer.free_slots() + len(ending)
        slots = min(free, most)
        # A job that settles alone may take long about it, and leaves the other slots to other cycles.
        leaves_others = slots < free and bool(ending) and ending[0].settles_alone
        if not leaves_others:
            self._runnable.pop(consumer, None)
        if slots <= 0:
            return 0
        claim = Claim(self._receiver, consumer, slots)
        claims.append(claim)
        self._unsettled.add(claim)
        consumer.occupy(claim)
        consumer.jobs.difference_update(ending[:slots])
        if not leaves_others:
            self._waiters[consumer].arm()
        return slots

    def _start_jobs(self, claim: Claim, *, free_soon: bool) -> bool:
        """Ends a claim, however its write went. Returns whether it got anything."""
        consumer = claim.consumer
        waiter = self._waiters.get(consumer)
        jobs = claim.finish()
        for job in jobs:
            job.hand_in = self._hand_in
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

    def _cycle(self, jobs: Sequence[Job], claims: list[Claim], *, free_soon: bool) -> bool:
        """Settles the jobs, and claims for their consumers. Returns whether it started a job.

        A shared cycle also claims for the other runnable consumers.
        """
        alone = jobs[0].settles_alone
        ending: dict[Consumer, list[Job]] = {}
        for job in jobs:
            ending.setdefault(job.consumer, []).append(job)
        room = 1 if alone else _CYCLE
        with self._lock:
            consumers = ending if alone else {**ending, **self._runnable}
            for consumer in consumers:
                if room and consumer.shares_cycles:
                    room -= self._reserve(consumer, claims, room, ending.get(consumer, ()))
        if alone:  # so that its log lines have its variables
            done = jobs[0].variables.copy().run(run_cycle, self._ledger, jobs, claims)
        else:
            done = run_cycle(self._ledger, jobs, claims)
        if not done:
            self._settle_one_by_one(jobs)
        started = False
        for claim in claims:
            started |= self._start_jobs(claim, free_soon=free_soon and not started)
        if done:
            self._unsettled.difference_update(jobs)
            for consumer, own_jobs in ending.items():
                consumer.jobs.difference_update(own_jobs)
                self._reconsider(consumer)
        return started

    def drop(self, *items: object) -> None:
        """After an error in the library's own work on these jobs and claims, such as a lack of memory.

        Their slots are freed and their holders given up, so the housekeeper returns their messages.
        """
        for item in items:
            if isinstance(item, _Join):
                self.drop(*item.claims)
            elif isinstance(item, Claim):
                self.drop(*item.jobs)
            if not isinstance(item, Job | Claim):
                continue
            item.close()
            consumer = item.consumer
            with self._lock:
                consumer.jobs.discard(item)
                consumer.claims.discard(item)
                self._unsettled.discard(item)
                if consumer in self._waiters:
                    self._waiters[consumer].disarm()
                self._reconsider(consumer)
        self.thread.wake()

    def _settle_one_by_one(self, jobs: Sequence[Job]) -> None:
        for job in jobs:
            job.consumer.jobs.add(job)  # the claim that had taken its slot over has failed
            job.settles_alone = True
            self._hand_in(job)

    def _shared_cycle(self, *, free_soon: bool) -> bool:
        most = _CYCLE if self._may_claim() else math.inf  # at a stop, no handler is kept waiting
        jobs: list[Job] = []
        claims: list[Claim] = []
        try:
            while self._ended and len(jobs) < most:
                jobs.append(self._ended.popleft())
            return bool(jobs) and self._cycle(jobs, claims, free_soon=free_soon)
        except BaseException:
            self.drop(*jobs, *claims)
            raise

    def _look(self, *, free_soon: bool) -> None:
        """Has the first runnable consumer that is due claim by itself."""
        claims: list[Claim] = []
        try:
            with self._lock:
                for consumer in list(self._runnable):
                    if self._reserve(consumer, claims, _CYCLE):
                        break
                else:
                    return
                waiter = self._waiters[consumer]
            self._try_to_claim(claims[0], waiter)
            self._start_jobs(claims[0], free_soon=free_soon)
        except BaseException:
            self.drop(*claims)
            raise

    def _try_to_claim(self, claim: Claim, waiter: _ConsumerWaiter) -> None:
        consumer = claim.consumer
        try:
            claim.take_after_a_look(waiter)
            waiter.failures = 0
        except GaveWay:
            consumer.rests_until = time.monotonic() + POLL
        except BaseException as error:
            waiter.failures += 1
            consumer.rests_until = time.monotonic() + rest_after(waiter.failures)
            if self._may_claim():
                log_failure(self._ledger, error, consumer.queue)

    # On the dispatcher's thread

    def _step(self) -> float | None:
        try:
            with self._sharing:
                self._shared_cycle(free_soon=False)
            if time.monotonic() >= self._recheck_at:
                self.recheck()
            if self._runnable:
                if self._ledger.locked_out:
                    return 0 if self._ended else POLL
                self._look(free_soon=False)
            if self._ended or self._runnable:
                return 0
            return self._recheck_at - time.monotonic() if self._may_claim() else None
        except BaseException as error:
            log_failure(self._ledger, error)
            return None if self._ledger.closed else POLL

    # On a worker's thread

    def _work(self, job: Job) -> None:
        if job.variables.run(job.run):
            self._settle_on_worker(job)

    def _settle_on_worker(self, job: Job) -> None:
        claims: list[Claim] = []
        started = False
        try:
            if job.settles_alone:
                started = self._cycle([job], claims, free_soon=True)
            else:
                self._ended.append(job)
                is_last = len(self._ended) >= len(job.consumer.jobs)
                if not (is_last and self._sharing.acquire(False)):
                    self.thread.try_start()
                    return
                try:
                    started = self._shared_cycle(free_soon=True)
                finally:
                    self._sharing.release()
        except BaseException:
            self.drop(*claims)  # and the pool drops the job
            raise
        if not started and self._runnable and not self._ledger.locked_out:
            self._look(free_soon=True)
        self.wake_if_needed()

    def _hand_in(self, job: Job) -> None:
        """From a thread that must not block."""
        if job.settles_alone:
            job.consumer.pool.submit(self._settle_on_worker, [job])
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
        join = _Join()
        consumer.joining_pool.submit(self._end_joined, [join])
        with self._lock:
            self._reserve(consumer, join.claims, _CYCLE)
        for claim in join.claims:
            claim.request.routine_only = True
            claim.take_in_passing(change)
        change.on_commit.append(join.committed)

    def _end_joined(self, join: _Join) -> None:
        if not join.committed.wait(_JOIN_PATIENCE):  # it is slow, has failed, or was interrupted
            self._ledger.store.await_write()
            for claim in join.claims:
                claim.keep_if_committed()
        for claim in join.claims:
            self._start_jobs(claim, free_soon=True)
        self.wake_if_needed()
