"""What passes between a sender and its peer, and the ranges in which a peer remembers what it has stored.

It knows neither end, nor whether a network lies between them.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from operator import itemgetter
from typing import Literal, Protocol

import attrs

from wsr_mq._model.codec import Header

# The year 5000. With instants below it, even a lifetime that a redrive renews ends within datetime's range.
HORIZON = 95_617_584_000 * 10**6


@attrs.frozen
class Parcel:
    """One message on its way. (stream, number) is the same at every attempt, and unique to it."""

    sender: str
    manager: str
    queue: str
    stream: str
    number: int
    id: str
    trace_id: str
    sent_at: int
    expires: int  # or 0
    header: Header = attrs.field(hash=False)
    format: int
    body: bytes = attrs.field(repr=False)
    ttl: int = 0  # its lifetime after a redrive. If 0, that is as long as from `sent_at` to `expires`.


@attrs.frozen
class Receipt:
    """A duplicate is "accepted" too. "refused" may pass, "rejected" never will."""

    stream: str
    number: int
    outcome: Literal["accepted", "refused", "rejected"] = "accepted"
    error_type: str = ""
    error: str = ""


class Peer(Protocol):
    def accept(self, batch: Sequence[Parcel], /) -> Sequence[Receipt]:
        """Stores the parcels durably before it answers. One without a receipt counts as failed."""


# Sets of whole numbers, kept as sorted ranges that include both ends and never touch.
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
    index = bisect_left(ranges, number, key=itemgetter(1))  # of the first that does not end below it
    if index == len(ranges):
        return False
    low, _ = ranges[index]
    return low <= number
