"""After a fork the child goes on as a new owner, with none of the parent's claims, locks or threads."""

from __future__ import annotations

import contextlib
import os
import threading
import time
import weakref

from wsr_mq._delivery.runner import Runner
from wsr_mq._store.contract import LOCK_WAIT

_open: weakref.WeakSet[Runner] = weakref.WeakSet()
_forking: list[Runner] = []
_lock = threading.RLock()


def follow_forks(runner: Runner) -> None:
    with _lock:
        _open.add(runner)


def _before() -> None:
    """Holds every store still. A thread in one store's commit may be waiting for another, or for `_lock`.

    So a busy store makes this let go of everything, and start again with that one. Its thread may even
    be waiting for this one, so in the end the fork goes ahead, and the child finds that store closed.
    """
    deadline = time.monotonic() + LOCK_WAIT
    _enter(first=None)
    while time.monotonic() < deadline:
        busy = next((runner for runner in _forking if not _hold(runner)), None)
        if busy is None:
            return
        try:
            _after(child=False)
            time.sleep(0.01)  # lets those who waited take the locks
        finally:
            _enter(first=busy)
    for runner in _forking:
        _hold(runner)


def _enter(first: Runner | None) -> None:
    _lock.acquire()
    _forking[:] = sorted(_open, key=lambda runner: runner is not first)


def _hold(runner: Runner) -> bool:
    try:
        runner.receiver.ledger.store.before_fork()
    except TimeoutError:
        return False
    return True


def _after(*, child: bool) -> None:
    # No step is skipped if another fails: with its parent's identity, a child would repeat numbers.
    with contextlib.ExitStack() as steps:
        steps.callback(_lock.release)
        while _forking:
            runner = _forking.pop()
            if child:
                steps.callback(runner.reset)
                steps.callback(runner.receiver.start_anew)
            steps.callback(runner.receiver.ledger.store.after_fork, child=child)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before, after_in_parent=lambda: _after(child=False), after_in_child=lambda: _after(child=True)
    )
