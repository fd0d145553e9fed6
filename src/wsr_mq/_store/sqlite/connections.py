"""A store's two connections, and whether the files that they have open still bear the store's name.

SQLite goes on writing to a file that has been renamed or deleted, where no later opener finds the commits.
"""

from __future__ import annotations

import contextlib
import math
import os
import sqlite3
import sys
import threading
import time
from pathlib import Path

from wsr_mq._store.contract import LOCK_WAIT
from wsr_mq._store.sqlite import pins
from wsr_mq._store.sqlite.failures import FAILURES, Displaced
from wsr_mq._store.sqlite.folder import Folder
from wsr_mq._store.sqlite.tx import Connection, SqliteTx

MEMORY = ":memory:"

Identity = tuple[int, int]  # device and inode

_MOVED = "its file was renamed, deleted or replaced", "put the file back, or open a new QueueManager"
_LINKED = (
    "its file has a hard link, and each name would get a WAL of its own",
    "remove the link, or copy the file",
)
_STRANDED = (
    "it is still open elsewhere with a file, -wal or -shm that has since been renamed, deleted or replaced",
    "close the managers and connections that had it open, and try again",
)

_kept: set[int] = set()  # the former WALs of all stores: nothing writes through these descriptors


class Connections:
    """Each is opened on demand. The caller keeps other threads off a connection that it uses or closes."""

    def __init__(self, path: str, *, create: bool) -> None:
        self.path = path
        self.may_create = create
        self.writer: SqliteTx | None = None
        self.reader: SqliteTx | None = None
        self._wal, self._index = f"{path}-wal", f"{path}-shm"
        self._movable = path != MEMORY and sys.platform != "win32"  # Windows lets nobody move an open file
        self.folder = Folder(os.path.dirname(path))
        self._file: Identity | None = None  # outlasts a disconnection
        self._sides: tuple[Identity | None, Identity | None] | None = None  # the WAL and its index
        self._wal_descriptor = -1
        self._former_wals: list[int] = []  # descriptors, so that their inodes are not given out again
        self._pins: list[pins.Pin] = []
        self._adopting = threading.RLock()
        self._syncing: bool | None = None
        self._wait = 0
        self._pid = os.getpid()

    def open_reader(self) -> SqliteTx:
        self.reader = self._connect(None)
        return self.reader

    def open_writer(self, deadline: float) -> SqliteTx:
        self.writer, self._syncing, self._wait = self._connect(deadline), None, -1
        return self.writer

    def tune_writer(self, tx: SqliteTx, sync: bool, deadline: float) -> None:
        if sync is not self._syncing:
            tx.run(f"PRAGMA synchronous = {'FULL' if sync else 'NORMAL'}")
            self._syncing = sync
        if (wait := _milliseconds_until(deadline)) != self._wait:
            tx.query(f"PRAGMA busy_timeout = {wait}")
            self._wait = wait

    def _connect(self, write_by: float | None) -> SqliteTx:
        self.check_name()
        uri = MEMORY if self.path == MEMORY else f"{Path(self.path).as_uri()}?mode=rw{'c' * self.may_create}"
        connection = sqlite3.connect(
            uri,
            timeout=LOCK_WAIT if write_by is None else _milliseconds_until(write_by) / 1000,
            check_same_thread=False,
            factory=Connection,
            cached_statements=256,
            uri=True,
        )
        try:
            tx = SqliteTx(connection)
            if write_by is not None:
                _use_wal(tx, write_by)
            tx.query("PRAGMA fullfsync = ON")  # on macOS a plain fsync does not reach the disk
            tx.query("PRAGMA schema_version")  # a read opens the WAL
            if self._movable and tx.query("PRAGMA journal_mode") == [("wal",)]:
                self._adopt()
                if write_by is not None and self._wal_is_empty():
                    tx.query("PRAGMA wal_checkpoint")  # fails if the index tells of commits in another WAL
        except BaseException as error:
            sqlite3.Connection.close(connection)
            if not (self.reader or self.writer):
                self.close()
            if isinstance(error, sqlite3.Error) and (cause := self.explain(error)) is not error:
                raise cause from error
            raise
        return tx

    def _adopt(self) -> None:
        """Notes and pins the files that SQLite has just opened."""
        with self._adopting:
            if self._sides:
                return
            file, wal, index = _identity(self.path), _identity(self._wal), _identity(self._index)
            if not (file and wal and index):
                raise Displaced(*_STRANDED)
            self._pins.append(pins.Pin(self.path, pins.DATABASE_IN_USE, index[1]))
            self._pins.append(pins.Pin(self._index, pins.INDEX_IN_USE, file[1]))
            # One who reconnects has already rescued what the rivals' WAL held.
            if not self._file and any(pin.has_rival() for pin in self._pins):
                raise Displaced(*_STRANDED)
            self._wal_descriptor = os.open(self._wal, os.O_RDONLY)  # SQLite has no locks on this one
            self._file, self._sides = file, (wal, index)

    def _wal_is_empty(self) -> bool:
        return not os.fstat(self._wal_descriptor).st_size

    def explain(self, error: BaseException) -> BaseException:
        """The cause behind an error, if that is a file out of place."""
        try:
            self.check_name()
        except Displaced as cause:
            return cause
        with contextlib.suppress(OSError):
            if (
                getattr(error, "sqlite_errorname", "") == "SQLITE_IOERR_SHORT_READ"
                and not os.stat(self._wal).st_size
            ):
                return Displaced(*_STRANDED)
        return error

    def check_name(self) -> None:
        if self._movable and (problem := self._name_problem()):
            raise Displaced(*problem)

    def _name_problem(self) -> tuple[str, str] | None:
        try:
            found = os.stat(self.path)
        except OSError:
            return _MOVED if self._file else None
        if self._file and self._file != (found.st_dev, found.st_ino):
            return _MOVED
        return _LINKED if found.st_nlink > 1 and os.path.isfile(self.path) else None

    def displaced(self) -> bool:
        if (sides := self._sides) is None:
            return False
        if self.folder.is_unchanged():
            return self._name_problem() is not None  # a hard link may be in any folder
        stamp = self.folder.settled_stamp()
        if self.wal_has_parted() or _identity(self._index) != sides[1]:
            return True
        self.folder.checked = stamp
        return False

    def wal_has_parted(self) -> bool:
        """Whether the next to open the file would miss the commits in our WAL."""
        sides = self._sides
        return sides is not None and (_identity(self._wal) != sides[0] or self._name_problem() is not None)

    def rescue(self) -> None:
        """Moves the commits in a WAL that has parted from its file into that file. Call it during a turn."""
        tx = self.writer or self.reader
        if not (tx and self._sides) or self._wal_is_empty():  # empty: another process has done it
            return
        wal, index = self._sides
        in_place = _identity(self.path) == self._file
        if not self.wal_has_parted():
            return  # only the index is gone. The WAL can rebuild it, and ours may be out of date
        if tx.query("PRAGMA wal_checkpoint(TRUNCATE)")[0][0]:
            raise TimeoutError("database is locked")
        unused = _identity(self._index) == index or any(pin.held for pin in self._pins)
        if in_place and unused and _identity(self._wal) not in (wal, None):
            os.truncate(self._wal, 0)  # an older copy of the WAL would be played over the newer file

    def start_afresh(self) -> None:
        """After a rescue, lets the next call open the files that now have the names."""
        self.check_name()
        if self._sides and self._sides[0] != _identity(self._wal):
            with self._adopting:
                self._forget_unused_wals()
                self._former_wals.append(os.dup(self._wal_descriptor))
                _kept.add(self._former_wals[-1])
        self.close()

    def check_for_guest(self) -> None:
        """Raises if a connection of the application's may write to a WAL that is no longer the store's."""
        if self._former_wals:
            with self._adopting:
                self._forget_unused_wals()
        if self._former_wals or self.displaced():
            raise Displaced(*_STRANDED)

    def _forget_unused_wals(self) -> None:
        for wal in [wal for wal in self._former_wals if not _is_open_elsewhere(wal)]:
            self._former_wals.remove(wal)
            _kept.discard(wal)
            os.close(wal)

    def close(self) -> None:
        # The last to close plays its WAL into the file and deletes whatever has the WAL's name. A pin
        # prevents that, so it goes first only if the files are the right ones.
        if self._sides and not self.displaced():
            self._unpin()
        for tx in (self.reader, self.writer):
            if tx:
                sqlite3.Connection.close(tx.connection)
        self.reader = self.writer = self._sides = self.folder.checked = None
        self._unpin()
        descriptor, self._wal_descriptor = self._wal_descriptor, -1
        if descriptor >= 0:
            os.close(descriptor)
        pins.close_spares()

    def _unpin(self) -> None:
        while self._pins:
            self._pins.pop().release()

    def after_fork(self) -> None:
        """In a child that is to use these."""
        self._pid, self._adopting = os.getpid(), threading.RLock()

    def __del__(self) -> None:
        if self._pid == os.getpid() and (self.reader or self.writer):
            with contextlib.suppress(*FAILURES):
                if self.displaced():
                    self.rescue()
            self.close()
        for wal in self._former_wals:
            _kept.discard(wal)
            os.close(wal)


def _is_open_elsewhere(descriptor: int) -> bool:
    """In this process."""
    file = os.fstat(descriptor)
    for other in set(map(int, os.listdir("/dev/fd"))) - _kept:
        with contextlib.suppress(OSError):  # closed since the listing
            if os.path.samestat(os.fstat(other), file):
                return True
    return False


def _use_wal(tx: SqliteTx, deadline: float) -> None:
    while True:
        try:
            tx.query("PRAGMA journal_mode = WAL")
            break
        except sqlite3.OperationalError as error:  # changing the mode may fail without waiting
            if "locked" not in str(error) or time.monotonic() > deadline:
                raise
            time.sleep(0.005)
    tx.query("PRAGMA journal_size_limit = 8388608")  # shrinks the WAL again after a large message


def _milliseconds_until(deadline: float) -> int:
    """In steps, so that a write which has not waited needs no new setting."""
    return max(0, math.ceil((deadline - time.monotonic()) * 10) * 100)


def _identity(path: str) -> Identity | None:
    try:
        found = os.stat(path)
    except OSError:
        return None
    return found.st_dev, found.st_ino
