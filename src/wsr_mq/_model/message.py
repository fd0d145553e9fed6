"""A message as users see it, and the record of why it failed.

An exception is users' code too: its `__str__`, its attributes and its class's name can raise, or be huge.
`error_info` runs while a failure is being recorded, where a second error would leave the message unsettled.
So it guards each look at the exception, and keeps only text of a bounded size.
"""

from __future__ import annotations

import builtins
import traceback
from collections.abc import Mapping
from datetime import datetime
from typing import Any, ClassVar, Literal, TypeVar

import attrs

from wsr_mq._model.codec import DEFAULT_PRIORITY, body_as
from wsr_mq._model.errors import Guard
from wsr_mq._model.stand_ins import leads_to_server_error, slot, stand_in
from wsr_mq._model.text import cut, text_of, type_name

Property = str | bool | int | float
Reason = Literal["max_deliveries", "expired", "rejected"]

T = TypeVar("T")

# A property that is added to the priority, for Django's tasks, which have 201 levels.
FINE_PRIORITY = "JMS_WSR_FinePriority"
MAX_FINE_PRIORITY = 100


def _cut_text(text: str) -> str:
    return cut(text, 2000)


def _cut_traceback(text: str) -> str:
    return cut(text, 8000)


@attrs.frozen(slots=False)
class ErrorInfo:
    """A failure, cut to a size that is safe to store. `type` is the exception's class name."""

    type: str
    text: str = attrs.field(converter=_cut_text)
    traceback: str = attrs.field(default="", repr=False, converter=_cut_traceback)

    # No field, so that it is not stored or compared. `error_info` sets it, for the log.
    _stand_in: ClassVar[BaseException | None] = None

    def __str__(self) -> str:
        return f"{self.type}: {self.text}"


def error_info(error: BaseException) -> ErrorInfo:
    """Never raises, whatever the exception's own methods do."""
    name = type_name(error)
    text = text_of(error)
    was_raised = slot(error, "traceback") is not None
    copy = stand_in(error)
    shown = copy if leads_to_server_error(error) else error  # the real one would print bound values
    info = ErrorInfo(type=name, text=text, traceback=_formatted(shown) if was_raised else "")
    object.__setattr__(info, "_stand_in", copy)
    return info


def without_traceback(info: ErrorInfo) -> ErrorInfo:
    """For a line that need not repeat the text. A record of `logging` still gets its `exc_info`."""
    brief = attrs.evolve(info, traceback="")
    object.__setattr__(brief, "_stand_in", info._stand_in)
    return brief


def _formatted(error: BaseException) -> str:
    with Guard():
        lines = traceback.format_exception(type(error), error, slot(error, "traceback"))
        return "".join(map(_cut_text, lines))
    # One exception of the chain misbehaves, so none of them is asked for more than its text.
    parts: dict[int, str] = {}
    link: BaseException | None = error
    while link is not None and id(link) not in parts:
        frames = "".join(map(_cut_text, _frames(link)))
        last = _cut_text(f"{type_name(link)}: {text_of(link)}")
        parts[id(link)] = f"Traceback (most recent call last):\n{frames}{last}\n"
        link = slot(link, "cause" if slot(link, "suppress_context") else "context")
    return "\nThat led to:\n\n".join(reversed(parts.values()))


def _frames(error: BaseException) -> list[str]:
    with Guard():  # reading the source runs its module's loader
        return traceback.format_tb(slot(error, "traceback"))
    return [
        f'  File "{frame.f_code.co_filename}", line {line}, in {frame.f_code.co_name}\n'
        for frame, line in traceback.walk_tb(slot(error, "traceback"))
    ]


@attrs.frozen
class DeadInfo:
    """Why a message is in a dead queue. `in_doubt` means that a peer may have a copy.

    `cause` is a short text that is the same for one bug, and differs between bugs.

    A cause has the error's type, its text without the words that have a digit, and the application's file,
    line and function. With no error, it is the `reason`. `error` is the last failure that had a cause. A
    message that died on a transfer queue is in doubt if any attempt was counted.
    """

    reason: Reason
    source: str
    deliveries: int
    error: ErrorInfo | None
    at: datetime
    in_doubt: bool
    cause: str = ""


@attrs.frozen(slots=False)  # a frozen class with slots takes twice as long to build
class Message:
    """A body with its headers. The fields from `id` on are filled in when it is received.

    Its `repr` leaves out the body, because that is what tracebacks and careless log lines show.

    A subclass of `str` or `int` that equals its plain value, such as a Django choice, is sent as that value,
    also as a key or a property. Properties and headers are stored as JSON, so a surrogate pair that is
    written there as two code points comes back as one character.

    Delays and lifetimes go by the wall clock, so they survive a restart. A clock that steps back lengthens
    them, and one that steps forward shortens them.
    """

    body: Any = attrs.field(repr=False)
    properties: Mapping[str, Property] = attrs.field(factory=dict, kw_only=True)
    priority: int = attrs.field(default=DEFAULT_PRIORITY, kw_only=True)
    correlation_id: str | None = attrs.field(default=None, kw_only=True)
    reply_to: str | None = attrs.field(default=None, kw_only=True)
    type: str | None = attrs.field(default=None, kw_only=True)
    group: str | None = attrs.field(default=None, kw_only=True)
    persistent: bool = attrs.field(default=True, kw_only=True)
    id: str = attrs.field(default="", kw_only=True)
    queue: str = attrs.field(default="", kw_only=True)
    timestamp: datetime | None = attrs.field(default=None, kw_only=True)
    expires_at: datetime | None = attrs.field(default=None, kw_only=True)
    delivery_count: int = attrs.field(default=0, kw_only=True)
    trace_id: str = attrs.field(default="", kw_only=True)
    dead: DeadInfo | None = attrs.field(default=None, kw_only=True)

    # No field, so that it is not compared, shown or given. A stored message that has one sets its own.
    _trace_context: ClassVar[dict[str, str] | None] = None

    @property
    def redelivered(self) -> bool:
        return self.delivery_count > 1

    def body_as(self, cls: builtins.type[T], /) -> T:
        """The body as that type. A mismatch raises `MessageFormatError` with the code `wrong_type`.

        An unknown key is ignored, unless the model forbids it. An `int` is taken for a `float` or `Decimal`
        that holds it exactly. With the extra `typed`, `cls` may be a type such as `list[Charge]`.

        A typed object may be sent wherever a body may, or inside a dict or list. Its fields may also be
        `Decimal`, `datetime`, `date`, `time`, `timedelta`, `UUID`, enums, sets, tuples, dicts with `int`
        keys, unions and other such classes. A send reads it back as its type, and raises `bad_message` unless
        that is equal. A pydantic model is dumped by alias. A `datetime` keeps its instant and offset, and not
        its zone.
        """
        return body_as(self.body, cls)
