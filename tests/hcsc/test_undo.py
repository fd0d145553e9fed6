"""A success with an `undo` is kept or undone: through faults, timeouts and cancels, and however late."""

import pytest
from hcsc.saga import DAY, code_of, refuse

from wsr_mq import ApplicationError, diagnose
from wsr_mq.hcsc import QueueAdapter, Requester, ServiceFault


def test_undos_and_compensations_run_in_reverse_order_of_their_calls_after_the_withdrawals(saga):
    saga.hcsc.add_service("local", QueueAdapter("shipments", reply_via="requests"))
    saga.behaviour["refund"] = lambda body: depths.append(saga.hub.depth("shipments"))
    depths = []

    @saga.process
    def order(request, process):
        charge = process.start("charge", 1, undo="refund")
        process.compensate("release", "noted", operation="all")
        process.invoke("reserve", 2, undo="release")
        process.start("local", 3, undo="refund")
        charge.result()
        process.compensate("refund", "last")
        refuse()

    saga.start()
    saga.answer("paid")
    undone = [("refund", "last"), ("release", "reserved 2"), ("release", "noted"), ("refund", "paid")]
    assert (saga.reply().fault.code, saga.calls[1:], depths, saga.left()) == ("refused", undone, [0, 0], {})
    assert [request.operation for request in saga.requests] == [None, None, None, "all", None]
    assert len({request.idempotency_key for request in saga.requests}) == 5


def test_a_process_that_returns_keeps_only_the_replies_that_it_got(saga):
    @saga.process
    def order(request, process):
        process.compensate("refund", "never")
        process.invoke("reserve", "invoked", undo="release")
        process.start("reserve", "result", undo="release").result()
        process.first(*[process.start("reserve", name, undo="release") for name in ("first", "second")])
        process.sleep(1)
        process.start("charge", "open", undo="refund")
        process.start("charge", "goes on")
        return "done"

    saga.start()
    saga.run(1)
    assert (saga.reply().body, saga.calls[4:]) == ("done", [("release", "reserved second")])
    assert ([charge.body for charge in saga.charges()], saga.left()) == (["goes on"], {})


def test_a_started_call_with_no_undo_is_made_although_its_process_has_returned(saga):
    saga.process(lambda request, process: bool(process.start("reserve", 1)))
    saga.start()
    assert (saga.reply().body, saga.calls, saga.live()) == (True, [("reserve", 1)], [])


@pytest.mark.parametrize("ending", ["timeout", "cancel", "fault", "return", "still live"])
def test_a_late_success_is_undone_once_with_the_reply_that_the_step_would_have_had(saga, ending):
    adapter = QueueAdapter("to_billing", reply_via="to_hub")
    saga.hcsc.add_service("pay", adapter, transform_reply=str.upper)

    @saga.process
    def order(request, process):
        pay = process.start("pay", 1, undo="refund", timeout=60)
        if ending in ("fault", "return"):
            process.sleep(60 - 1)
            return refuse() if ending == "fault" else None
        if ending == "still live":
            return [code_of(pay.result), process.receive("go")]
        return pay.result()

    saga.start()
    charge = saga.charge()
    saga.cancel() if ending == "cancel" else saga.run(60)
    for _ in range(2):
        saga.answer("paid", charge)
        assert saga.calls == [("refund", "PAID")]
    if ending == "still live":
        saga.signal("go", None)
    assert saga.reply()
    assert (saga.rejected(), saga.left(), saga.shop.depth("replies")) == (["paid"], {"DMQ": 1}, 0)


def test_a_late_undo_is_retried_under_one_key_and_dies_like_any_request(saga):
    saga.behaviour["refund"] = lambda body: 1 / 0
    saga.process(lambda request, process: process.invoke("charge", 1, undo="refund", timeout=1))
    saga.start()
    charge = saga.charge()
    saga.run(1)
    saga.answer("paid", charge)
    saga.retry()
    del saga.behaviour["refund"]
    assert saga.hub.redrive() == 1
    saga.run()
    assert (saga.calls, saga.left()) == ([("refund", "paid")] * 4, {})
    assert len({request.idempotency_key for request in saga.requests}) == 1


