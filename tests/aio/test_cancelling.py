"""However a call is cancelled, each message reaches the caller or stays where it was, uncounted."""

import asyncio
import contextlib
import gc
import itertools
import random
import sys
import threading

import pytest
from aio.tools import asleep, cancelled, soon, until
from support import bodies, drain, eventually, logged

from wsr_mq import IllegalStateError, QueueFullError, StoreError
from wsr_mq.aio._bridge import bridge_of


def untouched(qm, queue="q"):
    """The bodies, once it is certain that none is held, counted or dead."""
    assert (qm.stats(queue).in_flight, qm.depth("DMQ")) == (0, 0)
    assert not any(message.delivery_count for message in qm.browse(queue))
    return bodies(qm, queue)


class Saboteur:
    """Cancels its task at a coroutine's nth suspension, and with `again` at every later one.

    If `late`, the cancel lands when what was awaited is done, but before the coroutine has learnt of it.
    """

    def __init__(self, coroutine, point, late, again):
        self.coroutine, self.point, self.late, self.again = coroutine, point, late, again
        self.struck = False

    def __await__(self):
        resume, value = self.coroutine.send, None
        for n in itertools.count():
            try:
                awaited = resume(value)
            except StopIteration as end:
                return end.value
            if n == self.point or (self.again and self.point < n < self.point + 4):
                self.struck, task = True, asyncio.current_task()
                if self.late:
                    awaited.add_done_callback(lambda _, task=task: task.cancel())
                else:
                    task.cancel()
            try:
                resume, value = self.coroutine.send, (yield awaited)
            except BaseException as error:
                resume, value = self.coroutine.throw, error


async def sweep(make):
    """Yields the task of `make()`, cancelled at each point in each way, and at last undisturbed."""
    for late, again in itertools.product([False, True], repeat=2):
        for point in itertools.count():
            saboteur = Saboteur(make(), point, late, again)
            task = asyncio.ensure_future(saboteur)
            await asyncio.wait([task], timeout=20)
            assert task.cancelled() == saboteur.struck  # no cancel is swallowed
            yield task
            if not saboteur.struck:
                assert point
                break


@pytest.mark.parametrize("waits", [False, True])
@pytest.mark.parametrize("group", [None, "g"])
async def test_a_receive_cancelled_at_any_point_takes_nothing(qm, aqm, group, waits):
    def make():
        for body in "ab":
            qm.send("q", body, group=group, delay=0.01 * waits)
        return aqm.receive("q")

    async for task in sweep(make):
        got = [] if task.cancelled() else [task.result().body]
        assert got + untouched(qm) == ["a", "b"]
        qm.purge("q")


async def test_a_session_outlives_a_receive_cancelled_at_any_point(qm, aqm):
    session = aqm.session()

    def make():
        for body in "ab":
            qm.send("q", body)
        return session.receive_many("q", 2)

    async for task in sweep(make):
        await session.commit()
        got = [] if task.cancelled() else [message.body for message in task.result()]
        assert got + untouched(qm) == ["a", "b"]
        qm.purge("q")


@pytest.mark.parametrize("ending", ["exit", "commit", "rollback", "close", "raise"])
async def test_a_transaction_cancelled_at_any_point_is_whole_or_absent(qm, aqm, ending):
    seen = []

    async def move():
        with contextlib.suppress(KeyError):
            async with aqm.session() as session:
                seen.append(await session.receive("out"))
                await session.send("q", seen[0].body)
                if ending == "raise":
                    raise KeyError
                if ending != "exit":
                    await getattr(session, ending)()

    qm.send("out", "order")
    async for task in sweep(move):
        assert task.cancelled() or qm.depth("q") == (ending in ("exit", "commit"))
        assert bodies(qm, "out") + bodies(qm, "q") == ["order"]
        assert qm.stats("out").in_flight == 0
        assert all(message.delivery_count == len(seen) for message in qm.browse("out"))
        qm.purge("q"), qm.purge("out"), seen.clear(), qm.send("out", "order")


async def claiming(tap, receive):
    """The task of a receive whose commit has happened, though the task cannot know it yet."""
    tap.stall_next_commit()
    task = asyncio.ensure_future(receive)
    await until(tap.committed.is_set)
    return task


async def cancel_and_go_on(tap, task):
    task.cancel()
    tap.go_on.set()
    assert await cancelled(task)


@pytest.mark.parametrize("body", ["small", {"large": "é" * 5000}, bytes(2**20 + 1)], ids=type)
async def test_a_claimed_message_returns_as_it_was(qm, aqm, tap, logs, body):
    qm.create_queue("q", capacity=2)
    sent = qm.send("q", body, properties={"a": 1}, correlation_id="c", ttl=3600)
    qm.send("q", "next")
    before = list(qm.browse("q")), qm.events(sent), len(logs)
    task = await claiming(tap, aqm.receive("q"))
    assert qm.stats("q").in_flight == 1
    await cancel_and_go_on(tap, task)
    assert (list(qm.browse("q")), qm.events(sent), len(logs)) == before
    assert bodies(qm, "q", ids=[sent]) == [body]
    with pytest.raises(QueueFullError):
        qm.send("q", "third")
    assert drain(qm, "q", selector="JMSCorrelationID = 'c'") == [body]


async def test_a_dead_message_returns_with_its_story(qm, aqm, tap):
    qm.send("q", "order", group="g")
    with qm.session() as session:
        session.reject(session.receive("q"), "no")
    before = list(qm.browse("DMQ"))
    await cancel_and_go_on(tap, await claiming(tap, aqm.receive("DMQ")))
    assert (list(qm.browse("DMQ")), qm.redrive()) == (before, 1)


