"""A stored body as text to read or to edit, and an edit as a body again."""

from __future__ import annotations

import json
import re
from typing import Any

import attrs

from wsr_mq._inspection import BodyStart
from wsr_mq._model import exact_json
from wsr_mq._model.codec import BYTES, JSON, TEXT, decode_body, encode_body
from wsr_mq._model.errors import MessageFormatError

EDITABLE = 256 * 2**10  # bytes
_SHOWN = 16_000  # characters
_DUMPED = 1024  # bytes
_LINE_END = re.compile("\r\n?|\n")  # a browser sends each as CR LF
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
    stored: str = decode_body(TEXT, body.data)
    try:
        text = json.dumps(exact_json.parse(stored), ensure_ascii=False, indent=2)
    except MessageFormatError:  # another program wrote it, and laying it out would change it
        text = stored
    if len(text) > EDITABLE:
        text = stored
    return text.encode(errors="backslashreplace").decode()  # which is how JSON spells a lone surrogate


def editable(body: BodyStart) -> str:
    """Refuses what would not come back from a browser as it was."""
    if body.format == BYTES:
        raise MessageFormatError("The body is binary, and editing it as text would damage it.")
    text = _whole(body)
    if re.search("[\0\ud800-\udfff]", text):
        raise MessageFormatError("The body has characters that a browser would replace.")
    if len(set(_LINE_END.findall(text))) > 1:
        raise MessageFormatError("The body mixes kinds of line ends, which a browser would make alike.")
    return text


def edited(body: BodyStart, edit: str, may_be_any_text: bool) -> Any:
    if body.format != TEXT:
        return parsed(edit)
    old = editable(body)
    if not may_be_any_text:
        exact_json.check_still_json(old, _LINE_END.sub("\n", edit))
    line_end = _LINE_END.search(old)
    return _LINE_END.sub(line_end[0] if line_end else "\n", edit)


def parsed(text: str) -> Any:
    return exact_json.parse(_LINE_END.sub("\n", text))
