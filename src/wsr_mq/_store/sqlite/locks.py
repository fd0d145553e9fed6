"""The processes that share one SQLite file: who may write, who is alive, and waking them.

They meet in a folder beside the file. It holds no data, and the kernel drops a process's locks when it
dies, so telling a dead owner from a slow one needs no clock.

    turn         the write lock, held around each write; its content changes whenever a watcher joins
    NAME.alive   locked for as long as the owner or watcher NAME lives
    NAME.wake    a FIFO that the watcher NAME reads queue names from; on Windows the slow poll serves

Each process makes its files again if they are deleted. Meanwhile a mark on the database's own folder shows
that it lives. Where there are no marks, those who see the deletion allow it `_GRACE`. Windows lets nobody
delete an open file.
"""

from __future__ import annotations

import contextlib
import hashlib
import mmap
import os
import select
import threading
import time
import weakref
from collections.abc import Callable, Collection
from pathlib import Path

from wsr_mq._model.errors import StoreError
from wsr_mq._store.contract import LOCK_WAIT
from wsr_mq._store.sqlite import platform

_NOBODY = bytes(16)
_CHECK = 1.0  # seconds between looks for deleted files
_TRUST = 0.01  # seconds for which the file `turn` is taken to be still in its place
_GRACE = 5.0  # seconds


