"""The queues' statistics, read from the stores once at each collection."""

from __future__ import annotations

import contextlib
import threading
import time
import weakref
from collections.abc import Callable
from functools import partial

from opentelemetry import metrics

from wsr_mq._manager import QueueManager
from wsr_mq._model.errors import Guard, InvalidDestinationError, JMSException
from wsr_mq._model.events import QueueStats

_PATIENCE = 2.0  # seconds that a collection waits for the stores; after 10 the SDK drops all of it

# Most are fields of QueueStats. The SDK calls them in this order, so the first one reads for all.
_GAUGES = {
    "depth": ("{message}", "Messages on the queue, in any state"),
    "ready": ("{message}", "Messages that are due and not held, those behind their group too"),
    "in_flight": ("{message}", "Messages that a handler, a session or a transfer holds"),
    "oldest_age": ("s", "The time since its oldest message was sent"),
    "oldest_ready_age": ("s", "The longest that a message has been free to go out"),
    "rate": ("{message}/s", "The queue's limit on claims, if it has one"),
    "max_in_flight": ("{message}", "The queue's limit on held messages, if it has one"),
    "limited": ("1", "1 while a limit or a deferral holds ready messages back, and otherwise 0"),
}

_gauged: weakref.WeakValueDictionary[int, Gauges] = weakref.WeakValueDictionary()  # by the manager's id


def place_of(manager: str, queue: str) -> dict[str, str]:
    return {"wsr_mq.manager": manager, "messaging.destination.name": queue}


class Gauges:
    """One manager's part in the gauges of a provider. `seen` is given each queue's statistics too."""

    def __init__(
        self,
        manager: QueueManager,
        meter: metrics.Meter,
        provider: metrics.MeterProvider | None,
        guard: Guard,
        seen: Callable[[QueueStats], None],
    ) -> None:
        self._manager = manager
        # The global provider may be set later, so it is looked up at each collection.
        self._provider = None if provider is metrics.get_meter_provider() else provider
        self._guard = guard
        self._seen = seen
        self._thread: threading.Thread | None = None
        self._stats: list[QueueStats] = []  # of the present collection
        for field, (unit, description) in _GAUGES.items():
            callback = partial(_observe, self._provider, field)
            meter.create_observable_gauge(f"wsr_mq.queue.{field}", [callback], unit, description)
        _gauged[id(manager)] = self

    def reports_to(self, provider: metrics.MeterProvider | None) -> bool:
        default = metrics.get_meter_provider()
        return (self._provider or default) is (provider or default)

    def start(self) -> threading.Thread | None:
        """A store that hangs holds up one thread, and is not asked again until it answers."""
        self._stats = []
        if self._thread and self._thread.is_alive():
            return None
        thread = threading.Thread(target=self._read, args=(self._stats,), name="wsr_mq gauge", daemon=True)
        try:
            thread.start()
        except RuntimeError:  # as in the SDK's last collection on Python 3.12, at exit
            return None
        self._thread = thread
        return thread

    def _read(self, found: list[QueueStats]) -> None:
        with contextlib.suppress(JMSException):  # a store that is down leaves a gap in its series
            for queue in self._manager.queues():
                with contextlib.suppress(InvalidDestinationError):  # deleted meanwhile
                    found.append(stats := self._manager.stats(queue))
                    with self._guard:
                        self._seen(stats)

    def observations(self, field: str) -> list[metrics.Observation]:
        found = []
        for stats in self._stats[:]:
            value = _value(stats, field)
            if value is not None:
                attributes = {**place_of(self._manager.name, stats.queue), "wsr_mq.queue.kind": stats.kind}
                found.append(metrics.Observation(value, attributes))
        return found


def _value(stats: QueueStats, field: str) -> float | None:
    """None for a limit that the queue does not have, as 0 would say that nothing may go."""
    if field == "rate":
        return stats.rate.count / stats.rate.per if stats.rate else None
    if field == "max_in_flight":
        return stats.max_in_flight
    if field == "limited":
        return 1 if stats.limited_by else 0
    return getattr(stats, field) or (0.0 if _GAUGES[field][0] == "s" else 0)


def _observe(
    provider: metrics.MeterProvider | None, field: str, options: metrics.CallbackOptions
) -> list[metrics.Observation]:
    """The SDK keeps only the first callback of a gauge, for good, so that one speaks for every manager."""
    managers = [gauges for ref in _gauged.valuerefs() if (gauges := ref()) and gauges.reports_to(provider)]
    if field == next(iter(_GAUGES)):
        deadline = time.monotonic() + min(_PATIENCE, options.timeout_millis / 4000)
        for thread in [gauges.start() for gauges in managers]:
            if thread:
                thread.join(max(0, deadline - time.monotonic()))
    return [observation for gauges in managers for observation in gauges.observations(field)]
