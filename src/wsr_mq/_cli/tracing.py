"""trace and diagnose."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence

import click

from wsr_mq import QueueManager, _diagnosis
from wsr_mq._cli import opening, options, output
from wsr_mq._cli.output import say
from wsr_mq._cli.timeline import mermaid, timeline
from wsr_mq._diagnosis import Diagnosis
from wsr_mq._inspection import URL_SCHEMES, Inspectable, Local, inspectors
from wsr_mq._model.events import TRANSFERRED, without_annotations
from wsr_mq._model.text import quoted

_REFUSING = 5  # how many such queues are named
_COLOURS = {"completed": "green", "waiting": "yellow", "retrying": "yellow", "unknown": "yellow"}


def _not_a_store(context: click.Context, parameter: click.Parameter, id: str) -> str:
    # The result would quote a URL, password and all.
    if id.startswith(URL_SCHEMES) or (id.endswith(".db") and os.path.isfile(id)):
        raise click.UsageError("the first argument is a store: give the id first")
    return id


def _refusing(source: Local) -> Iterator[str]:
    """The queues on which a send would raise now."""
    for stats in source.all_stats():
        capacity = source.definition(stats.queue).capacity
        if stats.paused_side in ("send", "both"):
            yield f"{stats.queue!r} on {source.name!r} is paused for sending"
        elif stats.kind != "dead" and capacity and stats.depth >= capacity:
            yield f"{stats.queue!r} on {source.name!r} is full"


def _unheard_of(
    cause: str, managers: Sequence[Inspectable], unreachable: Sequence[str] = ()
) -> click.ClickException:
    refusing = [line for qm in managers if isinstance(qm, QueueManager) for line in _refusing(Local(qm))]
    advice = [
        *unreachable,
        "check the id and add the sender's store",
        "a send that raised, or was not committed, leaves no record, so look for the requester's exception",
        *([f"a send would raise now, as {', and '.join(refusing[:_REFUSING])}"] if refusing else []),
    ]
    return click.ClickException(f"{cause}: {'; '.join(advice)}")


@click.command()
@click.argument("id", callback=_not_a_store)
@opening.many_stores_or_urls
@click.option("--format", type=click.Choice(["timeline", "mermaid"]), default="timeline", show_default=True)
@options.as_json
def trace(managers: Sequence[Inspectable], id: str, format: str, as_json: bool) -> None:
    """Draw a call's way through the managers.

    ID is a client correlation id, common id, message id or correlation id.
    """
    events = _diagnosis.trace(id, *managers)
    for failure in events.unreachable:
        say(f"The trace is incomplete: {failure}", colour="yellow", err=True)
    if as_json:
        output.print_json(events)
    if not events:
        names = ", ".join(repr(source.name) for source in inspectors(managers))
        raise _unheard_of(f"there is no record of {quoted(id)} on {names}", managers)
    if as_json:
        return
    if format == "mermaid":
        for words in mermaid(events):
            say(words)
        return
    console = output.console()
    for line in timeline(events, console):
        line.rstrip()
        console.print(line, soft_wrap=True)
    if events.unreachable:  # the trail may go on to that one, whose name is not known
        return
    peers = {
        without_annotations(event).facts.get("peer", "?") for event in events if event.kind == TRANSFERRED
    }
    for peer in sorted(peers - {source.name for source in inspectors(managers)}):
        say(f"The trail goes on to the manager {peer!r}: add its store or URL.", colour="yellow")


@click.command()
@click.argument("id", callback=_not_a_store)
@opening.many_stores_or_urls
@options.as_json
def diagnose(managers: Sequence[Inspectable], id: str, as_json: bool) -> None:
    """Say where a call stands, why, and what to check.

    ID is a client correlation id, common id, message id or correlation id.
    """
    found = _diagnosis.diagnose(id, *managers)
    if as_json:
        output.print_json(found)
    if found.manager is None:
        raise _unheard_of(found.cause, managers, [check for check in found.checks if opening.is_url(check)])
    if not as_json:
        show(found)


def show(found: Diagnosis) -> None:
    verdict, *checks = str(found).split("\n")
    say(verdict, colour=_COLOURS.get(found.state, "red"))
    for check in checks:
        say(check)
