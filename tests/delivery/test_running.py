"""Running a manager: on the calling thread, in the background, and until a signal."""

import signal
import subprocess
import sys
import threading
from datetime import timedelta

import pytest
from support import bodies, eventually

from wsr_mq import IllegalStateError, run_until_idle

RUN_UNTIL_SIGNALLED = """
import signal, sys
from wsr_mq import QueueManager

with QueueManager("main", sys.argv[1]) as qm:
    @qm.listener("in")
    def handle(message, context):
        print("handling", flush=True)
        sys.stdin.readline()
        qm.pause("in")  # keeps the second message out of a race with the signal
        context.send("out", message.body)
    qm.run()
    print("ended", qm.depth("out"), signal.getsignal(signal.SIGINT) is signal.default_int_handler)
"""

DIE_HOLDING_TWO = """
import os, sys
from wsr_mq import QueueManager

session = QueueManager("main", sys.argv[1], lease=1).session()
session.receive_many("in", 2, timeout=0)
os._exit(0)
"""


def declare(qm):
    qm.create_queue("in", backoff=3600)
    qm.create_queue("out")
    return qm


@pytest.fixture
def live(open_manager, store):
    """A manager on the real clock."""
    return declare(open_manager("main", store))


@pytest.fixture
def gate(live):
    """Starts `live`, and holds its handler on the first of two messages until the event is set."""
    entered, gate = threading.Event(), threading.Event()

    @live.listener("in")
    def wait(message, context):
        entered.set()
        gate.wait(20)
        context.send("out", message.body)

    live.send("in", 1)
    live.send("in", 2)
    live.start()
    assert entered.wait(20)
    yield gate
    gate.set()


def test_run_until_idle_does_what_is_due_now_on_the_calling_thread(qm, clock):
    seen, start = [], clock.now()
    declare(qm).listen("in", lambda message, context: seen.append((message.body, threading.get_ident())))
    qm.send("in", "later", delay=5)
    qm.send("in", "now")
    run_until_idle(qm)
    assert (seen, clock.now()) == ([("now", threading.get_ident())], start)


def test_advance_visits_each_delay_and_expiry_but_not_the_pruning(qm, clock):
    seen, start = [], clock.now()
    declare(qm).listen("in", lambda message, context: seen.append(clock.now() - start))
    first = qm.send("in", "soon", delay=5)
    qm.send("in", "later", delay=60)
    qm.send("out", "stale", ttl=100)
    run_until_idle(qm, advance=True)
    assert [wait.total_seconds() for wait in seen] == pytest.approx([5, 60], abs=0.01)
    assert bodies(qm, "DMQ", reason="expired") == ["stale"]
    assert clock.now() - start < timedelta(seconds=101)
    assert qm.events(first)


def test_raise_errors_passes_the_exception_on_after_the_rollback(qm):
    declare(qm).listen("in", lambda message, context: 1 / 0)
    qm.send("in", "order")
    with pytest.raises(ZeroDivisionError):
        run_until_idle(qm, raise_errors=True)
    assert (qm.stats("in").delayed, qm.stats("in").in_flight) == (1, 0)


def test_work_without_end_raises_at_max_steps(qm):
    declare(qm).listen("in", lambda message, context: context.send("in", "again"))
    qm.send("in", "first")
    with pytest.raises(IllegalStateError, match="max_steps"):
        run_until_idle(qm, max_steps=20)


def test_a_started_manager_follows_a_virtual_clock(qm, clock):
    seen = []
    declare(qm).listen("in", lambda message, context: seen.append(message.body))
    qm.send("in", "delayed", delay=1000)
    qm.send("out", "stale", ttl=1000)
    qm.start()
    clock.advance(1001)
    eventually(lambda: seen and qm.depth("DMQ"))
    assert (seen, bodies(qm, "DMQ")) == (["delayed"], ["stale"])


