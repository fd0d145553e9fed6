"""The table of subscriptions. A selector is stored as JSON, which keeps any text whole.

A row whose topic's name is damaged is not found, so its checksum tells nobody. A topic therefore counts its
subscriptions, in the column where a queue has its `depth`.
"""

from __future__ import annotations

import json
import zlib

from wsr_mq._model.errors import StoreError
from wsr_mq._store.sql import Tx

_COUNT = "SELECT COUNT(*) FROM wsr_mq_subscriptions s WHERE s.manager = manager_id AND s.topic = name"


def checksum(topic: str, queue: str, stored_selector: str) -> int:
    return zlib.crc32(f"{topic} {queue} {stored_selector}".encode("utf-8", "replace"))


def of_topic(tx: Tx, topic: str) -> dict[str, str]:
    """Selectors by queue."""
    found = tx.query(
        "SELECT depth, queue, selector, checksum FROM wsr_mq_destinations LEFT JOIN wsr_mq_subscriptions s "
        "ON s.manager = manager_id AND s.topic = name WHERE manager_id = ? AND name = ? ORDER BY queue",
        (tx.manager, topic),
    )
    expected = found[0][0] if found else 0
    selectors = {}
    for _, queue, stored, crc in found:
        if queue is None:
            continue
        if crc != checksum(topic, queue, stored):
            raise StoreError(
                f"the stored subscription of {queue!r} to {topic!r} is damaged: subscribe the queue again, "
                "or, if that is not its name, delete the topic and declare it with its subscriptions",
                error_code="store_damaged",
            )
        selectors[queue] = json.loads(stored)
    if len(selectors) < expected:
        raise StoreError(
            f"a stored subscription to {topic!r} is damaged: subscribe its queues again",
            error_code="store_damaged",
        )
    return selectors


def has(tx: Tx, topic: str, queue: str, selector: str) -> bool:
    """False for a damaged one too, so that subscribing again replaces it."""
    stored = json.dumps(selector)
    found = tx.query(
        f"SELECT selector, checksum, ({_COUNT}) - depth FROM wsr_mq_destinations JOIN wsr_mq_subscriptions t "
        "ON t.manager = manager_id AND t.topic = name WHERE manager_id = ? AND name = ? AND t.queue = ?",
        (tx.manager, topic, queue),
    )
    return found == [(stored, checksum(topic, queue, stored), 0)]


def put(tx: Tx, topic: str, queue: str, selector: str) -> None:
    stored = json.dumps(selector)
    tx.run(
        "INSERT INTO wsr_mq_subscriptions VALUES (?, ?, ?, ?, ?) ON CONFLICT (manager, topic, queue) "
        "DO UPDATE SET selector = excluded.selector, checksum = excluded.checksum",
        (tx.manager, topic, queue, stored, checksum(topic, queue, stored)),
    )
    _recount(tx, topic)


def _recount(tx: Tx, topic: str) -> None:
    sql = f"UPDATE wsr_mq_destinations SET depth = ({_COUNT}) WHERE manager_id = ? AND name = ?"
    tx.run(sql, (tx.manager, topic))


def drop(tx: Tx, **columns: str) -> None:
    """Those with that `topic`, that `queue`, or both."""
    where = "".join(f" AND {name} = ?" for name in columns)
    rows = f"FROM wsr_mq_subscriptions WHERE manager = ?{where}"
    values = (tx.manager, *columns.values())
    topics = tx.query(f"SELECT DISTINCT topic {rows}", values)
    tx.run(f"DELETE {rows}", values)
    for (topic,) in topics:
        _recount(tx, topic)
