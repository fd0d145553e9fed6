"""Says where a call stands: by the worst placed of its messages."""

from __future__ import annotations

from typing import get_args

import attrs

from wsr_mq._diagnosis.journey import Journey
from wsr_mq._diagnosis.sources import Sources
from wsr_mq._diagnosis.trace import events_of, trace_ids
from wsr_mq._diagnosis.verdict import Diagnosis, State, general_checks
from wsr_mq._inspection import Inspectable
from wsr_mq._model.errors import JMSException
from wsr_mq._model.events import SENT, STEP, Event, without_annotations
from wsr_mq._model.message import error_info
from wsr_mq._model.text import quoted

_OTHERS = 5  # how many of the call's other troubled messages are named


def diagnose(id_or_exception: str | JMSException, *managers: Inspectable) -> Diagnosis:
    """Takes any id that `trace` does, or the exception that a send raised.

    It covers the messages that the id names and all that were sent while handling them. If the id was
    used for several calls, it covers the latest.
    """
    if isinstance(id_or_exception, JMSException):
        return _refused(id_or_exception)
    sources = Sources(managers)
    verdict = _judged(id_or_exception, sources)
    if verdict.state == "unknown":
        return attrs.evolve(verdict, checks=(*sources.unreachable, *verdict.checks))
    return attrs.evolve(verdict, checks=(*verdict.checks, *sources.unreachable))


def _judged(id: str, sources: Sources) -> Diagnosis:
    found = [without_annotations(event) for event in sources.named(id)]
    if not found:
        return _unheard_of(id, sources)
    wanted = {event.message_id for event in found}
    journeys: dict[str, list[Event]] = {}
    # A signal, a cancel or a reply may begin a trace of its own, but belongs to the latest call before it.
    traces = trace_ids(found)
    inputs = {e.trace_id for e in found if e.message_id == e.trace_id and e.facts.get("input")}
    latest = max((at for at, id in enumerate(traces) if id not in inputs), default=0)
    story = [without_annotations(e) for trace_id in traces[latest:] for e in events_of(trace_id, sources)]
    ended_steps = {e.facts["step_id"] for e in story if e.kind == STEP and "step_id" in e.facts}
    for event in story:
        if event.kind == SENT and event.facts.get("parent") in wanted:
            wanted.add(event.message_id)
        if event.message_id in wanted:
            journeys.setdefault(event.message_id, []).append(event)
    verdicts = [Journey(events, sources, ended_steps).diagnosis() for events in reversed(journeys.values())]
    if not verdicts:  # pruned between the two looks
        return _unheard_of(id, sources)
    worst, *others = sorted(verdicts, key=_rank)
    for other in others:
        if worst.state == "waiting" and other.cause.startswith(
            "the process "
        ):  # the step's message comes first
            worst = attrs.evolve(worst, cause=f"{other.cause}; {worst.cause}")
    also = [
        f"also, {other.message_id} is {other.state} on {other.manager!r}: {other.cause}"
        for other in others
        if other.state != "completed"
    ]
    return attrs.evolve(worst, checks=(*worst.checks, *also[:_OTHERS]))


def _rank(verdict: Diagnosis) -> tuple[int, bool]:
    """Worst first, and among equals one that has something to check."""
    return get_args(State).index(verdict.state), not verdict.checks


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
