"""Which of the manual's failure cases an event is. docs/hcsc.md has the table."""

from __future__ import annotations

from wsr_mq._diagnosis.describe import at_hub
from wsr_mq._diagnosis.remedies import is_one_way_fault
from wsr_mq._diagnosis.verdict import Case, Role
from wsr_mq._model.events import TRANSFER_FAILED, Event

_HUBS_ERRORS: dict[str, Case] = {
    "InvalidRequestError": "4a",
    "ServiceUnavailableError": "4b",
    "TransformError": "4c",
    "SendError": "4d",
    "UnreadableAnswerError": "4d",
}


def case_of_failure(failure: Event, role: Role) -> Case | None:
    """A bug in a business process, or a crash of the hub, is in no case."""
    error_type = failure.error.type if failure.error else ""
    if failure.kind == TRANSFER_FAILED:
        return "3" if role == "hcsc" else "5"
    if at_hub(failure) and (failure.facts.get("one_way_fault") or is_one_way_fault(failure)):
        return "7"
    if role == "hcsc":
        return _HUBS_ERRORS.get(error_type)
    return "1" if error_type == "Rejected" or failure.facts.get("application_error") else "2"


def case_of_fault(origin: str, is_from_listener: bool) -> Case | None:
    """Of a fault that ended a call. A timeout or a cancel is in no case."""
    if origin == "wait":
        return None
    if origin == "send":
        return "4d"
    return "1" if origin == "service" and is_from_listener else "7"
