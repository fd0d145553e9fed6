"""Opens a manager in a store, whose tables may have to be created or migrated first.

The usual opening only reads. Otherwise one opener takes the schema's lock and runs the steps of `migrations`.
The others wait for that far longer than a write would, but not for a lock that the application holds.
"""

from __future__ import annotations

import sqlite3
import time
from collections.abc import Callable
from functools import partial

from wsr_mq._model.errors import ConfigurationError, StoreError
from wsr_mq._model.queue import DMQ, dead_queue
from wsr_mq._store.contract import Store
from wsr_mq._store.migrations import FORMAT, exclude_old_writers, migrate
from wsr_mq._store.sql import Tx

_MIGRATION_WAIT = 3600  # seconds that an opener waits for another's migration


def open_manager(
    store: Store, name: str | None, where: str, *, create: bool, in_use: Callable[[Tx], bool]
) -> tuple[int, str]:
    """The manager's number and name. `in_use` tells whether a live process consumes from the store."""
    deadline = time.monotonic() + _MIGRATION_WAIT
    had_lock = False

    def lock_and_prepare(tx: Tx) -> tuple[int, str]:
        nonlocal had_lock
        had_lock = False
        tx.lock_schema()
        outdated = is_outdated(tx, where)
        had_lock = True
        if outdated:
            exclude_old_writers(tx, _format(tx, where))
            _must_migrate(tx, where, in_use)  # one may have started since the first look
        return prepare(tx, name, where, create=create)

    def find(tx: Tx) -> tuple[int, str] | None:
        return find_manager(tx, name, where, create=create)

    while True:
        found = store.read(find)
        if found:
            return found
        migrating = store.read(partial(_must_migrate, where=where, in_use=in_use))
        try:
            return store.write(lock_and_prepare)
        except StoreError as error:
            # SQLite's own lock, and any that is met after the schema's, are held from outside the library.
            from_outside = had_lock or isinstance(error.linked_exception, sqlite3.Error)
            behind_migration = migrating and error.error_code == "store_locked" and not from_outside
            if not behind_migration or time.monotonic() > deadline:
                raise


def _must_migrate(tx: Tx, where: str, in_use: Callable[[Tx], bool]) -> bool:
    if not is_outdated(tx, where):
        return False
    # Asked again, as the process may be one of this release that has just migrated the store.
    if in_use(tx) and is_outdated(tx, where):
        raise StoreError(
            f"{where} must be migrated, but a process of an older release of wsr_mq is using it: "
            "stop that process first (on PostgreSQL, one that was killed counts until its lease ends)",
            error_code="old_release_running",
        )
    return True


def bring_up_to_date(tx: Tx, where: str, in_use: Callable[[Tx], bool]) -> None:
    """Creates or migrates the tables, and adds no manager."""
    if _must_migrate(tx, where, in_use):
        exclude_old_writers(tx, _format(tx, where))
    migrate(tx, _format(tx, where))


def managers_in(tx: Tx, where: str) -> dict[str, int]:
    """Their numbers by name, in a store of any format."""
    return dict(tx.query("SELECT name, id FROM wsr_mq_managers ORDER BY name")) if _format(tx, where) else {}


def find_manager(tx: Tx, name: str | None, where: str, *, create: bool) -> tuple[int, str] | None:
    """The manager's number and name, or None if `prepare` must run first. Changes nothing."""
    format = _format(tx, where)
    managers = dict(tx.query("SELECT name, id FROM wsr_mq_managers ORDER BY name")) if format else {}
    if name is None and len(managers) == 1:
        [name] = managers
    if name is not None and name in managers:
        return (managers[name], name) if format == FORMAT else None
    if managers and (not create or not tx.many_managers):
        raise ConfigurationError(
            f"{where} holds the manager{'s' * (len(managers) > 1)} {', '.join(map(repr, managers))}"
            + (": name one of them" if name is None else f", not {name!r}: use that name or another store"),
            error_code="wrong_manager",
        )
    if not create:
        raise no_store(where)
    return None


def prepare(tx: Tx, name: str | None, where: str, *, create: bool) -> tuple[int, str]:
    """Creates or migrates the tables and adds the manager. The caller's transaction has locked the schema."""
    migrate(tx, _format(tx, where))
    found = find_manager(tx, name, where, create=create)
    if found:
        return found
    [(number,)] = tx.query("SELECT COALESCE(MAX(id), 0) + 1 FROM wsr_mq_managers")
    tx.run("INSERT INTO wsr_mq_managers VALUES (?, ?)", (number, name))
    definition = dead_queue(DMQ, None).dumps()
    tx.run(
        "INSERT INTO wsr_mq_destinations (manager_id, name, definition, declared) VALUES (?, ?, ?, ?)",
        (number, DMQ, definition, definition),
    )
    return number, str(name)


def is_outdated(tx: Tx, where: str) -> bool:
    return 0 < _format(tx, where) < FORMAT


def no_store(where: str) -> StoreError:
    return StoreError(
        f"there is no queue manager in {where}: check the spelling, or create one with QueueManager()",
        error_code="no_store",
    )


def _format(tx: Tx, where: str) -> int:
    format: int = tx.query("SELECT format FROM wsr_mq_meta")[0][0] if tx.has_schema() else 0
    if format > FORMAT:
        raise StoreError(
            f"{where} has format {format}, newer than this release's {FORMAT}: upgrade wsr_mq",
            error_code="newer_format",
        )
    return format
