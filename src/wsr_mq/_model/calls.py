"""The properties of service calls that the store indexes, and the ids that follow from them.

These are all that the layers below the hub know of it. Peers send them too, so the names never change.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

CALL_ID = "CSCCorrelationID"  # the client correlation id
SERVICE = "CSCServiceName"  # only a request has it
REPLY_QUEUE = "CSCReplyToQueueName"
STEP_ID = "CSCStepID"  # "<client correlation id>/<the step's idempotency key>"
SIGNAL = "CSCSignalName"
CANCEL = "CSCCancel"
CANCEL_INPUT = "cancel"
# On a signal or cancel whose request had not left the sender's manager: its message id, and when it is due.
REQUEST_ID = "CSCRequestID"
REQUEST_DUE = "CSCRequestDue"
CALL_TOKEN = "CSCCallToken"  # tells a call, and its reply, from earlier ones with the same id
FAULT_TYPE = "CSCFault"  # a fault reply's `type`; its body is a `fault_body`

# Only the hub's messages to itself have these.
KEY = "CSCIdempotencyKey"
COMMON_ID = "CSCCommonID"
ATTEMPTS = "CSCAttempts"
UNDO = "CSCUndo"  # on a started call, the service that undoes its success
REPLY_OF = "CSCReplyOf"  # the service whose `transform_reply` the body has yet to pass
HUBS_PRIVATE = (KEY, COMMON_ID, ATTEMPTS, UNDO, REPLY_OF)


def call_id_of(properties: Mapping[str, Any]) -> Any:
    """A step's reply need carry nothing but the step's id."""
    if STEP_ID in properties and SERVICE not in properties:
        return str(properties[STEP_ID]).partition("/")[0]
    return properties.get(CALL_ID)


def input_of(properties: Mapping[str, Any]) -> str | None:
    """On a reception, what a message that is no request brings to a persistent process."""
    if SERVICE in properties:
        return None
    if STEP_ID in properties:
        return f"reply {properties[STEP_ID]}"
    if SIGNAL in properties:
        return f"signal {properties[SIGNAL]}"
    return CANCEL_INPUT if CANCEL in properties else None


def is_started_call(properties: Mapping[str, Any]) -> bool:
    """Whether a message is the call of a step that a process has started, and not a call of its own."""
    if KEY not in properties or SERVICE not in properties:
        return False
    return bool(str(properties.get(STEP_ID)).partition("/")[0] == properties.get(CALL_ID))


def common_id_of(message_id: str) -> str:
    """Derived rather than stored, so that it survives rollbacks, crashes and redrives."""
    return "CSC-" + re.sub(r"[^A-Za-z0-9_.-]", _as_hex, message_id.removeprefix("ID:"))


def _as_hex(match: re.Match[str]) -> str:
    return f"_{ord(match[0]):x}_"
