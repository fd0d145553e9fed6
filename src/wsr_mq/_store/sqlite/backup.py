"""Copies a live SQLite store. The copy gets its name only once it is whole and on disk."""

from __future__ import annotations

import os
import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from wsr_mq._model.errors import ConfigurationError, StoreError
from wsr_mq._store.contract import LOCK_WAIT
from wsr_mq._store.sqlite import platform

_STEP = 4096  # pages between chances to be interrupted
_INSTRUCTIONS = 10_000  # likewise, of SQLite's virtual machine


def backup(store: Path, copy: Path, *, replace: bool) -> None:
    try:
        _check_target(store, copy, replace)
        with tempfile.TemporaryDirectory(prefix=".wsr_mq-backup-", dir=copy.parent) as folder:
            draft = Path(folder, "partial")
            _snapshot(store, draft)
            shutil.copymode(store, draft)
            platform.sync(draft)
            _publish(draft, copy, replace)
        platform.sync(copy.parent)
    except (sqlite3.Error, OSError) as error:
        raise StoreError(
            f"the backup to {str(copy)!r} failed ({getattr(error, 'strerror', None) or error}): "
            "check that its folder exists, is writable and has room",
            linked_exception=error,
        ) from error


def _check_target(store: Path, copy: Path, replace: bool) -> None:
    if copy.is_dir():
        problem = "is a folder: give the name of a new file"
    elif copy.resolve() in [Path(f"{store.resolve()}{side}") for side in ("", "-wal", "-shm")]:
        problem = "is the store itself: give another name"
    elif os.path.lexists(copy) and not replace:
        problem = "exists: give another name, or pass --force to replace it"
    elif any(os.path.exists(f"{copy}{side}") for side in ("-wal", "-journal")):
        # SQLite would play the old database's log into the copy.
        problem = "has a -wal or -journal file, so it is in use or was not closed: give another name"
    else:
        return
    raise ConfigurationError(f"{str(copy)!r} {problem}")


def _snapshot(store: Path, draft: Path) -> None:
    """Copies the rows alone, because free space may hold what an older release or the application deleted."""
    uri = f"{store.resolve().as_uri()}?mode=ro"
    with closing(sqlite3.connect(uri, timeout=LOCK_WAIT, uri=True)) as source:
        source.set_progress_handler(lambda: None, _INSTRUCTIONS)  # Python handles signals in there
        try:
            source.execute("VACUUM INTO ?", (str(draft.absolute()),))
        except sqlite3.DatabaseError as error:
            if str(error) == "interrupted":  # sqlite3 has dropped the handler's exception
                raise KeyboardInterrupt from None
            source.set_progress_handler(None, 0)
            draft.unlink(missing_ok=True)
            _copy_pages(source, draft)


def _copy_pages(source: sqlite3.Connection, draft: Path) -> None:
    """For a file that is damaged or needs the application's collations, and for SQLite before 3.27."""
    with closing(sqlite3.connect(draft)) as target:
        # Without a read transaction, each of the application's commits would start the copy again.
        source.execute("BEGIN")
        source.execute("SELECT COUNT(*) FROM sqlite_master").fetchall()
        source.backup(target, pages=_STEP, progress=lambda *_: None)


def _publish(draft: Path, copy: Path, replace: bool) -> None:
    if not replace:
        try:
            return os.link(draft, copy)  # unlike a rename, it fails if the name has been taken meanwhile
        except OSError:
            if os.path.lexists(copy):  # otherwise the file system has no hard links
                raise
    return os.replace(draft, copy)
