"""What an operator's resolve or purge does to a family of instances, and what `diagnose` then says."""

import pytest
from hcsc.saga import refuse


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
