"""What a diagnosis says, and what each role has to check."""

from __future__ import annotations

from typing import Literal

import attrs

from wsr_mq._model.message import ErrorInfo
from wsr_mq._model.text import printable

# Worst first.
State = Literal["dead", "discarded", "retrying", "fault", "refused", "unknown", "waiting", "completed"]
Role = Literal["requester", "hcsc", "component"]
Case = Literal["1", "2", "3", "4a", "4b", "4c", "4d", "5", "6", "7"]


@attrs.frozen
class Diagnosis:
    """Where a call stands. `checks` says what to look at, most likely first.

    If the trail leads to a manager that was not passed, `state` is "unknown" and `manager` names it.
    `case` is the number of the failure in the manual's table, or None if it is none of those.
    """

    state: State
    manager: str | None
    role: Role | None
    cause: str
    checks: tuple[str, ...] = ()
    queue: str | None = None
    message_id: str | None = None
    error: ErrorInfo | None = None
    case: Case | None = None

    def __str__(self) -> str:
        place = (f" on {self.manager}" if self.manager else "") + (f" ({self.role})" if self.role else "")
        general = general_checks(self.role) if self.role else []
        steps = [check for check in self.checks if check not in general]
        if rest := [check.removeprefix("check ") for check in self.checks if check in general]:
            steps.append(f"{'otherwise ' if steps else ''}check {', '.join(rest)}")
        lines = [
            f"{self.state}{place}" + (f": {self.message_id}" if self.message_id else ""),
            f"  {self.cause}",
        ]
        lines += [f"  {number}. {step}" for number, step in enumerate(steps, 1)]
        return "\n".join(map(printable, lines))


_MESSAGE = "the user's message"
_NETWORK = "the network"
_ARGUMENTS = "the request's arguments"
_ADAPTER = "the adapter's definition"
_PROCESS = "the business process's definition"
_PROGRAM = "the component's program"
_HUB_QUEUES = "the hub's queue settings"

_GENERAL: dict[Role, tuple[str, ...]] = {
    "component": (_MESSAGE, "the component's machine", "the component's queue settings", _PROGRAM),
    "hcsc": (_ARGUMENTS, "the hub's settings and state", _HUB_QUEUES, _ADAPTER, _PROCESS, _MESSAGE, _NETWORK),
    "requester": ("the application's settings and state", "the application's queue settings", _NETWORK),
}
_LIKELIEST = {
    "transfer": (_NETWORK, _HUB_QUEUES),
    "transform_failed": (_MESSAGE, _ADAPTER),
    "no_destination": (_ADAPTER, _HUB_QUEUES),
    "send_failed": (_ADAPTER, _NETWORK),
    "reply_failed": (_HUB_QUEUES,),
    "service_stopped": ("the hub's settings and state",),
    "program": (_PROGRAM, _PROCESS),
}


def general_checks(role: Role, hint: str = "") -> list[str]:
    """`hint` is a hub error's code, "transfer" or "program"."""
    first = [check for check in _LIKELIEST.get(hint, ()) if check in _GENERAL[role]]
    return [f"check {check}" for check in dict.fromkeys([*first, *_GENERAL[role]])]
