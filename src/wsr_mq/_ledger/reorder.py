"""Gives a queue's messages their new places when `ordered` changes, a page to a write.

The queue delivers nothing meanwhile. Rows move in send order, so each finds those ahead of it in place.
How far it has come is stored, and any process's housekeeper carries on after a crash.
"""

from __future__ import annotations

import attrs

from wsr_mq._ledger.change import Change, place_of, queue_keys
from wsr_mq._ledger.views import header_of
from wsr_mq._model.queue import Queue
from wsr_mq._store.rows import HELD, PARKED, STATES, Row
from wsr_mq._store.sql import PAGE, START

REST = 0.002  # seconds between steps, in which other processes get the write lock


def _key(queue: str) -> str:
    return queue_keys(queue) + "\x02reordered to"


def begin(change: Change, queue: Queue) -> None:
    """Stores the definition. A short queue is done at once."""
    rows = [row for state in STATES for row in change.tx.page(queue.name, state, START, PAGE + 1)]
    change.define(attrs.evolve(queue, reordering=len(rows) > PAGE))
    if len(rows) > PAGE:
        change.tx.put_value(_key(queue.name), "0")
    else:
        _move(change, queue, rows)


def step(change: Change, name: str) -> bool:
    """Returns whether there is more to do."""
    change.tx.lock_queues()
    if not ((queue := change.find_queue(name)) and queue.reordering):
        return False
    seen = change.tx.after(int(change.tx.value(_key(name), 0) or 0), name, 10 * PAGE)
    mine = [seq for seq, on_queue in seen if on_queue][:PAGE]
    _move(change, queue, change.tx.peek(mine))
    if len(mine) == PAGE or len(seen) == 10 * PAGE:
        change.tx.put_value(_key(name), str(mine[-1] if len(mine) == PAGE else seen[-1][0]))
        return True
    change.define(attrs.evolve(queue, reordering=False))
    return False


def _move(change: Change, queue: Queue, rows: list[Row]) -> None:
    for row in sorted(rows, key=lambda row: row.seq):
        if row.state != PARKED and not row.exempt:
            row.rank, row.lane = place_of(queue, header_of(row))
            if row.state == HELD:
                change.update(row)
            else:
                row.ready_at = 0 if row.lane else row.ready_at
                change.put_back(row)
    change.flush()
