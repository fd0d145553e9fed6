"""A diagnosis numbers the failure, and finds the truth about steps, signals and backlogs."""

import threading

import pytest
from support import eventually

from wsr_mq import ApplicationError, JMSException, QueueManager, diagnose, run_until_idle, trace
from wsr_mq._inspection import backup
from wsr_mq.hcsc import Hcsc, QueueAdapter, Requester


def refuse(message, context):
    raise ApplicationError("no")


@pytest.mark.parametrize(
    ("handler", "policy", "case"),
    [
        (refuse, "reject", "1"),
        (refuse, "rollback", "1"),
        (refuse, "commit", "1"),
        (lambda message, context: context.reject("no"), "reject", "1"),
        (lambda message, context: 1 / 0, "reject", "2"),
        (lambda message, context: context.defer(60), "reject", None),
        (lambda message, context: None, "reject", None),
    ],
)
def test_a_listeners_failure_has_its_case_without_a_hub(qm, handler, policy, case):
    qm.create_queue("jobs")
    qm.listen("jobs", handler, on_application_error=policy)
    id = qm.send("jobs", 1)
    run_until_idle(qm)
    assert diagnose(id, qm).case == case


def test_a_send_that_raised_is_case_6(qm):
    with pytest.raises(JMSException) as raised:
        qm.send("nowhere", 1)
    assert diagnose(raised.value, qm).case == "6"


@pytest.fixture
def trip(system):
    """A process with one step, which billing is to answer."""
    system.billing.create_transfer_queue("to_hub", manager="hub", queue="requests")
    system.billing.connect("hub", system.hub)
    system.hcsc.add_service("book", QueueAdapter("to_billing", reply_via="to_hub"))
    system.hcsc.process("trip", persistent=True)(lambda request, process: process.invoke("book", 1))
    return system


def test_a_fault_that_a_listener_replied_with_is_case_1_with_or_without_its_store(trip):
    trip.billing.listen("invoices", refuse, on_application_error="reply")
    trip.call("trip", client_correlation_id="k")
    for managers in (trip.managers, (trip.shop, trip.hub)):
        found = diagnose("k", *managers)
        assert (found.state, found.case) == ("fault", "1")


def test_a_bug_in_a_process_is_in_no_case(system):
    system.hcsc.process("bug")(lambda request, process: 1 / 0)
    system.call("bug", client_correlation_id="k")
    found = diagnose("k", *system.managers)
    assert (found.state, found.case) == ("dead", None)


def test_a_step_that_was_consumed_and_not_answered_is_the_components(trip):
    trip.billing.listen("invoices", lambda message, context: None)
    trip.call("trip", client_correlation_id="k")
    found = diagnose("k", *trip.managers)
    assert (found.state, found.manager, found.role) == ("waiting", "billing", "component")
    assert "the reply of 'book'" in found.cause and "context.reply()" in found.checks[0]
    trip.hcsc.resolve("k", "booked")
    trip.run()
    assert diagnose("k", *trip.managers).state == "completed"


def test_a_step_that_its_component_no_longer_knows_is_the_components(trip):
    trip.call("trip", client_correlation_id="k")
    with QueueManager("billing", ":memory:") as restored:
        found = diagnose("k", trip.shop, trip.hub, restored)
    assert (found.state, found.manager, found.role) == ("unknown", "billing", "component")
    assert "restored" in found.checks[0] and "hcsc.resolve('k'" in str(found)


@pytest.fixture
def loan(system):
    system.hcsc.process("loan", persistent=True)(lambda request, process: process.receive("approve"))
    system.call("loan", client_correlation_id="k")
    return system


def signal(system, name):
    system.requester.signal("k", name, "ann")
    system.run()
    return diagnose("k", *system.managers)


def test_a_trace_names_a_signal_and_has_it_before_the_step_that_it_ended(loan):
    signal(loan, "approve")
    text = str(trace("k", *loan.managers))
    places = [text.index(words) for words in ("waits for", "from shop, as the signal 'approve'", "step 1,")]
    assert places == sorted(places)


