"""Sending, in two steps: `prepare` at the call, and storing at the commit.

`prepare` writes nothing. It checks the options, encodes the body and gives the message its id, so bad input
fails at the line that sent it, and a body that the caller changes afterwards is not affected. The result is a
`Draft`. `send` stores one in a write of its own, and `send_all` stores a transaction's. Only then is the
queue looked at: whether it exists, is paused or is full, and whether the dedup key has been used.

The invariant: a message, its event and its dedup key commit together. A write may run twice, so storing a
draft again must give the same message.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from datetime import datetime
from functools import partial
from typing import Any, TypedDict

import attrs

from wsr_mq._ledger import peers, topics
from wsr_mq._ledger.change import NO_FACTS, Change, Facts, place_of, queue_keys
from wsr_mq._ledger.ledger import Ledger
from wsr_mq._model.access import Access, BarredName, note_barred_names
from wsr_mq._model.clock import Duration, due_instant
from wsr_mq._model.codec import HEADERS, TRACE_CONTEXT, Header, check_text, dumps, encode_body, make_header
from wsr_mq._model.errors import (
    ConfigurationError,
    InvalidDestinationError,
    QueueFullError,
    QueuePausedError,
    TransactionRolledBackError,
)
from wsr_mq._model.events import SENT
from wsr_mq._model.message import Message, Property
from wsr_mq._model.queue import Queue, check_queue_name, lifetime
from wsr_mq._model.text import index_key
from wsr_mq._store.rows import COLLAPSE_KEY, Row, new_row

_PEERS_KEY = "\x02"  # what a named peer's dedup key begins with, as no `index_key` does


@attrs.define
class Draft:
    """A message between the call that sends it and the commit that stores it."""

    row: Row
    header: Header
    body: bytes = attrs.field(repr=False)
    persistent: bool = True  # whether its commit must be synced
    parent: str = ""  # the id of the message that was being handled
    successor: bool = False  # whether its parent is a dead message that it replaces
    sender: str = ""  # the manager that it came from, for a publication by transfer
    stamp: str = ""  # for its copies' ids, if its own may not be unique
    copies: dict[str, Row] = attrs.Factory(dict)  # of a publication, by queue
    first_call_id: str = ""  # of the earlier send that it turned out to repeat
    expires: int = 0  # an inherited expiry. Its `ttl` then counts only after a redrive.

    def carry(self, context: dict[str, str]) -> None:
        """Gives the message a W3C trace context."""
        self.header[TRACE_CONTEXT] = context
        self.row.header = dumps(self.header)


# The message whose handler is running, so that even a send beside its context joins its trace.
handling: ContextVar[Message | None] = ContextVar("wsr_mq.handling", default=None)


class SendOptions(TypedDict, total=False):
    properties: Mapping[str, Property] | None
    priority: int
    ttl: Duration | None
    delay: Duration | None
    at: datetime | None
    correlation_id: str | None
    reply_to: str | None
    type: str | None
    group: str | None
    dedup_key: str | None
    collapse_key: str | None
    persistent: bool


def prepare(
    ledger: Ledger,
    queue: str,
    body: Any,
    options: SendOptions,
    parent: Message | None,
    access: Access | None = None,
) -> Draft:
    """Checks and encodes a message, and uses `options` up. It joins the trace of `parent`.

    `access` is that of the peer that has posted it.
    """
    check_queue_name(queue)
    if type(queue) is BarredName:
        check_not_barred(ledger, queue)
        queue = queue.unmarked()
    now = ledger.clock._time()

    successor = False
    if isinstance(body, Message):
        if body.dead and body.id:  # it takes the dead one's place in its call
            successor = True
            parent = body
        copied = {name: getattr(body, name) for name in HEADERS}
        options = {**copied, **options}  # type: ignore[typeddict-item]
        body = body.body

    header: Header = {}
    due = ttl = 0
    dedup = collapse = ""
    if options:
        peer = access.peer if access else ""
        given_ttl = options.pop("ttl", None)
        if given_ttl is not None:
            ttl = lifetime(given_ttl)
        due = due_instant(now, options.pop("delay", None), options.pop("at", None))
        dedup_key = options.pop("dedup_key", None)
        if dedup_key is not None:
            dedup = _dedup_name(queue, dedup_key, peer)
        collapse_key = options.pop("collapse_key", None)
        header = make_header(options)
        if access and header:
            header = ledger.read(partial(peers.admitted, header=header, access=access, peer=peer))
        elif header:
            note_barred_names(header)
        if collapse_key is not None:
            collapse = _collapse_name(collapse_key, header, peer)
    format, data = encode_body(body)

    parent = parent or handling.get()
    trace_id = parent_id = ""
    if parent:
        trace_id = parent.trace_id
        parent_id = parent.id
        if parent._trace_context is not None:  # so that a manager without telemetry breaks no trace
            header[TRACE_CONTEXT] = parent._trace_context

    row = new_row(queue, ledger.identity.message_id(), trace_id, now, header, format)
    row.due = due
    row.ttl = ttl
    row.dedup = dedup
    row.collapse = collapse
    persistent = "persistent" not in header  # a header holds no defaults
    return Draft(row, header, data, persistent, parent_id, successor)  # keywords would slow each send


def check_not_barred(ledger: Ledger, queue: str | None) -> None:
    if isinstance(queue, BarredName):
        ledger.read(partial(peers.check_reply, name=queue))


def _dedup_name(queue: str, key: str, peer: str) -> str:
    check_text(key, "dedup_key")
    if peer:
        return queue_keys(queue) + _PEERS_KEY + index_key(dumps([peer, key]))
    return queue_keys(queue) + index_key(key)


def _collapse_name(key: str, header: Header, peer: str) -> str:
    if "reply_to" in header:
        raise ConfigurationError(
            "a message that is replaced would never be answered: give either collapse_key or reply_to"
        )
    parts = [check_text(key, "collapse_key"), header.get("group")]
    if peer:
        parts.append(peer)
    return COLLAPSE_KEY + index_key(dumps(parts))


def earlier_id(change: Change, draft: Draft) -> str | None:
    """The id of the send that used the draft's dedup key, if that is still within its window."""
    first = change.tx.value(draft.row.dedup, change.now)
    return repeat(draft, first) if first else None


