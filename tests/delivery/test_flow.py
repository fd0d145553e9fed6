"""A queue's limits and deferrals, as listeners, waiting receives and transfers meet them."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from internals import around_the_next_write, before_each_write, record_queries, set_poll, sleepers
from support import drain, eventually

from wsr_mq import ConfigurationError, Rate, run_until_idle
from wsr_mq.aio import AsyncQueueManager

HOUR = 3600
ALL = "absent IS NULL"


def fill(qm, bodies, **options):
    qm.create_queue("in", **options)
    with qm.session() as session:
        return [session.send("in", body) for body in bodies]


def listen(qm, kind, handle, concurrency=3):
    async def handle_async(message, context):
        handle(message, context)

    selector = ALL if kind == "selector" else None
    qm.listen("in", handle_async if kind == "async" else handle, concurrency=concurrency, selector=selector)


@pytest.fixture
def seconds(clock):
    start = clock.now()
    return lambda: (clock.now() - start).total_seconds()


@pytest.fixture
def live(monkeypatch, open_manager, store):
    """On the real clock, and with no poll to make up for a lost wake-up."""
    set_poll(monkeypatch, HOUR)
    return open_manager("main", store, durability="process")


kinds = pytest.mark.parametrize("kind", ["plain", "async", "selector"])


@kinds
def test_run_until_idle_stops_at_a_rate_or_advances_through_it(qm, seconds, kind):
    fill(qm, "abcde", rate=Rate(2, burst=2))
    seen = []
    listen(qm, kind, lambda message, context: seen.append((message.body, seconds())))
    run_until_idle(qm)
    assert seen == [("a", 0), ("b", 0)]
    run_until_idle(qm, advance=True)
    assert seen[2:] == [("c", 0.5), ("d", 1), ("e", 1.5)]
    assert seconds() == 1.5


def test_run_until_idle_ends_when_a_session_has_the_last_slot(qm, seconds):
    fill(qm, "ab", max_in_flight=1)
    seen = []
    listen(qm, "plain", lambda message, context: seen.append(message.body))
    with qm.session() as session:
        session.receive("in", timeout=0)
        run_until_idle(qm, advance=True)
        assert (seen, seconds()) == ([], 0)
    run_until_idle(qm)
    assert seen == ["b"]


@kinds
def test_a_deferral_can_hold_the_whole_queue_back(qm, open_manager, store, clock, seconds, kind):
    first, second = fill(qm, "ab", max_deliveries=1)
    seen = []

    def handle(message, context):
        seen.append((message.body, seconds(), message.delivery_count))
        if len(seen) == 1:
            context.defer(30, whole_queue=True)

    listen(qm, kind, handle)
    run_until_idle(qm)
    other = open_manager("main", store, clock=clock)
    other.create_queue("in", max_deliveries=1)
    other.send("in", "c")
    assert drain(other, "in") == drain(other, "in", selector=ALL) == []
    assert len(qm.events(second)) == 1
    assert qm.events(first)[-1].facts["whole_queue"] is True
    run_until_idle(qm, advance=True)
    assert seen == [("a", 0, 1), ("a", 30, 1), ("b", 30, 1), ("c", 30, 1)]


def defer_queue(qm, delay):
    """Has a listener defer the whole queue, with a message that is then removed."""
    id = qm.send("in", "deferred", priority=9)

    def handle(message, context):
        context.defer(delay, whole_queue=True)

    qm.listen("in", handle)
    run_until_idle(qm)
    assert qm.purge("in", ids=[id]) == 1


@pytest.mark.parametrize("backlog", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("selector", [None, ALL])
def test_a_deferral_stops_a_receive_that_has_already_looked(
    monkeypatch, qm, open_manager, store, clock, selector, backlog
):
    fill(qm, "b")
    with qm.session() as session:
        for n in range(600 if backlog else 0):  # more than a claim sweeps at once
            session.send("in", n, delay=1)
    other = open_manager("main", store, clock=clock)
    done = []

    def overtake():
        if not done:
            done.append(defer_queue(other, 30))
            clock.advance(1)

    before_each_write(monkeypatch, qm, overtake)
    assert qm.receive("in", timeout=0, selector=selector) is None
    assert done
    clock.advance(29)
    assert qm.receive("in", timeout=0, selector=selector).body == "b"


def test_a_shorter_deferral_does_not_end_a_longer_one(qm, clock):
    fill(qm, "abc")
    together = threading.Barrier(2)

    def handle(message, context):
        together.wait(10)
        if message.body == "b":
            eventually(lambda: qm.stats("in").delayed == 1)
        context.defer(60 if message.body == "a" else 1, whole_queue=True)

    qm.listen("in", handle, concurrency=2)
    qm.start()
    eventually(lambda: qm.stats("in").delayed == 2)
    qm.stop()
    clock.advance(59)
    assert drain(qm, "in") == []
    clock.advance(1)
    assert drain(qm, "in") == list("abc")


def test_whole_queue_must_be_true_or_false(qm):
    fill(qm, "a")
    qm.listen("in", lambda message, context: context.defer(1, whole_queue="no"))
    with pytest.raises(ConfigurationError, match="whole_queue is 'no'"):
        run_until_idle(qm, raise_errors=True)


@pytest.mark.parametrize("group", [None, "g"])
@pytest.mark.parametrize("limit", ["rate", "max_in_flight"])
def test_a_transfer_keeps_to_the_limits(monkeypatch, qm, open_manager, clock, seconds, limit, group):
    peer = open_manager("peer", clock=clock)
    peer.create_queue("in")
    limits = {"rate": Rate(1, burst=2)} if limit == "rate" else {"max_in_flight": 2}
    qm.create_transfer_queue("out", manager="peer", queue="in", **limits)
    qm.connect("peer", peer)
    for body in "abcde":
        qm.send("out", body, group=group)
    requests = []
    before_each_write(monkeypatch, peer, lambda: requests.append((seconds(), qm.stats("out").in_flight)))
    run_until_idle(qm, advance=True)
    assert requests == ([(0, 2), (1, 1), (2, 1), (3, 1)] if limit == "rate" else [(0, 2), (0, 2), (0, 1)])
    assert drain(peer, "in") == list("abcde")


@kinds
def test_a_started_listener_is_woken_at_each_opening(live, kind):
    fill(live, range(10), rate=100)
    seen = []
    listen(live, kind, lambda message, context: seen.append(message.body))
    began = time.monotonic()
    live.start()
    eventually(lambda: len(seen) == 10, 10)
    assert time.monotonic() - began >= 0.09


@pytest.mark.parametrize("selector", [None, ALL])
def test_listeners_together_keep_to_the_limit_in_flight_and_follow_an_alteration(live, hang, selector):
    fill(live, ["hang"] * 8, max_in_flight=2)
    live.create_queue("out")
    for _ in range(2):
        live.listen("in", hang, concurrency=4, selector=selector)
    live.start()
    for held, started, change in [
        (2, 2, hang.release),
        (2, 3, lambda count: live.alter_queue("in", max_in_flight=5)),
        (5, 6, lambda count: hang.release()),
    ]:
        hang.reached(started)
        eventually(lambda: sleepers(live, "in") >= 1)
        assert (live.stats("in").in_flight, len(hang.hung)) == (held, started)
        change(1)
    eventually(lambda: live.depth("out") == 8)


def test_an_opening_reaches_an_idle_listener_while_the_others_are_busy(live, hang):
    live.create_queue("in", rate=50)
    live.create_queue("out")
    for _ in range(5):
        live.listen("in", hang)
    live.start()
    for _ in range(5):
        live.send("in", "hang")
    eventually(lambda: len(hang.hung) == 5, 10)


@pytest.mark.parametrize("selector", [None, ALL])
def test_each_waiting_thread_is_woken_in_its_turn(live, selector):
    live.create_queue("in")
    with ThreadPoolExecutor(6) as threads:
        try:
            receives = [threads.submit(live.receive, "in", selector=selector) for _ in range(6)]
            eventually(lambda: sleepers(live, "in") == 6)
            fill(live, range(6), rate=50)
            assert sorted(receive.result(10).body for receive in receives) == list(range(6))
        finally:
            live.close()


@pytest.mark.parametrize("limit", [{"rate": 100}, {"max_in_flight": 1}], ids=str)
@pytest.mark.parametrize("transacted", [False, True])
def test_each_waiting_task_is_woken_in_its_turn(live, limit, transacted):
    fill(live, range(6), **limit)
    aqm = AsyncQueueManager(live)

    async def receive():
        if not transacted:
            return await aqm.receive("in")
        async with aqm.session() as session:
            message = await session.receive("in")
            assert "rate" in limit or live.stats("in").in_flight == 1
            return message

    async def main():
        return await asyncio.wait_for(asyncio.gather(*[receive() for _ in range(6)]), 10)

    began = time.monotonic()
    assert sorted(message.body for message in asyncio.run(main())) == list(range(6))
    assert "rate" not in limit or time.monotonic() - began >= 0.05


def test_a_receive_that_loses_a_token_to_another_takes_the_next(monkeypatch, qm, open_manager, store, clock):
    """The next one comes just after its claim has failed, so there is no opening left to wait for."""
    fill(qm, "ab", rate=1)
    other = open_manager("main", store, clock=clock)
    taken = []
    around_the_next_write(monkeypatch, qm, lambda: taken.extend(drain(other, "in")), lambda: clock.advance(1))
    assert (drain(qm, "in"), taken) == (["b"], ["a"])


@pytest.mark.slow
def test_a_free_slot_wakes_few_of_many_waiters_and_till_then_none_looks(monkeypatch, live, hang):
    fill(live, ["hang"] * 50, max_in_flight=1)
    live.create_queue("out")
    for _ in range(40):
        live.listen("in", hang)
    queries = record_queries(monkeypatch)

    def quiet():
        before = len(queries)
        time.sleep(0.05)
        return sleepers(live, "in") >= 39 and len(queries) == before

    with live.session() as session:
        session.receive("in", timeout=0)
        live.start()
        eventually(quiet)
        queries.clear()
    hang.reached()
    eventually(quiet)
    assert 0 < len(queries) < 40, queries
    live.purge("in")


@pytest.mark.slow
def test_an_opening_wakes_few_of_many_waiters(monkeypatch, live, hang):
    fill(live, ["hang"] * 50, rate=2)
    live.create_queue("out")
    for _ in range(40):
        live.listen("in", hang)
    live.start()
    eventually(lambda: sleepers(live, "in") + len(hang.hung) == 40)
    queries, handled = record_queries(monkeypatch), len(hang.hung)
    eventually(lambda: len(hang.hung) > handled and sleepers(live, "in") + len(hang.hung) == 40)
    assert 0 < len(queries) < 30 * (len(hang.hung) - handled), queries
    live.purge("in")


def test_a_hub_keeps_to_its_receptions_limits_and_to_the_pace_of_a_redrive(system, seconds):
    hub, ran, down = system.hub, [], [True]
    hub.alter_queue("requests", rate=1, max_in_flight=1, max_deliveries=1)

    def charge():
        ran.append(seconds())
        if down:
            raise RuntimeError("the gateway is down")
        return "paid"

    @system.hcsc.process("order", persistent=True)
    def order(request, process):
        return process.step("charge", charge)

    calls = [system.requester.send("order", n) for n in range(3)]
    system.run()
    assert (ran, hub.depth("DMQ")) == ([0, 1, 2], 3)
    down.clear()
    assert hub.redrive(rate=Rate(1, per=10), priority=1) == 3
    system.run()
    assert ran[3:] == [3, 12, 22]
    assert [system.requester.reply(call, timeout=0).body for call in calls] == ["paid"] * 3
