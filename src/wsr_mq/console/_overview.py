"""The overview of all managers, and the lists of workers and instances."""

from __future__ import annotations

from collections import defaultdict
from datetime import datetime, timezone

from flask import Blueprint, abort, render_template, request

from wsr_mq._model.events import Instance, WorkerInfo
from wsr_mq._model.inspection import Inspector
from wsr_mq.console._picture import fit, picture
from wsr_mq.console._sites import Answer, current
from wsr_mq.console._trouble import LEVELS, Health, health

pages = Blueprint("overview", __name__)

_ROWS = 50  # of each manager, on one page


def _start() -> int:
    return max(0, request.args.get("start", 0, type=int))


def _paged() -> int | None:
    """The manager whose list is being paged through. The others stay on their first page."""
    return request.args.get("m", type=int)


def _render(template: str, **values: object) -> str:
    now = datetime.now(timezone.utc)
    return render_template(template, rows=_ROWS, paged=_paged(), start=_start(), now=now, **values)


@pages.get("/")
def overview() -> str:
    def queues(look: Inspector) -> list[Health]:
        listeners, now = defaultdict(list), look.now()
        for worker in look.workers():
            listeners[worker.queue].append(worker)
        found = [health(stats, listeners[stats.queue], now) for stats in look.all_stats(quick=True)]
        return sorted(found, key=lambda each: (LEVELS.index(each.level), not each.stats.depth))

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
    def longest_first(look: Inspector) -> tuple[list[WorkerInfo], datetime]:
        found, now = look.workers(), look.now()
        return sorted(found, key=lambda w: (not w.handling, min(w.handling.values(), default=now))), now

    return _render("workers.html", answers=current().ask_all(longest_first))


@pages.get("/instances")
def instances() -> str:
    console, after = current(), request.args.get("after", "")
    if "\0" in after:
        abort(400, "That is no place in the list of instances.")
    paged = next((site.look for site in console.sites if site.number == _paged()), None)

    def page(look: Inspector) -> tuple[list[Instance], datetime]:
        return look.instances(after if look is paged else "", _ROWS + 1), look.now()

    return _render("instances.html", answers=console.ask_all(page), after=after)
