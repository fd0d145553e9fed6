"""What an operator does to messages: purging, redriving, and deleting a queue with them.

Each may cover millions of rows while the queue is in use. So it reads the rows that match with no lock, and
deals with at most a page of them in each write. That write locks its rows and leaves out any that have moved
since. An interrupted job has therefore done whole pages, and can be run again. A purge lists all its rows
first, so that it spares a message that dies into the queue meanwhile.

The invariant: only deleting its queue takes a message from a live consumer.
"""

from __future__ import annotations

from array import array
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice

import attrs

from wsr_mq._ledger import instances
from wsr_mq._ledger.change import NO_FACTS, Change, place_of
from wsr_mq._ledger.definitions import drop_leftover_keys, redefine
from wsr_mq._ledger.failure import in_send_order, instance_of, places_of, reread, untouched
from wsr_mq._ledger.ledger import Ledger
from wsr_mq._ledger.posting import answer_deleted_call
from wsr_mq._ledger.reports import Filters, definition, matching, matching_in_send_order
from wsr_mq._ledger.settle import finish
from wsr_mq._ledger.views import FailureState, cause_of, failure_state, header_of, in_doubt
from wsr_mq._model.codec import Header, dumps, encode_body, make_header
from wsr_mq._model.errors import ConfigurationError, IllegalStateError, InvalidDestinationError
from wsr_mq._model.events import PURGED, REDRIVEN
from wsr_mq._model.message import FINE_PRIORITY
from wsr_mq._model.queue import Queue, Rate, as_rate, check_count, forget_queue
from wsr_mq._model.transfer import HORIZON
from wsr_mq._store import subscriptions
from wsr_mq._store.rows import ASLEEP, HELD, STATES, Row, checksum
from wsr_mq._store.sql import PAGE, START

EncodedBody = tuple[int, bytes]  # a format and its bytes


def delete(ledger: Ledger, name: str, force: bool) -> None:
    definition(ledger, name)  # raises for an unknown queue before other writers are shut out
    if force:
        for _ in purge(ledger, name, {}):  # which shuts no other writer out
            pass
    else:
        count = ledger.store.read(lambda tx: tx.count(name, "TRUE"))  # with the instances that wait
        if count:
            raise _not_empty(name, count)
    while not redefine(ledger, name, partial(_delete_step, name=name, force=force)):
        pass
    drop_leftover_keys(ledger, name)


def _not_empty(name: str, count: int) -> IllegalStateError:
    return IllegalStateError(
        f"the queue {name!r} is not empty (depth {count}): empty it first, or pass force=True",
        error_code="queue_not_empty",
    )


def _delete_step(change: Change, name: str, force: bool) -> bool:
    """Deletes a page of the rows that a purge leaves, and the queue with the last. Returns whether it has."""
    queue = change.queue(name)
    rows: list[Row] = []
    for state in (*STATES, ASLEEP):
        rows += change.tx.page(name, state, START, PAGE - len(rows))
    if rows:
        if not force:
            raise _not_empty(name, len(rows))
        change.log_queue("warning", "queue.purged", name, {"count": len(rows)})
        _purge(change, rows)
        change.flush()
        if change.tx.count_up_to(name, 1):
            change.define(attrs.evolve(queue, send_paused=True))  # or senders could outrun the steps
            return False
    subscriptions.drop(change.tx, queue=name)
    change.tx.drop_queue(name)
    change.to_wake.add(name)
    forget_queue(queue)
    return True


def _purge(change: Change, rows: list[Row]) -> None:
    """Deletes rows, with their dedup keys and the instances whose requests they are."""
    own = []
    for row in rows:
        # If a peer may have the message, its key must go on refusing a second one.
        if row.dedup and not in_doubt(row):
            # An expired key is left to the pruner, as an application's open transaction may have taken it.
            remembered = change.tx.value(row.dedup, change.now) or ""
            first_id, _, _ = remembered.partition(" ")
            if first_id == row.id:  # otherwise its window ended, and a later send has the key
                own.append(row.dedup)
    change.tx.drop_keys(own)
    finish(change, rows, PURGED, NO_FACTS)
    of_calls = [row for row in rows if row.call_id and (row.exempt or row.cause)]
    for row in of_calls:
        instances.end(change, row, NO_FACTS, purged=True)
    for row in of_calls:  # only now, as a caller that went with them needs no answer
        answer_deleted_call(change, row)


def free(ledger: Ledger, rows: Iterable[Row]) -> Iterator[Row]:
    """Leaves out those that a live consumer is handling."""
    is_lost: dict[str, bool] = {}  # by holder
    for row in rows:
        if row.state == HELD and row.holder not in is_lost:
            is_lost[row.holder] = bool(ledger.lost({row.holder}))
        if row.state != HELD or is_lost[row.holder]:
            yield row


