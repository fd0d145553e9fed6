"""Servers and processes as they are set up: publications, roles, versions and gevent."""

import contextlib
import select
import subprocess
import sys

import psycopg
import pytest
from cluster import Cluster
from postgres.relay import Relay
from scenarios.tools import sql
from support import drain, eventually

from wsr_mq import ConfigurationError, StoreError
from wsr_mq._store.migrations import MIGRATIONS
from wsr_mq._store.postgres.tx import PostgresTx


@pytest.fixture
def server():
    with contextlib.closing(Cluster("fsync=off", "wal_level=logical")) as cluster:
        yield cluster.url


@pytest.mark.slow
@pytest.mark.parametrize("format", [0, 1])
def test_a_database_that_publishes_all_tables_opens_and_migrates(server, open_shop, format):
    with psycopg.connect(server, autocommit=True) as admin:
        if format:
            admin.execute(MIGRATIONS[0].format(**PostgresTx.types))
            admin.execute(
                "UPDATE wsr_mq_meta SET format = 1; ALTER TABLE wsr_mq_meta REPLICA IDENTITY DEFAULT"
            )
        admin.execute("CREATE PUBLICATION warehouse FOR ALL TABLES")
        qm = open_shop(server)
        qm.send("in", "tea")
        assert drain(qm, "in") == ["tea"]
        for (table,) in admin.execute("SELECT tablename FROM pg_publication_tables").fetchall():
            admin.execute(f"DELETE FROM {table} WHERE false")  # refused without a replica identity


@pytest.mark.slow
def test_a_login_that_takes_on_a_role_recovers_a_lost_commit(server, open_shop, monkeypatch):
    with psycopg.connect(server, autocommit=True) as admin:
        admin.execute(
            "CREATE ROLE keeper; CREATE ROLE app LOGIN NOINHERIT IN ROLE keeper;"
            "ALTER ROLE app SET role = keeper; GRANT ALL ON SCHEMA public TO keeper"
        )
    url = server.replace("tester", "app") + "?connect_timeout=5"
    with contextlib.closing(Relay(url, monkeypatch)) as relay:
        qm = open_shop(relay.url, lease=3600)  # so that the server does not end the lost session unasked
        with qm.session() as session:
            session.send("in", 1)
            session.enlist(lambda db: setattr(relay, "plan", [None, "request"]))
            with pytest.raises(StoreError) as caught:
                session.commit()
        assert caught.value.error_code == "store_unreachable"
        qm.send("in", 2)
        assert drain(qm, "in") == [2]
        lost = "SELECT 1 FROM pg_stat_activity WHERE state = 'idle in transaction'"
        eventually(lambda: not sql(server, lost))
        qm.close()


@pytest.mark.slow
def test_a_server_that_is_full_does_not_have_a_slow_enlisted_statement_cut(server, open_shop, monkeypatch):
    monkeypatch.setattr("wsr_mq._store.postgres.pool.STALL", 3)
    with psycopg.connect(server, autocommit=True) as admin:
        admin.execute("CREATE ROLE app LOGIN; GRANT ALL ON SCHEMA public TO app")
        qm = open_shop(server.replace("tester", "app"))
        admin.execute("ALTER ROLE app CONNECTION LIMIT 1")
    with qm.session() as session:
        session.send("in", 1)
        session.enlist(lambda db: db.execute("SELECT pg_sleep(4)"))
    assert drain(qm, "in") == [1]


@pytest.mark.parametrize("part", ["SERVER", "LIBPQ"])
def test_a_version_that_is_too_old_is_refused(open_shop, monkeypatch, part):
    monkeypatch.setattr(f"wsr_mq._store.postgres.store._OLDEST_{part}", 99)
    with pytest.raises(ConfigurationError, match="99 or later"):
        open_shop()


def test_the_driver_needs_no_poll(open_shop, monkeypatch):
    monkeypatch.delattr(select, "poll")
    qm = open_shop()
    qm.send("in", b"x" * 2**21)
    assert drain(qm, "in") == [b"x" * 2**21]
    qm.close()


@pytest.mark.slow
def test_the_lease_is_renewed_under_gevent(shop, store):
    pytest.importorskip("gevent")
    script = """if True:
        from gevent import monkey
        monkey.patch_all()
        import sys, time, psycopg, wsr_mq
        with wsr_mq.QueueManager("shop", sys.argv[1], lease=1) as qm, qm.session() as session:
            session.receive("in")
            with psycopg.connect(sys.argv[1], autocommit=True) as db:
                ends = set()
                while len(ends) < 5:
                    ends.update(db.execute("SELECT MAX(expires) FROM wsr_mq_owners"))
                    time.sleep(0.02)
            session.enlist(lambda db: db.execute("SELECT 1"))
    """
    shop.send("in", 1)
    subprocess.run([sys.executable, "-c", script, store], check=True, timeout=20)
    assert shop.depth("in") == 0
