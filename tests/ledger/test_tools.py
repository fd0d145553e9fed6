"""What an operator corrects with: options, a mended redrive, a purge; and sends for a given instant."""

import contextlib
import multiprocessing
import os
import shutil
import sqlite3
from datetime import datetime, timedelta, timezone
from pathlib import Path

import pytest
from applications import connect
from support import bodies, drain, eventually, logged

from wsr_mq import (
    Backoff,
    ConfigurationError,
    IllegalStateError,
    InvalidDestinationError,
    MessageFormatError,
    QueueFullError,
    QueueManager,
    run_until_idle,
)
from wsr_mq.hcsc import CallAdapter

DATA = Path(__file__).parent.parent / "data"
LARGE = "x" * (2**20 + 1)  # stored apart, in two pieces


class Silent:
    def accept(self, batch):
        raise ConnectionError("no answer")


@pytest.fixture
def doubtful(qm):
    """The id of a dead message with the key "k", which the peer may have."""
    qm.create_transfer_queue("out", manager="peer", queue="in", max_deliveries=1)
    qm.connect("peer", Silent())
    id = qm.send("out", "first", dedup_key="k")
    run_until_idle(qm)
    assert [message.dead.in_doubt for message in qm.browse("DMQ")] == [True]
    return id


@pytest.mark.parametrize(
    "given",
    [
        {},
        {"max_deliveries": None, "dead_queue": None, "dedup_window": 0},
        {"capacity": 3, "ttl": 1.5, "ordered": True, "on_expiry": "discard", "dead_fallback": "discard"},
        {"backoff": Backoff(initial=2, maximum=9)},
    ],
)
def test_options_are_what_a_declaration_takes(qm, logs, given):
    qm.create_queue("q", **given)
    options = qm.options("q")
    assert options.items() >= given.items()
    qm.create_queue("q", **options)
    qm.create_queue("copy", **options)
    assert (qm.options("copy"), logged(logs, "queue.changed")) == (options, [])


def test_options_show_the_defaults_of_each_kind_of_queue(qm):
    qm.create_queue("q")
    qm.create_transfer_queue("out", manager="peer", queue="in")
    assert [qm.options(name)["max_deliveries"] for name in ("q", "out")] == [10, None]
    assert qm.options("DMQ") == {"capacity": None}


def test_altering_changes_only_the_named_options_until_a_reset(qm, open_manager, store, clock):
    qm.create_queue("q", max_deliveries=3, capacity=1)
    declared = qm.options("q")
    qm.send("q", "a")
    qm.pause("q", "receive")
    open_manager("main", store, clock=clock).alter_queue("q", capacity=2, ttl=timedelta(minutes=1))
    qm.send("q", "b")
    assert qm.options("q") == {**declared, "capacity": 2, "ttl": 60}
    assert (bodies(qm, "q"), drain(qm, "q")) == (["a", "b"], [])
    qm.reset_queue("q")
    assert qm.options("q") == declared


def test_altering_the_order_covers_the_messages_that_wait(qm, fill):
    fill("q", "abc")
    for ordered, expected in [(True, 1), (False, 3)]:
        qm.alter_queue("q", ordered=ordered)
        with qm.session() as session:
            assert len(session.receive_many("q", 3, timeout=0)) == expected
            session.rollback()


def test_an_altered_transfer_queue_keeps_its_destination(system):
    system.shop.alter_queue("to_hub", capacity=7)
    system.call("billing")
    assert system.whereabouts() == {"billing/invoices": 1}


@pytest.mark.parametrize(
    ("queue", "options"),
    [
        ("q", {"capacity": 1, "ttl": -1}),
        ("q", {"colour": 1}),
        ("q", {"dead_queue": "q"}),
        ("DMQ", {"ttl": 1}),
    ],
)
def test_a_bad_alteration_changes_nothing(qm, queue, options):
    qm.create_queue("q")
    before = qm.options(queue)
    with pytest.raises(ConfigurationError):
        qm.alter_queue(queue, **options)
    assert qm.options(queue) == before


def test_a_missing_queue_has_no_options_and_altering_does_not_create_it(qm):
    with pytest.raises(InvalidDestinationError):
        qm.alter_queue("q", capacity=1)
    with pytest.raises(InvalidDestinationError):
        qm.options("q")


