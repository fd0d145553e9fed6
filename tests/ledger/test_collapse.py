"""A send with a `collapse_key` replaces a waiting message, and one with the key is handled after it."""

import contextlib
import threading

import applications
import internals
import pytest
from support import bodies, drain

from wsr_mq import (
    ConfigurationError,
    InvalidDestinationError,
    JMSException,
    QueueFullError,
    run_until_idle,
    trace,
)

LARGE = "x" * 100_000
on_postgres = pytest.mark.parametrize("new_store", ["postgres"], indirect=True)


@pytest.fixture
def send(qm):
    qm.create_queue("q")
    return lambda body, key="k", **options: qm.send("q", body, collapse_key=key, **options)


@pytest.fixture
def application(qm, store):
    """Opens a connection of the application's own."""
    driver = "psycopg" if applications.on_postgres(store) else "sqlite3"
    with contextlib.ExitStack() as opened:
        yield lambda: opened.enter_context(contextlib.closing(applications.connect(driver, store)))


def kinds(qm, id):
    return [event.kind for event in trace(id, qm) if event.message_id == id]


def before_the_next_write(monkeypatch, qm, action):
    actions = [action]
    internals.before_each_write(monkeypatch, qm, lambda: actions and actions.pop()())


def test_it_takes_the_place_of_the_earlier_one_with_its_own_id_and_options(qm, send):
    first = send("first", properties={"a": 1}, correlation_id="one")
    send("other", key="other")
    second = send("second", properties={"b": 2})
    send("plain", key=None)
    assert bodies(qm, "q") == ["second", "other", "plain"]
    assert kinds(qm, first) == ["message.sent", "message.replaced"]
    assert trace(first, qm)[-1].facts["replaced_by"] == second
    message = qm.receive("q", timeout=0)
    assert (message.id, dict(message.properties), message.correlation_id) == (second, {"b": 2}, None)


def test_a_key_counts_for_one_queue_and_one_group(qm, send):
    qm.create_queue("elsewhere")
    qm.send("elsewhere", "kept", collapse_key="k")
    for group in (None, "a", "b"):
        send(f"old {group}", group=group)
    send("new a", group="a")
    assert drain(qm, "q") == ["old None", "old b", "new a"]
    assert drain(qm, "elsewhere") == ["kept"]


@pytest.mark.parametrize(("ordered", "group"), [(True, None), (False, "g")])
def test_it_goes_to_the_back_of_a_group_or_an_ordered_queue(qm, send, ordered, group):
    qm.alter_queue("q", ordered=ordered)
    send("first", group=group)
    send("between", key=None, group=group)
    send("second", group=group)
    with qm.session() as session:
        assert session.receive("q", timeout=0).body == "between"
        send("third", group=group)
        assert qm.receive("q", timeout=0) is None
    assert drain(qm, "q") == ["third"]


def test_its_priority_is_its_own(qm, send):
    send("urgent", priority=9)
    send("plain", key=None)
    send("idle", priority=0)
    assert drain(qm, "q") == ["plain", "idle"]


@pytest.mark.parametrize("group", [None, "g"])
def test_it_is_due_at_the_earlier_time(qm, send, clock, group):
    for delays in [(10, 60, 30), (60, 10, 30), (60, 30, 10)]:
        for delay in delays:
            send(delay, delay=delay, group=group)
        clock.advance(9)
        assert drain(qm, "q") == []
        clock.advance(1)
        assert drain(qm, "q") == [delays[-1]]
    send("now", group=group)
    send("later", delay=60, group=group)
    assert drain(qm, "q") == ["later"]


def test_its_lifetime_is_its_own_and_an_expired_one_is_not_replaced(qm, send, clock):
    send("brief", ttl=5)
    send("lasting")
    send("lasting too", key="other")
    send("brief too", key="other", ttl=5)
    clock.advance(6)
    send("fresh", key="other")
    assert drain(qm, "q") == ["lasting", "fresh"]
    assert bodies(qm, "DMQ") == ["brief too"]


def test_one_that_has_been_claimed_stays(qm, send):
    send("held")
    with qm.session() as session:
        session.receive("q", timeout=0)
        send("second")
        session.rollback(delay=0)
    send("third")
    assert drain(qm, "q") == ["held", "third"]


def test_one_that_was_deferred_or_redriven_stays(qm, send, reject):
    send("redriven")
    reject("q")
    send("deferred")
    qm.listen("q", lambda message, context: context.defer(60))
    run_until_idle(qm)
    qm.redrive()
    send("last")
    assert sorted(bodies(qm, "q")) == ["deferred", "last", "redriven"]


def test_a_repeat_replaces_nothing(qm, send):
    first = send("first", dedup_key="1")
    send("second", dedup_key="2")
    assert send("first", dedup_key="1") == first
    assert drain(qm, "q") == ["second"]


