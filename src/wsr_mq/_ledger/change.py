"""The bookkeeping of one write: order, group turns, depth counters, events, and what to tell afterwards.

The invariant: once flushed, the first row of every lane is not BLOCKED.
"""

from __future__ import annotations

import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import attrs

from wsr_mq._ledger.bell import Waiter
from wsr_mq._ledger.identity import Identity
from wsr_mq._ledger.views import header_of
from wsr_mq._model.calls import STEP_ID, call_id_of, input_of
from wsr_mq._model.clock import Clock
from wsr_mq._model.codec import Header, dumps
from wsr_mq._model.errors import InvalidDestinationError
from wsr_mq._model.events import FINAL, flattened
from wsr_mq._model.message import DEFAULT_PRIORITY, ErrorInfo
from wsr_mq._model.queue import Queue, damaged_definition
from wsr_mq._model.text import cut, index_key
from wsr_mq._store.rows import BLOCKED, DELAYED, INLINE, READY, NewEvent, Row, checksum
from wsr_mq._store.sql import Tx

Facts = Mapping[str, Any]
NO_FACTS: Facts = {}
_WHOLE_QUEUE = "*"
_REPEATS = 20


def place_of(queue: Queue, header: Header) -> tuple[int, str]:
    """A message's rank and lane."""
    if queue.ordered:
        return 0, _WHOLE_QUEUE
    group = header.get("group")
    return 9 - header.get("priority", DEFAULT_PRIORITY), "" if group is None else index_key(group)


def queue_keys(queue: str) -> str:
    """What all of a queue's keys in the store begin with."""
    return json.dumps(queue, ensure_ascii=False)  # short enough for any index


def unknown_queue(name: str) -> InvalidDestinationError:
    return InvalidDestinationError(
        f"there is no queue {name!r}: check the spelling, or declare it with create_queue()", queue=name
    )


