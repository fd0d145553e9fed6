"""OpenTelemetry spans and metrics for a manager. Needs the otel extra, and uses only the API package."""

from __future__ import annotations

from wsr_mq._manager import QueueManager, check_managers
from wsr_mq._model.errors import ConfigurationError, needs
from wsr_mq._model.text import quoted

with needs("otel"):
    from opentelemetry import metrics, trace

    from wsr_mq.otel._telemetry import Telemetry

__all__ = ["instrument"]


def instrument(
    manager: QueueManager,
    /,
    *,
    tracer_provider: trace.TracerProvider | None = None,
    meter_provider: metrics.MeterProvider | None = None,
) -> None:
    """Has the manager make spans and metrics until it closes. The providers default to the global ones.

    Calling it again replaces the providers.

    A send's parent is the current span, or else the send of the message being handled. A receive's is the
    current span, or else the send of its only message. A transfer makes no span, nor does a send that is
    refused for its arguments, nor a receive that is empty or raises.

    The gauges read every queue once in a collection. On SQLite, the process's other reads wait meanwhile. A
    queue's counters start at 0 in the first collection after it is declared. Refused sends, the histograms
    and the error types of the application's own exceptions have no series at 0.
    """
    check_managers([manager])
    for name, provider, kind in [
        ("tracer_provider", tracer_provider, trace.TracerProvider),
        ("meter_provider", meter_provider, metrics.MeterProvider),
    ]:
        if provider is not None and not isinstance(provider, kind):
            raise ConfigurationError(f"{name} is {quoted(provider)}: give a {kind.__name__}, or None")
    manager._ledger.check_open()
    manager._ledger.observer = Telemetry(manager, tracer_provider, meter_provider)
