"""A bounded set of connections, each opened when it is first needed. Waiters are served in order."""

from __future__ import annotations

import contextlib
import functools
import queue
import threading
import time
import weakref
from collections import deque
from collections.abc import Sequence
from typing import Any

import psycopg
from psycopg.conninfo import make_conninfo
from psycopg.pq import PGconn, Ping

from wsr_mq._model.errors import StoreError
from wsr_mq._store.contract import LOCK_WAIT, closed
from wsr_mq._store.postgres.address import Address
from wsr_mq._store.postgres.channel import Channel, Statement
from wsr_mq._store.postgres.tx import AS_LOGIN, HOLDERS

_SIZE = 8
STALL = 20  # seconds of silence after which a connection counts as lost; longer than any wait for a lock
_WORKING = (
    f"SELECT 1 FROM pg_stat_activity WHERE pid IN (SELECT pid {HOLDERS}) "
    "AND wait_event_type IS DISTINCT FROM 'Client'"
)


class _Place:
    """Stands for a connection while it is being opened."""


class Pool:
    def __init__(self, address: Address) -> None:
        self.address = address
        self.closed = False
        self.open_lock: int | None = None  # the number of the manager's `OPEN` lock, once that is known
        self.losses = 0
        self.lost_at = -float("inf")
        self._had_writer = self._had_standby = False
        self._reset()

    def _reset(self) -> None:
        # Weak, so that a connection which an interrupt took from its borrower frees its place.
        self._open: weakref.WeakSet[Channel] = weakref.WeakSet()
        self._places: weakref.WeakSet[Channel | _Place] = weakref.WeakSet()
        self._idle: list[Channel] = []
        self._waiters: deque[queue.SimpleQueue[Channel | None]] = deque()
        self._lock = threading.RLock()

    def connect(self, max_silence: float) -> Channel:
        """One that takes no place in the pool."""
        channel = self._prefer_writer(min(max_silence, STALL))
        channel.connection.limit = STALL, functools.partial(_working, self.address, channel.session)
        with self._lock:
            self._open.add(channel)
        return channel

    def _prefer_writer(self, max_silence: float) -> Channel:
        """Only a manager that has never met a writer reads from a standby, whose rows may be old."""
        channel = Channel(self.address, max_silence)
        if channel.read_only and "target_session_attrs" not in self.address.parameters:
            with contextlib.suppress(psycopg.Error):  # the URL or its host's name may lead to other nodes
                first, channel = (
                    channel,
                    Channel(self.address, max_silence, target_session_attrs="read-write"),
                )
                first.close()
        if channel.standby and self._had_writer:
            channel.close()
            raise psycopg.OperationalError("the server is a read-only standby, and no primary answers")
        if self._had_standby and not channel.standby:
            self.note_loss()
        self._had_standby = channel.standby
        self._had_writer |= not channel.standby
        return channel

    def take(self) -> Channel:
        deadline = time.monotonic() + STALL + LOCK_WAIT
        while time.monotonic() < deadline:
            if self.closed:
                raise closed()
            channel = self._pop() or self._open_one() or self._await_one()
            if channel is None:
                continue
            lost = channel.disturbed
            if not (lost or channel.expired):
                self._announce(channel)
                return channel
            self.give_back(channel, usable=False)
            if lost:
                self.note_loss()
        raise StoreError(
            f"all connections to {self.address.shown} stay busy: look for a slow enlisted function",
            error_code="store_locked",
        )

    def _announce(self, channel: Channel) -> None:
        """Keeps a copy from starting, and raises during one. Behind a pooler, no lock can be kept."""
        if self.open_lock is None or channel.announced:
            return
        scope = "" if channel.direct else "_xact"
        lock: Statement = (f"SELECT pg_try_advisory{scope}_lock_shared(?)", (self.open_lock,))
        try:
            if channel.exchange([lock], "") != [(True,)]:
                raise being_copied(self.address)
        except BaseException:
            self.give_back(channel, usable=False)
            raise
        channel.announced = True
        if channel.direct:
            channel.settings.append(lock)

    def _pop(self) -> Channel | None:
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def _open_one(self) -> Channel | None:
        place = _Place()
        try:
            with self._lock:
                if len(self._places) >= _SIZE:
                    return None
                self._places.add(place)
            channel = self.connect(STALL)
            with self._lock:
                self._places.add(channel)
            return channel
        except psycopg.Error:
            with self._lock:
                if any(isinstance(other, Channel) for other in self._places):
                    return None  # the server may be full, and one of these will soon be free
            self.note_loss()
            self._pass_on(None)
            raise
        finally:
            with self._lock:
                self._places.discard(place)

    def _await_one(self) -> Channel | None:
        box: queue.SimpleQueue[Channel | None] = queue.SimpleQueue()
        try:
            with self._lock:
                channel = self._pop()
                if channel:
                    return channel
                self._waiters.append(box)
            return box.get(timeout=1)
        except queue.Empty:
            return None
        finally:
            with self._lock, contextlib.suppress(ValueError):
                self._waiters.remove(box)
            if not box.empty():
                self._pass_on(box.get())

    def _pass_on(self, channel: Channel | None) -> None:
        """None tells the first waiter that there is a free place."""
        with self._lock:
            if self._waiters:
                self._waiters.popleft().put(channel)
            elif channel:
                self._idle.append(channel)

    def give_back(self, channel: Channel, *, usable: bool) -> None:
        if not usable or self.closed:
            channel.close()
            with self._lock:
                self._places.discard(channel)
        self._pass_on(None if channel.connection.closed else channel)

    def exchange(self, statements: Sequence[Statement], schema: str) -> list[Any]:
        channel = self.take()
        try:
            return channel.exchange(statements, schema)
        finally:
            self.give_back(channel, usable=channel.in_step)

    def note_loss(self) -> None:
        """What ended one connection has probably ended the others."""
        self.losses += 1
        self.lost_at = time.monotonic()
        self._drop_idle()

    def _drop_idle(self) -> None:
        for channel in iter(self._pop, None):
            self.give_back(channel, usable=False)

    def forget(self) -> None:
        """In a forked child."""
        for channel in self._open:
            channel.abandon()
        self._reset()

    def close(self) -> None:
        self.closed = True
        self._drop_idle()


def being_copied(address: Address) -> StoreError:
    return StoreError(
        f"the manager in {address.shown} is being copied, and the copy would lack this work: "
        "when `wsr-mq copy` has ended, use the store that you keep",
        error_code="store_locked",
    )


def _working(address: Address, session: int) -> bool:
    """Asks on a new connection whether the server is running a statement for that session."""
    max_silence = STALL / 4
    start = time.monotonic()
    try:
        with contextlib.closing(Channel(address, max_silence)) as channel:
            return bool(channel.exchange([(AS_LOGIN, ()), (_WORKING, (session,))], ""))
    except psycopg.Error:  # a server that is full refuses at once, and is not silent
        prompt = time.monotonic() - start < max_silence / 2
        return prompt and PGconn.ping(make_conninfo(**address.parameters).encode()) == Ping.OK
