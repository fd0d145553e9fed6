"""Declaring, altering and pausing queues.

A definition lives in the store alone, and each write reads it afresh, so a change holds for every process at
once. The invariant: no write sees a definition change under it, because `redefine` excludes other writers.

Changing `ordered` gives every message of the queue a new rank and lane. One write for a long queue would
stall all others, so it goes a page to a write, and the definition says `reordering` until the last. The queue
delivers nothing meanwhile. Rows move in send order, so each finds those ahead of it in place. How far it has
come is stored, and any process carries on after a crash.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import TypeVar

import attrs

from wsr_mq._ledger.change import Change, place_of, queue_keys
from wsr_mq._ledger.failure import in_send_order
from wsr_mq._ledger.ledger import Ledger
from wsr_mq._ledger.views import header_of
from wsr_mq._model.errors import ConfigurationError, StoreError
from wsr_mq._model.fate import discards_expired_anyway
from wsr_mq._model.log import log
from wsr_mq._model.queue import (
    Queue,
    QueueOptions,
    Side,
    altered,
    check_choice,
    check_queue_name,
)
from wsr_mq._store.rows import HELD, PARKED, STATES, Row
from wsr_mq._store.sql import PAGE, START

T = TypeVar("T")

REORDER_REST = 0.002  # seconds between steps, in which other processes get the write lock
_REORDER_SCAN = 10 * PAGE  # rows of any queue that one step looks through


def redefine(ledger: Ledger, name: str, work: Callable[[Change], T]) -> T:
    """Runs a write that changes one queue's or topic's definition, or a topic's subscriptions."""

    def excluding_other_writers(change: Change) -> T:
        change.tx.lock_queues(name)
        return work(change)

    result = ledger.write(excluding_other_writers)
    ledger.revision += 1
    return result


def declare(ledger: Ledger, wanted: Queue) -> None:
    """Creates or replaces a definition. If it is stored already, as at most starts, nothing is written."""

    def look(change: Change) -> Queue | None:
        return _undamaged(change, wanted.name)

    def create(change: Change) -> Queue:
        """Nobody uses a queue that is not there, so this need not wait for other writers."""
        change.lock([], [f"queue {wanted.name}"])
        return look(change) or replace(change)

    def replace(change: Change) -> Queue:
        return _replace(change, wanted)

    stored = ledger.read(look) or ledger.write(create)
    if stored != _keeping_state(wanted, stored):
        stored = redefine(ledger, wanted.name, replace)
    _follow_up(ledger, stored)


def alter(ledger: Ledger, name: str, options: QueueOptions) -> None:
    def replace(change: Change) -> Queue:
        return _replace(change, altered(change.queue(name), options))

    check_queue_name(name)
    stored = redefine(ledger, name, replace)
    _follow_up(ledger, stored)


def _keeping_state(wanted: Queue, old: Queue) -> Queue:
    """`wanted`, with the fields of `old` that are not options."""
    return attrs.evolve(
        wanted, send_paused=old.send_paused, receive_paused=old.receive_paused, reordering=old.reordering
    )


def _replace(change: Change, wanted: Queue) -> Queue:
    old = _undamaged(change, wanted.name)
    new = _keeping_state(wanted, old) if old else wanted
    _check_fits(change, old, new)
    change.define(new)
    if old and old != new:
        before, after = attrs.asdict(old), attrs.asdict(new)
        changed = [name for name in after if before[name] != after[name]]
        change.log_queue("info", "queue.changed", new.name, {"options": changed})
        if old.ordered != new.ordered:
            _begin_reordering(change, new)
    return change.destination(new.name)


def _follow_up(ledger: Ledger, queue: Queue) -> None:
    """After a definition has committed: finishes its reordering, and warns of options that lose messages."""
    if queue.reordering:
        while ledger.write(lambda change: reorder_step(change, queue.name), sync=False):
            time.sleep(REORDER_REST)
    if discards_expired_anyway(queue):
        advice = (
            "expired messages are deleted even if the dead queue has room: set max_deliveries to keep them"
        )
        keys = {"manager": ledger.name, "queue": queue.name, "advice": advice}
        log("warning", "queue.discards_expired", keys)


def _undamaged(change: Change, name: str) -> Queue | None:
    """A damaged definition counts as none, so that declaring the queue again replaces it."""
    try:
        return change.find_queue(name)
    except StoreError as error:
        if error.error_code != "store_damaged":
            raise
        return None


def _check_fits(change: Change, old: Queue | None, new: Queue) -> None:
    if old and old.kind != new.kind:
        if old.kind == "topic":
            text = f"{new.name!r} is already a topic: choose another name, or delete_topic() first"
        else:
            text = f"{new.name!r} is already a {old.kind} queue: choose another name, or delete_queue() first"
        raise ConfigurationError(text, error_code="wrong_queue_kind")
    if not new.dead_queue:
        return
    dead = new if new.dead_queue == new.name else change.find_queue(new.dead_queue)
    if dead and dead.kind != "dead":
        raise ConfigurationError(
            f"dead_queue is {dead.name!r}, a {dead.kind} queue: name one made with create_dead_queue()",
            error_code="wrong_queue_kind",
        )


def set_paused(ledger: Ledger, name: str, side: Side, paused: bool) -> None:
    def work(change: Change) -> None:
        queue = change.queue(name)
        if side in ("send", "both"):
            queue = attrs.evolve(queue, send_paused=paused)
        if side in ("receive", "both"):
            queue = attrs.evolve(queue, receive_paused=paused)
        change.define(queue)

    check_queue_name(name)
    check_choice(side, "side", Side)
    redefine(ledger, name, work)


def _progress_key(queue: str) -> str:
    """Where the store keeps the last seq that the queue's reordering has passed."""
    return queue_keys(queue) + "\x02reordered to"


def _begin_reordering(change: Change, queue: Queue) -> None:
    """Stores the definition. A short queue is done at once."""
    rows = []
    for state in STATES:
        rows += change.tx.page(queue.name, state, START, PAGE + 1)
    is_long = len(rows) > PAGE
    change.define(attrs.evolve(queue, reordering=is_long))
    if is_long:
        change.tx.put_value(_progress_key(queue.name), "0")
    else:
        _give_new_places(change, queue, rows)


def reorder_step(change: Change, name: str) -> bool:
    """Moves up to a page of rows. Returns whether there is more to do."""
    change.tx.lock_queues(name)
    queue = change.find_queue(name)
    if queue is None or not queue.reordering:
        return False
    passed = int(change.tx.value(_progress_key(name), 0) or 0)
    scanned = change.tx.after(passed, name, _REORDER_SCAN)
    own = [seq for seq, on_queue in scanned if on_queue][:PAGE]
    _give_new_places(change, queue, change.tx.peek(own))
    if len(own) == PAGE:
        passed = own[-1]
    elif len(scanned) == _REORDER_SCAN:
        passed, _ = scanned[-1]
    else:
        change.define(attrs.evolve(queue, reordering=False))
        return False
    change.tx.put_value(_progress_key(name), str(passed))
    return True


def _give_new_places(change: Change, queue: Queue, rows: list[Row]) -> None:
    for row in in_send_order(rows):
        if row.state == PARKED or row.exempt:
            continue
        row.rank, row.lane = place_of(queue, header_of(row))
        if row.state == HELD:
            change.update(row)
        else:
            if row.lane:  # it is not free to go out until it is the head
                row.ready_at = 0
            change.put_back(row)
    change.flush()
