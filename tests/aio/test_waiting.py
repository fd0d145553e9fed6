"""Waiting receives are cheap, however many, and whatever makes a message ready wakes one."""

import asyncio
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from aio.tools import asleep, cancelled, soon, until

from wsr_mq import IllegalStateError, InvalidDestinationError, QueueManager
from wsr_mq.aio import AsyncQueueManager

MANY = 200
SELECTORS = {
    "none": lambda n: None,
    "correlation": lambda n: f"JMSCorrelationID = 'c{n}'",
    "property": lambda n: f"n BETWEEN {n} AND {n}",
}


@pytest.mark.parametrize("kind", SELECTORS)
async def test_hundreds_wait_on_a_few_threads_and_a_send_costs_a_few_reads(no_poll, qm, aqm, tap, kind):
    class Unusable(ThreadPoolExecutor):
        def submit(self, *arguments):
            raise AssertionError("the default executor is the application's")

    asyncio.get_running_loop().set_default_executor(Unusable())
    threads = threading.active_count()
    receives = (AsyncQueueManager(qm).receive("q", selector=SELECTORS[kind](n)) for n in range(MANY))
    tasks = set(await asleep(qm, receives))
    assert threading.active_count() - threads < 10
    tap.reads = 0
    for n in range(MANY - 10, MANY):
        await soon(aqm.send("q", n, correlation_id=f"c{n}", properties={"n": n}))
        done, tasks = await asyncio.wait(tasks, timeout=20, return_when=asyncio.FIRST_COMPLETED)
        assert [task.result().body for task in done] == [n]
    assert tap.reads < MANY  # for all ten


@pytest.mark.parametrize("kind", SELECTORS)
async def test_one_commit_of_many_messages_reaches_as_many_waiters(no_poll, qm, aqm, kind):
    qm.create_queue("q", ordered=kind == "none")
    tasks = await asleep(qm, (aqm.receive("q", selector=SELECTORS[kind](n)) for n in range(30)))
    async with aqm.session() as session:
        for n in reversed(range(30)):
            await session.send("q", n, correlation_id=f"c{n}", properties={"n": n})
    assert sorted(message.body for message in await soon(asyncio.gather(*tasks))) == list(range(30))


async def test_among_many_selectors_one_finds_a_message_that_returns_behind_a_backlog(no_poll, qm, aqm):
    qm.send("out", "wanted", properties={"n": 3})
    with qm.session() as holder:
        holder.receive("out")
        tasks = await asleep(qm, (aqm.receive("out", selector=f"n = {n}") for n in range(10)))
        with qm.session() as session:
            for n in [-1] * 50 + [4]:
                session.send("out", n, properties={"n": n})
        assert (await soon(tasks[4])).body == 4
        holder.rollback()
    assert (await soon(tasks[3])).body == "wanted"


async def test_a_waiter_that_is_cancelled_when_called_passes_the_message_on(no_poll, qm, aqm):
    for _ in range(10):
        [first], [second] = await asleep(qm, [aqm.receive("q")]), await asleep(qm, [aqm.receive("q")])
        qm.send("q", "order")
        assert await cancelled(first)
        assert (await soon(second)).body == "order"


@pytest.mark.slow
async def test_a_send_from_another_thread_or_process_wakes_a_receive(no_poll, qm, aqm, store):
    [receive] = await asleep(qm, [aqm.receive("q")])
    await asyncio.to_thread(qm.send, "q", "thread")
    assert (await soon(receive)).body == "thread"
    [receive] = await asleep(qm, [aqm.session().receive("q")])
    code = "import sys, wsr_mq\nwith wsr_mq.QueueManager('main', sys.argv[1]) as qm: qm.send('q', 'process')"
    await asyncio.to_thread(subprocess.run, [sys.executable, "-c", code, store], check=True)
    assert (await soon(receive)).body == "process"


def test_a_waiter_on_a_stopped_loop_holds_nobody_up(no_poll, qm, aqm):
    async def send_to_a_waiter():
        [receive] = await asleep(qm, [aqm.receive("q")])
        await aqm.send("q", 1)
        return (await soon(receive)).body

    stopped = asyncio.new_event_loop()
    [first] = stopped.run_until_complete(asleep(qm, [aqm.receive("q")]))
    assert asyncio.run(send_to_a_waiter()) == 1
    qm.send("q", 2)
    assert stopped.run_until_complete(soon(first)).body == 2
    stopped.close()


async def test_timeouts_and_delays_end_on_the_real_clock(no_poll, aqm):
    assert await aqm.receive("q", timeout=0) is None
    assert await soon(asyncio.gather(*(aqm.receive("q", timeout=n / 200) for n in range(9)))) == [None] * 9
    await aqm.send("q", "later", delay=0.05)
    assert (await soon(aqm.receive("q"))).body == "later"


async def test_timeouts_and_delays_obey_a_virtual_clock(no_poll, clock):
    with QueueManager("main", ":memory:", clock=clock) as qm:
        qm.create_queue("q")
        aqm = AsyncQueueManager(qm)
        await aqm.send("q", "later", delay=7200)
        short, long = await asleep(qm, [aqm.receive("q", timeout=3600), aqm.receive("q", timeout=9000)])
        clock.advance(3599)
        assert await aqm.receive("q", timeout=0) is None
        assert not short.done()
        clock.advance(1)
        assert (await soon(short), long.done()) == (None, False)
        clock.advance(3600)
        assert (await soon(long)).body == "later"


async def test_a_virtual_clock_that_nobody_moves_jumps_to_the_timeout(clock, monkeypatch):
    monkeypatch.setattr("wsr_mq.testing._clock._PATIENCE", 0.05)
    with QueueManager("main", ":memory:", clock=clock) as qm:
        began = clock.now()
        assert await soon(AsyncQueueManager(qm).receive("DMQ", timeout=600)) is None
        assert (clock.now() - began).total_seconds() == 600


@pytest.mark.parametrize("blocking", [False, True])
async def test_closing_wakes_every_receive_and_ends_the_threads(no_poll, qm, aqm, blocking):
    before = set(threading.enumerate())
    tasks = await asleep(qm, [aqm.session().receive("out"), *(aqm.receive("q") for _ in range(20))])
    qm.close() if blocking else await aqm.close()
    errors = await soon(asyncio.gather(*tasks, return_exceptions=True))
    assert [(type(error), error.error_code, error.manager, error.queue) for error in errors] == [
        (IllegalStateError, "closed", "main", queue) for queue in ["out"] + ["q"] * 20
    ]
    await until(lambda: set(threading.enumerate()) <= before)


async def test_deleting_the_queue_fails_its_waiters_only(qm, aqm):
    gone, other = await asleep(qm, [aqm.receive("q"), aqm.receive("out")])
    qm.delete_queue("q")
    with pytest.raises(InvalidDestinationError):
        await soon(gone)
    await aqm.send("out", 1)
    assert (await soon(other)).body == 1
