"""One write's bookkeeping, and the home of a row's states.

A `Change` knows rows, queue definitions and one transaction. It does not know why a row moves: the other
modules of the ledger decide that, and call the transition here by its name.

    Transition            From                          To
    add                   (new, or redriven)            BLOCKED, DELAYED or READY, at the back
    hold                  READY; a BLOCKED follower     HELD
    put_back              any                           BLOCKED, DELAYED or READY, in its old place
    put_back_uncounted    HELD                          the same, as if it had not been claimed
    move_to_dead_queue    any                           READY, on the dead queue
    flush                 unclaimed, with a later twin  (replaced)
    park                  any but PARKED                PARKED
    put_to_sleep          HELD                          ASLEEP
    wake_up               ASLEEP                        READY
    remove                any                           (deleted)
    flush                 BLOCKED, at its lane's head   DELAYED or READY

A lane is a set of rows that go out one at a time: a group, or a whole ordered queue. Only its head may be
claimed, so the others are BLOCKED and a claim never reads past them. A transition does not work out which row
is the head. It blocks the row and notes the lane as vacated, and `flush` then unblocks whichever row is first
in the store. That stays right however many of a lane's rows move in one write. An application's transaction
on PostgreSQL locks no lane, so it leaves that last step to a later write: see `place`.

A collapse key is dealt with in `flush`, after the send has inserted its row as usual. The earlier rows with
that key are deleted if they were never claimed. Outside a lane, the latest then takes the first one's seq. So
whatever finds a seq in one transaction and uses it in another must check that it is still the same message.

Most transitions only change the `Row` in memory and note it. `flush` writes the rows as they are by then,
with one statement for each kind of change. Call it before a query that must see them. Log lines and
wake-ups are only collected, as a write may be rolled back or run again.

The invariant: once flushed, no lane's head is BLOCKED unless the lane is noted as unplaced, and each bounded
queue's counter equals its number of rows that are not exempt.
"""

from __future__ import annotations

import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any

import attrs

from wsr_mq._ledger.identity import Identity, holder_of_row, is_for_several
from wsr_mq._ledger.views import header_of
from wsr_mq._model.calls import CALL_TOKEN, SIGNAL, STEP_ID, call_id_of, input_of, is_started_call
from wsr_mq._model.clock import Clock
from wsr_mq._model.codec import DEFAULT_PRIORITY, Header, dumps
from wsr_mq._model.errors import InvalidDestinationError
from wsr_mq._model.events import BROUGHT_FORWARD, FINAL, REPLACED, flattened
from wsr_mq._model.message import FINE_PRIORITY, MAX_FINE_PRIORITY, ErrorInfo
from wsr_mq._model.queue import Queue, damaged_definition
from wsr_mq._model.text import cut, index_key
from wsr_mq._store import instances
from wsr_mq._store.rows import (
    ASLEEP,
    BLOCKED,
    COLLAPSE_KEY,
    DELAYED,
    HELD,
    INLINE,
    PARKED,
    READY,
    NewEvent,
    Row,
    checksum,
)
from wsr_mq._store.sql import Tx
from wsr_mq._threads import Wakeup

Facts = Mapping[str, Any]
NO_FACTS: Facts = {}
_WHOLE_QUEUE = "*"  # the one lane of an ordered queue
_REPEATS = 20  # history keeps this many of the first, and of the latest, of an event that repeats


