"""A clock that moves only when it is told to."""

from __future__ import annotations

import math
import random
import time
import weakref
from collections.abc import Callable
from datetime import datetime, timedelta, timezone

from wsr_mq._model.clock import Clock, Duration, from_datetime, micros

_START = from_datetime(datetime(2030, 1, 1, tzinfo=timezone.utc))
_PATIENCE = 3  # real seconds


class VirtualClock(Clock):
    """Governs delays, back-offs, expiry and timeouts. It starts at 2030-01-01 UTC, and its jitter repeats.

    A `receive` with a timeout waits for another thread to advance the clock. If none has done so for
    three real seconds, the clock jumps to the timeout, so that a test does not hang.
    """

    def __init__(self) -> None:
        self._wall = _START
        self._elapsed = 0
        self._moved = time.monotonic()
        self._chance = random.Random(0)
        self._callbacks: list[weakref.WeakMethod[Callable[[], None]]] = []

    def advance(self, seconds: Duration) -> None:
        """A negative amount sets the time of day back, as an operator might.

        That puts off delays, lifetimes, ticks and a process's timers. A blocking call's timeout and a
        handler's time limit do not notice.
        """
        amount = seconds.total_seconds() if isinstance(seconds, timedelta) else seconds
        if isinstance(amount, int | float) and amount < 0:
            self._wall -= micros(-seconds, "seconds")
            self._skip(0)
        else:
            self._skip(micros(seconds, "seconds"))

    def _skip(self, duration: int) -> None:
        self._wall += duration
        self._elapsed += duration
        self._moved = time.monotonic()
        for reference in tuple(self._callbacks):
            if callback := reference():
                callback()

    def _time(self) -> int:
        return self._wall

    def _monotonic(self) -> int:
        return self._elapsed

    def _random(self) -> float:
        return self._chance.random()

    def _real_seconds(self, duration: int) -> float:
        return math.inf if duration > 0 else 0

    def _countdown(self, duration: int) -> Callable[[], int]:
        left, began = super()._countdown(duration), time.monotonic()

        def impatient() -> int:
            if left() > 0 and time.monotonic() - max(began, self._moved) > _PATIENCE:
                self._skip(left())
            return left()

        return impatient

    def _on_jump(self, callback: Callable[[], None]) -> None:
        self._callbacks = [*(known for known in self._callbacks if known()), weakref.WeakMethod(callback)]
