"""An instance's id and record, and what an operator does with them: describe, retry, resolve and check."""

import contextlib
import gc
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest
from hcsc.saga import code_of, refuse

from wsr_mq import IllegalStateError
from wsr_mq.hcsc import CallAdapter, Hcsc


def steps(saga):
    return [(step.name, step.state, step.result) for step in saga.hcsc.describe("A").steps]


def test_describe_shows_the_request_and_each_step_and_the_state_follows_the_instance(saga):
    saga.behaviour["release"] = refuse

    @saga.process
    def order(request, process):
        process.step("state", saga.state)
        code_of(process.invoke, "release", 1)
        code_of(process.invoke, "charge", 1, timeout=0)
        process.receive("go")
        process.step("divide", lambda: 1 / 0)

    saga.start()
    assert (saga.state(), saga.hcsc.describe("A").request) == ("waiting", "book")
    first, fault, withdrawn, last = steps(saga)
    assert (first, last) == (("state", "done", "running"), ("go", "open", None))
    assert (fault[1], fault[2]["code"], withdrawn[1]) == ("fault", "refused", "withdrawn")
    saga.signal("go", 1)
    saga.retry()
    assert (saga.state(), steps(saga)[3:]) == ("dead", [("go", "done", 1), ("divide", "failed", None)])


@pytest.mark.parametrize("id", ["B", "", "a\0b", "\ud800", None])
def test_an_id_that_no_instance_has_is_refused(saga, id):
    for operate in (saga.hcsc.describe, saga.hcsc.retry, lambda id: saga.hcsc.resolve(id, 1)):
        with pytest.raises(IllegalStateError, match="no live instance"):
            operate(id)


@pytest.mark.parametrize("request_is", ["dead", "parked", "received"])
@pytest.mark.parametrize("action", ["retry", "resolve"])
def test_a_dead_instance_goes_on_from_its_record_on_a_full_and_paused_reception(saga, request_is, action):
    saga.reception(capacity=1, ordered=True, dead_queue=None if request_is == "parked" else "DMQ")
    saga.behaviour["refund"] = lambda body: object()
    saga.process(lambda request, p: [request.body, p.invoke("reserve", 1), p.invoke("refund", 2)])
    saga.start()
    if request_is == "received":
        saga.hub.receive("DMQ", timeout=0)
    assert (saga.state(), saga.hcsc.describe("A").request) == ("dead", "book")
    saga.hub.send("requests", "filler", delay=60)
    saga.hub.pause("requests", "send")
    saga.behaviour.clear()
    saga.hcsc.retry("A") if action == "retry" else saga.hcsc.resolve("A", "by hand")
    with pytest.raises(IllegalStateError, match="not dead"):
        saga.hcsc.retry("A")
    saga.run()
    assert saga.reply().body == ["book", "reserved 1", "refundd 2" if action == "retry" else "by hand"]
    assert (len(saga.calls), saga.left()) == (3 if action == "retry" else 2, {"requests": 1})


WAITS = {
    "receive": lambda process: process.receive("go"),
    "expect": lambda process: process.expect("go").result(),
    "first": lambda process: process.first(process.expect("go")).result(),
    "sleep": lambda process: process.sleep(60) or "by hand",
    "reply": lambda process: process.invoke("charge", 1),
    "child": lambda process: process.invoke("child", 1),
    "attempts": lambda process: process.invoke("reserve", 1, attempts=9),
    "retried": lambda process: process.invoke("reserve", 1),
    "started": lambda process: process.start("reserve", 1).result(),
}


@pytest.mark.parametrize("wait", WAITS)
def test_resolve_ends_the_step_at_which_it_waits_and_its_work_stops(saga, wait):
    saga.behaviour["reserve"] = lambda body: 1 / 0
    saga.child(lambda request, process: process.receive("go"))
    saga.process(lambda request, process: WAITS[wait](process))
    saga.start()
    saga.hcsc.resolve("A", "by hand")
    saga.run()
    assert saga.reply().body == "by hand"
    saga.retry()
    assert (len(saga.calls) <= 1, saga.left()) == (True, {})


