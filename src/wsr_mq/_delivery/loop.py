"""The event loop that a manager's async handlers share.

A worker thread waits for its handler, and an application's loop may stop, end or be blocked by the very
call that waits for the worker. So nothing here waits for a lent loop without a way out.
"""

from __future__ import annotations

import contextlib
import inspect
import threading
from collections.abc import Awaitable, Callable, Coroutine
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, cast

from wsr_mq._delivery.housekeeper import POLL
from wsr_mq._model.errors import IllegalStateError

if TYPE_CHECKING:
    import asyncio

GRACE = 2.0  # seconds that a stop waits for a plain handler, which may itself wait for the stalled loop

_inside: ContextVar[Loop | None] = ContextVar("wsr_mq.loop", default=None)


class Guest(Protocol):
    def close(self) -> None: ...


G = TypeVar("G", bound=Guest)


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
    """The application's loop if it lent one; otherwise one on a thread of its own, made at first use."""

    def __init__(self) -> None:
        self.lent: BorrowedLoop | None = None
        self._borrowers: dict[threading.Thread, threading.Event] = {}  # workers that wait for a lent loop
        self._own: asyncio.AbstractEventLoop | None = None
        self._guest: Guest | None = None
        self._closed = False
        self._lock = threading.Lock()

    @property
    def ended(self) -> bool:
        return bool((lent := self.lent) and lent.ended)

    def guest(self, make: Callable[[], G]) -> G:
        """What `wsr_mq.aio` keeps for this manager in this process. It is closed just before the store."""
        with self._lock:
            if not self._guest:
                self._guest = make()
                if self._closed:
                    self._guest.close()
            return cast(G, self._guest)

    def run(self, awaitable: Awaitable[object]) -> None:
        import asyncio

        unbegun = threading.Lock()  # taken by the task to begin, or by this thread to rule that out

        async def outcome() -> BaseException | None:
            _inside.set(self)
            try:
                if unbegun.acquire(blocking=False):
                    await awaitable
            except BaseException as error:  # SystemExit would otherwise stop the loop
                return error
            return None

        task, lent = outcome(), self.lent
        try:
            if lent:
                error = self._borrow(lent.loop, task)
            else:
                error = asyncio.run_coroutine_threadsafe(task, self._own_loop()).result()
        finally:
            if unbegun.acquire(blocking=False):  # closed, so that Python does not warn of them
                if inspect.iscoroutine(awaitable):
                    awaitable.close()
                if lent and lent.loop.is_closed():
                    task.close()
        if error is not None:
            raise error

    def _own_loop(self) -> asyncio.AbstractEventLoop:
        import asyncio

        with self._lock:
            if not self._own:
                self._own = asyncio.new_event_loop()
                threading.Thread(target=_serve, args=(self._own,), name="wsr_mq loop", daemon=True).start()
            return self._own

    def _borrow(
        self, loop: asyncio.AbstractEventLoop, task: Coroutine[Any, Any, BaseException | None]
    ) -> BaseException | None:
        import asyncio

        thread = threading.current_thread()
        woken = self._borrowers[thread] = threading.Event()
        try:
            with contextlib.suppress(RuntimeError):  # the loop is closed
                future = asyncio.run_coroutine_threadsafe(task, loop)
                future.add_done_callback(lambda _: woken.set())
                while not (future.done() or self._closed or loop.is_closed()):
                    woken.wait(POLL)
                if future.done() and not future.cancelled():
                    return future.result()
                if not loop.is_closed():
                    future.cancel()
        finally:
            del self._borrowers[thread]
        return IllegalStateError(
            "the event loop ended, or was blocked by close(), before this handler finished: "
            "await the AsyncQueueManager's stop() or close() first",
            error_code="loop_ended",
        )

    def holds_up(self, thread: threading.Thread) -> bool:
        """Whether that worker waits for a handler on a lent loop."""
        return bool((woken := self._borrowers.get(thread)) and not woken.is_set())

    def is_current(self) -> bool:
        return _inside.get() is self

    def close(self) -> None:
        """Cancels the handlers that the stop could not wait for, and lets their workers roll back."""
        borrowers = self._borrowers.copy()
        with self._lock:
            self._closed = True
            own, self._own = self._own, None
        for thread, woken in borrowers.items():
            woken.set()
            thread.join(GRACE)
        if self._guest:
            self._guest.close()
        if own:
            own.call_soon_threadsafe(own.stop)


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    loop.run_forever()
    loop.close()
