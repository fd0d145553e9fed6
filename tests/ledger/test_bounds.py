"""Work and history that must not grow with a backlog."""

import random

import internals
import pytest
from support import bodies, drain, logged

from wsr_mq import ConfigurationError, MessageFormatError, run_until_idle
from wsr_mq.hcsc import Hcsc, QueueAdapter, Requester


def send_all(qm, queue, count, **options):
    with qm.session() as session:
        return [session.send(queue, n, **options) for n in range(count)]


def consume_all(qm, queue):
    with qm.session() as session:
        session.receive_many(queue, 10_000, timeout=0)


def with_history(qm, ids):
    return [id for id in ids if qm.events(id)]


def test_the_oldest_history_goes_first_and_a_live_message_keeps_its_own(open_manager, store, clock, logs):
    open_manager("main", store, history_events=20).close()
    qm = open_manager("main", store, clock=clock)
    qm.create_queue("q")
    qm.create_queue("waiting")
    ids = send_all(qm, "q", 40)
    consume_all(qm, "q")
    live = send_all(qm, "waiting", 30)
    run_until_idle(qm)
    assert with_history(qm, live + ids) == live + ids[-10:]
    assert [line["history_events"] for line in logged(logs, "history.trimmed")] == [20]


def test_each_event_of_a_message_counts_toward_the_bound(open_manager, store, clock):
    qm = open_manager("main", store, clock=clock, history_events=7)
    qm.create_queue("q")
    ids = []
    for _ in range(4):
        ids.append(qm.send("q", "a"))
        with qm.session() as session:
            session.receive("q", timeout=0)
            session.rollback()
        drain(qm, "q")
        clock.advance(1)
    run_until_idle(qm)
    assert [len(qm.events(id)) for id in ids] == [0, 0, 3, 3]


def test_a_live_instance_keeps_its_history_past_the_bound(open_manager, store, clock):
    qm = open_manager("main", store, clock=clock, history_events=0)
    for queue in ("requests", "work"):
        qm.create_queue(queue)
    hub = Hcsc(qm, "requests")
    hub.add_service("worker", QueueAdapter("work"))

    @hub.process("order", persistent=True)
    def order(request, process):
        process.invoke("worker", "a")
        process.sleep(60)

    Requester(qm, "requests").send("order", "a")
    run_until_idle(qm)
    message = qm.receive("work", timeout=0)
    run_until_idle(qm)
    assert [event.kind for event in qm.events(message.id)] == ["message.sent", "message.consumed"]
    run_until_idle(qm, advance=True)
    assert qm.events(message.id) == []


def test_the_bound_can_be_lifted_and_set_again(open_manager, store, clock):
    open_manager("main", store, history_events=2)
    qm = open_manager("main", store, clock=clock, history_events=None)
    qm.create_queue("q")
    ids = send_all(qm, "q", 5)
    consume_all(qm, "q")
    run_until_idle(qm)
    assert with_history(qm, ids) == ids
    open_manager("main", store, history_events=0)
    run_until_idle(qm)
    assert with_history(qm, ids) == []


def test_a_clock_that_steps_back_does_not_cost_the_newest_history(open_manager, store, clock):
    qm = open_manager("main", store, clock=clock, history_events=4)
    qm.create_queue("q")
    for _ in range(2):
        ids = send_all(qm, "q", 5)
        consume_all(qm, "q")
        run_until_idle(qm)
        assert with_history(qm, ids) == ids[-2:]
        clock.advance(-3600)


@pytest.mark.parametrize("destination", ["q", "topic"])
def test_a_process_with_no_background_work_keeps_to_the_bound(open_manager, store, clock, destination):
    qm = open_manager("main", store, clock=clock, history_events=100)
    qm.create_queue("q")
    qm.create_topic("topic")
    ids = send_all(qm, destination, 600)
    if destination == "q":
        consume_all(qm, "q")
    assert 90 <= sum(len(qm.events(id)) for id in ids[-150:]) <= 100
    assert with_history(qm, ids[:-150:50]) == []


@pytest.mark.parametrize("count", [-1, 1.5, "10", True])
def test_a_bound_that_is_no_count_is_refused(open_manager, count):
    with pytest.raises(ConfigurationError, match="history_events"):
        open_manager("main", ":memory:", history_events=count)


