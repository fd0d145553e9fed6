"""redrive, purge, pause, resume and backup."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO, get_args

import click
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

from wsr_mq import QueueManager, Rate, _copying, _inspection
from wsr_mq._cli import bodies, opening, options, output
from wsr_mq._cli.output import count, say
from wsr_mq._inspection import Filters, Local
from wsr_mq._model.flow import rate_in_words
from wsr_mq._model.queue import DMQ, Side

_STEP = 500  # messages that a purge deletes between two moves of the progress bar

_side = click.option("--side", type=click.Choice(get_args(Side)), default="both", show_default=True)


def _with_progress(steps: Iterable[int], total: int) -> int:
    console, done = output.console(stderr=True), 0
    if not console.is_terminal:
        return sum(steps)
    columns = BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    with Progress(*columns, console=console, transient=True) as progress:
        task = progress.add_task("", total=total)
        for step in steps:
            done += step
            progress.update(task, completed=done)
    return done


def _explain_none(qm: QueueManager, queue: str, filters: Filters) -> None:
    """For a command that has found no message to take. That is no error, as a script may run it twice."""
    if next(qm.browse(queue, **filters), None):
        say(f"What matches in {queue} is being handled: `wsr-mq workers` shows by whom.", err=True)
    elif filters:
        command = "dead" if Local(qm).definition(queue).kind == "dead" else "browse"
        hint = f"`wsr-mq {command}` shows what it holds"
        if "ids" in filters:
            hint += ", and `wsr-mq diagnose` finds an id"
        say(f"Nothing in {queue} matches the filters: {hint}.", err=True)


def _new_body(
    qm: QueueManager, queue: str, filters: Filters, data: bytes, kind: bodies.Kind | None, encoding: str
) -> tuple[str, Any]:
    """With the id of the one message that it is for."""
    ids = list(islice(Local(qm).free_ids(queue, filters), 2))
    old = next(qm.browse(queue, ids=ids), None)
    if len(ids) > 1 or old is None:
        raise click.ClickException(
            f"--file is for exactly one message, and {'several match' if old else 'none matches'}: "
            "name it with --id"
        )
    body = bodies.converted(data, kind or bodies.kind_of(old.body), encoding)
    if not kind:
        bodies.check_still_json(old.body, body)
    return old.id, body


@click.command()
@opening.one_store
@click.argument("queue", default=DMQ)
@options.filtered
@click.option("--limit", type=click.IntRange(0), metavar="N", help="Move at most this many.")
@click.option(
    "--rate", callback=options.rate, metavar=options.RATE, help="Make them due at so many a second."
)
@click.option("--priority", type=click.IntRange(0, 9), help="Give them this priority. 9 goes first.")
@options.dry_run
@click.option("--file", "-f", type=click.File("rb"), help="A new body, for exactly one message.")
@click.option("--text", "as_text", is_flag=True, help="Send the body as text.")
@bodies.as_json
@bodies.as_bytes
@bodies.encoding
def redrive(
    qm: QueueManager,
    queue: str,
    filters: Filters,
    limit: int | None,
    rate: Rate | None,
    priority: int | None,
    dry_run: bool,
    file: BinaryIO | None,
    as_text: bool,
    as_json: bool,
    as_bytes: bool,
    encoding: str,
) -> None:
    """Return dead messages to their queues.

    QUEUE is a dead queue, DMQ by default. A new body is of the old one's kind, unless you pass --text,
    --json or --bytes.
    """
    kind = bodies.chosen({"text": as_text, "json": as_json, "bytes": as_bytes})
    steps: Iterable[int]
    if file:
        id, body = _new_body(qm, queue, filters, bodies.read(file), kind, encoding)
        total = 1
        steps = [
            qm.redrive(queue, ids=[id], body=body, limit=limit, dry_run=dry_run, rate=rate, priority=priority)
        ]
    elif kind:
        raise click.UsageError(f"--{kind} is about a new body: give it with --file")
    else:
        total = sum(1 for _ in Local(qm).free_ids(queue, filters))
        steps = Local(qm).redrive_in_steps(queue, filters, limit, dry_run, rate, priority)
    has_found_none = total == 0
    total = total if limit is None else min(total, limit)
    moved = _with_progress(steps, total)
    pace = f", due at {rate_in_words(rate)}" if rate and moved else ""
    say(f"{'Would redrive' if dry_run else 'Redrove'} {count(moved)} from {queue}{pace}.")
    if moved < total:
        say(f"Left dead, because the source queue is full or gone: {count(total - moved)}.")
    if has_found_none:
        _explain_none(qm, queue, filters)


@click.command()
@opening.one_store
@click.argument("queue")
@options.filtered
@options.dry_run
@click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
def purge(qm: QueueManager, queue: str, filters: Filters, dry_run: bool, yes: bool) -> None:
    """Delete messages, except those being handled."""
    if (
        "selector" in filters and not str(filters["selector"]).strip()
    ):  # most likely a shell variable that is not set
        raise click.UsageError("--selector is empty: give a condition, or leave it out to purge all")
    if dry_run:
        total = sum(1 for _ in Local(qm).free_ids(queue, filters))
        say(f"Would purge {count(total)} from {queue}.")
        if not total:
            _explain_none(qm, queue, filters)
        return
    # By id, so that what the application sends while the question waits is not deleted unseen.
    ids = list(Local(qm).free_ids(queue, filters))
    if ids and not yes:
        say(f"Delete {count(len(ids))} from {queue} for good? [y/N]", err=True)
        if not sys.stdin or sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise click.ClickException("nothing was purged: answer y, or pass --yes")
    steps = (qm.purge(queue, ids=ids[start : start + _STEP]) for start in range(0, len(ids), _STEP))
    say(f"Purged {count(_with_progress(steps, len(ids)))} from {queue}.")
    if not ids:
        _explain_none(qm, queue, filters)


def _say_paused(qm: QueueManager, queue: str) -> None:
    side = qm.stats(queue).paused_side
    say(f"{queue} is paused ({side})." if side else f"{queue} is not paused.")


@click.command()
@opening.one_store
@click.argument("queue")
@_side
def pause(qm: QueueManager, queue: str, side: Side) -> None:
    """Stop a queue's sends, its receives, or both."""
    qm.pause(queue, side)
    _say_paused(qm, queue)


@click.command()
@opening.one_store
@click.argument("queue")
@_side
def resume(qm: QueueManager, queue: str, side: Side) -> None:
    """Undo a pause."""
    qm.resume(queue, side)
    _say_paused(qm, queue)


@click.command()
@click.argument("store")
@click.argument("copy")
@click.option("--force", is_flag=True, help="Replace COPY if it exists.")
def backup(store: str, copy: str, force: bool) -> None:
    """Make a consistent copy of a live SQLite store."""
    if ("://" in store and not opening.is_url(store)) or "://" in copy:
        raise click.ClickException("backup copies a SQLite file to a file: for PostgreSQL, use pg_dump")
    opening.check_store(store)
    name = _copying.only_manager(store)
    _inspection.backup(Path(store), Path(copy), replace=force)
    say(f"Copied the manager {name} to {copy}.")