def test_a_resolved_step_is_undone_with_that_result_and_a_resolved_undo_is_not_invoked_again(saga):
    saga.behaviour.update(reserve=lambda body: 1 / 0, release=refuse)

    @saga.process
    def order(request, process):
        process.compensate("refund", 0)
        process.start("reserve", 1, undo="release").result()
        refuse()

    saga.start()
    for result in ("by hand", None):
        saga.retry()
        assert saga.state() == "dead"
        saga.hcsc.resolve("A", result)
    saga.run()
    assert saga.calls[3:] == [("release", "by hand"), ("refund", 0)]
    assert (saga.reply().fault.code, saga.left()) == ("refused", {})


@pytest.mark.parametrize(
    ("function", "says"),
    [
        (lambda _, p: p.first(p.expect("a"), p.expect("b")), "2 steps"),
        (lambda _, p: [p.now(), 1 / 0], "none to resolve"),
    ],
)
def test_resolve_raises_unless_there_is_one_step_and_changes_nothing(saga, function, says):
    saga.process(function)
    saga.start()
    saga.retry()
    before = saga.hcsc.describe("A")
    with pytest.raises(IllegalStateError, match=says):
        saga.hcsc.resolve("A", 1)
    assert saga.hcsc.describe("A") == before


# Changing the code


def original(request, process):
    process.invoke("reserve", 1, operation="seat")
    return process.receive("go")


