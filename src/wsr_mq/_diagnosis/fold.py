"""Folds a message's repeated failures or deferrals into one entry with their count."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from wsr_mq._diagnosis.describe import describe
from wsr_mq._model.events import (
    DEFERRED,
    DELIVERY_FAILED,
    REDRIVEN,
    TRANSFER_FAILED,
    Event,
    without_annotations,
)

_COUNTERS = {DELIVERY_FAILED: "deliveries", TRANSFER_FAILED: "deliveries", DEFERRED: "deferrals"}
_FEW = 3  # so many repeats are still shown one by one


def folded(events: Sequence[Event]) -> list[tuple[Event, int]]:
    """Each event with how many it stands for. The latest of the repeats stands for all, in its own place."""
    entries = [(event, 1) for event in events]
    for run in _runs(events):
        counts = _counts(events, run)
        for error_type, count in counts.items():
            if count > _FEW:
                *earlier, latest = (at for at in run[1:] if _error_type(events[at]) == error_type)
                entries[latest] = events[latest], count
                for at in earlier:
                    entries[at] = events[at], 0
    return [(event, count) for event, count in entries if count]


def describe_folded(event: Event, count: int) -> str:
    return describe(event) + (f" ({count:,} times)" if count > 1 else "")


def _runs(events: Sequence[Event]) -> list[list[int]]:
    """The places of one message's repeats of one kind, with nothing else of that message between them.

    Each run is led by the place of the event before it, or by its own first if there is none.
    """
    runs: dict[tuple[int, str, str, str, str], list[int]] = {}
    before: dict[tuple[str, str], int] = {}
    for at, event in enumerate(events):
        message = event.manager, event.message_id
        if event.kind in _COUNTERS:
            lead = before.setdefault(message, at)
            runs.setdefault((lead, *message, event.queue, event.kind), [lead]).append(at)
        else:
            before[message] = at
    return list(runs.values())


def _counts(events: Sequence[Event], run: Sequence[int]) -> Counter[str | None]:
    """By error type. History drops the middle of a long run, so the events' own numbers tell how long it was.

    Those that were dropped between two different errors count for neither.
    """
    lead, *repeats = (events[at] for at in run)
    counts: Counter[str | None] = Counter()
    last_type = _error_type(repeats[0])
    last_number = 0 if lead.kind == REDRIVEN else _number(repeats[0]) - 1
    for event in repeats:
        error_type, number = _error_type(event), _number(event)
        counts[error_type] += max(1, number - last_number) if error_type == last_type else 1
        last_type, last_number = error_type, number
    return counts


def _number(event: Event) -> int:
    number = without_annotations(event).facts.get(_COUNTERS[event.kind])
    return number if isinstance(number, int) else 0


def _error_type(event: Event) -> str | None:
    return event.error.type if event.error else None
