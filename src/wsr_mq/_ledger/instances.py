"""The instances of persistent processes: starting, recording progress, sleeping, waking, dying and ending.

An instance is its request, which stays on the reception for as long as it lives. So one delivery at a
time runs it, and it is retried, dies and is redriven as any message is. While it waits, the row is
ASLEEP, and its `wake` is the timer. An input sleeps too, from its delivery until a step takes it.

The hub decides what an instance does, and hands that over as a `Progress`. This module knows nothing of a
step but its id. Two kinds of key say what a reply to that id means:

    open    the step still takes a reply, so one is kept for the instance
    late    the step has been withdrawn; the value is the hub's note of how to undo a success
            (or it is UNAWAITED: the step goes on, though its process has returned)

A late key outlives its instance for as long as history does. A late success turns its note into the undo's
request, and deletes the key in the same commit.

Each change here holds the instance's lock, so a race needs no retry.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence

import attrs

from wsr_mq._ledger import inputs
from wsr_mq._ledger.change import Change, Facts
from wsr_mq._ledger.failure import fail, forget_instance, in_send_order, places_of
from wsr_mq._ledger.inputs import inbox_of, properties_of, signal_key
from wsr_mq._ledger.posting import hub_facts, post
from wsr_mq._ledger.retention import history_duration
from wsr_mq._ledger.send import Draft
from wsr_mq._ledger.settle import claim_lost, finish
from wsr_mq._ledger.views import FailureState, failure_state, header_of
from wsr_mq._model import events
from wsr_mq._model.calls import CANCEL_INPUT, FAULT_TYPE, REQUEST_DUE, STEP_ID, input_of, is_started_call
from wsr_mq._model.clock import SECOND
from wsr_mq._model.errors import IllegalStateError
from wsr_mq._model.message import ErrorInfo
from wsr_mq._model.text import cut
from wsr_mq._store import instances as table
from wsr_mq._store.instances import InstanceRow, StepRow, cancel_key, late_key, open_key
from wsr_mq._store.rows import ASLEEP, HELD, PARKED, Row

_RECHECK = 60 * SECOND  # how often an early signal looks whether its request has gone without starting
_OVERDUE = 86400 * SECOND  # how long it waits for a request that was announced, and is late
MOST_UNREAD = 1000  # signals of one instance
UNAWAITED = "unawaited"


@attrs.frozen
class Wait:
    """What an instance sleeps for."""

    text: str  # for people
    inputs: tuple[str, ...]  # any of which wakes it
    wake: int  # its timer, or 0


@attrs.define
class Progress:
    """What an instance has decided since its last commit. It commits whole."""

    steps: dict[int, StepRow] = attrs.Factory(dict)  # by number
    ended: list[Facts] = attrs.Factory(list)  # for the event of each step that has ended
    taken: list[Row] = attrs.Factory(list)  # inputs
    posts: list[Draft] = attrs.Factory(list)  # the hub's messages to itself
    opened: list[str] = attrs.Factory(list)  # step ids
    closed: list[str] = attrs.Factory(list)
    unawaited: list[str] = attrs.Factory(list)  # closed, but their calls go on
    withdrawn: dict[str, str | None] = attrs.Factory(dict)  # by step id, the note for a late reply
    ends_wait: bool = False
    heeds_cancel: bool = False  # the one that came while it was dead


def start(change: Change, row: Row, call_id: str, process: str, facts: Facts) -> bool | None:
    """Starts an instance, and returns whether it is new. None if the id is another live instance's."""
    is_new = not row.exempt and table.is_unused(change.tx, call_id)
    found = None if is_new else table.get(change.tx, call_id)
    if found and found.message_id != row.id:
        return None
    row.call_id = call_id  # the hub makes one up for a request that has none
    _exempt(change, row)
    change.update(row)
    if not found:
        instance = InstanceRow(
            call_id=call_id,
            process=process,
            queue=row.queue,
            message_id=row.id,
            trace_id=row.trace_id or row.id,
            since=change.now,
        )
        table.put(change.tx, instance)
        change.record(events.STARTED, row, facts)
    return not found


def _exempt(change: Change, row: Row) -> None:
    """Takes a row out of its queue's order, expiry and capacity."""
    if not row.exempt:
        change.vacate(row)
        change.grow(change.queue(row.queue), -1)
        row.exempt = 1
        row.lane = ""
    row.expires = 0


# Progress


