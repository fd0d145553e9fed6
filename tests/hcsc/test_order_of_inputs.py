"""A process's inputs keep their order when they are delayed, and when the clock steps back."""

import internals
import pytest
from hcsc.saga import code_of
from scenarios.tools import sql

from wsr_mq import diagnose, run_until_idle, trace
from wsr_mq.hcsc import Hcsc


def send_signal(saga, body, **options):
    saga.hub.send("requests", body, properties={"CSCCorrelationID": "A", "CSCSignalName": "go"}, **options)


@pytest.mark.parametrize("timeout", [0, 20])
@pytest.mark.parametrize("wait", ["receive", "first"])
def test_a_signal_is_in_time_though_the_clock_steps_back_before_its_wait(saga, wait, timeout):
    @saga.process
    def order(request, process):
        process.receive("begin")
        if wait == "first":
            return process.first(process.expect("go"), timeout=timeout).result()
        return process.receive("go", timeout=timeout)

    saga.start()
    saga.signal("go", "early")
    saga.clock.advance(-3600)
    saga.signal("begin", None)
    assert (saga.reply().body, saga.left()) == ("early", {})


def test_a_reply_is_taken_if_the_clock_steps_back_to_before_its_deadline(saga):
    saga.process(lambda request, process: process.invoke("charge", 1, timeout=20))
    saga.start()
    charge = saga.charge()
    saga.clock.advance(3600)
    saga.send_answer(charge, "paid")
    saga.carry()
    saga.clock.advance(-3600)
    saga.run()
    assert (saga.reply().body, saga.left()) == ("paid", {})


@pytest.mark.parametrize(("earlier", "outcome"), [("signal", "went"), ("cancel", "cancelled")])
def test_of_a_signal_and_a_cancel_the_earlier_wins(saga, earlier, outcome):
    saga.process(lambda request, process: code_of(lambda: process.receive("go")))
    saga.start()
    sends = [lambda: saga.requester.signal("A", "go", "went"), lambda: saga.requester.cancel("A")]
    for send in sends if earlier == "signal" else reversed(sends):
        send()
        saga.carry()
        saga.clock.advance(-1)
    saga.run()
    assert saga.reply().body == outcome


def test_first_gives_the_earlier_of_two_kept_signals(saga):
    @saga.process
    def order(request, process):
        process.receive("decide")
        return process.first(process.expect("yes"), process.expect("no")).result()

    saga.start()
    for name in ("no", "yes", "decide"):
        saga.signal(name, name)
        saga.clock.advance(-1)
    assert saga.reply().body == "no"


@pytest.mark.parametrize(("delay", "winner"), [(None, "sent first"), (60, "sent second")])
def test_first_gives_the_earlier_of_two_recorded_replies(saga, delay, winner):
    @saga.process
    def order(request, process):
        charges = [process.start("charge", number) for number in range(2)]
        process.receive("look")
        process.receive("decide")
        return process.first(*charges).result()

    saga.start()
    one, other = saga.charges()
    step = {"CSCStepID": other.properties["CSCStepID"]}
    saga.hub.send("requests", "sent first", properties=step, delay=delay)
    saga.clock.advance(-1)
    saga.answer("sent second", one)
    saga.clock.advance(100)
    saga.signal("look", None)
    saga.signal("decide", None)
    assert saga.reply().body == winner


def test_a_delayed_signal_is_late_even_if_a_worker_has_filed_it(saga):
    saga.process(lambda request, process: code_of(process.receive, "go", timeout=20))
    saga.start()
    send_signal(saga, "went", delay=60, priority=9)  # ahead of the timer
    saga.run(100)
    assert saga.reply().body == "timeout"


@pytest.mark.parametrize("wait", ["receive", "first", "sleep"])
def test_a_cancel_comes_before_a_wait_of_no_time_though_the_clock_steps_back(saga, wait):
    @saga.process
    def order(request, process):
        process.receive("begin")
        if wait == "first":
            return code_of(process.first, process.expect("go"), timeout=0)
        return code_of(process.sleep, 0) if wait == "sleep" else code_of(process.receive, "go", timeout=0)

    saga.start()
    saga.requester.signal("A", "begin")
    saga.requester.cancel("A")
    saga.carry()
    saga.run(-1)
    assert saga.reply().body == "cancelled"


