"""Persistent processes on real threads and processes, with replies, signals, cancels and timers racing."""

import collections
import contextlib
import os
import random
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from hcsc.saga import code_of, refuse
from support import eventually

from wsr_mq import QueueManager
from wsr_mq.hcsc import CallAdapter, Hcsc, QueueAdapter, Requester

pytestmark = pytest.mark.slow
PATIENCE = 60


def declare(qm):
    qm.create_queue("requests", backoff=0.01)
    for name in ("replies", "charges", "notes", "nudges", "charged"):
        qm.create_queue(name)
    return Requester(qm, "requests", reply_via="replies", replies="replies")


def serve(qm, folder):
    """A file that exists while the function runs shows two runs of one instance, in whichever process."""
    hcsc = Hcsc(qm, concurrency=4)
    hcsc.add_service("charge", QueueAdapter("charges", reply_via="requests"))
    hcsc.add_service("note", QueueAdapter("notes"))
    hcsc.add_service("nudge", QueueAdapter("nudges"))

    @hcsc.process("order", persistent=True)
    def order(request, process):
        running = Path(folder, request.client_correlation_id)
        running.touch(exist_ok=False)
        try:
            process.invoke("note", [request.client_correlation_id, "begun"])
            process.invoke("nudge", None)
            outcomes = [code_of(process.invoke, "charge", 1, timeout=request.body)]
            outcomes += [code_of(process.receive, "go", timeout=request.body)]
            while (last := code_of(process.receive, "last")) == "cancelled":
                outcomes.append(last)
            process.invoke("note", [request.client_correlation_id, "ended"])
            return outcomes
        finally:
            running.unlink()

    return hcsc


@contextlib.contextmanager
def another_hub(store, folder):
    command = [sys.executable, "-m", "hcsc.test_saga_races", store, str(folder)]
    path = os.pathsep.join([str(Path(__file__).parents[1]), *sys.path])
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "env": {**os.environ, "PYTHONPATH": path}}
    with subprocess.Popen(command, **options) as process:
        assert process.stdout.readline().strip() == b"started"
        yield
        process.communicate(timeout=PATIENCE)
    assert process.returncode == 0


@pytest.mark.parametrize("others", [0, 2], ids=["threads", "processes"])
def test_each_racing_reply_and_signal_is_read_once_or_dead(open_manager, store, tmp_path, others):
    qm, chance = open_manager("hub", store, durability="process"), random.Random(1)
    requester, folder = declare(qm), tmp_path / "running"
    folder.mkdir()
    hcsc, calls = serve(qm, folder), [f"call{n}" for n in range(40)]

    @qm.listener("charges", concurrency=3)
    def charge(message, context):
        call = message.properties["CSCCorrelationID"]
        for n in range(2):
            context.reply(f"{call} paid {n}")
        context.send("charged", call)  # a charge that is withdrawn in time never gets here

    @qm.listener("nudges", concurrency=3)
    def nudge(message, context):
        call = message.properties["CSCCorrelationID"]
        requester.signal(call, "go", f"{call} go")
        if call.endswith(("3", "7")):
            requester.cancel(call)
        requester.signal(call, "last", None)

    qm.create_queue("requests", backoff=0.01, max_deliveries=3)
    with contextlib.ExitStack() as stack:
        for _ in range(others):
            stack.enter_context(another_hub(store, folder))
        qm.start()
        replies = {}
        for start in range(0, len(calls), 5):
            for call in calls[start : start + 5]:
                requester.send("order", chance.choice([0, 0.01, 0.03, 0.1, 30]), client_correlation_id=call)
            replies |= {call: requester.reply(call, PATIENCE).body for call in calls[start : start + 5]}
        eventually(lambda: qm.depth("charges") == qm.depth("requests") == 0)
        expected = [f"{call} go" for call in calls]
        expected += [f"{message.body} paid {n}" for message in qm.browse("charged") for n in range(2)]
        read = [
            body for bodies in replies.values() for body in bodies if body not in ("timeout", "cancelled")
        ]
        dead = [message for message in qm.browse("DMQ") if message.dead.source == "requests"]
    qm.stop()
    assert sorted(read + [message.body for message in dead]) == sorted(expected)
    assert all(body.split()[0] in (call, "timeout", "cancelled") for call in calls for body in replies[call])
    assert all(bodies.count("cancelled") <= call.endswith(("3", "7")) for call, bodies in replies.items())
    notes = collections.Counter(tuple(message.body) for message in qm.browse("notes"))
    assert notes == {(call, what): 1 for call in calls for what in ("begun", "ended")}
    assert not [e for c in calls for e in qm.events(c) if e.error and e.error.type == "FileExistsError"]
    assert (hcsc.instances(), qm.depth("replies")) == ([], 0)


