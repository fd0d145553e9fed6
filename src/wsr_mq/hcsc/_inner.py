"""The hub's messages to itself, which it posts on its own reception.

    started call    runs a synchronous service, or a plain process, for `start`, in a delivery of its own
    child           the request of a persistent process that another has invoked
    reply           what either of those answers, as a component would
    late undo       a one-way request, for a success that came after its step was withdrawn
    cancel          of a child that is withdrawn
    fault           of a one-way instance, which is rejected to the dead queue

Each is an ordinary message, so it is counted, retried and traced like any other.
"""

from __future__ import annotations

import hashlib
import json
from typing import Any

from wsr_mq._hosting import Draft, Drafter, Host, Input, SendOptions
from wsr_mq._model.calls import (
    ATTEMPTS,
    CALL_ID,
    CANCEL,
    COMMON_ID,
    FAULT_TYPE,
    KEY,
    REPLY_OF,
    SERVICE,
    STEP_ID,
    UNDO,
)
from wsr_mq._model.clock import SECOND
from wsr_mq._model.codec import fault_body
from wsr_mq._model.message import ErrorInfo, Message, Property
from wsr_mq.hcsc._errors import ServiceFault
from wsr_mq.hcsc._messages import OPERATION, Request, passed_on, step_id_of
from wsr_mq.hcsc._record import UNDO_SUFFIX, Step

NO_UNDO = "{}"  # a note for a late reply
NOT_NEEDED = '{"resolved": true}'  # another, for that of a child whose step an operator has resolved


def child_id(request: Request) -> str:
    """It follows from the step, so that a repeat of the step names the same child."""
    return _derived_id(request.client_correlation_id, request.idempotency_key)


def _derived_id(call_id: str, key: str) -> str:
    return f"{call_id[:200]}.{hashlib.sha256(key.encode()).hexdigest()[:12]}"


def call_for_step(drafter: Drafter, request: Request, step: Step, attempts: int | None, delay: int) -> Draft:
    """A started call, or the request of a child."""
    properties: dict[str, Property] = {
        **passed_on(request),
        SERVICE: request.service,
        CALL_ID: step.child or request.client_correlation_id,
        STEP_ID: step_id_of(request),
        KEY: request.idempotency_key,
        COMMON_ID: request.common_id,
    }
    if request.operation is not None:
        properties[OPERATION] = request.operation
    if attempts is not None:
        properties[ATTEMPTS] = attempts
    if step.undo and not step.child:
        properties[UNDO] = step.undo
    options: SendOptions = {
        "properties": properties,
        "correlation_id": request.message.correlation_id,
        "priority": request.message.priority,
        "delay": delay / SECOND,
    }
    return drafter.draft(request.body, options, expires=0 if step.child else step.deadline)


def reply_to_step(drafter: Drafter, call: Message, result: Any, *, raw: bool = False) -> Draft:
    """`result` may be a fault. A `raw` one has yet to pass its service's `transform_reply`."""
    properties = {STEP_ID: call.properties[STEP_ID]}
    if not raw:
        properties[KEY] = call.properties[KEY]
    options: SendOptions = {"properties": properties, "priority": call.priority}
    if isinstance(result, ServiceFault):
        options["type"] = FAULT_TYPE
        result = {**fault_body(result), "origin": result._origin}
    return drafter.draft(result, options)


def is_raw(reply: Message) -> bool:
    """Whether a reply is a component's, and so has not been through its service's `transform_reply`."""
    return KEY not in reply.properties


def last_failure(host: Host, call: Input) -> tuple[ErrorInfo, bool]:
    """Of a started call that gave up: its error, and whether the process asked for that as a fault."""
    error, was_rejected = host.why_it_gave_up(call)
    return error, ATTEMPTS in host.read(call).properties and not was_rejected


def lost_its_reply(host: Host, call: Input) -> bool:
    """Of a started call that gave up. The hub rejects one in words of its own only for such a result."""
    error, was_rejected = host.why_it_gave_up(call)
    return was_rejected and error.type == "Rejected"


def is_late_undo(request: Request) -> bool:
    properties = request.message.properties
    return STEP_ID not in properties and str(properties.get(KEY)).endswith(UNDO_SUFFIX)


def cancel_of(drafter: Drafter, child: str) -> Draft:
    return drafter.draft(None, {"properties": {CALL_ID: child, CANCEL: "true"}})


def fault_of_one_way_call(drafter: Drafter, request: Request, fault: ServiceFault) -> Draft:
    options: SendOptions = {"properties": passed_on(request), "type": FAULT_TYPE}
    options["correlation_id"] = request.message.correlation_id
    return drafter.draft(fault_body(fault), options)


def note_for_late_reply(request: Request, step: Step, key: str) -> str | None:
    """What must outlive the instance. With no undo, it only tells the hub's own call that it is withdrawn."""
    if step.undo is None:
        return None if step.answerer == "component" else NO_UNDO
    properties = {
        **passed_on(request),
        SERVICE: step.undo,
        CALL_ID: _derived_id(request.client_correlation_id, key),
        KEY: key,
        COMMON_ID: request.common_id,
    }
    return json.dumps(
        {"of": step.name, "properties": properties, "correlation": request.message.correlation_id}
    )


def answer_to_late_reply(drafter: Drafter, reply: Message, note: str) -> list[Draft] | None:
    """Nothing for a fault, the undo for a success, or None if that has none."""
    fields = json.loads(note)
    if reply.type == FAULT_TYPE or note == NOT_NEEDED:
        return []
    if not fields:
        return None
    properties = fields["properties"]
    if is_raw(reply):
        properties[REPLY_OF] = fields["of"]
    return [drafter.draft(reply.body, {"properties": properties, "correlation_id": fields["correlation"]})]
