"""What diagnose says of a persistent process."""

import pytest

from wsr_mq import ApplicationError, diagnose, run_until_idle, trace
from wsr_mq.hcsc import CallAdapter, QueueAdapter, Requester, ServiceFault


@pytest.fixture
def system(system, connect, new_store):  # pytest 8 finds no parameters behind an overridden fixture
    system.billing.create_transfer_queue("to_hub", manager="hub", queue="requests")
    connect(system.billing, system.hub)
    system.hcsc.add_service("charge", QueueAdapter("to_billing", reply_via="to_hub"))

    @system.hcsc.process("order", persistent=True)
    def order(request, process):
        return process.invoke("charge", 1, timeout=600)

    @system.hcsc.process("patient", persistent=True)
    def patient(request, process):
        try:
            process.invoke("charge", 1, timeout=600)
        except ServiceFault:
            process.invoke("charge", 2)

    return system


def after(system, clock, seconds=0):
    """Lets that much time pass, with room for retries, and diagnoses the call."""
    for step in (0, seconds, 10, 10, 10):
        clock.advance(step)
        run_until_idle(*system.managers)
    return diagnose("k1", *system.managers)


def start(system, process="order"):
    system.requester.send(process, 1, client_correlation_id="k1")


def pay(message, context):
    context.reply("paid")


def refuse(message, context):
    raise ApplicationError("no such card")


def advises_reconciling(verdict):
    return "reconcile" in str(verdict).lower() and "redrive" not in str(verdict).lower()


@pytest.mark.parametrize(
    ("wait", "words"),
    [(lambda process: process.receive("approve"), "approve"), (lambda process: process.sleep(600), "sleep")],
    ids=["signal", "sleep"],
)
def test_it_says_what_an_instance_waits_for(system, clock, wait, words):
    system.hcsc.process("slow", persistent=True)(lambda request, process: wait(process))
    start(system, "slow")
    verdict = after(system, clock)
    assert (verdict.state, verdict.manager, verdict.role) == ("waiting", "hub", "hcsc")
    assert words in verdict.cause


def test_it_follows_a_step_to_the_queue_where_its_message_waits(system, clock):
    start(system)
    verdict = after(system, clock)
    assert (verdict.state, verdict.manager, verdict.queue) == ("waiting", "billing", "invoices")
    assert "'charge'" in str(verdict)


def test_it_names_the_components_manager_if_that_was_not_given(system, clock):
    start(system)
    after(system, clock)
    verdict = diagnose("k1", system.shop, system.hub)
    assert (verdict.state, verdict.manager) == ("unknown", "billing")


def test_a_component_that_never_replied_leaves_the_instance_waiting(system, clock):
    system.billing.listen("invoices", lambda message, context: None)
    start(system)
    verdict = after(system, clock)
    assert verdict.state == "waiting"
    assert "'charge'" in verdict.cause


def test_the_dead_message_of_an_open_step_is_to_be_redriven(system, clock):
    answers = [pay, refuse]
    system.billing.listen("invoices", lambda message, context: answers.pop()(message, context))
    start(system)
    verdict = after(system, clock)
    assert (verdict.state, verdict.manager, verdict.role) == ("dead", "billing", "component")
    assert "redrive(" in str(verdict)
    system.billing.redrive()
    assert after(system, clock).state == "completed"


@pytest.mark.parametrize("process", ["order", "patient"])
@pytest.mark.parametrize("end", ["timeout", "cancel"])
def test_the_dead_message_of_a_step_that_has_ended_is_to_be_reconciled(system, clock, process, end):
    system.billing.listen("invoices", lambda message, context: message.body == 1 and refuse(message, context))
    start(system, process)
    after(system, clock)
    if end == "cancel":
        system.requester.cancel("k1")
    verdict = after(system, clock, 600 if end == "timeout" else 0)
    assert (verdict.state, verdict.manager) == ("dead", "billing")
    assert advises_reconciling(verdict)
    assert advises_reconciling(diagnose(verdict.message_id, *system.managers))


