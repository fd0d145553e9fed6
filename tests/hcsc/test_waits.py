"""Persistent processes: the replies, signals, cancels and timeouts that they wait for."""

from datetime import timedelta

import pytest
from hcsc.saga import DAY, code_of, refuse

from wsr_mq import diagnose
from wsr_mq.hcsc import Fault, QueueAdapter, ServiceFault


def charging(request, process):
    return process.invoke("charge", request.body, timeout=600)


def receiving(request, process):
    return process.receive("go", timeout=timedelta(minutes=10))


@pytest.mark.parametrize("service", ["order", "charge"])
@pytest.mark.parametrize("correlation_id", ["basket", None])
def test_context_reply_answers_a_step_or_a_request_straight_to_the_service(saga, service, correlation_id):
    seen = []

    @saga.billing.listener("charges")
    def charge(message, context):
        seen.append((message.correlation_id, message.properties["CSCCorrelationID"]))
        context.reply({"paid": message.body}, properties={"till": 3})

    saga.process(charging)
    saga.requester.send(service, "book", client_correlation_id="A", correlation_id=correlation_id)
    saga.run()
    reply = saga.reply()
    assert (reply.body, reply.message.correlation_id) == ({"paid": "book"}, correlation_id)
    assert (seen, saga.left()) == ([(correlation_id, "A")], {})


@pytest.mark.parametrize("service", ["order", "charge"])
def test_a_reply_of_the_type_cscfault_is_a_fault(saga, service):
    saga.process(charging)
    saga.requester.send(service, "book", client_correlation_id="A")
    saga.run()
    saga.answer({"code": "card", "message": "declined", "actor": "bank", "detail": [51]}, type="CSCFault")
    assert (saga.reply().fault, saga.left()) == (Fault("card", "declined", "bank", [51]), {})


@pytest.mark.parametrize("body", ["declined", b"declined", {"message": "declined", "more": 1}, ["declined"]])
@pytest.mark.slow
def test_a_cscfault_with_any_body_raises_service_fault(saga, body):
    @saga.process
    def order(request, process):
        try:
            process.invoke("charge", 1)
        except ServiceFault as fault:
            return [fault.service, "declined" in f"{fault.message} {fault.detail}"]

    saga.start()
    saga.answer(body, type="CSCFault")
    assert saga.reply().body == ["charge", True]


def test_a_reply_that_copies_all_of_the_properties_is_no_request(saga):
    saga.process(charging)
    saga.start()
    saga.billing.send("to_hub", "paid", properties=saga.charge().properties)
    saga.run()
    assert (saga.reply().body, saga.left()) == ("paid", {})


def test_replies_in_any_order_reach_their_own_instances(saga):
    saga.process(charging)
    for name in "ABC":
        saga.start(name, name, correlation_id="shared")
    for charge in reversed(list(saga.billing.browse("charges"))):
        saga.answer(charge.body.lower(), charge)
    assert [saga.reply(name).body for name in "ABC"] == ["a", "b", "c"]


def test_transforms_apply_once_to_a_step_that_waits(saga):
    seen = []
    adapter = QueueAdapter("to_billing", reply_via="to_hub")
    saga.hcsc.add_service(
        "pay", adapter, transform=str.upper, transform_reply=lambda body: seen.append(body) or body + "!"
    )
    saga.process(lambda request, process: [process.invoke("pay", "a", operation="card"), process.sleep(1)][0])
    saga.start()
    charge = saga.charge()
    saga.answer("paid", charge)
    saga.run(1)
    assert (charge.body, charge.properties["CSCServiceOperationName"]) == ("A", "card")
    assert (saga.reply().body, seen) == ("paid!", ["paid"])


@pytest.mark.parametrize("function", [charging, receiving])
def test_a_timeout_is_a_fault_at_its_time_and_its_message_expires_then(saga, function):
    saga.process(function)
    saga.start()
    saga.run(599)
    saga.restart()
    assert saga.live() == ["A"]
    saga.run(1)
    assert (saga.reply().fault.code, saga.left()) == ("timeout", {})
    assert (saga.billing.depth("charges"), saga.billing.depth("DMQ")) == (0, function is charging)


