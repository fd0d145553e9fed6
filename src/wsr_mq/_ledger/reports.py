"""Looking at queues and history. Nothing here writes."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Literal, TypedDict

from wsr_mq._ledger.change import Change
from wsr_mq._ledger.failure import last_error_key
from wsr_mq._ledger.ledger import Ledger
from wsr_mq._ledger.topics import COPY
from wsr_mq._ledger.views import body_or_bytes, cause_of, event_of, message_of, pin_of, stored_error
from wsr_mq._model.clock import SECOND, to_datetime
from wsr_mq._model.errors import ConfigurationError
from wsr_mq._model.events import Event, Instance, QueueStats
from wsr_mq._model.message import ErrorInfo, Message, Reason
from wsr_mq._model.queue import Queue, Side, check_choice, check_queue_name
from wsr_mq._model.selector import Selector, parse_selector
from wsr_mq._model.text import index_key, quoted
from wsr_mq._store import instances as table
from wsr_mq._store.rows import BLOCKED, DELAYED, HELD, PARKED, READY, STATES, Row, StateCount
from wsr_mq._store.sql import START, Pin, Position, Tx

_PAGE = 200
_LONG = 20_000  # rows
_CAUSE = ("source", "reason", "error_type")
_IDS = ("message_id", "correlation", "call_id", "common_id")


class Filters(TypedDict, total=False):
    ids: Collection[str] | None
    selector: str | Selector | None
    source: str | None
    reason: Reason | None
    error_type: str | None


def definition(ledger: Ledger, queue: str) -> Queue:
    check_queue_name(queue)
    return ledger.read(lambda change: change.queue(queue))


def matching(ledger: Ledger, queue: str, filters: Filters) -> Iterator[Row]:
    """Checks its arguments at once, then streams rows in the queue's order, holding nothing open."""
    rows, wanted = candidates(ledger, queue, filters, None)
    return filter(wanted, rows)


def candidates(
    ledger: Ledger, queue: str, filters: Filters, after: Position | None
) -> tuple[Iterator[Row], Callable[[Row], bool]]:
    """The rows that may match, and the test of whether one does."""
    for name in filters:
        check_choice(name, "a filter's name", Literal["ids", "selector", "source", "reason", "error_type"])
    if filters.get("reason") is not None:
        check_choice(filters["reason"], "reason", Reason)
    selector, ids = parse_selector(filters.get("selector")), filters.get("ids")
    cause = {at: value for at, name in enumerate(_CAUSE) if (value := filters.get(name)) is not None}
    for at, value in cause.items():
        if not isinstance(value, str):
            raise ConfigurationError(f"{_CAUSE[at]} is {quoted(value)}: give its name, as a str")
    definition(ledger, queue)

    def wanted(row: Row) -> bool:
        if cause and not (row.cause and cause.items() <= dict(enumerate(cause_of(row.cause))).items()):
            return False
        return selector is None or selector.matches(message_of(row, None))

    start = after or START
    if ids is None:
        return _scan(ledger, queue, pin_of(selector), start), wanted
    return (row for row in _named(ledger, queue, ids) if _position(row) > start), wanted


def _position(row: Row) -> Position:
    return row.rank, row.seq


def _named(ledger: Ledger, queue: str, ids: Collection[str]) -> list[Row]:
    names = list(ids) if isinstance(ids, Iterable) and not isinstance(ids, str) else [None]
    keys = {index_key(name) if isinstance(name, str) else "" for name in names}
    if "" in keys:
        raise ConfigurationError(f"ids is {quoted(ids)}: give a list of message ids")
    rows = ledger.store.read(lambda tx: tx.with_ids(sorted(keys)))
    return sorted((row for row in rows if row.queue == queue), key=_position)


def _scan(ledger: Ledger, queue: str, pin: Pin, position: Position) -> Iterator[Row]:
    def page(tx: Tx, after: Position) -> list[Row]:
        pages = [tx.page(queue, state, after, _PAGE, pin) for state in STATES]
        return list(islice(heapq.merge(*pages, key=_position), _PAGE))

    while rows := ledger.store.read(partial(page, after=position), snapshot=True):
        position = _position(rows[-1])
        yield from rows


