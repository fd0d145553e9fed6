"""Looking at queues and history: filters, browsing, statistics and events.

The invariant: nothing here writes, and no read stays open while a caller has a row. A browse reads a page
at a time, so one that is abandoned holds nothing back. It is no snapshot: messages may come and go meanwhile.
"""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice, takewhile
from operator import attrgetter
from typing import Literal, TypedDict

import attrs

from wsr_mq._ledger.change import Change
from wsr_mq._ledger.failure import in_send_order, last_error_key
from wsr_mq._ledger.flow import present_allowance
from wsr_mq._ledger.ledger import Ledger
from wsr_mq._ledger.passage import COPY
from wsr_mq._ledger.views import Cause, body_or_bytes, cause_of, event_of, message_of, pin_of, stored_error
from wsr_mq._model.clock import SECOND, to_datetime
from wsr_mq._model.errors import ConfigurationError
from wsr_mq._model.events import Event, Instance, QueueStats
from wsr_mq._model.message import ErrorInfo, Message, Reason
from wsr_mq._model.queue import Queue, Side, check_choice, check_queue_name
from wsr_mq._model.selector import Selector, parse_selector
from wsr_mq._model.text import index_key, quoted
from wsr_mq._store import instances as table
from wsr_mq._store import previews
from wsr_mq._store.rows import (
    ASLEEP,
    BLOCKED,
    DELAYED,
    HELD,
    PARKED,
    READY,
    STATES,
    EventRow,
    Row,
    StateCount,
)
from wsr_mq._store.sql import START, Pin, Position, Tx

_PAGE = 200
_LAST_SEQ = 2**63 - 1
_LONG = 20_000  # rows, past which `quick` statistics do not read the whole queue
_MOST_COUNTS = 1000  # in each of a dead queue's `by_` statistics
_CAUSE = ("source", "reason", "error_type", "cause")  # the fields of a Cause, each of which is a filter
_IDS = ("message_id", "correlation", "call_id", "common_id")  # the columns by which an event is found

_FilterName = Literal["ids", "selector", "source", "reason", "error_type", "cause"]


class Filters(TypedDict, total=False):
    ids: Collection[str] | None
    selector: str | Selector | None
    source: str | None
    reason: Reason | None
    error_type: str | None
    cause: str | None


def definition(ledger: Ledger, queue: str) -> Queue:
    check_queue_name(queue)
    return ledger.read(lambda change: change.queue(queue))


def matching(ledger: Ledger, queue: str, filters: Filters) -> Iterator[Row]:
    """Checks its arguments at once, then streams rows in the queue's order, holding nothing open."""
    rows, wanted = candidates(ledger, queue, filters, None)
    return filter(wanted, rows)


def matching_in_send_order(ledger: Ledger, queue: str, filters: Filters) -> Iterator[Row]:
    """Reads little more than its caller takes. It leaves out what is sent from now on, and so it ends.

    Each rank is in send order by itself, so this merges a scan of each rank that the queue has.
    """
    rows, wanted = candidates(ledger, queue, filters, None)
    if filters.get("ids") is not None:
        return filter(wanted, in_send_order(rows))
    last_seq = ledger.store.read(previews.last_seq)
    pin = pin_of(parse_selector(filters.get("selector")))

    def of_one_rank(first: Row, rest: Iterator[Row]) -> Iterator[Row]:
        return takewhile(lambda row: row.rank == first.rank and row.seq <= last_seq, chain([first], rest))

    ranks: list[Iterator[Row]] = []
    position = START
    while True:
        scan = _scan(ledger, queue, pin, position, size=1)
        first = next(scan, None)
        if first is None:
            merged: Iterable[Row] = heapq.merge(*ranks, key=attrgetter("seq"))
            return filter(wanted, merged)
        ranks.append(of_one_rank(first, scan))
        position = first.rank, _LAST_SEQ


