"""instances."""

from __future__ import annotations

from collections.abc import Iterator

import click

from wsr_mq._cli import opening, options, output
from wsr_mq._cli.output import say
from wsr_mq._model.events import Instance
from wsr_mq._model.inspection import Inspector


def _all(source: Inspector) -> Iterator[Instance]:
    after = ""
    while page := source.instances(after):
        yield from page
        after = page[-1].client_correlation_id


@click.command()
@opening.one_store_or_url
@options.as_json
def instances(source: Inspector, as_json: bool) -> None:
    """Show what each persistent process's instances wait for."""
    found = list(_all(source))
    if as_json:
        output.stream_json(found)
        return
    if not found:
        say("No instance is live.", err=True)
    # Lines, because a table would fold an id that is to be copied, and is slow for many rows.
    for each in found:
        since = f"{each.since:%Y-%m-%d %H:%M:%S} UTC"
        say(f"{each.client_correlation_id}  {each.process}  since {since}  {each.waiting_for}")
