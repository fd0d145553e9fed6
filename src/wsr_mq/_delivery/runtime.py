"""A manager in the background: starting, stopping, and the two threads that keep time beside the dispatcher.

    dispatcher     runs cycles
    housekeeper    polls the store, sends for schedules, and lists this process's listeners there
    timer          enforces time limits

The timer never touches the store. A handler that is past its limit may be holding the write lock, and the
other two would be waiting for it. None of the three runs the application's code. That is for the workers,
which are made on demand, and for the event loop.

The other threads are made when they are first needed. Each thread's name begins with `wsr_mq`.

    worker                   runs a plain handler, or a request to a peer
    settler                  does the blocking work of async deliveries: see `listener`
    loop                     runs async handlers, unless the application has lent its loop
    settlements              writes what is owed: see `owed`
    unfinished               watches transactions that handlers left open: see `_ledger/acknowledgement.py`
    send, receive, poller    serve asyncio's calls: see `aio/_bridge.py`
    watch or heartbeat       the store's, for hints and leases
"""

from __future__ import annotations

import contextlib
import math
import threading
import time
from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar, cast

from wsr_mq._delivery import delivery as deliveries
from wsr_mq._delivery.cycle import Claim, Consumer, Job
from wsr_mq._delivery.delivery import Delivery
from wsr_mq._delivery.dispatcher import Dispatcher, log_failure, rest_after
from wsr_mq._delivery.housekeeper import POLL
from wsr_mq._delivery.listener import Listener, ListenerOptions
from wsr_mq._delivery.loop import BorrowedLoop, Loop, loop_ended
from wsr_mq._delivery.receiver import Receiver
from wsr_mq._ledger import workers
from wsr_mq._ledger.schedules import Schedule
from wsr_mq._model.errors import HandlerTimeout, JMSException
from wsr_mq._model.log import log
from wsr_mq._model.message import ErrorInfo
from wsr_mq._threads import Background, Pool

CLEAN_UP = 2.0  # seconds that a shutdown waits where it cannot wait for ever
_QUIET_STOP = 0.1  # seconds that a stop waits before it logs what for
_LAST_COMMITS = 1.0  # seconds
_TOLD = 50  # deliveries of which a shutdown logs the wait, and takes the stack


class Closable(Protocol):
    def close(self) -> None: ...


C = TypeVar("C", bound=Closable)


