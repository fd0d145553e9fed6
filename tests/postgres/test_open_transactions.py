"""An application's open transaction holds up only a change to a queue that it used, and its dedup keys."""

import contextlib
import itertools
import random
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from support import bodies, drain, eventually

from wsr_mq import QueueFullError, QueuePausedError, StoreError, run_until_idle
from wsr_mq.testing import VirtualClock

LOCKS = "SELECT COUNT(*) FROM pg_locks WHERE pid = pg_backend_pid()"


@pytest.fixture
def other(store):
    """A second connection of the application's."""
    with contextlib.closing(psycopg.connect(store)) as connection:
        connection.execute("SET lock_timeout = '5s'")
        connection.commit()
        yield connection


@pytest.fixture
def impatient(monkeypatch):
    """A write that meets a lock fails after one try."""
    monkeypatch.setattr("wsr_mq._store.postgres.store.LOCK_WAIT", 0.01)


@pytest.mark.parametrize("options", [{}, {"ordered": True}, {"capacity": 9}], ids=str)
def test_it_holds_up_no_send_to_its_group_and_no_consumer(shop, app, other, impatient, options):
    shop.create_queue("in", **options)
    shop.send("in", "before", group="g")
    shop.send("in", "open 1", group="g", dedup_key="mine", connection=app)
    shop.send("in", "own", group="g", dedup_key="another")
    shop.send("in", "other", group="g", dedup_key="a third", connection=other)
    other.commit()
    assert drain(shop, "in") == ["before", "own", "other"]
    shop.send("in", "open 2", group="g", connection=app)
    app.commit()
    shop.send("in", "after", group="g")
    assert (shop.depth("in"), drain(shop, "in"), shop.depth("in")) == (3, ["open 1", "open 2", "after"], 0)


def test_two_may_send_to_the_same_groups_in_opposite_orders(shop, app, other):
    for connection, group in [(app, "ann"), (other, "bob"), (app, "bob"), (other, "ann")]:
        shop.send("in", group, group=group, connection=connection)
    app.commit()
    other.commit()
    assert sorted(drain(shop, "in")) == ["ann", "ann", "bob", "bob"]


def test_a_message_that_commits_late_waits_for_the_one_that_is_out(shop, app):
    shop.send("in", "late", group="g", connection=app)
    shop.send("in", "out", group="g")
    with shop.session() as session:
        assert session.receive("in", timeout=0).body == "out"
        app.commit()
        assert shop.receive("in", timeout=0) is None
    assert drain(shop, "in") == ["late"]


def test_messages_that_commit_late_keep_their_order_in_a_transfer(shop, app, open_manager, new_file):
    peer = open_manager("peer", new_file())
    peer.create_queue("in")
    shop.connect("peer", peer)
    shop.create_transfer_queue("far", manager="peer", queue="in")
    for n in range(3):
        shop.send("far", n, group="g", connection=app)
    shop.send("far", "own", group="g")
    app.commit()
    run_until_idle(shop, raise_errors=True)
    assert drain(peer, "in") == ["own", 0, 1, 2]


@pytest.mark.slow
def test_one_receive_finds_a_message_behind_many_notes(shop, app):
    shop.send("in", "out", group="busy")
    with shop.session() as session:
        session.receive("in", timeout=0)
        for n in range(501):
            shop.send("in", n, group="busy", connection=app)
        shop.send("in", "free", group="free", connection=app)
        app.commit()
        assert session.receive("in", timeout=0).body == "free"


def test_with_no_consumer_the_statistics_show_that_a_message_is_ready(shop, app):
    for group in "aab":
        shop.send("in", group, group=group, connection=app)
    app.commit()
    stats = shop.stats("in")
    assert (stats.ready, stats.blocked) == (3, 1)
    assert stats.oldest_ready_age is not None


def test_a_capacity_counts_what_has_committed_through_rollbacks_and_changes(shop, app, other):
    shop.create_queue("in", capacity=3)
    shop.send("in", 1, connection=app)
    app.commit()
    shop.send("in", "undone", connection=app)
    shop.send("in", 2, connection=other)
    other.commit()
    app.rollback()
    assert shop.depth("in") == 2
    shop.alter_queue("in", capacity=4)
    shop.send("in", 3, connection=app)
    app.commit()
    shop.send("in", 4)
    with pytest.raises(QueueFullError):
        shop.send("in", 5, connection=app)
    assert (drain(shop, "in"), shop.depth("in")) == ([1, 2, 3, 4], 0)


