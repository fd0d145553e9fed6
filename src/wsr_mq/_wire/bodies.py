"""A message's body as the content of a plain HTTP request or answer, and back.

It does no I/O. The invariant: a body holds just what the content said, or the content is refused with a
MessageFormatError. So no charset is guessed, no byte is replaced, no key is lost and no number is rounded.
Errors quote no value, as they reach logs.
"""

from __future__ import annotations

import codecs
import json
import re
from decimal import Decimal
from typing import Any, NoReturn

from wsr_mq._model import codec
from wsr_mq._model.errors import MessageFormatError
from wsr_mq._model.json_check import TooDeepError, check_json
from wsr_mq._model.text import cut, quoted
from wsr_mq._wire.mime import type_and_charset
from wsr_mq._wire.soap import SMALL, WireFault
from wsr_mq._wire.xml import BOMS, SHIFT_JIS, WINDOWS_31J

# Windows writes its own additions under the name of the standard that it extends.
_ALIASES = {
    **dict.fromkeys(SHIFT_JIS | WINDOWS_31J, "cp932"),
    **dict.fromkeys(("gb2312", "x-gbk"), "gbk"),
    **dict.fromkeys(("euc-kr", "ks_c_5601-1987", "windows-949"), "cp949"),
    "big5": "cp950",
    "windows-874": "cp874",
}
# Python decodes text with these too, but they would rewrite it.
_NOT_CHARSETS = ("unicode-escape", "raw-unicode-escape", "idna", "punycode", "charmap", "undefined")
_SURE_TO_FIT = 15  # a float keeps so many digits of any number that is written without an exponent
_MOST_DIGITS = 800  # no float has more
_QUOTE_OR_BRACE = re.compile('["{}]')
_COLON = re.compile("[ \t\r\n]*:")


def decode(content_type: str, data: bytes, *, only_to_send: bool = False) -> Any:
    """JSON gives its value, `text/*` a str, and any other type, or none, the bytes.

    A value can be thirty times the size of its JSON. So if it is long and `only_to_send`, it stays text.
    """
    try:
        media_type, charset = type_and_charset(content_type)
    except WireFault as fault:
        raise MessageFormatError(fault.text) from None
    if media_type == "application/json" or media_type.endswith("+json"):
        text = _decode_text(data, charset)
        if only_to_send and len(data) > SMALL:
            return _checked_json(text)
        return parse_json(text, "the body")
    if media_type.startswith("text/"):
        return _decode_text(data, charset)
    return data


def encode(body: object) -> tuple[str, bytes]:
    """The Content-Type and the content. It takes whatever a send takes, but for text that is not Unicode."""
    format, data = codec.encode_body(body)
    if format == codec.BYTES:
        return "application/octet-stream", data
    if format == codec.JSON:
        # UTF-8 cannot hold a lone surrogate, and Python's escape for one is also JSON's.
        return "application/json", data.decode("utf-8", "surrogatepass").encode("utf-8", "backslashreplace")
    return "text/plain; charset=utf-8", encode_text(data.decode("utf-8", "surrogatepass"), "utf-8")


def encode_text(text: str, charset: str) -> bytes:
    encoding = _python_encoding(charset)
    try:
        return text.encode(encoding)
    except UnicodeEncodeError as error:  # it holds all of the text, so it is not kept
        place = error.start
    raise MessageFormatError(f"character {place} of the body cannot be written in {encoding}: send bytes")


def _decode_text(data: bytes, charset: str | None) -> str:
    """A byte order mark outranks the charset, as in XML. With neither, it is UTF-8."""
    for bom, encoding in BOMS.items():
        if data.startswith(bom):
            return _decode_from(data, len(bom), encoding)
    encoding = _python_encoding(charset or "utf-8")
    if data and encoding in ("utf-16", "utf-32"):
        raise MessageFormatError(
            f"the body is {encoding} in an unknown byte order: begin it with a byte order mark, "
            f"or give charset={encoding}le or charset={encoding}be"
        )
    text = _decode_from(data, 0, encoding)
    return text.removeprefix("\ufeff")  # the mark of another charset, such as GB18030


def _decode_from(data: bytes, start: int, encoding: str) -> str:
    try:
        return data[start:].decode(encoding)
    except UnicodeDecodeError as error:  # it holds all of the bytes, so it is not kept
        place = start + error.start
    raise MessageFormatError(
        f"byte {place} of the body cannot be decoded as {encoding}: give its true charset in the "
        "Content-Type, or send it as application/octet-stream"
    )