def test_a_late_undo_that_faults_dies_of_that_fault(saga):
    def refuse(body):
        raise ServiceFault("too late to refund")

    saga.behaviour["refund"] = refuse
    saga.process(lambda request, process: process.invoke("charge", 1, undo="refund", timeout=1))
    saga.start()
    charge = saga.charge()
    saga.run(1)
    saga.answer("paid", charge)
    saga.retry()
    [undo] = saga.hub.browse("DMQ")
    assert undo.dead.error.text.startswith("the undo of a late success ended in the fault 'too late to")


def test_a_late_undo_may_be_a_persistent_process_and_outlives_the_requests_ttl(saga):
    saga.child(lambda request, process: process.invoke("release", request.body))
    saga.process(lambda request, process: process.invoke("charge", 1, undo="child", timeout=1))
    saga.start(ttl=5)
    charge = saga.charge()
    saga.run(10)
    saga.answer("paid", charge)
    assert (saga.calls, saga.left()) == ([("release", "paid")], {})


@pytest.mark.parametrize("case", ["fault", "no undo", "older than history"])
def test_a_late_reply_that_is_not_undone(saga, case):
    undo = None if case == "no undo" else "refund"
    saga.process(lambda request, process: process.invoke("charge", 1, undo=undo, timeout=1))
    saga.start()
    charge = saga.charge()
    saga.run(1)
    saga.run(400 * DAY if case == "older than history" else 0)
    saga.answer("late", charge, type="CSCFault" if case == "fault" else None)
    assert (saga.calls, saga.rejected()) == ([], [] if case == "fault" else ["late"])


def test_a_steps_message_is_deleted_here_and_expires_elsewhere_with_no_advice_to_redrive(saga):
    saga.hcsc.add_service("local", QueueAdapter("shipments", reply_via="requests"))
    saga.process(lambda _, p: [code_of(p.invoke, name, 1, timeout=10) for name in ("local", "charge")])
    saga.start()
    saga.run(10)
    [charge] = saga.billing.browse("charges")
    saga.run(10)
    assert (saga.reply().body, saga.left()) == (["timeout"] * 2, {})
    assert saga.billing.receive("charges", timeout=0) is None
    advice = str(diagnose(charge.id, saga.hub, saga.billing)).lower()
    assert "redrive" not in advice.replace("not redrive", "")


def test_undos_do_not_count_toward_the_limit_on_steps(saga, monkeypatch):
    monkeypatch.setattr("wsr_mq.hcsc._replay.MOST_STEPS", 3)
    saga.process(lambda _, process: refuse([process.invoke("reserve", n, undo="release") for n in range(3)]))
    saga.start()
    assert (saga.reply().fault.code, len(saga.calls)) == ("refused", 6)


@pytest.mark.parametrize(
    ("persistent", "service", "undo", "says"),
    [
        (True, "ship", "refund", "one-way"),
        (False, "reserve", "release", "persistent"),
        (True, "reserve", "x", "'x'"),
    ],
)
def test_an_undo_that_could_never_be_invoked_is_refused_before_the_call(
    saga, persistent, service, undo, says
):
    saga.hcsc.process("order", persistent=persistent)(lambda _, p: p.invoke(service, 1, undo=undo))
    saga.start()
    saga.retry()
    assert says in saga.why_dead()
    assert (saga.calls, saga.hub.depth("shipments")) == ([], 0)


def test_purging_the_request_gives_its_undos_up_and_logs_that(saga, logs):
    saga.process(lambda request, process: [process.invoke("reserve", 1, undo="release"), 1 / 0])
    saga.start()
    saga.retry()
    saga.hub.purge("DMQ")
    saga.run()
    assert (len(saga.calls), saga.left()) == (1, {})
    assert [line["event"] for line in logs].count("process.abandoned") == 1