def test_a_mistyped_signal_reads_as_such(loan):
    assert "'aprove' is kept unread, as its instance waits for the signal 'approve'" in str(
        signal(loan, "aprove")
    )
    assert "'aprove' was still unread when its instance ended" in str(signal(loan, "approve"))


def test_a_late_signal_is_said_to_be_late_and_is_to_be_purged(loan):
    signal(loan, "approve")
    found = signal(loan, "approve")
    assert found.state == "completed"
    assert "came after its instance ended" in found.checks[0] and "purge('DMQ'" in found.checks[0]
    assert "check the id" not in str(found)


def test_a_backlog_is_counted_in_the_queues_order(qm):
    qm.create_queue("jobs")
    first, second = qm.send("jobs", 1), qm.send("jobs", 2)
    urgent = qm.send("jobs", 3, priority=9)
    assert "backlog" not in diagnose(urgent, qm).cause
    assert "backlog, with 1 message ahead" in diagnose(first, qm).cause
    assert "backlog, with 2 messages ahead" in diagnose(second, qm).cause


def test_a_listener_that_runs_is_not_asked_for():
    busy, go = threading.Event(), threading.Event()
    with QueueManager("main", ":memory:") as qm:
        qm.create_queue("jobs")
        qm.listen("jobs", lambda message, context: busy.set() or go.wait(60), concurrency=2, selector="x = 1")
        qm.send("jobs", 1, properties={"x": 1})
        id = qm.send("jobs", 2)
        qm.start()
        eventually(lambda: busy.is_set() and qm.workers())
        found = diagnose(id, qm)
        go.set()
    assert "waits its turn" in found.cause and "selector" in found.checks[0]
    assert "is a process running" not in str(found)


def test_a_replaced_message_counts_by_its_replacement_among_others_with_its_id(qm):
    qm.create_queue("jobs")
    qm.listen("jobs", lambda message, context: message.body == "bad" and context.reject("no"))
    qm.send("jobs", "good", correlation_id="mine", collapse_key="k")
    qm.send("jobs", "good", correlation_id="mine")
    replacement = qm.send("jobs", "bad", collapse_key="k")
    run_until_idle(qm)
    found = diagnose("mine", qm)
    assert (found.state, found.message_id) == ("dead", replacement)


@pytest.mark.parametrize("state", ["waiting", "dead"])
def test_a_restored_step_that_was_answered_is_a_repeat(open_manager, tmp_path, state):
    hub = open_manager("hub")
    hub.create_queue("requests")
    hub.create_transfer_queue("to_billing", manager="billing", queue="invoices")
    hcsc = Hcsc(hub, reception="requests")
    hcsc.add_service("book", QueueAdapter("to_billing", reply_via="to_hub"))
    hcsc.process("trip", persistent=True)(lambda request, process: process.invoke("book", 1))
    with QueueManager("billing", tmp_path / "billing.db") as billing:
        billing.create_queue("invoices")
        billing.create_transfer_queue("to_hub", manager="hub", queue="requests")
        hub.connect("billing", billing)
        billing.connect("hub", hub)
        Requester(hub, "requests").send("trip", 1, client_correlation_id="k")
        run_until_idle(hub, billing)
        [step] = billing.browse("invoices")
        if state == "dead":
            with billing.session() as session:
                session.reject(session.receive("invoices", timeout=0), "not yet")
                session.commit()
        assert "already answered" not in str(diagnose("k", hub, billing))
        backup(tmp_path / "billing.db", tmp_path / "backup.db", replace=False)
        billing.redrive()
        billing.listen("invoices", lambda message, context: context.reply("booked"))
        run_until_idle(hub, billing)

    with QueueManager("billing", tmp_path / "backup.db") as restored:
        found = diagnose("k", hub, restored)
        assert diagnose(step.id, hub, restored).checks[0] == found.checks[0]
        text = str(trace("k", hub, restored))
    assert (found.state, found.message_id) == (state, step.id) and "already answered" in found.cause
    queue = "DMQ" if state == "dead" else "invoices"
    assert f"purge({queue!r}, ids=[{step.id!r}])" in found.checks[0] and "listener" not in str(found)
    assert text.index("arrived on invoices") < text.index("arrived on requests from billing")
