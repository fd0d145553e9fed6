"""The event loop that a manager's async handlers share.

A worker thread waits for its handler, and an application's loop may stop, end or be blocked by the very
call that waits for the worker. So nothing here waits for a lent loop without a way out.
"""

from __future__ import annotations

import contextlib
import inspect
import os
import threading
import traceback
from collections.abc import Awaitable, Callable, Coroutine
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, cast

from wsr_mq._delivery.housekeeper import POLL
from wsr_mq._model.errors import IllegalStateError
from wsr_mq._model.user_code import end_if_forked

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


class Task:
    """An async handler's task, which another thread may look into and cancel."""

    awaitable: Any = None
    running: asyncio.Task[Any] | None = None
    cancelled = False

    def __init__(self, spared: Callable[[], bool]) -> None:
        self.spared = spared  # whether it has acknowledged: to end it would roll its transaction back

    def cancel(self) -> None:
        if self.spared():
            return
        self.cancelled = True
        if task := self.running:
            with contextlib.suppress(RuntimeError):  # the loop is closed
                task.get_loop().call_soon_threadsafe(task.cancel)

    def stack(self) -> traceback.StackSummary:
        """Down to the innermost await."""
        frames, inner = [], self.awaitable
        while inspect.iscoroutine(inner) and (frame := inner.cr_frame):
            frames.append((frame, frame.f_lineno))
            inner = inner.cr_await
        return traceback.StackSummary.extract(frames)


class Loop:
    """The application's loop if it lent one; otherwise one on a thread of its own, made at first use."""

    def __init__(self) -> None:
        self.lent: BorrowedLoop | None = None
        self._borrowers: dict[threading.Thread, threading.Event] = {}  # workers that wait for a lent loop
        self._own: asyncio.AbstractEventLoop | None = None
        self._tasks: set[Task] = set()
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

    def run(self, awaitable: Awaitable[object], handle: Task) -> None:
        import asyncio

        handle.awaitable, pid = awaitable, os.getpid()
        unbegun = threading.Lock()  # taken by the task to begin, or by this thread to rule that out

        async def outcome() -> BaseException | None:
            _inside.set(self)
            try:
                handle.running = asyncio.current_task()
                if not handle.cancelled and unbegun.acquire(blocking=False):
                    await awaitable
            except BaseException as error:  # SystemExit would otherwise stop the loop
                end_if_forked(pid, error)
                return error
            end_if_forked(pid, None)
            return None

        lent = self.lent
        try:
            self._tasks.add(handle)
            loop, task = lent.loop if lent else self._own_loop(), outcome()
            error = (
                self._borrow(loop, task, handle)
                if lent
                else asyncio.run_coroutine_threadsafe(task, loop).result()
            )
        finally:
            self._tasks.discard(handle)
            if self._closed:
                self._stop_own()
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
                loop = asyncio.new_event_loop()
                threading.Thread(target=self._serve, args=(loop,), name="wsr_mq loop", daemon=True).start()
                self._own = loop
            return self._own

    def _serve(self, loop: asyncio.AbstractEventLoop) -> None:
        """A handler may stop the loop, or start a task whose SystemExit does. The others still need it."""
        while True:
            with contextlib.suppress(BaseException):  # the task keeps the exception, for whoever awaits it
                loop.run_forever()
            with self._lock:
                if self._own is not loop:
                    return loop.close()

    def _borrow(
        self, loop: asyncio.AbstractEventLoop, task: Coroutine[Any, Any, BaseException | None], handle: Task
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
                if not (loop.is_closed() or handle.spared()):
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
        for thread, woken in borrowers.items():
            woken.set()
            thread.join(GRACE)
        if self._guest:
            self._guest.close()
        self._stop_own()

    def _stop_own(self) -> None:
        with self._lock:
            if (own := self._own) and not any(task.spared() for task in self._tasks.copy()):
                self._own = None
                own.call_soon_threadsafe(own.stop)
