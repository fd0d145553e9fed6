"""A transacted session for a task."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Generator
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from wsr_mq._ledger.send import SendOptions
from wsr_mq._manager import QueueManager
from wsr_mq._model.clock import Duration
from wsr_mq._model.message import Message
from wsr_mq._model.selector import Selector
from wsr_mq.aio._bridge import bridge_of
from wsr_mq.aio._threads import finish

if TYPE_CHECKING:
    from typing_extensions import Unpack

T = TypeVar("T")


class _Done:
    """The result of a call that has already had its effect, so that `await` is optional."""

    def __await__(self) -> Generator[Any, None, None]:
        yield from ()


class AsyncSession:
    """A `Session` to await. Get one from `AsyncQueueManager.session()`.

    A cancelled receive takes nothing. Any other call that has begun runs to its end before the cancel
    is raised, so the session is never left between two states.
    """

    def __init__(self, manager: QueueManager) -> None:
        self._manager = manager
        self._session = manager.session()
        self._in_order = asyncio.Lock()  # calls that overlap, as under gather(), run in order

    async def _call(self, work: Callable[[], T]) -> T:
        async with self._in_order:
            return await finish(bridge_of(self._manager).writers.submit(work))

    async def send(self, queue: str, body: Any, **options: Unpack[SendOptions]) -> str:
        """As `AsyncQueueManager.send`, but nobody sees the message until the commit."""
        return await self._call(partial(self._session.send, queue, body, **options))

    async def receive(
        self, queue: str, *, timeout: Duration | None = None, selector: str | Selector | None = None
    ) -> Message | None:
        """The next message, held until the commit or rollback; or None at the timeout."""
        messages = await self.receive_many(queue, 1, timeout=timeout, selector=selector)
        return messages[0] if messages else None

    async def receive_many(
        self,
        queue: str,
        limit: int,
        *,
        timeout: Duration | None = None,
        selector: str | Selector | None = None,
    ) -> list[Message]:
        """Waits for one message, and returns up to `limit` of those that are ready then."""
        return await bridge_of(self._manager).receive(
            queue, limit, timeout, selector, self._session, self._in_order
        )

    def reject(self, message: Message, reason: str) -> Awaitable[None]:
        """At the commit, the message goes to its dead queue. Awaiting this is optional."""
        self._session.reject(message, reason)
        return _Done()

    def enlist(self, fn: Callable[[Any], object]) -> Awaitable[None]:
        """Runs the plain function `fn(connection)` inside the commit, on a thread. Awaiting is optional."""
        self._session.enlist(fn)
        return _Done()

    def acknowledge(self, connection: Any) -> Awaitable[None]:
        """As `Session.acknowledge`, on the calling thread: write `await db.run_sync(session.acknowledge)`."""
        self._session.acknowledge(connection)
        return _Done()

    async def commit(self) -> None:
        await self._call(self._session.commit)

    async def rollback(self, delay: Duration | None = None) -> None:
        """Drops the sends, and puts the messages back in place, to be delivered again after `delay`."""
        await self._call(partial(self._session.rollback, delay))

    async def close(self) -> None:
        """Rolls back what is not committed."""
        await self._close(None)

    async def _close(self, error: BaseException | None) -> None:
        # It does not wait for its turn, where a cancel would leave the messages held.
        close = partial(self._session._close, error)
        if self._session._transaction:
            await finish(bridge_of(self._manager).writers.submit(close))
        else:
            close()

    def __await__(self) -> Generator[Any, None, AsyncSession]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> AsyncSession:
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            if error is None:
                await self._call(partial(self._session.__exit__, None, None, None))
        finally:
            await self._close(error)
