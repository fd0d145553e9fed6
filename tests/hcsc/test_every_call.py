"""What holds for every call: its keys, the requester's keywords, its expiry, and what it leaves on record."""

import contextlib
import inspect
import sqlite3
from datetime import timedelta

import pytest
from support import bodies, logged

from wsr_mq import ApplicationError, ConfigurationError, JMSException, diagnose, run_until_idle, trace
from wsr_mq.hcsc import CallAdapter, Hcsc, QueueAdapter, Requester, ServiceFault

ECHO = CallAdapter(lambda request: request.body)
BOTH_KINDS = pytest.mark.parametrize("persistent", [False, True], ids=["plain", "persistent"])


def refuse(request):
    raise ApplicationError("配送不可", code="no_route")


def call_ids(qm, queue="requests"):
    return [message.properties["CSCCorrelationID"] for message in qm.browse(queue)]


@pytest.fixture
def requester(qm):
    qm.create_queue("requests")
    return Requester(qm, "requests")


@BOTH_KINDS
def test_an_idempotency_key_is_the_same_on_a_retry_and_differs_for_each_invoke(system, persistent):
    keys = {}

    def reserve(request):
        keys.setdefault(request.body, []).append(request.idempotency_key)
        if request.body == "b" and len(keys["b"]) == 1:
            raise ConnectionError("the answer was lost")

    system.hcsc.add_service("reserve", CallAdapter(reserve))
    system.hcsc.process("order", persistent=persistent)(
        lambda request, process: [process.invoke("reserve", line) for line in request.body]
    )
    for lines in (["a", "b"], ["c", "d"]):
        assert system.call("order", lines, client_correlation_id="reused").fault is None
    assert len(keys["b"]) == 2
    assert [len(set(seen)) for seen in keys.values()] == [1, 1, 1, 1]
    assert len({seen[0] for seen in keys.values()}) == 4


@BOTH_KINDS
def test_equal_invokes_in_nested_processes_have_keys_of_their_own(system, persistent):
    def twice(service):
        return lambda request, process: [process.invoke(service, "tea") for _ in range(2)]

    system.hcsc.add_service("key", CallAdapter(lambda request: request.idempotency_key))
    system.hcsc.process("inner")(twice("key"))
    system.hcsc.process("outer", persistent=persistent)(twice("inner"))
    first, second = system.call("outer").body
    assert len({*first, *second, system.call("key").body} - {""}) == 5


def test_a_redrive_keeps_the_idempotency_key(system):
    keys = []
    system.hcsc.add_service(
        "down", CallAdapter(lambda request: keys.append(request.idempotency_key) or 1 / 0)
    )
    system.call("down")
    system.hub.redrive()
    system.run()
    assert (len(keys), len(set(keys))) == (6, 1)


def test_the_keywords_of_send_apply_to_the_request(qm, requester, clock):
    requester.send("echo", 1, priority=7, ttl=timedelta(minutes=1), delay=5, group="g")
    assert qm.receive("requests", timeout=0) is None
    sent = clock.now()
    clock.advance(5)
    message = qm.receive("requests", timeout=0)
    assert (message.priority, message.group, message.expires_at) == (7, "g", sent + timedelta(minutes=1))


def test_a_request_without_keywords_has_its_queues_ttl(qm, clock):
    qm.create_queue("requests", ttl=30)
    Requester(qm, "requests").send("echo", 1)
    assert [m.expires_at for m in qm.browse("requests")] == [clock.now() + timedelta(seconds=30)]


@pytest.mark.parametrize("bad", [{"priority": 10}, {"ttl": 0}, {"dedup_key": 5}, {"session": "s"}], ids=str)
def test_a_bad_keyword_is_refused_by_name_and_nothing_is_sent(qm, requester, bad):
    with pytest.raises(JMSException, match=next(iter(bad))):
        requester.send("echo", 1, **bad)
    assert qm.depth("requests") == 0


def test_a_call_cannot_be_in_both_a_session_and_a_connection(qm, requester):
    with (
        qm.session() as session,
        contextlib.closing(sqlite3.connect(":memory:")) as db,
        pytest.raises(ConfigurationError, match="session"),
    ):
        requester.send("echo", 1, session=session, connection=db)
    assert qm.depth("requests") == 0


def test_a_call_in_a_session_is_sent_only_by_its_commit(qm, requester):
    with qm.session() as session:
        requester.send("echo", "dropped", session=session)
        session.rollback()
        kept = requester.send("echo", "kept", session=session)
        assert qm.depth("requests") == 0
    assert call_ids(qm) == [kept]