def advance(change: Change, row: Row, progress: Progress, facts: Facts) -> None:
    """`row` is the request. The step after one that has ended gets all of the queue's deliveries again."""
    tx = change.tx
    for number, step in progress.steps.items():
        table.put_step(tx, row.call_id, number, step)
    for step_facts in progress.ended:
        change.record(events.STEP, row, {**_without_invokes(facts), **step_facts})
    if progress.ended and row.state == HELD and row.deliveries > 1:
        row.deliveries = 1
        change.update(row)
    if progress.taken:
        _take(change, row.queue, progress.taken, facts)
    for step_id in progress.opened:
        tx.put_value(open_key(step_id), "")
    for step_id in progress.unawaited:
        _keep_note(change, late_key(step_id), UNAWAITED)
    over = [*progress.closed, *progress.unawaited, *progress.withdrawn]
    if over:
        tx.drop_keys([open_key(step_id) for step_id in over])
    if progress.heeds_cancel:
        tx.drop_keys([cancel_key(row.call_id)])
    if progress.withdrawn:
        _withdraw(change, row, progress.withdrawn, facts)
    if over:
        _deliver_again(change, row, set(over))
    if progress.ends_wait:
        table.set_wait(tx, row, "", "[]", change.now)
    post(change, progress.posts, facts)


def _without_invokes(facts: Facts) -> Facts:
    return {name: value for name, value in facts.items() if name != "invokes"}


def _take(change: Change, queue: str, rows: Sequence[Row], facts: Facts) -> None:
    """If an input is being delivered just now, its worker finds nothing left to do."""
    change.lock(places_of(change, rows))
    fresh = [row for row in change.tx.get([row.seq for row in rows]) if row.queue == queue]
    if len(fresh) != len(rows):  # one was purged, or has expired
        raise claim_lost()
    _consume(change, in_send_order(fresh), facts)


def _consume(change: Change, rows: Sequence[Row], facts: Facts) -> None:
    finish(change, rows, events.CONSUMED, {**hub_facts(facts), "input": True})


def consume_cancels(change: Change, cancels: Sequence[Row], facts: Facts) -> None:
    """Of a call that never started."""
    change.lock(places_of(change, cancels))
    _consume(change, change.tx.get([row.seq for row in cancels]), facts)


def _keep_note(change: Change, key: str, note: str) -> None:
    """For as long as history is kept."""
    change.tx.put_value(key, note, change.now + min(history_duration(change.tx), 2**61))


def success_key(step_id: str) -> str:
    return late_key(f"{step_id} succeeded")


def note_success(change: Change, step_id: str) -> None:
    """Of a started call whose reply could not be stored."""
    _keep_note(change, success_key(step_id), "")


def _withdraw(change: Change, request: Row, notes: dict[str, str | None], facts: Facts) -> None:
    """Deletes each step's message, if this manager has it and nobody is handling it."""
    for step_id, note in notes.items():
        if note is not None:
            _keep_note(change, late_key(step_id), note)
    messages = [
        row
        for row in table.sent_by_hub(change.tx, request.call_id)
        if properties_of(row).get(STEP_ID) in notes and _is_a_steps_call(row)
    ]
    change.lock(places_of(change, messages))
    free = [row for row in change.tx.get([row.seq for row in messages]) if row.state != HELD]
    finish(change, in_send_order(free), events.PURGED, {**hub_facts(facts), "withdrawn": True})
    change.flush()


def _is_a_steps_call(row: Row) -> bool:
    """The hub's other messages with a step's id are the replies that it has posted."""
    return "reply_to" in header_of(row) or is_started_call(properties_of(row))


def _deliver_again(change: Change, request: Row, step_ids: set[str]) -> None:
    """What was kept for these steps is late now, or a second reply. Its next delivery finds that out."""
    change.flush()
    kept = table.of_call_on(change.tx, [request.queue], request.call_id, state=ASLEEP)
    seqs = [row.seq for row in kept if row.id != request.id and properties_of(row).get(STEP_ID) in step_ids]
    for row in change.tx.get(seqs):
        change.wake_up(row)


def sleep(change: Change, row: Row, wait: Wait, facts: Facts) -> None:
    """Settles the delivery of a request whose instance waits. If an input is here, it wakes at once."""
    change.flush()
    instance = table.get(change.tx, row.call_id)
    if instance is None:
        raise claim_lost()
    text = cut(wait.text, 2000)
    since = instance.since if instance.waiting_for == text else change.now
    table.set_wait(change.tx, row, text, json.dumps(wait.inputs), since)
    change.record(events.WAITING, row, {**facts, "waiting_for": text})
    _put_to_sleep(change, row, change.now if _has_input(change, instance, wait) else wait.wake)


