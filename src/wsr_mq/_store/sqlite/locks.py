"""The processes that share one SQLite file: whose turn it is to write, who is alive, and waking them.

They meet in a folder beside the file. It holds no data, and the kernel drops a process's locks when it
dies, so telling a dead owner from a slow one needs no clock.

    turn         locked around each write; its content changes whenever a watcher joins
    NAME.alive   locked for as long as the owner or watcher NAME lives
    NAME.wake    a FIFO that the watcher NAME reads queue names from
"""

from __future__ import annotations

import contextlib
import fcntl
import mmap
import os
import select
import threading
import time
from collections.abc import Callable, Collection
from pathlib import Path

from wsr_mq._store.contract import LOCK_WAIT

_NOBODY = bytes(16)


class ProcessLocks:
    def __init__(self, database: str) -> None:
        self._database = database
        self._folder = Path(f"{database}-wsr_mq")
        self._reset()

    def _reset(self) -> None:
        self._turn = -1
        self._alive: dict[str, int] = {}
        self._watcher: tuple[str, int, threading.Thread] | None = None
        self._roster: mmap.mmap | None = None  # the content of `turn`
        self._known = _NOBODY
        self._fifos: list[int] = []
        self._signalling = threading.Lock()

    def _open(self, name: str) -> int:
        path = self._folder / name
        self._folder.mkdir(exist_ok=True)
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NONBLOCK)
        # Whoever may write the database must be able to meet here, as with SQLite's own side files.
        like = os.stat(self._database)
        mode = like.st_mode & 0o666
        for made, bits in ((self._folder, mode | (mode & 0o444) >> 2), (path, mode)):
            with contextlib.suppress(PermissionError):
                os.chmod(made, bits)
                os.chown(made, like.st_uid if os.geteuid() == 0 else -1, like.st_gid)
        return descriptor

    def _open_turn(self) -> None:
        # A map keeps a copy of its descriptor, which must not share the lock.
        with open(self._open("turn"), "r+b") as file:
            if not os.fstat(file.fileno()).st_size:
                file.truncate(len(_NOBODY))
            self._roster = mmap.mmap(file.fileno(), len(_NOBODY))
        self._turn = self._open("turn")

    def take_turn(self) -> None:
        """Before SQLite 3.51.3, a checkpoint beside another connection's write can corrupt a WAL database."""
        if self._turn < 0:
            self._open_turn()
        turn, deadline = self._turn, None
        while True:
            try:
                return fcntl.flock(turn, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                deadline = deadline or time.monotonic() + LOCK_WAIT
                if time.monotonic() > deadline:
                    raise TimeoutError("database is locked") from None
                time.sleep(0.0005)

    def end_turn(self) -> None:
        if self._turn >= 0:
            fcntl.flock(self._turn, fcntl.LOCK_UN)

    def attends(self, name: str) -> bool:
        return name in self._alive

    def attend(self, name: str) -> None:
        """Call it during a turn, so that nobody clears the new file away before it is locked."""
        if name in self._alive:
            return
        for path in self._folder.glob("*.alive"):
            if not self.is_alive(path.stem):
                self._clear(path.stem)
        descriptor = self._open(f"{name}.alive")
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        self._alive[name] = descriptor

    def is_alive(self, name: str) -> bool:
        try:
            with open(self._folder / f"{name}.alive", "rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            pass
        return False

    def anyone_alive(self) -> bool:
        """Whether anyone else, of any release, owns messages in this store or watches it."""
        names = (path.stem for path in self._folder.glob("*.alive"))
        return any(self.is_alive(name) for name in names if not self.attends(name))

    def _clear(self, name: str) -> None:
        for ending in ("wake", "alive"):
            with contextlib.suppress(FileNotFoundError, PermissionError):
                (self._folder / f"{name}.{ending}").unlink()

    @property
    def watching(self) -> bool:
        return self._watcher is not None

    def watch(self, callback: Callable[[str], None]) -> None:
        """Call it during a turn."""
        if self._watcher:
            return None
        name = os.urandom(8).hex()
        self.attend(name)
        os.mkfifo(self._folder / f"{name}.wake")
        fifo = self._open(f"{name}.wake")
        thread = threading.Thread(
            target=self._listen, args=(fifo, callback), name="wsr_mq watch", daemon=True
        )
        self._watcher = name, fifo, thread
        try:
            thread.start()
        except RuntimeError:  # out of threads: the poll serves until the next call
            self._watcher = None
            return os.close(fifo)
        os.pwrite(self._turn, name.encode(), 0)
        return None

    def _listen(self, fifo: int, callback: Callable[[str], None]) -> None:
        poll = select.poll()
        poll.register(fifo, select.POLLIN)
        while self._watcher and poll.poll():
            for queue in set(os.read(fifo, 65536).decode(errors="replace").split("\0")) - {""}:
                callback(queue)

    def signal(self, queues: Collection[str]) -> None:
        roster = self._known if (mapped := self._roster) is None else mapped[:]
        if roster == self._known and not self._fifos:
            return
        # The commit stands whatever happens here, and the slow poll would find it.
        with self._signalling, contextlib.suppress(OSError):
            if roster != self._known:
                self._meet_watchers()
                self._known = roster
            for fifo in self._fifos:
                _hint(fifo, "\0".join([*queues, ""]).encode())

    def _meet_watchers(self) -> None:
        while self._fifos:
            os.close(self._fifos.pop())
        for path in self._folder.glob("*.wake"):
            if not self.attends(path.stem):
                # Opened for reading too, so that a write never raises SIGPIPE.
                with contextlib.suppress(FileNotFoundError):
                    self._fifos.append(os.open(path, os.O_RDWR | os.O_NONBLOCK))

    def forget(self) -> None:
        """Closes without unlocking: after a fork the locks are shared with the parent, who keeps them."""
        # The map is dropped rather than closed, as a thread that has just committed may be reading it.
        own = [self._turn, self._watcher[1] if self._watcher else -1]
        for descriptor in [*own, *self._alive.values(), *self._fifos]:
            if descriptor >= 0:
                os.close(descriptor)
        self._reset()

    def close(self) -> None:
        if self._watcher:
            (_, fifo, thread), self._watcher = self._watcher, None
            _hint(fifo, b"\0")
            thread.join()
            os.close(fifo)
        for name in self._alive:
            self._clear(name)
        with self._signalling:
            self.forget()


def _hint(fifo: int, data: bytes) -> None:
    with contextlib.suppress(BlockingIOError):  # full: its reader is dead, or has enough to wake it
        os.write(fifo, data)
