"""Work in the application's own transaction.

It does not take the library's write lock. The application may already hold SQLite's own lock, for which the
holder of ours is waiting.
"""

from __future__ import annotations

import contextlib
import os
import sqlite3
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from wsr_mq._model.errors import ConfigurationError, StoreError
from wsr_mq._store.contract import T, Work
from wsr_mq._store.external import ExternalConnection, no_transaction, wrong_connection
from wsr_mq._store.sqlite.tx import SqliteTx, lenient_text


class ExternalTx(SqliteTx):
    def query(self, sql: str, values: Sequence[Any] = ()) -> list[Any]:
        self.run(sql, values)  # an async driver's adapter returns no cursor from execute()
        return self.cursor.fetchall()


def within(external: ExternalConnection, path: str, where: str, work: Work[T]) -> T:
    if external.package not in ("sqlite3", "aiosqlite"):
        raise _foreign(where)
    with _plain_rows(external.driver):
        return in_savepoint(external, _join(external, path, where), where, work)


def in_savepoint(external: ExternalConnection, tx: SqliteTx, where: str, work: Work[T]) -> T:
    tx.run("SAVEPOINT wsr_mq")
    try:
        _take_lock(tx, where)
        with _overwriting_deleted_rows(tx):
            return work(tx)
    except BaseException:
        if external.driver.in_transaction:
            tx.run("ROLLBACK TO wsr_mq")
        raise
    finally:
        if external.driver.in_transaction:
            tx.run("RELEASE wsr_mq")


@contextlib.contextmanager
def _plain_rows(driver: Any) -> Iterator[None]:
    """Sets the application's factories aside. A damaged text must not hide the rest of its row."""
    factories = driver.row_factory, driver.text_factory
    driver.row_factory = None
    driver.text_factory = lenient_text
    try:
        yield
    finally:
        driver.row_factory, driver.text_factory = factories


@contextlib.contextmanager
def _overwriting_deleted_rows(tx: SqliteTx) -> Iterator[None]:
    [(setting,)] = tx.query("PRAGMA main.secure_delete")
    if setting == 1:
        yield
        return
    tx.query("PRAGMA main.secure_delete = ON")
    try:
        yield
    finally:
        tx.query(f"PRAGMA main.secure_delete = {'FAST' if setting else 'OFF'}")


def _foreign(where: str) -> ConfigurationError:
    return wrong_connection(
        f"is not to this manager's store: pass a sqlite3, Django or SQLAlchemy connection to {where}"
    )


def _join(external: ExternalConnection, path: str, where: str) -> SqliteTx:
    try:
        tx = ExternalTx(external.connection)
        file = tx.query("PRAGMA database_list")[0][2]
    except sqlite3.ProgrammingError as error:
        raise wrong_connection(
            f"cannot be used ({error}): pass one that is open, from its own thread"
        ) from error
    if not (file and os.path.exists(path) and os.path.samefile(file, path)):
        raise _foreign(where)
    if not external.driver.in_transaction:
        if external.driver.isolation_level is None or getattr(external.driver, "autocommit", None) is True:
            raise no_transaction()
        tx.run("BEGIN IMMEDIATE")  # as the driver would before the application's own first write
    return tx


def _take_lock(tx: SqliteTx, where: str) -> None:
    """Before any read. SQLite waits for the lock only if the transaction has read nothing yet."""
    began = time.monotonic()
    try:
        tx.run("UPDATE wsr_mq_meta SET format = format WHERE 0")
    except sqlite3.OperationalError as error:
        waited = (time.monotonic() - began) * 1000
        if "is locked" not in str(error) or waited >= tx.query("PRAGMA busy_timeout")[0][0] / 2:
            raise
        raise StoreError(
            f"this transaction on {where} read before it wrote, and another connection has written since, "
            "so SQLite cannot let it write: repeat it, and begin it with BEGIN IMMEDIATE "
            '(in Django, OPTIONS = {"transaction_mode": "IMMEDIATE"})',
            error_code="store_locked",
            linked_exception=error,
        ) from error


def has_ended(external: ExternalConnection | None, path: str) -> bool:
    """A transaction that has written holds the write lock. Another's hold on it gives a false "no"."""
    try:
        if external and not external.driver.in_transaction:
            return True
    except (sqlite3.ProgrammingError, ValueError):  # closed
        return True
    uri = f"{Path(path).as_uri()}?mode=rw"
    with contextlib.closing(sqlite3.connect(uri, timeout=0, uri=True)) as probe:
        try:
            probe.execute("BEGIN IMMEDIATE")
        except sqlite3.OperationalError:
            return False
    return True
