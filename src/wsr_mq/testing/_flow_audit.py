"""Holds a simulated manager to its queues' limits, its collapse keys and its schedules.

Triggers witness each claim, with the time and the queue's definition as they were then. So a limit that is
altered later is judged by what it was, and a claim that was rolled back is not judged at all.
"""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple, cast

from wsr_mq._ledger.schedules import SCHEDULED_FOR
from wsr_mq._model import events as kinds
from wsr_mq._model.clock import SECOND, Clock
from wsr_mq._model.events import Event
from wsr_mq._model.queue import Rate, load_queue
from wsr_mq._store.rows import HELD, READY
from wsr_mq._store.sql import Tx
from wsr_mq._store.sqlite.tx import SqliteTx

_ROUNDING = 1e-6  # of a claim

# A receive by hand never holds its message: it deletes a ready one, as a purge or an expiry may too.
_WITNESSES = (
    "CREATE TABLE wsr_mq_sim_flow (what, id, queue, detail, wall, elapsed, others_held)",
    f"""CREATE TRIGGER wsr_mq_sim_held BEFORE UPDATE OF state ON wsr_mq_messages
        WHEN new.state = {HELD} AND old.state <> {HELD}
        BEGIN INSERT INTO wsr_mq_sim_flow SELECT 'held', {{claim}}; END""",
    f"""CREATE TRIGGER wsr_mq_sim_taken BEFORE DELETE ON wsr_mq_messages WHEN old.state = {READY}
        BEGIN INSERT INTO wsr_mq_sim_flow SELECT 'taken', {{claim}}; END""",
    """CREATE TRIGGER wsr_mq_sim_keyed AFTER INSERT ON wsr_mq_messages WHEN new.collapse <> ''
        BEGIN INSERT INTO wsr_mq_sim_flow VALUES ('keyed', new.id, new.queue, new.collapse, 0, 0, 0); END""",
    f"""CREATE TRIGGER wsr_mq_sim_deferred AFTER INSERT ON wsr_mq_new_events
        WHEN new.kind = '{kinds.DEFERRED}' BEGIN INSERT INTO wsr_mq_sim_flow
        VALUES ('deferred', new.message_id, new.queue, new.detail, new.at, 0, 0); END""",
    """CREATE TRIGGER wsr_mq_sim_resumed AFTER UPDATE OF held_until ON wsr_mq_flow WHEN new.held_until = 0
        BEGIN INSERT INTO wsr_mq_sim_flow VALUES ('resumed', '', new.queue, '', 0, 0, 0); END""",
    """CREATE TRIGGER wsr_mq_sim_deleted AFTER DELETE ON wsr_mq_destinations
        BEGIN INSERT INTO wsr_mq_sim_flow VALUES ('deleted', '', old.name, '', 0, 0, 0); END""",
)
_CLAIM = f"""old.id, old.queue, definition, wsr_mq_sim_wall(), wsr_mq_sim_elapsed(), (
        SELECT COUNT(*) FROM wsr_mq_messages
        WHERE manager = old.manager AND queue = old.queue AND state = {HELD}
    ) FROM wsr_mq_destinations WHERE name = old.queue"""


def add_flow_witnesses(tx: Tx, clock: Clock) -> None:
    connection = cast(SqliteTx, tx).connection
    connection.create_function("wsr_mq_sim_wall", 0, clock._time)
    connection.create_function("wsr_mq_sim_elapsed", 0, clock._monotonic)
    for statement in _WITNESSES:
        tx.query(statement.format(claim=_CLAIM))


class _Seen(NamedTuple):
    what: str
    id: str
    queue: str
    detail: str  # a claim's queue definition, a send's collapse key, or a deferral's facts
    wall: int
    elapsed: int  # by the clock that is never set back
    others_held: int


class _Bucket(NamedTuple):
    rate: Rate
    elapsed: int
    claims_left: float


