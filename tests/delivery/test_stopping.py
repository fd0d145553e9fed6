"""A stop, the end of its grace, and handlers that take long."""

import asyncio
import contextlib
import threading
import time

import pytest
from applications import Raw, Undo, on_postgres
from internals import before_each_write
from support import bodies, drain, eventually, logged

from wsr_mq import IllegalStateError, StoreError, diagnose, run_until_idle


@pytest.fixture
def qm(qm, new_store):  # pytest 8 finds no parameters behind an overridden fixture
    """One counted failure would kill a message of "in"."""
    qm.create_queue("in", max_deliveries=1)
    qm.create_queue("out")
    return qm


def deploy(qm, once):
    """Runs the manager until the condition `once` holds, and shuts it down with no grace to speak of."""
    running = threading.Thread(target=qm.run, kwargs={"grace": 0.001})
    running.start()
    try:
        eventually(once)
    finally:
        qm.stop(timeout=0)
        running.join(10)
    assert not running.is_alive()


def as_async(handler):
    async def handle(message, context):
        await asyncio.to_thread(handler, message, context)

    return handle


@pytest.mark.parametrize("ending", ["stop", "close"])
@pytest.mark.parametrize("asynchronous", [False, True])
def test_a_handler_sees_that_a_stop_has_begun_and_is_waited_for(
    qm, open_manager, store, asynchronous, ending
):
    seen = []

    def handle(message, context):
        seen.append(context.stopping)
        eventually(lambda: context.stopping, 10)
        context.send("out", "checkpoint")

    qm.listen("in", as_async(handle) if asynchronous else handle)
    qm.send("in", "report")
    qm.start()
    eventually(lambda: seen)
    getattr(qm, ending)()
    after = open_manager("main", store)
    assert (seen, bodies(after, "out"), after.depth("in")) == ([False], ["checkpoint"], 0)


def test_stopping_is_false_again_for_the_deliveries_of_the_next_start(qm):
    qm.listen("in", lambda message, context: context.send("out", [context.stopping]))
    for count in (1, 2):
        qm.send("in", "report")
        qm.start()
        eventually(lambda: qm.depth("out") == count)  # noqa: B023
        qm.stop()
    assert bodies(qm, "out") == [[False], [False]]


def test_stopping_is_false_under_run_until_idle_after_a_stop(qm):
    qm.listen("in", lambda message, context: context.send("out", [context.stopping]))
    qm.start()
    qm.stop()
    qm.send("in", "report")
    run_until_idle(qm)
    assert bodies(qm, "out") == [[False]]


def test_a_handler_that_stops_its_manager_waits_for_no_other(qm, hang):
    qm.listen("in", hang)
    qm.create_queue("control")

    @qm.listener("control")
    def stop(message, context):
        qm.stop()
        context.send("out", [context.stopping, len(hang.ended)])

    qm.send("in", "hang")
    qm.start()
    hang.reached()
    qm.send("control", "stop")
    assert eventually(lambda: bodies(qm, "out")) == [[True, 0]]


def test_the_end_of_the_grace_returns_a_message_uncounted_and_abandons_its_handler(qm, hang, logs):
    refused = []

    @qm.listener("in")
    def handle(message, context):
        hang(message, context)
        try:
            context.send("out", "too late")
        except IllegalStateError as error:
            refused.append(error)

    id = qm.send("in", "hang")
    deploy(qm, once=lambda: hang.hung)
    assert [(line["message_id"], line["returns"]) for line in logged(logs, "delivery.returned")] == [(id, 1)]
    hang.release()
    eventually(lambda: refused)
    assert (qm.depth("out"), qm.depth("DMQ"), qm.stats("in").last_error) == (0, 0, None)
    message = qm.receive("in", timeout=0)
    assert (message.id, message.delivery_count) == (id, 1)


def test_diagnose_sees_no_failure_in_a_return(qm, hang):
    qm.listen("in", hang)
    id = qm.send("in", "hang")
    deploy(qm, once=lambda: hang.hung)
    diagnosis = diagnose(id, qm)
    assert (diagnosis.state, diagnosis.queue, diagnosis.error) == ("waiting", "in", None)


def test_diagnose_names_the_shutdown_that_returned_a_message(qm, hang):
    qm.listen("in", hang)
    id = qm.send("in", "hang")
    deploy(qm, once=lambda: hang.hung)
    assert "shutdown" in diagnose(id, qm).cause


def test_the_sixth_return_counts_as_a_timeout(qm, hang, logs):
    qm.listen("in", hang)
    id = qm.send("in", "hang")
    for count in range(1, 7):
        assert qm.stats("in").ready == 1
        deploy(qm, once=lambda: len(hang.hung) == count)  # noqa: B023
    assert [line["returns"] for line in logged(logs, "delivery.returned")] == [1, 2, 3, 4, 5]
    (message,) = qm.browse("DMQ")
    assert (message.dead.reason, message.dead.deliveries) == ("max_deliveries", 1)
    assert "wait_for_the_gateway" in message.dead.error.traceback
    diagnosis = diagnose(id, qm)
    assert (diagnosis.state, diagnosis.error.type) == ("dead", "HandlerTimeout")


def test_a_returned_message_stays_at_the_head_of_its_group(qm, hang):
    qm.listen("in", hang, concurrency=4)
    for body in ["hang a1", "a2", "hang b1", "b2"]:
        qm.send("in", body, group=body[-2])
    deploy(qm, once=lambda: len(hang.hung) == 2)
    with qm.session() as session:
        assert [message.body for message in session.receive_many("in", 4, timeout=0)] == [
            "hang a1",
            "hang b1",
        ]
    assert drain(qm, "in") == ["a2", "b2"]


