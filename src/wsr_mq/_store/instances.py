"""The tables of persistent processes: a row for each live instance, and one for each of its steps."""

from __future__ import annotations

import json
import re
import zlib
from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

from wsr_mq._model.calls import SERVICE
from wsr_mq._model.codec import load_header
from wsr_mq._model.errors import MessageFormatError
from wsr_mq._model.inspection import InstanceQuery
from wsr_mq._model.text import index_key
from wsr_mq._store.rows import ASLEEP, PARKED, Row, checksum, new_row
from wsr_mq._store.sql import Tx


class InstanceRow(NamedTuple):
    call_id: str
    process: str
    queue: str  # the reception
    message_id: str  # of its request
    trace_id: str
    since: int
    waiting_for: str = ""  # for people
    awaits: str = "[]"  # JSON: the inputs that its open step takes
    checksum: int = 0  # as stored

    @property
    def is_damaged(self) -> bool:
        return self.checksum != instance_checksum(self.queue, self.message_id, self.awaits)


def instance_checksum(queue: str, message_id: str, awaits: str) -> int:
    """It covers the columns by which a signal, cancel or reply finds the request and wakes it."""
    return zlib.crc32(f"{queue} {message_id} {awaits}".encode("utf-8", "replace"))


class StepRow(NamedTuple):
    record: str  # JSON
    format: int
    body: bytes

    def __repr__(self) -> str:
        return f"<StepRow {self.record}>"  # without its body


REQUEST_COPY = -1  # its number among the steps
OPEN_KEYS = "\x02open "
_COLUMNS = ", ".join(InstanceRow._fields)
_REPLACE = ", ".join(f"{name} = excluded.{name}" for name in InstanceRow._fields[1:])


def lock_key(call_id: str) -> str:
    return f"instance {call_id}"


def get(tx: Tx, call_id: str) -> InstanceRow | None:
    found = tx.query(
        f"SELECT {_COLUMNS} FROM wsr_mq_instances WHERE manager = ? AND call_id = ?", (tx.manager, call_id)
    )
    return InstanceRow(*found[0]) if found else None


def is_unused(tx: Tx, call_id: str) -> bool:
    found = f"SELECT 1 FROM wsr_mq_instances WHERE manager = {tx.manager} AND call_id = ?"
    return tx.expect(f"({found}) IS NULL", (call_id,))


def page(tx: Tx, after: str, limit: int) -> list[InstanceRow]:
    sql = f"SELECT {_COLUMNS} FROM wsr_mq_instances WHERE manager = ? AND call_id > ? ORDER BY call_id"
    return [InstanceRow(*values) for values in tx.query(f"{sql} LIMIT {limit}", (tx.manager, after))]


def find(tx: Tx, query: InstanceQuery, start: int, limit: int) -> list[InstanceRow]:
    where, values = _matching(tx, query)
    order = "since, call_id" if query.longest_first else "call_id"
    sql = f"SELECT {_COLUMNS} FROM wsr_mq_instances WHERE {where} ORDER BY {order} LIMIT ? OFFSET ?"
    return [InstanceRow(*found) for found in tx.query(sql, [*values, limit, start])]


def count(tx: Tx, query: InstanceQuery) -> int:
    where, values = _matching(tx, query)
    return int(tx.query(f"SELECT COUNT(*) FROM wsr_mq_instances WHERE {where}", values)[0][0])


def _matching(tx: Tx, query: InstanceQuery) -> tuple[str, list[str]]:
    where, values = f"manager = {tx.manager}", []
    if query.text:
        where += " AND LOWER(call_id || ' ' || process || ' ' || waiting_for) LIKE LOWER(?) ESCAPE '!'"
        values.append("%" + re.sub("[!%_]", r"!\g<0>", query.text) + "%")
    if query.only_dead:
        where += f" AND (queue, message_id) IN ({_dead_requests(tx)})"
    return where, values


def _on_receptions(tx: Tx) -> str:
    receptions = f"SELECT queue FROM wsr_mq_instances WHERE manager = {tx.manager}"
    return f"wsr_mq_messages WHERE manager = {tx.manager} AND queue IN ({receptions})"


def _dead_requests(tx: Tx) -> str:
    """An instance is dead if its request is parked, or has left the reception."""
    return (
        f"SELECT queue, message_id FROM wsr_mq_instances WHERE manager = {tx.manager} "
        f"EXCEPT SELECT queue, id FROM {_on_receptions(tx)} AND state <> {PARKED}"
    )


def dead_by_reception(tx: Tx) -> dict[str, tuple[int, str]]:
    """How many instances are dead, and the id of one."""
    where, values = _matching(tx, InstanceQuery(only_dead=True))
    sql = f"SELECT queue, COUNT(*), MIN(call_id) FROM wsr_mq_instances WHERE {where} GROUP BY queue"
    return {queue: (number, call_id) for queue, number, call_id in tx.query(sql, values)}


