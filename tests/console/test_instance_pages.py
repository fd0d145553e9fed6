from types import SimpleNamespace

import pytest
from console.desk import Desk

from wsr_mq import run_until_idle
from wsr_mq.hcsc import Hcsc, Requester
from wsr_mq.http import Remote, serve

CHANGES = ["signal", "cancel", "retry", "resolve"]


@pytest.fixture
def trip(qm):
    """The instance "t1", which waits for a child, and then for two signals."""
    qm.create_queue("trips", max_deliveries=1)
    qm.create_queue("replies")
    hub = Hcsc(qm, "trips")
    trip = SimpleNamespace(hub=hub, divisor=1)
    hub.process("leg", persistent=True)(lambda request, process: process.receive("booked"))

    @hub.process("trip", persistent=True)
    def run(request, process):
        process.step("quote", lambda: "<i>dear</i>")
        leg = process.invoke("leg", 1)
        process.step("divide", lambda: 1 // trip.divisor)
        return [leg, process.receive("approve"), process.receive("approve")]

    requester = Requester(qm, "trips", reply_via="replies", replies="replies")
    trip.send = lambda: requester.send("trip", "<b>Oslo</b>", client_correlation_id="t1")
    trip.reply = lambda: (run_until_idle(qm), requester.reply("t1", timeout=0))[1]
    trip.send()
    run_until_idle(qm)
    return trip


@pytest.fixture
def desk(qm, trip):
    return Desk(qm, allow_changes=True)


def form(desk, label):
    return desk.follow(desk.get("/instance", m=0, id="t1"), label)


def test_an_instance_shows_its_request_steps_and_children_as_text(desk):
    page = desk.follow(desk.get("/instances"), "Open")
    assert all(word in page.text for word in ("<b>Oslo</b>", "quote done <i>dear</i>", "leg open"))
    assert "<b>" not in page.html
    assert "<i>" not in page.html
    assert "booked" in desk.follow(page, "t1.").text
    assert desk.get("/instance", m=0, id="typo").status == 404


def test_signal_retry_and_resolve_take_it_to_its_end_and_each_form_counts_once(desk, trip, logs):
    trip.divisor = 0
    child = desk.follow(desk.get("/instance", m=0, id="t1"), "t1.", "Signal")
    assert desk.submit(child, name="booked", body="4").status == 200
    assert trip.reply() is None
    assert "dead" in desk.get("/instances").text
    trip.divisor = 1
    desk.submit(form(desk, "Retry"))
    assert trip.reply() is None
    resolve = form(desk, "Resolve")
    assert "approve: open" in resolve.text
    desk.submit(resolve, body='"first"')
    assert trip.reply() is None
    assert "The resolve is stored" in desk.submit(resolve, body='"first"').text
    assert desk.submit(resolve, body='"other"').status == 409
    desk.submit(form(desk, "Signal"), name="approve", body='"second"')
    assert trip.reply().body == [4, "first", "second"]
    changes = [line["what"] for line in logs if line["event"] == "console.changed"]
    assert changes == ["signal", "retry", "resolve", "signal"]


def test_a_signal_that_is_submitted_twice_is_sent_once(desk, qm):
    page, before = form(desk, "Signal"), qm.depth("trips")
    for _ in range(2):
        desk.submit(page, name="approve")
    assert qm.depth("trips") == before + 1


def test_a_confirmed_cancel_spares_a_later_call_with_the_same_id(desk, trip):
    page = form(desk, "Cancel")
    desk.submit(page)
    assert trip.reply().fault.code == "cancelled"
    trip.send()
    assert trip.reply() is None
    desk.submit(page)
    assert desk.submit(page, once="from another tab").status == 409
    assert trip.reply() is None


def test_a_result_that_is_not_json_is_given_back(desk):
    page = desk.submit(form(desk, "Resolve"), body="paid")
    assert (page.status, page.fields["body"]) == (400, "paid")


@pytest.mark.parametrize("what", CHANGES)
def test_a_change_needs_permission_and_a_confirmation(desk, qm, trip, what):
    before = trip.hub.describe("t1"), qm.depth("trips")
    fields = {**desk.get(f"/instance/{what}", m=0, id="t1").fields, "m": 0, "id": "t1", "name": "approve"}
    assert Desk(qm).post(f"/instance/{what}", **fields).status == 403
    assert desk.post(f"/instance/{what}", **{**fields, "seen": ""}).status == 400
    desk.headers["Sec-Fetch-Site"] = "cross-site"
    assert desk.post(f"/instance/{what}", **fields).status == 403
    assert (trip.hub.describe("t1"), qm.depth("trips")) == before
    assert "--allow-changes" in Desk(qm).get("/instance", m=0, id="t1").text


def test_a_remote_shows_the_state_but_no_body_and_takes_no_change(qm, trip):
    token = "i" * 32
    with (
        serve(qm, "127.0.0.1", 0, queues=[], inspect_token=token) as server,
        Remote(server.url, token=token) as remote,
    ):
        desk = Desk(remote, allow_changes=True)
        page = desk.follow(desk.get("/instances"), "Open")
        assert "never leaves" in page.text
        assert "Oslo" not in page.html
        assert desk.get("/instance/cancel", m=0, id="t1").status == 403
