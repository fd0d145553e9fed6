"""What time and crashes do to a queue, each in a bounded step."""

from __future__ import annotations

from collections.abc import Sequence

from wsr_mq._ledger.change import Change
from wsr_mq._ledger.failure import dead_queue_with_room, fail, reread
from wsr_mq._ledger.identity import owner_of
from wsr_mq._ledger.ledger import Ledger
from wsr_mq._ledger.views import failure_state
from wsr_mq._model.clock import SECOND
from wsr_mq._model.fate import Fate, fate
from wsr_mq._model.message import ErrorInfo
from wsr_mq._model.queue import Queue
from wsr_mq._store.rows import PARKED, Row
from wsr_mq._store.sql import PAGE, START, Tx

# What time and crashes do to a queue, each in a bounded step.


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


# How long events are kept. The setting is stored, so that every process prunes alike.


_KEY = "\x02history"
_DEFAULT = 7 * 86400 * SECOND


def keep_for(ledger: Ledger, duration: int) -> None:
    if ledger.store.read(_duration) != duration:
        ledger.store.write(lambda tx: tx.put_value(_KEY, str(duration)))


def _duration(tx: Tx) -> int:
    stored = tx.value(_KEY, 0)
    if stored is None:
        return _DEFAULT
    return int(stored) if stored.isdecimal() else 2**62  # a damaged setting must not cost the history


def prune(ledger: Ledger, received: int) -> bool:
    """Forgets a page of old messages and keys, or enough to keep up. Returns whether more may be left."""
    now = ledger.clock._time()
    for _ in range(1 + received // PAGE):
        ends, keys = ledger.store.read(lambda tx: tx.stale(now - _duration(tx), now, PAGE))
        if ends or keys:
            ledger.store.write(lambda tx: tx.prune(ends, keys, now), sync=False)  # noqa: B023
        if PAGE not in (len(ends), len(keys)):
            return False
    return True
