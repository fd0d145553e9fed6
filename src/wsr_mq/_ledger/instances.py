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
from wsr_mq._ledger.failure import fail, forget_instance, in_send_order, places_of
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
    """What an open step waits for."""

    text: str  # for people
    inputs: tuple[str, ...]  # any of which ends it
    deadline: int  # or 0


_NO_WAIT = Wait(text="", inputs=(), deadline=0)


def _input(row: Row) -> str | None:
    """The input that the row is, such as "signal approve". None for a request."""
    return input_of(header_of(row).get("properties", {}))


def start(change: Change, row: Row, call_id: str, process: str, facts: Facts) -> bool:
    """Starts an instance. False if the id is another live instance's."""
    found = table.get(change.tx, call_id)
    if found and found.message_id != row.id:
        # If the first request was received from the dead queue, one that is sent in its place goes on for it.
        is_replacement = found.process == process and not change.tx.with_ids([found.message_id])
        if not is_replacement:
            return False
    instance = InstanceRow(
        call_id=call_id,
        process=process,
        queue=row.queue,
        message_id=row.id,
        trace_id=row.trace_id or row.id,
        since=change.now,
    )
    if found:
        instance = found._replace(queue=row.queue, message_id=row.id, trace_id=instance.trace_id)
    table.put(change.tx, instance)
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
        row.exempt = 1
        row.lane = ""
        row.expires = 0


def open_step(change: Change, call_id: str, number: int, step: StepRow, wait: Wait) -> None:
    table.put_step(change.tx, call_id, number, step)
    _set_wait(change, call_id, wait)


def _set_wait(change: Change, call_id: str, wait: Wait) -> None:
    instance = table.get(change.tx, call_id)
    if instance is None:
        raise claim_lost()
    if wait.text or instance.waiting_for:
        instance = instance._replace(
            since=change.now, waiting_for=cut(wait.text, 2000), awaits=json.dumps(wait.inputs)
        )
        table.put(change.tx, instance)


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
    _set_wait(change, row.call_id, _NO_WAIT)
    inputs = _locked_inputs(change, row.queue, row.call_id)
    if taken and taken.seq not in {other.seq for other, _ in inputs}:  # it was purged, or has expired
        raise claim_lost()
    cancelled = taken is not None and _input(taken) == "cancel"
    for other, kind in inputs:
        is_taken = taken is not None and other.seq == taken.seq
        if is_taken or (cancelled and kind == "cancel"):  # several cancels count as one
            _consume(change, other, facts)
        elif kind in wait.inputs and kind.startswith("reply"):
            _reject_reply(change, other, facts)


def _locked_inputs(change: Change, queue: str, call_id: str) -> list[tuple[Row, str]]:
    """An instance's inputs, each with its kind. One that is being delivered is among them.

    If that one is consumed here, its worker finds nothing left to do.
    """
    rows = [row for row in change.tx.of_call(queue, call_id) if row.state != PARKED and _input(row)]
    change.lock(places_of(change, rows))
    fresh = in_send_order(change.tx.get([row.seq for row in rows]))
    return [(row, _input(row) or "") for row in fresh if row.queue == queue]


def _hub_facts(facts: Facts) -> Facts:
    return {name: facts[name] for name in ("role", "common_id", "client_correlation_id") if name in facts}


def _consume(change: Change, row: Row, facts: Facts) -> None:
    finish(change, [row], events.CONSUMED, {**_hub_facts(facts), "input": True})


def _reject_reply(change: Change, row: Row, facts: Facts) -> None:
    text = "the reply is late, or a second one: its step has ended, so reconcile what the component did"
    _reject(change, row, text, facts)


def _reject(change: Change, row: Row, text: str, facts: Facts) -> None:
    """For an input that no step will take."""
    facts = {**_hub_facts(facts), "step_ended": True}
    fail(change, row, "rejected", ErrorInfo("Rejected", text), facts=facts)


