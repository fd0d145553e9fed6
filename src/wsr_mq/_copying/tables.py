"""What a copy does with each table. A test fails if a store has one that is not named here.

Seqs, event numbers and stamps come from a counter that all the managers of a PostgreSQL store share. So
the target sets a block of numbers aside, and each of the source's is raised by the same offset. That keeps
their order, and each seq equal to the number of its message's arrival.
"""

from __future__ import annotations

import contextlib
from collections.abc import Generator, Sequence
from typing import Any, NamedTuple

from wsr_mq._store.contract import Bulk
from wsr_mq._store.instances import StepRow, step_checksum
from wsr_mq.hcsc._record import SUMMARY, with_later_seqs

_MANAGER_COLUMNS = ("manager", "manager_id")
_BLOB_COLUMNS = ("body", "data")  # on SQLite, a damaged one may be of any type


class Table(NamedTuple):
    name: str
    mine: str = "manager = {manager}"  # SQL that picks one manager's rows
    numbers: tuple[str, ...] = ()  # the columns that hold the store's numbers, or 0 for none


MESSAGES = Table("wsr_mq_messages", numbers=("seq", "returned"))
EVENTS = Table("wsr_mq_events", numbers=("number",))
INSTANCES = Table("wsr_mq_instances")
STEPS = Table("wsr_mq_steps")  # a step's record holds seqs too

COPIED = (
    Table("wsr_mq_destinations", mine="manager_id = {manager}"),
    Table("wsr_mq_subscriptions"),
    Table("wsr_mq_flow"),
    # The seq that a queue's reordering has passed is not raised. It is only a place to go on from.
    Table("wsr_mq_keys"),
    Table("wsr_mq_ranges"),
    INSTANCES,
    STEPS,
    MESSAGES,
    Table(
        "wsr_mq_parts",
        mine="key IN (SELECT parts FROM wsr_mq_messages WHERE manager = {manager} AND parts <> '')",
    ),
    EVENTS,
)
# Only one database has each of these. Their rows are worked into the tables above before those are read.
FOLDED_IN = ("wsr_mq_new_events", "wsr_mq_unplaced", "wsr_mq_growth")
# These are about a store and its processes, so the target has its own.
OF_THE_STORE = ("wsr_mq_meta", "wsr_mq_managers", "wsr_mq_owners", "wsr_mq_commits")


def count_rows(source: Bulk, table: Table) -> int:
    [(count,)] = source.stream(f"SELECT COUNT(*) {_from(source, table)}")
    return int(count)


def rows_for_target(
    source: Bulk, table: Table, columns: Sequence[str], manager: int, offset: int
) -> Generator[Sequence[Any]]:
    """The rows as they are to be stored under that manager's number."""
    values = []
    for column in columns:
        if column in _MANAGER_COLUMNS:
            values.append(str(manager))
        elif column in table.numbers:
            values.append(f"CASE WHEN {column} = 0 THEN 0 ELSE {column} + {offset} END")
        elif column in _BLOB_COLUMNS:
            values.append(f"CAST({column} AS {source.tx.types['blob']})")
        else:
            values.append(column)
    with contextlib.closing(source.stream(f"SELECT {', '.join(values)} {_from(source, table)}")) as rows:
        for row in rows:
            if table is STEPS:
                yield _renumbered_step(dict(zip(columns, row, strict=True)), offset)
            else:
                yield row


def _from(source: Bulk, table: Table) -> str:
    return f"FROM {table.name} WHERE {table.mine.format(manager=source.tx.manager)}"


def _renumbered_step(fields: dict[str, Any], offset: int) -> list[Any]:
    """A damaged step stays as it is, as a new checksum would make it look sound."""
    call_id, number = fields["call_id"], fields["number"]
    step = StepRow(fields["record"], fields["format"], fields["body"])
    if number > SUMMARY and fields["checksum"] == step_checksum(call_id, number, step):
        step = step._replace(record=with_later_seqs(step.record, offset))
        fields.update(record=step.record, checksum=step_checksum(call_id, number, step))
    return list(fields.values())
