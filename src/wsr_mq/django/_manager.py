"""A manager whose sends join Django's transactions, and which looks after its connections."""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import partial
from typing import Any, TypeVar

from django.db import connections, transaction

from wsr_mq._delivery.listener import Handler, check_handler
from wsr_mq._delivery.session import Session
from wsr_mq._ledger import retention
from wsr_mq._ledger.change import Change
from wsr_mq._ledger.views import body_or_bytes, message_of
from wsr_mq._manager import QueueManager
from wsr_mq._model.errors import ConfigurationError, IllegalStateError, located
from wsr_mq._model.message import Message
from wsr_mq._model.queue import check_queue_name
from wsr_mq._store import Opened
from wsr_mq._store.external import unwrap
from wsr_mq._store.rows import ASLEEP
from wsr_mq._store.sqlite.external import ExternalTx
from wsr_mq.django._connections import is_beside_transaction, with_fresh_connections
from wsr_mq.django._in_memory import InMemoryStore, has_tables
from wsr_mq.django._settings import Settings, store_of

T = TypeVar("T")


class DjangoManager(QueueManager):
    def __init__(self, settings: Settings) -> None:
        self._alias = settings.alias
        self._in_memory = settings.in_memory
        self._only_queues: Collection[str] | None = None
        # Until then sends commit by themselves. They are no part of the request that happened to come first.
        self.is_set_up = False
        store: Any = (
            Opened(InMemoryStore(settings.name)) if self._in_memory else store_of(settings.connection)
        )
        super().__init__(settings.name, store, **settings.options)

    # Sending

    def send(self, queue: str, body: Any, *, connection: Any = None, **options: Any) -> str:
        if self._in_memory and self.is_set_up and not self._in_transaction():
            self._connection_for_send()  # which may refuse
            with transaction.atomic(self._alias):  # only Django's connection can reach that database
                return self.send(queue, body, connection=connection, **options)
        if connection is None:
            connection = self._connection_for_send()
        return super().send(queue, body, connection=connection, **options)

    def _in_transaction(self) -> bool:
        return _has_transaction(connections[self._alias])

    def _check_may_send(self) -> None:
        if is_beside_transaction():
            raise IllegalStateError(
                "this send comes from a coroutine inside a transaction, and would not roll back with it: "
                "call the manager's send through sync_to_async",
                manager=self.name,
            )

    def _connection_for_send(self) -> Any:
        if not self.is_set_up:
            return None
        self._check_may_send()
        own = connections[self._alias]
        if not _has_own_transaction(own):
            for other in connections.all(initialized_only=True):
                if _has_own_transaction(other):
                    raise IllegalStateError(
                        f"this send is inside a transaction on the database {other.alias!r}, and would not "
                        f"roll back with it, as the queues are in {self._alias!r}: send in "
                        f"transaction.on_commit(), or inside atomic(using={self._alias!r})",
                        manager=self.name,
                    )
        return own if _has_transaction(own) else None

    def _read_as_caller(self, work: Callable[[Change], T]) -> T:
        ledger, connection = self._ledger, connections[self._alias]

        def read(tx: Any) -> T:
            return work(Change(tx, ledger.clock, ledger.identity, 0))

        if not (self._in_memory or _has_transaction(connection)):
            return ledger.read(work)
        external = unwrap(connection)
        if connection.vendor == "postgresql":
            return ledger.store.within(external, read)
        if self._in_memory and not has_tables(external):
            return ledger.read(work)
        return read(ExternalTx(external.connection))  # `within` would take SQLite's only write lock

    @located
    def sent(self, queue: str) -> list[Message]:
        return self._read_as_caller(partial(_messages, queue=check_queue_name(queue)))

    def empty(self) -> None:
        """In the current atomic()."""
        self._ledger.store.within(unwrap(connections[self._alias]), retention.empty)

    # Delivering

    def listen(self, queue: str, handler: Handler, **options: Any) -> None:
        check_handler(handler)
        if self._only_queues is None or queue in self._only_queues:
            super().listen(queue, with_fresh_connections(handler), **options)

    def listen_only_to(self, queues: Collection[str]) -> None:
        """Drops the listeners of all other queues. The manager must not have been started."""
        declared = [listener.options for listener in self._runtime.listeners]
        known = sorted({options.queue for options in declared})
        for queue in queues:
            if queue not in known:
                raise ConfigurationError(
                    f"no listener is declared for a queue {queue!r}: choose from {known}", manager=self.name
                )
        self._only_queues = queues
        self._runtime.listeners = []
        for options in declared:
            if options.queue in queues:
                self._runtime.listen(options)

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
        if any(map(_is_of_test_case, connections[self._alias].atomic_blocks)):
            raise IllegalStateError(
                "a TestCase never commits, so nothing can be delivered in it: use a TransactionTestCase, "
                "or pytest.mark.django_db(transaction=True)",
                manager=self.name,
            )


def _messages(change: Change, queue: str) -> list[Message]:
    change.queue(queue)  # raises for an unknown one
    where = f"WHERE manager = {change.tx.manager} AND queue = ? AND state <> {ASLEEP} ORDER BY seq"
    messages = []
    for row in change.tx.rows(where, (queue,)):
        data = change.tx.body(row)
        if data is not None:
            messages.append(message_of(row, body_or_bytes(row, data)))
    return messages


def _has_transaction(connection: Any) -> bool:
    """Django's get_autocommit() would connect, which it refuses to do on an event loop."""
    if connection.in_atomic_block:
        return True
    if connection.connection is None:
        return not connection.settings_dict["AUTOCOMMIT"]
    return not connection.autocommit


def _has_own_transaction(connection: Any) -> bool:
    """A TestCase's own do not count, so that a test is refused just as the site would be."""
    if connection.in_atomic_block:
        return not all(map(_is_of_test_case, connection.atomic_blocks))
    return connection.connection is not None and not connection.autocommit


def _is_of_test_case(block: object) -> bool:
    return getattr(block, "_from_testcase", False)
