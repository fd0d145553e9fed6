"""Redriving, purging, mending and pausing, and the changes to an instance."""

from __future__ import annotations

import contextlib
import re
from typing import Any, cast
from urllib.parse import urlencode

from flask import Blueprint, abort, redirect, render_template, request, url_for
from werkzeug import Response

from wsr_mq import _hosting
from wsr_mq._inspection import BodyStart, Filters, Local, Plan, Report
from wsr_mq._model.codec import encode_body
from wsr_mq._model.errors import ConfigurationError, IllegalStateError, MessageFormatError, StoreError
from wsr_mq._model.events import STEP
from wsr_mq._model.exact_json import JsonFault
from wsr_mq._model.message import Message
from wsr_mq._model.queue import Rate, Side
from wsr_mq.console import _bodies, _forms
from wsr_mq.console._guard import posted_fields
from wsr_mq.console._instances import fingerprint
from wsr_mq.console._messages import chosen_cause, entry_of, gone, group_size
from wsr_mq.console._sites import Site, current
from wsr_mq.console._visitor import missing_permission
from wsr_mq.hcsc import _operating

pages = Blueprint("changes", __name__)
pages.url_defaults(_forms.name_manager)

Reply = Response | str | tuple[str, int]


@pages.before_request
def _refuse_unless_allowed() -> None:
    if not current().allow_changes:
        abort(403, "This console only looks. To change things, start it with --allow-changes.")
    if missing_permission():
        abort(403, f"To change things, you need the permission {missing_permission()}.")


def _chosen() -> tuple[Site, Local, str]:
    site, local = _forms.named_site()
    return site, local, request.values["queue"]


def _follow(site: Site, id: str, ticket: str) -> Response:
    return redirect(url_for("calls.search", q=id, watch=1, m=site.number, change=ticket), 303)


def _reported_change() -> tuple[Site, Report] | None:
    """The change that led to this page. An address can say anything, so only the store's word counts."""
    ticket = _forms.asked_ticket()
    for site in current().sites:
        if ticket and isinstance(site.look, Local) and str(site.number) == request.args.get("m"):
            with contextlib.suppress(StoreError):  # the page names a manager that cannot be asked
                report = site.look.report(ticket)
                return (site, report) if report and report.done else None
    return None


@pages.post("/<any(pause, resume):what>")
def pause(what: str) -> Response:
    site, local, queue = _chosen()
    side = cast(Side, request.form.get("side", "both"))

    def action() -> None:
        (local.manager.pause if what == "pause" else local.manager.resume)(queue, side)
        _forms.log_change(what, site, queue, 1, side=side)

    local.do_once(_forms.posted_ticket(what, queue, side), Report(what, queue, 1), action)
    return redirect(f"{request.script_root}/queue?{urlencode({'m': site.number, 'queue': queue})}", 303)


@pages.get("/<any(redrive, purge):what>")
def confirm(what: str) -> Reply:
    site, local, queue = _chosen()
    mark, id = local.mark(), request.args.get("id")
    if id is not None and not entry_of(site, queue, id):
        return gone(site, queue, id)
    count = group_size(site, queue, chosen_cause()) if id is None else 1
    return _confirmation(what, count, mark, problem="")


def _confirmation(what: str, count: int, mark: int, problem: str) -> str:
    site, _, queue = _chosen()
    id, once = request.values.get("id"), _forms.new_once()
    return render_template(
        "confirm.html",
        what=what,
        site=site,
        queue=queue,
        which=chosen_cause() if id is None else {"id": id},
        count=count,
        mark=mark,
        once=once,
        ticket=_forms.ticket_of(what, once, id or ""),
        problem=problem,
    )


def _chosen_pace() -> tuple[Rate | None, int | None]:
    """A redrive's rate and priority. Raises `ValueError` with what to tell the person."""
    rate, priority = (request.form.get(name, "").strip() for name in ("rate", "priority"))
    if not re.fullmatch("[0-9]?", priority):
        raise ValueError("Give a priority from 0 to 9, or leave it empty.")
    try:
        return Rate(float(rate)) if rate else None, int(priority) if priority else None
    except (ValueError, ConfigurationError):
        raise ValueError("Give the rate as a positive number, or leave it empty.") from None


