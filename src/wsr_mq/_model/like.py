"""A selector's LIKE, without backtracking.

The `%` signs cut a pattern into pieces of fixed length. The first and last are anchored, and taking each of
the others at its leftmost place is never wrong.

Reading the value once for each term would still cost seconds, for thousands of terms on a long value. So
a value is indexed once for all of them. The index gives the places of a character as the bits of an integer,
and a piece is found by shifting and intersecting those. Each character of a selector thus costs a few
operations on an integer, however the characters are divided among terms.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable

_SHORT = 1000  # characters of a value that `str.find` reads about as fast as the index answers


class _Index:
    """Where the characters of a value stand. Bit i is for value[i].

    Places are kept for each byte of a code point and not for each character, so there are some 500 at most.
    """

    def __init__(self, value: str) -> None:
        backwards = value[::-1].encode("utf-32-le", "surrogatepass")  # as int() reads the highest bit first
        self._planes = [backwards[plane::4] for plane in range(3)]
        self._places: dict[tuple[int, int], int] = {}  # by plane and byte
        self._is_ascii = value.isascii()

    def places(self, character: str) -> int:
        code = ord(character)
        if self._is_ascii:
            return self._of_byte(0, code) if code < 128 else 0
        return self._of_byte(0, code & 255) & self._of_byte(1, code >> 8 & 255) & self._of_byte(2, code >> 16)

    def _of_byte(self, plane: int, byte: int) -> int:
        if (plane, byte) not in self._places:
            to_digits = b"0" * byte + b"1" + b"0" * (255 - byte)
            self._places[plane, byte] = int(self._planes[plane].translate(to_digits), 2)
        return self._places[plane, byte]


_index_of = functools.lru_cache(16)(_Index)


class _Piece:
    """A run of characters, in which None stands for `_`."""

    __slots__ = ("_literals", "_plain", "length")

    def __init__(self, characters: list[str | None]) -> None:
        self.length = len(characters)
        text = "".join(character or "_" for character in characters)
        self._plain = None if None in characters else text
        shape = "".join("_" if character is None else "x" for character in characters)
        self._literals = [(run.start(), text[run.start() : run.end()]) for run in re.finditer("x+", shape)]

    def is_at(self, value: str, start: int) -> bool:
        """The value must be long enough."""
        return all(value.startswith(literal, start + offset) for offset, literal in self._literals)

    def find(self, value: str, start: int, stop: int) -> int:
        """The index at which the piece first lies within value[start:stop], or -1."""
        if self._plain is not None and (len(value) <= _SHORT or self.length <= 1):
            return value.find(self._plain, start, stop)
        candidates = stop - start - self.length + 1
        if candidates <= 0:
            return -1
        index = _index_of(value)
        alive = (1 << candidates) - 1  # bit i is set while the piece may begin at start + i
        for offset, literal in self._literals:
            for shift, character in enumerate(literal, start + offset):
                alive &= index.places(character) >> shift
                if not alive:
                    return -1
        lowest_bit = alive & -alive
        return start + lowest_bit.bit_length() - 1


def compile_like(pattern: str, escape: str | None) -> Callable[[str], bool]:
    """Raises ValueError if the pattern ends with an escape character that escapes nothing."""
    runs: list[list[str | None]] = [[]]
    characters = iter(pattern)
    for character in characters:
        if character == escape:
            escaped = next(characters, None)
            if escaped is None:
                raise ValueError("the pattern ends with its escape character")
            runs[-1].append(escaped)
        elif character == "%":
            runs.append([])
        else:
            runs[-1].append(None if character == "_" else character)

    head, *middle = map(_Piece, runs)

    def matches_whole(value: str) -> bool:
        return len(value) == head.length and head.is_at(value, 0)

    if not middle:  # the pattern has no %
        return matches_whole
    tail = middle.pop()

    def matches(value: str) -> bool:
        start, stop = head.length, len(value) - tail.length
        if start > stop or not head.is_at(value, 0) or not tail.is_at(value, stop):
            return False
        for piece in middle:
            found = piece.find(value, start, stop)
            if found < 0:
                return False
            start = found + piece.length
        return True

    return matches
