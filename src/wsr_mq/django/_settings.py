"""Reads and checks `settings.WSR_MQ`, and the entry of `DATABASES` that it names."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

import attrs
import django
from django.conf import settings
from django.core import checks
from django.db import DEFAULT_DB_ALIAS, connections
from django.utils.module_loading import import_string

from wsr_mq._manager import QueueManager
from wsr_mq._model.errors import ConfigurationError
from wsr_mq._model.queue import check_name
from wsr_mq._model.user_code import check_plain_function

_DEFAULT_NAME = "django"
_FORM = (
    'write WSR_MQ = {"NAME": "shop", "SETUP": "shop.queues.setup"}, with "DATABASE" if it is not "default"'
)
# Arguments of the Python drivers, which libpq does not know.
_NOT_FOR_LIBPQ = (
    "autocommit",
    "connection_factory",
    "context",
    "cursor_factory",
    "prepare_threshold",
    "row_factory",
)
_OPTIONS = list(QueueManager.__init__.__kwdefaults__ or ())
_QUERY_ONLY = re.compile(r"query_only\s*[=(]\s*['\"]?(1|on|true|yes)", re.IGNORECASE)
_SQLITE_TRUE = ("1", "on", "true", "yes")
_READ_COMMITTED = 2  # psycopg's IsolationLevel


@attrs.frozen
class Settings:
    name: str
    setup: str | None
    alias: str
    options: Mapping[str, Any]

    @property
    def connection(self) -> Any:
        """This thread's."""
        return connections[self.alias]

    @property
    def in_memory(self) -> bool:
        return bool(self.connection.vendor == "sqlite" and self.connection.is_in_memory_db())

    def load_setup(self) -> Callable[[QueueManager], object] | None:
        if self.setup is None:
            return None
        try:
            setup: Callable[[QueueManager], object] = import_string(self.setup)
        except ImportError as error:
            raise ConfigurationError(
                f'WSR_MQ["SETUP"] is {self.setup!r}, which cannot be imported ({error}): '
                "give the dotted path of a function setup(qm)",
                linked_exception=error,
            ) from error
        check_plain_function(setup, 'WSR_MQ["SETUP"]')
        return setup


def read_settings() -> Settings:
    given = getattr(settings, "WSR_MQ", {})
    if not isinstance(given, Mapping):
        raise ConfigurationError(f"settings.WSR_MQ is missing, or is not a dict: {_FORM}")
    for key, value in given.items():
        if key not in ("NAME", "SETUP", "DATABASE", "OPTIONS"):
            raise ConfigurationError(f"settings.WSR_MQ has the unknown key {key!r}: {_FORM}")
        if key != "OPTIONS" and not isinstance(value, str):
            raise ConfigurationError(f'WSR_MQ["{key}"] is not a str: {_FORM}')
    # Any TASKS will do, as a project may give its tests another backend than ours.
    has_tasks = django.VERSION >= (6, 0) and settings.is_overridden("TASKS")
    if "SETUP" not in given and not has_tasks:
        raise ConfigurationError(f'WSR_MQ["SETUP"] is missing, and Django has no TASKS to run: {_FORM}')
    return Settings(
        name=check_name(given.get("NAME", _DEFAULT_NAME), 'WSR_MQ["NAME"]'),
        setup=given.get("SETUP"),
        alias=_checked_alias(given.get("DATABASE", DEFAULT_DB_ALIAS)),
        options=_checked_options(given.get("OPTIONS", {})),
    )


def _checked_alias(alias: str) -> str:
    if alias not in connections:
        raise ConfigurationError(f'WSR_MQ["DATABASE"] is {alias!r}: give a key of settings.DATABASES')
    vendor = connections[alias].vendor
    if vendor not in ("sqlite", "postgresql"):
        raise ConfigurationError(
            f'the database {alias!r} is {vendor}: set WSR_MQ["DATABASE"] to one on SQLite or PostgreSQL'
        )
    return alias


def _checked_options(options: object) -> dict[str, Any]:
    if not isinstance(options, Mapping):
        raise ConfigurationError('WSR_MQ["OPTIONS"] is not a dict: give one such as {"lease": 60}')
    for key in options:
        if key not in _OPTIONS:
            raise ConfigurationError(f'WSR_MQ["OPTIONS"] has the unknown key {key!r}: choose from {_OPTIONS}')
    return dict(options)


def store_of(connection: Any) -> str:
    """The path or URL that leads where the Django connection does."""
    parameters = connection.get_connection_params()
    if connection.vendor == "sqlite":
        return _writable_file(connection, os.fspath(parameters["database"]))
    if role := connection.settings_dict["OPTIONS"].get("assume_role"):
        others = parameters.get("options", os.environ.get("PGOPTIONS", ""))
        parameters["options"] = f"{others} -c role=" + re.sub(r"[\\\s]", r"\\\g<0>", role)
    kept = {
        key: value for key, value in parameters.items() if key not in _NOT_FOR_LIBPQ and value is not None
    }
    return f"postgresql://?{urlencode(kept, quote_via=quote)}"


def _writable_file(connection: Any, name: str) -> str:
    """The manager's own connections would not know that Django's may only read."""
    path = name
    read_only = bool(_QUERY_ONLY.search(connection.settings_dict["OPTIONS"].get("init_command", "")))
    if name.startswith("file:"):
        uri = urlsplit(name)
        path, query = unquote(uri.path), dict(parse_qsl(uri.query))
        if query.get("mode") == "ro" or query.get("immutable", "").lower() in _SQLITE_TRUE:
            read_only = True
    if read_only or (os.path.exists(path) and not os.access(path, os.W_OK)):
        raise ConfigurationError(
            f"the database {connection.alias!r} is read-only, and a manager must write: "
            'set WSR_MQ["DATABASE"] to one that can be written'
        )
    return path


def check_settings(**_: object) -> list[checks.CheckMessage]:
    try:
        found = read_settings()
        found.load_setup()
        if found.options:  # a manager checks their values as it opens
            QueueManager(found.name, ":memory:", **{**found.options, "create": True}).close()
    except ConfigurationError as error:
        return [checks.Error(str(error), id="wsr_mq.E001")]
    options, where = found.connection.settings_dict["OPTIONS"], f'DATABASES["{found.alias}"]["OPTIONS"]'
    if found.connection.vendor == "sqlite":
        if str(options.get("transaction_mode")).upper() not in ("IMMEDIATE", "EXCLUSIVE"):
            text = "On SQLite, an atomic() that has read fails to write once a worker has committed."
            hint = f'Put "transaction_mode": "IMMEDIATE" in {where}.'
            return [checks.Warning(text, hint=hint, id="wsr_mq.W001")]
    elif options.get("isolation_level", 0) > _READ_COMMITTED:
        text = "On PostgreSQL, acknowledge() needs READ COMMITTED."
        return [checks.Warning(text, hint=f'Remove "isolation_level" from {where}.', id="wsr_mq.W002")]
    return []