class ProcessLocks:
    def __init__(self, database: str) -> None:
        self._reset()
        self._database = Path(database)
        self._folder = Path(f"{database}-wsr_mq")
        self._write_lock_path = str(self._folder / "turn")
        with contextlib.suppress(OSError):  # opening the database will report it
            self._prepare_for_other_user()

    def _reset(self) -> None:
        self._pid = os.getpid()
        self._write_lock = -1
        self._write_lock_file: os.stat_result | None = None
        self._alive: dict[str, int] = {}  # descriptors, by the name of the owner or watcher
        self._marks: list[int] = []
        self._watcher: _Watcher | None = None
        self._roster: mmap.mmap | None = None  # the content of `turn`
        self._known = _NOBODY  # the roster for which `_fifos` were opened
        self._fifos: list[int] = []
        self._signalling = threading.Lock()
        self._restoring = threading.Lock()
        self._check_at = self._grace_until = self._trusted_until = 0.0

    def _prepare_for_other_user(self) -> None:
        """SQLite makes its -wal and -shm files even to read, and the owner must be able to write them."""
        like = self._database.stat()
        beside = [Path(f"{self._database}-wal"), Path(f"{self._database}-shm")]
        missing = [path for path in beside if not path.exists()]
        if not (missing and platform.is_other_user(like) and platform.may_write(self._database.parent)):
            return
        if not platform.may_write(self._database):
            raise StoreError(
                f"this user may not write the store {str(self._database)!r}, and reading it while it is "
                "closed would leave files that lock its owner out: run as its owner, or open a copy",
                error_code="store_failed",
            )
        if like.st_gid != os.getegid():  # SQLite would give them this user's group
            for path in missing:
                path.touch(0o600, exist_ok=False)
                platform.share(path, like)

    def _open(self, name: str, *, fifo: bool = False) -> int:
        like = self._database.stat()
        path = self._folder / name
        if not platform.may_write(self._database):  # what it made here could lock the writers out
            raise PermissionError("this user may only read it")
        for attempts_left in reversed(range(100)):
            try:
                self._folder.mkdir(0o700, exist_ok=True)
                platform.share(self._folder, like)
                if fifo:
                    path.unlink(missing_ok=True)
                    os.mkfifo(path, 0o600)
                descriptor = os.open(path, os.O_RDWR | (os.O_NONBLOCK if fifo else os.O_CREAT), 0o600)
                break
            except (FileNotFoundError, FileExistsError):  # the folder is being deleted right now
                if not attempts_left:
                    raise
        with contextlib.suppress(FileNotFoundError):
            platform.share(path, like)
        return descriptor

    # The write lock

    def _open_write_lock(self) -> None:
        old, self._write_lock = self._write_lock, -1
        self._trusted_until = 0
        if old >= 0:
            os.close(old)
            self._check_at = 0
            self._grace_until = time.monotonic() + _GRACE
        descriptor = self._open("turn")
        self._write_lock_file = os.fstat(descriptor)
        self._write_lock = descriptor
        if not platform.WINDOWS:
            self._roster = None
            # A map keeps a copy of its descriptor, which must not share the lock.
            with open(self._open("turn"), "r+b") as file:
                if not os.fstat(file.fileno()).st_size:
                    file.truncate(len(_NOBODY))
                self._roster = mmap.mmap(file.fileno(), len(_NOBODY))

    def take_write_lock(self, deadline: float) -> None:
        """It keeps the library's own writes, checkpoints and rescues of moved files apart, on any system."""
        while True:
            if self._write_lock < 0:
                self._open_write_lock()
            locked = platform.try_lock(self._write_lock)
            now = time.monotonic()
            if locked and now < self._trusted_until:
                return
            if not _is_at(self._write_lock_path, self._write_lock_file):
                self._open_write_lock()
            elif locked:
                self._trusted_until = now + _TRUST
                self._restore_files()
                return
            if now > deadline:
                raise TimeoutError("database is locked")
            time.sleep(0.0005)

    def release_write_lock(self) -> None:
        if self._write_lock >= 0:
            platform.unlock(self._write_lock)

    # Who is alive

    def is_registered(self, name: str) -> bool:
        return name in self._alive

    def register_owner(self, name: str) -> None:
        """Call it under the write lock, so that nobody clears the new file away before it is locked."""
        if name in self._alive:
            return
        for other in self._names("alive"):
            if not self.is_alive(other):
                self._clear(other)
        with contextlib.suppress(OSError):
            self._marks.append(platform.mark(self._database.parent, self._number(name)))
        self._alive[name] = self._hold(name)

    def _hold(self, name: str) -> int:
        descriptor = self._open(f"{name}.alive")
        deadline = time.monotonic() + LOCK_WAIT
        while not platform.try_lock(descriptor):  # someone is testing it
            if time.monotonic() > deadline:
                os.close(descriptor)
                raise TimeoutError("database is locked")
            time.sleep(0.0005)
        return descriptor

    def _number(self, name: str) -> int:
        """A copy of the store in the same folder has other marks."""
        return int.from_bytes(
            hashlib.sha256(os.fsencode(f"{self._database.name}/{name}")).digest()[:7], "big"
        )

    def _names(self, ending: str) -> list[str]:
        try:
            return [path.stem for path in self._folder.glob(f"*.{ending}")]
        except FileNotFoundError:
            return []

    def _restore_files(self) -> None:
        """Makes this process's deleted files again. What fails is tried at the next check."""
        if time.monotonic() < self._check_at or self._restoring.locked():
            return
        with self._restoring, contextlib.suppress(OSError):
            self._check_at = time.monotonic() + _CHECK
            for name, old in list(self._alive.items()):
                if not _is_at(self._folder / f"{name}.alive", os.fstat(old)):
                    self._grace_until = time.monotonic() + _GRACE
                    self._alive[name] = self._hold(name)
                    os.close(old)

    def is_alive(self, name: str) -> bool:
        self._restore_files()
        missing = False
        try:
            if platform.is_locked(self._folder / f"{name}.alive"):
                return True
        except FileNotFoundError:
            missing = True
        try:
            return platform.is_marked(self._database.parent, self._number(name))
        except OSError:
            opened = self._write_lock >= 0
            if missing and opened and not _is_at(self._write_lock_path, self._write_lock_file):
                self._grace_until = self._grace_until or time.monotonic() + _GRACE
            return missing and time.monotonic() < self._grace_until

    def anyone_alive(self) -> bool:
        """Whether anyone else, of any release, owns messages in this store or watches it."""
        return any(self.is_alive(name) for name in self._names("alive") if not self.is_registered(name))

    def _clear(self, name: str) -> None:
        for ending in ("wake", "alive"):
            with contextlib.suppress(OSError):
                (self._folder / f"{name}.{ending}").unlink()

    # Waking other processes

    @property
    def watching(self) -> bool:
        return platform.WINDOWS or self._watcher is not None

    def watch(self, callback: Callable[[str], None]) -> None:
        """Starts the one thread that hears other processes' hints. Call it under the write lock."""
        if self.watching:
            return
        name = os.urandom(8).hex()
        self.register_owner(name)
        watcher = _Watcher(self, name, callback)
        try:
            watcher.thread.start()
        except RuntimeError:  # out of threads: the poll serves until the next call
            os.close(watcher.fifo)
        else:
            self._watcher = watcher

    def _join_watchers(self, name: str) -> int:
        """Returns a new FIFO, which every sender will find at its next signal."""
        with open(self._open("turn"), "r+b", buffering=0) as roster:
            fifo = self._open(f"{name}.wake", fifo=True)
            try:
                roster.write(os.urandom(len(_NOBODY)))
            except OSError:
                os.close(fifo)
                raise
        return fifo

    def signal(self, queues: Collection[str]) -> None:
        mapped = self._roster
        roster = self._known if mapped is None else mapped[:]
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
        for name in self._names("wake"):
            if not self.is_registered(name):
                # Opened for reading too, so that a write never raises SIGPIPE.
                with contextlib.suppress(FileNotFoundError):
                    self._fifos.append(os.open(self._folder / f"{name}.wake", os.O_RDWR | os.O_NONBLOCK))

    # Leaving

    def forget(self) -> None:
        """Closes without unlocking: after a fork the locks are shared with the parent, who keeps them."""
        # The map is dropped rather than closed, as a thread that has just committed may be reading it.
        own = [self._write_lock, self._watcher.fifo if self._watcher else -1]
        for descriptor in [*own, *self._alive.values(), *self._marks, *self._fifos]:
            if descriptor >= 0:
                os.close(descriptor)
        self._reset()

    def _leave(self) -> None:
        names = list(self._alive)
        self.forget()  # first, as Windows deletes no open file
        for name in names:
            self._clear(name)

    def close(self) -> None:
        watcher, self._watcher = self._watcher, None
        if watcher:
            watcher.stop()
            watcher.thread.join()
        with self._signalling, self._restoring:
            self._leave()

    def __del__(self) -> None:
        """It may run on any thread, amid any lock, so it waits for no thread."""
        if self._pid != os.getpid():
            return self.forget()
        watcher, self._watcher = self._watcher, None
        if watcher:
            watcher.stop()
        return self._leave()


