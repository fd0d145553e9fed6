"""What a declaration does to an alteration, and what a change of options does to a queue in use."""

import sqlite3

import internals
import pytest
from support import drain, eventually, logged

from wsr_mq import InvalidDestinationError, QueueFullError, StoreError, diagnose

DECLARE = {
    "local": lambda qm, **options: qm.create_queue("q", **options),
    "transfer": lambda qm, **options: qm.create_transfer_queue("q", manager="far", queue="in", **options),
    "dead": lambda qm, **options: qm.create_dead_queue("q", **options),
}


@pytest.mark.parametrize("kind", DECLARE)
def test_an_alteration_stands_until_that_option_is_declared_otherwise(qm, logs, kind):
    def capacity_after(**options):
        DECLARE[kind](qm, **options)
        return qm.options("q")["capacity"]

    assert capacity_after(capacity=10) == 10
    qm.alter_queue("q", capacity=5000)
    assert capacity_after(capacity=10) == 5000
    assert capacity_after(capacity=20) == 20
    qm.alter_queue("q", capacity=5000)
    assert capacity_after() is None
    assert [line["options"] for line in logged(logs, "queue.altered")] == [["capacity"]]


def test_a_declaration_of_other_options_leaves_an_alteration_and_a_reset_ends_it(qm):
    qm.create_queue("q", ttl=60)
    qm.alter_queue("q", ttl=None, capacity=5)
    qm.create_queue("q", ttl=60, max_deliveries=3)
    qm.pause("q")
    altered = qm.options("q")
    assert (altered["ttl"], altered["capacity"], altered["max_deliveries"]) == (None, 5, 3)
    qm.reset_queue("q")
    assert qm.options("q") == {**altered, "ttl": 60, "capacity": None}
    assert qm.stats("q").paused


def test_code_that_catches_up_with_an_alteration_is_what_a_reset_returns_to(qm):
    qm.create_queue("q")
    qm.alter_queue("q", capacity=5)
    qm.create_queue("q", capacity=5)
    qm.reset_queue("q")
    assert qm.options("q")["capacity"] == 5


def test_the_first_dead_queue_counts_as_declared(qm):
    qm.alter_queue("DMQ", capacity=5)
    qm.create_dead_queue("DMQ")
    assert qm.options("DMQ") == {"capacity": 5}
    qm.reset_queue("DMQ")
    assert qm.options("DMQ") == {"capacity": None}
    with pytest.raises(InvalidDestinationError):
        qm.reset_queue("missing")


def test_damage_does_not_pass_for_an_alteration(open_manager, tmp_path):
    qm = open_manager("main", tmp_path / "m.db")
    qm.create_queue("q", capacity=10)
    qm.send("q", "kept")
    db = sqlite3.connect(tmp_path / "m.db")
    with db:
        db.execute("UPDATE wsr_mq_destinations SET definition = replace(definition, ': 10,', ': 11,')")
    db.close()
    with pytest.raises(StoreError, match="damaged"):
        qm.options("q")
    qm.create_queue("q", capacity=10)
    assert (qm.options("q")["capacity"], qm.depth("q"), drain(qm, "q")) == (10, 1, ["kept"])


@pytest.mark.parametrize("waiting", [1, 600])
@pytest.mark.parametrize("ending", ["commit", "rollback"])
def test_a_queue_that_becomes_ordered_waits_for_each_held_message(qm, waiting, ending):
    qm.create_queue("q")
    with qm.session() as session:
        first, *_ = [session.send("q", n) for n in range(waiting)]
        session.send("q", "a", priority=9)
        session.send("q", "b", priority=9)
    holders = [qm.session(), qm.session()]
    assert [session.receive("q", timeout=0).body for session in holders] == ["a", "b"]
    qm.alter_queue("q", ordered=True)
    assert "held messages" in diagnose(first, qm).cause
    for session in holders:
        assert qm.receive("q", timeout=0) is None
        getattr(session, ending)()
    with qm.session() as session:
        assert [message.body for message in session.receive_many("q", 5, timeout=0)] == [0]


def test_a_listener_goes_on_once_the_held_message_has_ended(open_manager, store):
    qm = open_manager("main", store)
    qm.create_queue("q")
    seen = []
    qm.listen("q", lambda message, context: seen.append(message.body))
    qm.send("q", "first")
    qm.send("q", "held", priority=9)
    with qm.session() as session:
        session.receive("q", timeout=0)
        qm.alter_queue("q", ordered=True)
        qm.start()
    eventually(lambda: seen == ["first"])


@pytest.mark.parametrize("interrupted", [False, True])
def test_a_long_queue_is_counted_while_it_is_in_use(qm, fill, open_manager, store, monkeypatch, interrupted):
    internals.set_limit(monkeypatch, "rows counted in a write", 3)
    fill("q", "abcdef")
    other = open_manager("main", store)

    def between_writes():
        if other.options("q")["capacity"]:
            other.send("q", "g")
            if interrupted:
                raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        internals.before_each_write(patch, qm, between_writes)
        try:
            qm.alter_queue("q", capacity=7)
        except KeyboardInterrupt:
            assert interrupted
    assert qm.depth("q") == 7
    assert qm.receive("q", timeout=0).body == "a"
    qm.send("q", "h")
    with pytest.raises(QueueFullError):
        qm.send("q", "i")
