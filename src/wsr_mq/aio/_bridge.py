"""What all of one manager's async callers share, on whichever loops they run, and how they receive.

A task may be cancelled at any await, even after its claim has committed on a thread. So a receive never
acknowledges there. It claims, and the task either accepts the messages and returns them with no further
await, or they go back uncounted. Only then is the acknowledgement of `aqm.receive` owed. A crash at any point
thus leaves the message in the store.
"""

from __future__ import annotations

import asyncio
import contextlib
import math
import threading
from collections.abc import AsyncGenerator
from functools import partial
from typing import NoReturn

from wsr_mq._delivery.housekeeper import POLL
from wsr_mq._delivery.receive import Receive
from wsr_mq._delivery.receiver import CancelToken, Receiver
from wsr_mq._delivery.session import Session
from wsr_mq._delivery.transaction import Taken, Transaction
from wsr_mq._ledger.settle import Release
from wsr_mq._ledger.waiters import Waiter
from wsr_mq._manager import QueueManager
from wsr_mq._model.clock import Duration
from wsr_mq._model.errors import JMSException, located
from wsr_mq._model.message import Message
from wsr_mq._model.selector import Selector
from wsr_mq._store.contract import closed
from wsr_mq._threads import Background
from wsr_mq.aio._threads import Threads, finish, wait

_ANY_TIME = contextlib.nullcontext()


def bridge_of(manager: QueueManager) -> Bridge:
    return manager._runtime.bridge(Bridge)


class TaskWaiter(Waiter):
    def __init__(self, queue: str, selector: Selector | None) -> None:
        super().__init__(queue, selector)
        self.loop = asyncio.get_running_loop()
        self.woken = asyncio.Event()

    def on_wake(self) -> bool:
        try:
            self.loop.call_soon_threadsafe(self.woken.set)
        except RuntimeError:  # the loop is closed
            return False
        # An attempt that outlives its cancelled task may have armed it again.
        return self.loop.is_running() and self in self.line.members

    async def sleep(self, seconds: float | None) -> None:
        if seconds is None:
            await self.woken.wait()
            return
        # A virtual clock has to be asked again and again, as it jumps when nobody moves it.
        timer = self.loop.call_later(POLL if math.isinf(seconds) else seconds, self.woken.set)
        try:
            await self.woken.wait()
        finally:
            timer.cancel()


class Handover:
    """One attempt on a thread. What it claims is accepted or given back: never both, and never neither."""

    def __init__(self, receiver: Receiver, session: Session | None) -> None:
        self.transaction = session._open() if session else Transaction(receiver.ledger)
        self._receiver = receiver
        self._is_own = session is None
        self._taken: list[Taken] = []
        self._token = CancelToken()
        self._deciding = threading.RLock()  # between the task and a close(); never held over I/O
        self._working = threading.Lock()

    def take(self, receive: Receive, waiter: Waiter | None) -> None:
        ledger = self._receiver.ledger
        with self._working:
            try:
                self._token.check()
                if waiter:
                    ledger.store.watch(ledger.waiters.notify)
                self._taken = receive.attempt(self.transaction, waiter, self._token)
            except Exception:
                ledger.waiters.notify(receive.queue)  # others may have skipped the rows that this had locked
                raise

    def accept(self) -> list[Taken]:
        with self._deciding:
            self._token.check()
            taken, self._taken = self._taken, []
            if taken and self._is_own:
                self._owe(Release([taken[0].row], "consumed", thread=threading.get_ident()))
            elif self._is_own:
                self.transaction.release()
        return taken

    def cancel(self) -> bool:
        """Returns whether there may be something to give back."""
        with self._deciding:
            return self._token.cancel()

    def give_back(self) -> None:
        """Waits for the attempt to end, and undoes it."""
        with self._working:
            taken, self._taken = self._taken, []
            if taken:
                self._owe(Release([each.row for each in taken], "unseen"))
        self._receiver.owed.write_now()

    def _owe(self, release: Release) -> None:
        self._receiver.owed.add(release, self.transaction, ends_it=self._is_own)


