"""Looks after Django's connections around deliveries, as Django does around requests."""

from __future__ import annotations

import contextlib
import inspect
import os
import threading
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any, cast

from asgiref.sync import ThreadSensitiveContext, sync_to_async
from django.db import connections

from wsr_mq._delivery import delivery
from wsr_mq._delivery.context import Context
from wsr_mq._delivery.listener import Call, Handler, instantiate, is_async
from wsr_mq._model.errors import IllegalStateError, in_call
from wsr_mq._model.message import Message

_IN_TRANSACTION = (1, 2, 3)  # libpq's ACTIVE, INTRANS and INERROR

_opened: ContextVar[set[str]] = ContextVar("wsr_mq.opened")  # the aliases that an async delivery has opened
_this_thread = threading.local()


def with_fresh_connections(handler: Handler) -> Handler:
    """It stays a class or a function, and async or plain, as those decide where it runs."""
    if not isinstance(handler, type):
        return _around(instantiate(handler))

    class WithFreshConnections:
        on_message = cast(Any, handler).on_message

        def __init__(self) -> None:
            _close_stale_connections()
            try:
                self.__dict__["on_message"] = _around(instantiate(handler))
            finally:
                _close_stale_connections()

    return WithFreshConnections


def _around(call: Call) -> Call:
    async def awaited(message: Message, context: Context) -> object:
        return await _await_in_own_context(cast(Awaitable[object], call(message, context)))

    def plain(message: Message, context: Context) -> object:
        _close_stale_connections()
        try:
            result = call(message, context)
        finally:
            _close_stale_connections()
        return _await_in_own_context(result) if inspect.isawaitable(result) else result

    return awaited if is_async(call) else plain


async def _await_in_own_context(handling: Awaitable[object]) -> object:
    """An async handler's queries run on the context's thread, which has connections of its own.

    That thread ends with the delivery, so they are closed whatever CONN_MAX_AGE says. It is made at its first
    use, and a handler that opened no connection is not given one just for the closing.
    """
    opened: set[str] = set()
    _opened.set(opened)
    async with ThreadSensitiveContext():
        try:
            return await handling
        finally:
            if opened:
                await sync_to_async(connections.close_all)()


def _close_stale_connections() -> None:
    """Django's close_old_connections would also roll back a transaction that a handler left open."""
    for connection in connections.all(initialized_only=True):
        if not (connection.in_atomic_block or _in_transaction(connection)):
            connection.close_if_unusable_or_obsolete()


def _in_transaction(connection: Any) -> bool:
    driver = connection.connection
    if driver is None:
        return False
    if connection.vendor == "postgresql":
        return not driver.closed and driver.info.transaction_status in _IN_TRANSACTION
    return bool(driver.in_transaction if connection.vendor == "sqlite" else not connection.autocommit)


class _ClosedWithThread:
    """Python drops a thread's local values as it ends, and so this closes that thread's connections.

    Django's connection is part of a reference cycle, and would stay open until the garbage collector ran.
    """

    def __init__(self) -> None:
        self.connections: set[Any] = set()
        self._owner = os.getpid(), threading.get_ident()

    def __del__(self) -> None:
        with contextlib.suppress(Exception):  # the interpreter may be half gone
            # A forked child drops the values of its parent's other threads, and must not end their sessions.
            if self._owner == (os.getpid(), threading.get_ident()):
                for connection in self.connections:
                    connection.close()


def watch(connection: Any) -> None:
    """For each connection as it opens, to any database."""
    if _refuse_inside_enlist not in connection.execute_wrappers:
        connection.execute_wrappers.insert(0, _refuse_inside_enlist)  # execute_wrapper() removes the last
    if delivery.current.get() is not None:
        _opened.get(set()).add(connection.alias)
        if not hasattr(_this_thread, "closer"):
            _this_thread.closer = _ClosedWithThread()
        _this_thread.closer.connections.add(connection)


def _refuse_inside_enlist(execute: Callable[..., object], *arguments: object) -> object:
    if in_call.get() == "enlisted":
        raise IllegalStateError(
            "an ORM query inside enlist() would be outside the commit: make it in an atomic() block, "
            "and end that with acknowledge(connection)"
        )
    return execute(*arguments)
