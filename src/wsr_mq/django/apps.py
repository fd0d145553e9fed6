"""Ties the manager to the life of Django's database.

Django has no signal for a test database's clone or teardown, and some test cases suppress the one after a
flush. So the methods that do those things are wrapped, on the manager's connection alone.
"""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from django.apps import AppConfig
from django.core import checks
from django.db import connections, transaction
from django.db.backends.signals import connection_created
from django.db.models.signals import post_migrate

from wsr_mq._model.errors import ConfigurationError
from wsr_mq.django._connections import watch
from wsr_mq.django._current import current, manager, under_test
from wsr_mq.django._settings import check_settings, read_settings


class WsrMqConfig(AppConfig):
    name = "wsr_mq.django"
    label = "wsr_mq"

    def ready(self) -> None:
        checks.register(check_settings)
        connection_created.connect(_connected)
        post_migrate.connect(_migrated)
        for connection in connections.all(initialized_only=True):
            watch(connection)
        with contextlib.suppress(ConfigurationError):  # the system check reports it
            _follow(read_settings().connection)  # a spawned test worker moves to its clone before it connects


def _connected(connection: Any, **_: object) -> None:
    watch(connection)
    with contextlib.suppress(ConfigurationError):
        if connection.alias == read_settings().alias:
            _follow(connection)
            _open_early()


def _migrated(using: str, **_: object) -> None:
    """A setup that reads the project's tables could not run before."""
    with contextlib.suppress(ConfigurationError):
        if using == read_settings().alias:
            _open_early()


def _open_early() -> None:
    """SQLite has one writer, so a manager first opened inside an atomic() would wait for its own caller."""
    connection = read_settings().connection
    if connection.vendor == "sqlite" and not connection.in_atomic_block:
        # A failure must not cost the project its connection. The first use of the manager raises it.
        with contextlib.suppress(Exception):
            manager()


def _follow(connection: Any) -> None:
    creation, operations = connection.creation, connection.ops
    if "execute_sql_flush" in vars(operations):
        return
    operations.execute_sql_flush = partial(_flush, connection, operations.execute_sql_flush)
    creation.clone_test_db = partial(_when_closed, connection, creation.clone_test_db)
    creation.destroy_test_db = partial(_when_closed, connection, creation.destroy_test_db)
    if connection.vendor == "sqlite":
        creation.destroy_test_db = partial(_destroy_files, connection, creation.destroy_test_db)
        creation.setup_worker_connection = partial(_use_clone, connection, creation.setup_worker_connection)


def _when_closed(connection: Any, action: Callable[..., object], *args: object, **kwargs: object) -> object:
    current.close()
    connection.close()  # the last one to close moves SQLite's log into the file
    return action(*args, **kwargs)


def _destroy_files(
    connection: Any, destroy: Callable[..., None], *args: object, suffix: str | None = None, **kwargs: object
) -> None:
    """Django removes only the database. A parallel worker leaves its log, which would harm the next run."""
    in_memory = connection.is_in_memory_db()
    entry = (
        connection.settings_dict if suffix is None else connection.creation.get_test_db_clone_settings(suffix)
    )
    file = os.path.realpath(entry["NAME"])
    destroy(*args, suffix=suffix, **kwargs)
    if not in_memory and not os.path.exists(file):  # --keepdb keeps it
        shutil.rmtree(f"{file}-wsr_mq", ignore_errors=True)
        for ending in ("-wal", "-shm"):
            Path(f"{file}{ending}").unlink(missing_ok=True)


def _use_clone(connection: Any, as_usual: Callable[[int], None], worker: int) -> None:
    """A spawned worker uses its clone's file as a forked one does. Django would move it into memory."""
    if connection.is_in_memory_db():
        as_usual(worker)
        return
    connection.settings_dict.update(connection.creation.get_test_db_clone_settings(str(worker)))
    connection.close()


def _flush(connection: Any, execute: Callable[[list[str]], None], statements: list[str]) -> None:
    tables = [table for table in connection.introspection.table_names() if table.startswith("wsr_mq_")]
    if under_test():  # the next test starts with a new manager, and none of this one's definitions
        current.close()
        quoted = connection.ops.quote_name
        if read_settings().in_memory:
            ours = [f"DROP TABLE {quoted(table)}" for table in tables]
        else:  # wsr_mq_meta holds only the format
            ours = [f"DELETE FROM {quoted(table)}" for table in tables if table != "wsr_mq_meta"]
        execute([*statements, *ours])
        _open_early()
    elif tables:
        opened = current.get(read_settings())
        with transaction.atomic(connection.alias):
            execute(statements)
            opened.empty()
    else:
        execute(statements)
