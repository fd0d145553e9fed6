"""What all of one manager's async callers share, on whichever loops they run, and how they receive."""

from __future__ import annotations

import asyncio
import contextlib
import threading
import weakref
from functools import partial
from typing import NoReturn

from wsr_mq._delivery.receive import Receive
from wsr_mq._delivery.receiver import Receiver
from wsr_mq._delivery.session import Session
from wsr_mq._ledger.claim import Miss, Outcome
from wsr_mq._manager import QueueManager
from wsr_mq._model.clock import Duration
from wsr_mq._model.errors import JMSException, located
from wsr_mq._model.message import Message
from wsr_mq._model.selector import Selector
from wsr_mq._store.contract import closed
from wsr_mq.aio._handover import Handover
from wsr_mq.aio._threads import Threads, finish, wait
from wsr_mq.aio._watcher import QueueWatcher, Waiter

RETRY = 1.0  # seconds between tries to give messages back to a store that fails
_ANY_TIME = contextlib.nullcontext()


def bridge_of(manager: QueueManager) -> Bridge:
    return manager._runner.loop.guest(partial(Bridge, manager._receiver))


class Bridge:
    def __init__(self, receiver: Receiver) -> None:
        self._receiver = receiver
        self._ledger = receiver.ledger
        self.writers = Threads(8, "send")
        self._takers = Threads(4, "receive")  # apart, so that no send queues behind a receive
        self._watcher = QueueWatcher(receiver)
        self._pending: set[Handover] = set()
        self._closed = False
        self._grouped: set[str] = set()  # queues on which groups have been seen
        self._turns: weakref.WeakValueDictionary[object, asyncio.Lock] = weakref.WeakValueDictionary()

    async def receive(
        self,
        queue: str,
        limit: int,
        timeout: Duration | None,
        selector: str | Selector | None,
        session: Session | None = None,
        turn: contextlib.AbstractAsyncContextManager[object] = _ANY_TIME,
    ) -> list[Message]:
        """`Receive.wait`, with each attempt on a thread and under `turn`, and the watcher as the bell."""

        async def attempt() -> list[Message] | None:
            async with turn:
                return await self._attempt(receive, session)

        try:
            receive = Receive(self._receiver, queue, limit, timeout, selector)
            if (messages := await attempt()) is None:
                waiter = Waiter(receive.selector, receive.remaining)
                with self._watcher.join(queue, waiter):
                    while (messages := await attempt()) is None:
                        await waiter.sleep()
        except JMSException as error:
            self._raise(queue, error)
        return messages

    @located
    def _raise(self, queue: str, error: JMSException) -> NoReturn:
        raise error

    async def _attempt(self, receive: Receive, session: Session | None) -> list[Message] | None:
        """An acknowledgement frees its group's next message, which must not overtake one given back.

        So on a queue that has groups, those of a loop that acknowledge at once go one at a time.
        """
        queue = receive.queue
        if queue not in self._grouped:
            outcome = await self._hand_over(receive, session, groups=session is not None)
            if outcome is not Miss.GROUPED:
                return receive.result(outcome, session._transaction if session else None)
            self._grouped.add(queue)
        async with self._turns.setdefault((asyncio.get_running_loop(), queue), asyncio.Lock()):
            outcome = await self._hand_over(receive, session, groups=True)
            return receive.result(outcome, session._transaction if session else None)

    async def _hand_over(self, receive: Receive, session: Session | None, *, groups: bool) -> Outcome:
        transaction = session._open() if session else None
        handover = Handover(self._ledger, transaction)
        self._pending.add(handover)
        try:
            if self._closed:  # only now: either this sees the close, or the close sees the handover
                raise closed()
            await wait(self._takers.submit(partial(handover.take, receive, groups)))
            if session:
                session._open()  # another task may have closed it
            outcome = handover.accept()
        except BaseException as error:
            if handover.withdraw():
                returning = self.writers.submit(partial(self._give_back, handover))
                if not isinstance(error, GeneratorExit):  # a task that is being destroyed cannot wait
                    await finish(returning)
            else:
                self._pending.discard(handover)
            raise
        self._pending.discard(handover)
        return outcome

    def _give_back(self, handover: Handover) -> None:
        if handover.give_back(last_try=self._closed):
            self._pending.discard(handover)
        else:
            timer = threading.Timer(RETRY, self._give_back, [handover])
            timer.daemon = True
            timer.start()

    def close(self) -> None:
        """A message on its way to a task goes back, as the task may be cancelled when the store is gone."""
        self._closed = True
        for handover in [handover for handover in self._pending.copy() if handover.withdraw()]:
            self._give_back(handover)
        self.writers.close()
        self._takers.close()