def test_started_calls_run_together_and_one_that_is_withdrawn_meanwhile_is_undone(open_manager):
    qm = open_manager("hub", durability="process")
    requester, hcsc = declare(qm), Hcsc(qm, concurrency=4)
    together, free = threading.Barrier(3, timeout=PATIENCE), threading.Event()

    def book(request):
        together.wait()
        if request.body == "car":
            refuse()
        free.wait(PATIENCE)
        return request.body

    hcsc.add_service("book", CallAdapter(book))
    hcsc.add_service("note", QueueAdapter("notes"))

    @hcsc.process("trip", persistent=True)
    def trip(request, process):
        legs = [process.start("book", leg, undo="note") for leg in ("flight", "hotel", "car")]
        return process.first(*legs).result()

    qm.start()
    assert requester.reply(requester.send("trip", None), PATIENCE).fault.code == "refused"
    free.set()
    assert {qm.receive("notes", timeout=PATIENCE).body for _ in range(2)} == {"flight", "hotel"}
    eventually(lambda: qm.depth("requests") == 0)
    assert (qm.depth("notes"), qm.depth("DMQ")) == (0, 0)


def test_each_booking_is_kept_or_undone_once_while_workers_timers_and_cancels_race(open_manager):
    qm, chance = open_manager("hub", durability="process"), random.Random(1)
    requester, hcsc = declare(qm), Hcsc(qm, concurrency=6)
    booked = []

    def book(request):
        booked.append(request.body)
        return request.body

    @qm.listener("charges", concurrency=3)
    def charge(message, context):
        context.send("charged", message.body)
        context.reply(message.body)

    hcsc.add_service("flight", CallAdapter(book))
    hcsc.add_service("hotel", QueueAdapter("charges", reply_via="requests"))
    hcsc.add_service("note", QueueAdapter("notes"))
    hcsc.process("car", persistent=True)(lambda r, p: p.start("flight", r.body, undo="note").result())

    @hcsc.process("trip", persistent=True)
    def trip(request, process):
        call, options = request.client_correlation_id, {"undo": "note", "timeout": request.body}
        legs = [process.start(leg, f"{call} {leg}", **options) for leg in ("flight", "hotel", "car")]
        return [leg.result() for leg in legs]

    qm.start()
    kept = []
    for _ in range(10):
        calls = [requester.send("trip", chance.choice([0.01, 0.05, 0.2, 30])) for _ in range(4)]
        time.sleep(chance.random() / 20)
        requester.cancel(calls[0])
        for call in calls:
            kept += requester.reply(call, PATIENCE).body or []
    eventually(lambda: qm.depth("charges") == qm.depth("requests") == 0)
    qm.stop()
    booked += [message.body for message in qm.browse("charged")]
    undone = [message.body for message in qm.browse("notes")]
    assert kept and undone
    assert (sorted(kept + undone), hcsc.instances()) == (sorted(booked), [])
    assert {(message.dead.source, message.dead.reason) for message in qm.browse("DMQ")} <= {
        ("charges", "expired")
    }


def test_of_requests_that_race_with_one_id_one_starts(open_manager):
    qm = open_manager("hub", durability="process")
    requester, hcsc = declare(qm), Hcsc(qm, concurrency=6)
    hcsc.process("order", persistent=True)(lambda request, process: [process.receive("go"), request.body][1])
    for n in range(30):
        requester.send("order", n, client_correlation_id=f"call{n // 6}")
    qm.start()
    dead = [qm.receive("DMQ", timeout=PATIENCE) for _ in range(25)]
    for n in range(5):
        requester.signal(f"call{n}", "go", None)
    answered = [qm.receive("replies", timeout=PATIENCE).body for _ in range(5)]  # any may have won
    assert sorted(answered + [message.body for message in dead]) == list(range(30))
    assert {message.dead.reason for message in dead} == {"rejected"}


def test_a_waiting_instance_holds_no_worker(open_manager):
    qm = open_manager("hub", durability="process")
    requester, hcsc = declare(qm), Hcsc(qm, concurrency=1)
    hcsc.process("order", persistent=True)(lambda request, process: process.receive("go"))
    qm.start()
    calls = [requester.send("order", None) for _ in range(20)]
    for call in reversed(calls):
        requester.signal(call, "go", call)
        assert requester.reply(call, PATIENCE).body == call


def test_a_run_that_was_abandoned_takes_no_further_step(open_manager):
    qm = open_manager("hub", durability="process")
    requester, hcsc = declare(qm), Hcsc(qm, time_limit=0.5)
    hcsc.add_service("note", QueueAdapter("notes"))
    stuck, free, left, after = threading.Event(), threading.Event(), threading.Event(), []

    def hang():
        if stuck.is_set():
            return "in time"
        stuck.set()
        free.wait(PATIENCE)
        return "late"

    @hcsc.process("order", persistent=True)
    def order(request, process):
        first = not stuck.is_set()
        try:
            result = process.step("hang", hang)
            process.step("after", lambda: after.append(result))
            process.invoke("note", result)
            return [result, process.receive("go")]
        finally:
            if first:
                left.set()

    qm.start()
    call = requester.send("order", None)
    assert qm.receive("notes", timeout=PATIENCE).body == "in time"
    free.set()
    assert left.wait(PATIENCE)
    requester.signal(call, "go", 1)
    assert requester.reply(call, PATIENCE).body == ["in time", 1]
    assert (after, qm.depth("notes"), qm.depth("DMQ")) == (["in time"], 0, 0)


if __name__ == "__main__":
    with QueueManager("hub", sys.argv[1], durability="process") as manager:
        serve(manager, sys.argv[2])
        manager.start()
        print("started", flush=True)
        sys.stdout = sys.stderr  # for the log
        sys.stdin.read()
