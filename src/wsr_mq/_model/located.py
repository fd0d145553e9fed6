"""Fills in where an error happened, so that the code which raises it need not know."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from wsr_mq._model.errors import JMSException

P = ParamSpec("P")
T = TypeVar("T")


def located(method: Callable[P, T]) -> Callable[P, T]:
    """Has a public method's errors name its object's manager, and the queue that is its first argument."""
    takes_queue = method.__code__.co_varnames[1:2] in (("queue",), ("name",), ("dead_queue",))

    @functools.wraps(method)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return method(*args, **kwargs)
        except JMSException as error:
            target: Any = args[0]
            error.manager = error.manager or (getattr(target, "_ledger", None) or target._manager).name
            queue = args[1] if len(args) > 1 else kwargs.get("queue")
            if takes_queue and isinstance(queue, str):
                error.queue = error.queue or queue
            raise

    return wrapper
