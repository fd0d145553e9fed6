"""Redriving, purging, mending and pausing, and the changes to an instance."""

from __future__ import annotations

import re
import secrets
from typing import Any, cast
from urllib.parse import urlencode

from flask import Blueprint, abort, redirect, render_template, request, url_for
from werkzeug import Response

from wsr_mq import _hosting
from wsr_mq._inspection import Filters, Local
from wsr_mq._model.errors import ConfigurationError, IllegalStateError, MessageFormatError
from wsr_mq._model.events import STEP
from wsr_mq._model.log import log
from wsr_mq._model.queue import Rate, Side
from wsr_mq.console import _bodies
from wsr_mq.console._calls import WATCHES
from wsr_mq.console._instances import fingerprint
from wsr_mq.console._messages import chosen_cause, entry_of, gone, group_size
from wsr_mq.console._sites import Site, chosen_site, current
from wsr_mq.console._visitor import missing_permission, visitor
from wsr_mq.hcsc import _operating

pages = Blueprint("changes", __name__)

Reply = Response | str | tuple[str, int]

_BATCH = 1000  # ids in one purge
_NO_WAY_BACK = "its queue is full or deleted, or a consumer is handling it"


@pages.before_request
def _refuse_unless_allowed() -> None:
    console = current()
    if not console.allow_changes:
        abort(403, "This console only looks. To change things, start it with --allow-changes.")
    if missing_permission():
        abort(403, f"To change things, you need the permission {missing_permission()}.")
    if request.values.get("m") not in [
        str(site.number) for site in console.sites if console.may_change(site)
    ]:
        abort(403, "Only a local manager can be changed. Use a console on the machine that has the store.")


def _chosen() -> tuple[Site, Local, str]:
    site = chosen_site()
    return site, cast(Local, site.look), request.values["queue"]


def _log(what: str, site: Site, queue: str, count: int, **more: Any) -> None:
    where = {"manager": site.name, "queue": queue}
    who = visitor()
    if who:
        more["user"] = who.name
    log(
        "warning",
        "console.changed",
        {"what": what, **where, "count": count, "client": request.remote_addr, **more},
    )


def _confirmed(name: str) -> int:
    if not re.fullmatch("[0-9]{1,18}", text := request.form.get(name, "")):
        abort(400, "The change was not confirmed. Start it from the page of the message or its group.")
    return int(text)


def _chosen_rate() -> Rate | None:
    text = request.form.get("rate", "").strip()
    try:
        return Rate(float(text)) if text else None
    except (ValueError, ConfigurationError):
        abort(400, "Nothing was redriven. Give the rate as a positive number, or leave it empty.")


def _chosen_priority() -> int | None:
    text = request.form.get("priority", "").strip()
    if not re.fullmatch("[0-9]?", text):
        abort(400, "Nothing was redriven. Give a priority from 0 to 9, or leave it empty.")
    return int(text) if text else None


def _watch(id: str) -> Response:
    return redirect(url_for("calls.search", q=id, watch=WATCHES), 303)


@pages.post("/<any(pause, resume):what>")
def pause(what: str) -> Response:
    site, local, queue = _chosen()
    side = cast(Side, request.form.get("side", "both"))
    (local.manager.pause if what == "pause" else local.manager.resume)(queue, side)
    _log(what, site, queue, 1, side=side)
    return redirect(f"{request.script_root}/queue?{urlencode({'m': site.number, 'queue': queue})}", 303)


@pages.get("/<any(redrive, purge):what>")
def confirm(what: str) -> Reply:
    site, local, queue = _chosen()
    mark, id = local.mark(), request.args.get("id")
    if id is not None and not entry_of(site, queue, id):
        return gone(site, queue, id)
    which = chosen_cause() if id is None else {"id": id}
    count = group_size(site, queue, which) if id is None else 1
    return render_template(
        "confirm.html", what=what, site=site, queue=queue, which=which, count=count, mark=mark
    )


