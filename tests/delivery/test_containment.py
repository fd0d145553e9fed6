"""Whatever is raised, and wherever, it costs one delivery: no worker, claim or loop goes with it."""

import asyncio
import contextlib
import contextvars
import inspect
import itertools
import os
import sys
import threading

import pytest
import structlog
from internals import give_up_on_unsettled, is_settled
from support import bodies, drain, eventually

import wsr_mq
from wsr_mq import run_until_idle
from wsr_mq.hcsc import CallAdapter, Hcsc, Requester

PACKAGE = os.path.dirname(wsr_mq.__file__)


class Hostile(Exception):
    """Each of its methods raises, and not an `Exception`."""

    def _raise(self, *_):
        raise SystemExit

    __str__ = __repr__ = __bool__ = __eq__ = __getattr__ = _raise
    __hash__ = Exception.__hash__


class ApiError(Exception):
    def __getattr__(self, name):
        return {}[name]


ERRORS = [KeyError, StopIteration, SystemExit, KeyboardInterrupt, GeneratorExit, asyncio.CancelledError]
ERRORS += [ApiError, Hostile]


@pytest.fixture(autouse=True)
def queues(qm):
    qm.create_queue("in", ordered=True, backoff=0)
    qm.create_queue("out")
    yield
    structlog.reset_defaults()


def forward(message, context):
    context.send("out", message.body)


def in_a_handler(qm, strike, open_manager):
    qm.listen("in", lambda message, context: (forward(message, context), strike()))


def in_an_async_handler(qm, strike, open_manager):
    @qm.listener("in")
    async def handle(message, context):
        forward(message, context)
        await asyncio.sleep(0)
        strike()


def in_a_constructor(qm, strike, open_manager):
    class Bean:
        def __init__(self):
            strike()

        def on_message(self, message, context):
            forward(message, context)

    qm.listen("in", Bean)


def in_an_enlisted_function(qm, strike, open_manager):
    qm.listen("in", lambda message, context: (forward(message, context), context.enlist(lambda _: strike())))


def in_the_logger(qm, strike, open_manager):
    failures = [KeyError()]

    def processor(logger, level, line):
        strike()
        raise structlog.DropEvent

    @qm.listener("in")
    def handle(message, context):
        if failures:
            raise failures.pop()
        forward(message, context)

    structlog.configure(processors=[processor])


def in_an_annotation(qm, strike, open_manager):
    class Fact:
        def __repr__(self):
            strike()
            return "fact"

    qm.listen("in", lambda message, context: (forward(message, context), context.annotate(fact=Fact())))


def in_an_adapter(qm, strike, open_manager):
    qm.create_queue("requests", ordered=True, backoff=0)
    adapter = CallAdapter(lambda request: strike() or qm.send("out", request.body))
    Hcsc(qm).add_service("forward", adapter)
    qm.listen("in", lambda message, context: Requester(qm, "requests").send("forward", message.body))


def in_a_peer(qm, strike, open_manager):
    far = open_manager("far")
    far.create_queue("in")
    far.listen("in", lambda message, context: qm.send("out", message.body))
    far.start()

    class Peer:
        def accept(self, batch):
            strike()
            return far.accept(batch)

    qm.create_transfer_queue("to_far", manager="far", queue="in", ordered=True, backoff=0)
    qm.connect("far", Peer())
    qm.listen("in", lambda message, context: context.send("to_far", message.body))


PLACES = [in_a_handler, in_an_async_handler, in_a_constructor, in_an_enlisted_function, in_the_logger]
PLACES += [in_an_annotation, in_an_adapter, in_a_peer]


def served(qm, clock):
    """Whether every queue but "out" is empty. It moves the clock past any wait for a retry."""
    clock.advance(1)
    return not any(qm.depth(queue) for queue in qm.queues() if queue != "out")


@pytest.mark.parametrize("error", ERRORS)
@pytest.mark.parametrize("place", PLACES)
def test_what_users_code_raises_costs_one_delivery(qm, clock, open_manager, place, error):
    pending = [error]

    def strike():
        if pending:
            raise pending.pop()()

    place(qm, strike, open_manager)
    qm.send("in", "first")
    qm.send("in", "second")
    qm.start()
    eventually(lambda: served(qm, clock) and qm.depth("out") == 2)
    assert (pending, bodies(qm, "out")) == ([], ["first", "second"])


class Tripwire:
    """A trace function that raises at the nth entry to a function of the library."""

    def __init__(self, error):
        self.error, self.left, self.place = error, 0, None

    def arm(self, point):
        self.place, self.left = None, point

    def __call__(self, frame, event, argument):
        code = frame.f_code
        if self.left and code.co_filename.startswith(PACKAGE) and not code.co_flags & inspect.CO_GENERATOR:
            self.left -= 1
            if not self.left:
                self.place = f"{code.co_name} in {code.co_filename}:{code.co_firstlineno}"
                raise self.error


