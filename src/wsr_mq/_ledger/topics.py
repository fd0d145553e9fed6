"""Topics. A subscription is an ordinary queue, which gets a copy of each publication that it selects.

A topic is stored as a queue's definition is, and holds no row. Each copy is a message of its own, so claims
and settlements know nothing of topics. The invariant: all the copies of a publication commit together.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING

import attrs

from wsr_mq._ledger import passage
from wsr_mq._ledger.change import Change, Facts
from wsr_mq._ledger.views import as_next_delivery
from wsr_mq._model.errors import InvalidDestinationError
from wsr_mq._model.events import PUBLISHED, SENT
from wsr_mq._model.queue import MAX_NAME, Queue
from wsr_mq._model.selector import Selector, parse_selector
from wsr_mq._store import subscriptions as table
from wsr_mq._store.rows import Row

if TYPE_CHECKING:
    from wsr_mq._ledger.send import Draft


def _topic(change: Change, name: str) -> Queue:
    found = change.find_queue(name)
    if found is None:
        raise InvalidDestinationError(
            f"there is no topic {name!r}: check the spelling, or declare it with create_topic()", queue=name
        )
    if found.kind != "topic":
        raise InvalidDestinationError(
            f"{name!r} is a {found.kind} queue: give a topic", error_code="wrong_queue_kind", queue=name
        )
    return found


def delete(change: Change, name: str) -> None:
    _topic(change, name)
    table.drop(change.tx, topic=name)
    change.tx.drop_queue(name)
    passage.forget_topic(change, name)


def subscriptions(change: Change, topic: str) -> dict[str, str | None]:
    _topic(change, topic)
    return {queue: selector or None for queue, selector in table.of_topic(change.tx, topic).items()}


def is_subscribed(change: Change, topic: str, queue: str, selector: Selector | None) -> bool:
    _topic(change, topic)
    return table.has(change.tx, topic, queue, selector.text if selector else "")


def subscribe(change: Change, topic: str, queue: str, selector: Selector | None) -> None:
    _topic(change, topic)
    if change.queue(queue).kind == "dead":
        raise InvalidDestinationError(
            f"{queue!r} is a dead queue: subscribe a local or transfer queue",
            error_code="wrong_queue_kind",
            queue=queue,
        )
    table.put(change.tx, topic, queue, selector.text if selector else "")


def unsubscribe(change: Change, topic: str, queue: str) -> None:
    _topic(change, topic)
    table.drop(change.tx, topic=topic, queue=queue)


@functools.lru_cache(64)
def _parsed(texts: tuple[str, ...]) -> list[Selector | None]:
    """A topic may have more selectors than `parse_selector` remembers."""
    return [parse_selector(text) for text in texts]


def selector_texts(change: Change, topic: str) -> dict[str, str]:
    """By subscribed queue. They are read once in a write."""
    if topic not in change.subscriptions:
        change.subscriptions[topic] = table.of_topic(change.tx, topic)
    return change.subscriptions[topic]


def subscribers(change: Change, draft: Draft) -> list[Queue]:
    """The queues that get a copy."""
    message = as_next_delivery(draft.row)
    texts = selector_texts(change, draft.row.queue)
    selectors = _parsed(tuple(texts.values()))
    queues = []
    for name, selector in zip(texts, selectors, strict=True):
        if not selector or selector.matches(message):
            queue = change.find_queue(name)
            if queue is None:  # deleted just now, which an application's transaction does not prevent
                continue
            leads_back = draft.sender and _leads_back(draft, queue)
            if not leads_back:
                queues.append(queue)
    return queues


def _leads_back(draft: Draft, queue: Queue) -> bool:
    """Whether the queue leads to a topic that the publication has passed on its way here."""
    if queue.kind != "transfer":
        return False
    if queue.remote_manager == draft.sender and passage.is_from_unnamed_topic(draft.row.id):
        return True  # it may, and that manager would publish it again
    return passage.names_topic(draft.row.id, queue.remote_manager, queue.remote_queue)


def publish(change: Change, draft: Draft, queues: Sequence[Queue], facts: Facts) -> None:
    """Adds a copy to each of the queues, which must have been found open."""
    row = draft.row
    change.record_arrival(PUBLISHED, row, draft.header, {**facts, "copies": len(queues)})
    copy_facts = {name: value for name, value in facts.items() if name not in ("sender", "successor_of")}
    copy_facts.update(parent=row.id, topic=row.queue)
    lifetime_start = change.now if draft.sender else row.sent_at
    for queue in queues:
        copy = _copy_for(change, draft, queue)
        if not row.expires:
            copy.expires = lifetime_start + queue.ttl if queue.ttl else 0
        change.warn_if_it_expires_first(copy)
        change.add(queue, copy, draft.header, draft.body, SENT, copy_facts)


def _copy_for(change: Change, draft: Draft, queue: Queue) -> Row:
    """The draft keeps its copies: if the write is repeated, one must not take a second transfer number."""
    if queue.name not in draft.copies:
        row = draft.row
        number = len(draft.copies) + 1
        if queue.kind == "transfer":
            id = passage.travelling_id(row.id, draft.stamp, change.identity.manager, row.queue, number)
        else:
            id = f"{row.id}{passage.COPY}{number}"
            if len(id) > MAX_NAME:
                id = passage.shortened(row.id) + f"{passage.COPY}{number}"
        draft.copies[queue.name] = attrs.evolve(row, id=id, trace_id=row.trace_id or row.id, dedup="")
    return draft.copies[queue.name]
