"""Spans, counters and durations, from what the ledger tells its observer."""

from __future__ import annotations

import contextlib
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Any, get_args

from opentelemetry import context, metrics, trace
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from wsr_mq._ledger.change import Facts
from wsr_mq._ledger.ledger import EndProcess
from wsr_mq._ledger.send import Draft
from wsr_mq._manager import QueueManager
from wsr_mq._model import events
from wsr_mq._model.calls import CALL_ID
from wsr_mq._model.codec import TRACE_CONTEXT, trace_context
from wsr_mq._model.errors import Guard, InvalidDestinationError, QueueFullError, QueuePausedError
from wsr_mq._model.log import log
from wsr_mq._model.message import ErrorInfo, Message, Reason, error_info
from wsr_mq._model.text import cut
from wsr_mq.otel._gauges import Gauges, place_of

_Attributes = dict[str, Any]

_W3C = TraceContextTextMapPropagator()
_KINDS = {
    "send": trace.SpanKind.PRODUCER,
    "receive": trace.SpanKind.CLIENT,
    "process": trace.SpanKind.CONSUMER,
}
_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10)  # as conventional
_ROLLED_BACK = ErrorInfo("RolledBack", "the delivery was rolled back without an exception")
_OWN_ERRORS = (_ROLLED_BACK.type, "Rejected", "HandlerTimeout", "ConsumerLost")
_TEXT = 256  # characters of an attribute
_ANNOTATIONS = 64  # on a span; by default the SDK keeps 128 attributes, and drops the first ones


class _Guard(Guard):
    """Keeps an SDK's errors from the message. Only the first is logged, as each message would repeat it."""

    def __init__(self, manager: str) -> None:
        self._manager = manager
        self._logged = False

    def caught(self, error: BaseException) -> None:
        if not self._logged:
            self._logged = True
            log("warning", "otel.failed", {"manager": self._manager}, error_info(error))


