"""The SQLite store: runs transactions on a file in WAL mode, or on ":memory:".

A write takes three locks, in this order. The connection's lock keeps this store's other threads out (see
`group_commit`). The write lock keeps the library's other processes out (see `locks`). SQLite's own lock,
which `BEGIN IMMEDIATE` takes, keeps the application's writes out, and `checkpoints` adds its checkpoints. One
deadline covers all the waits. A read uses a second connection, and so waits for none of them.
"""

from __future__ import annotations

import contextlib
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any

from wsr_mq._model.errors import StoreError
from wsr_mq._store import schema
from wsr_mq._store.contract import LOCK_WAIT, T, Work, closed, enlist_failed, inside_commit
from wsr_mq._store.external import ExternalConnection
from wsr_mq._store.sql import Tx
from wsr_mq._store.sqlite.connections import FAILURES, Connections, check_version, failure
from wsr_mq._store.sqlite.connections import MEMORY as MEMORY
from wsr_mq._store.sqlite.external import has_ended, within
from wsr_mq._store.sqlite.group_commit import GroupCommit, Outcome, Write
from wsr_mq._store.sqlite.tx import SqliteTx

if TYPE_CHECKING:
    from wsr_mq._store.sqlite.locks import ProcessLocks

_FORK_WAIT = 0.2  # seconds that a fork waits for one lock before it lets go of the others
_LONG_WRITE = 0.05  # seconds after which a write looks at the files again before it returns
_LOCKED = "database is locked"

# In a child, connections that were in use at the fork. Closing one would roll back in the parent's files.
_inherited: list[Connections] = []


