"""The file guard: whether the files that SQLite has open still bear the store's name.

SQLite goes on writing to a file that has been renamed or deleted, where no later opener finds the commits.
The guard therefore notes the inodes of the database, its WAL and its index at opening, and compares them
later. If only the WAL or the index has gone, the store copies the WAL's commits into the database and
reopens. If the database has gone, or has a second name, calls are refused until that is undone.

Three `stat` calls for each commit would be slow. After one on the WAL, Linux 6.13 and later also make the
next sync a third slower. But renaming or deleting any of the files changes their folder, so while the
folder's stamp stays the same, one look at it stands for all three. Only a hard link in another folder
escapes that look. It loses nothing, as an opener of either name is refused, so a timer is enough for it.

The look comes before a write, under the write lock. Afterwards would be too late: a refused send would be
stored, and a commit to a WAL that others have left would spoil the index that they share. A file that moves
during the write is like one that moves just after it. The next call saves that commit with all the others.

The guard also pins the files, on Linux: see `_Pin`.
"""

from __future__ import annotations

import contextlib
import os
import struct
import sys
import threading
import time

from wsr_mq._model.forks import Stage, on_fork
from wsr_mq._store.sql import Tx

Identity = tuple[int, int]  # device and inode
Stamp = tuple[int, int, int]  # a folder's device and inode, and the time of its last change

_LINK_CHECK = 0.01  # seconds between looks for a hard link, while writes follow each other
# Two changes within one tick of the file system's clock leave the same time. These seconds are longer.
_FINE_TICK = 0.05
_COARSE_TICK = 2.5

_MOVED = "its file was renamed, deleted or replaced", "put the file back, or open a new QueueManager"
_LINKED = (
    "its file has a hard link, and each name would get a WAL of its own",
    "remove the link, or copy the file",
)
_STRANDED = (
    "it is still open elsewhere with a file, -wal or -shm that has since been renamed, deleted or replaced",
    "close the managers and connections that had it open, and try again",
)

_kept: set[int] = set()  # the former WALs of all stores: nothing writes through these descriptors


class FilesMoved(OSError):
    """The store's files are not where a later opener would look for them."""

    error_code = "store_moved"

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(cause)
        self.remedy = remedy