def next_input(change: Change, row: Row, wait: Wait) -> Row | None:
    """The first that reached the reception in time, whether or not it has been delivered yet."""
    latest = min(change.now, wait.deadline or change.now)
    for other in change.tx.of_call(row.queue, row.call_id):
        if other.state == PARKED or 0 < other.expires <= change.now or _input(other) not in wait.inputs:
            continue
        # Only its sender's delay counts. Once it has been delivered, `due` is that time or a back-off.
        never_delivered = other.state != HELD and not other.trouble
        if never_delivered and other.due > latest:
            continue
        if not wait.deadline or change.tx.arrived_at(other.seq) <= wait.deadline:
            return other
    return None


def sleep(change: Change, row: Row, wait: Wait, facts: Facts) -> None:
    """Settles the delivery of a request whose instance waits. If its input is here, it wakes at once."""
    change.record(events.WAITING, row, {**facts, "waiting_for": cut(wait.text, 2000)})
    wake = change.now if next_input(change, row, wait) else wait.deadline
    _put_to_sleep(change, row, wake)


def _put_to_sleep(change: Change, row: Row, wake: int) -> None:
    """The row forgets its failures, as its delivery went well."""
    state = failure_state(row)
    row.trouble = FailureState(edition=state.edition, deferrals=state.deferrals).dumps()
    change.put_to_sleep(row, wake)


def file_input(change: Change, row: Row, facts: Facts) -> None:
    """Settles the delivery of an input. It is kept if its instance lives, or may be about to start."""
    kind = _input(row) or ""
    instance = table.get(change.tx, row.call_id)
    if instance and instance.queue != row.queue:  # it is another reception's
        instance = None
    awaited = instance is not None and kind in json.loads(instance.awaits)

    if kind.startswith("reply") and not awaited:
        _reject_reply(change, row, facts)
    elif instance:
        _keep_input(change, row, facts, wake=0)
        if awaited:
            _wake_instance(change, instance)
    elif _request_is_waiting(change, row):
        _keep_input(change, row, facts, wake=change.now + _RECHECK)
    elif kind == "cancel" and _has_finished(change, row.call_id):
        _consume(change, row, facts)
    else:
        text = f"no instance has the id {row.call_id!r}: check the id, and that its request reached this hub"
        fail(change, row, "failed", ErrorInfo("InvalidRequestError", text), wait=None, facts=facts)


def _keep_input(change: Change, row: Row, facts: Facts, wake: int) -> None:
    state = failure_state(row)
    state.deferrals += 1
    row.trouble = state.dumps()
    change.record_repeat(events.FILED, row, state.deferrals, facts, None)
    _exempt(change, row)
    _put_to_sleep(change, row, wake)


def _wake_instance(change: Change, instance: InstanceRow) -> None:
    of_call = change.tx.of_call(instance.queue, instance.call_id)
    seqs = [row.seq for row in of_call if row.id == instance.message_id]
    for request in change.tx.get(seqs):
        if request.state == ASLEEP:
            change.wake_up(request)


def _request_is_waiting(change: Change, row: Row) -> bool:
    """Whether a request with this input's id is on its reception."""
    of_call = change.tx.of_call(row.queue, row.call_id)
    return any(SERVICE in header_of(other).get("properties", {}) for other in of_call)


def _has_finished(change: Change, call_id: str) -> bool:
    """Whether history shows that the hub has served a request with this id."""
    history = change.tx.events(("call_id",), call_id)
    return any(
        event.kind == events.CONSUMED and event.common_id and '"service":' in event.detail
        for event in history
    )


def end(change: Change, row: Row, facts: Facts) -> None:
    """Forgets the instance whose request this is, if there is one. The caller settles the row itself."""
    instance = forget_instance(change, row)
    if instance is None:
        return
    for other, kind in _locked_inputs(change, instance.queue, row.call_id):
        if kind == "cancel":
            _consume(change, other, facts)
        elif kind.startswith("reply"):
            _reject_reply(change, other, facts)
        else:
            _reject(change, other, "the signal was still unread when its instance ended", facts)
    change.flush()