def _take_key(change: Change, draft: Draft) -> str | None:
    """Like `earlier_id`. If there is none, the key is the draft's from now on."""
    window = change.destination(draft.row.queue).dedup_window
    if not window:
        return earlier_id(change, draft)
    first = change.tx.take_key(draft.row.dedup, remembered(draft), change.now, change.now + window)
    return repeat(draft, first) if first else None


def remembered(draft: Draft) -> str:
    """What its dedup key stands for."""
    return f"{draft.row.id} {draft.row.call_id}"


def repeat(draft: Draft, first: str) -> str:
    """Marks the draft as a repeat of the send that was `remembered` as `first`, and returns that one's id."""
    id, _, draft.first_call_id = first.partition(" ")
    return id


def check_can_ever_take(change: Change, draft: Draft) -> None:
    """Raises what no waiting would mend."""
    _check_kind(change.destination(draft.row.queue), draft.row.collapse)


def _check_kind(queue: Queue, collapse: str) -> None:
    if queue.kind == "dead":
        raise InvalidDestinationError(
            f"{queue.name!r} is a dead queue, which takes no sends: send to a local or transfer queue",
            error_code="wrong_queue_kind",
            queue=queue.name,
        )
    if collapse and queue.kind == "transfer":
        raise InvalidDestinationError(
            f"{queue.name!r} is a transfer queue, whose peer may have the earlier message already: "
            "leave out collapse_key, or send to a local queue",
            error_code="wrong_queue_kind",
            queue=queue.name,
        )


def open_for_sending(change: Change, name: str, pending: int = 0, collapse: str = "") -> Queue:
    """The queue, if it can take one more message after `pending` others. A topic always can.

    A message with a `collapse` key needs no room if there is one for it to replace.
    """
    queue = change.destination(name)
    if queue.kind != "local":
        _check_kind(queue, collapse)
    if queue.send_paused:
        raise QueuePausedError(f"the queue {name!r} is paused for sending: resume({name!r})", queue=name)
    if queue.capacity and change.room(queue) <= pending:
        change.make_room()
    if queue.capacity and change.room(queue) <= pending and not _would_replace(change, name, collapse):
        drain = f"bring {queue.remote_manager!r} up and connect it" if queue.destination else "receive some"
        raise QueueFullError(
            f"the queue {name!r} is full (capacity {queue.capacity}): {drain}, or raise its capacity",
            queue=name,
        )
    return queue


