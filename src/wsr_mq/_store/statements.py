"""What every group of statements needs of a driver.

Writes return nothing, so a driver may hold them back until the next query. A query for a partial index
repeats the index's condition, or SQLite would not use it.
"""

from __future__ import annotations

import abc
from collections.abc import Sequence
from typing import Any, ClassVar

PAGE = 500  # rows that one bounded step of a long job handles
_BOUND = 499  # values that a statement names, twice at most: an old SQLite binds 999


class Statements(abc.ABC):
    among: ClassVar[str] = "IN ({})"  # compares with a subquery that is run first
    skip_locked: ClassVar[str] = ""

    def __init__(self, manager: int) -> None:
        self.manager = manager
        self._mine = f"manager = {manager}"
        self._mine_unindexed = f"manager + 0 = {manager}"  # keeps the planner to a better index

    @abc.abstractmethod
    def query(self, sql: str, values: Sequence[Any] = ()) -> list[Any]: ...

    @abc.abstractmethod
    def run(self, sql: str, values: Sequence[Any] = ()) -> None: ...

    @abc.abstractmethod
    def run_many(self, sql: str, rows: Sequence[Sequence[Any]]) -> None: ...

    def expect(self, condition: str, values: Sequence[Any]) -> bool:
        """Whether a condition holds that nearly always does. A driver may guess so, and check that later."""
        return bool(self.query(f"SELECT {condition}", values)[0][0])

    def _pages(self, values: Sequence[Any]) -> list[tuple[str, Sequence[Any]]]:
        """For each page of the values, SQL that compares with them, and what to bind for it."""
        return [("= ?", values)] if len(values) == 1 else self._longer_pages(values)

    def _longer_pages(self, values: Sequence[Any]) -> list[tuple[str, Sequence[Any]]]:
        first = values[0] if values else None
        if type(first) is int and values == list(range(first, first + len(values))):
            return [("BETWEEN ? AND ?", [first, values[-1]])]  # as the seqs of one batch are
        pages = (values[start : start + _BOUND] for start in range(0, len(values), _BOUND))
        return [(f"IN ({'?, ' * (len(some) - 1)}?)", some) for some in pages]
