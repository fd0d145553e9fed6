"""Time and chance. Inside the library, instants and durations are whole microseconds."""

from __future__ import annotations

import math
import os
import random
import time
from collections.abc import Callable
from datetime import datetime, timedelta, timezone

from wsr_mq._model.errors import ConfigurationError
from wsr_mq._model.text import quoted

Duration = float | timedelta

SECOND = 1_000_000
_LONGEST = 1000 * 365 * 86400  # seconds; keeps every instant inside datetime's range
_EPOCH = datetime.fromtimestamp(0, timezone.utc)
_MICROSECOND = timedelta(microseconds=1)


def micros(value: Duration, name: str) -> int:
    """Checks a duration that a user gave."""
    seconds = value.total_seconds() if isinstance(value, timedelta) else value
    if isinstance(seconds, bool) or not isinstance(seconds, int | float) or not 0 <= seconds <= _LONGEST:
        raise ConfigurationError(
            f"{name} is {quoted(value)}: give seconds or a timedelta, from 0 to 1,000 years"
        )
    return round(seconds * SECOND)


def check_within_reach(at: datetime, now: int, name: str) -> None:
    if from_datetime(at) - now > _LONGEST * SECOND:
        raise ConfigurationError(f"{name} is {at.isoformat()}: give a time within 1,000 years from now")


def due_instant(now: int, delay: Duration | None, at: datetime | None) -> int:
    """When a send is due, or 0 for at once."""
    if at is not None:
        if delay is not None or not isinstance(at, datetime) or at.utcoffset() is None:
            raise ConfigurationError(f"at is {quoted(at)}: give a datetime with a time zone, and no delay")
        check_within_reach(at, now, "at")
        delay = timedelta(microseconds=from_datetime(at) - now)
    seconds = delay.total_seconds() if isinstance(delay, timedelta) else delay
    if seconds is None or (type(seconds) in (int, float) and -math.inf < seconds <= 0):
        return 0
    return now + micros(seconds, "delay")


def to_datetime(instant: int) -> datetime:
    return _EPOCH + _MICROSECOND * instant


def from_datetime(instant: datetime) -> int:
    return (instant - _EPOCH) // _MICROSECOND


class Clock:
    """The real clock. All that a replay must repeat comes through here, so a subclass can replace it."""

    def now(self) -> datetime:
        return to_datetime(self._time())

    def _time(self) -> int:
        return time.time_ns() // 1000

    def _monotonic(self) -> int:
        return time.monotonic_ns() // 1000

    def _random(self) -> float:
        return random.SystemRandom().random()

    def _entropy(self, size: int) -> bytes:
        return os.urandom(size)

    def _real_seconds(self, duration: int) -> float:
        """How long a thread must sleep for `duration` to pass."""
        return duration / SECOND

    def _countdown(self, duration: int) -> Callable[[], int]:
        """Starts a user's timeout, and returns a function that tells how much of it is left."""
        end = self._monotonic() + duration

        def time_left() -> int:
            return end - self._monotonic()

        return time_left

    def _on_jump(self, callback: Callable[[], None]) -> None:
        """Has a bound method called whenever time moves other than by sleeping. Real time never does."""

    def _skip(self, duration: int) -> None:
        raise ConfigurationError("advance=True cannot move the real clock: pass clock=VirtualClock()")
