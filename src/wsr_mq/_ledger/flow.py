"""Holds claims to a queue's limits, over all processes: its rate, its messages in flight, and a deferral.

`_model/flow.py` decides. A claim asks it under the queue's flow lock, before it takes any row. A look asks it
too, so a queue that is held back seems to have nothing ready: nobody takes the write lock for it, and its
waiters sleep until the instant at which it opens, or until a settlement frees a slot.

Messages in flight are counted from the HELD rows, so a crash leaks no slot. A queue without limits can be
deferred too. The store's `front` checks for that, so such a queue needs no further statement.
"""

from __future__ import annotations

from collections.abc import Sequence

from wsr_mq._ledger.change import Change
from wsr_mq._model.flow import Allowance, FlowState, allowance, refilled, was_set_back
from wsr_mq._model.queue import Queue
from wsr_mq._store.rows import HELD, QueueProbe
from wsr_mq._store.sql import Tx


def look(tx: Tx, now: int, names: Sequence[str] | None = None) -> list[QueueProbe]:
    """Like `Tx.probe`, but what a limit holds back is not `ready`."""
    probes = tx.probe(names)
    for place, probe in enumerate(probes):
        if (probe.queue.is_limited or probe.held_until > now) and (probe.ready or probe.wake):
            state = FlowState(probe.held_until, probe.counted_at, probe.tokens)
            if probe.queue.rate and was_set_back(state, now):  # only a claim can set that right
                continue
            allowed = _allowance(tx, probe.queue, state, now)
            if allowed.claims:
                probes[place] = probe._replace(allowed=allowed.claims)
            else:
                opens = allowed.opens if probe.ready and probe.queue.delivers else 0
                probes[place] = probe._replace(ready=False, allowed=0, opens=opens)
    return probes


def _allowance(tx: Tx, queue: Queue, state: FlowState, now: int) -> Allowance:
    held = tx.count(queue.name, f"state = {HELD}") if queue.max_in_flight else 0
    return allowance(queue, state, held, now)


def present_allowance(change: Change, queue: Queue) -> Allowance:
    """It only reads."""
    return _allowance(change.tx, queue, FlowState(*change.tx.flow(queue.name)), change.now)


def is_deferred(change: Change, queue: Queue) -> bool:
    return FlowState(*change.tx.flow(queue.name)).held_until > change.now


def lock_name(queue: Queue) -> str:
    return f"flow {queue.name}"


class Permit:
    """A claim's right to take messages from a queue that has limits. The write must have its flow lock."""

    def __init__(self, change: Change, queue: Queue) -> None:
        change.flush()
        self._change = change
        self._queue = queue
        self._state = FlowState(*change.tx.flow(queue.name))
        self._now = change.now = max(change.now, change.clock._time())  # it may have waited for the lock
        self.claims = _allowance(change.tx, queue, self._state, self._now).claims
        if was_set_back(self._state, self._now):
            self.spend(0)

    def spend(self, claims: int) -> None:
        if self._queue.rate:
            state = refilled(self._queue.rate, self._state, self._now)
            self._change.tx.put_tokens(self._queue.name, state.counted_at, state.tokens - claims)
