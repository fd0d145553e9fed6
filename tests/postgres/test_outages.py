"""Connections that are cut or stall, and a server that crashes."""

import contextlib
import itertools
import threading

import pytest
from cluster import Cluster
from scenarios.tools import sql
from support import bodies, drain, eventually

from wsr_mq import JMSException, StoreError, run_until_idle
from wsr_mq.hcsc import Hcsc, Requester

pytestmark = pytest.mark.slow

CUTS = ["request", "answer"]


@pytest.fixture
def far(open_shop, relay):
    """The same manager as `shop`, behind the relay, with its statements prepared."""
    qm = open_shop(relay.url)
    qm.send("in", "first")
    with qm.session() as session:
        session.receive("in")
    return qm


def test_a_send_is_one_round_trip_and_a_listeners_message_is_two(far, relay):
    def steps(counts):
        return [after - before for before, after in itertools.pairwise(counts)]

    counts = [relay.requests]
    for n in range(90):
        far.send("in", n)
        counts.append(relay.requests)
    assert steps(counts) == [1] * 90
    counts = []
    far.listen("in", lambda message, context: counts.append(relay.requests))
    run_until_idle(far)
    assert steps(counts) == [2] * 89


@pytest.mark.parametrize("cut", CUTS)
def test_a_send_whose_commit_is_cut_happens_once(far, shop, relay, cut):
    relay.plan = [cut]
    id = far.send("in", "order")
    relay.deliver_late()
    assert (relay.plan, [message.id for message in shop.browse("in")]) == ([], [id])


@pytest.mark.parametrize("cut", CUTS)
@pytest.mark.parametrize("enlist", [False, True])
def test_a_cut_at_any_step_of_a_commit_raises_only_if_nothing_was_committed(
    far, shop, relay, invoices, cut, enlist
):
    outcomes = set()
    for step in itertools.count():
        shop.send("in", step)
        session = far.session()
        session.send("out", session.receive("in", timeout=20).body, group="g")
        if enlist:
            session.enlist(lambda db, step=step: db.execute("INSERT INTO invoices VALUES (%s)", [step]))
        relay.plan = [None] * step + [cut]
        try:
            session.commit()
            committed = [step]
        except StoreError:
            committed = []
        unused, relay.plan = relay.plan, []
        outcomes.add(bool(committed))
        assert drain(shop, "out") == committed
        assert [id for id in invoices() if id == step] == committed * enlist
        assert drain(shop, "in") == ([] if committed else [step])
        if unused:
            break
    assert outcomes == ({True, False} if enlist else {True})


def test_a_commit_that_cannot_be_asked_about_has_an_unknown_outcome(far, shop, relay, monkeypatch):
    monkeypatch.setattr("wsr_mq._store.postgres.store.LOCK_WAIT", 0.3)
    relay.plan, relay.refuse_after_cut = ["answer"], True
    with pytest.raises(StoreError) as caught:
        far.send("in", "order")
    assert (caught.value.error_code, bodies(shop, "in")) == ("outcome_unknown", ["order"])
    with pytest.raises(StoreError) as caught:
        far.stats("in")
    assert caught.value.error_code == "store_unreachable"
    relay.refusing = False
    assert drain(far, "in") == ["order"]


def test_work_resumes_after_a_connection_stalls_without_closing(shop, open_shop, relay, monkeypatch):
    """`shop` has made the tables, which may take longer than this limit."""
    monkeypatch.setattr("wsr_mq._store.postgres.pool.STALL", 1)
    far = open_shop(relay.url)
    far.send("in", 1)
    relay.plan = ["stall"]
    far.send("in", 2)
    relay.plan = ["stall"] * 2
    with pytest.raises(StoreError, match="has not answered"):
        far.stats("in")
    assert drain(far, "in") == [1, 2]


def test_a_crash_of_the_server_under_load_loses_and_repeats_nothing(open_shop, logs):
    with contextlib.closing(Cluster("fsync=off")) as cluster:
        qm, sent, stop = open_shop(cluster.url), [], threading.Event()
        sql(cluster.url, "CREATE TABLE invoices (id INTEGER)")

        def produce():
            for n in itertools.takewhile(lambda _: not stop.wait(0.002), itertools.count()):
                with contextlib.suppress(JMSException):
                    qm.send("in", n, group=str(n % 3))
                    sent.append(n)

        @qm.listener("in", concurrency=3)
        def bill(message, context):
            context.send("out", message.body)
            context.enlist(lambda db: db.execute("INSERT INTO invoices VALUES (%s)", [message.body]))

        producer = threading.Thread(target=produce)
        producer.start()
        qm.start()
        try:
            for goal in (40, 80):
                eventually(lambda goal=goal: len(sent) > goal and qm.depth("out") > goal / 2)
                cluster.crash()
                cluster.start()
            so_far = len(sent)
            eventually(lambda: len(sent) > so_far + 20)
        finally:
            stop.set()
            producer.join()
        eventually(lambda: qm.depth("in") == 0)
        moved = bodies(qm, "out")
        assert sorted(moved, key=lambda n: n % 3) == sorted(sent, key=lambda n: n % 3)
        assert [id for (id,) in sql(cluster.url, "SELECT id FROM invoices ORDER BY id")] == sent
        qm.close()


@pytest.mark.parametrize("refusing", [False, True])
def test_an_enlisted_statement_gives_up_on_a_silent_server(
    shop, open_shop, relay, invoices, monkeypatch, refusing
):
    def bill(db):
        relay.plan, relay.refusing = ["stall"], refusing
        db.execute("INSERT INTO invoices VALUES (1)")

    monkeypatch.setattr("wsr_mq._store.postgres.pool.STALL", 1)
    far = open_shop(relay.url)
    session = far.session()
    session.send("in", 1)
    session.enlist(bill)
    with pytest.raises(StoreError, match="has not answered"):
        session.commit()
    relay.refusing = False
    assert (drain(far, "in"), invoices()) == ([], [])


def test_a_slow_enlisted_statement_on_a_live_server_is_not_cut(open_shop, invoices, monkeypatch):
    monkeypatch.setattr("wsr_mq._store.postgres.pool.STALL", 2)
    with open_shop().session() as session:
        session.enlist(lambda db: db.execute("INSERT INTO invoices SELECT 1 FROM pg_sleep(3)"))
    assert invoices() == [1]


@pytest.mark.parametrize("delay", [None, 5, 50], ids=["filed", "delayed and filed", "due during a step"])
def test_a_read_that_is_cut_makes_no_process_miss_a_signal(open_shop, relay, clock, delay):
    qm = open_shop(relay.url, clock=clock)
    qm.create_queue("replies")
    requester = Requester(qm, "in", reply_via="replies", replies="replies")

    @Hcsc(qm, reception="in").process("order", persistent=True)
    def order(request, process):
        process.receive("begin")
        process.step("slow", lambda: clock.advance(60) and None)
        relay.plan = [None] * request.body + ["answer"]
        first = process.receive("go", timeout=0)
        relay.plan = []
        return [first, process.receive("go", timeout=0), process.receive("go", timeout=0)]

    for passed in range(10):
        id = requester.send("order", passed)
        run_until_idle(qm)
        for n in range(3):
            qm.send("in", n, properties={"CSCCorrelationID": id, "CSCSignalName": "go"}, delay=delay)
        clock.advance(10)
        run_until_idle(qm)
        requester.signal(id, "begin")
        run_until_idle(qm, raise_errors=True)
        assert requester.reply(id, timeout=0).body == [0, 1, 2]
