"""queues, topics, schedules, browse and dead."""

from __future__ import annotations

import contextlib
import json
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import datetime
from itertools import islice
from typing import Any, cast

import click
from rich.console import Group
from rich.live import Live
from rich.table import Table

from wsr_mq import QueueManager
from wsr_mq._cli import opening, options, output
from wsr_mq._cli.output import count, say
from wsr_mq._inspection import Filters, Local
from wsr_mq._model.events import QueueStats
from wsr_mq._model.flow import limits_in_words, wait_in_words
from wsr_mq._model.inspection import DeadGroup, Inspector, Query
from wsr_mq._model.message import Message, Reason
from wsr_mq._model.queue import DMQ
from wsr_mq._model.text import cut

_PREVIEW = 200  # characters
_REFRESH = 1  # seconds
_PAGE = 1000  # messages
_GROUPS = 200

_Cause = tuple[str, Reason, str | None, str]  # source, reason, error type and cause


@click.command()
@opening.one_store_or_url
@click.option("--watch", is_flag=True, help="Refresh every second, until Ctrl-C.")
@options.as_json
def queues(source: Inspector, watch: bool, as_json: bool) -> None:
    """Show each queue's depth, oldest ages, limits and last error."""
    if watch and as_json:
        raise click.UsageError("--json prints one document, so it cannot go with --watch")
    if as_json:
        output.print_json(source.all_stats())
    elif watch:
        with contextlib.suppress(KeyboardInterrupt):
            _watch(source)
    else:
        output.console().print(_overview(source))


def _watch(source: Inspector) -> None:
    console = output.console()
    with Live(console=console, auto_refresh=False, transient=not console.is_terminal) as live:
        while True:
            if console.is_interactive:
                live.update(_overview(source), refresh=True)
            else:
                console.print(Group(_overview(source), ""))
            time.sleep(_REFRESH)


def last_error(stats: QueueStats) -> str:
    return cut(str(stats.last_error), _PREVIEW)


def _age(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    units = ((86400, "d"), (3600, "h"), (60, "min"))
    size, unit = next(((size, unit) for size, unit in units if seconds >= 2 * size), (1, "s"))
    return f"{seconds // size:.0f} {unit}"


def _overview(source: Inspector) -> Group:
    stats = source.all_stats()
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
        for limit in limits_in_words(s.rate, s.max_in_flight).values():
            notes.append(output.text(f"{s.queue}: {limit}"))
        if s.limited_by:
            why = wait_in_words(s.limited_by, s.rate, s.max_in_flight)
            notes.append(output.text(f"{s.queue}: messages wait, as {why}", "yellow"))
        if s.parked:
            notes.append(output.text(f"{s.queue}: {count(s.parked)} kept, undeliverable", "yellow"))
        if s.last_error:
            notes.append(output.text(f"{s.queue}: last error: {last_error(s)}", "red"))
    shown = Group(output.table(("queue", "kind", *numbers), rows, numbers), *([""] if notes else []), *notes)
    return Group(shown, "", _subscribers(found)) if (found := source.topics()) else shown


def _subscribers(found: Mapping[str, Mapping[str, str | None]]) -> Table:
    rows = [(topic, len(each), cut(", ".join(each), _PREVIEW) or "-") for topic, each in found.items()]
    return output.table(("topic", "subscriptions", "queues"), rows, ["subscriptions"])


@click.command()
@opening.one_store_or_url
@options.as_json
def topics(source: Inspector, as_json: bool) -> None:
    """Show each topic's subscriptions and their selectors."""
    found = source.topics()
    if as_json:
        output.print_json(found)
    elif found:
        rows = [
            (topic, queue, selector or "-")
            for topic, subscriptions in found.items()
            for queue, selector in subscriptions.items() or [("-", None)]
        ]
        output.console().print(output.table(("topic", "queue", "selector"), rows, ()))
    else:
        say("There is no topic.", err=True)


@click.command()
@opening.one_store_or_url
@options.as_json
def schedules(source: Inspector, as_json: bool) -> None:
    """Show each schedule's queue, and its last and next tick.

    A tick is overdue while no running process declares the schedule, or its queue refuses the send.
    """
    found, now = source.schedules(), source.now()
    if as_json:
        output.print_json(found)
        return
    if not found:
        say("There is no schedule.", err=True)
        return
    rows = [(each.name, each.queue, _tick(each.last), _tick(each.next)) for each in found]
    output.console().print(output.table(("schedule", "queue", "last (UTC)", "next (UTC)"), rows, ()))
    for each in found:
        if each.next and (now - each.next).total_seconds() >= 1:
            say(f"{each.name}: overdue by {_age((now - each.next).total_seconds())}", colour="yellow")


def _tick(instant: datetime | None) -> str:
    return f"{instant:%Y-%m-%d %H:%M:%S}" if instant else "-"


@click.command()
@opening.one_store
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
@opening.one_store
@click.argument("queue", default=DMQ)
@options.filtered
@options.as_json
def dead(qm: QueueManager, queue: str, filters: Filters, as_json: bool) -> None:
    """Group dead messages by source, reason and cause.

    It also shows one message of the largest group with its traceback; choose another with the filters.
    QUEUE is a dead queue, DMQ by default.
    """
    source = Local(qm)
    if (kind := source.definition(queue).kind) != "dead":
        raise click.ClickException(f"{queue!r} is a {kind} queue: give a dead queue, or --source {queue}")
    if filters:
        causes = Counter(cause for _, cause in _causes(source, queue, filters))
        groups = [DeadGroup(number, *cause) for cause, number in causes.most_common()]
    else:
        groups = source.dead_groups(queue)
    example = _example(source, queue, filters, groups[0]) if groups else None
    total = sum(group.count for group in groups)
    if as_json:
        output.print_json({"queue": queue, "count": total, "groups": groups, "example": example})
        return
    say(f"{count(total)} in {queue}{' matching' if filters else ''}")
    if groups:
        _show_groups(groups)
    if example:
        _show(example)
        if example.dead and example.dead.error:
            for line in example.dead.error.traceback.splitlines():
                say(f"  {line}")


def _show_groups(groups: list[DeadGroup]) -> None:
    """A cause is never wrapped, so that it can be copied for --cause."""
    rows = [("count", "source", "reason", "cause")]
    rows += [(f"{group.count:,}", group.source, group.reason, group.cause) for group in groups[:_GROUPS]]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    say()
    for number, source, reason, cause in rows:
        say(f"{number:>{widths[0]}}  {source:{widths[1]}}  {reason:{widths[2]}}  {cause}")
    if len(groups) > _GROUPS:
        say(f"These are the largest {_GROUPS} of {len(groups):,} groups: --json lists all.")
    say()


def _causes(source: Inspector, queue: str, filters: Filters) -> Iterator[tuple[str, _Cause]]:
    """With each matching message's id. It reads no body."""
    query, after = Query(**cast(Any, filters)), None
    while True:
        page = source.page(queue, query, after, _PAGE)
        for entry in page.entries:
            if death := entry.message.dead:
                error_type = death.error.type if death.error else None
                yield entry.message.id, (death.source, death.reason, error_type, death.cause)
        if (after := page.next) is None:
            return


def _example(source: Local, queue: str, filters: Filters, group: DeadGroup) -> Message | None:
    wanted = group.source, group.reason, group.error_type, group.cause
    ids = (id for id, cause in _causes(source, queue, filters) if cause == wanted)
    return next(source.manager.browse(queue, ids=list(islice(ids, 1))), None)
