"""What happens to a message that was not handled: the failure is recorded, and its fate is carried out.

This module knows nothing of who held the row or why it failed. `_model/fate.py` decides, and `Change` moves
the row. What has gone wrong so far travels with the row, as a `FailureState` in its `trouble` column.

The invariant: a row leaves its queue here only with an event that says why, in the same commit.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from operator import attrgetter

import attrs

from wsr_mq._ledger.change import NO_FACTS, Change, Facts, queue_keys
from wsr_mq._ledger.posting import answer_deleted_call
from wsr_mq._ledger.views import FailureState, failure_state, header_of
from wsr_mq._model import events
from wsr_mq._model.calls import CANCEL_INPUT, SERVICE, STEP_ID, common_id_of, input_of, is_started_call
from wsr_mq._model.causes import cause_text
from wsr_mq._model.clock import SECOND
from wsr_mq._model.codec import dumps
from wsr_mq._model.fate import FailureKind, Fate, fate
from wsr_mq._model.message import ErrorInfo, without_traceback
from wsr_mq._model.queue import Queue
from wsr_mq._store import instances as table
from wsr_mq._store.rows import ASLEEP, PARKED, Row

_TRACEBACKS = 10  # history keeps the tracebacks of this many of a message's failures


def last_error_key(queue: str) -> str:
    return queue_keys(queue) + "\x02last error"  # no dedup key holds this character


def places_of(change: Change, rows: Sequence[Row]) -> list[tuple[str, str]]:
    """What to lock before these rows meet their fate: their lanes, and their queues' dead queues."""
    places = [(row.queue, row.lane) for row in rows]
    for name in {row.queue for row in rows}:
        queue = change.find_queue(name)
        if queue and queue.dead_queue:
            places.append((queue.dead_queue, ""))
    return places


def reread(change: Change, rows: Sequence[Row]) -> list[Row]:
    """Locks rows that were read earlier, and returns those that nobody has touched since, in send order."""
    change.lock(places_of(change, rows))
    # Whoever has locked a free row is taking it, and may be about to wait for the keys just locked.
    fresh = change.tx.get(sorted({row.seq for row in rows}), wait=any(row.holder for row in rows))
    return untouched(rows, fresh)


def untouched(earlier: Sequence[Row], fresh: Sequence[Row]) -> list[Row]:
    """Those of the fresh rows that are as they were earlier, in send order."""
    seen = {row.seq: (row.id, row.queue, row.holder, row.cause) for row in earlier}
    return in_send_order(row for row in fresh if seen[row.seq] == (row.id, row.queue, row.holder, row.cause))


def in_send_order(rows: Iterable[Row]) -> list[Row]:
    return sorted(rows, key=attrgetter("seq"))


def instance_of(change: Change, row: Row) -> table.InstanceRow | None:
    """The live instance of a persistent process whose request this is."""
    if not row.call_id:
        return None
    instance = table.get(change.tx, row.call_id)
    if instance and instance.message_id == row.id:
        return instance
    return None


def forget_instance(change: Change, row: Row, instance: table.InstanceRow, *, given_up: bool) -> None:
    """Deletes the state of the instance whose request this is."""
    table.drop(change.tx, instance.call_id, instance.trace_id)
    if given_up:
        facts = {"process": instance.process, "advice": "its undos and compensations are never invoked"}
        change.log("warning", "process.abandoned", row, facts, None)


def dead_queue_with_room(change: Change, queue: Queue) -> Queue | None:
    if not queue.dead_queue:
        return None
    dead_queue = change.find_queue(queue.dead_queue)
    if dead_queue and dead_queue.kind == "dead" and change.room(dead_queue) > 0:
        return dead_queue
    return None


def report(change: Change, row: Row, error: ErrorInfo | None, facts: Facts) -> None:
    """Records and logs one failed attempt."""
    queue = change.queue(row.queue)
    kind = events.TRANSFER_FAILED if queue.kind == "transfer" else events.DELIVERY_FAILED
    facts = {**facts, "deliveries": row.deliveries}
    change.log("error" if error else "warning", kind, row, facts, error)
    if error:
        change.last_values[last_error_key(row.queue)] = dumps(attrs.asdict(error))
        if row.deliveries > _TRACEBACKS:
            error = attrs.evolve(error, traceback="")
    change.record_repeat(kind, row, row.deliveries, facts, error)


def _common_id(change: Change, queue: Queue, row: Row) -> str:
    """For a failure on a hub that no handler saw: of a request, or of what the hub sent for one."""
    if queue.kind == "local" and SERVICE in header_of(row).get("properties", {}):
        return common_id_of(row.id)
    return change.tx.common_id(row.id) if row.call_id else ""