def place_of(queue: Queue, header: Header) -> tuple[int, str]:
    """A message's rank and lane. The lowest rank goes first, and the lane "" is none."""
    if queue.ordered:
        return 0, _WHOLE_QUEUE
    rank = 9 - header.get("priority", DEFAULT_PRIORITY)
    if "properties" in header:
        fine = header["properties"].get(FINE_PRIORITY)
        if type(fine) is int and abs(fine) <= MAX_FINE_PRIORITY:
            rank -= fine
    group = header.get("group")
    if group is None:
        return rank, ""
    return rank, index_key(group)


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
        self.to_wake: set[str] = set()  # queues whose waiters must look again
        self.on_commit: list[Wakeup] = []  # set once it has committed
        self.log_lines: list[tuple[str, str, Facts, ErrorInfo | None]] = []  # logged once it has committed
        self.finished = 0  # messages, whose history can then be pruned
        self.last_values: dict[str, str] = {}  # stored last, by key
        self.subscriptions: dict[str, dict[str, str]] = {}  # as read, by topic
        self._queues: dict[str, Queue | None] = {}  # as read, by name
        self._depths: dict[str, int] = {}  # the counters of bounded queues, as read
        self._locked: set[str] = set()
        # What the next flush writes.
        self._growth: dict[str, int] = {}  # of those counters
        self._added: list[Row] = []
        self._arrivals: list[NewEvent] = []  # one for each added row
        self._updated: list[Row] = []
        self._occupied: set[tuple[str, str]] = set()  # the (queue, lane) of each added row
        self._vacated: set[tuple[str, str]] = set()  # those whose head may have changed
        self._collapsing: set[tuple[str, str]] = set()  # the (queue, collapse key) of added rows
        self._events: list[NewEvent] = []

    # Queues, locks and capacity.

    def find_queue(self, name: str) -> Queue | None:
        if name not in self._queues:
            queue = self.tx.queue(name)
            if queue and queue.name != name:
                raise damaged_definition()
            self._queues[name] = queue
        return self._queues[name]

    def queue(self, name: str) -> Queue:
        """A queue that holds messages. Raises for a topic."""
        queue = self._queues.get(name) or self.destination(name)
        if queue.kind == "topic":
            raise InvalidDestinationError(
                f"{name!r} is a topic, which holds no messages: give one of its subscribed queues",
                error_code="wrong_queue_kind",
                queue=name,
            )
        return queue

    def destination(self, name: str) -> Queue:
        """A queue or a topic."""
        queue = self._queues.get(name) or self.find_queue(name)
        if queue is None:
            raise unknown_queue(name)
        return queue

    def define(self, queue: Queue) -> None:
        self.tx.put_queue(queue)
        self._queues[queue.name] = queue
        self.to_wake.add(queue.name)

    def lock(self, places: Iterable[tuple[str, str]], keys: Iterable[str] = ()) -> None:
        """Locks places, which are (queue, lane) pairs, the counters of those queues, and other keys.

        Naming them all in one call, before any row is locked, is what avoids deadlocks.
        """
        if not self.tx.many_writers:
            return
        wanted = set(keys)
        for name, lane in set(places):
            queue = self.find_queue(name)
            if self.tx.stays_open:
                continue
            if lane:
                wanted.add(f"lane {name} {lane}")
            if queue and queue.capacity:
                wanted.add(f"depth {name}")
        wanted -= self._locked
        if wanted:
            self.tx.lock(wanted)
            self._locked |= wanted

    def room(self, queue: Queue) -> int:
        """How many more rows the queue takes, after what this write has done so far."""
        if queue.capacity is None:
            return sys.maxsize
        if queue.name not in self._depths:
            self._depths[queue.name] = self.tx.counter(queue.name)
        return queue.capacity - self._depths[queue.name] - self._growth.get(queue.name, 0)

    def make_room(self) -> None:
        """Carries out this write's replacements now, as `room` counts the replaced rows until then."""
        if self._collapsing:
            self.flush()

    def grow(self, queue: Queue, by: int) -> None:
        if queue.capacity:
            self._growth[queue.name] = self._growth.get(queue.name, 0) + by

    # The transitions.

    def add(
        self, queue: Queue, row: Row, header: Header, body: bytes | None, kind: str, facts: Facts
    ) -> None:
        """Puts a row at the back of a queue, and records how it came. `body` is None if the row has one."""
        row.queue = queue.name
        row.ready_at = 0
        row.rank, row.lane = place_of(queue, header)
        if row.expires and not row.ttl and self._is_for_an_instance(queue, row, header):
            row.expires = 0
        if queue.kind == "transfer":
            facts = {**facts, "peer": queue.remote_manager}
            row.collapse = ""  # a topic's copy: the peer may have had the earlier one
            if not row.stream:
                row.stream, row.number = self.identity.number(queue.name)
        if body is not None:
            self.put_body(row, body)
        blocked = False
        if row.lane and self.tx.stays_open:
            blocked = True
            self.vacate(row)
        elif row.lane:
            lane = queue.name, row.lane
            blocked = lane in self._occupied or bool(self.tx.lane(queue.name, row.lane, 1))
            self._occupied.add(lane)
        self._schedule(row, blocked)
        if row.collapse:
            self._collapsing.add((queue.name, row.collapse))
        self._added.append(row)
        self._arrivals.append(self._arrival(kind, row, header, facts))
        if queue.capacity:
            self.grow(queue, 1)

    def _is_for_an_instance(self, queue: Queue, row: Row, header: Header) -> bool:
        """Such a message counts from its arrival, however late the hub is, so the queue's ttl spares it."""
        properties = header.get("properties", {})
        if queue.kind != "local" or not input_of(properties):
            return False
        if STEP_ID in properties:
            if "reply_to" in header:  # the step's own message, on its way to a component
                return False
            if self.tx.value(instances.late_key(str(properties[STEP_ID])), self.now) is not None:
                return True
        instance = instances.get(self.tx, row.call_id)
        return instance is not None and instance.queue == queue.name

    def place(self, queue: str) -> int:
        """Gives heads to the lanes that applications' transactions left, for a page of their notes.

        Returns how many notes it found. Whoever else is placing them has the lanes locked, and is awaited.
        """
        notes = self.tx.unplaced(queue)
        if notes:
            lanes = {(queue, lane) for _, lane in notes if not lane.startswith(COLLAPSE_KEY)}
            keys = {key for _, key in notes if key.startswith(COLLAPSE_KEY)}
            self.lock([*lanes, (queue, "")], keys)
            self._collapsing.update((queue, key) for key in keys)
            self.tx.drop_unplaced(queue, [number for number, _ in notes])
            self._vacated |= lanes
        return len(notes)

    def hold(self, rows: Sequence[Row], holder: str) -> None:
        """Gives rows to their holder at once, and counts a delivery of each."""
        numbered = is_for_several(holder)
        self.tx.hold([row.seq for row in rows], holder, self.now, numbered=numbered)
        for row in rows:
            row.state = HELD
            row.holder = holder_of_row(holder, row.seq) if numbered else holder
            row.deliveries += 1
            row.wake = 0

    def put_back(self, row: Row) -> None:
        """Lets a stored row go out again, from its old place, once it is due and the head of its lane."""
        self._free_slot(row)
        self._schedule(row, blocked=bool(row.lane))
        self.vacate(row)
        self.update(row)

    def put_back_uncounted(self, row: Row, due: int = 0) -> None:
        """Like `put_back`, for a held row whose delivery does not count towards its limit."""
        row.deliveries -= 1
        row.due = due
        self.put_back(row)

    def move_to_dead_queue(self, row: Row, dead_queue: Queue, cause: str) -> None:
        """The row keeps its seq, so that a redrive can restore the first order."""
        self._free_slot(row)
        self.vacate(row)
        self.grow(self.queue(row.queue), 0 if row.exempt else -1)
        self.grow(dead_queue, 1)
        row.queue = dead_queue.name
        row.cause = cause
        row.rank, _ = place_of(dead_queue, header_of(row))
        row.lane = ""
        row.exempt = 0
        row.due = 0
        row.deliveries = 0
        row.ready_at = 0
        self.put_back(row)

    def park(self, row: Row) -> None:
        """Keeps a row on its queue, where it is never delivered and holds up no lane."""
        self.vacate(row)
        row.state = PARKED
        row.lane = ""
        row.wake = 0
        self._free_slot(row)
        self.update(row)

    def put_to_sleep(self, row: Row, wake: int) -> None:
        """Hides an exempt row until the sweep readies it at `wake` or, if that is 0, until `wake_up`."""
        row.state = ASLEEP
        self._free_slot(row)
        row.deliveries = 0
        row.due = 0
        row.wake = wake
        row.ready_at = wake
        self.update(row)
        if wake:
            self.to_wake.add(row.queue)

    def wake_up(self, row: Row) -> None:
        """Readies a sleeping row before its time."""
        row.ready_at = 0
        self.put_back(row)

    def remove(self, rows: Sequence[Row], *, keep_bodies: bool = False) -> None:
        """Deletes rows, at once. `keep_bodies` is for rows that are about to be added again."""
        self.tx.delete([row.seq for row in rows])
        self._note_removed(rows, keep_bodies)

    def remove_if_held(self, row: Row) -> bool:
        """Saves reading the row first. If it returns False, it has done nothing, and proved nothing."""
        removed = self.tx.delete_if_held(row)
        if removed:
            self._note_removed([row], keep_bodies=False)
        return removed

    def _note_removed(self, rows: Sequence[Row], keep_bodies: bool) -> None:
        for row in rows:
            queue = self._queues.get(row.queue) or self.queue(row.queue)
            if queue.capacity and not row.exempt:
                self.grow(queue, -1)
            if queue.max_in_flight and row.holder:
                self.to_wake.add(queue.name)
            if row.lane:
                self.vacate(row)
            if row.parts and not keep_bodies:
                self.tx.drop_parts(row.parts)

    def _free_slot(self, row: Row) -> None:
        """The row is held no more, if it was. Another message may have been waiting for that."""
        if row.holder and self.queue(row.queue).max_in_flight:
            self.to_wake.add(row.queue)
        row.holder = ""

    def _schedule(self, row: Row, blocked: bool) -> None:
        """Chooses among the three waiting states, and sets when the sweep must next look at the row."""
        row.wake = 0 if row.cause else row.expires  # a dead message does not expire
        if blocked:
            row.state = BLOCKED
            return
        if row.due > self.now:
            row.state = DELAYED
            is_retried_transfer = row.stream and row.deliveries and row.ready_at
            if not is_retried_transfer:  # whose wait goes on through its back-offs
                row.ready_at = row.due
            if not row.wake or row.due < row.wake:
                row.wake = row.due
        else:
            row.state = READY
            row.ready_at = row.ready_at or self.now
        self.to_wake.add(row.queue)

    # Changes to a row that leave its state alone.

    def put_body(self, row: Row, body: bytes) -> None:
        """For a row that is about to be inserted. A long body is stored apart from it."""
        row.checksum = checksum(row, body)
        if len(body) > INLINE:
            row.body = b""
            row.parts = self.identity.token()
            row.size = len(body)
            self.tx.put_parts(row.parts, body)
        else:
            row.body = body
            row.parts = ""
            row.size = 0

    def update(self, row: Row) -> None:
        self._updated.append(row)

    def vacate(self, row: Row) -> None:
        """Notes that the row's lane may need a new head. Call it before the row leaves the lane."""
        if row.lane:
            self._vacated.add((row.queue, row.lane))

    # History and the log.

    def record(self, kind: str, row: Row, facts: Facts, error: ErrorInfo | None = None) -> None:
        self.record_all(kind, [row], facts, error)

    def record_all(
        self, kind: str, rows: Sequence[Row], facts: Facts, error: ErrorInfo | None = None
    ) -> None:
        final = int(kind in FINAL)
        self.finished += final * len(rows)
        correlation = call_id = ""  # only an arrival holds these
        common_id, detail = _detail(facts, error)
        for row in rows:
            event = (
                self.now, kind, row.queue, row.id, row.trace_id, self.thread, final,
                correlation, call_id, common_id, detail,
            )  # fmt: skip
            self._events.append(event)

    def record_arrival(self, kind: str, row: Row, header: Header, facts: Facts) -> None:
        """Of a publication, which is found by its ids as a message is, though no queue holds it."""
        self.finished += 1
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
            facts = {**facts, **_call_facts(row, header.get("properties", {}), self.now)}
        common_id = detail = ""
        if facts:
            common_id, detail = _detail(facts, None)
        final = 1 if kind in FINAL else 0
        return (
            self.now, kind, row.queue, row.id, row.trace_id, self.thread, final,
            row.correlation, row.call_id, common_id, detail,
        )  # fmt: skip

    def log(self, level: str, kind: str, row: Row, facts: Facts, error: ErrorInfo | None) -> None:
        keys = {**flattened(facts), **log_keys(row, self.thread)}
        self.log_lines.append((level, kind, keys, error))

    def log_queue(self, level: str, kind: str, queue: str, facts: Facts) -> None:
        """A line about a whole queue."""
        self.log_lines.append((level, kind, {"queue": queue, **facts}, None))

    # Writing.

    def flush(self) -> None:
        tx = self.tx
        if self._events:
            tx.record(self._events)
            self._events = []
        if self._added:
            tx.insert(self._added, self._arrivals)
            self._added = []
            self._arrivals = []
            self._occupied = set()
        if self._updated:
            tx.update(self._updated)
            self._updated = []
        if self._collapsing:
            self._collapse_all()
        if self._vacated or self._growth:
            counters = [(name, "") for name in self._growth]
            self.lock([*self._vacated, *counters])
            if not tx.stays_open:
                self._unblock_heads()
            elif self._vacated:
                tx.leave_unplaced(self._vacated)
                self.to_wake.update(queue for queue, _ in self._vacated)
            for name, by in self._growth.items():
                tx.move_counter(name, by)
            self._vacated = set()
            self._growth = {}
            self._depths = {}
        if self.last_values:
            for key, value in sorted(self.last_values.items()):  # one order for all, or writers deadlock
                tx.put_value(key, value)
            self.last_values = {}

    def _collapse_all(self) -> None:
        """An application's transaction may stay open, and so leaves it to whoever next looks at the queue."""
        collapsing, self._collapsing = sorted(self._collapsing), set()
        if self.tx.stays_open:
            self.tx.leave_unplaced(collapsing)
            return
        self.lock([(queue, "") for queue, _ in collapsing], [key for _, key in collapsing])
        for queue, key in collapsing:
            self._collapse(self.tx.collapsible(queue, key, 0, lock=True))
        self.flush()

    def _collapse(self, twins: list[Row]) -> None:
        """This may be long after an application's commit. So what counts is which lived until the next send.

        One that has expired never replaces one that has not.
        """
        living = [place for place, row in enumerate(twins) if not 0 < row.expires <= self.now]
        if living:
            twins = twins[: living[-1] + 1]
        earlier = [row for row, following in pairwise(twins) if not 0 < row.expires <= following.sent_at]
        if earlier:
            self._replace(earlier, twins[-1])

    def _replace(self, earlier: Sequence[Row], latest: Row) -> None:
        """It is always the latest that stays, so one with that key is handled after the last send."""
        self.remove(earlier)
        self.record_all(REPLACED, earlier, {"replaced_by": latest.id})
        # In a lane it must not overtake what was sent in between. And an instance knows its inputs by seq.
        takes_its_place = not (latest.lane or _is_input(latest) or _is_input(earlier[0]))
        if takes_its_place:
            self.tx.move(latest, earlier[0].seq)
        due = min(row.due for row in [*earlier, latest])
        if due < latest.due and _is_input(latest):
            self.record(BROUGHT_FORWARD, latest, {"due": due})  # the row forgets it once delivered
        latest.due = due
        latest.ready_at = 0 if latest.lane else min(row.ready_at for row in [*earlier, latest])
        self.put_back(latest)

    def _unblock_heads(self) -> None:
        heads = []
        for queue, lane in sorted(self._vacated):
            head = self.tx.head(queue, lane)
            if head and head.state == BLOCKED:
                self._schedule(head, blocked=False)
                heads.append(head)
        if heads:
            self.tx.update(heads)


