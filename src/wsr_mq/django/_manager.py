"""A manager that looks after Django's connections around its deliveries."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable
from typing import Any, cast

from asgiref.sync import sync_to_async
from django.db import connections

from wsr_mq._delivery.context import Context
from wsr_mq._delivery.listener import Call, Handler, check_handler, instantiate, is_async
from wsr_mq._delivery.session import Session
from wsr_mq._manager import QueueManager
from wsr_mq._model.errors import IllegalStateError
from wsr_mq._model.message import Message

_IN_TRANSACTION = (1, 2, 3)  # libpq's ACTIVE, INTRANS and INERROR


class DjangoManager(QueueManager):
    def __init__(self, name: str, store: str, alias: str) -> None:
        self._alias = alias
        super().__init__(name, store)

    def listen(self, queue: str, handler: Handler, **options: Any) -> None:
        check_handler(handler)
        super().listen(queue, _with_fresh_connections(handler), **options)

    def start(self) -> None:
        self._refuse_in_test_case()
        super().start()

    def receive(self, queue: str, **options: Any) -> Message | None:
        self._refuse_in_test_case()
        return super().receive(queue, **options)

    def session(self) -> Session:
        self._refuse_in_test_case()
        return super().session()

    def _check_may_deliver(self) -> None:
        self._refuse_in_test_case()
        super()._check_may_deliver()

    def _refuse_in_test_case(self) -> None:
        if any(getattr(block, "_from_testcase", False) for block in connections[self._alias].atomic_blocks):
            raise IllegalStateError(
                "a TestCase never commits, so nothing can be delivered in it: use a TransactionTestCase, "
                "or pytest.mark.django_db(transaction=True)",
                manager=self.name,
            )


def _with_fresh_connections(handler: Handler) -> Handler:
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
        return await _await_with_fresh_connections(cast(Awaitable[object], call(message, context)))

    def plain(message: Message, context: Context) -> object:
        _close_stale_connections()
        try:
            result = call(message, context)
        finally:
            _close_stale_connections()
        return _await_with_fresh_connections(result) if inspect.isawaitable(result) else result

    return awaited if is_async(call) else plain


async def _await_with_fresh_connections(handling: Awaitable[object]) -> object:
    """An async handler's queries run on the thread of sync_to_async, which has connections of its own."""
    await sync_to_async(_close_stale_connections)()
    try:
        return await handling
    finally:
        await sync_to_async(_close_stale_connections)()


def _close_stale_connections() -> None:
    """Django's close_old_connections would also roll back a transaction that a handler left open."""
    for connection in connections.all(initialized_only=True):
        if not (connection.in_atomic_block or _in_transaction(connection)):
            connection.close_if_unusable_or_obsolete()


def _in_transaction(connection: Any) -> bool:
    if (driver := connection.connection) is None:
        return False
    if connection.vendor == "postgresql":
        return not driver.closed and driver.info.transaction_status in _IN_TRANSACTION
    return bool(driver.in_transaction if connection.vendor == "sqlite" else not connection.autocommit)
