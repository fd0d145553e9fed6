"""Dead messages in groups, and one message."""

from __future__ import annotations

import re
from typing import Any

import attrs
from flask import Blueprint, abort, render_template, request

from wsr_mq._inspection import Local
from wsr_mq._model.calls import call_id_of
from wsr_mq._model.inspection import DeadGroup, Entry, Inspector, Page, Position, Query
from wsr_mq.console import _bodies
from wsr_mq.console._calls import timeline
from wsr_mq.console._sites import Site, chosen_site, current

pages = Blueprint("messages", __name__)

_GROUPS = 200  # shown for each manager
_PAGE = 50


def chosen_cause() -> dict[str, Any]:
    """What the messages of the request's group died of. An empty error type means that there was no error."""
    given = request.values
    chosen = {
        "source": given["source"],
        "reason": given["reason"],
        "error_type": given.get("error_type") or None,
    }
    if given.get("cause"):  # the groups of a manager of 0.2.0 have none
        chosen["cause"] = given["cause"]
    return chosen


def group_size(site: Site, queue: str, cause: dict[str, Any]) -> int:
    groups = site.look.dead_groups(queue)
    return sum(group.count for group in groups if cause.items() <= attrs.asdict(group).items())


def entry_of(site: Site, queue: str, id: str) -> Entry | None:
    return next(iter(site.look.page(queue, Query(ids=[id])).entries), None)


def gone(site: Site, queue: str, id: str) -> tuple[str, int]:
    return render_template("gone.html", site=site, queue=queue, id=id), 404


def _groups(look: Inspector) -> list[tuple[str, DeadGroup]]:
    dead_queues = [
        stats.queue for stats in look.all_stats(quick=True) if stats.kind == "dead" and stats.depth
    ]
    found = [(name, group) for name in dead_queues for group in look.dead_groups(name)]
    return sorted(found, key=lambda pair: -pair[1].count)


@pages.get("/dead")
def dead() -> str:
    return render_template("dead.html", answers=current().ask_all(_groups), limit=_GROUPS)


@pages.get("/dead/group")
def group() -> str:
    site, queue, cause = chosen_site(), request.args["queue"], chosen_cause()
    count = group_size(site, queue, cause)
    page = _full_page(site.look, queue, cause, _after(), min(count, _PAGE))
    return render_template(
        "group.html",
        site=site,
        queue=queue,
        cause=cause,
        call_id_of=call_id_of,
        count=count,
        entries=page.entries,
        after=page.next and "{}_{}".format(*page.next),
    )


def _full_page(look: Inspector, queue: str, cause: dict[str, Any], after: Position | None, size: int) -> Page:
    """One call reads only a stretch of the queue, which may have none of the group."""
    entries: list[Entry] = []
    while len(entries) < size:
        page = look.page(queue, Query(**cause), after, size - len(entries))
        # To a query, None means any error.
        entries += [entry for entry in page.entries if _error_type(entry) == cause["error_type"]]
        after = page.next
        if after is None:
            break
    return Page(entries, after)


def _error_type(entry: Entry) -> str | None:
    death = entry.message.dead
    return death.error.type if death and death.error else None


def _after() -> Position | None:
    if "after" not in request.args:
        return None
    found = re.fullmatch("(-?[0-9]{1,18})_([0-9]{1,18})", request.args["after"])
    return (int(found[1]), int(found[2])) if found else abort(400, "There is no such page of this group.")


@pages.get("/message")
def message() -> str | tuple[str, int]:
    site, queue, id = chosen_site(), request.args["queue"], request.args["id"]
    if not (entry := entry_of(site, queue, id)):
        return gone(site, queue, id)
    body = site.look.body_start(queue, id, _bodies.EDITABLE) if isinstance(site.look, Local) else None
    events = [event for event in site.look.events(id) if event.message_id == id]
    death = entry.message.dead
    return render_template(
        "message.html",
        site=site,
        queue=queue,
        entry=entry,
        body=body and _bodies.shown(body),
        error=death.error if death else next((e.error for e in reversed(events) if e.error), None),
        steps=timeline(events),
    )
