"""Accepting a transfer. A message and the memory of its number, which never ages, commit together."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Literal

import attrs

from wsr_mq._ledger import topics
from wsr_mq._ledger.change import Change, place_of, unknown_queue
from wsr_mq._ledger.send import Draft, open_for_sending, open_subscribers, places_for
from wsr_mq._model.codec import TRACE_CONTEXT, check_size, make_header, trace_context
from wsr_mq._model.errors import InvalidDestinationError, MessageFormatError, QueueFullError, QueuePausedError
from wsr_mq._model.events import ACCEPTED
from wsr_mq._model.queue import MAX_NAME, check_name
from wsr_mq._model.transfer import HORIZON, Parcel, Receipt, contains, merged
from wsr_mq._store.rows import Row, new_row

Published = dict[tuple[str, int], Draft]  # by (stream, number)

_MAX_NUMBER = 2**63 - 1  # the number after the last must fit a BIGINT too


def accept(
    change: Change,
    manager: str,
    batch: Sequence[Parcel],
    allowed: Collection[str] | None,
    published: Published,
) -> list[Receipt]:
    """A queue outside `allowed` counts as missing. `published` outlasts a repeated write."""
    sound, rejections = [], {}
    for parcel in batch:
        try:
            sound.append(_checked(parcel))
        except MessageFormatError as error:
            rejections[parcel.stream, parcel.number] = _failure(parcel, "rejected", error)
    batch = [parcel for parcel in sound if (parcel.stream, parcel.number) not in rejections]
    numbers: dict[str, list[int]] = {}
    for parcel in batch:
        numbers.setdefault(parcel.stream, []).append(parcel.number)
    places = []
    for parcel in batch if change.tx.many_writers else ():
        if (queue := change.find_queue(parcel.queue)) and queue.kind == "topic":
            places += places_for(change, _publication(parcel, published))
        elif queue:
            places.append((queue.name, place_of(queue, parcel.header)[1]))
    change.lock(places, [f"stream {stream}" for stream in numbers])
    known = {
        stream: change.tx.ranges(stream, min(some) - 1, max(some) + 1) for stream, some in numbers.items()
    }
    new: dict[str, set[int]] = {stream: set() for stream in numbers}
    receipts = []
    for parcel in batch:
        stream, number = parcel.stream, parcel.number
        try:
            # A duplicate comes first: refusing one would tell the sender that it never arrived.
            if number not in new[stream] and not contains(known[stream], number):
                _store(change, manager, parcel, allowed, published)
                new[stream].add(number)
            receipts.append(Receipt(stream, number))
        except (InvalidDestinationError, QueueFullError, QueuePausedError) as error:
            receipts.append(_failure(parcel, "refused", error))
    if not any(new.values()) and any(receipt.outcome == "accepted" for receipt in receipts):
        change.tx.touch()  # the commit that stored these duplicates may not have reached the disk
    for stream, ranges in known.items():
        grown = merged([*ranges, *((number, number) for number in new[stream])])
        change.tx.replace_ranges(stream, set(ranges), set(grown))
    return [*receipts, *rejections.values()]


def _failure(parcel: Parcel, outcome: Literal["refused", "rejected"], error: Exception) -> Receipt:
    return Receipt(parcel.stream, parcel.number, outcome, type(error).__name__, str(error))


def _checked(parcel: Parcel) -> Parcel:
    """The parcel as it is stored. Raises MessageFormatError for one that no manager could ever take."""
    for name in (parcel.sender, parcel.queue, parcel.stream, parcel.id, parcel.trace_id):
        if not (0 < len(name) <= MAX_NAME and name.isprintable()):
            check_name(name, "a name or id", MessageFormatError)
    if not 0 <= parcel.number < _MAX_NUMBER:
        raise MessageFormatError(f"the sequence number is {parcel.number}: give one below 2**63 - 1")
    if not (0 <= parcel.sent_at < HORIZON and 0 <= parcel.expires < HORIZON):
        raise MessageFormatError("the message's times are not from 1970 to 4999: check the sender's clock")
    check_size(len(parcel.body))
    given = dict(parcel.header)
    context = trace_context(given.pop(TRACE_CONTEXT, None))  # bad telemetry must not cost a message
    header = make_header(given)
    if context:
        header[TRACE_CONTEXT] = context
    return parcel if header == parcel.header else attrs.evolve(parcel, header=header)


def _store(
    change: Change, manager: str, parcel: Parcel, allowed: Collection[str] | None, published: Published
) -> None:
    if parcel.manager != manager:
        raise InvalidDestinationError(
            f"the peer is the manager {manager!r}, not {parcel.manager!r}: correct the call to connect()"
        )
    if allowed is not None and parcel.queue not in allowed:
        raise unknown_queue(parcel.queue)
    queue = open_for_sending(change, parcel.queue)
    if queue.kind == "topic":
        draft = _publication(parcel, published)
        topics.publish(change, draft, open_subscribers(change, draft), {"sender": parcel.sender})
    else:
        change.add(queue, _row(parcel), parcel.header, parcel.body, ACCEPTED, {"sender": parcel.sender})


def _row(parcel: Parcel) -> Row:
    trace_id = "" if parcel.trace_id == parcel.id else parcel.trace_id
    row = new_row(parcel.queue, parcel.id, trace_id, parcel.sent_at, parcel.header, parcel.format)
    row.expires, row.ttl = parcel.expires, max(0, parcel.expires and parcel.expires - parcel.sent_at)
    return row


def _publication(parcel: Parcel, published: Published) -> Draft:
    if (key := (parcel.stream, parcel.number)) not in published:
        published[key] = Draft(_row(parcel), parcel.header, parcel.body, "", False, parcel.sender)
    return published[key]
