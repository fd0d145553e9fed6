"""URLs, passwords, and many managers and processes in one database."""

import gc
import os
import subprocess
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import psycopg
import pytest
from cluster import free_port, with_options
from scenarios.tools import sql
from support import bodies, drain, eventually, logged

from wsr_mq import ConfigurationError, JMSException, QueueManager, StoreError, diagnose, run_until_idle

SECRET = "s3cr3t"


@pytest.mark.slow
def test_many_processes_create_the_tables_and_their_managers_at_once(schemas, new_schema, open_manager):
    url = schemas.take(fresh=True)
    script = """if True:
        import os, sys, psycopg, wsr_mq
        for n in range(8):
            if not os.fork():
                with wsr_mq.QueueManager(f"m{n % 4}", sys.argv[1]) as qm:
                    qm.create_queue("in")
                    qm.send("in", n)
                os._exit(0)
        sys.exit(any([os.wait()[1] for _ in range(8)]))
    """
    subprocess.run([sys.executable, "-c", script, url], check=True, timeout=60)
    found = [sorted(bodies(open_manager(f"m{n}", url, create=False), "in")) for n in range(4)]
    assert found == [[n, n + 4] for n in range(4)]


def test_managers_in_one_database_keep_queues_keys_and_history_apart(open_manager, store):
    a, b = open_manager("a", store), open_manager("b", store)
    for qm in (a, b):
        qm.create_queue("in", capacity=1)
    first, second = (qm.send("in", qm.name, dedup_key="k", group="g") for qm in (a, b))
    assert (a.events(second), list(a.browse("in", ids=[second]))) == ([], [])
    a.delete_queue("in", force=True)
    assert (drain(b, "in"), b.send("in", "again", dedup_key="k")) == (["b"], second)
    assert first != second


@pytest.mark.slow
def test_a_call_through_managers_in_one_database_is_diagnosed_by_the_command(open_manager, store):
    a, b = open_manager("a", store), open_manager("b", store)
    a.create_transfer_queue("to_b", manager="b", queue="in")
    b.create_queue("in", max_deliveries=1)
    b.listen("in", lambda message, context: 1 / 0)
    a.connect("b", b)
    id = a.send("to_b", "order")
    run_until_idle(a, b)
    assert (diagnose(id, a, b).state, diagnose(id, a, b).manager) == ("dead", "b")
    command = [sys.executable, "-m", "wsr_mq", "diagnose", id, store]
    assert "--manager" in subprocess.run(command, capture_output=True, text=True).stderr
    named = subprocess.run([*command, "--manager", "a", "--manager", "b"], capture_output=True, text=True)
    assert named.stdout.splitlines()[0] == str(diagnose(id, a, b)).splitlines()[0]


def test_without_create_a_missing_manager_is_an_error_and_nothing_is_made(schemas, new_schema):
    url = schemas.take(fresh=True)
    with pytest.raises(StoreError) as caught:
        QueueManager("shop", url, create=False)
    assert caught.value.error_code == "no_store"
    with psycopg.connect(url) as connection:
        assert connection.execute("SELECT to_regclass('wsr_mq_meta')").fetchone() == (None,)


@pytest.mark.parametrize(
    ("url", "code"),
    [
        ("postgresql://u:{secret}@127.0.0.1:{port}/db", "store_unreachable"),
        ("postgres://127.0.0.1:{port}/db?password={secret}", "store_unreachable"),
        ("postgresql://u:{secret}@127.0.0.1:port/db", "store_unreachable"),
        ("postgresql://u:{secret}@a..b/db", "store_unreachable"),
        ("postgresql://u:x%{secret}@127.0.0.1:{port}/db", "bad_option"),
        ("postgresql://u:x@{secret}@127.0.0.1:{port}/db", "bad_option"),
        ("postgresql://u:{secret}/x@127.0.0.1:{port}/db", "bad_option"),
        ("postgresql://u:{secret}@127.0.0.1:{port}/db?nonsense=1", "bad_option"),
        ("postgresql://u:{secret}@[::1/db", "bad_option"),
        ("postgresql://u:{secret}\0@127.0.0.1:{port}/db", "bad_option"),
        ("postgresql+psycopg://u:{secret}@127.0.0.1:{port}/db", "bad_option"),
        ("postgresql:/u:{secret}@127.0.0.1:{port}/db", "bad_option"),
        ("host=127.0.0.1 port={port} password={secret}", "bad_option"),
    ],
)
def test_a_wrong_url_is_a_clear_error_that_shows_no_password(url, code):
    with pytest.raises(JMSException) as caught:
        QueueManager("shop", url.format(secret=SECRET, port=free_port()))
    error = caught.value
    assert error.error_code == code
    assert SECRET not in "".join([*traceback.format_exception(error), repr(error), repr(vars(error))])


