"""Where the hub cannot undo a success, something dead says so, and an operator can finish the job."""

import time

import pytest
from hcsc.saga import code_of, refuse

from wsr_mq import diagnose
from wsr_mq.hcsc import CallAdapter, Hcsc, QueueAdapter, Requester


@pytest.mark.parametrize("undo", ["charge", "child"])
def test_a_late_undo_that_waits_and_faults_runs_again_when_it_is_redriven(saga, undo):
    saga.child(lambda request, process: process.invoke("charge", request.body))
    saga.process(lambda request, process: process.invoke("charge", 1, undo=undo, timeout=1))
    saga.start()
    charge = saga.charge()
    saga.run(1)
    saga.answer("paid", charge)
    first = saga.charge()
    saga.answer({"code": "closed", "message": "closed today"}, first, type="CSCFault")
    advice = str(diagnose("A", saga.shop, saga.hub, saga.billing))
    assert "closed today" in saga.why_dead()
    assert ("redrive(" in advice, "has not been undone" in advice, "purge it" in advice) == (
        True,
        True,
        False,
    )

    assert saga.hub.redrive() == 1
    saga.run()
    second = saga.charge()
    assert (second.body, second.properties) == ("paid", first.properties)
    saga.answer("refunded", second)
    assert saga.left() == {}
    assert diagnose("A", saga.shop, saga.hub, saga.billing).state == "fault"


def pay_with_an_unusable_reply(saga, how, flaw, **options):
    if flaw == "transform":
        saga.hcsc.add_service("pay", CallAdapter(lambda request: "paid"), transform_reply=int)
    else:
        saga.hcsc.add_service("pay", CallAdapter(lambda request: object()))

    def pay(process):
        answer = getattr(process, how)("pay", 1, undo="refund", **options)
        return answer.result() if how == "start" else answer

    saga.process(lambda _, process: [process.compensate("release", 0), code_of(pay, process)])
    saga.start()


@pytest.mark.parametrize(
    ("how", "flaw", "retries"),
    [("invoke", "transform", 0), ("invoke", "transform", 1), ("invoke", "store", 0), ("start", "store", 0)],
)
def test_a_cancel_leaves_an_unusable_success_dead_until_it_is_resolved(saga, how, flaw, retries):
    pay_with_an_unusable_reply(saga, how, flaw)
    for _ in range(retries):
        saga.retry()
    saga.cancel()
    saga.retry()
    assert "succeeded and is not undone" in saga.why_dead()
    assert "resolve('A', body)" in saga.why_dead()
    saga.hcsc.resolve("A", "receipt")
    saga.run()
    assert saga.calls[0] == ("refund", "receipt")
    assert saga.reply()
    assert saga.left() == {}


def test_a_success_that_attempts_made_a_fault_is_not_kept_by_a_process_that_returns(saga):
    pay_with_an_unusable_reply(saga, "invoke", "transform", attempts=3)
    assert "succeeded and is not undone" in saga.why_dead()
    saga.hcsc.resolve("A", "receipt")
    saga.run()
    assert (saga.reply().body, saga.calls, saga.left()) == (
        [None, "send_failed"],
        [("refund", "receipt")],
        {},
    )


@pytest.mark.parametrize("attempts", [None, 3])
def test_a_started_success_that_cannot_be_transformed_is_undone_once_that_is_mended(saga, attempts):
    pay_with_an_unusable_reply(saga, "start", "transform", attempts=attempts)
    saga.retry()
    saga.cancel()
    saga.retry()
    assert (saga.reply().fault.code, [message.body for message in saga.dead()]) == ("cancelled", ["paid"])
    saga.restart()
    saga.hcsc.add_service("pay", CallAdapter(refuse), transform_reply=str.upper)
    saga.hub.redrive()
    saga.run()
    assert (saga.calls, saga.left()) == ([("release", 0), ("refund", "PAID")], {})