def first_timers(tx: Tx) -> dict[str, int]:
    """By reception, when the first of its sleeping rows is to wake."""
    sql = (
        f"SELECT queue, MIN(wake) FROM {_on_receptions(tx)} AND state = {ASLEEP} AND wake > 0 GROUP BY queue"
    )
    return dict(tx.query(sql))


def put(tx: Tx, row: InstanceRow) -> None:
    row = row._replace(checksum=instance_checksum(row.queue, row.message_id, row.awaits))
    tx.run(
        f"INSERT INTO wsr_mq_instances (manager, {_COLUMNS}) VALUES (?{', ?' * len(row)}) "
        f"ON CONFLICT (manager, call_id) DO UPDATE SET {_REPLACE}",
        (tx.manager, *row),
    )


def set_wait(tx: Tx, request: Row, waiting_for: str, awaits: str, since: int) -> None:
    checksum = instance_checksum(request.queue, request.id, awaits)
    tx.run(
        "UPDATE wsr_mq_instances SET waiting_for = ?, awaits = ?, since = ?, checksum = ? "
        "WHERE manager = ? AND call_id = ?",
        (waiting_for, awaits, since, checksum, tx.manager, request.call_id),
    )


def drop(tx: Tx, call_id: str, trace_id: str) -> None:
    for table in ("wsr_mq_instances", "wsr_mq_steps"):
        tx.run(f"DELETE FROM {table} WHERE manager = ? AND call_id = ?", (tx.manager, call_id))
    tx.drop_values(f"{OPEN_KEYS}{call_id}/")
    tx.release_history(trace_id, call_id)


def steps(tx: Tx, call_id: str) -> dict[int, StepRow]:
    """By number, in order, without the copy of the request."""
    return _steps(tx, call_id, f"number > {REQUEST_COPY}")


def _steps(tx: Tx, call_id: str, which: str) -> dict[int, StepRow]:
    """Raises `MessageFormatError` if one is damaged."""
    rows = tx.query(
        f"SELECT number, checksum, record, format, CAST(body AS {tx.types['blob']}) FROM wsr_mq_steps "
        f"WHERE manager = ? AND call_id = ? AND {which} ORDER BY number",
        (tx.manager, call_id),
    )
    found = {}
    for number, stored_checksum, record, format, body in rows:
        found[number] = StepRow(record, format, body)
        if stored_checksum != step_checksum(call_id, number, found[number]):
            raise MessageFormatError(
                f"a recorded step of the instance {call_id!r} is damaged: "
                "reconcile what its steps did, purge its request, and check the disk",
                error_code="undecodable",
            )
    return found


def step_checksum(call_id: str, number: int, step: StepRow) -> int:
    about = f"{call_id} {number} {step.format} {step.record}".encode("utf-8", "replace")
    return zlib.crc32(about, zlib.crc32(step.body))


def put_step(tx: Tx, call_id: str, number: int, step: StepRow) -> None:
    tx.run(
        "INSERT INTO wsr_mq_steps VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (manager, call_id, number) "
        "DO UPDATE SET record = excluded.record, format = excluded.format, body = excluded.body, "
        "checksum = excluded.checksum",
        (tx.manager, call_id, number, *step, step_checksum(call_id, number, step)),
    )


# Keys


def open_key(step_id: str) -> str:
    call_id, _, rest = step_id.partition("/")
    return f"{OPEN_KEYS}{index_key(call_id)}/{index_key(rest)}"


def late_key(step_id: str) -> str:
    return f"\x02late {index_key(step_id)}"


def cancel_key(call_id: str) -> str:
    """There while a cancel has revived the instance, and no delivery has heeded that yet."""
    return f"{OPEN_KEYS}{call_id}/ cancelled"


# An instance's request


def request_of(tx: Tx, instance: InstanceRow, *, lock: bool = True) -> Row | None:
    """On the reception or in a dead queue."""
    rows = [row for row in tx.with_ids([instance.message_id]) if row.call_id == instance.call_id]
    rows = [row for row in rows if row.queue == instance.queue] or [row for row in rows if row.cause]
    if not rows:  # history is the index by id, and no checksum covers it
        rows = [
            row for row in of_call_on(tx, [instance.queue], instance.call_id) if row.id == instance.message_id
        ]
    if rows and lock:
        rows = tx.get([rows[0].seq])
    return rows[0] if rows else None


def keep_copy_of_request(tx: Tx, row: Row) -> None:
    """Made when it dies, as only then can something take it from its instance."""
    put_step(tx, row.call_id, REQUEST_COPY, as_copy(row, tx.body(row) or b""))


def as_copy(row: Row, body: bytes) -> StepRow:
    return StepRow(json.dumps([row.header, row.sent_at, row.trouble, row.checksum]), row.format, body)


