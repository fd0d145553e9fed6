"""Group commit: threads that write at the same time share one transaction, and so one sync."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable
from typing import Any

from wsr_mq._store.contract import LOCK_WAIT, Work

_LONGEST_PATIENCE = 0.002  # seconds
_RECHECK = 0.05  # seconds between looks at what the holder of the connection is doing


class Outcome:
    """Shared by the writes of one transaction, so that no interrupt can leave half of them marked."""

    committed = False


class Write:
    result: Any = None
    error: Exception | None = None
    outcome = Outcome()
    abandoned = False
    # Once its thread waits. A SimpleQueue would wait for ever if a signal came as its timeout ran out.
    bell: threading.Lock | None = None

    def __init__(self, work: Work[Any], sync: bool, own_commit: bool) -> None:
        self.work = work
        self.sync = sync
        self.own_commit = own_commit
        self.deadline = time.monotonic() + LOCK_WAIT  # for all its waits on locks held from outside

    @property
    def done(self) -> bool:
        return self.outcome.committed or self.error is not None or self.abandoned


class GroupCommit:
    """Whoever gets to lead commits for all who wait. `commit` marks each write that it finishes.

    It finishes at least the oldest, and the others wait for the next commit.

    Threads that keep writing together tend to come back together. So a commit waits for as many as each of
    the last two saw, though for no longer than the last took. A thread that writes alone never waits.
    """

    def __init__(self, commit: Callable[[list[Write]], None], locked_out: Callable[[], Exception]) -> None:
        self._commit = commit
        self._locked_out = locked_out
        self.reset()

    def reset(self) -> None:
        self.lock = threading.RLock()  # the connection's
        self.stalled = False  # whether its holder is waiting for a lock held from outside
        self._lead = threading.RLock()
        self.waiting: list[Write] = []
        self.last_batch_size = self.batch_size = 0
        self._patience = 0.0

    def join(self, write: Write) -> None:
        """Returns when the write has been committed or has failed, by this thread or another."""
        try:
            self.waiting.append(write)
            while not write.done and (self._may_lead() or self._follow(write)):
                self._commit_group()
                self._lead.release()
                if self.waiting:
                    _ring(self._first())
        except BaseException:  # nobody may start this write once its caller has left
            write.abandoned = True
            with contextlib.suppress(RuntimeError):  # it did not lead
                self._lead.release()
            _ring(self.waiting[:])
            raise

    def _may_lead(self) -> bool:
        return len(self.waiting) >= self.batch_size and self._lead.acquire(False)

    def with_connection(self, deadline: float, action: Callable[..., None], *arguments: object) -> bool:
        """Waits for as long as another thread works, but only until the deadline if it is stalled."""
        while True:
            got: list[bool] = []
            try:
                # Taken and noted in one step, which an interrupt cannot split.
                got.extend(map(self.lock.acquire, [True], [max(deadline - time.monotonic(), _RECHECK)]))
                if got[0]:
                    action(*arguments)
                    return True
            finally:
                if got and got[0]:
                    self.lock.release()
            if self.stalled:
                return False

    def _commit_group(self) -> None:
        for oldest in self._first():
            if not self.with_connection(oldest.deadline, self._commit_waiting):
                oldest.error = self._locked_out()
                _ring([oldest])

    def _commit_waiting(self) -> None:
        group, began = self.waiting[:], time.monotonic()
        if unfinished := [write for write in group if not write.done]:
            self._commit(unfinished)
        self.batch_size, self.last_batch_size = (
            min(self.last_batch_size, len(self.waiting)),
            len(self.waiting),
        )
        self._patience = time.monotonic() - began
        _ring(group)
        # Not before: an interrupt leaves them to the next leader.
        self.waiting[: len(group)] = [write for write in group if not write.done]

    def _first(self) -> list[Write]:
        return [write for write in self.waiting[:] if not write.done][:1]

    def _follow(self, write: Write) -> bool:
        """Waits until the write is done, or returns True if this thread must lead."""
        bell = threading.Lock()
        bell.acquire()
        write.bell = bell
        while not write.done:
            if self._may_lead():
                return True
            times = self.batch_size and self._first() == [write]  # one keeps the time for all
            if not bell.acquire(timeout=min(self._patience, _LONGEST_PATIENCE) if times else -1):
                self.batch_size = 0
                _ring(self._first())  # it may have seen the old number, and then the new, and keep no time
        return False


def _ring(writes: list[Write]) -> None:
    for write in writes:
        if write.bell:
            with contextlib.suppress(RuntimeError):  # it has been rung already
                write.bell.release()
