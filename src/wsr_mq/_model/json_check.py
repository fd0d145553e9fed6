"""Checks JSON text of any length, in memory that does not grow with it.

`json.loads` would build the whole value, which can be thirty times the size of its text. So the text is read
a window at a time. First its strings are checked and emptied, which leaves a skeleton in which every comma
and bracket is structure. The skeleton is then cut at commas. Each piece is made a document of its own, by
opening and closing the containers that surround it, and `json` judges that.
"""

from __future__ import annotations

import codecs
import json
import math
import re
from collections.abc import Callable, Iterator

WINDOW = 64 * 2**10  # bytes

_ESCAPE = re.compile(r'\\(?:["\\/bfnrt]|u[0-9a-fA-F]{4})')
_LONGEST_ESCAPE = len(r"\u0000")
_CONTROL = re.compile("[\x00-\x1f]")
_SPACES = re.compile("[ \t\r\n]{2,}")
_BRACKET = re.compile(r"[\[\]{}]")
_MAX_RUN = 2**16  # characters of a skeleton without a comma, which only an absurd number could fill
_BEFORE_A_VALUE = {"[": "", "{": '"":'}
_CLOSING = {"[": "]", "{": "}"}


class TooDeepError(ValueError):
    """The text has more levels than it may."""


def _finite(text: str) -> None:
    if not math.isfinite(float(text)):
        raise ValueError("a number is not finite")


_parse = json.JSONDecoder(parse_float=_finite, parse_constant=_finite).decode


def windows(data: bytes) -> Iterator[str]:
    """The text, piece by piece. Raises ValueError unless it is UTF-8."""
    decoder = codecs.getincrementaldecoder("utf-8")("surrogatepass")
    for start in range(0, len(data), WINDOW):
        yield decoder.decode(data[start : start + WINDOW], final=start + WINDOW >= len(data))


def check_json(data: bytes, max_levels: int, parse: Callable[[str], object] = _parse) -> None:
    """Raises ValueError unless it is JSON of up to so many levels, with numbers that `parse` takes."""
    if len(data) <= WINDOW and data.count(b"[") + data.count(b"{") <= max_levels:
        parse(str(data, "utf-8", "surrogatepass"))
        return
    unread = ""
    for skeleton in _skeleton(data):
        piece, comma, rest = _SPACES.sub(" ", unread + skeleton).rpartition(",")
        if len(rest) > _MAX_RUN:
            raise ValueError("a number is too long")
        if not comma:
            unread = rest
            continue
        containers = _open_containers(piece, max_levels)
        if not containers:
            raise ValueError("a comma stands outside any container")
        # A 0 stands in for what follows the comma, and then for what came before it.
        closing = "".join(_CLOSING[bracket] for bracket in reversed(containers))
        parse(f"{piece},{_BEFORE_A_VALUE[containers[-1]]}0{closing}")
        opening = "".join(bracket + _BEFORE_A_VALUE[bracket] for bracket in containers)
        unread = f"{opening}0,{rest}"
    _open_containers(unread, max_levels)
    parse(unread)


def _skeleton(data: bytes) -> Iterator[str]:
    """The text with each string emptied, piece by piece."""
    in_string = False
    cut_escape = ""
    for window in windows(data):
        text = _ESCAPE.sub("x", cut_escape + window)  # outside a string, an x is as wrong as an escape
        text, backslash, rest = text.partition("\\")
        cut_escape = backslash + rest
        if len(cut_escape) >= _LONGEST_ESCAPE:
            raise ValueError("an escape is malformed")
        parts = text.split('"')
        inside, outside = parts[1::2], parts[::2]
        if in_string:
            inside, outside = outside, inside
        if _CONTROL.search("".join(inside)):
            raise ValueError("a string has a control character")
        if len(parts) % 2 == 0:
            in_string = not in_string
        if in_string:
            outside.append("")  # so that a string which began in this window is given now
        yield '""'.join(outside)
    if in_string or cut_escape:
        raise ValueError("a string is not closed")


def _open_containers(skeleton: str, max_levels: int) -> list[str]:
    """The opening brackets that are not closed, outermost first. Whether pairs match is left to `json`."""
    containers: list[str] = []
    for bracket in _BRACKET.findall(skeleton):
        if bracket in "[{":
            containers.append(bracket)
            if len(containers) > max_levels:
                raise TooDeepError("the nesting is too deep")
        elif containers:
            containers.pop()
    return containers
