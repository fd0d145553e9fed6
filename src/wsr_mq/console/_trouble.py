"""Which queues need a person's attention."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Literal

import attrs

from wsr_mq._model.events import QueueStats, WorkerInfo

Level = Literal["bad", "warn", "calm"]
LEVELS: tuple[Level, ...] = ("bad", "warn", "calm")

_LONG_WAIT = 60  # seconds
_PAUSES = {"send": "Paused for sending", "receive": "Paused for receiving", "both": "Paused"}


@attrs.frozen
class Health:
    stats: QueueStats
    busy: int
    workers: int
    troubles: list[tuple[Level, str]]

    @property
    def level(self) -> Level:
        return worst(level for level, _ in self.troubles)

    @property
    def peer(self) -> str:
        """The manager that a transfer queue leads to."""
        return (self.stats.destination or "").partition("/")[0]


def worst(levels: Iterable[Level]) -> Level:
    return min(levels, key=LEVELS.index, default=LEVELS[-1])


def health(stats: QueueStats, listeners: Sequence[WorkerInfo]) -> Health:
    """A queue's last error has no date, so it counts only while messages are held up."""
    workers = sum(listener.concurrency for listener in listeners)
    troubles: list[tuple[Level, str]] = []
    if stats.kind == "dead":
        if stats.depth:
            troubles.append(("bad", "Dead messages"))
    elif stats.last_error and stats.kind == "transfer" and stats.depth > stats.parked:
        troubles.append(("bad", "Transfer failing"))
    elif stats.last_error and stats.delayed:
        troubles.append(("warn", "Retrying"))
    elif (stats.oldest_ready_age or 0) > _LONG_WAIT and stats.paused_side not in ("receive", "both"):
        troubles.append(("warn", "Long wait" if workers or stats.kind == "transfer" else "No worker"))
    if stats.parked:
        troubles.append(("bad", "No room in the dead queue"))
    if stats.paused_side:
        troubles.append(("warn", _PAUSES[stats.paused_side]))
    return Health(stats, sum(len(listener.handling) for listener in listeners), workers, troubles)
