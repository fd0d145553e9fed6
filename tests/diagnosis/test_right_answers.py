"""Which message decides, where a partial view leads, and whether a remedy works as written."""

import re

import attrs
import pytest

from wsr_mq import ApplicationError, JMSException, diagnose, run_until_idle, trace
from wsr_mq.hcsc import CallAdapter, QueueAdapter, Requester
from wsr_mq.http import Remote, serve

WEEK = 7 * 86400


def refuse(*arguments):
    raise ApplicationError("no")


def euros_only(message, context):
    if message.body != "EUR":
        refuse()


def carry_out(qm, found, call, body=None):
    """Runs the one call of that kind that the checks spell out."""
    [code] = [
        code
        for check in found.checks
        for code in re.findall(rf"{call}\(.*\)", check)
        if ("body=" in code) == (body is not None)
    ]
    return eval("qm." + code.replace("body=...", "body=body"), {"qm": qm, "body": body})


@pytest.fixture
def jobs(qm):
    qm.create_queue("jobs")
    qm.listen("jobs", euros_only)
    return qm


@pytest.fixture
def order(system):
    """A process that hands work to billing and answers at once."""
    system.hcsc.process("order")(lambda request, process: process.invoke("billing", 1) or "taken")
    return system


@pytest.mark.parametrize("bodies", [("bad", "EUR"), ("EUR", "bad")])
def test_a_correlation_id_covers_every_message_that_has_it(jobs, bodies):
    ids = {body: jobs.send("jobs", body, correlation_id="o1") for body in bodies}
    run_until_idle(jobs)
    found = diagnose("o1", jobs)
    assert (found.state, found.message_id) == ("dead", ids["bad"])


def test_the_earlier_calls_of_a_client_correlation_id_are_mentioned(system):
    system.call("lost", client_correlation_id="k")
    first = diagnose("k", *system.managers).message_id
    system.call("billing", client_correlation_id="k")
    found = diagnose("k", *system.managers)
    assert found.state == "waiting"
    assert f"1 earlier call: diagnose {first}" in found.checks[-1]


@pytest.mark.parametrize(
    ("bodies", "state"), [(["EUR"], "completed"), (["x"], "dead"), (["x", "EUR"], "completed")]
)
def test_a_dead_message_that_was_sent_again_is_judged_by_its_successor(jobs, bodies, state):
    first = jobs.send("jobs", "bad", correlation_id="o1")
    for body in bodies:
        run_until_idle(jobs)
        with jobs.session() as session:
            last = session.send("jobs", attrs.evolve(session.receive("DMQ", timeout=0), body=body))
    run_until_idle(jobs)
    for id in (first, "o1"):
        assert (diagnose(id, jobs).state, diagnose(id, jobs).message_id) == (state, last)


def test_a_dead_message_that_was_copied_is_to_be_purged_and_not_redriven(jobs):
    id = jobs.send("jobs", "bad")
    run_until_idle(jobs)
    [dead] = jobs.browse("DMQ")
    jobs.send("jobs", attrs.evolve(dead, body="EUR"))
    run_until_idle(jobs)
    found = diagnose(id, jobs)
    assert "redrive(" not in str(found)
    carry_out(jobs, found, "purge")
    assert diagnose(id, jobs).state == "completed"


@pytest.mark.parametrize("reply_is_taken", [False, True])
def test_each_manager_alone_leads_toward_the_trouble(order, reply_is_taken):
    order.billing.listen("invoices", refuse)
    order.requester.send("order", 1, client_correlation_id="k")
    order.run()
    if reply_is_taken:
        order.requester.reply("k", timeout=0)
    found = [diagnose("k", qm) for qm in (order.shop, order.hub, order.billing)]
    assert [(each.state, each.manager) for each in found] == [
        ("unknown", "hub"),
        ("unknown", "billing"),
        ("dead", "billing"),
    ]


def test_a_message_that_waits_outranks_a_trail_that_has_been_answered(order):
    order.hub.pause("to_billing", "receive")
    order.call("order", client_correlation_id="k")
    assert diagnose("k", order.hub).queue == "to_billing"
    order.hub.resume("to_billing")
    order.run()
    found = diagnose("k", order.shop, order.billing)
    assert (found.state, found.manager) == ("waiting", "billing")


def test_a_processs_own_fault_is_the_hubs(system):
    system.hcsc.process("order")(refuse)
    system.call("order", client_correlation_id="k")
    found = diagnose("k", *system.managers)
    assert (found.state, found.role) == ("fault", "hcsc")
    assert found.checks[:2] == (
        "the process 'order' refused the request: no",
        "check the business process's definition",
    )


def test_a_one_way_request_that_ended_in_a_fault_is_redriven_once_that_is_mended(system):
    system.hcsc.add_service("quote", CallAdapter(refuse))
    id = Requester(system.shop, "to_hub").send("quote", 1)
    system.run()
    found = diagnose(id, *system.managers)
    assert "purge(" not in str(found)
    assert carry_out(system.hub, found, "redrive") == 1


