"""A durable, in-process, JMS-style queue manager."""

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