@pytest.mark.slow
def test_a_timeout_counts_from_its_own_step_and_an_earlier_timer_does_not_end_it(saga):
    saga.process(lambda request, process: [code_of(receiving, request, process) for _ in range(2)])
    saga.start()
    saga.run(500)
    saga.signal("go", "first")
    saga.run(599)
    assert saga.live() == ["A"]
    saga.run(1)
    assert saga.reply().body == ["first", "timeout"]


def test_a_timeout_of_zero_takes_only_what_has_come(saga):
    @saga.process
    def order(request, process):
        process.sleep(0)
        process.receive("start")
        return [code_of(process.receive, "go", timeout=0) for _ in range(2)]

    saga.start()
    saga.signal("go", "there")
    saga.signal("start", None)
    assert saga.reply().body == ["there", "timeout"]


@pytest.mark.parametrize("function", [charging, receiving])
@pytest.mark.parametrize("ordered", [False, True], ids=["by priority", "ordered"])
@pytest.mark.parametrize("arrival", [599, 601])
@pytest.mark.slow
def test_what_reached_the_reception_in_time_wins_while_the_hub_is_down(saga, function, ordered, arrival):
    saga.reception(ordered=ordered)
    saga.process(function)
    saga.start()
    saga.requester.send("reserve", "ahead of it")
    if function is charging:
        saga.send_answer(saga.charge(), "here", priority=0)
    else:
        saga.requester.signal("A", "go", "here")
    saga.clock.advance(arrival)  # it was sent in time, whenever it arrives
    saga.carry()
    saga.restart()
    saga.run(DAY)
    saga.retry()
    reply = saga.reply()
    if arrival < 600:
        assert (reply.body, saga.left()) == ("here", {})
    else:
        assert (reply.fault.code, [message.body for message in saga.dead()]) == ("timeout", ["here"])


def test_a_reply_in_time_wins_from_behind_a_request_that_keeps_failing(saga):
    saga.reception(ordered=True, backoff=400)
    saga.process(charging)
    saga.start()
    saga.requester.send("unknown", 1)
    saga.answer("paid")
    for _ in range(3):
        saga.run(400)
    assert saga.reply().body == "paid"


def test_a_signal_too_late_for_one_receive_is_kept_for_the_next(saga):
    saga.process(lambda request, process: [code_of(receiving, request, process) for _ in range(2)])
    saga.start()
    saga.clock.advance(601)
    saga.signal("go", "late")
    assert (saga.reply().body, saga.left()) == (["timeout", "late"], {})


@pytest.mark.parametrize("ends", [False, True], ids=["live", "finished"])
@pytest.mark.parametrize("first", ["timeout", "cancelled", "paid"])
@pytest.mark.slow
def test_a_late_or_second_reply_is_rejected(saga, first, ends):
    @saga.process
    def order(request, process):
        outcome = code_of(charging, request, process)
        return [outcome] if ends else [outcome, process.invoke("charge", "again")]

    saga.start()
    charge = saga.charge()
    {"timeout": lambda: saga.run(600), "cancelled": saga.cancel}.get(
        first, lambda: saga.answer("paid", charge)
    )()
    saga.answer("money moved", charge)
    assert saga.rejected() == ["money moved"]
    if not ends:
        saga.answer("its own")
    assert saga.reply().body == [first, "its own"][: 2 - ends]


def test_of_two_replies_that_wait_together_the_second_is_rejected(saga):
    saga.process(charging)
    saga.start()
    saga.send_answer(charge := saga.charge(), "first")
    saga.answer("second", charge)
    assert (saga.reply().body, saga.rejected()) == ("first", ["second"])


def test_a_reply_to_a_finished_instance_does_not_answer_a_new_one_with_its_id(saga):
    saga.process(charging)
    saga.start()
    old = saga.charge()
    saga.run(600)
    assert saga.reply().fault.code == "timeout"
    saga.start()
    saga.answer("old", old)
    saga.answer("new")
    assert (saga.reply().body, saga.rejected()) == ("new", ["old"])