def test_an_ended_steps_message_that_died_in_transfer_is_withdrawn(system, clock):
    system.billing.delete_queue("invoices")
    start(system)
    assert "redrive(" in str(after(system, clock, 100))
    verdict = after(system, clock, 600)
    assert (verdict.state, system.hub.depth("DMQ"), "redrive" in str(verdict)) == ("fault", 0, False)


@pytest.mark.parametrize("process", ["order", "patient"])
def test_a_late_reply_is_to_be_reconciled(system, clock, process):
    start(system, process)
    after(system, clock)
    with system.billing.session() as session:
        charge = session.receive("invoices", timeout=0)
        session.send("to_hub", "paid", properties={"CSCStepID": charge.properties["CSCStepID"]}, delay=700)
    after(system, clock, 700)
    verdict = after(system, clock)
    assert (verdict.state, verdict.manager) == ("dead", "hub")
    assert advises_reconciling(verdict)


def test_a_second_reply_is_to_be_reconciled(system, clock):
    system.billing.listen("invoices", lambda message, context: [context.reply(n) for n in range(2)])
    start(system)
    verdict = after(system, clock)
    assert (verdict.state, verdict.manager) == ("dead", "hub")
    assert advises_reconciling(verdict)


def test_an_ended_steps_reply_that_died_on_its_way_is_to_be_reconciled(system, clock):
    system.billing.create_transfer_queue("to_hub", manager="hub", queue="requests", ttl=100)
    system.billing.pause("to_hub", "receive")
    system.billing.listen("invoices", pay)
    start(system)
    assert "redrive(" in str(after(system, clock, 100))
    verdict = after(system, clock, 600)
    assert (verdict.state, verdict.queue) == ("dead", "to_hub")
    assert advises_reconciling(verdict)


def test_a_dead_instance_is_to_be_redriven(system, clock):
    divisors = [0]
    system.billing.listen("invoices", pay)
    system.hcsc.process("buggy", persistent=True)(
        lambda request, process: [process.invoke("charge", 1), 1 / divisors[-1]]
    )
    start(system, "buggy")
    verdict = after(system, clock)
    assert (verdict.state, verdict.role, verdict.error.type) == ("dead", "hcsc", "ZeroDivisionError")
    assert "redrive(" in str(verdict)
    divisors.append(1)
    system.hub.redrive()
    assert after(system, clock).state == "completed"


def test_a_failure_that_an_instance_got_over_is_not_held_against_it(system, clock):
    divisors = [1, 0]

    @system.hcsc.process("shaky", persistent=True)
    def shaky(request, process):
        process.step("divide", lambda: 1 / divisors.pop())
        process.receive("approve")

    start(system, "shaky")
    verdict = after(system, clock)
    assert (verdict.state, verdict.error) == ("waiting", None)


def test_a_signal_does_not_hide_its_instance(system, clock):
    system.hcsc.process("two", persistent=True)(
        lambda _, process: [process.receive(n) for n in ("a", "next")]
    )
    start(system, "two")
    system.requester.signal("k1", "a", 1)
    verdict = after(system, clock)
    assert verdict.state == "waiting"
    assert "next" in verdict.cause


@pytest.mark.parametrize(
    ("options", "state"),
    [
        ({}, "completed"),
        ({"ttl": 100, "on_expiry": "discard"}, "discarded"),
        ({"ttl": 100, "dead_queue": None}, "completed"),
    ],
)
def test_an_ended_steps_message_is_never_to_be_redriven(system, clock, options, state):
    system.hub.create_transfer_queue("to_billing", manager="billing", queue="invoices", **options)
    system.hub.pause("to_billing", "receive")
    start(system)
    assert not advises_reconciling(after(system, clock))
    after(system, clock, 600)
    [id] = {event.message_id for event in system.hub.events("k1") if event.queue == "to_billing"}
    verdict = diagnose(id, *system.managers)
    assert verdict.state == state
    assert "redrive" not in str(verdict)


