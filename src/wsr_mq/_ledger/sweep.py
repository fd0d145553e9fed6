"""What time and crashes do to a queue, each in a bounded step."""

from __future__ import annotations

from collections.abc import Sequence

from wsr_mq._ledger.change import Change
from wsr_mq._ledger.failure import dead_queue_with_room, fail, reread
from wsr_mq._ledger.identity import owner_of
from wsr_mq._ledger.views import failure_state
from wsr_mq._model.fate import Fate, fate
from wsr_mq._model.message import ErrorInfo
from wsr_mq._model.queue import Queue
from wsr_mq._store.rows import PARKED, Row
from wsr_mq._store.sql import PAGE, START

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
    for row in reread(change, rows):
        if not row.wake or row.wake > change.now:
            continue
        if not row.cause and 0 < row.expires <= change.now:
            fail(change, row, "expired")
        else:
            change.put_back(row)
    change.flush()
    return True


def recover(change: Change, rows: Sequence[Row]) -> None:
    """Returns rows whose holders are gone."""
    for row in reread(change, rows):
        row.ready_at = (
            row.ready_at if row.stream else 0
        )  # only a transfer's wait goes on through its attempts
        if owner_of(row.holder) == change.identity.owner:
            fail(change, row, "interrupted", _UNSETTLED)
        else:
            fail(change, row, "failed", CONSUMER_LOST, crashed=True)


def can_unpark(change: Change, queue: Queue) -> bool:
    room = dead_queue_with_room(change, queue) is not None
    first = change.tx.page(queue.name, PARKED, START, 1)
    return any(
        fate(queue, failure_state(row).parked_for, row.deliveries, room) is not Fate.PARK for row in first
    )


def unpark(change: Change, queue: str) -> None:
    for row in reread(change, change.tx.page(queue, PARKED, START, PAGE)):
        fail(change, row, failure_state(row).parked_for)