@pytest.mark.parametrize(
    "step", ["", "A", "A:x:y", "A/1/1", "\0", "x" * 5000, 7, True], ids=lambda s: repr(s)[:9]
)
@pytest.mark.slow
def test_a_reply_with_a_step_id_that_was_never_given_dies_and_disturbs_nothing(saga, step):
    saga.process(charging)
    saga.start()
    saga.billing.send("to_hub", "stray", properties={"CSCStepID": step})
    saga.retry()
    saga.answer("paid")
    assert (saga.reply().body, [message.body for message in saga.dead()]) == ("paid", ["stray"])


def test_signals_that_come_early_are_kept_by_name_and_in_order(saga):
    @saga.process
    def order(request, process):
        process.sleep(60)
        return [process.receive(name) for name in "baab"]

    saga.start()
    for name, body in [("a", 1), ("a", 2), ("b", {"n": 3}), ("b", None)]:
        saga.signal(name, body)
    saga.restart()
    assert saga.live() == ["A"]
    saga.run(60)
    assert (saga.reply().body, saga.left()) == ([{"n": 3}, 1, 2, None], {})


@pytest.mark.parametrize("ordered", [False, True], ids=["by priority", "ordered"])
@pytest.mark.parametrize("early", ["signal", "cancel"])
@pytest.mark.slow
def test_a_signal_or_cancel_is_kept_while_the_request_is_still_on_the_reception(saga, early, ordered):
    saga.reception(ordered=ordered)
    saga.process(receiving)
    properties = {"CSCServiceName": "order", "CSCCorrelationID": "A", "CSCReplyToQueueName": "to_shop"}
    saga.requester.signal("A", "go", "signal") if early == "signal" else saga.requester.cancel("A")
    saga.carry()
    saga.hub.send("requests", 1, properties=properties, delay=100)
    for _ in range(10):
        saga.run(20)
    reply = saga.reply()
    assert (reply.body or reply.fault.code, saga.left()) == ({"cancel": "cancelled"}.get(early, early), {})


@pytest.mark.parametrize("kind", ["signal", "cancel"])
@pytest.mark.slow
def test_a_signal_or_cancel_for_no_instance_is_retried_and_dies(saga, kind):
    saga.process(lambda request, process: code_of(receiving, request, process))
    saga.signal("go", "signal") if kind == "signal" else saga.cancel()
    saga.retry()
    [dead] = saga.dead()
    assert (dead.dead.reason, dead.dead.deliveries, saga.live()) == ("max_deliveries", 3, [])
    saga.start()
    saga.hub.redrive()
    saga.run()
    reply = saga.reply()
    assert (reply.body or reply.fault.code) == {"cancel": "cancelled"}.get(kind, kind)


def test_a_dead_cancel_that_kept_its_call_from_starting_is_no_longer_dead(saga):
    saga.process(receiving)
    saga.cancel()
    saga.retry()
    [cancel] = saga.dead()
    saga.start()
    saga.run()
    assert (saga.reply().fault.code, saga.dead()) == ("cancelled", [])
    assert diagnose(cancel.id, saga.hub).state == "completed"


def test_after_the_end_a_cancel_is_ignored_and_a_signal_dies(saga):
    saga.process(receiving)
    saga.start()
    saga.signal("go", 1)
    saga.restart()
    saga.cancel()
    assert (saga.reply().body, saga.left()) == (1, {})
    saga.signal("go", 2)
    saga.retry()
    assert [message.body for message in saga.dead()] == [2]
    saga.start()
    saga.signal("go", 3)
    assert saga.reply().body == 3