def candidates(
    ledger: Ledger, queue: str, filters: Filters, after: Position | None
) -> tuple[Iterator[Row], Callable[[Row], bool]]:
    """The rows that may match, and the test of whether one does."""
    for name in filters:
        check_choice(name, "a filter's name", _FilterName)
    if filters.get("reason") is not None:
        check_choice(filters["reason"], "reason", Reason)
    selector = parse_selector(filters.get("selector"))
    cause_filters = _cause_filters(filters)
    definition(ledger, queue)

    def wanted(row: Row) -> bool:
        for name, value in cause_filters.items():
            if not row.cause or getattr(cause_of(row.cause), name) != value:
                return False
        return selector is None or selector.matches(message_of(row, None, marked=False))

    start = after or START
    ids = filters.get("ids")
    if ids is None:
        return _scan(ledger, queue, pin_of(selector), start), wanted
    return (row for row in _named(ledger, queue, ids) if _position(row) > start), wanted


def _cause_filters(filters: Filters) -> dict[str, str]:
    given = {}
    for name in _CAUSE:
        value = filters.get(name)
        if value is None:
            continue
        if not isinstance(value, str):
            raise ConfigurationError(f"{name} is {quoted(value)}: give its name, as a str")
        given[name] = value
    return given


def _position(row: Row) -> Position:
    return row.rank, row.seq


def _named(ledger: Ledger, queue: str, ids: Collection[str]) -> list[Row]:
    is_collection = isinstance(ids, Iterable) and not isinstance(ids, str)
    names = list(ids) if is_collection else []
    if not is_collection or not all(isinstance(name, str) for name in names):
        raise ConfigurationError(f"ids is {quoted(ids)}: give a list of message ids")
    keys = {index_key(name) for name in names}
    rows = ledger.store.read(lambda tx: tx.with_ids(sorted(keys)))
    return sorted((row for row in rows if row.queue == queue), key=_position)


def _scan(ledger: Ledger, queue: str, pin: Pin, position: Position, size: int = _PAGE) -> Iterator[Row]:
    """The index is by state, so a page of the queue is merged from a page of each state, in one snapshot."""

    def next_page(tx: Tx) -> list[Row]:
        pages = [tx.page(queue, state, position, size, pin) for state in STATES]
        return list(islice(heapq.merge(*pages, key=_position), size))

    while True:
        rows = ledger.store.read(next_page, snapshot=True)
        if not rows:
            return
        position = _position(rows[-1])
        size = min(4 * size, _PAGE)
        yield from rows


def messages(ledger: Ledger, rows: Iterable[Row]) -> Iterator[Message]:
    """Leaves out a row whose long body has been deleted since it was read."""
    for row in rows:
        data = ledger.store.read(partial(Tx.body, row=row)) if row.parts else row.body
        if data is not None:
            yield message_of(row, body_or_bytes(row, data))


def depth(change: Change, queue: str) -> int:
    found = change.queue(queue)
    return change.tx.counter(queue) if found.capacity and not found.counting else change.tx.count(queue)


def _quick_state_counts(change: Change, queue: str) -> list[StateCount]:
    """On a long queue the counts by state are exact, and the ages are those of the front of each priority."""
    counts = change.tx.counts(queue)
    if sum(counts.values()) <= _LONG:
        return change.tx.state_counts(queue, change.now)
    state_counts = []
    for state, count in counts.items():
        front = []
        page = change.tx.page(queue, state, START, 20)
        while page:
            front += page
            page = change.tx.page(queue, state, (page[-1].rank, _LAST_SEQ), 20)
        if not front:
            continue
        entry = StateCount(
            state=state,
            due=state != DELAYED,
            cause="",
            rows=count,
            first_sent=min(row.sent_at for row in front),
            first_ready=min(row.ready_at for row in front),
        )
        state_counts.append(entry)
    return state_counts