class Bridge:
    def __init__(self, receiver: Receiver) -> None:
        self._receiver = receiver
        self._ledger = receiver.ledger
        self.writers = Threads(8, "send")
        self._takers = Threads(4, "receive")  # apart, so that no send queues behind a receive
        self._pending: set[Handover] = set()
        self._waiters: set[TaskWaiter] = set()
        self._poller = Background("poller", self._poll)
        self._last_words: dict[asyncio.AbstractEventLoop, AsyncGenerator[None, None]] = {}
        self._closed = False
        receiver.housekeeper.pollers.append(self._poller)

    async def receive(
        self,
        queue: str,
        limit: int,
        timeout: Duration | None,
        selector: str | Selector | None,
        session: Session | None = None,
        in_order: contextlib.AbstractAsyncContextManager[object] = _ANY_TIME,
    ) -> list[Message]:
        """`Receive.wait`, with each attempt on a thread and under the lock `in_order`."""
        try:
            receive = Receive(self._receiver, queue, limit, timeout, selector)
            if session is None:
                await self._acknowledge_when_the_loop_ends()
            async with in_order:
                messages = await self._attempt(receive, session, None)
            if messages is None:
                messages = await self._wait(receive, session, in_order)
        except JMSException as error:
            self._raise(queue, error)
        return messages

    @located
    def _raise(self, queue: str, error: JMSException) -> NoReturn:
        raise error

    async def _wait(
        self,
        receive: Receive,
        session: Session | None,
        in_order: contextlib.AbstractAsyncContextManager[object],
    ) -> list[Message]:
        waiter, messages = TaskWaiter(receive.queue, receive.selector), None
        try:
            self._ledger.waiters.join(waiter)
            self._waiters.add(waiter)
            self._poller.start()
            while True:
                waiter.woken.clear()
                async with in_order:
                    messages = await self._attempt(receive, session, waiter)
                if messages is not None:
                    return messages
                await waiter.sleep(receive.seconds_left())
        finally:
            self._waiters.discard(waiter)
            self._ledger.waiters.leave(waiter, served=bool(messages))

    async def _attempt(
        self, receive: Receive, session: Session | None, waiter: Waiter | None
    ) -> list[Message] | None:
        handover = Handover(self._receiver, session)
        self._pending.add(handover)
        try:
            if self._closed:  # only now: either this sees the close, or the close sees the handover
                raise closed()
            await wait(self._takers.submit(partial(handover.take, receive, waiter)))
            if session:
                session._open()  # another task may have closed it
            taken = handover.accept()
        except BaseException as error:
            if handover.cancel():
                returning = self.writers.submit(partial(self._give_back, handover))
                if not isinstance(error, GeneratorExit):  # a task that is being destroyed cannot wait
                    await finish(returning)
            else:
                self._pending.discard(handover)
            raise
        self._pending.discard(handover)
        return receive.result(taken, handover.transaction if session else None)

    def _give_back(self, handover: Handover) -> None:
        handover.give_back()
        self._pending.discard(handover)

    async def _acknowledge_when_the_loop_ends(self) -> None:
        """`asyncio.run` closes async generators last of all. Unlike a task, one left open is no warning."""

        async def last_word() -> AsyncGenerator[None, None]:
            try:
                yield
            finally:
                self._receiver.owed.write_now()

        loop = asyncio.get_running_loop()
        if loop not in self._last_words:
            for other in list(self._last_words):
                if other.is_closed():
                    self._last_words.pop(other, None)
            self._last_words[loop] = last_word()
            await anext(self._last_words[loop])

    def _poll(self) -> float | None:
        """A waiting thread runs the housekeeper's poll itself. This thread does so for the tasks."""
        for waiter in list(self._waiters):
            if waiter.loop.is_closed():
                self._waiters.discard(waiter)
                self._ledger.waiters.leave(waiter)
        if not self._waiters or self._closed:
            return None
        try:
            self._receiver.housekeeper.poll()
            return self._receiver.housekeeper.seconds_to_next_poll()
        except Exception:  # each meets it in its own attempt, and raises it
            for waiter in list(self._waiters):
                waiter.wake()
            return POLL

    def close(self) -> None:
        """A message on its way to a task goes back, as the task may be cancelled when the store is gone."""
        self._closed = True
        for handover in [handover for handover in self._pending.copy() if handover.cancel()]:
            self._give_back(handover)
        self._poller.wake()
        self.writers.close()
        self._takers.close()
