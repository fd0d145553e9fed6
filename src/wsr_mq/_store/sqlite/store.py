"""Runs transactions on a file in WAL mode, or on ":memory:"."""

from __future__ import annotations

import contextlib
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from wsr_mq._model.errors import ConfigurationError, StoreError
from wsr_mq._store import schema
from wsr_mq._store.contract import LOCK_WAIT, T, Work, closed, inside_commit, no_transaction
from wsr_mq._store.opening import open_manager
from wsr_mq._store.sqlite.group import Grouper, Outcome, Write
from wsr_mq._store.sqlite.tx import Connection, SqliteTx

if TYPE_CHECKING:
    from wsr_mq._store.sqlite.locks import ProcessLocks

MEMORY = ":memory:"
_FORK_WAIT = 0.2  # seconds that a fork waits for one lock before it lets go of the others
_FAILURES = (sqlite3.Error, OSError)
_REMEDIES = (
    ("locked", "store_locked", "another connection holds the write lock, so end its transaction"),
    ("disk is full", "store_full", "free some disk space and try again"),
    ("No space", "store_full", "free some disk space and try again"),
    ("not a database", "not_a_database", "give the path of a wsr_mq store or of a new file"),
    ("malformed", "store_damaged", "restore it from a backup"),
    ("", "store_failed", "check that its folder exists, is writable and has room"),
)

# In a child, connections that were in use at the fork. Closing one would roll back in the parent's files.
_inherited: list[SqliteTx | None] = []


