"""run: hosts an application's managers."""

from __future__ import annotations

import os
import pkgutil
import sys
import traceback
from collections.abc import Sequence
from typing import TypeVar

import click

from wsr_mq._cli import options
from wsr_mq._cli.output import say
from wsr_mq._manager import QueueManager, run_together
from wsr_mq._model.message import error_info

T = TypeVar("T")


@click.command()
@click.argument("targets", metavar="MODULE:MANAGER...", nargs=-1, required=True)
@click.option(
    "--grace",
    type=float,
    callback=options.seconds,
    metavar="SECONDS",
    help="After the signal, wait at most this long. Messages still being handled go back uncounted.",
)
@click.pass_context
def run(context: click.Context, targets: Sequence[str], grace: float | None) -> None:
    """Run an application's listeners and transfers.

    MANAGER is a QueueManager in MODULE, or a function that returns one. The module is also looked for in
    the current folder. SIGINT or SIGTERM stops it, once running handlers have finished.
    """
    managers = [context.with_resource(load(target, QueueManager, "MANAGER", "qm")) for target in targets]
    say(f"Running {', '.join(manager.name for manager in managers)}. Stop with Ctrl-C.", err=True)
    run_together(managers, grace, then_exit=True)


def load(target: str, kind: type[T], word: str, example: str) -> T:
    """The object that MODULE:NAME names, or that it returns. `word` and `example` are for the error."""
    sys.path.insert(0, os.getcwd())
    module, _, name = target.partition(":")
    if not all(part.isidentifier() for part in f"{module}.{name}".split(".")):
        raise click.UsageError(
            f"{target!r} is not MODULE:{word}: for `{example}` in shop/app.py, give shop.app:{example}"
        )
    try:
        found = pkgutil.resolve_name(target)
        found = found() if callable(found) else found
    except Exception as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.name in ("<module>", name)]
        place = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
        raise click.ClickException(f"{target} cannot be loaded: {error_info(error)}{place}") from error
    if not isinstance(found, kind):
        raise click.ClickException(f"{target} is of type {type(found).__name__}: name a {kind.__name__}")
    return found