@pages.post("/<any(redrive, purge):what>")
def carry_out(what: str) -> Reply:
    site, local, queue = _chosen()
    id = request.values.get("id")
    ticket = _forms.posted_ticket(what, id or "")
    count, mark = _forms.confirmed_number("count"), _forms.confirmed_number("mark")
    try:
        rate, priority = _chosen_pace()
    except ValueError as error:
        return _confirmation(what, count, mark, f"Nothing was redriven. {error}"), 400
    if what == "redrive" and local.definition(queue).kind != "dead":
        abort(400, "Nothing was redriven. Only the messages of a dead queue can be.")

    which = chosen_cause() if id is None else {"ids": [id]}
    facts: dict[str, Any] = {**which} if id is None else {"message_id": id}
    if rate:
        facts["rate"] = rate.count
    if priority is not None:
        facts["priority"] = priority
    messages = local.messages_up_to(mark, queue, cast(Filters, which))
    report, failure = _carry_on(
        site, local, Plan(ticket, what, queue, count, messages, rate, priority), facts
    )
    if failure:
        shown = {"report": report, "failure": failure, "ticket": ticket, "fields": posted_fields()}
        return render_template("done.html", site=site, **shown), 502
    if what == "redrive" and id is not None and report.done:
        return _follow(site, id, ticket)
    return redirect(url_for(".done", what=what, m=site.number, change=ticket), 303)


def _carry_on(
    site: Site, local: Local, plan: Plan, facts: dict[str, Any]
) -> tuple[Report, StoreError | None]:
    """Of all the requests for one change, the one that ends it logs it. So does each that fails."""
    steps = local.carry_on(plan)
    report, is_own = next(steps)
    try:
        while not report.ended:
            report, is_own = next(steps)
    except BaseException as failure:  # a server may also end a request that it finds too long
        with contextlib.suppress(StoreError):  # another request may have got further
            report = local.report(plan.ticket) or report
        _forms.log_change(plan.what, site, plan.queue, report.done, **facts, of=plan.confirmed, failed=True)
        if not isinstance(failure, StoreError):
            raise
        return report, None if report.ended else failure
    if is_own:
        _forms.log_change(plan.what, site, plan.queue, report.done, **facts)
    return report, None


@pages.get("/progress")
def progress() -> dict[str, int]:
    _, local = _forms.named_site()
    report = local.report(_forms.asked_ticket())
    return {"done": report.done, "confirmed": report.confirmed} if report else {}


@pages.get("/<any(redrive, purge):what>/done")
def done(what: str) -> str:
    site, local = _forms.named_site()
    report = local.report(_forms.asked_ticket())
    if not report or report.what != what:
        abort(404, "There is no record of that change. Records are kept for a week.")
    return render_template("done.html", site=site, report=report, failure=None)


def _text_to_mend(local: Local, message: Message, body: BodyStart) -> str:
    """Raises `MessageFormatError` with the reason if mending cannot work."""
    if not message.dead:
        raise MessageFormatError("Only a dead message can be mended.")
    if message.dead.in_doubt:
        raise MessageFormatError("It is in doubt: the peer may have it already, and would ignore a new body.")
    if message.dead.source not in local.queues():
        raise MessageFormatError(f"Its queue {message.dead.source} has been deleted, so it cannot go back.")
    return _bodies.editable(body)


def _can_mend(site: Site, queue: str, id: str) -> bool:
    local = cast(Local, site.look)
    entry, body = entry_of(site, queue, id), local.body_start(queue, id, _bodies.EDITABLE)
    if not entry or not body:
        return False
    try:
        _text_to_mend(local, entry.message, body)
    except MessageFormatError:
        return False
    return True


def _problem(error: Exception | str) -> dict[str, Any]:
    """For `_problem.html`."""
    return {"problem": str(error), "fault": error if isinstance(error, JsonFault) else None}


