"""Declaring, altering and pausing queues.

A definition lives in the store alone, and each write reads it afresh, so a change holds for every process at
once. The invariant: no write sees a definition change under it, because `redefine` excludes other writers.

Beside the definition in force, the store keeps the last declaration. A program declares its queues at each
start, and only what differs from that last declaration is news. So an operator's alteration outlives a
restart, and gives way once the code names another value for that option.

Changing `ordered` gives every message of the queue a new rank and lane. One write for a long queue would
stall all others, so it goes a page to a write, and the definition says `reordering` until the last. The queue
delivers nothing meanwhile. Rows move in send order, so each finds those ahead of it in place. How far it has
come is stored, and any process carries on after a crash. A queue that has become ordered also stays
`reordering` until the messages that were held from before have ended.

Only a queue with a capacity keeps a counter, and a long one cannot be counted in the write that gives it one.
From that write on, each change moves the counter, so it is wrong by a constant. A read finds that constant,
and another write adds it. The definition says `counting` until then.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial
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
    differing_options,
    redeclared,
)
from wsr_mq._store.rows import HELD, PARKED, STATES, Row
from wsr_mq._store.sql import PAGE, START

T = TypeVar("T")

REORDER_REST = 0.002  # seconds between steps, in which other processes get the write lock
_REORDER_SCAN = 10 * PAGE  # rows of any queue that one step looks through
_ALL_MOVED = "all"  # in place of a reordering's progress
_COUNTED_AT_ONCE = 10 * PAGE  # rows


def redefine(ledger: Ledger, name: str, work: Callable[[Change], T]) -> T:
    """Runs a write that changes one queue's or topic's definition, or a topic's subscriptions."""

    def excluding_other_writers(change: Change) -> T:
        change.tx.lock_queues(name)
        return work(change)

    result = ledger.write(excluding_other_writers)
    ledger.revision += 1
    return result


def declare(ledger: Ledger, wanted: Queue) -> None:
    """Applies what differs from the last declaration. If nothing does, as at most starts, it only reads."""
    name = wanted.name

    def look(change: Change) -> Queue | None:
        """The definition in force, if this declaration has been made already."""
        stored = _undamaged(change, name)
        return stored if stored and _last_declared(change, name) == wanted else None

    def create(change: Change) -> Queue | None:
        """Nobody uses a queue that is not there, so this need not wait for other writers."""
        change.lock([], [_name_lock(name)])
        if change.tx.has_destination(name) or change.tx.first_keys(queue_keys(name), 1):
            return look(change)
        return replace(change)

    def update(change: Change) -> Queue | None:
        return replace(change) if change.tx.has_destination(name) else None

    def replace(change: Change) -> Queue:
        old = _undamaged(change, name)
        last = _last_declared(change, name) if old else None
        stored = _replace(change, redeclared(old, last, wanted) if old and last else wanted)
        change.tx.put_declaration(wanted)
        return stored

    stored = ledger.read(look)
    while stored is None:  # again if another process creates or deletes the queue meanwhile
        if ledger.store.read(lambda tx: tx.has_destination(name)):
            stored = redefine(ledger, name, update)
        else:
            drop_leftover_keys(ledger, name)
            stored = ledger.write(create)
    standing = differing_options(stored, wanted)
    if standing:
        advice = "an alteration stands in place of what is declared: reset_queue() ends it"
        keys = {"manager": ledger.name, "queue": name, "options": standing, "advice": advice}
        log("warning", "queue.altered", keys)
    _follow_up(ledger, stored)


def alter(ledger: Ledger, name: str, options: QueueOptions) -> None:
    def replace(change: Change) -> Queue:
        return _replace(change, altered(change.queue(name), options))

    check_queue_name(name)
    stored = redefine(ledger, name, replace)
    _follow_up(ledger, stored)


def reset(ledger: Ledger, name: str) -> None:
    def replace(change: Change) -> Queue:
        return _replace(change, declared(change, name))

    check_queue_name(name)
    stored = redefine(ledger, name, replace)
    _follow_up(ledger, stored)


def declared(change: Change, name: str) -> Queue:
    """The last declaration. Until the first after a migration, it is the definition that was migrated."""
    change.queue(name)
    queue, _ = change.tx.declaration(name)
    return queue


def _last_declared(change: Change, name: str) -> Queue | None:
    """None if it is unknown or damaged, so that the next declaration applies whole."""
    try:
        queue, migrated = change.tx.declaration(name)
    except StoreError as error:
        if error.error_code != "store_damaged":
            raise
        return None
    return None if migrated else queue


def _name_lock(name: str) -> str:
    return f"queue {name}"


def drop_leftover_keys(ledger: Ledger, name: str) -> None:
    """Deletes the keys of a queue or topic that is gone, a page to a write.

    That follows a deletion, and comes before a creation too, in case it was interrupted: an old dedup key
    would swallow a send to the new queue.
    """

    def leftovers(change: Change) -> list[str]:
        keys = change.tx.first_keys(queue_keys(name), PAGE)
        return keys if keys and not change.tx.has_destination(name) else []

    def drop_page(change: Change) -> None:
        change.lock([], [_name_lock(name)])
        change.tx.drop_keys(leftovers(change))

    while ledger.read(leftovers):
        ledger.write(drop_page, sync=False)


