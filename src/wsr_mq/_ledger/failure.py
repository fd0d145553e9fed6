"""Records failures, and carries out what `fate` decides."""

from __future__ import annotations

from collections.abc import Sequence

import attrs

from wsr_mq._ledger.change import NO_FACTS, Change, Facts, place_of, queue_keys
from wsr_mq._ledger.views import failure_state, header_of
from wsr_mq._model import events
from wsr_mq._model.calls import SERVICE, common_id_of
from wsr_mq._model.clock import SECOND
from wsr_mq._model.codec import dumps
from wsr_mq._model.fate import FailureKind, Fate, fate
from wsr_mq._model.message import ErrorInfo
from wsr_mq._model.queue import Queue
from wsr_mq._store import instances as table
from wsr_mq._store.rows import ASLEEP, PARKED, Row

_TRACEBACKS = 10  # history keeps the tracebacks of this many of a message's failures


def last_error_key(queue: str) -> str:
    return queue_keys(queue) + "\x02last error"  # no dedup key holds this character


def places_of(change: Change, rows: Sequence[Row]) -> list[tuple[str, str]]:
    """What to lock before these rows meet their fate."""
    places = [(row.queue, row.lane) for row in rows]
    queues = [change.find_queue(name) for name in {row.queue for row in rows}]
    return places + [(queue.dead_queue, "") for queue in queues if queue and queue.dead_queue]


def reread(change: Change, rows: Sequence[Row]) -> list[Row]:
    """Locks rows that were read earlier, and returns those that nobody has touched since, in send order."""
    change.lock(places_of(change, rows))
    seen = {row.seq: (row.queue, row.holder, row.cause) for row in rows}
    # Whoever has locked a free row is taking it, and may be about to wait for the keys just locked.
    fresh = change.tx.get(sorted(seen), wait=any(row.holder for row in rows))
    return sorted((r for r in fresh if seen[r.seq] == (r.queue, r.holder, r.cause)), key=lambda r: r.seq)


def instance_of(change: Change, row: Row) -> table.InstanceRow | None:
    """The live instance of a persistent process whose request this is."""
    found = table.get(change.tx, row.call_id) if row.call_id else None
    return found if found and found.message_id == row.id else None


def forget_instance(change: Change, row: Row) -> table.InstanceRow | None:
    """Deletes the state of the instance whose request this is, if there is one."""
    change.lock([], [table.lock_key(row.call_id)])
    if instance := instance_of(change, row):
        table.drop(change.tx, row.call_id)
        change.tx.release_history(instance.trace_id, row.call_id)
    return instance


def dead_queue_with_room(change: Change, queue: Queue) -> Queue | None:
    dead = change.find_queue(queue.dead_queue) if queue.dead_queue else None
    return dead if dead and dead.kind == "dead" and change.room(dead) > 0 else None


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
    """A retry comes after `wait`, or if that is None after the queue's back-off."""
    queue, trouble = change.queue(row.queue), failure_state(row)
    if "common_id" not in facts and (common_id := _common_id(change, queue, row)):
        facts = {**facts, "common_id": common_id}
    if failure_kind != "expired" and row.state != PARKED:
        report(change, row, error, facts)
        trouble.crashed |= crashed
        if queue.kind != "dead":  # a dead message keeps the error that it died of
            trouble.error = error or trouble.error
    trouble.in_doubt |= queue.kind == "transfer" and row.deliveries > 0
    dead = dead_queue_with_room(change, queue)
    verdict = fate(queue, failure_kind, row.deliveries, dead is not None)
    reason = "max_deliveries" if failure_kind == "failed" else failure_kind
    facts = {**facts, "reason": reason, "deliveries": row.deliveries, "dead_queue": queue.dead_queue}

    def announce(kind: str) -> None:
        change.record(kind, row, facts, trouble.error)
        change.log("error", kind, row, facts, trouble.error and attrs.evolve(trouble.error, traceback=""))

    if verdict in (Fate.RETRY, Fate.RETRY_SLOWLY):
        backoff = queue.backoff._wait(max(row.deliveries, 1), change.clock._random())
        wait = backoff if wait is None else wait
        if verdict is Fate.RETRY_SLOWLY:
            wait = max(wait, backoff, SECOND)
            change.log("error", events.KEPT, row, facts, None)
        row.due = change.now + wait if wait else 0
        change.put_back(row)
    elif verdict is Fate.DELETE:
        announce(events.DISCARDED)
        change.remove([row])
        if row.exempt and forget_instance(change, row):
            asleep = [
                other.seq for other in change.tx.of_call(row.queue, row.call_id) if other.state == ASLEEP
            ]
            for unread in change.tx.get(asleep):  # each is then a signal for no instance
                change.put_back(unread)
    elif verdict is Fate.MOVE and dead:
        announce(events.DEAD)
        trouble.died_at, trouble.died_after, trouble.crashed = change.now, row.deliveries, False
        row.cause = dumps([queue.name, reason, trouble.error and trouble.error.type])
        change.vacate(row)
        change.grow(queue, 0 if row.exempt else -1)
        row.exempt = 0
        change.grow(dead, 1)
        # It keeps its seq, so a redrive can restore the first order.
        row.queue, row.lane, row.due, row.deliveries, row.ready_at = dead.name, "", 0, 0, 0
        row.rank = place_of(dead, header_of(row))[0]
        change.put_back(row)
    elif row.state != PARKED:
        announce(events.KEPT)
        trouble.parked_for = failure_kind
        change.vacate(row)
        row.state, row.lane, row.wake, row.holder = PARKED, "", 0, ""
        change.update(row)
    row.trouble = trouble.dumps()
