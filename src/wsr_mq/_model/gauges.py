"""The gauges of a queue, which OpenTelemetry and the console's /metrics both give."""

from __future__ import annotations

from wsr_mq._model.inspection import Vitals
from wsr_mq._model.trouble import judge_by_default

# By name, with the unit and the description.
GAUGES = {
    "depth": ("{message}", "Messages on the queue, in any state"),
    "ready": ("{message}", "Messages that are due and not held, those behind their group too"),
    "in_flight": ("{message}", "Messages that a handler, a session or a transfer holds"),
    "oldest_age": ("s", "The time since its oldest message was sent"),
    "oldest_ready_age": ("s", "The longest that a message has been free to go out"),
    "oldest_held_age": ("s", "The longest that a message has been in flight"),
    "rate": ("{message}/s", "The queue's limit on claims, if it has one"),
    "max_in_flight": ("{message}", "The queue's limit on held messages, if it has one"),
    "limited": ("1", "1 while a limit or a deferral holds ready messages back, and otherwise 0"),
    "in_trouble": ("1", "1 while work on the queue is stuck or dead, and otherwise 0"),
}


def readings(vitals: Vitals) -> dict[str, float]:
    """A limit that the queue does not have is left out, as 0 would say that nothing may go."""
    stats = vitals.stats
    values: dict[str, float] = {
        "depth": stats.depth,
        "ready": stats.ready,
        "in_flight": stats.in_flight,
        "oldest_age": stats.oldest_age or 0.0,
        "oldest_ready_age": stats.oldest_ready_age or 0.0,
        "oldest_held_age": vitals.held[0].seconds if vitals.held else 0.0,
        "limited": 1 if stats.limited_by else 0,
        "in_trouble": 1 if judge_by_default(vitals).problems else 0,
    }
    if stats.rate:
        values["rate"] = stats.rate.count / stats.rate.per
    if stats.max_in_flight:
        values["max_in_flight"] = stats.max_in_flight
    return values