CHANGES = {
    "operation": lambda _, p: [p.invoke("reserve", 1, operation="meal"), p.receive("go")],
    "kind": lambda _, p: [p.start("reserve", 1, operation="seat"), p.receive("go")],
    "name": lambda _, p: [p.invoke("refund", 1, operation="seat"), p.receive("go")],
    "shorter": lambda _, p: p.invoke("reserve", 1, operation="seat"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_check_finds_what_a_wake_would_die_of_and_changes_nothing(saga, change):
    saga.process(original)
    saga.start()
    before = saga.hcsc.describe("A")
    saga.restart(lambda request, process: [original(request, process), process.invoke("refund", 2)])
    assert saga.hcsc.check() == []
    saga.restart(CHANGES[change])
    [changed] = saga.hcsc.check()
    assert (changed.client_correlation_id, saga.hcsc.describe("A"), len(saga.calls)) == ("A", before, 1)
    saga.signal("go", 1)
    assert changed.why in saga.why_dead()


def test_check_finds_code_that_raises_or_is_gone(saga):
    saga.process(original)
    saga.start()
    saga.restart(lambda request, process: request.body["new field"])
    assert "TypeError" in saga.hcsc.check()[0].why
    assert "no longer has" in Hcsc(saga.open("hub", saga.store)).check()[0].why


@pytest.mark.parametrize("waits_by", ["receive", "result"])
def test_patched_is_false_only_for_an_instance_that_had_passed_it_and_can_be_removed(saga, waits_by):
    def version(number):
        def order(request, process):
            second = process.expect("second")
            process.receive("first")
            is_new = number == 3 or (number == 2 and process.patched("audit"))
            audit = process.invoke("reserve", "audit") if is_new else None
            process.receive("second") if waits_by == "receive" else second.result()
            assert number != 2 or process.patched("audit") == is_new
            return audit

        return order

    saga.process(version(1))
    for id in "ABC":
        saga.start(id)
    saga.signal("first", None, "A")
    saga.restart(version(2))
    assert saga.hcsc.check() == []
    for name, id in [("first", "B"), ("first", "C"), ("second", "A"), ("second", "B")]:
        saga.signal(name, None, id)
    saga.restart(version(3))
    saga.signal("second", None, "C")
    assert [saga.reply(id).body for id in "ABC"] == [None, "reserved audit", "reserved audit"]


# What no retry can mend


def from_another_thread(request, process):
    with ThreadPoolExecutor() as pool, contextlib.suppress(BaseException):
        pool.submit(process.invoke, "release", 1).result()


def cleans_up_in_finally(request, process):
    try:
        raise KeyError("the true cause")
    finally:
        process.invoke("release", 1)


def cleans_up_in_with(request, process):
    with contextlib.ExitStack() as stack:
        stack.callback(process.invoke, "release", 1)
        raise KeyError("the true cause")


def cleans_up_in_except(request, process):
    try:
        raise KeyError("the true cause")
    except KeyError as error:
        process.invoke("release", 1)
        raise RuntimeError("the true cause, wrapped") from error


HOPELESS = [
    (from_another_thread, ["another thread", "release"]),
    (cleans_up_in_finally, ["the true cause", "release"]),
    (cleans_up_in_with, ["the true cause", "release"]),
    (cleans_up_in_except, ["the true cause", "release"]),
    (lambda _, process: process.invoke("odd", 1), ["cannot be stored", "odd"]),
    (lambda _, process: process.start("odd", 1).result(), ["cannot be stored", "odd"]),
    (lambda _, process: process.start("odd", 1, attempts=3).result(), ["cannot be stored", "odd"]),
    (lambda _, process: process.step("mine", object), ["cannot be stored", "mine"]),
    (lambda _, process: object(), ["cannot be stored", "order"]),
    (None, ["cannot be stored", "odd"]),
]


@pytest.mark.parametrize(("function", "words"), HOPELESS)
def test_what_no_retry_can_mend_dies_at_once_with_its_cause_and_step(saga, function, words):
    saga.hcsc.add_service("odd", CallAdapter(lambda request: {saga.serve(request): object()}))
    if function:
        saga.process(function)
    saga.requester.send("order" if function else "odd", 1)
    saga.run()
    assert [word for word in words if word not in saga.why_dead()] == []
    assert len(saga.calls) <= 1


# Ids and signals


def test_a_signal_belongs_to_the_latest_call_before_it_and_reply_to_the_latest_call(saga):
    saga.process(lambda request, process: [request.body, process.receive("go")])
    saga.start(body="old")
    saga.signal("go", 1)
    saga.requester.cancel("A")
    saga.requester.signal("A", "go", "too late")
    saga.start(body="new")
    saga.retry()
    assert saga.requester.reply("A", timeout=0) is None
    saga.signal("go", 2)
    assert (saga.reply().body, [message.body for message in saga.dead()]) == (["new", 2], ["too late"])


def test_a_signals_dedup_key_counts_for_its_call_and_name_and_its_session_decides(saga):
    saga.process(lambda _, p: [p.sleep(1), *[code_of(p.receive, name, timeout=0) for name in "aab"]][1:])
    for id in "AB":
        saga.start(id)
        for name in "aab":
            saga.requester.signal(id, name, id + name, dedup_key="k")
        with saga.shop.session() as session:
            saga.requester.signal(id, "a", "never", session=session)
            saga.requester.cancel(id, session=session, dedup_key="k")
            session.rollback()
    saga.run()
    saga.run(1)
    assert [saga.reply(id).body for id in "AB"] == [["Aa", "timeout", "Ab"], ["Ba", "timeout", "Bb"]]


@pytest.mark.slow
def test_an_instance_keeps_a_thousand_unread_signals_and_one_more_that_it_awaits(saga):
    saga.process(lambda _, process: [process.receive("go"), process.receive("noise"), process.receive("end")])
    saga.start()
    for number in range(1001):
        saga.requester.signal("A", "noise", number)
    saga.signal("go", "awaited")
    assert saga.rejected() == [1000]
    assert steps(saga)[:2] == [("go", "done", "awaited"), ("noise", "done", 0)]


def test_a_new_request_does_not_inherit_the_record_of_a_dead_instance(saga):
    saga.process(
        lambda request, process: [process.invoke("reserve", request.body), process.step("x", object)]
    )
    saga.start(body=100)
    saga.hub.receive("DMQ", timeout=0)
    saga.start(body=5000)
    assert (saga.state(), saga.hcsc.describe("A").request, saga.rejected()) == ("dead", 100, [5000])


def test_stop_service_holds_for_another_process_and_after_a_restart(saga):
    other = Hcsc(saga.open("hub", saga.store))
    other.add_service("reserve", CallAdapter(saga.serve))
    other.stop_service("reserve")
    saga.restart()
    saga.requester.send("reserve", 1, client_correlation_id="A")
    saga.run()
    assert saga.calls == []
    other.start_service("reserve")
    saga.run(1)
    assert saga.reply().body == "reserved 1"


def test_a_wake_holds_one_copy_of_the_record_and_leaves_none(saga):
    size, count, held = 100_000, 20, []

    @saga.process
    def order(request, process):
        for _ in range(count):
            process.step("large", lambda: b"x" * size)
        while True:
            process.receive("go")
            held.append(tracemalloc.get_traced_memory()[0])

    saga.start()
    gc.disable()
    tracemalloc.start()
    try:
        for _ in range(3):
            saga.signal("go", None)
        left = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
        gc.enable()
    assert size * count < max(held) < 1.5 * size * count
    assert left < 0.5 * size * count
