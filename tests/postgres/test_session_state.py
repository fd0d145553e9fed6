"""The library's sessions owe nothing to the server's defaults, or to an earlier enlisted function."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from postgres.pooler import behind_pgbouncer
from psycopg.rows import dict_row
from psycopg.types.string import TextLoader
from support import drain

from wsr_mq import TransactionRolledBackError, run_until_idle

LITTER = [
    "CREATE TEMP TABLE stage (id INTEGER UNIQUE DEFERRABLE INITIALLY DEFERRED)",
    "SELECT pg_advisory_lock(42)",
    "LISTEN news",
    "DECLARE kept CURSOR WITH HOLD FOR SELECT 1",
    "PREPARE planned AS SELECT 1",
    "SET work_mem = '77MB'",
    "GRANT ALL ON stage TO pg_monitor",
    "SET SESSION AUTHORIZATION pg_monitor",
]
STATE = """SELECT session_user::text, current_user::text, current_setting('work_mem'),
    to_regclass('pg_temp.stage'), ARRAY(SELECT pg_listening_channels()),
    ARRAY(SELECT name FROM pg_cursors WHERE name = 'kept'),
    ARRAY(SELECT name FROM pg_prepared_statements WHERE from_sql),
    ARRAY(SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND classid = 0 AND objid = 42)"""
ENDINGS = {
    "commit": "SELECT 1",
    "error": "SELECT 1 / 0",
    "deferred error": "INSERT INTO stage VALUES (1), (1)",
}


def enlisted(qm, function):
    results = []
    with qm.session() as session:
        session.enlist(lambda db: results.append(function(db)))
    return results[0]


def state(db):
    return db.execute(STATE).fetchone()


def check_nothing_outlasts(qm, ending):
    def litter(db):
        for sql in [*LITTER, ENDINGS[ending]]:
            db.execute(sql)

    before = enlisted(qm, state)
    for _ in range(2):
        with contextlib.nullcontext() if ending == "commit" else pytest.raises(TransactionRolledBackError):
            enlisted(qm, litter)
        assert enlisted(qm, state) == before
    qm.send("in", "order")
    assert drain(qm, "in") == ["order"]


@pytest.mark.parametrize("ending", ENDINGS)
def test_nothing_outlasts_an_enlisted_function(shop, ending):
    check_nothing_outlasts(shop, ending)


@pytest.mark.slow
def test_nothing_outlasts_an_enlisted_function_behind_pgbouncer(open_shop):
    with behind_pgbouncer(sessions=1) as url, open_shop(url) as qm:
        for ending in ENDINGS:
            check_nothing_outlasts(qm, ending)


def test_a_listener_goes_on_after_each_function_has_littered(shop):
    shop.listen("in", lambda message, context: context.enlist(lambda db: [db.execute(sql) for sql in LITTER]))
    for n in range(3):
        shop.send("in", n)
    run_until_idle(shop, raise_errors=True)
    assert (shop.depth("in"), shop.depth("DMQ")) == (0, 0)


def test_what_a_function_sets_on_the_connection_object_ends_with_it(shop):
    def customise(db):
        db.row_factory = dict_row
        db.adapters.register_loader("int4", TextLoader)
        db.add_notice_handler(notices.append)

    def look(db):
        db.execute("DROP TABLE IF EXISTS missing")
        return db.execute("SELECT 1").fetchone(), db.prepare_threshold

    notices = []
    enlisted(shop, customise)
    assert (enlisted(shop, look), notices) == (((1,), None), [])
    enlisted(shop, lambda db: setattr(db, "prepare_threshold", 0))
    assert enlisted(shop, look) == ((1,), None)


def race_for_leases(open_shop, url):
    with psycopg.connect(url) as app:
        assert app.execute("SHOW transaction_isolation").fetchone() != ("read committed",)

    def receive(qm):
        together.wait()
        qm.depth("in")  # so that each thread finds a connection open
        together.wait()
        with qm.session() as session:
            return session.receive("in", timeout=5).body

    together = threading.Barrier(8)
    for _ in range(3):
        with open_shop(url) as qm, ThreadPoolExecutor(8) as threads:
            enlisted(qm, state)  # after which its session is reset
            for n in range(8):
                qm.send("in", n)
            assert sorted(threads.map(receive, [qm] * 8)) == list(range(8))


@pytest.mark.parametrize("level", ["serializable", "repeatable%5C%20read"])
def test_the_default_isolation_does_not_matter(open_shop, store, level):
    race_for_leases(open_shop, f"{store}%20-cdefault_transaction_isolation%3D{level}")


@pytest.mark.slow
def test_the_default_isolation_does_not_matter_behind_pgbouncer(open_shop):
    with behind_pgbouncer(8, "default_transaction_isolation=serializable") as url:
        race_for_leases(open_shop, url)
