"""queues, browse and dead."""

from __future__ import annotations

import contextlib
import json
import time
from collections import Counter
from itertools import islice
from typing import Any

import click
from rich.console import Group
from rich.live import Live

from wsr_mq._cli import options, output
from wsr_mq._cli.output import count, say
from wsr_mq._ledger import reports
from wsr_mq._ledger.reports import Filters
from wsr_mq._manager import QueueManager
from wsr_mq._model.errors import InvalidDestinationError
from wsr_mq._model.events import QueueStats
from wsr_mq._model.message import Message
from wsr_mq._model.queue import DMQ
from wsr_mq._model.text import cut

_PREVIEW = 200  # characters
_REFRESH = 1  # seconds


@click.command()
@options.one_store
@click.option("--watch", is_flag=True, help="Refresh every second, until Ctrl-C.")
@options.as_json
def queues(qm: QueueManager, watch: bool, as_json: bool) -> None:
    """Show each queue's depth, oldest ages and last error."""
    if watch and as_json:
        raise click.UsageError("--json prints one document, so it cannot go with --watch")
    if as_json:
        output.print_json(all_stats(qm))
    elif watch:
        with contextlib.suppress(KeyboardInterrupt):
            _watch(qm)
    else:
        output.console().print(_overview(qm))


def _watch(qm: QueueManager) -> None:
    console = output.console()
    with Live(console=console, auto_refresh=False, transient=not console.is_terminal) as live:
        while True:
            if console.is_interactive:
                live.update(_overview(qm), refresh=True)
            else:
                console.print(Group(_overview(qm), ""))
            time.sleep(_REFRESH)


def all_stats(qm: QueueManager) -> list[QueueStats]:
    found = []
    for name in qm.queues():
        with contextlib.suppress(InvalidDestinationError):  # deleted meanwhile
            found.append(qm.stats(name))
    return found


def last_error(stats: QueueStats) -> str:
    return cut(str(stats.last_error), _PREVIEW)


def _age(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    units = ((86400, "d"), (3600, "h"), (60, "min"))
    size, unit = next(((size, unit) for size, unit in units if seconds >= 2 * size), (1, "s"))
    return f"{seconds // size:.0f} {unit}"


def _overview(qm: QueueManager) -> Group:
    stats = all_stats(qm)
    numbers = ("depth", "ready", "delayed", "in flight", "oldest", "oldest ready")
    rows = [
        (
            s.queue,
            s.kind,
            s.depth,
            s.ready,
            s.delayed,
            s.in_flight,
            _age(s.oldest_age),
            _age(s.oldest_ready_age),
        )
        for s in stats
    ]
    notes = []
    for s in stats:
        if s.paused:
            notes.append(output.text(f"{s.queue}: paused ({s.paused_side})", "yellow"))
        if s.parked:
            notes.append(output.text(f"{s.queue}: {count(s.parked)} kept, undeliverable", "yellow"))
        if s.last_error:
            notes.append(output.text(f"{s.queue}: last error: {last_error(s)}", "red"))
    return Group(output.table(("queue", "kind", *numbers), rows, numbers), *([""] if notes else []), *notes)


@click.command()
@options.one_store
@click.argument("queue")
@options.filtered
@click.option("--limit", type=click.IntRange(0, 2**62), metavar="N", help="Stop after this many.")
@options.as_json
def browse(qm: QueueManager, queue: str, filters: Filters, limit: int | None, as_json: bool) -> None:
    """List a queue's messages without taking them.

    Long bodies are cut, except with --json.
    """
    messages = islice(qm.browse(queue, **filters), limit)
    if as_json:
        output.stream_json(messages)
        return
    message = None
    for message in messages:
        _show(message)
    if message is None:
        say("No messages.", err=True)


def _preview(value: Any) -> str:
    if isinstance(value, bytes):
        return f"{len(value):,} bytes: {value[: _PREVIEW // 4]!r}"
    return cut(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False), _PREVIEW)


def _show(message: Message) -> None:
    say(f"{message.id}  {message.timestamp:%Y-%m-%d %H:%M:%S} UTC  priority {message.priority}", bold=True)
    for name in ("correlation_id", "reply_to", "type", "group", "delivery_count", "properties"):
        if value := getattr(message, name):
            say(f"  {name}: {_preview(value)}")
    if message.expires_at:
        say(f"  expires_at: {message.expires_at:%Y-%m-%d %H:%M:%S} UTC")
    if death := message.dead:
        doubt = "; the peer may have a copy" if death.in_doubt else ""
        say(f"  dead: {death.reason} on {death.source}, deliveries: {death.deliveries}{doubt}", colour="red")
        if death.error:
            say(f"  error: {_preview(str(death.error))}", colour="red")
    say(f"  body: {_preview(message.body)}")


@click.command()
@options.one_store
@click.argument("queue", default=DMQ)
@options.filtered
@options.as_json
def dead(qm: QueueManager, queue: str, filters: Filters, as_json: bool) -> None:
    """Group dead messages by source, reason and error.

    It also shows one message of the largest group with its traceback; choose another with the filters.
    QUEUE is a dead queue, DMQ by default.
    """
    if (kind := reports.definition(qm._ledger, queue).kind) != "dead":
        raise click.ClickException(f"{queue!r} is a {kind} queue: give a dead queue, or --source {queue}")
    causes = _causes(qm, queue, filters).most_common()
    rows = (row for row in reports.matching(qm._ledger, queue, filters) if row.cause == causes[0][0])
    example = next(reports.messages(qm._ledger, rows), None) if causes else None
    groups = [(number, *json.loads(cause)) for cause, number in causes]
    total = sum(number for _, number in causes)
    if as_json:
        keyed = [dict(zip(("count", "source", "reason", "error_type"), g, strict=True)) for g in groups]
        output.print_json({"queue": queue, "count": total, "groups": keyed, "example": example})
        return
    say(f"{count(total)} in {queue}{' matching' if filters else ''}")
    if example:
        cells = [[cell or "-" for cell in group] for group in groups]
        output.console().print(
            Group("", output.table(("count", "source", "reason", "error"), cells, ["count"]), "")
        )
        _show(example)
        if example.dead and example.dead.error:
            for line in example.dead.error.traceback.splitlines():
                say(f"  {line}")


def _causes(qm: QueueManager, queue: str, filters: Filters) -> Counter[str]:
    if filters:
        return Counter(row.cause for row in reports.matching(qm._ledger, queue, filters))
    causes: Counter[str] = Counter()
    for _, _, cause, number, *_ in qm._ledger.read(lambda change: change.tx.census(queue, change.now)):
        causes[cause] += number
    return causes
