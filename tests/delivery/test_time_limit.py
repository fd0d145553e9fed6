"""A delivery that runs past its time limit fails, and costs nothing else."""

import asyncio
import threading
from datetime import timedelta

import pytest
from support import bodies, eventually, logged

from wsr_mq import ConfigurationError, IllegalStateError, run_until_idle
from wsr_mq.aio import AsyncQueueManager
from wsr_mq.hcsc import CallAdapter, Hcsc, Requester


@pytest.fixture(autouse=True)
def queues(qm):
    qm.create_queue("in", max_deliveries=1)
    qm.create_queue("out")


def death(qm):
    return eventually(lambda: list(qm.browse("DMQ")))[0].dead


def test_a_hung_thread_fails_with_a_traceback_of_where_it_stood(qm, clock, hang, logs):
    qm.listen("in", hang, time_limit=timedelta(minutes=1))
    id = qm.send("in", "hang")
    qm.start()
    hang.reached()
    clock.advance(61)
    dead = death(qm)
    assert (dead.reason, dead.deliveries, dead.error.type) == ("max_deliveries", 1, "HandlerTimeout")
    assert "wait_for_the_gateway" in dead.error.traceback
    (line,) = eventually(lambda: logged(logs, "delivery.failed"))
    assert (line["message_id"], line["error_type"]) == (id, "HandlerTimeout")


def test_each_delivery_has_the_whole_limit_to_itself(qm, clock, hang):
    qm.listen("in", hang, time_limit=60)
    for n in range(3):
        qm.send("in", f"hang {n}")
    qm.start()
    for n in range(3):
        hang.reached(n + 1)
        clock.advance(59)
        hang.release(1)
    eventually(lambda: qm.depth("in") == 0)
    assert (bodies(qm, "out"), qm.depth("DMQ")) == (["hang 0", "hang 1", "hang 2"], 0)


def test_a_new_worker_with_a_new_instance_replaces_the_abandoned_one(qm, clock, hang):
    instances = []

    class Bean:
        def on_message(self, message, context):
            instances.append(self)
            hang(message, context)

    qm.listen("in", Bean, time_limit=60)
    qm.send("in", "hang", group="ann")
    qm.send("in", "next", group="ann")
    qm.start()
    hang.reached()
    clock.advance(61)
    assert eventually(lambda: bodies(qm, "out")) == ["next"]
    assert instances[0] is not instances[1]
    assert not hang.ended


def test_an_abandoned_thread_has_a_closed_context_commits_nothing_and_ends(qm, clock, hang):
    seen, enlisted = [], []

    @qm.listener("in", time_limit=60)
    def handle(message, context):
        seen.append((context, threading.current_thread()))
        context.enlist(enlisted.append)
        hang(message, context)

    id = qm.send("in", "hang")
    qm.start()
    hang.reached()
    clock.advance(61)
    death(qm)
    ((context, thread),) = seen
    for call in [
        lambda: context.send("out", "late"),
        lambda: context.enlist(print),
        lambda: context.defer(1),
    ]:
        with pytest.raises(IllegalStateError):
            call()
    hang.release()
    thread.join(20)
    assert (thread.is_alive(), hang.ended, enlisted, bodies(qm, "out")) == (False, ["hang"], [], [])
    assert [event.kind for event in qm.events(id)] == ["message.sent", "delivery.failed", "message.dead"]


def test_an_abandoned_thread_cannot_settle_the_retry_of_its_message(qm, clock, hang):
    threads, finish = [], threading.Event()
    qm.create_queue("in", backoff=0)

    @qm.listener("in", time_limit=60)
    def handle(message, context):
        context.send("out", message.delivery_count)
        threads.append(threading.current_thread())
        finish.wait(20) if message.redelivered else hang.wait_for_the_gateway("first")

    qm.send("in", "order")
    qm.start()
    hang.reached()
    clock.advance(61)
    eventually(lambda: len(threads) == 2)
    hang.release()
    threads[0].join(20)
    assert (qm.stats("in").in_flight, bodies(qm, "out")) == (1, [])
    finish.set()
    assert eventually(lambda: bodies(qm, "out")) == [2]


@pytest.mark.parametrize("ending", ["stop", "close"])
def test_nothing_waits_for_an_abandoned_thread(qm, clock, hang, ending):
    qm.listen("in", hang, time_limit=60)
    qm.send("in", "hang")
    qm.start()
    hang.reached()
    clock.advance(61)
    death(qm)
    getattr(qm, ending)()
    assert not hang.ended