def test_a_small_redrive_reads_little_and_keeps_the_order_of_sending(qm, clock, monkeypatch):
    qm.create_queue("q")
    with qm.session() as session:
        for n in range(300):
            session.send("q", n, ttl=1, priority=n % 3)
    clock.advance(2)
    run_until_idle(qm)
    read = internals.record_rows_read(monkeypatch)
    assert qm.redrive(limit=1) == 1
    assert sum(read) < 15
    assert qm.redrive(limit=99) == 99
    assert sorted(bodies(qm, "q")) == list(range(100))
    assert qm.redrive() == 200


def test_a_redrive_with_a_limit_looks_past_messages_that_cannot_go(qm, fill, reject):
    for queue, letters in [("gone", "abcde"), ("q", "xy")]:
        for _ in fill(queue, letters):
            reject(queue)
    qm.delete_queue("gone")
    assert (qm.redrive(limit=1), bodies(qm, "q")) == (1, ["x"])


def test_room_that_appears_during_a_redrive_lets_no_message_overtake(qm, fill, reject):
    for _ in fill("q", "abc", capacity=3):
        reject("q")
    fill("q", "xyz", capacity=3)
    for _ in internals.redrive_in_steps(qm, limit=1):
        drain(qm, "q")
    assert bodies(qm, "DMQ") == ["a", "b", "c"]
    assert (qm.redrive(), drain(qm, "q")) == (3, ["a", "b", "c"])


def test_a_receive_does_not_ready_a_whole_backlog_of_delays(qm, clock, monkeypatch):
    internals.set_limit(monkeypatch, "rows in a sweep", 5)
    qm.create_queue("q")
    with qm.session() as session:
        for n in range(200):
            session.send("q", n, delay=200 - n)
    clock.advance(200)
    read = internals.record_rows_read(monkeypatch)
    assert qm.receive("q", timeout=0).body == 0
    assert sum(read) < 60


@pytest.mark.parametrize(("seed", "look_ahead"), [(1, 8), (2, 1000)])
def test_a_backlog_of_delays_and_expiries_goes_out_in_order(qm, clock, monkeypatch, seed, look_ahead):
    internals.set_limit(monkeypatch, "rows in a sweep", 2)
    internals.set_limit(monkeypatch, "claim's look ahead", look_ahead)
    chance = random.Random(seed)
    qm.create_queue("q")
    deliverable = []
    with qm.session() as session:
        for n in range(120):
            priority, delay = chance.choice([3, 4, 5]), chance.choice([0, 1, 2, 3, 900])
            ttl = chance.choice([None, None, 5, 1000])
            session.send("q", n, priority=priority, delay=delay, ttl=ttl)
            if delay != 900 and ttl != 5:
                deliverable.append((-priority, n))
    clock.advance(10)
    with qm.session() as session:
        received = [message.body for message in session.receive_many("q", 3, timeout=0)]
    assert received + drain(qm, "q") == [n for _, n in sorted(deliverable)]


def test_a_forced_deletion_takes_held_messages_in_steps(qm, monkeypatch, logs):
    internals.set_limit(monkeypatch, "rows in an operator's write", 2)
    qm.create_queue("q")
    ids = send_all(qm, "q", 5)
    holder = qm.session()
    holder.receive_many("q", 5, timeout=0)
    qm.delete_queue("q", force=True)
    assert [line["count"] for line in logged(logs, "queue.purged")] == [2, 2, 1]
    assert ({qm.events(id)[-1].kind for id in ids}, qm.queues()) == ({"message.purged"}, ["DMQ"])


def test_an_interrupted_deletion_leaves_no_key_to_swallow_a_send(qm, monkeypatch):
    internals.set_limit(monkeypatch, "keys dropped in a write", 2)
    qm.create_queue("q")
    for key in "abcde":
        qm.send("q", "old", dedup_key=key)
    drain(qm, "q")

    def interrupt_once_it_is_gone():
        if "q" not in qm.queues():
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        internals.before_each_write(patch, qm, interrupt_once_it_is_gone)
        qm.delete_queue("q")
    qm.create_queue("q")
    for key in "abcde":
        qm.send("q", key, dedup_key=key)
    assert drain(qm, "q") == list("abcde")


@pytest.mark.parametrize("excess", [{"one": 1, "two": 2}, {"n" * 201: 1}])
def test_annotations_past_the_limits_are_refused_whole(qm, fill, excess):
    [id] = fill("q", "a")
    facts = {f"fact{n}": n for n in range(255)}

    def handler(message, context):
        context.annotate(**facts)
        with pytest.raises(MessageFormatError) as caught:
            context.annotate(**excess)
        context.annotate(fact0=0, code=caught.value.error_code)

    qm.listen("q", handler)
    run_until_idle(qm, raise_errors=True)
    assert qm.events(id)[-1].facts == {**facts, "code": "too_large"}
