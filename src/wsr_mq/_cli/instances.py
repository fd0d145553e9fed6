"""instances, instance and check."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

import attrs
import click

from wsr_mq import QueueManager
from wsr_mq._cli import opening, options, output, run
from wsr_mq._cli.output import say
from wsr_mq._model.events import Instance, InstanceDetails
from wsr_mq._model.inspection import Inspector
from wsr_mq._model.text import cut
from wsr_mq.hcsc import Hcsc, _operating

_SHOWN = 300  # characters of a body


def _all(source: Inspector) -> Iterator[Instance]:
    after = ""
    while page := source.instances(after):
        yield from page
        after = page[-1].client_correlation_id


@click.command()
@opening.one_store_or_url
@options.as_json
def instances(source: Inspector, as_json: bool) -> None:
    """Show each live instance's state, and what it waits for."""
    found = list(_all(source))
    if as_json:
        output.stream_json(found)
        return
    if not found:
        say("No instance is live.", err=True)
    # Lines, because a table would fold an id that is to be copied, and is slow for many rows.
    for each in found:
        say(_line(each))


def _line(each: Instance) -> str:
    since = f"{each.since:%Y-%m-%d %H:%M:%S} UTC"
    return (
        f"{each.client_correlation_id}  {each.process}  {each.state}  since {since}  for {each.waiting_for}"
    )


@click.command()
@opening.one_store
@click.argument("id")
@click.option("--signal", metavar="NAME", help="Send it this signal.")
@click.option("--body", metavar="JSON", help="The signal's body.  [default: null]")
@click.option("--cancel", is_flag=True, help="Cancel it, which runs its undos and compensations.")
@click.option("--retry", is_flag=True, help="Run a dead instance again, from the step at which it died.")
@click.option("--resolve", metavar="JSON", help="End the step at which it died or waits, with this result.")
@options.as_json
def instance(
    qm: QueueManager,
    id: str,
    signal: str | None,
    body: str | None,
    cancel: bool,
    retry: bool,
    resolve: str | None,
    as_json: bool,
) -> None:
    """Show an instance's request, steps and children, or change it.

    ID is its client correlation id. A change is stored at once, and takes effect when the hub runs.
    """
    given = {"signal": signal is not None, "cancel": cancel, "retry": retry, "resolve": resolve is not None}
    changes = [name for name, is_given in given.items() if is_given]
    if len(changes) > 1:
        raise click.UsageError(f"give --{changes[0]} or --{changes[1]}, not both")
    if body is not None and signal is None:
        raise click.UsageError("--body is a signal's: give --signal NAME too")
    if signal is not None:
        _operating.signal(qm, id, signal, None if body is None else _parsed(body, "--body"))
        done = f"Sent the signal {signal!r} to {id}."
    elif cancel:
        _operating.cancel(qm, id)
        done = f"Sent a cancel to {id}."
    elif retry:
        _operating.retry(qm, id)
        done = f"Returned the request of {id} to its reception."
    elif resolve is not None:
        _operating.resolve(qm, id, _parsed(resolve, "--resolve"))
        done = f"Resolved the step of {id}."
    else:
        _show(_operating.describe(qm, id), as_json)
        return
    if as_json:
        output.print_json({"client_correlation_id": id, "change": changes[0]})
    else:
        say(f"{done} It goes on when the hub runs.")


def _parsed(text: str, flag: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise click.UsageError(
            f"""{flag} is not JSON ({error}): a text needs quotes, as in '"paid"'"""
        ) from None


def _show(details: InstanceDetails, as_json: bool) -> None:
    if as_json:
        document = attrs.asdict(details, recurse=False) | output.body_fields("request", details.request)
        document["steps"] = [
            attrs.asdict(step, recurse=False) | output.body_fields("result", step.result)
            for step in details.steps
        ]
        output.print_json(document)
        return
    say(_line(details), bold=True)
    say(f"  request: {_short(details.request)}")
    for step in details.steps:
        operation = f" ({step.operation})" if step.operation else ""
        result = "" if step.result is None else f": {_short(step.result)}"
        say(f"  step {step.number}  {step.kind} {step.name}{operation}  {step.state}{result}")
    for child in details.children:
        say(f"  child {_line(child)}")


def _short(body: Any) -> str:
    if isinstance(body, bytes):
        return f"{len(body):,} bytes"
    return cut(json.dumps(body, ensure_ascii=False), _SHOWN)


@click.command()
@click.argument("target", metavar="MODULE:HUB")
@options.as_json
@click.pass_context
def check(context: click.Context, target: str, as_json: bool) -> None:
    """Replay the live instances on today's code, before a deploy.

    HUB is an Hcsc in MODULE, or a function that returns one. No step runs, and no instance changes.
    It exits with 1 if any no longer matches.
    """
    changed = run.load(target, Hcsc, "HUB", "hcsc").check()
    if as_json:
        output.stream_json(changed)
    elif not changed:
        say("Every live instance matches the code.")
    else:
        for each in changed:
            say(f"{each.client_correlation_id}  {each.process}  {each.why}")
    if changed:
        context.exit(1)
