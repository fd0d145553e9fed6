"""Depth and oldest age, read from the stores at each collection."""

from __future__ import annotations

import contextlib
import threading
import time
import weakref
from collections.abc import Callable
from functools import partial

from opentelemetry import metrics

from wsr_mq._ledger import reports
from wsr_mq._ledger.change import Change
from wsr_mq._ledger.ledger import Ledger
from wsr_mq._model.errors import InvalidDestinationError, JMSException

_PATIENCE = 2.0  # seconds that a gauge waits for the stores; after 10 the SDK drops the whole collection

_gauged: weakref.WeakValueDictionary[int, Gauges] = weakref.WeakValueDictionary()  # by the ledger's id


_Measure = Callable[[Change, str], float]


def place_of(manager: str, queue: str) -> dict[str, str]:
    return {"wsr_mq.manager": manager, "messaging.destination.name": queue}


def _oldest_age(change: Change, queue: str) -> float:
    return reports.stats(change, queue).oldest_age or 0.0


class Gauges:
    """One manager's part in the gauges of a provider."""

    def __init__(self, ledger: Ledger, meter: metrics.Meter, provider: metrics.MeterProvider | None) -> None:
        self.ledger = ledger
        # The global provider may be set later, so it is looked up at each collection.
        self._provider = None if provider is metrics.get_meter_provider() else provider
        self._threads: dict[_Measure, threading.Thread] = {}
        for name, measure, unit, description in [
            ("wsr_mq.queue.depth", reports.depth, "{message}", "Messages on the queue, in any state"),
            ("wsr_mq.queue.oldest_age", _oldest_age, "s", "The time since its oldest message was sent"),
        ]:
            meter.create_observable_gauge(
                name, [partial(_observe, self._provider, measure)], unit, description
            )
        _gauged[id(ledger)] = self

    def reports_to(self, provider: metrics.MeterProvider | None) -> bool:
        default = metrics.get_meter_provider()
        return not self.ledger.closed and (self._provider or default) is (provider or default)

    def start(self, measure: _Measure, found: list[metrics.Observation]) -> threading.Thread | None:
        """A store that hangs holds up one thread, and is not asked again until it answers."""
        if measure in self._threads and self._threads[measure].is_alive():
            return None
        thread = threading.Thread(target=self._read, args=(measure, found), name="wsr_mq gauge", daemon=True)
        self._threads[measure] = thread
        thread.start()
        return thread

    def _read(self, measure: _Measure, found: list[metrics.Observation]) -> None:
        with contextlib.suppress(JMSException):  # a store that is down leaves a gap in its series
            for queue in self.ledger.store.read(lambda tx: tx.queues()):
                with contextlib.suppress(InvalidDestinationError):  # deleted meanwhile
                    value = self.ledger.read(partial(measure, queue=queue.name))  # type: ignore[call-arg]
                    labels = {**place_of(self.ledger.name, queue.name), "wsr_mq.queue.kind": queue.kind}
                    found.append(metrics.Observation(value, labels))


def _observe(
    provider: metrics.MeterProvider | None, measure: _Measure, options: metrics.CallbackOptions
) -> list[metrics.Observation]:
    """The SDK keeps only the first callback of a gauge, for good, so that one speaks for every manager."""
    found: list[metrics.Observation] = []
    deadline = time.monotonic() + min(_PATIENCE, options.timeout_millis / 4000)
    managers = [gauges for ref in _gauged.valuerefs() if (gauges := ref()) and gauges.reports_to(provider)]
    for thread in [gauges.start(measure, found) for gauges in managers]:
        if thread:
            thread.join(max(0, deadline - time.monotonic()))
    return found[:]
