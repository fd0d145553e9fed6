"""The event loop on which a manager's async handlers run: the application's, or else one of its own.

The application's loop may stop, end, or be blocked by the very call that waits for its handlers. So nothing
here waits for it.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from wsr_mq._delivery.delivery import Delivery
from wsr_mq._model.errors import IllegalStateError

if TYPE_CHECKING:
    import asyncio


def loop_ended() -> IllegalStateError:
    return IllegalStateError(
        "the event loop ended, or was blocked by close(), before this handler finished: "
        "await the AsyncQueueManager's stop() or close() first",
        error_code="loop_ended",
    )


class BorrowedLoop:
    """The running loop, from a start to the stop. An idle task notices when `asyncio.run` winds it up."""

    def __init__(self) -> None:
        import asyncio  # slow to import, and most applications never get here

        self.loop = asyncio.get_running_loop()
        self._thread = threading.current_thread()
        self._over: asyncio.Future[None] = self.loop.create_future()
        self._task = self.loop.create_task(self._idle(), name="wsr_mq listeners")

    async def _idle(self) -> None:
        await self._over

    @property
    def ended(self) -> bool:
        return self._over.done() or self._task.done() or self.loop.is_closed()

    @property
    def stalled(self) -> bool:
        """Whether the loop is open, but can do nothing while this thread waits."""
        blocked = threading.current_thread() is self._thread or not self.loop.is_running()
        return blocked and not self.loop.is_closed()

    def end(self) -> None:
        with contextlib.suppress(RuntimeError):  # the loop is closed
            self.loop.call_soon_threadsafe(self._over.cancel)


class Loop:
    def __init__(self) -> None:
        self.borrowed: BorrowedLoop | None = None
        self.deliveries: set[Delivery] = set()  # from their start here until their tasks are done
        self._own: asyncio.AbstractEventLoop | None = None
        self._own_thread: threading.Thread | None = None
        self._closed = False
        self._lock = threading.RLock()

    @property
    def ended(self) -> bool:
        borrowed = self.borrowed
        return borrowed is not None and borrowed.ended

    def blocked(self) -> asyncio.AbstractEventLoop | None:
        """The loop that can do nothing while this thread waits, if there is one."""
        if threading.current_thread() is self._own_thread:
            return self._own
        borrowed = self.borrowed
        return borrowed.loop if borrowed and borrowed.stalled else None

    def start(self, deliveries: Sequence[Delivery]) -> None:
        """From any thread. One wake-up of the loop starts them all."""
        borrowed = self.borrowed
        self.deliveries.update(deliveries)
        try:
            loop = borrowed.loop if borrowed else self._own_loop()
            for delivery in deliveries:
                delivery.loop = loop
            loop.call_soon_threadsafe(self._make_tasks, loop, borrowed, deliveries)
        except (RuntimeError, OSError):  # the loop is closed, or cannot be made
            for delivery in deliveries:
                self._task_done(delivery)

    def _make_tasks(
        self, loop: asyncio.AbstractEventLoop, borrowed: BorrowedLoop | None, deliveries: Sequence[Delivery]
    ) -> None:
        for delivery in deliveries:
            if borrowed and borrowed.ended:  # nobody may ever run or cancel a task that is made now
                delivery.take_back_if_unseen()
            if delivery.ended:
                self._task_done(delivery)
                continue
            delivery.task = delivery.variables.copy().run(loop.create_task, delivery.run_as_task())
            delivery.task.add_done_callback(partial(self._task_done, delivery))

    def _task_done(self, delivery: Delivery, task: object = None) -> None:
        self.deliveries.discard(delivery)
        delivery.task = None
        delivery.task_is_over(loop_ended)
        if self._closed:
            self._stop_own()

    def cancel(self, delivery: Delivery) -> None:
        if delivery.loop:
            with contextlib.suppress(RuntimeError):  # the loop is closed
                delivery.loop.call_soon_threadsafe(_cancel, delivery)

    def end_those_on_closed_loops(self) -> None:
        for delivery in list(self.deliveries):
            if delivery.loop and delivery.loop.is_closed():
                self._task_done(delivery)

    def _own_loop(self) -> asyncio.AbstractEventLoop:
        import asyncio

        with self._lock:
            if self._own is None:
                loop = asyncio.new_event_loop()
                try:
                    threading.Thread(
                        target=self._serve, args=(loop,), name="wsr_mq loop", daemon=True
                    ).start()
                except RuntimeError:
                    loop.close()
                    raise
                self._own = loop
            return self._own

    def _serve(self, loop: asyncio.AbstractEventLoop) -> None:
        """A handler may stop the loop, or start a task whose SystemExit does. The others still need it."""
        self._own_thread = threading.current_thread()
        while True:
            with contextlib.suppress(BaseException):  # the task keeps the exception, for whoever awaits it
                loop.run_forever()
            with self._lock:
                if self._own is not loop:
                    return loop.close()

    def close(self) -> None:
        """Its own loop ends when the last task has."""
        self._closed = True
        self._stop_own()

    def _stop_own(self) -> None:
        with self._lock:
            if self._own and not self.deliveries:
                own, self._own = self._own, None
                own.call_soon_threadsafe(own.stop)


def _cancel(delivery: Delivery) -> None:
    if delivery.task:
        delivery.task.cancel()
