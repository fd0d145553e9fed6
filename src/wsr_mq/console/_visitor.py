"""How an application with a sign-in of its own tells the console who is asking.

It makes the console with no token, and puts a `Visitor` in each request's WSGI environ, under `VISITOR`.
A client cannot set that key: what it sends arrives under names that begin with `HTTP_`.
"""

from __future__ import annotations

from collections.abc import Mapping

import attrs
from flask import request

VISITOR = "wsr_mq.visitor"


@attrs.frozen
class Visitor:
    name: str  # for the log
    missing_permission: str | None  # what they would need to change things, or None if they may
    form_fields: Mapping[str, str]  # the application's CSRF token, which it checks in each post


def visitor() -> Visitor | None:
    """None for someone who has the console's token."""
    found: Visitor | None = request.environ.get(VISITOR)
    return found


def missing_permission() -> str | None:
    who = visitor()
    return who.missing_permission if who else None
