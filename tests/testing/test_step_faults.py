"""`explore(steps=True)` takes a test of the happy path to the undos and compensations."""

from functools import partial

import pytest

from wsr_mq.hcsc import CallAdapter, Hcsc, QueueAdapter, Requester
from wsr_mq.testing import Fault, Simulation, explore

pytestmark = pytest.mark.usefixtures("logs")


def play(function, simulation):
    """Returns the reply's fault code, or None, and what was done and undone, in order."""
    log = []

    def book(body):
        log.append(body)
        return body

    async def book_later(message, context):
        context.reply(book(message.body))

    def hub(qm):
        for queue in ("requests", "replies", "notes"):
            qm.create_queue(queue)
        qm.create_transfer_queue("out", manager="partner", queue="work")
        hcsc = Hcsc(qm)
        hcsc.add_service("here", CallAdapter(lambda request: book(request.body)))
        hcsc.add_service("there", QueueAdapter("out", reply_via="back"))
        hcsc.add_service("one_way", QueueAdapter("notes"))
        hcsc.add_service("undo", CallAdapter(lambda request: log.append(f"undo {request.body}")))
        hcsc.process("plain")(lambda request, process: process.invoke("here", request.body))
        hcsc.process("child", persistent=True)(
            lambda request, process: process.invoke("here", request.body, undo="undo")
        )
        hcsc.process("main", persistent=True)(lambda request, process: function(process))

    def partner(qm):
        qm.create_queue("work")
        qm.create_transfer_queue("back", manager="hub", queue="requests")
        qm.listen("work", book_later)

    def requester():
        return Requester(simulation["hub"], "requests", reply_via="replies", replies="replies")

    simulation.add("hub", hub)
    simulation.add("partner", partner)
    call = requester().send("main", None)
    requester().signal(call, "go")
    simulation.run()
    fault = requester().reply(call, timeout=0).fault
    simulation.check()
    return fault and fault.code, log


def outcome(step, *faults):
    def function(process):
        process.compensate("undo", "before")
        step(process)

    with Simulation(faults=faults) as simulation:
        return play(function, simulation)


def calling(kind, service):
    def step(process):
        answer = getattr(process, kind)(service, "it", timeout=60, undo="undo")
        return answer.result() if kind == "start" else answer

    return step


@pytest.mark.parametrize("service", ["here", "there", "plain", "child"])
@pytest.mark.parametrize("kind", ["invoke", "start"])
def test_a_call_faults_without_its_work_or_times_out_with_it(kind, service):
    step = calling(kind, service)
    assert outcome(step) == (None, ["it"])
    assert outcome(step, Fault("step_faults", 0)) == ("simulated", ["undo before"])
    code, log = outcome(step, Fault("step_times_out", 0))
    if kind == "invoke" and service in ("here", "plain"):  # no timeout bounds these
        assert (code, log) == (None, ["it"])
    else:
        assert (code, sorted(log)) == ("timeout", ["it", "undo before", "undo it"])


@pytest.mark.parametrize(
    ("step", "kind", "code"),
    [
        (lambda process: process.receive("go", timeout=60), "step_times_out", "timeout"),
        (lambda process: process.first(process.expect("go"), timeout=60), "step_times_out", "timeout"),
        (lambda process: process.step("look", dict), "step_faults", "simulated"),
    ],
)
def test_a_wait_times_out_though_its_signal_came_and_a_local_step_faults(step, kind, code):
    assert outcome(step) == (None, [])
    assert outcome(step, Fault(kind, 0)) == (code, ["undo before"])


def test_a_step_that_could_not_fault_or_time_out_does_not():
    def steps(process):
        process.invoke("one_way", None, timeout=1)
        process.receive("go")
        process.sleep(1)
        assert process.now()
        assert process.patched("new")

    assert outcome(steps, Fault("step_faults", 0), Fault("step_times_out", 0)) == (None, [])


def test_a_step_keeps_its_fault_through_a_crash_at_each_commit():
    for at in range(12):
        faults = Fault("step_faults", 0), Fault("crash_before", at)
        code, log = outcome(calling("start", "here"), *faults)
        assert (code, set(log)) == ("simulated", {"undo before"})


def whole_or_undone(undo, simulation):
    def function(process):
        process.invoke("here", "flight", undo=undo)
        process.invoke("here", "hotel")

    code, log = play(function, simulation)
    assert not code or ("flight" in log) == ("undo flight" in log), "a flight is left standing"


def test_explore_finds_a_missing_undo():
    with pytest.raises(AssertionError, match="left standing") as caught:
        explore(partial(whole_or_undone, None), steps=True)
    assert repr(Fault("step_faults", 1)) in caught.value.__notes__[0]


@pytest.mark.slow
def test_explore_adds_one_run_for_each_way_in_which_a_step_can_fail():
    without = explore(partial(whole_or_undone, "undo"))
    assert explore(partial(whole_or_undone, "undo"), steps=True) == without + 2
