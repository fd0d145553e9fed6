"""Rows, locks and transactions. The ledger decides what becomes of a message."""

from __future__ import annotations

import os
import re
from contextlib import AbstractContextManager
from typing import NamedTuple

from wsr_mq._model.clock import SECOND, Duration, micros
from wsr_mq._model.errors import ConfigurationError
from wsr_mq._model.text import quoted
from wsr_mq._store.contract import Bulk, Store
from wsr_mq._store.sqlite import SqliteStore
from wsr_mq._store.sqlite.bulk import sqlite_bulk

Location = str | os.PathLike[str]

URL_SCHEMES = ("postgresql://", "postgres://")
# libpq's keywords. Other words are left alone, as "env=test/shop.db" is a fair path.
_KEYWORD = (
    r"host(addr)?|port|dbname|user|password|passfile|service(file)?|options|(fallback_)?application_name"
    r"|connect_timeout|client_encoding|keepalives\w*|tcp_user_timeout|replication|channel_binding|ssl\w+"
    r"|gss\w+|krbsrvname|require(ssl|peer|_auth)|target_session_attrs|load_balance_hosts|scram_\w+|oauth_\w+"
    r"|m(in|ax)_protocol_version"
)
_NO_PATH = re.compile(
    rf"://|^\s*((file|sqlite3?|postgres(ql)?)(\+\w+)?:|:memory:.|({_KEYWORD})\s*=)|\s(host|dbname|password)\s*="
    r"|^(//)?[^/\\:@]+:[^/\\].*@",  # user:password@host, with no scheme
    re.IGNORECASE,
)
_REMEDY = 'give a path, ":memory:" or a str that begins with "postgresql://"'


class Opened(NamedTuple):
    """In place of a location: how the simulator hands a manager a store that can crash."""

    store: Store


def open_store(
    location: Location | Opened, name: str | None, create: bool, sync: bool, lease: Duration
) -> Store:
    """Without a name, opens the only manager that the store holds."""
    if isinstance(location, Opened):
        return location.store
    seconds = micros(lease, "lease") / SECOND
    if seconds < 1:
        raise ConfigurationError(f"lease is {quoted(lease)}: give at least 1 second")
    path = _checked(location)
    if path.startswith(URL_SCHEMES):
        from wsr_mq._store.postgres import PostgresStore

        return PostgresStore(path, name, create=create, sync=sync, lease=seconds)
    return SqliteStore(path, name, create=create, sync=sync, where=_shown(path))


def open_bulk(location: Location, *, create: bool) -> AbstractContextManager[Bulk]:
    """Begins a transaction on a store, which need have no tables. With `create` it need have no file."""
    path = _checked(location)
    if path.startswith(URL_SCHEMES):
        from wsr_mq._store.postgres.bulk import postgres_bulk

        return postgres_bulk(path)
    return sqlite_bulk(path, _shown(path), create=create)


def compact(location: Location) -> None:
    path = _checked(location)
    if path.startswith(URL_SCHEMES):
        raise ConfigurationError("compact is for a SQLite file: for PostgreSQL, use VACUUM")
    with sqlite_bulk(path, _shown(path), create=False) as bulk:
        bulk.compact()


def _checked(location: Location) -> str:
    """A PostgreSQL URL or a path."""
    path = os.fspath(location) if isinstance(location, os.PathLike) else location
    if isinstance(path, str) and "\0" not in path and path.startswith(URL_SCHEMES):
        if os.name == "nt":
            raise ConfigurationError("a PostgreSQL store does not work on Windows: give the path of a file")
        return path
    # An address may hold a password, so it is never quoted.
    address = _NO_PATH.search(os.fsdecode(path) if isinstance(path, bytes) else str(path))
    if address and not (isinstance(path, str) and os.path.isfile(path)):
        raise ConfigurationError(f"the store is an address of an unknown kind: {_REMEDY}")
    if not isinstance(path, str) or not path or "\0" in path:
        raise ConfigurationError(f"the store is {quoted(location)}: {_REMEDY}")
    return path


def _shown(path: str) -> str:
    return "<a file named like an address>" if _NO_PATH.search(path) else repr(path)