def stats(change: Change, queue: str, *, quick: bool = False) -> QueueStats:
    """With `quick`, a long dead queue has no counts by cause."""
    found = change.queue(queue)
    entries = _quick_state_counts(change, queue) if quick else change.tx.state_counts(queue, change.now)
    in_flight = parked = delayed = ready = blocked = 0
    ready_since = []
    for entry in entries:
        if entry.state == HELD:
            in_flight += entry.rows
        elif entry.state == PARKED:
            parked += entry.rows
        elif entry.state != READY and not entry.due:
            delayed += entry.rows
        elif entry.state == BLOCKED:
            ready += entry.rows
            blocked += entry.rows
        else:  # READY, or DELAYED and due, though no sweep has come by yet
            ready += entry.rows
            ready_since.append(entry.first_ready)
    heads, since = change.tx.unplaced_heads(queue, change.now) if blocked else (0, 0)
    if heads:
        blocked = max(0, blocked - heads)
        ready_since.append(since)
    side = _paused_side(found)
    deaths = [(cause_of(entry.cause), entry.rows) for entry in entries if entry.cause]
    return QueueStats(
        queue=queue,
        kind=found.kind,
        destination=found.destination,
        depth=sum(entry.rows for entry in entries),
        ready=ready,
        blocked=blocked,
        delayed=delayed,
        in_flight=in_flight,
        parked=parked,
        oldest_age=_age(change, [entry.first_sent for entry in entries]),
        oldest_ready_age=_age(change, ready_since),
        paused=side is not None,
        paused_side=side,
        last_error=_last_error(change, queue),
        by_source=_count_by(deaths, "source"),
        by_reason=_count_by(deaths, "reason"),
        by_error_type=_count_by(deaths, "error_type"),
        by_cause=_count_by(deaths, "cause"),
        rate=found.rate,
        max_in_flight=found.max_in_flight,
        limited_by=present_allowance(change, found).limit if ready_since and found.delivers else None,
    )


def _count_by(deaths: list[tuple[Cause, int]], field: str) -> dict[str, int]:
    """The dead messages for each value of one field of their cause. Errors' texts can vary without end."""
    counts: Counter[str] = Counter()
    for cause, rows in deaths:
        value = getattr(cause, field)
        if value is not None:
            counts[value] += rows
    return dict(counts.most_common(_MOST_COUNTS))


def _paused_side(queue: Queue) -> Side | None:
    if queue.send_paused and queue.receive_paused:
        return "both"
    if queue.send_paused:
        return "send"
    if queue.receive_paused:
        return "receive"
    return None


def _age(change: Change, instants: list[int]) -> float | None:
    return max(0, change.now - min(instants)) / SECOND if instants else None


def _last_error(change: Change, queue: str) -> ErrorInfo | None:
    return stored_error(change.tx.value(last_error_key(queue), 0))


def instances_of(change: Change, rows: Sequence[table.InstanceRow]) -> list[Instance]:
    requests = {(row.id, row.queue): row for row in change.tx.with_ids([row.message_id for row in rows])}
    found = []
    for row in rows:
        request = requests.get((row.message_id, row.queue))
        instance = Instance(
            process=row.process,
            client_correlation_id=row.call_id,
            waiting_for=row.waiting_for or "its next step to run",
            since=to_datetime(row.since),
            state="waiting" if request and request.state == ASLEEP else "running",
        )
        if request is None or request.state == PARKED:
            instance = attrs.evolve(instance, state="dead", waiting_for="an operator, as it is dead")
        found.append(instance)
    return found


def instances(ledger: Ledger, reception: str | None) -> Iterator[Instance]:
    after = ""
    while True:
        rows = ledger.store.read(partial(table.page, after=after, limit=_PAGE))
        if not rows:
            return
        after = rows[-1].call_id
        own = [row for row in rows if reception in (None, row.queue)]
        yield from ledger.read(partial(instances_of, rows=own), snapshot=True)


def trace_events(ledger: Ledger, *trace_ids: str) -> list[Event]:
    rows = ledger.store.read(lambda tx: tx.events(("message_id", "trace_id"), *trace_ids))
    return [event_of(ledger.name, row) for row in rows]


def events(ledger: Ledger, id: str) -> list[Event]:
    """The events of the messages that `id` names, by their own id or any other."""
    if not isinstance(id, str):
        raise ConfigurationError(f"the id is {quoted(id)}: give a str")
    key = index_key(id)

    def find(tx: Tx) -> list[EventRow]:
        # A publication's own event may have been pruned while its copies live on. ":" sorts after "9".
        return tx.events(_IDS, key) or tx.events_from(f"{key}{COPY}0", f"{key}{COPY}:")

    return [event_of(ledger.name, row) for row in ledger.store.read(find)]
