"""The one rule of whether a queue is in trouble, for `health`, the console and the gauges.

A queue is in trouble when work on it is stuck: it could have moved on for longer than `max_wait`, or it
never will without a person. A message that waits for its time, or an instance for its input, is not stuck.
Nor is one whose turn comes after a delayed or deferred message. One that waits behind a failure is.
Whatever else is worth a glance, such as a pause or a retry, is a finding of a lower level.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Literal

import attrs

from wsr_mq._model.flow import limits_in_words, wait_in_words
from wsr_mq._model.inspection import Held, Vitals
from wsr_mq._model.text import cut

Level = Literal["bad", "warn", "calm"]  # only "bad" is trouble
LEVELS: tuple[Level, ...] = ("bad", "warn", "calm")

_LONG_WAIT = 60  # seconds; the `max_wait` of the console and the gauges
_HELD_UP = 5  # seconds; a transfer that works takes less
_PAUSES = {"send": "Paused for sending", "receive": "Paused for receiving", "both": "Paused"}
_LIMITS = {"rate": "At its rate", "max_in_flight": "At max_in_flight", "deferral": "Whole queue deferred"}
_HOLDERS = {
    "handler": "Slow handler",
    "session": "Held by a session",
    "transfer": "Slow transfer",
    "lost": "Held by a lost process",
}


@attrs.frozen
class Finding:
    """`label` is for a badge. Trouble also has a `reason`, and `seconds` if it is known since when."""

    level: Level
    label: str
    reason: str = ""
    seconds: float = 0
    message_id: str | None = None


@attrs.frozen
class Health:
    vitals: Vitals
    findings: list[Finding]

    @property
    def problems(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.level == "bad"]

    @property
    def level(self) -> Level:
        return worst(finding.level for finding in self.findings)

    @property
    def badges(self) -> list[tuple[Level, str]]:
        """Each label once, at its first and so its worst level."""
        levels: dict[str, Level] = {}
        for finding in self.findings:
            levels.setdefault(finding.label, finding.level)
        return [(level, label) for label, level in levels.items()]

    @property
    def longest_wait(self) -> float | None:
        """A message that a lost process holds is waiting too, and so is its whole group."""
        waits = [held.seconds for held in self.vitals.held if held.by == "lost"]
        if self.vitals.wait is not None:
            waits.append(self.vitals.wait)
        if self.vitals.failed_head:
            waits.append(self.vitals.failed_head.seconds)
        return max(waits, default=None)

    @property
    def limits(self) -> str:
        stats = self.vitals.stats
        return "; ".join(limits_in_words(stats.rate, stats.max_in_flight).values())


def worst(levels: Iterable[Level]) -> Level:
    return min(levels, key=LEVELS.index, default=LEVELS[-1])


def judge(vitals: Vitals, max_wait: float, max_dead: int | None) -> Health:
    """With no `max_dead`, dead messages are no trouble."""
    if vitals.stats.kind == "dead":
        trouble = [*_too_many_dead(vitals, max_dead)]
    else:
        trouble = [
            *_long_waits(vitals, max_wait),
            *_waits_behind_a_failure(vitals, max_wait),
            *_long_holds(vitals, max_wait),
            *_dead_ends(vitals),
        ]
    return Health(vitals, [*trouble, *_notes(vitals)])


def judge_by_default(vitals: Vitals) -> Health:
    """Where nobody gives limits."""
    return judge(vitals, _LONG_WAIT, max_dead=0)


def held_in_words(held: Held) -> str:
    time = f"for {held.seconds:,.1f} s"
    place = f" on {held.host}, pid {held.pid}" if held.pid else ""
    if held.by == "handler":
        return f"the handler of {held.message_id} has run {time}{place}"
    if held.by == "lost":
        return f"a lost process has held {held.message_id} {time}: it returns when the manager next runs"
    return f"a {held.by} has held {held.message_id} {time}{place}"


def stall_in_words(host: str, pid: int) -> str:
    return (
        f"the listener on {host}, pid {pid} is stalled, "
        "as too many of its timed-out handlers never ended: restart that process"
    )


def _too_many_dead(vitals: Vitals, max_dead: int | None) -> Iterator[Finding]:
    depth = vitals.stats.depth
    if max_dead is not None and depth > max_dead:
        reason = f"it holds {_counted(depth, 'dead message')}"
        yield Finding("bad", "Dead messages", reason, vitals.stats.oldest_age or 0)


def _long_waits(vitals: Vitals, max_wait: float) -> Iterator[Finding]:
    stats, wait = vitals.stats, vitals.wait
    if wait is not None and wait > max_wait and not _awaits_callers(vitals):
        label, cause = _likely_cause(vitals)
        reason = f"a message has waited {wait:,.1f} s: {cause}"
        limits = limits_in_words(stats.rate, stats.max_in_flight)
        if limits and not stats.limited_by:  # a limit opens for a moment before each claim
            reason += f" (the queue has a {' and a '.join(limits.values())})"
        yield Finding("bad", label, reason, wait)


def _waits_behind_a_failure(vitals: Vitals, max_wait: float) -> Iterator[Finding]:
    head = vitals.failed_head
    if head and head.seconds > max_wait:
        reason = (
            f"a message has waited {head.seconds:,.1f} s behind {head.message_id}, "
            "which has failed and must finish first: diagnose that one"
        )
        yield Finding("bad", "Held up by a failure", reason, head.seconds, head.message_id)


def _awaits_callers(vitals: Vitals) -> bool:
    """A caller takes its reply when it likes, or never if it has timed out."""
    return vitals.holds_replies and not vitals.listeners


def _likely_cause(vitals: Vitals) -> tuple[str, str]:
    """As a label, and in words."""
    stats = vitals.stats
    if stats.paused_side in ("receive", "both"):
        return _PAUSES[stats.paused_side], "the queue is paused"
    if stats.limited_by:
        return _LIMITS[stats.limited_by], wait_in_words(stats.limited_by, stats.rate, stats.max_in_flight)
    if stats.kind == "transfer":
        unsent = f"it has not reached {stats.destination}"
        if stats.last_error:
            error = cut(str(stats.last_error), 300)
            return "Transfer failing", f"{unsent}; the last error, which may be old, was {error}"
        return "Long wait", f"{unsent}; is a running process connected to the peer?"
    if not vitals.listeners:
        return "No worker", "no listener is running"
    if all(listener.stalled for listener in vitals.listeners):
        return "Stalled listener", "every listener is stalled"
    if vitals.busy >= vitals.workers:
        return "Long wait", f"all workers are busy ({vitals.busy} of {vitals.workers})"
    advice = "check the selectors and the log, or diagnose the message"
    return "Long wait", f"{vitals.busy} of {vitals.workers} workers are busy; {advice}"


def _long_holds(vitals: Vitals, max_wait: float) -> Iterator[Finding]:
    for held in vitals.held:
        if held.seconds <= max_wait:
            continue
        label, reason = _HOLDERS[held.by], held_in_words(held)
        if held.by == "lost" and vitals.stats.kind == "local" and not vitals.listeners:
            label, reason = "No worker", f"{reason}, and no listener is running"
        yield Finding("bad", label, reason, held.seconds, held.message_id)


def _dead_ends(vitals: Vitals) -> Iterator[Finding]:
    """What no amount of waiting mends."""
    for listener in vitals.listeners:
        if listener.stalled:
            yield Finding(
                "bad", "Stalled listener", stall_in_words(listener.worker.host, listener.worker.pid)
            )
    if vitals.dead_instances:
        reason = f"it has {_counted(vitals.dead_instances, 'dead instance')}, such as {vitals.dead_instance}"
        yield Finding("bad", "Dead instance", f"{reason}: retry, resolve or cancel each")
    if vitals.stats.parked:
        reason = f"it holds {_counted(vitals.stats.parked, 'message')} for which no dead queue has room"
        yield Finding("bad", "No room in the dead queue", reason)


def _notes(vitals: Vitals) -> Iterator[Finding]:
    """A queue's last error has no date, so it counts only while messages are held up."""
    stats = vitals.stats
    is_free = stats.paused_side not in ("receive", "both") and not stats.limited_by
    is_held_up = is_free and (vitals.wait or 0) > _HELD_UP
    if stats.last_error and stats.kind == "transfer" and (stats.delayed or is_held_up):
        yield Finding("warn", "Transfer failing")
    if stats.last_error and stats.kind == "local" and stats.delayed:
        yield Finding("warn", "Retrying")
    if any(held.by == "lost" for held in vitals.held):
        yield Finding("warn", _HOLDERS["lost"])
    if stats.paused_side:
        yield Finding("warn", _PAUSES[stats.paused_side])
    if stats.limited_by:
        yield Finding("calm", _LIMITS[stats.limited_by])
    if _awaits_callers(vitals):
        yield Finding("calm", "Unread replies")


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
