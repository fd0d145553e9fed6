"""copy and compact."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Callable, Iterator

import click
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn

from wsr_mq import _copying
from wsr_mq._cli import opening, output
from wsr_mq._cli.output import count, say

_LINE_GAP = 2  # seconds between lines of progress, where there is no terminal for a bar


@contextlib.contextmanager
def _showing_progress() -> Iterator[Callable[[int, int], None]]:
    console = output.console(stderr=True)
    next_line = time.monotonic() + _LINE_GAP

    def print_line(done: int, total: int) -> None:
        nonlocal next_line
        if time.monotonic() >= next_line:
            say(f"Copying: {done:,} of {total:,} rows", err=True)
            next_line = time.monotonic() + _LINE_GAP

    if not console.is_terminal:
        yield print_line
        return
    with Progress(
        BarColumn(), TaskProgressColumn(), TimeRemainingColumn(), console=console, transient=True
    ) as bar:
        task = bar.add_task("", total=None)

        def move_bar(done: int, total: int) -> None:
            bar.update(task, completed=done, total=total)

        yield move_bar


@click.command()
@click.argument("source")
@click.argument("target")
@opening.manager_option
def copy(source: str, target: str, manager: str | None) -> None:
    """Copy a stopped manager to another store.

    Each store is a SQLite file or a PostgreSQL URL. TARGET gets all of the manager or none of it, and SOURCE
    stays as it is.
    """
    opening.check_store(source)
    opening.check_store(target)
    with opening.naming_the_option(manager), _showing_progress() as progress:
        copied = _copying.copy_manager(source, target, manager, progress)
    say(
        f"Copied the manager {copied.manager}: {count(copied.messages)}, "
        f"{count(copied.instances, 'process instance')} and {count(copied.events, 'event')}."
    )
    say("Run only one of the two from now on, or their messages are handled twice.")


def _size(store: str) -> int:
    path = os.path.realpath(store)
    size = 0
    for file in (path, f"{path}-wal"):
        with contextlib.suppress(OSError):
            size += os.path.getsize(file)
    return size


@click.command()
@click.argument("store")
def compact(store: str) -> None:
    """Give a SQLite file's free space back.

    The application may run, but its writes wait meanwhile, and fail after 10 seconds.
    """
    opening.check_store(store)
    before = _size(store)
    _copying.compact(store)
    say(f"Compacted the store from {before:,} to {_size(store):,} bytes.")