def _would_replace(change: Change, queue: str, collapse: str) -> bool:
    if not collapse:
        return False
    in_a_write = bool(change.thread)
    if in_a_write:  # which may have added it
        change.flush()
    # Unless it is locked, a claim may take it first, and the queue would then hold one too many.
    lock = in_a_write and not change.tx.stays_open
    return bool(change.tx.collapsible(queue, collapse, change.now, lock=lock))


def open_subscribers(change: Change, draft: Draft) -> list[Queue]:
    """Raises unless all can take their copy."""
    opened = []
    for queue in topics.subscribers(change, draft):
        collapse = draft.row.collapse if queue.kind == "local" else ""
        opened.append(open_for_sending(change, queue.name, collapse=collapse))
    return opened


def may_be_refused(ledger: Ledger, draft: Draft, pending: int) -> bool:
    """Raises what its commit would now. Returns whether another send to the same name needs the same look."""
    queue = ledger.read(lambda change: open_for_sending(change, draft.row.queue, pending, draft.row.collapse))
    if queue.kind == "topic":
        # A read takes no lock, so without a snapshot a subscriber may be deleted between two queries.
        ledger.read(lambda change: open_subscribers(change, draft), snapshot=True)
        return True
    return bool(queue.capacity)


def places_for(change: Change, draft: Draft) -> list[tuple[str, str]]:
    """The (queue, lane) pairs to lock before it is stored."""
    destination = change.destination(draft.row.queue)
    queues = topics.subscribers(change, draft) if destination.kind == "topic" else [destination]
    places = []
    for queue in queues:
        _, lane = place_of(queue, draft.header)
        places.append((queue.name, lane))
    return places


def lock_for(
    change: Change, drafts: Sequence[Draft], others: Sequence[tuple[str, str]] = (), keys: Sequence[str] = ()
) -> None:
    """Locks all that storing the drafts needs, with the caller's other places and keys, in one call."""
    if not change.tx.many_writers:
        return
    all_places = list(others)
    all_keys = list(keys)
    for draft in drafts:
        all_places += places_for(change, draft)
        if draft.row.dedup and not change.tx.stays_open:  # there, the key's row is its only lock
            all_keys.append(draft.row.dedup)
        if draft.row.collapse and not change.tx.stays_open:
            all_keys.append(draft.row.collapse)
    change.lock(all_places, all_keys)


def send(ledger: Ledger, draft: Draft, connection: Any, facts: Facts = NO_FACTS) -> str:
    """Stores a draft in a commit of its own, or in the application's transaction. Returns its id."""

    def store_unless_repeated(change: Change) -> str:
        if change.tx.many_writers:
            lock_for(change, [draft])
        if draft.row.dedup:
            first_id = _take_key(change, draft)
            if first_id:
                change.tx.touch()  # the first may not have reached the disk
                return first_id
        _store(change, draft, facts)
        return draft.row.id

    if ledger.observer is None:
        return ledger.write(store_unless_repeated, sync=draft.persistent, connection=connection)
    return ledger.observer.send(
        draft, ledger.write, store_unless_repeated, sync=draft.persistent, connection=connection
    )


def send_all(change: Change, drafts: Sequence[Draft], facts: Facts) -> None:
    """Stores a session's sends, whose ids the application has already been given."""
    if "invokes" in facts:  # they are the delivery's story, and grow with its sends
        facts = {name: value for name, value in facts.items() if name != "invokes"}
    for draft in drafts:
        first_id = _take_key(change, draft) if draft.row.dedup else None
        if first_id:
            raise TransactionRolledBackError(
                f"another session has sent {first_id} with the same dedup_key: repeat the transaction",
                error_code="duplicate_key",
                queue=draft.row.queue,
            )
        _store(change, draft, facts)


def _store(change: Change, draft: Draft, facts: Facts) -> None:
    row = draft.row
    queue = open_for_sending(change, row.queue, 0, row.collapse)
    ttl = row.ttl or queue.ttl
    row.expires = draft.expires or (row.sent_at + ttl if ttl else 0)
    if draft.parent:
        facts = {**facts, "parent": draft.parent}
        if draft.successor:
            facts = {**facts, "successor_of": draft.parent}
    if queue.kind == "topic":
        topics.publish(change, draft, open_subscribers(change, draft), facts)
    else:
        if row.due:
            change.warn_if_it_expires_first(row)
        change.add(queue, row, draft.header, draft.body, SENT, facts)
