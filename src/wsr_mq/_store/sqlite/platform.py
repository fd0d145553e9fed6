"""What file locks and syncs need of each operating system. The system drops a dead process's locks."""

from __future__ import annotations

import contextlib
import os
import struct
import sys
from pathlib import Path

WINDOWS = sys.platform == "win32"

if sys.platform == "win32":
    import msvcrt

    # Windows forbids reading a locked byte, so lock files stay empty there.

    def try_lock(descriptor: int, *, shared: bool = False) -> bool:
        """No lock is shared here, so one that is only being tested looks taken for that moment."""
        unlock(descriptor)  # unlike flock, it refuses its own holder, whose unlock may have been interrupted
        try:
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        except PermissionError:
            return False
        return True

    def unlock(descriptor: int) -> None:
        with contextlib.suppress(PermissionError):  # it was not locked
            msvcrt.locking(descriptor, msvcrt.LK_UNLCK, 1)

    def share(path: Path, like: os.stat_result) -> None:
        """A new file inherits its folder's access list."""

    def is_other_user(like: os.stat_result) -> bool:
        return False

    def may_write(path: str | Path) -> bool:
        return os.access(path, os.W_OK)

else:
    import fcntl

    def try_lock(descriptor: int, *, shared: bool = False) -> bool:
        try:
            fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def unlock(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_UN)

    def share(path: Path, like: os.stat_result) -> None:
        """Opens `path` to whoever may use the file `like`."""
        mode = like.st_mode & 0o666
        with contextlib.suppress(PermissionError):
            os.chmod(path, mode | (mode & 0o444) >> 2 if path.is_dir() else mode)
            os.chown(path, like.st_uid if os.geteuid() == 0 else -1, like.st_gid)

    def is_other_user(like: os.stat_result) -> bool:
        """Whether the files that this process makes cannot be given to the owner of `like`."""
        return os.geteuid() not in (0, like.st_uid)

    def may_write(path: str | Path) -> bool:
        return os.access(path, os.W_OK, effective_ids=os.access in os.supports_effective_ids)


def is_locked(path: Path) -> bool:
    try:
        with open(path, "rb", buffering=0) as file:
            free = try_lock(file.fileno(), shared=True)
            if free:
                unlock(file.fileno())
            return not free
    except PermissionError:
        if WINDOWS:  # as it answers for a file that is being deleted
            return True
        raise


# A mark is a lock on one byte of a folder. It needs no file, so no deletion takes it away.

if sys.platform == "linux":
    _FLOCK = struct.Struct("hhqqi4x")  # type, whence, start, length, pid

    def mark(folder: Path, number: int) -> int:
        """Returns the descriptor that holds it."""
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, _FLOCK.pack(fcntl.F_RDLCK, 0, number, 1, 0))
        except OSError:
            os.close(descriptor)
            raise
        return descriptor

    def is_marked(folder: Path, number: int) -> bool:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            found = fcntl.fcntl(descriptor, fcntl.F_OFD_GETLK, _FLOCK.pack(fcntl.F_WRLCK, 0, number, 1, 0))
        finally:
            os.close(descriptor)
        return bool(_FLOCK.unpack(found)[0] != fcntl.F_UNLCK)

else:

    def mark(folder: Path, number: int) -> int:
        raise OSError("only Linux has marks")

    def is_marked(folder: Path, number: int) -> bool:
        raise OSError("only Linux has marks")


class ByteLock:
    """Takes or frees some bytes of a file, for its open file description. Without one it does nothing."""

    def __init__(self, descriptor: int | None, start: int, length: int, kind: str) -> None:
        self._descriptor = descriptor
        if sys.platform == "linux":
            self._request = _FLOCK.pack(getattr(fcntl, kind), 0, start, length, 0)

    def apply(self) -> bool:
        """False if another's lock is in the way."""
        if sys.platform == "linux" and self._descriptor is not None:
            try:
                fcntl.fcntl(self._descriptor, fcntl.F_OFD_SETLK, self._request)
            except (BlockingIOError, PermissionError):
                return False
        return True


def sync(path: Path) -> None:
    """Puts a file, or a folder's list of names, on disk. Windows has no call for the latter."""
    if WINDOWS and path.is_dir():
        return
    descriptor = os.open(path, os.O_RDWR if WINDOWS else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
