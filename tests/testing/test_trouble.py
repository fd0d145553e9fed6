"""Whenever work is stuck, the one rule of trouble says so, and names the queue."""

import random

import pytest
from internals import queues_in_trouble

from wsr_mq.hcsc import Hcsc, Requester
from wsr_mq.testing import Simulation

pytestmark = pytest.mark.usefixtures("logs")

# Each is a queue's name too.
STUCK = ["unheard", "paused", "limited", "lost", "session", "parked", "refused", "dead", "timer"]
FINE = ["served", "delayed", "deferred", "signal", "replies"]


def declare(qm):
    qm.create_dead_queue("full", capacity=1)
    for name in ("unheard", "paused", "lost", "session", "served", "delayed", "deferred", "replies"):
        qm.create_queue(name, ordered=name != "deferred", max_deliveries=None)
    qm.create_queue("limited", rate=1 / 10**6)
    qm.create_queue("parked", dead_queue="full", dead_fallback="keep")
    qm.create_transfer_queue("refused", manager="peer", queue="missing", max_deliveries=None)
    for name in ("paused", "limited", "served", "delayed"):
        qm.listen(name, lambda message, context: None)
    qm.listen("deferred", lambda message, context: context.defer(10**6))
    qm.listen("parked", lambda message, context: context.reject("no"))
    processes = {
        "dead": lambda request, process: (process.sleep(1), 1 / 0),
        "timer": lambda request, process: process.sleep(5000),
        "signal": lambda request, process: process.receive("go"),
    }
    for name, function in processes.items():
        qm.create_queue(name, max_deliveries=10, backoff=0)
        Hcsc(qm, reception=name).process(name, persistent=True)(function)


def give_work(qm, name, count):
    if name == "paused":
        qm.pause(name, "receive")
    if name == "replies":
        Requester(qm, "signal", reply_via=name, replies=name).reply("late", timeout=0)
    for body in range(count):
        if name in ("dead", "timer", "signal"):
            Requester(qm, name).send(name, body)
        else:
            qm.send(name, body, delay=10**6 if name == "delayed" else 0)


def strand_work(seed):
    chance = random.Random(seed)
    chosen = set(chance.sample(STUCK, 5) + chance.sample(FINE, 3))
    with Simulation(seed) as simulation:
        simulation.add("app", declare)
        simulation.add("peer", lambda qm: None)
        for name in sorted(chosen):
            give_work(simulation["app"], name, chance.randint(2, 3))
        simulation.run(duration=200)
        simulation.check()
        lost = simulation["app"].session()
        lost.receive("lost", timeout=0)
        simulation.crash("app")
        with simulation["app"].session() as session:
            session.receive("session", timeout=0)
            simulation.clock.advance(6000)  # with nothing running
            simulation.check()
            assert queues_in_trouble(simulation["app"], max_wait=60) == chosen & set(STUCK)
            session.rollback()
    return chosen


@pytest.mark.slow
def test_the_rule_names_the_queues_whose_work_is_stuck_and_no_others():
    assert set().union(*map(strand_work, range(10))) == {*STUCK, *FINE}


def test_it_holds_for_another_seed():
    assert strand_work(10)
