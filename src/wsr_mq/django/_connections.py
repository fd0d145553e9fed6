"""Looks after Django's connections around deliveries, as Django does around requests."""

from __future__ import annotations

import contextlib
import inspect
import os
import threading
from collections.abc import Awaitable, Callable, Collection, Iterator
from contextvars import ContextVar
from typing import Any, cast
from weakref import WeakKeyDictionary

from asgiref.sync import AsyncToSync, ThreadSensitiveContext, sync_to_async
from django.db import Error, connections

from wsr_mq._delivery import delivery
from wsr_mq._delivery.context import Context
from wsr_mq._delivery.listener import Call, Handler, instantiate, is_async
from wsr_mq._model.errors import IllegalStateError, in_call
from wsr_mq._model.message import Message

_ACTIVE, _INTRANS, _INERROR = 1, 2, 3  # libpq's states of a transaction

_opened: ContextVar[set[str]] = ContextVar("wsr_mq.opened")  # the aliases that an async delivery has opened
_this_thread = threading.local()
_of_thread: WeakKeyDictionary[threading.Thread, dict[str, Any]] = WeakKeyDictionary()  # by alias


def with_fresh_connections(handler: Handler) -> Handler:
    """It stays a class or a function, and async or plain, as those decide where it runs."""
    if not isinstance(handler, type):
        return _around(instantiate(handler))

    class WithFreshConnections:
        on_message = cast(Any, handler).on_message

        def __init__(self) -> None:
            _close_stale_connections()
            try:
                with no_transaction_left_open():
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
            with no_transaction_left_open():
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
            result = await handling
        finally:
            lost = await sync_to_async(_roll_back_and_close_all)() if opened else []
    _fail_if_any(lost)
    return result


def _roll_back_and_close_all() -> list[str]:
    lost = _roll_back_all(but=())
    connections.close_all()
    return lost


@contextlib.contextmanager
def no_transaction_left_open() -> Iterator[None]:
    """Its locks would hold up the settlement, and on SQLite every other writer. The block's own error wins.

    A transaction that was open before belongs to the caller of `run_until_idle`, and stays.
    """
    callers = [each.alias for each in connections.all(initialized_only=True) if _is_open(each)]
    try:
        yield
    finally:
        lost = _roll_back_all(but=callers)
    _fail_if_any(lost)


def _fail_if_any(lost: list[str]) -> None:
    if lost:
        raise IllegalStateError(
            f"a transaction on the database {lost[0]!r} was left open, so its writes were rolled back: "
            "use atomic(), or call transaction.commit() before returning"
        )


def _roll_back_all(but: Collection[str]) -> list[str]:
    """Returns the aliases of the databases where that has undone work."""
    lost = []
    for connection in connections.all(initialized_only=True):
        if connection.alias in but or not _is_open(connection):
            continue
        if _has_uncommitted_work(connection):
            lost.append(connection.alias)
        with contextlib.suppress(Error):  # the connection is broken, which ends its transaction too
            while connection.in_atomic_block:
                connection.set_rollback(True)
                connection.atomic_blocks[-1].__exit__(None, None, None)
            connection.rollback()
        connection.close()
    return lost


def _has_uncommitted_work(connection: Any) -> bool:
    """With autocommit off, PostgreSQL begins a transaction even for a read. SQLite's driver does not."""
    if connection.in_atomic_block or connection.vendor == "sqlite":
        return True
    if connection.vendor != "postgresql":
        return False  # its driver does not tell whether the handler has committed
    try:
        with connection.cursor() as cursor:
            cursor.execute("SELECT txid_current_if_assigned()")
            return cursor.fetchone()[0] is not None
    except Error:  # a statement has failed in it
        return True


def is_beside_transaction() -> bool:
    """Whether this is a coroutine, whose synchronous caller has a transaction that it cannot reach.

    That caller is on this thread under `asyncio.run`, and on another one under `async_to_sync`.
    """
    threads = [threading.current_thread()]
    executor = getattr(AsyncToSync.executors, "current", None)
    if executor is not None and not executor._broken:  # or else the call of async_to_sync is over
        threads.append(executor._work_thread)
    for thread in threads:
        for alias, connection in list(_of_thread.get(thread, {}).items()):
            is_manual = connection.connection is not None and not connection.autocommit
            if (connection.in_atomic_block or is_manual) and connection is not connections[alias]:
                return True
    return False


def _close_stale_connections() -> None:
    """Django's close_old_connections would also roll back a transaction around `run_until_idle`."""
    for connection in connections.all(initialized_only=True):
        if not _is_open(connection):
            connection.close_if_unusable_or_obsolete()


def _is_open(connection: Any) -> bool:
    return connection.in_atomic_block or _in_transaction(connection)


def _in_transaction(connection: Any) -> bool:
    driver = connection.connection
    if driver is None:
        return False
    if connection.vendor == "postgresql":
        return not driver.closed and driver.info.transaction_status in (_ACTIVE, _INTRANS, _INERROR)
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
    if connection.alias in connections and connection is connections[connection.alias]:  # and not a copy
        _of_thread.setdefault(threading.current_thread(), {})[connection.alias] = connection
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
