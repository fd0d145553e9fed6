"""Sends, receives and sessions mean what they do without asyncio, and leave the loop free."""

import asyncio
import contextlib
import contextvars
import os
import sqlite3
import sys
import threading

import pytest
from aio.tools import asleep, cancelled, soon, until
from internals import before_each_write, delay_owed_settlements
from support import bodies

from wsr_mq import (
    ConfigurationError,
    IllegalStateError,
    InvalidDestinationError,
    InvalidSelectorError,
    MessageFormatError,
    QueueManager,
    TransactionRolledBackError,
)
from wsr_mq.aio import AsyncQueueManager


def test_one_wrapper_serves_successive_loops(qm, aqm):
    async def wait_and_send(n):
        [receive] = await asleep(qm, [aqm.receive("q", selector=f"n = {n}")])
        sent = await aqm.send("q", {"n": n}, properties={"n": n}, priority=7)
        message = await soon(receive)
        return message.id == sent, message.body, message.priority, message.delivery_count, qm.depth("q")

    assert [asyncio.run(wait_and_send(n)) for n in range(3)] == [(True, {"n": n}, 7, 1, 0) for n in range(3)]


async def test_a_session_commits_on_exit_and_rolls_back_on_an_exception(qm, aqm):
    for n in range(3):
        await aqm.send("out", n)
    with pytest.raises(KeyError):
        async with aqm.session() as session:
            await session.send("q", (await session.receive("out")).body)
            raise KeyError("sku")
    assert (bodies(qm, "out"), bodies(qm, "q"), qm.stats("out").last_error.type) == (
        [0, 1, 2],
        [],
        "KeyError",
    )
    async with aqm.session() as session:
        messages = await session.receive_many("out", 5)
        await asyncio.gather(*(session.send("q", message.body) for message in messages))
        assert (qm.depth("q"), [message.delivery_count for message in messages]) == (0, [2, 1, 1])
    assert (bodies(qm, "out"), bodies(qm, "q")) == ([], [0, 1, 2])


async def test_a_session_is_reusable_and_closing_it_rolls_back(qm, aqm):
    session = await aqm.session()
    for body in "ab":
        await session.send("out", body)
    await session.commit()
    await session.receive("out")
    await session.rollback(delay=3600)
    assert (await session.receive("out")).body == "b"
    await session.close()
    await session.close()
    assert ((stats := qm.stats("out")).ready, stats.delayed, stats.in_flight) == (1, 1, 0)
    with pytest.raises(IllegalStateError, match="session is closed"):
        await session.receive("out")


@pytest.mark.parametrize("awaited", [False, True])
async def test_reject_and_enlist_work_with_or_without_await(qm, aqm, awaited):
    threads = []
    await aqm.send("q", "order")
    async with aqm.session() as session:
        message = await session.receive("q")
        for call in (
            session.reject(message, "no"),
            session.enlist(lambda _: threads.append(threading.get_ident())),
        ):
            if awaited:
                await call
    assert (bodies(qm, "DMQ"), len(threads)) == (["order"], 1)
    assert threading.get_ident() not in threads


async def test_a_commit_that_fails_raises_and_returns_the_message(qm, aqm):
    await aqm.send("out", "order")
    with pytest.raises(TransactionRolledBackError):
        async with aqm.session() as session:
            await session.receive("out")
            session.enlist(lambda _: 1 / 0)
    assert qm.stats("out").ready == 1


async def test_errors_are_the_usual_ones_and_say_where():
    async with AsyncQueueManager(qm := QueueManager("main", ":memory:")) as aqm:
        qm.create_queue("q")
        for kind, queue, call in [
            (InvalidDestinationError, "nope", lambda: aqm.receive("nope")),
            (InvalidDestinationError, "nope", lambda: aqm.send("nope", 1)),
            (InvalidDestinationError, None, lambda: aqm.receive(["q"])),
            (InvalidSelectorError, "q", lambda: aqm.receive("q", selector="a =")),
            (ConfigurationError, "q", lambda: aqm.receive("q", timeout=-1)),
            (ConfigurationError, "q", lambda: aqm.session().receive_many("q", 0)),
            (ConfigurationError, None, lambda: aqm.stop("soon")),
            (MessageFormatError, "q", lambda: aqm.send("q", {1, 2})),
        ]:
            with pytest.raises(kind) as caught:
                await call()
            assert (caught.value.manager, caught.value.queue) == ("main", queue)
    for call in lambda: aqm.send("q", 1), lambda: aqm.receive("q"), aqm.session, aqm.start:
        with pytest.raises(IllegalStateError, match="closed"):
            await call()
    await aqm.close()
    await until(lambda: len(asyncio.all_tasks()) == 1)
    with pytest.raises(ConfigurationError, match="not a QueueManager"):
        AsyncQueueManager("shop.db")