def test_what_is_refused(qm, send):
    qm.create_transfer_queue("out", manager="peer", queue="q")
    with pytest.raises(InvalidDestinationError, match="collapse_key"):
        qm.send("out", 1, collapse_key="k")
    with qm.session() as session:
        session.send("out", 1)
        with pytest.raises(InvalidDestinationError, match="collapse_key"):
            session.send("out", 2, collapse_key="k")
    with pytest.raises(ConfigurationError, match="reply_to"):
        send(1, reply_to="q")
    with pytest.raises(JMSException, match="collapse_key"):
        send(1, key=7)
    assert (bodies(qm, "q"), bodies(qm, "out")) == ([], [1])


def test_a_replacement_needs_no_room_and_takes_none(qm, send):
    qm.alter_queue("q", capacity=2)
    for number in range(3):
        send(number)
    with qm.session() as session:
        for number in range(3):
            session.send("q", f"other {number}", collapse_key="other")
    send("last")
    with pytest.raises(QueueFullError):
        send("new", key="new")
    with qm.session() as session:
        assert session.receive("q", timeout=0).body == "last"
        with pytest.raises(QueueFullError):
            send("beside a held one")
    send("room again")
    assert drain(qm, "q") == ["other 2", "room again"]


def test_a_session_replaces_at_its_commit(qm, send):
    send("first")
    with qm.session() as session:
        session.send("q", "dropped", collapse_key="k")
        session.rollback()
        session.send("q", "second", collapse_key="k")
        session.send("q", "third", collapse_key="k")
        assert bodies(qm, "q") == ["first"]
    assert drain(qm, "q") == ["third"]


def test_a_handler_can_send_its_own_key_again(qm, send):
    seen = []

    def handle(message, context):
        seen.append(message.body)
        if message.body == "first":
            send("beside")
            context.send("q", "last", collapse_key="k")

    send("first")
    qm.listen("q", handle)
    run_until_idle(qm)
    assert seen == ["first", "last"]


def test_each_copy_of_a_publication_collapses_on_its_own_queue(qm, fill):
    qm.create_topic("news")
    qm.create_transfer_queue("out", manager="peer", queue="q")
    for queue in ("quick", "slow", "choosy"):
        fill(queue, capacity=1)
    for queue in ("quick", "slow", "out"):
        qm.subscribe("news", queue)
    qm.subscribe("news", "choosy", selector="n = 1")
    qm.send("news", 1, collapse_key="k", properties={"n": 1})
    assert drain(qm, "quick") == [1]
    qm.send("news", 2, collapse_key="k")
    assert [bodies(qm, queue) for queue in ("quick", "slow", "choosy", "out")] == [[2], [2], [1], [1, 2]]


def test_a_large_body_leaves_no_parts_even_if_writes_are_repeated(qm, send, application, monkeypatch):
    internals.repeat_each_write(monkeypatch, qm)
    send(LARGE + "1")
    send(LARGE + "2", delay=60)
    assert drain(qm, "q") == [LARGE + "2"]
    assert application().execute("SELECT COUNT(*) FROM wsr_mq_parts").fetchall() == [(0,)]


def test_a_replacement_is_found_by_its_own_id_alone(qm, send, reject):
    first, second = send("first"), send("second")
    assert bodies(qm, "q", ids=[first]) == []
    assert bodies(qm, "q", ids=[first, second]) == ["second"]
    assert qm.purge("q", ids=[first]) == 0
    reject("q")
    assert qm.redrive(ids=[first]) == 0
    assert qm.redrive(ids=[second]) == 1
    assert qm.purge("q", ids=[second]) == 1


def test_history_forgets_the_replaced_one_and_keeps_its_replacement(open_manager, clock):
    qm = open_manager(clock=clock, history=60)
    qm.create_queue("q")
    first, second = (qm.send("q", body, collapse_key="k") for body in "ab")
    clock.advance(7200)
    run_until_idle(qm)
    assert (kinds(qm, first), kinds(qm, second)) == ([], ["message.sent"])
    assert qm.purge("q", ids=[second]) == 1
    clock.advance(7200)
    run_until_idle(qm)
    assert kinds(qm, second) == []


def test_a_purge_spares_what_has_just_replaced_its_match(qm, send, monkeypatch):
    first = send("first")
    before_the_next_write(monkeypatch, qm, lambda: send("second"))
    assert qm.purge("q", ids=[first]) == 0
    assert drain(qm, "q") == ["second"]


def test_a_later_step_of_a_purge_spares_a_replacement(qm, send, monkeypatch):
    internals.set_limit(monkeypatch, "rows in an operator's write", 1)
    for key in "ab":
        send("old", key=key, properties={"old": True})
    before_the_next_write(monkeypatch, qm, lambda: send("new", key="b"))
    assert qm.purge("q", selector="old = TRUE") == 1
    assert drain(qm, "q") == ["new"]


def test_a_selector_does_not_get_what_has_just_replaced_its_match(qm, send, monkeypatch):
    send("red", properties={"colour": "red"})
    before_the_next_write(monkeypatch, qm, lambda: send("blue", properties={"colour": "blue"}))
    assert drain(qm, "q", selector="colour = 'red'") == []
    assert drain(qm, "q") == ["blue"]