def persistent(system, function, name="flow"):
    system.hcsc.process(name, persistent=True)(function)


def timeline(system):
    return str(trace("k1", *system.managers))


def say_no(*arguments):
    raise ApplicationError("no", code="refused")


def test_a_started_call_that_gave_up_points_to_its_dead_instance(system, clock):
    divisors = [0]
    system.hcsc.add_service("divide", CallAdapter(lambda request: 1 / divisors[-1]))
    persistent(system, lambda request, process: process.start("divide", 1).result())
    start(system, "flow")
    verdict = after(system, clock)
    assert (verdict.state, verdict.role) == ("dead", "hcsc")
    assert "ZeroDivisionError" in verdict.cause
    assert "resolve('k1'" in str(verdict)
    [id] = {event.message_id for event in system.hub.events("k1") if event.facts.get("started")}
    call = diagnose(id, *system.managers)
    assert (call.state, call.role) == ("waiting", "hcsc")
    assert "failed for the last time" in call.cause
    assert "gave up" in timeline(system)
    divisors.append(1)
    system.hub.redrive(ids=[verdict.message_id])
    assert after(system, clock).state == "completed"


def test_a_parent_that_waits_for_a_child_says_what_the_child_waits_for(system, clock):
    persistent(system, lambda request, process: process.receive("approve"), "child")
    persistent(system, lambda request, process: process.invoke("child", 1))
    start(system, "flow")
    verdict = after(system, clock)
    [child] = system.hcsc.describe("k1").children
    assert (verdict.state, verdict.role) == ("waiting", "hcsc")
    assert verdict.cause.index("'flow'") < verdict.cause.index("'approve'")
    assert child.client_correlation_id in verdict.cause


def test_a_dead_child_is_what_to_mend(system, clock):
    persistent(system, lambda request, process: 1 / 0, "child")
    persistent(system, lambda request, process: process.invoke("child", 1))
    start(system, "flow")
    verdict = after(system, clock)
    [child] = system.hcsc.describe("k1").children
    assert (verdict.state, verdict.error.type) == ("dead", "ZeroDivisionError")
    assert f"cancel({child.client_correlation_id!r})" in str(verdict)


@pytest.mark.parametrize("service", ["child", "charge"])
@pytest.mark.parametrize(("catches", "state"), [(True, "completed"), (False, "fault")])
def test_a_steps_fault_is_the_calls_only_if_the_process_lets_it_out(system, clock, service, catches, state):
    def flow(request, process):
        try:
            process.invoke(service, 1)
        except ServiceFault:
            if not catches:
                raise

    system.billing.listen("invoices", refuse, on_application_error="reply")
    persistent(system, say_no, "child")
    persistent(system, flow)
    start(system, "flow")
    verdict = after(system, clock)
    assert verdict.state == state
    assert catches or "sent as the reply" in verdict.cause
    assert "is fault on" in str(verdict)


def test_a_listener_that_replied_with_a_fault_is_named_without_a_hub(qm):
    qm.create_queue("jobs")
    qm.create_queue("answers")
    qm.listen("jobs", refuse, on_application_error="reply")
    id = qm.send("jobs", 1, reply_to="answers")
    run_until_idle(qm)
    verdict = diagnose(id, qm)
    assert (verdict.state, verdict.role, verdict.message_id) == ("fault", "component", id)
    assert "no such card" in verdict.cause
    assert "no such card" in str(trace(id, qm))


def test_a_timeout_is_a_fault_though_the_steps_message_has_expired(system, clock):
    system.billing.listen("invoices", lambda message, context: context.defer(1000))
    start(system)
    after(system, clock)
    verdict = after(system, clock, 1100)
    assert (verdict.state, verdict.role, system.billing.depth("DMQ")) == ("fault", "component", 1)
    assert "redrive" not in str(verdict)


