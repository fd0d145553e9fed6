"""`context.acknowledge` and `session.acknowledge` on every kind of connection."""

import contextlib

import pytest
from applications import on_postgres, undone
from support import bodies, drain, eventually, logged

from wsr_mq import (
    ApplicationError,
    ConfigurationError,
    IllegalStateError,
    JMSException,
    QueueFullError,
    TransactionRolledBackError,
    run_until_idle,
)

slow = pytest.mark.slow


@pytest.fixture
def deliver(qm):
    """Gives one message to `handler(context)`, once. A failed delivery leaves it dead."""

    def deliver(handler, **options):
        failures = []

        def handle(message, context):
            try:
                handler(context)
            except (AssertionError, pytest.fail.Exception) as failure:
                failures.append(failure)

        qm.create_queue("in", max_deliveries=1)
        qm.send("in", "order")
        qm.listen("in", handle, **options)
        run_until_idle(qm)
        if failures:
            raise failures[0]

    return deliver


@pytest.fixture
def state(qm, sales):
    return lambda: {"in": qm.depth("in"), "out": bodies(qm, "out"), "dead": qm.depth("DMQ"), "rows": sales()}


DONE = {"in": 0, "out": ["receipt"], "dead": 0, "rows": ["a"]}
FAILED = {"in": 0, "out": [], "dead": 1, "rows": []}
WAITING = {"in": 1, "out": [], "dead": 0, "rows": []}


@pytest.fixture
def work(app):
    def work(context):
        app.write("a")
        context.send("out", "receipt")
        context.acknowledge(app.connection)

    return work


@pytest.fixture
def session(qm):
    qm.send("in", "order")
    with contextlib.closing(qm.session()) as session:
        session.receive("in", timeout=0)
        yield session


def test_the_receive_the_sends_and_the_rows_commit_together(qm, app, deliver, work, state):
    def handler(context):
        with app.transaction():
            work(context)
            assert state() == WAITING
        assert state() == DONE

    deliver(handler)
    assert state() == DONE


@pytest.mark.parametrize("policy", ["reject", pytest.param("commit", marks=slow)])
@pytest.mark.parametrize("raises", [pytest.param(False, marks=slow), True])
def test_a_rollback_fails_the_delivery_and_no_send_commits(app, deliver, work, state, policy, raises):
    def handler(context):
        with undone(app.transaction()):
            work(context)
        if raises:
            raise ApplicationError("declined")

    deliver(handler, on_application_error=policy)
    assert state() == FAILED


def test_it_follows_its_savepoint(app, deliver, work, state):
    def handler(context):
        with app.transaction():
            app.write("outer")
            with undone(app.savepoint()):
                work(context)

    deliver(handler)
    assert state() == {**FAILED, "rows": ["outer"]}


def test_as_the_first_statement_it_does_not_commit(app, deliver, state):
    def handler(context):
        context.send("out", "receipt")
        with undone(app.transaction()):
            context.acknowledge(app.connection)
            app.write("a")

    deliver(handler)
    assert state() == FAILED


def test_in_autocommit_there_is_no_transaction_to_join(open_app, deliver, state):
    app = open_app(autocommit=True)

    def handler(context):
        context.send("out", "receipt")
        with pytest.raises((IllegalStateError, ConfigurationError), match="transaction"):
            context.acknowledge(app.connection)

    deliver(handler)
    assert state() == FAILED


@pytest.mark.parametrize("error", [pytest.param(ValueError, marks=slow), ApplicationError])
def test_an_exception_after_the_commit_is_only_logged(app, deliver, work, state, logs, error):
    def handler(context):
        with app.transaction():
            work(context)
        raise error("afterwards")

    deliver(handler)
    assert state() == DONE
    assert any("afterwards" in repr(line) for line in logs)


def test_afterwards_nothing_can_change_the_transaction(app, deliver, work, state):
    def handler(context):
        with app.transaction():
            work(context)
            for change in [
                lambda: context.send("out", "late"),
                lambda: context.enlist(print),
                lambda: context.defer(1),
                lambda: context.reject("late"),
                context.set_rollback_only,
                lambda: context.acknowledge(app.connection),
            ]:
                with pytest.raises(IllegalStateError):
                    change()

    deliver(handler)
    assert state() == DONE


@slow
@pytest.mark.parametrize(("call", "argument"), [("enlist", id), ("defer", 60), ("set_rollback_only", 60)])
def test_it_cannot_follow_another_way_to_end(app, deliver, work, state, call, argument):
    def handler(context):
        getattr(context, call)(argument)
        with pytest.raises(IllegalStateError), app.transaction():
            work(context)

    deliver(handler)
    assert state() in (FAILED, WAITING)


def test_a_rejection_commits_with_the_rows(qm, app, deliver, work, state):
    def handler(context):
        context.reject("100% bad?")
        with app.transaction():
            work(context)

    deliver(handler)
    assert state() == {**DONE, "dead": 1}
    assert [message.dead.reason for message in qm.browse("DMQ")] == ["rejected"]


