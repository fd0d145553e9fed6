"""Tells with one look that no name in a folder has changed since its files were checked.

That spares a look at the WAL, after which Linux 6.13 and later would make the next sync a third slower.
"""

from __future__ import annotations

import os
import time

Stamp = tuple[int, int, int]  # device, inode, and the time of its last change

# Two changes within one tick of the file system's clock leave the same time. These seconds are longer.
_FINE_TICK, _COARSE_TICK = 0.05, 2.5


class Folder:
    def __init__(self, path: str) -> None:
        self._path = path
        self.checked: Stamp | None = None  # while the folder has this stamp, the last check holds
        self._seen: tuple[Stamp | None, float] = None, 0.0  # and since when

    def _stamp(self) -> Stamp | None:
        try:
            found = os.stat(self._path)
        except OSError:
            return None
        return found.st_dev, found.st_ino, found.st_ctime_ns

    def is_unchanged(self) -> bool:
        return (checked := self.checked) is not None and checked == self._stamp()

    def settled_stamp(self) -> Stamp | None:
        """The stamp, if any change from now on must give another."""
        stamp, (seen, since), now = self._stamp(), self._seen, time.monotonic()
        if stamp is None or stamp != seen:
            self._seen = stamp, now
            return None
        return stamp if now - since > (_FINE_TICK if stamp[2] % 10**9 else _COARSE_TICK) else None