def _in_steps(ledger: Ledger, queue: str, filters: Filters) -> Iterator[list[Row]]:
    """The rows that match now, in send order. One that arrives later is left alone, so the job ends."""
    found = array("q")
    replaceable = set()  # the ids of those whose seq a later message may take
    for row in matching(ledger, queue, filters):
        found.append(row.seq)
        if row.collapse:
            replaceable.add(row.id)
    seqs = array("q", sorted(found))
    for start in range(0, len(seqs), PAGE):
        rows = _still_free(ledger, queue, seqs[start : start + PAGE].tolist())
        yield [row for row in rows if not row.collapse or row.id in replaceable]


def _still_free(ledger: Ledger, queue: str, seqs: list[int]) -> list[Row]:
    rows = ledger.store.read(lambda tx: tx.peek(seqs))
    on_queue = [row for row in rows if row.queue == queue]
    return in_send_order(free(ledger, on_queue))


def _passed_over(change: Change, rows: list[Row], locked: list[Row]) -> list[Row]:
    """Those that `reread` left out only because a claim has locked them. That claim may yet roll back."""
    seqs = {row.seq for row in rows} - {row.seq for row in locked}
    return untouched(rows, change.tx.peek(sorted(seqs))) if seqs else []


def await_claim(ledger: Ledger, rest: list[Row]) -> None:
    """Of the first row that a step has left over. This write holds no other lock, so it cannot deadlock."""
    if rest:
        ledger.store.write(lambda tx: tx.get([rest[0].seq]), sync=False)


def purge(ledger: Ledger, queue: str, filters: Filters, *, dry_run: bool = False) -> Iterator[int]:
    """Yields how many messages each step deleted. One that a live consumer is handling stays."""
    for rows in _in_steps(ledger, queue, filters):
        if dry_run:
            yield len(rows)
            continue
        while rows:
            count, rows = ledger.write(partial(purge_step, queue=queue, rows=rows))
            yield count
            await_claim(ledger, rows)


def purge_step(change: Change, queue: str, rows: list[Row]) -> tuple[int, list[Row]]:
    """Returns how many it deleted, and the rows that are left over for another step."""
    change.lock(places_of(change, rows), [row.dedup for row in rows if row.dedup])
    locked = reread(change, rows)
    rest = _passed_over(change, rows, locked)
    if locked:
        _purge(change, locked)
        change.log_queue("warning", "queue.purged", queue, {"count": len(locked)})
    return len(locked), rest


@attrs.frozen
class Return:
    """How a redrive sends its messages back."""

    new_body: EncodedBody | None
    priority: int | None
    rate: Rate | None
    began: int

    def due(self, place: int) -> int:
        """Of the message at that place in the whole redrive, from 0."""
        if self.rate is None or place < self.rate.burst:
            return 0
        return min(
            self.began + round((place + 1 - self.rate.burst) * self.rate._interval), self.began + HORIZON
        )


def redrive(
    ledger: Ledger,
    name: str,
    filters: Filters,
    limit: int | None,
    dry_run: bool,
    body: object = ...,
    rate: Rate | float | None = None,
    priority: int | None = None,
) -> Iterator[int]:
    """Yields how many messages each step moved. With a `body`, it mends and moves exactly one."""
    new_body = None if body is ... else encode_body(body)
    make_header({"priority": priority})  # checks it
    how = Return(new_body, priority, None if rate is None else as_rate(rate), ledger.clock._time())
    total = 0
    left = 2**63 if limit is None else check_count(limit, "limit", 0)
    dead = definition(ledger, name)
    if dead.kind != "dead":
        raise InvalidDestinationError(
            f"{name!r} is a {dead.kind} queue: redrive a dead queue", error_code="wrong_queue_kind"
        )
    steps: Iterable[list[Row]]
    if new_body:
        steps = [_the_one(ledger, name, filters)]
    else:
        steps = _growing_steps(ledger, matching_in_send_order(ledger, name, filters), left)
    rooms: dict[str, int] = {}  # a dry run fills no queue, so it keeps count from step to step
    full: set[str] = set()  # these sources take no more, or a later row would overtake one that had to stay
    for rows in steps:
        while rows and left:
            if dry_run:
                moved = len(ledger.read(partial(_returnable, rows=rows, limit=left, rooms=rooms)))
                rows = []
            else:
                work = partial(redrive_step, rows=rows, limit=left, how=how, first=total, full=full)
                moved, full, rows = ledger.write(work)
            yield moved
            total += moved
            left -= moved
            await_claim(ledger, rows)
        if not left:
            return


