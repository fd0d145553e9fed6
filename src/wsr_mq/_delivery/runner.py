"""Runs a manager's jobs, each on a thread of its own.

One more thread supervises them from a start until the last has ended: it starts those that are missing,
enforces time limits, and keeps the list of started listeners in the store. It runs no user's function.
"""

from __future__ import annotations

import contextlib
import math
import threading
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial

import attrs

from wsr_mq._delivery import signals
from wsr_mq._delivery.housekeeper import POLL, Housekeeper
from wsr_mq._delivery.jobs import FindJobs, Job, Pace
from wsr_mq._delivery.listener import Listener
from wsr_mq._delivery.loop import GRACE, BorrowedLoop, Loop
from wsr_mq._delivery.receiver import Receiver
from wsr_mq._delivery.worker import Worker
from wsr_mq._ledger import workers
from wsr_mq._ledger.bell import Waiter
from wsr_mq._model.clock import SECOND
from wsr_mq._model.errors import JMSException
from wsr_mq._model.log import log
from wsr_mq._model.message import error_info

_SUPERVISOR, _HOUSEKEEPER = "\0", ""  # the bell's topics for them; no queue has such a name
_LONGEST_REST = 5  # seconds between tries while the store is down
_QUIET_STOP = 0.1  # seconds that a stop waits before it logs what for
_LAST_COMMIT = 0.5  # seconds past a grace for a thread that is in the store, and not in a handler


@attrs.define(eq=False)
class _Thread:
    job: Job
    thread: threading.Thread = attrs.field(init=False)
    over: bool = False  # it has ended, or nobody is to wait for it any more


@attrs.define(eq=False)
class _Run:
    """From one start to its stop."""

    supervisor: threading.Thread = attrs.field(init=False)
    threads: dict[Hashable, _Thread] = attrs.Factory(dict)
    stopping: bool = False  # a plain flag, which a signal handler can set
    stopped: threading.Event = attrs.Factory(threading.Event)  # follows it


