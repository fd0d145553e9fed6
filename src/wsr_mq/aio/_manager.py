"""The facade for asyncio."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

from wsr_mq._delivery.loop import BorrowedLoop
from wsr_mq._ledger.send import SendOptions
from wsr_mq._manager import QueueManager
from wsr_mq._model.clock import Duration
from wsr_mq._model.errors import ConfigurationError, located
from wsr_mq._model.message import Message
from wsr_mq._model.selector import Selector
from wsr_mq._model.text import quoted
from wsr_mq.aio._bridge import bridge_of
from wsr_mq.aio._session import AsyncSession
from wsr_mq.aio._threads import apart, finish, wait

if TYPE_CHECKING:
    from typing_extensions import Unpack


class AsyncQueueManager:
    """A `QueueManager` to await. It never blocks the loop, and a cancelled receive loses nothing.

    It is bound to no loop, and making one costs nothing. As a context manager it closes `qm` on exit.
    """

    def __init__(self, qm: QueueManager) -> None:
        if not isinstance(qm, QueueManager):
            raise ConfigurationError(
                f"{quoted(qm)} is not a QueueManager: write AsyncQueueManager(QueueManager(name, store))"
            )
        self._manager = qm
        self._ledger = qm._ledger

    def __repr__(self) -> str:
        return f"<AsyncQueueManager {self._manager.name!r}>"

    async def __aenter__(self) -> AsyncQueueManager:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def send(
        self, queue: str, body: Any, *, connection: Any = None, **options: Unpack[SendOptions]
    ) -> str:
        """As `QueueManager.send`. If it is cancelled, the message may be stored all the same.

        With SQLAlchemy's async `connection=`, the body is encoded on the loop, and a cancel cuts it short.
        """
        if hasattr(connection, "session_factory"):  # SQLAlchemy's scoped sessions go by thread or task
            connection = connection()
        if hasattr(connection, "run_sync"):  # SQLAlchemy's, which awaits each statement on this loop
            id: str = await connection.run_sync(
                lambda own: self._manager.send(queue, body, connection=own, **options)
            )
            return id
        if connection is None:
            self._manager._check_may_send()
        work = partial(self._manager.send, queue, body, connection=connection, **options)
        sending = bridge_of(self._manager).writers.submit(work)
        # The caller must not get its connection back while a thread still uses it.
        return await (wait(sending) if connection is None else finish(sending))

    async def receive(
        self, queue: str, *, timeout: Duration | None = None, selector: str | Selector | None = None
    ) -> Message | None:
        """As `QueueManager.receive`. If it is cancelled, the message keeps its place and its count.

        The acknowledgement is written just after the caller has the message.

        Other processes see the message in flight for a moment. The manager's next call, the end of
        `asyncio.run` and a normal exit each write the acknowledgement first. A send with `connection=` does
        not, as your transaction may hold the write lock. While the store fails, it is tried again every
        second.
        """
        messages = await bridge_of(self._manager).receive(queue, 1, timeout, selector)
        return messages[0] if messages else None

    def session(self) -> AsyncSession:
        """For `async with`. Awaiting it is optional."""
        return AsyncSession(self._manager)

    async def start(self) -> None:
        """As `QueueManager.start`, but async listeners run on this loop. If it ends, the manager stops.

        On this loop, a blocking stop or close waits only 2 s for plain handlers, as they may need the loop
        too. `SystemExit` in a task that a handler started ends this loop, as in any task here. It does not
        end a loop of the manager's own.
        """
        await finish(apart(partial(self._start, BorrowedLoop())))

    @located
    def _start(self, borrowed: BorrowedLoop) -> None:
        try:
            self._manager._receiver.owed.write_now()
            self._manager._runtime.start(borrowed)
        except BaseException:
            borrowed.end()
            raise

    async def stop(self, timeout: Duration | None = None) -> None:
        """Takes no new messages, and waits for running handlers. A cancel ends only the waiting."""
        await wait(apart(partial(self._manager.stop, timeout)))

    async def close(self) -> None:
        """Closes the `QueueManager`. A cancel ends only the waiting."""
        await wait(apart(self._manager.close))