class _Watcher:
    """A thread that reads a FIFO, and closes it at its end. It does not keep a dropped manager alive."""

    def __init__(self, locks: ProcessLocks, name: str, callback: Callable[[str], None]) -> None:
        self._locks = weakref.ref(locks)
        self._name = name
        self._callback = callback
        self._stopping = False
        self._lock = threading.RLock()  # the FIFO is not closed while `stop` writes to it
        self.fifo = locks._join_watchers(name)
        self.thread = threading.Thread(target=self._listen, name="wsr_mq watch", daemon=True)

    def _listen(self) -> None:
        check_at = time.monotonic() + _CHECK
        poll = select.poll()
        poll.register(self.fifo, select.POLLIN)
        try:
            while not self._stopping:
                if poll.poll(_CHECK * 1000):
                    for queue in set(os.read(self.fifo, 65536).decode(errors="replace").split("\0")) - {""}:
                        self._callback(queue)
                if time.monotonic() >= check_at:
                    check_at = time.monotonic() + _CHECK
                    with contextlib.suppress(OSError):
                        self._restore_files()
        finally:
            with self._lock:
                fifo, self.fifo = self.fifo, -1
                os.close(fifo)

    def _restore_files(self) -> None:
        locks = self._locks()
        if self._stopping or locks is None:
            return
        locks._restore_files()
        if not _is_at(locks._folder / f"{self._name}.wake", os.fstat(self.fifo)):
            fifo = locks._join_watchers(self._name)
            os.dup2(fifo, self.fifo, inheritable=False)
            os.close(fifo)

    def stop(self) -> None:
        with self._lock:
            self._stopping = True
            if self.fifo >= 0:
                _hint(self.fifo, b"\0")


def _is_at(path: str | Path, file: os.stat_result | None) -> bool:
    """Whether an open file still has this name."""
    try:
        return platform.WINDOWS or (file is not None and os.path.samestat(os.stat(path), file))
    except FileNotFoundError:
        return False


def _hint(fifo: int, data: bytes) -> None:
    with contextlib.suppress(BlockingIOError):  # full: its reader is dead, or has enough to wake it
        os.write(fifo, data)
