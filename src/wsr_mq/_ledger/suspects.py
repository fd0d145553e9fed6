"""Keeps a message that crashes its process from killing others, without letting one that hangs stop them.

A message that came back from a crash is a suspect. Among the listeners of one process:

- a suspect starts when the last one has ended, or has run for `HEAD_START`;
- a message's last delivery never overlaps another message's delivery as a suspect.

Such deliveries pass through the `CrashGate`, inside their claim. A message that must wait is passed over, and
stays ready and uncounted. All other deliveries go around the gate.
"""

from __future__ import annotations

import threading
import time
from typing import NamedTuple

import attrs

from wsr_mq._ledger.change import Change, queue_keys
from wsr_mq._ledger.identity import Identity
from wsr_mq._ledger.views import failure_state
from wsr_mq._ledger.waiters import Waiter
from wsr_mq._model.clock import SECOND, Clock
from wsr_mq._model.forks import Stage, on_fork
from wsr_mq._store.rows import Row

HEAD_START = 5  # seconds
_PLACE_KEPT = 0.5  # seconds that one who waits keeps its place without asking again; longer than the poll
_NOTE_KEPT = 2 * SECOND


class Risk(NamedTuple):
    """What is at stake in a message's next delivery."""

    suspect: bool
    last: bool


_NO_RISK = Risk(suspect=False, last=False)


def risk_of(row: Row, max_deliveries: int | None) -> Risk:
    last = max_deliveries is not None and row.deliveries + 1 >= max_deliveries
    if not (last or row.trouble):
        return _NO_RISK
    return Risk(suspect=bool(row.trouble) and failure_state(row).crashed, last=last)


@attrs.frozen
class Entrant:
    """A delivery that is in the gate, or wants to be. It lasts as long as its holder."""

    message_id: str
    queue: str
    risk: Risk
    identity: Identity
    clock: Clock
    began: int  # by `clock`
    really_began: float = attrs.Factory(time.monotonic)

    def excludes(self, other: Entrant) -> bool:
        return (self.risk.suspect and other.risk.last) or (self.risk.last and other.risk.suspect)

    def holds_up(self, other: Entrant) -> bool:
        young = self.clock._monotonic() - self.began < HEAD_START * SECOND
        return self.excludes(other) or (young and self.risk.suspect and other.risk.suspect)


class CrashGate:
    def __init__(self, *, keeps_places: bool = True) -> None:
        self._keeps_places = keeps_places  # which goes by real time, and so has no part in a simulation
        self.reset()

    def reset(self) -> None:
        self._lock = threading.RLock()
        self._inside: dict[str, Entrant] = {}  # by holder
        self._suspects: dict[str, Entrant] = {}  # those of them that are suspects
        self._first: Entrant | None = None  # in line
        self._waiters: set[Waiter] = set()

    def enter(self, change: Change, holder: str, row: Row, risk: Risk) -> Entrant | None:
        """Returns the delivery that this one must wait for, if any. Repeating the call does no harm."""
        new = Entrant(row.id, row.queue, risk, change.identity, change.clock, change.clock._monotonic())
        with self._lock:
            self._remove(holder)
            first = self._first_in_line(but=new)
            for other in self._possible_obstacles(new):
                if other.holds_up(new):
                    self._first = first or (new if other.excludes(new) else None)
                    return other
            if first and first.excludes(new):
                return first
            self._first = first
            self._inside[holder] = new
            if risk.suspect:
                self._suspects[holder] = new
            return None

    def _possible_obstacles(self, entrant: Entrant) -> list[Entrant]:
        """Thousands of last deliveries may be inside, and each need only look at the suspects."""
        among = self._inside if entrant.risk.suspect else self._suspects
        for holder, other in list(among.items()):
            if not other.identity.holds(holder):
                self._remove(holder)
        return list(among.values())

    def _first_in_line(self, but: Entrant) -> Entrant | None:
        """A stream of last deliveries must not starve a suspect, nor the other way round.

        One that waits for a delivery that may have hung keeps nobody else waiting.
        """
        first, now = self._first, time.monotonic()
        if not (first and self._keeps_places) or now - first.really_began > _PLACE_KEPT:
            return None
        # A refusal passes over all of a queue's messages with that risk, so the first would never be asked.
        if first.message_id == but.message_id or (first.queue, first.risk) == (but.queue, but.risk):
            return None
        for other in self._possible_obstacles(first):
            if other.holds_up(first) and now - other.really_began > HEAD_START:
                return None
        return first

    def _remove(self, holder: str) -> None:
        self._inside.pop(holder, None)
        self._suspects.pop(holder, None)

    def wake_at_next_exit(self, waiter: Waiter) -> None:
        self._waiters.add(waiter)

    def exit(self, holder: str) -> None:
        if holder not in self._inside:
            return
        with self._lock:
            self._remove(holder)
            waiters, self._waiters = self._waiters, set()
        for waiter in list(waiters):
            waiter.wake()

    def leave(self, identity: Identity) -> None:
        """A manager that has closed keeps no place."""
        with self._lock:
            if self._first and self._first.identity is identity:
                self._first = None
            for holder, entrant in list(self._inside.items()):
                if entrant.identity is identity:
                    self._remove(holder)
            self._waiters = {waiter for waiter in list(self._waiters) if waiter.asleep}


PROCESS = CrashGate()  # for all managers, as a crash takes them all
on_fork(Stage.PROCESS, in_child=PROCESS.reset)


def _notes(queue: str, risk: Risk) -> str:
    return f"{queue_keys(queue)}\x02waits {risk.suspect:d}{risk.last:d} "


def note_wait(change: Change, row: Row, risk: Risk, obstacle: Entrant) -> None:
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
