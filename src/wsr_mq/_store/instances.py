"""The tables of persistent processes: a row for each live instance, and one for each of its steps."""

from __future__ import annotations

import zlib
from typing import NamedTuple

from wsr_mq._model.errors import MessageFormatError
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


class StepRow(NamedTuple):
    record: str  # JSON
    format: int
    body: bytes

    def __repr__(self) -> str:
        return f"<StepRow {self.record}>"  # without its body


_COLUMNS = ", ".join(InstanceRow._fields)
_REPLACE = ", ".join(f"{name} = excluded.{name}" for name in InstanceRow._fields[1:])


def lock_key(call_id: str) -> str:
    return f"instance {call_id}"


def get(tx: Tx, call_id: str) -> InstanceRow | None:
    found = tx.query(
        f"SELECT {_COLUMNS} FROM wsr_mq_instances WHERE manager = ? AND call_id = ?", (tx.manager, call_id)
    )
    return InstanceRow(*found[0]) if found else None


def page(tx: Tx, after: str, limit: int) -> list[InstanceRow]:
    sql = f"SELECT {_COLUMNS} FROM wsr_mq_instances WHERE manager = ? AND call_id > ? ORDER BY call_id"
    return [InstanceRow(*values) for values in tx.query(f"{sql} LIMIT {limit}", (tx.manager, after))]


def put(tx: Tx, row: InstanceRow) -> None:
    tx.run(
        f"INSERT INTO wsr_mq_instances (manager, {_COLUMNS}) VALUES (?{', ?' * len(row)}) "
        f"ON CONFLICT (manager, call_id) DO UPDATE SET {_REPLACE}",
        (tx.manager, *row),
    )


def drop(tx: Tx, call_id: str) -> None:
    for table in ("wsr_mq_instances", "wsr_mq_steps"):
        tx.run(f"DELETE FROM {table} WHERE manager = ? AND call_id = ?", (tx.manager, call_id))


def step_checksum(call_id: str, number: int, step: StepRow) -> int:
    about = f"{call_id} {number} {step.format} {step.record}".encode("utf-8", "replace")
    return zlib.crc32(about, zlib.crc32(step.body))


def steps(tx: Tx, call_id: str) -> list[StepRow]:
    """Raises `MessageFormatError` if one is damaged."""
    rows = tx.query(
        f"SELECT number, checksum, record, format, CAST(body AS {tx.types['blob']}) FROM wsr_mq_steps "
        "WHERE manager = ? AND call_id = ? ORDER BY number",
        (tx.manager, call_id),
    )
    found = []
    for number, checksum, record, format, body in rows:
        step = StepRow(record, format, body)
        if checksum != step_checksum(call_id, number, step):
            raise MessageFormatError(
                f"a recorded step of the instance {call_id!r} is damaged: "
                "reconcile what its steps did, purge its request, and check the disk",
                error_code="undecodable",
            )
        found.append(step)
    return found


def put_step(tx: Tx, call_id: str, number: int, step: StepRow) -> None:
    tx.run(
        "INSERT INTO wsr_mq_steps VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (manager, call_id, number) "
        "DO UPDATE SET record = excluded.record, format = excluded.format, body = excluded.body, "
        "checksum = excluded.checksum",
        (tx.manager, call_id, number, *step, step_checksum(call_id, number, step)),
    )
