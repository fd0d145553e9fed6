"""The facade. It checks arguments and delegates, and holds no rules, SQL or threads."""

from __future__ import annotations

import functools
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from functools import partial
from types import EllipsisType
from typing import TYPE_CHECKING, Any, Literal, TypeVar, cast

from wsr_mq._delivery import inline, process
from wsr_mq._delivery.listener import Handler, ListenerOptions, OnApplicationError
from wsr_mq._delivery.receive import Receive
from wsr_mq._delivery.receiver import Receiver
from wsr_mq._delivery.runtime import Runtime
from wsr_mq._delivery.session import Session
from wsr_mq._ledger import admin, claim, definitions, reports, retention, schedules, send, topics, workers
from wsr_mq._ledger.accept import accept
from wsr_mq._ledger.change import Change
from wsr_mq._ledger.ledger import Ledger
from wsr_mq._ledger.reports import Filters
from wsr_mq._ledger.send import SendOptions
from wsr_mq._linking import make_link
from wsr_mq._model import queue as queues
from wsr_mq._model.access import Access
from wsr_mq._model.clock import SECOND, Clock, Duration, micros
from wsr_mq._model.errors import ConfigurationError, JMSException, in_call, located
from wsr_mq._model.events import Event, QueueStats, ScheduleInfo, WorkerInfo
from wsr_mq._model.message import Message
from wsr_mq._model.queue import (
    DMQ,
    QueueOptions,
    Rate,
    Side,
    check_choice,
    check_count,
    check_name,
    check_queue_name,
)
from wsr_mq._model.selector import Selector, parse_selector
from wsr_mq._model.text import quoted
from wsr_mq._model.ticks import checked_times
from wsr_mq._model.transfer import Parcel, Peer, Receipt
from wsr_mq._store import Location, open_store
from wsr_mq._store.contract import inside_commit
from wsr_mq._transfer.agent import Agents

if TYPE_CHECKING:
    from ssl import SSLContext

    from typing_extensions import Unpack

Durability = Literal["full", "process"]
H = TypeVar("H", bound=Handler)
T = TypeVar("T")
M = TypeVar("M", bound=Callable[..., Any])


def _public(method: M) -> M:
    """A call that must see, or come after, the acknowledgements that async receives still owe."""

    @functools.wraps(method)
    def wrapper(manager: QueueManager, /, *args: Any, **kwargs: Any) -> Any:
        manager._receiver.owed.write_now()
        return method(manager, *args, **kwargs)

    return cast(M, located(wrapper))


