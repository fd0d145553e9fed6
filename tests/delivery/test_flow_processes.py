"""A queue's limits hold over real processes, and outlast the death of one."""

import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from internals import flow_lock_number, set_poll, sleepers
from support import drain, eventually

from wsr_mq import Rate, run_until_idle

pytestmark = pytest.mark.slow

# Each reports, for each message, two instants between which it certainly held that message.
WORKER = """
import asyncio, sys, threading, time
from wsr_mq import QueueManager

store, kind = sys.argv[1:]
qm = QueueManager("main", store, durability="process")

def handle(message, context):
    began = time.time()
    time.sleep(0.04)
    context.send("out", [message.body, message.delivery_count, began, time.time(), kind])

async def handle_async(message, context):
    began = time.time()
    await asyncio.sleep(0.04)
    context.send("out", [message.body, message.delivery_count, began, time.time(), kind])

def receive():
    while True:
        with qm.session() as session:
            for message in session.receive_many("in", 2):
                handle(message, session)

if kind == "session":
    threading.Thread(target=receive, daemon=True).start()
else:
    selector = "absent IS NULL" if kind == "selector" else None
    qm.listen("in", handle_async if kind == "async" else handle, concurrency=3, selector=selector)
    qm.start()
print("ready", flush=True)
sys.stdin.read()
"""

HOLDER = """
import sys
from wsr_mq import QueueManager

with QueueManager("main", sys.argv[1], lease=2).session() as session:
    print(len(session.receive_many("in", 10, timeout=0)), flush=True)
    sys.stdin.readline()
sys.stdin.read()
"""


@pytest.fixture
def live(open_manager, store):
    return open_manager("main", store, durability="process")


def work_off(qm, store, spawn, count, **options):
    """Four processes handle each message once. Returns the instant before any could, and their reports."""
    qm.create_queue("in", **options)
    qm.create_queue("out")
    for child in [spawn(WORKER, store, kind) for kind in ("plain", "async", "selector", "session")]:
        assert child.stdout.readline() == "ready\n"
    with qm.session() as session:
        for n in range(count):
            session.send("in", n, group=f"g{n % 20}" if n % 2 else None)
        began = time.time()
    eventually(lambda: qm.depth("out") == count, 60)
    reports = drain(qm, "out")
    assert sorted(report[:2] for report in reports) == [[n, 1] for n in range(count)]
    assert len({report[4] for report in reports}) > 1
    return began, reports


@pytest.mark.parametrize("capacity", [None, 1000])
def test_processes_together_never_pass_the_limit_in_flight(live, store, spawn, capacity):
    _, reports = work_off(live, store, spawn, 100, max_in_flight=5, capacity=capacity)
    spans = [report[2:4] for report in reports]
    assert 1 < max(sum(start <= instant < end for start, end in spans) for instant, _ in spans) <= 5


def test_processes_together_never_pass_the_rate(live, store, spawn):
    began, reports = work_off(live, store, spawn, 200, rate=Rate(100, burst=5))
    for count, instant in enumerate(sorted(report[2] for report in reports), 1):
        assert count <= 5 + (instant - began) * 100


def hold_both_slots(qm, store, spawn):
    qm.create_queue("in", max_in_flight=2, backoff=0)
    for body in "abc":
        qm.send("in", body)
    holder = spawn(HOLDER, store)
    assert holder.stdout.readline() == "2\n"
    assert drain(qm, "in") == []
    return holder


def test_a_killed_holders_slots_come_back_with_its_messages(live, store, spawn):
    hold_both_slots(live, store, spawn).kill()
    with live.session() as session:
        first = session.receive("in", timeout=15)
        second = session.receive("in", timeout=0)
        assert session.receive("in", timeout=0) is None
    assert [(each.body, each.delivery_count) for each in (first, second)] == [("a", 2), ("b", 2)]
    assert drain(live, "in") == ["c"]


@pytest.mark.posix("hints between processes")
def test_a_slot_that_another_process_frees_wakes_a_waiter(monkeypatch, live, store, spawn):
    set_poll(monkeypatch, 3600)
    holder = hold_both_slots(live, store, spawn)
    with ThreadPoolExecutor(1) as threads:
        try:
            receive = threads.submit(live.receive, "in")
            eventually(lambda: sleepers(live, "in"))
            time.sleep(0.3)
            assert not receive.done()
            print(file=holder.stdin, flush=True)
            assert receive.result(10).body == "c"
        finally:
            live.close()


@pytest.mark.parametrize("new_store", ["postgres"], indirect=True)
def test_a_commit_does_not_wait_for_a_claim_elsewhere(live, store):
    """It would also claim the next message. But the other claim may be waiting for one of its locks."""
    live.create_queue("in", max_in_flight=5)
    for body in "ab":
        live.send("in", body)

    with ThreadPoolExecutor(1) as threads, psycopg.connect(store, autocommit=True) as claimer:

        def handle(message, context):
            if message.body == "a":
                claimer.execute("SELECT pg_advisory_lock(%s)", [flow_lock_number(live, "in")])

        live.listen("in", handle)
        running = threads.submit(run_until_idle, live, raise_errors=True)
        eventually(lambda: live.depth("in") == 1, 5)
    running.result()
    assert live.depth("in") == 0
