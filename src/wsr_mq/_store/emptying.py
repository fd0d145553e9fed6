"""Empties one manager, as if nothing had ever been sent to it."""

from __future__ import annotations

from wsr_mq._store.instances import OPEN_KEYS
from wsr_mq._store.sql import Tx


def empty(tx: Tx) -> None:
    """Its definitions, settings and schedules stay, as other processes may be running on them.

    So do the numbers of the transfers that it has accepted, or a peer's retry would bring a message back.
    """
    mine = f"manager = {tx.manager}"
    tx.index_events()
    tx.run(f"DELETE FROM wsr_mq_parts WHERE key IN (SELECT parts FROM wsr_mq_messages WHERE {mine})")
    tables = ["messages", "instances", "steps", "events"]
    if tx.many_writers:
        tables += ["unplaced", "growth"]
    for table in tables:
        tx.run(f"DELETE FROM wsr_mq_{table} WHERE {mine}")
    tx.run(f"UPDATE wsr_mq_destinations SET depth = 0 WHERE manager_id = {tx.manager}")
    # The keys that expire are the dedup keys, and notes about messages and steps.
    tx.run(f"DELETE FROM wsr_mq_keys WHERE {mine} AND expires <> 0")
    tx.run(f"DELETE FROM wsr_mq_keys WHERE {mine} AND SUBSTR(key, 1, {len(OPEN_KEYS)}) = ?", (OPEN_KEYS,))