# Cancelling

STEPS = {
    "invoke": lambda process: process.invoke("reserve", 1),
    "start": lambda process: process.start("reserve", 1),
    "child": lambda process: process.invoke("order", 1),
    "step": lambda process: process.step("work", lambda: 1 / 0),
    "result": lambda process: process.expect("never").result(),
    "first": lambda process: process.first(process.expect("never")),
}


@pytest.mark.parametrize("step", STEPS)
def test_a_cancel_is_raised_once_where_work_would_begin_and_again_in_each_replay(saga, step):
    @saga.process
    def order(request, process):
        before = process.receive("go")
        process.compensate("release", 1), process.now(), process.patched("new")
        return [before, code_of(STEPS[step], process), process.receive("go")]

    saga.start()
    saga.requester.signal("A", "go", "before")
    saga.cancel()
    saga.signal("go", "after")
    assert (saga.reply().body, saga.calls, saga.left()) == (["before", "cancelled", "after"], [], {})


def test_a_started_step_goes_on_after_a_cancel_that_is_caught(saga):
    @saga.process
    def order(request, process):
        charge = process.start("charge", 1, undo="refund")
        return [code_of(charge.result), charge.result()]

    saga.start()
    saga.cancel()
    saga.answer("paid")
    assert (saga.reply().body, saga.calls) == (["cancelled", "paid"], [])


@pytest.mark.parametrize("service", ["order", "plain", "reserve", "charge", "ship"])
@pytest.mark.parametrize("delay", [None, 3600])
def test_a_call_that_is_cancelled_before_it_starts_never_starts(saga, service, delay):
    saga.process(lambda request, process: process.invoke("reserve", 1))
    saga.hcsc.process("plain")(lambda request, process: process.invoke("reserve", 1))
    saga.requester.send(service, 1, client_correlation_id="A", delay=delay)
    saga.cancel()
    saga.retry()
    saga.run(3600)
    assert (saga.reply().fault.code, saga.calls, saga.charges(), saga.left()) == ("cancelled", [], [], {})


@pytest.mark.parametrize("request_is", ["dead", "parked", "received"])
def test_cancelling_a_dead_instance_undoes_its_record_whatever_the_code_says(saga, request_is):
    saga.reception(capacity=1, dead_queue=None if request_is == "parked" else "DMQ")

    @saga.process
    def order(request, process):
        process.invoke("reserve", 1, undo="release")
        process.compensate("refund", 2, operation="all")
        process.start("charge", 3, undo="refund")
        process.step("bad", object)

    saga.start()
    charge = saga.charge()
    if request_is == "received":
        assert saga.hub.receive("DMQ", timeout=0).body == "book"
    assert (saga.state(), saga.hub.depth("DMQ")) == ("dead", request_is == "dead")
    saga.restart(lambda request, process: process.invoke("reserve", "new work"))
    saga.cancel()
    saga.answer("paid", charge)
    assert saga.calls[1:] == [("refund", 2), ("release", "reserved 1"), ("refund", "paid")]
    assert (saga.reply().fault.code, saga.requests[1].operation, saga.left()) == ("cancelled", "all", {})


def test_a_compensation_does_not_share_the_key_of_the_call_at_which_the_instance_died(saga):
    saga.behaviour["reserve"] = lambda body: 1 / body
    saga.process(lambda _, process: [process.compensate("reserve", 1), process.invoke("reserve", 0)])
    saga.start()
    saga.retry()
    saga.cancel()
    *_, failed, compensation = saga.requests
    assert (saga.reply().fault.code, failed.body, compensation.body) == ("cancelled", 0, 1)
    assert failed.idempotency_key != compensation.idempotency_key


