"""What is particular to SQLite: sharing the application's transactions, and opening files."""

import itertools
import sqlite3
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, suppress

import pytest
from support import bodies, drain, eventually

from wsr_mq import (
    ConfigurationError,
    QueueFullError,
    QueueManager,
    StoreError,
    TransactionRolledBackError,
    run_until_idle,
)

INSERT = "INSERT INTO invoices VALUES (1)"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "shop.db"


@pytest.fixture
def app(path):
    """The application's own connection, to a database that it made before the manager came."""
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("CREATE TABLE invoices (id INTEGER PRIMARY KEY)")
        yield connection


@pytest.fixture
def shop(path, app):
    with QueueManager("shop", path) as qm:
        qm.create_queue("orders")
        qm.create_queue("out")
        yield qm


def invoices(connection):
    return [row[0] for row in connection.execute("SELECT id FROM invoices")]


def settle(qm, enlisted):
    with qm.session() as session:
        session.send("out", session.receive("orders", timeout=0).body)
        session.enlist(enlisted)


def test_enlisted_rows_commit_with_the_acknowledgement(shop, app):
    shop.send("orders", "order")
    settle(shop, lambda connection: connection.execute(INSERT))
    assert (invoices(app), bodies(shop, "orders"), bodies(shop, "out")) == ([1], [], ["order"])


def use_as_context(connection):
    with connection:
        connection.execute("INSERT INTO invoices VALUES (2)")


def abort_quietly(connection):
    with suppress(sqlite3.Error):
        connection.execute("INSERT OR ROLLBACK INTO invoices VALUES (1)")


def abort_and_go_on(connection):
    abort_quietly(connection)
    connection.execute(INSERT)


TRAPS = {
    "raise": lambda connection: 1 / 0,
    "commit()": lambda connection: connection.commit(),
    "rollback()": lambda connection: connection.rollback(),
    "close()": lambda connection: connection.close(),
    "COMMIT": lambda connection: connection.execute("COMMIT"),
    "executescript": lambda connection: connection.executescript("SELECT 1;"),
    "with": use_as_context,
    "OR ROLLBACK": abort_quietly,
    "OR ROLLBACK, then a write": abort_and_go_on,
}


@pytest.mark.parametrize("trap", TRAPS.values(), ids=TRAPS)
def test_an_enlisted_function_that_fails_or_ends_the_transaction_commits_nothing(shop, app, trap):
    shop.send("orders", "order")
    with pytest.raises(TransactionRolledBackError):
        settle(shop, lambda connection: trap(connection.execute(INSERT).connection))
    assert (invoices(app), drain(shop, "orders"), bodies(shop, "out")) == ([], ["order"], [])


def test_an_enlisted_rollback_undoes_no_other_threads_commit(shop, app):
    with app:
        app.execute(INSERT)

    def work(n):
        if n % 3:
            shop.send("out", n)
            return
        with pytest.raises(TransactionRolledBackError), shop.session() as session:
            session.send("out", n)
            session.enlist(abort_quietly)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(90)))
    assert sorted(bodies(shop, "out")) == [n for n in range(90) if n % 3]


@pytest.mark.parametrize(("end", "rows", "sent"), [("commit", [1], ["order"]), ("rollback", [], [])])
def test_a_send_on_the_callers_connection_ends_with_the_callers_transaction(shop, app, end, rows, sent):
    app.execute(INSERT)
    message_id = shop.send("orders", "order", connection=app)
    assert app.in_transaction
    assert shop.depth("orders") == 0
    getattr(app, end)()
    assert (invoices(app), len(shop.events(message_id)), drain(shop, "orders")) == (rows, len(sent), sent)


def test_a_send_on_the_callers_connection_ignores_its_row_factory(shop, app):
    app.row_factory = factory = lambda cursor, row: {"row": row}
    with app:
        app.execute(INSERT)
        shop.send("orders", "order", connection=app)
    assert (bodies(shop, "orders"), app.row_factory) == (["order"], factory)


def test_a_refused_send_leaves_the_callers_transaction_as_it_was(shop, app):
    shop.create_queue("orders", capacity=1)
    with app:
        app.execute(INSERT)
        shop.send("orders", 1, connection=app)
        with pytest.raises(QueueFullError):
            shop.send("orders", 2, connection=app)
    assert (invoices(app), bodies(shop, "orders")) == ([1], [1])


def test_a_send_on_the_callers_connection_does_not_wait_for_a_writer_that_waits_for_it(shop, app):
    with ThreadPoolExecutor(1) as pool, app:
        app.execute(INSERT)
        waiting = pool.submit(shop.send, "orders", "second")
        assert not wait([waiting], 0.1).done
        shop.send("orders", "first", connection=app)
    assert sorted(bodies(shop, "orders")) == ["first", "second"]


