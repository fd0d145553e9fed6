"""Leases, races between writers, waking, and PgBouncer."""

import contextlib
import itertools
import random
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg
import pytest
from postgres.pooler import behind_pgbouncer
from scenarios.tools import fill, size, sql
from support import bodies, drain, eventually

from wsr_mq import InvalidDestinationError, QueueFullError, QueuePausedError

pytestmark = pytest.mark.slow


def test_a_slow_handler_renews_its_lease_and_holds_no_transaction(open_shop, store):
    owner, rival, finish = (
        open_shop(f"{store}&application_name=slow", lease=2),
        open_shop(),
        threading.Event(),
    )
    owner.listen(
        "in", lambda message, context: (context.send("out", message.delivery_count), finish.wait(60))
    )
    owner.send("in", "order")
    owner.start()
    eventually(lambda: rival.stats("in").in_flight)
    assert rival.receive("in", timeout=size(4, 10)) is None
    old = "application_name = 'slow' AND xact_start < clock_timestamp() - interval '2 s'"
    assert sql(store, f"SELECT query FROM pg_stat_activity WHERE {old}") == []
    finish.set()
    assert eventually(lambda: bodies(rival, "out")) == [1]


def test_a_notification_wakes_another_manager_without_the_poll(open_shop, monkeypatch):
    for module in ["_delivery.dispatcher", "_delivery.housekeeper", "_delivery.receive", "_delivery.runtime"]:
        monkeypatch.setattr(f"wsr_mq.{module}.POLL", 600)
    sender, receiver = open_shop(lease=3600), open_shop(lease=3600)
    receiver.listen("in", lambda message, context: context.send("out", message.body))
    receiver.start()
    for goal in range(1, 4):  # more than one, as the first may come before the listener has gone to sleep
        eventually(lambda goal=goal: sender.send("in", goal) and sender.depth("out") >= goal)
        eventually(lambda: sender.depth("in") == 0)


def test_a_definition_that_another_process_changes_applies_to_the_next_send(open_shop):
    sender, operator = open_shop(), open_shop()
    sender.send("in", 1)
    operator.pause("in")
    with pytest.raises(QueuePausedError):
        sender.send("in", 2)
    operator.resume("in")
    sender.send("in", 3)
    assert drain(operator, "in") == [1, 3]


def workout(managers):
    """Races senders, consumers, expiry and redrive over groups, a bounded queue and dedup keys."""
    first = managers[0]
    first.create_queue("in", capacity=12, backoff=0, max_deliveries=None)

    def handle(message, context):
        assert first.depth("in") <= 12
        context.send("out", message.body)
        if random.Random(f"{message.body} {message.delivery_count}").random() < 0.2:
            context.set_rollback_only()

    def produce(group):
        for n in range(25):
            for qm in random.sample(managers, 2):

                def sent(qm=qm, n=n):
                    with contextlib.suppress(QueueFullError):
                        return qm.send("in", [group, n], group=group, dedup_key=f"{group} {n}")

                eventually(sent)

    for qm in managers:
        qm.listen("in", handle, concurrency=2)
        qm.start()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(produce, "abcd"))
    eventually(lambda: first.depth("in") == 0)
    assert first.stats("in").last_error is None
    moved = sorted(drain(first, "out"), key=lambda body: body[0])
    assert moved == [[group, n] for group in "abcd" for n in range(25)]


def test_racing_writers_strand_no_group_overfill_no_queue_and_repeat_no_key(open_shop, logs):
    workout([open_shop() for _ in range(3)])


def test_all_works_behind_pgbouncer_where_no_notification_arrives(open_shop, logs):
    with behind_pgbouncer(3) as url, open_shop(url) as a, open_shop(url) as b, psycopg.connect(url) as app:
        workout([a, b])
        app.execute("CREATE TABLE invoices (id INTEGER)")
        a.send("out", 7, connection=app, properties={"n": 7})
        app.commit()
        with b.session() as session:
            body = session.receive("out", selector="n = 7", timeout=20).body
            session.enlist(lambda db: db.execute("INSERT INTO invoices VALUES (%s)", [body]))
        assert app.execute("SELECT id FROM invoices").fetchall() == [(7,)]
        assert app.execute("SELECT pg_listening_channels()").fetchall() == []


def pages_for_receives(shop, count=20):
    """How many index and table pages the server visits for that many receives."""
    visits = """SELECT SUM(pg_stat_get_xact_blocks_fetched(oid))::bigint FROM pg_class
        WHERE relnamespace = current_schema()::regnamespace"""
    seen = []
    for _ in range(count):
        with shop.session() as session:
            assert session.receive("in", timeout=0)
            session.enlist(lambda db: seen.extend(db.execute(visits).fetchone()))
    return sorted(after - before for before, after in itertools.pairwise(seen))[count // 2]


def test_a_receive_costs_no_more_in_a_deep_queue_or_after_a_long_snapshot(open_shop, schemas, app):
    store = schemas.take(fresh=True)
    shop = open_shop(store)
    sql(store, "ANALYZE wsr_mq_messages")  # so that the plans are made for an empty table
    fill(shop, "in", 40, group="g")
    shallow = pages_for_receives(shop)
    fill(shop, "in", size(3000, 1_000_000), group="g")
    assert pages_for_receives(shop) < 2 * shallow
    app.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
    app.execute("SELECT 1")
    pages_for_receives(shop, 200)
    assert pages_for_receives(shop) > 2 * shallow
    app.rollback()
    eventually(lambda: pages_for_receives(shop) < 2 * shallow)


def test_the_outbox_example_sends_only_what_commits(store):
    script = Path(__file__).parents[2] / "examples" / "outbox.py"
    result = subprocess.run([sys.executable, script, store], capture_output=True, text=True, timeout=60)
    assert (result.stderr, result.stdout) == ("", "orders: ['A1']\ninvoices: ['A1']\nstill queued: 0\n")


def test_a_refused_send_leaves_the_next_user_of_its_connection_alone(shop, app, monkeypatch):
    store, tries = shop._ledger.store, []
    waiting = "SELECT pid FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY(pg_blocking_pids(pid))"
    app.execute("LOCK TABLE invoices")

    def wait_for_the_table(tx):
        tries.append(tx)
        tx.query("SELECT set_config('lock_timeout', '0', true)")
        tx.query("SELECT * FROM invoices")

    def hand_on(channel, usable):
        """Another thread gets the connection, and is in mid-statement before the sender goes on."""
        monkeypatch.undo()
        store._pool.give_back(channel, usable=usable)
        writes.append(threads.submit(store.write, wait_for_the_table))
        eventually(lambda: app.execute(waiting).fetchall())

    writes = []
    with ThreadPoolExecutor(1) as threads:
        monkeypatch.setattr(store._pool, "give_back", hand_on)
        try:
            with pytest.raises(InvalidDestinationError):
                shop.send("nowhere", 1)
        finally:
            app.rollback()
        writes[0].result()
    assert (len(tries), store.restarts) == (1, 0)
