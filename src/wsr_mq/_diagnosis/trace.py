"""Puts a call's events in causal order. Clocks play no part in it, as they may disagree."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Iterable, Mapping, Sequence

from wsr_mq._diagnosis.describe import is_failure, sender_of
from wsr_mq._diagnosis.fold import describe_folded, folded
from wsr_mq._diagnosis.sources import Sources
from wsr_mq._inspection import Inspectable
from wsr_mq._model.events import PUBLISHED, SENT, Event
from wsr_mq._model.text import printable


class Trace(list[Event]):
    """A list of events that prints as a timeline. Each time is by its own manager's clock.

    `unreachable` has a line for each remote that did not answer, and whose events are therefore missing.
    """

    unreachable: tuple[str, ...] = ()

    def __str__(self) -> str:
        numbers = {id: n for n, id in enumerate(dict.fromkeys(event.message_id for event in self), 1)}
        width = max((len(printable(event.manager)) for event in self), default=0)
        lines = [
            f"{'!' if is_failure(event) else ' '} {event.at:%Y-%m-%d %H:%M:%S}  "
            f"{printable(event.manager):{width}}  #{numbers[event.message_id]} {describe_folded(event, n)}"
            for event, n in folded(self)
        ]
        lines += [f"#{n} is {printable(id)}" for id, n in numbers.items()]
        lines += [f"! incomplete: {printable(line)}" for line in self.unreachable]
        return "\n".join(lines) or "no events"


def trace(id: str, *managers: Inspectable) -> Trace:
    """The events of the whole call, or calls, that `id` belongs to.

    `id` is a client correlation id, a common id, a message id or a correlation id.
    If no event is found and a remote did not answer, it raises that remote's error.
    """
    sources = Sources(managers)
    found = Trace(
        event for trace_id in trace_ids(sources.named(id)) for event in events_of(trace_id, sources)
    )
    if sources.failures and not found:
        raise sources.failures[min(sources.failures)]
    found.unreachable = sources.unreachable
    return found


def trace_ids(found: Sequence[Event]) -> list[str]:
    """Oldest first. Calls that began on one manager are in the order that it recorded."""
    starts: dict[str, Event] = {}
    for event in sorted(found, key=_is_not_origin):
        starts.setdefault(event.trace_id, event)
    if len({event.manager for event in starts.values()}) == 1:
        return list(starts)
    return sorted(starts, key=lambda trace_id: starts[trace_id].at)


def _is_not_origin(event: Event) -> bool:
    return event.kind not in (SENT, PUBLISHED) or bool(sender_of(event)) or event.message_id != event.trace_id


def events_of(trace_id: str, sources: Sources) -> list[Event]:
    return list(_merged({events[0].manager: deque(events) for events in sources.records(trace_id) if events}))


def _merged(records: Mapping[str, deque[Event]]) -> Iterable[Event]:
    """Keeps each manager's own order, and shows a message's arrival after what its sender did with it.

    If a lost acknowledgement makes that impossible, the arrival comes at least after the send.
    """
    total = Counter((event.manager, event.message_id) for events in records.values() for event in events)
    shown: Counter[tuple[str, str]] = Counter()

    def reluctance(name: str) -> tuple[int, bool, bool, str]:
        event = records[name][0]
        before = sender_of(event) or "", event.message_id
        waits = 0 if shown[before] == total[before] else 1 if shown[before] else 2
        return waits, name != current, _is_not_origin(event), name

    current = ""
    while names := [name for name, events in records.items() if events]:
        current = min(names, key=reluctance)
        event = records[current].popleft()
        shown[current, event.message_id] += 1
        yield event
