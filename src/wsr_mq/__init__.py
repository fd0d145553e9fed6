"""A durable, in-process, JMS-style queue manager.

SQLite files. Give a plain path. A location such as `file:x?mode=memory`, `sqlite:///x` or `host=db
dbname=shop` is refused, unless a file of that name exists. A new store is private to its owner, even in an
existing file that has no tables. The files beside it, and backups, take its mode.

A deleted body is overwritten. A copy can stay in the `-wal` until that is reused, and in the file until the
next checkpoint. Both are gone once the last connection has closed.

A manager checks the database's three files before each read and each write:

- If they are copied while open, it carries on. The copy may be incomplete.
- If the `-wal` or `-shm` is deleted, renamed or replaced, it saves the commits into the file, and carries on.
- If the file or its folder is, it saves them into the original file. Calls raise `store_moved` until that is
  back. On Linux a new manager is refused too, while an older one has the displaced files open.
- A hard link to the file has the same effect. Writes notice one in another folder within 10 ms.

A process that is killed before its next call or poll cannot save a WAL that has parted from its file. Your
own connections keep a displaced WAL open, and writing through them can corrupt the store. So close them:
`send(connection=)` raises `store_moved` until you have. On POSIX systems other than Linux, a process that
copies its own store loses SQLite's locks, so copy from another process.

On Linux, a checkpoint of yours reports that it is busy during one of the library's writes. Those writes wait
for one that has begun. On Windows, a waiting receiver notices another process's send within 0.2 s.

Forks. The child has the listeners and peers. Committing a session of the parent's raises there. A process
that a handler forks has the signal handlers from before `run()`, and ends when it leaves the handler.
"""

import importlib
from typing import TYPE_CHECKING

from wsr_mq._delivery.context import Context
from wsr_mq._delivery.session import Session
from wsr_mq._diagnosis import Diagnosis, Trace, diagnose, trace
from wsr_mq._manager import QueueManager, run_until_idle
from wsr_mq._model.errors import (
    ApplicationError,
    ConfigurationError,
    IllegalStateError,
    InvalidDestinationError,
    InvalidSelectorError,
    JMSException,
    MessageFormatError,
    QueueFullError,
    QueuePausedError,
    StoreError,
    TransactionRolledBackError,
)
from wsr_mq._model.events import Event, QueueStats, ScheduleInfo, WorkerInfo
from wsr_mq._model.message import DeadInfo, ErrorInfo, Message
from wsr_mq._model.queue import Backoff, Rate
from wsr_mq._model.selector import Selector

__all__ = [
    "ApplicationError",
    "Backoff",
    "ConfigurationError",
    "Context",
    "DeadInfo",
    "Diagnosis",
    "ErrorInfo",
    "Event",
    "IllegalStateError",
    "InvalidDestinationError",
    "InvalidSelectorError",
    "JMSException",
    "Message",
    "MessageFormatError",
    "QueueFullError",
    "QueueManager",
    "QueuePausedError",
    "QueueStats",
    "Rate",
    "ScheduleInfo",
    "Selector",
    "Session",
    "StoreError",
    "Trace",
    "TransactionRolledBackError",
    "WorkerInfo",
    "diagnose",
    "run_until_idle",
    "trace",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Lets `wsr_mq.http.serve` work after `import wsr_mq`, and costs nothing until then."""
        if name in ("aio", "console", "django", "hcsc", "http", "otel", "testing"):
            return importlib.import_module(f"wsr_mq.{name}")
        raise AttributeError(f"module 'wsr_mq' has no attribute {name!r}")
