"""Finds the ready rows that a receiver wants, a page at a time and outside the write lock."""

from __future__ import annotations

import heapq
import threading
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from typing import NamedTuple, Protocol, runtime_checkable

from wsr_mq._ledger.suspects import Risk, risk_of
from wsr_mq._ledger.views import as_next_delivery, pin_of
from wsr_mq._ledger.waiters import Waiter
from wsr_mq._model.selector import Selector
from wsr_mq._store.contract import Store
from wsr_mq._store.rows import READY, Row
from wsr_mq._store.sql import PAGE, START, Pin, Position

_FIRST_PAGE = 16


class Wanted(NamedTuple):
    selector: Selector | None
    waiting: frozenset[Risk] = (
        frozenset()
    )  # deliveries with one of these at stake must wait at the crash gate
    max_deliveries: int | None = None  # the queue's, by which to tell


@runtime_checkable
class ManyWriters(Protocol):
    """A store whose `settled` stands still for as long as one transaction stays open."""

    def writers(self) -> tuple[int, dict[str, int]]:
        """A seq that is settled but for these open transactions, and for each a seq below all of its own."""


class Search:
    """Remembers how far each rank holds no match, so that no later look goes over those rows again.

    A row can still become ready behind such a mark. It then gets a new `returned` stamp, and the
    search follows the stamps as it does the queue. Or a transaction that was open when the mark
    passed may commit it there. So when such a transaction ends, the marks go back to where it began.
    """

    _worth_marking = _FIRST_PAGE  # rows; on PostgreSQL, finding out how far marks may go has its own cost

    def __init__(self, store: Store, queue: str, wanted: Wanted) -> None:
        self._store = store
        self._queue = queue
        self._wanted = wanted
        self._pin = pin_of(wanted.selector)
        self._lock = threading.RLock()
        self._forget()

    def _forget(self) -> None:
        self._restarts = self._store.restarts
        self._settled = 0  # a mark may not pass this
        self._open: dict[str, int] = {}  # the writers that `_settled` has passed, and where each began
        self._marks: dict[int, int] = {}  # seq by rank
        self._stamp = 0, 0  # (returned, seq)
        self._returned: list[Position] = []  # a heap of matches; some may have gone since

    @property
    def worth_keeping(self) -> bool:
        return bool(self._marks)

    def find(self, limit: int, tried: Collection[int]) -> list[int]:
        with self._lock:
            if self._restarts != self._store.restarts:
                self._forget()
            found = self._look(limit + len(tried), settle=True)
            while self._rewind():  # after the look, so that it also covers a commit during the look
                found = self._look(limit + len(tried), settle=False)
        return [seq for _, seq in sorted(found) if seq not in tried][:limit]

    def _look(self, limit: int, *, settle: bool) -> set[Position]:
        behind = self._behind(limit, settle) if self._marks else []
        return {*behind, *islice(self._ahead(settle), limit)}

    def _settle(self) -> None:
        settled = self._store.settled()
        if isinstance(self._store, ManyWriters):  # by this second look, short transactions have ended
            settled, writers = self._store.writers()
            self._open = writers | self._open
        self._settled = settled

    def _rewind(self) -> bool:
        """Returns whether a writer has ended that the marks may have passed."""
        if not (self._open and isinstance(self._store, ManyWriters)):
            return False
        ended = self._open.keys() - self._store.writers()[1].keys()
        if not ended:
            return False
        floor = min(self._open[writer] for writer in ended)
        self._marks = {rank: min(mark, floor) for rank, mark in self._marks.items() if floor}
        self._stamp = min(self._stamp, (floor, 0))
        self._returned = sorted(set(self._returned))  # following the stamps again repeats some
        self._open = {writer: began for writer, began in self._open.items() if writer not in ended}
        return True

    def _matches(self, row: Row) -> bool:
        selector, waiting, max_deliveries = self._wanted
        if waiting and risk_of(row, max_deliveries) in waiting:
            return False
        return selector is None or selector.matches(as_next_delivery(row))

    def _page(self, after: Position, size: int) -> list[Row]:
        return self._store.read(lambda tx: tx.page(self._queue, READY, after, size, self._pin))

    def _ahead(self, settle: bool) -> Iterator[Position]:
        """The matches past the marks. It moves each rank's mark up to that rank's first match."""
        position, size = START, _FIRST_PAGE
        matched: set[int] = set()  # ranks
        while True:
            rows = self._page(position, size)
            for row in rows:
                mark = self._marks.get(row.rank, 0)
                if row.seq <= mark:  # jump, and read a new page from there
                    position = row.rank, mark
                    break
                position = row.rank, row.seq
                if self._matches(row):
                    matched.add(row.rank)
                    yield position
                elif row.seq <= self._settled and row.rank not in matched:
                    self._marks[row.rank] = row.seq
            else:
                unmarked = not matched and position[1] > self._settled
                if settle and unmarked and size == _FIRST_PAGE and len(rows) >= self._worth_marking:
                    self._settle()
                    position = START
                elif len(rows) < size:
                    return
                size = PAGE

    def _behind(self, limit: int, settle: bool) -> list[Position]:
        """The matches that have become ready behind the marks."""
        unsettled = self._follow_stamps(settle)
        found: set[Position] = set()
        while self._returned and len(found) < limit:
            seqs = {heapq.heappop(self._returned)[1] for _ in range(min(limit, len(self._returned)))}
            for row in self._peek(list(seqs)):
                if row.state == READY and row.queue == self._queue and self._matches(row):
                    found.add((row.rank, row.seq))
        for position in found:
            heapq.heappush(self._returned, position)
        return [*found, *unsettled]

    def _follow_stamps(self, settle: bool) -> list[Position]:
        """Returns the matches that are too recent to be remembered."""
        after, unsettled, passed = self._stamp, [], 0
        rows = self._returns(after)
        while rows:
            for row in rows:
                after, matches = (row.returned, row.seq), self._matches(row)
                if row.returned <= self._settled:
                    self._stamp = after
                    if matches:
                        heapq.heappush(self._returned, (row.rank, row.seq))
                else:
                    passed += 1
                    if matches:
                        unsettled.append((row.rank, row.seq))
            rows = self._returns(after)
        if settle and passed >= self._worth_marking:
            self._settle()
        return unsettled

    def _peek(self, seqs: list[int]) -> list[Row]:
        return self._store.read(lambda tx: tx.peek(seqs))

    def _returns(self, after: tuple[int, int]) -> list[Row]:
        return self._store.read(lambda tx: tx.returns(self._queue, after, PAGE))


