"""Instances that release 0.2.0 left in a store go on, and can be cancelled, retried and resolved."""

import os
import subprocess
import sys

import pytest
from durability.test_migration import on_postgres, source_of_release

from wsr_mq import QueueManager, run_until_idle
from wsr_mq.hcsc import Requester
from wsr_mq.testing import VirtualClock

pytestmark = [pytest.mark.slow, pytest.mark.posix("the archive of the release")]

# Both releases run this. A request's body is its id, and says where its instance stops.
HUB = """
from wsr_mq import ApplicationError
from wsr_mq.hcsc import CallAdapter, Hcsc, QueueAdapter

def serve(qm, calls, is_mended):
    def answer(request):
        calls.append((request.client_correlation_id, request.service, request.operation))
        if not is_mended and (request.body, request.service) == ("dead", "reserve"):
            raise ConnectionError
        if not is_mended and (request.body, request.service) == ("dead_undoing", "refund"):
            raise ApplicationError("no")
        return "answered"

    def order(request, process):
        id = request.body
        process.compensate("release", id, operation="all")
        if "undoing" in id:
            process.compensate("charge" if id == "undoing" else "refund", id, operation="back")
            process.compensate("note", id)
            raise ApplicationError("refused", code="refused")
        if id == "sleeping":
            return process.sleep(600)
        if id == "dead":
            return process.invoke("reserve", id, operation="seat")
        if id in ("charging", "answered", "dead_answered"):
            return process.invoke("charge", id, operation="card")
        process.receive("go")
        return process.receive("early") if id == "signalled" else "went"

    hcsc = Hcsc(qm)
    for name in ("reserve", "release", "refund", "note"):
        hcsc.add_service(name, CallAdapter(answer))
    read = lambda body: body if is_mended or body != "garbled" else 1 / 0
    hcsc.add_service("charge", QueueAdapter("charges", reply_via="requests"), transform_reply=read)
    hcsc.process("order", persistent=True)(order)
    return hcsc
"""
FILL = """
import sys
from wsr_mq import QueueManager, run_until_idle
from wsr_mq.hcsc import Requester
from wsr_mq.testing import VirtualClock

with QueueManager("hub", sys.argv[1], clock=VirtualClock()) as qm:
    qm.create_queue("requests", max_deliveries=1)
    for name in ("replies", "charges", "orders"):
        qm.create_queue(name)
    requester = Requester(qm, "requests", reply_via="replies", replies="replies")
    serve(qm, [], is_mended=False)
    # From a handler, so that each request has a trace id.
    qm.listen("orders", lambda m, context: requester.send("order", m.body, None, m.body, session=context))
    for id in sys.argv[2:]:
        qm.send("orders", id)
    run_until_idle(qm)
    steps = {charge.body: {"CSCStepID": charge.properties["CSCStepID"]} for charge in qm.browse("charges")}
    requester.signal("signalled", "early", "kept")
    qm.send("requests", "garbled", properties=steps["dead_answered"])
    run_until_idle(qm)
    qm.send("requests", "paid", properties=steps["answered"])
    requester.cancel("cancelled")
"""
REPLIES = {
    "receiving": "went",
    "signalled": "kept",
    "sleeping": None,
    "charging": "paid",
    "answered": "paid",
    "cancelled": "cancelled",
    "undoing": "refused",
    "dead": "answered",
    "dead_answered": "garbled",
    "dead_undoing": "refused",
}
DEAD = ["dead", "dead_answered", "dead_undoing"]


class Upgraded:
    def __init__(self, qm, clock):
        self.qm, self.clock, self.calls = qm, clock, []
        self.requester = Requester(qm, "requests", reply_via="replies", replies="replies")

    def serve(self, source=HUB):
        code = {}
        exec(source, code)
        self.hcsc = code["serve"](self.qm, self.calls, is_mended=True)

    def answer(self, *ids):
        for charge in self.qm.browse("charges"):
            if charge.body in ids:
                self.qm.send("requests", "paid", properties={"CSCStepID": charge.properties["CSCStepID"]})

    def replies(self, ids):
        run_until_idle(self.qm)
        replies = {id: self.requester.reply(id, timeout=0) for id in ids}
        return {id: reply.fault.code if reply.fault else reply.body for id, reply in replies.items() if reply}

    def calls_of(self, id):
        return [(service, operation) for call_id, service, operation in self.calls if call_id == id]


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    return source_of_release(2, tmp_path_factory)


