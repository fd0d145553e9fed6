"""Persistent processes: their rate beside DBOS and the revision `--against`, and the cost of a fan-out.

Each sample has a new process and a new store. The other revision runs only the three-step rows, which use
nothing that 0.2.0 lacks.
"""

import contextlib
import time
from functools import partial

import psycopg

from benchmarks.postgres import empty_stores
from benchmarks.rates import COLUMNS
from benchmarks.revisions import THIS_TREE, in_process_on, sources
from wsr_mq import QueueManager
from wsr_mq.hcsc import CallAdapter, Hcsc, Requester

STEPS = 3
WARM_UP = 50  # workflows
WIDE, NARROW = 500, 50  # started steps in a fan-out
POLL = 0.01  # seconds; at its default of 1, DBOS would mostly be measured asleep


def three_steps(request, process):
    return [process.step(f"step{number}", lambda: request.body) for number in range(STEPS)]


def fan_out(request, process):
    started = [process.start("echo", number) for number in range(request.body)]
    return [step.result() for step in started]


@contextlib.contextmanager
def running_hub(store, function):
    """Gives a requester for the persistent process "work"."""
    with QueueManager("hub", store) as qm:
        qm.create_queue("requests")
        qm.create_queue("replies")
        hcsc = Hcsc(qm, concurrency=8)
        hcsc.add_service("echo", CallAdapter(lambda request: request.body))
        hcsc.process("work", persistent=True)(function)
        qm.start()
        yield Requester(qm, "requests", reply_via="replies", replies="replies")


def workflow_rate(run_all, count):
    """`run_all(n)` queues n workflows, and returns their results."""
    run_all(WARM_UP)
    start = time.perf_counter()
    results = run_all(count)
    elapsed = time.perf_counter() - start
    assert results == [[number] * STEPS for number in range(count)]
    return count / elapsed


def our_rate(store, count):
    with running_hub(store, three_steps) as requester:

        def run_all(count):
            calls = [requester.send("work", number) for number in range(count)]
            return [requester.reply(call, timeout=60).body for call in calls]

        return workflow_rate(run_all, count)


def dbos_rate(store, count):
    from dbos import DBOS

    config = {"name": "bench", "log_level": "ERROR", "system_database_url": f"sqlite:///{store}"}
    if "://" in store:  # DBOS ignores the search path, and would share one schema among the samples
        with psycopg.connect(store) as connection:
            [schema] = connection.execute("SELECT current_schema()").fetchone()
        config.update(system_database_url=store, dbos_system_schema=schema)
    DBOS(config=config)

    @DBOS.step()
    def echo(value):
        return value

    @DBOS.workflow()
    def work(value):
        return [echo(value) for _ in range(STEPS)]

    def run_all(count):
        handles = [queue.enqueue(work, number) for number in range(count)]
        return [handle.get_result(polling_interval_sec=POLL) for handle in handles]

    DBOS.launch()
    try:
        queue = DBOS.register_queue("work", polling_interval_sec=POLL)
        return workflow_rate(run_all, count)
    finally:
        DBOS.destroy()


def fan_out_milliseconds(store, width):
    with running_hub(store, fan_out) as requester:

        def call(width):
            assert requester.reply(requester.send("work", width), timeout=120).body == list(range(width))

        call(NARROW)
        start = time.perf_counter()
        call(width)
        return (time.perf_counter() - start) * 1000


def run(bench):
    trees, count = sources(bench), bench.size(300)
    here = trees.pop(THIS_TREE)

    def rows(database, new_store):
        def sample(source, measure, size, folder):
            return in_process_on(source, measure, new_store(folder), size)

        peers = {name: partial(sample, source, our_rate, count) for name, source in trees.items()}
        peers["DBOS"] = partial(sample, here, dbos_rate, count)
        bench.compare(
            f"Three-step workflows on {database}, a second", partial(sample, here, our_rate, count), peers
        )
        bench.compare(
            f"A fan-out of {WIDE} on {database}, ms",
            partial(sample, here, fan_out_milliseconds, WIDE),
            {f"one of {NARROW}": partial(sample, here, fan_out_milliseconds, NARROW)},
        )

    bench.heading(*COLUMNS)
    rows("SQLite", lambda folder: f"{folder}/store.db")
    with empty_stores() as new:
        rows("PostgreSQL", lambda folder: new())