def test_it_holds_up_a_change_only_to_what_it_sent_to(shop, app, impatient):
    shop.create_topic("news")
    shop.create_topic("sport")
    shop.subscribe("news", "in")
    shop.send("news", 1, group="g", connection=app)
    shop.create_queue("out", ordered=True)
    shop.pause("out")
    shop.subscribe("sport", "in")
    shop.delete_topic("sport")
    shop.delete_queue("out")
    changes = [
        lambda: shop.create_queue("in", ordered=True),
        lambda: shop.delete_queue("in"),
        lambda: shop.unsubscribe("news", "in"),
    ]
    for change in changes:
        with pytest.raises(StoreError, match="holds a lock"):
            change()
    app.commit()
    assert drain(shop, "in") == [1]


def test_its_locks_are_bounded_and_still_guard_each_queue(shop, app, impatient, monkeypatch):
    monkeypatch.setattr("wsr_mq._store.postgres.external._GATES", 3)
    counts = []
    for n in range(10):
        shop.create_queue(f"q{n}", capacity=99)
        for key in "abc":
            shop.send(f"q{n}", n, group=key, dedup_key=key, connection=app)
        counts += app.execute(LOCKS).fetchone()
    assert counts[-1] == counts[3]
    with pytest.raises(StoreError, match="holds a lock"):
        shop.delete_queue("q9")


def test_a_change_gets_its_turn_among_transactions_that_always_overlap(shop, app, other):
    def send_until_paused(connection, delay):
        time.sleep(delay)
        with contextlib.suppress(QueuePausedError):
            for _ in range(150):
                shop.send("in", 1, connection=connection)
                time.sleep(0.1)
                connection.commit()

    with ThreadPoolExecutor(2) as threads:
        senders = threads.map(send_until_paused, [app, other], [0, 0.05])
        eventually(lambda: shop.depth("in") > 1)
        shop.pause("in")
        list(senders)
    assert shop.depth("in") < 100


@pytest.mark.parametrize("end", ["commit", "rollback"])
@pytest.mark.parametrize("in_transaction", [False, True])
def test_a_send_with_its_dedup_key_waits_for_its_end(shop, app, other, end, in_transaction):
    first = shop.send("in", "first", group="g", dedup_key="k", connection=app)
    connection = other if in_transaction else None
    with ThreadPoolExecutor(1) as threads:
        second = threads.submit(shop.send, "in", "second", group="g", dedup_key="k", connection=connection)
        time.sleep(0.05)
        shop.send("in", "bystander", group="g")
        assert (drain(shop, "in"), second.done()) == (["bystander"], False)
        getattr(app, end)()
        assert (second.result() == first) == (end == "commit")
    other.commit()
    assert drain(shop, "in") == ["first" if end == "commit" else "second"]


def test_an_expired_key_that_it_uses_again_holds_up_no_pruning(open_shop, app, impatient):
    clock = VirtualClock()
    qm = open_shop(clock=clock)
    qm.create_queue("in", dedup_window=60)
    qm.send("in", 1, dedup_key="k")
    clock.advance(61)
    second = qm.send("in", 2, dedup_key="k", connection=app)
    run_until_idle(qm, raise_errors=True)
    app.commit()
    assert (qm.send("in", 3, dedup_key="k"), drain(qm, "in")) == (second, [1, 2])


def test_an_open_acknowledgement_holds_up_no_send(shop, app, impatient):
    shop.create_queue("in", capacity=9)
    shop.send("in", 1, group="g")
    with shop.session() as session:
        session.receive("in", timeout=0)
        session.send("out", "reply", group="g")
        session.acknowledge(app)
        shop.send("in", 2, group="g")
        shop.send("out", "own", group="g")
        assert shop.receive("in", timeout=0) is None
        app.commit()
    assert (drain(shop, "in"), shop.depth("in"), sorted(bodies(shop, "out"))) == ([2], 0, ["own", "reply"])


