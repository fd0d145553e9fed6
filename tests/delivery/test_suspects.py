"""A message that came back from a crash kills no other, and stops no listener."""

import collections

import pytest
from support import KILLED, bodies, eventually, logged

from wsr_mq import diagnose, run_until_idle

DIE_HOLDING = """
import os, signal, sys
from wsr_mq import QueueManager

session = QueueManager("main", sys.argv[1], lease=1).session()
session.receive_many("in", 10, timeout=0)
os.kill(os.getpid(), 9)
"""

POISONED_WORKER = """
import os, signal, sys, threading, time
from wsr_mq import QueueManager

managers = [QueueManager("main", store, lease=1) for store in sys.argv[1:]]
bystander_began = threading.Event()

def handle(message, context):
    if message.body == "poison":
        bystander_began.wait(0.3)  # takes with it whatever is let in
        os.kill(os.getpid(), 9)
    bystander_began.set()
    threading.Event().wait(0.5)

for qm in managers:
    qm.listen("in", handle, concurrency=3)
    qm.start()
while any(qm.depth("in") for qm in managers):
    time.sleep(0.01)
"""


def declare(qm):
    qm.create_queue("in", backoff=3600)
    qm.create_queue("last", max_deliveries=1)
    qm.create_queue("other")
    qm.create_queue("out")
    return qm


@pytest.fixture
def crash(qm, store, spawn, clock):
    """Sends messages and kills a process that holds them. Returns their ids once they are back."""
    declare(qm)

    def crash(*sent, on=(qm, store)):
        manager, location = on
        ids = [manager.send("in", body) for body in sent]
        assert spawn(DIE_HOLDING, location).wait(20) == KILLED
        eventually(lambda: clock.advance(1) or run_until_idle(manager) or not manager.stats("in").in_flight)
        return ids

    return crash


@pytest.fixture(params=["one manager", "two managers"])
def second(request, qm, store, open_manager, new_store, clock):
    """A manager of this process, and its store: `qm` itself, or one that shares nothing with it."""
    if request.param == "one manager":
        return qm, store
    location = new_store()
    return declare(open_manager("main", location, clock=clock)), location


def waits(logs, id):
    return eventually(lambda: [line for line in logged(logs, "delivery.waiting") if line["message_id"] == id])


def counts(qm, queue):
    return {message.body: message.delivery_count for message in qm.browse(queue)}


@pytest.mark.slow
def test_a_hung_suspect_holds_up_no_ordinary_message(qm, crash, hang):
    crash("hang")
    qm.listen("in", hang, concurrency=2)
    qm.listen("other", hang)
    qm.start()
    hang.reached()
    qm.send("in", "same queue")
    qm.send("other", "other queue")
    eventually(lambda: qm.depth("out") == 2)
    assert not hang.ended


@pytest.mark.slow
def test_a_suspect_does_not_wait_for_an_ordinary_handler(qm, crash, hang):
    crash("suspect")
    qm.listen("other", hang)
    qm.send("other", "hang")
    qm.start()
    hang.reached()
    qm.listen("in", hang)
    assert eventually(lambda: bodies(qm, "out")) == ["suspect"]


@pytest.mark.parametrize("until", ["it has ended", "it has run for 5 s"])
@pytest.mark.slow
def test_a_suspect_waits_uncounted_for_the_one_before(qm, crash, hang, clock, logs, second, until):
    other, _ = second
    first, waiting = crash("hang", "suspect") if other is qm else crash("hang") + crash("suspect", on=second)
    qm.listen("in", hang, selector=f"JMSMessageID = '{first}'")
    qm.start()
    hang.reached()
    clock.advance(4)
    other.listen("in", hang)
    other.start()
    assert first in str(waits(logs, waiting))
    assert first in diagnose(waiting, other).cause
    assert (counts(other, "in")["suspect"], bodies(other, "out")) == (1, [])
    hang.release() if until == "it has ended" else clock.advance(1.5)
    eventually(lambda: "suspect" in bodies(other, "out"))


@pytest.mark.slow
def test_a_last_delivery_waits_for_a_suspect_and_holds_up_only_its_group(
    qm, crash, hang, clock, logs, second
):
    (suspect,) = crash("hang")
    other, _ = second
    other.create_queue("other", max_deliveries=2)
    last = other.send("other", "last", group="ann")
    with other.session() as session:
        session.receive("other", timeout=0)
        session.rollback()
    other.send("other", "same group", group="ann")
    other.send("other", "free")
    qm.listen("in", hang)
    qm.start()
    hang.reached()
    clock.advance(3600)
    other.listen("other", hang)
    other.start()
    assert eventually(lambda: bodies(other, "out")) == ["free"]
    assert suspect in str(waits(logs, last))
    assert suspect in diagnose(last, other).cause
    assert counts(other, "other") == {"last": 1, "same group": 0}
    hang.release()
    eventually(lambda: other.depth("other") == 0)
    assert [body for body in bodies(other, "out") if body != "hang"] == ["free", "last", "same group"]