@pytest.mark.parametrize("old", ["wrong", LARGE], ids=["small", "large"])
@pytest.mark.parametrize(
    "new", [None, b"", {"total": 5}, LARGE + "y"], ids=["null", "empty", "json", "large"]
)
def test_a_mended_message_keeps_its_id_and_headers(qm, reject, old, new):
    qm.create_queue("q")
    id = qm.send("q", old, properties={"city": "東京"}, correlation_id="c", priority=7)
    reject("q")
    assert qm.redrive(body=new) == 1
    reject("q")
    assert qm.redrive() == 1  # the new body is the message's own from now on
    m = qm.receive("q", timeout=0)
    assert (m.id, m.properties, m.correlation_id, m.priority) == (id, {"city": "東京"}, "c", 7)
    assert m.body == new
    assert [e.facts.get("mended") for e in qm.events(id) if e.kind == "message.redriven"] == [True, None]


def test_a_new_body_is_for_exactly_one_message(qm, fill, reject):
    ids = fill("q", "ab")
    reject("q"), reject("q")
    for filters in [{}, {"limit": 1}, {"ids": ids}, {"ids": []}, {"source": "other"}, {"dry_run": True}]:
        with pytest.raises(ConfigurationError, match="exactly one"):
            qm.redrive(body="new", **filters)
    assert qm.redrive(body="new", ids=ids[1:]) == 1
    assert (bodies(qm, "q"), bodies(qm, "DMQ")) == (["new"], ["a"])


def test_a_message_that_stays_dead_keeps_its_body(qm, fill, reject):
    fill("q", ["old"], capacity=1)
    reject("q")
    assert qm.redrive(body="new", dry_run=True) == 1
    with pytest.raises(MessageFormatError):
        qm.redrive(body={1, 2})
    qm.send("q", "in the way")
    assert qm.redrive(body="new") == 0
    assert bodies(qm, "DMQ") == ["old"]


def test_a_message_in_doubt_cannot_be_mended(qm, doubtful):
    with pytest.raises(IllegalStateError, match="redrive it as it is"):
        qm.redrive(body="second", ids=[doubtful])
    assert bodies(qm, "DMQ") == ["first"]


@pytest.mark.parametrize("persistent", [False, True])
def test_only_a_new_body_gives_a_request_new_idempotency_keys(system, persistent):
    keys = []

    def gateway(request):
        keys.append(request.idempotency_key)
        raise RuntimeError("no such currency")

    system.hcsc.add_service("gateway", CallAdapter(gateway))
    system.hcsc.process("pay", persistent=persistent)(lambda r, process: process.invoke("gateway", r.body))
    system.call("pay")
    distinct = []
    for options in [{}, {"body": "EUR"}, {}, {"body": "CHF"}]:
        assert system.hub.redrive(**options) == 1
        system.run()
        distinct.append(len(set(keys)))
    assert distinct == [1, 2, 2, 3]


def _die_holding(store):
    session = QueueManager("main", store, lease=1).session()
    os._exit(0 if session.receive("q", timeout=0) else 1)


@pytest.mark.slow
@pytest.mark.posix("fork")
def test_a_purge_takes_a_dead_consumers_message_and_spares_a_live_ones(open_manager, store):
    qm = open_manager("main", store)
    qm.create_queue("q")
    qm.send("q", "live")
    qm.send("q", "orphan", dedup_key="k")
    with qm.session() as session:
        session.receive("q", timeout=0)
        worker = multiprocessing.get_context("fork").Process(target=_die_holding, args=[store])
        worker.start()
        worker.join()
        assert (worker.exitcode, qm.stats("q").in_flight) == (0, 2)
        assert eventually(lambda: qm.purge("q")) == 1
        qm.send("q", "again", dedup_key="k")
        assert bodies(qm, "q") == ["live", "again"]


@pytest.mark.parametrize("way", ["waiting", "dead", "redriven", "mended", "parked"])
def test_a_purge_frees_the_keys_of_what_it_deletes_and_no_others(qm, reject, way):
    qm.create_queue("q", dead_queue=None if way == "parked" else "DMQ")
    wrong, other = qm.send("q", "wrong", dedup_key="k"), qm.send("q", "other", dedup_key="other")
    if way != "waiting":
        reject("q")
    if way in ("redriven", "mended"):
        qm.redrive(**({"body": "still wrong"} if way == "mended" else {}))
    assert qm.purge("DMQ" if way == "dead" else "q", ids=[wrong]) == 1
    assert qm.send("q", "right", dedup_key="k") != wrong
    assert qm.send("q", "repeat", dedup_key="other") == other
    assert bodies(qm, "q") == ["other", "right"]


def test_a_purge_leaves_a_key_that_a_later_message_has_taken(qm, clock):
    qm.create_queue("q", dedup_window=10)
    first = qm.send("q", "first", dedup_key="k")
    clock.advance(11)
    second = qm.send("q", "second", dedup_key="k")
    assert qm.purge("q", ids=[first]) == 1
    assert qm.send("q", "third", dedup_key="k") == second != first