@pytest.mark.parametrize("ending", ["stop", "close"])
def test_the_limit_still_applies_while_a_shutdown_waits(qm, clock, hang, logs, open_manager, store, ending):
    qm.listen("in", hang, time_limit=60)
    qm.send("in", "hang")
    qm.start()
    hang.reached()
    shutdown = threading.Thread(target=getattr(qm, ending))
    shutdown.start()
    eventually(lambda: logged(logs, "listener.stopping"))
    clock.advance(61)
    shutdown.join(20)
    assert (shutdown.is_alive(), hang.ended) == (False, [])
    assert death(open_manager("main", store, clock=clock)).error.type == "HandlerTimeout"


def test_a_listener_with_32_abandoned_threads_takes_nothing_until_one_ends(qm, clock, hang, logs):
    qm.create_queue("other")
    qm.listen("in", hang, time_limit=60, concurrency=8)
    qm.listen("other", hang, time_limit=60)
    for n in range(32):
        qm.send("in", f"hang {n}")
    qm.start()
    for count in range(8, 33, 8):
        hang.reached(count)
        clock.advance(61)
    eventually(lambda: qm.depth("DMQ") == 32)
    qm.send("in", "held back")
    assert eventually(lambda: logged(logs, "listener.stalled"))[0]["queue"] == "in"
    qm.send("other", "served")
    eventually(lambda: qm.depth("other") == 0)
    assert [message.delivery_count for message in qm.browse("in")] == [0]
    hang.release(1)
    eventually(lambda: bodies(qm, "out") == ["served", "held back"])


@pytest.mark.parametrize("lent", [False, True], ids=["the manager's loop", "the application's loop"])
@pytest.mark.parametrize("swallows", [False, True], ids=["gives way", "swallows the cancel"])
def test_an_async_handler_is_cancelled_at_the_limit(qm, clock, lent, swallows):
    entered, cancelled = threading.Event(), threading.Event()

    async def wait_for_the_gateway():
        asyncio.get_running_loop().call_soon(entered.set)
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            cancelled.set()
            if not swallows:
                raise

    @qm.listener("in", time_limit=60)
    async def handle(message, context):
        context.send("out", message.body)
        if message.body == "hang":
            await wait_for_the_gateway()

    def watch():
        assert entered.wait(20)
        clock.advance(61)
        assert cancelled.wait(20)
        eventually(lambda: qm.depth("in") == 0)

    async def serve():
        await AsyncQueueManager(qm).start()
        await asyncio.to_thread(watch)
        await AsyncQueueManager(qm).stop()

    qm.send("in", "hang")
    qm.send("in", "next")
    if lent:
        asyncio.run(serve())
    else:
        qm.start()
        watch()
    assert (bodies(qm, "out"), death(qm).error.type) == (["next"], "HandlerTimeout")
    assert "wait_for_the_gateway" in death(qm).error.traceback


@pytest.mark.parametrize(("takes", "sent", "errors"), [(59, ["order"], []), (61, [], ["HandlerTimeout"])])
def test_under_run_until_idle_a_late_handler_fails_when_it_returns(qm, clock, takes, sent, errors):
    @qm.listener("in", time_limit=60)
    def handle(message, context):
        context.send("out", message.body)
        clock.advance(takes)

    qm.send("in", "order")
    run_until_idle(qm)
    assert (bodies(qm, "out"), [message.dead.error.type for message in qm.browse("DMQ")]) == (sent, errors)


def test_a_handler_that_deferred_and_then_ran_late_has_failed(qm, clock):
    qm.listen("in", lambda message, context: (context.defer(3600), clock.advance(61)), time_limit=60)
    id = qm.send("in", "order")
    run_until_idle(qm)
    assert [event.kind for event in qm.events(id)] == ["message.sent", "delivery.failed", "message.dead"]


def test_the_hub_takes_a_time_limit(qm, clock, hang):
    hcsc = Hcsc(qm, reception="in", time_limit=60)
    hcsc.add_service("charge", CallAdapter(lambda request: hang.wait_for_the_gateway("charge")))
    Requester(qm, "in").send("charge", "order")
    qm.start()
    hang.reached()
    clock.advance(61)
    assert death(qm).error.type == "HandlerTimeout"


@pytest.mark.parametrize("limit", [0, -1, "60", float("nan"), True])
def test_a_limit_that_is_no_positive_duration_is_refused(qm, limit):
    with pytest.raises(ConfigurationError, match="time_limit"):
        qm.listen("in", print, time_limit=limit)