@pytest.mark.parametrize("swallows", [False, True])
def test_an_async_handler_is_cancelled_and_may_clean_up_before_run_returns(qm, swallows):
    steps = []

    @qm.listener("in")
    async def handle(message, context):
        context.send("out", message.body)
        steps.append("began")
        try:
            await asyncio.sleep(10)
        except asyncio.CancelledError:
            await asyncio.sleep(0.05)
            steps.append("cleaned up")
            if not swallows:
                raise

    qm.send("in", "report")
    deploy(qm, once=lambda: steps)
    assert (steps, qm.depth("out")) == (["began", "cleaned up"], 0)
    assert qm.receive("in", timeout=0).delivery_count == 1


@pytest.mark.slow
def test_run_does_not_wait_for_a_clean_up_without_end(qm, hang):
    @qm.listener("in")
    async def handle(message, context):
        try:
            hang.hung.append("began")
            await asyncio.sleep(60)
        finally:
            await asyncio.to_thread(hang.wait_for_the_gateway, "clean-up")

    qm.send("in", "report")
    deploy(qm, once=lambda: hang.hung)
    assert (hang.hung, hang.ended) == (["began", "clean-up"], [])
    assert qm.receive("in", timeout=0).delivery_count == 1


@pytest.mark.slow
@pytest.mark.parametrize("asynchronous", [False, True])
@pytest.mark.parametrize("commits", [False, True])
def test_after_acknowledge_only_that_transaction_decides(qm, store, hang, commits, asynchronous):
    application = Raw("psycopg" if on_postgres(store) else "sqlite3", store)
    ended = threading.Event()

    @contextlib.contextmanager
    def acknowledged(context):
        with contextlib.suppress(Undo), application.transaction():
            application.write("sale")
            context.send("out", "receipt")
            context.acknowledge(application.connection)
            yield
            if not commits:
                raise Undo
        ended.set()

    def handle(message, context):
        with acknowledged(context):
            hang.wait_for_the_gateway("sale")

    async def handle_async(message, context):
        with acknowledged(context):
            await asyncio.to_thread(hang.wait_for_the_gateway, "sale")

    with contextlib.closing(application):
        with application.transaction():
            application.execute("CREATE TABLE sales (text TEXT)")
        qm.create_queue("orders", backoff=0)
        qm.listen("orders", handle_async if asynchronous else handle)
        qm.send("orders", "order")
        deploy(qm, once=lambda: hang.hung)
        hang.release()
        assert ended.wait(10)
        eventually(lambda: qm.stats("orders").in_flight == 0, 10)
        sales = application.raw.execute("SELECT count(*) FROM sales").fetchone()[0]
    assert (sales, qm.depth("out"), qm.depth("orders")) == ((1, 1, 0) if commits else (0, 0, 1))


def test_a_return_that_cannot_be_written_counts_as_a_crash(qm, open_manager, store, clock, hang, monkeypatch):
    def fail_once_handling():
        if hang.hung:
            raise StoreError("the disk is full")

    qm.listen("in", hang)
    qm.send("in", "hang")
    before_each_write(monkeypatch, qm, fail_once_handling)
    deploy(qm, once=lambda: hang.hung)
    qm.close()
    after = open_manager("main", store, clock=clock)
    after.start()
    (message,) = eventually(lambda: list(after.browse("DMQ")), 10)
    assert (message.dead.deliveries, message.dead.error.type) == (1, "ConsumerLost")


@pytest.mark.parametrize("asynchronous", [False, True])
def test_a_delivery_with_no_limit_is_logged_after_ten_minutes_and_at_doubling_intervals(
    qm, clock, hang, logs, asynchronous
):
    async def wait_for_the_gateway(message, context):
        await asyncio.to_thread(hang, message, context)

    qm.listen("in", wait_for_the_gateway if asynchronous else hang)
    qm.create_queue("limited")
    qm.listen("limited", hang, time_limit=86400)
    id = qm.send("in", "hang")
    qm.send("limited", "hang")
    qm.start()
    hang.reached(2)
    for count, seconds in enumerate([600, 600, 1200], start=1):
        clock.advance(seconds - 1)
        time.sleep(0.02)  # a line that comes too early would show in its `seconds`
        clock.advance(1)
        eventually(lambda: len(logged(logs, "delivery.slow")) >= count)  # noqa: B023
    lines = logged(logs, "delivery.slow")
    assert [(line["message_id"], line["seconds"]) for line in lines] == [(id, 600), (id, 1200), (id, 2400)]
    assert all("wait_for_the_gateway" in str(line) for line in lines)
    hang.release()
    eventually(lambda: qm.depth("out") == 2)


def test_a_close_in_a_handler_lets_the_running_handlers_commit(open_manager, store):
    qm, together = open_manager("closing", store), threading.Barrier(3, timeout=20)
    qm.create_queue("in")

    @qm.listener("in", concurrency=3)
    def handle(message, context):
        together.wait()
        if message.body == 0:
            qm.close()
        together.wait()

    ids = [qm.send("in", number) for number in range(3)]
    qm.run()
    qm.close()
    again = open_manager("closing", store)
    assert [again.events(id)[-1].kind for id in ids] == ["message.consumed"] * 3
