"""Deliveries that are over, but whose messages stay in flight until the application's transaction ends."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable

_POLL = 0.2  # seconds


class Unfinished:
    """Each has a thread that looks after it, as the manager may be stopped, or never have started."""

    def __init__(self) -> None:
        self._tries: list[Callable[[], bool]] = []
        self._lock = threading.RLock()
        self._closed = threading.Event()

    def __bool__(self) -> bool:
        return bool(self._tries)

    def add(self, settle: Callable[[], bool]) -> None:
        """`settle` is called until it returns True."""
        self._tries.append(settle)
        thread = threading.Thread(target=self._watch, args=(settle,), name="wsr_mq unfinished", daemon=True)
        with contextlib.suppress(RuntimeError):  # out of threads: the housekeeper tries too
            thread.start()

    def _watch(self, settle: Callable[[], bool]) -> None:
        while settle in self._tries and not self._closed.wait(_POLL):
            self._try(settle)

    def _try(self, settle: Callable[[], bool]) -> bool:
        with self._lock:
            if settled := settle in self._tries and settle():
                self._tries.remove(settle)
            return settled

    def try_all(self) -> bool:
        """Returns whether any was settled."""
        return sum(map(self._try, self._tries[:])) > 0

    def close(self) -> None:
        self._closed.set()
