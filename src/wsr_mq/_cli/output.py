"""Prints results and logs, so that stored text is never read as markup or escapes."""

from __future__ import annotations

import base64
import json
import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

import attrs
import click
import structlog
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from wsr_mq._cli.bodies import kind_of
from wsr_mq._model.log import FallbackRenderer
from wsr_mq._model.message import Message
from wsr_mq._model.text import printable


def log_to_stderr() -> None:
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            FallbackRenderer(colors=False, exception_formatter=structlog.dev.plain_traceback),
        ],
        # Looked up for each line, because a progress bar stands in for it.
        logger_factory=lambda *_: structlog.PrintLogger(sys.stderr),
    )


def text(value: object, style: str = "") -> Text:
    return Text(printable(str(value)), style)


def say(line: str = "", *, bold: bool = False, colour: str | None = None, err: bool = False) -> None:
    """One line, never wrapped, so that an id in it can be copied or searched for."""
    click.secho(printable(line), bold=bold or None, fg=colour, err=err)


def table(headings: Sequence[str], rows: Iterable[Sequence[object]], numbers: Sequence[str]) -> Table:
    made = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading in headings:
        number = heading in numbers
        made.add_column(heading, justify="right" if number else "left", no_wrap=number, overflow="fold")
    for row in rows:
        made.add_row(*(text(f"{cell:,}" if isinstance(cell, int) else cell) for cell in row))
    return made


def console(*, stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def count(number: int, thing: str = "message") -> str:
    return f"{number:,} {thing}{'' if number == 1 else 's'}"


def body_fields(name: str, body: Any) -> dict[str, Any]:
    """JSON has no bytes, so a body goes with its type."""
    kind = kind_of(body)
    return {f"{name}_type": kind, name: base64.b64encode(body).decode() if kind == "bytes" else body}


def _plain(value: Any) -> Any:
    if isinstance(value, Message):
        return {
            **_plain(attrs.asdict(value, recurse=False, filter=lambda field, _: field.name != "body")),
            "redelivered": value.redelivered,
            **body_fields("body", value.body),
        }
    if attrs.has(type(value)):
        return _plain(attrs.asdict(value, recurse=False, filter=lambda field, _: field.name[0] != "_"))
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)  # as a string: JSON has no such number
    return value.isoformat() if isinstance(value, datetime) else value


def print_json(value: object) -> None:
    click.echo(json.dumps(_plain(value), indent=2))


def stream_json(values: Iterable[object]) -> None:
    """One array, an item a line."""
    separator = "\n"
    click.echo("[", nl=False)
    for value in values:
        click.echo(separator + json.dumps(_plain(value)), nl=False)
        separator = ",\n"
    click.echo("\n]")
