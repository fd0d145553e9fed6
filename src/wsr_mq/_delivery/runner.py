"""Steps a manager's jobs: each on a thread of its own, or all on the caller's."""

from __future__ import annotations

import contextlib
import math
import signal
import threading
import time
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Protocol

import attrs

from wsr_mq._delivery.gate import Gate
from wsr_mq._delivery.housekeeper import POLL
from wsr_mq._delivery.loop import GRACE, BorrowedLoop, Loop
from wsr_mq._delivery.receiver import Receiver
from wsr_mq._model.errors import IllegalStateError
from wsr_mq._model.log import log
from wsr_mq._model.message import error_info

_SUPERVISOR = ""  # the bell's topic for it; no queue has this name
_LONGEST_REST = 5  # seconds between tries while the store is down


@attrs.frozen
class Pace:
    """How whoever steps a job wants it to behave."""

    stopping: Callable[[], bool]
    go_on: Callable[[], bool]  # whether one step may go straight on to another message
    raises: Callable[[BaseException], bool]  # whether a handler's exception is passed on


class Job(Protocol):
    queue: str  # whose bell wakes it

    def step(self, pace: Pace) -> bool:
        """Does some work if there is any, and returns whether there was."""

    def next_wake(self) -> int | None:
        """After a step that found nothing: how long until there may be work, though nothing rings."""


class Runner:
    def __init__(
        self, receiver: Receiver, find_jobs: Callable[[], Iterable[tuple[Hashable, Callable[[], Job]]]]
    ) -> None:
        self.receiver = receiver
        self._ledger = receiver.ledger
        self._find_jobs = find_jobs
        self.reset()

    def reset(self) -> None:
        self.gate = Gate()
        self.loop = Loop()
        self._lock = threading.RLock()
        self._stop: threading.Event | None = None  # exists while started
        self._threads: list[threading.Thread] = []
        self._threaded: set[Hashable] = set()
        self._inline: dict[Hashable, Job] = {}
        self._stepping = False

    @property
    def started(self) -> bool:
        return self._stop is not None

    def start(self, loan: BorrowedLoop | None = None) -> None:
        """With `loan`, async handlers run on that loop from now on."""
        with self._lock:
            self._ledger.check_open()
            self._ledger.store.watch(self._ledger.bell.ring)
            if loan or not self._stop or self.loop.ended:
                old, self.loop.lent = self.loop.lent, loan
                if old:
                    old.end()
                    self._ledger.bell.ring_all()
            if not self._stop:
                self._stop, self._threaded = threading.Event(), set()
                self._spawn(_Supervisor(self), self._stop)
                self.spawn_jobs()

    def follow_loop(self) -> None:
        """Stops once the lent loop has ended, as async handlers would fail every message."""
        with self._lock:
            if self._stop and self.loop.ended:
                log("warning", "loop.ended", {"manager": self._ledger.name})
                self.stop(0)

    def refresh(self) -> None:
        """There may be new jobs."""
        self._ledger.bell.ring(_SUPERVISOR)

    def spawn_jobs(self) -> None:
        with self._lock:
            for key, make in self._find_jobs() if self._stop else ():
                if self._stop and key not in self._threaded:
                    self._threaded.add(key)
                    self._spawn(make(), self._stop)

    def _spawn(self, job: Job, stop: threading.Event) -> None:
        thread = threading.Thread(
            target=self._drive, args=(job, stop), name=f"wsr_mq {job.queue}", daemon=True
        )
        self._threads = [*filter(threading.Thread.is_alive, self._threads), thread]
        thread.start()

    def _drive(self, job: Job, stop: threading.Event) -> None:
        def stopping() -> bool:
            return stop.is_set() or self.loop.ended

        pace = Pace(stopping, lambda: not stopping(), lambda error: False)
        rung, failures = threading.Event(), 0
        with self._ledger.bell.subscribe(job.queue, rung.set):
            while True:
                rung.clear()
                if stop.is_set():
                    return
                try:
                    pause, failures = 0 if job.step(pace) else job.next_wake(), 0
                except Exception as error:
                    if not stop.is_set():
                        keys = {"manager": self._ledger.name, "queue": job.queue or None}
                        log("error", "store.failed", keys, error_info(error))
                    stop.wait(min(POLL * 2**failures, _LONGEST_REST))
                    failures = min(failures + 1, 10)
                    continue
                if pause != 0:
                    seconds = math.inf if pause is None else self._ledger.clock._real_seconds(pause)
                    rung.wait(min(seconds, POLL if job.queue == _SUPERVISOR else threading.TIMEOUT_MAX))

    def stop(self, timeout: float | None) -> None:
        with self._lock:
            if self._stop:
                self._stop.set()
                self._stop = None
                self._ledger.bell.ring_all()
            threads, lent = self._threads, self.loop.lent
        if lent:
            lent.end()
        if threading.current_thread() in threads or self.loop.is_current():
            return  # a handler cannot wait for handlers
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        for thread in threads:
            while thread.is_alive() and (left := deadline - time.monotonic()) > 0:
                if lent and lent.stalled:
                    if self.loop.holds_up(thread):
                        break
                    deadline = min(deadline, time.monotonic() + GRACE)
                thread.join(min(left, POLL))

    def run(self) -> None:
        """A second signal, while handlers finish, has its usual effect."""
        signalled: list[int] = []
        with contextlib.ExitStack() as handlers:
            if threading.current_thread() is threading.main_thread():
                for number in (signal.SIGINT, signal.SIGTERM):
                    usual = signal.signal(number, lambda number, _: signalled.append(number))
                    handlers.callback(signal.signal, number, signal.SIG_DFL if usual is None else usual)
            self.start()
            while self.started and not signalled:
                time.sleep(0.05)  # a signal handler must take no lock, so it cannot set an Event
        self.stop(None)

    def inline_jobs(self) -> list[Job]:
        if self.started:
            raise IllegalStateError(
                f"the manager {self._ledger.name!r} is running on threads: stop() it first",
                manager=self._ledger.name,
            )
        self.loop.lent = None  # the caller may be on it
        found = list(self._find_jobs())
        self._inline = {key: self._inline.get(key) or make() for key, make in found}
        return list(self._inline.values())

    def step_inline(self, pace: Pace) -> bool:
        """One round of all jobs."""
        if self._stepping:  # called from one of this manager's own handlers
            return False
        self._stepping = True
        try:
            busy = self.receiver.housekeeper.step()
            return any([job.step(pace) for job in self.inline_jobs()]) or busy  # noqa: C419
        finally:
            self._stepping = False

    def pauses(self) -> list[int]:
        """After a round that did nothing: how long until each thing that is to come."""
        wake = self.receiver.housekeeper.wake
        pauses = [job.next_wake() for job in self._inline.values()]
        return [
            pause for pause in [*pauses, wake and wake - self._ledger.clock._time()] if pause and pause > 0
        ]


