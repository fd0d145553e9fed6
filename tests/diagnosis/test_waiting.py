"""`diagnose` explains a message that only waits."""

import subprocess
import sys

import pytest
from support import eventually

from wsr_mq import diagnose, run_until_idle, trace


@pytest.fixture(autouse=True)
def queues(qm):
    qm.create_queue("jobs", backoff=30)
    qm.create_transfer_queue("out", manager="far", queue="jobs", backoff=30)


def says(qm, id, state, cause, check=""):
    found = diagnose(id, qm)
    assert (found.state, found.manager) == (state, "main")
    assert cause in found.cause
    assert check in found.checks[0]


@pytest.mark.parametrize(("queue", "check"), [("jobs", "a listener or receiver"), ("out", "connect('far'")])
def test_nobody_has_taken_it(qm, queue, check):
    says(qm, qm.send(queue, 1), "waiting", f"nobody has taken it from {queue!r}", check)


@pytest.mark.parametrize("queue", ["jobs", "out"])
def test_its_queue_is_paused(qm, queue):
    qm.pause(queue, side="receive")
    says(qm, qm.send(queue, 1), "waiting", "is paused", f"resume({queue!r})")


def test_it_is_delayed_until_it_is_due(qm, clock):
    id = qm.send("jobs", 1, delay=90)
    says(qm, id, "waiting", "(in 90.0 s)")
    clock.advance(90)
    says(qm, id, "waiting", "nobody has taken it")


def test_it_is_in_back_off(qm):
    qm.listen("jobs", lambda message, context: 1 / 0)
    id = qm.send("jobs", 1)
    run_until_idle(qm)
    says(qm, id, "retrying", "delivery 1 from 'jobs' failed; it is in back-off", "ZeroDivisionError")


def test_it_is_retried_without_end_for_want_of_a_dead_queue(qm):
    qm.create_queue("jobs", max_deliveries=1, dead_queue=None)
    id = qm.send("jobs", 1)
    with qm.session() as session:
        session.receive("jobs")
        session.rollback()
    says(qm, id, "retrying", "was rolled back", "give 'jobs' a dead_queue")


@pytest.mark.parametrize(
    ("ordered", "group", "whose"), [(False, "g", "group"), (True, None, "ordered queue")]
)
def test_another_message_holds_its_turn(qm, ordered, group, whose):
    qm.create_queue("lane", ordered=ordered)
    first, _, last = (qm.send("lane", n, group=group) for n in range(3))
    says(qm, last, "waiting", f"its {whose} is held by {first}", f"diagnose {first}")


def test_its_peer_is_down_though_it_was_never_tried(qm, bad_link):
    qm.connect("far", bad_link())
    qm.send("out", 1)
    run_until_idle(qm)
    says(qm, qm.send("out", 2), "waiting", "ConnectionError: no answer", "is the peer 'far' up")


def test_it_is_being_handled(qm):
    id = qm.send("jobs", 1)
    with qm.session() as session:
        session.receive("jobs")
        says(qm, id, "waiting", "being handled now")


def test_it_has_expired_unseen_and_asking_changes_nothing(qm, clock):
    id = qm.send("jobs", 1, ttl=5)
    clock.advance(6)
    says(qm, id, "waiting", "has expired", "start() or run()")
    assert (len(trace(id, qm)), qm.depth("jobs")) == (1, 1)


CRASH = """
import os, sys
from wsr_mq import QueueManager, run_until_idle
from wsr_mq.hcsc import CallAdapter, Hcsc, Requester
hub = QueueManager("hub", sys.argv[1])
hub.create_queue("requests", max_deliveries=1)
Hcsc(hub).add_service("quote", CallAdapter(lambda request: os._exit(9)))
Requester(hub, "requests").send("quote", 1, client_correlation_id="call-1")
run_until_idle(hub)
"""


@pytest.mark.slow
def test_a_request_that_crashed_the_hub_is_the_hubs(tmp_path, open_manager):
    path = str(tmp_path / "hub.db")
    hub = open_manager("hub", path)
    assert subprocess.run([sys.executable, "-c", CRASH, path], timeout=60).returncode == 9
    assert "its consumer was lost" in diagnose("call-1", hub).cause
    eventually(lambda: run_until_idle(hub) or hub.depth("DMQ"))
    found = diagnose("call-1", hub)
    assert (found.state, found.role, found.error.type) == ("dead", "hcsc", "ConsumerLost")