@pytest.mark.parametrize("names", ["abt", "bta", "tab"])
def test_a_timer_between_two_misdated_signals_does_not_let_the_later_win(saga, names):
    @saga.process
    def order(request, process):
        pendings = {name: process.expect(name) for name in "ab"}
        pendings["t"] = process.start("charge", 1, timeout=75)
        process.receive("decide")
        return code_of(process.first(*(pendings[name] for name in names)).result)

    saga.start()
    saga.run(100)
    saga.signal("a", "a")
    saga.clock.advance(-50)
    saga.signal("b", "b")
    saga.signal("decide", None)
    assert saga.reply().body == "timeout"


@pytest.mark.parametrize("options", [{}, {"priority": 9}, {"collapse_key": "k"}], ids=str)
def test_a_delayed_signal_hides_no_timely_one(saga, options):
    saga.process(lambda request, process: code_of(process.receive, "go", timeout=20))
    saga.start()
    send_signal(saga, "late", delay=60, **options)
    saga.clock.advance(5)
    send_signal(saga, "in time", **options)
    saga.run(100)
    assert saga.reply().body == "in time"


def test_kept_signals_of_one_name_are_read_as_they_came_due(saga):
    saga.process(lambda request, process: [process.receive(name) for name in ("begin", "go", "go", "go")])
    saga.start()
    for delay in (60, 30, None):
        send_signal(saga, delay, delay=delay)
    saga.run(100)
    saga.signal("begin", "begun")
    assert saga.reply().body == ["begun", None, 30, 60]


@pytest.mark.parametrize(("what", "outcome"), [("reply", "paid"), ("cancel", "cancelled")])
def test_an_input_that_comes_due_during_a_step_counts(saga, what, outcome):
    @saga.process
    def order(request, process):
        charge = process.start("charge", 1, timeout=20)
        process.receive("begin")
        process.step("slow", lambda: saga.clock.advance(30))
        return code_of(charge.result)

    saga.start()
    reply = {"CSCStepID": saga.charge().properties["CSCStepID"]}
    cancel = {"CSCCorrelationID": "A", "CSCCancel": "true"}
    saga.hub.send("requests", "paid", properties=reply if what == "reply" else cancel, delay=10)
    saga.signal("begin", None)
    assert saga.reply().body == outcome


def test_damage_to_an_inputs_history_stops_no_instance(saga):
    saga.process(lambda request, process: process.invoke("charge", 1))
    saga.start()
    reply = saga.send_answer(saga.charge(), "paid")
    saga.carry()
    for table in ["wsr_mq_events"] if "://" in saga.store else ["wsr_mq_events", "wsr_mq_new_events"]:
        sql(saga.store, f"UPDATE {table} SET detail = substr(detail, 2) WHERE message_id = '{reply}'")
    saga.run()
    assert saga.reply().body == "paid"


def test_a_kept_signal_does_not_inherit_the_delay_of_the_one_that_it_replaced(saga):
    saga.process(lambda request, process: [process.receive(name) for name in ("begin", "go", "go")])
    saga.start()
    send_signal(saga, "replaced", delay=60, collapse_key="k")
    send_signal(saga, "first", collapse_key="k")
    send_signal(saga, "second")
    saga.run(100)
    saga.signal("begin", "begun")
    assert saga.reply().body == ["begun", "first", "second"]


@pytest.mark.parametrize("delay", [None, 10])
def test_a_signal_that_a_worker_files_during_a_step_is_read_once(saga, delay):
    def file_it():
        saga.clock.advance(30)
        other = saga.open("hub", saga.store)
        Hcsc(other)
        run_until_idle(other)

    @saga.process
    def order(request, process):
        process.receive("begin")
        process.step("slow", file_it)
        return [code_of(process.receive, "go", timeout=0) for _ in range(2)]

    saga.start()
    saga.hub.send(
        "requests", None, properties={"CSCCorrelationID": "A", "CSCSignalName": "begin"}, priority=9
    )
    send_signal(saga, "once", delay=delay, priority=0)
    saga.run()
    assert (saga.reply().body, saga.left()) == (["once", "timeout"], {})


SIGNAL, CANCEL = {"CSCSignalName": "go"}, {"CSCCancel": "true"}