class _Supervisor:
    """The housekeeper as a job. It also starts the jobs of new listeners, peers and transfer queues."""

    queue = _SUPERVISOR

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._housekeeper = runner.receiver.housekeeper

    def step(self, pace: Pace) -> bool:
        self._runner.follow_loop()
        busy = self._housekeeper.step()
        self._runner.spawn_jobs()
        return busy

    def next_wake(self) -> int | None:
        wake = self._housekeeper.wake
        return max(0, wake - self._runner.receiver.ledger.clock._time()) if wake else None


def run_until_idle(runners: Sequence[Runner], advance: bool, raise_errors: bool, max_steps: int) -> None:
    steps = 0

    def go_on() -> bool:
        nonlocal steps
        steps += 1
        return steps % 100 != 0 and steps < max_steps  # now and then the other jobs get a turn

    pace = Pace(lambda: False, go_on, lambda error: raise_errors or isinstance(error, KeyboardInterrupt))
    clocks = dict.fromkeys(runner.receiver.ledger.clock for runner in runners)
    for clock in clocks if advance else ():
        clock._skip(0)
    while True:
        if not any([runner.step_inline(pace) for runner in runners]):  # noqa: C419
            pauses = [pause for runner in runners for pause in runner.pauses()]
            if not (advance and pauses):
                return
            for clock in clocks:
                clock._skip(min(pauses))
        elif (steps := steps + 1) > max_steps:
            raise IllegalStateError(
                f"still busy after max_steps={max_steps}: raise it, or look for a message that is retried "
                "without end (no dead queue, a peer that stays down) or a handler that feeds its own queue",
                error_code="not_idle",
            )
