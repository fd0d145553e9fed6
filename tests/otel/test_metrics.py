import contextlib
import gc
import sqlite3
import threading

import pytest
from internals import set_limit, watch_for_collection
from opentelemetry.semconv._incubating.metrics import messaging_metrics
from support import eventually

from wsr_mq import (
    InvalidDestinationError,
    QueueFullError,
    QueueManager,
    Rate,
    TransactionRolledBackError,
    run_until_idle,
)

DEPTH, AGE = "wsr_mq.queue.depth", "wsr_mq.queue.oldest_age"
SENT = messaging_metrics.MESSAGING_CLIENT_SENT_MESSAGES


def test_gauges_give_each_queues_depth_and_oldest_age(open_manager, any_store, sdk, clock):
    qm = open_manager("main", any_store, clock=clock)
    sdk.instrument(qm)
    qm.create_queue("in")
    qm.create_transfer_queue("away", manager="hub", queue="requests", capacity=5)
    qm.send("in", 1, delay=3600)
    clock.advance(30)
    qm.send("in", 2)
    qm.send("away", 3)
    clock.advance(12)
    assert sdk.values(DEPTH, "wsr_mq.queue.kind") == {
        "main/in/local": 2,
        "main/away/transfer": 1,
        "main/DMQ/dead": 0,
    }
    assert sdk.values(AGE) == {"main/in": 42, "main/away": 12, "main/DMQ": 0}
    qm.delete_queue("in", force=True)
    assert sdk.values(DEPTH) == {"main/away": 1, "main/DMQ": 0}


def test_managers_share_a_provider_and_closing_one_ends_only_its_gauges(open_manager, sdk, new_sdk):
    first, second, elsewhere = map(open_manager, ["first", "second", "elsewhere"])
    sdk.instrument(first, second)
    new_sdk().instrument(elsewhere)
    assert sdk.values(DEPTH) == {"first/DMQ": 0, "second/DMQ": 0}
    first.close()
    assert sdk.values(DEPTH) == sdk.values(AGE) == {"second/DMQ": 0}


def test_a_provider_does_not_keep_a_manager_alive(sdk):
    with QueueManager("main", ":memory:") as qm:
        sdk.instrument(qm)
    inside = watch_for_collection(qm)
    del qm
    gc.collect()
    assert inside() is None


def test_a_store_that_fails_leaves_the_other_gauges(open_manager, new_file, main, sdk, caplog):
    sdk.instrument(open_manager("broken", path := new_file()))
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.execute("ALTER TABLE wsr_mq_messages RENAME TO aside")
        assert set(sdk.values(DEPTH)) == {"main/in", "main/out", "main/DMQ"}
        connection.execute("ALTER TABLE aside RENAME TO wsr_mq_messages")
    assert "broken/DMQ" in sdk.values(DEPTH)
    assert not caplog.records


def test_a_store_that_hangs_holds_up_neither_the_collection_nor_more_threads(main, sdk, monkeypatch):
    set_limit(monkeypatch, "gauge's patience", 0.02)
    inside, release = threading.Event(), threading.Event()
    main.send("in", "x")
    with main.session() as session:  # in memory, a commit keeps readers out
        session.enlist(lambda connection: (inside.set(), release.wait()))
        committer = threading.Thread(target=session.commit)
        committer.start()
        inside.wait()
        try:
            for _ in range(3):
                assert sdk.values(DEPTH) == {}
                assert sdk.values(SENT) == {"main/in": 1}
            assert sum(thread.name == "wsr_mq gauge" for thread in threading.enumerate()) == 1
        finally:
            release.set()
            committer.join()
    eventually(lambda: sdk.values(DEPTH).get("main/in") == 1)


