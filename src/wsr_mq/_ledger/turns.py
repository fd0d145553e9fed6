"""Keeps a message that crashes its process from killing others, without letting one that hangs stop them.

A message that came back from a crash is a suspect. Among the listeners of one process:

- a suspect starts when the last one has ended, or has run for `HEAD_START`;
- a message's last delivery never overlaps another message's delivery as a suspect.

A message that must wait is passed over, and stays ready and uncounted.
"""

from __future__ import annotations

import os
import threading
import time
from typing import NamedTuple

import attrs

from wsr_mq._ledger.bell import Bell
from wsr_mq._ledger.change import Change, queue_keys
from wsr_mq._ledger.identity import Identity
from wsr_mq._ledger.views import failure_state
from wsr_mq._model.clock import SECOND, Clock
from wsr_mq._store.rows import Row

HEAD_START = 5  # seconds
_PLACE_KEPT = 0.5  # seconds that one who waits keeps its place without asking again; longer than the poll
_NOTE_KEPT = 2 * SECOND


class Risk(NamedTuple):
    """What is at stake in a message's next delivery."""

    suspect: bool
    last: bool


def risk_of(row: Row, max_deliveries: int | None) -> Risk:
    last = max_deliveries is not None and row.deliveries + 1 >= max_deliveries
    return Risk(bool(row.trouble) and failure_state(row).crashed, last)


@attrs.frozen
class Turn:
    """It lasts as long as its holder."""

    message_id: str
    queue: str
    risk: Risk
    identity: Identity
    clock: Clock
    began: int  # by `clock`
    really_began: float = attrs.Factory(time.monotonic)

    def excludes(self, other: Turn) -> bool:
        return (self.risk.suspect and other.risk.last) or (self.risk.last and other.risk.suspect)

    def holds_up(self, other: Turn) -> bool:
        young = self.clock._monotonic() - self.began < HEAD_START * SECOND
        return self.excludes(other) or (young and self.risk.suspect and other.risk.suspect)


class Turns:
    def __init__(self, *, keeps_places: bool = True) -> None:
        self._keeps_places = keeps_places  # which goes by real time, and so has no part in a simulation
        self.reset()

    def reset(self) -> None:
        self._lock = threading.RLock()
        self._running: dict[str, Turn] = {}  # by holder
        self._first: Turn | None = None  # in line
        self._waiters: set[tuple[Bell, str]] = set()

    def take(self, change: Change, holder: str, row: Row, risk: Risk) -> Turn | None:
        """Returns the delivery that this one must wait for, if any. Repeating the call does no harm."""
        if not (risk.suspect or risk.last or holder in self._running):
            return None
        turn = Turn(row.id, row.queue, risk, change.identity, change.clock, change.clock._monotonic())
        with self._lock:
            self._running = {
                h: t for h, t in self._running.items() if h != holder and h in t.identity.holders
            }
            first = self._first_in_line(but=turn)
            if obstacle := next((other for other in self._running.values() if other.holds_up(turn)), None):
                self._first = first or (turn if obstacle.excludes(turn) else None)
                return obstacle
            if first and first.excludes(turn):
                return first
            self._running[holder], self._first = turn, first
            return None

    def _first_in_line(self, but: Turn) -> Turn | None:
        """A stream of last deliveries must not starve a suspect, nor the other way round.

        One that waits for a delivery that may have hung keeps nobody else waiting.
        """
        first, now = self._first, time.monotonic()
        if not (first and self._keeps_places) or now - first.really_began > _PLACE_KEPT:
            return None
        # A refusal passes over all of a queue's messages with that risk, so the first would never be asked.
        if first.message_id == but.message_id or (first.queue, first.risk) == (but.queue, but.risk):
            return None
        stuck = any(t.holds_up(first) and now - t.really_began > HEAD_START for t in self._running.values())
        return None if stuck else first

    def leave(self, identity: Identity) -> None:
        """A manager that has closed keeps no place."""
        if (first := self._first) and first.identity is identity:
            self._first = None

    def wake_later(self, bell: Bell, queue: str) -> None:
        self._waiters.add((bell, queue))

    def end(self, holder: str) -> None:
        if holder in self._running:
            with self._lock:
                self._running.pop(holder, None)
                waiters, self._waiters = self._waiters, set()
            for bell, queue in list(waiters):
                bell.ring(queue)


PROCESS = Turns()  # for all managers, as a crash takes them all
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=PROCESS.reset)


def _notes(queue: str, risk: Risk) -> str:
    return f"{queue_keys(queue)}\x02waits {risk.suspect:d}{risk.last:d} "


def note_wait(change: Change, row: Row, risk: Risk, obstacle: Turn) -> None:
    """Logs the wait once, and keeps a short-lived note of it for a diagnosis in any process."""
    other = f"{obstacle.message_id} on {obstacle.queue!r}"
    if risk.last and obstacle.risk.suspect:
        why = f"its last delivery waits for the end of {other}, a suspect that came back from a crash"
    elif obstacle.risk.last:
        why = f"it is a suspect, back from a crash, and waits for the end of the last delivery of {other}"
    else:
        why = f"it is a suspect, back from a crash, and waits up to {HEAD_START} s for the suspect {other}"
    key = f"{_notes(row.queue, risk)}{change.identity.owner} {row.id}"
    if change.tx.value(key, change.now + _NOTE_KEPT // 2) == why:
        return
    if change.tx.value(key, change.now) != why:
        change.log("warning", "delivery.waiting", row, {"waits_for": obstacle.message_id, "why": why}, None)
    change.tx.put_value(key, why, change.now + _NOTE_KEPT)


def noted_wait(change: Change, row: Row) -> str | None:
    """A note holds for all of its queue's ready messages that have the same at stake."""
    risk = risk_of(row, change.queue(row.queue).max_deliveries)
    notes = change.tx.values(_notes(row.queue, risk), change.now)
    return next(iter(notes.values()), None)
