"""What reaches a persistent process: replies, signals and cancels. Which call each belongs to, and its order.

An input is an ordinary message on the reception, with the call's id. An instance takes it whether or not a
worker has delivered it yet, so what counts is when it reached the reception. This module only reads.

A call's id may be used again. A signal or cancel belongs to the latest call with its id that reached the
reception before it, or else to the first that comes. The requests that are still on the reception usually
show which that is. Only where none of them came before it is history asked. A signal or cancel that is found
to be late keeps that answer, as it may outlast the history.

Once a signal has been filed for its instance, its row has the key of that instance and name in place of the
call's id. So the next signal of a name is found at once, however many others wait.
"""

from __future__ import annotations

import hashlib
from collections import deque
from collections.abc import Sequence

import attrs

from wsr_mq._ledger.change import Change
from wsr_mq._ledger.failure import instance_of
from wsr_mq._ledger.views import failure_state, header_of
from wsr_mq._model.calls import CANCEL_INPUT, REQUEST_ID, SERVICE, STEP_ID, input_of, is_started_call
from wsr_mq._model.events import ACCEPTED, BROUGHT_FORWARD, SENT
from wsr_mq._model.queue import Queue
from wsr_mq._store import instances as table
from wsr_mq._store.instances import InstanceRow
from wsr_mq._store.rows import ASLEEP, HELD, PARKED, Row

TIMER = 2**63  # the seq of a timer: a message that came at its very instant is in time


@attrs.frozen
class Order:
    """When something reached the reception.

    Two messages go by their seqs, because a clock can step back, and two hosts' clocks differ. Only the
    clock can place a timer, a message that was delayed, or a step that ended with no message.
    """

    at: int
    seq: int = 0
    delayed: bool = False  # `at` is the end of its sender's delay

    @property
    def goes_by_seq(self) -> bool:
        return 0 < self.seq < TIMER and not self.delayed

    def __lt__(self, other: Order) -> bool:
        if self.goes_by_seq and other.goes_by_seq:
            return self.seq < other.seq
        return (self.at, self.seq) < (other.at, other.seq)


@attrs.frozen
class Input:
    row: Row
    kind: str  # "cancel", "signal NAME" or "reply STEP_ID"
    gave_up: bool = False  # it is no reply, but the step's own call, which has failed for the last time


def properties_of(row: Row) -> dict[str, object]:
    properties: dict[str, object] = header_of(row).get("properties", {})
    return properties


def peer_of(change: Change, row: Row) -> str | None:
    """Who posted or transferred the input. None if it was sent here, or its arrival has left the history."""
    for event in change.tx.events(["message_id"], row.id):
        if event.kind in (SENT, ACCEPTED):
            facts = table.facts_in(event.detail)
            peer = facts.get("posted_by") or facts.get("sender")
            return str(peer) if peer else None
    return None


def signal_key(call_id: str, kind: str) -> str:
    """No call's id has a space."""
    return f"{call_id} {hashlib.sha256(kind.encode(errors='surrogatepass')).hexdigest()[:24]}"


def is_request(row: Row) -> bool:
    properties = properties_of(row)
    return SERVICE in properties and not is_started_call(properties)


def owner_of(change: Change, queue: str, row: Row, requests: Sequence[Row]) -> str | None:
    """The message id of the request that a signal or cancel belongs to, or None if that is yet to come.

    `requests` are those with its id that are on the reception, in order.
    """
    known = failure_state(row).owner if row.trouble else ""
    if known:
        return known
    earlier = [request for request in requests if request.seq < row.seq]
    if earlier:
        return earlier[-1].id
    past = [
        id for number, id, _ in table.requests_in_history(change.tx, queue, row.call_id) if number < row.seq
    ]
    instance = table.get(change.tx, row.call_id)
    if instance and instance.queue == queue and (instance.message_id in past or not past):
        return instance.message_id
    announced = properties_of(row).get(REQUEST_ID)  # its sender knew of a call on its way
    if past and (announced is None or announced in past):
        return past[-1]
    return requests[0].id if requests else None


def _was_delivered(row: Row) -> bool:
    """Then its `due` is that time or a back-off, and no longer the end of its sender's delay."""
    return row.state == HELD or bool(row.trouble)


def has_come(change: Change, row: Row) -> bool:
    """Only its sender's delay counts."""
    if row.state == PARKED or 0 < row.expires <= change.now:
        return False
    return _was_delivered(row) or row.due <= change.now


def _end_of_delay(change: Change, row: Row, arrival: str) -> int:
    """When its sender's delay ends, or 0. `arrival` is the detail of the event that put it here."""
    if not _was_delivered(row):
        return row.due
    if row.collapse:
        for event in change.tx.events(["message_id"], row.id):
            if event.kind == BROUGHT_FORWARD:
                arrival = event.detail
    due = table.facts_in(arrival).get("due")
    return due if isinstance(due, int) else 0


def cancels_before_start(change: Change, queue: Queue, request: Row) -> list[Row]:
    """One that came too early, and has died of that, still counts for as long as it is in the dead queue."""
    if request.exempt and instance_of(change, request):  # it has started
        return []
    rows = table.of_call_on(change.tx, [queue.name, queue.dead_queue or queue.name], request.call_id)
    cancels = [row for row in rows if row.seq != request.seq and input_of(properties_of(row)) == CANCEL_INPUT]
    if not cancels:
        return []
    requests = [row for row in rows if row.queue == queue.name and is_request(row)]
    return [
        row
        for row in cancels
        if (row.cause or has_come(change, row)) and owner_of(change, queue.name, row, requests) == request.id
    ]


