"""The properties of service calls that the store indexes, and the ids that follow from them.

These are all that the layers below the hub know of it. Peers send them too, so the names never change.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

CALL_ID = "CSCCorrelationID"  # the client correlation id
SERVICE = "CSCServiceName"  # only a request has it
STEP_ID = "CSCStepID"  # "<client correlation id>/<the step's idempotency key>"
SIGNAL = "CSCSignalName"
CANCEL = "CSCCancel"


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
    return "cancel" if CANCEL in properties else None


def common_id_of(message_id: str) -> str:
    """Derived rather than stored, so that it survives rollbacks, crashes and redrives."""
    return "CSC-" + re.sub(r"[^A-Za-z0-9_.-]", _as_hex, message_id.removeprefix("ID:"))


def _as_hex(match: re.Match[str]) -> str:
    return f"_{ord(match[0]):x}_"
