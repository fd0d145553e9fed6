"""The queues' statistics, read from the stores once at each collection."""

from __future__ import annotations

import contextlib
import threading
import time
import weakref
from collections.abc import Callable
from functools import partial

from opentelemetry import metrics

from wsr_mq._inspection import Local
from wsr_mq._manager import QueueManager
from wsr_mq._model.errors import Guard, InvalidDestinationError, JMSException
from wsr_mq._model.events import QueueStats
from wsr_mq._model.gauges import GAUGES, readings

_PATIENCE = 2.0  # seconds that a collection waits for the stores; after 10 the SDK drops all of it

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
        self._readings: list[tuple[QueueStats, dict[str, float]]] = []  # of the present collection
        for field, (unit, description) in GAUGES.items():
            callback = partial(_observe, self._provider, field)
            meter.create_observable_gauge(f"wsr_mq.queue.{field}", [callback], unit, description)
        _gauged[id(manager)] = self

    def reports_to(self, provider: metrics.MeterProvider | None) -> bool:
        default = metrics.get_meter_provider()
        return (self._provider or default) is (provider or default)

    def start(self) -> threading.Thread | None:
        """A store that hangs holds up one thread, and is not asked again until it answers."""
        self._readings = []
        if self._thread and self._thread.is_alive():
            return None
        thread = threading.Thread(target=self._read, args=(self._readings,), name="wsr_mq gauge", daemon=True)
        try:
            thread.start()
        except RuntimeError:  # as in the SDK's last collection on Python 3.12, at exit
            return None
        self._thread = thread
        return thread

    def _read(self, found: list[tuple[QueueStats, dict[str, float]]]) -> None:
        with contextlib.suppress(JMSException):  # a store that is down leaves a gap in its series
            queues = []
            for queue in self._manager.queues():
                with contextlib.suppress(InvalidDestinationError):  # deleted meanwhile
                    queues.append(self._manager.stats(queue))
                    with self._guard:
                        self._seen(queues[-1])
            found += [(vitals.stats, readings(vitals)) for vitals in Local(self._manager).vitals_of(queues)]

    def observations(self, field: str) -> list[metrics.Observation]:
        found = []
        for stats, values in self._readings[:]:
            if field in values:
                attributes = {**place_of(self._manager.name, stats.queue), "wsr_mq.queue.kind": stats.kind}
                found.append(metrics.Observation(values[field], attributes))
        return found


def _observe(
    provider: metrics.MeterProvider | None, field: str, options: metrics.CallbackOptions
) -> list[metrics.Observation]:
    """The SDK keeps only the first callback of a gauge, for good, so that one speaks for every manager."""
    managers = [gauges for ref in _gauged.valuerefs() if (gauges := ref()) and gauges.reports_to(provider)]
    if field == next(iter(GAUGES)):  # the SDK calls them in order, so the first one reads for all
        deadline = time.monotonic() + min(_PATIENCE, options.timeout_millis / 4000)
        for thread in [gauges.start() for gauges in managers]:
            if thread:
                thread.join(max(0, deadline - time.monotonic()))
    return [observation for gauges in managers for observation in gauges.observations(field)]