def _keeping_state(wanted: Queue, old: Queue) -> Queue:
    """`wanted`, with the fields of `old` that are not options."""
    return attrs.evolve(
        wanted,
        send_paused=old.send_paused,
        receive_paused=old.receive_paused,
        reordering=old.reordering,
        counting=old.counting if wanted.capacity else "",
    )


def _replace(change: Change, wanted: Queue) -> Queue:
    old = _undamaged(change, wanted.name)
    is_mended = old is None and change.tx.has_destination(wanted.name)
    new = _keeping_state(wanted, old) if old else wanted
    _check_fits(change, old, new)
    change.define(new)
    if old and old != new:
        before, after = attrs.asdict(old), attrs.asdict(new)
        changed = [name for name in after if before[name] != after[name]]
        change.log_queue("info", "queue.changed", new.name, {"options": changed})
    if new.capacity and (is_mended or (old and not old.capacity)):
        _begin_counting(change, new)
    # A damaged definition does not tell whether its rows were placed for an ordered queue.
    if (is_mended and new.kind in ("local", "transfer")) or (old and old.ordered != new.ordered):
        _begin_reordering(change, change.destination(new.name))
    return change.destination(new.name)


def _begin_counting(change: Change, queue: Queue) -> None:
    """A short queue is done at once."""
    tx = change.tx
    if tx.count_up_to(queue.name, _COUNTED_AT_ONCE) < _COUNTED_AT_ONCE:
        tx.move_counter(queue.name, tx.counter_shortfall(queue.name))
    else:
        tx.move_counter(queue.name, _COUNTED_AT_ONCE - tx.counter(queue.name))
        change.define(attrs.evolve(queue, counting=change.identity.token()))


def correct_counter(change: Change, queue: Queue, shortfall: int) -> None:
    """`shortfall` was read after `queue` was. It is stale if another process has ended that counting."""
    change.tx.lock_queues(queue.name)
    current = change.find_queue(queue.name)
    if current and current.counting == queue.counting:
        change.tx.move_counter(queue.name, shortfall)
        change.define(attrs.evolve(current, counting=""))


def _follow_up(ledger: Ledger, queue: Queue) -> None:
    """After a definition has committed: does its long work, and warns of options that lose messages."""
    if queue.counting:
        shortfall = ledger.store.read(lambda tx: tx.counter_shortfall(queue.name))
        ledger.write(partial(correct_counter, queue=queue, shortfall=shortfall))
    while queue.reordering:
        step = ledger.read(partial(next_reordering_step, queue=queue))
        if step is None or not ledger.write(step, sync=False):
            break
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
            if not paused:
                change.tx.end_deferral(name)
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
    if len(rows) > PAGE:
        change.define(attrs.evolve(queue, reordering=True))
        change.tx.put_value(_progress_key(queue.name), "0")
    else:
        _give_new_places(change, queue, rows)
        _end_reordering(change, queue)


def _end_reordering(change: Change, queue: Queue) -> None:
    """All rows have their places. A held one need not be the first, which would go out beside it."""
    waits = _has_held_to_wait_for(change, queue)
    change.define(attrs.evolve(queue, reordering=waits))
    if waits:
        change.tx.put_value(_progress_key(queue.name), _ALL_MOVED)


def _has_held_to_wait_for(change: Change, queue: Queue) -> bool:
    return queue.ordered and bool(change.tx.page(queue.name, HELD, START, 1))


def next_reordering_step(change: Change, queue: Queue) -> Callable[[Change], bool] | None:
    """The write that carries a reordering on, or None while it waits for held messages. It only reads."""
    if change.tx.value(_progress_key(queue.name), 0) != _ALL_MOVED:
        return partial(_move_page, name=queue.name)
    if _has_held_to_wait_for(change, queue):
        return None
    return partial(_stop_waiting, name=queue.name)


def _stop_waiting(change: Change, name: str) -> bool:
    """It moves no row, so it shuts nobody out, and no application's open transaction holds it up."""
    queue = change.find_queue(name)
    if queue and queue.reordering:
        all_moved = change.tx.value(_progress_key(name), 0) == _ALL_MOVED
        if all_moved and not _has_held_to_wait_for(change, queue):
            change.define(attrs.evolve(queue, reordering=False))
    return False


def _move_page(change: Change, name: str) -> bool:
    """Moves up to a page of rows. Returns whether there are more to move."""
    change.tx.lock_queues(name)
    queue = change.find_queue(name)
    if queue is None or not queue.reordering:
        return False
    progress = change.tx.value(_progress_key(name), 0) or ""
    if progress == _ALL_MOVED:  # by another process
        return False
    passed = int(progress) if progress.isdecimal() else 0
    scanned = change.tx.after(passed, name, _REORDER_SCAN)
    own = [seq for seq, on_queue in scanned if on_queue][:PAGE]
    _give_new_places(change, queue, change.tx.peek(own))
    if len(own) == PAGE:
        passed = own[-1]
    elif len(scanned) == _REORDER_SCAN:
        passed, _ = scanned[-1]
    else:
        _end_reordering(change, queue)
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
