"""Shutdown, signals and forks, in real processes."""

import json
import signal
import threading

import pytest
from support import bodies, eventually, logged

HEAD = """
import asyncio, multiprocessing, os, signal, sys, threading, structlog
from wsr_mq import QueueManager, run_until_idle

structlog.configure(processors=[structlog.processors.JSONRenderer()])
qm = QueueManager("main", sys.argv[1])
"""

HANG_PAST_THE_GRACE = """
def wait_for_the_gateway(message, context):
    context.send("out", message.body)
    print("handling", flush=True)
    threading.Event().wait()

qm.listen("in", wait_for_the_gateway)
qm.run(grace=0.25)
qm.close()
"""

FINISH_WHEN_WAITED_FOR = """
@qm.listener("in")
def handle(message, context):
    with structlog.testing.capture_logs() as lines:
        print("handling", flush=True)
        while not any(line["event"] == "listener.stopping" for line in lines):
            threading.Event().wait(0.005)
    context.send("out", message.body)
"""

FORK_AND_LEAVE = """
def handle(message, context):
    context.send("out", message.body)
    if child := os.fork():
        context.send("out", os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    elif message.body == "exits":
        sys.exit(7)
    elif message.body == "raises":
        raise KeyError

async def handle_async(message, context):
    handle(message, context)

qm.listen("in", handle_async if sys.argv[2] == "async" else handle)
if sys.argv[2] == "inline":
    run_until_idle(qm)
else:
    qm.start()
    sys.stdin.readline()
print("ended", flush=True)
"""

FORK_UNDER_RUN = """
def own(number, frame):
    pass

def report(pipe):
    pipe.send([signal.getsignal(signal.SIGINT) is own, signal.getsignal(signal.SIGTERM) == signal.SIG_DFL])
    threading.Event().wait(30)

@qm.listener("in")
def handle(message, context):
    ours, theirs = multiprocessing.Pipe()
    child = multiprocessing.get_context("fork").Process(target=report, args=[theirs])
    child.start()
    handlers = ours.recv()
    child.terminate()
    child.join()
    context.send("out", [*handlers, child.exitcode])
    qm.stop()

signal.signal(signal.SIGINT, own)
qm.run()
"""

STOP_INSIDE_A_COMMIT = """
entered, stopped = threading.Event(), threading.Event()

def on_signal(number, frame):
    qm.stop()
    stopped.set()

@qm.listener("in")
def handle(message, context):
    entered.set()
    stopped.wait()
    context.send("out", message.body)

signal.signal(signal.SIGTERM, on_signal)
qm.start()
entered.wait()
with qm.session() as session:
    session.send("out", "interrupted")
    session.enlist(lambda connection: signal.raise_signal(signal.SIGTERM))
qm.close()
"""

STOP_AT_EACH_POINT = """
import itertools, wsr_mq

package, gate = os.path.dirname(wsr_mq.__file__), threading.Semaphore(0)
entered = threading.Semaphore(0)
qm.listen("in", lambda message, context: (entered.release(), gate.acquire()))
signal.signal(signal.SIGTERM, lambda number, frame: qm.stop())

def trace(frame, event, argument):
    global left
    if frame.f_code.co_filename.startswith(package) and (left := left - 1) == 0:
        signal.raise_signal(signal.SIGTERM)

for point in itertools.count(2):  # at the first, the call has not begun
    left = point
    qm.send("in", point)
    qm.start()
    entered.acquire()
    sys.settrace(trace)
    qm.send("out", point)
    sys.settrace(None)
    gate.release()
    qm.stop()
    if left > 0:
        sys.exit(point < 10)
"""


@pytest.fixture
def live(open_manager, store):
    qm = open_manager("main", store)
    qm.create_queue("in", backoff=3600)
    qm.create_queue("out")
    return qm


@pytest.mark.slow
@pytest.mark.posix("signals")
def test_after_the_grace_a_running_handlers_message_is_back_and_run_returns(live, store, spawn):
    id = live.send("in", "order")
    child = spawn(HEAD + HANG_PAST_THE_GRACE, store)
    assert child.stdout.readline() == "handling\n"
    child.terminate()
    lines = [json.loads(line) for line in child.communicate(timeout=20)[0].splitlines()]
    stats = live.stats("in")
    assert (child.returncode, stats.ready, stats.last_error) == (0, 1, None)
    (returned,) = logged(lines, "delivery.returned")
    assert (returned["message_id"], "wait_for_the_gateway" in returned["exception"]) == (id, True)
    assert [line["message_id"] for line in logged(lines, "listener.stopping")] == [id]
    assert bodies(live, "out") == []


@pytest.mark.slow
@pytest.mark.posix("signals")
def test_the_run_command_waits_out_the_grace(live, store, spawn, tmp_path, monkeypatch):
    (tmp_path / "app.py").write_text(HEAD.replace("sys.argv[1]", repr(store)) + FINISH_WHEN_WAITED_FOR)
    monkeypatch.chdir(tmp_path)
    live.send("in", "order")
    child = spawn("from wsr_mq.__main__ import main; main()", "run", "app:qm", "--grace", "3600")
    assert child.stdout.readline() == "handling\n"
    child.terminate()
    assert (child.wait(20), bodies(live, "out")) == (0, ["order"])


def test_a_handler_that_ends_within_the_grace_commits(live, hang, logs):
    live.listen("in", hang)
    id = live.send("in", "hang")
    running = threading.Thread(target=live.run, kwargs={"grace": 3600})
    running.start()
    hang.reached()
    live.stop(timeout=0)
    line = eventually(lambda: logged(logs, "listener.stopping"))[0]
    assert (line["queue"], line["message_id"]) == ("in", id)
    hang.release()
    running.join(20)
    assert (running.is_alive(), bodies(live, "out")) == (False, ["hang"])


def test_a_stop_with_no_handler_to_wait_for_logs_nothing(live, hang, logs):
    live.listen("in", hang)
    live.start()
    live.stop()
    assert logs == []


@pytest.mark.parametrize("how", ["thread", "async", "inline"])
@pytest.mark.posix("fork")
@pytest.mark.slow
def test_a_process_that_a_handler_forks_ends_when_it_leaves_the_handler(live, store, spawn, how):
    for body in ["returns", "exits", "raises"]:
        live.send("in", body)
    child = spawn(HEAD + FORK_AND_LEAVE, store, how)
    eventually(lambda: live.depth("in") == 0)
    assert bodies(live, "out") == ["returns", 0, "exits", 7, "raises", 1]
    assert child.communicate("\n", timeout=20)[0] == "ended\n"


@pytest.mark.posix("fork")
@pytest.mark.slow
def test_a_process_that_a_handler_forks_has_the_signal_handlers_from_before_run(live, store, spawn):
    live.send("in", "order")
    assert spawn(HEAD + FORK_UNDER_RUN, store).wait(20) == 0
    assert bodies(live, "out") == [[True, True, -signal.SIGTERM]]


@pytest.mark.slow
def test_stop_in_a_signal_handler_that_interrupted_a_commit_does_not_wait(live, store, spawn):
    live.send("in", "order")
    assert spawn(HEAD + STOP_INSIDE_A_COMMIT, store).wait(20) == 0
    assert sorted(bodies(live, "out")) == ["interrupted", "order"]


@pytest.mark.slow
def test_stop_in_a_signal_handler_waits_at_no_point_of_a_send(live, store, spawn):
    assert spawn(HEAD + STOP_AT_EACH_POINT, store).wait(60) == 0
    assert (live.depth("in"), live.depth("out") >= 9) == (0, True)
