"""Which queues need a person's attention."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Literal

import attrs

from wsr_mq._model.events import QueueStats, WorkerInfo
from wsr_mq._model.flow import limits_in_words

Level = Literal["bad", "warn", "calm"]
LEVELS: tuple[Level, ...] = ("bad", "warn", "calm")

_LONG_WAIT = 60  # seconds that a message may be ready, or a handler may run
_HELD_UP = 5  # seconds; a transfer that works takes less
_PAUSES = {"send": "Paused for sending", "receive": "Paused for receiving", "both": "Paused"}
_LIMITS = {"rate": "At its rate", "max_in_flight": "At max_in_flight", "deferral": "Whole queue deferred"}


@attrs.frozen
class Health:
    stats: QueueStats
    busy: int
    workers: int
    troubles: list[tuple[Level, str]]

    @property
    def limits(self) -> str:
        return "; ".join(limits_in_words(self.stats.rate, self.stats.max_in_flight).values())

    @property
    def level(self) -> Level:
        return worst(level for level, _ in self.troubles)


def worst(levels: Iterable[Level]) -> Level:
    return min(levels, key=LEVELS.index, default=LEVELS[-1])


def health(stats: QueueStats, listeners: Sequence[WorkerInfo], now: datetime) -> Health:
    """A queue's last error has no date, so it counts only while messages are held up."""
    workers = sum(listener.concurrency for listener in listeners)
    running = [(now - began).total_seconds() for each in listeners for began in each.handling.values()]
    waited = 0 if stats.paused_side in ("receive", "both") else stats.oldest_ready_age or 0
    is_held_up = waited > _HELD_UP and not stats.limited_by
    troubles: list[tuple[Level, str]] = []
    if stats.kind == "dead":
        if stats.depth:
            troubles.append(("bad", "Dead messages"))
    elif stats.last_error and stats.kind == "transfer" and (stats.delayed or is_held_up):
        troubles.append(("bad", "Transfer failing"))
    elif stats.last_error and stats.delayed:
        troubles.append(("warn", "Retrying"))
    elif waited > _LONG_WAIT and not stats.limited_by:
        troubles.append(("warn", "Long wait" if workers or stats.kind == "transfer" else "No worker"))
    if stats.limited_by:
        troubles.append(("warn" if waited > _LONG_WAIT else "calm", _LIMITS[stats.limited_by]))
    if max(running, default=0) > _LONG_WAIT:
        troubles.append(("warn", "Slow handler"))
    if stats.parked:
        troubles.append(("bad", "No room in the dead queue"))
    if stats.paused_side:
        troubles.append(("warn", _PAUSES[stats.paused_side]))
    return Health(stats, len(running), workers, troubles)
