"""Gathers what the rule of trouble needs to know of a queue, beyond its statistics. It only reads."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from wsr_mq._ledger import workers
from wsr_mq._ledger.change import Change
from wsr_mq._ledger.identity import listener_of, process_of
from wsr_mq._ledger.ledger import Ledger
from wsr_mq._model.clock import SECOND
from wsr_mq._model.events import ARRIVALS, DELIVERY_FAILED, QueueStats
from wsr_mq._model.inspection import FailedHead, Held, Listening, Vitals
from wsr_mq._store import instances
from wsr_mq._store.rows import DELAYED, HELD
from wsr_mq._store.sql import START

_FRONT = 20  # rows of a transfer queue that show how long it has been failing
_HEADS = 20  # failed heads whose history is read, to find the one that has held others up the longest


def vitals_of(ledger: Ledger, queues: Sequence[QueueStats]) -> list[Vitals]:
    listeners: dict[str, list[Listening]] = defaultdict(list)
    for worker, stalled in workers.workers(ledger):
        listeners[worker.queue].append(Listening(worker, stalled))
    dead = ledger.store.read(instances.dead_by_reception)
    timers = ledger.store.read(instances.first_timers)
    found = []
    for stats in queues:
        dead_instances, dead_instance = dead.get(stats.queue, (0, None))
        vitals = Vitals(
            stats=stats,
            wait=_wait(ledger, stats, timers.get(stats.queue)),
            listeners=listeners[stats.queue],
            held=_held(ledger, stats, listeners[stats.queue]) if stats.in_flight else [],
            dead_instances=dead_instances,
            dead_instance=dead_instance,
            holds_replies=stats.ready > 0 and workers.is_reply_queue(ledger, stats.queue),
            failed_head=_failed_head(ledger, stats.queue)
            if stats.blocked and stats.kind == "local"
            else None,
        )
        found.append(vitals)
    return found


def _wait(ledger: Ledger, stats: QueueStats, first_timer: int | None) -> float | None:
    instants = [] if first_timer is None else [first_timer]
    if stats.kind == "transfer" and (stats.in_flight or stats.delayed):
        instants += ledger.read(partial(_tried_since, queue=stats.queue))
    now = ledger.clock._time()
    waits = [(now - instant) / SECOND for instant in instants if instant <= now]
    if stats.oldest_ready_age is not None:
        waits.append(stats.oldest_ready_age)
    return max(waits, default=None)


def _tried_since(change: Change, queue: str) -> list[int]:
    """A transfer that fails again and again is seldom ready: it is in an attempt, or in a back-off."""
    rows = [row for state in (HELD, DELAYED) for row in change.tx.page(queue, state, START, _FRONT)]
    return [row.ready_at for row in rows if row.trouble and row.ready_at]


def _failed_head(ledger: Ledger, queue: str) -> FailedHead | None:
    """Only the time since its first failure counts. Until then, the others waited for their turn as usual."""
    now = ledger.clock._time()
    waiting_since = dict(ledger.store.read(lambda tx: tx.failed_heads(queue, now, _HEADS)))
    if not waiting_since:
        return None
    failing_since: dict[str, int] = {}
    for event in ledger.store.read(lambda tx: tx.events(("message_id",), *waiting_since)):
        if event.kind in ARRIVALS:  # a redrive is a new start
            failing_since.pop(event.message_id, None)
        elif event.kind == DELIVERY_FAILED:
            failing_since.setdefault(event.message_id, event.at)
    since, id = min((max(since, failing_since.get(id, 0)), id) for id, since in waiting_since.items())
    return FailedHead(id, max(0, now - since) / SECOND)


def _held(ledger: Ledger, stats: QueueStats, listeners: Sequence[Listening]) -> list[Held]:
    rows = ledger.store.read(lambda tx: tx.handling(stats.queue))
    lost, now = ledger.lost({holder for holder, _, _ in rows}), ledger.clock._time()
    handlers = {id: each.worker for each in listeners for id in each.worker.handling}
    found = []
    for holder, id, began in sorted(rows, key=lambda row: row[2]):
        seconds = max(0, now - began) / SECOND  # another host's clock may be ahead
        if holder in lost:
            found.append(Held(id, seconds, "lost"))
        elif stats.kind == "transfer":
            found.append(Held(id, seconds, "transfer"))
        elif listener_of(holder) is None:
            found.append(Held(id, seconds, "session", *process_of(holder)))
        elif id in handlers:
            found.append(Held(id, seconds, "handler", handlers[id].host, handlers[id].pid))
        else:  # its listener is not started, or has only just claimed it
            found.append(Held(id, seconds, "handler"))
    return found
