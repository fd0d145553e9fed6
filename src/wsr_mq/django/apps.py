"""Ties the manager to the life of Django's database."""

from __future__ import annotations

import contextlib
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from django.apps import AppConfig
from django.core import checks
from django.db.backends.signals import connection_created
from django.db.models.signals import post_migrate

from wsr_mq._model.errors import ConfigurationError
from wsr_mq.django._current import current, manager, under_test
from wsr_mq.django._settings import check_settings, read_settings


class WsrMqConfig(AppConfig):
    name = "wsr_mq.django"
    label = "wsr_mq"

    def ready(self) -> None:
        checks.register(check_settings)
        connection_created.connect(_connected)
        post_migrate.connect(_migrated)


def _connected(connection: Any, **_: object) -> None:
    with contextlib.suppress(ConfigurationError):  # the system check reports it
        if connection.alias == read_settings().alias:
            if under_test() and "execute_sql_flush" not in vars(connection.ops):
                _follow_tests(connection)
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


def _follow_tests(connection: Any) -> None:
    """Django has no signal for a clone or a teardown, and some test cases suppress the one after a flush."""
    creation, operations = connection.creation, connection.ops
    creation.clone_test_db = partial(_when_closed, connection, creation.clone_test_db)
    creation.destroy_test_db = partial(_when_closed, connection, creation.destroy_test_db)
    if connection.vendor == "sqlite":
        creation._destroy_test_db = partial(_remove_file, creation._destroy_test_db)
    operations.execute_sql_flush = partial(_flush, connection, operations.execute_sql_flush)


def _when_closed(connection: Any, action: Callable[..., object], *args: object, **kwargs: object) -> object:
    current.close()
    connection.close()  # the last one to close moves SQLite's log into the file
    return action(*args, **kwargs)


def _remove_file(remove: Callable[[str, int], None], name: str, verbosity: int) -> None:
    """Django removes only the database. A parallel worker leaves its log, which would harm the next run."""
    file = Path(name).resolve()
    remove(name, verbosity)
    shutil.rmtree(f"{file}-wsr_mq", ignore_errors=True)
    for suffix in ("-wal", "-shm"):
        Path(f"{file}{suffix}").unlink(missing_ok=True)


def _flush(connection: Any, execute: Callable[[list[str]], None], statements: list[str]) -> None:
    current.close()
    ours = [
        f"DELETE FROM {connection.ops.quote_name(table)}"
        for table in connection.introspection.table_names()
        if table.startswith("wsr_mq_") and table != "wsr_mq_meta"  # which holds only the format
    ]
    execute([*statements, *ours])
    _open_early()
