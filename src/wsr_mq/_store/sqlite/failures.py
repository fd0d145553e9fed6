"""Turns what SQLite and the file system raise into errors that name a remedy."""

from __future__ import annotations

import sqlite3

from wsr_mq._model.errors import StoreError

FAILURES = (sqlite3.Error, OSError)

_OLDEST = (3, 24)  # the first with upserts
_REMEDIES = (
    ("is locked", "store_locked", "another connection holds the write lock, so end its transaction"),
    ("disk is full", "store_full", "free some disk space and try again"),
    ("No space", "store_full", "free some disk space and try again"),
    ("not a database", "not_a_database", "give the path of a wsr_mq store or of a new file"),
    ("malformed", "store_damaged", "restore it from a backup"),
    ("", "store_failed", "check that its folder exists, is writable and has room"),
)


class Displaced(OSError):
    """The store's files are not where a later opener would look for them."""

    error_code = "store_moved"

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(cause)
        self.remedy = remedy


def failure(where: str, error: BaseException) -> StoreError:
    if isinstance(error, Displaced):
        code, remedy = error.error_code, error.remedy
    else:
        code, remedy = next((code, remedy) for words, code, remedy in _REMEDIES if words in str(error))
    found = StoreError(
        f"the store {where} failed ({error}): {remedy}", error_code=code, linked_exception=error
    )
    found.__cause__ = error
    return found


def check_version() -> None:
    if sqlite3.sqlite_version_info < _OLDEST:
        raise StoreError(
            f"this Python has SQLite {sqlite3.sqlite_version}, and wsr_mq needs {_OLDEST[0]}.{_OLDEST[1]} "
            "or later: use a Python with a newer SQLite, or a PostgreSQL store",
            error_code="old_database",
        )
