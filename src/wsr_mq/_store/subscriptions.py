"""The table of subscriptions. A selector is stored as JSON, which keeps any text whole."""

from __future__ import annotations

import json
import zlib

from wsr_mq._model.errors import StoreError
from wsr_mq._store.sql import Tx

_OF_TOPIC = "SELECT queue, selector, checksum FROM wsr_mq_subscriptions WHERE manager = ? AND topic = ?"


def checksum(topic: str, queue: str, stored_selector: str) -> int:
    return zlib.crc32(f"{topic} {queue} {stored_selector}".encode("utf-8", "replace"))


def of_topic(tx: Tx, topic: str) -> dict[str, str]:
    """Selectors by queue."""
    selectors = {}
    for queue, stored, crc in tx.query(f"{_OF_TOPIC} ORDER BY queue", (tx.manager, topic)):
        if crc != checksum(topic, queue, stored):
            raise StoreError(
                f"the stored subscription of {queue!r} to {topic!r} is damaged: subscribe the queue again, "
                "or, if that is not its name, delete the topic and declare it with its subscriptions",
                error_code="store_damaged",
            )
        selectors[queue] = json.loads(stored)
    return selectors


def has(tx: Tx, topic: str, queue: str, selector: str) -> bool:
    """False for a damaged one too, so that subscribing again replaces it."""
    stored = json.dumps(selector)
    found = tx.query(f"{_OF_TOPIC} AND queue = ?", (tx.manager, topic, queue))
    return found == [(queue, stored, checksum(topic, queue, stored))]


def put(tx: Tx, topic: str, queue: str, selector: str) -> None:
    stored = json.dumps(selector)
    tx.run(
        "INSERT INTO wsr_mq_subscriptions VALUES (?, ?, ?, ?, ?) ON CONFLICT (manager, topic, queue) "
        "DO UPDATE SET selector = excluded.selector, checksum = excluded.checksum",
        (tx.manager, topic, queue, stored, checksum(topic, queue, stored)),
    )


def drop(tx: Tx, **columns: str) -> None:
    """Those with that `topic`, that `queue`, or both."""
    where = "".join(f" AND {name} = ?" for name in columns)
    tx.run(f"DELETE FROM wsr_mq_subscriptions WHERE manager = ?{where}", (tx.manager, *columns.values()))
