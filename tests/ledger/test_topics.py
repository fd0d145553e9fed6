"""Topics and subscriptions. A publication reaches every matching queue, or none."""

import contextlib
import sqlite3

import psycopg
import pytest
from support import bodies, drain

from wsr_mq import (
    ConfigurationError,
    InvalidDestinationError,
    InvalidSelectorError,
    JMSException,
    QueueFullError,
    QueuePausedError,
    diagnose,
    run_until_idle,
    trace,
)
from wsr_mq.hcsc import Hcsc, QueueAdapter, Requester

pytestmark = pytest.mark.usefixtures("logs")
RED, BLUE = {"colour": "red"}, {"colour": "blue"}


@pytest.fixture
def qm(qm, new_store):  # pytest 8 finds no parameters behind an overridden fixture
    """The queues "a" and "b" subscribe to "news"."""
    qm.create_topic("news")
    for queue in "ab":
        qm.create_queue(queue)
        qm.subscribe("news", queue)
    return qm


@pytest.fixture
def db(qm, store):
    connect = psycopg.connect if "://" in store else sqlite3.connect
    with contextlib.closing(connect(store)) as db:
        db.execute("CREATE TEMPORARY TABLE sales (sku TEXT)")
        db.commit()
        yield db


def held(qm):
    return bodies(qm, "a"), bodies(qm, "b")


def test_topics_and_queues_are_listed_apart_and_outlast_the_manager(qm, open_manager, store):
    qm.subscribe("news", "b", selector="colour = 'red'")
    qm.create_topic("news")
    qm.close()
    again = open_manager("main", store)
    assert (again.topics(), sorted(again.queues())) == (["news"], ["DMQ", "a", "b"])
    assert again.subscriptions("news") == {"a": None, "b": "colour = 'red'"}


TOPIC_AS_QUEUE = {
    "create_queue": lambda qm: qm.create_queue("news"),
    "create_dead_queue": lambda qm: qm.create_dead_queue("news"),
    "create_transfer_queue": lambda qm: qm.create_transfer_queue("news", manager="far", queue="q"),
    "alter_queue": lambda qm: qm.alter_queue("news", capacity=1),
    "delete_queue": lambda qm: qm.delete_queue("news", force=True),
    "pause": lambda qm: qm.pause("news"),
    "resume": lambda qm: qm.resume("news"),
    "receive": lambda qm: qm.receive("news", timeout=0),
    "session.receive": lambda qm: qm.session().receive("news", timeout=0),
    "listen": lambda qm: qm.listen("news", print),
    "browse": lambda qm: list(qm.browse("news")),
    "depth": lambda qm: qm.depth("news"),
    "stats": lambda qm: qm.stats("news"),
    "options": lambda qm: qm.options("news"),
    "purge": lambda qm: qm.purge("news"),
    "redrive": lambda qm: qm.redrive("news"),
    "subscribe a topic": lambda qm: qm.subscribe("news", "news"),
}
QUEUE_AS_TOPIC = {
    "create_topic": lambda qm: qm.create_topic("a"),
    "delete_topic": lambda qm: qm.delete_topic("a"),
    "subscribe": lambda qm: qm.subscribe("a", "b"),
    "unsubscribe": lambda qm: qm.unsubscribe("a", "b"),
    "subscriptions": lambda qm: qm.subscriptions("a"),
}


@pytest.mark.parametrize(("name", "calls"), [("news", TOPIC_AS_QUEUE), ("a", QUEUE_AS_TOPIC)])
def test_a_name_of_the_other_kind_is_refused_and_nothing_changes(qm, name, calls):
    answers = {}
    for call, mistake in calls.items():
        try:
            answers[call] = mistake(qm)
        except (InvalidDestinationError, ConfigurationError) as error:
            if repr(name) not in str(error) or error.error_code != "wrong_queue_kind":
                answers[call] = error
    assert answers == {}
    qm.send("news", "x")
    assert (qm.topics(), held(qm)) == (["news"], (["x"], ["x"]))


def test_a_topic_is_no_dead_queue(qm, reject):
    with pytest.raises(ConfigurationError, match="news"):
        qm.alter_queue("a", dead_queue="news")
    qm.alter_queue("a", dead_queue="later")
    qm.create_topic("later")
    qm.subscribe("later", "b")
    qm.send("a", "x")
    reject("a")
    assert (qm.stats("a").parked, qm.depth("b")) == (1, 0)


def test_a_bad_subscription_is_refused_and_the_old_one_stays(qm):
    for topic, queue in [("news", "DMQ"), ("news", "missing"), ("missing", "a")]:
        with pytest.raises(InvalidDestinationError):
            qm.subscribe(topic, queue)
    with pytest.raises(InvalidSelectorError):
        qm.subscribe("news", "a", selector="colour =")
    assert qm.subscriptions("news") == {"a": None, "b": None}