class Runner:
    def __init__(self, receiver: Receiver, find_jobs: FindJobs) -> None:
        self.receiver = receiver
        self.listeners: list[Listener] = []
        self._ledger = receiver.ledger
        self._find_jobs = find_jobs
        self.reset()

    def reset(self) -> None:
        self.loop = Loop()
        self.inline: dict[Hashable, Job] = {}  # the jobs of run_until_idle
        self.stepping = False
        self._lock = threading.RLock()
        self._publishing = threading.RLock()
        self._published: list[workers.Started] = []
        self._closing = False
        self._runs: list[_Run] = []  # all but the last are stopping
        for listener in self.listeners:
            listener.abandoned.clear()

    @property
    def started(self) -> bool:
        return any(not run.stopping for run in self._runs)

    def listen(self, listener: Listener) -> None:
        self.listeners.append(listener)
        self.refresh()
        with contextlib.suppress(JMSException):  # the supervisor tries again
            self._publish()

    def jobs(self) -> Iterator[tuple[Hashable, Callable[[], Job]]]:
        for number, listener in enumerate(self.listeners):
            for worker in range(listener.concurrency):
                yield (number, worker), partial(Worker, self.receiver, self.loop, listener, number)
        yield from self._find_jobs()

    def refresh(self) -> None:
        """There may be new jobs."""
        self.receiver.housekeeper.hurry()
        self._ledger.bell.ring(_HOUSEKEEPER)
        self._ledger.bell.ring(_SUPERVISOR)

    def start(self, borrowed: BorrowedLoop | None = None) -> None:
        """With `borrowed`, async handlers run on that loop from now on."""
        self._ledger.check_open()
        self._ledger.store.watch(self._ledger.bell.ring)
        with self._lock:
            if borrowed or not self.started or self.loop.ended:
                old, self.loop.lent = self.loop.lent, borrowed
                if old:
                    old.end()
                    self._ledger.bell.ring_all()
            if not self.started:
                run = _Run()
                run.supervisor = _start_thread("supervisor", self._supervise, run)
                self._runs = [*(old for old in self._runs if old.supervisor.is_alive()), run]
                self._spawn(run)
        with contextlib.suppress(JMSException):  # the supervisor tries again
            self._publish()

    def _spawn(self, run: _Run) -> None:
        housekeeping: Callable[[], Job] = partial(
            _Housekeeping, self.receiver.housekeeper, self._ledger.bell.ring
        )
        with self._lock:
            for key, make in [(_HOUSEKEEPER, housekeeping), *self.jobs()]:
                if not run.stopping and (key not in run.threads or run.threads[key].over):
                    new = _Thread(make())
                    try:
                        new.thread = _start_thread(new.job.queue, self._drive, run, new)
                    except RuntimeError as error:  # out of threads: the supervisor tries again
                        return self._log(error, new.job.queue)
                    run.threads = {**run.threads, key: new}
        return None

    def _drive(self, run: _Run, own: _Thread) -> None:
        def stopping() -> bool:
            return run.stopping or own.over or self.loop.ended

        job, pace = own.job, Pace(stopping, lambda: not stopping(), lambda error: False, run.stopped.wait)
        rung, failures = Waiter(), 0
        longest = POLL if job.queue == _HOUSEKEEPER else threading.TIMEOUT_MAX
        try:
            with self._ledger.bell.subscribe(job.queue, rung.ring):
                while True:
                    rung.clear()
                    if run.stopping or own.over:
                        return
                    try:
                        if not job.step(pace) and (wake := job.next_wake()) != 0:
                            seconds = longest if wake is None else self._ledger.clock._real_seconds(wake)
                            job.idle(pace, rung, min(seconds, longest))
                        failures = 0
                    except BaseException as error:
                        if not run.stopping:
                            self._log(error, job.queue)
                        run.stopped.wait(min(POLL * 2**failures, _LONGEST_REST))
                        failures = min(failures + 1, 10)
        finally:
            own.over = True
            self._ledger.bell.ring(_SUPERVISOR)

    def _log(self, error: BaseException, queue: str = "") -> None:
        event = "store.failed" if issubclass(type(error), JMSException) else "worker.failed"
        log("error", event, {"manager": self._ledger.name, "queue": queue or None}, error_info(error))

    def _supervise(self, run: _Run) -> None:
        rung = Waiter()
        with self._ledger.bell.subscribe(_SUPERVISOR, rung.ring):
            while not self._ledger.closed:
                rung.clear()
                last, sleep = run.stopping and all(own.over for own in run.threads.values()), POLL
                try:
                    if self.loop.ended and not run.stopping:  # async handlers would fail every message
                        log("warning", "loop.ended", {"manager": self._ledger.name})
                        run.stopping = True
                    if run.stopping and not run.stopped.is_set():
                        self._announce_stop(run)
                    sleep = min([POLL, *map(self._enforce_limit, run.threads.values())])
                    self._spawn(run)
                    with contextlib.suppress(JMSException):  # the housekeeper logs a store that is down
                        if self._ledger.locked_out:
                            last = False  # later, as a close would have to wait for this write
                        else:
                            self._publish()
                except BaseException as error:
                    self._log(error)
                if last:
                    return
                rung.wait(sleep)

    def _enforce_limit(self, own: _Thread) -> float:
        """Returns how many real seconds may pass before the next look."""
        if own.over or not isinstance(own.job, Worker) or (left := own.job.time_left()) is None:
            return math.inf
        if left < 0 and own.job.abandon():
            own.over = True
            self._ledger.bell.ring(own.job.queue)  # its handler may have ended already
            self._ledger.bell.ring(_SUPERVISOR)
        return max(self._ledger.clock._real_seconds(left + 1), 0.005)

    def _publish(self) -> None:
        # The wait is bounded, as the caller may be an enlisted function that holds up another's write.
        if self._closing or not self._runs or not self._publishing.acquire(timeout=1):
            return
        try:
            jobs = [own.job for run in self._runs for own in run.threads.values() if not own.over]
            busy = {job.number for job in jobs if isinstance(job, Worker)}
            listeners = [
                workers.Started(number, listener.queue, listener.concurrency, listener.stalled)
                for number, listener in enumerate(self.listeners)
                if self.started or number in busy
            ]
            if listeners != self._published:
                workers.publish(self._ledger, listeners)
                self._published = listeners
        finally:
            self._publishing.release()

    def _announce_stop(self, run: _Run) -> None:
        with self._lock:  # no thread is being started
            run.stopped.set()
            if self.loop.lent and not self.started:
                self.loop.lent.end()
        self._ledger.bell.ring_all()

    def stop(self, timeout: float | None, *, closing: bool = False) -> None:
        self._closing |= closing
        for run in self._runs:
            run.stopping = True
        # A close must wait if it can at all, or the handlers' commits would find the store gone.
        if not signals.interrupts("wsr_mq._store" if closing else "wsr_mq."):
            self.wind_down(timeout)

    def wind_down(self, timeout: float | None) -> None:
        """A stop that takes locks and waits, so not for a signal handler."""
        runs = self._runs
        for run in runs:
            run.stopping = True
            self._announce_stop(run)
        threads = [own for run in runs for own in run.threads.values()]
        current = threading.current_thread()
        if self.loop.is_current() or any(own.thread is current for own in threads):
            return  # a handler cannot wait for handlers
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        if self._wait_for(threads, deadline):
            for run in runs:
                if run.supervisor is not current:
                    # Its last write may wait for a lock that an abandoned handler holds.
                    run.supervisor.join(max(0, min(1, deadline - time.monotonic())))

    def _wait_for(self, threads: Sequence[_Thread], deadline: float) -> bool:
        """Returns whether they are all over."""
        lent, quiet_until = self.loop.lent, time.monotonic() + _QUIET_STOP
        began = time.monotonic()
        for own in threads:
            while not own.over and (left := deadline - time.monotonic()) > 0:
                if lent and lent.stalled:
                    if self.loop.holds_up(own.thread):
                        break
                    deadline = min(deadline, time.monotonic() + GRACE)
                delivery = own.job.delivery if isinstance(own.job, Worker) else None
                if self._closing and delivery and delivery.acknowledged and time.monotonic() > began + 1:
                    break  # only its own transaction decides, and needs nothing of the manager
                if time.monotonic() > quiet_until:
                    quiet_until = math.inf
                    self._log_handlers(threads)
                own.thread.join(min(left, _QUIET_STOP / 2))
        return all(own.over for own in threads)

    def _log_handlers(self, threads: Sequence[_Thread]) -> None:
        for own in threads:
            if not own.over and isinstance(own.job, Worker) and (delivery := own.job.delivery):
                keys = {**delivery.context._log_keys(), "seconds": round(delivery.elapsed() / SECOND, 1)}
                log("warning", "listener.stopping", keys)

    def give_up(self, grace: float) -> None:
        """After a stop that timed out: fails the handlers that still run, and waits for no thread again."""
        deadline = time.monotonic() + _LAST_COMMIT
        for own in [own for run in self._runs for own in run.threads.values()]:
            while not own.over and not (isinstance(own.job, Worker) and own.job.abandon(grace)):
                if time.monotonic() > deadline:
                    break
                own.thread.join(0.01)
            own.over = True
        self.wind_down(_LAST_COMMIT)


