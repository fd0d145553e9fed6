"""Plain values and attrs classes to JSON, and back by their type hints. No I/O.

Only the hint says which class is built, so a peer can name none.
"""

from __future__ import annotations

import contextlib
import functools
import json
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import attrs

from wsr_mq._model.errors import JMSException

Reader = Callable[[Any], Any]


class Malformed(ValueError):
    """Its text never quotes the data, which could quote a token."""


def dumps(value: object) -> bytes:
    """Unescaped, because two lone surrogates that are escaped side by side come back as one character."""
    text = json.dumps(value, default=_plain, ensure_ascii=False, separators=(",", ":"))
    return text.encode(errors="surrogatepass")


def loads(data: bytes) -> Any:
    try:
        return json.loads(data.decode(errors="surrogatepass"))
    except (ValueError, RecursionError):
        raise Malformed("it is not JSON") from None


def _plain(value: Any) -> object:
    if attrs.has(type(value)):
        return {field.alias: getattr(value, field.name) for field in attrs.fields(type(value))}
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"a {type(value).__name__} cannot be sent")


@functools.cache
def reader(hint: Any) -> Reader:
    """The function that makes such a value of parsed JSON, or raises Malformed."""
    origin, arguments = get_origin(hint), get_args(hint)
    if hint in (Any, object):
        return lambda data: data
    if hint in (str, int, bool, NoneType):
        return lambda data: _exactly(data, hint)
    if hint is float:
        return lambda data: _exactly(data, float, int)
    if hint is datetime:
        return _instant
    if origin is Literal:
        return functools.partial(_choice, arguments)
    if origin in (Union, UnionType):
        return functools.partial(_either, [reader(it) for it in arguments])
    if origin is tuple and arguments[-1] is not ...:
        return functools.partial(_fixed, [reader(it) for it in arguments])
    if origin in (list, tuple, Sequence):
        item, build = reader(arguments[0]), tuple if origin is tuple else list
        return lambda data: build(map(item, _exactly(data, list)))
    if origin in (dict, Mapping) and arguments[0] is str:
        item = reader(arguments[1])
        return lambda data: {key: item(value) for key, value in _exactly(data, dict).items()}
    if attrs.has(hint):
        hints = get_type_hints(hint)
        return functools.partial(
            _record, hint, {it.alias: reader(hints[it.name]) for it in attrs.fields(hint)}
        )
    raise TypeError(f"{hint} has no form in JSON")


def _exactly(data: Any, *kinds: type) -> Any:
    if type(data) not in kinds:
        raise Malformed(f"{type(data).__name__} stands in place of {kinds[0].__name__}")
    return data


def _instant(data: Any) -> datetime:
    with contextlib.suppress(ValueError):
        if (instant := datetime.fromisoformat(_exactly(data, str))).tzinfo:
            return instant
    raise Malformed("an instant is not in ISO 8601 with an offset")


def _choice(choices: tuple[object, ...], data: Any) -> Any:
    if data not in choices:
        raise Malformed(f"a value is none of {list(choices)}")
    return data


def _either(readers: list[Reader], data: Any) -> Any:
    for read in readers[1:]:
        with contextlib.suppress(Malformed):
            return read(data)
    return readers[0](data)  # last, as its complaint says more than that of `| None`


def _fixed(readers: list[Reader], data: Any) -> tuple[Any, ...]:
    if len(_exactly(data, list)) != len(readers):
        raise Malformed(f"a list does not have {len(readers)} items")
    return tuple(read(item) for read, item in zip(readers, data, strict=True))


def _record(cls: type, readers: Mapping[str, Reader], data: Any) -> Any:
    """Unknown fields are skipped and missing ones take their defaults, so that a release can add some."""
    fields = {name: readers[name](value) for name, value in _exactly(data, dict).items() if name in readers}
    try:
        return cls(**fields)
    except (TypeError, ValueError, ArithmeticError, JMSException):
        raise Malformed(f"a field of {cls.__name__} is missing or out of range") from None
