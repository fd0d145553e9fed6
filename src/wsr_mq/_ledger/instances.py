"""The instances of persistent processes: starting, recording a step, sleeping, waking and ending.

An instance is its request, which stays on the reception for as long as it lives. So one delivery at a
time runs it, and it is retried, dies and is redriven as any message is. While it waits, the row is
ASLEEP, and its `wake` is the timer. An input, which is a reply, a signal or a cancel, stays a message too:
it sleeps until a step takes it. Each change here holds the instance's lock, so a race needs no retry.
"""

from __future__ import annotations

import json
from typing import NamedTuple

from wsr_mq._ledger.change import Change, Facts
from wsr_mq._ledger.failure import fail, forget_instance, places_of
from wsr_mq._ledger.settle import claim_lost, finish
from wsr_mq._ledger.views import FailureState, failure_state, header_of
from wsr_mq._model import events
from wsr_mq._model.calls import SERVICE, input_of
from wsr_mq._model.clock import SECOND
from wsr_mq._model.message import ErrorInfo
from wsr_mq._model.text import cut
from wsr_mq._store import instances as table
from wsr_mq._store.instances import InstanceRow, StepRow
from wsr_mq._store.rows import ASLEEP, HELD, PARKED, Row

_RECHECK = 60 * SECOND  # how often an early signal looks whether its request has gone without starting


class Wait(NamedTuple):
    text: str  # for people
    inputs: tuple[str, ...]  # any of which ends it
    deadline: int  # or 0


def _input(row: Row) -> str | None:
    return input_of(header_of(row).get("properties", {}))


def start(change: Change, row: Row, call_id: str, process: str, facts: Facts) -> bool:
    """Starts an instance. False if the id is another live instance's."""
    found = table.get(change.tx, call_id)
    if (
        found
        and found.message_id != row.id
        and (found.process != process or change.tx.with_ids([found.message_id]))
    ):
        return False
    # If the first request was received from the dead queue, one that is sent in its place goes on for it.
    instance = found or InstanceRow(call_id, process, "", "", "", change.now)
    table.put(
        change.tx, instance._replace(queue=row.queue, message_id=row.id, trace_id=row.trace_id or row.id)
    )
    row.call_id = call_id  # the hub makes one up for a request that has none
    _exempt(change, row)
    change.update(row)
    if not found:
        change.record(events.STARTED, row, facts)
    return True


def resume(change: Change, row: Row) -> None:
    """For an instance's request that has just been redriven."""
    change.flush()
    for stored in change.tx.of_call(row.queue, row.call_id):
        if stored.id == row.id:
            _exempt(change, stored)
            change.put_back(stored)


def _exempt(change: Change, row: Row) -> None:
    """Takes a row out of its queue's order, expiry and capacity."""
    if not row.exempt:
        change.vacate(row)
        change.grow(change.queue(row.queue), -1)
        row.exempt, row.lane, row.expires = 1, "", 0


def open_step(change: Change, call_id: str, number: int, step: StepRow, wait: Wait) -> None:
    table.put_step(change.tx, call_id, number, step)
    _set_wait(change, call_id, wait)


def _set_wait(change: Change, call_id: str, wait: Wait) -> None:
    if not (instance := table.get(change.tx, call_id)):
        raise claim_lost()
    if wait.text or instance.waiting_for:
        awaits = json.dumps(wait.inputs)
        table.put(
            change.tx, instance._replace(since=change.now, waiting_for=cut(wait.text, 2000), awaits=awaits)
        )


def close_step(
    change: Change, row: Row, number: int, step: StepRow, wait: Wait | None, taken: Row | None, facts: Facts
) -> None:
    """`taken` is the input that ended the wait. The next step gets all of the queue's deliveries again."""
    table.put_step(change.tx, row.call_id, number, step)
    row.deliveries = 1
    change.update(row)
    change.record(events.STEP, row, facts)
    if not wait:
        return
    _set_wait(change, row.call_id, Wait("", (), 0))
    inputs = _locked_inputs(change, row.queue, row.call_id)
    if taken and taken.seq not in {other.seq for other, _ in inputs}:  # it was purged, or has expired
        raise claim_lost()
    for other, kind in inputs:
        if taken and (other.seq == taken.seq or kind == _input(taken) == "cancel"):
            _consume(change, other, facts)
        elif kind in wait.inputs and kind.startswith("reply"):
            _reject_reply(change, other, facts)


