"""An instance whose child, call or cancel is purged, dies or expires, or whose id's history has gone."""

import pytest
from hcsc.saga import code_of

from wsr_mq import diagnose, trace
from wsr_mq.hcsc import CallAdapter


def fail(body):
    raise ConnectionError("the line is down")


def verdict_on(saga):
    return diagnose("A", saga.shop, saga.hub, saga.billing)


def roll_back_next(saga):
    with saga.hub.session() as session:
        assert session.receive("requests", timeout=0)
        session.rollback()


@pytest.mark.parametrize("lost", ["dead child", "unstarted child", "discarded child", "started call"])
def test_a_step_ends_in_a_fault_when_its_call_is_deleted(saga, lost):
    saga.reception(capacity=1, ordered=True)
    saga.behaviour["refund"] = fail
    saga.child(lambda request, process: process.invoke("refund", 1))

    @saga.process
    def order(request, process):
        process.invoke("reserve", 1, undo="release")
        process.start("refund" if lost == "started call" else "child", 1, undo="release").result()

    if lost == "unstarted child":
        saga.hcsc.stop_service("child")
    if lost == "discarded child":
        saga.reception(dead_queue=None, dead_fallback="discard")
    saga.start()
    if lost == "started call":
        assert saga.hub.purge("requests", ids=[message.id for message in saga.hub.browse("requests")]) == 1
    else:
        saga.retry()
        assert saga.hub.purge("DMQ") == (lost != "discarded child")
    saga.run()
    verdict = verdict_on(saga)
    assert (verdict.state, verdict.role) == ("discarded" if lost == "discarded child" else "fault", "hcsc")
    assert (saga.reply().fault.code, saga.left()) == ("abandoned", {})
    assert [call for call in saga.calls if call[0] == "release"] == [("release", "reserved 1")]


def test_deleting_a_parent_with_its_child_leaves_nothing(saga):
    saga.child(lambda request, process: process.receive("go"))
    saga.process(lambda request, process: process.invoke("child", 1))
    saga.start()
    saga.hub.delete_queue("requests", force=True)
    saga.run()
    assert saga.left() == {}


@pytest.mark.parametrize("state", ["waiting", "dead"])
def test_a_cancel_outlasts_its_deliveries_while_its_instance_lives(saga, state):
    saga.reception(max_deliveries=1)
    saga.behaviour["refund"] = fail

    @saga.process
    def order(request, process):
        process.invoke("reserve", 1, undo="release")
        process.receive("go") if state == "waiting" else process.invoke("refund", 1)

    saga.start()
    assert saga.state() == state
    saga.requester.cancel("A")
    saga.carry()
    roll_back_next(saga)
    saga.retry()
    assert (saga.reply().fault.code, saga.calls[-1], saga.left()) == (
        "cancelled",
        ("release", "reserved 1"),
        {},
    )


def test_a_cancel_of_an_earlier_call_still_dies_while_a_later_instance_lives(saga):
    saga.behaviour["refund"] = fail
    saga.process(lambda request, process: process.receive("go"))
    saga.requester.send("refund", 1, client_correlation_id="A")
    saga.retry()
    saga.cancel()
    saga.start()
    saga.retry()
    assert (saga.state(), saga.left()) == ("waiting", {"A": "live", "DMQ": 2})


def test_a_rejected_duplicate_is_answered_once_it_is_redriven(saga):
    saga.process(lambda request, process: [request.body, process.receive("go")])
    saga.start(body="first")
    saga.start(body="second")
    saga.signal("go", 1)
    assert (saga.requester.reply("A", timeout=0), verdict_on(saga).state) == (None, "dead")
    saga.hub.redrive()
    saga.signal("go", 2)
    assert saga.reply().body == ["second", 2]


@pytest.mark.parametrize("flaw", ["transform", "store"])
def test_diagnose_advises_resolve_for_an_undo_that_has_no_body(saga, flaw):
    transform = int if flaw == "transform" else lambda body: object()
    saga.hcsc.add_service("pay", CallAdapter(lambda request: "paid"), transform_reply=transform)
    saga.process(lambda request, process: process.invoke("pay", 1, undo="refund"))
    saga.start()
    saga.cancel()
    saga.retry()
    advice = str(verdict_on(saga))
    assert "hcsc.resolve('A', body)" in advice
    assert "redrive(" not in advice


@pytest.mark.parametrize("attempts", [None, 9])
def test_an_expired_call_times_out_though_the_clock_steps_back(saga, attempts):
    saga.reception(max_deliveries=9, backoff=100)
    saga.behaviour["reserve"] = fail

    @saga.process
    def order(request, process):
        return code_of(process.start("reserve", 1, timeout=10, attempts=attempts).result)

    saga.start()
    saga.hub.pause("requests", side="receive")
    saga.run(11)
    assert saga.hub.depth("requests") == 1  # the call has expired, and woken the request
    saga.clock.advance(-3600)
    saga.hub.resume("requests")
    saga.run()
    saga.run(3600)
    assert (saga.reply().body, saga.left()) == ("timeout", {})


