"""The messages that an id covers, and how they bear on each other."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import attrs

from wsr_mq._diagnosis.describe import at_hub, sender_of
from wsr_mq._model.events import (
    ACCEPTED,
    CONSUMED,
    PUBLISHED,
    REPEATED,
    SENT,
    STARTED,
    STEP,
    WAITING,
    Event,
    without_annotations,
)

_TEXTS = (
    *("parent", "successor_of", "sender", "peer", "peer_queue", "dead_queue", "reason"),
    *("client_correlation_id", "step_id", "for_step", "error_code", "fault", "signal"),
)
_TYPES: dict[str, type] = {**dict.fromkeys(_TEXTS, str), "deliveries": int}


def to_steer_by(event: Event) -> Event:
    """Format 1 mixed annotations with the facts, so a fact of the wrong type is dropped too.

    A publication becomes the send or the arrival that it stands for, and it alone has the fact `copies`.
    """
    facts = without_annotations(event).facts
    sound = {name: value for name, value in facts.items() if isinstance(value, _TYPES.get(name, object))}
    kind, copies = event.kind, sound.pop("copies", 0)
    if kind == PUBLISHED:
        kind, sound["copies"] = ACCEPTED if sender_of(event) else SENT, copies
    elif kind == REPEATED:
        kind = ACCEPTED
        sound.update(copies=0, repeated=True)
    return attrs.evolve(event, kind=kind, facts=sound, annotated=())


class Story:
    """`journeys` has the events of each message in `named`, and of all that were sent while handling them."""

    def __init__(self, events: Sequence[Event], named: Collection[str]) -> None:
        self.journeys: dict[str, list[Event]] = {}
        self.successors: dict[str, str] = {}  # of dead messages that were sent again
        self.ended_steps = {e.facts["step_id"] for e in events if e.kind == STEP and "step_id" in e.facts}
        self.steps_with_undo = {e.facts.get("step_id") for e in events if "step_undo" in e.facts}
        self.copies = {
            e.message_id: e.facts["copies"] for e in events if "copies" in e.facts
        }  # by publication
        self._origins: dict[str, Event] = {}
        self._starts = {e.message_id: e for e in events if e.kind == STARTED}
        self._callers: dict[str, str] = {}  # by step id, the request of the instance that made the step
        for event in events:
            id, facts = event.message_id, event.facts
            sent_for = facts.get("parent", "") if event.kind == SENT else ""
            if id not in self._origins:
                earlier = facts.get("successor_of", "") if event.kind == SENT else ""
                self._origins[id] = self._origins.get(sent_for if sent_for in self.copies else earlier, event)
                if earlier:
                    self.successors[earlier] = id
                if sent_for in self._starts:
                    self._callers.setdefault(self.step_of(id), sent_for)
            if id in named or id in self.journeys or sent_for in self.journeys:
                self.journeys.setdefault(id, []).append(event)
        handled = [event for event in events if at_hub(event) and event.kind in (STARTED, STEP, CONSUMED)]
        self._receptions = {(event.manager, event.queue) for event in handled}
        self._late = {event.message_id for event in handled if event.facts.get("late")}
        arrivals = [event for event in events if event.kind == ACCEPTED]
        self.senders = {e.facts["sender"] for e in arrivals if "sender" in e.facts}
        self._heard = {(_call(e), e.facts.get("sender")) for e in arrivals}
        self._answered = {(e.manager, e.facts["step_id"]) for e in arrivals if "step_id" in e.facts}
        # A step's message has the same facts as its reply, but only the hub takes the reply.
        inputs = {id for id, first in self._origins.items() if first.facts.get("input")}
        inputs -= {e.message_id for e in events if e.kind == CONSUMED and not at_hub(e)}
        self._replied = {self.step_of(id) for id in inputs if not self.is_for_component(id)}
        self._latest_progress = {_call(e): e for e in events if e.kind in (STEP, WAITING)}
        self._queued_steps = {self.step_of(id) for id in self._origins if self.is_for_component(id)}
        self._ended_calls = {_call(e) for e in handled if self._ends_call(e)}
        self._late_arrivals = self._arrivals_after_the_end(events)
        self._asked = {
            (_call(e), e.manager, e.facts.get("peer"))
            for e in events
            if e.kind == SENT and self.is_request(e.message_id)
        }

    def _ends_call(self, event: Event) -> bool:
        """The hub also consumes signals and replies, which have the call's id as its request does."""
        first = self._origins[event.message_id]
        return (
            event.kind == CONSUMED and at_hub(event) and _is_request(first) and not first.facts.get("input")
        )

    def _arrivals_after_the_end(self, events: Sequence[Event]) -> set[str]:
        ended: set[tuple[str, str]] = set()
        late = set()
        for event in events:
            if self._ends_call(event):
                ended.add((event.manager, _call(event)))
            elif event.kind in (SENT, ACCEPTED) and (event.manager, _call(event)) in ended:
                late.add(event.message_id)
        return late

    def came_late(self, id: str) -> bool:
        """Whether it reached the hub after the hub had finished with its call's request."""
        return id in self._late_arrivals

    def origin(self, id: str) -> Event:
        """The first event of the message, of the dead one whose place it took, or of its publication."""
        return self._origins[id]

    def is_from_hub(self, id: str) -> bool:
        first = self._origins[id]
        return first.kind == SENT and at_hub(first)

    def is_hubs_own(self, id: str) -> bool:
        """Whether the hub sent it to itself, as it does a started call, a child's request or a late undo."""
        first = self._origins[id]
        return self.is_from_hub(id) and (first.manager, first.queue) in self._receptions

    def is_late_undo(self, id: str) -> bool:
        return self._origins[id].facts.get("parent") in self._late

    def is_signal(self, id: str) -> bool:
        """Or a cancel."""
        facts = self._origins[id].facts
        return bool(facts.get("input")) and "step_id" not in facts

    def is_steps_call(self, id: str) -> bool:
        return self.is_for_component(id) or bool(self._origins[id].facts.get("started"))

    def is_for_component(self, id: str) -> bool:
        """Whether it is a step's message, which a listener is to answer."""
        return self.is_from_hub(id) and "step_id" in self._origins[id].facts and not self.is_hubs_own(id)

    def has_reply(self, step_id: str) -> bool:
        """Whether a reply to the step has been sent, wherever it is now."""
        return step_id in self._replied

    def is_listeners_fault(self, id: str, service: str | None) -> bool:
        """Whether the service's latest fault, among the steps of this request, was a listener's reply."""
        for event in reversed(self.journeys[id]):
            if event.kind == STEP and event.facts.get("step_name") == service and "step_fault" in event.facts:
                return event.facts.get("step_id") in self._queued_steps
        return False

    def wait_of(self, call_id: str) -> str:
        """What the call's instance sleeps for, or "" if it does not."""
        latest = self._latest_progress.get(call_id)
        return str(latest.facts.get("waiting_for", "")) if latest else ""

    def step_of(self, id: str) -> str:
        """The id of the step whose call, child or reply it is, if any."""
        facts = self._origins[id].facts
        return str(facts.get("for_step") or facts.get("step_id", ""))

    def start_of_caller(self, step_id: str) -> Event | None:
        """The event with which the instance that made the step started."""
        return self._starts[self._callers[step_id]] if step_id and step_id in self._callers else None

    def has_parent(self, id: str) -> bool:
        """Whether the message for which it was sent is being judged too."""
        return self._origins[id].facts.get("parent") in self.journeys

    def call_of(self, id: str) -> str:
        return _call(self._origins[id])

    def has_ended(self, call_id: str) -> bool:
        """Whether the hub has finished with the call's request."""
        return call_id in self._ended_calls

    def is_request(self, id: str) -> bool:
        return _is_request(self._origins[id])

    def is_reply(self, id: str) -> bool:
        """Without the hub's record, it is what came back from where the request went."""
        first = self._origins[id]
        if first.kind == ACCEPTED and "client_correlation_id" in first.facts:
            return (_call(first), first.manager, first.facts.get("sender")) in self._asked
        return self.is_from_hub(id) and first.facts.get("reply") == first.message_id

    def is_answered(self, left: Event) -> bool:
        """Whether the peer for which a message left has been heard from in the same call."""
        first = self._origins[left.message_id]
        if self.is_from_hub(left.message_id):
            return (first.manager, first.facts.get("step_id")) in self._answered
        return (_call(first), left.facts.get("peer")) in self._heard


def _call(event: Event) -> str:
    return str(event.facts.get("client_correlation_id", event.trace_id))


def _is_request(first: Event) -> bool:
    began_here = first.kind == SENT or first.message_id == first.trace_id
    return began_here and not at_hub(first) and "client_correlation_id" in first.facts
