"""Bodies and headers to and from their stored form.

It knows the limits of a message, and nothing of queues or stores. The invariant: what a receiver gets equals
what was sent, except that a tuple becomes a list. Anything else is refused at the send, with its place named.

`json` alone would not keep that. It turns the key 1 into "1" and a subclass into its base, and writes NaN.
It would also spend minutes on a small list that holds one part many times over. So `_measure` walks a body
first. It checks each type exactly, and stops as soon as the size is sure to pass the limit.

Only a body that fails that walk is searched for typed parts, so a plain one pays nothing for them. Each is
replaced by its JSON value, once that has been read back as an equal object.
"""

from __future__ import annotations

import contextlib
import json
import math
import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

import attrs

from wsr_mq._model import typed
from wsr_mq._model.access import BARRED, BarredName
from wsr_mq._model.errors import ApplicationError, ConfigurationError, MessageFormatError, MissingExtraError
from wsr_mq._model.json_check import WINDOW, check_json, windows
from wsr_mq._model.queue import MAX_NAME, check_name
from wsr_mq._model.selector import is_identifier
from wsr_mq._model.text import by_type, cut, printable, quoted, text_of, type_name

T = TypeVar("T")

TEXT, BYTES, JSON = 0, 1, 2

DEFAULT_PRIORITY = 4
MAX_BODY = 64 * 2**20
MAX_NESTING = 100
_SURE_TO_FIT = MAX_BODY // 8  # no value is stored in over eight times the size that a quick look gives it
_MAX_PROPERTIES = 256
_MAX_HEADER = 64 * 2**10  # for all the properties together, and for each other header

# A message's headers and properties, keyed like Message's fields, without those that have their default.
Header = dict[str, Any]
HEADERS = ("properties", "priority", "correlation_id", "reply_to", "type", "group", "persistent")
# Only the library sets the other keys: BARRED, and this one for the sender's W3C traceparent and tracestate.
TRACE_CONTEXT = "trace_context"
_HEADER_TYPES: dict[str, type] = {
    **dict.fromkeys(HEADERS, str),
    "properties": dict,
    "priority": int,
    "persistent": bool,
    TRACE_CONTEXT: object,
    BARRED: dict,
}
_JSON_MARK = re.compile(rb'\\.|["\[\]{}]')  # an escape, a quote or a bracket
_TRACE_FIELD = re.compile(r"[\t -~]{1,8192}")

_to_json = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":")).encode
dumps = json.JSONEncoder(separators=(",", ":")).encode


@attrs.frozen
class CheckedJson:
    """A body that came as JSON text, and has been held to the rules of a send in that form."""

    data: bytes = attrs.field(repr=False)


def encode_body(body: object) -> tuple[int, bytes]:
    """The body's format and bytes."""
    try:
        return _encode_plain(body)
    except _Unfit:
        pass
    try:
        return _encode_plain(_made_plain(body, MAX_NESTING, {}))
    except _Unfit as unfit:
        complaint = printable(f"{unfit.path()} {unfit}")
    raise MessageFormatError(complaint)


def _encode_plain(body: object) -> tuple[int, bytes]:
    if type(body) is bytes:
        format, data = BYTES, body
    elif type(body) is CheckedJson:
        format, data = JSON, body.data
    elif type(body) is str:
        if len(body) > _SURE_TO_FIT:
            check_size(_stored_size(body, str))  # before a copy is made
        format, data = TEXT, body.encode("utf-8", "surrogatepass")
    else:
        if _measure(body, MAX_NESTING, {}, False) > _SURE_TO_FIT:
            check_size(_measure(body, MAX_NESTING, {}, True))
        try:
            format, data = JSON, _to_json(body).encode("utf-8", "surrogatepass")
        except ValueError as error:  # an integer with more digits than Python will convert
            raise MessageFormatError(f"the body is not JSON ({error}): send the value as text") from None
    check_size(len(data))
    return format, data


def _made_plain(value: Any, levels: int, done: dict[int, Any]) -> Any:
    """A copy without typed parts. What is unfit in another way is left for `_measure` to refuse.

    `done` has the copies so far, so that a part which is shared stays so.
    """
    kind = type(value)
    if kind in (str, int, float, bool) or value is None:
        return value
    if id(value) in done:
        return done[id(value)]
    plain: Any
    if kind not in (dict, list, tuple):
        plain = _dumped(value) if typed.is_typed(value) else _plain_scalar(value)
    elif levels == 0:
        raise _too_deep()
    else:
        plain = []
        for item in value.values() if kind is dict else value:
            try:
                plain.append(_made_plain(item, levels - 1, done))
            except _Unfit as unfit:
                unfit.inside(value, item)
                raise
        if kind is dict:
            plain = dict(zip(map(_plain_scalar, value), plain, strict=True))
            if len(plain) != len(value):
                raise _Unfit("has two keys with the same text: give each its own")
    done[id(value)] = plain
    return plain