def send_collapsing(saga, call_id, kind, body=None, **options):
    properties = {"CSCCorrelationID": call_id, **kind}
    return saga.hub.send("requests", body, properties=properties, collapse_key="k", **options)


@pytest.mark.parametrize(("kind", "outcome"), [(SIGNAL, "for B"), (CANCEL, "cancelled")], ids=str)
def test_an_input_that_replaces_another_calls_signal_goes_to_its_own_call(saga, kind, outcome):
    def replace_it():
        send_collapsing(saga, "B", kind, "for B")
        saga.clock.advance(10)

    @saga.process
    def order(request, process):
        if request.body == "slow":
            process.receive("begin")
            process.step("slow", replace_it)
        return code_of(process.receive, "go", timeout=100)

    saga.start("A", "slow")
    saga.start("B")
    send_collapsing(saga, "A", SIGNAL, "for A", delay=5)
    saga.signal("begin", None)
    saga.run(100)
    assert (saga.reply("A").body, saga.reply("B").body) == ("timeout", outcome)


@pytest.mark.parametrize(
    ("call_id", "kind", "delay"), [("A", CANCEL, 3600), ("A", SIGNAL, None), ("B", SIGNAL, 3600)], ids=str
)
def test_a_cancel_that_replaces_a_message_during_a_step_stops_the_next_step(saga, call_id, kind, delay):
    @saga.process
    def order(request, process):
        process.receive("begin")
        process.step("slow", lambda: send_collapsing(saga, "A", CANCEL))
        return code_of(process.invoke, "reserve", "seat")

    saga.start()
    send_collapsing(saga, call_id, kind, delay=delay, priority=0)
    saga.requester.signal("A", "begin")
    saga.carry()
    saga.run()
    assert (saga.reply().body, saga.calls) == ("cancelled", [])


@pytest.mark.parametrize("group", [None, "prices"])
@pytest.mark.parametrize("delays", [(60, 60), (90, 60), (90, 60, 120), (60, 90, 120)], ids=str)
def test_a_kept_signal_is_due_at_the_earliest_time_of_those_that_it_replaced(saga, delays, group):
    saga.process(lambda request, process: [process.receive(name) for name in ("begin", "go", "go", "go")])
    saga.start()
    for delay in delays:
        survivor = send_collapsing(saga, "A", SIGNAL, "at 60", delay=delay, group=group)
    saga.run(59)
    send_signal(saga, "at 59")
    saga.run(2)
    send_signal(saga, "at 61")
    saga.run(100)
    assert diagnose(survivor, saga.hub).state == "waiting"
    assert ("brought forward" in str(trace(survivor, saga.hub))) == (delays[-1] > 60)
    saga.signal("begin", "begun")
    assert saga.reply().body == ["begun", "at 59", "at 60", "at 61"]


@pytest.mark.parametrize("size", [1, 400_000])
@pytest.mark.parametrize("call_id", ["A", "B"])
def test_a_signal_that_is_replaced_during_a_step_is_not_read(saga, call_id, size):
    saga.hub.alter_queue("requests", max_deliveries=1)

    @saga.process
    def order(request, process):
        if request.body == "slow":
            process.step("slow", lambda: send_collapsing(saga, call_id, SIGNAL, "new"))
        return code_of(process.receive, "go", timeout=100)

    saga.start("B")
    saga.requester.send("order", "slow", client_correlation_id="A")
    saga.carry()
    send_collapsing(saga, "A", SIGNAL, "x" * size)
    saga.run()
    saga.run(100)
    assert {id: saga.reply(id).body for id in "AB"} == {"A": "timeout", "B": "timeout", call_id: "new"}
    assert saga.left() == {}


@pytest.mark.parametrize("size", [1, 400_000])
def test_a_signal_that_is_replaced_just_as_it_is_read_gives_way_to_the_new_one(saga, monkeypatch, size):
    saga.process(lambda request, process: process.receive("go"))
    saga.requester.send("order", 1, client_correlation_id="A")
    saga.carry()
    send_collapsing(saga, "A", SIGNAL, "x" * size)
    internals.before_an_input_is_first_read(monkeypatch, lambda: send_collapsing(saga, "A", SIGNAL, "new"))
    saga.retry()
    assert (saga.reply().body, saga.left()) == ("new", {})