@pytest.mark.parametrize("undo", [None, "refund"])
def test_an_instance_that_died_of_an_unreadable_reply_can_be_cancelled_and_the_reply_is_kept(saga, undo):
    saga.hcsc.add_service("pay", QueueAdapter("to_billing", reply_via="to_hub"), transform_reply=int)
    saga.process(lambda _, process: [process.compensate("release", 1), process.invoke("pay", 1, undo=undo)])
    saga.start()
    saga.answer("no number")
    saga.retry()
    saga.cancel()
    saga.retry()
    assert (saga.reply().fault.code, saga.calls, saga.live()) == ("cancelled", [("release", 1)], [])
    assert [message.body for message in saga.dead()] == ["no number"]


def test_the_cancel_of_a_dead_instance_outlasts_a_delivery_that_fails_half_way(saga):
    def transform(body):
        if body == "second" and not lost:
            lost.append(body)
            saga.clock.advance(11)  # past the time limit, so that this delivery commits no more
        return body

    lost = []
    saga.restart(time_limit=10)
    saga.hcsc.add_service("pay", QueueAdapter("to_billing", reply_via="to_hub"), transform_reply=transform)
    saga.behaviour["reserve"] = lambda body: object()

    @saga.process
    def order(request, process):
        for _ in range(102):
            process.start("pay", 1)
        return process.invoke("reserve", 1)

    saga.start()
    *charges, last = saga.charges()
    for charge in charges:
        saga.send_answer(charge, "first")
    saga.answer("second", last)
    del saga.behaviour["reserve"]
    saga.cancel()
    saga.retry()
    assert (saga.reply().fault.code, lost, len(saga.calls)) == ("cancelled", ["second"], 1)


# One-way instances, and plain processes


@pytest.mark.parametrize("ending", ["cancelled", "refused"])
def test_a_one_way_instance_ends_after_its_compensations(saga, ending):
    saga.process(lambda _, process: refuse(process.compensate("release", 1), process.receive("go")))
    Requester(saga.shop, "to_hub").send("order", 1, client_correlation_id="A")
    saga.run()
    saga.cancel() if ending == "cancelled" else saga.signal("go", None)
    for _ in range(2):
        dead = [(message.type, message.body["code"]) for message in saga.dead()]
        assert dead == ([] if ending == "cancelled" else [("CSCFault", "refused")])
        assert (saga.calls, saga.live()) == ([("release", 1)], [])
        saga.hub.redrive()
        saga.run()


@pytest.mark.parametrize(("then", "kept"), [("raise", ["undo"]), ("chain", ["undo"]), ("other", [])])
def test_a_plain_process_keeps_the_sends_that_it_made_while_handling_its_fault(saga, then, kept):
    saga.behaviour["reserve"] = refuse

    @saga.hcsc.process("order")
    def order(request, process):
        process.invoke("ship", "work")
        try:
            process.invoke("reserve", 1)
        except ServiceFault as fault:
            process.invoke("ship", "undo")
            if then == "raise":
                raise
            if then == "chain":
                raise ApplicationError("chained") from fault
        refuse()

    saga.start()
    assert saga.reply().fault
    assert [message.body for message in saga.hub.browse("shipments")] == kept


def test_a_component_answers_an_application_error_with_a_fault_and_drops_its_other_work(saga):
    def bill(message, context):
        context.send("ledger", "entry")
        refuse()

    saga.billing.create_queue("ledger")
    saga.billing.listen("charges", bill, on_application_error="reply")
    saga.process(lambda request, process: process.invoke("charge", 1, undo="refund"))
    saga.start()
    fault = saga.reply().fault
    assert (fault.message, fault.code, fault.actor, fault.detail) == (
        "not today",
        "refused",
        "clerk",
        {"left": 0},
    )
    assert (saga.billing.depth("ledger"), saga.billing.depth("DMQ"), saga.calls, saga.left()) == (
        0,
        0,
        [],
        {},
    )
    saga.billing.send("charges", "nobody to answer")
    saga.run()
    assert [message.dead.reason for message in saga.billing.browse("DMQ")] == ["rejected"]
