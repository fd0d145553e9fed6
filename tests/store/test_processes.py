"""One store under many threads and processes, some of which die."""

import signal
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import KILLED, bodies, drain, eventually

from wsr_mq import QueueFullError

PRELUDE = """
import os, signal, sys
from wsr_mq import QueueManager

qm = QueueManager("main", sys.argv[1], durability="process", lease=1.5)
"""

RECOVERY = 20  # seconds; well over the lease


@pytest.fixture
def spawn(store):
    """Runs a script in a new process that has `qm` open on the store."""
    children = []

    def spawn(script, *arguments):
        command = [sys.executable, "-u", "-c", PRELUDE + textwrap.dedent(script), store, *arguments]
        children.append(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True))
        return children[-1]

    yield spawn
    for child in children:
        with child:
            child.kill()


@pytest.fixture
def live(open_manager, store):
    """A manager on the real clock, which the other processes share."""
    qm = open_manager("main", store, durability="process")
    qm.create_queue("in")
    qm.create_queue("out")
    return qm


def on_threads(work, count=6):
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(work, range(count)))


def test_threads_that_send_and_receive_share_out_each_message_once(live):
    def work(worker):
        for n in range(30):
            live.send("in", worker * 30 + n)
        return drain(live, "in")

    assert sorted(body for taken in on_threads(work) for body in taken) == list(range(180))


def test_threads_cannot_overfill_a_queue_and_a_refusal_undoes_no_other_send(live):
    live.create_queue("in", capacity=10)

    def work(worker):
        try:
            return live.send("in", worker)
        except QueueFullError:
            return None

    accepted = set(on_threads(work, 24)) - {None}
    assert len(accepted) == 10
    assert {message.id for message in live.browse("in")} == accepted


def test_threads_that_race_with_one_dedup_key_store_one_message(live):
    ids = on_threads(lambda worker: live.send("in", worker, dedup_key="once"))
    assert [message.id for message in live.browse("in")] == list(set(ids))


@pytest.mark.slow
def test_processes_create_a_store_at_once_and_move_each_message_once_in_group_order(
    spawn, open_manager, store
):
    script = """
        qm.create_queue("in")
        qm.create_queue("out")
        for n in range(40):
            qm.send("in", [sys.argv[2], n], group=sys.argv[2])
        while qm.depth("in"):
            with qm.session() as session:
                if message := session.receive("in", timeout=0.05):
                    session.send("out", message.body)
    """
    children = [spawn(script, name) for name in "abc"]
    assert [child.wait(60) for child in children] == [0] * 3
    moved = bodies(open_manager("main", store), "out")
    assert sorted(moved, key=lambda body: body[0]) == [[name, n] for name in "abc" for n in range(40)]


@pytest.mark.slow
def test_a_holder_keeps_its_message_while_alive_and_returns_it_counted_when_killed(live, spawn):
    live.send("in", "order")
    child = spawn("""
        qm.close()
        qm = QueueManager("main", sys.argv[1], lease=5)  # nothing renews it while the process is stopped
        session = qm.session()
        session.send("out", session.receive("in").body)
        print("holding")
        input()
    """)
    assert child.stdout.readline() == "holding\n"
    if hasattr(signal, "SIGSTOP"):
        child.send_signal(signal.SIGSTOP)
    assert live.receive("in", timeout=0.5) is None
    child.kill()
    message = live.receive("in", timeout=RECOVERY)
    assert (message.body, message.delivery_count, message.redelivered) == ("order", 2, True)
    assert live.depth("out") == 0


@pytest.mark.slow
def test_a_message_that_kills_every_process_ends_in_the_dead_queue(live, spawn):
    live.create_queue("in", max_deliveries=2)
    live.send("in", "poison")
    for _ in range(2):
        child = spawn("""
            qm.listen("in", lambda message, context: os.kill(os.getpid(), 9))
            qm.run()
        """)
        assert child.wait(RECOVERY) == KILLED
    live.start()
    [message] = eventually(lambda: list(live.browse("DMQ")), RECOVERY)
    assert (message.body, message.dead.reason, message.dead.deliveries) == ("poison", "max_deliveries", 2)