@pytest.mark.slow
def test_under_stress_only_dedup_keys_deadlock_and_groups_keep_their_order(
    open_shop, open_manager, new_file, store, logs
):
    shop, worker, peer = open_shop(), open_shop(), open_manager("peer", new_file())
    peer.create_queue("remote")
    worker.connect("peer", peer)
    shop.create_queue("bounded", capacity=10**6)
    shop.create_queue("ordered", ordered=True)
    shop.create_queue("copies")
    shop.create_transfer_queue("far", manager="peer", queue="remote")
    shop.create_topic("news")
    shop.subscribe("news", "copies")
    shop.subscribe("news", "far")
    routes = {"in": ["in"], "bounded": ["bounded"], "ordered": ["ordered"], "far": ["remote"]}
    routes["news"] = ["copies", "remote"]
    ticks = itertools.count()
    committed = {}  # by body: (destination, dedup key, tick at its start, tick after its commit)
    handled = defaultdict(list)  # ids by (queue, lane)
    running, overlaps = set(), []
    done = threading.Event()

    def handle(message, context):
        lane = message.queue, "" if message.queue == "ordered" else message.group
        if lane in running:
            overlaps.append(lane)
        running.add(lane)
        handled[lane].append(tuple(message.body))
        time.sleep(0.002)
        running.discard(lane)

    def transact(rng, name, connection, shares_keys):
        sends = []
        for n in range(rng.randint(1, 6) if connection else 1):
            destination = rng.choice(list(routes))
            key = f"shared {rng.randrange(12)}" if shares_keys else f"{name} {n}"
            began = next(ticks)
            options = {"group": str(rng.randrange(5)), "dedup_key": key, "connection": connection}
            shop.send(destination, [name, n], **options)
            sends.append((n, destination, key, began))
            time.sleep(rng.random() / 200)
        if connection and rng.random() < 0.15:
            connection.rollback()
            return
        if connection:
            connection.commit()
        ended = next(ticks)
        for n, destination, key, began in sends:
            committed[name, n] = destination, key, began, ended

    def produce(seed):
        rng = random.Random(seed)
        with psycopg.connect(store) as app:
            for number in range(60):
                shares_keys = seed < 2 and number % 4 == 0
                try:
                    transact(rng, f"{seed}.{number}", app if seed < 6 else None, shares_keys)
                except StoreError as error:
                    app.rollback()
                    if not (shares_keys and "deadlock" in str(error)):
                        raise

    def declare(queues):
        for number in itertools.count():
            shop.alter_queue(queues[number % len(queues)], max_deliveries=5 + number)
            shop.subscribe("news", "copies", selector=f"JMSPriority <> {100 + number}")
            if done.wait(0.1):
                return

    for queue in ("in", "bounded", "ordered", "copies"):
        shop.listen(queue, handle, concurrency=2)
        worker.listen(queue, handle, concurrency=2)
    peer.listen("remote", handle, concurrency=2)
    shop.connect("peer", peer)
    for qm in (shop, worker, peer):
        qm.start()
    with ThreadPoolExecutor(10) as threads:
        declarers = threads.map(declare, [["in", "out", "far"], ["bounded", "ordered", "copies"]])
        try:
            list(threads.map(produce, range(8)))
        finally:
            done.set()
        list(declarers)
    eventually(lambda: not any(map(shop.depth, shop.queues())) and not peer.depth("remote"), 60)

    arrived = Counter((queue, *committed[id][:2]) for (queue, _), ids in handled.items() for id in ids)
    expected = {(queue, name, key) for name, key, _, _ in committed.values() for queue in routes[name]}
    assert (arrived, overlaps) == (Counter(expected), [])
    for ids in handled.values():
        for earlier, later in itertools.combinations(ids, 2):
            assert committed[earlier][2] < committed[later][3]  # it began before the later one had committed
            assert earlier[0] != later[0] or earlier[1] < later[1]


def test_a_purge_neither_waits_for_an_expired_key_that_it_took_nor_frees_it(open_shop, app, impatient):
    clock = VirtualClock()
    shop = open_shop(clock=clock)
    shop.create_queue("in", dedup_window=10)
    shop.send("in", "old", dedup_key="k")
    clock.advance(11)
    new = shop.send("in", "new", dedup_key="k", connection=app)
    assert shop.purge("in") == 1
    app.commit()
    assert shop.send("in", "repeat", dedup_key="k") == new


def test_a_queue_that_became_ordered_does_not_wait_for_a_later_transaction(shop, app):
    shop.send("in", "held")
    shop.send("in", "next")
    with shop.session() as session:
        session.receive("in", timeout=0)
        shop.alter_queue("in", ordered=True)
        shop.send("in", "open", connection=app)
        session.commit()
    assert drain(shop, "in") == ["next"]
    app.commit()
    assert drain(shop, "in") == ["open"]


def test_a_busy_listener_takes_an_urgent_message_of_a_group_next(shop, app):
    handled = []

    def handle(message, context):
        handled.append(message.body)
        if message.body == 1:
            shop.send("in", "urgent", priority=9, group="g", connection=app)
            app.commit()

    for number in range(5):
        shop.send("in", number)
    shop.listen("in", handle)
    shop.start()
    eventually(lambda: len(handled) == 6)
    assert handled == [0, 1, "urgent", 2, 3, 4]