class FlowAudit:
    def __init__(self, tx: Tx, manager: str, events: Sequence[Event], received: set[str]) -> None:
        self._manager = manager
        self._events = [event for event in events if event.manager == manager]
        self._headers = dict(tx.query("SELECT id, header FROM wsr_mq_sim_arrivals"))
        self._by_hand = {
            (event.queue, event.message_id)
            for event in self._events
            if event.kind == kinds.CONSUMED and event.message_id in received
        }
        self._seen = [_Seen(*row) for row in tx.query("SELECT * FROM wsr_mq_sim_flow ORDER BY rowid")]

    def problems(self) -> list[str]:
        return [
            *self._too_fast(),
            *self._too_many_held(),
            *self._out_while_deferred(),
            *self._wrongly_replaced(),
            *self._ticks_repeated(),
        ]

    def _is_claim(self, seen: _Seen) -> bool:
        return seen.what == "held" or (seen.what == "taken" and (seen.queue, seen.id) in self._by_hand)

    def _claimed(self, seen: _Seen) -> str:
        return f"{seen.id} was claimed from {seen.queue!r} of {self._manager!r}"

    def _too_fast(self) -> Iterator[str]:
        """Each new rate is allowed a full burst."""
        buckets: dict[str, _Bucket] = {}
        for seen in self._seen:
            if seen.what == "deleted":
                buckets.pop(seen.queue, None)
            elif self._is_claim(seen):
                rate, bucket = load_queue(seen.detail).rate, buckets.pop(seen.queue, None)
                if rate is None:
                    continue
                allowed: float = rate.burst
                if bucket and bucket.rate == rate:
                    earned = (seen.elapsed - bucket.elapsed) / SECOND * rate.count / rate.per
                    allowed = min(allowed, bucket.claims_left + earned)
                if allowed < 1 - _ROUNDING:
                    yield f"{self._claimed(seen)} faster than its {rate}"
                buckets[seen.queue] = _Bucket(rate, seen.elapsed, max(allowed - 1, 0))

    def _too_many_held(self) -> Iterator[str]:
        for seen in filter(self._is_claim, self._seen):
            limit = load_queue(seen.detail).max_in_flight
            if limit is not None and seen.others_held >= limit:
                yield f"{self._claimed(seen)} with {seen.others_held} held, past its max_in_flight of {limit}"

    def _out_while_deferred(self) -> Iterator[str]:
        until: dict[str, int] = defaultdict(int)
        for seen in self._seen:
            if seen.what in ("deleted", "resumed"):
                until.pop(seen.queue, None)
            elif seen.what == "deferred":
                facts = json.loads(seen.detail)["facts"]
                if facts.get("whole_queue"):
                    until[seen.queue] = max(until[seen.queue], seen.wall + round(facts["delay"] * SECOND))
            elif self._is_claim(seen) and seen.wall < until[seen.queue]:
                yield f"{self._claimed(seen)} while the whole queue was deferred"

    def _wrongly_replaced(self) -> Iterator[str]:
        """A message gives way only to a later one with its key. So the last sent is there to be handled."""
        claimed = {(seen.queue, seen.id) for seen in self._seen if self._is_claim(seen)}
        keys = {(seen.queue, seen.id): seen.detail for seen in self._seen if seen.what == "keyed"}
        last_sent = {(queue, key): id for (queue, id), key in keys.items()}
        for event in self._events:
            if event.kind != kinds.REPLACED:
                continue
            queue, id = event.queue, event.message_id
            replaced = f"{id} was replaced on {queue!r} of {self._manager!r}"
            if (queue, id) not in keys or last_sent[queue, keys[queue, id]] == id:
                yield f"{replaced}, and no later message has its collapse key"
            if (queue, id) in claimed:
                yield f"{replaced} after it had been claimed"

    def _ticks_repeated(self) -> Iterator[str]:
        sent: set[tuple[str, str, datetime]] = set()
        for event in self._events:
            if event.kind == kinds.SENT and "schedule" in event.facts:
                schedule = event.facts["schedule"]
                time = json.loads(self._headers[event.message_id])["properties"][SCHEDULED_FOR]
                tick = schedule, event.queue, datetime.fromisoformat(time)
                if tick in sent:
                    yield f"the schedule {schedule!r} of {self._manager!r} sent its tick at {time} twice"
                sent.add(tick)
