"""Stores the hub's messages to itself on its reception, and answers a step whose call was deleted."""

from __future__ import annotations

from collections.abc import Sequence

import attrs

from wsr_mq._ledger.change import Change, Facts
from wsr_mq._ledger.send import Draft
from wsr_mq._ledger.views import header_of
from wsr_mq._model import events
from wsr_mq._model.calls import COMMON_ID, FAULT_TYPE, KEY, SERVICE, STEP_ID
from wsr_mq._model.codec import encode_body, fault_body, make_header
from wsr_mq._model.errors import ApplicationError
from wsr_mq._store import instances as table
from wsr_mq._store.rows import Row, new_row


def post(change: Change, drafts: Sequence[Draft], facts: Facts) -> None:
    """Puts messages on the reception, outside its order, capacity and pause for sending."""
    if not drafts:
        return
    for draft in drafts:
        row, queue = draft.row, change.queue(draft.row.queue)
        row.expires = row.sent_at + row.ttl if row.ttl else 0
        unbounded = attrs.evolve(queue, ordered=False, capacity=None)
        change.add(
            unbounded,
            row,
            draft.header,
            draft.body,
            events.SENT,
            {**hub_facts(facts), "parent": draft.parent},
        )
        if queue.ordered:  # or else it would wait for the whole of a backlog
            row.rank = 0
    change.flush()
    for row in change.tx.with_ids([draft.row.id for draft in drafts]):
        row.exempt = 1
        change.update(row)
    change.flush()


def hub_facts(facts: Facts) -> Facts:
    return {name: facts[name] for name in ("role", "common_id", "client_correlation_id") if name in facts}


def answer_deleted_call(change: Change, row: Row) -> None:
    """If the row was a child's request or a started call, and its step is open, a fault now ends that step.

    Nothing else ever would, as the message that was to be answered has gone.
    """
    properties = header_of(row).get("properties", {})
    if not (SERVICE in properties and KEY in properties and STEP_ID in properties):
        return
    step_id = str(properties[STEP_ID])
    if change.tx.value(table.open_key(step_id), 0) is None:
        return
    caller = table.get(change.tx, step_id.partition("/")[0])
    if caller is None or change.find_queue(caller.queue) is None:
        return
    if row.call_id != caller.call_id and _child_goes_on(change, row, caller.queue):
        return
    text = f"the call of {properties[SERVICE]!r} was deleted before it answered, and nothing of it was undone"
    fault = ApplicationError(text, code="abandoned")
    format, body = encode_body({**fault_body(fault), "origin": "wait"})  # the service is not to blame
    header = make_header({"type": FAULT_TYPE, "properties": {STEP_ID: step_id, KEY: properties[KEY]}})
    reply = new_row(caller.queue, change.identity.message_id(), caller.trace_id, change.now, header, format)
    facts = {
        "role": "hcsc",
        "common_id": properties.get(COMMON_ID, ""),
        "client_correlation_id": caller.call_id,
    }
    post(change, [Draft(reply, header, body, parent=row.id)], facts)


def _child_goes_on(change: Change, request: Row, reception: str) -> bool:
    """Someone may have sent a dead child's request again. Then the other of the two will answer."""
    child = table.get(change.tx, request.call_id)
    if child:
        return child.message_id != request.id
    for row in table.of_call_on(change.tx, [reception], request.call_id):
        if row.id != request.id and SERVICE in header_of(row).get("properties", {}):
            return True
    return False
