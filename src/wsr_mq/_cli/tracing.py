"""trace and diagnose."""

from __future__ import annotations

import os
from collections.abc import Sequence

import click

from wsr_mq import _diagnosis
from wsr_mq._cli import options, output
from wsr_mq._cli.output import say
from wsr_mq._cli.timeline import mermaid, timeline
from wsr_mq._diagnosis import Diagnosis
from wsr_mq._manager import QueueManager
from wsr_mq._model.events import TRANSFERRED
from wsr_mq._model.text import quoted
from wsr_mq._store import URL_SCHEMES

_COLOURS = {"completed": "green", "waiting": "yellow", "retrying": "yellow", "unknown": "yellow"}


def _not_a_store(context: click.Context, parameter: click.Parameter, id: str) -> str:
    # The result would quote a URL, password and all.
    if id.startswith(URL_SCHEMES) or (id.endswith(".db") and os.path.isfile(id)):
        raise click.UsageError("the first argument is a store: give the id first")
    return id


def _unheard_of(id: str, managers: Sequence[QueueManager]) -> click.ClickException:
    return click.ClickException(
        f"there is no record of {quoted(id)} on {', '.join(repr(qm.name) for qm in managers)}: check the id "
        "and add the sender's store; a send that raised, or was not committed, leaves no record"
    )


@click.command()
@click.argument("id", callback=_not_a_store)
@options.many_stores
@click.option("--format", type=click.Choice(["timeline", "mermaid"]), default="timeline", show_default=True)
@options.as_json
def trace(managers: Sequence[QueueManager], id: str, format: str, as_json: bool) -> None:
    """Draw a call's way through the managers.

    ID is a client correlation id, common id, message id or correlation id.
    """
    events = _diagnosis.trace(id, *managers)
    if as_json:
        output.print_json(events)
    if not events:
        raise _unheard_of(id, managers)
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
    peers = {event.facts.get("peer", "?") for event in events if event.kind == TRANSFERRED}
    for peer in sorted(peers - {qm.name for qm in managers}):
        say(f"The trail goes on to the manager {peer!r}: add its store.", colour="yellow")


@click.command()
@click.argument("id", callback=_not_a_store)
@options.many_stores
@options.as_json
def diagnose(managers: Sequence[QueueManager], id: str, as_json: bool) -> None:
    """Say where a call stands, why, and what to check.

    ID is a client correlation id, common id, message id or correlation id.
    """
    found = _diagnosis.diagnose(id, *managers)
    if as_json:
        output.print_json(found)
    if found.manager is None:
        raise _unheard_of(id, managers)
    if not as_json:
        show(found)


def show(found: Diagnosis) -> None:
    verdict, *checks = str(found).split("\n")
    say(verdict, colour=_COLOURS.get(found.state, "red"))
    for check in checks:
        say(check)
