"""Reads JSON that a person wrote. It gives the value as it was typed, or refuses with the place of the fault.

`json` alone would keep only the last value of a repeated key, round a long number, and take NaN.
"""

from __future__ import annotations

import json
import re
import unicodedata
from decimal import Decimal, InvalidOperation
from typing import Any

from wsr_mq._model.errors import MessageFormatError
from wsr_mq._model.text import cut, printable

_TOKEN = re.compile(
    r'(?P<string>"[^"\\]*(?:\\.[^"\\]*)*")(?P<colon>\s*:)?|(?P<number>-?(?:[0-9][-+.eE0-9]*|Infinity)|NaN)|[{}]'
)
_JSON_START = re.compile(r'[\s\[]*\{\s*"')
_AROUND = 36  # characters of an excerpt on each side of the fault


class JsonFault(MessageFormatError):
    """Its text lacks a subject, as in "is not JSON: ...", and ends with the line and the column."""

    position = 0
    excerpt = ""


def parse(text: str) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_object, parse_float=_float, parse_constant=_float)
    except json.JSONDecodeError as error:
        raise _fault(text, error.pos, f"is not JSON: {error.msg.removesuffix(' at')}") from None
    except RecursionError:
        raise _fault(text, 0, "is JSON that is nested too deeply") from None
    except ValueError:  # the hooks are not told where they are
        raise _first_inexact(text) from None


def check_still_json(old: str, new: str) -> None:
    """For a body that is text. If it held JSON, a slip in the new text must not replace it unnoticed."""
    if _JSON_START.match(old) or (old.lstrip().startswith(("[", "{")) and not _syntax_error(old)):
        error = _syntax_error(new)
        if error:
            raise _fault(new, error.pos, f"is not JSON: {error.msg.removesuffix(' at')}")


def _syntax_error(text: str) -> json.JSONDecodeError | None:
    try:
        json.loads(text, parse_int=str)
    except json.JSONDecodeError as error:
        return error
    except RecursionError:
        return json.JSONDecodeError("Nested too deeply", text, 0)
    return None


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    value = dict(pairs)
    if len(value) < len(pairs):
        raise ValueError("a key is repeated")
    return value


def _float(text: str) -> float:
    value = float(text)
    try:
        typed = Decimal(text)
    except InvalidOperation:
        raise ValueError("the exponent is out of range") from None
    if not typed.is_finite() or typed != Decimal(repr(value)):
        raise ValueError("the number would change")
    return value


def _first_inexact(text: str) -> JsonFault:
    objects: list[set[str]] = []  # the keys so far of each open one
    for token in _TOKEN.finditer(text):
        if token[0] == "{":
            objects.append(set())
        elif token[0] == "}":
            objects.pop()
        elif token["colon"]:
            key = json.loads(token["string"])
            if key in objects[-1]:
                return _fault(text, token.start(), f"repeats the key {printable(cut(token['string'], 60))}")
            objects[-1].add(key)
        elif token["number"] and not _is_exact(token[0]):
            problem = f"has the number {cut(token[0], 60)}, which cannot be stored exactly without quotes"
            return _fault(text, token.start(), problem)
    return _fault(text, 0, "is not JSON")


def _is_exact(number: str) -> bool:
    read = int if number.lstrip("-").isdecimal() else _float
    try:
        read(number)
    except ValueError:
        return False
    return True


def _fault(text: str, position: int, problem: str) -> JsonFault:
    start = text.rfind("\n", 0, position) + 1
    line = text.count("\n", 0, start) + 1
    fault = JsonFault(f"{problem}, at line {line} column {position - start + 1}")
    fault.position = position

    before = printable(text[max(start, position - _AROUND) : position])
    after = printable(text[position : position + _AROUND].partition("\n")[0].rstrip("\r"))
    width = sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in before)
    rows = [f"{line:5} | {before}{after}", f"{'':5} | {' ' * width}^"]
    if start:  # a missing comma belongs to the line before
        previous = text[text.rfind("\n", 0, start - 1) + 1 : start].rstrip()
        rows.insert(0, f"{line - 1:5} | {printable(cut(previous, 2 * _AROUND))}")
    fault.excerpt = "\n".join(rows)
    return fault