async def test_work_that_closing_the_manager_rolled_back_does_not_seem_to_commit(aqm):
    with pytest.raises(IllegalStateError, match="closed"):
        async with aqm.session() as session:
            await session.send("q", 1)
            await aqm.close()


async def test_context_variables_reach_the_threads(qm, aqm):
    user, seen = contextvars.ContextVar("user"), []
    user.set("ann")
    async with aqm.session() as session:
        session.enlist(lambda _: seen.append(user.get()))

    @qm.listener("q")
    async def forward(message, context):
        await aqm.send("out", 1)
        async with aqm.session() as session:
            await session.send("out", 2)

    first = await aqm.send("q", "order")
    await aqm.start()
    assert (seen, [(await soon(aqm.receive("out"))).trace_id for _ in "12"]) == (["ann"], [first, first])
    await aqm.stop()


async def test_a_send_can_join_the_applications_transaction(new_file):
    with (
        QueueManager("main", path := new_file()) as qm,
        contextlib.closing(sqlite3.connect(path, check_same_thread=False)) as connection,
    ):
        qm.create_queue("q")
        await AsyncQueueManager(qm).send("q", 1, connection=connection)
        assert qm.depth("q") == 0
        connection.commit()
        assert qm.depth("q") == 1


@contextlib.contextmanager
def locked(store):
    if store.startswith("postgres"):
        import psycopg

        connection, statement = psycopg.connect(store), "LOCK wsr_mq_messages IN EXCLUSIVE MODE"
    else:
        connection, statement = sqlite3.connect(store), "BEGIN IMMEDIATE"
    with contextlib.closing(connection):
        connection.execute(statement)
        yield


async def test_the_loop_that_holds_the_stores_lock_can_go_on_and_release_it(qm, aqm, store):
    for body in "abc":
        qm.send("q", body)
    session = aqm.session()
    await session.receive("q")
    with locked(store):
        calls = [aqm.send("out", 1), aqm.receive("q"), session.commit(), aqm.start()]
        tasks = [asyncio.ensure_future(call) for call in calls]
        with pytest.raises(asyncio.TimeoutError):  # these give up without waiting for the lock
            await asyncio.wait_for(aqm.receive("q"), 0.05)
        assert await cancelled(asyncio.ensure_future(aqm.send("out", 2)))
        assert not any(task.done() for task in tasks[:3])
    received = (await soon(asyncio.gather(*tasks)))[1]
    await aqm.stop()
    [left] = qm.browse("q")
    assert ({received.body, left.body}, left.delivery_count) == ({"b", "c"}, 0)


@pytest.mark.slow
@pytest.mark.usefixtures("no_collector")
async def test_neither_the_store_nor_a_64_mib_body_is_touched_on_the_loop(new_file):
    touched, body = set(), "x" * 2**26

    def profile(frame, event, _):
        name = frame.f_code.co_filename
        if f"wsr_mq{os.sep}_store" in name or name.endswith(("codec.py", "parser.py")):
            touched.add(frame.f_code.co_name)

    with QueueManager("main", new_file(), durability="process") as qm:
        qm.create_queue("q")
        sys.setprofile(profile)
        try:
            async with AsyncQueueManager(qm) as aqm:
                await aqm.start()
                [receive] = await asleep(qm, [aqm.receive("q", selector="JMSPriority < 5")])
                await aqm.send("q", body)
                whole = (await soon(receive)).body == body
                async with aqm.session() as session:
                    await session.send("q", 1, dedup_key="k")
                    await session.commit()
                    await session.receive("q")
                    await session.rollback()
        finally:
            sys.setprofile(None)
    assert (whole, touched) == (True, set())


async def test_a_session_that_is_opened_just_after_a_receive_writes_nothing_on_the_loop(qm, aqm, monkeypatch):
    writers = set()
    qm.send("q", "order")
    delay_owed_settlements(monkeypatch, 0.5)
    before_each_write(monkeypatch, qm, lambda: writers.add(threading.current_thread()))
    await aqm.receive("q")
    async with aqm.session() as session:
        await session.send("out", "invoice")
    assert writers and threading.current_thread() not in writers
