"""Steps that run together: `start`, `expect`, `first`, `attempts` and children."""

import datetime

import pytest
from hcsc.saga import code_of, refuse

from wsr_mq import ApplicationError
from wsr_mq.hcsc import CallAdapter, QueueAdapter


def test_started_steps_go_out_together_and_each_gets_its_own_reply(saga):
    @saga.process
    def order(request, process):
        legs = [process.start("charge", n, undo="refund") for n in range(3)] + [process.start("reserve", 3)]
        return [leg.result() for leg in legs] + [legs[0].result(), process.start("ship", 4).result()]

    saga.start()
    assert saga.calls == [("reserve", 3)]
    for charge in reversed(saga.charges()):
        saga.restart()
        saga.answer(f"paid {charge.body}", charge)
    assert saga.reply().body == ["paid 0", "paid 1", "paid 2", "reserved 3", "paid 0", None]
    assert (saga.calls, saga.left()) == ([("reserve", 3)], {"shipments": 1})


@pytest.mark.parametrize("winner", ["reply", "signal"])
def test_first_returns_what_reached_the_reception_first_and_the_other_goes_on(saga, winner):
    @saga.process
    def order(request, process):
        both = {"reply": process.start("charge", 1), "signal": process.expect("go")}
        first = process.first(*both.values())
        process.receive("end")
        return [[name for name in both if both[name] is first], [each.result() for each in both.values()]]

    saga.start()
    charge = saga.charge()
    sends = [lambda: saga.send_answer(charge, "paid"), lambda: saga.requester.signal("A", "go", "went")]
    for send in sends if winner == "reply" else reversed(sends):
        send()
        saga.carry()
    saga.run()
    saga.restart()
    saga.signal("end", None)
    assert (saga.reply().body, saga.left()) == ([[winner], ["paid", "went"]], {})


def test_an_expected_signal_is_taken_only_when_it_is_returned(saga):
    @saga.process
    def order(request, process):
        yes, no = process.expect("yes"), process.expect("no")
        process.sleep(1)
        return [process.first(yes, no) is no, no.result(), process.receive("yes"), yes.result()]

    saga.start()
    for name, body in [("no", 1), ("yes", 2), ("yes", 3)]:
        saga.signal(name, body)
    saga.run(1)
    assert (saga.reply().body, saga.left()) == ([True, 1, 2, 3], {})


def test_the_timeout_of_first_withdraws_nothing_and_a_later_reply_does_not_beat_it(saga):
    @saga.process
    def order(request, process):
        charge = process.start("charge", 1, undo="refund")
        return [code_of(process.first, charge, timeout=10), charge.result()]

    saga.start()
    saga.clock.advance(11)
    saga.answer("paid")
    assert (saga.reply().body, saga.calls, saga.left()) == (["timeout", "paid"], [], {})


def test_first_returns_a_step_that_faulted_and_its_result_raises(saga):
    saga.behaviour["reserve"] = refuse
    saga.process(lambda _, p: code_of(p.first(p.expect("go"), p.start("reserve", 1)).result))
    saga.start()
    assert saga.reply().body == "refused"


@pytest.mark.parametrize("pendings", [(), ("go",)])
def test_first_refuses_anything_but_pendings(saga, pendings):
    saga.process(lambda request, process: process.first(*pendings))
    saga.start()
    saga.retry()
    assert "start() or expect()" in saga.why_dead()


def test_a_negative_wait_is_over_at_once_and_now_is_recorded(saga):
    @saga.process
    def order(request, process):
        began = process.now()
        process.sleep(datetime.timedelta(days=-1))
        codes = [code_of(process.receive, "go", timeout=-1), code_of(process.invoke, "charge", 1, timeout=-1)]
        codes.append(code_of(process.first, process.expect("go"), timeout=-1))
        process.sleep(5)
        return [*codes, (process.now() - began).total_seconds()]

    saga.start()
    saga.run(5)
    assert saga.reply().body == ["timeout", "timeout", "timeout", 5]


# attempts


