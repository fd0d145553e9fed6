"""Which transactions may still commit rows behind those that a reader has seen."""

from __future__ import annotations

from typing import NamedTuple

from wsr_mq._store.postgres.dialect import HOLDERS, SEQUENCE
from wsr_mq._store.sql import Tx


class Writers(NamedTuple):
    highest: int  # of the numbers given out. Each belongs to a finished transaction, or to one in `floors`.
    floors: dict[str, int]  # for each open transaction, a number below all of its own


def look_at_writers(tx: Tx, lock: int, earlier: Writers) -> Writers:
    """A writer holds `lock` before it draws a number, so one that is new since `earlier` drew a later one."""
    [(highest,)] = tx.query(f"SELECT COALESCE(pg_sequence_last_value({SEQUENCE}), 0)")
    found = tx.query(f"SELECT virtualtransaction, pid {HOLDERS}", (lock,))
    # PREPARE TRANSACTION leaves a writer without a process, and may rename it.
    return Writers(
        highest, {name: earlier.floors.get(name, earlier.highest if pid else 0) for name, pid in found}
    )
