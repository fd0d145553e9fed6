"""Wakes those who wait for a queue in this process.

A waiter subscribes, looks, and only then sleeps, so a ring between the look and the sleep is not lost.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator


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

    def awaited(self) -> list[str]:
        return [
            queue for queue, callbacks in tuple(self._subscribers.items()) if callbacks and "\0" not in queue
        ]

    def ring_all(self) -> None:
        for queue in tuple(self._subscribers):
            self.ring(queue)

    def forget(self) -> None:
        self._subscribers = {}