@pytest.fixture(params=["alone", "session", "context", "outbox"])
def send_all(request, qm, requester, store):
    """Makes a call for each dict of keywords, in one transaction if there is one, and returns their ids."""

    def send(calls, **where):
        return [requester.send("echo", 1, **call, **where) for call in calls]

    def in_session(calls):
        with qm.session() as session:
            return send(calls, session=session)

    def in_context(calls):
        qm.send("work", calls)
        run_until_idle(qm, raise_errors=True)
        return qm.receive("done", timeout=0).body

    def in_outbox(calls):
        db = (
            sqlite3.connect(store) if store.endswith(".db") else pytest.importorskip("psycopg").connect(store)
        )
        with contextlib.closing(db):
            if store.endswith(".db"):
                db.execute("BEGIN IMMEDIATE")
            ids = send(calls, connection=db)
            db.commit()
        return ids

    qm.create_queue("work")
    qm.create_queue("done")
    qm.listen("work", lambda message, context: context.send("done", send(message.body, session=context)))
    ways = {"alone": send, "session": in_session, "context": in_context, "outbox": in_outbox}
    return ways[request.param]


@pytest.mark.parametrize("named", [False, True], ids=["generated", "named"])
def test_a_duplicate_returns_the_first_calls_id(qm, send_all, named):
    calls = [
        {"dedup_key": key, "client_correlation_id": f"call-{n}" if named else None}
        for n, key in enumerate("aaba")
    ]
    first, same, other = send_all(calls[:3])
    assert [first] == [same] == send_all(calls[3:])
    assert call_ids(qm) == [first, other]
    assert first != other


@pytest.mark.parametrize("name", [None, "call-1"])
def test_a_duplicate_returns_the_first_calls_id_after_its_history_is_gone(qm, send_all, clock, name):
    qm.create_queue("requests", dedup_window=timedelta(days=100))
    [first] = send_all([{"dedup_key": "k", "client_correlation_id": name}])
    qm.receive("requests", timeout=0)
    clock.advance(timedelta(days=50))
    run_until_idle(qm)
    assert qm.events(first) == []
    assert (send_all([{"dedup_key": "k"}]), qm.depth("requests")) == ([first], 0)


def test_a_key_makes_a_new_call_after_its_window(qm, send_all, clock):
    qm.create_queue("requests", dedup_window=10)
    ids = send_all([{"dedup_key": "k"}])
    clock.advance(11)
    ids += send_all([{"dedup_key": "k"}])
    assert call_ids(qm) == ids
    assert len(set(ids)) == 2


@pytest.mark.parametrize(
    ("inherit", "service", "ttl", "expected"),
    [
        (True, "mail", 60, 60),
        (True, "plain", 60, 60),
        (True, "persistent", 60, 1010),
        (True, "mail", None, 1010),
        (False, "mail", 60, 1010),
    ],
)
def test_a_components_message_inherits_the_expiry_only_if_asked(
    qm, requester, clock, inherit, service, ttl, expected
):
    qm.create_queue("mail", ttl=1000)
    hcsc = Hcsc(qm)
    hcsc.add_service("mail", QueueAdapter("mail", inherit_expiry=inherit))
    for name in ("plain", "persistent"):
        hcsc.process(name, persistent=name == "persistent")(lambda _, process: process.invoke("mail", 1))
    sent = clock.now()
    requester.send(service, 1, ttl=ttl)
    clock.advance(10)
    run_until_idle(qm, raise_errors=True)
    assert [message.expires_at for message in qm.browse("mail")] == [sent + timedelta(seconds=expected)]


def test_an_expiry_that_passes_during_the_process_is_still_inherited(qm, requester, clock):
    qm.create_queue("mail")
    hcsc = Hcsc(qm)
    hcsc.add_service("mail", QueueAdapter("mail", inherit_expiry=True))

    @hcsc.process("slow")
    def slow(request, process):
        clock.advance(61)
        process.invoke("mail", "late")

    requester.send("slow", 1, ttl=60)
    run_until_idle(qm, raise_errors=True)
    clock.advance(0.001)
    run_until_idle(qm)
    assert [(message.body, message.dead.reason) for message in qm.browse("DMQ")] == [("late", "expired")]


@pytest.mark.parametrize("late_by", [-0.001, 1])
def test_a_redrive_gives_a_components_message_the_requests_whole_lifetime(qm, requester, clock, late_by):
    qm.create_queue("mail")
    hcsc = Hcsc(qm)
    hcsc.add_service("mail", QueueAdapter("mail"))

    @hcsc.process("slow")
    def slow(request, process):
        clock.advance(60 + late_by)
        process.invoke("mail", "late")

    requester.send("slow", 1, ttl=60)
    run_until_idle(qm, advance=True, raise_errors=True)
    assert qm.redrive(source="mail") == 1
    assert [message.expires_at for message in qm.browse("mail")] == [clock.now() + timedelta(seconds=60)]


