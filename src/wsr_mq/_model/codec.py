"""Bodies and headers to and from their stored form.

It knows the limits of a message, and nothing of queues or stores. The invariant: what a receiver gets equals
what was sent, except that a tuple becomes a list. Anything else is refused at the send, with its place named.

`json` alone would not keep that. It turns the key 1 into "1" and a subclass into its base, and writes NaN.
It would also spend minutes on a small list that holds one part many times over. So `_measure` walks a body
first. It checks each type exactly, and stops as soon as the size is sure to pass the limit.
"""

from __future__ import annotations

import contextlib
import json
import math
import re
from collections.abc import Callable, Mapping
from typing import Any

from wsr_mq._model.errors import ApplicationError, MessageFormatError
from wsr_mq._model.json_check import WINDOW, check_json, windows
from wsr_mq._model.message import DEFAULT_PRIORITY
from wsr_mq._model.queue import MAX_NAME, check_name
from wsr_mq._model.selector import is_identifier
from wsr_mq._model.text import by_type, cut, printable, quoted, text_of, type_name

TEXT, BYTES, JSON = 0, 1, 2

MAX_BODY = 64 * 2**20
_MAX_NESTING = 100
_SURE_TO_FIT = MAX_BODY // 8  # no value is stored in over eight times the size that a quick look gives it
_MAX_PROPERTIES = 256
_MAX_HEADER = 64 * 2**10  # for all the properties together, and for each other header

# A message's headers and properties, keyed like Message's fields, without those that have their default.
Header = dict[str, Any]
HEADERS = ("properties", "priority", "correlation_id", "reply_to", "type", "group", "persistent")
# The one other key of a header: the sender's W3C traceparent and tracestate, which only the library sets.
TRACE_CONTEXT = "trace_context"
_HEADER_TYPES: dict[str, type] = {
    **dict.fromkeys(HEADERS, str),
    "properties": dict,
    "priority": int,
    "persistent": bool,
    TRACE_CONTEXT: object,
}
_JSON_MARK = re.compile(rb'\\.|["\[\]{}]')  # an escape, a quote or a bracket
_TRACE_FIELD = re.compile(r"[\t -~]{1,8192}")

_to_json = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":")).encode
dumps = json.JSONEncoder(separators=(",", ":")).encode


def encode_body(body: object) -> tuple[int, bytes]:
    """The body's format and bytes."""
    if type(body) is bytes:
        format, data = BYTES, body
    elif type(body) is str:
        if len(body) > _SURE_TO_FIT:
            check_size(_stored_size(body, str))  # before a copy is made
        format, data = TEXT, body.encode("utf-8", "surrogatepass")
    else:
        try:
            if _measure(body, _MAX_NESTING, {}, False) > _SURE_TO_FIT:
                check_size(_measure(body, _MAX_NESTING, {}, True))
        except _Unfit as unfit:
            raise MessageFormatError(printable(f"{unfit.path()} {unfit}")) from None
        try:
            format, data = JSON, _to_json(body).encode("utf-8", "surrogatepass")
        except ValueError as error:  # an integer with more digits than Python will convert
            raise MessageFormatError(f"the body is not JSON ({error}): send the value as text") from None
    check_size(len(data))
    return format, data


def _stored_size(text: str, escape: Callable[[str], str]) -> int:
    """Its bytes once escaped, counted without a whole copy. Raises as soon as they pass the limit."""
    size = 0
    for start in range(0, len(text), WINDOW):
        size += len(_utf8(escape(text[start : start + WINDOW])))
        check_size(size)
    return size


def _json_escape(text: str) -> str:
    return _to_json(text)[1:-1]


def check_encoded(format: int, data: bytes) -> None:
    """Holds a body that another program encoded to the rules of a send. Its size is checked apart."""
    if format not in (TEXT, BYTES, JSON):
        raise MessageFormatError(f"the body's format is {quoted(format)}: send text, bytes or JSON")
    try:
        if format == JSON:
            check_json(data, _MAX_NESTING)
        elif format == TEXT and not data.isascii():
            for _ in windows(data):
                pass
    except ValueError:  # its text could quote the body
        raise MessageFormatError(
            f"the body is not what its format says: give UTF-8 text, or JSON of up to {_MAX_NESTING} levels "
            "with finite numbers"
        ) from None


