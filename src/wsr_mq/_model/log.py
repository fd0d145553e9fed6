"""Log lines. The library never configures structlog, and never logs a body."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from typing import Any

import structlog

from wsr_mq._model.errors import Guard
from wsr_mq._model.message import ErrorInfo
from wsr_mq._model.text import printable

# Keys that `logging` refuses, and keys that structlog overwrites or acts on.
_RESERVED = frozenset(
    [
        *vars(logging.LogRecord("", 0, "", 0, "", (), None)),
        *("message", "asctime", "taskName", "stacklevel", "stackLevel"),
        *("self", "event", "level", "level_number", "log_level", "timestamp", "logger", "logger_name"),
        *("exception", "stack", "positional_args", "_record", "_from_structlog", "_logger", "_name"),
        "error_type",
    ]
)


def _bindable(keys: Mapping[str, Any], own: Mapping[str, str]) -> dict[str, Any]:
    """A key that is reserved, or one of the line's `own`, gains underscores until it is free."""
    safe: dict[str, Any] = dict(own)
    for key, value in keys.items():
        name = printable(key)
        while name in _RESERVED or name in safe or (name != key and name in keys):
            name += "_"
        safe[name] = printable(value) if isinstance(value, str) else value
    return safe


def logger(keys: Mapping[str, Any], error: ErrorInfo | None = None) -> structlog.typing.FilteringBoundLogger:
    own = {}
    if error:
        own = {"error_type": printable(error.type), "error": printable(error.text)}
        if error.traceback:  # as text: given exc_info, some renderers print local variables, bodies included
            own[_traceback_key()] = "\n".join(f"  {printable(line)}" for line in error.traceback.splitlines())
    bound: structlog.typing.FilteringBoundLogger = structlog.get_logger("wsr_mq").bind(**_bindable(keys, own))
    return bound


def _traceback_key() -> str:
    """The console prints both alike, but older structlogs warn of an `exception` that is already text."""
    last = list(structlog.get_config()["processors"])[-1:]
    return "stack" if last and isinstance(last[0], structlog.dev.ConsoleRenderer) else "exception"


def log(level: str, event: str, keys: Mapping[str, Any], error: ErrorInfo | None = None) -> None:
    with Guard():  # the commit stands, and its result must still reach the caller
        getattr(logger(keys, error), level)(event)