def _growing_steps(ledger: Ledger, rows: Iterator[Row], wanted: int) -> Iterator[list[Row]]:
    """The first has only as many rows as are wanted. If some of them cannot go, the next is longer."""
    size = min(max(wanted, 1), PAGE)
    while True:
        step = list(islice(rows, size))
        if not step:
            return
        yield list(free(ledger, step))
        size = min(2 * size, PAGE)


def _the_one(ledger: Ledger, queue: str, filters: Filters) -> list[Row]:
    """The message that is to get a new body."""
    rows = list(islice(free(ledger, matching(ledger, queue, filters)), 2))
    if len(rows) != 1:
        found = "several match" if rows else "none matches"
        raise ConfigurationError(f"a new body is for exactly one message, and {found}: name it in ids")
    if in_doubt(rows[0]):
        raise IllegalStateError(
            f"the peer may have {rows[0].id} already, and would then ignore a new body: "
            "redrive it as it is, and mend it there",
            error_code="in_doubt",
        )
    return rows


def _source(change: Change, row: Row) -> Queue | None:
    """The queue on which the row died, if that can still take it."""
    queue = change.find_queue(cause_of(row.cause).source)
    return queue if queue and queue.kind in ("local", "transfer") else None


def _returnable(
    change: Change, rows: Iterable[Row], limit: int, rooms: dict[str, int]
) -> list[tuple[Row, Queue]]:
    """The rows that can go back, each with its source.

    `rooms` is how many more each source takes. It is negative once a row has had to stay.
    """
    found: list[tuple[Row, Queue]] = []
    for row in rows:
        queue = _source(change, row)
        if not queue or len(found) >= limit:
            continue
        if instance_of(change, row):  # it needs no room
            found.append((row, queue))
            continue
        if rooms.setdefault(queue.name, change.room(queue)) > 0:
            found.append((row, queue))
        rooms[queue.name] -= 1
    return found


def redrive_step(
    change: Change, rows: list[Row], limit: int, how: Return, first: int, full: set[str]
) -> tuple[int, set[str], list[Row]]:
    """Deletes each row from the dead queue and adds it to its source, where it gets a new seq.

    Returns how many it moved, all the sources that have turned one away so far, and the rows that are left
    over for another step. Those begin with one that it had to pass over, which no later one may overtake.
    """
    places = [(row.queue, "") for row in rows]
    for row in rows:
        source = _source(change, row)
        if source:
            _, lane = place_of(source, header_of(row))
            places.append((source.name, lane))
    change.lock(places)
    locked = reread(change, rows)
    rest = _passed_over(change, rows, locked)
    if rest:
        locked = [row for row in locked if row.seq < rest[0].seq]
        rest = in_send_order(row for row in rows if row.seq >= rest[0].seq)
    rooms = dict.fromkeys(full, -1)
    found = _returnable(change, locked, limit, rooms)
    change.remove([row for row, _ in found], keep_bodies=not how.new_body)
    for place, (row, source) in enumerate(found, first):
        _add_to_source(change, row, source, how, how.due(place))
    return len(found), {name for name, room in rooms.items() if room < 0}, rest


def _add_to_source(change: Change, row: Row, source: Queue, how: Return, due: int) -> None:
    """The message starts a new lifetime when it is due, and forgets its failures and its collapse key."""
    ttl = row.ttl if 0 < row.ttl < HORIZON else source.ttl
    row.expires = max(change.now, due) + ttl if ttl else 0
    row.due = due
    row.collapse = ""
    row.cause = ""

    old = failure_state(row)
    kept = FailureState(in_doubt=old.in_doubt, edition=old.edition)
    header = header_of(row)
    facts: dict[str, object] = {"dead_queue": row.queue}
    body = None
    if how.priority is not None:
        header = _with_priority(change, row, header, how.priority, is_mended=bool(how.new_body))
        facts["priority"] = how.priority
    if how.new_body:
        row.format, body = how.new_body
        row.header = dumps(header) if header else ""  # a damaged one must not get a good checksum
        kept.edition += 1
        facts["mended"] = True
    row.trouble = "" if kept == FailureState() else kept.dumps()

    change.add(source, row, header, body, REDRIVEN, facts)
    if instance_of(change, row):
        instances.resume(change, row)


def _with_priority(change: Change, row: Row, header: Header, priority: int, is_mended: bool) -> Header:
    """The checksum covers the header. A damaged message must not get a good one, so it stays as it is."""
    others = {name: value for name, value in header.items() if name != "priority"}
    if FINE_PRIORITY in others.get("properties", ()):
        others["properties"] = dict(others["properties"])
        del others["properties"][FINE_PRIORITY]
    changed = {**others, **make_header({"priority": priority})}
    if is_mended:
        return changed
    data = change.tx.body(row) or b""
    if row.checksum != checksum(row, data):
        return header
    row.header = dumps(changed) if changed else ""
    row.checksum = checksum(row, data)
    return changed
