"""Enlisted functions, and sends in the application's own transaction."""

import contextlib
import sqlite3

import psycopg
import pytest
from cluster import with_options
from psycopg.rows import dict_row
from support import bodies, drain, eventually

from wsr_mq import ConfigurationError, QueueFullError, StoreError, TransactionRolledBackError, run_until_idle

INSERT = "INSERT INTO invoices VALUES (1)"


def settle(qm, *functions):
    with qm.session() as session:
        session.send("out", session.receive("in", timeout=0).body)
        for function in functions:
            session.enlist(function)


def swallow_an_error(connection):
    with contextlib.suppress(psycopg.Error):
        connection.execute(INSERT)


def use_as_context(connection):
    with connection:
        pass


def roll_back_and_go_on(connection):
    connection.execute("ROLLBACK")
    connection.execute(INSERT)


def swallow_a_commit(connection):
    with contextlib.suppress(psycopg.Error):
        connection.execute("COMMIT")


TRAPS = {
    "raise": lambda connection: 1 / 0,
    "SQL error": lambda connection: connection.execute(INSERT),
    "swallowed SQL error": swallow_an_error,
    "commit()": lambda connection: connection.commit(),
    "rollback()": lambda connection: connection.rollback(),
    "close()": lambda connection: connection.close(),
    "with": use_as_context,
    "COMMIT": lambda connection: connection.execute("COMMIT"),
    "COMMIT AND CHAIN": lambda connection: connection.execute("COMMIT AND CHAIN"),
    "swallowed COMMIT": swallow_a_commit,
    "ROLLBACK, then a write": roll_back_and_go_on,
}


@pytest.mark.parametrize("trap", TRAPS.values(), ids=TRAPS)
def test_an_enlisted_function_that_fails_or_ends_the_transaction_commits_nothing(shop, invoices, trap):
    shop.send("in", "order")
    with pytest.raises(TransactionRolledBackError):
        settle(shop, lambda connection: trap(connection.execute(INSERT).connection))
    assert (invoices(), drain(shop, "in"), bodies(shop, "out")) == ([], ["order"], [])


def test_enlisted_rows_commit_with_the_acknowledgement_and_may_use_savepoints(shop, invoices):
    def insert_if_new(connection):
        with contextlib.suppress(psycopg.errors.UniqueViolation), connection.transaction():
            connection.execute(INSERT)

    shop.send("in", "order")
    settle(shop, insert_if_new, insert_if_new)
    assert (invoices(), bodies(shop, "in"), bodies(shop, "out")) == ([1], [], ["order"])


def test_an_enlisted_function_has_the_usual_planner_and_may_change_the_search_path(shop):
    seen = []

    def enlisted(connection):
        seen.extend(connection.execute("SHOW enable_seqscan").fetchone())
        connection.execute("SET LOCAL search_path = pg_catalog")
        connection.row_factory = dict_row

    shop.listen("in", lambda message, context: context.enlist(enlisted))
    for n in range(3):
        shop.send("in", n)
    run_until_idle(shop, raise_errors=True)
    assert (seen, shop.depth("in")) == (["on"] * 3, 0)


def test_a_deferred_constraint_that_fails_the_commit_counts_against_the_message(shop, app):
    app.execute("CREATE TABLE late (id INTEGER UNIQUE DEFERRABLE INITIALLY DEFERRED)")
    app.commit()
    shop.create_queue("in", max_deliveries=1)
    shop.send("in", "order")
    with pytest.raises(TransactionRolledBackError):
        settle(shop, lambda connection: connection.execute("INSERT INTO late VALUES (1), (1)"))
    assert (bodies(shop, "DMQ"), bodies(shop, "out")) == (["order"], [])


