"""What an operator does: declare, pause and delete queues; purge and redrive messages."""

from __future__ import annotations

import time
from array import array
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial

import attrs

from wsr_mq._ledger import instances, reorder
from wsr_mq._ledger.change import NO_FACTS, Change, place_of, queue_keys
from wsr_mq._ledger.failure import instance_of, reread
from wsr_mq._ledger.ledger import Ledger
from wsr_mq._ledger.reports import Filters, definition, matching
from wsr_mq._ledger.settle import finish
from wsr_mq._ledger.views import FailureState, cause_of, failure_state, header_of
from wsr_mq._model.errors import ConfigurationError, IllegalStateError, InvalidDestinationError, StoreError
from wsr_mq._model.events import PURGED, REDRIVEN
from wsr_mq._model.fate import discards_expired_anyway
from wsr_mq._model.log import log
from wsr_mq._model.parcel import HORIZON
from wsr_mq._model.queue import Queue, Side, check_choice, check_count, check_queue_name
from wsr_mq._store.rows import ASLEEP, HELD, STATES, Row
from wsr_mq._store.sql import PAGE, START


def _redefine(ledger: Ledger, work: Callable[[Change], None]) -> None:
    def alone(change: Change) -> None:
        change.tx.lock_queues()
        work(change)

    ledger.write(alone)
    ledger.revision += 1


def declare(ledger: Ledger, wanted: Queue) -> None:
    def merged(old: Queue) -> Queue:
        kept = {name: getattr(old, name) for name in ("send_paused", "receive_paused", "reordering")}
        return attrs.evolve(wanted, **kept)

    def work(change: Change) -> None:
        old = _sound(change, wanted.name)
        new = merged(old) if old else wanted
        _check_fits(change, old, new)
        change.define(new)
        if old and old != new:
            before, after = attrs.asdict(old), attrs.asdict(new)
            changed = [name for name in after if before[name] != after[name]]
            change.lines.append(("info", "queue.changed", {"queue": new.name, "options": changed}, None))
            if old.ordered != new.ordered:
                reorder.begin(change, new)

    def create(change: Change) -> Queue:
        """Nobody uses a queue that is not there, so this need not wait for other writers."""
        change.lock([], [f"queue {wanted.name}"])
        if not _sound(change, wanted.name):
            work(change)
        return change.queue(wanted.name)

    old = ledger.read(partial(_sound, name=wanted.name)) or ledger.write(create)
    if old != merged(old):
        _redefine(ledger, work)
    if old.reordering or old.ordered != wanted.ordered:
        while ledger.write(partial(reorder.step, name=wanted.name), sync=False):
            time.sleep(reorder.REST)
    if discards_expired_anyway(wanted):
        advice = (
            "expired messages are deleted even if the dead queue has room: set max_deliveries to keep them"
        )
        log(
            "warning",
            "queue.discards_expired",
            {"manager": ledger.name, "queue": wanted.name, "advice": advice},
        )


def _sound(change: Change, name: str) -> Queue | None:
    """A damaged definition counts as none, so that declaring the queue again replaces it."""
    try:
        return change.find_queue(name)
    except StoreError as error:
        if error.error_code != "store_damaged":
            raise
        return None


def _check_fits(change: Change, old: Queue | None, new: Queue) -> None:
    if old and old.kind != new.kind:
        raise ConfigurationError(
            f"{new.name!r} is already a {old.kind} queue: choose another name, or delete_queue() first",
            error_code="wrong_queue_kind",
        )
    if not new.dead_queue:
        return
    dead = new if new.dead_queue == new.name else change.find_queue(new.dead_queue)
    if dead and dead.kind != "dead":
        raise ConfigurationError(
            f"dead_queue is {dead.name!r}, a {dead.kind} queue: name one made with create_dead_queue()",
            error_code="wrong_queue_kind",
        )


def _pages(change: Change, queue: str, state: int) -> Iterator[list[Row]]:
    position = START
    while rows := change.tx.page(queue, state, position, PAGE):
        position = rows[-1].rank, rows[-1].seq
        yield rows


def set_paused(ledger: Ledger, name: str, side: Side, paused: bool) -> None:
    check_queue_name(name)
    sides = ("send", "receive") if check_choice(side, "side", Side) == "both" else (side,)
    flags = {f"{side}_paused": paused for side in sides}
    _redefine(ledger, lambda change: change.define(attrs.evolve(change.queue(name), **flags)))  # type: ignore[arg-type]


