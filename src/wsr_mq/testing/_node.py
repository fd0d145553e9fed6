"""One simulated machine: a disk that lasts, and a production manager that does not."""

from __future__ import annotations

import contextlib
import inspect
import math
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Any, cast

from wsr_mq._delivery.context import Context
from wsr_mq._delivery.listener import ListenerOptions, instantiate
from wsr_mq._ledger.suspects import CrashGate
from wsr_mq._manager import QueueManager
from wsr_mq._model.clock import Clock
from wsr_mq._model.errors import StoreError
from wsr_mq._model.message import Message
from wsr_mq._store import Opened
from wsr_mq._store.contract import Store, T, Work
from wsr_mq._store.sql import Tx
from wsr_mq._store.sqlite import MEMORY, SqliteStore
from wsr_mq.testing._faults import Handling, injected
from wsr_mq.testing._flow_audit import add_flow_witnesses
from wsr_mq.testing._steps import StepFaults

_FOR_EVER = 900 * 365 * 86400

# The audit's own records. They commit with what they witness, and owe nothing to the library's history.
_WITNESSES = (
    "CREATE TABLE wsr_mq_sim_arrivals (id, queue, header)",
    "CREATE TABLE wsr_mq_sim_commits (id, queue, rejected, sent, late)",
    "CREATE TRIGGER wsr_mq_sim_arrival AFTER INSERT ON wsr_mq_messages "
    "BEGIN INSERT INTO wsr_mq_sim_arrivals VALUES (new.id, new.queue, new.header); END",
)


class Crash(BaseException):
    """Unwinds a manager whose process has died. Nothing that it does on the way reaches the disk."""


class Node:
    def __init__(
        self,
        name: str,
        clock: Clock,
        next_fault: Callable[[Node], str | None],
        committed: Callable[[Node], None],
        steps: StepFaults | None,
    ) -> None:
        self.name = name
        self.next_fault = next_fault
        self.committed = committed
        self.steps = steps
        self.clock = clock
        self.disk = SqliteStore(MEMORY, name, create=True, sync=False)
        for statement in _WITNESSES:
            self.query(statement)
        self.disk.write(lambda tx: add_flow_witnesses(tx, clock))
        self.accepted: list[str] = []  # ids that a send returned
        self.received: set[str] = set()  # ids that the application received by hand
        self.deliveries: list[Message] = []  # what handlers were called with
        self.raised: list[Exception] = []  # by handlers, since the simulation last looked
        self.handling: Handling | None = None  # while a handler runs
        self.committing: Handling | None = None  # while its work is being committed
        self.back_at = 0  # by the monotonic clock
        self.open()

    @property
    def away(self) -> int:
        """For how much longer it is down."""
        return max(0, self.back_at - self.clock._monotonic())

    def query(self, sql: str, values: Sequence[Any] = ()) -> list[Any]:
        return self.disk.write(lambda tx: tx.query(sql, values))

    def open(self) -> None:
        self.process = _Process(self)
        self.manager: QueueManager = _Watched(self, self.clock)

    def shut(self) -> None:
        with contextlib.suppress(Crash):
            self.manager.close()


class _Process:
    """The disk as one process sees it, until it crashes."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self.crashed = False

    def __getattr__(self, name: str) -> Any:
        if self.crashed and not name.endswith("_fork"):
            raise Crash
        return getattr(self._node.disk, name)

    def write(self, work: Work[T], *, sync: bool = True, own_commit: bool = False) -> T:
        if self.crashed:
            raise Crash
        fault = None

        def attempt(tx: Tx) -> T:
            nonlocal fault
            self._node.committing = self._node.handling  # a process commits its steps as it goes
            result = work(tx)
            fault = self._node.next_fault(self._node)
            if fault == "store_failure":
                raise injected(StoreError("the store failed (simulated): try again"))
            if fault == "crash_before":
                self.crashed = True
                raise Crash
            return result

        result = self._node.disk.write(attempt, sync=sync, own_commit=True)
        self._node.committed(self._node)
        if fault == "crash_after":
            self.crashed = True
            raise Crash
        return result

    def close(self) -> None:
        """The disk stays."""


class _Watched(QueueManager):
    """Notes what the application is told, for the audit to hold the library to."""

    def __init__(self, node: Node, clock: Clock) -> None:
        super().__init__(
            node.name,
            cast(str, Opened(cast(Store, node.process))),
            clock=clock,
            history=_FOR_EVER,
            history_events=None,
        )
        self._node = node
        self._receiver.owed.has_thread = False
        self._receiver.by_hand = node.received
        self._ledger.gate = CrashGate(keeps_places=False)  # it has a process to itself

    def send(self, queue: str, body: Any, **options: Any) -> str:
        self._node.accepted.append(id := super().send(queue, body, **options))
        return id

    def listen(self, queue: str, handler: Any, **options: Any) -> None:
        node = self._node
        if node.steps:
            node.steps.watch(handler)
        listener = ListenerOptions(queue, handler, None, 1, "reject", options.get("time_limit"))

        class Witness:
            def __init__(self) -> None:
                self._call = instantiate(handler)

            def on_message(self, message: Message, context: Context) -> object:
                node.deliveries.append(message)
                result, limit = None, listener.time_limit
                deadline = math.inf if limit is None else node.clock._monotonic() + limit
                try:
                    with _watching(node, message):
                        result = self._call(message, context)
                finally:
                    if not inspect.isawaitable(result):
                        _enlist_witness(node, message, context, deadline)
                if inspect.isawaitable(result):
                    return _then_witness(result, node, message, context, deadline)
                return None

        super().listen(queue, Witness, **options)


@contextlib.contextmanager
def _watching(node: Node, message: Message) -> Iterator[None]:
    node.handling = Handling(node.name, message.queue, message.id)
    try:
        yield
    except Exception as error:
        node.raised.append(error)
        raise
    finally:
        node.handling = None


async def _then_witness(
    result: Awaitable[object], node: Node, message: Message, context: Context, deadline: float
) -> None:
    try:
        with _watching(node, message):
            await result
    finally:
        _enlist_witness(node, message, context, deadline)


def _enlist_witness(node: Node, message: Message, context: Context, deadline: float) -> None:
    if context._over:
        return
    if node.steps:
        node.steps.delay_replies(message, context)
    transaction = context._transaction
    row = (
        message.id,
        message.queue,
        bool(transaction.rejected),
        " ".join(d.row.id for d in transaction._drafts),
        node.clock._monotonic() > deadline,
    )

    def witness(connection: Any) -> None:
        connection.execute("INSERT INTO wsr_mq_sim_commits VALUES (?, ?, ?, ?, ?)", row)
        node.committing = Handling(node.name, message.queue, message.id)

    context.enlist(witness)