@pytest.mark.parametrize(("end", "rows", "sent"), [("commit", [1], ["order"]), ("rollback", [], [])])
def test_a_send_on_the_callers_connection_ends_with_the_callers_transaction(
    shop, app, invoices, end, rows, sent
):
    app.row_factory = dict_row
    id = shop.send("in", "order", connection=app, group="g", dedup_key="k")
    app.execute(INSERT)
    assert (shop.depth("in"), app.execute("SHOW enable_seqscan").fetchone()) == (0, {"enable_seqscan": "on"})
    getattr(app, end)()
    assert (invoices(), len(shop.events(id)), drain(shop, "in")) == (rows, len(sent), sent)


def test_a_refused_send_leaves_the_callers_transaction_as_it_was(shop, app, invoices):
    shop.create_queue("in", capacity=1)
    app.autocommit = True
    with app.transaction():
        app.execute(INSERT)
        shop.send("in", b"\0" * 3_000_000, connection=app)
        with pytest.raises(QueueFullError):
            shop.send("in", 2, connection=app)
    assert (invoices(), bodies(shop, "in")) == ([1], [b"\0" * 3_000_000])


def test_an_open_transaction_of_the_callers_holds_up_no_other_send(shop, app):
    shop.send("in", "slow", connection=app, group="a")
    shop.send("in", "quick", group="b")
    assert drain(shop, "in") == ["quick"]


def test_an_open_transaction_of_the_callers_holds_up_no_new_queue_and_no_other_receive(shop, app):
    shop.create_queue("in", capacity=5)
    shop.send("in", "expires", ttl=0.05)
    shop.send("in", "slow", connection=app)
    eventually(lambda: shop.stats("in").oldest_age > 0.05)
    shop.create_queue("new")
    shop.send("new", "order")
    assert drain(shop, "new") == ["order"]


def test_an_enlisted_functions_settings_end_with_its_commit(shop):
    shop.listen("in", lambda message, context: context.enlist(lambda db: db.execute(message.body)))
    shop.send("in", "SET ROLE pg_monitor")
    shop.send("in", "SET client_encoding = LATIN1")
    run_until_idle(shop, raise_errors=True)
    shop.create_queue("é")
    assert (shop.depth("in"), shop.queues()) == (0, ["DMQ", "in", "out", "é"])


def test_a_selector_finds_a_message_that_commits_behind_those_it_has_passed(shop, app):
    shop.send("in", "wanted", connection=app, properties={"wanted": True})
    for n in range(40):
        shop.send("in", n)
    for _ in range(3):
        assert shop.receive("in", selector="wanted", timeout=0) is None
    app.commit()
    assert drain(shop, "in", selector="wanted") == ["wanted"]


def test_a_listener_gets_what_the_caller_commits(shop, app):
    shop.listen("in", lambda message, context: context.send("out", message.body))
    shop.start()
    shop.send("in", "order", connection=app)
    app.commit()
    assert eventually(lambda: bodies(shop, "out")) == ["order"]


def test_an_old_snapshot_serves_a_plain_send_but_not_one_that_needs_a_lock(shop, app):
    app.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
    shop.send("in", "plain", connection=app)
    with pytest.raises(ConfigurationError, match="READ COMMITTED"):
        shop.send("in", "grouped", connection=app, group="g")
    app.commit()
    assert bodies(shop, "in") == ["plain"]


def test_a_connection_that_cannot_serve_is_refused(shop, store, postgres_url):
    elsewhere = with_options(postgres_url, "dbname=template1")
    closed = psycopg.connect(store)
    closed.close()
    others = [
        psycopg.connect(elsewhere),
        psycopg.connect(store, autocommit=True),
        sqlite3.connect(":memory:"),
    ]
    for connection in [closed, *others]:
        with contextlib.closing(connection), pytest.raises(ConfigurationError) as caught:
            shop.send("in", "order", connection=connection)
        assert caught.value.error_code == "wrong_connection"
    assert shop.depth("in") == 0


def test_an_aborted_transaction_is_a_store_error_that_says_so(shop, app):
    with contextlib.suppress(psycopg.Error):
        app.execute("SELECT 1 / 0")
    with pytest.raises(StoreError, match="roll back"):
        shop.send("in", "order", connection=app)
