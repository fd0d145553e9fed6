"""`send(connection=)` on every kind of connection."""

import contextlib
import traceback

import pytest
from applications import on_postgres, undone
from support import bodies, drain

from wsr_mq import ConfigurationError, IllegalStateError, JMSException, QueueFullError, StoreError

TEXT = "100% %s %(a)s ? ?1 $1 :name {0} '; -- \\ 注"


def test_a_send_commits_with_the_rows_and_not_before(qm, app, sales):
    with app.transaction():
        app.write("a")
        sent = qm.send("out", "a", connection=app.connection)
        assert (bodies(qm, "out"), sales()) == ([], [])
    assert (qm.receive("out", timeout=0).id, sales()) == (sent, ["a"])


def test_a_send_that_is_the_first_statement_follows_the_transaction(qm, app, sales):
    with undone(app.transaction()):
        qm.send("out", "undone", connection=app.connection)
        app.write("undone")
    with app.transaction():
        qm.send("out", "kept", connection=app.connection)
    assert (drain(qm, "out"), sales()) == (["kept"], [])


def test_a_send_follows_its_savepoint(qm, app):
    with app.transaction():
        qm.send("out", 1, connection=app.connection)
        with undone(app.savepoint()):
            qm.send("out", 2, connection=app.connection)
        with app.savepoint():
            qm.send("out", 3, connection=app.connection)
    assert drain(qm, "out") == [1, 3]


def test_in_autocommit_a_send_is_refused_and_leaves_no_transaction(qm, open_app, sales):
    app = open_app(autocommit=True)
    with pytest.raises(ConfigurationError, match="autocommit"):
        qm.send("out", "a", connection=app.connection)
    app.write("a")
    assert (bodies(qm, "out"), sales()) == ([], ["a"])


def test_bodies_and_users_text_come_back_as_they_were(qm, app):
    sent = [TEXT + "\0", {TEXT: [1.5, None]}, b"", bytes(range(256)) * 4096]
    headers = {"correlation_id": TEXT, "type": TEXT, "group": TEXT, "properties": {"p": TEXT}}
    with app.transaction():
        for n, body in enumerate(sent):
            qm.send("out", body, connection=app.connection, dedup_key=f"{TEXT}{n}", ttl=1e7, **headers)
    for body in sent:
        message = qm.receive("out", timeout=0)
        assert message.body == body
        assert {name: getattr(message, name) for name in headers} == headers


def test_groups_and_dedup_keys_hold_across_both_ways_to_send(qm, app):
    first = qm.send("out", 1, group="g", dedup_key="one")
    with undone(app.transaction()):
        qm.send("out", "undone", connection=app.connection, group="g", dedup_key="two")
    with app.transaction():
        assert qm.send("out", "again", connection=app.connection, dedup_key="one") == first
        second = qm.send("out", 2, connection=app.connection, group="g", dedup_key="two", priority=9)
        assert qm.send("out", "again", connection=app.connection, dedup_key="two") == second
    assert qm.send("out", "again", dedup_key="two") == second
    assert drain(qm, "out") == [1, 2]


def test_a_full_queue_refuses_and_the_transaction_goes_on(qm, app, sales):
    qm.create_queue("out", capacity=1)
    with app.transaction():
        app.write("a")
        qm.send("out", 1, connection=app.connection)
        with pytest.raises(QueueFullError):
            qm.send("out", 2, connection=app.connection, dedup_key="k")
        app.write("b")
    assert (drain(qm, "out"), sales()) == ([1], ["a", "b"])
    qm.send("out", 2, dedup_key="k")
    assert drain(qm, "out") == [2]