def _has_input(change: Change, instance: InstanceRow, wait: Wait) -> bool:
    inbox = inbox_of(change, instance)
    for kind in wait.inputs:
        found = inbox.first_signal(change, kind) if kind.startswith("signal") else inbox.first(kind)
        if found:
            return True
    return any(each.gave_up for each in inbox.all())


def _put_to_sleep(change: Change, row: Row, wake: int) -> None:
    """The row forgets its failures, as its delivery went well."""
    state = failure_state(row)
    row.trouble = FailureState(edition=state.edition, deferrals=state.deferrals).dumps()
    change.put_to_sleep(row, wake)


# The delivery of an input


def file_input(change: Change, row: Row, facts: Facts, on_late: Callable[[str], list[Draft] | None]) -> None:
    """Settles it. `on_late` is given a withdrawn step's note, and returns what to post, or None to refuse."""
    kind = input_of(properties_of(row)) or ""
    instance = table.get(change.tx, row.call_id)
    if instance and instance.is_damaged:  # it might never be woken, and nobody would know
        text = (
            f"the row of the instance {row.call_id!r} is damaged: reconcile what its steps did, "
            "purge its request, and check the disk"
        )
        fail(change, row, "rejected", ErrorInfo("Rejected", text), facts=facts)
        return
    if instance and instance.queue != row.queue:  # it is another reception's
        instance = None
    if kind.startswith("reply"):
        _file_reply(change, row, kind, instance, facts, on_late)
        return
    requests = list(filter(inputs.is_request, table.naming_a_service(change.tx, row.queue, row.call_id)))
    owner = inputs.owner_of(change, row.queue, row, requests)
    due = properties_of(row).get(REQUEST_DUE)
    if instance and owner == instance.message_id:
        _file_for_instance(change, row, kind, instance, facts)
    elif any(request.id == owner for request in requests):
        _keep(change, row, facts, wake=change.now + _RECHECK)
    elif owner is None and isinstance(due, int) and change.now < due + _OVERDUE < 2**62:
        _keep(change, row, facts, wake=max(due, change.now) + _RECHECK)
    elif kind == CANCEL_INPUT and owner and not change.tx.with_ids([owner]):  # its call is over
        _consume(change, [row], facts)
    else:
        row.trouble = attrs.evolve(failure_state(row), owner=owner or "").dumps()
        text = f"no instance has the id {row.call_id!r}: check the id, and that its request reached this hub"
        fail(change, row, "failed", ErrorInfo("InvalidRequestError", text), wait=None, facts=facts)


def _file_reply(
    change: Change,
    row: Row,
    kind: str,
    instance: InstanceRow | None,
    facts: Facts,
    on_late: Callable[[str], list[Draft] | None],
) -> None:
    step_id = kind.removeprefix("reply ")
    if instance and change.tx.value(open_key(step_id), 0) is not None:
        _keep(change, row, facts, wake=0)
        _wake_if_awaited(change, instance, kind)
        return
    note = change.tx.value(late_key(step_id), change.now)
    if note == UNAWAITED:
        _settle_unawaited(change, row, step_id, facts)
        return
    posts = None if note is None else on_late(note)
    if posts is None:
        text = "the reply is late, or a second one: its step has ended, so reconcile what the component did"
        _reject(change, row, text, facts)
        return
    finish(change, [row], events.CONSUMED, {**hub_facts(facts), "input": True, "late": True})
    if posts:  # so that a second reply is not undone again
        change.tx.drop_keys([late_key(step_id)])
        post(change, posts, facts)


def _settle_unawaited(change: Change, reply: Row, step_id: str, facts: Facts) -> None:
    change.tx.drop_keys([late_key(step_id)])  # so that a second reply is rejected
    if header_of(reply).get("type") == FAULT_TYPE:
        _reject(change, reply, "a started step ended in this fault after its process had returned", facts)
    else:
        _consume(change, [reply], facts)


def _file_for_instance(change: Change, row: Row, kind: str, instance: InstanceRow, facts: Facts) -> None:
    if kind == CANCEL_INPUT:
        if revive(change, instance, with_calls=False, cancel=row):
            change.tx.put_value(cancel_key(instance.call_id), "")
            _consume(change, [row], facts)
            return
    elif kind in json.loads(instance.awaits) or table.count_filed(change.tx, instance) < MOST_UNREAD:
        row.call_id = signal_key(instance.call_id, kind)
        row.rank = 0  # so that the index has them in the order of their arrival
    else:
        text = f"its instance already has {MOST_UNREAD:,} unread signals: redrive it once they have been read"
        fail(change, row, "rejected", ErrorInfo("Rejected", text), facts=facts)
        return
    _keep(change, row, facts, wake=0)
    _wake_if_awaited(change, instance, kind)


