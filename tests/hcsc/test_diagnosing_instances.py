"""What diagnose says of a persistent process."""

import pytest

from wsr_mq import ApplicationError, diagnose, run_until_idle
from wsr_mq.hcsc import QueueAdapter, ServiceFault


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
