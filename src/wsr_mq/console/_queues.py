"""One queue: its options and its messages."""

from __future__ import annotations

import re
from datetime import datetime, timezone

from flask import Blueprint, abort, render_template, request

from wsr_mq._model.clock import SECOND
from wsr_mq._model.errors import InvalidSelectorError
from wsr_mq._model.flow import rate_in_words
from wsr_mq._model.inspection import Page, Position, Query
from wsr_mq._model.queue import Queue
from wsr_mq._model.selector import parse_selector
from wsr_mq._model.trouble import judge_by_default
from wsr_mq.console._sites import chosen_site

pages = Blueprint("queues", __name__)

_ROWS = 50


@pages.get("/queue")
def queue() -> tuple[str, int]:
    site, name = chosen_site(), request.args.get("queue", "")
    selector = request.args.get("selector", "").strip()
    definition, after = site.look.definition(name), _position(request.args.get("after", ""))
    try:
        parse_selector(selector or None)
        page, mistake = site.look.page(name, Query(selector=selector or None), after, _ROWS), ""
    except InvalidSelectorError as error:
        page, mistake = Page([], None), str(error)
    [vitals] = site.look.vitals(name, quick=True)
    return render_template(
        "queue.html",
        site=site,
        queue=definition,
        options=_options(definition),
        health=judge_by_default(vitals),
        now=datetime.now(timezone.utc),
        selector=selector,
        mistake=mistake,
        page=page,
        after=after,
    ), 400 if mistake else 200


def _position(text: str) -> Position | None:
    if not text:
        return None
    match = re.fullmatch(r"(-?[0-9]{1,19})_(-?[0-9]{1,19})", text)
    if not match or any(abs(int(part)) >= 2**63 for part in match.groups()):
        abort(400, "That is no place in a queue. Start again from the queue's first page.")
    return int(match[1]), int(match[2])


def _options(queue: Queue) -> dict[str, object]:
    """By the names that `create_queue` takes."""
    wait = queue.backoff
    if queue.kind == "dead":
        return {"capacity": queue.capacity or "no limit"}
    return {
        "max_deliveries": queue.max_deliveries or "no limit",
        "backoff": f"{wait.initial:g} s, times {wait.factor:g}, up to {wait.maximum:g} s",
        "ttl": f"{queue.ttl / SECOND:,.10g} s" if queue.ttl else "no limit",
        "capacity": queue.capacity or "no limit",
        "rate": rate_in_words(queue.rate) if queue.rate else "no limit",
        "max_in_flight": queue.max_in_flight or "no limit",
        "ordered": "yes" if queue.ordered else "no",
        "dead_queue": queue.dead_queue or "none",
        "dead_fallback": queue.dead_fallback,
        "on_expiry": queue.on_expiry,
        "dedup_window": f"{queue.dedup_window / SECOND:,.10g} s",
    }
