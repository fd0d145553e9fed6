"""What time and crashes do: delays end, messages expire, lost rows return and history is forgotten.

It does not know when to run, or who is alive: its callers do. Each function does at most a page of work in
one write, so that no backlog keeps other writers waiting.

The invariant: a row is looked at again once it is locked, as any process may be doing the same work.
"""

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


# How long events are kept is stored, so that every process prunes alike.
_HISTORY_KEY = "\x02history"
_DEFAULT_HISTORY = 7 * 86400 * SECOND


def keep_for(ledger: Ledger, duration: int) -> None:
    """Sets how long events are kept."""
    if ledger.store.read(_history_duration) != duration:
        ledger.store.write(lambda tx: tx.put_value(_HISTORY_KEY, str(duration)))


def _history_duration(tx: Tx) -> int:
    stored = tx.value(_HISTORY_KEY, 0)
    if stored is None:
        return _DEFAULT_HISTORY
    return int(stored) if stored.isdecimal() else 2**62  # a damaged setting must not cost the history


def prune(ledger: Ledger, received: int) -> bool:
    """Forgets a page of old messages and keys, or enough to keep up. Returns whether more may be left."""
    now = ledger.clock._time()
    for _ in range(1 + received // PAGE):
        more_left = _prune_page(ledger, now)
        if not more_left:
            return False
    return True


def _prune_page(ledger: Ledger, now: int) -> bool:
    """It reads first, so that an idle manager takes no write lock."""
    ends, keys = ledger.store.read(lambda tx: tx.stale(now - _history_duration(tx), now, PAGE))
    if ends or keys:
        ledger.store.write(lambda tx: tx.prune(ends, keys, now), sync=False)
    return len(ends) == PAGE or len(keys) == PAGE
