"""Says where a call stands: by the worst placed of its messages."""

from __future__ import annotations

from collections.abc import Sequence
from typing import get_args

import attrs

from wsr_mq._diagnosis.journey import Journey
from wsr_mq._diagnosis.sources import Sources
from wsr_mq._diagnosis.story import Story, to_steer_by
from wsr_mq._diagnosis.trace import events_of, trace_ids
from wsr_mq._diagnosis.verdict import Diagnosis, State, general_checks
from wsr_mq._inspection import Inspectable
from wsr_mq._model.errors import JMSException
from wsr_mq._model.events import REPLACED, Event
from wsr_mq._model.message import error_info
from wsr_mq._model.text import quoted

_OTHERS = 5  # how many other troubled messages, and how many earlier calls, are named
_REPLACEMENTS = 10_000  # how many it follows; then it names the next, to be diagnosed in its turn


def diagnose(id_or_exception: str | JMSException, *managers: Inspectable) -> Diagnosis:
    """Takes any id that `trace` does, or the exception that a send raised.

    It covers the messages that the id names and all that were sent while handling them. A client
    correlation id that was used for several calls means the latest. A publication stands for its copies.
    """
    if isinstance(id_or_exception, JMSException):
        return _refused(id_or_exception)
    sources = Sources(managers)
    verdict, events = _judge(id_or_exception, sources)
    if verdict.state != "completed" or verdict.message_id is None:
        return verdict
    replacement = _last_replacement(verdict.message_id, events, sources)
    if replacement is None:
        return verdict
    verdict, _ = _judge(replacement, sources)
    cause = f"it was replaced by {replacement}, a later message with the same collapse_key: {verdict.cause}"
    return attrs.evolve(verdict, cause=cause)


def _last_replacement(id: str, events: Sequence[Event], sources: Sources) -> str | None:
    """The message that now stands for one that has been replaced. It may have been replaced in its turn."""
    latest = None
    for _ in range(_REPLACEMENTS):
        replaced = [event for event in events if event.kind == REPLACED and event.message_id == id]
        if not replaced:
            break
        latest = id = str(replaced[-1].facts.get("replaced_by"))
        events = sources.named(id)
    return latest


def _judge(id: str, sources: Sources) -> tuple[Diagnosis, list[Event]]:
    """With the events by which it judged."""
    found = [to_steer_by(event) for event in sources.named(id)]
    traces, earlier = _split(id, found)
    events = [to_steer_by(event) for trace_id in traces for event in events_of(trace_id, sources)]
    story = Story(events, {event.message_id for event in found})
    verdict = _worst(id, story, sources) or _unheard_of(id, sources)
    checks = (*verdict.checks, *_mention(earlier))
    if verdict.state == "unknown":
        return attrs.evolve(verdict, checks=(*sources.unreachable, *checks)), events
    return attrs.evolve(verdict, checks=(*checks, *sources.unreachable)), events


def _split(id: str, found: Sequence[Event]) -> tuple[list[str], list[Event]]:
    """The traces to judge, and the first event of each earlier call with this client correlation id.

    A signal, a cancel or a reply may have a trace of its own, but belongs to the latest call before it.
    """
    inputs = {event.message_id for event in found if event.facts.get("input")}
    of_calls = [event for event in found if event.facts.get("client_correlation_id") == id]
    calls = {e.trace_id: e for e in reversed(of_calls) if e.message_id not in inputs}
    calls.update({e.trace_id: e for e in reversed(of_calls) if e.message_id == e.trace_id not in inputs})
    traces = trace_ids(found)
    latest = max((at for at, trace_id in enumerate(traces) if trace_id in calls), default=0)
    past = {event.trace_id for event in of_calls}.intersection(traces[:latest])
    return [t for t in traces if t not in past], [calls[t] for t in traces[:latest] if t in calls]


def _mention(earlier: Sequence[Event]) -> list[str]:
    if not earlier:
        return []
    ids = ", ".join(event.message_id for event in earlier[-_OTHERS:])
    count = "1 earlier call" if len(earlier) == 1 else f"{len(earlier):,} earlier calls"
    return [f"this is the latest call, but the id was also used for {count}: diagnose {ids}"]


def _worst(asked: str, story: Story, sources: Sources) -> Diagnosis | None:
    # A publication that matched nobody is no failure of the call that made it.
    ids = [id for id in story.journeys if id == asked or story.copies.get(id) != 0] or list(story.journeys)
    journeys = [Journey(id, story, sources) for id in reversed(ids)]
    ranked = [(_rank(v := each.diagnosis(), each), v) for each in journeys if not each.was_sent_again]
    if not ranked:
        return None
    ranked.sort(key=lambda pair: pair[0])
    worst, *others = (verdict for _, verdict in ranked)
    for other in others:  # the step's message comes first, and a child before its parent
        if worst.state == other.state == "waiting" and other.cause.startswith("the process "):
            worst = attrs.evolve(worst, cause=f"{other.cause}; {worst.cause}")
    also = [
        f"also, {other.message_id} is {other.state} on {other.manager!r}: {other.cause}"
        for other in others
        if other.state != "completed"
    ]
    if worst.state == "completed":
        also += [
            f"it came by way of {name!r}: add its store to cover the call's other messages"
            for name in sorted(story.senders.difference(sources.names))
        ]
    return attrs.evolve(worst, checks=(*worst.checks, *also[:_OTHERS]))


def _rank(verdict: Diagnosis, journey: Journey) -> tuple[bool, int, int, bool]:
    """Worst first, and among equals one that has something to check.

    A trail that looks finished comes after every message that still waits, or two managers would each
    point at the other.
    """
    state = "waiting" if verdict.state == "unknown" and journey.closure else verdict.state
    return journey.is_aside, get_args(State).index(state), journey.closure, not verdict.checks


def _refused(error: JMSException) -> Diagnosis:
    info = error_info(error)
    cause = f"the call raised {info.type} ({error.error_code}): {info.text}"
    checks = (info.text, *general_checks("requester"))
    return Diagnosis("refused", error.manager, "requester", cause, checks, error.queue, None, info)


def _unheard_of(id: str, sources: Sources) -> Diagnosis:
    checks = (
        "check the id, and include the store of the manager that took the send",
        "if the send raised, nothing was stored: diagnose the exception instead",
        "if it was sent in a session, did the session commit?",
        "a finished message is forgotten after the manager's `history`",
    )
    names = ", ".join(map(repr, sources.names)) or "any manager that answered"
    return Diagnosis("unknown", None, None, f"there is no record of {quoted(id)} on {names}", checks)
