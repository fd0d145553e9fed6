"""What every group of statements needs of a driver.

Writes return nothing, so a driver may hold them back until the next query. A query for a partial index
repeats the index's condition, or SQLite would not use it.
"""

from __future__ import annotations

import abc
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

PAGE = 500  # rows that one bounded step of a long job handles
_BOUND = 499  # values that a statement names, twice at most: an old SQLite binds 999


class Statements(abc.ABC):
    among: ClassVar[str] = "IN ({})"  # compares with a subquery that is run first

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

    def _pages(self, values: Sequence[Any]) -> Iterator[tuple[str, Sequence[Any]]]:
        """SQL that compares with some of the values, and what to bind for it."""
        for start in range(0, len(values), _BOUND):
            some = values[start : start + _BOUND]
            yield f"IN ({'?, ' * (len(some) - 1)}?)", some