def test_a_late_success_that_cannot_be_stored_is_undone_by_a_redrive(open_manager, store):
    def pay(request):
        keys.append(request.idempotency_key)
        if len(keys) > 1:
            return "paid"
        requester.cancel("A")
        replies.append(requester.reply("A", timeout=10))
        return object()

    keys, replies = [], []
    qm = open_manager("hub", store, durability="process")
    for queue in ("requests", "replies", "refunds"):
        qm.create_queue(queue)
    hcsc, requester = (
        Hcsc(qm, concurrency=2),
        Requester(qm, "requests", reply_via="replies", replies="replies"),
    )
    hcsc.add_service("pay", CallAdapter(pay))
    hcsc.add_service("refund", QueueAdapter("refunds"))
    hcsc.process("order", persistent=True)(lambda _, process: process.start("pay", 1, undo="refund").result())
    requester.send("order", None, client_correlation_id="A")
    qm.start()
    deadline = time.monotonic() + 10
    while not qm.depth("DMQ") and time.monotonic() < deadline:
        time.sleep(0.01)
    [dead] = qm.browse("DMQ")
    assert replies[0].fault.code == "cancelled"
    assert "succeeded and has not been undone by 'refund'" in str(dead.dead.error)
    qm.redrive()
    assert (qm.receive("refunds", timeout=10).body, keys) == ("paid", [keys[0]] * 2)


@pytest.mark.parametrize("body", [7, object()], ids=["unknown service", "unstorable body"])
def test_a_cancel_runs_the_compensation_at_which_the_instance_died(saga, body):
    saga.process(lambda _, process: process.compensate("restock", body))
    saga.start()
    saga.retry()
    saga.hcsc.add_service("restock", CallAdapter(saga.serve))
    saga.cancel()
    if body != 7:
        assert "is due and is not invoked" in saga.why_dead()
        saga.hcsc.resolve("A", 7)
        saga.run()
    assert (saga.reply().fault.code, saga.calls, saga.left()) == ("cancelled", [("restock", 7)], {})


@pytest.mark.parametrize("declared", ["undo", "compensation", "undo of a fault"])
def test_check_reports_a_recorded_undo_whose_service_is_gone(saga, declared):
    def order(request, process):
        if declared == "compensation":
            process.compensate("old", 1)
        else:
            code_of(process.invoke, "reserve", 1, undo="old")
        process.receive("go")

    if declared == "undo of a fault":
        saga.behaviour["reserve"] = refuse
    saga.hcsc.add_service("old", QueueAdapter("shipments"))
    saga.process(order)
    saga.start()
    assert saga.hcsc.check() == []
    saga.restart()
    found = ["the service 'old'" in each.why for each in saga.hcsc.check()]
    assert found == ([] if declared == "undo of a fault" else [True])


@pytest.mark.parametrize("late", [False, True])
def test_the_receptions_ttl_spares_what_has_come_for_an_instance(saga, late):
    saga.reception(ttl=60)
    saga.process(lambda _, p: [p.invoke("charge", 1, undo="refund", timeout=600), p.receive("go")])
    saga.start()
    charge = saga.charge()
    if late:
        saga.run(600)
    else:
        saga.requester.signal("A", "go", "gone")
    saga.send_answer(charge, "paid")
    saga.carry()
    saga.run(700)
    expected = (None, [("refund", "paid")]) if late else (["paid", "gone"], [])
    assert (saga.reply().body, saga.calls, saga.left()) == (*expected, {})


@pytest.mark.parametrize("faults", [False, True])
def test_of_the_replies_that_nobody_awaits_only_a_fault_or_a_second_one_is_dead(saga, faults):
    if faults:
        saga.behaviour["reserve"] = refuse
    saga.child(lambda request, process: None)
    saga.process(lambda _, p: len([p.start(name, 1) for name in ("reserve", "child", "charge")]))
    saga.start()
    charge = saga.charge()
    saga.answer("paid", charge)
    assert (saga.reply().body, saga.calls) == (3, [("reserve", 1)])
    assert [message.type for message in saga.dead()] == ["CSCFault"] * faults
    assert faults or diagnose("A", saga.shop, saga.hub, saga.billing).state == "completed"
    saga.answer("again", charge)
    assert saga.dead()[-1].body == "again"