@contextlib.contextmanager
def tracing(tripwire):
    before = sys.gettrace()
    sys.settrace(tripwire)
    try:
        yield
    finally:
        sys.settrace(before)


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["commits", "fails", "defers"])
def test_an_exception_at_each_point_of_a_delivery_loses_no_worker_and_no_claim(
    qm, clock, logs, monkeypatch, ending
):
    monkeypatch.setattr("wsr_mq._delivery.dispatcher.LONGEST_REST", 0)  # real seconds after each of these
    tripwire, seen = Tripwire(MemoryError), []

    @qm.listener("in", time_limit=10**9)
    def handle(message, context):
        seen.append(message.body)
        if message.body == "arm":  # from here the worker settles this, then claims and delivers the next
            sys.settrace(tripwire)
        elif message.body == "disarm":
            sys.settrace(None)
        else:
            forward(message, context)
            if seen.count(message.body) == 1 and ending != "commits":
                context.defer(0) if ending == "defers" else context.set_rollback_only()

    qm.start()
    places = []
    for point in itertools.count(1):
        seen.clear()
        tripwire.arm(point)
        with qm.session() as session:
            for body in ["arm", point, "disarm"]:
                session.send("in", body)
        try:
            eventually(lambda: served(qm, clock), 5)
            eventually(lambda: is_settled(qm), 5)  # apart, as moving the clock starts a look
        except AssertionError:
            give_up_on_unsettled(qm)
            pytest.fail(f"stuck after an exception at {tripwire.place}: {qm.stats('in')}")
        assert drain(qm, "out") == [point], tripwire.place
        if tripwire.left:
            break
        places.append(tripwire.place)
    assert len(places) > 50


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["commit", "rollback"])
def test_an_interrupt_at_each_point_of_a_session_strands_no_message(qm, clock, logs, ending):
    tripwire = Tripwire(KeyboardInterrupt)
    for point in itertools.count(1):
        qm.send("in", point)
        tripwire.arm(point)
        session = qm.session()
        with contextlib.suppress(KeyboardInterrupt), tracing(tripwire), session:
            session.send("out", session.receive("in", timeout=0).body)
            getattr(session, ending)()
        session.close()
        clock.advance(1)
        run_until_idle(qm)
        assert drain(qm, "in") + drain(qm, "out") == [point], tripwire.place
        if tripwire.left:
            break
    assert point > 50


@pytest.mark.parametrize("error", [SystemExit, KeyboardInterrupt])
@pytest.mark.parametrize("how", ["awaited task", "stray task", "callback"])
def test_an_exit_in_what_an_async_handler_started_leaves_the_loop_running(qm, clock, error, how):
    tasks = []

    def leave():
        raise error

    async def task():
        leave()

    @qm.listener("in")
    async def handle(message, context):
        if message.body == "first" and not message.redelivered:
            if how == "callback":
                asyncio.get_running_loop().call_soon(leave)
            else:
                tasks.append(asyncio.create_task(task()))
            await (tasks[0] if how == "awaited task" else asyncio.sleep(0))
        forward(message, context)

    qm.send("in", "first")
    qm.send("in", "second")
    qm.start()
    eventually(lambda: served(qm, clock))
    assert bodies(qm, "out") == ["first", "second"]
    assert all(isinstance(task.exception(), error) for task in tasks)


@pytest.mark.parametrize("asynchronous", [False, True])
@pytest.mark.parametrize("threads", [False, True])
def test_each_delivery_has_its_own_context_variables(qm, asynchronous, threads):
    tenant = contextvars.ContextVar("tenant", default="nobody")

    def handle(message, context):
        context.send("out", tenant.get())
        tenant.set(message.body)

    async def handle_async(message, context):
        handle(message, context)

    qm.listen("in", handle_async if asynchronous else handle)
    qm.send("in", "ann")
    qm.send("in", "bob")
    qm.start() if threads else run_until_idle(qm)
    eventually(lambda: qm.depth("in") == 0)
    assert (bodies(qm, "out"), tenant.get()) == (["nobody", "nobody"], "nobody")


@pytest.mark.parametrize("thread", ["a new listener's", "a replacement", "the loop's"])
def test_a_thread_that_could_not_start_is_tried_again(qm, clock, hang, monkeypatch, thread):
    start, refused = threading.Thread.start, []

    def refuse_once(self):
        if not refused and self.name.startswith("wsr_mq"):
            refused.append(self)
            raise RuntimeError("can't start new thread")
        start(self)

    async def forward_async(message, context):
        forward(message, context)

    qm.create_queue("hung", max_deliveries=1)
    if thread == "a replacement":
        qm.listen("hung", hang, time_limit=60)
        qm.send("hung", "hang")
    elif thread == "the loop's":
        qm.listen("in", forward_async)
    qm.start()
    hang.reached(thread == "a replacement")
    monkeypatch.setattr(threading.Thread, "start", refuse_once)
    if thread == "a new listener's":
        qm.listen("in", forward)
    qm.send("hung" if thread == "a replacement" else "in", "order")
    assert eventually(lambda: clock.advance(1) or bodies(qm, "out")) == ["order"]
    assert refused
    qm.stop()