def decode_body(format: int, data: bytes) -> Any:
    if format == BYTES:
        return data
    try:
        text = str(data, "utf-8", "surrogatepass")
        return text if format == TEXT else json.loads(text)
    except (ValueError, RecursionError) as error:
        if isinstance(error, RecursionError) and not _nests_too_deep(data):
            raise  # the reader was short of stack, and the body may be sound
        raise MessageFormatError(
            f"the stored body cannot be decoded ({type(error).__name__}): read its bytes from the dead queue",
            error_code="undecodable",
        ) from None


def _nests_too_deep(data: bytes) -> bool:
    """Whether JSON text is nested more deeply than a send allows. It needs no stack to tell."""
    depth, in_string = 0, False
    for match in _JSON_MARK.finditer(data):
        mark = match[0]
        if mark == b'"':
            in_string = not in_string
        elif not in_string:
            depth += 1 if mark in b"[{" else -1
            if depth > _MAX_NESTING:
                return True
    return False


def _utf8(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def _too_large(what: str) -> MessageFormatError:
    return MessageFormatError(
        f"{what}: send less, or store the data elsewhere and send a reference", error_code="too_large"
    )


def check_size(size: int) -> None:
    if size > MAX_BODY:
        raise _too_large("the body is over the limit of 64 MiB")


class _Unfit(Exception):
    """A part that JSON cannot carry. Its path is gathered on the way out, so a good body pays nothing."""

    def __init__(self, complaint: str) -> None:
        super().__init__(complaint)
        self._steps: list[str] = []  # innermost first

    def inside(self, container: Any, item: object) -> None:
        """Adds the key or index at which `container` holds `item` to the path."""
        pairs = container.items() if type(container) is dict else enumerate(container)
        step = next((step for step, other in pairs if other is item), ...)  # a thread may have removed it
        self._steps.append(f"[{cut(quoted(step), 60)}]")

    def path(self) -> str:
        return cut("body" + "".join(reversed(self._steps)), 240)


def _measure(value: Any, levels: int, seen: dict[tuple[int, int], int], closely: bool) -> int:
    """Checks a JSON value and returns a lower bound of its size. `seen` keeps shared parts cheap.

    `closely` takes longer, and also counts escapes, wide characters and the digits of floats.
    """
    kind = type(value)
    if kind is str:
        return (_stored_size(value, _json_escape) if closely else len(value)) + 2
    if closely and kind is float:
        return len(repr(value))
    if kind is int:
        return int.bit_length(value) // 4 + 1
    if kind is bool or value is None or (kind is float and math.isfinite(value)):
        return 3
    if kind not in (dict, list, tuple):
        what = value if kind is float else f"a value of type {cut(type_name(value), 60)}"
        raise _Unfit(
            f"is {what}, which would not come back as it is: "
            "send str, bytes, or JSON (dict, list, str, finite number, bool, None)"
        )
    if levels == 0:
        raise _too_large(f"the body's nesting is over the limit of {_MAX_NESTING} levels, or it holds itself")
    known_size = seen.get((id(value), levels))
    if known_size:
        return known_size
    size = 1
    items = value
    if kind is dict:
        items = value.values()
        for key in value:
            if type(key) is not str:
                raise _Unfit(f"has a key {by_type(key)}: JSON keys must be str")
            size += (_stored_size(key, _json_escape) if closely else len(key)) + 3
    try:
        for item in items:
            size += _measure(item, levels - 1, seen, closely) + 1
            if size > MAX_BODY:
                break
    except _Unfit as unfit:
        unfit.inside(value, item)
        raise
    check_size(size)
    if size > 256:  # smaller parts cost more to remember than to walk again
        seen[id(value), levels] = size
    return size


def make_header(fields: Mapping[str, Any]) -> Header:
    """Checks and copies a send's options, or a peer's headers. A None stands for the default."""
    header: Header = {}
    for name, value in fields.items():
        if value is None:
            continue
        if name == "properties":
            properties = _properties(value)
            if properties:
                header[name] = properties
        elif name == "priority":
            if type(value) is not int or not 0 <= value <= 9:
                raise MessageFormatError(f"priority is {quoted(value)}: give a whole number from 0 to 9")
            if value != DEFAULT_PRIORITY:
                header[name] = value
        elif name == "persistent":
            if type(value) is not bool:
                raise MessageFormatError(f"persistent is {quoted(value)}: give True or False")
            if not value:
                header[name] = value
        elif name == "reply_to":
            header[name] = check_name(value, name, MessageFormatError)
        elif name in ("correlation_id", "type", "group"):
            header[name] = check_text(value, name)
        else:
            raise MessageFormatError(
                f"{quoted(name)} is not an option of a send: use properties, priority, ttl, delay, at, "
                "correlation_id, reply_to, type, group, dedup_key, collapse_key or persistent"
            )
    return header


def load_header(text: str) -> Header | None:
    """Reads a stored header. Returns None if it has not the shape of one."""
    if not text:
        return {}
    try:
        header = json.loads(text)
    except (ValueError, TypeError, RecursionError):
        return None
    if not isinstance(header, dict):
        return None
    for name, value in header.items():
        if name not in _HEADER_TYPES or not isinstance(value, _HEADER_TYPES[name]):
            return None
    return header


def trace_context(value: object) -> dict[str, str] | None:
    """What is fit to pass on of a trace context. Parsing the fields is left to OpenTelemetry."""
    if not isinstance(value, dict):
        return None
    fields = {}
    for name in ("traceparent", "tracestate"):
        text = value.get(name)
        if isinstance(text, str) and _TRACE_FIELD.fullmatch(text):
            fields[name] = text
    return fields if "traceparent" in fields else None


def check_text(value: str, name: str) -> str:
    if not isinstance(value, str):
        raise MessageFormatError(f"{name} is {by_type(value)}: give a str")
    if len(value) > _MAX_HEADER or len(_utf8(value)) > _MAX_HEADER:
        raise _too_large(f"{name} is over the limit of 64 KiB")
    return value


def _properties(properties: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(properties, Mapping):
        raise MessageFormatError(f"properties is {by_type(properties)}: give a dict")
    if len(properties) > _MAX_PROPERTIES:
        raise _too_large(f"the message has more than the limit of {_MAX_PROPERTIES} properties")
    size = 0
    for name, value in properties.items():
        if not isinstance(name, str) or len(name) > MAX_NAME or not is_identifier(name):
            raise MessageFormatError(
                f"the property name {quoted(name)} is not a selector identifier: use up to {MAX_NAME} "
                "letters, digits, _ and $, with no digit first and no reserved word"
            )
        kind = type(value)
        if kind is str:
            size += len(_utf8(value[: _MAX_HEADER + 1]))
        elif kind is bool or kind is float or (kind is int and -(2**63) <= value < 2**63):
            size += 8
        else:
            raise MessageFormatError(
                f"the property {name!r} is {by_type(value)}: give a plain str, bool, 64-bit int or float"
            )
        size += len(_utf8(name))
    if size > _MAX_HEADER:
        raise _too_large("the properties are over the limit of 64 KiB")
    return dict(properties)


def fault_body(error: ApplicationError) -> dict[str, Any]:
    """A fault must always fit into a message, so what JSON cannot carry goes as text."""
    fields = {"code": error.code, "message": text_of(error), "actor": error.actor, "detail": error.detail}
    return {name: _carried(value) for name, value in fields.items()}


def _carried(value: object) -> object:
    with contextlib.suppress(MessageFormatError):
        if len(encode_body([value])[1]) <= 2**20:
            return value
    return cut(text_of(value), 2**16)