def _is_input(row: Row) -> bool:
    return bool(row.call_id and input_of(header_of(row).get("properties", {})))


def _detail(facts: Facts, error: ErrorInfo | None) -> tuple[str, str]:
    """An event's common id and detail."""
    if not (facts or error):
        return "", ""
    shown = flattened(facts)
    common_id = index_key(str(shown["common_id"])) if "common_id" in shown else ""
    detail = {"facts": facts}
    if error:
        detail["error"] = attrs.asdict(error)
    return common_id, dumps(detail)


def _call_facts(row: Row, properties: Mapping[str, Any], now: int) -> Facts:
    facts: dict[str, Any] = {"client_correlation_id": call_id_of(properties) or row.call_id}
    if CALL_TOKEN in properties:
        facts["call_token"] = cut(str(properties[CALL_TOKEN]), 100)
    if is_started_call(properties):
        facts["started"] = True
    if input_of(properties):
        facts["input"] = True
        if row.due > now:  # the row forgets that once it is delivered
            facts["due"] = row.due
        if STEP_ID in properties:
            facts["step_id"] = cut(str(properties[STEP_ID]), 2000)
        elif SIGNAL in properties:
            facts["signal"] = cut(str(properties[SIGNAL]), 200)
        else:
            facts["cancel"] = True
    elif STEP_ID in properties:
        facts["for_step"] = cut(str(properties[STEP_ID]), 2000)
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
