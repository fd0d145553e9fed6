"""workers and health."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import datetime

import attrs
import click

from wsr_mq._cli import opening, options, output
from wsr_mq._cli.looking import last_error
from wsr_mq._cli.output import say
from wsr_mq._model.events import QueueStats, WorkerInfo
from wsr_mq._model.flow import limits_in_words, wait_in_words
from wsr_mq._model.inspection import Inspector


@attrs.frozen
class Problem:
    """A wait, or the delivery of `message_id`, that has lasted `seconds`."""

    queue: str
    reason: str
    seconds: float
    message_id: str | None = None


def _running_times(worker: WorkerInfo, now: datetime) -> list[tuple[str, float]]:
    """Message ids with seconds, longest first."""
    oldest_first = sorted(worker.handling.items(), key=lambda item: item[1])
    # Another host's clock may be ahead.
    return [(id, max(0, (now - began).total_seconds())) for id, began in oldest_first]


@click.command()
@opening.one_store_or_url
@options.as_json
def workers(source: Inspector, as_json: bool) -> None:
    """Show each running listener and what it is handling."""
    found, now = source.workers(), source.now()
    if as_json:
        output.print_json(found)
        return
    if not found:
        say("No listener is running.", err=True)
        return
    numbers = ("pid", "concurrency", "busy")
    rows = [(w.queue, w.host, str(w.pid), w.concurrency, len(w.handling)) for w in found]
    output.console().print(output.table(("queue", "host", *numbers), rows, numbers))
    if any(worker.handling for worker in found):
        say()
    for worker in found:
        for id, seconds in _running_times(worker, now):
            say(f"{worker.queue}: {_handling(worker, id, seconds)}")


@click.command()
@opening.one_store_or_url
@click.option(
    "--max-wait",
    type=float,
    callback=options.seconds,
    required=True,
    metavar="SECONDS",
    help="The longest that a ready message may wait, or a handler may run.",
)
@options.as_json
def health(source: Inspector, max_wait: float, as_json: bool) -> None:
    """Exit with 1 if a message or a handler is overdue.

    Each such queue is named, with the reason. Dead queues are skipped.
    """
    running, now = source.workers(), source.now()
    problems = [
        problem
        for stats in source.all_stats()
        if stats.kind != "dead"
        for problem in _problems(stats, [w for w in running if w.queue == stats.queue], max_wait, now)
    ]
    if as_json:
        output.print_json({"healthy": not problems, "problems": problems})
    elif problems:
        for problem in problems:
            say(f"{problem.queue}: {problem.reason}", colour="red")
    else:
        say(f"Healthy: no message has waited, and no handler has run, over {max_wait:g} s.", colour="green")
    if problems:
        raise click.exceptions.Exit(1)


def _problems(
    stats: QueueStats, listeners: Sequence[WorkerInfo], max_wait: float, now: datetime
) -> Iterator[Problem]:
    if (age := stats.oldest_ready_age) is not None and age > max_wait:
        reason = f"a message has waited {age:,.1f} s: {_likely_cause(stats, listeners)}"
        limits = limits_in_words(stats.rate, stats.max_in_flight)
        if limits and not stats.limited_by:  # a limit opens for a moment before each claim
            reason += f" (the queue has a {' and a '.join(limits.values())})"
        yield Problem(stats.queue, reason, age)
    for worker in listeners:
        for id, seconds in _running_times(worker, now):
            if seconds > max_wait:
                yield Problem(stats.queue, _handling(worker, id, seconds), seconds, id)


def _handling(worker: WorkerInfo, id: str, seconds: float) -> str:
    return f"the handler of {id} has run for {seconds:,.1f} s on {worker.host}, pid {worker.pid}"


def _likely_cause(stats: QueueStats, listeners: Sequence[WorkerInfo]) -> str:
    if stats.paused_side in ("receive", "both"):
        return "the queue is paused"
    if stats.limited_by:
        return wait_in_words(stats.limited_by, stats.rate, stats.max_in_flight)
    if stats.kind == "transfer":
        unsent = f"it has not reached {stats.destination}"
        if stats.last_error:
            return f"{unsent}; the last error, which may be old, was {last_error(stats)}"
        return f"{unsent}; is a running process connected to the peer?"
    if not listeners:
        return "no listener is running"
    busy, total = sum(len(w.handling) for w in listeners), sum(w.concurrency for w in listeners)
    if busy >= total:
        return f"all workers are busy ({busy} of {total})"
    return f"{busy} of {total} workers are busy; check the selectors and the log, or diagnose the message"