@pages.post("/<any(redrive, purge):what>")
def carry_out(what: str) -> Reply:
    site, local, queue = _chosen()
    id, confirmed = request.form.get("id"), _confirmed("count")
    which = chosen_cause() if id is None else {"ids": [id]}
    ids = local.ids_up_to(_confirmed("mark"), queue, cast(Filters, which))[:confirmed]
    facts: dict[str, Any] = {**which} if id is None else {"message_id": id}
    if what == "redrive":
        rate, priority = _chosen_rate(), _chosen_priority()
        steps = local.redrive_each(queue, ids, rate, priority)
        if rate:
            facts["rate"] = rate.count
        if priority is not None:
            facts["priority"] = priority
    else:
        batches = (ids[start : start + _BATCH] for start in range(0, len(ids), _BATCH))
        steps = (local.manager.purge(queue, ids=batch) for batch in batches)
    count = 0
    try:
        for step in steps:
            count += step
    finally:  # the steps before a failure stand
        _log(what, site, queue, count, **facts)
    if what == "redrive" and count == confirmed == 1:
        return _watch(ids[0])
    return redirect(url_for(".done", what=what, m=site.number, count=count, of=confirmed), 303)


@pages.get("/<any(redrive, purge):what>/done")
def done(what: str) -> str:
    count, confirmed = (request.args.get(name, 0, int) for name in ("count", "of"))
    return render_template("done.html", what=what, count=count, confirmed=confirmed, why=_NO_WAY_BACK)


@pages.route("/mend", methods=["GET", "POST"])
def mend() -> Reply:
    site, local, queue = _chosen()
    id, posted = request.values["id"], request.method == "POST"
    mark = _confirmed("mark") if posted else local.mark()
    entry, body = entry_of(site, queue, id), local.body_start(queue, id, _bodies.EDITABLE)
    if not entry or not body:
        return gone(site, queue, id)

    def form(text: str | None, problem: str, status: int) -> Reply:
        shown = {"message": entry.message, "kind": _bodies.shown(body).kind, "text": text, "problem": problem}
        has_steps = any(event.kind == STEP and event.message_id == id for event in local.events(id))
        return render_template(
            "mend.html", site=site, queue=queue, mark=mark, has_steps=has_steps, **shown
        ), status

    if not (death := entry.message.dead):
        return form(None, "Only a dead message can be mended.", 409)
    if death.in_doubt:
        return form(None, "It is in doubt: the peer may have it already, and would ignore a new body.", 409)
    try:
        text = _bodies.editable(body)
    except MessageFormatError as error:
        return form(None, str(error), 409)
    if not posted:
        return form(text, "", 200)
    edit = request.form["body"]
    if not local.ids_up_to(mark, queue, {"ids": [id]}):
        return form(edit, "It was redriven and died again while you edited. Open it again to see why.", 409)
    try:
        count = local.manager.redrive(queue, ids=[id], body=_bodies.edited(body, edit))
    except MessageFormatError as error:
        return form(edit, str(error), 400)
    if not count:
        return form(edit, f"It was not changed or redriven: {_NO_WAY_BACK}.", 409)
    _log("mend", site, queue, count, message_id=id)
    return _watch(id)


@pages.route("/instance/<any(signal, cancel, retry, resolve):what>", methods=["GET", "POST"])
def change_instance(what: str) -> Reply:
    site, id = chosen_site(), request.values["id"]
    manager = cast(Local, site.look).manager
    stored = _hosting.read_instance(manager, id)
    seen = fingerprint(stored, with_progress=what in ("retry", "resolve"))

    def form(problem: str, status: int) -> Reply:
        return render_template(
            "change_instance.html",
            what=what,
            site=site,
            instance=_operating.describe(manager, id),
            seen=seen,
            once=secrets.token_hex(16),
            name=request.form.get("name", ""),
            text=request.form.get("body", "null"),
            problem=problem,
        ), status

    if request.method != "POST":
        return form("", 200)
    if not request.form.get("seen"):
        abort(400, "The change was not confirmed. Start it from the page of the instance.")
    if request.form["seen"] != seen:
        return form("The instance has changed since you opened this page, so nothing was done.", 409)
    try:
        if what == "signal":  # a form that is submitted twice sends one signal
            body = _bodies.parsed(request.form["body"])
            _operating.signal(manager, id, request.form["name"], body, dedup_key=request.form["once"])
        elif what == "cancel":
            _operating.cancel(manager, id)
        elif what == "retry":
            _operating.retry(manager, id)
        else:
            _operating.resolve(manager, id, _bodies.parsed(request.form["body"]))
    except MessageFormatError as error:
        return form(str(error), 400)
    except IllegalStateError as error:
        return form(str(error), 409)
    _log(what, site, stored.reception, 1, client_correlation_id=id)
    return _watch(id)
