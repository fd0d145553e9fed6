"""Persistent processes: their steps, their replay, and how they end."""

import itertools

import pytest
from hcsc.saga import DAY, code_of, refuse

from wsr_mq import ApplicationError
from wsr_mq.hcsc import Fault, Requester, ServiceFault


@pytest.mark.parametrize("restarts", [False, True])
def test_an_order_takes_each_kind_of_step_once_and_leaves_nothing(saga, restarts):
    numbers = itertools.count(1)

    @saga.process
    def order(request, process):
        first = process.step("first", lambda: next(numbers))
        hold = process.invoke("reserve", request.body)
        process.compensate("release", hold)
        receipt = process.invoke("charge", hold, timeout=600)
        note = process.receive("approve", timeout=DAY)
        process.sleep(60)
        shipped = process.invoke("ship", receipt)
        return [first, receipt, note, shipped, process.step("last", lambda: next(numbers))]

    saga.start(correlation_id="basket", properties={"tenant": "north"})
    for event in [lambda: saga.answer("paid"), lambda: saga.signal("approve", "fine"), lambda: saga.run(59)]:
        if restarts:
            saga.restart()
        event()
        assert (saga.live(), saga.shop.depth("replies")) == (["A"], 0)
    saga.run(1)
    reply = saga.reply()
    assert reply.body == [1, "paid", "fine", None, 2]
    assert (reply.message.correlation_id, reply.message.properties["tenant"]) == ("basket", "north")
    assert saga.calls == [("reserve", "book")]
    assert saga.left() == {"shipments": 1}


def test_the_request_is_the_same_on_each_run(saga):
    seen = []

    @saga.process
    def order(request, process):
        ids = request.client_correlation_id, request.common_id, request.message.id
        seen.append((request.body, request.operation, *ids, dict(request.message.properties)))
        process.sleep(1)

    saga.start(body=b"\0\xff" * 3000, operation="place", properties={"tenant": "north"})
    saga.restart()
    saga.run(1)
    assert seen[0][:3] == (b"\0\xff" * 3000, "place", "A")
    assert seen == [seen[0]] * 2


def test_any_body_is_replayed_as_it_was_first_returned(saga):
    bodies = ["", "\0é😀", b"", b"\0\xff" * 3000, None, False, 0, 1.5, {"code": "x"}, [[1], {"a": None}]]
    seen = []

    @saga.process
    def order(request, process):
        seen.append([process.step("value", lambda body=body: body) for body in bodies])
        process.sleep(1)

    saga.start()
    saga.restart()
    saga.run(1)
    assert len(seen) > 1
    assert {repr(values) for values in seen} == {repr(bodies)}


def test_changing_a_result_or_the_request_changes_no_record(saga):
    @saga.process
    def order(request, process):
        lines = process.step("lines", lambda: ["pen"])
        lines.append("ink")
        request.body.append("cap")
        process.invoke("reserve", 1)
        process.sleep(1)
        return [lines, request.body]

    saga.start(body=["hat"])
    saga.run(1)
    assert saga.reply().body == [["pen", "ink"], ["hat", "cap"]]


@pytest.mark.parametrize("kind", ["invoke", "step"])
@pytest.mark.slow
def test_a_fault_is_recorded_and_replayed_like_a_result(saga, kind):
    tries, seen = [], []
    saga.behaviour["reserve"] = lambda body: (tries.append(1), refuse())

    @saga.process
    def order(request, process):
        try:
            if kind == "invoke":
                process.invoke("reserve", 1)
            else:
                process.step("check", lambda: (tries.append(1), refuse()))
        except ApplicationError as fault:
            seen.append((type(fault), str(fault), fault.code, fault.actor, fault.detail))
        process.sleep(1)

    saga.start()
    saga.restart()
    saga.run(1)
    assert tries == [1]
    assert set(map(repr, seen)) == {repr((ServiceFault, "not today", "refused", "clerk", {"left": 0}))}
    assert saga.reply().fault is None


def test_a_steps_send_has_committed_when_the_next_step_starts(saga):
    @saga.process
    def order(request, process):
        process.invoke("ship", "parcel")
        return process.step("look", lambda: saga.hub.depth("shipments"))

    saga.start()
    assert saga.reply().body == 1


def test_only_the_step_that_failed_is_repeated_and_it_keeps_its_idempotency_key(saga):
    outcomes = iter([0, 0, 1])
    saga.behaviour["refund"] = lambda body: 1 // next(outcomes)

    @saga.process
    def order(request, process):
        process.invoke("reserve", 1)
        process.invoke("reserve", 1)
        process.invoke("ship", 1)
        return process.invoke("refund", 1)

    saga.start()
    saga.retry()
    assert saga.reply().body == 1
    assert saga.calls == [("reserve", 1)] * 2 + [("refund", 1)] * 3
    keys = [request.idempotency_key for request in saga.requests]
    assert (len(set(keys)), len(set(keys[2:]))) == (3, 1)
    assert saga.left() == {"shipments": 1}


