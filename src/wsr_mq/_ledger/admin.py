"""What an operator does to messages: purging, redriving, and deleting a queue with them."""

from __future__ import annotations

from array import array
from collections.abc import Iterable, Iterator
from functools import cache, partial
from itertools import islice

from wsr_mq._ledger import instances
from wsr_mq._ledger.change import NO_FACTS, Change, place_of, queue_keys
from wsr_mq._ledger.definitions import redefine
from wsr_mq._ledger.failure import instance_of, places_of, reread
from wsr_mq._ledger.ledger import Ledger
from wsr_mq._ledger.reports import Filters, definition, matching
from wsr_mq._ledger.settle import finish
from wsr_mq._ledger.views import FailureState, cause_of, failure_state, header_of, in_doubt
from wsr_mq._model.codec import dumps, encode_body
from wsr_mq._model.errors import ConfigurationError, IllegalStateError, InvalidDestinationError
from wsr_mq._model.events import PURGED, REDRIVEN
from wsr_mq._model.queue import Queue, check_count
from wsr_mq._model.transfer import HORIZON
from wsr_mq._store import subscriptions
from wsr_mq._store.rows import ASLEEP, HELD, STATES, Row
from wsr_mq._store.sql import PAGE, START


def _pages(change: Change, queue: str, state: int) -> Iterator[list[Row]]:
    position = START
    while rows := change.tx.page(queue, state, position, PAGE):
        position = rows[-1].rank, rows[-1].seq
        yield rows


def delete(ledger: Ledger, name: str, force: bool) -> None:
    def work(change: Change) -> None:
        change.queue(name)
        if count := change.tx.count(name, "TRUE"):  # with the instances that wait
            if not force:
                raise IllegalStateError(
                    f"the queue {name!r} is not empty (depth {count}): empty it first, or pass force=True",
                    error_code="queue_not_empty",
                )
            change.log_queue("warning", "queue.purged", name, {"count": count})
        for state in (*STATES, ASLEEP):
            for rows in _pages(change, name, state):
                for row in rows:
                    row.lane = ""  # no turn is passed on
                _purge(change, rows)
                change.flush()
        subscriptions.drop(change.tx, queue=name)
        change.tx.drop_queue(name)
        change.tx.drop_values(queue_keys(name))
        change.rings.add(name)

    if force:
        sum(purge(ledger, name, {}))  # in steps, so that other queues are not kept waiting
    definition(ledger, name)
    redefine(ledger, work)


def _purge(change: Change, rows: list[Row]) -> None:
    # If a peer may have the message, its key must go on refusing a second one.
    keyed = [row for row in rows if row.dedup and not in_doubt(row)]
    own = [row.dedup for row in keyed if (change.tx.value(row.dedup, 0) or "").partition(" ")[0] == row.id]
    change.tx.drop_keys(own)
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
    """Yields how many messages each step deleted. One that a live consumer is handling stays."""

    def work(change: Change, rows: list[Row]) -> int:
        change.lock(places_of(change, rows), [row.dedup for row in rows if row.dedup])
        if rows := reread(change, rows):
            _purge(change, rows)
            change.log_queue("warning", "queue.purged", queue, {"count": len(rows)})
        return len(rows)

    for rows in _in_steps(ledger, queue, filters):
        yield len(rows) if dry_run else ledger.write(partial(work, rows=rows))


def redrive(
    ledger: Ledger, name: str, filters: Filters, limit: int | None, dry_run: bool, body: object = ...
) -> Iterator[int]:
    """Yields how many messages each step moved."""
    mended = None if body is ... else encode_body(body)
    left = 2**63 if limit is None else check_count(limit, "limit", 0)
    if (dead := definition(ledger, name)).kind != "dead":
        raise InvalidDestinationError(
            f"{name!r} is a {dead.kind} queue: redrive a dead queue", error_code="wrong_queue_kind"
        )
    rooms: dict[str, int] = {}
    for rows in [_the_one(ledger, name, filters)] if mended else _in_steps(ledger, name, filters):
        if dry_run:
            moved = len(ledger.read(partial(_returnable, rows=rows, limit=left, rooms=rooms)))
        else:
            moved = ledger.write(partial(_return, rows=rows, limit=left, mended=mended))
        yield moved
        left -= moved
        if not left:
            return


def _the_one(ledger: Ledger, queue: str, filters: Filters) -> list[Row]:
    """The message that is to get a new body."""
    rows = list(islice(free(ledger, matching(ledger, queue, filters)), 2))
    if len(rows) != 1:
        raise ConfigurationError(
            f"a new body is for exactly one message, and {'several match' if rows else 'none matches'}: "
            "name it in ids"
        )
    if in_doubt(rows[0]):
        raise IllegalStateError(
            f"the peer may have {rows[0].id} already, and would then ignore a new body: "
            "redrive it as it is, and mend it there",
            error_code="in_doubt",
        )
    return rows


def _source(change: Change, row: Row) -> Queue | None:
    queue = change.find_queue(cause_of(row.cause).source)
    return queue if queue and queue.kind in ("local", "transfer") else None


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


def _return(change: Change, rows: list[Row], limit: int, mended: tuple[int, bytes] | None) -> int:
    places = [(q.name, place_of(q, header_of(row))[1]) for row in rows if (q := _source(change, row))]
    change.lock(places + [(row.queue, "") for row in rows])
    found = _returnable(change, reread(change, rows), limit, {})
    change.remove([row for row, _ in found], keep_bodies=not mended)
    for row, queue in found:
        ttl, dead_queue = row.ttl if 0 < row.ttl < HORIZON else queue.ttl, row.queue
        row.due, row.expires, row.cause = 0, change.now + ttl if ttl else 0, ""
        old = failure_state(row)
        kept = FailureState(in_doubt=old.in_doubt, edition=old.edition + bool(mended))
        row.trouble = "" if kept == FailureState() else kept.dumps()
        header, body, facts = (
            header_of(row),
            None,
            {"dead_queue": dead_queue, **({"mended": True} if mended else {})},
        )
        if mended:
            (row.format, body), row.header = mended, dumps(header) if header else ""
        change.add(queue, row, header, body, REDRIVEN, facts)
        if instance_of(change, row):
            instances.resume(change, row)
    return len(found)