class Runtime:
    def __init__(self, receiver: Receiver, find_agents: Callable[[Runtime], Sequence[Consumer]]) -> None:
        self.receiver = receiver
        self.ledger = receiver.ledger
        self.listeners: list[Listener] = []
        self.schedules: dict[str, Schedule] = {}
        self._find_agents = find_agents
        self.reset()
        self.ledger.clock._on_jump(self._look_again)

    def reset(self) -> None:
        """In a forked child, all that belonged to the parent's threads is left behind."""
        self.started = False  # a plain flag, which a signal handler can clear
        self.stops = 0
        self.stops_before_start = 0
        self.stepping = False  # under `run_until_idle`
        self._bridge: Closable | None = None
        self._bridge_closed = False
        self.loop = Loop()
        self.workers = Pool("worker", self.on_pool_failure)
        self.dispatcher = Dispatcher(self.receiver, self._may_claim)
        self.listeners = [Listener(self, old.options, old.number) for old in self.listeners]
        self._housekeeper = Background("housekeeper", self._keep_house)
        self._timer = Background("timer", self._keep_time)
        self.receiver.housekeeper.pollers.append(self._housekeeper)
        self._failures = 0  # of the housekeeper, in a row
        self._rests_until = 0.0
        self._published: list[workers.Started] = []
        self._publishing = threading.RLock()
        self._closing = False
        self._lock = threading.RLock()

    def log_failure(self, error: BaseException) -> None:
        log_failure(self.ledger, error)

    def on_pool_failure(self, error: BaseException, item: object) -> None:
        self.dispatcher.drop(item)
        self.log_failure(error)

    def _may_claim(self) -> bool:
        return self.started and not self.loop.ended

    def bridge(self, make: Callable[[Receiver], C]) -> C:
        """What `wsr_mq.aio` keeps for this manager in this process. It is closed before the store."""
        if self._bridge is None:
            with self._lock:
                if self._bridge is None:
                    self._bridge = make(self.receiver)
                    if self._bridge_closed:
                        self._bridge.close()
        return cast(C, self._bridge)

    def close_bridge(self) -> None:
        self._bridge_closed = True
        if self._bridge:
            self._bridge.close()

    def consumers(self) -> list[Consumer]:
        with self._lock:
            return [*self.listeners, *self._find_agents(self)]

    def _enrol(self) -> None:
        with self._lock:
            self.dispatcher.enrol(self.consumers() if self.started else ())
            if self.loop.borrowed and not self.started and self.dispatcher.idle:
                self.loop.borrowed.end()

    # Starting

    def listen(self, options: ListenerOptions) -> None:
        with self._lock:
            self.listeners.append(Listener(self, options, len(self.listeners)))
        if self.started:
            self._enrol()
            self._timer.wake()
            self._try_to_publish()

    def refresh(self) -> None:
        """There may be new transfer queues or links."""
        self.receiver.housekeeper.hurry()
        self._look_again()

    def _look_again(self) -> None:
        """After a jump of the clock this is enough, as the housekeeper knows which queues that affects."""
        self.receiver.housekeeper.poll_soon()
        self.dispatcher.recheck()
        self._housekeeper.wake()
        self._timer.wake()

    def links_changed(self) -> None:
        self._enrol()
        self.refresh()

    def start(self, borrowed: BorrowedLoop | None = None) -> None:
        """With `borrowed`, async handlers run on that loop from now on."""
        self.ledger.check_open()
        self.ledger.store.watch(self.ledger.waiters.notify)
        with self._lock:
            if borrowed or not self._may_claim():
                old, self.loop.borrowed = self.loop.borrowed, borrowed
                if old:
                    old.end()
            self.stops_before_start = self.stops
            self.started = True
            self.receiver.housekeeper.hurry()
            try:
                for thread in (self._timer, self._housekeeper, self.dispatcher.thread):
                    thread.start()
            except RuntimeError:
                self.started = False
                raise
            self._enrol()
            self.dispatcher.recheck()
        self._try_to_publish()

    # The housekeeper's thread

    def _keep_house(self) -> float | None:
        if self.ledger.closed or self._closing:
            return None
        started, housekeeper = self.started, self.receiver.housekeeper
        if started and time.monotonic() < self._rests_until:
            return self._rests_until - time.monotonic()
        last = not started and self.dispatcher.idle
        try:
            if started:
                housekeeper.poll()
            self._enrol()
            if self.ledger.locked_out:
                return POLL
            if started:
                self.tick_schedules()
            self._try_to_publish()
            self._failures = 0
            if last:
                return None
            return min(housekeeper.seconds_to_next_poll(), self._seconds_to_next_tick()) if started else POLL
        except BaseException as error:
            if not self.started:
                return None
            self.log_failure(error)
            self._failures += 1
            self._rests_until = time.monotonic() + rest_after(self._failures)
            return 0

    def tick_schedules(self) -> bool:
        """Returns whether any sent."""
        sent = False
        for schedule in list(self.schedules.values()):
            sent |= schedule.tick_if_due()
        return sent

    def until_ticks(self) -> list[int]:
        """How long until each schedule's next tick, but for those whose send was refused."""
        durations = [schedule.until_next() for schedule in list(self.schedules.values())]
        return [duration for duration in durations if duration is not None]

    def _seconds_to_next_tick(self) -> float:
        return min(map(self.ledger.clock._real_seconds, self.until_ticks()), default=math.inf)

    def _try_to_publish(self) -> None:
        # The wait is bounded, as the caller may be an enlisted function that holds up another's write.
        if self._closing or not self._publishing.acquire(timeout=1):
            return
        try:
            listeners = [
                workers.Started(listener.number, listener.queue, listener.concurrency, listener.stalled)
                for listener in self.listeners
                if self.started or listener.jobs
            ]
            with contextlib.suppress(JMSException):  # the next poll tries again
                if listeners != self._published:
                    workers.publish(self.ledger, listeners)
                    self._published = listeners
        finally:
            self._publishing.release()

    # The timer's thread

    def _keep_time(self) -> float | None:
        sleep = POLL
        try:
            with self._lock:
                if self.started and self.loop.ended:  # async handlers would fail every message
                    log("warning", "loop.ended", {"manager": self.ledger.name})
                    self.begin_stop()
            self.loop.end_those_on_closed_loops()
            for listener in list(self.listeners):
                sleep = min(sleep, self._watch(listener))
            for pool in self._pools():
                pool.wake_one()  # in case a thread could not be started
            self.dispatcher.wake_if_needed()
        except BaseException as error:
            self.log_failure(error)
        if self.started or not (self.dispatcher.idle or self.ledger.closed):
            return sleep
        for pool in self._pools():
            pool.dismiss()
        return None

    def _pools(self) -> set[Pool]:
        return {self.workers, *(listener.pool for listener in list(self.listeners))}

    def _watch(self, listener: Listener) -> float:
        """Returns how many real seconds may pass before the next look."""
        limit = listener.options.time_limit
        if limit is None:
            _log_slow(listener)
            return math.inf
        left = limit
        for delivery in list(listener.running):
            if not delivery.is_late():
                left = limit - delivery.elapsed()
                break
            delivery.abandon("failed", delivery.timeout())
        return max(self.ledger.clock._real_seconds(left + 1), 0.005)

    # Stopping

    def begin_stop(self) -> None:
        """Nothing more is claimed. It takes no lock, so a signal handler may call it."""
        self.stops += 1
        self.started = False
        for thread in (self._housekeeper, self._timer, self.dispatcher.thread):
            thread.wake()

    def may_wait(self) -> bool:
        """A handler cannot wait for handlers, nor for another manager's, which may be waiting for it."""
        delivery = deliveries.current.get()
        return delivery is None or delivery.closed

    def begin_close(self) -> None:
        self._closing = True
        self.begin_stop()

    def close(self) -> None:
        self.begin_close()
        self.wait(None)
        # What is left on a loop could not be waited for.
        cut_short = [delivery for delivery in list(self.loop.deliveries) if not delivery.acknowledged]
        for delivery in cut_short:
            delivery.abandon("failed", loop_ended())
        _wait_until(lambda: set(cut_short).isdisjoint(self.dispatcher.unsettled()), CLEAN_UP)
        if self.loop.borrowed:
            self.loop.borrowed.end()
        self.loop.close()

    def wait(self, timeout: float | None) -> None:
        """After `begin_stop`, until all that was claimed has been settled."""
        self._enrol()
        began = time.monotonic()
        deadline = math.inf if timeout is None else began + timeout
        logged = False
        while True:
            waited = time.monotonic() - began
            blocked = self.loop.blocked()
            awaited = [job for job in self.dispatcher.unsettled() if self._can_wait_for(job, waited, blocked)]
            if not awaited or self.started:
                break
            if waited > _QUIET_STOP and not logged:
                logged = True
                for job in awaited[:_TOLD]:
                    if isinstance(job, Delivery) and job.began is not None and not job.ended:
                        job.log("warning", "listener.stopping")
            if time.monotonic() >= deadline:
                return
            time.sleep(min(0.001 + waited / 20, 0.05))
        if self.dispatcher.idle and not self.started:
            self._enrol()
            self._timer.wake()
            self._housekeeper.wake()
            # Its last write may wait for a lock that an abandoned handler holds.
            self._housekeeper.join(min(_LAST_COMMITS, deadline - time.monotonic()))

    def _can_wait_for(self, job: Job | Claim, waited: float, blocked_loop: object) -> bool:
        if blocked_loop:
            if isinstance(job, Delivery) and job.loop is blocked_loop and not job.ended:
                return False
            if waited > CLEAN_UP:  # a plain handler may need the loop too
                return False
        if self._closing and isinstance(job, Delivery) and job.acknowledged and not job.ended:
            return (
                waited < _LAST_COMMITS
            )  # only its own transaction decides, and needs nothing of the manager
        return True

    def end_grace(self, grace: float) -> None:
        """Returns the messages of the jobs that still run to their queues."""
        text = f"it ran past the grace of {grace:g} s at shutdown: make it quicker, or raise the grace"
        running = [job for job in self.dispatcher.unsettled() if isinstance(job, Job) and not job.settlement]
        with self.dispatcher.one_cycle():  # so that all are safe in the store before any is logged
            for count, job in enumerate(running):
                job.abandon(
                    "stopped", HandlerTimeout(text, queue=job.consumer.queue), with_stack=count < _TOLD
                )

    def has_abandoned(self) -> bool:
        return any(listener.abandoned for listener in self.listeners)

    def is_cleaned_up(self) -> bool:
        return self.dispatcher.idle and not self.loop.deliveries

    def give_up(self) -> None:
        """Nobody is to wait for what is still unsettled, as the store cannot be written."""
        self.dispatcher.forget_unsettled()

    def before_exit(self, seconds: float) -> None:
        """The interpreter is ending without a close. A handler that has only just begun gets a moment."""

        def settled() -> bool:
            for job in self.dispatcher.unsettled():
                if isinstance(job, Delivery):
                    job.take_back_if_unseen()
            self.loop.end_those_on_closed_loops()
            self.dispatcher.settle_ended()  # no thread can be started any more
            return self.dispatcher.idle

        _wait_until(settled, seconds)
        self.close_bridge()
        self.receiver.owed.write_now()


def _log_slow(listener: Listener) -> None:
    for delivery in list(listener.running):
        elapsed = delivery.elapsed()
        if elapsed < deliveries.SLOW:
            return
        if elapsed >= delivery.slow_after:
            while delivery.slow_after <= elapsed:
                delivery.slow_after *= 2
            text = "the handler is still running: if it hangs, give its listener a time_limit"
            delivery.log("warning", "delivery.slow", ErrorInfo("SlowDelivery", text, delivery.stack()))


def _wait_until(condition: Callable[[], bool], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.002)