@pytest.mark.slow
def test_each_step_has_all_of_the_receptions_deliveries(saga):
    outcomes = itertools.cycle([0, 0, 1])
    saga.behaviour["reserve"] = lambda body: 1 // next(outcomes)
    saga.process(lambda request, process: [process.invoke("reserve", n) for n in range(3)])
    saga.start()
    saga.retry()
    saga.retry()
    assert saga.reply().body == [1, 1, 1]


def test_a_step_whose_send_cannot_commit_is_not_recorded(saga):
    saga.process(lambda request, process: process.invoke("charge", 1, timeout=600))
    saga.hub.pause("to_billing", "send")
    saga.start()
    saga.hub.resume("to_billing")
    saga.run(1)
    saga.answer("paid")
    assert (saga.reply().body, saga.left()) == ("paid", {})


def test_no_step_in_a_finally_or_except_block_runs_during_a_suspension(saga):
    ran = []

    @saga.process
    def order(request, process):
        try:
            try:
                return process.invoke("charge", 1)
            except BaseException:
                process.invoke("refund", "on any error")
                raise
        finally:
            process.step("tidy", lambda: ran.append("tidy"))
            process.invoke("ship", "at the end")

    saga.start()
    assert (ran, saga.calls, saga.hub.depth("shipments")) == ([], [], 0)
    saga.answer("paid")
    assert (ran, saga.calls, saga.left()) == (["tidy"], [], {"shipments": 1})
    assert saga.reply().body == "paid"


@pytest.mark.parametrize("then", [lambda: "gave up", refuse, lambda: 1 / 0], ids=["return", "fault", "error"])
@pytest.mark.slow
def test_a_function_that_swallows_its_suspension_is_suspended_all_the_same(saga, then):
    @saga.process
    def order(request, process):
        process.compensate("release", 1)
        try:
            return process.receive("go")
        except BaseException:
            return then()

    saga.start()
    saga.retry()
    assert (saga.left(), saga.calls, saga.shop.depth("replies")) == ({"A": "live"}, [], 0)
    saga.signal("go", "gone")
    assert saga.reply().body == "gone"


def test_except_exception_does_not_see_a_suspension(saga):
    caught = []

    @saga.process
    def order(request, process):
        try:
            process.sleep(1)
        except Exception as error:
            caught.append(error)

    saga.start()
    assert (caught, saga.live()) == ([], ["A"])


@pytest.mark.slow
@pytest.mark.parametrize("steps", [1000, 1001])
def test_an_instance_that_passes_a_thousand_steps_dies(saga, steps):
    numbers = itertools.count(1)
    saga.process(lambda request, process: [process.step("n", numbers.__next__) for _ in range(steps)][-1])
    saga.start()
    assert next(numbers) == 1001
    if steps == 1000:
        assert (saga.reply().body, saga.left()) == (1000, {})
    else:
        [dead] = saga.dead()
        assert "1000" in dead.dead.error.text.replace(",", "")
        assert (saga.live(), saga.shop.depth("replies")) == (["A"], 0)


def test_compensations_run_last_first_and_then_the_fault_is_the_reply(saga):
    @saga.process
    def order(request, process):
        process.compensate("release", "first")
        process.compensate("charge", "second")
        process.compensate("ship", "third")
        process.compensate("refund", "fourth")
        process.sleep(1)
        refuse()

    saga.start()
    assert (saga.calls, saga.hub.depth("shipments")) == ([], 0)
    saga.run(1)
    assert (saga.calls, saga.shop.depth("replies")) == ([("refund", "fourth")], 0)
    saga.restart()
    charge = saga.charge()
    saga.answer("undone", charge)
    assert (charge.body, saga.calls) == ("second", [("refund", "fourth"), ("release", "first")])
    assert saga.reply().fault == Fault("refused", "not today", "clerk", {"left": 0})
    assert saga.left() == {"shipments": 1}


def test_a_compensation_gets_the_body_as_it_was_when_it_was_noted(saga):
    @saga.process
    def order(request, process):
        held = []
        for line in ("pen", "ink"):
            held.append(line)
            process.compensate("release", held)
        held.clear()
        refuse()

    saga.start()
    assert saga.calls == [("release", ["pen", "ink"]), ("release", ["pen"])]


def test_a_fault_that_is_caught_compensates_nothing(saga):
    saga.behaviour["reserve"] = refuse

    @saga.process
    def order(request, process):
        process.compensate("release", 1)
        return code_of(process.invoke, "reserve", 1)

    saga.start()
    assert (saga.reply().body, saga.calls) == ("refused", [("reserve", 1)])


