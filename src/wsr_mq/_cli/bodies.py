"""Reads a body from an argument, a file or standard input."""

from __future__ import annotations

from typing import Any, BinaryIO, Literal

import click

from wsr_mq._model import exact_json
from wsr_mq._model.codec import MAX_BODY
from wsr_mq._model.exact_json import JsonFault
from wsr_mq._model.text import quoted

Kind = Literal["text", "json", "bytes"]

as_json = click.option("--json", "as_json", is_flag=True, help="Parse the body, and send it as a JSON value.")
as_bytes = click.option("--bytes", "as_bytes", is_flag=True, help="Send the body as bytes, unchanged.")
encoding = click.option(
    "--encoding", default="utf-8-sig", help="Of the file or standard input.  [default: UTF-8]"
)


def kind_of(body: Any) -> Kind:
    return "bytes" if isinstance(body, bytes) else "text" if isinstance(body, str) else "json"


def chosen(flags: dict[Kind, bool]) -> Kind | None:
    kinds = [kind for kind, given in flags.items() if given]
    if len(kinds) > 1:
        raise click.UsageError(f"give --{kinds[0]} or --{kinds[1]}, not both")
    return kinds[0] if kinds else None


def read(file: BinaryIO) -> bytes:
    data = file.read(MAX_BODY + 1)
    if len(data) > MAX_BODY:
        raise click.ClickException("the body is over the limit of 64 MiB: send a reference to it instead")
    return data


def converted(data: bytes, kind: Kind, encoding: str) -> Any:
    if kind == "bytes":
        return data
    try:
        text = data.decode(encoding)
    except LookupError:
        raise click.UsageError(f"{quoted(encoding)} is not a text encoding: try utf-16 or cp932") from None
    except UnicodeError as error:
        raise click.ClickException(
            f"the body cannot be read as text ({error}): name its --encoding, or send it as --bytes"
        ) from None
    return parsed(text, "the body") if kind == "json" else text


def parsed(text: str, what: str) -> Any:
    try:
        return exact_json.parse(text)
    except JsonFault as fault:
        raise _refusal(what, fault, "mend it, or send it as text") from None


def check_still_json(old: Any, new: Any) -> None:
    if isinstance(old, str) and isinstance(new, str):
        try:
            exact_json.check_still_json(old, new)
        except JsonFault as fault:
            raise _refusal("the body", fault, "the old text held JSON, so mend it, or pass --text") from None


def _refusal(what: str, fault: JsonFault, remedy: str) -> click.ClickException:
    return click.ClickException(f"{what} {fault}: {remedy}")
