"""A fork waits for other threads' commits, and never for ever."""

import subprocess
import sys
import textwrap

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.posix("fork")]

SETUP = """
import os, sys, threading
from wsr_mq import IllegalStateError, QueueManager
from wsr_mq._delivery import process

managers = [QueueManager(name, path) for name, path in zip("ab", sys.argv[1:])]
for qm in managers:
    qm.create_queue("q")
inside, forking = threading.Event(), threading.Event()
os.register_at_fork(before=forking.set)

def fork_during(qm, enlisted):
    def commit():
        with qm.session() as session:
            session.send("q", "parent")
            session.enlist(lambda connection: (inside.set(), enlisted()))

    inside.clear(), forking.clear()
    (thread := threading.Thread(target=commit)).start()
    inside.wait()
    if not os.fork():
        for each in managers:
            try:
                each.depth("q")
                print(each.name, "open", flush=True)
            except IllegalStateError:
                print(each.name, "closed", flush=True)
            each.close()
        os._exit(0)
    os.wait()
    return thread
"""


@pytest.fixture(params=["file", "memory"])
def run(request, new_file):
    def run(script):
        stores = [new_file() if request.param == "file" else ":memory:" for _ in "ab"]
        command = [sys.executable, "-c", SETUP + textwrap.dedent(script), *stores]
        done = subprocess.run(command, capture_output=True, text=True, timeout=60)
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines()

    return run


def test_a_commit_may_use_or_open_other_managers_while_a_thread_forks(run):
    assert run("""
        def use(other):
            forking.wait()
            other.send("q", "enlisted")
            QueueManager("c", ":memory:").close()

        for qm, other in (managers, managers[::-1]):
            fork_during(qm, lambda: use(other)).join()
        print(*(qm.depth("q") for qm in managers))
    """) == ["a open", "b open", "a open", "b open", "2 2"]


def test_a_commit_that_waits_for_the_fork_costs_the_child_only_that_manager(run):
    assert run("""
        process.LOCK_WAIT, forked = 0, threading.Event()
        thread = fork_during(managers[0], forked.wait)
        forked.set()
        thread.join()
        print(managers[0].receive("q").body)
    """) == ["a closed", "b open", "parent"]
