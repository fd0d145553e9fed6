"""The overview of all managers, and the lists of workers and instances."""

from __future__ import annotations

from datetime import datetime, timezone

from flask import Blueprint, abort, render_template, request

from wsr_mq._model.inspection import Held, Inspector, InstancePage, InstanceQuery, Listening
from wsr_mq._model.trouble import LEVELS, Health, judge_by_default
from wsr_mq.console._picture import fit, picture
from wsr_mq.console._sites import Answer, current

pages = Blueprint("overview", __name__)

_ROWS = 50  # of each manager, on one page
_NEVER = datetime.max.replace(tzinfo=timezone.utc)


def _start() -> int:
    return min(max(0, request.args.get("start", 0, type=int)), 2**31)


def _paged() -> int | None:
    """The manager whose list is being paged through. The others stay on their first page."""
    return request.args.get("m", type=int)


def _render(template: str, **values: object) -> str:
    now = datetime.now(timezone.utc)
    return render_template(template, rows=_ROWS, paged=_paged(), start=_start(), now=now, **values)


@pages.get("/")
def overview() -> str:
    def queues(look: Inspector) -> list[Health]:
        found = map(judge_by_default, look.vitals(quick=True))
        return sorted(found, key=lambda each: (LEVELS.index(each.level), not each.vitals.stats.depth))

    asked = current().ask_all(lambda look: (queues(look), look.topics(), look.schedules()))
    answers = [Answer(each.site, each.value[0] if each.value else None, each.problem) for each in asked]
    topics = {each.site.number: each.value[1] for each in asked if each.value}
    schedules = {each.site.number: each.value[2] for each in asked if each.value}
    return _render(
        "overview.html",
        answers=answers,
        topics=topics,
        schedules=schedules,
        picture=picture(answers),
        fit=fit,
    )


@pages.get("/workers")
def workers() -> str:
    def holders(look: Inspector) -> tuple[list[Listening], list[tuple[str, Held]], datetime]:
        """The listeners, and the messages that none of them holds. The longest come first."""
        queues, now = look.vitals(quick=True), look.now()

        def urgency(listener: Listening) -> tuple[bool, datetime]:
            return not listener.stalled, min(listener.worker.handling.values(), default=_NEVER)

        listeners = [listener for vitals in queues for listener in vitals.listeners]
        others = [
            (vitals.stats.queue, held)
            for vitals in queues
            for held in vitals.held
            if held.by in ("session", "lost")
        ]
        return sorted(listeners, key=urgency), sorted(others, key=lambda each: -each[1].seconds), now

    return _render("workers.html", answers=current().ask_all(holders))


@pages.get("/instances")
def instances() -> str:
    console, start = current(), _start()
    chosen = {name: request.args.get(name, "").strip() for name in ("text", "state", "sort")}
    if "\0" in chosen["text"]:
        abort(400, "No instance has a NUL in its names. Filter by other text.")
    query = InstanceQuery(chosen["text"], chosen["state"] == "dead", chosen["sort"] == "wait")
    paged = next((site.look for site in console.sites if site.number == _paged()), None)

    def page(look: Inspector) -> tuple[InstancePage, datetime]:
        return look.find_instances(query, start if look is paged else 0, _ROWS), look.now()

    return _render("instances.html", answers=console.ask_all(page), query=query, chosen=chosen)