class SqliteStore:
    """One connection writes. A second one reads, except in memory, where there is only the first."""

    restarts = 0

    def __init__(self, path: str, name: str | None, *, create: bool, sync: bool) -> None:
        self._path = path if path == MEMORY else os.path.realpath(path)
        self._where = repr(path)
        self._sync = sync
        self._closed = False
        self._writer: SqliteTx | None = None
        self._reader: SqliteTx | None = None
        self._syncing: bool | None = None
        self._writing_thread = 0
        self._grouper = Grouper(self._commit)
        self._read_lock = threading.RLock()
        self._fork_locks: list[list[threading.RLock]] = []  # what each before_fork call holds
        self._locks: ProcessLocks | None = None
        if not create and not os.path.exists(self._path):
            raise schema.no_store(self._where)
        if path != MEMORY:
            from wsr_mq._store.sqlite import locks  # needs POSIX, which ":memory:" does not

            self._locks = locks.ProcessLocks(self._path)
        self._may_create = create
        try:
            found = open_manager(
                self,
                name,
                self._where,
                create=create,
                in_use=lambda _: bool(self._locks and self._locks.anyone_alive()),
            )
        except BaseException:
            self.close()
            raise
        self._may_create = False  # if the file is deleted, reconnecting must not make an empty one
        self.name = found[1]

    def _connect(self) -> SqliteTx:
        if self._closed:
            raise closed()
        uri = (
            MEMORY if self._path == MEMORY else f"{Path(self._path).as_uri()}?mode=rw{'c' * self._may_create}"
        )
        return SqliteTx(
            sqlite3.connect(
                uri,
                timeout=LOCK_WAIT,
                check_same_thread=False,
                factory=Connection,
                cached_statements=256,
                uri=True,
            )
        )

    def _open_writer(self) -> SqliteTx:
        tx, deadline = self._connect(), time.monotonic() + LOCK_WAIT
        while True:
            try:
                tx.query("PRAGMA journal_mode = WAL")
                break
            except sqlite3.OperationalError as error:  # changing the mode may fail without waiting
                if "locked" not in str(error) or time.monotonic() > deadline:
                    raise
                time.sleep(0.005)
        tx.query("PRAGMA journal_size_limit = 8388608")  # shrinks the WAL again after a large message
        tx.query("PRAGMA fullfsync = ON")  # on macOS a plain fsync does not reach the disk
        self._writer, self._syncing = tx, None
        return tx

    def _failure(self, error: BaseException) -> StoreError:
        code, remedy = next((code, remedy) for words, code, remedy in _REMEDIES if words in str(error))
        failure = StoreError(
            f"the store {self._where} failed ({error}): {remedy}", error_code=code, linked_exception=error
        )
        failure.__cause__ = error
        return failure

    def _not_enlisted(self) -> None:
        if self._writing_thread == threading.get_ident():
            raise inside_commit()

    def write(self, work: Work[T], *, sync: bool = True, alone: bool = False) -> T:
        if self._writing_thread:
            self._not_enlisted()
        result: T = self._grouper.write(Write(work, sync and self._sync), alone)
        return result

    def _commit(self, group: list[Write]) -> None:
        if self._closed:
            raise closed()
        try:
            self._writing_thread = threading.get_ident()
            if self._locks:
                self._locks.take_turn()
            tx = self._writer or self._open_writer()
            if not self._transact(tx, group):
                for write in group:  # one of them raised, and must not undo the others
                    self._transact(tx, [write])
        except _FAILURES as error:
            for write in group:
                if not write.done:
                    write.error = self._failure(error)
        finally:
            self._writing_thread = 0
            if self._locks:
                self._locks.end_turn()

    def _transact(self, tx: SqliteTx, group: list[Write]) -> bool:
        """Returns False if the writes must be tried one by one."""
        sync, outcome = False, Outcome()
        for write in group:
            write.outcome = outcome
            sync |= write.sync
        if sync is not self._syncing:
            tx.run(f"PRAGMA synchronous = {'FULL' if sync else 'NORMAL'}")
            self._syncing = sync
        committing = False
        try:
            tx.run("BEGIN IMMEDIATE")
            for write in group:
                write.result = write.work(tx)
            committing = True
            tx.run("COMMIT")
            outcome.committed = True
        except _FAILURES:
            committing = False
            raise
        except Exception as error:
            if len(group) > 1:
                return False
            group[0].error = error
        finally:
            if tx.connection.in_transaction:
                tx.connection.rollback()
            elif committing:  # an interrupt may have arrived just after the commit
                outcome.committed = True
        return True

    def read(self, work: Work[T], *, snapshot: bool = False) -> T:
        try:
            if self._locks is None:
                with self._grouper.lock:
                    return work(self._writer or self._open_writer())
            with self._read_lock:
                tx = self._reader = self._reader or self._connect()
                try:
                    if snapshot:
                        tx.run("BEGIN")
                    return work(tx)
                finally:
                    tx.connection.rollback()
        except _FAILURES as error:
            raise self._failure(error) from error

    def settled(self) -> int:
        return 2**63 - 1  # with one writer at a time, rows commit in the order of their seqs

    def within(self, connection: Any, work: Work[T]) -> T:
        # This takes no turn: the caller may already hold SQLite's write lock, which a turn waits for.
        if self._closed:
            raise closed()
        try:
            tx = self._join(connection)
            tx.run("SAVEPOINT wsr_mq")
            try:
                tx.run("UPDATE wsr_mq_meta SET format = format WHERE 0")  # takes the lock before any read
                return work(tx)
            except BaseException:
                if connection.in_transaction:
                    tx.run("ROLLBACK TO wsr_mq")
                raise
            finally:
                if connection.in_transaction:
                    tx.run("RELEASE wsr_mq")
        except _FAILURES as error:
            raise self._failure(error) from error

    def _join(self, connection: Any) -> SqliteTx:
        try:
            tx = SqliteTx(connection) if isinstance(connection, sqlite3.Connection) else None
            file = tx.query("PRAGMA database_list")[0][2] if tx else ""
        except sqlite3.ProgrammingError as error:
            raise ConfigurationError(
                f"the connection cannot be used ({error}): pass one that is open, from its own thread",
                error_code="wrong_connection",
            ) from error
        if not (tx and file and self._locks and os.path.samefile(file, self._path)):
            raise ConfigurationError(
                f"the connection is not to this manager's store: pass a sqlite3 connection to {self._where}",
                error_code="wrong_connection",
            )
        if not connection.in_transaction:
            if connection.isolation_level is None or getattr(connection, "autocommit", None) is True:
                raise no_transaction()
            tx.run("BEGIN IMMEDIATE")  # as the driver would before the application's own first write
        return tx

    @contextlib.contextmanager
    def _turn(self, locks: ProcessLocks) -> Iterator[None]:
        self._not_enlisted()
        with self._grouper.lock:
            if self._closed:
                raise closed()
            try:
                locks.take_turn()
                yield
            except OSError as error:
                raise self._failure(error) from error
            finally:
                locks.end_turn()

    def attend(self, owner: str) -> None:
        if self._locks and not self._locks.attends(owner):
            with self._turn(self._locks):
                self._locks.attend(owner)

    def alive(self, owners: Collection[str]) -> set[str]:
        try:
            return {owner for owner in owners if self._locks and self._locks.is_alive(owner)}
        except OSError as error:
            raise self._failure(error) from error

    def signal(self, queues: Collection[str]) -> None:
        if self._locks and not self._closed:
            self._locks.signal(queues)

    def watch(self, callback: Callable[[str], None]) -> None:
        if self._locks and not self._locks.watching:
            with self._turn(self._locks):
                self._locks.watch(callback)

    def _disconnect(self) -> None:
        for tx in (self._reader, self._writer):
            if tx:
                sqlite3.Connection.close(tx.connection)
        self._reader = self._writer = None

    def before_fork(self) -> None:
        """Raises TimeoutError if another thread stays in the store. `after_fork` must follow either way."""
        held: list[threading.RLock] = []
        self._fork_locks.append(held)
        for lock in (self._grouper.lock, self._read_lock):
            if not lock.acquire(timeout=_FORK_WAIT):
                raise TimeoutError
            held.append(lock)
        # A child that inherited a connection would believe that it holds the parent's file locks.
        if self._locks and not self._writing_thread:
            self._disconnect()

    def after_fork(self, *, child: bool) -> None:
        held = self._fork_locks.pop() if self._fork_locks else []
        if not child:
            for lock in held:
                lock.release()
            return
        if len(held) < 2:
            _inherited.extend([self._reader, self._writer])
            self._reader = self._writer = None
            self._closed, self._writing_thread = True, 0
        self._grouper.reset()
        self._read_lock = threading.RLock()
        if self._locks:
            self._locks.forget()

    def close(self) -> None:
        self._not_enlisted()
        with self._grouper.lock, self._read_lock:
            self._closed = True
            self._disconnect()
            if self._locks:
                self._locks.close()
