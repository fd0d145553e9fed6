import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from wsr_mq import QueueManager
from wsr_mq.otel import instrument


class Sdk:
    """The real SDK, exporting to memory."""

    def __init__(self, **options):
        self.exporter, self.reader = InMemorySpanExporter(), InMemoryMetricReader()
        self.tracers = TracerProvider(shutdown_on_exit=False, **options)
        self.tracers.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.meters = MeterProvider([self.reader], shutdown_on_exit=False)
        self.tracer = self.tracers.get_tracer("application")

    def instrument(self, *managers):
        for manager in managers:
            instrument(manager, tracer_provider=self.tracers, meter_provider=self.meters)

    def spans(self, name=None):
        return [span for span in self.exporter.get_finished_spans() if name in (None, span.name)]

    def span(self, name):
        [span] = self.spans(name)
        return span

    def ancestry(self, span):
        """The names from the root of its trace down to the span."""
        if span.parent is None:
            return [span.name]
        [parent] = [other for other in self.spans() if other.context.span_id == span.parent.span_id]
        assert parent.context.trace_id == span.context.trace_id
        return [*self.ancestry(parent), span.name]

    def points(self, name):
        data = self.reader.get_metrics_data()
        return [
            point
            for resource in (data.resource_metrics if data else ())
            for scope in resource.scope_metrics
            for metric in scope.metrics
            if metric.name == name
            for point in metric.data.data_points
        ]

    def values(self, name, *labels):
        """A metric's values by "manager/queue", followed by any other labels. Counters at 0 are left out."""
        points = [p for p in self.points(name) if p.value or name.startswith("wsr_mq.queue.")]
        labels = ["wsr_mq.manager", "messaging.destination.name", *labels]
        values = {"/".join(p.attributes[x] for x in labels if x in p.attributes): p.value for p in points}
        assert len(values) == len(points)
        return values


@pytest.fixture
def new_sdk():
    return Sdk


@pytest.fixture
def sdk():
    return Sdk()


@pytest.fixture
def new_store():
    """Telemetry sits above the store. The tests that depend on it ask for `any_store`."""
    return lambda: ":memory:"


@pytest.fixture(params=["sqlite", "postgres"])
def any_store(request):
    return request.getfixturevalue("new_file" if request.param == "sqlite" else "new_schema")()


@pytest.fixture
def main(sdk, clock):
    with QueueManager("main", ":memory:", clock=clock) as manager:
        manager.create_queue("in", max_deliveries=3, backoff=1)
        manager.create_queue("out")
        sdk.instrument(manager)
        yield manager
