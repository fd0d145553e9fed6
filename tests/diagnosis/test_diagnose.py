"""`diagnose` names the manager, role and cause of a failed call."""

import contextlib
import sqlite3
from itertools import permutations

import pytest

from wsr_mq import ApplicationError, JMSException, QueuePausedError, diagnose, run_until_idle, trace
from wsr_mq.hcsc import CallAdapter, Hcsc, QueueAdapter, Requester

CALL = "call-1"


def raising(error):
    def function(*arguments):
        raise error

    return function


def verdict(found):
    return found.state, found.manager, found.role


def send(system, service="billing"):
    return system.requester.send(service, "order", client_correlation_id=CALL)


def break_and_send(system, failure, bad_link):
    hcsc, service = system.hcsc, "billing"
    match failure:
        case "user exception":
            system.billing.listen("invoices", raising(ApplicationError("no credit")))
        case "system exception":
            system.billing.listen("invoices", raising(KeyError("NZ")))
        case "component down":
            system.hub.connect("billing", bad_link())
        case "component's queue paused":
            system.billing.pause("invoices")
        case "invalid request":
            return system.shop.send("to_hub", "order", properties={"CSCCorrelationID": CALL})
        case "unknown service":
            service = "biling"
        case "no destination":
            hcsc.add_service(service := "lost", QueueAdapter("nowhere"))
        case "stopped service":
            hcsc.stop_service("billing")
        case "transform":
            hcsc.add_service(service := "sum", QueueAdapter("to_billing"), transform=int)
        case "adapter's queue paused":
            system.hub.pause("to_billing", side="send")
        case "adapter's call":
            hcsc.add_service(service := "quote", CallAdapter(raising(OSError("disk"))))
        case "process":
            hcsc.process(service := "order")(raising(ZeroDivisionError("oops")))
        case "no reply queue":
            hcsc.add_service(service := "quote", CallAdapter(raising(ApplicationError("sold out"))))
            system.hub.delete_queue("to_shop")
        case "hub down":
            system.shop.connect("hub", bad_link())
    return send(system, service)


# failure: manager, queue, role, the error's type, a part of the first check
FAILURES = {
    "user exception": (
        "billing",
        "invoices",
        "component",
        "ApplicationError",
        "refused the message: no credit",
    ),
    "system exception": ("billing", "invoices", "component", "KeyError", "raised KeyError: 'NZ' (File "),
    "component down": ("hub", "to_billing", "hcsc", "ConnectionError", "is 'billing' up"),
    "component's queue paused": ("hub", "to_billing", "hcsc", "QueuePausedError", "on 'billing': the queue"),
    "invalid request": ("hub", "requests", "hcsc", "InvalidRequestError", "no CSCServiceName"),
    "unknown service": ("hub", "requests", "hcsc", "ServiceUnavailableError", "'biling' is unknown"),
    "no destination": ("hub", "requests", "hcsc", "ServiceUnavailableError", "no queue 'nowhere'"),
    "stopped service": ("hub", "requests", "hcsc", "ServiceUnavailableError", "start_service('billing')"),
    "transform": ("hub", "requests", "hcsc", "TransformError", "service 'sum' failed: ValueError"),
    "adapter's queue paused": ("hub", "requests", "hcsc", "SendError", "resume('to_billing')"),
    "adapter's call": ("hub", "requests", "hcsc", "SendError", "OSError: disk"),
    "process": ("hub", "requests", "hcsc", "ZeroDivisionError", "the process 'order' raised"),
    "no reply queue": ("hub", "requests", "hcsc", "SendError", "the reply cannot be sent"),
    "hub down": ("shop", "to_hub", "requester", "ConnectionError", "is 'hub' up"),
}
DESTINATIONS = {"to_hub": ("hub", "requests"), "to_billing": ("billing", "invoices")}


