"""The table of subscriptions. A selector is stored as JSON, which keeps any text whole."""

from __future__ import annotations

import json

from wsr_mq._store.sql import Tx


def of_topic(tx: Tx, topic: str) -> dict[str, str]:
    """Selectors by queue."""
    sql = "SELECT queue, selector FROM wsr_mq_subscriptions WHERE manager = ? AND topic = ? ORDER BY queue"
    return {queue: json.loads(selector) for queue, selector in tx.query(sql, (tx.manager, topic))}


def selector(tx: Tx, topic: str, queue: str) -> str | None:
    """None if the queue is not subscribed."""
    sql = "SELECT selector FROM wsr_mq_subscriptions WHERE manager = ? AND topic = ? AND queue = ?"
    return next((json.loads(text) for (text,) in tx.query(sql, (tx.manager, topic, queue))), None)


def put(tx: Tx, topic: str, queue: str, selector: str) -> None:
    tx.run(
        "INSERT INTO wsr_mq_subscriptions VALUES (?, ?, ?, ?) "
        "ON CONFLICT (manager, topic, queue) DO UPDATE SET selector = excluded.selector",
        (tx.manager, topic, queue, json.dumps(selector)),
    )


def drop(tx: Tx, **columns: str) -> None:
    """Those with that `topic`, that `queue`, or both."""
    where = "".join(f" AND {name} = ?" for name in columns)
    tx.run(f"DELETE FROM wsr_mq_subscriptions WHERE manager = ?{where}", (tx.manager, *columns.values()))