class QueueManager:
    """A set of queues in one store. It is thread-safe, and many processes may open the same store.

    `store` is a path, ":memory:" or a "postgresql://" URL. `durability="full"` survives a power cut,
    `"process"` a killed process. `history` is how long a finished message's events are kept. It is
    stored, and is 7 days until it is first given. `history_events` bounds the number of those events. It is
    stored too, and None is no bound. With `create=False` the manager must exist, and `name` may be None to
    open the only one in the store. On PostgreSQL, a process that has been silent for `lease` loses
    the messages that it holds.

    History past `history_events` is trimmed in the background, a hundredth of the bound at a time.
    """

    def __init__(
        self,
        name: str | None,
        store: Location,
        *,
        clock: Clock | None = None,
        durability: Durability = "full",
        history: Duration | None = None,
        history_events: int | EllipsisType | None = ...,
        create: bool = True,
        lease: Duration = 30,
    ) -> None:
        if create or name is not None:
            check_name(name, "the manager's name")  # type: ignore[arg-type]
        if not isinstance(clock, Clock | None):
            raise ConfigurationError(f"clock is {quoted(clock)}: give a wsr_mq.testing.VirtualClock, or None")
        sync = check_choice(durability, "durability", Durability) == "full"
        kept = None if history is None else micros(history, "history")
        if history_events is not ... and history_events is not None:
            check_count(history_events, "history_events", 0)
        try:
            self._ledger = Ledger(open_store(store, name, create, sync, lease), clock or Clock())
            if kept is not None:
                retention.limit_age(self._ledger, kept)
            if history_events is not ...:
                retention.limit_events(self._ledger, history_events)
        except JMSException as error:
            error.manager = name
            raise
        self._receiver = Receiver(self._ledger)
        self._sessions: weakref.WeakSet[Session] = weakref.WeakSet()
        self._agents = Agents()
        self._runtime = Runtime(self._receiver, self._agents.find)
        process.follow(self._runtime)

    @property
    def name(self) -> str:
        return self._ledger.name

    def __repr__(self) -> str:
        return f"<QueueManager {self.name!r}>"

    def __enter__(self) -> QueueManager:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Stops, rolls back the open sessions, and closes the store. Closing again does nothing.

        Where the caller cannot wait for the handlers, a thread does so, and then closes.
        """
        if threading.get_ident() in self._ledger.identity.enlisting:
            raise inside_commit()
        if self._ledger.closed:
            return
        if in_call.get() != "busy" and (self._runtime.may_wait() or self._runtime.stepping):
            self._close()
            return
        self._runtime.begin_close()
        threading.Thread(target=self._close, name="wsr_mq close", daemon=True).start()

    @located
    def _close(self) -> None:
        self._runtime.close()
        self._runtime.close_bridge()
        for session in list(self._sessions):
            session.close()
        self._receiver.owed.write_now()
        for link in list(self._agents.links.values()):
            link.close()
        self._ledger.close()
        self._receiver.owed.close()

    # Queues

    @_public
    def create_queue(self, name: str, **options: Unpack[QueueOptions]) -> None:
        """Declares a local queue. Only the options that differ from the last declaration are applied.

        When `ordered` is turned on, nothing goes out until the messages that are being handled have ended.
        Lowering `max_in_flight` takes none back. A `dedup_window` of 0 remembers no key.
        """
        definitions.declare(self._ledger, queues.local_queue(name, options))

    @_public
    def create_transfer_queue(
        self, name: str, *, manager: str, queue: str, **options: Unpack[QueueOptions]
    ) -> None:
        """Declares a queue whose messages go to `queue` on another `manager`, once that is connected.

        Each process keeps the back-off in memory, so each probes the peer, and a restart or a new `connect`
        tries at once. A remote queue that stays full, or is full at the first request after `connect`, fails
        the first message in line once for each back-off. In between, the sender looks for room at intervals
        that double.
        """
        definitions.declare(self._ledger, queues.transfer_queue(name, manager, queue, options))
        self._runtime.refresh()

    @_public
    def create_dead_queue(self, name: str, *, capacity: int | None = None) -> None:
        """A dead queue delivers by priority, and then in the order of the first sends. It has no groups."""
        definitions.declare(self._ledger, queues.dead_queue(name, capacity))

    @_public
    def alter_queue(self, name: str, **options: Unpack[QueueOptions]) -> None:
        """Changes only these options, until `reset_queue`, or a declaration that changes them."""
        definitions.alter(self._ledger, name, options)

    @_public
    def reset_queue(self, name: str) -> None:
        """Returns the queue's options to what was last declared.

        On a migrated store, until the first declaration, that is what they were at the migration.
        """
        definitions.reset(self._ledger, name)

    @_public
    def delete_queue(self, name: str, force: bool = False) -> None:
        """Only `force` deletes a queue that holds messages.

        That includes messages that are being handled. A long deletion pauses sends and goes in steps, so
        repeat one that was interrupted. The queue's subscriptions end.
        """
        admin.delete(self._ledger, name, force)
        self._receiver.forget(name)

    @_public
    def pause(self, queue: str, side: Side = "both") -> None:
        """Paused for sending, a queue refuses sends. Paused for receiving, it looks empty."""
        definitions.set_paused(self._ledger, queue, side, True)

    @_public
    def resume(self, queue: str, side: Side = "both") -> None:
        """Resuming the receiving side also ends a deferral of the whole queue."""
        definitions.set_paused(self._ledger, queue, side, False)

    # Topics

    @_public
    def create_topic(self, name: str, *, dedup_window: Duration = timedelta(days=1)) -> None:
        """Declares a topic. A send to it gives a copy to each queue that subscribes.

        A copy's id is the publication's plus a suffix. It has its queue's `ttl`, unless the send gave one. A
        `dedup_key` counts on the topic, and not on the queues. A publication that matches nobody, or reaches
        the topic a second time, is only recorded. A topic on a manager of release 0.2.0 cannot recognise a
        publication, so what comes from it is not copied back to that manager.
        """
        definitions.declare(self._ledger, queues.topic(name, dedup_window))

    @_public
    def delete_topic(self, name: str) -> None:
        """Ends its subscriptions. Their queues keep their messages."""
        definitions.redefine(self._ledger, check_queue_name(name), partial(topics.delete, name=name))
        definitions.drop_leftover_keys(self._ledger, name)

    @_public
    def subscribe(self, topic: str, queue: str, *, selector: str | Selector | None = None) -> None:
        """Gives `queue` a copy of each later publication that matches. Repeating it replaces the selector."""
        wanted = check_queue_name(topic), check_queue_name(queue), parse_selector(selector)
        if not self._ledger.read(lambda change: topics.is_subscribed(change, *wanted)):
            definitions.redefine(self._ledger, topic, lambda change: topics.subscribe(change, *wanted))

    @_public
    def unsubscribe(self, topic: str, queue: str) -> None:
        names = check_queue_name(topic), check_queue_name(queue)
        definitions.redefine(self._ledger, topic, lambda change: topics.unsubscribe(change, *names))

    @_public
    def topics(self) -> list[str]:
        return self._ledger.store.read(lambda tx: tx.names(topics=True))

    @_public
    def subscriptions(self, topic: str) -> dict[str, str | None]:
        """The selector's text, or None, by queue."""
        return self._ledger.read(partial(topics.subscriptions, topic=check_queue_name(topic)))

    # Messages

    @located
    def send(self, queue: str, body: Any, *, connection: Any = None, **options: Unpack[SendOptions]) -> str:
        """Stores a message and returns its id. `body` is str, bytes, a JSON value, or a `Message` to copy.

        With `connection`, the send is part of the application's open transaction on the same database.
        """
        if self._receiver.owed.debts and connection is None:  # which may hold the only write lock
            self._receiver.owed.write_now()
        id = send.send(self._ledger, send.prepare(self._ledger, queue, body, options, None), connection)
        if self._ledger.finished and connection is None:
            self._receiver.housekeeper.keep_up()
        return id

    @located
    def receive(
        self, queue: str, *, timeout: Duration | None = None, selector: str | Selector | None = None
    ) -> Message | None:
        """The next message, acknowledged at once; or None at the timeout. None waits, 0 does not."""
        messages = Receive(self._receiver, queue, 1, timeout, selector).wait(None)
        return messages[0] if messages else None

    @located
    def session(self) -> Session:
        self._ledger.check_open()
        return Session(self._receiver, self._sessions)

    @_public
    def purge(self, queue: str, **filters: Unpack[Filters]) -> int:
        """Deletes messages, except those that a live consumer is handling, and returns how many.

        A message in doubt keeps its dedup key, because a purge cannot take back the peer's copy.
        """
        count = sum(admin.purge(self._ledger, queue, filters))
        self._receiver.housekeeper.keep_up()
        return count

    @_public
    def redrive(
        self,
        dead_queue: str = DMQ,
        *,
        limit: int | None = None,
        dry_run: bool = False,
        body: Any = ...,
        rate: Rate | float | None = None,
        priority: int | None = None,
        **filters: Unpack[Filters],
    ) -> int:
        """Returns dead messages to the back of their queues, and says how many moved.

        With `body`, exactly one must match. It keeps its id, and gets that body. With `rate`, they all
        return at once, but come due at that many a second.

        They go in the order of their first sends, and lose their collapse keys. One whose queue is full or
        gone stays dead, and is not counted. A request to the hub that gets a new body gets new idempotency
        keys.
        """
        return sum(admin.redrive(self._ledger, dead_queue, filters, limit, dry_run, body, rate, priority))

    # Looking, which changes nothing

    @_public
    def queues(self) -> list[str]:
        return self._ledger.store.read(lambda tx: tx.names())

    @_public
    def options(self, queue: str) -> dict[str, Any]:
        """The options in force, as `create_queue` takes them."""
        return queues.options_of(reports.definition(self._ledger, queue))

    @_public
    def browse(self, queue: str, **filters: Unpack[Filters]) -> Iterator[Message]:
        """Streams every message on the queue, delayed and held ones too.

        It goes by priority and then send order, also within a group. It reads in pages, so it is no snapshot.
        """
        return reports.messages(self._ledger, reports.matching(self._ledger, queue, filters))

    @_public
    def depth(self, queue: str) -> int:
        return self._ledger.read(partial(reports.depth, queue=check_queue_name(queue)))

    @_public
    def stats(self, queue: str) -> QueueStats:
        return self._ledger.read(partial(reports.stats, queue=check_queue_name(queue)))

    @_public
    def events(self, id: str) -> list[Event]:
        """What happened here, oldest first, to the messages with this message, correlation or call id."""
        return reports.events(self._ledger, id)

    @_public
    def workers(self) -> list[WorkerInfo]:
        """The started listeners of every live process on the store."""
        return [info for info, _ in workers.workers(self._ledger)]

    @_public
    def schedules(self) -> list[ScheduleInfo]:
        """Those that any process has declared on this manager."""
        return self._ledger.read(schedules.listed)

    # Listeners and schedules

    @_public
    def schedule(
        self,
        name: str,
        queue: str,
        body: Any,
        *,
        cron: str | None = None,
        every: Duration | None = None,
        tz: str = "UTC",
        **send_options: Unpack[SendOptions],
    ) -> None:
        """Has `body` sent at each tick, under `start` or `run_until_idle`: once, however many declare it.

        The body and options are not stored, so a tick has those of the process that sends it.
        """
        check_name(name, "the schedule's name")
        times = checked_times(cron, every, tz, self._ledger.clock._time())
        schedule = schedules.Schedule(self._ledger, name, queue, body, times, send_options)
        schedule.declare()
        self._runtime.schedules[name] = schedule
        self._runtime.refresh()

    @_public
    def listen(
        self,
        queue: str,
        handler: Handler,
        *,
        selector: str | Selector | None = None,
        concurrency: int = 1,
        on_application_error: OnApplicationError = "reject",
        time_limit: Duration | None = None,
    ) -> None:
        """Has `handler(message, context)` called for each message, under `start` or `run_until_idle`.

        A delivery that runs longer than `time_limit` fails, and nothing of its work commits.
        """
        claim.check_destination(reports.definition(self._ledger, queue), None)
        parsed = parse_selector(selector)
        self._runtime.listen(
            ListenerOptions(queue, handler, parsed, concurrency, on_application_error, time_limit)
        )

    def listener(
        self,
        queue: str,
        *,
        selector: str | Selector | None = None,
        concurrency: int = 1,
        on_application_error: OnApplicationError = "reject",
        time_limit: Duration | None = None,
    ) -> Callable[[H], H]:
        """`listen` as a decorator."""
        if callable(queue):
            raise ConfigurationError(
                'the listener has no queue: write @qm.listener("orders")', manager=self.name
            )

        def register(handler: H) -> H:
            self.listen(
                queue,
                handler,
                selector=selector,
                concurrency=concurrency,
                on_application_error=on_application_error,
                time_limit=time_limit,
            )
            return handler

        return register

    @_public
    def start(self) -> None:
        """Runs listeners, transfers and expiry on background threads."""
        self._runtime.start()

    def stop(self, timeout: Duration | None = None) -> None:
        """Takes no new messages, and waits for running handlers.

        `timeout` ends the wait and not the handlers, so a later `stop` or `close` waits again. Neither waits
        for an abandoned handler, or when a running handler calls it. Nor do they wait in a signal handler
        that interrupted one of the library's calls, except that `close` does if that call was asleep. `close`
        waits at most 1 s for a handler that has called `acknowledge`, as only its transaction decides.
        """
        self._stop(timeout, interrupted_a_call=in_call.get() != "no")

    @located
    def _stop(self, timeout: Duration | None, interrupted_a_call: bool) -> None:
        seconds = None if timeout is None else micros(timeout, "timeout") / SECOND
        self._runtime.begin_stop()
        # A call that was interrupted may hold a lock that the handlers need.
        if not interrupted_a_call and self._runtime.may_wait():
            self._receiver.owed.write_now()
            self._runtime.wait(seconds)

    @_public
    def run(self, grace: Duration | None = None) -> None:
        """Starts, blocks until SIGINT, SIGTERM or `stop()`, and lets running handlers finish.

        Those that still run after `grace` are abandoned, and their messages return uncounted.

        A handler that has called `acknowledge` is not cancelled, as only its transaction decides. If the
        store cannot be written, the delivery counts as a crash. A second signal has its usual effect.
        """
        run_together([self], grace)

    def _check_may_deliver(self) -> None:
        self._ledger.check_open()

    def _in_transaction(self) -> bool:
        """Whether the caller has one that sends join unasked. Only a framework's manager knows of any."""
        return False

    def _check_may_send(self) -> None:
        """Where the caller stands, before a send that names no connection. Django's manager may refuse."""

    def _connection_for_send(self) -> Any:
        """That transaction's, or None."""
        return None

    def _read_as_caller(self, work: Callable[[Change], T]) -> T:
        """A read that also sees what that transaction has sent."""
        return self._ledger.read(work)

    # Transfer

    @_public
    def connect(
        self,
        manager: str,
        peer: Peer | str,
        *,
        token: str | None = None,
        ssl_context: SSLContext | None = None,
        timeout: Duration = 30,
    ) -> None:
        """Lets this process transfer to `manager` through `peer`: another QueueManager, or a server's URL.

        The options are for a URL, to which nothing is sent until there is a message. `timeout` bounds
        connecting, each stall in sending, and the whole answer.
        """
        check_name(manager, "the peer's name")
        self._ledger.check_open()
        own_name = peer.name if isinstance(peer, QueueManager) else None
        link = make_link(manager, peer, own_name, token, ssl_context, timeout)
        old = self._agents.links.get(manager)
        self._agents.links[manager] = link
        self._runtime.links_changed()
        if old:
            old.close()

    @_public
    def accept(self, batch: Sequence[Parcel]) -> list[Receipt]:
        """The receiving end of a transfer. Applications call it only from a peer of their own making."""
        receipts = accept(self._ledger, batch, None, check_bodies=True)
        self._receiver.housekeeper.keep_up()
        return receipts

    def _accept(self, batch: Sequence[Parcel], access: Access) -> list[Receipt]:
        """For the server, which has checked the bodies as it read them."""
        receipts = accept(self._ledger, batch, access, check_bodies=False)
        self._receiver.housekeeper.keep_up()
        return receipts

    def _post(
        self, access: Access, queue: str, body: Any, options: Any, trace_context: dict[str, str] | None
    ) -> str:
        """For the server: a peer's send, which always has a commit of its own."""
        self._receiver.owed.write_now()
        draft = send.prepare(self._ledger, queue, body, options, None, access)
        if trace_context:
            draft.carry(trace_context)
        id = send.send(self._ledger, draft, None, {"posted_by": access.peer or "http"})
        if self._ledger.finished:
            self._receiver.housekeeper.keep_up()
        return id