def _python_encoding(charset: str) -> str:
    name = charset.strip().lower()
    try:
        encoding = codecs.lookup(_ALIASES.get(name, name)).name
        if encoding not in _NOT_CHARSETS:
            "".encode(encoding)  # raises for a codec that is not for text, such as zlib
            return encoding
    except (LookupError, ValueError):
        pass
    raise MessageFormatError(f"the charset {cut(quoted(charset), 60)} is unknown: use UTF-8")


def parse_json(text: str, what: str) -> Any:
    """Strict JSON, within the limits of a body. `what` names the text in errors."""
    try:
        value = json.loads(
            text, object_pairs_hook=_object, parse_float=_exact_float, parse_constant=_refuse_constant
        )
    except (_Refused, ValueError, RecursionError) as error:  # it may hold all of the text, so it is not kept
        refusal = _refusal(error, what, has_place=True)
    else:
        codec.encode_body(value)  # for its limit on nesting
        return value
    raise refusal


def _checked_json(text: str) -> codec.CheckedJson:
    """Refuses what `parse_json` does, but builds no value."""
    data = text.encode("utf-8", "surrogatepass")
    decoder = json.JSONDecoder(parse_float=_exact_float, parse_constant=_refuse_constant)
    try:
        check_json(data, codec.MAX_NESTING, decoder.decode)
        _check_keys(text)
    except (_Refused, ValueError) as error:
        refusal = _refusal(error, "the body", has_place=False)  # it was parsed in pieces
    else:
        return codec.CheckedJson(data)
    raise refusal


def _check_keys(text: str) -> None:
    """Looks for a repeated key in text that is known to be JSON."""
    read_value = json.JSONDecoder().raw_decode
    open_objects: list[set[str]] = []  # the keys of each so far
    mark = _QUOTE_OR_BRACE.search(text)
    while mark:
        end = mark.end()
        if mark[0] == "{":
            open_objects.append(set())
        elif mark[0] == "}":
            open_objects.pop()
        else:
            string, end = read_value(text, mark.start())
            if _COLON.match(text, end):
                if string in open_objects[-1]:
                    _refuse_repeated(string)
                open_objects[-1].add(string)
        mark = _QUOTE_OR_BRACE.search(text, end)


def _refusal(error: Exception, what: str, *, has_place: bool) -> MessageFormatError:
    if isinstance(error, TooDeepError | RecursionError):
        return MessageFormatError(
            f"{what} is nested too deeply: flatten it to {codec.MAX_NESTING} levels", error_code="too_large"
        )
    if isinstance(error, _Refused):
        complaint = str(error)
    elif isinstance(error, json.JSONDecodeError):
        complaint = f"is not JSON ({error if has_place else error.msg}): mend it"
    elif has_place:
        complaint = "has an integer with too many digits: write it as a string"
    else:
        complaint = f"cannot be read as JSON ({error}): mend it"
    return MessageFormatError(f"{what} {complaint}")


class _Refused(Exception):
    """Python would read this JSON, but not as it was written."""


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for key, value in pairs:
        if key in members:
            _refuse_repeated(key)
        members[key] = value
    return members


def _refuse_repeated(key: str) -> NoReturn:
    raise _Refused(f"repeats the key {cut(quoted(key), 60)} in one object: give each key once")


def _refuse_constant(name: str) -> NoReturn:
    raise _Refused(f"has {name}, which is not JSON: write null, or a string")


def _exact_float(text: str) -> float:
    number = float(text)
    is_short = len(text) <= _SURE_TO_FIT and "e" not in text.lower()
    if not (is_short or _keeps_every_digit(number, text)):
        raise _Refused("has a number that a 64-bit float would round: write it as a string")
    return number


def _keeps_every_digit(number: float, text: str) -> bool:
    """Programs print a float in its shortest form, or to so many digits: 0.1, or 0.10000000000000001."""
    digits = text.lower().partition("e")[0].replace(".", "").strip("-0")
    if not digits:
        return True
    if number == 0 or abs(number) == float("inf") or len(digits) > _MOST_DIGITS:
        return False
    return Decimal(text) in (Decimal(repr(number)), Decimal(f"{number:.{len(digits) - 1}e}"))
