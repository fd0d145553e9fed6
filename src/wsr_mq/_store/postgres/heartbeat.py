"""The store's one thread, with a connection of its own. It renews leases, and passes hints both ways."""

from __future__ import annotations

import contextlib
import socket
import threading
import time
from collections.abc import Callable, Collection

import psycopg

from wsr_mq._model.errors import JMSException
from wsr_mq._model.log import log
from wsr_mq._model.message import error_info
from wsr_mq._store.postgres.channel import Channel, Statement, ready
from wsr_mq._store.postgres.pool import Pool
from wsr_mq._store.postgres.tx import NOW, OPEN, SchemaInfo

_HINT_GAP = 0.01  # seconds; a NOTIFY takes a lock on the whole cluster, so hints go out in bunches
_DAY = 86400 * 10**6
# Losing one of these commits in a crash of the server does no harm, so they wait for no disk.
_UNSYNCED: Statement = ("SELECT set_config('synchronous_commit', 'off', true)", ())
_RENEW = (
    f"INSERT INTO wsr_mq_owners VALUES (?, {NOW} + ?) "
    "ON CONFLICT (owner) DO UPDATE SET expires = excluded.expires"
)
_TIDY: list[Statement] = [  # what processes left behind a day ago
    (
        f"DELETE FROM wsr_mq_{table} WHERE ctid = ANY(ARRAY(SELECT ctid FROM wsr_mq_{table} "
        f"WHERE {column} < {NOW} - {_DAY} FOR UPDATE SKIP LOCKED))",
        (),
    )
    for table, column in (("owners", "expires"), ("commits", "at"))
]


class Heartbeat:
    def __init__(self, pool: Pool, schema: SchemaInfo, name: str, lease: float) -> None:
        self._pool = pool
        self._schema = schema
        self._name = name
        self._lease = lease
        self._topic = f"wsr_mq_{schema.lock_number('hints')}"
        self._reset()

    def _reset(self) -> None:
        self.owners: frozenset[str] = frozenset()
        self._callback: Callable[[str], None] | None = None
        self._hints: set[str] = set()
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._pair: tuple[socket.socket, ...] = ()
        self._stopped = False

    def renewal(self, owner: str) -> Statement:
        # Short of the lease, so that another process has noticed by the time that it is over.
        return _RENEW, (owner, int(self._lease * 0.95e6))

    def renews(self, owner: str) -> bool:
        return owner in self.owners and self._thread is not None

    def register_owner(self, owner: str) -> None:
        with self._lock:
            self.owners |= {owner}
            self._nudge()

    def signal(self, queues: Collection[str]) -> None:
        with self._lock:
            first = not self._hints
            self._hints.update(queues)
            if first or not self._thread:
                self._nudge()

    def watch(self, callback: Callable[[str], None]) -> None:
        with self._lock:
            if not (self._callback and self._thread):
                self._callback = self._callback or callback
                self._nudge()

    def _nudge(self) -> None:
        """Never raises, as it may follow a commit."""
        if not (self._stopped or self._thread):
            self._start()
        if self._thread:
            with contextlib.suppress(OSError):  # full, or stopped
                self._pair[0].send(b".")

    def _start(self) -> None:
        """Fails at the system's limits, and on Python 3.12 at exit. The next call tries again."""
        try:
            self._pair = socket.socketpair()
            for end in self._pair:
                end.setblocking(False)  # gevent waits in spite of MSG_DONTWAIT, and Windows lacks it
            self._thread = threading.Thread(target=self._run, name="wsr_mq heartbeat", daemon=True)
            self._thread.start()
        except Exception:
            self._thread = None
            self._close_pair()

    def _close_pair(self) -> None:
        pair, self._pair = self._pair, ()
        for end in pair:
            end.close()

    def _run(self) -> None:
        reported = False
        while True:
            try:
                with contextlib.closing(self._pool.connect(max(1, self._lease / 4))) as channel:
                    reported = False
                    self._serve(channel)
            except psycopg.Error as error:
                if not reported and self.owners:
                    failure = error_info(self._pool.address.failure(error))
                    log("error", "store.failed", {"manager": self._name}, failure)
                    reported = True
                # A server that is full refuses this connection, though the pool's still work.
                with contextlib.suppress(psycopg.Error, JMSException):
                    if self.owners and not self._stopped:
                        self._pool.exchange([_UNSYNCED, *map(self.renewal, self.owners)], self._schema.name)
                retry_at = time.monotonic() + min(1, self._lease / 8)
                while not self._stopped and time.monotonic() < retry_at:
                    self._rest(retry_at)
            if self._stopped:
                return self._pair[1].close()

    def _serve(self, channel: Channel) -> None:
        listening = False
        renew_at = hint_at = 0.0
        greeting = [_UNSYNCED, *_TIDY]
        if channel.direct:  # behind a pooler, the lock would stay with another client's session
            greeting.append(("SELECT pg_try_advisory_lock_shared(?)", (self._schema.lock_number(OPEN),)))
        channel.exchange(greeting, self._schema.name)
        while True:
            now = time.monotonic()
            stopping = self._stopped
            due: list[Statement] = []
            if self._callback and channel.direct and not listening:
                due.append((f'LISTEN "{self._topic}"', ()))
                listening = True
            if now >= renew_at:
                due += [self.renewal(owner) for owner in self.owners]
                renew_at = now + self._lease / 4
            if self._hints and (now >= hint_at or stopping):
                with self._lock:
                    hints, self._hints = self._hints, set()
                hint_at = now + _HINT_GAP
                due += [("SELECT pg_notify(?, ?)", (self._topic, queue)) for queue in hints]
            if due:
                channel.exchange([_UNSYNCED, *due], self._schema.name)
            if stopping:
                return
            for queue in channel.notifications():
                if self._callback:
                    self._callback(queue)
            self._rest(min(renew_at, hint_at) if self._hints else renew_at, channel.socket)

    def _rest(self, until: float, *sockets: int) -> None:
        """A nudge ends it early, as does something to read."""
        ready([self._pair[1].fileno(), *sockets], min(max(0, until - time.monotonic()), 60))
        with contextlib.suppress(BlockingIOError, ConnectionError):
            self._pair[1].recv(4096)

    def forget(self) -> None:
        self._close_pair()
        self._reset()

    def stop(self) -> None:
        """Takes no lock, as the garbage collector may call it on any thread."""
        self._stopped = True
        for end in self._pair[:1]:
            end.close()  # ends the thread's wait

    def close(self) -> None:
        with self._lock:
            self.stop()
        if self._thread:
            self._thread.join()
