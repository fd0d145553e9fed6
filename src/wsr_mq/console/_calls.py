"""Searching for an id, and the call that it leads to."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from typing import cast

import attrs
from flask import Blueprint, render_template, request

from wsr_mq._diagnosis import Diagnosis, is_failure
from wsr_mq._diagnosis.diagnose import ALSO, diagnosis_from
from wsr_mq._diagnosis.fold import describe_folded, folded
from wsr_mq._diagnosis.sources import Sources
from wsr_mq._diagnosis.trace import trace_from
from wsr_mq._diagnosis.verdict import general_checks
from wsr_mq._model.errors import JMSException
from wsr_mq._model.events import DEAD, FINAL, PUBLISHED, Event
from wsr_mq._model.inspection import Inspector
from wsr_mq.console._sites import Answer, Site, current

pages = Blueprint("calls", __name__)

_ROWS = 200  # on a page of a timeline


@attrs.frozen
class Step:
    event: Event
    text: str
    failed: bool
    number: int  # of its message, within the timeline


@attrs.frozen
class Timeline:
    """One page of it."""

    rows: list[Step]
    start: int
    total: int
    size: int = _ROWS


def timeline(events: Sequence[Event], start: int = 0) -> Timeline:
    """A `start` past the end means the last page."""
    numbers = {id: n for n, id in enumerate(dict.fromkeys(event.message_id for event in events), 1)}
    entries = folded(events)
    start = max(0, min(start, len(entries) - 1)) // _ROWS * _ROWS
    rows = [
        Step(event, describe_folded(event, count), is_failure(event), numbers[event.message_id])
        for event, count in entries[start : start + _ROWS]
    ]
    return Timeline(rows, start, len(entries))


@attrs.frozen
class _Silent:
    """Stands in for a manager that has just failed to answer, so that nothing waits for it again."""

    url: str
    problem: str

    def _inspector(self, hurried: bool = False) -> Inspector:
        return cast(Inspector, self)

    @property
    def name(self) -> str:  # the first thing that diagnosis asks
        raise JMSException(self.problem, error_code="network_failed")


@pages.get("/search")
def search() -> str:
    id = request.args.get("q", "")
    if not id.strip():
        return render_template("search.html")
    answers = current().ask_all(lambda look: look.now())
    targets = [_Silent(a.site.url or a.site.name, a.problem) if a.problem else a.site for a in answers]
    sources = Sources(targets)
    if not sources.named(id):  # an id may have spaces around it, but mostly they were pasted with it
        id = id.strip()
    verdict = diagnosis_from(id, sources)
    events = trace_from(id, sources)
    steps = timeline(events, request.args.get("start", 0, int))
    general = general_checks(verdict.role) if verdict.role else []
    site, queue = _whereabouts(verdict, events)
    unsettled = verdict.state in ("waiting", "retrying", "unknown")
    return render_template(
        "call.html",
        id=id,
        call_id=next(filter(None, (e.facts.get("client_correlation_id") for e in reversed(events))), id),
        verdict=verdict,
        checks=[c for c in verdict.checks if c not in general and " could not be asked: " not in c],
        general=[check.removeprefix("check ") for check in verdict.checks if check in general],
        silent=_silent(answers, sources),
        has_more_trouble=any(check.startswith(ALSO) for check in verdict.checks),
        steps=steps,
        lanes=list(dict.fromkeys(step.event.manager for step in steps.rows)),
        site=site,
        queue=queue,
        follows="watch" in request.args and unsettled,
    )


def _silent(answers: Sequence[Answer[datetime]], sources: Sources) -> list[Answer[datetime]]:
    """Those that failed the first question, or any later one."""
    silent = []
    for answer in answers:
        failure = answer.problem or sources.failures.get(answer.site.url)
        if failure:
            silent.append(attrs.evolve(answer, problem=str(failure)))
    return silent


def _whereabouts(verdict: Diagnosis, events: Sequence[Event]) -> tuple[Site | None, str | None]:
    """Where the message that the diagnosis speaks of can be opened, if it is still on a queue."""
    own = [e for e in events if (e.manager, e.message_id) == (verdict.manager, verdict.message_id)]
    if not own or own[-1].kind in (*FINAL, PUBLISHED):
        return None, None
    last = own[-1]
    return current().named(last.manager), last.facts.get("dead_queue") if last.kind == DEAD else last.queue