def test_once_it_has_raised_the_delivery_fails_even_if_the_caller_commits(qm, app, deliver, state):
    qm.create_queue("small", capacity=1)

    def handler(context):
        context.send("out", "receipt")
        context.send("small", "mine")
        qm.send("small", "other")
        with app.transaction(), pytest.raises(QueueFullError):
            context.acknowledge(app.connection)
        assert drain(qm, "small") == ["other"]

    deliver(handler)
    assert (state(), bodies(qm, "small")) == (FAILED, [])


def test_a_group_goes_on_in_order_and_a_rolled_back_message_comes_again(qm, app, sales):
    qm.create_queue("in", capacity=3, backoff=0)
    for n in range(3):
        qm.send("in", n, group="g")

    @qm.listener("in")
    def handle(message, context):
        with undone(app.transaction()) if message.delivery_count == 1 else app.transaction():
            app.write(message.body)
            context.send("out", message.body, group="g", dedup_key=str(message.body // 2))
            context.acknowledge(app.connection)

    run_until_idle(qm)
    assert (sales(), drain(qm, "out"), qm.depth("in")) == (["0", "1", "2"], [0, 2], 0)


@slow
@pytest.mark.parametrize("commits", [True, False])
def test_a_transaction_left_open_keeps_its_message_in_flight(qm, app, kind, work, state, logs, commits):
    qm.create_queue("in", max_deliveries=1)
    by_thread = kind[0] in ("django", "scoped")  # only the thread that began these can end them
    with contextlib.ExitStack() as left_open:

        def handler(message, context):
            left_open.enter_context(app.transaction() if commits else undone(app.transaction()))
            work(context)

        if not by_thread:
            qm.listen("in", handler)
        qm.start()
        qm.send("in", "order")
        if by_thread:
            session = qm.session()
            handler(session.receive("in", timeout=0), session)
            session.close()
        eventually(lambda: logged(logs, "acknowledge.unfinished"))
        assert state() == WAITING and qm.stats("in").in_flight == 1
    eventually(lambda: state() == (DONE if commits else FAILED))


@slow
@pytest.mark.parametrize("level", ["REPEATABLE READ", "SERIALIZABLE"])
def test_on_postgresql_it_needs_read_committed_and_a_plain_send_does_not(qm, app, store, session, level):
    if not on_postgres(store):
        pytest.skip("SQLite has one isolation level")
    with app.transaction():
        app.execute(f"SET TRANSACTION ISOLATION LEVEL {level}")
        qm.send("out", "plain", connection=app.connection)
        with pytest.raises(JMSException, match="READ COMMITTED"):
            session.acknowledge(app.connection)
    session.rollback()
    assert (bodies(qm, "out"), qm.depth("in")) == (["plain"], 1)


@pytest.mark.parametrize("end", ["commit", "rollback", pytest.param("close", marks=slow)])
def test_a_session_cannot_undo_what_the_caller_committed(app, session, work, state, end):
    with app.transaction():
        work(session)
    getattr(session, end)()
    assert state() == DONE


def test_a_sessions_commit_reports_the_callers_rollback_and_the_session_goes_on(
    qm, app, session, work, state, clock
):
    with undone(app.transaction()):
        work(session)
    with pytest.raises(TransactionRolledBackError):
        session.commit()
    assert state() == WAITING
    clock.advance(600)
    assert session.receive("in", timeout=0).delivery_count == 2
    with app.transaction():
        work(session)
    session.commit()
    assert state() == DONE


@slow
def test_a_session_waits_for_the_caller_to_finish(app, session, work, state):
    with app.transaction():
        work(session)
        for early in [
            session.commit,
            lambda: session.send("out", 1),
            lambda: session.receive("in", timeout=0),
        ]:
            with pytest.raises(IllegalStateError):
                early()
    session.commit()
    assert state() == DONE


@slow
def test_a_sessions_rollback_leaves_the_decision_to_the_caller(app, session, work, state):
    with app.transaction():
        work(session)
        session.rollback()
    assert state() == DONE


@slow
@pytest.mark.parametrize("commits", [True, False])
def test_a_session_that_only_sent_learns_the_outcome_too(qm, app, work, state, commits):
    session = qm.session()
    with app.transaction() if commits else undone(app.transaction()):
        work(session)
    with contextlib.nullcontext() if commits else pytest.raises(TransactionRolledBackError):
        session.commit()
    assert state() == (DONE if commits else {**FAILED, "dead": 0})


@slow
def test_a_session_acknowledges_a_batch(qm, app):
    for n in range(30):
        qm.send("in", n, group=f"g{n % 20}")
    with qm.session() as session:
        for message in session.receive_many("in", 20, timeout=0):
            session.send("out", message.body)
        with app.transaction():
            session.acknowledge(app.connection)
    assert (drain(qm, "out"), drain(qm, "in")) == (list(range(20)), list(range(20, 30)))
