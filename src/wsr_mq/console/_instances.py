"""One instance of a persistent process."""

from __future__ import annotations

import hashlib

from flask import Blueprint, render_template, request

from wsr_mq._hosting import StoredInstance
from wsr_mq.console import _bodies
from wsr_mq.console._sites import chosen_site
from wsr_mq.hcsc import _operating

pages = Blueprint("instances", __name__)


@pages.get("/instance")
def instance() -> str:
    site, id = chosen_site(), request.args["id"]
    details = _operating.describe(site.manager, id) if site.manager else None
    return render_template("instance.html", site=site, id=id, details=details, shown=_bodies.shown_value)


def fingerprint(stored: StoredInstance, with_progress: bool) -> str:
    """Of what a person confirms a change for.

    An id may be used again, so it covers the request. A result is meant for one step, and must not end
    the next one if the instance has gone on meanwhile.
    """
    digest = hashlib.sha256(repr(stored.request.id if stored.request else None).encode())
    if with_progress:
        digest.update(repr((stored.instance.state, sorted(stored.steps.items()))).encode())
    return digest.hexdigest()