def test_a_process_killed_in_full_flow_loses_and_repeats_nothing(live, spawn):
    live.create_queue("in", ordered=True)
    for n in range(200):
        live.send("in", n)
    script = """
        qm.listen("in", lambda message, context: context.send("out", message.body), concurrency=2)
        qm.run()
    """
    for goal in [40, 200]:
        child = spawn(script)
        eventually(lambda goal=goal: live.depth("out") >= goal, RECOVERY)
        child.kill()
    assert (bodies(live, "in"), bodies(live, "out")) == ([], list(range(200)))


@pytest.mark.slow
def test_a_send_wakes_a_receiver_and_a_listener_in_another_process(live, spawn):
    spawn("""
        qm.listen("in", lambda message, context: context.send("out", message.body + 1))
        qm.run()
    """)
    ball = 0
    for _ in range(10):
        live.send("in", ball)
        ball = live.receive("out", timeout=20).body
    assert ball == 10


@pytest.mark.slow
def test_a_change_of_definition_reaches_a_process_that_is_already_open(live, spawn):
    live.send("in", "order")
    assert spawn("qm.create_queue('in', capacity=1)").wait(20) == 0
    with pytest.raises(QueueFullError):
        live.send("in", "one too many")


@pytest.mark.posix("fork")
@pytest.mark.slow
def test_a_forked_child_cannot_settle_or_release_its_parents_claim(live, spawn):
    live.send("in", "order")
    parent = spawn("""
        from wsr_mq import JMSException

        session = qm.session()
        session.receive("in")
        if os.fork() == 0:
            qm.send("out", "from the child")
            try:
                session.commit()
            except JMSException:
                pass
            qm.close()
            os._exit(0)
        print(os.wait()[1])
        input()
        session.commit()
    """)
    assert parent.stdout.readline() == "0\n"
    assert live.receive("in", timeout=0) is None
    assert (live.stats("in").in_flight, bodies(live, "out")) == (1, ["from the child"])
    parent.communicate("commit\n", timeout=20)
    assert (parent.returncode, live.depth("in")) == (0, 0)


@pytest.mark.slow
@pytest.mark.parametrize("holder", ["parent", "child"])
@pytest.mark.posix("fork")
def test_after_a_fork_the_survivor_does_not_keep_a_dead_holder_alive(live, spawn, holder):
    live.send("in", "order")
    live.send("in", "earlier", priority=9)
    process = spawn(
        """
        qm.receive("in")
        session = qm.session()
        if sys.argv[2] == "parent":
            session.receive("in")
        me = "parent" if os.fork() else "child"
        if me != sys.argv[2]:
            sys.stdin.read()
            os._exit(0)
        if me == "child":
            session = qm.session()
            session.receive("in")
        print("dying")
        os.kill(os.getpid(), 9)
        """,
        holder,
    )
    assert process.stdout.readline() == "dying\n"
    message = live.receive("in", timeout=RECOVERY)
    assert (message.body, message.delivery_count) == ("order", 2)


@pytest.mark.posix("fork")
@pytest.mark.slow
def test_a_child_is_a_new_owner_though_a_simulation_that_has_crashed_is_open(live, spawn):
    script = """
        from wsr_mq.testing import Simulation

        simulation = Simulation()
        crashed = [simulation.add(name, lambda qm: None) for name in "abcdefgh"]
        for name in "abcdefgh":
            crashed.append(simulation[name])
            simulation.crash(name)
        sys.unraisablehook = lambda *_: os._exit(1)
        child = os.fork()
        qm.send("in", child)
        os._exit(child and os.wait()[1] and 1)
    """
    assert spawn(script).wait(20) == 0
    assert len({message.id for message in live.browse("in")}) == 2
