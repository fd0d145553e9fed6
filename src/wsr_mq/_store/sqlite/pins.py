"""On Linux, read locks on a store's files that outlast the application's own use of those files.

SQLite's POSIX locks all vanish when the process closes any descriptor of the file, as a copy does. Other
processes then take the store for unused, and delete its WAL or wipe its index. These locks belong to one
open file description instead, and so they stay.
"""

from __future__ import annotations

import os
import struct
import sys
import threading

from wsr_mq._model.forks import Stage, on_fork

# Start and length of the bytes that SQLite locks for as long as it has the file open.
DATABASE_IN_USE = (0x40000002, 510)
INDEX_IN_USE = (128, 1)

# Far beyond SQLite's bytes, a pin also locks one that stands for the inode of the file's partner.
_PARTNERS = 2**61
_FLOCK = struct.Struct("hhqqi4x")

# Closing a descriptor would drop the locks of the application's own connections. So one that is no longer
# needed stays spare, for the next pin, until nobody has a lock on its file.
_spare: list[int] = []
_pins: dict[Pin, int] = {}
_guard = threading.RLock()  # held across a fork, so that a child inherits no unlisted descriptor


class Pin:
    """Holds nothing where the platform or the file system has no such locks."""

    def __init__(self, path: str, in_use: tuple[int, int], partner: int) -> None:
        self._mark = _PARTNERS + 1 + partner % _PARTNERS
        if sys.platform != "linux":
            return
        with _guard:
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
        with _guard:
            if self.held:
                descriptor = _pins.pop(self)
                _lock(descriptor, "F_UNLCK", 0, 0)
                _spare.append(descriptor)


def close_spares() -> None:
    with _guard:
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
    _guard.acquire()


def _after_fork_in_parent() -> None:
    _guard.release()


def _leave_to_parent() -> None:
    """Closes without unlocking. A new child has no POSIX locks to lose."""
    global _guard
    for descriptor in [*_take_spares(), *_pins.values()]:
        os.close(descriptor)
    _pins.clear()
    _guard = threading.RLock()


if sys.platform == "linux":
    import fcntl

    on_fork(Stage.FILES, before=_before_fork, in_parent=_after_fork_in_parent, in_child=_leave_to_parent)
