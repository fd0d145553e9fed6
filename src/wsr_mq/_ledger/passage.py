"""Sees that a publication passes each topic once, however topics are joined by transfers.

What a copy must carry is in the suffix of its id. Unlike a new header, that crosses a peer of any release,
and even comes out of its topics again. A suffix is a run of parts, each a `~` and digits:

    ~N                  copy N of a topic, on a local queue, or on any queue of release 0.2.0
    ~01 TOPIC N         copy N, on a transfer queue. TOPIC is a digest of the topic's name and its manager's.
    ~00 STREAM NUMBER   the transfer that brought a publication whose id no manager made, and so may repeat

The id thus names the topics on the copy's own way, which ends a ring. The first topic stores nothing, so
publishers never wait for each other.

In a mesh, copies also come by different ways. So a topic remembers each publication that came as a copy. That
memory never ages, because one way may be down for months, and a redrive can come at any time. It is small all
the same: ids are numbered in series, and one stored value has a bit for each of 1,024 neighbours. Ranges
would not do here, as a selector or the publisher's other sends leave a gap after almost every number.
"""

from __future__ import annotations

import hashlib
import re
import zlib
from typing import NamedTuple

from wsr_mq._ledger.change import Change, queue_keys
from wsr_mq._model.queue import MAX_NAME

COPY = "~"
_SUFFIX_PART = re.compile("[0-9]+")
_OUR_ID = re.compile("ID:([0-9a-f]{25})-([0-9a-f]{7,16})(?:~[0-9]+)+")
_STAMP = re.compile("~00([0-9]{15})([0-9]{1,19})(?=~01)")
_TOPIC_PART = re.compile("~01[0-9]{16,24}")
_BITS = 1024
_KEPT = 80  # characters of a publication's id that are left when a copy's would be too long


def publication_id(message_id: str) -> str:
    """For a message that is no copy, its own id."""
    first, *parts = message_id.split(COPY)
    while parts and _SUFFIX_PART.fullmatch(parts[-1]):
        parts.pop()
    return COPY.join([first, *parts])


def _digest(text: str) -> str:
    number = int.from_bytes(hashlib.sha256(text.encode(errors="surrogatepass")).digest()[:8], "big")
    return f"{number % 10**15:015}"


def _mark(manager: str, topic: str) -> str:
    return f"{COPY}01" + _digest(f"{manager}\0{topic}")


def names_topic(message_id: str, manager: str, topic: str) -> bool:
    """Whether this copy came by way of that topic."""
    return COPY in message_id and _mark(manager, topic) in message_id


def is_from_unnamed_topic(message_id: str) -> bool:
    """Whether its last topic was one of release 0.2.0, which neither names itself nor knows a repeat."""
    last_part = COPY + message_id.rpartition(COPY)[2]
    return publication_id(message_id) != message_id and not _TOPIC_PART.fullmatch(last_part)


def stamp_for(message_id: str, stream: str, number: int) -> str:
    """What the copies of a transferred message need, beside its id, to be told from those of any other."""
    if _serial(message_id + _mark("", "")):
        return ""
    return f"{COPY}00{_digest(stream)}{number}"


def travelling_id(message_id: str, stamp: str, manager: str, topic: str, copy: int) -> str:
    """The id of a copy on a transfer queue."""
    last_part = f"{_mark(manager, topic)}{copy}"
    way = message_id + stamp
    if len(way + last_part) <= MAX_NAME:
        return way + last_part
    # Only the first topic must stay named, as the others remember.
    old_stamp = _STAMP.search(way + last_part)
    first_topic = _TOPIC_PART.search(way + last_part)
    kept = "".join(match[0] for match in (old_stamp, first_topic) if match)
    return shortened(way, kept) + last_part


def shortened(message_id: str, kept_parts: str = "") -> str:
    """An id that is as unique, and has room for another part."""
    return f"{publication_id(message_id)[:_KEPT]}{kept_parts}{COPY}1{_digest(message_id)}"


class _Serial(NamedTuple):
    series: str
    number: int


def _serial(message_id: str) -> _Serial | None:
    """What all the copies of one publication share. None for a message that is no copy."""
    stamp = _STAMP.search(message_id)
    if stamp:
        return _Serial(stamp[1], int(stamp[2]))
    ours = _OUR_ID.fullmatch(message_id)
    if ours:
        return _Serial(ours[1], int(ours[2], 16))
    return None


def _prefix(topic: str) -> str:
    return f"passed {queue_keys(topic)}"


def _key(topic: str, serial: _Serial) -> str:
    return f"{_prefix(topic)} {serial.series} {serial.number // _BITS}"


def keys_to_lock(topic: str, message_id: str) -> list[str]:
    serial = _serial(message_id)
    return [_key(topic, serial)] if serial else []


def _with_checksum(digits: str) -> str:
    return f"{digits} {zlib.crc32(digits.encode(errors='replace'))}"


def _read_bits(change: Change, key: str) -> int:
    """A damaged value counts as empty: that can repeat a publication, where trusting it could lose one."""
    value = change.last_values.get(key) or str(change.tx.value(key, change.now))
    digits, _, _ = value.partition(" ")
    return int(digits, 16) if digits and value == _with_checksum(digits) else 0


def has_passed(change: Change, topic: str, message_id: str) -> bool:
    if names_topic(message_id, change.identity.manager, topic):
        return True
    serial = _serial(message_id)
    if serial is None:
        return False
    return bool(_read_bits(change, _key(topic, serial)) & 1 << serial.number % _BITS)


def remember(change: Change, topic: str, message_id: str) -> None:
    serial = _serial(message_id)
    if serial:
        key = _key(topic, serial)
        bits = _read_bits(change, key) | 1 << serial.number % _BITS
        change.last_values[key] = _with_checksum(f"{bits:x}")


def forget_topic(change: Change, topic: str) -> None:
    change.tx.drop_values(_prefix(topic))
