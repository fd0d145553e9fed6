"""Options that several commands take."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, get_args

import click

from wsr_mq import QueueManager, Rate
from wsr_mq._model.clock import micros
from wsr_mq._model.errors import ConfigurationError
from wsr_mq._model.message import Reason

Command = Callable[..., None]

as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
dry_run = click.option("--dry-run", is_flag=True, help="Say how many, and change nothing.")


def seconds(context: click.Context, parameter: click.Parameter, value: float | None) -> float | None:
    """An option's callback, which refuses a wrong duration before the command does anything."""
    if value is not None:
        try:
            micros(value, parameter.opts[0])
        except ConfigurationError:
            raise click.BadParameter("give seconds, from 0 to 1,000 years") from None
    return value


RATE = "COUNT[,SECONDS[,BURST]]"


def read_rate(text: str) -> Rate:
    """Raises ValueError unless it has the form of RATE."""
    parts = text.split(",")
    if len(parts) > 3:
        raise ValueError(f"give {RATE}")
    count = float(parts[0])
    per = float(parts[1]) if len(parts) > 1 else 1
    burst = int(parts[2]) if len(parts) > 2 else 1
    try:
        return Rate(int(count) if count.is_integer() else count, per, burst)
    except ConfigurationError as error:
        raise click.BadParameter(str(error)) from None


def rate(context: click.Context, parameter: click.Parameter, text: str | None) -> Rate | None:
    """An option's callback."""
    try:
        return None if text is None else read_rate(text)
    except ValueError:
        raise click.BadParameter(f"give {RATE}, such as 10 for ten a second") from None


def _message_ids(qm: QueueManager, id: str) -> set[str]:
    # A message's id may also be its reply's correlation id, and must not select the reply.
    return {id} if id.startswith("ID:") else {id, *(event.message_id for event in qm.events(id))}


def filtered(function: Command) -> Command:
    """Takes the filters, and passes those that were given as `filters`."""

    @click.option(
        "--id", "ids", metavar="ID", multiple=True, help="Only this message, or this call's. Repeatable."
    )
    @click.option("--selector", metavar="TEXT", help="Only messages that this JMS selector matches.")
    @click.option("--source", metavar="QUEUE", help="Only dead messages from this queue.")
    @click.option("--reason", type=click.Choice(get_args(Reason)), help="Only those dead for this reason.")
    @click.option("--error-type", metavar="NAME", help="Only dead messages with this last error.")
    @click.option("--cause", metavar="TEXT", help="Only dead messages of this cause, as `dead` shows it.")
    @functools.wraps(function)
    def wrapper(qm: QueueManager, ids: Sequence[str], **others: Any) -> None:
        given = {name: others.pop(name) for name in ("selector", "source", "reason", "error_type", "cause")}
        given["ids"] = [found for id in ids for found in _message_ids(qm, id)] if ids else None
        function(qm, filters={k: v for k, v in given.items() if v is not None}, **others)

    return wrapper
