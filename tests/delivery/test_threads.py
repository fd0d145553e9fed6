"""Which threads a manager has, and how many handlers run at once."""

import asyncio
import gc
import threading
import tracemalloc

import pytest
from internals import set_limit
from support import drain, eventually

from wsr_mq import ConfigurationError

FEW = 12  # more than a manager's own threads, and well under the numbers of things below


@pytest.fixture
def live(open_manager, store):
    qm = open_manager("main", store, durability="process")
    qm.create_queue("in", backoff=0)
    qm.create_queue("out")
    return qm


@pytest.fixture
def new_threads():
    """Returns the threads that have been started since the test began, and still run."""
    before = set(threading.enumerate())
    return lambda: set(threading.enumerate()) - before


def send_all(qm, bodies):
    with qm.session() as session:
        for body in bodies:
            session.send("in", body)


def test_threads_do_not_grow_with_queues_or_listeners(new_threads, live):
    for n in range(30):
        live.create_queue(f"q{n}")
        live.listen(f"q{n}", lambda message, context: context.send("out", message.body), concurrency=4)
    live.start()
    for n in range(30):
        live.send(f"q{n}", n)
        assert live.receive("out", timeout=10).body == n
    assert len(new_threads()) < FEW


@pytest.mark.parametrize("deleted", [False, True])
def test_threads_do_not_grow_with_transfer_queues(new_threads, live, open_manager, connect, deleted):
    peer = open_manager("peer", ":memory:")
    connect(live, peer)
    live.start()
    for n in range(20):
        peer.create_queue(f"q{n}")
        live.create_transfer_queue(f"to{n}", manager="peer", queue=f"q{n}")
        live.send(f"to{n}", n)
        assert peer.receive(f"q{n}", timeout=10).body == n
        eventually(lambda: live.depth(f"to{n}") == 0)  # noqa: B023
        if deleted:
            live.delete_queue(f"to{n}")
    assert len(new_threads()) < FEW


def test_a_plain_handler_is_given_a_thread_only_when_it_has_a_message(new_threads, live, hang):
    live.listen("in", hang, concurrency=10_000)
    live.start()
    assert len(new_threads()) < FEW
    send_all(live, ["hang"] * 20)
    hang.reached(20)
    assert 20 <= len(new_threads()) < 20 + FEW


@pytest.mark.parametrize("form", ["function", "class"])
def test_async_handlers_take_no_threads(new_threads, live, form):
    waiting, everyone = [], asyncio.Event()

    async def wait_for_the_others(message, context):
        waiting.append(threading.get_ident())
        if len(waiting) == 120:
            context.send("out", len(new_threads()))
            everyone.set()
        await asyncio.wait_for(everyone.wait(), 10)

    class Bean:
        async def on_message(self, message, context):
            await wait_for_the_others(message, context)

    live.listen("in", Bean if form == "class" else wait_for_the_others, concurrency=120)
    send_all(live, range(120))
    live.start()
    assert live.receive("out", timeout=10).body < FEW
    eventually(lambda: live.depth("in") == 0)
    assert (len(waiting), len(set(waiting))) == (120, 1)


@pytest.mark.parametrize("concurrency", [10_001, 10**9])
def test_a_concurrency_past_the_limit_is_refused_at_once(live, concurrency):
    with pytest.raises(ConfigurationError, match="at most 10,000"):
        live.listen("in", print, concurrency=concurrency)
    live.start()
    assert list(live.workers()) == []


@pytest.mark.parametrize("form", ["function", "class", "async"])
def test_concurrency_holds_across_stop_and_start_and_only_free_workers_claim(live, hang, form):
    class Bean:
        on_message = hang

    async def awaited(message, context):
        await asyncio.to_thread(hang, message, context)

    live.listen("in", {"function": hang, "class": Bean, "async": awaited}[form], concurrency=2)
    live.create_queue("probe")
    live.listen("probe", lambda message, context: None)
    send_all(live, ["hang"] * 6)
    live.start()
    hang.reached(2)
    for _ in range(3):
        live.stop(timeout=0)
        live.start()
        live.send("probe", "shows that the manager has had its chance to claim")
        eventually(lambda: live.depth("probe") == 0)
    assert (len(hang.hung), live.stats("in").in_flight) == (2, 2)
    assert [message.delivery_count for message in live.browse("in")][-4:] == [0] * 4
    hang.release()
    eventually(lambda: live.depth("in") == 0)
    assert len(hang.hung) == len(drain(live, "out")) == 6


@pytest.mark.parametrize("concurrency", [1, 4])
def test_an_instance_of_a_handler_class_stays_on_the_thread_that_made_it(live, concurrency):
    uses = []

    class Bean:
        def __init__(self):
            self.home = threading.current_thread()

        def on_message(self, message, context):
            uses.append((self, threading.current_thread()))

    live.listen("in", Bean, concurrency=concurrency)
    live.listen("out", lambda message, context: context.send("in", message.body), concurrency=4)
    for _ in range(2):
        live.start()
        for n in range(20):
            live.send(["in", "out"][n % 2], n)
        eventually(lambda: live.depth("out") == live.depth("in") == 0)
        live.stop()
    assert [thread is bean.home for bean, thread in uses] == [True] * 40
    assert len({bean for bean, _ in uses}) <= 2 * concurrency


@pytest.mark.slow
@pytest.mark.parametrize("use", ["receive", "selector", "transfer"])
def test_a_deleted_queue_leaves_no_memory_behind(open_manager, connect, monkeypatch, use):
    # A pool grows whenever two threads happen to meet, and each connection's statements take 100 blocks.
    set_limit(monkeypatch, "pool's connections", 1)
    live = open_manager(durability="process")
    peer = open_manager("peer", ":memory:")
    peer.create_queue("in")
    connect(live, peer)
    live.start()

    def blocks_after(names):
        for name in names:
            if use == "transfer":
                live.create_transfer_queue(name, manager="peer", queue="in")
                live.send(name, "order")
                assert peer.receive("in", timeout=10)
                eventually(lambda: live.depth(name) == 0)  # noqa: B023
            else:
                live.create_queue(name)
                live.receive(name, timeout=0.001, selector="n = 1" if use == "selector" else None)
            live.delete_queue(name)
        gc.collect()
        library = tracemalloc.Filter(True, "*/wsr_mq/*")
        return len(tracemalloc.take_snapshot().filter_traces([library]).traces)

    tracemalloc.start()
    try:
        warm = blocks_after(f"first.{n}" for n in range(20))
        grown = blocks_after(f"second.{n}" for n in range(200)) - warm
    finally:
        tracemalloc.stop()
    assert grown < 100  # half of what one block for each queue would make