def _keep(change: Change, row: Row, facts: Facts, wake: int) -> None:
    state = failure_state(row)
    state.deferrals += 1
    row.trouble = state.dumps()
    change.record_repeat(events.FILED, row, state.deferrals, facts, None)
    _exempt(change, row)
    _put_to_sleep(change, row, wake)


def _wake_if_awaited(change: Change, instance: InstanceRow, kind: str) -> None:
    if kind in json.loads(instance.awaits):
        request = table.request_of(change.tx, instance)
        if request and request.state == ASLEEP:
            change.wake_up(request)


def _reject(change: Change, row: Row, text: str, facts: Facts) -> None:
    """For an input that no step will take."""
    row.call_id = row.call_id.partition(" ")[0]
    facts = {**hub_facts(facts), "step_ended": True}
    fail(change, row, "rejected", ErrorInfo("Rejected", text), facts=facts)


def pass_inputs_on(change: Change, row: Row) -> None:
    """The request is rejected as a duplicate, so what was kept for it is the live instance's after all."""
    kept = table.of_call_on(change.tx, [row.queue], row.call_id, state=ASLEEP)
    for other in change.tx.get([each.seq for each in kept if each.wake and input_of(properties_of(each))]):
        change.wake_up(other)


# Death and the end


def is_dead(instance: InstanceRow, request: Row | None) -> bool:
    return request is None or request.queue != instance.queue or request.state == PARKED


def revive(
    change: Change, instance: InstanceRow, *, with_calls: bool = True, cancel: Row | None = None
) -> bool:
    """Returns a dead instance's request to the reception, or its copy if it is gone. False if it lives."""
    row = table.request_of(change.tx, instance)
    if not is_dead(instance, row):
        return False
    body, facts = None, {}
    if row:
        facts = {"dead_queue": row.queue}
        change.lock(places_of(change, [row]))
        change.remove([row], keep_bodies=True)
    else:
        row, body = table.copy_of_request(change.tx, instance)
        if row is None:
            raise IllegalStateError(
                f"the request of the instance {instance.call_id!r} was received from the reception, so it "
                "cannot go on: let only the hub receive from that queue"
            )
    peer = inputs.peer_of(change, cancel) if cancel else None
    if peer:
        facts["cancelled_by"] = peer
    row.cause, row.due, row.expires, row.collapse = "", 0, 0, ""
    row.trouble = FailureState(edition=failure_state(row).edition).dumps()
    change.add(change.queue(instance.queue), row, header_of(row), body, events.REDRIVEN, facts)
    resume(change, row, with_calls=with_calls)
    return True


def resume(change: Change, row: Row, *, with_calls: bool = True) -> None:
    """For an instance's request that has just been redriven.

    `with_calls`, each started call that gave up tries again. A cancel must begin no such work.
    """
    change.flush()
    for stored in table.of_call_on(change.tx, [row.queue], row.call_id):
        if stored.id == row.id:
            _exempt(change, stored)
            change.put_back(stored)
        elif with_calls and stored.state == ASLEEP and is_started_call(properties_of(stored)):
            stored.trouble = ""
            change.wake_up(stored)
    change.flush()


def end(change: Change, row: Row, facts: Facts, *, purged: bool = False) -> None:
    """Forgets the instance whose request this is, if there is one. The caller settles the row itself."""
    change.flush()
    change.lock([], [table.lock_key(row.call_id)])
    if not purged and table.ends_alone(change.tx, row):
        table.drop(change.tx, row.call_id, row.trace_id or row.id)
        return
    instance = table.get(change.tx, row.call_id)
    if instance is None or instance.message_id != row.id:
        return
    left = [each.row for each in inbox_of(change, instance).all()] + table.all_filed(change.tx, instance)
    forget_instance(change, row, instance, given_up=purged)
    change.lock(places_of(change, left))
    for other in in_send_order(change.tx.get([each.seq for each in left])):
        kind = input_of(properties_of(other)) or "reply"  # or else a started call that gave up
        if kind == CANCEL_INPUT:
            _consume(change, [other], facts)
        elif kind.startswith("signal"):
            _reject(change, other, "the signal was still unread when its instance ended", facts)
        elif purged:
            _reject(change, other, "its instance was purged, so reconcile what the component did", facts)
        elif other.state == ASLEEP:
            change.wake_up(other)
    change.flush()