class Telemetry:
    """The ledger's observer."""

    def __init__(
        self,
        manager: QueueManager,
        tracers: trace.TracerProvider | None,
        meters: metrics.MeterProvider | None,
    ) -> None:
        self._manager = manager.name
        self._guard = _Guard(manager.name)
        self._tracer = trace.get_tracer("wsr_mq", tracer_provider=tracers)
        meter = metrics.get_meter("wsr_mq", meter_provider=meters)
        counter = meter.create_counter
        self._sent = counter("messaging.client.sent.messages", "{message}", "Messages sent or refused")
        self._consumed = counter("messaging.client.consumed.messages", "{message}", "Messages delivered")
        self._deaths = counter("wsr_mq.deaths", "{message}", "Messages moved to a dead queue or discarded")
        self._failures = {
            events.DELIVERY_FAILED: counter("wsr_mq.delivery.failures", "{failure}", "Failed deliveries"),
            events.TRANSFER_FAILED: counter("wsr_mq.transfer.failures", "{failure}", "Failed transfers"),
        }
        self._all_failures = counter("wsr_mq.failures", "{failure}", "Failed deliveries and transfers")
        self._duration = meter.create_histogram(
            "messaging.process.duration",
            "s",
            "The time of a handler and its commit",
            explicit_bucket_boundaries_advisory=_SECONDS,
        )
        self._operations = meter.create_histogram(
            "messaging.client.operation.duration",
            "s",
            "The time of a send or a receive",
            explicit_bucket_boundaries_advisory=_SECONDS,
        )
        self._known: set[str] = set()  # the destinations that have been seen to exist
        self._zeroed: set[tuple[str, str]] = set()  # (queue, kind)
        # They report for as long as this holds them.
        self._gauges = Gauges(manager, meter, meters, self._guard, self._start_at_zero)
        # The deliveries under way, by (thread, message id): each one's span, and the failures noted of it.
        self._deliveries: dict[tuple[int, str], tuple[trace.Span, list[ErrorInfo]]] = {}

    def _start_at_zero(self, stats: events.QueueStats) -> None:
        """Prometheus sees a series grow only from an earlier sample of it. Each collection calls this."""
        if (key := (stats.queue, stats.kind)) in self._zeroed:
            return
        self._zeroed.add(key)
        self._known.add(stats.queue)
        place = place_of(self._manager, stats.queue)
        self._all_failures.add(0, place)
        self._sent.add(0, self._labels("send", stats.queue))
        for reason in get_args(Reason):
            for outcome in ("dead", "discarded"):
                self._deaths.add(0, {**place, "wsr_mq.reason": reason, "wsr_mq.outcome": outcome})
        if stats.kind == "transfer":
            self._failures[events.TRANSFER_FAILED].add(0, place)
            return
        for operation in ("receive", "process"):
            self._consumed.add(0, self._labels(operation, stats.queue))
        for name in _OWN_ERRORS:
            self._failures[events.DELIVERY_FAILED].add(0, {**place, "error.type": name})

    def send(self, draft: Draft, store: Callable[..., str], /, *args: Any, **kwargs: Any) -> str:
        id = self.stage(draft, partial(store, *args, **kwargs))
        if id == draft.row.id:  # or else its dedup_key was known
            self.sent([draft])
        return id

    def stage(self, draft: Draft, add: Callable[[], str]) -> str:
        header, labels = draft.header, self._labels("send", draft.row.queue)
        ids = _ids(draft.row.id, header.get("correlation_id"), header.get("properties", {}))
        cause = _span_of(header.get(TRACE_CONTEXT))  # of the message that is being handled
        span = self._start_span(labels, ids, parent=_current() or cause, related=[cause])
        with self._made_current(span):
            with self._guard:
                fields: dict[str, str] = {}
                _W3C.inject(fields)
                if carried := trace_context(fields):
                    draft.carry(carried)
            began = time.perf_counter()
            try:
                id = add()
            except Exception as error:
                with self._guard:
                    seconds = time.perf_counter() - began
                    info = error_info(error)
                    _mark(span, info)
                    refused = {**labels, "error.type": info.type}
                    if not self._exists(draft.row.queue, error):
                        del refused["messaging.destination.name"]
                    self._sent.add(1, refused)
                    self._operations.record(seconds, refused)
                raise
            self._known.add(draft.row.queue)
            with self._guard:
                self._operations.record(time.perf_counter() - began, labels)
            if id != draft.row.id:
                with self._guard:
                    span.set_attributes({"messaging.message.id": id, "wsr_mq.duplicate": True})
            return id

    def _exists(self, destination: str, refusal: Exception) -> bool:
        """The SDK keeps a series for good, and a peer's `reply_to` can be any name. So unknown ones share."""
        if isinstance(refusal, InvalidDestinationError) and refusal.error_code == "unknown_queue":
            return False
        return destination in self._known or isinstance(refusal, QueueFullError | QueuePausedError)

    def sent(self, drafts: Sequence[Draft]) -> None:
        with self._guard:
            for queue, count in Counter(draft.row.queue for draft in drafts).items():
                self._sent.add(count, self._labels("send", queue))

    def received(self, messages: Sequence[Message], began: int) -> None:
        """The span begins in hindsight, when its links are known. So polling an empty queue makes none."""
        if not messages:
            return
        labels = self._labels("receive", messages[0].queue)
        senders = [_span_of(message._trace_context) for message in messages]
        if len(messages) == 1:
            details, parent = _details(messages[0]), _current() or senders[0]
        else:
            details, parent = {"messaging.batch.message_count": len(messages)}, _current()
        span = self._start_span(labels, details, parent=parent, senders=senders, began=began)
        with self._made_current(span), self._guard:
            self._consumed.add(len(messages), labels)
            self._operations.record(max(0, time.time_ns() - began) / 1e9, labels)

    def process(self, message: Message) -> EndProcess:
        """The span stays current for good, as the context variables are this delivery's alone."""
        labels, key = self._labels("process", message.queue), (threading.get_ident(), message.id)
        sender, current = _span_of(message._trace_context), _current()
        span = self._start_span(
            labels, _details(message), parent=sender or current, senders=[sender], related=[current]
        )
        context.attach(trace.set_span_in_context(span))
        noted: list[ErrorInfo] = []
        self._deliveries[key] = span, noted
        began = time.perf_counter()

        def end(facts: Facts, error: BaseException | None) -> None:
            seconds = time.perf_counter() - began
            if key in self._deliveries and self._deliveries[key][1] is noted:  # and not its retry's
                self._deliveries.pop(key, None)
            with self._guard:
                for name, value in islice(events.flattened(facts).items(), _ANNOTATIONS):
                    if isinstance(value, str | int | float):
                        span.set_attribute(_plain(f"wsr_mq.annotation.{name}"), _plain(value))
                outcome = {}
                failure = next(iter(noted), None) if error is None else error_info(error)
                if failure:
                    _mark(span, failure)
                    outcome["error.type"] = failure.type
                self._consumed.add(1, labels)
                self._duration.record(seconds, {**labels, **outcome})
            with self._guard:
                span.end()

        return end

    def note(self, event: str, keys: Facts, error: ErrorInfo | None) -> None:
        key = keys.get("thread_id", 0), keys.get("message_id", "")
        span, noted = self._deliveries.get(key, (trace.INVALID_SPAN, []))
        with self._guard:
            place = place_of(self._manager, keys["queue"])
            if event in self._failures:
                noted.append(error := error or _ROLLED_BACK)
                self._failures[event].add(1, {**place, "error.type": _plain(error.type)})
                self._all_failures.add(1, place)
            elif event in (events.DEAD, events.DISCARDED):
                why = {"wsr_mq.reason": keys["reason"]}
                self._deaths.add(1, {**place, **why, "wsr_mq.outcome": event.removeprefix("message.")})
                span.add_event(event, why)

    def _labels(self, operation: str, queue: str) -> _Attributes:
        """What an operation's span and metrics share."""
        return {
            "messaging.system.name": "wsr_mq",
            "messaging.system": "wsr_mq",  # its deprecated name, which older backends look for
            "messaging.operation.name": operation,
            "messaging.operation.type": operation,
            **place_of(self._manager, queue),
        }

    def _start_span(
        self,
        labels: _Attributes,
        details: _Attributes,
        *,
        parent: trace.SpanContext | None,
        senders: Sequence[trace.SpanContext | None] = (),
        related: Sequence[trace.SpanContext | None] = (),
        began: int | None = None,
    ) -> trace.Span:
        """It links to all `senders`, and to those `related` in other traces."""
        # If the SDK cannot start the span, its parent stands in, and the trace goes on.
        span: trace.Span = trace.NonRecordingSpan(parent or trace.INVALID_SPAN_CONTEXT)
        operation = labels["messaging.operation.name"]
        others = [other for other in related if other and parent and other.trace_id != parent.trace_id]
        with self._guard:
            return self._tracer.start_span(
                f"{operation} {labels['messaging.destination.name']}",
                None if parent is _current() else trace.set_span_in_context(span),
                _KINDS[operation],
                {**labels, **details},
                [trace.Link(other) for other in (*senders, *others) if other],
                began,
            )
        return span

    @contextlib.contextmanager
    def _made_current(self, span: trace.Span) -> Iterator[trace.Span]:
        token = context.attach(trace.set_span_in_context(span))
        try:
            yield span
        finally:
            context.detach(token)
            with self._guard:
                span.end()