def test_failures_and_deaths_are_counted_by_cause(main, sdk):
    main.create_queue("lossy", on_expiry="discard")
    main.listen("in", lambda message, context: context.reject("no") if message.body else 1 / 0)
    main.send("in", 0)
    main.send("in", 1)
    main.send("out", "x", ttl=1)
    main.send("lossy", "x", ttl=1)
    run_until_idle(main, advance=True)
    assert sdk.values("wsr_mq.delivery.failures", "error.type") == {
        "main/in/ZeroDivisionError": 3,
        "main/in/Rejected": 1,
    }
    assert sdk.values("wsr_mq.deaths", "wsr_mq.reason", "wsr_mq.outcome") == {
        "main/in/max_deliveries/dead": 1,
        "main/in/rejected/dead": 1,
        "main/out/expired/dead": 1,
        "main/lossy/expired/discarded": 1,
    }


def test_failed_transfers_are_counted_on_the_sender(system, sdk):
    sdk.instrument(*system.managers)
    system.billing.pause("invoices")
    system.call("billing")
    assert sdk.values("wsr_mq.transfer.failures", "error.type") == {"hub/to_billing/QueuePausedError": 3}
    assert sdk.values("wsr_mq.deaths") == {"hub/to_billing": 1}
    assert sdk.values("wsr_mq.delivery.failures") == {}


def test_a_kept_message_dies_once_when_it_moves(main, sdk):
    main.create_queue("out", dead_queue="later")
    main.send("out", "x", ttl=1)
    run_until_idle(main, advance=True)
    assert sdk.values("wsr_mq.deaths") == {}
    main.create_dead_queue("later")
    run_until_idle(main)
    assert sdk.values("wsr_mq.deaths") == {"main/out": 1}


def test_what_does_not_commit_is_not_counted(main, sdk):
    main.send("in", "x")
    with pytest.raises(TransactionRolledBackError), main.session() as session:
        session.reject(session.receive("in"), "no")
        session.send("out", "x")
        session.enlist(lambda connection: 1 / 0)
    assert sdk.values("wsr_mq.deaths") == {}
    assert sdk.values("wsr_mq.delivery.failures", "error.type") == {"main/in/ZeroDivisionError": 1}
    assert sdk.values(SENT) == {"main/in": 1}


def test_a_write_that_is_run_again_is_counted_once(open_manager, new_schema, sdk):
    import psycopg

    qm = open_manager("main", url := new_schema())
    qm.create_queue("in")
    qm.send("in", "x")
    sdk.instrument(qm)
    session = qm.session()
    session.reject(session.receive("in"), "no")
    session.send("in", "y")
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(
            """CREATE SEQUENCE tries;
            CREATE FUNCTION clash() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                IF nextval('tries') = 1 THEN RAISE deadlock_detected; END IF; RETURN new; END $$;
            CREATE TRIGGER clash BEFORE INSERT ON wsr_mq_messages FOR EACH ROW EXECUTE FUNCTION clash()"""
        )
        session.commit()
        assert connection.execute("SELECT last_value FROM tries").fetchone() == (2,)
    for name in ["wsr_mq.deaths", "wsr_mq.delivery.failures", SENT]:
        assert sdk.values(name) == {"main/in": 1}


def test_sent_counts_refusals_apart_and_no_duplicates(main, sdk):
    main.create_queue("small", capacity=1)
    for _ in range(2):
        main.send("small", 1, dedup_key="k")
    with pytest.raises(QueueFullError):
        main.send("small", 2)
    with main.session() as session:
        session.send("in", "dropped")
        session.rollback()
        session.send("in", 1)
        session.send("in", 2)
    assert sdk.values(SENT, "error.type") == {"main/small": 1, "main/small/QueueFullError": 1, "main/in": 2}


def test_each_delivery_is_counted_and_timed_in_seconds(main, sdk):
    main.listen("in", lambda message, context: context.send("out", 1 / (message.delivery_count - 1)))
    main.send("in", "x")
    run_until_idle(main, advance=True)
    main.receive("out")
    assert sdk.values(messaging_metrics.MESSAGING_CLIENT_CONSUMED_MESSAGES, "messaging.operation.name") == {
        "main/in/process": 2,
        "main/out/receive": 1,
    }
    points = sdk.points(messaging_metrics.MESSAGING_PROCESS_DURATION)
    assert {p.attributes.get("error.type"): p.count for p in points} == {"ZeroDivisionError": 1, None: 1}
    assert all(p.sum > 0 and p.explicit_bounds[0] == 0.005 for p in points)


