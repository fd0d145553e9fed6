"""The receiving end of a transfer: stores a batch of parcels, and answers each with a receipt.

It knows parcels, and not how they came. A sender repeats a parcel until it has a receipt, always under one
(stream, number). So the numbers that have been stored are kept for each stream, and a repeat is answered
"accepted" without being stored. They are kept as ranges, because numbers have gaps and come out of order:
a high-water mark would drop a late message. They never age, because a redrive can come at any time.

A batch is stored in steps, one commit each, because a topic multiplies its rows and other writers wait. Room
may appear between two steps. So that none overtakes a refused parcel, later ones for its queue are refused.

The invariant: a message and the memory of its number commit together.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Literal

import attrs

from wsr_mq._ledger import passage, peers, topics
from wsr_mq._ledger.change import Change, place_of, unknown_queue
from wsr_mq._ledger.ledger import Ledger
from wsr_mq._ledger.send import Draft, open_for_sending, open_subscribers, places_for
from wsr_mq._model.access import BARRED, Access, reply_names
from wsr_mq._model.codec import TRACE_CONTEXT, check_encoded, check_size, dumps, make_header, trace_context
from wsr_mq._model.errors import InvalidDestinationError, MessageFormatError, QueueFullError, QueuePausedError
from wsr_mq._model.events import ACCEPTED, REPEATED
from wsr_mq._model.queue import MAX_NAME, check_name
from wsr_mq._model.transfer import HORIZON, Parcel, Range, Receipt, contains, merged
from wsr_mq._store.rows import Row, new_row

Published = dict[tuple[str, int], Draft]  # by (stream, number)

_MAX_NUMBER = 2**63 - 1  # the number after the last must fit a BIGINT too


# What one commit may write to topics. A publication's copies always share one, however many they are.
_STEP_ROWS = 1000
_STEP_BYTES = 16 * 2**20


@attrs.frozen
class _Step:
    """What one commit did."""

    receipts: list[Receipt]
    refusals: dict[tuple[str, str], Receipt]  # the first so far, by the (manager, queue) that it was for


def accept(
    ledger: Ledger, batch: Sequence[Parcel], access: Access | None, *, check_bodies: bool
) -> list[Receipt]:
    """With no `access`, it may write anywhere. Bodies need no check if the wire's reader has made it."""
    ledger.check_open()
    parcels, rejections = _check_all(batch, check_bodies)
    receipts: list[Receipt] = []
    refusals: dict[tuple[str, str], Receipt] = {}
    while len(receipts) < len(parcels):
        published: Published = {}  # it outlasts a repeated write
        work = partial(
            _accept_step,
            waiting=parcels[len(receipts) :],
            access=access,
            published=published,
            earlier=refusals,
        )
        step = ledger.write(work)
        receipts += step.receipts
        refusals = step.refusals
    return receipts + rejections


def _first_step(change: Change, parcels: Sequence[Parcel]) -> Sequence[Parcel]:
    """As many as one commit takes, and at least one. Each subscription is counted as if it matched."""
    rows = size = 0
    for count, parcel in enumerate(parcels):
        queue = change.find_queue(parcel.queue)
        if queue and queue.kind == "topic":
            copies = len(topics.selector_texts(change, queue.name))
            rows += copies
            size += copies * (len(parcel.body) + len(dumps(parcel.header)))
        else:
            rows += 1
        if count and (rows > _STEP_ROWS or size > _STEP_BYTES):
            return parcels[:count]
    return parcels


def _accept_step(
    change: Change,
    waiting: Sequence[Parcel],
    access: Access | None,
    published: Published,
    earlier: dict[tuple[str, str], Receipt],
) -> _Step:
    parcels = _first_step(change, waiting)
    if access:
        parcels = [_admitted(change, parcel, access) for parcel in parcels]
    numbers: dict[str, list[int]] = {}  # by stream
    for parcel in parcels:
        numbers.setdefault(parcel.stream, []).append(parcel.number)
    if change.tx.many_writers:
        _lock(change, parcels, published)

    known: dict[str, list[Range]] = {}
    new: dict[str, set[int]] = {}
    for stream, in_batch in numbers.items():
        # One more at each end finds the neighbouring ranges, with which new numbers may merge.
        known[stream] = change.tx.ranges(stream, min(in_batch) - 1, max(in_batch) + 1)
        new[stream] = set()

    receipts = []
    refusals = dict(earlier)
    for parcel in parcels:
        stream, number = parcel.stream, parcel.number
        destination = parcel.manager, parcel.queue
        # A duplicate comes first: refusing one would tell the sender that it never arrived.
        if number in new[stream] or contains(known[stream], number):
            receipts.append(Receipt(stream, number))
        elif destination in refusals:
            receipts.append(attrs.evolve(refusals[destination], stream=stream, number=number))
        else:
            try:
                _store(change, parcel, access, published)
                new[stream].add(number)
                receipts.append(Receipt(stream, number))
            except (InvalidDestinationError, QueueFullError, QueuePausedError) as error:
                refusals[destination] = _failure(parcel, "refused", error)
                receipts.append(refusals[destination])

    if not any(new.values()) and any(receipt.outcome == "accepted" for receipt in receipts):
        change.tx.touch()  # the commit that stored these duplicates may not have reached the disk
    for stream, ranges in known.items():
        singles = [(number, number) for number in new[stream]]
        change.tx.replace_ranges(stream, set(ranges), set(merged(ranges + singles)))
    return _Step(receipts, refusals)


