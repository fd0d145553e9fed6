"""Who listens, and what they are handling. Each process lists its started listeners in the store."""

from __future__ import annotations

import json
import os
import socket
from collections.abc import Sequence
from typing import NamedTuple

from wsr_mq._ledger.change import Change, queue_keys
from wsr_mq._ledger.identity import listener_of, owner_of
from wsr_mq._ledger.ledger import Ledger
from wsr_mq._model.clock import to_datetime
from wsr_mq._model.events import WorkerInfo
from wsr_mq._store.sql import Tx

_KEYS = "\x02listeners "  # then the owner


class Started(NamedTuple):
    number: int  # among its process's listeners
    queue: str
    concurrency: int
    stalled: bool  # it has too many abandoned threads to take a message


def publish(ledger: Ledger, listeners: Sequence[Started]) -> None:
    """Replaces this process's list, and drops those of dead processes."""
    owner, entry = ledger.identity.owner, json.dumps([socket.gethostname(), os.getpid(), listeners])
    ledger.store.register_owner(owner)
    others = _lists(ledger).keys() - {owner}
    gone = others - ledger.store.alive(others)

    def work(change: Change) -> None:
        for name in sorted(gone if listeners else {*gone, owner}):
            change.tx.drop_values(_KEYS + name)
        if listeners:
            change.tx.put_value(_KEYS + owner, entry)
            change.tx.drop_keys(sorted({_reply_key(listener.queue) for listener in listeners}))

    ledger.write(work, sync=False)


def note_reply_queue(ledger: Ledger, queue: str) -> None:
    """So that nobody misses a listener on it. The note lasts until one starts there."""

    def work(change: Change) -> None:
        change.queue(queue)  # raises if there is none
        change.tx.put_value(_reply_key(queue), "yes")

    if not is_reply_queue(ledger, queue):
        ledger.write(work, sync=False)


def is_reply_queue(ledger: Ledger, queue: str) -> bool:
    return ledger.store.read(lambda tx: tx.value(_reply_key(queue), 0)) is not None


def _reply_key(queue: str) -> str:
    return f"{queue_keys(queue)}\x02replies"


def known_owners(tx: Tx) -> set[str]:
    """Those that have listed listeners or hold messages, dead or alive."""
    owners = {key.removeprefix(_KEYS) for key in tx.values(_KEYS, 0)}
    for queue in tx.names():
        owners.update(owner_of(holder) for holder, _ in tx.holders(queue))
    return owners


def _lists(ledger: Ledger) -> dict[str, str]:
    found = ledger.read(lambda change: change.tx.values(_KEYS, 0))
    return {key.removeprefix(_KEYS): entry for key, entry in found.items()}


def workers(ledger: Ledger, queue: str | None = None) -> list[tuple[WorkerInfo, bool]]:
    """Each with whether it is stalled."""
    lists, own = _lists(ledger), ledger.identity.owner
    alive = ledger.store.alive(lists.keys() - {own}) | {own}
    found: dict[tuple[str, int | None], tuple[WorkerInfo, bool]] = {}
    handling: dict[tuple[str, int | None], dict[str, object]] = {}
    for owner in sorted(lists.keys() & alive):
        host, pid, listeners = json.loads(lists[owner])
        for number, name, concurrency, stalled in listeners:
            if queue in (None, name):
                info = WorkerInfo(name, host, pid, concurrency, handling.setdefault((owner, number), {}))  # type: ignore[arg-type]
                found[owner, number] = info, stalled
    for name in {info.queue for info, _ in found.values()}:
        for holder, id, began in ledger.store.read(lambda tx: tx.handling(name)):  # noqa: B023
            handling.get((owner_of(holder), listener_of(holder)), {})[id] = to_datetime(began)
    return sorted(found.values(), key=lambda entry: entry[0].queue)
