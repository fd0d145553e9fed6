"""Runs transactions on a file in WAL mode, or on ":memory:"."""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING

from wsr_mq._model.errors import StoreError
from wsr_mq._store import schema
from wsr_mq._store.contract import LOCK_WAIT, T, Work, closed, inside_commit
from wsr_mq._store.external import ExternalConnection
from wsr_mq._store.opening import open_manager
from wsr_mq._store.sqlite import external
from wsr_mq._store.sqlite.connections import MEMORY as MEMORY
from wsr_mq._store.sqlite.connections import Connections
from wsr_mq._store.sqlite.failures import FAILURES, check_version, failure
from wsr_mq._store.sqlite.group_commit import GroupCommit, Outcome, Write
from wsr_mq._store.sqlite.tx import SqliteTx

if TYPE_CHECKING:
    from wsr_mq._store.sqlite.locks import ProcessLocks

_FORK_WAIT = 0.2  # seconds that a fork waits for one lock before it lets go of the others
_LOCKED = "database is locked"

# In a child, connections that were in use at the fork. Closing one would roll back in the parent's files.
_inherited: list[Connections] = []


class SqliteStore:
    """One connection writes. A second one reads, except in memory, where there is only the first."""

    restarts = 0

    def __init__(self, path: str, name: str | None, *, create: bool, sync: bool, where: str = "") -> None:
        check_version()
        self._path = path if path == MEMORY else os.path.realpath(path)
        self._where = where or repr(path)
        self._sync = sync
        self._closed = False
        self._connections = Connections(self._path, create=create)
        self._writing_thread = 0
        self._group_commit = GroupCommit(self._commit, lambda: self._failure(TimeoutError(_LOCKED)))
        self._read_lock = threading.RLock()
        self._fork_locks: list[list[threading.RLock]] = []  # what each before_fork call holds
        self._locks: ProcessLocks | None = None
        if not create and not os.path.exists(self._path):
            raise schema.no_store(self._where)
        if path != MEMORY:
            from wsr_mq._store.sqlite import locks  # needs POSIX, which ":memory:" does not

            self._locks = locks.ProcessLocks(self._path)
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
        self._connections.may_create = (
            False  # if the file is deleted, reconnecting must not make an empty one
        )
        self.name = found[1]

    @property
    def _writer(self) -> SqliteTx | None:
        return self._connections.writer

    def _failure(self, error: BaseException) -> StoreError:
        return failure(self._where, self._connections.explain(error))

    def _not_enlisted(self) -> None:
        if self._writing_thread == threading.get_ident():
            raise inside_commit()

    def write(self, work: Work[T], *, sync: bool = True, own_commit: bool = False) -> T:
        if busy := self._writing_thread:
            self._not_enlisted()
        result: T = self._group_commit.write(Write(work, sync and self._sync), own_commit, not busy)
        return result

    def _commit(self, group: list[Write]) -> None:
        if self._closed:
            raise closed()
        connections, deadline = self._connections, group[0].deadline
        try:
            self._writing_thread = threading.get_ident()
            self._take_turn(deadline)
            if connections.displaced():
                self._mend()
            tx = connections.writer or connections.open_writer(deadline)
            if not self._transact(tx, group):
                for write in group:  # one of them raised, and must not undo the others
                    self._transact(tx, [write])
        except FAILURES as error:
            # Those who came later have time left to wait for a lock.
            locked_out = self._group_commit.stalled and _LOCKED in str(error)
            for write in group:
                if not write.done and not (locked_out and write.deadline > max(deadline, time.monotonic())):
                    write.error = self._failure(error)
        finally:
            self._writing_thread = 0
            self._end_turn()

    def _take_turn(self, deadline: float) -> None:
        self._group_commit.stalled = True
        if self._locks:
            self._locks.take_turn(deadline)

    def _end_turn(self) -> None:
        self._group_commit.stalled = False
        if self._locks:
            self._locks.end_turn()

    def _mend(self) -> None:
        """During a turn, saves what a displaced file holds, and lets the next call open the right ones."""
        with self._read_lock:
            if self._connections.displaced():
                self._connections.rescue()
                self._connections.start_afresh()

    def _notice_moves(self) -> None:
        if self._connections.displaced() and self._writing_thread != threading.get_ident():
            self._in_turn(self._mend)

    def _transact(self, tx: SqliteTx, group: list[Write]) -> bool:
        """Returns False if the writes must be tried one by one."""
        connections, sync, outcome = self._connections, False, Outcome()
        for write in group:
            write.outcome = outcome
            sync |= write.sync
        connections.tune_writer(tx, sync, group[0].deadline)
        committing = False
        try:
            tx.run("BEGIN IMMEDIATE")
            self._group_commit.stalled = False
            for write in group:
                write.result = write.work(tx)
            committing = True
            tx.run("COMMIT")
            if not connections.folder.is_unchanged() and connections.wal_has_parted():
                connections.rescue()
            outcome.committed = True
        except FAILURES:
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
                with self._group_commit.lock:
                    if self._closed:
                        raise closed()
                    return work(self._writer or self._connections.open_writer(time.monotonic()))
            if not self._connections.folder.is_unchanged():
                self._notice_moves()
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

    def within(self, guest: ExternalConnection, work: Work[T]) -> T:
        if self._closed:
            raise closed()
        try:
            self._connections.check_for_guest()
            return external.within(guest, self._path, self._where, work)
        except FAILURES as error:
            raise self._failure(error) from error

    def has_ended(self, key: str, guest: ExternalConnection | None) -> bool:
        try:
            return external.has_ended(guest, self._path)
        except FAILURES as error:
            raise self._failure(error) from error

    def _in_turn(self, action: Callable[[], None]) -> None:
        self._not_enlisted()
        deadline = time.monotonic() + LOCK_WAIT

        def act() -> None:
            if self._closed:
                raise closed()
            try:
                self._take_turn(deadline)
                action()
            except FAILURES as error:
                raise self._failure(error) from error
            finally:
                self._end_turn()

        self._group_commit.hold(deadline, act)

    def register_owner(self, owner: str) -> None:
        if (locks := self._locks) and not locks.is_registered(owner):
            self._in_turn(lambda: locks.register_owner(owner))

    def alive(self, owners: Collection[str]) -> set[str]:
        try:
            return {owner for owner in owners if self._locks and self._locks.is_alive(owner)}
        except OSError as error:
            raise self._failure(error) from error

    def signal(self, queues: Collection[str]) -> None:
        if self._locks and not self._closed:
            self._locks.signal(queues)

    def watch(self, callback: Callable[[str], None]) -> None:
        if (locks := self._locks) and not locks.watching:
            self._in_turn(lambda: locks.watch(callback))

    def _disconnect(self) -> None:
        """Stays connected if it fails, as the connections may be the only way to the latest commits."""
        if self._connections.displaced():
            try:
                with contextlib.suppress(FileNotFoundError):  # the turn has gone with its folder
                    self._take_turn(time.monotonic() + LOCK_WAIT)
                self._connections.rescue()
            except FAILURES as error:
                raise failure(self._where, error) from error
            finally:
                self._end_turn()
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
        if len(held) < 2:
            _inherited.append(self._connections)
            self._connections = Connections(self._path, create=False)
            self._closed, self._writing_thread = True, 0
        self._connections.after_fork()
        self._group_commit.reset()
        self._read_lock = threading.RLock()
        if self._locks:
            self._locks.forget()

    def close(self) -> None:
        self._not_enlisted()
        with self._group_commit.lock, self._read_lock:
            self._closed = True
            try:
                self._disconnect()
            finally:
                if self._locks:
                    self._locks.close()
