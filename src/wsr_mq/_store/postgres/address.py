"""Where the database is, and how its failures are told. No password gets past this module."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from wsr_mq._model.errors import ConfigurationError, StoreError

READ_ONLY = "25006"  # the SQLSTATE of a write that the session may not make

# The URL may override these. They let a connection notice a host that has vanished.
_DEFAULTS = {
    "fallback_application_name": "wsr_mq",
    "connect_timeout": 5,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
}
_REMEDIES = (  # by the start of the SQLSTATE
    (("55P03", "40"), "store_locked", "another connection holds a lock, so end its transaction"),
    (("53100",), "store_full", "free some disk space and try again"),
    (("42501", "3F000"), "store_failed", "grant its tables and their sequence, or CREATE on the schema"),
    ((READ_ONLY,), "store_failed", "connect to the primary, as a user who may write"),
    (("25P02",), "store_failed", "roll back the transaction, which an earlier error has aborted"),
    (("",), "store_failed", "see the server's log"),
)
_UNREACHABLE = "store_unreachable", "check the URL, and that the server runs and lets this user in"


class Address:
    def __init__(self, url: str) -> None:
        try:
            given = conninfo_to_dict(url)
        except (psycopg.Error, UnicodeError):
            given = None  # raised below, so that the error, which quotes the URL, is not chained
        if given is None or _may_hide_password(url, given):
            raise ConfigurationError(
                "the store's URL is malformed: write postgresql://user:password@host:port/database, "
                "and percent-encode any @, / or % in a part"
            )
        self.parameters: dict[str, Any] = {**_DEFAULTS, **given, "client_encoding": "UTF8"}
        port = f":{given['port']}" if "port" in given else ""
        self.shown = repr(f"postgresql://{given.get('host', '')}{port}/{given.get('dbname', '')}")

    def failure(self, error: psycopg.Error) -> StoreError:
        state = error.sqlstate or ""
        if state:
            # The server's further lines may quote a row or a parameter. The error itself is cut, because
            # it is chained to ours, and so appears in tracebacks.
            error.args = (str(error).partition("\n")[0],)
        code, remedy = _UNREACHABLE
        if not is_loss(error):
            matches = [(code, remedy) for starts, code, remedy in _REMEDIES if state.startswith(starts)]
            code, remedy = matches[0]
        return StoreError(
            f"the store {self.shown} failed ({' '.join(str(error).split())}): {remedy}",
            error_code=code,
            linked_exception=error,
        )


def _may_hide_password(url: str, given: Mapping[str, Any]) -> bool:
    """Whether libpq may have taken some of a password for another part, which errors would then show."""
    # The login ends at the first @, unless a / comes before that. Any other @ may be its true end.
    login, _, rest = url.partition("://")[2].partition("@")
    if "@" in rest or (rest and ("/" in login or re.search(r"[?&]password=", login))):
        return True
    if "@" in f"{given.get('host', '')}{given.get('port', '')}":
        return True
    # In user:password without a host, the password is the port. With its colon encoded, it is in the user.
    port_is_number = re.fullmatch(r"[\d,\s]*", str(given.get("port", "")))
    if "password" not in given and (not port_is_number or ":" in str(given.get("user", ""))):
        return True
    # As in /shop&password=..., where a ? was meant.
    others = [str(value) for name, value in given.items() if not name.endswith("password")]
    return any(re.search(r"password\s*=", value, re.IGNORECASE) for value in others)


def is_loss(error: psycopg.Error) -> bool:
    """Whether the connection failed, as opposed to a statement."""
    if error.sqlstate is None:
        return isinstance(error, psycopg.OperationalError)
    return error.sqlstate.startswith(("08", "57P", "25P03"))