class SqliteStore:
    """One connection writes. A second one reads, except in memory, where there is only the first."""

    restarts = 0

    def __init__(self, path: str, name: str | None, *, create: bool, sync: bool, where: str = "") -> None:
        check_version()
        self._path = path if path == MEMORY else os.path.realpath(path)
        self.place = os.urandom(8).hex() if path == MEMORY else self._path
        self._where = where or repr(path)
        self._sync = sync
        self._closed = False
        self._connections = Connections(self._path, create=create)
        self._writing_thread = 0
        self._group_commit = GroupCommit(self._commit, self._locked_out)
        self._read_lock = threading.RLock()
        self._fork_locks: list[list[threading.RLock]] = []  # what each before_fork call holds
        self._locks: ProcessLocks | None = None
        if not create and not os.path.exists(self._path):
            raise schema.no_store(self._where)
        if path != MEMORY:
            from wsr_mq._store.sqlite import locks  # needs POSIX, which ":memory:" does not

            self._locks = locks.ProcessLocks(self._path)
        try:
            _, self.name = schema.open_manager(self, name, self._where, create=create, in_use=self._is_in_use)
        except BaseException:
            self.close()
            raise
        # If the file is deleted, reconnecting must not make an empty one.
        self._connections.may_create = False

    def _is_in_use(self, tx: Tx) -> bool:
        return self._locks is not None and self._locks.anyone_alive()

    def _failure(self, error: BaseException) -> StoreError:
        return failure(self._where, self._connections.guard.explain(error))

    def _refuse_inside_commit(self) -> None:
        if self._writing_thread == threading.get_ident():
            raise inside_commit()

    # Writing

    def write(self, work: Work[T], *, sync: bool = True, own_commit: bool = False) -> T:
        busy = self._writing_thread
        if busy:
            self._refuse_inside_commit()
        write = Write(work, sync and self._sync, own_commit)
        group_commit = self._group_commit
        has_company = busy or group_commit.waiting or group_commit.batch_size > 1
        if own_commit or not has_company:
            group_commit.last_batch_size = 0
            if not group_commit.with_connection(write.deadline, self._commit, [write]):
                raise self._locked_out()
        else:
            group_commit.join(write)
        if write.error is not None:
            raise write.error
        result: T = write.result
        return result

    def _commit(self, batch: list[Write]) -> None:
        """Gives the writes their outcomes, under the write lock. The caller has the connection."""
        if self._closed:
            raise closed()
        connections = self._connections
        locks = self._locks
        deadline = batch[0].deadline
        try:
            self._writing_thread = threading.get_ident()
            self._group_commit.stalled = True
            if locks is not None:
                locks.take_write_lock(deadline)
            began = time.monotonic()
            if connections.guard.has_moved_or_is_linked(began):
                self._reopen()
            tx = self._clean_writer(deadline)
            if not self._transact(tx, batch, began):
                for write in batch:  # one of them raised, and must not undo the others
                    connections.checkpoints.release()
                    self._transact(tx, [write], time.monotonic())
        except FAILURES as error:
            self._fail(batch, error)
        finally:
            self._writing_thread = 0
            self._group_commit.stalled = False
            connections.checkpoints.release()
            if locks is not None:
                locks.release_write_lock()

    def _clean_writer(self, deadline: float) -> SqliteTx:
        tx = self._connections.writer or self._connections.open_writer(deadline)
        connection: Any = tx.connection
        if connection.altered:
            with self._read_lock:
                return self._connections.replace_writer(tx, deadline)
        return tx

    def _transact(self, tx: SqliteTx, batch: list[Write], began: float) -> bool:
        """Runs the writes in one transaction. Returns False if they must be tried one by one."""
        connections = self._connections
        oldest = batch[0]
        outcome = Outcome()
        sync = False
        for write in batch:
            write.outcome = outcome
            sync |= write.sync
        connections.tune_writer(tx, sync, oldest.deadline - began)
        committing = False
        try:
            connections.checkpoints.begin_write(tx, oldest.deadline)
            self._group_commit.stalled = False
            for write in batch:
                write.result = write.work(tx)
            committing = True
            tx.cursor.execute("COMMIT")
            # An enlisted function may have moved the files itself, and a long write leaves time for it.
            now = time.monotonic()
            look_again = oldest.own_commit or now - began > _LONG_WRITE
            if look_again and connections.guard.has_moved():
                connections.checkpoint_detached_wal()
            outcome.committed = True
            connections.checkpoints.run_if_due(tx, now)
        except FAILURES as error:
            # Only the application's tables have a constraint that waits for the commit.
            violated = committing and isinstance(error, sqlite3.IntegrityError)
            committing = False
            if violated and oldest.own_commit:
                oldest.error = enlist_failed(error)
                oldest.error.__cause__ = error
                return True
            raise
        except Exception as error:
            if len(batch) > 1:
                return False
            oldest.error = error
        finally:
            if tx.connection.in_transaction:
                tx.connection.rollback()
            elif committing:  # an interrupt may have arrived just after the commit
                outcome.committed = True
        return True

    def _fail(self, batch: list[Write], error: BaseException) -> None:
        """If the oldest write ran out of time for a lock, those that came later may go on waiting."""
        locked_out = self._group_commit.stalled and _LOCKED in str(error)
        given_up_at = max(batch[0].deadline, time.monotonic())
        for write in batch:
            if not write.done and not (locked_out and write.deadline > given_up_at):
                write.error = self._failure(error)

    def _locked_out(self) -> StoreError:
        return self._failure(TimeoutError(_LOCKED))

    def _lock_writes(self, deadline: float) -> None:
        self._group_commit.stalled = True
        if self._locks:
            self._locks.take_write_lock(deadline)

    def _unlock_writes(self) -> None:
        self._group_commit.stalled = False
        if self._locks:
            self._locks.release_write_lock()

    def _reopen(self) -> None:
        """After the files have moved. The caller has the write lock."""
        with self._read_lock:
            if self._connections.guard.has_moved():
                self._connections.reopen()

    # Reading, and the application's connection

    def read(self, work: Work[T], *, snapshot: bool = False) -> T:
        try:
            if self._locks is None:
                with self._group_commit.lock:
                    if self._closed:
                        raise closed()
                    in_use = self._connections.writer if self._writing_thread else None
                    return work(in_use or self._clean_writer(time.monotonic()))
            if self._connections.guard.has_moved() and self._writing_thread != threading.get_ident():
                self._with_write_lock(self._reopen)
            with self._read_lock:
                if self._closed:
                    raise closed()
                tx = self._connections.reader or self._connections.open_reader()
                try:
                    if snapshot:
                        tx.run("BEGIN")
                    return work(tx)
                finally:
                    tx.connection.rollback()
        except FAILURES as error:
            raise self._failure(error) from error

    def await_write(self) -> None:
        with self._group_commit.lock:
            pass

    def settled(self) -> int:
        return 2**63 - 1  # with one writer at a time, rows commit in the order of their seqs

    def within(self, external: ExternalConnection, work: Work[T]) -> T:
        if self._closed:
            raise closed()
        try:
            self._connections.guard.check_for_external_connection()
            return within(external, self._path, self._where, work)
        except FAILURES as error:
            raise self._failure(error) from error

    def has_ended(self, key: str, external: ExternalConnection | None) -> bool:
        try:
            return has_ended(external, self._path)
        except FAILURES as error:
            raise self._failure(error) from error

    # Other processes

    def _with_write_lock(self, action: Callable[..., None], *arguments: object) -> None:
        """Runs an action that needs the write lock, and no transaction."""
        self._refuse_inside_commit()
        deadline = time.monotonic() + LOCK_WAIT

        def act() -> None:
            if self._closed:
                raise closed()
            try:
                self._lock_writes(deadline)
                action(*arguments)
            except FAILURES as error:
                raise self._failure(error) from error
            finally:
                self._unlock_writes()

        if not self._group_commit.with_connection(deadline, act):
            raise self._locked_out()

    def register_owner(self, owner: str) -> None:
        if self._locks and not self._locks.is_registered(owner):
            self._with_write_lock(self._locks.register_owner, owner)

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
            self._with_write_lock(self._locks.watch, callback)

    # Forking and closing

    def _disconnect(self) -> None:
        """Stays connected if it fails, as the connections may be the only way to the latest commits."""
        if self._connections.guard.has_moved():
            try:
                with contextlib.suppress(FileNotFoundError):  # the lock's file has gone with its folder
                    self._lock_writes(time.monotonic() + LOCK_WAIT)
                self._connections.checkpoint_detached_wal()
            except FAILURES as error:
                raise failure(self._where, error) from error
            finally:
                self._unlock_writes()
        self._connections.close()

    def before_fork(self) -> None:
        """Raises TimeoutError if another thread stays in the store. `after_fork` must follow either way."""
        held: list[threading.RLock] = []
        self._fork_locks.append(held)
        for lock in (self._group_commit.lock, self._read_lock):
            if not lock.acquire(timeout=_FORK_WAIT):
                raise TimeoutError
            held.append(lock)
        # A child that inherited a connection would believe that it holds the parent's file locks.
        if self._locks and not self._writing_thread:
            try:
                self._disconnect()
            except StoreError as error:
                held.pop().release()  # so the child leaves the connections alone
                raise TimeoutError from error

    def after_fork(self, *, child: bool) -> None:
        held = self._fork_locks.pop() if self._fork_locks else []
        if not child:
            for lock in held:
                lock.release()
            return
        if len(held) < 2:  # a connection was in use at the fork
            _inherited.append(self._connections)
            self._connections = Connections(self._path, create=False)
            self._closed = True
            self._writing_thread = 0
        self._connections.after_fork()
        self._group_commit.reset()
        self._read_lock = threading.RLock()
        if self._locks:
            self._locks.forget()

    def close(self) -> None:
        self._refuse_inside_commit()
        with self._group_commit.lock, self._read_lock:
            self._closed = True
            try:
                self._disconnect()
            finally:
                if self._locks:
                    self._locks.close()