def test_a_message_that_expired_before_the_hub_saw_the_timeout_is_not_to_be_redriven(system, clock):
    system.billing.listen("invoices", lambda message, context: context.defer(1000))
    start(system)
    after(system, clock)
    clock.advance(1100)
    run_until_idle(system.billing)
    verdict = diagnose("k1", *system.managers)
    assert (verdict.state, verdict.manager) == ("dead", "billing")
    assert "redrive" not in str(verdict)


def test_the_undo_of_a_late_success_is_followed_until_it_succeeds(system, clock):
    refunds = [say_no]
    system.hcsc.add_service("refund", CallAdapter(lambda request: refunds[-1](request)))
    persistent(system, lambda request, process: process.invoke("charge", 1, timeout=600, undo="refund"))
    start(system, "flow")
    after(system, clock)
    with system.billing.session() as session:
        charge = session.receive("invoices", timeout=0)
        session.send("to_hub", "paid", properties={"CSCStepID": charge.properties["CSCStepID"]}, delay=700)
    after(system, clock, 610)
    verdict = after(system, clock, 100)
    assert (verdict.state, verdict.role) == ("dead", "hcsc")
    assert "has not been undone" in verdict.cause
    assert "redrive('DMQ'" in str(verdict)
    refunds.append(lambda request: "refunded")
    system.hub.redrive()
    assert after(system, clock).state == "fault"
    assert "after its step was withdrawn" in timeline(system)


def test_a_call_that_was_cancelled_before_it_started_says_so(system, clock):
    start(system)
    system.requester.cancel("k1")
    verdict = after(system, clock)
    assert verdict.state == "fault"
    assert "cancelled before it started" in verdict.cause
    assert "cancelled before it started" in timeline(system)


def test_the_fault_of_a_one_way_instance_is_only_to_be_purged(system, clock):
    persistent(system, say_no)
    Requester(system.shop, "to_hub").send("flow", 1, client_correlation_id="k1")
    verdict = after(system, clock)
    assert (verdict.state, verdict.role) == ("dead", "hcsc")
    assert "purge('DMQ'" in str(verdict)
    assert "redrive" not in str(verdict)
    assert "as the reply" not in str(verdict)


def test_a_resolved_step_is_shown_as_that(system, clock):
    system.hub.pause("to_billing", "receive")
    start(system)
    after(system, clock)
    system.hcsc.resolve("k1", "paid")
    assert after(system, clock).state == "completed"
    assert "resolved by an operator" in timeline(system)


def test_a_dead_instance_whose_request_was_taken_is_to_be_retried(system, clock):
    divisors = [0]
    persistent(system, lambda request, process: 1 / divisors[-1])
    start(system, "flow")
    after(system, clock)
    assert system.hub.receive("DMQ", timeout=0)
    verdict = after(system, clock)
    assert verdict.state == "dead"
    assert "retry('k1')" in str(verdict)
    assert "send it again" not in str(verdict)
    divisors.append(1)
    system.hcsc.retry("k1")
    assert after(system, clock).state == "completed"


def test_a_signal_that_is_kept_or_late_does_not_speak_for_its_call(system, clock):
    persistent(system, lambda request, process: process.receive("approve"))
    start(system, "flow")
    system.requester.signal("k1", "other")
    verdict = after(system, clock)
    assert (verdict.state, "kept" in verdict.cause, "kept" in str(verdict)) == ("waiting", False, True)
    system.requester.signal("k1", "approve")
    after(system, clock)
    system.requester.signal("k1", "approve")
    assert after(system, clock).state == "completed"
    unread, late = system.hub.browse("DMQ")
    assert "ended without reading it" in str(diagnose(unread.id, *system.managers))
    assert diagnose(late.id, *system.managers).checks[0].startswith("no instance has the id")