@pytest.mark.parametrize("state", ["retrying", "dead", "discarded"])
@pytest.mark.parametrize("failure", FAILURES)
def test_a_failure_is_located_from_the_client_correlation_id(system, bad_link, failure, state):
    manager, queue, role, error, first_check = FAILURES[failure]
    if state == "discarded":
        qm, options = getattr(system, manager), {"max_deliveries": 2, "dead_queue": None}
        if queue in DESTINATIONS:
            peer, remote = DESTINATIONS[queue]
            qm.create_transfer_queue(queue, manager=peer, queue=remote, dead_fallback="discard", **options)
        else:
            qm.create_queue(queue, dead_fallback="discard", **options)
    break_and_send(system, failure, bad_link)
    run_until_idle(*system.managers, advance=state != "retrying")
    if (failure, state) == ("user exception", "retrying"):  # it is rejected at once
        state = "dead"
    found = diagnose(CALL, *system.managers)
    assert (*verdict(found), found.queue, found.error.type) == (state, manager, role, queue, error)
    assert str(found.error) in found.cause
    assert first_check in found.checks[0]
    can_redrive = state == "dead" and failure != "invalid request"
    assert any("redrive('DMQ'" in check for check in found.checks) == can_redrive
    assert ("back-off" in found.cause) == (state == "retrying")
    assert diagnose(CALL, *reversed(system.managers)) == found


def test_a_refused_send_is_diagnosed_from_its_exception_as_nothing_was_stored(system):
    system.shop.pause("to_hub")
    with pytest.raises(QueuePausedError) as raised:
        send(system)
    found = diagnose(raised.value, *system.managers)
    assert (*verdict(found), found.queue) == ("refused", "shop", "requester", "to_hub")
    assert "resume('to_hub')" in found.checks[0]
    assert diagnose(raised.value) == found
    assert verdict(diagnose(CALL, *system.managers)) == ("unknown", None, None)


@pytest.mark.parametrize(
    ("error", "role"), [(ApplicationError("sold out"), "component"), (OSError("sold out"), "hcsc")]
)
def test_a_fault_is_the_components_unless_the_adapters_send_failed(system, error, role):
    system.hcsc.add_service("quote", CallAdapter(raising(error)), on_send_error="fault")
    system.call("quote", client_correlation_id=CALL)
    found = diagnose(CALL, *system.managers)
    assert verdict(found) == ("fault", "hub", role)
    assert all("sold out" in text for text in [found.cause, found.checks[0], found.error.text])


@pytest.mark.parametrize(
    ("name", "role", "check"),
    [
        ("refusing", "component", "the service 'refusing' refused"),
        ("unreachable", "hcsc", "the call to the service 'unreachable' failed"),
        ("order", "hcsc", "the process 'order' refused"),
    ],
)
def test_a_fault_that_was_stored_without_its_origin_is_still_placed(
    open_manager, tmp_path, name, role, check
):
    qm = open_manager("hub", tmp_path / "hub.db")
    qm.create_queue("requests")
    qm.create_queue("replies")
    hcsc = Hcsc(qm, reception="requests")
    hcsc.add_service("refusing", CallAdapter(raising(ApplicationError("no"))))
    hcsc.add_service("unreachable", CallAdapter(raising(OSError("no"))), on_send_error="fault")
    hcsc.process("order")(raising(ApplicationError("no")))
    Requester(qm, "requests", reply_via="replies", replies="replies").send(
        name, 1, client_correlation_id=CALL
    )
    run_until_idle(qm)
    assert any("fault_origin" in event.facts for event in qm.events(CALL))
    with contextlib.closing(sqlite3.connect(tmp_path / "hub.db")) as db, db:
        for table in ("wsr_mq_events", "wsr_mq_new_events"):
            rewrite = f"UPDATE {table} SET detail = replace(detail, ?, ?)"
            # In format 1 there was no origin, and a process's own fault named no service.
            db.execute(rewrite, ("fault_origin", "unknown"))
            db.execute(rewrite, ('"fault_service":"order"', '"fault_service":null'))
    assert not any("fault_origin" in event.facts for event in qm.events(CALL))
    found = diagnose(CALL, qm)
    assert verdict(found) == ("fault", "hub", role)
    assert check in found.checks[0]


