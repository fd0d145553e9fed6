"""Schedules: a message at each tick, sent once however many processes declare it.

The store has a schedule's times, and its last and next tick. Its message is in the code that declares it, so
only such a process sends. A tick is sent in the write that moves `next` on, which makes it happen once
through any crash, and a send that is refused leaves it due.

During a deploy, two processes may declare different times. The later one is stored, and both follow it.
"""

from __future__ import annotations

import copy
import json
from functools import partial
from typing import Any, cast

import attrs

from wsr_mq._ledger import send
from wsr_mq._ledger.change import Change
from wsr_mq._ledger.ledger import Ledger
from wsr_mq._ledger.send import Draft, SendOptions
from wsr_mq._model.clock import SECOND, to_datetime
from wsr_mq._model.codec import make_header
from wsr_mq._model.errors import ConfigurationError, JMSException, StoreError
from wsr_mq._model.events import ScheduleInfo
from wsr_mq._model.log import log
from wsr_mq._model.message import Message, error_info, without_traceback
from wsr_mq._model.text import with_checksum, without_checksum
from wsr_mq._model.ticks import Times

SCHEDULED_FOR = "ScheduledFor"
_KEYS = "\x02schedule "  # then its name
_NEVER = 2**62
_RECHECK = 60 * SECOND  # how soon a process follows times that another has declared
# A clock that steps back repeats no tick. But one that was further ahead than this was simply wrong, and
# waiting for its next tick would silence the schedule.
_FURTHEST_STEP_BACK = 7 * 86400 * SECOND


@attrs.frozen
class _Stored:
    name: str
    queue: str
    times: Times
    last: int  # or 0
    next: int
    timed_at: int  # what the clock said when `next` was worked out

    def dumps(self) -> str:
        return with_checksum(json.dumps(attrs.asdict(self)))


def _load(text: str) -> _Stored:
    plain = without_checksum(text)
    if plain is None:
        raise StoreError("a stored schedule is damaged: declare it again", error_code="store_damaged")
    fields = json.loads(plain)
    return _Stored(**{**fields, "times": Times(**fields["times"])})


def listed(change: Change) -> list[ScheduleInfo]:
    found = []
    for _, text in sorted(change.tx.values(_KEYS, 0).items()):
        stored = _load(text)
        last = to_datetime(stored.last) if stored.last else None
        following = None if stored.next == _NEVER else to_datetime(stored.next)
        found.append(ScheduleInfo(name=stored.name, queue=stored.queue, last=last, next=following))
    return found


class Schedule:
    """As this process has declared it."""

    def __init__(
        self, ledger: Ledger, name: str, queue: str, body: Any, times: Times, options: SendOptions
    ) -> None:
        for option in ("dedup_key", "at", "connection"):
            if option in options:
                raise ConfigurationError(
                    f"a schedule takes no {option}, as each tick is a new send: leave it out"
                )
        self.name = name
        self._ledger = ledger
        self._queue = queue
        self._times = times
        self._body = body
        self._options = options
        self._next = 0
        self._seen_at = -_NEVER  # when `_next` was read, by the monotonic clock
        self._refused: int | None = None  # the tick whose refusal has been logged
        draft = self._draft(times, ledger.clock._time())  # so that a mistake is raised at the declaration
        self._body, self._options = copy.deepcopy(body), cast(SendOptions, {**options})
        self._options["properties"] = draft.header["properties"]
        ledger.read(partial(send.check_can_ever_take, draft=draft))

    def _draft(self, times: Times, tick: int) -> Draft:
        options = self._options.copy()
        given = options.get("properties", self._body.properties if isinstance(self._body, Message) else None)
        own = make_header({"properties": given}).get("properties", {})
        options["properties"] = {**own, SCHEDULED_FOR: times.local(tick).isoformat()}
        return send.prepare(self._ledger, self._queue, self._body, options, None)

    def _read(self, change: Change) -> _Stored | None:
        """One that is damaged, or was timed by a wrong clock, counts as none, and so starts afresh."""
        text = change.tx.value(_KEYS + self.name, 0)
        if not (text and without_checksum(text)):
            return None
        stored = _load(text)
        return None if max(stored.last, stored.timed_at) > change.now + _FURTHEST_STEP_BACK else stored

    def declare(self) -> None:
        """If nothing has changed, as at most starts, it only reads."""
        stored = self._ledger.read(self._read)
        if stored is None or (stored.queue, stored.times) != (self._queue, self._times):
            self._ledger.write(self._store)

    def _store(self, change: Change) -> _Stored:
        change.lock([], [_KEYS + self.name])
        old = self._read(change)
        if old and old.times == self._times:
            new = attrs.evolve(old, queue=self._queue)
        else:
            last = old.last if old else 0
            following = self._times.after(max(change.now, last)) or _NEVER
            new = _Stored(self.name, self._queue, self._times, last, following, change.now)
        change.tx.put_value(_KEYS + self.name, new.dumps())
        return new

    def until_next(self) -> int | None:
        """How long until its next tick. None if that was refused, as the next poll is then soon enough."""
        if self._next == self._refused:
            return None
        return max(self._next - self._ledger.clock._time(), 0)

    def tick_if_due(self) -> bool:
        """Returns whether it sent. What is wrong with this schedule alone must hold up no other."""
        ledger, clock = self._ledger, self._ledger.clock
        if clock._time() < self._next and clock._monotonic() < self._seen_at + _RECHECK:
            return False
        stored = ledger.read(self._read) or ledger.write(self._store)
        self._next, self._seen_at = stored.next, clock._monotonic()
        now = clock._time()
        if stored.next > now:
            return False
        try:
            tick = stored.times.latest(stored.next, now)
            sent = attrs.evolve(stored, last=tick, next=stored.times.after(tick) or _NEVER, timed_at=now)
            return self._send(self._draft(stored.times, tick), stored, sent)
        except JMSException as error:
            store_failed = isinstance(error, StoreError) and error.error_code != "store_damaged"
            if store_failed or ledger.closed:
                raise
            if self._refused != stored.next:
                self._refused = stored.next
                keys = {"manager": ledger.name, "queue": self._queue, "schedule": self.name}
                log("error", "schedule.refused", keys, without_traceback(error_info(error)))
            return False

    def _send(self, draft: Draft, before: _Stored, after: _Stored) -> bool:
        def work(change: Change) -> bool:
            send.lock_for(change, [draft], keys=[_KEYS + self.name])
            if self._read(change) != before:  # another process was quicker
                return False
            send.send_all(change, [draft], {"schedule": self.name})
            change.tx.put_value(_KEYS + self.name, after.dumps())
            return True

        send.may_be_refused(self._ledger, draft, 0)  # so that a queue which stays full costs no write lock
        was_sent = self._ledger.write(work)
        self._next = after.next if was_sent else 0
        if was_sent and self._ledger.observer is not None:
            self._ledger.observer.sent([draft])
        return was_sent
