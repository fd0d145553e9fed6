"""A worker is killed at each statement around `acknowledge` and the application's commit."""

import pytest
from scenarios.tools import size, sql
from support import bodies, eventually

pytestmark = [pytest.mark.slow, pytest.mark.posix("fork")]

# Each victim is a fork, with a queue of its own, so no kill has to wait for the last one's lease.
SCRIPT = """
    import sqlite3, psycopg

    consumer, ending, sends = sys.argv[2], sys.argv[3], int(sys.argv[4])

    def die_at(step):
        steps = itertools.count(1)

        def profile(frame, event, function):
            in_sqlite = event == "c_return" and function.__name__ in ("commit", "rollback")
            in_psycopg = event == "return" and frame.f_code is psycopg.Connection.wait.__code__
            if (in_sqlite or in_psycopg or ends_statement(frame, event, function)) and next(steps) == step:
                die()

        sys.setprofile(profile)

    def victim(step):
        db = psycopg.connect(path) if "://" in path else sqlite3.connect(path)
        qm, queue = open_main(), f"in{step}"
        qm.create_queue(queue, ordered=True, capacity=2)
        qm.send(queue, step)
        qm.send(queue, "behind")

        def charge(transaction):
            for _ in range(sends):
                transaction.send("out", step)
            die_at(step)
            db.execute(f"INSERT INTO bills VALUES ({step})")
            transaction.acknowledge(db)
            getattr(db, ending)()

        if consumer == "session":
            session = qm.session()
            session.receive(queue)
            charge(session)
            getattr(session, ending)()
        else:
            qm.listen(queue, lambda message, context: (charge(context), qm.pause(queue, "receive")))
            run_until_idle(qm)

    for step in itertools.count(1):
        if not (pid := os.fork()):
            victim(step)
            os._exit(0)
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        print(status)
        if status != -signal.SIGKILL:
            break
"""


@pytest.fixture
def path(store):
    return store


@pytest.mark.parametrize("ending", size(["commit"], ["commit", "rollback"]))
@pytest.mark.parametrize("consumer", ["listener", "session"])
def test_rows_acknowledgement_and_sends_agree_after_a_kill_at_any_statement(
    live, spawn, path, consumer, ending
):
    sql(path, "CREATE TABLE bills (number INTEGER)")
    sends = size(2, 300)
    *killed, last = spawn(SCRIPT, consumer, ending, sends).communicate(timeout=300)[0].split()
    assert (set(killed), last) == ({"-9"}, "0")
    steps = range(1, len(killed) + 2)

    billed = sorted(number for (number,) in sql(path, "SELECT number FROM bills"))
    assert billed == [step for step in steps if live.depth(f"in{step}") == 1]
    assert sorted(bodies(live, "out")) == sorted(billed * sends)
    if ending == "commit":
        assert 5 < billed[0] < steps[-1], "kills must fall on both sides of the commit"
    else:
        assert billed == []

    for step in steps:
        queue = f"in{step}"
        live.resume(queue)
        eventually(lambda queue=queue: live.receive("in", timeout=0) or not live.stats(queue).in_flight)
        left = ["behind"] if step in billed else [step, "behind"]
        assert [live.receive(queue, timeout=20).body for _ in left] == left
        for _ in range(2):  # the count behind its capacity is right too
            live.send(queue, "room")