class FileGuard:
    def __init__(self, path: str, *, movable: bool) -> None:
        self.movable = movable
        self._path = path
        self._wal_path = f"{path}-wal"
        self._index_path = f"{path}-shm"
        self._folder_path = os.path.dirname(path)
        self._database: Identity | None = None  # outlasts a disconnection
        self._wal: Identity | None = None  # None while no connection is open
        self._index: Identity | None = None
        self._wal_descriptor = -1
        self._former_wals: list[int] = []  # descriptors, so that their inodes are not given out again
        self._pins: list[_Pin] = []
        self._lock = threading.RLock()
        self.checked_stamp: Stamp | None = None  # while the folder has this stamp, the last check holds
        self._last_stamp: tuple[Stamp | None, float] = None, 0.0  # and when it was first seen
        self._link_check_at = 0.0

    def note_open_files(self) -> None:
        """Notes and pins the files that SQLite has just opened."""
        with self._lock:
            if self._wal:
                return
            database = _identity(self._path)
            wal = _identity(self._wal_path)
            index = _identity(self._index_path)
            if not (database and wal and index):
                raise FilesMoved(*_STRANDED)
            self._pins.append(_Pin(self._path, _DATABASE_IN_USE, partner=index[1]))
            self._pins.append(_Pin(self._index_path, _INDEX_IN_USE, partner=database[1]))
            # A store that reconnects has already saved what the rivals' WAL held.
            if not self._database and any(pin.has_rival() for pin in self._pins):
                raise FilesMoved(*_STRANDED)
            self._wal_descriptor = os.open(self._wal_path, os.O_RDONLY)  # SQLite has no locks on this one
            self._database, self._index, self._wal = database, index, wal

    def pinned_index(self) -> int | None:
        """A descriptor of the open -shm file, on which locks can be taken until the store closes it."""
        return _pins.get(self._pins[-1]) if self._pins else None

    # Looking

    def has_moved(self) -> bool:
        """Whether any of the three open files is out of place. In a quiet folder it costs one `stat`."""
        if self._wal is None:
            return False
        try:
            folder = os.stat(self._folder_path)
        except OSError:
            return self._compare_files()
        stamp = folder.st_dev, folder.st_ino, folder.st_ctime_ns
        if stamp == self.checked_stamp:
            return False
        settled = self._has_settled(stamp)
        if self._compare_files():
            return True
        self.checked_stamp = stamp if settled else None
        return False

    def has_moved_or_is_linked(self, now: float) -> bool:
        """The look before a write."""
        if now >= self._link_check_at and self._wal is not None:
            self._link_check_at = now + _LINK_CHECK
            if self._name_problem():
                self.checked_stamp = None
        return self.has_moved()

    def _has_settled(self, stamp: Stamp) -> bool:
        """Whether any change to the folder from now on must give it another stamp."""
        last, since = self._last_stamp
        now = time.monotonic()
        if stamp != last:
            self._last_stamp = stamp, now
            return False
        whole_seconds = stamp[2] % 10**9 == 0
        return now - since > (_COARSE_TICK if whole_seconds else _FINE_TICK)

    def _compare_files(self) -> bool:
        index = self._index
        return self._wal_is_detached() or _identity(self._index_path) != index

    def _wal_is_detached(self) -> bool:
        """Whether the next to open the database would miss the commits in our WAL."""
        wal = self._wal
        return wal is not None and (_identity(self._wal_path) != wal or self._name_problem() is not None)

    def wal_is_empty(self) -> bool:
        return os.fstat(self._wal_descriptor).st_size == 0

    def _name_problem(self) -> tuple[str, str] | None:
        """What is wrong with the database's name, and the remedy."""
        try:
            found = os.stat(self._path)
        except OSError:
            return _MOVED if self._database else None
        if self._database and self._database != (found.st_dev, found.st_ino):
            return _MOVED
        if found.st_nlink > 1 and os.path.isfile(self._path):
            return _LINKED
        return None

    def check_name(self) -> None:
        """Raises unless the store's path leads to the database, and is the only one that does."""
        problem = self._name_problem() if self.movable else None
        if problem:
            raise FilesMoved(*problem)

    def check_for_external_connection(self) -> None:
        """Raises if a connection of the application's may write to a WAL that is no longer the store's."""
        if self._former_wals:
            with self._lock:
                self._forget_unused_wals()
        if self._former_wals or self.has_moved_or_is_linked(time.monotonic()):
            raise FilesMoved(*_STRANDED)

    def explain(self, error: BaseException) -> BaseException:
        """The cause behind an error, if that is a file out of place. Otherwise the error itself."""
        try:
            self.check_name()
        except FilesMoved as cause:
            return cause
        if getattr(error, "sqlite_errorname", "") == "SQLITE_IOERR_SHORT_READ":
            with contextlib.suppress(OSError):
                if os.stat(self._wal_path).st_size == 0:
                    return FilesMoved(*_STRANDED)
        return error

    # After a move

    def checkpoint_detached_wal(self, tx: Tx) -> None:
        """Copies into the database the commits that no later opener would find. It needs the write lock."""
        if self._wal is None or self.wal_is_empty():  # empty: another process has done it
            return
        if not self._wal_is_detached():
            return  # only the index is gone. The WAL can rebuild it, and ours may be out of date
        in_place = _identity(self._path) == self._database
        [(busy, _, _)] = tx.query("PRAGMA wal_checkpoint(TRUNCATE)")
        if busy:
            raise TimeoutError("database is locked")
        unused = _identity(self._index_path) == self._index or any(pin.held for pin in self._pins)
        if in_place and unused and _identity(self._wal_path) not in (self._wal, None):
            os.truncate(self._wal_path, 0)  # an older copy of the WAL would be played over the newer file

    def remember_former_wal(self) -> None:
        """Before reopening. The application's connections may still have the old WAL open."""
        if self._wal and self._wal != _identity(self._wal_path):
            with self._lock:
                self._forget_unused_wals()
                self._former_wals.append(os.dup(self._wal_descriptor))
                _kept.add(self._former_wals[-1])

    def _forget_unused_wals(self) -> None:
        unused = [wal for wal in self._former_wals if not _is_open_elsewhere(wal)]
        for wal in unused:
            self._former_wals.remove(wal)
            _kept.discard(wal)
            os.close(wal)

    # Closing

    def before_close(self) -> None:
        """The last connection to close plays its WAL into the file, and deletes whatever has the WAL's name.

        A pin prevents that, so the pins go first only if the files are the right ones.
        """
        if self._wal and not self.has_moved():
            self.unpin()

    def after_close(self) -> None:
        self._wal = None
        self.checked_stamp = None
        self.unpin()
        descriptor, self._wal_descriptor = self._wal_descriptor, -1
        if descriptor >= 0:
            os.close(descriptor)
        _close_spares()

    def unpin(self) -> None:
        while self._pins:
            self._pins.pop().release()

    def after_fork(self) -> None:
        self._lock = threading.RLock()

    def __del__(self) -> None:
        while self._former_wals:
            wal = self._former_wals.pop()
            _kept.discard(wal)
            os.close(wal)


def _identity(path: str) -> Identity | None:
    try:
        found = os.stat(path)
    except OSError:
        return None
    return found.st_dev, found.st_ino


def _is_open_elsewhere(descriptor: int) -> bool:
    """In this process."""
    file = os.fstat(descriptor)
    for other in set(map(int, os.listdir("/dev/fd"))) - _kept:
        with contextlib.suppress(OSError):  # closed since the listing
            if os.path.samestat(os.fstat(other), file):
                return True
    return False


