"""Takes back a receive whose caller left before it saw the messages. No delivery is counted or recorded."""

from __future__ import annotations

from collections.abc import Sequence

import attrs

from wsr_mq._ledger.change import Change, place_of
from wsr_mq._ledger.claim import Taken
from wsr_mq._ledger.failure import reread
from wsr_mq._ledger.views import header_of
from wsr_mq._model.codec import encode_body
from wsr_mq._model.events import CONSUMED
from wsr_mq._store.rows import BLOCKED, HELD


def unclaim(change: Change, taken: Sequence[Taken]) -> None:
    for row in reread(change, [row for row, _ in taken]):
        row.deliveries, row.due = row.deliveries - 1, 0
        change.put_back(row)


def unacknowledge(change: Change, taken: Sequence[Taken]) -> None:
    """Each message gets its old place, even if the queue has filled up since."""
    tx = change.tx
    for old, message in taken:
        queue = change.queue(old.queue)
        rank, lane = place_of(queue, header_of(old))
        row = attrs.evolve(old, rank=rank, lane="" if old.cause else lane, deliveries=old.deliveries - 1)
        change.lock([(row.queue, row.lane)])
        if tx.peek([row.seq]):  # an earlier try, whose outcome was unknown, did commit
            continue
        # The acknowledgement passed its group's turn on. That is taken back too, unless it has been used.
        heirs = tx.get([heir.seq for heir in tx.lane(row.queue, row.lane, 1)]) if row.lane else []
        if any(heir.state == HELD for heir in heirs):
            row.state = BLOCKED
        else:
            for waiting in (row, *heirs):
                change.put_back(waiting)
        if row.parts:
            change.put_body(row, encode_body(message.body)[1])
        tx.reinstate(row, CONSUMED)
        change.grow(queue, 1)
        change.flush()
