"""Puts a call's events in causal order. Clocks play no part in it, as they may disagree."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence

from wsr_mq._diagnosis.describe import is_failure, sender_of
from wsr_mq._diagnosis.fold import describe_folded, folded
from wsr_mq._diagnosis.sources import Sources
from wsr_mq._inspection import Inspectable
from wsr_mq._model.events import PUBLISHED, SENT, Event, without_annotations
from wsr_mq._model.text import printable

_BATCH = 100  # traces that a manager is asked for at once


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

    It shows each invoke of the hub and how it ended, in rolled-back deliveries too. It also shows the queued
    sends that a fault dropped.
    """
    sources = Sources(managers)
    found = trace_from(id, sources)
    if sources.failures and not found:
        raise sources.failures[min(sources.failures)]
    return found


def trace_from(id: str, sources: Sources) -> Trace:
    named = sources.named(id)
    found = Trace(events_of(trace_ids(named), named, sources))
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


def events_of(traces: Sequence[str], named: Sequence[Event], sources: Sources) -> Iterator[Event]:
    """One call after another. `named` has the events by which the traces were found."""
    for calls in _batches(_calls(traces, named)):
        places = {trace_id: place for place, call in enumerate(calls) for trace_id in call}
        records: list[dict[str, deque[Event]]] = [{} for _ in calls]
        for events in sources.records(list(places)):
            # A message is in the answer for the trace that it began, or for one that an event of it names.
            homes = {event.message_id: places[event.trace_id] for event in events if event.trace_id in places}
            for event in events:
                place = homes.get(event.message_id, places.get(event.message_id, 0))
                records[place].setdefault(event.manager, deque()).append(event)
        for record in records:
            yield from _merged(record)


def _calls(traces: Sequence[str], named: Sequence[Event]) -> list[list[str]]:
    """The traces of each call.

    A signal, a cancel or a reply may have a trace of its own. It goes with the call before it, or else with
    the first, so that it is shown before the steps that it caused.
    """
    inputs = {
        event.trace_id
        for event in named
        if event.message_id == event.trace_id and without_annotations(event).facts.get("input")
    }
    calls: list[list[str]] = [[]]
    has_request = False
    for trace_id in traces:
        if trace_id not in inputs:
            if has_request:
                calls.append([])
            has_request = True
        calls[-1].append(trace_id)
    return calls if traces else []


def _batches(calls: Sequence[list[str]]) -> Iterator[list[list[str]]]:
    batch: list[list[str]] = []
    size = 0
    for call in calls:
        batch.append(call)
        size += len(call)
        if size >= _BATCH:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _merged(records: Mapping[str, deque[Event]]) -> Iterable[Event]:
    """Keeps each manager's own order, and shows a message's arrival after what its sender did with it.

    If a lost acknowledgement makes that impossible, the arrival comes at least after the send.

    A restored manager has no record of the replies that it sent since its backup. Such a reply comes after
    the arrival there of what had been sent to it, as that may have caused the reply.
    """
    total = Counter((event.manager, event.message_id) for events in records.values() for event in events)
    shown: Counter[tuple[str, str]] = Counter()

    def is_on_its_way(source: str, target: str) -> bool:
        return any(shown[source, e.message_id] and sender_of(e) == source for e in records.get(target, ()))

    def reluctance(name: str) -> tuple[int, bool, bool, str]:
        event = records[name][0]
        sender = sender_of(event) or ""
        before = sender, event.message_id
        if not total[before]:
            waits = 2 if is_on_its_way(name, sender) else 0
        elif shown[before] == total[before]:
            waits = 0
        else:
            waits = 1 if shown[before] else 3
        return waits, name != current, _is_not_origin(event), name

    current = ""
    while names := [name for name, events in records.items() if events]:
        current = min(names, key=reluctance)
        event = records[current].popleft()
        shown[current, event.message_id] += 1
        yield event