@pytest.mark.parametrize("late", ["signal", "cancel"])
def test_a_late_input_stays_with_its_call_when_that_calls_history_goes(saga, open_manager, late):
    saga.reception(backoff=600, max_deliveries=2)
    saga.process(lambda request, process: process.receive("go"))
    saga.behaviour["refund"] = fail
    if late == "signal":
        saga.requester.send("reserve", 1, client_correlation_id="A")
        saga.run()
        request_id = next(event.message_id for event in trace("A", saga.hub))
        saga.reply()
        saga.signal("go", "stale")
    else:
        saga.requester.send("refund", 1, client_correlation_id="A")
        saga.run()
        saga.run(600)
        request_id = saga.dead()[0].id
        saga.cancel()
        saga.run(600)
        saga.hub.purge("DMQ", ids=[request_id])

    def remembers_the_request():
        return any(event.message_id == request_id for event in trace("A", saga.hub))

    assert remembers_the_request()
    open_manager("hub", saga.store, clock=saga.clock, history_events=1).close()
    saga.run(120)
    assert not remembers_the_request()
    saga.start()
    assert saga.state() == "waiting"
    saga.signal("go", "fresh")
    assert saga.reply().body == "fresh"


@pytest.mark.parametrize("child", ["dead", "unstarted"])
def test_a_step_stays_open_when_only_a_copy_of_its_childs_request_is_purged(saga, child):
    saga.behaviour["reserve"] = fail
    saga.child(lambda request, process: process.invoke("reserve", 1))
    saga.process(lambda request, process: process.invoke("child", 1, undo="release"))
    if child == "unstarted":
        saga.hcsc.stop_service("child")
    saga.start()
    saga.retry()
    saga.behaviour.clear()
    saga.hcsc.start_service("child")
    [dead] = saga.dead()
    copy = saga.hub.send("requests", dead.body, properties=dict(dead.properties))
    if child == "dead":
        saga.run()  # which rejects the copy, as its id is in use
    assert saga.hub.purge("DMQ", ids=[copy if child == "dead" else dead.id]) == 1
    saga.run()
    saga.hub.redrive()
    saga.run()
    reply = saga.reply()
    assert (reply.fault, reply.body, saga.left()) == (None, "reserved 1", {})


def test_a_dead_child_can_be_purged_once_its_reception_is_deleted(saga):
    saga.behaviour["reserve"] = fail
    saga.child(lambda request, process: process.invoke("reserve", 1))
    saga.process(lambda request, process: [process.start("child", 1), process.invoke("reserve", 1)])
    saga.start()
    saga.retry()
    saga.hub.delete_queue("requests")
    children = [message.id for message in saga.dead() if "CSCStepID" in message.properties]
    assert saga.hub.purge("DMQ", ids=children) == 1
    assert saga.live() == ["A"]


def let_the_next_input_die(saga):
    saga.reception(max_deliveries=1)
    saga.carry()
    roll_back_next(saga)
    [dead] = saga.dead()
    return dead.id


@pytest.mark.parametrize("kind", ["signal", "reply"])
def test_an_instance_waits_until_its_dead_input_is_redriven(saga, kind):
    @saga.process
    def order(request, process):
        return process.receive("go") if kind == "signal" else process.invoke("charge", 1)

    saga.start()
    if kind == "signal":
        saga.requester.signal("A", "go", 7)
    else:
        saga.send_answer(saga.charge(), 7)
    dead_id = let_the_next_input_die(saga)
    saga.retry()
    verdict, instance = verdict_on(saga), saga.hcsc.describe("A")
    assert (verdict.state, verdict.message_id) == ("dead", dead_id)
    assert f"redrive('DMQ', ids=[{dead_id!r}])" in str(verdict)
    assert (instance.state, [step.state for step in instance.steps]) == ("waiting", ["open"])
    saga.hub.redrive()
    saga.run()
    assert (saga.reply().body, saga.left(), verdict_on(saga).state) == (7, {}, "completed")


@pytest.mark.parametrize("undo", ["refund", None])
@pytest.mark.parametrize("end", ["timeout", "cancel"])
def test_diagnose_advises_redriving_a_dead_reply_that_is_owed_an_undo(saga, end, undo):
    saga.process(lambda request, process: process.invoke("charge", 1, undo=undo, timeout=100))
    saga.start()
    saga.send_answer(saga.charge(), 7)
    dead_id = let_the_next_input_die(saga)
    saga.run(100) if end == "timeout" else saga.cancel()
    advice = str(verdict_on(saga))
    assert (f"redrive('DMQ', ids=[{dead_id!r}])" in advice) == bool(undo)
    assert ("purge" in advice) == (not undo)
    saga.hub.redrive()
    saga.run()
    assert (saga.calls, saga.left()) == (([("refund", 7)], {}) if undo else ([], {"DMQ": 1}))