def test_each_worker_runs_at_once_with_an_instance_of_its_own(live):
    together, instances = threading.Barrier(3, timeout=20), set()

    class Bean:
        def on_message(self, message, context):
            together.wait()
            instances.add(self)

    live.listen("in", Bean, concurrency=3)
    for n in range(6):
        live.send("in", n)
    live.start()
    eventually(lambda: live.depth("in") == 0)
    assert len(instances) == 3


def test_an_async_listener_added_after_the_start_runs_too(live):
    live.start()

    @live.listener("in")
    async def forward(message, context):
        context.send("out", message.body)

    live.send("in", "order")
    assert live.receive("out", timeout=20).body == "order"


def test_a_handler_that_exits_does_not_end_its_worker(live):
    live.listen("in", lambda message, context: context.send("out", message.body or sys.exit(1)))
    live.send("in", "")
    live.send("in", "order")
    live.start()
    assert live.receive("out", timeout=20).body == "order"
    assert live.stats("in").last_error.type == "SystemExit"


def test_stop_does_nothing_before_a_start(live):
    live.stop()
    live.send("in", "order")
    assert bodies(live, "in") == ["order"]


def test_stop_lets_the_running_handler_finish_and_takes_no_more_until_a_start(live, gate):
    live.stop(timeout=0.01)
    assert live.stats("in").in_flight == 1
    gate.set()
    live.stop()
    assert (bodies(live, "in"), bodies(live, "out"), live.stats("in").in_flight) == ([2], [1], 0)
    live.start()
    eventually(lambda: bodies(live, "out") == [1, 2])


def test_close_waits_for_the_running_handler(live, gate, open_manager, store):
    closing = threading.Thread(target=live.close)
    closing.start()
    closing.join(0.1)
    assert closing.is_alive()
    gate.set()
    closing.join()
    assert bodies(open_manager("main", store), "out")[0] == 1


def test_close_leaves_no_thread_behind(open_manager):
    before = set(threading.enumerate())
    qm = declare(open_manager())
    qm.listen("in", print, concurrency=2)
    qm.start()
    qm.close()
    eventually(lambda: set(threading.enumerate()) <= before)
    with pytest.raises(IllegalStateError):
        qm.start()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
@pytest.mark.posix("signals")
@pytest.mark.slow
def test_run_ends_on_a_signal_after_the_running_handler(live, store, number):
    live.send("in", 1)
    live.send("in", 2)
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", RUN_UNTIL_SIGNALLED, store], text=True, **pipes) as child:
        try:
            assert child.stdout.readline() == "handling\n"
            child.send_signal(number)
            with pytest.raises(subprocess.TimeoutExpired):
                child.wait(0.2)
            out, errors = child.communicate("go on\n", timeout=20)
        finally:
            child.kill()
    assert (child.returncode, out.splitlines()[-1:], errors) == (0, ["ended 1 True"], "")
    assert (bodies(live, "in"), bodies(live, "out")) == ([2], [1])


@pytest.mark.slow
def test_a_message_back_from_a_crash_has_no_back_off_and_runs_beside_no_other_suspect(live, store):
    running, company, overlap = set(), {}, threading.Condition()

    def handle(message, context):
        with overlap:
            running.add(message.body)
            for body in running:
                company.setdefault(body, set()).update(running - {body})
            overlap.notify_all()
            # Gives any handler that is wrongly let in the time to arrive.
            overlap.wait_for(lambda: len(running) > 4, 0.1)
            running.remove(message.body)

    live.send("in", "suspect 1")
    live.send("in", "suspect 2")
    subprocess.run([sys.executable, "-c", DIE_HOLDING_TWO, store], check=True, timeout=20)
    eventually(lambda: run_until_idle(live) or live.stats("in").ready == 2, 60)
    for n in range(8):
        live.send(["in", "out"][n % 2], n)
    live.listen("out", handle, concurrency=2)
    live.listen("in", handle, concurrency=2)
    live.start()
    eventually(lambda: live.depth("in") == live.depth("out") == 0)
    assert "suspect 2" not in company["suspect 1"]
