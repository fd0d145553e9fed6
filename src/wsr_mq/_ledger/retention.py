"""Forgets the history of finished messages, by its age and by its number of events, and expired keys.

Both limits are stored, so that every process prunes alike. A write deals with a page at most.

The number is the hard part. A counter in each commit would cost a page on SQLite, and be a hot row on
PostgreSQL. Counting the table takes seconds. Events' numbers are no measure either, as live messages, other
managers and stamps use them up too. But they are an upper bound, so nothing is counted until the numbers in
the table span more than the limit. From then on a stored `Tally` follows the messages' last events in order,
and counts each message once. It sums them in about a hundred chunks. When the sum passes the limit, the
oldest chunk is dropped, and whatever lies before the remaining ones is pruned. Nothing is ever subtracted, so
a miscount, as of a commit that came late, leaves with its chunk.
"""

from __future__ import annotations

import json
from functools import partial

import attrs

from wsr_mq._ledger.ledger import Ledger
from wsr_mq._model.clock import SECOND
from wsr_mq._model.log import log
from wsr_mq._model.text import with_checksum, without_checksum
from wsr_mq._store import emptying
from wsr_mq._store.history import End
from wsr_mq._store.sql import PAGE, Tx

_AGE_KEY = "\x02history"
_EVENTS_KEY = "\x02history events"
_TALLY_KEY = "\x02history tally"
_DEFAULT_AGE = 7 * 86400 * SECOND
_DEFAULT_EVENTS = 10_000_000
_UNLIMITED = 2**62
_LOG_INTERVAL = 3600 * SECOND
_CHUNKS = 100
_COUNTS = 1000  # how often the tally is brought up to date while a limit's worth of events is written
_CLOCKS_DIFFER = 60 * SECOND  # a tally that is further ahead was made before the clock stepped back


@attrs.define
class Chunk:
    """The messages that ended after the chunk before, up to the event (at, number)."""

    at: int
    number: int
    events: int


@attrs.define
class Tally:
    dropped: Chunk = attrs.Factory(lambda: Chunk(at=-_UNLIMITED, number=0, events=0))  # the latest to go
    kept: list[Chunk] = attrs.Factory(list)  # oldest first
    caught_up_at: int = 0  # the highest event number when it last had all the ends

    @property
    def newest(self) -> Chunk:
        return self.kept[-1] if self.kept else self.dropped

    def add(self, ends: list[End], limit: int) -> None:
        chunk_size = limit // _CHUNKS
        for end in ends:
            events = end.events
            if self.kept and self.kept[-1].events < chunk_size:
                events += self.kept.pop().events
            self.kept.append(Chunk(end.at, end.number, events))
        total = sum(chunk.events for chunk in self.kept)
        while total > limit - chunk_size:  # which leaves room for what comes before the next count
            self.dropped = self.kept.pop(0)
            total -= self.dropped.events

    def dumps(self) -> str:
        chunks = [attrs.astuple(chunk) for chunk in (self.dropped, *self.kept)]
        return with_checksum(json.dumps({"chunks": chunks, "caught_up_at": self.caught_up_at}))


def _stored_tally(tx: Tx, now: int) -> Tally:
    """One that is missing, damaged or from the future is begun again."""
    text = without_checksum(tx.value(_TALLY_KEY, 0) or "")
    if text is None:
        return Tally()
    fields = json.loads(text)
    dropped, *kept = [Chunk(*chunk) for chunk in fields["chunks"]]
    tally = Tally(dropped, kept, fields["caught_up_at"])
    return tally if tally.newest.at <= now + _CLOCKS_DIFFER else Tally()


def empty(tx: Tx) -> None:
    """Deletes all messages, instances and history."""
    emptying.empty(tx)
    tx.drop_keys([_TALLY_KEY])


def count_afresh(tx: Tx) -> None:
    """For when the events have been given other numbers."""
    tx.drop_keys([_TALLY_KEY])