@pytest.mark.slow
def test_a_suspect_waits_for_a_last_delivery_however_long_it_runs(qm, crash, hang, clock, logs, second):
    (suspect,) = crash("suspect")
    other, _ = second
    last = other.send("last", "hang")
    other.listen("last", hang)
    other.start()
    hang.reached()
    clock.advance(3600)
    qm.send("in", "free")
    qm.listen("in", hang)
    qm.start()
    assert eventually(lambda: bodies(qm, "out")) == ["free"]
    assert last in str(waits(logs, suspect))
    assert last in diagnose(suspect, qm).cause
    hang.release()
    eventually(lambda: "suspect" in bodies(qm, "out"))


@pytest.mark.slow
def test_a_suspect_whose_manager_has_closed_keeps_no_last_delivery_waiting(
    qm, crash, hang, logs, open_manager, clock, monkeypatch
):
    monkeypatch.setattr("wsr_mq._ledger.suspects._PLACE_KEPT", 3600)
    (suspect,) = crash("suspect")
    other = declare(open_manager("other", ":memory:", clock=clock))
    other.send("last", "hang")
    other.listen("last", hang)
    other.start()
    hang.reached()
    qm.listen("in", hang)
    qm.start()
    waits(logs, suspect)
    qm.close()
    other.send("last", "next")
    hang.release()
    eventually(lambda: "next" in bodies(other, "out"))


@pytest.mark.slow
def test_a_long_wait_is_logged_once_and_adds_no_history(qm, crash, hang, logs):
    crash("hang")
    qm.listen("in", hang)
    qm.create_queue("other", max_deliveries=2)
    qm.start()
    hang.reached()
    lasts = [qm.send("other", "last", type=type) for type in "ab"]
    with qm.session() as session:
        session.receive_many("other", 2, timeout=0)
        session.rollback()
    for type in "ab":
        qm.listen("other", hang, selector=f"JMSType = '{type}'")
    for type in "ababab":  # each is found only once its listener has passed over the one that waits
        qm.send("other", "free", type=type)
        eventually(lambda: qm.depth("other") == 2)
    assert [len(waits(logs, last)) for last in lasts] == [1, 1]
    assert [len(qm.events(last)) for last in lasts] == [2, 2]


@pytest.mark.parametrize("ending", ["fails", "defers"])
@pytest.mark.slow
def test_a_suspect_stays_one_until_it_is_consumed(qm, crash, hang, logs, ending):
    crash("hang")
    seen = []

    @qm.listener("in")
    def handle(message, context):
        seen.append(message)
        if len(seen) > 1:
            hang(message, context)
        else:
            context.defer(0) if ending == "defers" else context.set_rollback_only(0)

    qm.listen("last", hang)
    qm.start()
    hang.reached()
    waits(logs, qm.send("last", "last"))
    assert counts(qm, "last") == {"last": 0}


def test_a_suspect_that_timed_out_holds_up_nothing(qm, crash, hang, clock, logs):
    crash("hang")
    qm.listen("in", hang, time_limit=60)
    qm.listen("last", hang)
    qm.start()
    hang.reached()
    waits(logs, qm.send("last", "last"))
    clock.advance(61)
    assert eventually(lambda: bodies(qm, "out")) == ["last"]


@pytest.mark.slow
def test_run_until_idle_delivers_suspects_and_last_deliveries_in_order_with_no_wait(qm, crash, hang, clock):
    crash("a", "b", "c")
    qm.create_queue("in", max_deliveries=2)
    qm.listen("in", hang, concurrency=2)
    run_until_idle(qm)
    assert bodies(qm, "out") == ["a", "b", "c"]


@pytest.mark.slow
@pytest.mark.parametrize("max_deliveries", [2, 3])
def test_a_poison_message_kills_no_other(open_manager, new_store, spawn, max_deliveries):
    stores = [new_store(), new_store()]
    managers = [open_manager("main", store) for store in stores]
    for qm in managers:
        qm.create_queue("in", max_deliveries=max_deliveries)
    managers[0].send("in", "poison")
    for qm in managers:
        qm.send("in", "innocent")
    endings = collections.Counter()
    while not endings[0]:
        endings[spawn(POISONED_WORKER, *stores).wait(40)] += 1
        assert sum(endings.values()) <= max_deliveries + 1
    assert endings == {KILLED: max_deliveries, 0: 1}
    assert [bodies(qm, "DMQ") for qm in managers] == [["poison"], []]
