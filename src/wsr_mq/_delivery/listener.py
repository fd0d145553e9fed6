"""A message-driven handler: its options, its instances, and its deliveries under way."""

from __future__ import annotations

import contextlib
import inspect
import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal, Protocol

import attrs

from wsr_mq._delivery.context import Context
from wsr_mq._delivery.cycle import Consumer, Job
from wsr_mq._delivery.delivery import Delivery
from wsr_mq._ledger.claim import Claimed, ClaimRequest
from wsr_mq._model.clock import Duration, micros
from wsr_mq._model.errors import ConfigurationError
from wsr_mq._model.log import log
from wsr_mq._model.message import Message
from wsr_mq._model.queue import check_choice, check_count
from wsr_mq._model.selector import Selector
from wsr_mq._model.text import quoted
from wsr_mq._threads import Pool

if TYPE_CHECKING:
    from wsr_mq._delivery.runtime import Runtime

MOST_CONCURRENT = 10_000
MOST_ABANDONED = 32  # threads of one listener
_SETTLERS = 4  # threads, at most, for whatever may block in an async listener's deliveries
_INSTANCE_LINGER = 60  # seconds that an idle thread stays, if it has an instance of a handler class

OnApplicationError = Literal["reject", "rollback", "commit", "reply"]
Call = Callable[[Message, Context], object]


class Bean(Protocol):
    def on_message(self, message: Message, context: Context, /) -> object: ...


Handler = Call | type[Bean] | Bean


def check_handler(handler: Any) -> None:
    if not hasattr(handler, "on_message") and not _takes_two(handler):
        raise ConfigurationError(
            f"the handler is {quoted(handler)}: give a function of (message, context), "
            "or a class with on_message(message, context)"
        )


def _takes_two(function: Any) -> bool:
    if isinstance(function, type) or inspect.isgeneratorfunction(function):
        return False
    try:
        with contextlib.suppress(ValueError):  # a built-in may have no signature
            inspect.signature(function, follow_wrapped=False).bind(None, None)
    except TypeError:
        return False
    return True


def is_async(handler: Any) -> bool:
    """A plain function that returns an awaitable is not. It has a thread until it has returned that."""
    function = getattr(handler, "on_message", handler)
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def instantiate(handler: Any) -> Call:
    target = handler() if isinstance(handler, type) else handler
    call: Call = getattr(target, "on_message", target)
    return call


def _time_limit(value: Duration | None) -> int | None:
    if value is None:
        return None
    limit = micros(value, "time_limit")
    if limit == 0:
        raise ConfigurationError("time_limit is 0: give a positive duration, or None for no limit")
    return limit


@attrs.frozen
class ListenerOptions:
    queue: str
    handler: Any
    selector: Selector | None
    concurrency: int
    on_application_error: OnApplicationError
    time_limit: int | None = attrs.field(default=None, converter=_time_limit)

    def __attrs_post_init__(self) -> None:
        if check_count(self.concurrency, "concurrency") > MOST_CONCURRENT:
            raise ConfigurationError(
                f"concurrency is {self.concurrency:,}: give at most {MOST_CONCURRENT:,}, or add processes"
            )
        check_choice(self.on_application_error, "on_application_error", OnApplicationError)
        check_handler(self.handler)


class Listener(Consumer):
    """An instance of a plain handler class stays on the thread that made it, as it may hold a connection
    that is bound to that thread. So such a listener has threads of its own. All others share the manager's.
    """

    def __init__(self, runtime: Runtime, options: ListenerOptions, number: int) -> None:
        self.is_async = is_async(options.handler)
        self.is_class = isinstance(options.handler, type)
        super().__init__(runtime.workers)
        if self.is_async:
            self.pool = Pool("settler", runtime.on_pool_failure, limit=_SETTLERS)
        elif self.is_class:
            self.pool = Pool(
                "worker", runtime.on_pool_failure, limit=options.concurrency, linger=_INSTANCE_LINGER
            )
            self.joining_pool = self.pool
        self.runtime = runtime
        self.options = options
        self.number = number  # among its manager's listeners
        self.queue = options.queue
        self.selector = options.selector
        self.concurrency = options.concurrency
        self.shares_cycles = options.selector is None
        self.running: dict[Delivery, None] = {}  # those whose handlers have begun and not ended, oldest first
        self.abandoned: set[Delivery] = set()  # those that have been settled, and whose handlers still run
        self.call = None if self.is_class else self.instantiate()
        self._async_instances: list[Call] = []
        self._per_thread = threading.local()

    def request(self, slots: int) -> ClaimRequest:
        ledger = self.runtime.ledger
        holder = f"{ledger.identity.token()}.{self.number}."
        return ClaimRequest(self.queue, slots, holder, self.selector, gate=ledger.gate)

    def make_jobs(self, request: ClaimRequest, claimed: Claimed) -> Sequence[Job]:
        return [Delivery(self, claimed.queue, row) for row in claimed.rows]

    def start_tasks(self, jobs: Sequence[Job]) -> Sequence[Job]:
        """Reading a long body and making an instance may block, so those begin on a thread."""
        if not self.is_async:
            return jobs
        tasks, others = [], []
        for job in jobs:
            assert isinstance(job, Delivery)
            if job.row.parts or not job.take_idle_instance():
                others.append(job)
            else:
                tasks.append(job)
        if tasks:
            self.runtime.loop.start(tasks)
        return others

    def instantiate(self) -> Call:
        return instantiate(self.options.handler)

    def idle_instances(self) -> list[Call]:
        """Those that a delivery on this thread may use."""
        if self.is_async:
            return self._async_instances
        instances: list[Call] = self._per_thread.__dict__.setdefault("instances", [])
        return instances

    @property
    def stalled(self) -> bool:
        # All of an async listener's tasks may be cancelled together, and need a moment to end.
        return len(self.abandoned) >= MOST_ABANDONED + (self.concurrency if self.is_async else 0)

    def is_held_up(self) -> bool:
        return bool(self.abandoned) and self.stalled

    def note_abandoned(self, delivery: Delivery) -> None:
        was_stalled = self.stalled
        self.abandoned.add(delivery)
        if self.stalled and not was_stalled:
            advice = "it takes no more messages until a handler ends: give their calls a timeout, or restart"
            keys = {
                "manager": self.runtime.ledger.name,
                "queue": self.queue,
                "abandoned": len(self.abandoned),
            }
            log("error", "listener.stalled", {**keys, "advice": advice})

    def note_ended(self, delivery: Delivery) -> None:
        """An abandoned handler has returned after all."""
        self.abandoned.discard(delivery)
        if len(self.abandoned) >= MOST_ABANDONED - 1:
            self.runtime.dispatcher.recheck()
