"""Sets of whole numbers, kept as sorted ranges that include both ends and never touch."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Sequence

Range = tuple[int, int]


def merged(ranges: Iterable[Range]) -> list[Range]:
    result: list[Range] = []
    for low, high in sorted(ranges):
        if result and low <= result[-1][1] + 1:
            result[-1] = result[-1][0], max(high, result[-1][1])
        else:
            result.append((low, high))
    return result


def contains(ranges: Sequence[Range], number: int) -> bool:
    at = bisect_left(ranges, number, key=lambda found: found[1])
    return at < len(ranges) and ranges[at][0] <= number
