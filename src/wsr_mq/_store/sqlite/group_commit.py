"""Group commit: threads that write at the same time share one transaction, and so one sync.

SQLite has one writer at a time, and most of a write's time goes to its sync. If threads only took turns,
eight of them would be no faster than one. So a thread that finds a commit under way adds its write to a list
and sleeps. One of those threads then leads: it runs all the listed writes in one transaction, and wakes
their threads. There is no thread for this, because handing over each write would slow down a lone writer.
A write that finds the store idle does not use the list at all.

That alone gives small batches. The first thread to come back from a commit would begin the next one, just
before the others arrive. But threads that wrote together tend to come back together. So a leader waits for
as many writes as each of the last two commits saw. It waits no longer than the last commit took, and never
more than 2 ms. When that time runs out, the expected size is forgotten.

A `KeyboardInterrupt` can end the leader at any point. The other threads must then neither hang nor have
their writes repeated. That is why the writes of a transaction share one `Outcome`, and why a write stays on
the list until it is known to be done.
"""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable
from typing import Any

from wsr_mq._store.contract import LOCK_WAIT, Work

_MAX_WAIT = 0.002  # seconds that a commit waits for its batch to fill
_RECHECK = 0.05  # seconds between looks at what the holder of the connection is doing


class Outcome:
    """Shared by the writes of one transaction, so that no interrupt can leave half of them marked."""

    committed = False


class Write:
    """One call of `Store.write`, and how it ended."""

    result: Any = None
    error: Exception | None = None
    outcome = Outcome()
    abandoned = False
    # Its thread sleeps on this lock. A SimpleQueue hangs if a signal comes as its timeout runs out.
    wakeup: threading.Lock | None = None

    def __init__(self, work: Work[Any], sync: bool, own_commit: bool) -> None:
        self.work = work
        self.sync = sync
        self.own_commit = own_commit
        self.deadline = time.monotonic() + LOCK_WAIT  # for all its waits on locks held from outside

    @property
    def done(self) -> bool:
        return self.outcome.committed or self.error is not None or self.abandoned


class GroupCommit:
    def __init__(self, commit: Callable[[list[Write]], None], locked_out: Callable[[], Exception]) -> None:
        """`commit` marks each write that it finishes, which is at least the oldest. The others stay listed.

        `locked_out` makes the error for a write that did not get the connection in time.
        """
        self._commit = commit
        self._locked_out = locked_out
        self.reset()

    def reset(self) -> None:
        self.lock = threading.RLock()  # the connection's
        self.stalled = False  # whether its holder is waiting for a lock held from outside
        self.waiting: list[Write] = []  # oldest first
        self.batch_size = 0  # how many writes the next commit waits for
        self.last_batch_size = 0  # how many were listed at the end of the last commit
        self._last_duration = 0.0
        self._leader = threading.RLock()

    def with_connection(self, deadline: float, action: Callable[..., None], *arguments: object) -> bool:
        """Runs `action` with the connection to itself. Returns False if it did not get it.

        It waits for as long as another thread works, but only until the deadline if that thread is stalled.
        """
        while True:
            timeout = max(deadline - time.monotonic(), _RECHECK)
            got: list[bool] = []
            try:
                # The lock is taken and noted in one call. An interrupt could split `got = lock.acquire()`.
                got.extend(map(self.lock.acquire, [True], [timeout]))
                if got[0]:
                    action(*arguments)
                    return True
            finally:
                if got and got[0]:
                    self.lock.release()
            if self.stalled:
                return False

    def join(self, write: Write) -> None:
        """Returns when the write has been committed or has failed, by this thread or another."""
        try:
            self.waiting.append(write)
            while not write.done and (self._try_to_lead() or self._follow(write)):
                self._lead_commit()
                self._leader.release()
                _wake(self._oldest())
        except BaseException:  # nobody may start this write once its caller has left
            write.abandoned = True
            with contextlib.suppress(RuntimeError):  # it did not lead
                self._leader.release()
            for other in self.waiting[:]:
                _wake(other)
            raise

    def _try_to_lead(self) -> bool:
        return len(self.waiting) >= self.batch_size and self._leader.acquire(False)

    def _lead_commit(self) -> None:
        oldest = self._oldest()
        if oldest is not None and not self.with_connection(oldest.deadline, self._commit_waiting):
            oldest.error = self._locked_out()
            _wake(oldest)

    def _commit_waiting(self) -> None:
        began = time.monotonic()
        batch = self.waiting[:]
        unfinished = [write for write in batch if not write.done]
        if unfinished:
            self._commit(unfinished)
        listed = len(self.waiting)
        self.batch_size = min(self.last_batch_size, listed)
        self.last_batch_size = listed
        self._last_duration = time.monotonic() - began
        for write in batch:
            _wake(write)
        # Only now are they taken off the list, so that after an interrupt the next leader wakes them.
        self.waiting[: len(batch)] = [write for write in batch if not write.done]

    def _oldest(self) -> Write | None:
        """The first listed write that is not done."""
        for write in self.waiting[:]:
            if not write.done:
                return write
        return None

    def _follow(self, write: Write) -> bool:
        """Waits until the write is done, or returns True if this thread must lead."""
        wakeup = threading.Lock()
        wakeup.acquire()
        write.wakeup = wakeup
        while not write.done:
            if self._try_to_lead():
                return True
            # Only the oldest waiter uses a timeout. When it expires, the incomplete batch is committed.
            timeout = -1.0
            if self.batch_size and self._oldest() is write:
                timeout = min(self._last_duration, _MAX_WAIT)
            if not wakeup.acquire(timeout=timeout):
                self.batch_size = 0
                # Another write may have become the oldest. If it saw the old size when it tried to lead, and
                # the new one when it chose its timeout, then it now sleeps with none.
                _wake(self._oldest())
        return False


def _wake(write: Write | None) -> None:
    if write is not None and write.wakeup is not None:
        with contextlib.suppress(RuntimeError):  # it has been woken already
            write.wakeup.release()
