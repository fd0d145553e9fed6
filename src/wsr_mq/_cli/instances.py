"""instances."""

from __future__ import annotations

import click

from wsr_mq import _hosting
from wsr_mq._cli import options, output
from wsr_mq._cli.output import say
from wsr_mq._manager import QueueManager


@click.command()
@options.one_store
@options.as_json
def instances(qm: QueueManager, as_json: bool) -> None:
    """Show what each persistent process's instances wait for."""
    found = _hosting.instances(qm)
    if as_json:
        output.stream_json(found)
        return
    if not found:
        say("No instance is live.", err=True)
    # Lines, because a table would fold an id that is to be copied, and is slow for many rows.
    for each in found:
        since = f"{each.since:%Y-%m-%d %H:%M:%S} UTC"
        say(f"{each.client_correlation_id}  {each.process}  since {since}  {each.waiting_for}")
