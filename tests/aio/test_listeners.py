"""Async listeners run on the application's loop, and no way of ending deadlocks or loses a message."""

import asyncio
import threading

import pytest
from aio.tools import cancelled, soon, until
from support import bodies, eventually, logged

from wsr_mq import run_until_idle


class Slow:
    """A handler that needs its loop to finish."""

    def __init__(self):
        self.began, self.free, self.cancelled = [], False, False

    async def on_message(self, message, context):
        self.began.append(message.body)
        try:
            await until(lambda: self.free)
        except asyncio.CancelledError:
            self.cancelled = True
            raise
        context.send("out", message.body)


@pytest.fixture
def slow(qm):
    qm.create_queue("q", backoff=0)
    qm.listen("q", slow := Slow())
    for n in range(3):
        qm.send("q", n)
    return slow


async def start(aqm, slow):
    await aqm.start()
    await until(lambda: slow.began)


def counts(qm):
    assert qm.stats("q").in_flight == 0
    return [message.delivery_count for message in qm.browse("q")]


@pytest.mark.parametrize("started", [False, True])
async def test_async_listeners_share_the_loop_and_plain_ones_stay_on_threads(qm, aqm, started):
    places = asyncio.Queue()
    loop = asyncio.get_running_loop()

    @qm.listener("q")
    async def on_loop(message, context):
        places.put_nowait(asyncio.get_running_loop())
        context.send("out", 1)

    @qm.listener("out")
    def on_thread(message, context):
        asyncio.run_coroutine_threadsafe(places.put(threading.current_thread()), loop).result()

    if started:
        qm.start()
    await aqm.start()
    await aqm.start()
    await aqm.send("q", 1)
    assert await soon(places.get()) is loop
    assert await soon(places.get()) is not threading.current_thread()
    await aqm.stop()
    await until(lambda: len(asyncio.all_tasks()) == 1)


@pytest.mark.parametrize("ending", ["stop", "close"])
async def test_an_awaited_ending_lets_the_handler_finish(aqm, slow, open_manager, store, ending):
    await start(aqm, slow)
    await aqm.stop(timeout=0.01)
    assert await cancelled(asyncio.ensure_future(aqm.stop()))
    task = asyncio.ensure_future(getattr(aqm, ending)())
    await aqm.send("out", "meanwhile")
    assert not task.done()
    slow.free = True
    await soon(task)
    qm = open_manager("main", store)
    assert (bodies(qm, "out"), counts(qm)) == (["meanwhile", 0], [0, 0])


async def test_a_blocking_stop_on_the_loop_returns_and_the_handler_finishes_later(qm, aqm, slow):
    await start(aqm, slow)
    qm.stop()
    slow.free = True
    await aqm.stop()
    assert (bodies(qm, "out"), counts(qm)) == ([0], [0, 0])
    run_until_idle(qm)  # on this thread, so it cannot use this loop
    assert bodies(qm, "out") == [0, 1, 2]


async def test_a_blocking_close_on_the_loop_cancels_the_handler_and_rolls_back(
    qm, aqm, slow, open_manager, store, logs
):
    await start(aqm, slow)
    qm.close()
    assert counts(open_manager("main", store)) == [1, 0, 0]
    assert "await" in logged(logs, "delivery.failed")[0]["error"]
    await until(lambda: slow.cancelled)


async def test_a_blocking_stop_gives_up_on_a_plain_handler_that_needs_the_loop(qm, aqm, monkeypatch):
    monkeypatch.setattr("wsr_mq._delivery.runtime.CLEAN_UP", 0.01)
    loop, began = asyncio.get_running_loop(), threading.Event()

    @qm.listener("q")
    def needs_loop(message, context):
        began.set()
        asyncio.run_coroutine_threadsafe(asyncio.sleep(0), loop).result()

    await aqm.start()
    qm.send("q", 1)
    assert began.wait(20)
    qm.stop()
    await aqm.stop()
    assert qm.depth("q") == qm.depth("DMQ") == 0


@pytest.mark.parametrize("call", ["stop", "close"])
async def test_a_handler_may_await_the_end_of_its_own_manager(qm, aqm, call):
    ended = asyncio.Event()

    @qm.listener("out")
    async def end(message, context):
        try:
            await getattr(aqm, call)()
        finally:
            ended.set()

    qm.send("out", 1)
    await aqm.start()
    await soon(ended.wait())
    await soon(aqm.close())


def test_a_loop_that_ends_stops_the_manager_until_the_next_start(qm, aqm, slow, logs):
    async def work_off():
        await aqm.start()
        await until(lambda: not qm.depth("q"))
        await aqm.stop()

    asyncio.run(start(aqm, slow))
    eventually(lambda: logged(logs, "loop.ended"))
    qm.stop()
    assert (slow.began, counts(qm)) == ([0], [1, 0, 0])
    slow.free = True
    asyncio.run(work_off())
    assert bodies(qm, "out") == [0, 1, 2]


@pytest.mark.parametrize("closed", [False, True])
def test_closing_does_not_wait_for_a_loop_that_no_longer_runs(qm, aqm, slow, open_manager, store, closed):
    loop = asyncio.new_event_loop()
    loop.set_exception_handler(lambda *_: None)  # it complains of the pending tasks
    loop.run_until_complete(start(aqm, slow))
    if closed:
        loop.close()
    qm.close()
    loop.close()
    assert counts(open_manager("main", store)) == [1, 0, 0]
