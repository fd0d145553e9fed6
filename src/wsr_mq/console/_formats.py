"""How the templates show values."""

from __future__ import annotations

from collections.abc import Callable
from datetime import datetime
from typing import Any

from wsr_mq._model.text import cut, printable


def _text(value: object, limit: int = 300) -> str:
    """Users' text on one line, with controls and direction marks spelled out. Jinja escapes the rest."""
    return printable(cut(str(value), limit))


def _lines(value: str, limit: int = 20_000) -> str:
    return "\n".join(printable(line.expandtabs(4)) for line in cut(value, limit).splitlines())


def _instant(value: datetime) -> str:
    return f"{value:%Y-%m-%d %H:%M:%S} UTC"


def _age(seconds: float | None) -> str:
    if seconds is None:
        return "–"
    units = ((86400, "d"), (3600, "h"), (60, "min"))
    size, unit = next(((size, unit) for size, unit in units if seconds >= 2 * size), (1, "s"))
    return f"{max(0, seconds) // size:.0f}\N{NO-BREAK SPACE}{unit}"


FILTERS: dict[str, Callable[..., Any]] = {
    "text": _text,
    "lines": _lines,
    "instant": _instant,
    "age": _age,
    "number": "{:,}".format,
}