class Change:
    def __init__(self, tx: Tx, clock: Clock, identity: Identity, thread: int) -> None:
        self.tx = tx
        self.clock = clock
        self.identity = identity
        self.now = clock._time()
        self.thread = thread
        self.rings: set[str] = set()  # queues whose waiters must look again
        self.waiters: list[Waiter] = []  # rung once it has committed
        self.lines: list[tuple[str, str, Facts, ErrorInfo | None]] = []  # logged once it has committed
        self.last_values: dict[str, str] = {}  # stored last, by key
        self.subscriptions: dict[str, dict[str, str]] = {}  # as read, by topic
        self._queues: dict[str, Queue | None] = {}
        self._depths: dict[str, int] = {}
        self._growth: dict[str, int] = {}
        self._locked: set[str] = set()
        self._added: list[Row] = []
        self._arrivals: list[NewEvent] = []
        self._updated: list[Row] = []
        self._occupied: set[tuple[str, str]] = set()
        self._vacated: set[tuple[str, str]] = set()
        self._events: list[NewEvent] = []

    def find_queue(self, name: str) -> Queue | None:
        if name not in self._queues:
            if (queue := self.tx.queue(name)) and queue.name != name:
                raise damaged_definition()
            self._queues[name] = queue
        return self._queues[name]

    def queue(self, name: str) -> Queue:
        if (queue := self._queues.get(name) or self.destination(name)).kind != "topic":
            return queue
        raise InvalidDestinationError(
            f"{name!r} is a topic, which holds no messages: give one of its subscribed queues",
            error_code="wrong_queue_kind",
            queue=name,
        )

    def destination(self, name: str) -> Queue:
        """A queue or a topic."""
        if queue := self._queues.get(name) or self.find_queue(name):
            return queue
        raise unknown_queue(name)

    def define(self, queue: Queue) -> None:
        self.tx.put_queue(queue)
        self._queues[queue.name] = queue
        self.rings.add(queue.name)

    def lock(self, places: Iterable[tuple[str, str]], keys: Iterable[str] = ()) -> None:
        """Locks (queue, lane) pairs, the counters of those queues, and other keys.

        Naming them all in one call, before any row is locked, is what avoids deadlocks.
        """
        if not self.tx.many_writers:
            return
        wanted = set(keys)
        for name, lane in set(places):
            if lane:
                wanted.add(f"lane {name} {lane}")
            if (queue := self.find_queue(name)) and queue.capacity:
                wanted.add(f"depth {name}")
        if wanted := wanted - self._locked:
            self.tx.lock(wanted)
            self._locked |= wanted

    def room(self, queue: Queue) -> int:
        if queue.capacity is None:
            return sys.maxsize
        if queue.name not in self._depths:
            self._depths[queue.name] = self.tx.counter(queue.name)
        return queue.capacity - self._depths[queue.name] - self._growth.get(queue.name, 0)

    def grow(self, queue: Queue, by: int) -> None:
        if queue.capacity:
            self._growth[queue.name] = self._growth.get(queue.name, 0) + by

    def add(
        self, queue: Queue, row: Row, header: Header, body: bytes | None, kind: str, facts: Facts
    ) -> None:
        """Puts a row at the back of a queue, and records how it came. `body` is None if the row has one."""
        row.queue, row.ready_at = queue.name, 0
        row.rank, row.lane = place_of(queue, header)
        if queue.kind == "transfer":
            facts = {**facts, "peer": queue.remote_manager}
            if not row.stream:
                row.stream, row.number = self.identity.number(queue.name)
        if body is not None:
            self.put_body(row, body)
        blocked = False
        if row.lane:
            lane = queue.name, row.lane
            blocked = lane in self._occupied or bool(self.tx.lane(*lane, 1))
            self._occupied.add(lane)
        self._schedule(row, blocked)
        self._added.append(row)
        self._arrivals.append(self._arrival(kind, row, header, facts))
        if queue.capacity:
            self.grow(queue, 1)

    def put_body(self, row: Row, body: bytes) -> None:
        """For a row that is about to be inserted."""
        row.checksum = checksum(row, body)
        if len(body) > INLINE:
            row.body, row.parts, row.size = b"", self.identity.token(), len(body)
            self.tx.put_parts(row.parts, body)
        else:
            row.body, row.parts, row.size = body, "", 0

    def _schedule(self, row: Row, blocked: bool) -> None:
        row.wake = 0 if row.cause else row.expires
        if blocked:
            row.state = BLOCKED
            return
        if row.due > self.now:
            row.state, row.wake, row.ready_at = DELAYED, min(row.due, row.wake or row.due), row.due
        else:
            row.state, row.ready_at = READY, row.ready_at or self.now
        self.rings.add(row.queue)

    def put_back(self, row: Row) -> None:
        """Lets a stored row go out again, from its old place, once it is due and its lane's first."""
        row.holder = ""
        self._schedule(row, blocked=bool(row.lane))
        self.vacate(row)
        self.update(row)

    def update(self, row: Row) -> None:
        self._updated.append(row)

    def vacate(self, row: Row) -> None:
        if row.lane:
            self._vacated.add((row.queue, row.lane))

    def remove(self, rows: Sequence[Row], *, keep_bodies: bool = False) -> None:
        self.tx.delete([row.seq for row in rows])
        names = [row.queue for row in rows if not row.exempt]
        for name in set(names):
            self.grow(self.queue(name), -names.count(name))
        for row in rows:
            if row.lane:
                self.vacate(row)
            if row.parts and not keep_bodies:
                self.tx.drop_parts(row.parts)

    def record(self, kind: str, row: Row, facts: Facts, error: ErrorInfo | None = None) -> None:
        self.record_all(kind, [row], facts, error)

    def record_all(
        self, kind: str, rows: Sequence[Row], facts: Facts, error: ErrorInfo | None = None
    ) -> None:
        now, thread, final = self.now, self.thread, int(kind in FINAL)
        common_id, detail = _detail(facts, error)
        self._events += [
            (now, kind, row.queue, row.id, row.trace_id, thread, final, "", "", common_id, detail)
            for row in rows
        ]

    def record_arrival(self, kind: str, row: Row, header: Header, facts: Facts) -> None:
        """Of a publication, which is found by its ids as a message is, though no queue holds it."""
        self._events.append(self._arrival(kind, row, header, facts))

    def warn_if_it_expires_first(self, row: Row) -> None:
        if 0 < row.expires <= row.due:
            advice = "its ttl, which runs from the send, ends before it is due: lengthen the ttl"
            self.log("warning", "message.expires_early", row, {"advice": advice}, None)

    def record_repeat(self, kind: str, row: Row, count: int, facts: Facts, error: ErrorInfo | None) -> None:
        """For the `count`-th of an event that may go on for days. Only the first and the latest are kept."""
        if count > 2 * _REPEATS:
            self.tx.drop_event(row.id, kind, after=_REPEATS)
        self.record(kind, row, facts, error)

    def _arrival(self, kind: str, row: Row, header: Header, facts: Facts) -> NewEvent:
        """Only this event of a message holds the ids by which it is found."""
        if row.call_id:
            facts = {**facts, **_call_facts(row, header.get("properties", {}))}
        common_id, detail = _detail(facts, None) if facts else ("", "")
        return (
            self.now, kind, row.queue, row.id, row.trace_id, self.thread, 1 if kind in FINAL else 0,
            row.correlation, row.call_id, common_id, detail,
        )  # fmt: skip

    def log(self, level: str, kind: str, row: Row, facts: Facts, error: ErrorInfo | None) -> None:
        self.lines.append((level, kind, {**flattened(facts), **log_keys(row, self.thread)}, error))

    def flush(self) -> None:
        tx = self.tx
        if self._events:
            tx.record(self._events)
            self._events = []
        if self._added:
            tx.insert(self._added, self._arrivals)
            self._added, self._arrivals, self._occupied = [], [], set()
        if self._updated:
            tx.update(self._updated)
            self._updated = []
        if self._vacated or self._growth:
            self.lock([*self._vacated, *((name, "") for name in self._growth)])
            self._pass_turns()
            for name, by in self._growth.items():
                tx.move_counter(name, by)
            self._vacated, self._growth, self._depths = set(), {}, {}
        if self.last_values:
            for key, value in sorted(self.last_values.items()):
                tx.put_value(key, value)
            self.last_values = {}

    def _pass_turns(self) -> None:
        heads = [
            row for lane in sorted(self._vacated) for row in self.tx.lane(*lane, 1) if row.state == BLOCKED
        ]
        for row in heads:
            self._schedule(row, blocked=False)
        if heads:
            self.tx.update(heads)


def _detail(facts: Facts, error: ErrorInfo | None) -> tuple[str, str]:
    """An event's common id and detail."""
    if not (facts or error):
        return "", ""
    shown = flattened(facts)
    return (
        index_key(str(shown["common_id"])) if "common_id" in shown else "",
        dumps({"facts": facts, "error": attrs.asdict(error)} if error else {"facts": facts}),
    )


def _call_facts(row: Row, properties: Mapping[str, Any]) -> Facts:
    facts = {"client_correlation_id": call_id_of(properties) or row.call_id}
    if input_of(properties):
        facts["input"] = True
        if STEP_ID in properties:
            facts["step_id"] = cut(str(properties[STEP_ID]), 2000)
    return facts


def log_keys(row: Row, thread: int) -> dict[str, Any]:
    header = header_of(row)
    keys = {
        "queue": row.queue,
        "message_id": row.id,
        "trace_id": row.trace_id or row.id,
        "thread_id": thread,
        "correlation_id": header.get("correlation_id"),
        "client_correlation_id": call_id_of(header.get("properties", {})),
    }
    return {key: value for key, value in keys.items() if value is not None}
