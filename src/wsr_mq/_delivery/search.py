"""Finds the ready rows that a receiver wants, a page at a time and outside the write lock."""

from __future__ import annotations

import heapq
import threading
from collections.abc import Collection, Iterator
from itertools import islice
from typing import NamedTuple, Protocol, runtime_checkable

from wsr_mq._ledger.turns import Risk, risk_of
from wsr_mq._ledger.views import as_next_delivery, pin_of
from wsr_mq._model.selector import Selector
from wsr_mq._store.contract import Store
from wsr_mq._store.rows import READY, Row
from wsr_mq._store.sql import PAGE, START, Position

_FIRST_PAGE = 16


class Wanted(NamedTuple):
    selector: Selector | None
    waiting: frozenset[Risk] = frozenset()  # deliveries with one of these at stake are out of turn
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

    def __init__(self, store: Store, queue: str, wanted: Wanted) -> None:
        self._store = store
        self._queue = queue
        self._wanted = wanted
        self._pin = pin_of(wanted.selector)
        self._lock = threading.Lock()
        self._forget()

    def _forget(self) -> None:
        self._restarts = self._store.restarts
        self._settled = 0  # a mark may not pass this
        self._open: dict[str, int] = {}  # the writers that `_settled` has passed, and where each began
        self._marks: dict[int, int] = {}  # seq by rank
        self._stamp = 0, 0  # (returned, seq)
        self._returned: list[Position] = []  # a heap of matches; some may have gone since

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
        if not (ended := self._open.keys() - self._store.writers()[1].keys()):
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
        position, size = START, _FIRST_PAGE
        matched: set[int] = set()
        while rows := self._page(position, size):
            for row in rows:
                if row.seq <= (mark := self._marks.get(row.rank, 0)):
                    position = row.rank, mark
                    break
                position = row.rank, row.seq
                if self._matches(row):
                    matched.add(row.rank)
                    yield position
                elif row.seq <= self._settled and row.rank not in matched:
                    self._marks[row.rank] = row.seq
            else:
                if len(rows) < size:
                    return
                if settle and size == _FIRST_PAGE and not matched and position[1] > self._settled:
                    self._settle()  # a long look: leave marks
                    position = START
                size = PAGE

    def _behind(self, limit: int, settle: bool) -> list[Position]:
        unsettled = self._follow_stamps(settle)
        found: set[Position] = set()
        while self._returned and len(found) < limit:
            some = {heapq.heappop(self._returned) for _ in range(min(limit, len(self._returned)))}
            rows = self._store.read(lambda tx: tx.peek([seq for _, seq in some]))  # noqa: B023
            ready = (row for row in rows if row.state == READY and row.queue == self._queue)
            found.update((row.rank, row.seq) for row in ready if self._matches(row))
        for position in found:
            heapq.heappush(self._returned, position)
        return [*found, *unsettled]

    def _follow_stamps(self, settle: bool) -> list[Position]:
        """Returns the matches that are too recent to be remembered."""
        after, unsettled, passed = self._stamp, [], 0
        while rows := self._store.read(lambda tx: tx.returns(self._queue, after, PAGE)):  # noqa: B023
            for row in rows:
                after, matches = (row.returned, row.seq), self._matches(row)
                if row.returned <= self._settled:
                    self._stamp = after
                    if matches:
                        heapq.heappush(self._returned, (row.rank, row.seq))
                else:
                    passed += 1
                    unsettled += [(row.rank, row.seq)] * matches
        if settle and passed > _FIRST_PAGE:
            self._settle()
        return unsettled
