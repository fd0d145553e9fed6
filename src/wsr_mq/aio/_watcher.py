"""One thread that watches the queues for all of a manager's waiting tasks, and calls one for a message.

A waiter joins, makes an attempt of its own, and only then sleeps. So the watcher answers only for what
becomes ready after that. Whenever a waiter leaves, the watcher looks again for the next.
"""

from __future__ import annotations

import asyncio
import contextlib
import copy
import functools
import threading
import time
from collections.abc import Callable, Iterator, Sequence

from wsr_mq._delivery.receiver import Receiver, is_over
from wsr_mq._delivery.search import Search, Wanted
from wsr_mq._ledger.claim import Request
from wsr_mq._ledger.views import as_next_delivery, pin_of
from wsr_mq._model.selector import Selector
from wsr_mq._store.contract import Store
from wsr_mq._store.rows import Row
from wsr_mq._store.sql import Pin

_FEW = 4  # up to this many different selectors look for themselves, which lets them use an index


class Waiter:
    def __init__(self, selector: Selector | None, remaining: Callable[[], int | None]) -> None:
        self.selector = selector
        self.pin = pin_of(selector)
        self.remaining = remaining
        self.loop = asyncio.get_running_loop()
        self.called = False  # it will begin another attempt
        self._error: Exception | None = None
        self._woken = asyncio.Event()

    def call(self, error: Exception | None = None) -> None:
        self._error = self._error or error
        if not self.called:
            self.called = True
            with contextlib.suppress(RuntimeError):  # the loop is closed
                self.loop.call_soon_threadsafe(self._woken.set)

    async def sleep(self) -> None:
        await self._woken.wait()
        self._woken.clear()
        self.called = False
        if self._error:
            raise copy.copy(self._error) from self._error.__cause__  # many tasks may raise it


class _Matchmaker(Search):
    """Reads each new message's headers once, however many selectors wait."""

    def __init__(self, store: Store, queue: str) -> None:
        super().__init__(store, queue, Wanted(None))
        self._by_pin: dict[Pin, list[Waiter]] = {}
        self._chosen: Waiter | None = None

    def choose(self, waiters: Sequence[Waiter]) -> Waiter | None:
        self._chosen = None
        try:
            for waiter in waiters:
                self._by_pin.setdefault(waiter.pin, []).append(waiter)
            self.find(1 + sum(waiter.called for waiter in waiters), ())
            return self._chosen
        finally:
            self._by_pin, self._chosen = {}, None

    def _matches(self, row: Row) -> bool:
        message, matched = as_next_delivery(row), False
        pins: list[Pin] = [("correlation", row.correlation), ("call_id", row.call_id), None]
        for waiter in (waiter for pin in pins for waiter in self._by_pin.get(pin, ())):
            if not waiter.selector or waiter.selector.matches(message):
                matched = True
                if self._chosen or not waiter.called:
                    self._chosen = self._chosen or waiter
                    break
        return matched


class _Line:
    """Those who wait for one queue, first come first."""

    def __init__(self, queue: str, wake_watcher: Callable[[], None]) -> None:
        self.queue = queue
        self.waiters: dict[Waiter, None] = {}
        self.subscription = contextlib.ExitStack()
        self.rung = True
        self.due = 0.0  # when to look though nothing rings
        self._wake_watcher = wake_watcher

    def ring(self) -> None:
        self.rung = True
        self._wake_watcher()


class QueueWatcher:
    """Its thread lives only while somebody waits."""

    def __init__(self, receiver: Receiver) -> None:
        self._receiver = receiver
        self._ledger = receiver.ledger
        self._matchmaker = functools.lru_cache(256)(functools.partial(_Matchmaker, self._ledger.store))
        self._lines: dict[str, _Line] = {}
        self._running = False
        self._woken = threading.Event()
        self._lock = threading.RLock()

    @contextlib.contextmanager
    def join(self, queue: str, waiter: Waiter) -> Iterator[None]:
        with self._lock:
            if not self._running:
                threading.Thread(target=self._run, name="wsr_mq watcher", daemon=True).start()
                self._running = True
            if not (line := self._lines.get(queue)):
                line = self._lines[queue] = _Line(queue, self._woken.set)
                line.subscription.enter_context(self._ledger.bell.subscribe(queue, line.ring))
            line.waiters[waiter] = None
        try:
            self._woken.set()
            yield
        finally:
            line.waiters.pop(waiter, None)
            line.ring()

    def _run(self) -> None:
        while True:
            self._woken.clear()
            with self._lock:
                for line in list(self._lines.values()):
                    if not line.waiters:
                        self._lines.pop(line.queue).subscription.close()
                if not (lines := list(self._lines.values())):
                    self._running = False
                    return
            self._woken.wait(min([self._tend(line) for line in lines]) - time.monotonic())

    def _tend(self, line: _Line) -> float:
        """Returns when to tend it again."""
        if line.rung or time.monotonic() >= line.due:
            line.rung = False
            try:
                self._ledger.store.watch(self._ledger.bell.ring)
                self._receiver.housekeeper.poll()
                if self._receiver.has_ready(Request(line.queue)):
                    self._call_next(line)
            except Exception as error:
                for waiter in line.waiters.copy():
                    waiter.call(error)
                    line.waiters.pop(waiter, None)
            line.due = time.monotonic() + self._receiver.max_sleep(line.queue, None)
        lefts = []
        for waiter in line.waiters.copy():
            if waiter.loop.is_closed():
                line.waiters.pop(waiter, None)
            elif is_over(left := waiter.remaining()):
                waiter.call()
            elif left:
                lefts.append(left)
        return min(
            line.due, time.monotonic() + self._receiver.max_sleep(line.queue, min(lefts, default=None))
        )

    def _call_next(self, line: _Line) -> None:
        first: dict[Selector | None, Waiter] = {}
        waiters, present = line.waiters.copy(), []
        for waiter in waiters:
            if not waiter.loop.is_running():  # it will look if its loop goes on, and must hold nobody up
                waiter.call()
                continue
            present.append(waiter)
            if len(first) <= _FEW and not waiter.called:
                first.setdefault(waiter.selector, waiter)
        if len(first) <= _FEW:
            for waiter in first.values():
                waiter.call()
            return
        if chosen := self._matchmaker(line.queue).choose(present):
            chosen.call()
        for newcomer in line.waiters.copy().keys() - waiters.keys():  # the search may have passed its message
            newcomer.call()