@pytest.fixture
def old(release, store, request):
    if on_postgres(store):
        store = request.getfixturevalue("schemas").take(fresh=True)
    command = [sys.executable, "-c", HUB + FILL, store, *REPLIES]
    subprocess.run(command, env={**os.environ, "PYTHONPATH": str(release)}, check=True)
    clock = VirtualClock()
    with QueueManager("hub", store, clock=clock) as qm:
        yield Upgraded(qm, clock)


@pytest.mark.parametrize("by", ["redrive", "retry", "retry from the copy"])
def test_each_goes_on_and_repeats_no_step(old, by):
    old.serve()
    assert [each.client_correlation_id for each in old.hcsc.instances() if each.state == "dead"] == DEAD
    assert old.hcsc.check() == []
    for _ in DEAD if by == "retry from the copy" else ():
        assert old.qm.receive("DMQ", timeout=0)
    assert {id: old.hcsc.describe(id).request for id in REPLIES} == {id: id for id in REPLIES}
    if by == "redrive":
        old.qm.redrive()
    else:
        for id in DEAD:
            old.hcsc.retry(id)
    old.answer("charging", "undoing")
    for id in ("receiving", "signalled"):
        old.requester.signal(id, "go")
    old.clock.advance(600)
    assert old.replies(REPLIES) == REPLIES
    assert {id: old.calls_of(id) for id in REPLIES if old.calls_of(id)} == {
        "cancelled": [("release", "all")],
        "undoing": [("release", "all")],
        "dead": [("reserve", "seat")],
        "dead_undoing": [("refund", "back"), ("release", "all")],
    }
    assert (old.hcsc.instances(), old.qm.depth("requests"), old.qm.depth("DMQ")) == ([], 0, 0)


def test_each_can_be_cancelled(old):
    old.serve()
    for id in set(REPLIES) - {"cancelled"}:
        old.requester.cancel(id)
    old.answer("undoing")
    expected = {**dict.fromkeys(REPLIES, "cancelled"), "answered": "paid", "undoing": "refused"}
    assert old.replies(REPLIES) == expected
    for id in set(REPLIES) - {"answered"}:
        refund = [("refund", "back")] if id == "dead_undoing" else []
        assert old.calls_of(id) == [*refund, ("release", "all")]
    assert (old.hcsc.instances(), [message.body for message in old.qm.browse("DMQ")]) == ([], ["kept"])
    assert "charging" not in [charge.body for charge in old.qm.browse("charges")]


def test_each_can_be_resolved(old):
    """That release did not record a call that failed, so "dead" has to fail here first."""
    old.serve(HUB.replace("not is_mended and", ""))
    old.hcsc.retry("dead")
    run_until_idle(old.qm)
    expected = {**REPLIES, "charging": "by hand", "dead": "by hand", "dead_answered": "by hand"}
    for id in set(REPLIES) - {"answered", "cancelled"}:
        old.hcsc.resolve(id, "by hand")
    assert old.replies(REPLIES) == expected
    assert {service for _, service, _ in old.calls} == {"reserve", "release"}
    assert (old.hcsc.instances(), [message.body for message in old.qm.browse("DMQ")]) == ([], ["garbled"])


def test_a_cancel_leaves_it_dead_if_the_code_no_longer_reaches_an_old_compensation(old):
    old.serve(HUB.replace("id = request.body", "return None"))
    old.requester.cancel("dead")
    assert (old.replies(["dead"]), old.calls, old.hcsc.describe("dead").state) == ({}, [], "dead")
