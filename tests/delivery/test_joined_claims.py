"""On SQLite, the commit that brings an idle listener or transfer its message also claims it."""

import contextlib
import itertools
import json
import os
import sqlite3
import sys
import threading
import time

import pytest
from support import bodies, eventually

import wsr_mq
from wsr_mq import QueueFullError, StoreError

PACKAGE = os.path.dirname(wsr_mq.__file__)


@pytest.fixture
def new_store(new_file):
    return new_file


@pytest.fixture
def seen(qm):
    """The (body, count) of each delivery to a started listener."""
    seen = []
    qm.create_queue("in")
    qm.listen("in", lambda message, context: seen.append((message.body, message.delivery_count)))
    qm.start()
    return seen


def idle(qm, queue="in"):
    lines = qm._ledger.waiters.lines
    eventually(lambda: queue in lines and lines[queue].asleep and qm._runtime.dispatcher.idle)
    return qm


def writer(qm):
    return qm._ledger.store._connections.writer.connection


def claimed_by(qm, send):
    """Whether a commit of this thread's claimed a message."""
    statements = []
    writer(qm).set_trace_callback(lambda text: statements.append((threading.current_thread(), text)))
    send()
    writer(qm).set_trace_callback(None)
    return any(
        thread is threading.current_thread() and "deliveries + 1" in text for thread, text in statements
    )


def test_a_send_claims_for_an_idle_listener(qm, seen):
    eventually(lambda: claimed_by(idle(qm), lambda: qm.send("in", "a")))  # the slow poll may wake it first
    eventually(lambda: not qm.depth("in"))
    assert set(seen) == {("a", 1)}


def test_a_send_claims_for_an_idle_transfer(qm, open_manager, connect):
    far = open_manager("far")
    far.create_queue("in")
    qm.create_transfer_queue("out", manager="far", queue="in")
    connect(qm, far)
    qm.start()
    ids = []
    eventually(lambda: claimed_by(idle(qm, "out"), lambda: ids.append(qm.send("out", "a"))))
    eventually(lambda: not qm.depth("out"))
    assert [message.id for message in far.browse("in")] == ids


@pytest.mark.parametrize(
    ("body", "options"),
    [("a", {"persistent": False}), ("a", {"ttl": 5})],
    ids=["unsynced", "expiring"],
)
def test_some_sends_leave_the_claim_to_the_listener(qm, seen, body, options):
    assert not claimed_by(idle(qm), lambda: qm.send("in", body, **options))
    assert eventually(lambda: seen) == [(body, 1)]


def test_a_sender_that_exits_at_once_cannot_have_spent_the_last_delivery(qm, seen):
    qm.alter_queue("in", max_deliveries=1)
    assert not claimed_by(idle(qm), lambda: qm.send("in", "a"))
    assert eventually(lambda: seen) == [("a", 1)]


def test_a_message_that_the_sender_cannot_decode_is_left_to_the_listener(qm, seen, monkeypatch):
    def loads(text, loads=json.loads):
        if text == "[[1]]" and threading.current_thread() is threading.main_thread():
            raise RecursionError
        return loads(text)

    monkeypatch.setattr(json, "loads", loads)
    idle(qm).send("in", [[1]])
    assert eventually(lambda: seen or qm.depth("DMQ")) == [([[1]], 1)]


@pytest.mark.parametrize(
    "halt", [lambda qm: qm.stop(0), lambda qm: qm.pause("in", "receive")], ids=["stop", "pause"]
)
def test_nothing_is_claimed_after_a_stop_or_a_pause(qm, seen, halt):
    halt(idle(qm))
    qm.send("in", "a")
    qm.stop()
    assert (seen, qm.stats("in").ready) == ([], 1)


def test_a_stop_straight_after_the_send_strands_no_claim(qm, seen):
    for number in range(20):
        qm.start()
        idle(qm).send("in", number)
        qm.stop()
        assert not qm.stats("in").in_flight
    wsr_mq.run_until_idle(qm)
    assert seen == [(number, 1) for number in range(20)]


