"""Takes messages off the front of a queue, for receives, sessions, listeners and transfers alike.

A claim counts a delivery and marks the row with its holder. It does not read the body. That comes after the
commit, so a body that takes the process's memory or stack has been counted, and fails no other message.
Only a receive that acknowledges at once decodes first, as afterwards the message would be gone.

There are two ways in. `claim` is for a write of its own, and sweeps the queue if it must. `claim_in_passing`
is for a write that has other work. Neither takes a row whose `wake` is past, which is what keeps an expired
message from being delivered.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import Enum, auto
from functools import partial

import attrs

from wsr_mq._ledger.change import NO_FACTS, Change
from wsr_mq._ledger.failure import fail, places_of
from wsr_mq._ledger.flow import Permit, is_deferred, lock_name
from wsr_mq._ledger.housekeeping import sweep, sweep_front
from wsr_mq._ledger.identity import holder_of_row
from wsr_mq._ledger.ledger import Ledger
from wsr_mq._ledger.settle import finish
from wsr_mq._ledger.suspects import CrashGate, Entrant, Risk, risk_of
from wsr_mq._ledger.views import as_next_delivery, body_or_bytes, decoded, message_of
from wsr_mq._model.clock import SECOND
from wsr_mq._model.errors import InvalidDestinationError, MessageFormatError
from wsr_mq._model.events import CONSUMED
from wsr_mq._model.message import Message, error_info
from wsr_mq._model.queue import Queue
from wsr_mq._model.selector import Selector
from wsr_mq._store.rows import BLOCKED, READY, Row

_BATCH_BYTES = 4 * 2**20  # of a transfer; a larger message travels alone
_LONGEST_COMMIT = 10 * SECOND


@attrs.define
class ClaimRequest:
    queue: str
    limit: int = 1
    holder: str | None = None  # None acknowledges at once
    selector: Selector | None = None
    destination: str | None = None  # for a transfer, where the queue must lead
    gate: CrashGate | None = None  # for a listener
    gives_way: bool = False  # it raises `GaveWay` rather than wait long for another transaction's lock
    routine_only: bool = False  # for a claim that joins another's commit


@attrs.define
class Claimed:
    queue: Queue
    rows: Sequence[Row]  # never empty
    messages: Sequence[Message] = ()  # only of rows that were acknowledged at once


class Miss(Enum):
    EMPTY = auto()
    AGAIN = auto()  # it only cleared the way: commit, and ask again
    PASSED_OVER = auto()  # there are matching messages, which cannot be had just now
    LIMITED = auto()  # the queue's limits let nothing out


@attrs.frozen
class Gated:
    """The next message must wait for another, under the rules for suspects."""

    row: Row
    risk: Risk
    obstacle: Entrant
    max_deliveries: int | None


Outcome = Claimed | Miss | Gated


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


def claim(change: Change, request: ClaimRequest, seqs: Sequence[int] | None = None) -> Outcome:
    """Takes from the front of the queue or, for a search, those of `seqs` that are still ready."""
    queue = change.queue(request.queue)
    check_destination(queue, request.destination)
    if not queue.delivers:
        return Miss.EMPTY
    if queue.is_limited:
        change.lock([], [lock_name(queue)])
    if seqs is None:
        return _within_limits(_claim_front, change, queue, request)
    return _within_limits(partial(_claim_found, seqs=seqs), change, queue, request)


def _within_limits(
    take: Callable[[Change, Queue, ClaimRequest], Outcome],
    change: Change,
    queue: Queue,
    request: ClaimRequest,
) -> Outcome:
    if not queue.is_limited:
        return take(change, queue, request)
    permit = Permit(change, queue)
    if not permit.claims:
        return Miss.LIMITED
    outcome = take(change, queue, attrs.evolve(request, limit=min(request.limit, permit.claims)))
    if isinstance(outcome, Claimed):
        permit.spend(len(outcome.rows))
    return outcome


def _claim_front(change: Change, queue: Queue, request: ClaimRequest) -> Outcome:
    rows = _front(change, queue, request.limit)
    if not rows and sweep(change, queue.name):
        if change.tx.waking(queue.name, change.now, 1):
            if is_deferred(change, queue):
                return Miss.LIMITED
            rows = sweep_front(change, queue.name, request.limit)
            if not rows or _overdue(change, rows):
                return Miss.AGAIN
        else:
            rows = _front(change, queue, request.limit)
    return _take(change, queue, request, rows)


def claim_in_passing(change: Change, request: ClaimRequest) -> Outcome:
    """As part of a write that has other work, which it must not fail or hold up.

    So it finds nothing if the queue has gone, or if a sweep or a placing would have to come first. Nor does
    it wait for the flow lock: the claim that has that may be waiting for a lane or counter of this write's.
    """
    queue = change.find_queue(request.queue)
    if queue is None or queue.destination != request.destination or not queue.delivers:
        return Miss.EMPTY
    if queue.is_limited and not change.tx.try_lock(lock_name(queue)):
        return Miss.PASSED_OVER
    return _within_limits(_claim_without_sweep, change, queue, request)


def _claim_without_sweep(change: Change, queue: Queue, request: ClaimRequest) -> Outcome:
    return _take(change, queue, request, _front(change, queue, request.limit, if_all_placed=True))


def _claim_found(change: Change, queue: Queue, request: ClaimRequest, seqs: Sequence[int]) -> Outcome:
    if not change.tx.is_clear(queue.name, change.now):  # for the other claims, `Tx.front` sees to that
        if is_deferred(change, queue):
            return Miss.LIMITED
        if sweep(change, queue.name):  # that may have readied a match which comes earlier
            return Miss.AGAIN
    rows = [row for row in change.tx.get(seqs, wait=False) if row.state == READY and row.queue == queue.name]
    if request.selector:  # since the search, another message may have replaced a match and taken its seq
        rows = [row for row in rows if not row.collapse or request.selector.matches(as_next_delivery(row))]
    if _overdue(change, rows):
        return Miss.AGAIN
    rows.sort(key=lambda row: (row.rank, row.seq))
    return _take(change, queue, request, rows[: request.limit])


def _front(change: Change, queue: Queue, limit: int, *, if_all_placed: bool = False) -> list[Row]:
    rows = change.tx.front(queue.name, limit, change.now, if_all_placed=if_all_placed)
    return [] if _overdue(change, rows) else rows


def _overdue(change: Change, rows: Sequence[Row]) -> bool:
    """A row may have expired while this write waited for a lock or ran an enlisted function."""
    wakes = [row.wake for row in rows if row.wake]
    if not wakes:
        return False
    change.now = max(change.now, change.clock._time())
    return min(wakes) <= change.now


def _take(change: Change, queue: Queue, request: ClaimRequest, rows: list[Row]) -> Outcome:
    if not rows:
        return Miss.EMPTY
    if request.holder is None:
        return _acknowledge(change, queue, rows)
    if request.destination:
        rows = _one_batch(_with_group_followers(change, rows, request.limit))
    if request.gate or request.routine_only:
        for place, row in enumerate(rows):
            objection = _objection(change, queue, request, request.holder, row)
            if objection is None:
                continue
            if place == 0:
                return objection
            rows = rows[:place]
            break
    change.hold(rows, request.holder)
    return Claimed(queue, rows)


def _objection(
    change: Change, queue: Queue, request: ClaimRequest, holder: str, row: Row
) -> Gated | Miss | None:
    """Why this claim cannot have the row, if it cannot."""
    risk = risk_of(row, queue.max_deliveries)
    at_risk = risk.suspect or risk.last
    if request.routine_only:
        # A routine message is in no danger if the write is slow, or its process dies straight after it.
        expiring = 0 < row.expires < change.now + _LONGEST_COMMIT
        return Miss.PASSED_OVER if at_risk or expiring else None
    if request.gate and at_risk:
        obstacle = request.gate.enter(change, holder_of_row(holder, row.seq), row, risk)
        if obstacle:
            return Gated(row, risk, obstacle, queue.max_deliveries)
    return None


def _acknowledge(change: Change, queue: Queue, rows: list[Row]) -> Outcome:
    sound, messages = [], []
    for row in rows:
        row.deliveries += 1
        try:
            messages.append(_decode(queue, row, change.tx.body(row) or b""))
            sound.append(row)
        except MessageFormatError as error:
            change.lock(places_of(change, [row]))
            fail(change, row, "rejected", error_info(error))
    if not sound:
        return Miss.AGAIN
    finish(change, sound, CONSUMED, NO_FACTS)
    return Claimed(queue, sound, messages)


def _with_group_followers(change: Change, heads: list[Row], limit: int) -> list[Row]:
    """In a transfer, a group's later messages travel behind its first."""
    rows = list(heads)
    change.lock((row.queue, row.lane) for row in heads)
    for head in heads:
        if not head.lane or len(rows) >= limit:
            continue
        first, *followers = change.tx.lane(head.queue, head.lane, limit - len(rows) + 1)
        if first.seq != head.seq:  # an application's transaction has committed a row ahead of it
            continue
        for row in followers:
            expired = 0 < row.expires <= change.now
            if row.state != BLOCKED or row.due > change.now or expired:
                break
            rows.append(row)
    return rows


def _one_batch(rows: list[Row]) -> list[Row]:
    size = 0
    for place, row in enumerate(rows):
        size += (row.size or len(row.body)) + len(row.header)
        if size > _BATCH_BYTES and place > 0:
            return rows[:place]
    return rows


# After the claim has committed.


def read_body(ledger: Ledger, row: Row) -> bytes:
    if not row.parts:
        return row.body
    return ledger.store.read(lambda tx: tx.body(row)) or b""


def read_message(ledger: Ledger, queue: Queue, row: Row) -> Message:
    return _decode(queue, row, read_body(ledger, row))


def _decode(queue: Queue, row: Row, data: bytes) -> Message:
    """A damaged message raises `MessageFormatError`, except on a dead queue, which hands it out as it is."""
    if queue.kind == "dead":
        return message_of(row, body_or_bytes(row, data))
    return decoded(row, data)
