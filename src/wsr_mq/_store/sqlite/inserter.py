"""Inserts many rows to a statement, and binds only once a value that they all share."""

from __future__ import annotations

import functools
import sqlite3
from collections.abc import Sequence
from itertools import chain, compress
from typing import Any

_FEW = 8
_MANY = 100 if sqlite3.sqlite_version_info >= (3, 32) else 40  # before that, 999 values to a statement


class Inserter:
    def __init__(self, table: str, names: Sequence[str]) -> None:
        self._table = table
        self._names = names
        self._one = f"INSERT INTO {table} (manager, {', '.join(names)}) VALUES (1{', ?' * len(names)})"
        self._many = functools.lru_cache(256)(self._statement)

    def add(self, cursor: sqlite3.Cursor, rows: Sequence[Sequence[Any]], first: int | None) -> None:
        """The first of the names is the rows' number, which counts from `first`, or else SQLite gives."""
        if first is None or len(rows) < _FEW:
            for row in rows:
                cursor.execute(self._one, (first, *row))
                first = first and first + 1
            return
        for start in range(0, len(rows), _MANY):
            count = len(some := rows[start : start + _MANY])
            columns = [range(first + start, first + start + count), *zip(*some, strict=True)]
            same = (False, *(column.count(column[0]) == count for column in columns[1:]))
            varying = [column for column, shared in zip(columns, same, strict=True) if not shared]
            values = [column[0] for column in compress(columns, same)]
            values += chain.from_iterable(zip(*varying, strict=True))
            cursor.execute(self._many(same, count), values)

    def _statement(self, same: tuple[bool, ...], count: int) -> str:
        shared = list(compress(self._names, same))
        varying = [name for name in self._names if name not in shared]
        rows = ", ".join([f"({', '.join('?' * len(varying))})"] * count)
        return (  # OR FAIL spares a statement journal; the caller rolls back on any error
            f"INSERT OR FAIL INTO {self._table} (manager, {', '.join(shared + varying)}) "
            f"SELECT 1{', ?' * len(shared)}, * FROM (VALUES {rows})"
        )