def run_until_idle(
    *managers: QueueManager, advance: bool = False, raise_errors: bool = False, max_steps: int = 100_000
) -> None:
    """Does on the calling thread all that `start()` does on threads, until nothing is due.

    With `advance`, moves the virtual clocks on to each next delay, retry or expiry. With
    `raise_errors`, a handler's exception reaches the caller, after its message has been settled.
    """
    runtimes = [manager._runtime for manager in check_managers(managers)]
    for manager in managers:
        manager._check_may_deliver()
    inline.run_until_idle(runtimes, advance, raise_errors, check_count(max_steps, "max_steps"))


def run_together(
    managers: Sequence[QueueManager], grace: Duration | None, *, then_exit: bool = False
) -> None:
    """`run` for several managers, which share the one grace.

    With `then_exit`, the process ends soon after a grace that has run out, whatever handlers still hold.
    """
    seconds = None if grace is None else micros(grace, "grace") / SECOND
    for manager in managers:
        manager._check_may_deliver()
    process.run([manager._runtime for manager in managers], seconds, process.exit_soon if then_exit else None)


def check_managers(managers: Sequence[QueueManager]) -> list[QueueManager]:
    for manager in managers:
        if not isinstance(manager, QueueManager):
            raise ConfigurationError(f"{quoted(manager)} is not a QueueManager: pass each one as an argument")
    return list(dict.fromkeys(managers))
