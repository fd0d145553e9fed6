"""Takes messages off the front of a queue, for receives, sessions, listeners and transfers alike."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import Enum, auto
from itertools import takewhile
from typing import NamedTuple

from wsr_mq._ledger.change import NO_FACTS, Change
from wsr_mq._ledger.failure import fail, places_of
from wsr_mq._ledger.housekeeping import sweep
from wsr_mq._ledger.settle import finish
from wsr_mq._ledger.turns import Risk, Turn, Turns, risk_of
from wsr_mq._ledger.views import body_or_bytes, check_whole, decoded, message_of
from wsr_mq._model.clock import SECOND
from wsr_mq._model.errors import InvalidDestinationError, MessageFormatError
from wsr_mq._model.events import CONSUMED
from wsr_mq._model.message import Message, error_info
from wsr_mq._model.queue import Kind, Queue
from wsr_mq._model.selector import Selector
from wsr_mq._store.rows import BLOCKED, HELD, READY, Row

_BATCH_BYTES = 4 * 2**20  # of a transfer; a larger message travels alone
_LONGEST_COMMIT = 10 * SECOND


class Request(NamedTuple):
    queue: str
    limit: int = 1
    holder: str | None = None  # None acknowledges at once
    selector: Selector | None = None
    destination: str | None = None  # for a transfer, where the queue must lead
    groups: bool = True  # whether it may take a message that has a group
    turns: Turns | None = None  # for a listener, which takes one message at a time
    passing: bool = False  # it is made in another's write, and so takes only routine messages


class Taken(NamedTuple):
    row: Row
    message: Message  # for a transfer, only a body: the stored bytes


class Claimed(NamedTuple):
    taken: Sequence[Taken]  # never empty


class Miss(Enum):
    EMPTY = auto()
    AGAIN = auto()  # it only cleared the way: commit, and ask again
    GROUPED = auto()  # the next message has a group, which the request does not allow


class OutOfTurn(NamedTuple):
    """The next message must wait for another, under the rules for suspects."""

    row: Row
    risk: Risk
    obstacle: Turn
    max_deliveries: int | None


Outcome = Claimed | Miss | OutOfTurn


def check_destination(queue: Queue, destination: str | None) -> None:
    if queue.destination == destination:
        return
    if destination:
        raise InvalidDestinationError(f"{queue.name!r} no longer leads to {destination!r}")
    raise InvalidDestinationError(
        f"{queue.name!r} is a transfer queue: "
        f"receive from {queue.remote_queue!r} on the manager {queue.remote_manager!r} instead",
        error_code="wrong_queue_kind",
        queue=queue.name,
    )


def claim(change: Change, request: Request, seqs: Sequence[int] | None = None) -> Outcome:
    """Takes from the front of the queue or, for a search, those of `seqs` that are still ready."""
    queue = change.queue(request.queue)
    check_destination(queue, request.destination)
    if not queue.delivers:
        return Miss.EMPTY
    if seqs is None and (rows := _front_without_sweep(change, queue, request.limit)):
        return _take(change, queue, request, rows)
    swept = sweep(change, queue.name)
    if swept and (seqs is not None or change.tx.waking(queue.name, change.now, 1)):
        return Miss.AGAIN
    if seqs is None:
        return claim_without_sweep(change, request) if swept else Miss.EMPTY
    rows = [r for r in change.tx.get(seqs, wait=False) if r.state == READY and r.queue == queue.name]
    if _overdue(change, rows):
        return Miss.AGAIN
    return _take(change, queue, request, sorted(rows, key=lambda row: (row.rank, row.seq)))


def claim_without_sweep(change: Change, request: Request) -> Outcome:
    """Like `claim`, but it finds nothing where a sweep would have to come first."""
    queue = change.queue(request.queue)
    return _take(change, queue, request, _front_without_sweep(change, queue, request.limit))


def claim_in_passing(change: Change, request: Request) -> Outcome:
    """For a job other than the writer, whom it must not fail."""
    queue = change.find_queue(request.queue)
    if not queue or queue.destination != request.destination:
        return Miss.EMPTY
    return claim_without_sweep(change, request._replace(passing=True))


def _is_routine(change: Change, queue: Queue, row: Row) -> bool:
    """Quick to read, and in no danger if the write is slow or its process ends straight after it."""
    expiring = 0 < row.expires < change.now + _LONGEST_COMMIT
    return not (row.parts or expiring or any(risk_of(row, queue.max_deliveries)))


def _front_without_sweep(change: Change, queue: Queue, limit: int) -> list[Row]:
    rows = change.tx.front(queue.name, limit, change.now) if queue.delivers else []
    return [] if _overdue(change, rows) else rows


def _overdue(change: Change, rows: Sequence[Row]) -> bool:
    """A row may have expired while this write waited for a lock or ran an enlisted function."""
    if not (wakes := [row.wake for row in rows if row.wake]):
        return False
    change.now = max(change.now, change.clock._time())
    return min(wakes) <= change.now


def _take(change: Change, queue: Queue, request: Request, rows: list[Row]) -> Outcome:
    """Counts a delivery of each row, and holds it or acknowledges it."""
    if not rows:
        return Miss.EMPTY
    if not request.groups and any(row.lane for row in rows):
        return Miss.GROUPED
    if request.turns and request.holder and not request.passing:
        limit = queue.max_deliveries
        if obstacle := request.turns.take(change, request.holder, rows[0], risk := risk_of(rows[0], limit)):
            return OutOfTurn(rows[0], risk, obstacle, limit)
    taken: list[Taken] = []
    size, read = 0, _READERS[queue.kind]
    for row in _with_riders(change, rows, request.limit) if request.destination else rows:
        if request.passing and not _is_routine(change, queue, row):
            break
        data = (change.tx.body(row) or b"") if row.parts else row.body
        if request.destination and (size := size + len(data) + len(row.header)) > _BATCH_BYTES and taken:
            break
        row.deliveries += 1
        try:
            taken.append(Taken(row, read(row, data)))
        except MessageFormatError as error:
            if request.passing:  # the writer's stack may merely be too deep for its JSON
                break
            change.lock(places_of(change, [row]))
            fail(change, row, "rejected", error_info(error))
    rows = [row for row, _ in taken]
    if request.holder:
        change.tx.hold([row.seq for row in rows], request.holder, change.now)
        for row in rows:
            row.state, row.holder, row.wake = HELD, request.holder, 0
    else:
        finish(change, rows, CONSUMED, NO_FACTS)
    return Claimed(taken) if taken else Miss.AGAIN


def _stored_bytes(row: Row, data: bytes) -> Message:
    check_whole(row, data)
    return Message(data)


# A damaged message is refused, except by a dead queue, which hands it out as it is.
_READERS: dict[Kind, Callable[[Row, bytes], Message]] = {
    "local": decoded,
    "transfer": _stored_bytes,
    "dead": lambda row, data: message_of(row, body_or_bytes(row, data)),
}


def _with_riders(change: Change, heads: list[Row], limit: int) -> list[Row]:
    """In a transfer, a group's later messages ride behind its first."""
    rows = list(heads)
    change.lock((row.queue, row.lane) for row in heads)
    for head in heads:
        if head.lane and len(rows) < limit:
            behind = change.tx.lane(head.queue, head.lane, limit - len(rows) + 1)[1:]
            rows += takewhile(
                lambda r: r.state == BLOCKED and r.due <= change.now < (r.expires or 2**63), behind
            )
    return rows