def _plain_scalar(value: Any) -> Any:
    """The str or int that an instance of a subclass equals. Anything else is returned as it is."""
    kind = type(value)
    plain: object
    if issubclass(kind, str):
        plain = str.__str__(value)
    elif issubclass(kind, int) and kind is not bool:
        plain = int.__int__(value)
    else:
        return value
    return plain if value == plain else value


def _dumped(value: object) -> Any:
    """The JSON value of a typed part."""
    remedy = (
        "give each field a value of just its declared type, with no secret or infinity, "
        "in a class that compares by value and whose __init__ takes each field and keeps it as given"
    )
    try:
        dumped = typed.dump(value)
        plain = decode_body(*_encode_plain(_made_plain(dumped, MAX_NESTING, {})))
        cls = getattr(value, "__orig_class__", type(value))  # as in Box[Decimal](...)
        if typed.is_same(typed.load(plain, cls), value):
            return plain
        why = "it reads back unequal"
    except (MissingExtraError, MessageFormatError):
        raise
    except _Unfit as unfit:
        why = f"{unfit.path().removeprefix('body')} is not JSON"
        remedy = (
            "give it JSON's types with finite numbers, or declare it as a Decimal, a time, a UUID or an "
            "enum, and give bytes as text, such as their base64"
        )
    except typed.Misfit as misfit:
        why = f"{misfit.path.removeprefix('.') or 'it'} {misfit.complaint}"
    except (ConfigurationError, NameError) as error:
        why = str(error)
    except Exception as error:  # its text could quote a value
        why = f"converting it raised {type_name(error)}"
    name = cut(type_name(value), 60)
    raise _Unfit(f"is a {name} that would not come back as it is ({cut(why, 400)}): {remedy}")


def body_as(body: object, cls: type[T]) -> T:
    """A body that has not been stored, as in a direct call of the hub, is read as if it had been."""
    typed.check_type(cls)
    plain = decode_body(*encode_body(body))
    try:
        return cast(T, typed.load(plain, cls))
    except typed.Misfit as misfit:
        complaint = printable(cut(str(misfit), 500))
    raise MessageFormatError(
        f"the body is no {getattr(cls, '__name__', cls)}, as {complaint}: mend the message, or the type",
        error_code="wrong_type",
    ) from None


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
            check_json(data, MAX_NESTING)
        elif format == TEXT and not data.isascii():
            for _ in windows(data):
                pass
    except ValueError:  # its text could quote the body
        raise MessageFormatError(
            f"the body is not what its format says: give UTF-8 text, or JSON of up to {MAX_NESTING} levels "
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
            if depth > MAX_NESTING:
                return True
    return False


def _utf8(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def _too_large(what: str) -> MessageFormatError:
    return MessageFormatError(
        f"{what}: send less, or store the data elsewhere and send a reference", error_code="too_large"
    )


def _too_deep() -> MessageFormatError:
    return _too_large(f"the body's nesting is over the limit of {MAX_NESTING} levels, or it holds itself")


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
        if kind is float:
            raise _Unfit(f"is {value}, which JSON cannot hold: give a finite number, None or text")
        if kind is bytes:
            raise _Unfit("is a value of type bytes, which JSON cannot hold: give text, such as its base64")
        raise _Unfit(
            f"is a value of type {cut(type_name(value), 60)}, which would not come back as it is: "
            "send str, bytes, or JSON (dict, list, str, finite number, bool, None), "
            "or put it in a dataclass, an attrs class or a pydantic model"
        )
    if levels == 0:
        raise _too_deep()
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
    checked = {}
    for name, value in properties.items():
        if not isinstance(name, str) or len(name) > MAX_NAME or not is_identifier(name):
            raise MessageFormatError(
                f"the property name {quoted(name)} is not a selector identifier: use up to {MAX_NAME} "
                "letters, digits, _ and $, with no digit first and no reserved word"
            )
        if type(value) not in (str, int, bool, float, BarredName):
            value = _plain_scalar(value)
        checked[name] = value
        kind = type(value)
        if kind is str or kind is BarredName:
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
    return checked


def fault_body(error: ApplicationError) -> dict[str, Any]:
    """A fault must always fit into a message, so what JSON cannot carry goes as text."""
    fields = {"code": error.code, "message": text_of(error), "actor": error.actor, "detail": error.detail}
    return {name: _carried(value) for name, value in fields.items()}


def _carried(value: object) -> object:
    with contextlib.suppress(MessageFormatError, MissingExtraError):
        if len(encode_body([value])[1]) <= 2**20:
            return value
    return cut(text_of(value), 2**16)