@pytest.mark.parametrize("ending", [list, refuse])
def test_a_signal_still_unread_at_the_end_is_rejected(saga, ending):
    saga.process(lambda request, process: [process.receive("go"), ending()])
    saga.start()
    saga.signal("other", {"unread": 1})
    saga.signal("other", b"2" * 5000)
    assert saga.dead() == []
    saga.signal("go", "read")
    assert saga.reply()
    assert (saga.rejected(), saga.left()) == ([{"unread": 1}, b"2" * 5000], {"DMQ": 2})


def test_a_second_request_with_the_id_of_a_live_instance_is_rejected(saga):
    saga.process(lambda request, process: [request.body, process.receive("go")])
    saga.start(body="first")
    saga.start(body="second")
    assert saga.rejected() == ["second"]
    saga.signal("go", 1)
    assert saga.shop.receive("replies", timeout=0).body == ["first", 1]
    saga.hub.redrive()
    saga.signal("go", 2)
    assert saga.reply().body == ["second", 2]


WAITS = {
    "invoke": lambda process: process.invoke("charge", 1, timeout=600),
    "receive": lambda process: process.receive("go"),
    "sleep": lambda process: process.sleep(600),
}


@pytest.mark.parametrize("wait", WAITS)
@pytest.mark.slow
def test_a_cancel_ends_the_present_wait_and_the_process_compensates(saga, wait):
    saga.process(lambda request, process: [process.compensate("release", 1), WAITS[wait](process)])
    saga.start()
    saga.cancel()
    assert (saga.reply().fault.code, saga.calls, saga.left()) == ("cancelled", [("release", 1)], {})
    assert saga.billing.depth("charges") == (wait == "invoke")


def test_a_cancel_is_raised_once_and_is_replayed_at_the_same_wait(saga):
    @saga.process
    def order(request, process):
        return [process.receive("go"), code_of(process.sleep, 60), code_of(process.receive, "go")]

    saga.start()
    saga.signal("go", 1)
    saga.cancel()
    saga.restart()
    saga.run(60)
    saga.signal("go", 2)
    assert saga.reply().body == [1, "cancelled", 2]


def test_a_cancel_between_waits_is_raised_once_at_the_next_step(saga):
    outcomes = iter([0, 1])
    saga.behaviour["reserve"] = lambda body: 1 // next(outcomes)

    @saga.process
    def order(request, process):
        return [code_of(process.invoke, "reserve", 1), process.step("two", lambda: 2)]

    saga.start()
    saga.cancel()
    saga.run(1)
    assert saga.reply().body == ["cancelled", 2]


@pytest.mark.parametrize("then", ["ends", "waits"])
@pytest.mark.slow
def test_a_cancel_does_not_overtake_a_reply_that_came_before_it(saga, then):
    @saga.process
    def order(request, process):
        return [charging(request, process), code_of(process.sleep, 9) if then == "waits" else "cancelled"]

    saga.start()
    saga.send_answer(saga.charge(), "paid")
    saga.carry()
    saga.cancel()
    assert (saga.reply().body, saga.left()) == (["paid", "cancelled"], {})


def test_a_cancel_is_never_raised_in_a_compensation(saga):
    saga.process(lambda request, process: [[process.compensate("charge", n) for n in (1, 2)], refuse()])
    saga.start()
    for _ in range(2):
        saga.cancel()
        assert saga.live() == ["A"]
        saga.answer("undone")
    assert (saga.reply().fault.code, saga.left()) == ("refused", {})


@pytest.mark.parametrize("message", ["late reply", "dead charge"])
@pytest.mark.slow
def test_for_a_step_that_has_ended_diagnose_advises_reconciling(saga, message):
    saga.process(charging)
    saga.start()
    if message == "late reply":
        charge = saga.charge()
        saga.run(600)
        sent = saga.answer("paid", charge)
    else:
        [sent] = [charge.id for charge in saga.billing.browse("charges")]
        saga.billing.listen("charges", lambda message, context: context.reject("no such card"))
        saga.run()
        saga.run(600)
    for id in ("A", sent):
        text = str(diagnose(id, saga.shop, saga.hub, saga.billing)).lower()
        assert "reconcil" in text
        assert "redrive(" not in text
        assert "wsr-mq redrive" not in text