def test_a_selector_finds_a_replacement_in_a_place_that_it_has_passed(qm, send):
    with qm.session() as session:
        for number in range(40):
            session.send("q", number, collapse_key=str(number))
    for _ in range(2):
        assert drain(qm, "q", selector="wanted = TRUE") == []
    send("wanted", key="3", properties={"wanted": True})
    assert drain(qm, "q", selector="wanted = TRUE") == ["wanted"]


@pytest.mark.parametrize("group", [None, "g"])
def test_in_the_applications_transaction_it_collapses_with_the_commit(qm, send, application, group):
    qm.alter_queue("q", capacity=1)
    connection = application()
    send("first", group=group)
    send("undone", group=group, connection=connection)
    connection.rollback()
    assert bodies(qm, "q") == ["first"]
    send("second", group=group, connection=connection)
    send("third", group=group, connection=connection)
    assert bodies(qm, "q") == ["first"]
    connection.commit()
    assert drain(qm, "q") == ["third"]
    send("room again")


def test_a_send_straight_after_the_applications_commit_replaces_both(qm, send, application):
    connection = application()
    send("first")
    send("second", connection=connection)
    connection.commit()
    send("third")
    assert bodies(qm, "q") == ["third"]
    assert drain(qm, "q") == ["third"]


def test_a_listener_gets_one_copy_of_what_an_acknowledgement_published(qm, send, fill, application):
    qm.create_topic("news")
    qm.subscribe("news", "q")
    fill("in", "ab")
    connection = application()
    for _ in range(2):
        with qm.session() as session:
            session.send("news", session.receive("in", timeout=0).body, collapse_key="k")
            session.acknowledge(connection)
            connection.commit()
    seen = []
    qm.listen("q", lambda message, context: seen.append(message.body))
    run_until_idle(qm)
    assert seen == ["b"]


@on_postgres
@pytest.mark.parametrize("group", [None, "g"])
def test_open_transactions_hold_up_nobody_and_each_commit_is_followed(qm, send, application, group):
    slow, quick = application(), application()
    send("first", group=group)
    send("slow", group=group, connection=slow)
    send("quick", group=group, connection=quick)
    send("plain", group=group)
    quick.commit()
    assert len(drain(qm, "q")) == 1
    slow.commit()
    assert drain(qm, "q") == ["slow"]


@on_postgres
def test_a_late_commit_is_not_replaced_by_one_that_has_expired(qm, send, application, clock):
    connection = application()
    send("late", connection=connection)
    send("brief", ttl=1)
    clock.advance(2)
    connection.commit()
    assert drain(qm, "q") == ["late"]


@on_postgres
def test_one_that_is_being_claimed_is_not_replaced_and_leaves_no_room(qm, send, application):
    qm.alter_queue("q", capacity=2)
    claim = application()
    for body in ("first", "second"):
        send(body)
        claim.execute("SELECT 1 FROM wsr_mq_messages FOR UPDATE")
    with pytest.raises(QueueFullError):
        send("third")
    claim.rollback()
    assert bodies(qm, "q") == ["first", "second"]


@on_postgres
def test_it_needs_no_particular_isolation(qm, send, application):
    connection = application()
    connection.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
    send("first")
    send("second", connection=connection)
    connection.commit()
    assert drain(qm, "q") == ["second"]


@pytest.mark.slow
@pytest.mark.parametrize("group", [None, "g"])
def test_beside_claims_each_message_is_consumed_or_replaced_once(open_manager, store, group):

    qm = open_manager(store=store)
    qm.create_queue("q", capacity=1000)
    ids, taken = [], []

    def sender(in_transaction):
        driver = "psycopg" if applications.on_postgres(store) else "sqlite3"
        with contextlib.closing(applications.connect(driver, store)) as connection:
            for _ in range(60):
                options = {"connection": connection} if in_transaction else {}
                ids.append(qm.send("q", 0, collapse_key="k", group=group, **options))
                connection.commit()

    senders = [threading.Thread(target=sender, args=[number % 2]) for number in range(4)]
    for thread in senders:
        thread.start()
    while any(thread.is_alive() for thread in senders) or qm.depth("q"):
        with qm.session() as session:
            taken += [message.id for message in session.receive_many("q", 1, timeout=0.01)]
    assert len(ids) == 240 > len(taken) == len(set(taken))
    for id in ids:
        assert kinds(qm, id) == ["message.sent", ("message.consumed" if id in taken else "message.replaced")]
    qm.alter_queue("q", capacity=1)
    qm.send("q", "the count is right")
    with pytest.raises(QueueFullError):
        qm.send("q", "full")


def test_twins_that_nobody_looked_at_are_replaced_and_do_not_die(qm, send, application, clock):
    connection = application()
    for number in range(6):
        send(number, ttl=60, connection=connection)
        connection.commit()
        clock.advance(20)
    run_until_idle(qm)
    assert (bodies(qm, "q"), bodies(qm, "DMQ")) == ([5], [])