def failing(times):
    outcomes = iter(range(times))

    def serve(body):
        if next(outcomes, None) is not None:
            raise ConnectionError("down")
        return "up"

    return serve


def call(process, how, service, body=1, **options):
    if how == "invoke":
        return process.invoke(service, body, **options)
    return process.start(service, body, **options).result()


both_ways = pytest.mark.parametrize("how", ["invoke", "start"])


@both_ways
@pytest.mark.parametrize(("failures", "outcome"), [(4, "up"), (5, "send_failed")])
def test_attempts_are_spaced_by_the_back_off_and_are_not_the_requests(saga, how, failures, outcome):
    saga.behaviour["reserve"] = failing(failures)
    saga.process(lambda _, process: code_of(call, process, how, "reserve", attempts=5, undo="release"))
    saga.start()
    for tries in range(1, 5):
        assert len(saga.calls) == tries
        saga.run(1)
    assert (saga.reply().body, saga.calls, saga.left()) == (outcome, [("reserve", 1)] * 5, {})
    assert len({request.idempotency_key for request in saga.requests}) == 1


@both_ways
def test_attempts_override_on_send_error_and_repeat_no_call_that_was_answered(saga, how):
    saga.hcsc.add_service("flaky", CallAdapter(failing(1)), on_send_error="fault")
    saga.hcsc.add_service("garbled", CallAdapter(saga.serve), transform_reply=int)
    saga.behaviour["reserve"] = refuse
    services = ["flaky", "garbled", "reserve"]
    saga.process(lambda _, process: [code_of(call, process, how, name, attempts=3) for name in services])
    saga.start()
    saga.retry()
    assert saga.reply().body == ["up", "send_failed", "refused"]
    assert saga.calls == [("garbled", 1), ("reserve", 1)]


@both_ways
@pytest.mark.parametrize("mended", [True, False])
def test_attempts_cover_a_stopped_service_that_replies_later(saga, how, mended):
    saga.hcsc.stop_service("charge")
    saga.process(lambda _, process: code_of(call, process, how, "charge", attempts=3))
    saga.start()
    saga.run(1)
    if mended:
        saga.hcsc.start_service("charge")
    saga.run(1)
    if mended:
        saga.answer("paid")
    assert (saga.reply().body, saga.left()) == ("paid" if mended else "send_failed", {})


@both_ways
@pytest.mark.parametrize("service", ["ship", "local"])
def test_attempts_cover_a_queue_that_refuses_the_message(saga, how, service):
    saga.hcsc.add_service("local", QueueAdapter("shipments", reply_via="requests"))
    saga.hub.pause("shipments", "send")
    saga.process(lambda _, process: code_of(call, process, how, service, attempts=5))
    saga.start()
    for _ in range(5):
        saga.run(1)
    assert (saga.reply().body, saga.left()) == ("send_failed", {})


@both_ways
def test_a_timeout_ends_the_attempts_at_a_service_that_replies_later(saga, how):
    saga.hcsc.stop_service("charge")
    saga.process(lambda _, process: code_of(call, process, how, "charge", attempts=50, timeout=2.5))
    saga.start()
    saga.retry()
    assert (saga.reply().body, saga.left()) == ("timeout", {})


@both_ways
def test_attempts_do_not_cover_an_unknown_undo(saga, how):
    saga.process(lambda _, process: code_of(call, process, how, "reserve", attempts=2, undo="typo"))
    saga.start()
    saga.retry()
    assert ("'typo'" in saga.why_dead(), saga.calls) == (True, [])


@both_ways
def test_a_cancel_between_attempts_ends_them(saga, how):
    saga.behaviour["reserve"] = failing(1)
    saga.process(lambda _, process: call(process, how, "reserve", attempts=5))
    saga.start()
    saga.cancel()
    saga.retry()
    assert (saga.reply().fault.code, len(saga.calls), saga.left()) == ("cancelled", 1, {})


# A started synchronous service


