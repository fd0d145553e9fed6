"""Keeps the library's commits and checkpoints apart from those of the application's own connections.

Before SQLite 3.51.3, a checkpoint can miss that another connection's commit has just started the WAL again
from its beginning. It then marks pages as copied that are not, and the file loses them. SQLite lets the two
overlap, because each takes a lock of its own: one byte of the `-shm` file. Here each takes both.

- A write holds the checkpointer's byte. It takes that after BEGIN, as SQLite needs the byte itself if it must
  rebuild the index after a crash. It never waits for it inside the transaction, because a FULL checkpoint
  holds it while it waits for the writer.
- That shuts out our own automatic checkpoint too, so it is made by hand, holding the writer's byte. A FULL
  checkpoint would not do: if it cannot get that byte, it goes on without.

Only a lock of an open file description conflicts with the other connections of this process, and only Linux
has those. Elsewhere nothing is held, and SQLite makes the checkpoints.

This cannot replace the write lock in `locks`. That one is also needed while there is no `-shm`, and between
processes that have different ones open because a file was moved.
"""

from __future__ import annotations

import contextlib
import os
import sqlite3
import sys
import time

from wsr_mq._store.sqlite import platform
from wsr_mq._store.sqlite.tx import SqliteTx

# Offsets in the -shm file, from SQLite's "WAL-mode File Format".
_WAL_LENGTH = 16
_WRITER = 120
_CHECKPOINTER = 121

_LONG_WAL = 1000  # pages, as for SQLite's automatic checkpoint
_LOOK = 0.005  # seconds between looks at the WAL's length
_RETRY = 0.0005  # seconds


class Checkpoints:
    def __init__(self, index: int | None) -> None:
        """`index` is a descriptor of the -shm file, or None where it cannot be locked."""
        self._index = index
        self._look_at = 0.0
        self._no_checkpoint = platform.ByteLock(index, _CHECKPOINTER, 1, "F_RDLCK")
        self._no_commit = platform.ByteLock(index, _WRITER, 1, "F_RDLCK")
        self._neither = platform.ByteLock(index, _WRITER, 2, "F_UNLCK")

    def begin_write(self, tx: SqliteTx, deadline: float) -> None:
        """`release` must follow the transaction's end."""
        while True:
            tx.cursor.execute("BEGIN IMMEDIATE")
            if self._no_checkpoint.apply():
                return
            tx.cursor.execute("ROLLBACK")
            _pause(deadline)

    def release(self) -> None:
        self._neither.apply()

    def run(self, tx: SqliteTx, deadline: float) -> None:
        try:
            while not self._no_commit.apply():
                _pause(deadline)
            tx.query("PRAGMA main.wal_checkpoint")
        finally:
            self.release()

    def run_if_due(self, tx: SqliteTx, now: float) -> None:
        """After a commit, which stands whatever happens here. A later one tries again."""
        if now < self._look_at or self._index is None:
            return
        self._look_at = now + _LOOK
        with contextlib.suppress(sqlite3.Error, OSError):
            if int.from_bytes(os.pread(self._index, 4, _WAL_LENGTH), sys.byteorder) >= _LONG_WAL:
                self.release()
                self.run(tx, deadline=now)


def _pause(deadline: float) -> None:
    if time.monotonic() >= deadline:
        raise TimeoutError("database is locked")
    time.sleep(_RETRY)