def copy_of_request(tx: Tx, instance: InstanceRow) -> tuple[Row, bytes] | tuple[None, None]:
    copy = _steps(tx, instance.call_id, f"number = {REQUEST_COPY}").get(REQUEST_COPY)
    if copy is None:
        return None, None
    header, sent_at, trouble, stored_checksum = json.loads(copy.record)
    trace_id = "" if instance.trace_id == instance.message_id else instance.trace_id
    row = new_row(
        instance.queue, instance.message_id, trace_id, sent_at, load_header(header) or {}, copy.format
    )
    row.header, row.trouble, row.call_id = header, trouble, instance.call_id
    row.checksum = checksum(row, copy.body)
    return (row, copy.body) if row.checksum == stored_checksum else (None, None)


# The messages of a call


def of_call_on(
    tx: Tx, queues: Sequence[str], call_id: str, *, after: int = 0, state: int | None = None
) -> list[Row]:
    """On one queue or two, in the order of their arrival."""
    on_queues = "queue = ?" if len(queues) == 1 else "queue IN (?, ?)"
    where = f"WHERE manager = {tx.manager} AND {on_queues} AND call_id = ? AND call_id <> '' AND seq + 0 > ?"
    if state is not None:
        where += f" AND state = {state}"
    rows = tx.rows(where, (*queues, call_id, after))
    return sorted(rows, key=attrgetter("seq"))


def naming_a_service(tx: Tx, queue: str, call_id: str) -> list[Row]:
    """A call's requests, and few others: not its backlog of signals, which may be thousands. In order."""
    where = f"WHERE manager = {tx.manager} AND queue = ? AND call_id = ? AND call_id <> '' AND header LIKE ?"
    return sorted(tx.rows(where, (queue, call_id, f'%"{SERVICE}"%')), key=attrgetter("seq"))


def _filed(tx: Tx) -> str:
    return f"WHERE manager = {tx.manager} AND queue = ? AND call_id <> ''"


def next_filed(tx: Tx, queue: str, key: str, after: int) -> list[Row]:
    where = f"{_filed(tx)} AND call_id = ? AND seq > ?"
    return tx.rows(f"{where} ORDER BY state, rank, seq LIMIT 1", (queue, key, after))


def all_filed(tx: Tx, instance: InstanceRow) -> list[Row]:
    return tx.rows(f"{_filed(tx)} AND call_id > ? AND call_id < ?", _filed_span(instance))


def count_filed(tx: Tx, instance: InstanceRow) -> int:
    sql = f"SELECT COUNT(*) FROM wsr_mq_messages {_filed(tx)} AND call_id > ? AND call_id < ?"
    return int(tx.query(sql, _filed_span(instance))[0][0])


def ends_alone(tx: Tx, request: Row) -> bool:
    """Whether it is an instance's request, and the reception has no other message of its call."""
    call_id = request.call_id
    instance = f"SELECT message_id FROM wsr_mq_instances WHERE manager = {tx.manager} AND call_id = ?"
    other = f"SELECT 1 FROM wsr_mq_messages {_filed(tx)} AND call_id >= ? AND call_id < ? AND id <> ? LIMIT 1"
    values = call_id, request.id, request.queue, call_id, f"{call_id}!", request.id
    return tx.expect(f"COALESCE(({instance}) = ?, FALSE) AND ({other}) IS NULL", values)


def starts_alone(tx: Tx, request: Row, dead_queue: str, stopped_key: str) -> bool:
    """Whether neither queue has another message of its call, and that key is not set."""
    other = (
        f"SELECT 1 FROM wsr_mq_messages WHERE manager = {tx.manager} AND queue IN (?, ?) AND call_id = ? "
        "AND call_id <> '' AND seq + 0 <> ? LIMIT 1"
    )
    stopped = f"SELECT 1 FROM wsr_mq_keys WHERE manager = {tx.manager} AND key = ?"
    values = request.queue, dead_queue, request.call_id, request.seq, stopped_key
    return tx.expect(f"({other}) IS NULL AND ({stopped}) IS NULL", values)


def _filed_span(instance: InstanceRow) -> tuple[str, str, str]:
    return instance.queue, f"{instance.call_id} ", f"{instance.call_id}!"


def sent_by_hub(tx: Tx, call_id: str) -> list[Row]:
    """The call's messages that the hub has sent and this manager still has, on whichever queue."""
    arrivals = tx.arrivals_of_call(call_id)
    ids = {id for _, id, _, common_id, _ in arrivals if common_id}
    return tx.with_ids(sorted(ids))


def facts_in(detail: str) -> Mapping[str, Any]:
    """Of an event. A damaged one has none, as history must not stop an instance."""
    try:
        return dict(json.loads(detail or "{}").get("facts", {}))
    except (ValueError, TypeError, AttributeError):
        return {}


def requests_in_history(tx: Tx, queue: str, call_id: str) -> list[tuple[int, str, Mapping[str, Any]]]:
    """(number, message id, facts) of each request's first arrival on that queue, in order."""
    found: dict[str, tuple[int, str, Mapping[str, Any]]] = {}
    for number, id, on, _, detail in tx.arrivals_of_call(call_id):
        if (
            on == queue
            and id not in found
            and '"input":true' not in detail
            and '"started":true' not in detail
        ):
            found[id] = number, id, facts_in(detail)
    return list(found.values())
