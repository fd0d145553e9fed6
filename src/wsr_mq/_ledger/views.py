"""Reads a stored row's JSON columns, and shows rows as messages and events."""

from __future__ import annotations

import json
from typing import Any

import attrs

from wsr_mq._model.clock import to_datetime
from wsr_mq._model.codec import TRACE_CONTEXT, Header, decode_body, dumps, trace_context
from wsr_mq._model.errors import MessageFormatError
from wsr_mq._model.events import Event
from wsr_mq._model.fate import Mishap
from wsr_mq._model.message import CALL_ID, DeadInfo, ErrorInfo, Message
from wsr_mq._model.selector import Selector
from wsr_mq._model.text import index_key
from wsr_mq._store.rows import EventRow, Row
from wsr_mq._store.sql import Pin


@attrs.define
class FailureState:
    error: ErrorInfo | None = None  # the last failure
    crashed: bool = False  # a consumer was lost with it, which makes it a suspect
    in_doubt: bool = False
    parked_for: Mishap = "expired"
    died_at: int = 0
    died_after: int = 0  # deliveries
    deferrals: int = 0

    def dumps(self) -> str:
        return dumps(attrs.asdict(self))


def failure_state(row: Row) -> FailureState:
    fields = json.loads(row.trouble or "{}")
    return FailureState(**{**fields, "error": error_of(fields.get("error"))})


def error_of(fields: dict[str, str] | None) -> ErrorInfo | None:
    return ErrorInfo(**fields) if fields else None


def header_of(row: Row, *, strict: bool = False) -> Header:
    """A damaged one reads as empty, so that it stops nothing but its own message."""
    try:
        return {**json.loads(row.header)} if row.header else {}
    except (ValueError, TypeError):
        if strict:
            raise MessageFormatError(
                "the stored headers cannot be decoded: read the body from the dead queue",
                error_code="undecodable",
            ) from None
        return {}


def message_of(row: Row, body: Any, *, strict: bool = False) -> Message:
    header = header_of(row, strict=strict)
    context = header.pop(TRACE_CONTEXT) if TRACE_CONTEXT in header else None
    message = Message(
        body,
        id=row.id,
        queue=row.queue,
        timestamp=to_datetime(row.sent_at),
        expires_at=to_datetime(row.expires) if row.expires else None,
        delivery_count=row.deliveries,
        trace_id=row.trace_id or row.id,
        dead=_dead_info(row) if row.cause else None,
        **header,
    )
    if context is not None:
        object.__setattr__(message, "_trace_context", trace_context(context))
    return message


def as_next_delivery(row: Row) -> Message:
    """The headers as a receiver would see them, for a selector to judge."""
    message = message_of(row, None)
    object.__setattr__(message, "delivery_count", row.deliveries + 1)
    return message


def pin_of(selector: Selector | None) -> Pin:
    """The indexed column and key that each match must have, if there is one."""
    if selector is None or selector._pin is None:
        return None
    name, value = selector._pin
    return "call_id" if name == CALL_ID else "correlation", index_key(value)


def body_or_bytes(row: Row, data: bytes) -> Any:
    """The body, or its bytes as they are if they cannot be decoded."""
    try:
        return decode_body(row.format, data)
    except MessageFormatError:
        return data


def _dead_info(row: Row) -> DeadInfo:
    trouble, (source, reason, _) = failure_state(row), json.loads(row.cause)
    return DeadInfo(
        reason, source, trouble.died_after, trouble.error, to_datetime(trouble.died_at), trouble.in_doubt
    )


def event_of(manager: str, row: EventRow) -> Event:
    detail = json.loads(row.detail or "{}")
    facts = detail.get("facts", {})
    return Event(
        kind=row.kind,
        at=to_datetime(row.at),
        manager=manager,
        queue=row.queue,
        message_id=row.message_id,
        trace_id=row.trace_id or row.message_id,
        common_id=facts.get("common_id"),
        thread_id=row.thread,
        error=error_of(detail.get("error")),
        facts=facts,
    )