def test_a_reply_that_cannot_leave_is_the_hubs(system, bad_link):
    system.hcsc.add_service("quote", CallAdapter(lambda request: 4))
    system.hub.connect("shop", bad_link())
    send(system, "quote")
    run_until_idle(*system.managers)
    found = diagnose(CALL, *system.managers)
    assert (*verdict(found), found.queue) == ("retrying", "hub", "hcsc", "to_shop")


def test_a_call_is_completed_once_its_reply_is_ready_and_after_it_is_taken(system):
    system.hcsc.add_service("quote", CallAdapter(lambda request: 4))
    send(system, "quote")
    system.run()
    ready = diagnose(CALL, *system.managers)
    system.requester.reply(CALL, timeout=0)
    for found in [ready, diagnose(CALL, *system.managers)]:
        assert (*verdict(found), found.checks) == ("completed", "shop", None, ())


def test_a_redrive_starts_afresh(system):
    system.hcsc.stop_service("billing")
    system.billing.listen("invoices", lambda message, context: None)
    system.call("billing", client_correlation_id=CALL)
    system.hcsc.start_service("billing")
    system.hub.redrive(ids=[diagnose(CALL, *system.managers).message_id])
    found = diagnose(CALL, *system.managers)
    assert (*verdict(found), found.error) == ("waiting", "hub", "hcsc", None)
    system.run()
    assert verdict(diagnose(CALL, *system.managers)) == ("completed", "billing", None)


def test_a_fan_out_stands_as_its_worst_branch_and_names_the_others(system):
    system.hcsc.process("order")(lambda request, process: [process.invoke("billing", n) for n in (1, 2)])
    system.call("order", client_correlation_id=CALL)
    with system.billing.session() as session:
        session.reject(dead := session.receive("invoices"), "no")
    [waiting] = system.billing.browse("invoices")
    found = diagnose(CALL, *system.managers)
    assert (found.state, found.message_id) == ("dead", dead.id)
    assert f"{waiting.id} is waiting" in found.checks[-1]
    assert diagnose(waiting.id, *system.managers).state == "waiting"


@pytest.mark.parametrize(
    ("services", "state"), [(["lost", "billing"], "waiting"), (["billing", "lost"], "dead")]
)
def test_an_id_used_twice_means_the_latest_call(system, clock, services, state):
    for service in services:
        system.call(service, client_correlation_id=CALL)
        clock.advance(-3600)
    assert {diagnose(CALL, *managers).state for managers in permutations(system.managers)} == {state}


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["shop"], ("unknown", "hub", None)),
        (["hub"], ("unknown", "billing", None)),
        (["shop", "hub"], ("unknown", "billing", None)),
        (["billing"], ("dead", "billing", "component")),
        (["shop", "billing"], ("dead", "billing", "component")),
    ],
)
def test_with_some_stores_it_finds_the_failure_or_names_the_manager_to_ask(system, bad_link, names, expected):
    break_and_send(system, "system exception", bad_link)
    system.run()
    found = diagnose(CALL, *[getattr(system, name) for name in names])
    assert verdict(found) == expected
    assert (f"ask {found.manager!r} next" in found.checks[0]) == (found.state == "unknown")


def test_a_peer_that_has_forgotten_a_message_is_not_asked_for_again(system, open_manager):
    system.call("billing", client_correlation_id=CALL)
    found = diagnose(CALL, system.shop, open_manager("hub"))
    assert verdict(found) == ("unknown", "hub", None)
    assert "has no record" in found.cause


