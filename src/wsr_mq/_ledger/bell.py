"""Wakes those who wait for a queue in this process.

A waiter subscribes, looks, and only then sleeps, so a ring between the look and the sleep is not lost.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator


class Waiter:
    """Like a `threading.Event` that one thread waits for, at a small part of the cost."""

    def __init__(self) -> None:
        self._quiet = threading.Lock()  # held until it is rung
        self.clear()

    def ring(self) -> None:
        try:  # noqa: SIM105
            self._quiet.release()
        except RuntimeError:  # it has been rung already
            pass

    def clear(self) -> None:
        self._quiet.acquire(False)

    def wait(self, seconds: float) -> bool:
        """Returns whether it was rung, and clears it."""
        return self._quiet.acquire(timeout=max(seconds, 0))


class Bell:
    def __init__(self) -> None:
        self._subscribers: dict[str, set[Callable[[], None]]] = {}

    @contextlib.contextmanager
    def subscribe(self, queue: str, callback: Callable[[], None]) -> Iterator[None]:
        subscribers = self._subscribers.setdefault(queue, set())
        try:
            subscribers.add(callback)
            yield
        finally:
            subscribers.discard(callback)

    def ring(self, queue: str) -> None:
        for callback in tuple(self._subscribers.get(queue, ())):
            callback()

    def is_awaited(self, queue: str) -> bool:
        return bool(self._subscribers.get(queue))

    def awaited(self) -> list[str]:
        return [
            queue for queue, callbacks in tuple(self._subscribers.items()) if callbacks and "\0" not in queue
        ]

    def ring_all(self) -> None:
        for queue in tuple(self._subscribers):
            self.ring(queue)

    def forget(self) -> None:
        self._subscribers = {}
