"""What the forms of all changes share: which manager they mean, and what tells one change from another.

A form's subject is in its address, because a browser rewrites the line ends in a field.
"""

from __future__ import annotations

import hashlib
import json
import re
import secrets
from typing import Any, cast

from flask import abort, request

from wsr_mq._inspection import Local
from wsr_mq._model.log import log
from wsr_mq.console._sites import Site, current
from wsr_mq.console._visitor import visitor


def name_manager(endpoint: str, values: dict[str, Any]) -> None:
    """Adds to each address of a change. Its `m` is only a position, which a restart can give to another."""
    for site in current().sites:
        if site.number == values.get("m") and isinstance(site.look, Local):
            values["manager"] = site.look.identity


def named_site() -> tuple[Site, Local]:
    sites, identity = current().sites, request.values.get("manager")
    meant = [site for site in sites if str(site.number) == request.values.get("m")]
    if identity is not None:
        meant = [
            site for site in meant + sites if isinstance(site.look, Local) and site.look.identity == identity
        ]
        if not meant:
            name = identity.rpartition("@")[0]
            abort(
                409,
                f"Nothing was done. This page is for the manager {name}, in a store that is not shown now.",
            )
    if not meant or meant[0].manager is None:
        abort(403, "Only a local manager can be changed. Use a console on the machine that has the store.")
    if identity is None and request.method == "POST" and len(sites) > 1:
        abort(400, "Nothing was done, as the form names no manager. Open its page again.")
    return meant[0], cast(Local, meant[0].look)


def new_once() -> str:
    """Each form that is shown gets its own."""
    return secrets.token_hex(16)


def ticket_of(what: str, once: str, *typed: str) -> str:
    """Someone who goes back to a form and types something else means another change."""
    return hashlib.sha256(json.dumps([what, once, *typed]).encode()).hexdigest()[:32]


def posted_ticket(what: str, *typed: str) -> str:
    return ticket_of(what, request.form.get("once") or new_once(), *typed)


def asked_ticket() -> str:
    ticket = request.args.get("change", "")
    return ticket if re.fullmatch("[0-9a-f]{32}", ticket) else ""


def confirmed_number(name: str) -> int:
    text = request.form.get(name, "")
    if not re.fullmatch("[0-9]{1,18}", text):
        abort(400, "The change was not confirmed. Start it from the page of the message or its group.")
    return int(text)


def log_change(what: str, site: Site, queue: str, count: int, **more: Any) -> None:
    where = {"manager": site.name, "queue": queue}
    who = visitor()
    if who:
        more["user"] = who.name
    log(
        "warning",
        "console.changed",
        {"what": what, **where, "count": count, "client": request.remote_addr, **more},
    )
