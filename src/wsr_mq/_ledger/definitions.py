"""Declaring, altering and pausing queues."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import attrs

from wsr_mq._ledger.change import Change, place_of, queue_keys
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


def redefine(ledger: Ledger, work: Callable[[Change], T]) -> T:
    def excluding_other_writers(change: Change) -> T:
        change.tx.lock_queues()
        return work(change)

    result = ledger.write(excluding_other_writers)
    ledger.revision += 1
    return result


def declare(ledger: Ledger, wanted: Queue) -> None:
    def create(change: Change) -> Queue:
        """Nobody uses a queue that is not there, so this need not wait for other writers."""
        change.lock([], [f"queue {wanted.name}"])
        return _sound(change, wanted.name) or _replace(change, wanted)

    now = ledger.read(partial(_sound, name=wanted.name)) or ledger.write(create)
    if now != _keeping_state(wanted, now):
        now = redefine(ledger, partial(_replace, wanted=wanted))
    _follow_up(ledger, now)


def alter(ledger: Ledger, name: str, options: QueueOptions) -> None:
    check_queue_name(name)
    _follow_up(
        ledger, redefine(ledger, lambda change: _replace(change, altered(change.queue(name), options)))
    )


def _keeping_state(wanted: Queue, old: Queue) -> Queue:
    kept = {name: getattr(old, name) for name in ("send_paused", "receive_paused", "reordering")}
    return attrs.evolve(wanted, **kept)


def _replace(change: Change, wanted: Queue) -> Queue:
    old = _sound(change, wanted.name)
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


def _follow_up(ledger: Ledger, wanted: Queue) -> None:
    while wanted.reordering and ledger.write(partial(reorder_step, name=wanted.name), sync=False):
        time.sleep(REORDER_REST)
    if discards_expired_anyway(wanted):
        advice = (
            "expired messages are deleted even if the dead queue has room: set max_deliveries to keep them"
        )
        log(
            "warning",
            "queue.discards_expired",
            {"manager": ledger.name, "queue": wanted.name, "advice": advice},
        )


def _sound(change: Change, name: str) -> Queue | None:
    """A damaged definition counts as none, so that declaring the queue again replaces it."""
    try:
        return change.find_queue(name)
    except StoreError as error:
        if error.error_code != "store_damaged":
            raise
        return None


def _check_fits(change: Change, old: Queue | None, new: Queue) -> None:
    if old and old.kind != new.kind:
        raise ConfigurationError(
            f"{new.name!r} is already a topic: choose another name, or delete_topic() first"
            if old.kind == "topic"
            else f"{new.name!r} is already a {old.kind} queue: choose another name, or delete_queue() first",
            error_code="wrong_queue_kind",
        )
    if not new.dead_queue:
        return
    dead = new if new.dead_queue == new.name else change.find_queue(new.dead_queue)
    if dead and dead.kind != "dead":
        raise ConfigurationError(
            f"dead_queue is {dead.name!r}, a {dead.kind} queue: name one made with create_dead_queue()",
            error_code="wrong_queue_kind",
        )


def set_paused(ledger: Ledger, name: str, side: Side, paused: bool) -> None:
    check_queue_name(name)
    sides = ("send", "receive") if check_choice(side, "side", Side) == "both" else (side,)
    flags = {f"{side}_paused": paused for side in sides}
    redefine(ledger, lambda change: change.define(attrs.evolve(change.queue(name), **flags)))  # type: ignore[arg-type]


# Gives a queue's messages their new places when `ordered` changes, a page to a write.
#
# The queue delivers nothing meanwhile. Rows move in send order, so each finds those ahead of it in place.
# How far it has come is stored, and any process's housekeeper carries on after a crash.


REORDER_REST = 0.002  # seconds between steps, in which other processes get the write lock


def _key(queue: str) -> str:
    return queue_keys(queue) + "\x02reordered to"


def _begin_reordering(change: Change, queue: Queue) -> None:
    """Stores the definition. A short queue is done at once."""
    rows = [row for state in STATES for row in change.tx.page(queue.name, state, START, PAGE + 1)]
    change.define(attrs.evolve(queue, reordering=len(rows) > PAGE))
    if len(rows) > PAGE:
        change.tx.put_value(_key(queue.name), "0")
    else:
        _move(change, queue, rows)


def reorder_step(change: Change, name: str) -> bool:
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
