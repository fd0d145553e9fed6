"""An outside service whose calls can fail, before their effect or after it."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Awaitable, Callable
from typing import Any

from wsr_mq._model.errors import ConfigurationError
from wsr_mq._model.text import quoted
from wsr_mq.testing._faults import injected


def wrap(function: Callable[..., Any], next_fault: Callable[[str], str | None]) -> Callable[..., Any]:
    if not callable(function):
        raise ConfigurationError(f"the outside service is {quoted(function)}: give a function")
    name = getattr(function, "__name__", type(function).__name__)

    async def lose_later(answer: Awaitable[object]) -> None:
        await answer
        raise lost()

    def lost() -> ConnectionError:
        return injected(ConnectionError(f"the answer of {name} was lost (simulated)"))

    def call(*arguments: Any, **keywords: Any) -> Any:
        if (fault := next_fault(name)) == "call_fails":
            raise injected(ConnectionError(f"the call did not reach {name} (simulated)"))
        answer = function(*arguments, **keywords)
        if fault is None:
            return answer
        if inspect.isawaitable(answer):
            return lose_later(answer)
        raise lost()

    async def call_async(*arguments: Any, **keywords: Any) -> Any:
        return await call(*arguments, **keywords)

    return functools.wraps(function, updated=())(
        call_async if inspect.iscoroutinefunction(function) else call
    )
