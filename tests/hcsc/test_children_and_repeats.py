"""Resolved children, purged replies, repeated ids and retried steps, and what `diagnose` says of them."""

import pytest
from hcsc.saga import refuse

from wsr_mq import diagnose


def fail(body):
    raise ConnectionError("the line is down")


def calls_its_child(request, process):
    return process.invoke("child", 1)


LAST_STEPS = {
    "signal": lambda process: process.receive("go", timeout=2),
    "dead": lambda process: process.invoke("refund", "fails"),
    "started": lambda process: process.start("refund", "fails", undo="release").result(),
    "grandchild": lambda process: process.invoke("grandchild", 1, undo="release"),
}


@pytest.mark.parametrize("last", LAST_STEPS)
def test_resolve_ends_a_child_where_it_is_and_undoes_nothing(saga, last):
    saga.behaviour["refund"] = fail
    saga.process(calls_its_child)

    @saga.child
    def child(request, process):
        process.compensate("release", 0)
        process.invoke("reserve", 1, undo="release")
        LAST_STEPS[last](process)
        process.invoke("reserve", "too far")

    @saga.hcsc.process("grandchild", persistent=True)
    def grandchild(request, process):
        process.invoke("reserve", 2, undo="release")
        process.receive("go")

    saga.start()
    if last != "signal":
        saga.retry()
    before = saga.calls
    saga.hcsc.resolve("A", "by hand")
    saga.retry()
    assert (saga.reply().body, saga.calls, saga.left()) == ("by hand", before, {})


@pytest.mark.parametrize("in_child", [False, True])
def test_a_late_success_under_a_resolved_step_is_not_undone(saga, in_child):
    def pay(request, process):
        return process.invoke("charge", 1, undo="refund")

    saga.child(pay)
    saga.process(calls_its_child if in_child else pay)
    saga.start()
    saga.hcsc.resolve("A", "by hand")
    saga.answer("late")
    assert (saga.reply().body, saga.calls, saga.live(), saga.rejected()) == ("by hand", [], [], ["late"])


def test_resolve_leaves_a_child_the_undos_that_it_has_begun(saga):
    saga.behaviour["release"] = fail
    saga.child(lambda request, process: [process.invoke("reserve", 1, undo="release"), refuse()])
    saga.process(calls_its_child)
    saga.start()
    saga.hcsc.resolve("A", "by hand")
    del saga.behaviour["release"]
    saga.retry()
    assert [service for service, _ in saga.calls] == ["reserve", "release", "release"]
    assert (saga.reply().body, saga.left()) == ("by hand", {})


def test_resolve_keeps_a_child_from_starting(saga):
    saga.child(lambda request, process: process.invoke("reserve", 1))
    saga.process(calls_its_child)
    saga.hcsc.stop_service("child")
    saga.start()
    saga.hcsc.resolve("A", "by hand")
    saga.hcsc.start_service("child")
    saga.retry()
    assert (saga.reply().body, saga.calls, saga.left()) == ("by hand", [], {})


def verdict_on(saga, id="A"):
    return diagnose(id, saga.shop, saga.hub, saga.billing)


@pytest.mark.parametrize("remedy", ["resolve", "cancel"])
def test_diagnose_names_the_live_instance_that_a_purge_left_waiting(saga, remedy):
    saga.process(lambda request, process: process.start("charge", 1).result())
    saga.start()
    with saga.billing.session() as session:
        charge = session.receive("charges", timeout=0)
        session.send("to_hub", "paid", properties={"CSCStepID": charge.properties["CSCStepID"]})
    assert saga.billing.purge("to_hub") == 1
    verdict = verdict_on(saga)
    assert "'order' (call A) is still live, and waits for the reply of 'charge'" in verdict.cause
    assert "resolve('A', result), or give the call up with cancel('A')" in str(verdict)
    assert "instance is gone" not in str(verdict)
    assert "send it again" not in str(verdict)

    saga.hcsc.resolve("A", "by hand") if remedy == "resolve" else saga.cancel()
    saga.retry()
    assert (bool(saga.reply().fault), saga.left()) == (remedy == "cancel", {})
    assert "still live" not in str(verdict_on(saga))


def test_diagnose_advises_no_redrive_of_a_request_whose_id_was_in_use(saga):
    saga.process(lambda request, process: process.receive("go"))
    saga.start()
    saga.start()
    saga.signal("go", "first")
    selector = "CSCCorrelationID = 'A'"
    advice = str(verdict_on(saga))
    assert f"purge('DMQ', ids=[{saga.dead()[0].id!r}])" in advice
    assert "redrive" not in advice
    saga.hub.purge("DMQ")
    for text in (advice, str(verdict_on(saga))):
        assert "only if it is no repeat" in text
        assert f"selector={selector!r}" in text
    assert saga.requester.reply("A", timeout=0) is None
    assert saga.shop.receive("replies", timeout=0, selector=selector).body == "first"


@pytest.mark.parametrize("service", ["reserve", "charge"])
@pytest.mark.parametrize("how", ["invoke", "start"])
def test_diagnose_gives_the_last_error_of_a_step_under_attempts(saga, how, service):
    def fail_oddly(body):
        raise ConnectionError(f"try {len(saga.calls)} \0\udc80")

    @saga.process
    def order(request, process):
        if how == "invoke":
            return process.invoke(service, 1, attempts=9)
        return process.start(service, 1, attempts=9).result()

    saga.behaviour["reserve"] = fail_oddly
    saga.hub.pause("to_billing", side="send")
    saga.start()
    for tries in (1, 2, 3):
        verdict = verdict_on(saga)
        assert verdict.state == "waiting"
        assert (f"ConnectionError: try {tries}" if service == "reserve" else "paused") in verdict.cause
        saga.run(1)