def _current(within: context.Context | None = None) -> trace.SpanContext | None:
    found = trace.get_current_span(within).get_span_context()
    return found if found.is_valid else None


def _span_of(fields: dict[str, str] | None) -> trace.SpanContext | None:
    return _current(_W3C.extract(fields, context.Context())) if fields else None


def _plain(value: Any) -> Any:
    """An exporter fails a whole batch for one lone surrogate or one integer beyond 64 bits."""
    if isinstance(value, int) and value.bit_length() > 63:
        value = str(value)
    return cut(value, _TEXT) if isinstance(value, str) else value


def _ids(id: str, correlation_id: str | None, properties: Mapping[str, Any]) -> _Attributes:
    ids = {
        "messaging.message.id": id,
        "messaging.message.conversation_id": correlation_id,
        "wsr_mq.client_correlation_id": properties.get(CALL_ID),
    }
    return {name: _plain(value) for name, value in ids.items() if value is not None}


def _details(message: Message) -> _Attributes:
    ids = _ids(message.id, message.correlation_id, message.properties)
    return {**ids, "wsr_mq.delivery_count": message.delivery_count}


def _mark(span: trace.Span, error: ErrorInfo) -> None:
    """Unlike `record_exception`, this shows just what the log does, cut to the same size."""
    span.set_status(trace.Status(trace.StatusCode.ERROR, error.text))
    span.set_attribute("error.type", error.type)
    if error.traceback:
        fields = {"type": error.type, "message": error.text, "stacktrace": error.traceback}
        span.add_event("exception", {f"exception.{name}": text for name, text in fields.items()})