def test_the_applications_row_factories_and_adapters_neither_matter_nor_change(qm, app):
    raw = app.raw
    if app.driver == "sqlite3":
        raw.row_factory, raw.text_factory = lambda cursor, row: {"row": row}, bytes
        expected = {"row": (b"a",)}
    elif app.driver == "psycopg":
        import psycopg

        class Shout(psycopg.adapt.Loader):
            def load(self, data):
                return bytes(data).upper()

        raw.row_factory, raw.cursor_factory = psycopg.rows.dict_row, psycopg.ClientCursor
        for name in ("text", "int8", "bytea"):
            raw.adapters.register_loader(name, Shout)
        expected = {"a": b"A"}
    else:
        import psycopg2.extras

        raw.cursor_factory = psycopg2.extras.RealDictCursor
        shout = psycopg2.extensions.new_type((17, 20, 25), "SHOUT", lambda text, _: text and text.upper())
        psycopg2.extensions.register_type(shout, raw)
        expected = {"a": "A"}
    qm.create_queue("out", capacity=5)
    qm.send("in", "x")
    with qm.session() as session:
        session.receive("in", timeout=0)
        with app.transaction():
            ids = {qm.send("out", b"a", connection=app.connection, group="g", dedup_key="k") for _ in "12"}
            session.acknowledge(app.connection)
    assert ids == {message.id for message in qm.browse("out")} and qm.depth("in") == 0
    cursor = raw.cursor()
    cursor.execute("SELECT CAST('a' AS text) AS a")
    assert cursor.fetchone() == expected


def test_a_connection_to_another_database_is_refused(qm, open_app, open_manager, new_store):
    elsewhere = new_store()
    if on_postgres(elsewhere):
        elsewhere = elsewhere.replace("/postgres?", "/template1?") + "&dbname=template1"
    app = open_app(elsewhere)
    with app.transaction(), pytest.raises(ConfigurationError):
        qm.send("out", "a", connection=app.connection)
    assert bodies(qm, "out") == []


def test_a_closed_connection_is_refused(qm, app):
    with contextlib.suppress(Exception), app.transaction():  # its rollback fails too
        app.write("a")
        app.raw.close()
        try:
            qm.send("out", "a", connection=app.connection)
        except Exception as error:
            refusal = error
            raise
    assert isinstance(refusal, ConfigurationError | IllegalStateError | StoreError)
    assert bodies(qm, "out") == []


def test_a_failed_send_shows_no_body(qm, app, store):
    if on_postgres(store):
        fail = "ALTER TABLE wsr_mq_messages ADD CONSTRAINT no CHECK (false) NOT VALID"
    else:
        fail = "CREATE TRIGGER no BEFORE INSERT ON wsr_mq_messages BEGIN SELECT RAISE(ABORT, 'no'); END"
    secret = "4242-4242"
    with undone(app.transaction()):
        app.write("a")
        app.execute(fail)
        with pytest.raises(JMSException) as caught:
            qm.send("out", secret, connection=app.connection)
    shown = "".join(traceback.format_exception(caught.value))
    assert secret not in shown and secret.encode().hex() not in shown


@pytest.mark.parametrize("kind", [("raw", "sqlite3"), ("django", "sqlite3"), ("Session", "sqlite3")], ids=str)
def test_on_sqlite_a_transaction_that_read_before_another_commit_is_told_to_begin_immediate(qm, app, kind):
    with undone(app.transaction()):
        if kind[0] != "django":
            app.execute("BEGIN")
        app.execute("SELECT count(*) FROM sales")
        qm.send("out", "other")
        with pytest.raises(StoreError, match=r"read.*IMMEDIATE") as caught:
            qm.send("out", "mine", connection=app.connection)
    assert "holds the write lock" not in str(caught.value)
    assert drain(qm, "out") == ["other"]


@pytest.mark.parametrize("kind", [("raw", "sqlite3")], ids=str)
def test_what_is_no_connection_is_refused(qm, app, store):
    import sqlalchemy.orm

    for wrong in [store, app.raw.cursor(), sqlalchemy.create_engine("sqlite://"), sqlalchemy.orm.Session()]:
        with pytest.raises(ConfigurationError):
            qm.send("out", "a", connection=wrong)