def _admitted(change: Change, parcel: Parcel, access: Access) -> Parcel:
    header = peers.admitted(change, parcel.header, access, parcel.sender)
    return parcel if header == parcel.header else attrs.evolve(parcel, header=header)


def _check_all(batch: Sequence[Parcel], check_bodies: bool) -> tuple[list[Parcel], list[Receipt]]:
    """The sound parcels, and a rejection for each other. A number that comes twice gets one verdict."""
    checked = []
    rejections = {}
    for parcel in batch:
        try:
            checked.append(_checked(parcel))
            if check_bodies:
                check_encoded(parcel.format, parcel.body)
        except MessageFormatError as error:
            rejections[parcel.stream, parcel.number] = _failure(parcel, "rejected", error)
    sound = [parcel for parcel in checked if (parcel.stream, parcel.number) not in rejections]
    return sound, list(rejections.values())


def _lock(change: Change, parcels: Sequence[Parcel], published: Published) -> None:
    places = []
    keys = [f"stream {parcel.stream}" for parcel in parcels]
    for parcel in parcels:
        queue = change.find_queue(parcel.queue)
        if queue is None:
            continue
        if queue.kind == "topic":
            places += places_for(change, _publication(parcel, published))
            keys += passage.keys_to_lock(queue.name, parcel.id)
        else:
            _, lane = place_of(queue, parcel.header)
            places.append((queue.name, lane))
    change.lock(places, keys)


def _failure(parcel: Parcel, outcome: Literal["refused", "rejected"], error: Exception) -> Receipt:
    return Receipt(parcel.stream, parcel.number, outcome, error_type=type(error).__name__, error=str(error))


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
    was_barred = given.pop(BARRED, None)
    header = make_header(given)
    if was_barred:  # a link in one process may write anywhere, and must not lend that to the sender's peer
        header[BARRED] = dict.fromkeys(reply_names(header), parcel.sender)
    if context:
        header[TRACE_CONTEXT] = context
    return parcel if header == parcel.header else attrs.evolve(parcel, header=header)


def _store(change: Change, parcel: Parcel, access: Access | None, published: Published) -> None:
    manager = change.identity.manager
    if parcel.manager != manager:
        raise InvalidDestinationError(
            f"the peer is the manager {manager!r}, not {parcel.manager!r}: correct the call to connect()"
        )
    if access and access.peer not in ("", parcel.sender):
        raise InvalidDestinationError(
            f"that token is for the peer {access.peer!r}, not {parcel.sender!r}: give this manager its own"
        )
    if access and parcel.queue not in access.queues:
        raise unknown_queue(parcel.queue)
    queue = open_for_sending(change, parcel.queue)
    facts = {"sender": parcel.sender}
    if queue.kind != "topic":
        row = _row(parcel)
        if queue.ttl and not row.expires:
            row.expires = change.now + queue.ttl
        change.add(queue, row, parcel.header, parcel.body, ACCEPTED, facts)
    elif passage.has_passed(change, queue.name, parcel.id):
        change.record_arrival(REPEATED, _row(parcel), parcel.header, facts)
    else:
        draft = _publication(parcel, published)
        topics.publish(change, draft, open_subscribers(change, draft), facts)
        passage.remember(change, queue.name, parcel.id)


def _row(parcel: Parcel) -> Row:
    trace_id = "" if parcel.trace_id == parcel.id else parcel.trace_id
    row = new_row(parcel.queue, parcel.id, trace_id, parcel.sent_at, parcel.header, parcel.format)
    if parcel.expires:
        row.expires = parcel.expires
        row.ttl = parcel.ttl if 0 < parcel.ttl < HORIZON else max(0, parcel.expires - parcel.sent_at)
    return row


def _publication(parcel: Parcel, published: Published) -> Draft:
    key = parcel.stream, parcel.number
    if key not in published:
        stamp = passage.stamp_for(parcel.id, parcel.stream, parcel.number)
        published[key] = Draft(
            row=_row(parcel), header=parcel.header, body=parcel.body, sender=parcel.sender, stamp=stamp
        )
    return published[key]