def test_a_message_that_died_in_doubt_but_arrived_stands_as_it_does_on_the_peer(system, bad_link):
    system.billing.listen("invoices", lambda message, context: None)
    system.shop.connect("hub", bad_link(system.hub, times=3))
    system.call("billing", client_correlation_id=CALL)
    assert "'hub' may have a copy" in diagnose(CALL, system.shop).cause
    found = diagnose(CALL, *system.managers)
    assert found.state == "completed"
    assert "'shop' has a copy in 'DMQ'" in found.checks[0]
    system.shop.redrive()
    system.run()
    assert diagnose(CALL, *system.managers).checks == ()


@pytest.mark.parametrize(
    ("peer_is_up", "manager", "role"), [(False, "main", "requester"), (True, "far", "component")]
)
def test_without_a_hub_a_transfer_is_the_requesters_and_a_handler_the_components(
    qm, open_manager, clock, bad_link, peer_is_up, manager, role
):
    far = open_manager("far", clock=clock)
    far.create_queue("jobs")
    far.listen("jobs", raising(KeyError("k")))
    qm.create_transfer_queue("out", manager="far", queue="jobs", max_deliveries=2)
    qm.connect("far", far if peer_is_up else bad_link())
    id = qm.send("out", 1)
    run_until_idle(qm, far, advance=True)
    assert verdict(diagnose(id, qm, far)) == ("dead", manager, role)


@pytest.mark.parametrize(
    ("options", "then", "state", "words"),
    [
        ({}, None, "dead", "expired on 'jobs' and is in 'DMQ'"),
        ({"dead_queue": None}, None, "dead", "give 'jobs' a dead_queue"),
        ({"dead_queue": "graves"}, None, "dead", "create or empty the dead queue 'graves'"),
        ({"on_expiry": "discard"}, None, "discarded", "expired on 'jobs' and was discarded"),
        ({}, "purge", "discarded", "purged from 'DMQ'"),
        ({}, "receive", "dead", "has since been received from 'DMQ'"),
    ],
)
def test_it_says_what_became_of_an_expired_message(qm, clock, options, then, state, words):
    qm.create_queue("jobs", ttl=5, **options)
    id = qm.send("jobs", 1)
    clock.advance(6)
    run_until_idle(qm)
    if then:
        getattr(qm, then)("DMQ")
    found = diagnose(id, qm)
    assert found.state == state
    assert words in str(found)


def test_an_error_that_was_committed_is_completed_but_shown(qm):
    qm.create_queue("jobs")
    qm.listen("jobs", raising(ApplicationError("no credit")), on_application_error="commit")
    id = qm.send("jobs", 1)
    run_until_idle(qm)
    found = diagnose(id, qm)
    assert (found.state, found.error.text) == ("completed", "no credit")


def test_a_diagnosis_prints_the_specific_checks_first_and_spells_out_escapes(qm):
    qm.create_queue("注文")
    qm.listen("注文", raising(ApplicationError("\x1b[2Jbad\nline")))
    id = qm.send("注文", 1)
    run_until_idle(qm)
    assert str(diagnose(id, qm)).splitlines() == [
        f"dead on main (component): {id}",
        "  it was rejected on '注文' and is in 'DMQ'; last error: ApplicationError: \\x1b[2Jbad\\nline",
        "  1. the handler on '注文' refused the message: \\x1b[2Jbad\\nline",
        f"  2. once that is mended, on 'main': redrive('DMQ', ids=['{id}'])",
        f"  3. or, if the body is at fault, on 'main': redrive('DMQ', ids=['{id}'], body=...)",
        "  4. otherwise check the user's message, the component's machine, the component's queue settings, "
        "the component's program",
    ]


@pytest.mark.parametrize("function", [diagnose, trace])
@pytest.mark.parametrize("wrong", ["id", "manager"])
def test_a_wrong_argument_is_the_librarys_own_error(qm, function, wrong):
    with pytest.raises(JMSException, match="42"):
        function(*([42, qm] if wrong == "id" else [CALL, 42]))
