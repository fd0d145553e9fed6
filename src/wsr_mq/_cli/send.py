"""send."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from datetime import datetime
from typing import Any, BinaryIO

import click

from wsr_mq import QueueManager
from wsr_mq._cli import bodies, opening
from wsr_mq._cli.output import say
from wsr_mq._model.text import quoted


def _instant(context: click.Context, parameter: click.Parameter, text: str | None) -> datetime | None:
    if text is None:
        return None
    try:
        instant = datetime.fromisoformat(text.replace("Z", "+00:00"))  # Python 3.10 does not read Z
    except ValueError:
        raise click.BadParameter(f"{quoted(text)} is no instant: write it as 2030-01-31T09:00Z") from None
    if instant.tzinfo is None:
        raise click.BadParameter("it has no time zone: end it with Z, or an offset such as +09:00")
    return instant


@click.command()
@opening.one_store
@click.argument("queue", metavar="QUEUE_OR_TOPIC")
@click.argument("body", required=False)
@click.option("--file", "-f", type=click.File("rb"), help="Read the body from this file.")
@bodies.as_json
@bodies.as_bytes
@bodies.encoding
@click.option("--property", "-p", "texts", metavar="NAME=TEXT", multiple=True, help="A string property.")
@click.option(
    "--json-property",
    "-P",
    "values",
    metavar="NAME=JSON",
    multiple=True,
    help="A number or boolean property.",
)
@click.option("--priority", type=int, help="From 0 to 9, which goes first.  [default: 4]")
@click.option("--ttl", type=float, metavar="SECONDS", help="Expire after this long.")
@click.option("--delay", type=float, metavar="SECONDS", help="Deliver no sooner than this.")
@click.option("--at", callback=_instant, metavar="INSTANT", help="Or than this, as 2030-01-31T09:00+09:00.")
@click.option("--correlation-id")
@click.option("--reply-to", metavar="QUEUE")
@click.option("--type")
@click.option("--group", help="Messages of one group go out one at a time.")
@click.option("--dedup-key", help="A second send with this key stores nothing.")
@click.option("--collapse-key", help="Replace a waiting message that has this key.")
def send(
    qm: QueueManager,
    queue: str,
    body: str | None,
    file: BinaryIO | None,
    as_json: bool,
    as_bytes: bool,
    encoding: str,
    texts: Sequence[str],
    values: Sequence[str],
    **headers: Any,
) -> None:
    """Send a message to a queue or a topic, and print its id.

    The body is BODY, the file, or standard input if there is neither or BODY is "-". It is sent as text
    unless you pass --json or --bytes.
    """
    kind = bodies.chosen({"json": as_json, "bytes": as_bytes}) or "text"
    if file and body is not None:
        raise click.UsageError("give BODY or --file, not both")
    properties = dict(map(_pair, texts))
    properties |= {name: bodies.parsed(value, f"the property {name!r}") for name, value in map(_pair, values)}
    if body in (None, "-"):
        if not file and (not sys.stdin or (body is None and sys.stdin.isatty())):
            raise click.UsageError("there is no body: give BODY or --file, or pipe it in")
        data = bodies.read(file or sys.stdin.buffer)
    else:
        data, encoding = str(body).encode(errors="surrogateescape"), "utf-8"
    content = bodies.converted(data, kind, encoding)
    given = {name: value for name, value in headers.items() if value is not None}
    say(qm.send(queue, content, properties=properties, **given))


def _pair(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise click.UsageError(f"the property {quoted(text)} has no value: write NAME=VALUE")
    return name, value