class SelectorRouter(Search):
    """Reads each new message's headers once, however many selectors wait, and wakes one waiter for each.

    It passes for good over a message that matches none of them. That is safe, because a waiter makes an
    attempt of its own after it has armed itself, and so finds whatever came before.
    """

    _worth_marking = 1  # each message costs a test of every selector

    def __init__(self, store: Store, queue: str) -> None:
        super().__init__(store, queue, Wanted(None))
        self._by_pin: dict[Pin, dict[Waiter, None]] = {}
        self._routed: set[int] = set()  # seqs

    def route(self, waiters: Sequence[Waiter]) -> None:
        with self._lock:
            try:
                for waiter in waiters:
                    self._by_pin.setdefault(pin_of(waiter.selector), {})[waiter] = None
                self.find(len(waiters), ())
            finally:
                self._by_pin, self._routed = {}, set()

    def _matches(self, row: Row) -> bool:
        if row.seq in self._routed:
            return True
        message = as_next_delivery(row)
        pins: list[Pin] = [("correlation", row.correlation), ("call_id", row.call_id), None]
        for pin in pins:
            waiters = self._by_pin.get(pin, {})
            for waiter in list(waiters):
                if waiter.selector is None or waiter.selector.matches(message):
                    del waiters[waiter]
                    if waiter.wake():
                        self._routed.add(row.seq)
                        return True
        return False
