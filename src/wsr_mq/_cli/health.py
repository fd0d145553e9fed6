"""workers and health."""

from __future__ import annotations

import attrs
import click

from wsr_mq._cli import opening, options, output
from wsr_mq._cli.output import say
from wsr_mq._model.inspection import Inspector
from wsr_mq._model.trouble import held_in_words, judge, stall_in_words


@attrs.frozen
class Problem:
    """As --json prints it."""

    queue: str
    reason: str
    seconds: float
    message_id: str | None = None


@click.command()
@opening.one_store_or_url
@options.as_json
def workers(source: Inspector, as_json: bool) -> None:
    """Show each running listener, and who holds each message in flight."""
    if as_json:
        output.print_json(source.workers())
        return
    queues = source.vitals(quick=True)
    listeners = [listener for vitals in queues for listener in vitals.listeners]
    found = [listener.worker for listener in listeners]
    if found:
        numbers = ("pid", "concurrency", "busy")
        rows = [(w.queue, w.host, str(w.pid), w.concurrency, len(w.handling)) for w in found]
        output.console().print(output.table(("queue", "host", *numbers), rows, numbers))
    else:
        say("No listener is running.", err=True)
    stalled = [listener.worker for listener in listeners if listener.stalled]
    lines = [f"{worker.queue}: {stall_in_words(worker.host, worker.pid)}" for worker in stalled]
    lines += [f"{vitals.stats.queue}: {held_in_words(held)}" for vitals in queues for held in vitals.held]
    if found and lines:
        say()
    for line in lines:
        say(line)


@click.command()
@opening.one_store_or_url
@click.option(
    "--max-wait",
    type=float,
    callback=options.seconds,
    required=True,
    metavar="SECONDS",
    help="The longest that a message may wait, or be held.",
)
@click.option(
    "--max-dead",
    type=click.IntRange(min=0),
    metavar="N",
    help="The most messages that a dead queue may hold. Without it, dead queues are skipped.",
)
@options.as_json
def health(source: Inspector, max_wait: float, max_dead: int | None, as_json: bool) -> None:
    """Exit with 1 if work on a queue is stuck.

    Each such queue is named, with the reason.
    """
    problems = [
        Problem(vitals.stats.queue, finding.reason, finding.seconds, finding.message_id)
        for vitals in source.vitals()
        for finding in judge(vitals, max_wait, max_dead).problems
    ]
    if as_json:
        output.print_json({"healthy": not problems, "problems": problems})
    elif problems:
        for problem in problems:
            say(f"{problem.queue}: {problem.reason}", colour="red")
    else:
        say(
            f"Healthy: no work is stuck, and no message has waited or been held over {max_wait:g} s.",
            colour="green",
        )
    if problems:
        raise click.exceptions.Exit(1)
