"""When a schedule ticks. Instants are compared in UTC, as a local time may come twice."""

from __future__ import annotations

import zoneinfo
from collections.abc import Iterator
from datetime import datetime, timezone, tzinfo

import attrs

from wsr_mq._model.clock import SECOND, Duration, from_datetime, micros, to_datetime
from wsr_mq._model.errors import ConfigurationError, needs
from wsr_mq._model.text import quoted

_LOOK_BACK = (61 * SECOND, 3660 * SECOND, 2 * 86400 * SECOND)
_LONGEST_CRON = 1000  # characters


@attrs.frozen
class Times:
    """Either `cron` in the zone `tz`, or `every` so many microseconds from the epoch."""

    cron: str = ""
    tz: str = "UTC"
    every: int = 0

    def after(self, instant: int) -> int | None:
        """The first tick after that, or None if there is no other."""
        if self.every:
            return (instant // self.every + 1) * self.every
        return next(self._cron_ticks(instant), None)

    def latest(self, first: int, now: int) -> int:
        """The last tick that is not after `now`. `first` is one that is not."""
        if self.every:
            return now // self.every * self.every
        # After a long absence there may be a million, so it looks at the recent past first.
        for start in [*(now - span for span in _LOOK_BACK if now - span > first), first]:
            latest = None
            for tick in self._cron_ticks(start):
                if tick > now:
                    break
                latest = tick
            if latest is not None:
                return latest
        return first

    def local(self, instant: int) -> datetime:
        return to_datetime(instant).astimezone(_zone(self.tz))

    def _cron_ticks(self, after: int) -> Iterator[int]:
        with needs("cron"):
            from cronsim import CronSim

        # cronsim goes wrong if it starts inside an hour that a clock change repeats, so it starts before.
        start = after
        while _comes_twice(self.local(start)):
            start -= 900 * SECOND
        for local in CronSim(self.cron, self.local(start)):
            tick = from_datetime(local.astimezone(timezone.utc))
            if tick > after:
                yield tick


def _comes_twice(local: datetime) -> bool:
    return local.replace(fold=0).utcoffset() != local.replace(fold=1).utcoffset()


def _zone(name: str) -> tzinfo:
    """UTC needs no database of zones, which Windows lacks."""
    try:
        return timezone.utc if name == "UTC" else zoneinfo.ZoneInfo(name)
    except (KeyError, ValueError, TypeError, OSError):
        raise ConfigurationError(
            f'tz is {quoted(name)}, which is no known zone: give one such as "Europe/Paris". '
            "If this system has no database of zones, pip install tzdata"
        ) from None


def checked_times(cron: str | None, every: Duration | None, tz: str, now: int) -> Times:
    if (cron is None) == (every is None):
        raise ConfigurationError('give a schedule either cron, such as "0 3 * * *", or every, in seconds')
    if every is not None:
        if tz != "UTC":
            raise ConfigurationError("every counts from the epoch, in no zone: leave out tz, or give cron")
        period = micros(every, "every")
        if period < SECOND // 1000:
            raise ConfigurationError(f"every is {quoted(every)}: give at least a millisecond")
        return Times(every=period)
    _zone(tz)
    fields = cron.split() if isinstance(cron, str) and len(cron) <= _LONGEST_CRON else []
    if len(fields) != 5:
        raise ConfigurationError(
            f"cron is {quoted(cron)}: give five fields, for the minute, hour, day, month and day of the week"
        )
    with needs("cron"):
        from cronsim import CronSimError
    times = Times(" ".join(fields), tz)
    try:
        first = times.after(now)
    except CronSimError as error:
        raise ConfigurationError(f"cron is {quoted(cron)} ({error}): mend that field") from None
    if first is None:
        raise ConfigurationError(f"cron is {quoted(cron)}, which names no day that will come: mend its days")
    return times
