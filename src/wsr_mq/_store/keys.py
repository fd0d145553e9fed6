"""The statements for values by key, and for the numbers that peers have sent."""

from __future__ import annotations

from collections.abc import Sequence

from wsr_mq._store.statements import Statements


class Keys(Statements):
    def value(self, key: str, now: int) -> str | None:
        sql = f"SELECT value FROM wsr_mq_keys WHERE {self._mine} AND key = ? AND (expires = 0 OR expires > ?)"
        found = self.query(sql, (key, now))
        return found[0][0] if found else None

    def put_value(self, key: str, value: str, expires: int = 0) -> None:
        self.run(
            f"INSERT INTO wsr_mq_keys VALUES ({self.manager}, ?, ?, ?) ON CONFLICT (manager, key) "
            "DO UPDATE SET value = excluded.value, expires = excluded.expires",
            (key, value, expires),
        )

    def values(self, prefix: str, now: int) -> dict[str, str]:
        sql = f"SELECT key, value FROM wsr_mq_keys WHERE {self._mine} AND key >= ? AND key < ?"
        return dict(self.query(f"{sql} AND (expires = 0 OR expires > ?)", (*_span(prefix), now)))

    def drop_keys(self, keys: Sequence[str]) -> None:
        for marks, some in self._pages(keys):
            self.run(f"DELETE FROM wsr_mq_keys WHERE {self._mine} AND key {marks}", some)

    def drop_values(self, prefix: str) -> None:
        self.run(f"DELETE FROM wsr_mq_keys WHERE {self._mine} AND key >= ? AND key < ?", _span(prefix))

    def ranges(self, stream: str, low: int, high: int) -> list[tuple[int, int]]:
        """The stream's ranges that reach into low..high."""
        select = f"SELECT low, high FROM wsr_mq_ranges WHERE {self._mine} AND stream = ? AND high"
        inside = self.query(f"{select} BETWEEN ? AND ? ORDER BY high", (stream, low, high))
        beyond = self.query(f"{select} > ? ORDER BY high LIMIT 1", (stream, high))
        return inside + [found for found in beyond if found[0] <= high]

    def replace_ranges(self, stream: str, old: set[tuple[int, int]], new: set[tuple[int, int]]) -> None:
        sql = f"DELETE FROM wsr_mq_ranges WHERE {self._mine} AND stream = ? AND high = ?"
        self.run_many(sql, [(stream, high) for _, high in old - new])
        sql = f"INSERT INTO wsr_mq_ranges (manager, stream, low, high) VALUES ({self.manager}, ?, ?, ?)"
        self.run_many(sql, [(stream, *found) for found in new - old])


def _span(prefix: str) -> tuple[str, str]:
    return prefix, prefix[:-1] + chr(ord(prefix[-1]) + 1)
