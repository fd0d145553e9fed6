"""What an operator sees of the workers, and of how long messages wait for them."""

import os
import re
import socket
import subprocess
import sys

import pytest
from support import KILLED, bodies, eventually

from wsr_mq import diagnose, run_until_idle

HANGING_WORKER = """
import sys
from wsr_mq import QueueManager

qm = QueueManager("main", sys.argv[1], lease=1)
qm.listen("in", lambda message, context: (print("handling", flush=True), sys.stdin.readline()), concurrency=3)
qm.run()
"""

SHOP = """
import os, signal, sys, threading, structlog
from wsr_mq import QueueManager

structlog.configure(logger_factory=structlog.ReturnLoggerFactory())
qm = QueueManager("main", sys.argv[1], lease=1)
qm.listen("hung", lambda message, context: threading.Event().wait())
qm.listen("poisonous", lambda message, context: os.kill(os.getpid(), 9))
qm.listen("limited", lambda message, context: context.defer(3600))
qm.listen("in", lambda message, context: context.send("out", message.body))
qm.run()
"""


@pytest.fixture(autouse=True)
def queues(qm):
    qm.create_queue("in", backoff=100)
    qm.create_queue("out")


def test_workers_lists_each_listener_from_its_start_to_its_stop(qm, hang):
    qm.listen("in", hang, concurrency=3)
    assert qm.workers() == []
    qm.start()
    (worker,) = qm.workers()
    assert (worker.queue, worker.host, worker.pid) == ("in", socket.gethostname(), os.getpid())
    assert (worker.concurrency, worker.handling) == (3, {})
    qm.listen("in", hang)
    eventually(lambda: sorted(worker.concurrency for worker in qm.workers()) == [1, 3])
    qm.stop()
    assert qm.workers() == []


def test_handling_has_the_instant_at_which_each_delivery_began(qm, clock, hang):
    qm.listen("in", hang, concurrency=2)
    qm.start()
    began = {}
    for count in (1, 2):
        began[qm.send("in", "hang")] = clock.now()
        hang.reached(count)
        clock.advance(42)
    eventually(lambda: [worker.handling for worker in qm.workers()] == [began])
    cause = diagnose(max(began, key=began.get), qm).cause
    assert all(fact in cause for fact in [socket.gethostname(), str(os.getpid()), "42"])
    hang.release()
    eventually(lambda: [worker.handling for worker in qm.workers()] == [{}])


def test_a_handler_that_a_stop_waits_for_is_still_shown(qm, hang):
    qm.listen("in", hang)
    id = qm.send("in", "hang")
    qm.start()
    hang.reached()
    qm.stop(timeout=0)
    eventually(lambda: [list(worker.handling) for worker in qm.workers()] == [[id]])


@pytest.mark.slow
def test_the_workers_of_another_process_are_seen_while_it_lives(open_manager, new_store, spawn):
    store = new_store()
    qm = open_manager("main", store)
    qm.create_queue("in")
    id = qm.send("in", "order")
    child = spawn(HANGING_WORKER, store)
    assert child.stdout.readline() == "handling\n"
    (worker,) = eventually(lambda: [worker for worker in qm.workers() if worker.handling])
    assert (worker.queue, worker.pid, worker.concurrency, list(worker.handling)) == ("in", child.pid, 3, [id])
    assert re.search(rf"\b{child.pid}\b", diagnose(id, qm).cause)
    child.kill()
    eventually(lambda: qm.workers() == [])


def age(qm, queue="in"):
    seconds = qm.stats(queue).oldest_ready_age
    return None if seconds is None else round(seconds)


def test_ready_age_is_the_longest_wait_whatever_the_priority(qm, clock):
    assert age(qm) is None
    qm.send("in", "old", priority=0)
    clock.advance(30)
    qm.send("in", "urgent", priority=9)
    clock.advance(5)
    assert age(qm) == 35


def test_ready_age_leaves_out_a_delay(qm, clock):
    qm.send("in", "order", delay=100)
    clock.advance(99)
    assert age(qm) is None
    clock.advance(8)
    assert age(qm) == 7  # though nothing has run since it came due
    run_until_idle(qm)
    assert age(qm) == 7


@pytest.mark.parametrize("delay", [0, 100])
def test_ready_age_starts_again_after_a_delivery(qm, clock, delay):
    qm.send("in", "order")
    with qm.session() as session:
        session.receive("in", timeout=0)
        clock.advance(1000)
        assert age(qm) is None
        session.rollback(delay)
    clock.advance(delay + 7)
    assert age(qm) == 7


def test_ready_age_leaves_out_the_time_behind_a_group(qm, clock):
    qm.send("in", "first", group="ann")
    qm.send("in", "second", group="ann")
    with qm.session() as session:
        session.receive("in", timeout=0)
        clock.advance(1000)
        assert age(qm) is None
    clock.advance(7)
    assert age(qm) == 7


def test_ready_age_leaves_out_the_time_spent_dead(qm, clock):
    qm.send("in", "order")
    clock.advance(50)
    with qm.session() as session:
        session.reject(session.receive("in", timeout=0), "no")
    clock.advance(1000)
    assert age(qm, "DMQ") == 1000
    qm.redrive()
    clock.advance(7)
    assert age(qm) == 7


def test_ready_age_leaves_out_the_time_on_another_manager(qm, clock, open_manager):
    shop = open_manager("shop", clock=clock)
    shop.create_transfer_queue("to_main", manager="main", queue="in")
    shop.send("to_main", "order")
    clock.advance(1000)
    assert age(shop, "to_main") == 1000
    shop.connect("main", qm)
    run_until_idle(shop)
    clock.advance(7)
    assert age(qm) == 7


@pytest.mark.slow
def test_a_hung_a_poisonous_and_a_rate_limited_queue_leave_a_fourth_served(open_manager, new_store, spawn):
    store = new_store()
    qm = open_manager("main", store)
    for queue in ["hung", "limited", "in", "out"]:
        qm.create_queue(queue)
    qm.create_queue("poisonous", max_deliveries=3)
    hung, limited = qm.send("hung", "report"), qm.send("limited", "charge")
    child = spawn(SHOP, store)
    eventually(lambda: qm.stats("hung").in_flight and qm.stats("limited").delayed)
    poison = qm.send("poisonous", "image", priority=9)

    def settled():
        """Restarts the worker until the poison is dead, or has to wait for the hung suspect."""
        nonlocal child
        if child.poll() is not None:
            assert child.returncode == KILLED
            child = spawn(SHOP, store)
        here = any(worker.pid == child.pid and hung in worker.handling for worker in qm.workers())
        return here and (qm.depth("DMQ") or hung in diagnose(poison, qm).cause) and is_third_delivery_due()

    def is_third_delivery_due():
        counts = [message.delivery_count for message in qm.browse("poisonous")]
        return all(count == 2 for count in counts) and not qm.stats("poisonous").in_flight

    eventually(settled, 60)
    for n in range(20):
        qm.send("in", n)
    eventually(lambda: bodies(qm, "out") == list(range(20)))
    assert set(bodies(qm, "DMQ")) <= {"image"}
    assert str(child.pid) in diagnose(hung, qm).cause
    assert diagnose(poison, qm).error.type == "ConsumerLost"
    assert "defer" in diagnose(limited, qm).cause
    command = [sys.executable, "-m", "wsr_mq", "health", store, "--max-wait", "0.01"]
    health = subprocess.run(command, capture_output=True, text=True, timeout=30)
    assert (health.returncode, "hung" in health.stdout + health.stderr) == (1, True)