class Inbox:
    """The inputs of one instance, as far as it has looked.

    A read that loses its connection is run again. So each moves on only after its last query, and what it
    notes before that does no harm if it is noted twice.
    """

    def __init__(self, queue: str, call_id: str, request_id: str) -> None:
        self._queue = queue
        self._call_id = call_id
        self._request_id = request_id
        self._after = 0  # the highest seq that it has seen
        self._delayed: dict[int, int] = {}  # by seq, when each that has not come yet is due
        self._last_filed: dict[str, Row] = {}  # by kind, how far it has read the filed signals
        self._requests: dict[int, Row] = {}  # by seq
        self._orders: dict[int, Order] = {}
        self._added: set[int] = set()  # seqs
        self._collapsing: set[str] = set()  # the kinds of which some have a collapse key
        self.by_kind: dict[str, deque[Input]] = {}  # in order; a filed signal only once it is asked for
        self.taken: set[int] = set()  # seqs

    def look(self, change: Change) -> None:
        self._drop_replaced(change)
        come_due = [seq for seq, due in self._delayed.items() if due <= change.now and seq <= self._after]
        rows = [row for row in change.tx.peek(come_due) if row.queue == self._queue] if come_due else []
        rows += table.of_call_on(change.tx, [self._queue], self._call_id, after=self._after)
        new = []
        for row in rows:
            each = None if row.seq in self._added else self._read(change, row)
            if each:
                new.append(each)
        self._note_orders(change, [each.row for each in new])

        self._add(new)
        for seq in come_due:
            del self._delayed[seq]
        self._after = max([self._after, *(row.seq for row in rows)])

    def _drop_replaced(self, change: Change) -> None:
        """Only the first of a kind can be taken before the next look, so the others need no check yet."""
        for kind in self._collapsing:
            while (each := self.first(kind)) and each.row.collapse and not change.tx.peek([each.row.seq]):
                self.by_kind[kind].popleft()

    def _read(self, change: Change, row: Row) -> Input | None:
        """The input that the row is, if it has come and is this instance's."""
        properties = properties_of(row)
        kind = input_of(properties)
        if is_started_call(properties):
            # One that has expired is left to its step's timer, even if the clock has since stepped back.
            gave_up = row.state == ASLEEP and failure_state(row).parked_for != "expired"
            if gave_up and has_come(change, row):
                return Input(row, f"reply {properties[STEP_ID]}", gave_up=True)
        elif SERVICE in properties:
            self._requests[row.seq] = row
        elif kind and not has_come(change, row):
            if row.due > change.now:
                self._delayed[row.seq] = row.due
        elif kind and self._is_own(change, row, kind):
            return Input(row, kind)
        return None

    def _is_own(self, change: Change, row: Row, kind: str) -> bool:
        if kind.startswith("reply"):  # a step's id is never used again
            return True
        if row.call_id != self._call_id:  # it has been filed
            return True
        return owner_of(change, self._queue, row, list(self._requests.values())) == self._request_id

    def _note_orders(self, change: Change, rows: Sequence[Row]) -> None:
        arrivals = change.tx.arrivals_of_rows([row.seq for row in rows]) if rows else {}
        for row in rows:
            at, detail = arrivals.get(row.seq, (0, ""))
            due = _end_of_delay(change, row, detail)
            self._orders[row.seq] = Order(due, row.seq, delayed=True) if due > at else Order(at, row.seq)

    def _add(self, new: Sequence[Input]) -> None:
        for each in new:
            self._added.add(each.row.seq)
            self.by_kind.setdefault(each.kind, deque()).append(each)
            if each.row.collapse:
                self._collapsing.add(each.kind)
        for kind in {each.kind for each in new}:
            self.by_kind[kind] = deque(sorted(self.by_kind[kind], key=self.order_of))

    def order_of(self, each: Input) -> Order:
        return self._orders[each.row.seq]

    def first(self, kind: str) -> Input | None:
        inputs = self.by_kind.get(kind)
        while inputs and inputs[0].row.seq in self.taken:
            inputs.popleft()
        return inputs[0] if inputs else None

    def first_signal(self, change: Change, kind: str) -> Input | None:
        """Reads the filed signals up to one that was not delayed, as no later one can have overtaken that."""
        key = signal_key(self._call_id, kind)
        last = self._last_filed.get(kind)
        found = []
        while last is None or last.seq in self.taken or self._orders[last.seq].delayed:
            rows = table.next_filed(change.tx, self._queue, key, last.seq if last else 0)
            if not rows:
                break
            last = rows[0]
            if last.seq not in self._added:  # or a look has found it, before it was filed
                self._note_orders(change, rows)
                found.append(Input(last, kind))

        self._add(found)
        if last:
            self._last_filed[kind] = last
        return self.first(kind)

    def all(self) -> list[Input]:
        return [each for inputs in self.by_kind.values() for each in inputs if each.row.seq not in self.taken]


def inbox_of(change: Change, instance: InstanceRow) -> Inbox:
    inbox = Inbox(instance.queue, instance.call_id, instance.message_id)
    inbox.look(change)
    return inbox
