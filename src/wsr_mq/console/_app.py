"""Puts the application together: its screens, its guards, and how it shows values and errors."""

from __future__ import annotations

from collections.abc import Sequence

from flask import Flask, render_template
from jinja2 import StrictUndefined
from werkzeug.exceptions import HTTPException

from wsr_mq._inspection import Inspectable
from wsr_mq._model.errors import InvalidDestinationError, JMSException, StoreError
from wsr_mq.console import (
    _calls,
    _changes,
    _formats,
    _guard,
    _instances,
    _messages,
    _metrics,
    _overview,
    _queues,
)
from wsr_mq.console._sites import Console
from wsr_mq.console._visitor import missing_permission, visitor

_MAX_REQUEST = 4 * 2**20  # bytes; a mended body of 1 MiB, percent-encoded


def make_app(managers: Sequence[Inspectable], token: str | None, allow_changes: bool) -> Flask:
    """With no token, only a request that has a `Visitor` gets in."""
    app = Flask("wsr_mq.console")
    app.config.update(MAX_CONTENT_LENGTH=_MAX_REQUEST, MAX_FORM_MEMORY_SIZE=_MAX_REQUEST)
    console = app.extensions["wsr_mq"] = Console.of(managers, allow_changes)
    app.jinja_options = {"undefined": StrictUndefined, "trim_blocks": True, "lstrip_blocks": True}
    app.jinja_env.filters.update(_formats.FILTERS)
    app.jinja_env.globals.update(console=console, visitor=visitor, missing_permission=missing_permission)
    app.jinja_env.globals.update(_changes.FOR_TEMPLATES)
    _guard.install(app, token)
    for screens in (_overview, _queues, _calls, _messages, _instances, _changes, _metrics):
        app.register_blueprint(screens.pages)
    app.register_error_handler(HTTPException, _refused)
    app.register_error_handler(JMSException, _failed)
    return app


def _refused(error: HTTPException) -> tuple[str, int]:
    fields = {} if error.code == 413 else _guard.posted_fields()  # too large a form cannot be read
    page = render_template(
        "error.html", title=error.name, text=error.description, fields=fields, may_retry=False
    )
    return page, error.code or 500


def _failed(error: JMSException) -> tuple[str, int]:
    if isinstance(error, StoreError) or error.error_code in ("network_failed", "bad_answer"):
        title, status = "The manager cannot be asked", 502
    elif isinstance(error, InvalidDestinationError):
        title, status = "There is no such queue", 404
    elif error.error_code == "no_instance":
        title, status = "There is no such instance", 404
    else:
        title, status = "That cannot be done", 400
    fields = _guard.posted_fields()
    page = render_template("error.html", title=title, text=str(error), fields=fields, may_retry=status == 502)
    return page, status