def test_subscribing_again_replaces_the_selector_and_no_change_touches_messages(qm):
    qm.send("news", 1, properties=BLUE)
    qm.subscribe("news", "a", selector="colour = 'red'")
    qm.send("news", 2, properties=BLUE)
    qm.unsubscribe("news", "b")
    qm.send("news", 3, properties=RED)
    qm.subscribe("news", "a")
    qm.send("news", 4, properties=BLUE)
    qm.delete_topic("news")
    assert held(qm) == ([1, 3, 4], [1, 2])


def test_a_deleted_queue_or_topic_leaves_no_subscription_to_its_name(qm):
    qm.delete_queue("a")
    qm.create_queue("a")
    qm.create_queue("b", capacity=5)
    assert qm.subscriptions("news") == {"b": None}
    qm.delete_topic("news")
    with pytest.raises(InvalidDestinationError):
        qm.send("news", "x")
    qm.create_queue("news")
    qm.delete_queue("news")
    qm.create_topic("news")
    assert qm.subscriptions("news") == {}


def test_a_copy_has_the_headers_and_an_id_of_its_own(qm):
    headers = {"properties": RED, "priority": 7, "correlation_id": "c", "type": "t", "group": "g"}
    id = qm.send("news", {"n": 1}, **headers)
    a, b = (qm.receive(queue, timeout=0) for queue in "ab")
    assert len({id, a.id, b.id}) == 3
    for copy in (a, b):
        assert (copy.body, {name: getattr(copy, name) for name in headers}) == ({"n": 1}, headers)
    assert (a.queue, b.queue) == ("a", "b")


def test_a_large_body_outlasts_the_other_copies(qm):
    body = b"0123456789" * 250_000
    qm.send("news", body)
    assert (drain(qm, "a"), drain(qm, "b")) == ([body], [body])


def test_a_copy_has_its_queues_retries_and_dead_queue(qm, fail):
    qm.create_dead_queue("grave")
    qm.alter_queue("a", max_deliveries=1, dead_queue="grave")
    qm.send("news", "x")
    fail("a"), fail("b")
    assert (bodies(qm, "grave"), held(qm)) == (["x"], ([], ["x"]))
    qm.redrive("grave")
    assert held(qm) == (["x"], ["x"])


def test_a_copy_has_its_queues_ttl_unless_the_send_has_one(qm, clock):
    qm.alter_queue("a", ttl=5)
    qm.send("news", "queue's")
    qm.send("news", "own", ttl=20)
    clock.advance(10)
    run_until_idle(qm)
    assert held(qm) == (["own"], ["queue's", "own"])
    clock.advance(11)
    run_until_idle(qm)
    assert held(qm) == ([], ["queue's"])


def test_a_delay_holds_back_every_copy(qm, clock):
    qm.send("news", "x", delay=5)
    assert drain(qm, "a") + drain(qm, "b") == []
    clock.advance(5)
    assert drain(qm, "a") + drain(qm, "b") == ["x", "x"]


@pytest.mark.parametrize("given", [None, "mine"])
def test_a_reply_to_a_copy_defaults_to_the_publications_id(qm, given):
    qm.create_queue("replies")
    for queue in "ab":
        qm.listen(queue, lambda message, context: context.reply("ok"))
    id = qm.send("news", "x", reply_to="replies", correlation_id=given)
    run_until_idle(qm)
    assert [reply.correlation_id for reply in qm.browse("replies")] == [given or id] * 2


def test_a_dedup_key_counts_on_the_topic_for_its_window(qm, clock):
    qm.create_topic("news", dedup_window=10)
    first = qm.send("news", 1, dedup_key="k")
    qm.send("a", "direct", dedup_key="k")
    with qm.session() as session:
        assert session.send("news", 2, dedup_key="k") == qm.send("news", 2, dedup_key="k") == first
    clock.advance(10)
    assert qm.send("news", 3, dedup_key="k") != first
    assert held(qm) == ([1, "direct", 3], [1, 3])


def test_trace_shows_every_copy_and_diagnose_judges_by_the_worst(qm, reject):
    id = qm.send("news", "x")
    copies = qm.receive("a", timeout=0), reject("b")
    assert {event.message_id for event in trace(id, qm)} == {id, *(copy.id for copy in copies)}
    assert trace(id, qm)[0].kind == "message.published"
    found = diagnose(id, qm)
    assert (found.state, found.message_id) == ("dead", copies[1].id)


def test_a_publication_that_matched_nobody_is_recorded_and_discarded(qm):
    qm.create_topic("void")
    id = qm.send("void", "x")
    [event] = qm.events(id)
    assert (event.kind, event.facts["copies"]) == ("message.published", 0)
    assert diagnose(id, qm).state == "discarded"


