"""What the life of a process does to its managers: signals, the grace of a shutdown, forks and the exit."""

from __future__ import annotations

import atexit
import contextlib
import os
import signal
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from wsr_mq._delivery.runtime import CLEAN_UP, Runtime
from wsr_mq._model.errors import Guard, in_call
from wsr_mq._model.forks import Stage, on_fork
from wsr_mq._store.contract import LOCK_WAIT

_EXIT_DEADLINE = 2.7  # seconds from the end of a grace, for a command
_EXIT_WAIT = 1.0  # seconds that an exit without close() waits for what has been claimed

_open: weakref.WeakSet[Runtime] = weakref.WeakSet()
_lock = threading.RLock()


def follow(runtime: Runtime) -> None:
    """Has forks and the exit see to this manager."""
    with _lock:
        _open.add(runtime)


# Running until a signal

# SIGBREAK is Ctrl-Break, on Windows.
_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGBREAK") if hasattr(signal, name)]
_usual: dict[signal.Signals, Any] = {}  # the handlers from before `signals_caught`, while it lasts
_masks: dict[int, Any] = {}  # by thread, during a fork


def run(runtimes: Sequence[Runtime], grace: float | None, on_overrun: Callable[[], None] | None) -> None:
    """A second signal, while handlers finish, has its usual effect.

    `on_overrun` is called when the grace ends, if something still runs then.
    """
    outer = in_call.get()
    try:
        with signals_caught() as signalled:
            for runtime in runtimes:
                runtime.start()
            in_call.set("asleep")
            while not signalled and runtimes[0].started:
                time.sleep(0.05)
        _shut_down(runtimes, grace, on_overrun)
    finally:
        in_call.set(outer)


def _shut_down(
    runtimes: Sequence[Runtime], grace: float | None, on_overrun: Callable[[], None] | None
) -> None:
    for runtime in runtimes:
        runtime.begin_stop()
    if grace is None:
        for runtime in runtimes:
            runtime.wait(None)
        return
    deadline = time.monotonic() + grace
    for runtime in runtimes:
        runtime.wait(max(0, deadline - time.monotonic()))
    overrun = [runtime for runtime in runtimes if not runtime.is_cleaned_up() or runtime.has_abandoned()]
    if overrun and on_overrun:
        on_overrun()
    deadline = time.monotonic() + CLEAN_UP
    while overrun and time.monotonic() < deadline:
        for runtime in overrun:
            runtime.end_grace(grace)  # again, as a claim that was being written may have made new deliveries
        time.sleep(0.01)
        overrun = [runtime for runtime in overrun if not runtime.is_cleaned_up()]
    for runtime in overrun:
        runtime.give_up()


def exit_soon() -> None:
    """For a command whose grace has run out. An abandoned handler may keep the interpreter from ending:
    Python waits for the threads of an executor, and a close waits for a write lock that the handler holds.
    """
    for stream in (sys.stdout, sys.stderr):
        with Guard():
            stream.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    timer = threading.Timer(_EXIT_DEADLINE, os._exit, [0])
    timer.daemon = True
    timer.start()


@contextlib.contextmanager
def signals_caught() -> Iterator[list[int]]:
    """Yields a list that the signals are added to: a signal handler must take no lock, so no Event."""
    signalled: list[int] = []
    if threading.current_thread() is not threading.main_thread():
        yield signalled
        return
    try:
        for number in _SIGNALS:
            _usual[number] = signal.getsignal(number)
            signal.signal(number, lambda number, _: signalled.append(number))
        yield signalled
    finally:
        _restore_signals()


def _restore_signals() -> None:
    for number, usual in list(_usual.items()):
        signal.signal(number, signal.SIG_DFL if usual is None else usual)
    _usual.clear()


def _block_signals() -> None:
    if _usual:  # a signal that reached the child before its handlers were back would be lost
        _masks[threading.get_ident()] = signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)


def _unblock_signals(*, child: bool) -> None:
    if child:
        _restore_signals()
    mask = _masks.pop(threading.get_ident(), None)
    if mask is not None:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


on_fork(
    Stage.SIGNALS,
    before=_block_signals,
    in_parent=partial(_unblock_signals, child=False),
    in_child=partial(_unblock_signals, child=True),
)


# Forks. The child goes on as a new owner, with none of the parent's claims, locks or threads.

_forking: list[Runtime] = []


def _hold_stores() -> None:
    """Holds every store still. A thread in one store's commit may be waiting for another, or for `_lock`.

    So a busy store makes this let go of everything, and start again with that one. Its thread may even
    be waiting for this one, so in the end the fork goes ahead, and the child finds that store closed.
    """
    deadline = time.monotonic() + LOCK_WAIT
    _line_up(first=None)
    while time.monotonic() < deadline:
        busy = next((runtime for runtime in _forking if not _hold(runtime)), None)
        if busy is None:
            return
        try:
            _release_stores(child=False)
            time.sleep(0.01)  # lets those who waited take the locks
        finally:
            _line_up(first=busy)
    for runtime in _forking:
        _hold(runtime)


def _line_up(first: Runtime | None) -> None:
    _lock.acquire()
    _forking[:] = sorted(_open, key=lambda runtime: runtime is not first)


def _hold(runtime: Runtime) -> bool:
    try:
        runtime.ledger.store.before_fork()
    except TimeoutError:
        return False
    return True


def _release_stores(*, child: bool) -> None:
    # No step is skipped if another fails: with its parent's identity, a child would repeat numbers.
    with contextlib.ExitStack() as steps:  # they run from the last to the first
        steps.callback(_lock.release)
        while _forking:
            runtime = _forking.pop()
            if child:
                steps.callback(runtime.reset)
                steps.callback(runtime.receiver.reset)
                steps.callback(runtime.ledger.start_anew)
            steps.callback(runtime.ledger.store.after_fork, child=child)


on_fork(
    Stage.MANAGERS,
    before=_hold_stores,
    in_parent=partial(_release_stores, child=False),
    in_child=partial(_release_stores, child=True),
)


# An exit without close(). The daemon threads still run at this point.


@atexit.register
def _before_exit() -> None:
    with _lock:
        runtimes = [runtime for runtime in _open if not runtime.ledger.closed]
    for runtime in runtimes:
        runtime.begin_stop()
    deadline = time.monotonic() + _EXIT_WAIT
    for runtime in runtimes:
        with Guard():
            runtime.before_exit(max(deadline - time.monotonic(), 0.1))
