"""Reads whose cost does not grow with a body or a queue."""

from __future__ import annotations

from wsr_mq._store.rows import Row
from wsr_mq._store.sql import Tx


def first_part(tx: Tx, row: Row) -> bytes:
    """The body, or the first `PART` bytes of it."""
    if not row.parts:
        return row.body
    found = tx.query(f"SELECT {tx.part_data} FROM wsr_mq_parts WHERE key = ? AND number = 0", (row.parts,))
    return b"".join([data for (data,) in found])


def last_seq(tx: Tx) -> int:
    return int(tx.query("SELECT COALESCE(MAX(seq), 0) FROM wsr_mq_messages", ())[0][0])