def fail(
    change: Change,
    row: Row,
    failure_kind: FailureKind,
    error: ErrorInfo | None = None,
    *,
    wait: int | None = 0,
    facts: Facts = NO_FACTS,
    crashed: bool = False,
) -> None:
    """Records a failure of a locked row, and retries, moves, parks or deletes it.

    A retry comes after `wait`, or if that is None after the queue's back-off. `crashed` says that the row's
    consumer was lost. An expiry is no attempt, and nor is another look at a parked row.
    """
    queue = change.queue(row.queue)
    state = failure_state(row)
    if "common_id" not in facts:
        common_id = _common_id(change, queue, row)
        if common_id:
            facts = {**facts, "common_id": common_id}

    if failure_kind != "expired" and row.state != PARKED:
        report(change, row, error, facts)
        state.crashed |= crashed
        if error and queue.kind != "dead":  # a dead message keeps the error that it died of
            state.error = error
    if queue.kind == "transfer" and row.deliveries > 0:
        state.in_doubt = True

    dead_queue = dead_queue_with_room(change, queue)
    verdict = fate(queue, failure_kind, row.deliveries, dead_queue_has_room=dead_queue is not None)
    if failure_kind == "failed" and verdict is not Fate.RETRY and _cancels_an_instance(change, row, state):
        verdict = Fate.RETRY_SLOWLY
    reason = "max_deliveries" if failure_kind == "failed" else failure_kind
    facts = {**facts, "reason": reason, "deliveries": row.deliveries, "dead_queue": queue.dead_queue}

    if verdict in (Fate.RETRY, Fate.RETRY_SLOWLY):
        backoff = queue.backoff._wait(max(row.deliveries, 1), change.clock._random())
        if wait is None:
            wait = backoff
        if verdict is Fate.RETRY_SLOWLY:
            wait = max(wait, backoff, SECOND)
            change.log("error", events.KEPT, row, facts, None)
        row.due = change.now + wait if wait else 0
        change.put_back(row)
    elif row.exempt and row.state != PARKED and _hand_to_instance(change, row, facts):
        state.parked_for = failure_kind
    elif verdict is Fate.DELETE:
        _record_fate(change, events.DISCARDED, row, facts, state.error)
        _discard(change, row)
    elif verdict is Fate.MOVE and dead_queue:
        _record_fate(change, events.DEAD, row, facts, state.error)
        _note_death_of_instance(change, row)
        _kill(change, row, state, reason, dead_queue)
    elif row.state != PARKED:
        _record_fate(change, events.KEPT, row, facts, state.error)
        state.parked_for = failure_kind
        _note_death_of_instance(change, row)
        change.park(row)
    row.trouble = state.dumps()


def _cancels_an_instance(change: Change, row: Row, state: FailureState) -> bool:
    """If it died, the instance would go on. Its delivery runs no user code, so it cannot be poison."""
    if not row.call_id or input_of(header_of(row).get("properties", {})) != CANCEL_INPUT:
        return False
    instance = table.get(change.tx, row.call_id)
    return instance is not None and instance.queue == row.queue and state.owner in ("", instance.message_id)


def _record_fate(change: Change, kind: str, row: Row, facts: Facts, error: ErrorInfo | None) -> None:
    change.record(kind, row, facts, error)
    if error:  # the attempt's own line has logged the traceback
        error = without_traceback(error)
    change.log("error", kind, row, facts, error)


def _discard(change: Change, row: Row) -> None:
    """If the row is an instance's request, the instance ends, and its unread signals are for no instance."""
    change.remove([row])
    if row.call_id:
        answer_deleted_call(change, row)
    instance = instance_of(change, row) if row.exempt else None
    if instance is None:
        return
    change.lock([], [table.lock_key(row.call_id)])
    forget_instance(change, row, instance, given_up=True)
    kept = table.of_call_on(change.tx, [row.queue], row.call_id, state=ASLEEP)
    for unread in change.tx.get([each.seq for each in kept + table.all_filed(change.tx, instance)]):
        unread.call_id = row.call_id
        change.put_back(unread)


def _note_death_of_instance(change: Change, row: Row) -> None:
    """It keeps a copy of its request. A cancel that it never got to is delivered again, to the dead."""
    if not (row.exempt and instance_of(change, row)):
        return
    change.lock([], [table.lock_key(row.call_id)])
    table.keep_copy_of_request(change.tx, row)
    kept = table.of_call_on(change.tx, [row.queue], row.call_id, state=ASLEEP)
    cancels = [each.seq for each in kept if input_of(header_of(each).get("properties", {})) == CANCEL_INPUT]
    for cancel in change.tx.get(cancels):
        change.wake_up(cancel)


def _hand_to_instance(change: Change, row: Row, facts: Facts) -> bool:
    """A started call that would die sleeps instead, and its instance decides. False if no step awaits it."""
    properties = header_of(row).get("properties", {})
    if not is_started_call(properties):
        return False
    change.lock([], [table.lock_key(row.call_id)])
    instance = table.get(change.tx, row.call_id)
    if instance is None or change.tx.value(table.open_key(properties[STEP_ID]), 0) is None:
        return False
    change.record(events.FILED, row, facts)
    change.put_to_sleep(row, wake=0)
    request = table.request_of(change.tx, instance)
    if request and request.state == ASLEEP:
        change.wake_up(request)
    return True


def _kill(change: Change, row: Row, state: FailureState, reason: str, dead_queue: Queue) -> None:
    state.died_at = change.now
    state.died_after = row.deliveries
    state.crashed = False
    error_type = state.error.type if state.error else None
    cause = dumps([row.queue, reason, error_type, cause_text(reason, state.error)])
    change.move_to_dead_queue(row, dead_queue, cause)
