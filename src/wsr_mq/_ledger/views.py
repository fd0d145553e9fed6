"""Reads a stored row's JSON columns, and shows rows as messages and events.

Only `check_whole` and `decoded` raise for damage. Elsewhere a damaged column reads as empty, so that its
row can still be listed, purged and moved to the dead queue.
"""

from __future__ import annotations

import functools
import json
from datetime import datetime
from typing import Any, NamedTuple

import attrs

from wsr_mq._model.access import BARRED, mark_barred_names
from wsr_mq._model.calls import CALL_ID
from wsr_mq._model.clock import to_datetime
from wsr_mq._model.codec import TRACE_CONTEXT, Header, decode_body, dumps, load_header, trace_context
from wsr_mq._model.errors import MessageFormatError
from wsr_mq._model.events import Event, flattened
from wsr_mq._model.fate import FailureKind
from wsr_mq._model.message import DeadInfo, ErrorInfo, Message, Reason
from wsr_mq._model.selector import Selector
from wsr_mq._model.text import index_key
from wsr_mq._store.rows import EventRow, Row, checksum
from wsr_mq._store.sql import Pin

_GARBLED = (ValueError, TypeError, KeyError, AttributeError, RecursionError)  # from JSON of another shape
_YEAR_9999 = 253_370_764_800 * 10**6
_BLANK = dict(vars(Message(None)))


@attrs.define
class FailureState:
    """What has gone wrong with a message so far. It is stored as JSON, in the column `trouble`."""

    error: ErrorInfo | None = None  # the last failure
    crashed: bool = False  # a consumer was lost with it, which makes it a suspect
    in_doubt: bool = False  # a transfer was tried, so a peer may have a copy
    parked_for: FailureKind = "expired"
    died_at: int = 0
    died_after: int = 0  # deliveries
    deferrals: int = 0
    returns: int = 0  # how often the end of a shutdown's grace has returned it uncounted
    edition: int = 0  # how often a redrive has mended its body
    owner: str = ""  # of a signal or cancel that came too late: the message id of its call's request

    def dumps(self) -> str:
        return dumps(attrs.asdict(self))


def failure_state(row: Row) -> FailureState:
    try:
        fields = json.loads(row.trouble or "{}")
        state = FailureState(**{**fields, "error": error_of(fields.get("error"))})
    except _GARBLED:
        return FailureState()
    numbers = (state.died_at, state.died_after, state.deferrals, state.returns)
    if all(isinstance(number, int) for number in numbers) and state.parked_for in (
        "expired",
        "rejected",
        "failed",
    ):
        return state
    return FailureState()


def in_doubt(row: Row) -> bool:
    """Whether a peer may have a copy."""
    being_transferred = bool(row.stream and row.holder and not row.cause)
    return being_transferred or failure_state(row).in_doubt


def error_of(fields: dict[str, str] | None) -> ErrorInfo | None:
    return ErrorInfo(**fields) if fields else None


def stored_error(text: str | None) -> ErrorInfo | None:
    try:
        return error_of(json.loads(text or "null"))
    except _GARBLED:
        return None


class Cause(NamedTuple):
    """What a dead message died of."""

    source: str = ""
    reason: Reason = "rejected"
    error_type: str | None = None
    cause: str = "unknown"  # as in `DeadInfo`


@functools.lru_cache(256)
def cause_of(text: str) -> Cause:
    try:
        cause = Cause(*json.loads(text))
    except _GARBLED:
        return Cause()
    types = (str, str, str | None, str)
    return cause if all(map(isinstance, cause, types)) else Cause()


def header_of(row: Row) -> Header:
    return load_header(row.header) or {}


def _damaged(what: str) -> MessageFormatError:
    return MessageFormatError(
        f"the stored message is damaged ({what}): read what is left from the dead queue, and check the disk",
        error_code="undecodable",
    )


def check_whole(row: Row, data: bytes) -> None:
    if row.parts and len(data) != row.size:
        raise _damaged(f"its body has {len(data):,} of {row.size:,} bytes")
    if row.checksum != checksum(row, data):
        raise _damaged("its headers or body are not as they were sent")


def decoded(row: Row, data: bytes) -> Message:
    check_whole(row, data)
    return message_of(row, decode_body(row.format, data))


def _instant(value: int) -> datetime:
    return to_datetime(value if 0 <= value < _YEAR_9999 else 0)


def message_of(row: Row, body: Any, *, marked: bool = True) -> Message:
    """A selector compares plain types, so what it judges is not `marked`."""
    message = object.__new__(Message)  # its __init__ takes twice as long, and this runs at each delivery
    fields = message.__dict__
    fields.update(_BLANK)
    fields["body"] = body
    fields["properties"] = {}
    fields["id"] = row.id
    fields["trace_id"] = row.trace_id or row.id
    fields["queue"] = row.queue
    fields["timestamp"] = _instant(row.sent_at)
    fields["delivery_count"] = row.deliveries
    if row.expires:
        fields["expires_at"] = _instant(row.expires)
    if row.cause:
        fields["dead"] = _dead_info(row)
    if row.header:
        fields.update(header_of(row))
        if TRACE_CONTEXT in fields:
            fields["_trace_context"] = trace_context(fields.pop(TRACE_CONTEXT))
        barred = fields.pop(BARRED, None)
        if barred and marked:
            mark_barred_names(fields, barred)
    return message


def as_next_delivery(row: Row) -> Message:
    """The headers as a receiver would see them, for a selector to judge."""
    message = message_of(row, None, marked=False)
    object.__setattr__(message, "delivery_count", row.deliveries + 1)
    return message


def pin_of(selector: Selector | None) -> Pin:
    """The indexed column and key that each match must have, if there is one."""
    if selector is None or selector._pin is None:
        return None
    name, value = selector._pin
    if name == CALL_ID:
        return "call_id", index_key(value)
    return "correlation", index_key(value)


def body_or_bytes(row: Row, data: bytes) -> Any:
    """The body, or its bytes as they are if they cannot be decoded."""
    try:
        return decode_body(row.format, data)
    except MessageFormatError:
        return data


def _dead_info(row: Row) -> DeadInfo:
    state = failure_state(row)
    cause = cause_of(row.cause)
    return DeadInfo(
        reason=cause.reason,
        source=cause.source,
        deliveries=state.died_after,
        error=state.error,
        at=_instant(state.died_at),
        in_doubt=state.in_doubt,
        cause=cause.cause,
    )


def event_of(manager: str, row: EventRow) -> Event:
    try:
        detail = json.loads(row.detail or "{}")
        own = {**detail.get("facts", {})}
        error = error_of(detail.get("error"))
        facts = flattened(own)
    except _GARBLED:
        own, facts, error = {}, {}, None
    return Event(
        kind=row.kind,
        at=_instant(row.at),
        manager=manager,
        queue=row.queue,
        message_id=row.message_id,
        trace_id=row.trace_id or row.message_id,
        common_id=facts.get("common_id"),
        thread_id=row.thread,
        error=error,
        facts=facts,
        annotated=tuple(name for name in facts if name not in own),
    )
