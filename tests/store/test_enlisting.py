"""On SQLite, an enlisted function has foreign keys, and leaves nothing on the connection."""

import sqlite3

import pytest
from support import bodies, drain

from wsr_mq import QueueManager, TransactionRolledBackError


@pytest.fixture(params=["file", "memory"])
def shop(request, tmp_path):
    with QueueManager("shop", tmp_path / "shop.db" if request.param == "file" else ":memory:") as qm:
        qm.create_queue("q")
        run(qm, "CREATE TABLE orders (id INTEGER PRIMARY KEY)", "INSERT INTO orders VALUES (1)")
        yield qm


def run(qm, *steps):
    """Enlists statements or functions, beside a send. Returns the last statement's rows."""
    results = []

    def work(connection):
        for step in steps:
            results.append(step(connection) if callable(step) else connection.execute(step).fetchall())

    with qm.session() as session:
        session.send("q", "sent")
        session.enlist(work)
    return results[-1]


@pytest.mark.parametrize("when", ["", "DEFERRABLE INITIALLY DEFERRED"])
def test_an_orphan_fails_that_commit_and_a_delete_cascades(shop, when):
    run(shop, f"CREATE TABLE lines (id REFERENCES orders ON DELETE CASCADE {when})")
    run(shop, "INSERT INTO lines VALUES (1)")
    drain(shop, "q")
    with pytest.raises(TransactionRolledBackError, match="FOREIGN KEY") as caught:
        run(shop, "PRAGMA foreign_keys = OFF", "INSERT INTO lines VALUES (99)")
    assert (caught.value.error_code, bodies(shop, "q")) == ("enlist_failed", [])
    assert run(shop, "DELETE FROM orders", "SELECT * FROM lines") == []


LEFTOVERS = {
    "query_only": ("PRAGMA query_only = ON", "PRAGMA query_only"),
    "secure_delete": ("PRAGMA secure_delete = OFF", "PRAGMA secure_delete"),
    "locking_mode": ("PRAGMA locking_mode = EXCLUSIVE", "PRAGMA locking_mode"),
    "like": ("PRAGMA case_sensitive_like = ON", "SELECT 'a' LIKE 'A'"),
    "table": ("CREATE TEMP TABLE orders (id)", "SELECT * FROM orders"),
    "ours": ("CREATE TABLE temp.wsr_mq_messages (id)", "SELECT * FROM sqlite_temp_master"),
    "attached": ("ATTACH ':memory:' AS other", "SELECT name FROM pragma_database_list WHERE seq > 1"),
    "function": (lambda c: c.create_function("abs", 1, str), "SELECT abs(-1)"),
    "collation": (lambda c: c.create_collation("NOCASE", lambda a, b: 0), "SELECT 'a' = 'b' COLLATE NOCASE"),
    "progress": (lambda c: c.set_progress_handler(lambda: 1, 1), "SELECT * FROM orders"),
    "authorizer": (lambda c: c.set_authorizer(lambda *_: sqlite3.SQLITE_DENY), "SELECT * FROM orders"),
}


@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize(("alter", "look"), LEFTOVERS.values(), ids=LEFTOVERS)
def test_nothing_that_a_function_sets_up_reaches_a_later_call(shop, alter, look, fails):
    before = run(shop, look)
    drain(shop, "q")
    if fails:
        with pytest.raises(TransactionRolledBackError):
            run(shop, alter, lambda _: 1 / 0)
    else:
        run(shop, alter)
    assert bodies(shop, "q") == ([] if fails else ["sent"])
    assert run(shop, look) == before
