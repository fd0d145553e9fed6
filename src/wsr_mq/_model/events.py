"""What a manager reports: the kinds of event in a message's history, and the public records of a look at it.

The kinds are stored and logged, so their texts never change. A message's stay on a queue begins with one of
`ARRIVALS`, and its time on a manager ends with one of `FINAL`.
"""

from __future__ import annotations

from collections.abc import Mapping
from datetime import datetime
from typing import Any, Literal

import attrs

from wsr_mq._model.flow import Limit
from wsr_mq._model.message import ErrorInfo
from wsr_mq._model.queue import Kind, Rate, Side

SENT = "message.sent"
PUBLISHED = "message.published"
REPEATED = "publication.repeated"
ACCEPTED = "message.accepted"
DELIVERY_FAILED = "delivery.failed"
DEFERRED = "delivery.deferred"
RETURNED = "delivery.returned"
TRANSFER_FAILED = "transfer.failed"
KEPT = "message.kept"
DEAD = "message.dead"
REDRIVEN = "message.redriven"
CONSUMED = "message.consumed"
TRANSFERRED = "message.transferred"
DISCARDED = "message.discarded"
PURGED = "message.purged"
REPLACED = "message.replaced"
BROUGHT_FORWARD = "message.brought_forward"
STARTED = "process.started"
STEP = "process.step"
WAITING = "process.waiting"
FILED = "process.input"

# The key under which stored facts hold the annotations that users gave.
ANNOTATIONS = " "

# With one of these a message begins a stay on a queue.
ARRIVALS = frozenset({SENT, ACCEPTED, REDRIVEN})
# After one of these the message is no longer on this manager.
FINAL = frozenset({PUBLISHED, REPEATED, CONSUMED, TRANSFERRED, DISCARDED, PURGED, REPLACED})


@attrs.frozen
class Event:
    """One thing that happened to a message. `facts` holds the particulars, and any annotations.

    The hub adds these facts:

    - To `message.sent`: `call_token` for an id that was used before, and `for_step` for a child or a started
      call. A delayed reply, signal or cancel has `due`, in microseconds since 1970. If it takes the
      earlier time of a message that it replaces, a `message.brought_forward` has the new `due`.
    - To `message.consumed`: `input` (a reply, signal or cancel), `late` (its step was withdrawn),
      `never_started` (a cancelled call) and `withdrawn` (a started call that did not begin).
    - To `delivery.failed`: `step_ended` (no step will take this reply or signal), `one_way_fault`,
      `id_in_use` (by a live instance) and `body_lost` (an undo needs `resolve`).
    - To `delivery.deferred`: `try_failed`, the error of a try under `attempts`.
    - To `message.purged`: `withdrawn`, if it was deleted with its step.
    - To `process.step`: `step_undo` (for a late success), `resolved` (by an operator), and a peer's name as
      `signalled_by`, `cancelled_by` or `answered_by`.
    """

    kind: str
    at: datetime
    manager: str
    queue: str
    message_id: str
    trace_id: str
    common_id: str | None
    thread_id: int
    error: ErrorInfo | None
    facts: Mapping[str, Any] = attrs.field(hash=False)
    _annotated: tuple[str, ...] = attrs.field(default=(), repr=False, eq=False)  # the names of users' facts


def without_annotations(event: Event) -> Event:
    """For code that decides by the facts, which an annotation of the same name must not mislead."""
    if not event._annotated:
        return event
    own = {name: value for name, value in event.facts.items() if name not in event._annotated}
    return attrs.evolve(event, facts=own, annotated=())


def flattened(facts: Mapping[str, Any]) -> Mapping[str, Any]:
    """Until they are shown, annotations stand apart, under one key. The library's facts win a clash."""
    if ANNOTATIONS not in facts:
        return facts
    own = {name: value for name, value in facts.items() if name != ANNOTATIONS}
    return {**facts[ANNOTATIONS], **own}


@attrs.frozen
class QueueStats:
    """`depth` is `ready + delayed + in_flight + parked`.

    `blocked` counts those of `ready` that wait behind the head of their group. `parked` counts expired and
    rejected messages that wait for room in the dead queue. `oldest_age` is the time since the oldest
    send, and `oldest_ready_age` the longest that a message has been free to go out, both in seconds.
    `limited_by` names the limit that holds its ready messages back just now.

    A delay, a back-off, a wait for its group and a redrive each start a message's ready age afresh. A
    transfer's back-off belongs to its destination, so its messages count as ready.
    """

    queue: str
    kind: Kind
    destination: str | None
    depth: int
    ready: int
    blocked: int
    delayed: int
    in_flight: int
    parked: int
    oldest_age: float | None
    paused: bool
    paused_side: Side | None
    last_error: ErrorInfo | None
    by_source: Mapping[str, int] = attrs.field(hash=False)
    by_reason: Mapping[str, int] = attrs.field(hash=False)
    by_error_type: Mapping[str, int] = attrs.field(hash=False)
    oldest_ready_age: float | None = None
    rate: Rate | None = None
    max_in_flight: int | None = None
    limited_by: Limit | None = None
    by_cause: Mapping[str, int] = attrs.field(factory=dict, hash=False)


@attrs.frozen
class WorkerInfo:
    """A started listener of a live process. `handling` maps message ids to when their deliveries began."""

    queue: str
    host: str
    pid: int
    concurrency: int
    handling: Mapping[str, datetime] = attrs.field(hash=False)


@attrs.frozen
class ScheduleInfo:
    """`last` is the tick that was last sent, and `next` the first that has not been."""

    name: str
    queue: str
    last: datetime | None
    next: datetime | None


@attrs.frozen
class Instance:
    """A live instance of a persistent process. `waiting_for` is text for people, and holds `since` then."""

    process: str
    client_correlation_id: str
    waiting_for: str
    since: datetime
    # A server of 0.2.0 does not send it.
    state: Literal["running", "waiting", "dead"] = attrs.field(default="waiting", kw_only=True)


@attrs.frozen
class StepInfo:
    """`state` is "open", "failed", "done", "fault" or "withdrawn". A fault's `result` has its fields."""

    number: int
    kind: str
    name: str
    operation: str | None
    state: str
    result: Any = attrs.field(repr=False, hash=False)


@attrs.frozen
class InstanceDetails(Instance):
    request: Any = attrs.field(repr=False, hash=False)  # its body
    steps: tuple[StepInfo, ...]
    children: tuple[Instance, ...]  # those that live


@attrs.frozen
class ChangedInstance(Instance):
    """An instance whose record the code no longer matches."""

    why: str