def test_the_subscriptions_at_the_commit_decide(qm, open_manager, store, clock):
    other = open_manager("main", store, clock=clock)
    qm.unsubscribe("news", "b")
    with qm.session() as session:
        session.send("news", "x")
        other.unsubscribe("news", "a")
        other.subscribe("news", "b")
        assert held(qm) == ([], [])
    assert held(qm) == ([], ["x"])


def test_a_queue_that_does_not_match_refuses_nothing(qm):
    qm.subscribe("news", "b", selector="colour = 'red'")
    qm.pause("b")
    with qm.session() as session:
        session.send("news", 1, properties=BLUE)
    qm.send("news", 2)
    assert held(qm) == ([1, 2], [])


def test_copies_and_plain_sends_share_a_queues_capacity(qm):
    qm.alter_queue("b", capacity=2)
    with pytest.raises(QueueFullError), qm.session() as session:
        for name in ("news", "b", "news"):
            session.send(name, "x")
    assert held(qm) == ([], [])


def by_send(qm, db):
    qm.send("news", "x", dedup_key="k")


def by_session(qm, db):
    with qm.session() as session:
        session.send("news", "x")


def by_outbox(qm, db):
    db.execute("INSERT INTO sales VALUES ('x')")
    try:
        qm.send("news", "x", connection=db)
    finally:
        db.commit()  # even after a refusal, which must have left nothing in the transaction


def by_acknowledge(qm, db):
    qm.create_queue("in")
    qm.send("in", "order")
    with contextlib.closing(qm.session()) as session:
        session.receive("in", timeout=0)
        session.send("news", "x")
        db.execute("INSERT INTO sales VALUES ('x')")
        try:
            session.acknowledge(db)
        finally:
            db.commit()
        session.commit()


@pytest.fixture(params=[QueueFullError, QueuePausedError])
def refusal(request, qm):
    """Has "b" refuse with this error, until `relent`."""
    if request.param is QueueFullError:
        qm.alter_queue("b", capacity=1)
        qm.send("b", "filler", type="filler")
    else:
        qm.pause("b", "send")
    return request.param


def relent(qm):
    qm.resume("b")
    qm.purge("b", selector="JMSType = 'filler'")


@pytest.mark.parametrize("publish", [by_send, by_session, by_outbox, by_acknowledge])
def test_if_one_queue_refuses_the_send_raises_and_none_gets_a_copy(qm, db, refusal, publish):
    with pytest.raises(refusal) as caught:
        publish(qm, db)
    assert caught.value.queue == "b"
    relent(qm)
    assert held(qm) == ([], [])
    publish(qm, db)
    assert held(qm) == (["x"], ["x"])


def test_a_refusal_that_arises_before_the_commit_fails_all_of_it(qm):
    with pytest.raises(QueuePausedError), qm.session() as session:
        session.send("news", "x")
        qm.pause("b")
    assert held(qm) == ([], [])


def test_a_rollback_takes_back_every_copy(qm, db):
    with qm.session() as session:
        ids = [session.send("news", "x")]
        session.rollback()
    db.execute("INSERT INTO sales VALUES ('x')")
    ids.append(qm.send("news", "x", connection=db))
    db.rollback()
    assert (held(qm), [qm.events(id) for id in ids]) == (([], []), [[], []])


def from_a_handler(qm, open_manager, clock):
    qm.create_queue("in", backoff=1)
    qm.listen("in", lambda message, context: context.send("news", message.body))
    qm.send("in", "x")
    return [qm]


def from_an_adapter(qm, open_manager, clock):
    qm.create_queue("in", backoff=1)
    Hcsc(qm, reception="in").add_service("announce", QueueAdapter("news"))
    Requester(qm, "in").send("announce", "x")
    return [qm]


def from_a_transfer(qm, open_manager, clock):
    far = open_manager("far", clock=clock)
    far.create_transfer_queue("in", manager="main", queue="news", backoff=1)
    far.connect("main", qm)
    far.send("in", "x")
    return [far, qm]


@pytest.mark.parametrize("source", [from_a_handler, from_an_adapter, from_a_transfer])
def test_a_refused_delivery_copies_nothing_and_its_retry_copies_once(
    qm, open_manager, clock, refusal, source
):
    managers = source(qm, open_manager, clock)
    run_until_idle(*managers)
    relent(qm)
    assert (held(qm), managers[0].depth("in")) == (([], []), 1)
    run_until_idle(*managers, advance=True)
    assert (held(qm), managers[0].depth("in")) == ((["x"], ["x"]), 0)


def test_a_topic_that_is_deleted_before_the_commit_fails_it(qm):
    with pytest.raises(JMSException, match="news"), qm.session() as session:
        session.send("news", "x")
        qm.delete_topic("news")
    assert held(qm) == ([], [])
