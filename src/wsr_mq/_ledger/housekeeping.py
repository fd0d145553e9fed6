"""What time and crashes do: delays end, messages expire and lost rows return.

The sweep deals with the rows of a queue whose `wake` is past: their delay, sleep or lifetime is over.

This module does not know when to run, or who is alive: its callers do. Each function does at most a page of
work in one write, so that no backlog keeps other writers waiting.

The invariant: a row is looked at again once it is locked, as any process may be doing the same work.
"""

from __future__ import annotations

from collections.abc import Sequence

from wsr_mq._ledger.change import Change
from wsr_mq._ledger.failure import dead_queue_with_room, fail, reread
from wsr_mq._ledger.identity import owner_of
from wsr_mq._ledger.views import failure_state
from wsr_mq._model.fate import Fate, fate
from wsr_mq._model.message import ErrorInfo
from wsr_mq._model.queue import Queue
from wsr_mq._store.rows import ASLEEP, DELAYED, PARKED, READY, Row
from wsr_mq._store.sql import PAGE, START, Position

_END: Position = (2**31, 0)
_LOOK_AHEAD = 20 * PAGE  # rows of one state in which a claim looks for the first that are due

CONSUMER_LOST = ErrorInfo(
    "ConsumerLost", "the consumer was lost: its process ended while it held the message"
)
_UNSETTLED = ErrorInfo(
    "StoreError", "the store failed, or the call was interrupted, before the delivery was settled"
)


def sweep(change: Change, queue: str) -> bool:
    """Expires rows and readies delayed ones. Returns whether any were due; more may still be."""
    rows = change.tx.waking(queue, change.now, PAGE)
    if not rows:
        return False
    _wake(change, rows)
    return True


def sweep_front(change: Change, queue: str, limit: int) -> list[Row]:
    """For a queue with more due than one sweep does: the first ready rows, as if all had been swept.

    It sweeps the first due rows of each state, in the queue's order. A ready row may then go if no row that
    could still be due comes before it. Returns [] if that cannot be shown, and then more must be swept.
    """
    limit = min(limit, PAGE)
    seqs = []
    horizon = _END  # no row before this is left unswept
    for state in (DELAYED, ASLEEP):
        due, looked_to = _first_due(change, queue, state, limit)
        seqs += due
        horizon = min(horizon, looked_to)
    _wake(change, change.tx.peek(seqs))
    if any(_is_due(change, row.wake) for row in change.tx.peek(seqs) if row.state != READY):
        return []  # another transaction has it locked
    front: list[Row] = []
    for row in change.tx.first_ready(queue, limit):
        if (row.rank, row.seq) > horizon:
            break
        if _is_due(change, row.wake):  # it has expired, which may let the next of its lane out
            if not front:
                _wake(change, [row])
            break
        front.append(row)
    return front


def _first_due(change: Change, queue: str, state: int, limit: int) -> tuple[list[int], Position]:
    """The seqs of the first due rows in that state, and the position up to which there are no others."""
    size = limit
    while True:
        rows = change.tx.wakes(queue, state, size)
        due = [(rank, seq) for rank, seq, wake in rows if _is_due(change, wake)][:limit]
        seqs = [seq for _, seq in due]
        if len(due) == limit:
            return seqs, due[-1]
        if len(rows) < size:
            return seqs, _END
        if size == _LOOK_AHEAD:
            rank, seq, _ = rows[-1]
            return seqs, (rank, seq)
        size = min(16 * size, _LOOK_AHEAD)


def _is_due(change: Change, wake: int) -> bool:
    return wake != 0 and wake <= change.now  # a damaged one may be negative


def _wake(change: Change, rows: Sequence[Row]) -> None:
    for row in reread(change, rows):
        if not _is_due(change, row.wake):
            continue
        if not row.cause and 0 < row.expires <= change.now:
            fail(change, row, "expired")
        else:
            change.put_back(row)
    change.flush()


def recover(change: Change, rows: Sequence[Row]) -> None:
    """Returns rows whose holders are gone."""
    for row in reread(change, rows):
        if not row.stream:  # only a transfer's wait goes on through its attempts
            row.ready_at = 0
        if owner_of(row.holder) == change.identity.owner:
            fail(change, row, "interrupted", _UNSETTLED)
        else:
            fail(change, row, "failed", CONSUMER_LOST, crashed=True)


def can_unpark(change: Change, queue: Queue) -> bool:
    """Whether the first parked row would now meet another fate. It only reads."""
    has_room = dead_queue_with_room(change, queue) is not None
    parked = change.tx.page(queue.name, PARKED, START, 1)
    if not parked:
        return False
    first = parked[0]
    return fate(queue, failure_state(first).parked_for, first.deliveries, has_room) is not Fate.PARK


def unpark(change: Change, queue: str) -> None:
    """Decides the fate of a page of parked rows again."""
    for row in reread(change, change.tx.page(queue, PARKED, START, PAGE)):
        fail(change, row, failure_state(row).parked_for)