def _locked_inputs(change: Change, queue: str, call_id: str) -> list[tuple[Row, str]]:
    """Those that are being delivered too: their worker then finds nothing left to do."""
    rows = [row for row in change.tx.of_call(queue, call_id) if row.state != PARKED and _input(row)]
    change.lock(places_of(change, rows))
    fresh = sorted(change.tx.get([row.seq for row in rows]), key=lambda row: row.seq)
    return [(row, _input(row) or "") for row in fresh if row.queue == queue]


def _hub_facts(facts: Facts) -> Facts:
    return {name: facts[name] for name in ("role", "common_id", "client_correlation_id") if name in facts}


def _consume(change: Change, row: Row, facts: Facts) -> None:
    finish(change, [row], events.CONSUMED, {**_hub_facts(facts), "input": True})


def _reject_reply(change: Change, row: Row, facts: Facts) -> None:
    text = "the reply is late, or a second one: its step has ended, so reconcile what the component did"
    fail(
        change, row, "rejected", ErrorInfo("Rejected", text), facts={**_hub_facts(facts), "step_ended": True}
    )


def next_input(change: Change, row: Row, wait: Wait) -> Row | None:
    """The first that reached the reception in time, whether or not it has been delivered yet."""
    latest = min(change.now, wait.deadline or change.now)
    for other in change.tx.of_call(row.queue, row.call_id):
        if other.state == PARKED or 0 < other.expires <= change.now or _input(other) not in wait.inputs:
            continue
        delayed_to = other.due if other.state != HELD and not other.trouble else 0
        if delayed_to <= latest and (not wait.deadline or change.tx.arrived_at(other.seq) <= wait.deadline):
            return other
    return None


def sleep(change: Change, row: Row, wait: Wait, facts: Facts) -> None:
    change.record(events.WAITING, row, {**facts, "waiting_for": cut(wait.text, 2000)})
    _put_to_sleep(change, row, change.now if next_input(change, row, wait) else wait.deadline)


def _put_to_sleep(change: Change, row: Row, wake: int) -> None:
    state = failure_state(row)
    row.trouble = FailureState(edition=state.edition, deferrals=state.deferrals).dumps()
    change.put_to_sleep(row, wake)


def file_input(change: Change, row: Row, facts: Facts) -> None:
    """Settles the delivery of an input."""
    kind, instance = _input(row) or "", table.get(change.tx, row.call_id)
    instance = instance if instance and instance.queue == row.queue else None
    awaited = instance is not None and kind in json.loads(instance.awaits)
    others = change.tx.of_call(row.queue, row.call_id) if awaited or not instance else []
    if kind.startswith("reply") and not awaited:
        _reject_reply(change, row, facts)
    elif instance or any(SERVICE in header_of(other).get("properties", {}) for other in others):
        state = failure_state(row)
        state.deferrals += 1
        row.trouble = state.dumps()
        change.record_repeat(events.FILED, row, state.deferrals, facts, None)
        _exempt(change, row)
        _put_to_sleep(change, row, 0 if instance else change.now + _RECHECK)
        if instance and awaited:
            for sleeper in change.tx.get([other.seq for other in others if other.id == instance.message_id]):
                if sleeper.state == ASLEEP:
                    change.wake_up(sleeper)
    elif kind == "cancel" and _has_finished(change, row.call_id):
        _consume(change, row, facts)
    else:
        text = f"no instance has the id {row.call_id!r}: check the id, and that its request reached this hub"
        fail(change, row, "failed", ErrorInfo("InvalidRequestError", text), wait=None, facts=facts)


def _has_finished(change: Change, call_id: str) -> bool:
    history = change.tx.events(("call_id",), call_id)
    return any(
        event.kind == events.CONSUMED and event.common_id and '"service":' in event.detail
        for event in history
    )


def end(change: Change, row: Row, facts: Facts) -> None:
    """Forgets the instance whose request this is, if there is one. The caller settles the row itself."""
    if not (instance := forget_instance(change, row)):
        return
    for other, kind in _locked_inputs(change, instance.queue, row.call_id):
        if kind == "cancel":
            _consume(change, other, facts)
        elif kind.startswith("reply"):
            _reject_reply(change, other, facts)
        else:
            error = ErrorInfo("Rejected", "the signal was still unread when its instance ended")
            fail(change, other, "rejected", error, facts={**_hub_facts(facts), "step_ended": True})
    change.flush()
