"""A process's inputs keep their order when the clock steps back, as it seems to between two hosts."""

import pytest
from hcsc.saga import code_of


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
    signal = {"CSCCorrelationID": "A", "CSCSignalName": "go"}
    saga.hub.send("requests", "went", properties=signal, delay=60, priority=9)  # ahead of the timer
    saga.run(100)
    assert saga.reply().body == "timeout"
