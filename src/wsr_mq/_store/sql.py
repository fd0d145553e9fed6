"""One transaction's view of one manager: each statement once, for all databases.

Those for queues, messages, keys and transfer numbers are here, and those for events are in `history`.
A driver supplies the abstract methods.

The ledger decides what becomes of a message. But a few of its rules are in the SQL, where one statement does
the work of several:

    front                                     the order, and that nothing goes out before a sweep that is due
                                              or while the queue is deferred
    collapsible                               only a row that has never been claimed can be replaced
    hold                                      a claim counts a delivery
    counter_shortfall, count, state_counts    which rows count towards a capacity or a depth
    History.prune                             a live instance keeps its history
"""

from __future__ import annotations

import abc
import functools
import operator
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import starmap
from typing import Any, ClassVar, Literal

import attrs

from wsr_mq._model.errors import StoreError
from wsr_mq._model.message import MAX_FINE_PRIORITY
from wsr_mq._model.queue import Queue, load_queue
from wsr_mq._store.history import History
from wsr_mq._store.rows import (
    ASLEEP,
    DELAYED,
    HELD,
    PARKED,
    PART,
    READY,
    STATES,
    NewEvent,
    QueueProbe,
    Row,
    StateCount,
)
from wsr_mq._store.statements import PAGE as PAGE

Position = tuple[int, int]  # (rank, seq)
Pin = tuple[Literal["correlation", "call_id"], str] | None  # a column, and the key that it must hold
START: Position = (-1 - MAX_FINE_PRIORITY, 0)
_HELD_PAGE = 400  # rows, so few that one statement can name both their seqs and their holders

_FIELDS = [field.name for field in attrs.fields(Row)]
INSERTED = _FIELDS[: _FIELDS.index("seq")]
_PLACE = ("queue", "state", "rank", "lane", "due", "wake", "ready_at")
_CHANGING = (*_PLACE, "trouble", "holder", "deliveries", "cause", "exempt", "expires", "call_id")
_changing = operator.attrgetter(*_CHANGING, "seq")
_ASSIGN = ", ".join(f"{name} = ?" for name in _CHANGING)


@functools.lru_cache(256)
def _probe(manager: int, many_writers: bool) -> str:
    rows = f"FROM wsr_mq_messages WHERE manager = {manager} AND queue = q.name"
    states = ", ".join(
        f"(SELECT rank {rows} AND state = {state} ORDER BY rank, seq LIMIT 1) IS NOT NULL"
        for state in (READY, HELD, PARKED)
    )
    unplaced = "0"
    if many_writers:
        notes = f"FROM wsr_mq_unplaced WHERE manager = {manager} AND queue = q.name"
        unplaced = f"(SELECT number {notes} ORDER BY number LIMIT 1) IS NOT NULL"
    return (
        f"SELECT definition, COALESCE((SELECT wake {rows} AND wake <> 0 ORDER BY wake LIMIT 1), 0), "
        f"{states}, {unplaced}, COALESCE(held_until, 0), COALESCE(counted_at, 0), COALESCE(tokens, 0) "
        f"FROM wsr_mq_destinations q LEFT JOIN wsr_mq_flow f ON f.manager = {manager} AND f.queue = q.name "
        f"WHERE manager_id = {manager}"
    )


