"""The two kinds of thread that a manager runs. Both are made on demand, and end when they are not needed.

Nothing here knows about messages. No lock is held while a task or a step runs.
"""

from __future__ import annotations

import contextlib
import math
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

T = TypeVar("T")


class Wakeup:
    """Like a `threading.Event` that one thread waits for, at a small part of the cost.

    Setting it is one step, which an interrupt cannot split and a signal handler may take.
    """

    def __init__(self) -> None:
        self._unset = threading.Lock()
        self._unset.acquire()

    def set(self) -> None:
        try:  # noqa: SIM105
            self._unset.release()
        except RuntimeError:  # it was set already
            pass

    def clear(self) -> bool:
        """Returns whether it was set."""
        return self._unset.acquire(False)

    def wait(self, seconds: float) -> bool:
        """Returns whether it was set, and clears it."""
        return self._unset.acquire(timeout=min(max(seconds, 0), threading.TIMEOUT_MAX))


def _start_thread(name: str, target: Callable[..., None], *arguments: object) -> threading.Thread:
    if sys.is_finalizing():  # the thread would never run, and start() would wait for it
        raise RuntimeError("the interpreter is shutting down")
    thread = threading.Thread(target=target, args=arguments, name=f"wsr_mq {name}", daemon=True)
    thread.start()
    return thread


class Background:
    """A thread that repeats a step, which returns the seconds to sleep, or None to end the thread."""

    def __init__(self, name: str, step: Callable[[], float | None]) -> None:
        self._name = name
        self._step = step
        self._wakeup = Wakeup()
        self._thread: threading.Thread | None = None
        self._lock = threading.RLock()

    def start(self) -> None:
        """Has the step run again soon. Raises RuntimeError if that needs a thread, and none can be had."""
        self._wakeup.set()
        if self._thread is None:
            with self._lock:
                if self._thread is None:
                    self._thread = _start_thread(self._name, self._run)

    def try_start(self) -> None:
        with contextlib.suppress(RuntimeError):
            self.start()

    def wake(self) -> None:
        """Cuts the thread's sleep short, if there is a thread. It takes no lock."""
        self._wakeup.set()

    def join(self, seconds: float) -> None:
        thread = self._thread
        if thread and thread is not threading.current_thread():
            thread.join(max(seconds, 0))

    def _run(self) -> None:
        try:
            while True:
                self._wakeup.clear()
                seconds = self._step()
                if seconds is None:
                    if self._may_end():
                        return
                elif seconds > 0:
                    self._wakeup.wait(seconds)
        except BaseException:
            self._thread = None
            raise

    def _may_end(self) -> bool:
        with self._lock:
            # In this order, a start() that came during the step is either seen here, or makes a new thread.
            self._thread = None
            if self._wakeup.clear():
                self._thread = threading.current_thread()
            return self._thread is None


class Pool:
    """Runs tasks, each as soon as there is a thread for it.

    Waking a thread costs more than a short task. So a submit wakes only one, and each thread wakes one more
    when it takes a task and sees another waiting. If tasks block, that chain gives each of them a thread. If
    they are short, the first thread has done them all before the second gets to run.

    It is always the thread that became idle last that is woken, and it stays on the list until it runs.
    Waking it again does nothing, so there is no count for an interrupt to put out of step.
    """

    def __init__(
        self,
        name: str,
        on_failure: Callable[[BaseException, object], None],
        limit: float = math.inf,
        linger: float = 1,
    ) -> None:
        self._name = name
        self._on_failure = on_failure  # with the item whose task raised, or None if no thread could be had
        self._limit = limit
        self._linger = linger  # seconds that a thread stays idle before it ends
        self._tasks: deque[tuple[Callable[[Any], object], Any]] = deque()
        self._idle: dict[Wakeup, None] = {}
        self._threads: set[int] = set()  # those that count towards the limit
        self._dismissals = 0
        self._lock = threading.RLock()

    def submit(self, function: Callable[[T], object], items: Iterable[T], *, free_soon: bool = False) -> None:
        """Makes a task of calling `function` with each item.

        `free_soon` says that the caller's task is ending. If its thread is one of ours, it takes the first.
        """
        for item in items:
            self._tasks.append((function, item))
        if not (free_soon and threading.get_ident() in self._threads):
            self.wake_one()

    def wake_one(self) -> None:
        """Finds a thread for a waiting task, if there is one. After a failure, it is how to try again."""
        try:
            with self._lock:
                if not self._tasks:
                    return
                if self._idle:
                    next(reversed(self._idle)).set()
                elif len(self._threads) < self._limit:
                    self._add_thread()
        except RuntimeError as error:
            self._on_failure(error, None)

    def _add_thread(self) -> None:
        wakeup = Wakeup()
        wakeup.set()
        thread = _start_thread(self._name, self._serve, wakeup, self._dismissals)
        self._threads.add(thread.ident or 0)
        self._idle[wakeup] = None

    def disown(self, thread: int) -> None:
        """That thread is stuck in its task. It no longer counts, and it ends if the task ever does."""
        self._threads.discard(thread)

    def dismiss(self) -> None:
        """Has each present thread end as soon as it is idle."""
        with self._lock:
            self._dismissals += 1
            for wakeup in self._idle:
                wakeup.set()

    def _serve(self, wakeup: Wakeup, dismissals: int) -> None:
        me = threading.get_ident()
        while True:
            woken = wakeup.wait(self._linger)
            with self._lock:
                self._idle.pop(wakeup, None)
                self._threads.add(me)
                if not self._tasks and (not woken or dismissals != self._dismissals):
                    self._threads.discard(me)
                    return
            while me in self._threads:
                try:
                    function, item = self._tasks.popleft()
                except IndexError:
                    break
                try:
                    if self._tasks:
                        self.wake_one()
                    function(item)
                except BaseException as error:
                    self._on_failure(error, item)
                del function, item
            if me not in self._threads:
                self.wake_one()
                return
            with self._lock:
                self._idle[wakeup] = None
                if self._tasks or dismissals != self._dismissals:
                    wakeup.set()