def test_gauges_tell_ready_messages_from_held_and_delayed_ones(main, sdk, clock):
    main.send("in", "delayed", delay=3600)
    main.send("in", "held")
    clock.advance(30)
    for body in range(2):
        main.send("in", body)
    clock.advance(12)
    with main.session() as session:
        session.receive("in")
        for name, value in {"depth": 4, "ready": 2, "in_flight": 1, "oldest_ready_age": 12}.items():
            assert sdk.values(f"wsr_mq.queue.{name}") == {"main/in": value, "main/out": 0, "main/DMQ": 0}


def test_a_collection_reads_each_queue_once(main, sdk, monkeypatch):
    asked, stats = [], QueueManager.stats
    monkeypatch.setattr(QueueManager, "stats", lambda qm, queue: asked.append(queue) or stats(qm, queue))
    sdk.reader.get_metrics_data()
    assert sorted(asked) == ["DMQ", "in", "out"]


@pytest.mark.parametrize(
    ("name", "grown"),
    [
        (SENT, 3),
        (messaging_metrics.MESSAGING_CLIENT_CONSUMED_MESSAGES, 3),
        ("wsr_mq.deaths", 2),
        ("wsr_mq.failures", 2),
        ("wsr_mq.delivery.failures", 1),  # the type of the handler's own error cannot be known ahead
    ],
)
def test_a_series_is_collected_at_zero_before_it_grows(main, sdk, name, grown):
    def sample():
        return {frozenset(point.attributes.items()): point.value for point in sdk.points(name)}

    sample()
    main.create_queue("late", max_deliveries=1)
    before = sample()
    main.listen("late", lambda message, context: context.reject("no") if message.body else 1 / 0)
    for body in (2, 1, 0):
        main.send("late", body)
    main.receive("late")
    run_until_idle(main)
    after = sample()
    assert set(before.values()) == {0}
    assert sum(after[series] for series in before) == grown


def test_sends_and_receives_are_timed(main, sdk):
    main.send("out", 1)
    with main.session() as session:
        session.send("out", 2)
    main.receive("out")
    points = sdk.points("messaging.client.operation.duration")
    assert {p.attributes["messaging.operation.name"]: p.count for p in points} == {"send": 2, "receive": 1}
    assert all(0 < p.sum < 20 and p.attributes["messaging.destination.name"] == "out" for p in points)


def test_unknown_destinations_share_one_series(main, sdk):
    for number in range(20):
        with pytest.raises(InvalidDestinationError):
            main.send(f"reply-{number}", 1)
        with pytest.raises(InvalidDestinationError), main.session() as session:
            session.send(f"other-{number}", 1)
    assert sdk.values("messaging.client.sent.messages", "error.type") == {"main/InvalidDestinationError": 40}
    [point] = sdk.points("messaging.client.operation.duration")
    assert point.count == 40 and "messaging.destination.name" not in point.attributes


def test_gauges_give_the_limits_of_the_queues_that_have_them(main, sdk):
    main.alter_queue("in", rate=Rate(30, per=60), max_in_flight=3)
    for body in range(2):
        main.send("in", body)
    assert sdk.values("wsr_mq.queue.rate") == {"main/in": 0.5}
    assert sdk.values("wsr_mq.queue.max_in_flight") == {"main/in": 3}
    assert sdk.values("wsr_mq.queue.limited")["main/in"] == 0
    main.receive("in", timeout=0)
    assert sdk.values("wsr_mq.queue.limited") == {"main/in": 1, "main/out": 0, "main/DMQ": 0}
