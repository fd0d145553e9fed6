"""The statements that read and prune events.

A commit writes each page that it touches whole, and wsr_mq_events has six indexes. So on SQLite new events
wait in wsr_mq_new_events, which has none, and move over together: see `sqlite/tx.py`. That gives two rules.
A lookup reads both tables in one statement, with `_find_events`, as two could miss an event that moves
between them. A statement that changes or deletes events comes after `index_events`.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import starmap
from typing import Any, ClassVar, NamedTuple

from wsr_mq._model.events import DEAD, FINAL, SENT
from wsr_mq._store.rows import EventRow
from wsr_mq._store.statements import Statements

_EVENT = ", ".join(EventRow._fields)


class End(NamedTuple):
    """A message's last event. History is forgotten in the order of (at, number)."""

    at: int
    number: int
    message_id: str
    events: int  # of that message, up to this one


class History(Statements):
    event_tables: ClassVar[Sequence[str]] = ("wsr_mq_events",)

    def index_events(self) -> None:
        """Brings all events into wsr_mq_events. A statement that changes events comes after it."""

    def _find_events(self, columns: str, where: str, values: Sequence[Any]) -> tuple[str, list[Any]]:
        """One statement, so that it misses no event that is being moved."""
        tables = self.event_tables
        selects = (
            f"SELECT {columns} FROM {table} WHERE {self._mine_unindexed} AND {where}" for table in tables
        )
        return " UNION ALL ".join(selects), [*values] * len(tables)

    def _numbered_events(self, where: str, values: Sequence[Any]) -> list[tuple[int, EventRow]]:
        found = self.query(*self._find_events(f"number, {_EVENT}", where, values))
        return [(number, EventRow(*fields)) for number, *fields in sorted(found)]

    def _events(self, where: str, values: Sequence[Any]) -> list[EventRow]:
        return [event for _, event in self._numbered_events(where, values)]

    def events(self, columns: Sequence[str], *keys: str) -> list[EventRow]:
        """All events, oldest first, of the messages that have one with such a key in one of the columns."""
        found: dict[int, EventRow] = {}
        for marks, some in self._pages(keys):
            ids = [
                self._find_events("message_id", f"{name} {marks} AND {name} <> ''", some) for name in columns
            ]
            among = self.among.format(" UNION ".join(sql for sql, _ in ids))
            bound = [value for _, values in ids for value in values]
            found.update(self._numbered_events(f"message_id {among}", bound))
        return [found[number] for number in sorted(found)]

    def events_after(self, number: int) -> list[tuple[int, EventRow]]:
        """With their numbers, in order."""
        return self._numbered_events("number > ?", (number,))

    def died_after(self, number: int) -> set[str]:
        """The ids of the messages that have died since that event."""
        found = self.query(*self._find_events("message_id", "number > ? AND kind = ?", (number, DEAD)))
        return {id for (id,) in found}

    def events_from(self, low: str, high: str) -> list[EventRow]:
        """Of the messages whose ids lie between these."""
        return self._events("message_id BETWEEN ? AND ?", (low, high))

    def arrivals_of_rows(self, seqs: Sequence[int]) -> dict[int, tuple[int, str]]:
        """By seq, the instant and the detail of the event with that number."""
        found = {}
        for marks, some in self._pages(seqs):
            statement = self._find_events("number, at, detail", f"number {marks}", some)
            for seq, at, detail in self.query(*statement):
                found[seq] = at, detail
        return found

    def arrivals_of_call(self, call_id: str) -> list[tuple[int, str, str, str, str]]:
        """(number, message id, queue, common id, detail) of the arrival of each message with that id."""
        columns = "number, message_id, queue, common_id, detail"
        return sorted(self.query(*self._find_events(columns, "call_id = ? AND call_id <> ''", (call_id,))))

    def common_id(self, message_id: str) -> str:
        """Of the request that the hub sent this message for, or ""."""
        found = self.query(*self._find_events("common_id", "message_id = ? AND kind = ?", (message_id, SENT)))
        return str(found[0][0]) if found else ""

    def release_history(self, trace_id: str, call_id: str) -> None:
        """Lets the events be pruned again that `prune` kept for a live instance. Those are all indexed."""
        release = (
            f"UPDATE wsr_mq_events SET final = 1 WHERE {self._mine_unindexed} AND final = 0 "
            f"AND kind IN ({', '.join(map(repr, sorted(FINAL)))})"
        )
        of_call = "SELECT message_id FROM wsr_mq_events WHERE call_id = ? AND call_id <> ''"
        self.run(f"{release} AND trace_id = ? AND trace_id <> ''", (trace_id,))
        self.run(f"{release} AND message_id {self.among.format(of_call)}", (call_id,))

    def drop_event(self, message_id: str, kind: str, after: int) -> None:
        """Deletes the message's event of that kind which has `after` such events before it."""
        self.index_events()
        one = (
            f"SELECT number FROM wsr_mq_events WHERE {self._mine_unindexed} AND message_id = ? AND kind = ? "
            f"ORDER BY number + 0 LIMIT 1 OFFSET {after}"
        )
        self.run(f"DELETE FROM wsr_mq_events WHERE number {self.among.format(one)}", (message_id, kind))

    def last_event_number(self) -> int:
        return max(
            int(self.query(f"SELECT COALESCE(MAX(number), 0) FROM {table}")[0][0])
            for table in self.event_tables
        )

    def first_event_number(self) -> int:
        """Or a lower one."""
        return int(self.query("SELECT COALESCE(MIN(number), 0) FROM wsr_mq_events")[0][0])

    def ends_after(self, at: int, number: int, now: int, limit: int) -> list[End]:
        """The next ends, but none that lies in the future. It comes after `index_events`."""
        events = (
            "SELECT COUNT(*) FROM wsr_mq_events a WHERE a.message_id = e.message_id "
            "AND a.manager + 0 = e.manager AND a.number + 0 <= e.number"
        )
        ends = f"SELECT * FROM wsr_mq_events WHERE {self._mine} AND final <> 0"
        found: list[End] = []
        # Two queries, because SQLite seeks on only the first column of (at, number) > (?, ?).
        for where, values in [("at = ? AND number > ?", (at, number)), ("at > ? AND at <= ?", (at, now))]:
            page = f"{ends} AND {where} ORDER BY at, number LIMIT {limit - len(found)}"
            sql = f"SELECT at, number, message_id, ({events}) FROM ({page}) AS e ORDER BY at, number"
            found += starmap(End, self.query(sql, values))
        return found

    def ends_up_to(self, at: int, number: int, limit: int) -> list[tuple[int, str]]:
        """(number, message id) of the oldest ends, up to that one."""
        oldest = self.query(
            f"SELECT at, number, message_id FROM wsr_mq_events WHERE {self._mine} AND final <> 0 AND at <= ? "
            f"ORDER BY at, number LIMIT {limit}",
            (at,),
        )
        return [(its_number, id) for its_at, its_number, id in oldest if (its_at, its_number) <= (at, number)]

    def stale(self, finished_before: int, now: int, limit: int) -> tuple[list[tuple[int, str]], list[str]]:
        """(number, message id) of the last events of messages that finished long ago, and expired keys."""
        ends = self.query(
            f"SELECT number, message_id FROM wsr_mq_events WHERE {self._mine} AND final <> 0 AND at < ? "
            f"ORDER BY at LIMIT {limit}",
            (finished_before,),
        )
        keys = self.query(
            f"SELECT key FROM wsr_mq_keys WHERE {self._mine} AND expires <> 0 AND expires <= ? "
            f"ORDER BY expires LIMIT {limit}",
            (now,),
        )
        return ends, [key for (key,) in keys]

    def prune(self, ends: Sequence[tuple[int, str]], keys: Sequence[str], now: int) -> None:
        self.index_events()
        if self.query(f"SELECT 1 FROM wsr_mq_instances WHERE {self._mine} LIMIT 1"):
            same = f"{self._mine_unindexed} AND trace_id = e.trace_id"
            live = f"SELECT 1 FROM wsr_mq_instances WHERE {same} LIMIT 1"
            # A signal, or a reply from another program, has the instance's id and a trace of its own.
            named = (
                "SELECT (SELECT 1 FROM wsr_mq_instances i WHERE i.manager = e.manager "
                "AND i.call_id = a.call_id) FROM wsr_mq_events a WHERE a.message_id = e.message_id "
                "AND a.call_id || '' <> '' LIMIT 1"
            )
            live = f"COALESCE(({live}), ({named}))"
            kept = {
                number
                for marks, some in self._pages([number for number, _ in ends])
                for (number,) in self.query(
                    f"SELECT number FROM wsr_mq_events e WHERE number {marks} AND ({live}) = 1", some
                )
            }
            self.run_many(
                "UPDATE wsr_mq_events SET final = 0 WHERE number = ?", [(number,) for number in kept]
            )
            ends = [end for end in ends if end[0] not in kept]
        # A message may have come back to this manager since, and then its arrival must stay.
        self.run_many(
            f"DELETE FROM wsr_mq_events WHERE {self._mine_unindexed} AND number + 0 <= ? AND message_id = ? "
            "AND (SELECT 1 FROM wsr_mq_messages WHERE seq = wsr_mq_events.number "
            "AND id = wsr_mq_events.message_id) IS NULL",
            ends,
        )
        # An application's open transaction may be using an expired key again.
        free = (
            f"SELECT key FROM wsr_mq_keys WHERE {self._mine} AND key = ? AND expires <= ?{self.skip_locked}"
        )
        sql = f"DELETE FROM wsr_mq_keys WHERE {self._mine} AND key = ({free})"
        self.run_many(sql, [(key, now) for key in keys])
