"""Log lines. The library never configures structlog or `logging`, and never logs a body.

A line goes to structlog if the application has configured that, or else to `logging` if that has a handler
for it, or else to structlog's default, which prints it. The choice is made for each line, because an
application may set up its logging at any time. No way is given a real exception: see `stand_ins`.
"""

from __future__ import annotations

import logging
import sys
from collections.abc import Mapping
from typing import Any

import structlog
from structlog.typing import EventDict, FilteringBoundLogger

from wsr_mq._model.errors import Guard
from wsr_mq._model.message import ErrorInfo
from wsr_mq._model.stand_ins import namesake, stand_in
from wsr_mq._model.text import printable, text_of

_NAME = "wsr_mq"
# Keys that `logging` refuses.
_OF_A_RECORD = frozenset(
    [*vars(logging.LogRecord("", 0, "", 0, "", (), None)), "message", "asctime", "taskName"]
)
# Those, and keys that structlog overwrites or acts on.
_RESERVED = _OF_A_RECORD | {
    *("stacklevel", "stackLevel"),
    *("self", "event", "level", "level_number", "log_level", "timestamp", "logger", "logger_name"),
    *("exception", "stack", "positional_args", "_record", "_from_structlog", "_logger", "_name"),
    "error_type",
}


class FallbackRenderer(structlog.dev.ConsoleRenderer):
    """The command configures structlog with this. That does not count as the application's choice."""


def log(level: str, event: str, keys: Mapping[str, Any], error: ErrorInfo | None = None) -> None:
    with Guard():  # the commit stands, and its result must still reach the caller
        getattr(logger(keys, error), level)(event)


def logger(keys: Mapping[str, Any], error: ErrorInfo | None = None) -> FilteringBoundLogger:
    processors = list(structlog.get_config()["processors"])
    renderer = processors[-1] if processors else None
    is_configured = structlog.is_configured() and not isinstance(renderer, FallbackRenderer)
    own: dict[str, Any] = {}
    if error:
        own = {"error_type": printable(error.type), "error": printable(error.text)}

    # The logger is not made at import, because `dictConfig` disables those that exist by then.
    if not is_configured and logging.getLogger(_NAME).hasHandlers():
        destination = logging.getLogger(_NAME)
        processors[-1:] = [_as_record]
        if error:
            own["exc_info"] = error._stand_in or namesake(error.type, error.text)
            if error.traceback and not error._stand_in:  # where a handler stands, with nothing raised
                own["stack"] = _indented(error.traceback)
    else:
        destination = None  # structlog's own
        if error and error.traceback:
            # The console prints both alike, but older structlogs warn of an `exception` that is already text.
            key = "stack" if isinstance(renderer, structlog.dev.ConsoleRenderer) else "exception"
            own[key] = _indented(error.traceback)

    unbound = structlog.wrap_logger(destination, [_hide_variables, *processors], logger_factory_args=[_NAME])
    bound: FilteringBoundLogger = unbound.bind(**_bindable(keys, own))
    return bound


def _indented(traceback: str) -> str:
    return "\n".join(f"  {printable(line)}" for line in traceback.splitlines())


def _bindable(keys: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    """A key that is reserved, or one of the line's `own`, gains underscores until it is free."""
    safe = dict(own)
    for key, value in keys.items():
        name = printable(key)
        while name in _RESERVED or name in safe or (name != key and name in keys):
            name += "_"
        safe[name] = printable(value) if isinstance(value, str) else value
    return safe


def _hide_variables(destination: object, method: str, line: EventDict) -> EventDict:
    """The first processor. `exc_info` may be an exception, a triple, or true for the one being handled."""
    error = line.get("exc_info", method == "exception")
    if isinstance(error, tuple):
        error = error[1]
    elif not isinstance(error, BaseException):
        error = sys.exc_info()[1] if error else None
    if error is not None:
        copy = stand_in(error)
        line["exc_info"] = (type(copy), copy, copy.__traceback__)
    return line


def _as_record(destination: object, method: str, line: EventDict) -> tuple[tuple[str, str], dict[str, Any]]:
    """The last processor, for `logging`. The keys are in the text for people, and attributes for programs."""
    event = printable(text_of(line.pop("event", "")))
    exc_info = line.pop("exc_info", None)
    if not isinstance(exc_info, tuple):  # only `_hide_variables` leaves one
        exc_info = None
    stack = line.pop("stack", None)
    extra = {"event": event}
    details = ""
    for key, value in line.items():
        if key in ("level", "timestamp"):  # a record has its own
            continue
        name = key
        while name in _OF_A_RECORD or name in extra:
            name += "_"
        extra[name] = value
        details += printable(f" {name}={value!r}")
    if stack:
        details += f"\n{stack}"
    # The details are an argument, so that tools which group records by their template group them by event.
    template = event.replace("%", "%%") + "%s"
    return (template, details), {"exc_info": exc_info, "extra": extra}
