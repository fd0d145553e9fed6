"""Says where a call stands: by the worst placed of its messages."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import get_args

import attrs

from wsr_mq._diagnosis.journey import Journey
from wsr_mq._diagnosis.remedies import SIGNAL_CAME_LATE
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
_ALIKE = 20  # of the messages that wait in the same way, so many are looked up on their queue
ALSO = "also, "  # begins a check that names another message, which is not completed
_REPLACEMENTS = 10_000  # how many it follows; then it names the next, to be diagnosed in its turn


def diagnose(id_or_exception: str | JMSException, *managers: Inspectable) -> Diagnosis:
    """Takes any id that `trace` does, or the exception that a send raised.

    It covers the messages that the id names and all that were sent while handling them. A client
    correlation id that was used for several calls means the latest. A publication stands for its copies.

    - The checks name the earlier calls with that id, and any that is dead or unfinished.
    - A dead message that was received and sent again, as a `Message`, is judged by the new one.
    - A copy's own id asks about that copy alone. A publication that matched no subscription is `discarded` by
      its own id, and does not count against the call that published it.
    - Where the trail leaves the given stores, an open branch is followed before one that has been answered.
    - A message that its last manager has forgotten counts as completed if it was a call's reply or was
      answered. Otherwise it is `unknown`, as a restored store would look the same.
    - A `Remote` that does not answer is named in the checks, and the diagnosis goes on without it.
    - Annotations change no diagnosis.
    """
    if isinstance(id_or_exception, JMSException):
        return _refused(id_or_exception)
    return diagnosis_from(id_or_exception, Sources(managers))


def diagnosis_from(id: str, sources: Sources) -> Diagnosis:
    """A message that has been replaced is judged by the one that now stands for it."""
    verdict, events = _judge(id, sources)
    for replaced, replacement in _last_replacements(events, sources).items():
        other, _ = _judge(replacement, sources)
        if _badness(other) < _badness(verdict) or verdict.message_id == replaced:
            cause = f"it was replaced by {replacement}, a later message with the same collapse_key"
            verdict = attrs.evolve(other, cause=f"{cause}: {other.cause}")
    return verdict


def _badness(verdict: Diagnosis) -> int:
    """The worst is the least."""
    return get_args(State).index(verdict.state)


def _last_replacements(events: Sequence[Event], sources: Sources) -> dict[str, str]:
    """By replaced message, the one that stands for it now. That may have been replaced in its turn.

    Where several lead to the same one, only the latest of them is listed.
    """
    found: dict[str, str] = {}
    followed: set[str] = set()
    for event in reversed(events):
        if event.kind != REPLACED:
            continue
        followed.add(event.message_id)
        id = str(event.facts.get("replaced_by"))
        while id not in followed:
            followed.add(id)
            again = [each for each in sources.named(id) if each.kind == REPLACED and each.message_id == id]
            if not again or len(followed) > _REPLACEMENTS:
                found[event.message_id] = id
                break
            id = str(again[-1].facts.get("replaced_by"))
    return found


def _judge(id: str, sources: Sources) -> tuple[Diagnosis, list[Event]]:
    """With the events of the messages that the id covers."""
    found = [to_steer_by(event) for event in sources.named(id)]
    traces, earlier = _split(id, found)
    events = [to_steer_by(event) for event in events_of(traces, found, sources)]
    story = Story(events, {event.message_id for event in found})
    verdict = _worst(id, story, sources) or _unheard_of(id, sources)
    checks = (*verdict.checks, *_unfinished(earlier, sources), *_mention(earlier))
    covered = [event for event in events if event.message_id in story.journeys]
    if verdict.state == "unknown":
        return attrs.evolve(verdict, checks=(*sources.unreachable, *checks)), covered
    return attrs.evolve(verdict, checks=(*checks, *sources.unreachable)), covered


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


def _unfinished(earlier: Sequence[Event], sources: Sources) -> list[str]:
    """What the earlier calls with this id have left on a queue."""
    traces = [first.trace_id for first in earlier]
    events = [to_steer_by(event) for event in events_of(traces, earlier, sources)]
    story = Story(events, {first.message_id for first in earlier})
    left = [each for each in _ranked("", story, sources) if each.state in ("dead", "retrying", "waiting")]
    return [
        f"{ALSO}{each.message_id}, of an earlier call with this id, is {each.state} on {each.manager!r}: "
        f"{each.cause}"
        for each in left[:_OTHERS]
    ]


def _mention(earlier: Sequence[Event]) -> list[str]:
    if not earlier:
        return []
    ids = ", ".join(event.message_id for event in earlier[-_OTHERS:])
    count = "1 earlier call" if len(earlier) == 1 else f"{len(earlier):,} earlier calls"
    return [f"this is the latest call, but the id was also used for {count}: diagnose {ids}"]


def _ranked(asked: str, story: Story, sources: Sources) -> list[Diagnosis]:
    """Of the story's messages, the worst first."""
    # A publication that matched nobody is no failure of the call that made it.
    ids = [id for id in story.journeys if id == asked or story.copies.get(id) != 0] or list(story.journeys)
    alike: Counter[object] = Counter()
    ranked = []
    for id in reversed(ids):
        journey = Journey(id, story, sources)
        likeness = journey.likeness
        alike[likeness] += 1
        if not journey.was_sent_again and (likeness is None or alike[likeness] <= _ALIKE):
            verdict = journey.diagnosis()
            ranked.append((_rank(verdict, journey), verdict))
    ranked.sort(key=lambda pair: pair[0])
    return [verdict for _, verdict in ranked]


def _worst(asked: str, story: Story, sources: Sources) -> Diagnosis | None:
    ranked = _ranked(asked, story, sources)
    if not ranked:
        return None
    worst, *others = ranked
    for other in others:  # the step's message comes first, and a child before its parent
        if worst.state == other.state == "waiting" and other.cause.startswith("the process "):
            worst = attrs.evolve(worst, cause=f"{other.cause}; {worst.cause}")
    also = [
        f"{ALSO}{other.message_id} is {other.state} on {other.manager!r}: {other.cause}"
        + "".join(f"; {check}" for check in other.checks if check.startswith(SIGNAL_CAME_LATE))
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
    return Diagnosis("refused", error.manager, "requester", cause, checks, error.queue, None, info, "6")


def _unheard_of(id: str, sources: Sources) -> Diagnosis:
    checks = (
        "check the id, and include the store of the manager that took the send",
        "if the send raised, nothing was stored: diagnose the exception instead",
        "if it was sent in a session, did the session commit?",
        "a finished message is forgotten after the manager's `history`",
    )
    names = ", ".join(map(repr, sources.names)) or "any manager that answered"
    return Diagnosis("unknown", None, None, f"there is no record of {quoted(id)} on {names}", checks)