async def test_nobody_can_overtake_a_groups_message_that_returns(qm, aqm, tap):
    for body in "abc":
        qm.send("out", body, group="g")
    task = await claiming(tap, aqm.receive("out"))
    assert (await aqm.receive("out", timeout=0), qm.receive("out", timeout=0)) == (None, None)
    await cancel_and_go_on(tap, task)
    assert drain(qm, "out") == ["a", "b", "c"]


@pytest.mark.parametrize("outer_cancel", [False, True])
async def test_wait_for_never_drops_a_message_whose_claim_it_interrupts(qm, aqm, tap, outer_cancel):
    qm.send("q", "order")
    receive = await claiming(tap, aqm.receive("q"))
    task = asyncio.ensure_future(asyncio.wait_for(receive, 20 if outer_cancel else 0.001))
    await asyncio.sleep(0)
    if outer_cancel:
        task.cancel()
    await asyncio.wait([task], timeout=0.002)  # a later timer than its own
    await asyncio.sleep(0)
    tap.go_on.set()
    with pytest.raises(asyncio.CancelledError if outer_cancel else asyncio.TimeoutError):
        await task
    assert untouched(qm) == ["order"]


async def test_a_store_that_fails_gets_the_message_back_when_it_works_again(qm, aqm, tap, logs, monkeypatch):
    monkeypatch.setattr("wsr_mq._delivery.owed.RETRY", 0.01)
    qm.send("q", "order")
    task = await claiming(tap, aqm.receive("q"))
    tap.errors += [StoreError("the disk is full")] * 3
    await cancel_and_go_on(tap, task)
    await until(lambda: logged(logs, "store.failed"))
    await until(lambda: qm.stats("q").ready)
    assert untouched(qm) == ["order"]


@pytest.mark.parametrize("transacted", [False, True])
@pytest.mark.parametrize("cancel", [False, True])
async def test_a_close_returns_a_message_on_its_way(qm, aqm, tap, open_manager, store, cancel, transacted):
    qm.send("q", "order")
    task = await claiming(tap, (aqm.session() if transacted else aqm).receive("q"))
    if cancel:
        task.cancel()
    tap.go_on.set()
    qm.close()
    with pytest.raises(asyncio.CancelledError if cancel else IllegalStateError):
        await task
    assert untouched(open_manager("main", store)) == ["order"]


@pytest.mark.parametrize("transacted", [False, True])
def test_the_end_of_asyncio_run_returns_a_message_on_its_way(qm, aqm, tap, transacted):
    async def main():
        await asleep(qm, [aqm.receive("out")])
        await claiming(tap, (aqm.session() if transacted else aqm).receive("q"))
        asyncio.get_running_loop().call_later(0.01, tap.go_on.set)

    qm.send("q", "order")
    asyncio.run(main())
    assert untouched(qm) == ["order"]


@pytest.mark.slow
def test_a_loop_that_is_closed_under_its_task_loses_nothing(qm, aqm, tap):
    qm.send("q", "order")
    loop = asyncio.new_event_loop()
    loop.set_exception_handler(lambda *_: None)  # it complains of the pending task
    loop.run_until_complete(claiming(tap, aqm.receive("q")))
    loop.close()
    tap.go_on.set()
    eventually(lambda: (gc.collect(), qm.stats("q").ready)[1])
    assert untouched(qm) == ["order"]


async def test_a_cancelled_send_can_be_repeated_with_its_key(qm, aqm, tap):
    await cancel_and_go_on(tap, await claiming(tap, aqm.send("q", "order", dedup_key="k")))
    await aqm.send("q", "order", dedup_key="k")
    assert bodies(qm, "q") == ["order"]


async def by_cancel(call, seconds):
    task = asyncio.ensure_future(call)
    for _ in "12":
        await asyncio.wait([task], timeout=seconds)
        task.cancel()
    await asyncio.wait([task])
    return None if task.cancelled() else task.result()


async def by_timeout(call, seconds):
    async with asyncio.timeout(seconds):
        return await call


@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.slow
async def test_a_storm_of_cancels_delivers_each_message_once(qm, aqm, ordered):
    qm.create_queue("q", max_deliveries=1, ordered=ordered)
    chance, got, count = random.Random(8), [], 80
    ways = [by_cancel, asyncio.wait_for, *[by_timeout] * (sys.version_info >= (3, 11))]

    async def consume(transacted):
        async with aqm.session() as session:
            while len(got) < count:
                with contextlib.suppress(asyncio.TimeoutError):
                    call = (session if transacted else aqm).receive("q")
                    if message := await chance.choice(ways)(call, 0.1 * chance.random() ** 5):
                        got.append((message.body, message.delivery_count))
                        await session.commit()

    async def produce():
        for n in range(count):
            await aqm.send("q", n)

    await soon(asyncio.gather(produce(), *(consume(n % 2) for n in range(8))))
    assert (sorted(got), untouched(qm)) == ([(n, 1) for n in range(count)], [])


async def test_a_cancelled_receive_that_wakes_late_leaves_the_next_ones_claim_alone(qm, aqm, monkeypatch):
    attend, stuck, go_on = qm._ledger.store.register_owner, threading.Event(), threading.Event()

    def slow_at_first(owner):
        if not stuck.is_set():
            stuck.set()
            go_on.wait(20)
        attend(owner)

    qm.send("q", "order")
    monkeypatch.setattr(qm._ledger.store, "register_owner", slow_at_first)
    async with aqm.session() as session:
        first = asyncio.ensure_future(session.receive("q"))
        await until(stuck.is_set)
        [late] = bridge_of(qm)._pending
        first.cancel()
        await asyncio.wait([first])
        assert (await session.receive("q")).body == "order"
        go_on.set()
        await until(lambda: not late._working.locked())
    assert (qm.depth("q"), qm.depth("DMQ")) == (0, 0)