class Tx(History):
    types: ClassVar[Mapping[str, str]]  # the blanks in the schema; "own" is for tables that only it needs
    driver: ClassVar[Literal["sqlite", "postgres"]]
    many_managers: ClassVar[bool]
    many_writers: ClassVar[bool]  # writes overlap, as on PostgreSQL, so each must lock what it relies on
    # It is the application's, among many writers. It may stay open for long, so it locks no lane or counter.
    stays_open: ClassVar[bool] = False
    select: ClassVar[str] = f"SELECT {', '.join(_FIELDS)} FROM wsr_mq_messages"
    part_data: ClassVar[str] = "data"
    for_update: ClassVar[str] = ""

    def __init__(self, manager: int) -> None:
        super().__init__(manager)
        self._definition = (
            f"SELECT definition FROM wsr_mq_destinations WHERE manager_id = {manager} AND name = ?"
        )
        self._my_destination = f"manager_id = {manager}"
        self._depth = "depth"  # SQL for the counter of the destination `q`
        self._on_queue = f"WHERE manager = {manager} AND queue = ?"

    @abc.abstractmethod
    def record(self, events: Sequence[NewEvent]) -> None:
        """Appends events, each numbered above all that there have ever been."""

    @abc.abstractmethod
    def insert(self, rows: Sequence[Row], arrivals: Sequence[NewEvent]) -> None:
        """Records the arrivals, and inserts each row with its arrival's number as its seq."""

    @abc.abstractmethod
    def next_stamp(self) -> str:
        """SQL for a number above all earlier stamps, to which the store's `settled` applies as to seqs."""

    @abc.abstractmethod
    def has_schema(self) -> bool: ...

    def touch(self) -> None:
        """Changes something, so that the commit syncs, and with it all the commits before."""
        self.run(f"SELECT {self.next_stamp()}")

    def before_enlisting(self) -> None:
        """Raises what the statements so far would, so that the function is not blamed for it."""

    def enlist(self, function: Callable[[Any], object]) -> None:
        """Calls `function` with the connection, and raises if it ended or spoiled the transaction."""
        raise NotImplementedError  # only in the transaction of a `write`

    # A database with one writer at a time needs none of these locks.

    def lock(self, keys: Collection[str]) -> None:
        """Keeps other transactions that name one of the keys waiting until this one ends."""

    def try_lock(self, key: str) -> bool:
        """Like `lock`, but returns False rather than wait."""
        return True

    def lock_queues(self, name: str) -> None:
        """Keeps out the library's other writers, and applications' transactions that use this queue or topic.

        It must be the transaction's first call.
        """

    def give_way(self) -> None:
        """Has the write raise `GaveWay`, rather than wait long for another's keys."""

    def hold_until_end(self, key: str) -> None:
        """In the application's transaction, lets the store's `has_ended` tell when that is over."""

    def lock_schema(self) -> None:
        """Keeps other processes from creating or migrating the tables."""

    # Lanes that a transaction which `stays_open` has left without a head

    def leave_unplaced(self, lanes: Collection[tuple[str, str]]) -> None:
        """Notes each (queue, lane), for a write that comes after the commit."""
        raise NotImplementedError

    def unplaced(self, queue: str) -> list[tuple[int, str]]:
        """(number, lane) of the first page of those notes."""
        return []

    def drop_unplaced(self, queue: str, numbers: Sequence[int]) -> None:
        raise NotImplementedError

    def unplaced_heads(self, queue: str, now: int) -> tuple[int, int]:
        """How many BLOCKED rows are due and lack only their placing, and since when the first has."""
        return 0, 0

    # Queues

    def queue(self, name: str) -> Queue | None:
        found = self.query(self._definition, (name,))
        return load_queue(found[0][0]) if found else None

    def has_destination(self, name: str) -> bool:
        return bool(self.query(self._definition, (name,)))

    def names(self, *, topics: bool = False) -> list[str]:
        sql = f"SELECT name, definition, topic FROM wsr_mq_destinations WHERE {self._my_destination}"
        names = []
        for name, text, flag in self.query(f"{sql} ORDER BY name"):
            try:
                is_topic = load_queue(text).kind == "topic"
            except StoreError:  # the flag has no checksum, so it counts only now
                is_topic = flag == 1
            if is_topic == topics:
                names.append(name)
        return names

    def put_queue(self, queue: Queue) -> None:
        self.run(
            "INSERT INTO wsr_mq_destinations (manager_id, name, definition, topic) "
            f"VALUES ({self.manager}, ?, ?, {queue.kind == 'topic':d}) ON CONFLICT (manager_id, name) "
            "DO UPDATE SET definition = excluded.definition, topic = excluded.topic",
            (queue.name, queue.dumps()),
        )

    def declaration(self, name: str) -> tuple[Queue, bool]:
        """What an existing queue was last declared as, and whether that is only what a migration found."""
        sql = f"SELECT declared, migrated FROM wsr_mq_destinations WHERE {self._my_destination} AND name = ?"
        found = self.query(sql, (name,))
        text, migrated = found[0] if found else ("", 0)
        return load_queue(text), migrated == 1

    def put_declaration(self, queue: Queue) -> None:
        sql = f"UPDATE wsr_mq_destinations SET declared = ?, migrated = 0 WHERE {self._my_destination}"
        self.run(f"{sql} AND name = ?", (queue.dumps(), queue.name))

    def flow(self, queue: str) -> tuple[int, int, float]:
        """(held until, counted at, tokens)."""
        found = self.query(
            f"SELECT held_until, counted_at, tokens FROM wsr_mq_flow {self._on_queue}", (queue,)
        )
        return found[0] if found else (0, 0, 0)

    def put_tokens(self, queue: str, counted_at: int, tokens: float) -> None:
        self.run(
            f"INSERT INTO wsr_mq_flow VALUES ({self.manager}, ?, 0, ?, ?) ON CONFLICT (manager, queue) "
            "DO UPDATE SET counted_at = excluded.counted_at, tokens = excluded.tokens",
            (queue, counted_at, float(tokens)),
        )

    def hold_back(self, queue: str, until: int) -> None:
        """It never shortens an earlier deferral."""
        self.run(
            f"INSERT INTO wsr_mq_flow VALUES ({self.manager}, ?, ?, 0, 0) ON CONFLICT (manager, queue) "
            "DO UPDATE SET held_until = excluded.held_until "
            "WHERE wsr_mq_flow.held_until < excluded.held_until",
            (queue, until),
        )

    def end_deferral(self, queue: str) -> None:
        self.run(f"UPDATE wsr_mq_flow SET held_until = 0 {self._on_queue}", (queue,))

    def drop_queue(self, name: str) -> None:
        self.run(f"DELETE FROM wsr_mq_flow {self._on_queue}", (name,))
        self.run(f"DELETE FROM wsr_mq_destinations WHERE {self._my_destination} AND name = ?", (name,))

    def counter(self, name: str) -> int:
        """The depth of a queue that has a capacity."""
        sql = f"SELECT {self._depth} FROM wsr_mq_destinations q WHERE {self._my_destination} AND name = ?"
        found = self.query(sql, (name,))
        return int(found[0][0]) if found else 0

    def counter_shortfall(self, name: str) -> int:
        """The queue's rows less its counter. It is one statement, so both are of the same moment."""
        rows = f"SELECT COUNT(*) FROM wsr_mq_messages {self._on_queue} AND exempt = 0"
        sql = f"SELECT ({rows}) - ({self._depth}) FROM wsr_mq_destinations q WHERE {self._my_destination}"
        found = self.query(f"{sql} AND name = ?", (name, name))
        return int(found[0][0]) if found else 0

    def move_counter(self, name: str, by: int) -> None:
        self.run(
            f"UPDATE wsr_mq_destinations SET depth = depth + ? WHERE {self._my_destination} AND name = ?",
            (by, name),
        )

    def probe(self, names: Sequence[str] | None = None) -> list[QueueProbe]:
        """Looks at some queues or all, at a cost that does not depend on their depth.

        One whose definition is damaged is left out.
        """
        select = _probe(self.manager, self.many_writers)
        if names is None:
            found = self.query(f"{select} ORDER BY name")
        else:
            found = []
            for marks, some in self._pages(names):
                found += self.query(f"{select} AND name {marks}", some)
        probes = []
        for text, *rest in found:
            try:
                queue = load_queue(text)
            except StoreError:
                continue
            if queue.kind != "topic":  # by the definition, which has a checksum
                probes.append(QueueProbe(queue, *rest))
        return probes

    # Finding messages

    def rows(self, where: str, values: Sequence[Any]) -> list[Row]:
        return list(starmap(Row, self.query(f"{self.select} {where}", values)))

    def _clear(self) -> str:
        """No row of the queue is waking, nor is the queue deferred. It takes (queue, now) twice."""
        waking = f"SELECT wake FROM wsr_mq_messages {self._on_queue} AND wake <> 0 ORDER BY wake LIMIT 1"
        deferred = f"SELECT held_until FROM wsr_mq_flow {self._on_queue}"
        return f"COALESCE(({waking}) > ?, TRUE) AND COALESCE(({deferred}) <= ?, TRUE)"

    def is_clear(self, queue: str, now: int) -> bool:
        return self.expect(self._clear(), (queue, now, queue, now))

    def front(self, queue: str, limit: int, now: int, *, if_all_placed: bool) -> list[Row]:
        """The first ready rows, locked.

        None while a row is waking, the queue is deferred or, if so asked, a lane is unplaced.
        """
        where = f"{self._on_queue} AND state = {READY} AND {self._clear()}"
        values = [queue, queue, now, queue, now]
        if if_all_placed and self.many_writers:
            note = f"SELECT number FROM wsr_mq_unplaced {self._on_queue} ORDER BY number LIMIT 1"
            where += f" AND ({note}) IS NULL"
            values.append(queue)
        return self.rows(f"{where} ORDER BY rank, seq LIMIT {limit}{self.skip_locked}", values)

    def first_ready(self, queue: str, limit: int) -> list[Row]:
        """Like `front`, whatever is waking."""
        where = f"{self._on_queue} AND state = {READY} ORDER BY rank, seq LIMIT {limit}{self.skip_locked}"
        return self.rows(where, (queue,))

    def page(self, queue: str, state: int, after: Position, limit: int, pin: Pin = None) -> list[Row]:
        where, values = f"{self._on_queue} AND state = {state}", [queue]
        if pin:
            where += f" AND {pin[0]} = ? AND {pin[0]} <> ''"
            values.append(pin[1])
        return self._after(where, values, "rank", after, limit)

    def returns(self, queue: str, after: tuple[int, int], limit: int) -> list[Row]:
        """Ready rows in the order of (returned, seq)."""
        where = f"{self._on_queue} AND state = {READY} AND returned <> 0"
        return self._after(where, [queue], "returned", after, limit)

    def _after(
        self, where: str, values: list[str], column: str, after: tuple[int, int], limit: int
    ) -> list[Row]:
        # Two queries, because SQLite seeks on only the first column of (column, seq) > (?, ?).
        same = f"{where} AND {column} = ? AND seq > ? ORDER BY seq LIMIT {limit}"
        rows = [] if after == START else self.rows(same, [*values, *after])
        if len(rows) < limit:
            rest = f"{where} AND {column} > ? ORDER BY {column}, seq LIMIT {limit - len(rows)}"
            rows += self.rows(rest, [*values, after[0]])
        return rows

    def get(self, seqs: Sequence[int], *, wait: bool = True) -> list[Row]:
        """The rows that still exist, locked. Without `wait`, those that another has locked are left out."""
        lock = self.for_update if wait else self.skip_locked
        return [
            row for marks, some in self._pages(seqs) for row in self.rows(f"WHERE seq {marks}{lock}", some)
        ]

    def peek(self, seqs: Sequence[int]) -> list[Row]:
        return [row for marks, some in self._pages(seqs) for row in self.rows(f"WHERE seq {marks}", some)]

    def after(self, seq: int, queue: str, limit: int) -> list[tuple[int, bool]]:
        """The next seqs of the whole store, each with whether it is on that queue."""
        sql = f"SELECT seq, {self._mine} AND queue = ? FROM wsr_mq_messages WHERE seq > ? ORDER BY seq"
        return self.query(f"{sql} LIMIT {limit}", (queue, seq))

    def with_ids(self, ids: Sequence[str]) -> list[Row]:
        """A row is found by its arrival's number, unless it has taken the place of one that it replaced."""
        rows = []
        for marks, some in self._pages(ids):
            arrivals, values = self._find_events("number", f"message_id {marks}", some)
            found = self.rows(f"WHERE {self._mine_unindexed} AND seq {self.among.format(arrivals)}", values)
            rows += [row for row in found if not row.collapse]
            if len({row.id for row in rows}) < len(ids):
                rows += self.rows(f"WHERE {self._mine_unindexed} AND collapse <> '' AND id {marks}", some)
        return rows

    def collapsible(self, queue: str, key: str, now: int, *, lock: bool) -> list[Row]:
        """The rows with that key that live past `now`, and have never been claimed, nor are being."""
        where = f"{self._on_queue} AND collapse = ? AND collapse <> '' AND deliveries = 0 AND trouble = ''"
        where += " AND exempt = 0 AND (expires = 0 OR expires > ?)"
        rows = self.rows(where + (self.skip_locked if lock else ""), (queue, key, now))
        return sorted(rows, key=operator.attrgetter("seq"))

    def lane(self, queue: str, lane: str, limit: int) -> list[Row]:
        # With `lane = ?`, PostgreSQL might walk the whole table in the order of seq.
        where = f"{self._on_queue} AND lane BETWEEN ? AND ? AND lane <> '' ORDER BY lane, seq LIMIT {limit}"
        return self.rows(where, (queue, lane, lane))

    def head(self, queue: str, lane: str) -> Row | None:
        """The lane's row that is not BLOCKED, or else its first."""
        rows = self.lane(queue, lane, 1)
        return rows[0] if rows else None

    def failed_heads(self, queue: str, now: int, limit: int) -> list[tuple[str, int]]:
        """(message id, since when) of the heads that have failed, and keep the next of their lane waiting.

        The longest wait comes first. A delivery in progress is already counted, and is no failure yet.
        """
        next_is_due = (
            f"SELECT CASE WHEN due > sent_at THEN due ELSE sent_at END FROM wsr_mq_messages {self._on_queue} "
            "AND lane BETWEEN head.lane AND head.lane AND lane <> '' AND seq <> head.seq "
            "AND (expires = 0 OR expires > ?) ORDER BY lane, seq LIMIT 1"
        )
        heads = (
            f"SELECT id, ({next_is_due}) AS since FROM wsr_mq_messages head {self._on_queue} "
            f"AND lane <> '' AND state IN ({HELD}, {READY}, {DELAYED}) "
            f"AND deliveries > CASE WHEN state = {HELD} THEN 1 ELSE 0 END"
        )
        sql = f"SELECT id, since FROM ({heads}) heads WHERE since <= ? ORDER BY since LIMIT {limit}"
        return self.query(sql, (queue, now, queue, now))

    def waking(self, queue: str, now: int, limit: int) -> list[Row]:
        where = f"{self._on_queue} AND wake <> 0 AND wake <= ? ORDER BY wake LIMIT {limit}"
        return self.rows(where, (queue, now))

    def wakes(self, queue: str, state: int, limit: int) -> list[tuple[int, int, int]]:
        """(rank, seq, wake) of the first rows in that state."""
        where = f"{self._on_queue} AND state = {state} ORDER BY rank, seq LIMIT {limit}"
        return self.query(f"SELECT rank, seq, wake FROM wsr_mq_messages {where}", (queue,))

    def holders(self, queue: str) -> list[tuple[str, int]]:
        """(holder, seq) of each held row."""
        return self.query(
            f"SELECT holder, seq FROM wsr_mq_messages {self._on_queue} AND state = {HELD} ORDER BY rank, seq",
            (queue,),
        )

    def handling(self, queue: str) -> list[tuple[str, str, int]]:
        """(holder, message id, since when) of each held row."""
        return self.query(
            f"SELECT holder, id, due FROM wsr_mq_messages {self._on_queue} AND state = {HELD}", (queue,)
        )

    def held_lanes(self, rows: Sequence[Row]) -> dict[int, str]:
        """The lanes of those rows that their holders still have. It locks them."""
        if len(rows) == 1:
            sql = f"SELECT seq, lane FROM wsr_mq_messages WHERE seq = ? AND holder = ?{self.for_update}"
            return dict(self.query(sql, (rows[0].seq, rows[0].holder)))
        lanes: dict[int, str] = {}
        for start in range(0, len(rows), _HELD_PAGE):
            holders = {row.seq: row.holder for row in rows[start : start + _HELD_PAGE]}
            [(seq_marks, seqs)] = self._pages(list(holders))
            [(holder_marks, names)] = self._pages(list(set(holders.values())))
            found = self.query(
                "SELECT seq, holder, lane FROM wsr_mq_messages "
                f"WHERE holder {holder_marks} AND seq {seq_marks}{self.for_update}",
                [*names, *seqs],
            )
            for seq, holder, lane in found:
                if holders[seq] == holder:
                    lanes[seq] = lane
        return lanes

    def count(self, queue: str, which: str = f"state < {ASLEEP}") -> int:
        sql = f"SELECT COUNT(*) FROM wsr_mq_messages {self._on_queue} AND {which}"
        return int(self.query(sql, (queue,))[0][0])

    def count_up_to(self, queue: str, limit: int) -> int:
        """Of its rows in any state."""
        rows = f"SELECT 1 FROM wsr_mq_messages {self._on_queue} LIMIT {limit}"
        return int(self.query(f"SELECT COUNT(*) FROM ({rows}) AS some_rows", (queue,))[0][0])

    def count_ahead(self, row: Row, limit: int) -> int:
        """Of the ready rows that come before this one in its queue's order, up to `limit`."""
        ready = f"SELECT 1 FROM wsr_mq_messages {self._on_queue} AND state = {READY}"
        rows = f"{ready} AND rank < ? UNION ALL {ready} AND rank = ? AND seq < ? LIMIT {limit}"
        values = row.queue, row.rank, row.queue, row.rank, row.seq
        return int(self.query(f"SELECT COUNT(*) FROM ({rows}) AS some_rows", values)[0][0])

    def counts(self, queue: str) -> dict[int, int]:
        """By state. Unlike `state_counts`, it reads only an index."""
        sql = f"SELECT COUNT(*) FROM wsr_mq_messages {self._on_queue} AND state ="
        [counts] = self.query(
            "SELECT " + ", ".join(f"({sql} {state})" for state in STATES), [queue] * len(STATES)
        )
        return {state: count for state, count in zip(STATES, counts, strict=True) if count}

    def state_counts(self, queue: str, now: int) -> list[StateCount]:
        found = self.query(
            f"SELECT state, due <= ?, cause, COUNT(*), MIN(sent_at), MIN(ready_at) "
            f"FROM wsr_mq_messages {self._on_queue} AND state < {ASLEEP} GROUP BY 1, 2, 3",
            (now, queue),
        )
        return [StateCount(*values) for values in found]

    def body(self, row: Row) -> bytes | None:
        """None if another transaction has removed the row."""
        if not row.parts:
            return row.body
        found = self.query(
            f"SELECT {self.part_data} FROM wsr_mq_parts WHERE key = ? ORDER BY number", (row.parts,)
        )
        return b"".join([data for (data,) in found]) if found or self.peek([row.seq]) else None

    # Changing messages

    def update(self, rows: Sequence[Row]) -> None:
        sql = f"UPDATE wsr_mq_messages SET {_ASSIGN}, returned = {self.next_stamp()} WHERE seq = ?"
        self.run_many(sql, list(map(_changing, rows)))

    def hold(self, seqs: Sequence[int], holder: str, now: int, *, numbered: bool) -> None:
        """With `numbered`, each row's holder is that text followed by the row's seq."""
        name = "CAST(? AS TEXT) || seq" if numbered else "?"
        sql = f"UPDATE wsr_mq_messages SET state = {HELD}, holder = {name}, deliveries = deliveries + 1"
        for marks, some in self._pages(seqs):
            self.run(f"{sql}, wake = 0, due = ? WHERE seq {marks}", [holder, now, *some])

    def delete(self, seqs: Sequence[int]) -> None:
        for marks, some in self._pages(seqs):
            self.run(f"DELETE FROM wsr_mq_messages WHERE seq {marks}", some)

    def move(self, row: Row, seq: int) -> None:
        """Gives a row the place of one that has been deleted."""
        self.run("UPDATE wsr_mq_messages SET seq = ? WHERE seq = ?", (seq, row.seq))
        row.seq = seq

    def delete_if_held(self, row: Row) -> bool:
        """A shortcut: deletes the row if it still has this holder and lane. A driver may always say False."""
        return False

    def put_parts(self, key: str, body: bytes) -> None:
        for start in range(0, len(body), PART):
            self.run(
                "INSERT INTO wsr_mq_parts VALUES (?, ?, ?)", (key, start // PART, body[start : start + PART])
            )

    def drop_parts(self, key: str) -> None:
        self.run("DELETE FROM wsr_mq_parts WHERE key = ?", (key,))

    # Values by key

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

    def take_key(self, key: str, value: str, now: int, expires: int) -> str | None:
        """Stores the value, unless the key has one that has not expired. Then it returns that one."""
        first = self.value(key, now)
        if first is None:
            self.put_value(key, value, expires)
        return first

    def values(self, prefix: str, now: int) -> dict[str, str]:
        sql = f"SELECT key, value FROM wsr_mq_keys WHERE {self._mine} AND key >= ? AND key < ?"
        return dict(self.query(f"{sql} AND (expires = 0 OR expires > ?)", (*_span(prefix), now)))

    def drop_keys(self, keys: Sequence[str]) -> None:
        for marks, some in self._pages(keys):
            self.run(f"DELETE FROM wsr_mq_keys WHERE {self._mine} AND key {marks}", some)

    def first_keys(self, prefix: str, limit: int) -> list[str]:
        sql = f"SELECT key FROM wsr_mq_keys WHERE {self._mine} AND key >= ? AND key < ? ORDER BY key"
        return [key for (key,) in self.query(f"{sql} LIMIT {limit}", _span(prefix))]

    def drop_values(self, prefix: str) -> None:
        self.run(f"DELETE FROM wsr_mq_keys WHERE {self._mine} AND key >= ? AND key < ?", _span(prefix))

    # The numbers that peers have sent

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