def delete(ledger: Ledger, name: str, force: bool) -> None:
    def work(change: Change) -> None:
        change.queue(name)
        if count := change.tx.count(name, "TRUE"):  # with the instances that wait
            if not force:
                raise IllegalStateError(
                    f"the queue {name!r} is not empty (depth {count}): empty it first, or pass force=True",
                    error_code="queue_not_empty",
                )
            change.lines.append(("warning", "queue.purged", {"queue": name, "count": count}, None))
        for state in (*STATES, ASLEEP):
            for rows in _pages(change, name, state):
                for row in rows:
                    row.lane = ""  # no turn is passed on
                _purge(change, rows)
                change.flush()
        change.tx.drop_queue(name)
        change.tx.drop_values(queue_keys(name))
        change.rings.add(name)

    if force:
        sum(purge(ledger, name, {}))  # in steps, so that other queues are not kept waiting
    definition(ledger, name)
    _redefine(ledger, work)


def _purge(change: Change, rows: list[Row]) -> None:
    finish(change, rows, PURGED, NO_FACTS)
    for row in rows:
        if row.call_id and (row.exempt or row.cause):
            instances.end(change, row, NO_FACTS)


def free(ledger: Ledger, rows: Iterable[Row]) -> Iterator[Row]:
    """Leaves out those that a live consumer is handling."""
    is_lost = cache(lambda holder: bool(ledger.lost({holder})))
    return (row for row in rows if row.state != HELD or is_lost(row.holder))


def _in_steps(ledger: Ledger, queue: str, filters: Filters) -> Iterator[list[Row]]:
    """The rows that match now, in send order. One that arrives later is left alone, so the job ends."""
    seqs = array("q", sorted(row.seq for row in matching(ledger, queue, filters)))
    for start in range(0, len(seqs), PAGE):
        rows = ledger.store.read(lambda tx: tx.peek(seqs[start : start + PAGE].tolist()))  # noqa: B023
        yield sorted(free(ledger, (row for row in rows if row.queue == queue)), key=lambda row: row.seq)


def purge(ledger: Ledger, queue: str, filters: Filters, *, dry_run: bool = False) -> Iterator[int]:
    """Yields how many messages each step deleted. One that is being handled stays."""

    def work(change: Change, rows: list[Row]) -> int:
        if rows := reread(change, rows):
            _purge(change, rows)
            change.lines.append(("warning", "queue.purged", {"queue": queue, "count": len(rows)}, None))
        return len(rows)

    for rows in _in_steps(ledger, queue, filters):
        yield len(rows) if dry_run else ledger.write(partial(work, rows=rows))


def redrive(ledger: Ledger, name: str, filters: Filters, limit: int | None, dry_run: bool) -> Iterator[int]:
    """Yields how many messages each step moved."""
    left = 2**63 if limit is None else check_count(limit, "limit", 0)
    if (dead := definition(ledger, name)).kind != "dead":
        raise InvalidDestinationError(
            f"{name!r} is a {dead.kind} queue: redrive a dead queue", error_code="wrong_queue_kind"
        )
    rooms: dict[str, int] = {}
    for rows in _in_steps(ledger, name, filters):
        if dry_run:
            moved = len(ledger.read(partial(_returnable, rows=rows, limit=left, rooms=rooms)))
        else:
            moved = ledger.write(partial(_return, rows=rows, limit=left))
        yield moved
        left -= moved
        if not left:
            return


def _source(change: Change, row: Row) -> Queue | None:
    queue = change.find_queue(cause_of(row.cause).source)
    return queue if queue and queue.kind != "dead" else None


def _returnable(
    change: Change, rows: Iterable[Row], limit: int, rooms: dict[str, int]
) -> list[tuple[Row, Queue]]:
    found: list[tuple[Row, Queue]] = []
    for row in rows:
        queue = _source(change, row)
        if not queue or len(found) >= limit:
            continue
        if instance_of(change, row):  # it needs no room
            found.append((row, queue))
        elif rooms.setdefault(queue.name, change.room(queue)) > 0:
            rooms[queue.name] -= 1
            found.append((row, queue))
    return found


def _return(change: Change, rows: list[Row], limit: int) -> int:
    places = [(q.name, place_of(q, header_of(row))[1]) for row in rows if (q := _source(change, row))]
    change.lock(places + [(row.queue, "") for row in rows])
    found = _returnable(change, reread(change, rows), limit, {})
    change.remove([row for row, _ in found], keep_bodies=True)
    for row, queue in found:
        ttl, dead_queue = row.ttl if 0 < row.ttl < HORIZON else queue.ttl, row.queue
        row.due, row.expires, row.cause = 0, change.now + ttl if ttl else 0, ""
        old = failure_state(row)
        kept = FailureState(in_doubt=old.in_doubt, edition=old.edition)
        row.trouble = "" if kept == FailureState() else kept.dumps()
        change.add(queue, row, header_of(row), None, REDRIVEN, {"dead_queue": dead_queue})
        if instance_of(change, row):
            instances.resume(change, row)
    return len(found)