def test_a_transfer_that_backs_off_is_given_nothing(qm):
    class Down:
        calls = 0

        def accept(self, batch):
            self.calls += 1
            raise ConnectionError

    qm.create_transfer_queue("out", manager="far", queue="in", backoff=60)
    qm.connect("far", peer := Down())
    qm.start()
    qm.send("out", "a")
    eventually(lambda: qm.stats("out").last_error)
    assert not claimed_by(qm, lambda: qm.send("out", "b"))
    qm.stop()
    assert peer.calls == 1


def test_the_handler_waits_for_a_slow_commit(qm, seen):
    during = []

    def dawdle(text):
        if text == "COMMIT" and threading.current_thread() is threading.main_thread():
            time.sleep(0.2)
            during.extend(seen)

    writer(idle(qm)).set_trace_callback(dawdle)
    qm.send("in", "a")
    assert (eventually(lambda: seen), during) == ([("a", 1)], [])


def test_a_listener_that_is_never_told_needs_no_write_lock_to_find_its_claim(qm, seen, store, monkeypatch):
    with contextlib.closing(sqlite3.connect(store)) as other:
        monkeypatch.setattr(idle(qm)._ledger, "announce", lambda change: other.execute("BEGIN IMMEDIATE"))
        qm.send("in", "a")
        monkeypatch.undo()
        assert eventually(lambda: seen, 5) == [("a", 1)]


def test_a_commit_that_fails_delivers_nothing(qm, seen):
    def refuse(action, what, *_):
        mine = threading.current_thread() is threading.main_thread()
        return sqlite3.SQLITE_DENY if mine and what == "COMMIT" else sqlite3.SQLITE_OK

    writer(idle(qm)).set_authorizer(refuse)
    with pytest.raises(StoreError):
        qm.send("in", "lost")
    writer(qm).set_authorizer(lambda *_: sqlite3.SQLITE_OK)
    qm.send("in", "kept")  # it gets the same seq
    eventually(lambda: not qm.depth("in"))
    assert seen == [("kept", 1)]


def test_sends_that_share_a_commit_with_one_that_fails_are_delivered_once(qm, seen):
    qm.create_queue("full", capacity=1)
    qm.send("full", "only")
    gate = threading.Barrier(3, action=lambda: idle(qm))

    def send(queue):
        for number in range(15):
            gate.wait(20)
            with contextlib.suppress(QueueFullError):
                qm.send(queue, number)

    threads = [threading.Thread(target=send, args=[queue]) for queue in ("in", "in", "full")]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    eventually(lambda: not qm.depth("in"))
    assert (sorted(seen), bodies(qm, "full")) == (sorted([(n, 1) for n in range(15)] * 2), ["only"])


@pytest.mark.slow
@pytest.mark.usefixtures("no_collector")
def test_an_interrupt_anywhere_in_the_send_costs_the_listener_nothing(qm, seen, logs):
    def tripwire(frame, event, _):
        if frame.f_code.co_filename.startswith(PACKAGE) and next(entries) == step:
            raise KeyboardInterrupt

    before, interrupted = sys.gettrace(), []
    for step in itertools.count():
        entries = itertools.count()
        idle(qm)
        sys.settrace(tripwire)
        try:
            qm.send("in", step, correlation_id=f"c{step}")
            break
        except KeyboardInterrupt:
            interrupted.append(step)
        finally:
            sys.settrace(before)
        eventually(lambda: not qm.depth("in"))
        qm.send("in", "next")
        eventually(lambda: not qm.depth("in"))
    eventually(lambda: not qm.depth("in"))
    stored = [number for number in interrupted if qm.events(f"c{number}")]
    assert 0 < len(stored) < len(interrupted)
    assert ([each for each in seen if each != ("next", 1)], logs) == ([(n, 1) for n in [*stored, step]], [])
