"""Opening a manager in a store, which may have to be created or migrated first."""

from __future__ import annotations

import sqlite3
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from wsr_mq._model.errors import StoreError
from wsr_mq._store import schema
from wsr_mq._store.sql import Tx

if TYPE_CHECKING:
    from wsr_mq._store.contract import Store

_MIGRATION_WAIT = 3600  # seconds that an opener waits for another's migration


def open_manager(
    store: Store, name: str | None, where: str, *, create: bool, in_use: Callable[[Tx], bool]
) -> tuple[int, str]:
    """The manager's number and name. `in_use` tells whether a live process consumes from the store."""
    deadline = time.monotonic() + _MIGRATION_WAIT
    had_turn = False

    def must_migrate(tx: Tx) -> bool:
        if not schema.is_outdated(tx, where):
            return False
        # Asked again, as the process may be one of this release that has just migrated the store.
        if in_use(tx) and schema.is_outdated(tx, where):
            raise StoreError(
                f"{where} must be migrated, but a process of an older release of wsr_mq is using it: "
                "stop that process first (on PostgreSQL, one that was killed counts until its lease ends)",
                error_code="old_release_running",
            )
        return True

    def prepare(tx: Tx) -> tuple[int, str]:
        nonlocal had_turn
        had_turn = False
        tx.lock_schema()
        outdated = schema.is_outdated(tx, where)
        had_turn = True
        if outdated:
            schema.exclude_old_writers(tx)
            must_migrate(tx)  # one may have started since the first look
        return schema.prepare(tx, name, where, create=create)

    while not (found := store.read(lambda tx: schema.find_manager(tx, name, where, create=create))):
        migrating = store.read(must_migrate)
        try:
            return store.write(prepare)
        except StoreError as error:
            # SQLite's own lock, and any that is met after the turn, are held from outside the library.
            from_outside = had_turn or isinstance(error.linked_exception, sqlite3.Error)
            behind_migration = migrating and error.error_code == "store_locked" and not from_outside
            if not behind_migration or time.monotonic() > deadline:
                raise
    return found
