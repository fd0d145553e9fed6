"""The stored form of messages and events. Absent values are 0 or "", never NULL."""

from __future__ import annotations

import sys
import zlib
from typing import NamedTuple

import attrs

from wsr_mq._model.calls import call_id_of
from wsr_mq._model.codec import Header, dumps
from wsr_mq._model.queue import Queue
from wsr_mq._model.text import index_key

# HELD sorts next to READY, so that a claim moves an index entry within one page.
HELD, READY, DELAYED, BLOCKED, PARKED = STATES = range(5)
ASLEEP = 5  # a process instance that waits, or its input. Nothing that counts or lists messages sees it.

INLINE = 2000  # bytes; a longer body is stored apart, so that changing a state never rewrites it
PART = 2**20  # bytes in each piece of such a body, so that no driver copies all of it at once
COLLAPSE_KEY = "\x02collapse "  # what a row's `collapse` begins with, as no lane does


@attrs.define
class Row:
    """One message on one queue. A queue's order is (rank, seq)."""

    # Given by every insert.
    queue: str
    state: int
    rank: int
    lane: str  # its group's key; of a lane's rows, all but the first are BLOCKED or travel with it
    due: int  # not to be delivered before; while it is HELD, when that delivery began
    expires: int
    wake: int  # when the sweep must look at it
    id: str
    trace_id: str  # "" when it is the id
    correlation: str  # the correlation id's key
    call_id: str  # the client correlation id's key
    sent_at: int
    ttl: int  # its own lifetime, as opposed to its queue's default
    header: str  # JSON
    format: int
    body: bytes = attrs.field(repr=False)
    parts: str  # the key of a body that is stored apart
    stream: str  # with `number`, what lets a peer recognise it
    number: int
    trouble: str  # JSON: what has gone wrong so far
    ready_at: int = 0  # since when, or from when, it is free to go out; 0 until it is first in its lane
    size: int = 0  # of a body that is stored apart
    checksum: int = 0  # 0, which nothing matches, if the migration found the row damaged
    dedup: str = ""  # its dedup key's name in the store
    collapse: str = ""  # stands for its collapse key and group. Such a row may have another's seq.
    # Left to their defaults by an insert.
    seq: int = 0
    holder: str = ""
    deliveries: int = 0
    returned: int = 0  # a rising stamp, which the store renews at each update
    cause: str = ""  # for a dead message, JSON: [source, reason, error type, cause]
    exempt: int = 0  # 1 if it is outside its queue's order, expiry and capacity, as it belongs to an instance


def new_row(queue: str, id: str, trace_id: str, sent_at: int, header: Header, format: int) -> Row:
    """A row with no place and no body yet."""
    # By position, as each send makes one and names are slower.
    row = Row(queue, READY, 0, "", 0, 0, 0, id, trace_id, "", "", sent_at, 0, "", format, b"", "", "", 0, "")
    if header:
        row.header = dumps(header)
        row.correlation = index_key(header.get("correlation_id"))
        call_id = call_id_of(header["properties"]) if "properties" in header else None
        if call_id is not None:
            row.call_id = index_key(str(call_id))
    return row


def checksum(row: Row, body: bytes) -> int:
    """Of what its receiver would be given. It is never 0."""
    about = f"{row.id} {row.sent_at} {row.format} {row.header}".encode("utf-8", "replace")
    crc = zlib.crc32(about, zlib.crc32(body))
    if row.trace_id:
        crc = zlib.crc32(row.trace_id.encode("utf-8", "replace"), crc)
    return crc + 1


def inserted(row: Row) -> tuple[str | int | bytes, ...]:
    """The fields before `seq`. Spelled out, as `attrgetter` takes three times as long."""
    return (
        row.queue, row.state, row.rank, row.lane, row.due, row.expires, row.wake, row.id, row.trace_id,
        row.correlation, row.call_id, row.sent_at, row.ttl, row.header, row.format, row.body, row.parts,
        row.stream, row.number, row.trouble, row.ready_at, row.size, row.checksum, row.dedup,
        row.collapse,
    )  # fmt: skip


NewEvent = tuple[int, str, str, str, str, int, int, str, str, str, str]  # an EventRow, but quicker to build


class EventRow(NamedTuple):
    at: int
    kind: str
    queue: str
    message_id: str
    trace_id: str  # "" when it is the message id
    thread: int
    final: int
    correlation: str
    call_id: str
    common_id: str
    detail: str  # JSON


class QueueProbe(NamedTuple):
    """What a queue needs done."""

    queue: Queue
    wake: int
    ready: bool
    held: bool
    parked: bool
    unplaced: bool  # an application's transaction has left lanes that may need a head
    # Its stored flow: see `_model/flow.py`.
    held_until: int
    counted_at: int
    tokens: float
    # What the ledger makes of that.
    allowed: int = sys.maxsize  # claims that its limits let out just now
    opens: int = 0  # when it next will, if a message is waiting for that

    @property
    def limited(self) -> bool:
        return self.allowed == 0

    @property
    def next_due(self) -> int:
        """When time alone next changes something, or 0."""
        return min(self.wake, self.opens) or self.wake or self.opens


class StateCount(NamedTuple):
    """The rows of a queue that are alike in the first three."""

    state: int
    due: bool
    cause: str
    rows: int
    first_sent: int
    first_ready: int