def test_a_redrive_gives_a_components_message_the_receptions_lifetime(qm, requester, clock):
    qm.alter_queue("requests", ttl=60)
    qm.create_queue("mail", ttl=1)
    Hcsc(qm).add_service("mail", QueueAdapter("mail"))
    requester.send("mail", 1)
    clock.advance(59)
    run_until_idle(qm, advance=True)
    assert qm.redrive(source="mail") == 1
    assert [message.expires_at for message in qm.browse("mail")] == [clock.now() + timedelta(seconds=60)]


@pytest.mark.parametrize("sender", ["request", "step", "second try"])
def test_a_redrive_at_a_components_manager_gives_its_message_the_whole_lifetime(saga, sender):
    if sender == "request":
        saga.requester.send("charge", 5, ttl=60)
        saga.carry()
        saga.run(59.999)
    else:
        saga.process(lambda request, process: process.invoke("charge", 5, timeout=60, attempts=2))
        if sender == "second try":
            saga.hub.pause("to_billing", side="send")
        saga.start()
        saga.hub.resume("to_billing", side="send")
        saga.run(59)
    saga.run(60)
    assert saga.billing.redrive() == 1
    assert saga.charge().expires_at == saga.clock.now() + timedelta(seconds=60)


def traced(system, service):
    system.call(service, client_correlation_id="k1")
    return str(trace("k1", *system.managers))


@pytest.mark.parametrize("reraise", [False, True])
def test_trace_shows_each_invoke_and_the_sends_that_a_fault_dropped(system, reraise):
    system.hub.create_queue("undo")
    system.hcsc.add_service("reserve", ECHO)
    system.hcsc.add_service("ship", CallAdapter(refuse))
    system.hcsc.add_service("release", QueueAdapter("undo"))

    @system.hcsc.process("order")
    def order(request, process):
        process.invoke("reserve", 1)
        try:
            process.invoke("ship", 1)
        except ServiceFault:
            process.invoke("release", 1)
        if reraise:
            raise ApplicationError("another fault")

    text = traced(system, "order")
    assert text.index("reserve") < text.index("ship") < text.rindex("配送不可") < text.index("release")
    assert ("dropped" in text, system.hub.depth("undo")) == (reraise, 0 if reraise else 1)


@pytest.mark.parametrize(("persistent", "reservations"), [(False, 3), (True, 1)])
def test_trace_shows_the_invokes_of_rolled_back_deliveries(system, persistent, reservations):
    system.hcsc.add_service("reserve", ECHO)
    system.hcsc.add_service("ship", CallAdapter(lambda request: 1 / 0))
    system.hcsc.process("order", persistent=persistent)(
        lambda request, process: [process.invoke(name, 1) for name in ("reserve", "ship")]
    )
    lines = traced(system, "order").splitlines()
    assert sum("reserve" in line for line in lines) == reservations
    assert sum("ship" in line and "ZeroDivisionError" in line for line in lines) >= 3


async def coroutine():
    pass


def generator():
    yield


async def async_generator():
    yield


@pytest.mark.parametrize("lazy", [coroutine, generator, async_generator])
@pytest.mark.parametrize("service", ["service", "plain", "persistent", "invoking", "step"])
def test_a_one_way_call_that_only_made_a_coroutine_or_generator_fails(qm, requester, lazy, service):
    qm.create_queue("requests", max_deliveries=1)
    hcsc = Hcsc(qm)
    hcsc.add_service("service", CallAdapter(lambda request: lazy()))
    hcsc.process("plain")(lambda request, process: lazy())
    hcsc.process("persistent", persistent=True)(lambda request, process: lazy())
    hcsc.process("invoking")(lambda request, process: bool(process.invoke("service", 1)))
    hcsc.process("step", persistent=True)(lambda request, process: bool(process.step("s", lambda: lazy())))
    call_id = requester.send(service, 1)
    run_until_idle(qm)
    assert diagnose(call_id, qm).state == "dead"
    [message] = qm.browse("DMQ")
    assert ("coroutine" if inspect.iscoroutinefunction(lazy) else "generator") in message.dead.error.text


def test_the_hubs_lines_for_a_dead_request_have_the_common_id(system, logs):
    system.call("unknown")
    [common_id] = {line["common_id"] for line in logged(logs, "hcsc.failed")}
    assert [line.get("common_id") for line in logged(logs, "message.dead")] == [common_id]


@BOTH_KINDS
def test_the_hubs_lines_for_a_failed_transfer_have_the_common_id(system, logs, persistent):
    system.billing.delete_queue("invoices")

    @system.hcsc.process("order", persistent=persistent)
    def order(request, process):
        process.invoke("billing", 1)
        return request.common_id

    common_id = system.call("order").body
    for event in ("transfer.failed", "message.dead"):
        assert {line.get("common_id") for line in logged(logs, event)} == {common_id}
    assert bodies(system.hub, "DMQ") == [1]