@pages.route("/mend", methods=["GET", "POST"])
def mend() -> Reply:
    site, local, queue = _chosen()
    id, posted = request.values["id"], request.method == "POST"
    mark = _forms.confirmed_number("mark") if posted else local.mark()
    edit = request.form["body"] if posted else None
    ticket = _forms.posted_ticket("mend", id, edit or "")
    messages = local.messages_up_to(mark, queue, {"ids": [id]})
    entry, body = entry_of(site, queue, id), local.body_start(queue, id, _bodies.EDITABLE)
    earlier = local.report(ticket)  # read last, so that it tells if this very form has just taken the message
    if earlier and earlier.done:
        return _follow(site, id, ticket)
    if not entry or not body:
        if posted:
            abort(409, "Nothing was saved. The message was redriven, purged or consumed while you edited.")
        return gone(site, queue, id)

    def form(text: str | None, error: Exception | str, status: int, mark: int = mark) -> Reply:
        return render_template(
            "mend.html",
            site=site,
            queue=queue,
            mark=mark,
            once=_forms.new_once(),
            has_steps=any(event.kind == STEP and event.message_id == id for event in local.events(id)),
            message=entry.message,
            kind=_bodies.shown(body).kind,
            text=text,
            **_problem(error),
        ), status

    try:
        text = _text_to_mend(local, entry.message, body)
    except MessageFormatError as error:
        if posted:
            abort(409, f"Nothing was saved. {error}")
        return form(None, error, 409)
    if edit is None:
        return form(text, "", 200)
    if not messages:
        again = "Nothing was saved. It was redriven and died again while you edited. You can save once more."
        return form(edit, again, 409, local.mark())
    try:
        new_body = encode_body(_bodies.edited(body, edit, "any_text" in request.form))
    except MessageFormatError as error:
        return form(edit, error, 400)
    plan = Plan(ticket, "mend", queue, 1, messages, new_body=new_body)
    report, failure = _carry_on(site, local, plan, {"message_id": id})
    if failure:
        raise failure
    if not report.done:
        reason = next(iter(report.left), "it was redriven, purged or consumed while you edited")
        return form(edit, f"It was not changed or redriven, because {reason}.", 409)
    return _follow(site, id, ticket)


@pages.route("/instance/<any(signal, cancel, retry, resolve):what>", methods=["GET", "POST"])
def change_instance(what: str) -> Reply:
    (site, local), id = _forms.named_site(), request.values["id"]
    manager, with_progress = local.manager, what in ("retry", "resolve")
    name, text = request.form.get("name", ""), request.form.get("body", "null")
    ticket = _forms.posted_ticket(what, id, name, text)

    def form(error: Exception | str, status: int) -> Reply:
        return render_template(
            "change_instance.html",
            what=what,
            site=site,
            seen=fingerprint(_hosting.read_instance(manager, id), with_progress),
            instance=_operating.describe(manager, id),
            once=_forms.new_once(),
            name=name,
            text=text,
            **_problem(error),
        ), status

    def action() -> None:
        stored = _hosting.read_instance(manager, id)
        if request.form["seen"] != fingerprint(stored, with_progress):
            raise IllegalStateError(
                "The instance has changed since you opened this page, so nothing was done."
            )
        if what == "signal":
            _operating.signal(manager, id, name, _bodies.parsed(text), dedup_key=ticket)
        elif what == "cancel":
            _operating.cancel(manager, id)
        elif what == "retry":
            _operating.retry(manager, id)
        else:
            _operating.resolve(manager, id, _bodies.parsed(request.form["body"]))
        _forms.log_change(what, site, stored.reception, 1, client_correlation_id=id)

    if request.method != "POST":
        return form("", 200)
    if not request.form.get("seen"):
        abort(400, "The change was not confirmed. Start it from the page of the instance.")
    try:
        local.do_once(ticket, Report(what, queue="", confirmed=1), action)
    except MessageFormatError as error:
        return form(error, 400)
    except IllegalStateError as error:
        return form(error, 409)
    return _follow(site, id, ticket)


FOR_TEMPLATES = {"can_mend": _can_mend, "new_once": _forms.new_once, "reported_change": _reported_change}