@pytest.mark.parametrize("queue", ["DMQ", "out"])
def test_a_purge_keeps_the_key_of_a_message_in_doubt(qm, doubtful, queue):
    if queue == "out":
        qm.redrive()
    assert qm.purge(queue) == 1
    assert (qm.send("out", "second", dedup_key="k"), qm.depth("out")) == (doubtful, 0)


@pytest.fixture(params=["sqlite", "postgres"])
def open_format_1(request, tmp_path, clock):
    """Opens the stored sample of format 1, in which the key "once" of "ready" now stands for `body`."""

    def open_format_1(body):
        if request.param == "sqlite":
            store = shutil.copy(DATA / "format_1.db", tmp_path)
            db = sqlite3.connect(store)
        else:
            request.getfixturevalue("new_schema")
            store = request.getfixturevalue("schemas").take(fresh=True)
            db = connect("psycopg", store)
            db.execute((DATA / "format_1.sql").read_text())
        with contextlib.closing(db):
            rows = db.execute("SELECT id, body FROM wsr_mq_messages").fetchall()
            [id] = [id for id, stored in rows if stored == body.encode()]
            db.execute(f"UPDATE wsr_mq_keys SET value = '{id}' WHERE key LIKE '%once'")
            db.commit()
        return QueueManager("shop", store, clock=clock, create=False), id

    return open_format_1


@pytest.mark.parametrize(("queue", "body"), [("ready", "注文"), ("DMQ", "rejected")])
def test_a_purge_frees_a_key_that_format_1_stored(open_format_1, queue, body):
    qm, id = open_format_1(body)
    with qm:
        assert qm.purge("ready", selector="JMSPriority = 9") == 1
        assert qm.send("ready", "repeat", dedup_key="once") == id
        assert qm.purge(queue, ids=[id]) == 1
        qm.send("ready", "corrected", dedup_key="once")
        assert bodies(qm, "ready")[-1] == "corrected"


def test_a_purged_call_that_never_left_can_be_made_again(system):
    first = system.requester.send("billing", "wrong", dedup_key="k")
    assert system.shop.purge("to_hub") == 1
    assert system.requester.send("billing", "right", dedup_key="k") != first
    system.run()
    assert bodies(system.billing, "invoices") == ["right"]


@pytest.mark.parametrize("hours", [0, 9, -5])
def test_a_send_at_an_instant_is_due_then_in_any_time_zone(qm, clock, hours):
    qm.create_queue("q")
    at = (clock.now() + timedelta(seconds=60)).astimezone(timezone(timedelta(hours=hours)))
    qm.send("q", "direct", at=at)
    with qm.session() as session:
        session.send("q", "in a session", at=at)
        clock.advance(59.999)
    assert drain(qm, "q") == []
    clock.advance(0.001)
    assert drain(qm, "q") == ["direct", "in a session"]


def test_a_past_instant_or_a_negative_delay_means_now_and_jumps_no_line(qm, fill):
    fill("q", ["first"])
    past = [{"at": datetime.min.replace(tzinfo=timezone.utc)}, {"delay": -1}, {"delay": timedelta(days=-1)}]
    for n, options in enumerate(past):
        qm.send("q", n, **options)
    assert drain(qm, "q") == ["first", 0, 1, 2]


@pytest.mark.parametrize(
    "options",
    [
        {"at": datetime(2031, 1, 1)},
        {"at": 1_900_000_000},
        {"at": datetime(2031, 1, 1, tzinfo=timezone.utc), "delay": 1},
        {"delay": float("nan")},
    ],
)
def test_an_unclear_time_is_refused(qm, options):
    qm.create_queue("q")
    with pytest.raises(ConfigurationError):
        qm.send("q", "x", **options)
    assert qm.depth("q") == 0


def test_a_send_that_must_expire_before_it_is_due_warns(qm, clock, logs):
    qm.create_queue("q", ttl=60)
    doomed = [
        qm.send("q", "x", delay=60),
        qm.send("q", "x", delay=10, ttl=5),
        qm.send("q", "x", at=clock.now() + timedelta(hours=1)),
    ]
    qm.send("q", "x", delay=59)
    qm.send("q", "x", delay=100, ttl=101)
    with qm.session() as session:
        session.send("q", "never sent", delay=60)
        session.rollback()
    lines = logged(logs, "message.expires_early")
    assert [(line["log_level"], line["message_id"]) for line in lines] == [("warning", id) for id in doomed]


def test_a_full_transfer_queue_advises_bringing_up_its_peer(qm):
    qm.create_transfer_queue("out", manager="billing", queue="in", capacity=1)
    qm.send("out", 1)
    with pytest.raises(QueueFullError, match="bring 'billing' up") as raised:
        qm.send("out", 2)
    assert "receive" not in str(raised.value)
