"""A store's two connections: opening, tuning and closing them, and what their failures mean to a user."""

from __future__ import annotations

import contextlib
import math
import os
import sqlite3
import sys
import time
from pathlib import Path

from wsr_mq._model.errors import StoreError
from wsr_mq._store.contract import LOCK_WAIT
from wsr_mq._store.sqlite.checkpoints import Checkpoints
from wsr_mq._store.sqlite.enlisting import SETTINGS, Connection
from wsr_mq._store.sqlite.file_guard import FileGuard, FilesMoved, create_privately, make_private
from wsr_mq._store.sqlite.tx import SqliteTx

MEMORY = ":memory:"
FAILURES = (sqlite3.Error, OSError)

_OLDEST = (3, 24)  # the first with upserts
_REMEDIES = (
    ("is locked", "store_locked", "another connection holds the write lock, so end its transaction"),
    ("disk is full", "store_full", "free some disk space and try again"),
    ("No space", "store_full", "free some disk space and try again"),
    ("not a database", "not_a_database", "give the path of a wsr_mq store or of a new file"),
    ("malformed", "store_damaged", "restore it from a backup"),
    ("", "store_failed", "check that its folder exists, is writable and has room"),
)


class Connections:
    """Each is opened on demand. The caller keeps other threads off a connection that it uses or closes."""

    def __init__(self, path: str, *, create: bool) -> None:
        self.path = path
        self.may_create = create
        self.writer: SqliteTx | None = None
        self.reader: SqliteTx | None = None
        # Windows lets nobody move an open file.
        self.guard = FileGuard(path, movable=path != MEMORY and sys.platform != "win32")
        self.checkpoints = Checkpoints(None)
        self._syncing: bool | None = None
        self._wait = -1
        self._pid = os.getpid()

    def open_reader(self) -> SqliteTx:
        self.reader = self._connect(None)
        return self.reader

    def open_writer(self, deadline: float) -> SqliteTx:
        self._syncing = None
        self._wait = -1
        self.writer = self._connect(deadline)
        return self.writer

    def replace_writer(self, old: SqliteTx, deadline: float) -> SqliteTx:
        """For one that an enlisted function has altered. It may use the reader too."""
        if self.path == MEMORY:
            new = self._connect(deadline)
            old.connection.backup(new.connection)
            self._syncing = None
            self._wait = -1
            self.writer = new
            sqlite3.Connection.close(old.connection)
            return new
        if self.reader is None:  # it keeps the WAL open meanwhile
            self.open_reader()
        self.writer = None
        sqlite3.Connection.close(old.connection)
        return self.open_writer(deadline)

    def tune_writer(self, tx: SqliteTx, sync: bool, seconds_left: float) -> None:
        if sync is not self._syncing:
            tx.run(f"PRAGMA synchronous = {'FULL' if sync else 'NORMAL'}")
            self._syncing = sync
        # In steps of 100 ms, so that a write which has not waited needs no new setting.
        wait = math.ceil(seconds_left * 10) * 100 if seconds_left > 0 else 0
        if wait != self._wait:
            tx.query(f"PRAGMA busy_timeout = {wait}")
            self._wait = wait

    def _connect(self, write_by: float | None) -> SqliteTx:
        """`write_by` is the deadline of the write that needs the connection, or None for the reader."""
        guard = self.guard
        guard.check_name()
        if self.may_create and self.path != MEMORY:
            create_privately(self.path)
        connection = sqlite3.connect(
            MEMORY if self.path == MEMORY else f"{Path(self.path).as_uri()}?mode=rw",
            timeout=LOCK_WAIT if write_by is None else max(0, write_by - time.monotonic()),
            check_same_thread=False,
            factory=Connection,
            cached_statements=256,
            uri=True,
        )
        try:
            tx = SqliteTx(connection)
            if write_by is not None:
                _use_wal(tx, write_by)
            for setting in SETTINGS:
                tx.query(setting)
            tx.query("PRAGMA schema_version")  # a read opens the WAL
            if (
                self.may_create
                and self.path != MEMORY
                and not tx.query("SELECT 1 FROM sqlite_master LIMIT 1")
            ):
                make_private(self.path)
            if guard.movable and tx.query("PRAGMA journal_mode") == [("wal",)]:
                guard.note_open_files()
                if write_by is not None:
                    self._take_over_checkpoints(tx, write_by)
        except BaseException as error:
            sqlite3.Connection.close(connection)
            if not (self.reader or self.writer):
                self.close()
            cause = guard.explain(error) if isinstance(error, sqlite3.Error) else error
            if cause is not error:
                raise cause from error
            raise
        return tx

    def _take_over_checkpoints(self, tx: SqliteTx, deadline: float) -> None:
        index = self.guard.pinned_index()
        self.checkpoints = Checkpoints(index)
        if index is not None:
            tx.query("PRAGMA wal_autocheckpoint = 0")
        if self.guard.wal_is_empty():
            self.checkpoints.run(tx, deadline)  # fails if the index tells of commits in another WAL

    def checkpoint_detached_wal(self) -> None:
        self.checkpoints.release()
        tx = self.writer or self.reader
        if tx is not None:
            self.guard.checkpoint_detached_wal(tx)

    def reopen(self) -> None:
        """Saves what the moved files hold, and lets the next call open those that now have the names."""
        self.checkpoint_detached_wal()
        self.guard.check_name()
        self.guard.remember_former_wal()
        self.close()

    def close(self) -> None:
        self.checkpoints = Checkpoints(None)
        self.guard.before_close()
        for tx in (self.reader, self.writer):
            if tx:
                sqlite3.Connection.close(tx.connection)
        self.reader = self.writer = None
        self.guard.after_close()

    def after_fork(self) -> None:
        """In a child that is to use these."""
        self._pid = os.getpid()
        self.checkpoints = Checkpoints(None)  # the child has closed its descriptor
        self.guard.after_fork()

    def __del__(self) -> None:
        if self._pid == os.getpid() and (self.reader or self.writer):
            with contextlib.suppress(*FAILURES):
                if self.guard.has_moved():
                    self.checkpoint_detached_wal()
            self.close()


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


def failure(where: str, error: BaseException) -> StoreError:
    if isinstance(error, FilesMoved):
        code, remedy = error.error_code, error.remedy
    else:
        code, remedy = next((code, remedy) for words, code, remedy in _REMEDIES if words in str(error))
    found = StoreError(
        f"the store {where} failed ({error}): {remedy}", error_code=code, linked_exception=error
    )
    found.__cause__ = error
    return found


def check_version() -> None:
    if sqlite3.sqlite_version_info < _OLDEST:
        raise StoreError(
            f"this Python has SQLite {sqlite3.sqlite_version}, and wsr_mq needs {_OLDEST[0]}.{_OLDEST[1]} "
            "or later: use a Python with a newer SQLite, or a PostgreSQL store",
            error_code="old_database",
        )