def _start_thread(name: str, target: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=target, args=arguments, name=f"wsr_mq {name}", daemon=True)
    thread.start()
    return thread


class _Housekeeping:
    """The housekeeper as a job. The transfer queues that it finds may need threads."""

    queue = _HOUSEKEEPER

    def __init__(self, housekeeper: Housekeeper, ring: Callable[[str], None]) -> None:
        self._housekeeper = housekeeper
        self._ring = ring
        self.next_wake = housekeeper.next_wake

    def step(self, pace: Pace) -> bool:
        known = self._housekeeper.transfer_queues
        busy = self._housekeeper.step_sparingly()
        if self._housekeeper.transfer_queues != known:
            self._ring(_SUPERVISOR)
        return busy

    def idle(self, pace: Pace, rung: Waiter, seconds: float) -> None:
        rung.wait(seconds)


def run(runners: Sequence[Runner], grace: float | None) -> None:
    """A second signal, while handlers finish, has its usual effect."""
    with signals.caught() as signalled:
        for runner in runners:
            runner.start()
        while not signalled and runners[0].started:
            time.sleep(0.05)
    deadline = time.monotonic() + (grace or 0)
    for runner in runners:
        runner.wind_down(0)
    for runner in runners:
        runner.wind_down(None if grace is None else max(0, deadline - time.monotonic()))
    for runner in runners if grace is not None else ():
        runner.give_up(grace or 0)
