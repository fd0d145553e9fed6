"""The `wsr-mq` command. Results go to standard output; logs, progress and errors to standard error."""

from __future__ import annotations

import errno
import io
import os
import sys

import click

from wsr_mq._cli import (
    altering,
    changing,
    console,
    copying,
    demo,
    health,
    instances,
    looking,
    run,
    send,
    tracing,
)
from wsr_mq._cli.output import log_to_stderr
from wsr_mq._model.errors import JMSException
from wsr_mq._model.text import printable, without_passwords


@click.group(
    commands=[
        demo.demo,
        run.run,
        console.console,
        looking.queues,
        looking.topics,
        looking.schedules,
        health.workers,
        health.health,
        instances.instances,
        instances.instance,
        instances.check,
        looking.browse,
        looking.dead,
        send.send,
        changing.redrive,
        changing.purge,
        altering.options,
        altering.alter,
        changing.pause,
        changing.resume,
        changing.backup,
        copying.copy,
        copying.compact,
        tracing.trace,
        tracing.diagnose,
    ],
    invoke_without_command=True,
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="wsr_mq")
@click.pass_context
def command(context: click.Context) -> None:
    """Look into a queue manager's store and mend it, also while the application runs.

    To see what it can tell you, start with: wsr-mq demo
    """
    if context.invoked_subcommand is None:
        click.echo(context.get_help())


def main() -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    log_to_stderr()
    try:
        return command.main(prog_name="wsr-mq", standalone_mode=False) or 0  # click handles broken pipes
    except click.UsageError as error:
        hint = f" (see {error.ctx.command_path} --help)" if error.ctx else ""
        return _fail(error.format_message() + hint, 2)
    except (click.ClickException, JMSException, OSError) as error:
        if _is_broken_pipe_on_windows(error):
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # for the flush at exit
            return 1
        return _fail(str(error), 1)
    except click.Abort:
        return _fail("interrupted", 130)


def _is_broken_pipe_on_windows(error: Exception) -> bool:
    """There it is EINVAL, which click does not know. A bad path is EINVAL too, but names its file."""
    return (
        os.name == "nt"
        and isinstance(error, OSError)
        and (error.errno, error.filename) == (errno.EINVAL, None)
    )


def _fail(text: str, status: int) -> int:
    # Any argument may be quoted in an error, and a store's URL may be given in the wrong place.
    click.echo("wsr-mq: " + without_passwords(printable(text)), err=True)
    return status