def test_another_exception_is_retried_and_dies_and_a_redrive_goes_on_from_the_last_step(saga):
    divisor = [0]

    @saga.process
    def order(request, process):
        process.compensate("release", process.invoke("reserve", 1))
        return process.invoke("charge", 1) // divisor[0]

    saga.start()
    saga.answer(6)
    saga.retry()
    [dead] = [message.dead for message in saga.dead()]
    assert (dead.reason, dead.deliveries, dead.error.type) == ("max_deliveries", 3, "ZeroDivisionError")
    assert (saga.live(), saga.shop.depth("replies")) == (["A"], 0)
    divisor[0] = 2
    saga.restart()
    assert saga.hub.redrive() == 1
    saga.run()
    assert (saga.reply().body, saga.calls) == (3, [("reserve", 1)])
    assert (saga.left(), saga.billing.depth("charges")) == ({}, 0)


def test_a_signal_for_a_dead_instance_is_kept_for_its_redrive(saga):
    saga.behaviour["reserve"] = lambda body: 1 / 0
    saga.process(lambda request, process: [process.invoke("reserve", 1), process.receive("go")])
    saga.start()
    saga.retry()
    saga.behaviour.clear()
    saga.signal("go", "gone")
    assert (len(saga.calls), saga.hub.redrive()) == (3, 1)
    saga.run()
    assert (saga.reply().body, saga.left()) == (["reserved 1", "gone"], {})


@pytest.mark.parametrize("service", ["refund", "charge"])
def test_a_compensation_that_faults_dies_at_once_and_a_redrive_tries_it_again(saga, service):
    saga.behaviour["refund"] = refuse

    @saga.process
    def order(request, process):
        process.compensate("release", "last")
        process.compensate(service, "middle")
        process.compensate("release", "first")
        raise ApplicationError("no stock", code="stock")

    saga.start()
    if service == "charge":
        saga.answer({"code": "refused", "message": "not today"}, type="CSCFault")
    [dead] = saga.dead()
    assert dead.dead.deliveries == 1
    assert service in dead.dead.error.text
    assert "not today" in dead.dead.error.text
    assert (saga.live(), saga.shop.depth("replies")) == (["A"], 0)
    saga.behaviour.clear()
    saga.hub.redrive()
    saga.run()
    if service == "charge":
        saga.answer("undone")
    assert [body for name, body in saga.calls if name == "release"] == ["first", "last"]
    assert (saga.reply().fault.code, saga.left()) == ("stock", {})


def test_a_compensation_that_fails_is_retried_without_those_before_it(saga):
    outcomes = iter([0, 1])
    saga.behaviour["refund"] = lambda body: 1 // next(outcomes)

    @saga.process
    def order(request, process):
        process.compensate("refund", 1)
        process.compensate("release", 2)
        refuse()

    saga.start()
    saga.retry()
    assert saga.calls == [("release", 2), ("refund", 1), ("refund", 1)]
    assert saga.reply().fault.code == "refused"


def _as_recorded(request, process):
    process.compensate("release", 1)
    process.invoke("reserve", 1)
    return process.receive("go")


def _swallowing(request, process):
    process.compensate("release", 1)
    try:
        process.invoke("refund", 1)
    except Exception:
        return process.receive("go")