def limit_age(ledger: Ledger, duration: int) -> None:
    _set(ledger, _AGE_KEY, str(duration))


def limit_events(ledger: Ledger, count: int | None) -> None:
    _set(ledger, _EVENTS_KEY, "none" if count is None else str(count))


def _set(ledger: Ledger, key: str, text: str) -> None:
    def work(tx: Tx) -> None:
        tx.lock([_TALLY_KEY])
        tx.put_value(key, text)
        tx.drop_keys([_TALLY_KEY])

    if ledger.store.read(lambda tx: tx.value(key, 0)) != text:
        ledger.store.write(work)


def _limit(tx: Tx, key: str, default: int) -> int:
    stored = tx.value(key, 0)
    if stored is None:
        return default
    return int(stored) if str(stored).isdecimal() else _UNLIMITED  # damage must not cost the history


def history_duration(tx: Tx) -> int:
    return _limit(tx, _AGE_KEY, _DEFAULT_AGE)


class Pruner:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._next_log = 0  # by the manager's monotonic clock

    def prune(self) -> bool:
        """Does a page, or enough to keep up with this process. Returns whether more may be left."""
        ledger = self._ledger
        finished, ledger.finished = ledger.finished, 0
        now = ledger.clock._time()
        for _ in range(1 + finished // PAGE):
            more_by_age = _prune_page(ledger, now)
            more_by_number = self._trim_page(now)
            if not (more_by_age or more_by_number):
                return False
        return True

    def _trim_page(self, now: int) -> bool:
        ledger = self._ledger
        if not ledger.store.read(partial(_needs_trimming, now=now)):
            return False
        trimmed, more_left = ledger.store.write(partial(_trim, ledger=ledger), sync=False)
        if trimmed and ledger.clock._monotonic() >= self._next_log:
            self._next_log = ledger.clock._monotonic() + _LOG_INTERVAL
            limit = ledger.store.read(partial(_limit, key=_EVENTS_KEY, default=_DEFAULT_EVENTS))
            advice = "the oldest history goes before its time: raise history_events to keep more"
            keys = {"manager": ledger.name, "history_events": limit, "advice": advice}
            log("warning", "history.trimmed", keys)
        return more_left


def _prune_page(ledger: Ledger, now: int) -> bool:
    """It reads first, so that an idle manager takes no write lock."""
    ends, keys = ledger.store.read(lambda tx: tx.stale(now - history_duration(tx), now, PAGE))
    if ends or keys:
        ledger.store.write(lambda tx: tx.prune(ends, keys, now), sync=False)
    return len(ends) == PAGE or len(keys) == PAGE


def _needs_trimming(tx: Tx, now: int) -> bool:
    limit = _limit(tx, _EVENTS_KEY, _DEFAULT_EVENTS)
    last = tx.last_event_number()
    if last <= limit or last - tx.first_event_number() < limit - 1:
        return False
    return last - _stored_tally(tx, now).caught_up_at > limit // _COUNTS


def _trim(tx: Tx, ledger: Ledger) -> tuple[bool, bool]:
    """Counts a page and prunes one. Returns whether it pruned, and whether more may be left."""
    tx.lock([_TALLY_KEY])
    tx.index_events()
    last = tx.last_event_number()
    now = ledger.clock._time()
    tally = _stored_tally(tx, now)
    ends = tx.ends_after(tally.newest.at, tally.newest.number, now, PAGE)
    tally.add(ends, _limit(tx, _EVENTS_KEY, _DEFAULT_EVENTS))
    excess = tx.ends_up_to(tally.dropped.at, tally.dropped.number, PAGE)
    if excess:
        tx.prune(excess, [], now)
    more_left = len(ends) == PAGE or len(excess) == PAGE
    if not more_left:
        tally.caught_up_at = last
    tx.put_value(_TALLY_KEY, tally.dumps())
    return bool(excess), more_left