def test_its_last_failure_kills_the_instance_and_a_retry_calls_it_again(saga):
    saga.behaviour["reserve"] = failing(3)
    saga.process(lambda _, process: [process.start("reserve", 1), process.receive("go")][0].result())
    saga.start()
    saga.retry()
    assert "start('reserve')" in saga.why_dead() and "down" in saga.why_dead()
    saga.hcsc.retry("A")
    saga.signal("go", None)
    assert (saga.reply().body, len(saga.calls), saga.left()) == ("up", 4, {})


def test_cancelling_the_instance_that_it_killed_does_not_call_it_again(saga):
    saga.behaviour["reserve"] = failing(3)
    saga.process(lambda _, process: process.start("reserve", 1).result())
    saga.start()
    saga.retry()
    saga.cancel()
    assert (saga.reply().fault.code, len(saga.calls), saga.left()) == ("cancelled", 3, {})


def test_its_timeout_ends_its_retries(saga):
    saga.behaviour["reserve"] = failing(1)
    saga.process(lambda _, process: code_of(process.start("reserve", 1, timeout=0.5).result))
    saga.start()
    saga.retry()
    assert (saga.reply().body, len(saga.calls), saga.left()) == ("timeout", 1, {})


@pytest.mark.parametrize("hindrance", ["ordered", "full", "paused"])
def test_the_hubs_own_messages_are_outside_the_receptions_order_capacity_and_pause(saga, hindrance):
    saga.reception(ordered=hindrance == "ordered", capacity=1 if hindrance == "full" else None)
    saga.child(lambda request, process: process.start("reserve", request.body).result())

    @saga.process
    def order(request, process):
        process.sleep(1)
        legs = [process.start(service, service, undo="release") for service in ("reserve", "child")]
        refuse([leg.result() for leg in legs])

    saga.start()
    if hindrance == "paused":
        saga.hub.pause("requests", "send")
    else:  # it fails, and waits for its retry
        saga.hub.send("requests", "no request")
    saga.run(1)
    assert saga.reply().fault.code == "refused"
    assert saga.calls[2:] == [("release", "reserved child"), ("release", "reserved reserve")]
    saga.hub.purge("requests")
    saga.hub.resume("requests")
    saga.hub.send("requests", "it has room for one")
    assert saga.left() == {"requests": 1}


# Children


@both_ways
def test_a_childs_result_or_fault_is_the_steps(saga, how):
    @saga.child
    def child(request, process):
        if process.receive("go") == "no":
            raise ApplicationError("no", code=7, detail=[request.body])
        return request.body

    saga.process(lambda _, process: [code_of(call, process, how, "child", n) for n in (1, 2)])
    saga.start()
    ids = set()
    for answer in ("yes", "no"):
        [live] = saga.hcsc.describe("A").children
        ids.add(live.client_correlation_id)
        saga.signal("go", answer, live.client_correlation_id)
    assert (saga.reply().body, len(ids), saga.left()) == ([1, 7], 2, {})


def test_a_child_that_returned_keeps_its_steps_and_the_parents_undo_gets_its_result(saga):
    saga.child(lambda request, process: process.invoke("reserve", 1, undo="release"))
    saga.process(lambda request, process: refuse(process.invoke("child", 1, undo="refund")))
    saga.start()
    assert (saga.calls, saga.left()) == ([("reserve", 1), ("refund", "reserved 1")], {})


@pytest.mark.parametrize("by", ["timeout", "cancel"])
@pytest.mark.parametrize("state", ["waiting", "dead", "stubborn"])
def test_withdrawing_cancels_a_child_and_undoes_one_that_returns_all_the_same(saga, by, state):
    @saga.child
    def child(request, process):
        process.invoke("reserve", 1, undo="release")
        if state == "dead":
            raise KeyError("bug")
        return code_of(process.receive, "go") if state == "stubborn" else process.receive("go")

    saga.process(lambda request, process: process.invoke("child", 1, undo="refund", timeout=60))
    saga.start()
    saga.retry()
    saga.cancel() if by == "cancel" else saga.run(60)
    assert saga.reply().fault.code == ("cancelled" if by == "cancel" else "timeout")
    undo = ("refund", "cancelled") if state == "stubborn" else ("release", "reserved 1")
    assert (saga.calls[1:], saga.left()) == ([undo], {})