def test_a_connection_to_another_database_is_refused(shop, tmp_path):
    with QueueManager("shop", tmp_path / "twin.db") as twin:
        twin.create_queue("orders")
    for other in [tmp_path / "twin.db", ":memory:"]:
        with closing(sqlite3.connect(other)) as connection, pytest.raises(ConfigurationError):
            connection.execute("BEGIN")
            shop.send("orders", "order", connection=connection)


def test_the_library_prefixes_its_tables(shop, app):
    names = [name for (name,) in app.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
    assert [name for name in names if not name.startswith(("wsr_mq_", "sqlite_"))] == ["invoices"]


def test_a_file_that_is_not_a_database_is_refused_and_left_alone(path):
    path.write_text("milk, eggs\n" * 100)
    with pytest.raises(StoreError, match=r"not a.* database"):
        QueueManager("shop", path)
    assert path.read_text() == "milk, eggs\n" * 100


def test_a_file_holds_one_manager(shop, path):
    with pytest.raises(ConfigurationError, match="shop"):
        QueueManager("billing", path)


def test_without_create_only_an_existing_store_opens(path, tmp_path):
    with pytest.raises((ConfigurationError, StoreError), match=r"shop\.db"):
        QueueManager("shop", path, create=False)
    assert list(tmp_path.iterdir()) == []
    QueueManager("shop", path).close()
    with QueueManager("shop", path, create=False) as qm:
        assert qm.queues() == ["DMQ"]


def test_without_create_an_applications_database_gains_no_tables(path, app):
    with pytest.raises((ConfigurationError, StoreError)):
        QueueManager("shop", path, create=False)
    assert app.execute("SELECT name FROM sqlite_master").fetchall() == [("invoices",)]


def test_a_newer_format_is_refused(shop, path, app):
    with app:
        app.execute("UPDATE wsr_mq_meta SET format = format + 1")
    with pytest.raises(StoreError, match="format"):
        QueueManager("shop", path)


def test_a_memory_store_is_shared_by_threads_but_not_by_managers_and_leaves_no_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with QueueManager("shop", ":memory:") as qm, QueueManager("shop", ":memory:") as other:
        qm.create_queue("orders")
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda n: qm.send("orders", n), range(40)))
        assert sorted(drain(qm, "orders")) == list(range(40))
        assert other.queues() == ["DMQ"]
        assert list(tmp_path.iterdir()) == []


def test_a_store_that_has_taken_transfers_passes_sqlites_integrity_check(shop, app):
    shop.create_transfer_queue("away", manager="shop", queue="orders")
    shop.connect("shop", shop)
    shop.send("away", "order", dedup_key="k", group="g")
    run_until_idle(shop)
    assert (bodies(shop, "orders"), app.execute("PRAGMA integrity_check").fetchall()) == (
        ["order"],
        [("ok",)],
    )


def test_an_interrupt_at_any_line_of_a_shared_commit_repeats_no_other_threads_send(shop):
    def send_with_company(step, company):
        """Interrupts at the nth line after a commit that other threads' sends have joined."""
        lines = itertools.count()

        def interrupt(frame, event, _):
            if event == "line" and not company and frame.f_code.co_name == "_lead_commit":
                company.extend(pool.submit(shop.send, "out", [step, n]) for n in range(3))
                eventually(lambda: len(frame.f_locals["self"].waiting) >= 4)
            if event == "line" and frame.f_locals.get("committing") and next(lines) == step:
                raise KeyboardInterrupt
            return interrupt

        sys.settrace(interrupt)
        try:
            shop.send("orders", step)
        except KeyboardInterrupt:
            return True
        finally:
            sys.settrace(None)

    with ThreadPoolExecutor(3) as pool:
        for step in itertools.count():
            interrupted = send_with_company(step, company := [])
            ids = sorted(future.result() for future in company)
            assert sorted(m.id for m in iter(lambda: shop.receive("out", timeout=0), None)) == ids
            if not interrupted:
                break
    assert step > 2


@pytest.mark.parametrize("leading", [True, False])
@pytest.mark.parametrize(("end", "sent"), [("commit", ["outer", "inner"]), ("rollback", [])])
def test_a_send_in_sqlalchemys_savepoint_ends_with_the_whole_transaction(shop, path, leading, end, sent):
    from sqlalchemy import create_engine, text
    from sqlalchemy.orm import Session

    engine = create_engine(f"sqlite:///{path}")
    with Session(engine) as db:
        if not leading:
            db.execute(text(INSERT))
        with db.begin_nested():
            shop.send("orders", "outer", connection=db)
            with db.begin_nested():
                shop.send("orders", "inner", connection=db)
            with suppress(KeyError), db.begin_nested():
                shop.send("orders", "undone", connection=db)
                raise KeyError
        assert shop.depth("orders") == 0
        getattr(db, end)()
    engine.dispose()
    assert bodies(shop, "orders") == sent
