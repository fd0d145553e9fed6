"""A stored body as text to read or to edit, and an edit as a body again."""

from __future__ import annotations

import json
import re
from typing import Any

import attrs

from wsr_mq._inspection import BodyStart
from wsr_mq._model.codec import BYTES, JSON, TEXT, decode_body, encode_body
from wsr_mq._model.errors import MessageFormatError

EDITABLE = 256 * 2**10  # bytes
_SHOWN = 16_000  # characters
_DUMPED = 1024  # bytes
_KINDS = {TEXT: "text", JSON: "JSON"}


@attrs.frozen
class Shown:
    kind: str
    text: str
    is_whole: bool


def shown(body: BodyStart) -> Shown:
    if body.format not in _KINDS:
        return Shown("bytes", _dump(body.data[:_DUMPED]), body.size <= _DUMPED)
    try:
        text = _whole(body)
    except MessageFormatError:
        text = body.data.decode(errors="replace")
    return Shown(_KINDS[body.format], text[:_SHOWN], len(text) <= _SHOWN and len(body.data) == body.size)


def shown_value(value: Any) -> Shown:
    format, data = encode_body(value)
    return shown(BodyStart(format, data[:EDITABLE], len(data)))


def _dump(data: bytes) -> str:
    rows = ((at, data[at : at + 16]) for at in range(0, len(data), 16))
    return "\n".join(
        f"{at:04x}  {row.hex(' '):47}  {re.sub(rb'[^ -~]', b'.', row).decode()}" for at, row in rows
    )


def _whole(body: BodyStart) -> str:
    if body.size > EDITABLE:
        raise MessageFormatError(
            f"The body has {body.size:,} bytes, and the console edits up to {EDITABLE:,}."
        )
    value = decode_body(body.format, body.data)
    if body.format == TEXT:
        return str(value)
    text = json.dumps(value, ensure_ascii=False, indent=2)
    if len(text) > EDITABLE:
        text = decode_body(TEXT, body.data)
    return text.encode(errors="backslashreplace").decode()  # which is how JSON spells a lone surrogate


def editable(body: BodyStart) -> str:
    """Refuses what would not come back from a browser as it was."""
    if body.format == BYTES:
        raise MessageFormatError("The body is binary, and editing it as text would damage it.")
    text = _whole(body)
    if re.search("[\0\ud800-\udfff]", text):
        raise MessageFormatError("The body has characters that a browser would replace.")
    if len(set(re.findall("\r\n?|\n", text))) > 1:
        raise MessageFormatError("The body mixes kinds of line ends, which a browser would make alike.")
    return text


def edited(body: BodyStart, edit: str) -> Any:
    if body.format == TEXT:  # a browser sends each line end as CR LF
        line_end = re.search("\r\n?|\n", editable(body))
        return re.sub("\r\n?|\n", line_end[0] if line_end else "\n", edit)
    return parsed(edit)


def parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise MessageFormatError(f"That is not JSON: {error}.") from None