def test_a_refused_body_can_be_mended_as_advised(jobs):
    id = jobs.send("jobs", "bad")
    run_until_idle(jobs)
    carry_out(jobs, diagnose(id, jobs), "redrive", "EUR")
    run_until_idle(jobs)
    assert diagnose(id, jobs).state == "completed"
    assert "with a new body" in str(trace(id, jobs))


def test_a_full_queue_is_given_room_before_the_redrive(jobs):
    id = jobs.send("jobs", "bad")
    run_until_idle(jobs)
    jobs.alter_queue("jobs", capacity=1)
    jobs.send("jobs", "EUR")
    carry_out(jobs, found := diagnose(id, jobs), "alter_queue")
    assert carry_out(jobs, found, "redrive") == 1


def test_a_deleted_queue_is_to_be_created_before_the_redrive(qm):
    qm.create_queue("jobs")
    id = qm.send("jobs", 1)
    with qm.session() as session:
        session.reject(session.receive("jobs"), "no")
    qm.delete_queue("jobs")
    assert "'jobs' has been deleted" in str(diagnose(id, qm))


@pytest.mark.parametrize(
    "options", [{"on_expiry": "discard"}, {"dead_fallback": "discard", "dead_queue": None}]
)
def test_the_advice_for_a_discarded_message_keeps_the_next(qm, clock, options):
    def expired():
        id = qm.send("jobs", 1, ttl=1)
        clock.advance(2)
        run_until_idle(qm)
        return diagnose(id, qm)

    qm.create_queue("jobs", **options)
    carry_out(qm, expired(), "alter_queue")
    assert "is in 'DMQ'" in expired().cause


@pytest.mark.parametrize(
    "facts",
    [
        {"peer": "10.0.0.7"},
        {"client_correlation_id": "x"},
        {"role": "hcsc", "fault": "x", "fault_service": []},
    ],
)
def test_annotations_are_shown_but_steer_nothing(jobs, facts):
    jobs.create_queue("first")
    jobs.listen("first", lambda message, context: (context.annotate(**facts), context.send("jobs", "bad")))
    id = jobs.send("first", 1)
    run_until_idle(jobs)
    found, events = diagnose(id, jobs), trace(id, jobs)
    assert (found.state, found.role) == ("dead", "component")
    assert "fault" not in str(events)
    assert facts.items() <= events[1].facts.items()


@pytest.mark.parametrize("replies", [False, True])
def test_a_forgotten_step_counts_only_if_it_was_not_answered(system, connect, clock, replies):
    system.billing.create_transfer_queue("to_hub", manager="hub", queue="requests")
    connect(system.billing, system.hub)
    system.billing.listen("invoices", lambda message, context: replies and context.reply("paid"))
    system.hcsc.add_service("charge", QueueAdapter("to_billing", reply_via="to_hub"))
    system.hcsc.process("order", persistent=True)(lambda _, p: [p.invoke("charge", 1), p.receive("go")])
    system.requester.send("order", 1, client_correlation_id="k")
    for step in (0, 2 * WEEK):
        clock.advance(step)
        run_until_idle(*system.managers)
    assert system.billing.events("k") == []
    found = diagnose("k", *system.managers)
    assert (found.state, found.manager) == (("waiting", "hub") if replies else ("unknown", "billing"))
    if replies:
        system.requester.signal("k", "go", 1)
        run_until_idle(*system.managers)
        assert diagnose("k", *system.managers).state == "completed"


def test_a_trace_folds_repeated_failures(qm):
    qm.create_queue("jobs", max_deliveries=9)
    qm.listen("jobs", lambda message, context: 1 / 0)
    id = qm.send("jobs", 1)
    run_until_idle(qm, advance=True)
    [line] = [line for line in str(trace(id, qm)).splitlines() if "failed" in line]
    assert line.endswith("(9 times)")


@pytest.mark.slow
def test_a_remote_answers_as_its_manager_and_is_named_once_it_is_gone(order):
    order.billing.listen("invoices", refuse)
    order.call("order", client_correlation_id="k")
    token = "t" * 32
    with serve(order.billing, queues=[], inspect_token=token, port=0) as far:
        billing = Remote(far.url, token=token)
        with serve(order.hub, queues=[], inspect_token=token, port=0) as near:
            hub = Remote(near.url, token=token)
            assert diagnose("k", order.shop, hub, billing) == diagnose("k", *order.managers)
            assert trace("k", order.shop, hub, billing) == trace("k", *order.managers)
        found = diagnose("k", order.shop, hub, billing)
        assert (found.state, found.manager) == ("dead", "billing")
        assert near.url in found.checks[-1]
        assert near.url in str(trace("k", order.shop, hub))
        with pytest.raises(JMSException):
            trace("k", hub)