# Pins

# Start and length of the bytes that SQLite locks for as long as it has the file open.
_DATABASE_IN_USE = (0x40000002, 510)
_INDEX_IN_USE = (128, 1)

# Far beyond SQLite's bytes, a pin also locks one that stands for the inode of the file's partner.
_PARTNERS = 2**61
_FLOCK = struct.Struct("hhqqi4x")

# Closing a descriptor would drop the locks of the application's own connections. So one that is no longer
# needed stays spare, for the next pin, until nobody has a lock on its file.
_spare: list[int] = []
_pins: dict[_Pin, int] = {}
_pins_lock = threading.RLock()  # held across a fork, so that a child inherits no unlisted descriptor


class _Pin:
    """On Linux, a read lock on one of the store's files that outlasts the application's own use of it.

    SQLite's POSIX locks all vanish when the process closes any descriptor of the file, as a copy does. Other
    processes then take the store for unused, and delete its WAL or wipe its index. This lock belongs to one
    open file description instead, and so it stays. Where there are no such locks, a pin holds nothing.
    """

    def __init__(self, path: str, in_use: tuple[int, int], partner: int) -> None:
        self._mark = _PARTNERS + 1 + partner % _PARTNERS
        if sys.platform != "linux":
            return
        with _pins_lock:
            descriptor = _pins[self] = _open(path)
            if not (_lock(descriptor, "F_RDLCK", *in_use) and _lock(descriptor, "F_RDLCK", self._mark, 1)):
                self.release()

    @property
    def held(self) -> bool:
        return self in _pins

    def has_rival(self) -> bool:
        """Whether someone has pinned this file with another partner."""
        others = ((_PARTNERS, self._mark - _PARTNERS), (self._mark + 1, 0))
        return self.held and any(_is_locked(_pins[self], *span) for span in others)

    def release(self) -> None:
        with _pins_lock:
            if self.held:
                descriptor = _pins.pop(self)
                _lock(descriptor, "F_UNLCK", 0, 0)
                _spare.append(descriptor)


def create_privately(path: str) -> None:
    """Makes a missing database, for its owner alone. SQLite gives the -wal and the -shm the same mode."""
    # The lock keeps other threads from opening the new file before this close, which would drop their locks.
    with _pins_lock, contextlib.suppress(FileExistsError):
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))


def make_private(path: str) -> None:
    """For a database that someone else made, and that holds nothing yet. Another user's keeps its mode."""
    for suffix in ("", "-wal", "-shm"):
        with contextlib.suppress(FileNotFoundError, PermissionError):
            os.chmod(path + suffix, os.stat(path + suffix).st_mode & 0o700)


def _close_spares() -> None:
    with _pins_lock:
        for descriptor in _take_spares():
            if _lock(descriptor, "F_WRLCK", 0, 0):  # nobody has a lock, or can take one before the close
                os.close(descriptor)
            else:
                _spare.append(descriptor)


def _take_spares() -> list[int]:
    global _spare
    taken, _spare = _spare, []  # a finalizer may come to this module in the middle of a loop
    return taken


def _open(path: str) -> int:
    wanted, spares = os.stat(path), _take_spares()
    found = next((spare for spare in spares if os.path.samestat(os.fstat(spare), wanted)), None)
    _spare.extend(spare for spare in spares if spare != found)
    if found is not None:
        return found
    try:
        return os.open(path, os.O_RDWR)
    except OSError:  # one who may only read
        return os.open(path, os.O_RDONLY)


def _lock(descriptor: int, kind: str, start: int, length: int) -> bool:
    try:
        fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, _FLOCK.pack(getattr(fcntl, kind), 0, start, length, 0))
    except (BlockingIOError, PermissionError):
        return False
    except OSError:  # not supported, or opened to read: a spare must still be closed
        return kind == "F_WRLCK"
    return True


def _is_locked(descriptor: int, start: int, length: int) -> bool:
    answer = fcntl.fcntl(descriptor, fcntl.F_OFD_GETLK, _FLOCK.pack(fcntl.F_WRLCK, 0, start, length, 0))
    return bool(_FLOCK.unpack(answer)[0] != fcntl.F_UNLCK)


def _before_fork() -> None:
    _pins_lock.acquire()


def _after_fork_in_parent() -> None:
    _pins_lock.release()


def _leave_to_parent() -> None:
    """Closes without unlocking. A new child has no POSIX locks to lose."""
    global _pins_lock
    for descriptor in [*_take_spares(), *_pins.values()]:
        os.close(descriptor)
    _pins.clear()
    _pins_lock = threading.RLock()


if sys.platform == "linux":
    import fcntl

    on_fork(Stage.FILES, before=_before_fork, in_parent=_after_fork_in_parent, in_child=_leave_to_parent)
