"""Waits for SIGINT or SIGTERM, and tells whether a signal handler has interrupted the library."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Iterator
from itertools import dropwhile
from traceback import walk_stack
from typing import Any

# SIGBREAK is Ctrl-Break, on Windows.
_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGBREAK") if hasattr(signal, name)]
_usual: dict[signal.Signals, Any] = {}  # the handlers from before `caught`, while it lasts
_masks: dict[int, Any] = {}  # by thread, during a fork


@contextlib.contextmanager
def caught() -> Iterator[list[int]]:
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
        _restore()


def _restore() -> None:
    for number, usual in list(_usual.items()):
        signal.signal(number, signal.SIG_DFL if usual is None else usual)
    _usual.clear()


def _before_fork() -> None:
    if _usual:  # a signal that reached the child before its handlers were back would be lost
        _masks[threading.get_ident()] = signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)


def _after_fork(*, child: bool) -> None:
    if child:
        _restore()
    if (mask := _masks.pop(threading.get_ident(), None)) is not None:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=lambda: _after_fork(child=False),
        after_in_child=lambda: _after_fork(child=True),
    )


def interrupts(package: str) -> bool:
    """Whether the user's code that made this call runs on top of a call in `package`, on the main thread.

    It is then a signal handler, and what it interrupted may hold a lock that other threads need.
    """
    if threading.current_thread() is not threading.main_thread():
        return False
    modules = (str(frame.f_globals.get("__name__")) for frame, _ in walk_stack(sys._getframe()))
    return any(name.startswith(package) for name in dropwhile(lambda n: n.startswith("wsr_mq."), modules))
