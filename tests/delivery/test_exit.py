"""Processes that end, and sessions that are dropped, without a close."""

import gc
from pathlib import Path

import pytest
from support import KILLED, bodies, drain, eventually

from wsr_mq import run_until_idle

HEAD = """
import asyncio, os, sys, threading, time, structlog
from concurrent.futures import ThreadPoolExecutor
from wsr_mq import QueueManager
from wsr_mq.aio import AsyncQueueManager

structlog.configure(logger_factory=structlog.ReturnLoggerFactory())
store = os.environ["STORE"]
qm = QueueManager("main", store, lease=1)
aqm = AsyncQueueManager(qm)
"""

COMMAND = "from wsr_mq.__main__ import main; main()"

HOLD_ON = """
if "://" in store:
    from psycopg import connect
    LOCK = "SELECT FROM wsr_mq_messages FOR UPDATE"
else:
    from sqlite3 import connect
    LOCK = "BEGIN IMMEDIATE"

def sleep(message, context):
    print("handling", flush=True)
    time.sleep(60)

def executor(message, context):
    with ThreadPoolExecutor() as pool:
        pool.submit(sleep, message, context).result()

async def to_thread(message, context):
    await asyncio.to_thread(sleep, message, context)

async def blocked_loop(message, context):
    sleep(message, context)

def write_lock(message, context):
    connection = connect(store)
    connection.execute(LOCK)
    sleep(message, context)

qm.listen("in", globals()[os.environ["HANDLER"]])
"""

STOP_WHILE_IMPORTED = """
began = threading.Event()

@qm.listener("in")
def handle(message, context):
    began.set()
    time.sleep(0.2)
    context.send("out", message.body)

qm.start()
began.wait()
qm.stop()
os._exit(10 + qm.depth("out"))
"""

SEND_AND_EXIT = """
def plain(message, context):
    os.write(1, b"%d " % message.body)

async def awaited(message, context):
    plain(message, context)

qm.listen("in", globals()[sys.argv[1]], concurrency=20)
qm.start()
time.sleep(0.1)
with qm.session() as session:
    for n in range(40):
        session.send("in", n)
"""

EXIT_WITH_CLAIMS_BEHIND_A_BLOCKED_LOOP = """
began = threading.Event()

@qm.listener("in", concurrency=3)
async def handle(message, context):
    began.set()
    time.sleep(60)

qm.start()
began.wait()
"""

RECEIVE = """
from internals import delay_owed_settlements
from pytest import MonkeyPatch

async def main():
    await aqm.receive("in")
    if sys.argv[1] == "a later call":
        await aqm.send("out", "later")
    if sys.argv[1] == "a later blocking call":
        qm.depth("out")
    if sys.argv[1] not in ("the loop's end", "a normal exit"):
        os.kill(os.getpid(), 9)

delay_owed_settlements(MonkeyPatch(), 60)
if sys.argv[1] == "a normal exit":
    asyncio.new_event_loop().run_until_complete(main())
else:
    asyncio.run(main())
    os.kill(os.getpid(), 9)
"""


@pytest.fixture
def live(open_manager, store, monkeypatch):
    monkeypatch.setenv("STORE", store)
    qm = open_manager("main", store)
    qm.create_queue("in", backoff=0)
    qm.create_queue("out")
    return qm


@pytest.fixture
def run_command(spawn, tmp_path, monkeypatch):
    def run_command(program, *options):
        (tmp_path / "app.py").write_text(HEAD + program)
        monkeypatch.chdir(tmp_path)
        return spawn(COMMAND, "run", "app:qm", *options)

    return run_command


def counts_after_recovery(qm):
    """The deliveries that each message has used, by body, once a dead process's claims are back."""
    eventually(lambda: run_until_idle(qm) or qm.stats("in").in_flight == 0, 10)
    return {message.body: message.delivery_count for message in qm.browse("in")}


@pytest.mark.slow
@pytest.mark.posix("signals")
@pytest.mark.parametrize("handler", ["sleep", "executor", "to_thread", "blocked_loop", "write_lock"])
def test_the_run_command_exits_after_the_grace_whatever_a_handler_holds(
    live, run_command, monkeypatch, handler
):
    monkeypatch.setenv("HANDLER", handler)
    live.send("in", "report")
    child = run_command(HOLD_ON, "--grace", "0.1")
    assert child.stdout.readline() == "handling\n"
    child.terminate()
    assert child.wait(5) == 0  # 3 s, and some for a busy machine
    assert counts_after_recovery(live) == {"report": 1 if handler == "write_lock" else 0}


@pytest.mark.slow
def test_stop_waits_in_a_module_that_the_run_command_imports(live, run_command):
    live.send("in", "report")
    assert run_command(STOP_WHILE_IMPORTED).wait(30) == 11


@pytest.mark.slow
@pytest.mark.parametrize("handler", ["plain", "awaited"])
def test_an_exit_straight_after_a_send_spends_no_delivery_that_no_handler_saw(live, spawn, handler):
    child = spawn(HEAD + SEND_AND_EXIT, handler)
    seen = {int(word) for word in child.communicate(timeout=30)[0].split()}
    counts = counts_after_recovery(live)
    assert child.returncode == 0
    assert {n: counts.get(n) for n in range(40) if n not in seen} == dict.fromkeys(set(range(40)) - seen, 0)


@pytest.mark.slow
def test_an_exit_returns_unseen_claims_uncounted_and_is_a_crash_for_a_running_handler(live, spawn):
    for n in range(3):
        live.send("in", n)
    assert spawn(HEAD + EXIT_WITH_CLAIMS_BEHIND_A_BLOCKED_LOOP).wait(30) == 0
    assert counts_after_recovery(live) == {0: 1, 1: 0, 2: 0}


@pytest.mark.slow
@pytest.mark.parametrize(
    "then", ["a kill", "a later call", "a later blocking call", "the loop's end", "a normal exit"]
)
def test_an_async_receive_is_repeated_only_after_a_kill_before_its_acknowledgement(
    live, spawn, monkeypatch, then
):
    monkeypatch.chdir(Path(__file__).parent.parent)  # where the child finds `internals`
    live.send("in", "order")
    assert spawn(HEAD + RECEIVE, then).wait(30) == (0 if then == "a normal exit" else KILLED)
    assert counts_after_recovery(live) == ({"order": 1} if then == "a kill" else {})


@pytest.mark.parametrize("in_a_cycle", [False, True])
def test_a_dropped_session_rolls_back_with_a_warning(live, in_a_cycle):
    def work():
        session = live.session()
        session.send("out", session.receive("in", timeout=0).body)
        if in_a_cycle:
            cycle = [session]
            cycle.append(cycle)

    live.send("in", "first", group="g")
    live.send("in", "second", group="g")
    with pytest.warns(ResourceWarning, match="session"):
        work()
        if in_a_cycle:
            gc.collect()
    assert (drain(live, "in"), bodies(live, "out")) == (["first", "second"], [])


def test_another_manager_gets_the_message_of_a_dropped_session_with_no_further_call(
    live, open_manager, store
):
    live.send("in", "order")
    with pytest.warns(ResourceWarning):
        live.session().receive("in", timeout=0)
    assert open_manager("main", store).receive("in", timeout=10).body == "order"


def test_a_dropped_session_that_has_committed_gives_no_warning(live, recwarn):
    session = live.session()
    session.send("out", "order")
    session.commit()
    del session
    assert ([str(each.message) for each in recwarn if "session" in str(each.message)], live.depth("out")) == (
        [],
        1,
    )
