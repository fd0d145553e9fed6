"""Flow control: how closely four processes keep to a rate, and what messages cost while they wait on a limit.

It reads /proc for PostgreSQL's CPU, so it needs Linux, and the server on this machine.
"""

import contextlib
import math
import multiprocessing
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from unittest import mock

import psycopg

from benchmarks.harness import BODY, in_new_process, quiet
from benchmarks.postgres import empty_stores
from wsr_mq import QueueManager, Rate
from wsr_mq._ledger.change import Change

RATE = Rate(500, burst=20)
PROCESSES = 4
MESSAGES = 2500
IDLE_SECONDS = 3
DAY = 86400


def new_file(folder):
    return f"{folder}/q.db"


def fill(store, count):
    with QueueManager("bench", store) as qm:
        qm.create_queue("q")
        for first in range(0, count, 1000):
            with qm.session() as session:
                for _ in range(min(1000, count - first)):
                    session.send("q", BODY)


# Four processes under a rate


def claim_until_told(store, concurrency, ready, finished):
    """Returns the instant, in microseconds, of this process's claim of each message.

    A handler starts a varying time after its claim, and history does not record claims. So this notes the
    instant that the ledger writes in the row.
    """
    quiet()
    instants, hold = {}, Change.hold

    def noting_hold(change, rows, holder):
        for row in rows:
            instants[row.id] = change.now
        return hold(change, rows, holder)

    handled = []
    with mock.patch.object(Change, "hold", noting_hold), QueueManager("bench", store) as qm:
        qm.listen("q", lambda message, context: handled.append(message.id), concurrency=concurrency)
        ready.wait(60)
        qm.start()
        finished.wait()
    return [instants[id] for id in handled]  # leaves out a claim whose write was undone


def claims_under_the_rate(store, count, concurrency):
    """The instants of all claims, in order."""
    fill(store, count)
    spawn = multiprocessing.get_context("spawn")
    with (
        QueueManager("bench", store) as qm,
        spawn.Manager() as shared,
        ProcessPoolExecutor(PROCESSES, spawn) as pool,
    ):
        qm.alter_queue("q", rate=RATE)
        ready, finished = shared.Barrier(PROCESSES + 1), shared.Event()
        workers = [
            pool.submit(claim_until_told, store, concurrency, ready, finished) for _ in range(PROCESSES)
        ]
        try:
            ready.wait(60)
            time.sleep(count / RATE.count)  # it cannot end much sooner, and looking would take CPU
            deadline = time.monotonic() + 120
            while qm.depth("q"):
                assert time.monotonic() < deadline, "the queue has not drained"
                time.sleep(0.2)
        finally:
            finished.set()
        instants = sorted(instant for worker in workers for instant in worker.result())
    assert len(instants) == count
    return instants


def allowed_beyond_the_burst(microseconds):
    return microseconds * RATE.count / RATE.per / 1e6


def share_of_the_rate(instants):
    """The first burst is not counted, so 1 is the most that the rate allows."""
    return (len(instants) - RATE.burst) / allowed_beyond_the_burst(instants[-1] - instants[0])


def worst_excess(instants):
    """The most claims by which any window passes its bound. It is 0 or less if the rate was kept.

    A claim's lead is its number less what the rate has allowed so far. The claims from one to another
    pass the rate by the rise in that lead, plus one. So the worst window begins at the lowest earlier lead.
    """
    worst, lowest = -math.inf, math.inf
    for number, instant in enumerate(instants):
        lead = number - allowed_beyond_the_burst(instant - instants[0])
        lowest = min(lowest, lead)
        worst = max(worst, lead - lowest + 1 - RATE.burst)
    return worst


def report_rate(bench, name, new_store):
    for concurrency in (1, 8):
        work = f"Four processes on {name}, `concurrency={concurrency}`"
        if not bench.wants(work):
            continue
        rounds = [
            claims_under_the_rate(new_store(bench.fresh()), bench.size(MESSAGES), concurrency)
            for _ in range(bench.reps)
        ]
        shares = [share_of_the_rate(instants) for instants in rounds]
        spread = f"{statistics.median(shares):.1%} ({min(shares):.1%} to {max(shares):.1%})"
        bench.line(work, spread, f"{max(map(worst_excess, rounds)):+.3f}")


# Messages that wait on a limit


@contextlib.contextmanager
def spent_rate(qm):
    qm.create_queue("q", rate=Rate(1, per=DAY))
    with qm.session() as session:
        assert session.receive("q", timeout=0)
        session.rollback()
    yield


@contextlib.contextmanager
def no_free_slot(qm):
    qm.create_queue("q", max_in_flight=1)
    with qm.session() as session:
        assert session.receive("q", timeout=0)
        yield
        session.rollback()


@contextlib.contextmanager
def deferred_queue(qm):
    qm.create_queue("q")
    qm.listen("q", lambda message, context: context.defer(DAY, whole_queue=True))
    qm.start()
    while not qm.stats("q").delayed:
        time.sleep(0.2)
    qm.stop()
    yield


# In this order, as nothing lifts a deferral.
LIMITS = {"a rate": spent_rate, "`max_in_flight`": no_free_slot, "a deferral": deferred_queue}


def server_seconds(store):
    """The CPU time of each of the server's processes that has a client on this database."""
    if not store.startswith("postgres"):
        return {}
    with psycopg.connect(store) as connection:
        found = connection.execute(
            "SELECT pid FROM pg_stat_activity WHERE datname = current_database() "
            "AND backend_type = 'client backend' AND pid <> pg_backend_pid()"
        ).fetchall()
    return {pid: int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e9 for (pid,) in found}


def idle(store):
    """The percentage of a core that a listener's process takes, with the server's work for it."""
    quiet()
    handled = []
    with QueueManager("bench", store) as qm:
        qm.listen("q", lambda message, context: handled.append(message.id))
        qm.start()
        time.sleep(1)
        server_before = server_seconds(store)
        start, own_before = time.perf_counter(), time.process_time()
        time.sleep(IDLE_SECONDS)
        elapsed, own = time.perf_counter() - start, time.process_time() - own_before
        server = sum(seconds - server_before.get(pid, 0) for pid, seconds in server_seconds(store).items())
    assert not handled, "the limit let a message out"
    return (own + server) / elapsed * 100


def report_idle(bench, name, new_store):
    rows = {f"Idle on {name}, {bench.waiting:,} wait on {what}": limit for what, limit in LIMITS.items()}
    wanted = list(filter(bench.wants, rows))
    if not wanted:
        return
    many, ten = new_store(bench.fresh()), new_store(bench.fresh())
    fill(many, bench.waiting)
    fill(ten, 10)

    def measure(store, folder):
        return in_new_process(idle, store)

    for work in wanted:
        with contextlib.ExitStack() as stack:
            for store in (many, ten):
                stack.enter_context(rows[work](stack.enter_context(QueueManager("bench", store))))
            bench.compare(work, partial(measure, many), {"10": partial(measure, ten)})


def run(bench):
    with empty_stores() as new_schema:
        stores = {"SQLite": new_file, "PostgreSQL": lambda folder: new_schema()}
        bench.heading("Work", "Share of 500 a second", "Worst excess over the bound, in claims")
        for name, new_store in stores.items():
            report_rate(bench, name, new_store)
        print()
        bench.heading("Work", "% of a core", "Beside", "% of a core", "Ratio")
        for name, new_store in stores.items():
            report_idle(bench, name, new_store)