@pytest.mark.slow
def test_the_command_shows_no_password_when_the_id_is_forgotten():
    url = f"postgresql://u:{SECRET}@127.0.0.1:{free_port()}/db"
    result = subprocess.run(
        [sys.executable, "-m", "wsr_mq", "diagnose", url, url, "--json"], capture_output=True
    )
    assert (result.returncode, SECRET.encode() in result.stdout + result.stderr) == (2, False)


def test_a_database_that_is_not_utf8_is_refused(postgres_url):
    name = f"test_{os.urandom(8).hex()}"
    with psycopg.connect(postgres_url, autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name} ENCODING LATIN1 LOCALE 'C' TEMPLATE template0")
        with pytest.raises(ConfigurationError, match="LATIN1"):
            QueueManager("shop", with_options(postgres_url, f"dbname={name}"))
        admin.execute(f"DROP DATABASE {name} WITH (FORCE)")


def test_a_manager_that_is_dropped_without_close_leaves_no_connection(store):
    qm = QueueManager("shop", f"{store}&application_name=dropped")
    qm.create_queue("in")
    qm.send("in", "order")
    qm.listen("in", print)
    run_until_idle(qm)
    count = "SELECT COUNT(*) FROM pg_stat_activity WHERE application_name = 'dropped'"
    eventually(lambda: sql(store, count) == [(2,)])
    del qm
    gc.collect()
    eventually(lambda: sql(store, count) == [(0,)])


@pytest.mark.slow
def test_at_the_connection_limit_threads_share_one_connection_and_the_lease_holds(open_shop, relay, logs):
    rival, relay.limit = open_shop(), 1
    shop = open_shop(relay.url, lease=2)
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda n: shop.send("out", n), range(30)))
    shop.send("in", "order")
    with shop.session() as session:
        session.receive("in")
        assert rival.receive("in", timeout=3) is None
    assert (rival.depth("out"), len(logged(logs, "store.failed"))) == (30, 1)


def test_an_unknown_database_is_named(postgres_url):
    with pytest.raises(StoreError, match="no_such_database"):
        QueueManager("shop", with_options(postgres_url, "dbname=no_such_database"))


def test_a_schema_may_have_any_name(postgres_url, open_manager):
    name = "it's a \"?$1%s"
    quoted = '"{}"'.format(name.replace('"', '""'))
    with psycopg.connect(postgres_url, autocommit=True) as admin:
        admin.execute(f"CREATE SCHEMA {quoted}")
        option = quote("-csearch_path=" + quoted.replace(" ", "\\ "), safe="")
        with open_manager("shop", with_options(postgres_url, f"options={option}")) as qm:
            qm.create_queue("in")
            qm.send("in", "order")
            with qm.session() as session:
                session.receive("in")
                session.rollback()
            assert drain(qm, "in") == ["order"]
        admin.execute(f"DROP SCHEMA {quoted} CASCADE")


def test_the_longest_names_and_keys_fit_the_indexes(shop):
    name, key = ("".join(chr(0x20000 + n * 7919 % 40000) for n in range(size)) for size in (200, 255))
    shop.create_queue(name)
    shop.send(name, "order", group=key, dedup_key=key, correlation_id=key)
    assert drain(shop, name) == ["order"]


def test_a_commit_may_name_more_keys_than_the_server_has_locks(shop):
    with shop.session() as session:
        for n in range(700):
            session.send("in", n, group=str(n))
        session.enlist(lambda db: held.extend(db.execute(advisory).fetchone()))
        held, advisory = (
            [],
            "SELECT COUNT(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()",
        )
    assert (shop.depth("in"), held) == (700, [4])


def test_many_threads_share_a_few_connections(open_shop, relay):
    shop = open_shop(relay.url)
    with ThreadPoolExecutor(40) as pool:
        list(pool.map(lambda n: shop.send("in", n), range(200)))
    assert shop.depth("in") == 200
    assert relay.connections <= 9


def test_a_lease_is_at_least_a_second(store):
    with pytest.raises(ConfigurationError, match="lease"):
        QueueManager("shop", store, lease=0.1)


def test_messages_move_between_the_two_databases_with_their_ids_and_order(shop, open_manager, new_file):
    old = open_manager("old", new_file())
    for sender, receiver in [(old, shop), (shop, old)]:
        receiver.create_queue("in")
        sender.create_transfer_queue("away", manager=receiver.name, queue="in", ordered=True)
        sender.connect(receiver.name, receiver)
        ids = [sender.send("away", n) for n in range(20)]
        run_until_idle(sender)
        assert [(m.id, m.body) for m in receiver.browse("in")] == list(zip(ids, range(20), strict=True))
