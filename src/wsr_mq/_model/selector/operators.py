"""What the operators mean, as closures over their operands. None is NULL, and the truth value unknown."""

import operator
from collections.abc import Callable
from typing import Any

from wsr_mq._model.clock import from_datetime
from wsr_mq._model.message import Message

Evaluate = Callable[[Message], Any]

_HEADERS: dict[str, Evaluate] = {
    "JMSMessageID": lambda message: message.id or None,
    "JMSTimestamp": lambda message: message.timestamp and from_datetime(message.timestamp) // 1000,
    "JMSCorrelationID": lambda message: message.correlation_id,
    "JMSType": lambda message: message.type,
    "JMSPriority": lambda message: message.priority,
    "JMSDeliveryMode": lambda message: "PERSISTENT" if message.persistent else "NON_PERSISTENT",
    "JMSXDeliveryCount": lambda message: message.delivery_count,
    "JMSXGroupID": lambda message: message.properties.get("JMSXGroupID", message.group),
}
EQUALITIES = {"=": operator.eq, "<>": operator.ne}
COMPARISONS = {**EQUALITIES, "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def _is_number(value: object) -> bool:
    return isinstance(value, (int, float)) and not isinstance(value, bool)


def _divide(left: float, right: float) -> float | None:
    if right == 0:
        return None
    if isinstance(left, float) or isinstance(right, float):
        return left / right
    quotient = abs(left) // abs(right)
    return quotient if (left < 0) == (right < 0) else -quotient


_ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": _divide,
}


def constant(value: object) -> Evaluate:
    return lambda message: value


def lookup(name: str) -> Evaluate:
    return _HEADERS.get(name) or (lambda message: message.properties.get(name))


def arithmetic(first: Evaluate, steps: list[tuple[str, Evaluate]]) -> Evaluate:
    """Works from left to right. Integers wrap round as Java's longs do, so no chain makes them grow."""

    def evaluate(message: Message) -> Any:
        total = first(message)
        for symbol, operand in steps:
            value = operand(message)
            if not (_is_number(total) and _is_number(value)):
                return None
            total = _ARITHMETIC[symbol](total, value)
            if isinstance(total, int):
                total = (total + 2**63) % 2**64 - 2**63
        return total

    return evaluate


def comparison(symbol: str, left: Evaluate, right: Evaluate) -> Evaluate:
    """Unlike types compare false, even under <>, and only numbers have an order."""
    compare = COMPARISONS[symbol]
    unordered = (str, bool) if symbol in EQUALITIES else ()

    def evaluate(message: Message) -> Any:
        a, b = left(message), right(message)
        if a is None or b is None:
            return None
        if _is_number(a) and _is_number(b):
            promote = isinstance(a, float) or isinstance(b, float)
            return compare(float(a), float(b)) if promote else compare(a, b)
        for kind in unordered:
            if isinstance(a, kind) and isinstance(b, kind):
                return compare(a, b)
        return False

    return evaluate


def junction(word: str, operands: list[Evaluate]) -> Evaluate:
    """AND or OR. An operand that is not a boolean counts as unknown."""
    decisive, neutral = word == "OR", word == "AND"

    def evaluate(message: Message) -> bool | None:
        result: bool | None = neutral
        for operand in operands:
            value: object = operand(message)
            if value is decisive:
                return decisive
            if value is not neutral:
                result = None
        return result

    return evaluate


def negation(operand: Evaluate, times: int = 1) -> Evaluate:
    flip = times % 2 == 1
    return lambda message: value != flip if isinstance(value := operand(message), bool) else None


def is_null(operand: Evaluate) -> Evaluate:
    return lambda message: operand(message) is None


def string_test(operand: Evaluate, test: Callable[[str], bool]) -> Evaluate:
    """IN and LIKE, which are false of anything but a string."""
    return lambda message: (
        None if (value := operand(message)) is None else isinstance(value, str) and test(value)
    )


# LIKE without backtracking.
#
# The `%` signs cut a pattern into pieces of fixed length. The first and last are anchored, and taking each of
# the others at its leftmost place is never wrong, so a value is read once.


class _Piece:
    """A run of characters, in which None stands for `_`."""

    def __init__(self, characters: list[str | None]) -> None:
        self.length = len(characters)
        self._literal = "".join(filter(None, characters))
        self._places: dict[str | None, int] = {}  # a bit for each index at which the character stands
        if None in characters:
            for index, character in enumerate(characters):
                self._places[character] = self._places.get(character, 0) | 1 << index

    def find(self, value: str, start: int, stop: int) -> int:
        """The index at which the piece first lies within value[start:stop], or -1."""
        if not self._places:
            return value.find(self._literal, start, stop)
        # Shift-and: bit i is set while the piece's first i + 1 characters match the latest ones read.
        places, anything, whole, alive = self._places, self._places[None], 1 << (self.length - 1), 0
        for index in range(start, stop):
            alive = (alive << 1 | 1) & (places.get(value[index], 0) | anything)
            if alive >= whole:
                return index + 1 - self.length
        return -1


def compile_like(pattern: str, escape: str | None) -> Callable[[str], bool]:
    """Raises ValueError if the pattern ends with an escape character that escapes nothing."""
    runs: list[list[str | None]] = [[]]
    characters = iter(pattern)
    for character in characters:
        if character == escape:
            if (escaped := next(characters, None)) is None:
                raise ValueError("the pattern ends with its escape character")
            runs[-1].append(escaped)
        elif character == "%":
            runs.append([])
        else:
            runs[-1].append(None if character == "_" else character)

    head, *middle = map(_Piece, runs)
    if not middle:
        return lambda value: len(value) == head.length and head.find(value, 0, head.length) == 0
    tail = middle.pop()

    def matches(value: str) -> bool:
        start, stop = head.length, len(value) - tail.length
        if start > stop or head.find(value, 0, start) < 0 or tail.find(value, stop, len(value)) < 0:
            return False
        for piece in middle:
            if (found := piece.find(value, start, stop)) < 0:
                return False
            start = found + piece.length
        return True

    return matches
