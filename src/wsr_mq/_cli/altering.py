"""options and alter."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, get_args

import attrs
import click
from click.core import ParameterSource

from wsr_mq import Backoff, QueueManager, Rate
from wsr_mq._cli import opening, output
from wsr_mq._cli.options import RATE, Command, as_json, read_rate
from wsr_mq._cli.output import say
from wsr_mq._inspection import Local
from wsr_mq._model.queue import DeadFallback, OnExpiry, options_of
from wsr_mq._model.text import quoted

_NONE = "none"


def _or_none(flag: str, name: str, read: Callable[[str], Any], help: str) -> Callable[[Command], Command]:
    def convert(text: str) -> Any:
        try:
            return None if text.lower() == _NONE else read(text)
        except ValueError:
            raise click.BadParameter(f"{quoted(text)} is not {name} or {_NONE}") from None

    return click.option(flag, type=convert, metavar=f"{name}|{_NONE}", help=help)


def _backoff(context: click.Context, parameter: click.Parameter, text: str | None) -> Backoff | float | None:
    if text is None:
        return None
    try:
        first, *rest = map(float, text.split(","))
        return Backoff(first, *rest) if rest else first
    except (ValueError, TypeError):
        raise click.BadParameter("give SECONDS, or INITIAL,FACTOR[,MAXIMUM[,JITTER]]") from None


def _spelled(value: Any) -> str:
    """As `alter` takes it."""
    if isinstance(value, Rate) and value == Rate(value.count):
        return _spelled(value.count)
    if isinstance(value, Backoff | Rate):
        return ",".join(map(_spelled, attrs.astuple(value)))
    if value is None or isinstance(value, bool):
        return str(value).lower()
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _show(qm: QueueManager, queue: str, as_json: bool) -> None:
    found = qm.options(queue)
    if as_json:
        output.print_json(found)
        return
    declared = options_of(Local(qm).declared(queue))
    for name, value in found.items():
        mark = "" if value == declared[name] else f" (altered; declared as {_spelled(declared[name])})"
        say(f"{name}: {_spelled(value)}{mark}")


@click.command()
@opening.one_store
@click.argument("queue")
@as_json
def options(qm: QueueManager, queue: str, as_json: bool) -> None:
    """Show a queue's options, and mark those that were altered. Durations are seconds."""
    _show(qm, queue, as_json)


@click.command()
@opening.one_store
@click.argument("queue")
@_or_none("--max-deliveries", "N", int, "How often a message is tried.")
@_or_none("--ttl", "SECONDS", float, "How long a new message lives.")
@_or_none("--capacity", "N", int, "How many messages the queue holds.")
@click.option("--ordered/--no-ordered", help="Whether messages go out one at a time.")
@click.option(
    "--backoff",
    callback=_backoff,
    metavar="SECONDS",
    help="The wait after a failure. For one that grows: INITIAL,FACTOR[,MAXIMUM[,JITTER]].",
)
@_or_none("--dead-queue", "QUEUE", str, "Where undeliverable messages go.")
@click.option("--dead-fallback", type=click.Choice(get_args(DeadFallback)), help="If that cannot take one.")
@click.option("--on-expiry", type=click.Choice(get_args(OnExpiry)), help="What an expired message becomes.")
@click.option("--dedup-window", type=float, metavar="SECONDS", help="How long a dedup key counts.")
@_or_none("--rate", RATE, read_rate, "How many messages go out a second, or in so many seconds.")
@_or_none("--max-in-flight", "N", int, "How many messages are held at once, over all processes.")
@click.option("--reset", is_flag=True, help="Return all options to what was last declared.")
@as_json
def alter(qm: QueueManager, queue: str, as_json: bool, reset: bool, **flags: Any) -> None:
    """Change some of a queue's options, and show them all.

    A change holds until --reset, or until the application declares another value for that option.
    """
    source = click.get_current_context().get_parameter_source
    given = {name: value for name, value in flags.items() if source(name) is ParameterSource.COMMANDLINE}
    if reset and given:
        raise click.UsageError("--reset returns all options to what was declared: give it alone")
    if not (reset or given):
        raise click.UsageError("there is nothing to change: give an option, such as --capacity 1000")
    if reset:
        qm.reset_queue(queue)
    else:
        qm.alter_queue(queue, **given)
    _show(qm, queue, as_json)
