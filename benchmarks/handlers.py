"""Async handlers: their CPU, their rate on PostgreSQL beside pgqueuer, and 10,000 of them at once.

Each sample has a new process and a new store. With `--against`, that revision runs each row too.
"""

import asyncio
import contextlib
import mmap
import os
import signal
import statistics
import time
from functools import partial
from pathlib import Path

from benchmarks.harness import BODY, figure
from benchmarks.postgres import empty_stores
from benchmarks.queues import WsrMq
from benchmarks.revisions import THIS_TREE, imported_from, in_process_on, process_on, sources
from wsr_mq.aio import AsyncQueueManager

CPU = "100 async handlers, µs of CPU a message"
POSTGRES = "200 async handlers on PostgreSQL, a second"
WAIT = 0.05  # what a handler awaits, as it would a call to another service


class Waiting:
    """The work of every handler. It notes when the last of them has finished."""

    def __init__(self, count):
        self._left, self._done = count, asyncio.Event()

    async def work(self):
        await asyncio.sleep(WAIT)
        self._left -= 1
        if not self._left:
            self._done.set()

    async def finished(self):
        await asyncio.wait_for(self._done.wait(), 120)


def filled(folder, count, store=None):
    queue = WsrMq(folder, store)
    queue.fill(count)
    return queue.q


async def work_off(qm, count, concurrency):
    """Returns the seconds until the last handler has finished. All is committed by the time it returns."""
    aqm, waiting = AsyncQueueManager(qm), Waiting(count)

    @qm.listener("q", concurrency=concurrency)
    async def handle(message, context):
        await waiting.work()

    start = time.perf_counter()
    await aqm.start()
    await waiting.finished()
    elapsed = time.perf_counter() - start
    await aqm.stop()
    return elapsed


def cpu_a_message(count, folder):
    with filled(folder, count) as qm:
        start = time.process_time()
        asyncio.run(work_off(qm, count, concurrency=100))
        used = time.process_time() - start
        assert qm.depth("q") == 0
    return used / count * 1e6


def our_rate(count, store, folder):
    with filled(folder, count, store) as qm:
        elapsed = asyncio.run(work_off(qm, count, concurrency=200))
        assert qm.depth("q") == 0
    return count / elapsed


async def work_off_pgqueuer(count, store):
    """It claims 50 jobs at a time, and acknowledges them in batches after their handlers have returned."""
    import asyncpg
    import pgqueuer

    connection = await asyncpg.connect(store)
    driver = pgqueuer.AsyncpgDriver(connection)
    queries = pgqueuer.Queries(driver)
    await queries.install()
    await queries.enqueue(["q"] * count, [BODY.encode()] * count, [0] * count)
    queuer, waiting = pgqueuer.PgQueuer(driver), Waiting(count)

    @queuer.entrypoint("q")
    async def handle(job):
        await waiting.work()

    start = time.perf_counter()
    worker = asyncio.create_task(queuer.run(batch_size=50, max_concurrent_tasks=200))
    await waiting.finished()
    elapsed = time.perf_counter() - start
    queuer.shutdown.set()
    await worker
    assert not await queries.queue_size()
    await connection.close()
    return elapsed


def pgqueuers_rate(count, store, folder):
    return count / asyncio.run(work_off_pgqueuer(count, store))


def compare_cpu(bench, trees):
    measures = {
        revision: partial(in_process_on, source, cpu_a_message, bench.size(2000))
        for revision, source in trees.items()
    }
    ours = measures.pop(THIS_TREE)
    if measures:
        bench.compare(CPU, ours, measures)
    else:
        median = statistics.median(ours(bench.fresh()) for _ in range(bench.reps))
        bench.line(CPU, figure(median), "", "", "")


def compare_on_postgres(bench, trees):
    with empty_stores() as new_store:

        def measure(source, work, folder):
            return in_process_on(source, work, bench.size(4000), new_store(), folder)

        measures = {revision: partial(measure, source, our_rate) for revision, source in trees.items()}
        measures["pgqueuer"] = partial(measure, imported_from(), pgqueuers_rate)
        ours = measures.pop(THIS_TREE)
        bench.compare(POSTGRES, ours, measures)