CHANGES = {
    "service": lambda request, process: [process.compensate("release", 1), process.invoke("refund", 1)],
    "kind": lambda request, process: [process.compensate("release", 1), process.step("reserve", list)],
    "returns early": lambda request, process: process.compensate("release", 1),
    "faults early": lambda request, process: [process.compensate("release", 1), refuse()],
    "swallowed": _swallowing,
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.slow
def test_code_that_no_longer_matches_dies_at_once_and_goes_on_once_it_is_restored(saga, change):
    saga.process(_as_recorded)
    saga.start()
    saga.restart(CHANGES[change])
    saga.signal("go", "gone")
    [dead] = saga.dead()
    assert dead.dead.deliveries == 1
    assert "reserve" in dead.dead.error.text
    assert (saga.live(), saga.shop.depth("replies")) == (["A"], 0)
    saga.restart(_as_recorded)
    saga.hub.redrive()
    saga.run()
    assert (saga.reply().body, saga.calls, saga.left()) == ("gone", [("reserve", 1)], {})


def test_code_may_change_after_the_last_recorded_step(saga):
    saga.process(_as_recorded)
    saga.start()
    saga.restart(lambda request, process: process.invoke("refund", _as_recorded(request, process)))
    saga.signal("go", "more")
    assert saga.reply().body == "refundd more"


def test_an_instance_outlasts_a_hub_that_lacks_its_process(saga):
    saga.process(_as_recorded)
    saga.start()
    saga.hcsc.stop_service("order")
    saga.signal("go", "gone")
    assert (saga.live(), saga.shop.depth("replies")) == (["A"], 0)
    saga.hcsc.start_service("order")
    saga.run(1)
    assert saga.reply().body == "gone"


@pytest.mark.parametrize(
    "mistake",
    [
        lambda process: process.step("odd", object),
        lambda process: process.step("odd", "not a function"),
        lambda process: process.sleep("long"),
        lambda process: process.receive("go", timeout="long"),
        lambda process: process.receive(7),
        lambda process: process.compensate("release", object()),
        lambda process: process.invoke("nowhere", 1),
        lambda process: process.step("outer", lambda: process.step("inner", list)),
        lambda process: object(),
    ],
)
@pytest.mark.slow
def test_a_mistake_in_a_step_records_nothing_and_loses_nothing(saga, mistake):
    saga.process(lambda request, process: [process.invoke("reserve", 1), mistake(process)])
    saga.start()
    saga.retry()
    assert saga.left() == {"A": "live", "DMQ": 1}
    saga.restart(lambda request, process: [process.invoke("reserve", 1), process.invoke("refund", 2)])
    saga.hub.redrive()
    saga.run()
    assert (len(saga.reply().body), saga.calls) == (2, [("reserve", 1), ("refund", 2)])


def test_a_one_way_instance_ends_without_a_reply(saga):
    saga.process(lambda request, process: process.invoke("reserve", process.receive("go")))
    requester = Requester(saga.shop, "to_hub")
    requester.signal(requester.send("order", 1), "go", "gone")
    saga.run()
    assert (saga.calls, saga.left(), saga.shop.depth("replies")) == ([("reserve", "gone")], {}, 0)


def test_the_fault_of_a_one_way_instance_is_compensated_once_and_not_lost(saga):
    saga.process(lambda request, process: [process.compensate("release", 1), refuse()])
    Requester(saga.shop, "to_hub").send("order", 1)
    saga.retry()
    [dead] = saga.dead()
    assert "not today" in dead.dead.error.text
    assert saga.calls == [("release", 1)]


def test_a_reply_that_cannot_be_sent_yet_repeats_no_step(saga):
    saga.process(lambda request, process: process.invoke("reserve", 1))
    saga.hub.pause("to_shop", "send")
    saga.start()
    saga.hub.resume("to_shop")
    saga.run(1)
    assert (saga.reply().body, len(saga.calls), saga.left()) == ("reserved 1", 1, {})


@pytest.mark.slow
def test_a_persistent_process_can_invoke_one_that_is_not(saga):
    @saga.hcsc.process("pack")
    def pack(request, process):
        process.invoke("ship", request.body)
        return process.invoke("reserve", request.body)

    saga.process(lambda request, process: [code_of(process.invoke, "pack", 1), process.sleep(1)][0])
    saga.start("A")
    saga.behaviour["reserve"] = refuse
    saga.start("B")
    saga.run(1)
    assert (saga.reply("A").body, saga.reply("B").body) == ("reserved 1", "refused")
    assert (len(saga.calls), saga.left()) == (2, {"shipments": 1})


@pytest.mark.parametrize("target", ["charge", "order"])
@pytest.mark.slow
def test_an_invoke_that_cannot_wait_is_refused_and_starts_nothing(saga, target):
    saga.process(lambda request, process: process.invoke("reserve", 1))
    saga.hcsc.process("outer")(lambda request, process: process.invoke(target, 1))
    saga.requester.send("outer", 1)
    saga.retry()
    [dead] = saga.dead()
    assert target in dead.dead.error.text
    assert "persistent" in dead.dead.error.text
    assert (saga.calls, saga.billing.depth("charges"), saga.shop.depth("replies")) == ([], 0, 0)


def test_a_step_past_the_time_limit_is_not_recorded(saga):
    durations = iter([11, 0])

    def slow():
        saga.clock.advance(duration := next(durations))
        return duration

    saga.restart(
        lambda request, process: [process.invoke("reserve", 1), process.step("slow", slow)], time_limit=10
    )
    saga.start()
    saga.retry()
    assert [e.error.type for e in saga.hub.events("A") if e.kind == "delivery.failed"] == ["HandlerTimeout"]
    assert (saga.reply().body, len(saga.calls), saga.left()) == (["reserved 1", 0], 1, {})


def test_waiting_does_not_count_against_the_time_limit(saga):
    saga.restart(lambda request, process: process.sleep(60), time_limit=10)
    saga.start()
    saga.run(60)
    assert (saga.reply().fault, saga.left()) == (None, {})
