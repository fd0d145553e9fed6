"""What waiting costs, counted in queries and writes."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from internals import before_each_write, record_queries, set_poll, sleepers
from support import eventually

MANY = 40
HOUR = 3600


@pytest.fixture
def live(open_manager, store):
    qm = open_manager("main", store, durability="process")
    qm.create_queue("in")
    return qm


@pytest.fixture
def queries(monkeypatch):
    return record_queries(monkeypatch)


@pytest.fixture
def no_poll(monkeypatch):
    set_poll(monkeypatch, HOUR)


def wait_for_quiet(qm, queries, waiters):
    def quiet():
        before = len(queries)
        time.sleep(0.02)
        return sleepers(qm, "in") == waiters and len(queries) == before

    eventually(quiet)


@pytest.mark.parametrize("kind", ["workers", "tasks", "listeners", "selectors"])
def test_one_message_wakes_one_of_many_handlers(no_poll, live, queries, kind):
    handled = threading.Semaphore(0)

    def handle(message, context):
        handled.release()

    async def handle_async(message, context):
        handled.release()

    if kind in ("workers", "tasks"):
        waiters = 1
        live.listen("in", handle if kind == "workers" else handle_async, concurrency=MANY)
    else:
        waiters = MANY
        for n in range(MANY):
            live.listen("in", handle, selector=f"n = {n}" if kind == "selectors" else None)
    live.start()
    wait_for_quiet(live, queries, waiters)
    for n in (MANY - 1, MANY // 2):
        queries.clear()
        live.send("in", "order", properties={"n": n})
        assert handled.acquire(timeout=10)
        wait_for_quiet(live, queries, waiters)
        assert 0 < len(queries) < MANY, queries


@pytest.mark.parametrize("selective", [False, True])
def test_one_message_wakes_one_of_many_receiving_threads(no_poll, live, queries, selective):
    with ThreadPoolExecutor(MANY) as threads:
        try:
            selectors = [f"n = {n}" if selective else None for n in range(MANY)]
            receives = [threads.submit(live.receive, "in", selector=selector) for selector in selectors]
            wait_for_quiet(live, queries, MANY)
            queries.clear()
            live.send("in", "order", properties={"n": MANY // 2})
            done = eventually(lambda: [receive for receive in receives if receive.done()])
            wait_for_quiet(live, queries, MANY - 1)
            assert [receive.result().body for receive in done] == ["order"]
            assert 0 < len(queries) < MANY, queries
        finally:
            live.close()


def test_a_message_that_no_selector_matches_costs_nothing_while_it_waits(monkeypatch, live, queries):
    set_poll(monkeypatch, 0.05)
    for n in range(100):
        live.listen("in", print, selector=f"n = {n}")
    live.start()
    live.send("in", "for nobody", properties={"n": -1})
    wait_for_quiet(live, queries, 100)
    queries.clear()
    time.sleep(0.2)
    eventually(lambda: queries)
    assert len(queries) < 100  # the polls together cost less than one look by each listener
    assert live.stats("in").ready == 1


@pytest.mark.parametrize("transacted", [False, True])
@pytest.mark.parametrize("state", ["never used", "just emptied", "delayed", "unmatched", "paused"])
def test_a_receive_that_finds_nothing_takes_no_write_lock(monkeypatch, live, state, transacted):
    if state != "never used":
        live.send("in", "first")
        assert live.receive("in", timeout=0).body == "first"
    if state in ("delayed", "unmatched", "paused"):
        live.send("in", "second", delay=HOUR if state == "delayed" else 0)
    if state == "paused":
        live.pause("in")
    writes = []
    before_each_write(monkeypatch, live, lambda: writes.append(1))
    with live.session() as session:
        receiver = session if transacted else live
        assert receiver.receive("in", timeout=0, selector="n = 1" if state == "unmatched" else None) is None
    assert writes == []
    live.create_queue("shows.that.writes.are.counted")
    assert writes