# A runtime with a thread for each handler may never get them all in flight, and may starve its own reporting.
# So the measured process only writes these numbers to a shared file. Its parent reads them, takes the threads
# and the memory from /proc, and kills it at the time limit.
IN_FLIGHT, LAST_TICK, LONGEST_STALL, SLOTS = range(4)
TICK = 0.001


@contextlib.contextmanager
def shared_numbers(folder):
    with open(f"{folder}/progress", "a+b") as file:
        file.truncate(SLOTS * 8)
        with mmap.mmap(file.fileno(), 0) as memory, memoryview(memory).cast("d") as numbers:
            yield numbers


async def tick(progress):
    """A stall is the time from one tick to the next. On Linux, all processes share the monotonic clock."""
    progress[LAST_TICK] = time.monotonic()
    while True:
        await asyncio.sleep(TICK)
        now = time.monotonic()
        progress[LONGEST_STALL] = max(progress[LONGEST_STALL], now - progress[LAST_TICK])
        progress[LAST_TICK] = now


async def hold_all(qm, count, progress):
    """No handler returns until all are in flight. Then all return at once."""
    aqm, all_in = AsyncQueueManager(qm), asyncio.Event()

    @qm.listener("q", concurrency=count)
    async def handle(message, context):
        progress[IN_FLIGHT] += 1
        if progress[IN_FLIGHT] == count:
            all_in.set()
        await all_in.wait()

    ticker = asyncio.create_task(tick(progress))
    await asyncio.sleep(0)  # so that it ticks before the start
    await aqm.start()
    await all_in.wait()
    await aqm.stop()
    await asyncio.sleep(2 * TICK)  # so that it records a stall that has only just ended
    ticker.cancel()


def prepare(count, folder):
    filled(folder, count).close()
    return os.getpid()


def all_in_flight(count, folder):
    with WsrMq(folder).q as qm, shared_numbers(folder) as progress:
        asyncio.run(hold_all(qm, count, progress))
        assert qm.depth("q") == 0


def status_of(pid, field):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    [line] = [line for line in lines if line.startswith(f"{field}:")]
    return int(line.split()[1])


def watch_all_in_flight(source, count, folder, time_limit):
    """Returns whether it finished, and the row's figures."""
    with process_on(source) as process, shared_numbers(folder) as progress:
        pid = process.submit(prepare, count, folder).result()
        kib_before, threads = status_of(pid, "VmRSS"), 0
        start = time.monotonic()
        work = process.submit(all_in_flight, count, folder)
        while not work.done() and time.monotonic() - start < time_limit:
            threads = max(threads, status_of(pid, "Threads"))
            time.sleep(0.01)
        finished, end = work.done(), time.monotonic()
        stall, kib_added = progress[LONGEST_STALL], status_of(pid, "VmHWM") - kib_before
        if finished:
            work.result()
        else:
            os.kill(pid, signal.SIGKILL)
            stall = max(stall, end - (progress[LAST_TICK] or start))
        return finished, (progress[IN_FLIGHT], end - start, threads, stall * 1000, kib_added * 1024 / 1e6)


def report_all_in_flight(bench, trees, work, count):
    samples, unfinished = {revision: [] for revision in trees}, set()
    for _ in range(bench.reps):
        for revision in trees.keys() - unfinished:
            finished, figures = watch_all_in_flight(trees[revision], count, bench.fresh(), bench.time_limit)
            if finished:
                samples[revision].append(figures)
            else:
                unfinished.add(revision)
                samples[revision] = [figures]
    bench.heading(work, "In flight", "Seconds", "Most threads", "Longest stall, ms", "Memory added, MB")
    for revision, rounds in samples.items():
        note = f", killed unfinished after {bench.time_limit:g} s" if revision in unfinished else ""
        bench.line(revision + note, *(figure(statistics.median(each)) for each in zip(*rounds, strict=True)))


def run(bench):
    trees = sources(bench)
    cpu, postgres = bench.wants(CPU), bench.wants(POSTGRES)
    if cpu or postgres:
        bench.heading("Work", THIS_TREE, "Against", "There", "Ratio (range)")
        if cpu:
            compare_cpu(bench, trees)
        if postgres:
            compare_on_postgres(bench, trees)
        print()
    count = bench.size(10_000)
    work = f"{count:,} async handlers in flight"
    if bench.wants(work):
        report_all_in_flight(bench, trees, work, count)
