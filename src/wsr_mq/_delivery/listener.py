"""A message-driven handler, with the options that it was registered with."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable
from typing import Any, Literal, Protocol

import attrs

from wsr_mq._delivery.context import Context
from wsr_mq._model.clock import Duration, micros
from wsr_mq._model.errors import ConfigurationError
from wsr_mq._model.message import Message
from wsr_mq._model.queue import check_choice, check_count
from wsr_mq._model.selector import Selector
from wsr_mq._model.text import quoted

MOST_ABANDONED = 32  # threads of one listener

OnApplicationError = Literal["reject", "rollback", "commit"]


class Bean(Protocol):
    def on_message(self, message: Message, context: Context, /) -> object: ...


Handler = Callable[[Message, Context], object] | type[Bean] | Bean


def _time_limit(value: Duration | None) -> int | None:
    if (limit := None if value is None else micros(value, "time_limit")) == 0:
        raise ConfigurationError("time_limit is 0: give a positive duration, or None for no limit")
    return limit


@attrs.frozen
class Listener:
    queue: str
    handler: Any
    selector: Selector | None
    concurrency: int
    on_application_error: OnApplicationError
    time_limit: int | None = attrs.field(default=None, converter=_time_limit)
    abandoned: set[object] = attrs.Factory(set)  # its workers whose handlers timed out, and still run

    @property
    def stalled(self) -> bool:
        return len(self.abandoned) >= MOST_ABANDONED

    def __attrs_post_init__(self) -> None:
        check_count(self.concurrency, "concurrency")
        check_choice(self.on_application_error, "on_application_error", OnApplicationError)
        if not hasattr(self.handler, "on_message") and not _takes_two(self.handler):
            raise ConfigurationError(
                f"the handler is {quoted(self.handler)}: give a function of (message, context), "
                "or a class with on_message(message, context)"
            )

    def instantiate(self) -> Callable[[Message, Context], object]:
        target: Any = self.handler() if isinstance(self.handler, type) else self.handler
        return getattr(target, "on_message", target)  # type: ignore[no-any-return]


def _takes_two(function: Any) -> bool:
    if isinstance(function, type) or inspect.isgeneratorfunction(function):
        return False
    try:
        with contextlib.suppress(ValueError):  # a built-in may have no signature
            inspect.signature(function, follow_wrapped=False).bind(None, None)
    except TypeError:
        return False
    return True
