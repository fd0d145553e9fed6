"""A SQLite file as a whole: one long transaction for a copy, and giving free space back."""

from __future__ import annotations

import contextlib
import os
import sqlite3
import time
from collections.abc import Collection, Generator, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from wsr_mq._model.errors import ConfigurationError, StoreError
from wsr_mq._store import schema
from wsr_mq._store.contract import LOCK_WAIT
from wsr_mq._store.sql import Tx
from wsr_mq._store.sqlite.connections import FAILURES, MEMORY, Connections, check_version, failure
from wsr_mq._store.sqlite.tx import lenient_text

if TYPE_CHECKING:
    from wsr_mq._store.sqlite.locks import ProcessLocks

_CLOSING_WAIT = 1000  # milliseconds, for a connection that is about to close


@contextlib.contextmanager
def sqlite_bulk(path: str, where: str, *, create: bool) -> Iterator[SqliteBulk]:
    from wsr_mq._store.sqlite.locks import ProcessLocks  # as in the store, only a file needs it

    check_version()
    if path == MEMORY:
        raise ConfigurationError('":memory:" ends with its process: give the path of a file')
    path = os.path.realpath(path)
    if not create and not os.path.exists(path):
        raise schema.no_store(where)
    with (
        contextlib.closing(ProcessLocks(path)) as locks,
        contextlib.closing(Connections(path, create=create)) as connections,
    ):
        try:
            bulk = SqliteBulk(connections, locks, where)
            with contextlib.closing(bulk.tx.cursor):  # its statement would keep the connection's locks alive
                yield bulk
        except FAILURES as error:
            raise failure(where, connections.guard.explain(error)) from error


class SqliteBulk:
    def __init__(self, connections: Connections, locks: ProcessLocks, where: str) -> None:
        self.where = where
        self._locks = locks
        self._guard = connections.guard
        if connections.may_create:
            self.tx = connections.open_writer(time.monotonic() + LOCK_WAIT)
        else:
            self.tx = connections.open_reader()  # which leaves the file's journal mode as it is
        self.tx.connection.text_factory = lenient_text  # a damaged row comes too, and dies at its claim
        self.tx.run("PRAGMA synchronous = FULL")

    def has_consumers(self, tx: Tx) -> bool:
        return self._locks.anyone_alive()

    def exclude_others(self, manager: int) -> bool:
        """In WAL mode each connection shares a lock on the file until it closes, even an idle one."""
        if self._locks.anyone_alive():  # a process that has forked may have no connection just now
            return False
        self._guard.unpin()  # a pin is such a lock too
        self.tx.query(f"PRAGMA busy_timeout = {_CLOSING_WAIT}")
        self.tx.query("PRAGMA locking_mode = EXCLUSIVE")
        try:
            self.tx.run("BEGIN EXCLUSIVE")
        except sqlite3.OperationalError as error:
            if "locked" in str(error):
                return False
            raise
        return True

    def alive(self, owners: Collection[str]) -> set[str]:
        return {owner for owner in owners if self._locks.is_alive(owner)}

    def lock_for_loading(self) -> None:
        self.tx.run("BEGIN IMMEDIATE")

    def highest_number(self) -> int:
        [(stamp,)] = self.tx.query("SELECT last_stamp FROM wsr_mq_meta")
        return max(int(stamp), self.tx.last_event_number())

    def reserve_numbers(self, count: int) -> int:
        highest = self.highest_number()
        self.tx.run("INSERT OR IGNORE INTO wsr_mq_new_events (number) VALUES (?)", (highest + count,))
        self.tx.run("UPDATE wsr_mq_meta SET last_stamp = ?", (highest + count,))
        return highest

    def columns(self, table: str) -> list[str]:
        return [name for _, name, *_ in self.tx.query(f"PRAGMA table_info({table})")]

    def stream(self, sql: str) -> Generator[Sequence[Any]]:
        try:
            # `yield from` would close the cursor with the generator, which may outlive the connection.
            for row in self.tx.connection.execute(sql):  # noqa: UP028
                yield row
        except FAILURES as error:  # or the other store would be blamed
            raise failure(self.where, error) from error

    def load(self, table: str, columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
        marks = ", ".join("?" * len(columns))
        self.tx.run_many(f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({marks})", rows)

    def commit(self) -> None:
        self.tx.run("COMMIT")

    def compact(self) -> None:
        """Other processes may have the file open. Their writes wait meanwhile."""
        if not schema.managers_in(self.tx, self.where):
            raise schema.no_store(self.where)
        self._locks.take_write_lock(time.monotonic() + LOCK_WAIT)
        try:
            self.tx.run("VACUUM")
        except sqlite3.OperationalError as error:
            if not str(error).startswith(("no such collation", "no such function", "unknown function")):
                raise
            raise StoreError(
                f"the application's tables in {self.where} need its own code ({error}): "
                "run VACUUM on one of the application's connections"
            ) from error
        finally:
            self._locks.release_write_lock()
        # Until the WAL is in the file, the new pages take room beside the old. A reader can delay that for
        # long, so each try gives up quickly and lets the writers in.
        self.tx.query("PRAGMA busy_timeout = 100")
        deadline = time.monotonic() + LOCK_WAIT
        while not self._empty_wal():
            if time.monotonic() > deadline:
                raise StoreError(
                    f"{self.where} cannot shrink while another connection reads it as it was: "
                    "end that transaction, and compact again",
                    error_code="store_locked",
                )
            time.sleep(0.1)

    def _empty_wal(self) -> bool:
        self._locks.take_write_lock(time.monotonic() + LOCK_WAIT)
        try:
            [(busy, _, _)] = self.tx.query("PRAGMA wal_checkpoint(TRUNCATE)")
        finally:
            self._locks.release_write_lock()
        return not busy
