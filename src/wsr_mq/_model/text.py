"""Users' text, made fit to be stored, indexed or shown."""

from __future__ import annotations

import hashlib
import re
import zlib
from datetime import date, timedelta
from numbers import Number
from pathlib import PurePath
from types import FunctionType, NoneType

from wsr_mq._model.errors import Guard, JMSException
from wsr_mq._model.server_errors import summary

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_PASSWORD = re.compile(r"(:/+[^:/@]*:).*(?=@)|(password=)[^&\s]*", re.IGNORECASE)
_SHOWN_TYPES = (str, Number, NoneType, date, timedelta, PurePath, FunctionType, type)


def _exact(text: str) -> str:
    """A copy without the methods of a subclass."""
    return str.__str__(text)


def type_name(value: object) -> str:
    """The name of its class, whatever a metaclass says."""
    return _exact(vars(type)["__name__"].__get__(type(value)))


def text_of(value: object) -> str:
    with Guard():
        text = _exact(str(value))
        return _without_bound_values(value, text) if isinstance(value, BaseException) else text
    return f"<a {type_name(value)} whose __str__ failed>"


def _without_bound_values(error: BaseException, text: str) -> str:
    """The text may be PostgreSQL's own, or repeat that of its cause, as Django's errors do."""
    with Guard():
        own = summary(error)
        if own:
            return own
        cause = error.__cause__ or error.__context__
        of_cause = summary(cause) if cause else None
        if of_cause and not isinstance(error, JMSException):
            return text.replace(str(cause), of_cause)
    return text


def cut(text: str, limit: int) -> str:
    """Keeps the two ends of a long text, and spells out what UTF-8 or a database would refuse."""
    if len(text) > limit:
        half = (limit - 5) // 2
        text = f"{text[:half]} ... {text[-half:]}"
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\x00")


def printable(text: str) -> str:
    """One line that cannot move a terminal's cursor or forge a log line."""
    return _CONTROL.sub(spell_out, text)


def spell_out(match: re.Match[str]) -> str:
    """For `re.sub`: the matched character as a Python escape."""
    return ascii(match[0])[1:-1]


def without_passwords(text: str) -> str:
    """Hides whatever may be the password of a URL in it."""
    return _PASSWORD.sub(r"\1\2***", text)


def by_type(value: object) -> str:
    """For an error's text, in place of a value that could be a body."""
    return "None" if value is None else f"of type {cut(type_name(value), 100)}"


def quoted(value: object) -> str:
    """A value as an error's text shows it. It may be a URL that was given in the wrong place.

    So may a body, which is why bytes, containers and users' objects are told by their type alone.
    """
    with Guard():
        if not isinstance(value, _SHOWN_TYPES):
            return f"<{cut(type_name(value), 100)}>"
        if isinstance(value, int) and value.bit_length() > 128:
            return "a huge integer"
        text = _exact(repr(value[:4000] if isinstance(value, str) else value))
        return cut(without_passwords(cut(text, 4100)), 240)
    return f"<a {type_name(value)} whose __repr__ failed>"


def index_key(text: str | None) -> str:
    """A short stand-in for any text that both databases can index. It is empty only for None."""
    if text is None:
        return ""
    if 0 < len(text) <= 255 and text.isprintable():
        return text
    return "\x01" + hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()


_CHECKSUM = ', "checksum": '


def with_checksum(text: str) -> str:
    """Adds a last key to the text of a JSON object that is not empty."""
    fields = text.removesuffix("}")
    return f"{fields}{_CHECKSUM}{zlib.crc32(fields.encode('utf-8', 'replace'))}}}"


def without_checksum(stored: str) -> str | None:
    """None if it is damaged, after which it may not even be text."""
    text = str(stored).rpartition(_CHECKSUM)[0] + "}"
    return text if with_checksum(text) == stored else None