def messages(ledger: Ledger, rows: Iterable[Row]) -> Iterator[Message]:
    for row in rows:
        data = ledger.store.read(partial(Tx.body, row=row)) if row.parts else row.body
        if data is not None:
            yield message_of(row, body_or_bytes(row, data))


def depth(change: Change, queue: str) -> int:
    return change.tx.counter(queue) if change.queue(queue).capacity else change.tx.count(queue)


def _quick_state_counts(change: Change, queue: str) -> list[StateCount]:
    """On a long queue the counts by state are exact, and the ages are those of the front of each priority."""
    counts = change.tx.counts(queue)
    if sum(counts.values()) <= _LONG:
        return change.tx.state_counts(queue, change.now)
    census = []
    for state, count in counts.items():
        if front := [row for rank in range(10) for row in change.tx.page(queue, state, (rank, 0), 20)]:
            ready = min(row.ready_at or max(row.due, row.sent_at) for row in front)
            census.append(
                StateCount(state, state != DELAYED, "", count, min(row.sent_at for row in front), ready)
            )
    return census


def stats(change: Change, queue: str, *, quick: bool = False) -> QueueStats:
    """With `quick`, a long dead queue has no counts by cause."""
    found = change.queue(queue)
    census = _quick_state_counts(change, queue) if quick else change.tx.state_counts(queue, change.now)
    counts: Counter[str] = Counter()
    causes: dict[str, Counter[str]] = {name: Counter() for name in _CAUSE}
    for state, due, cause, count, *_ in census:
        if state in (HELD, PARKED):
            counts["in_flight" if state == HELD else "parked"] += count
        elif state in (DELAYED, BLOCKED) and not due:
            counts["delayed"] += count
        else:
            counts["ready"] += count
            counts["blocked"] += count * (state == BLOCKED)
        for name, value in zip(_CAUSE, cause_of(cause) if cause else (), strict=False):
            if value is not None:
                causes[name][value] += count
    sides: tuple[Side | None, ...] = (None, "send", "receive", "both")
    side = sides[found.send_paused + 2 * found.receive_paused]
    return QueueStats(
        queue=queue,
        kind=found.kind,
        destination=found.destination,
        depth=sum(entry.rows for entry in census),
        **{name: counts[name] for name in ("ready", "blocked", "delayed", "in_flight", "parked")},
        oldest_age=_age(change, [entry.first_sent for entry in census]),
        oldest_ready_age=_age(
            change, [e.first_ready for e in census if e.state == READY or (e.state == DELAYED and e.due)]
        ),
        paused=side is not None,
        paused_side=side,
        last_error=_last_error(change, queue),
        by_source=dict(causes["source"]),
        by_reason=dict(causes["reason"]),
        by_error_type=dict(causes["error_type"]),
    )


def _age(change: Change, instants: list[int]) -> float | None:
    return max(0, change.now - min(instants)) / SECOND if instants else None


def _last_error(change: Change, queue: str) -> ErrorInfo | None:
    return stored_error(change.tx.value(last_error_key(queue), 0))


def instance_of(row: table.InstanceRow) -> Instance:
    return Instance(
        row.process, row.call_id, row.waiting_for or "its next step to run", to_datetime(row.since)
    )


def instances(ledger: Ledger, reception: str | None) -> Iterator[Instance]:
    after = ""
    while rows := ledger.store.read(partial(table.page, after=after, limit=_PAGE)):
        after = rows[-1].call_id
        yield from (instance_of(row) for row in rows if reception in (None, row.queue))


def trace_events(ledger: Ledger, trace_id: str) -> list[Event]:
    rows = ledger.store.read(lambda tx: tx.events(("message_id", "trace_id"), trace_id))
    return [event_of(ledger.name, row) for row in rows]


def events(ledger: Ledger, id: str) -> list[Event]:
    """The events of the messages that `id` names, by their own id or any other."""
    if not isinstance(id, str):
        raise ConfigurationError(f"the id is {quoted(id)}: give a str")
    key = index_key(id)
    # A publication's own event may have been pruned while its copies live on.
    rows = ledger.store.read(
        lambda tx: tx.events(_IDS, key) or tx.events_from(f"{key}{COPY}0", f"{key}{COPY}:")
    )
    return [event_of(ledger.name, row) for row in rows]
