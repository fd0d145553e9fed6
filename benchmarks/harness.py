"""Timing, and the interleaving that makes ratios fair on a disk whose speed drifts."""

import itertools
import logging
import multiprocessing
import random
import shutil
import statistics
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor

import structlog

BODY = "x" * 256
BATCH = 100
BODIES = [str(n).ljust(len(BODY), "x") for n in range(BATCH)]
SECONDS = 0.5


def quiet():
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.CRITICAL))


def rate(operation, per_call=1, limit=float("inf"), seconds=SECONDS):
    """Messages a second, over `seconds` or `limit` messages."""
    count, start = 0, time.perf_counter()
    while True:
        operation()
        count += per_call
        elapsed = time.perf_counter() - start
        if elapsed >= seconds or count + per_call > limit:
            return count / elapsed


def threaded_rate(operation, threads=8):
    counts, gate = [], threading.Barrier(threads + 1)

    def work():
        operation()  # opens any connection that the thread needs
        gate.wait()
        count, end = 0, time.perf_counter() + SECONDS
        while time.perf_counter() < end:
            operation()
            count += 1
        counts.append(count)

    workers = [threading.Thread(target=work) for _ in range(threads)]
    for worker in workers:
        worker.start()
    gate.wait(60)
    start = time.perf_counter()
    for worker in workers:
        worker.join()
    assert len(counts) == threads, "a thread failed"
    return sum(counts) / (time.perf_counter() - start)


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def figure(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


class Countdown:
    """A handler that sets `done` at the last of the messages that it expects, on any number of threads."""

    def __init__(self, seconds=0):
        self._seconds = seconds

    def expect(self, count):
        self._left, self.done = itertools.count(count - 1, -1), threading.Event()

    def __call__(self, message, context):
        if self._seconds:
            time.sleep(self._seconds)
        if next(self._left) == 0:
            self.done.set()


class Bench:
    def __init__(self, folder, options):
        self.folder, self.reps, self.against = folder, options.reps, options.against
        self.time_limit, self._only, self._scale = options.time_limit, options.only, options.scale
        self.waiting = options.waiting

    def wants(self, work):
        return self._only.lower() in work.lower()

    def size(self, messages):
        """The number of messages under `--scale`, in whole batches."""
        return max(1, round(messages * self._scale / BATCH)) * BATCH

    def fresh(self):
        return tempfile.mkdtemp(dir=self.folder)

    def heading(self, *columns):
        self.line(*columns)
        print("|---" * len(columns) + "|")

    def line(self, *cells):
        print("| " + " | ".join(cells) + " |", flush=True)

    def _sample(self, measure):
        folder = self.fresh()
        try:
            return measure(folder)
        finally:
            shutil.rmtree(folder)

    def compare(self, work, ours, peers):
        """Each measure takes an empty folder. A ratio is the median of the ratios within each round."""
        if not self.wants(work):
            return
        measures = {None: ours, **peers}
        samples = {name: [] for name in measures}
        for _ in range(self.reps):
            for name in random.sample(list(measures), len(measures)):
                samples[name].append(self._sample(measures[name]))
        for name in peers:
            self.ratio(work, samples[None], name, samples[name])

    def ratio(self, work, ours, name, theirs):
        """Prints the row for two lists that have a sample for each round."""
        ratios = [mine / other for mine, other in zip(ours, theirs, strict=True)]
        spread = f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
        self.line(work, figure(statistics.median(ours)), name, figure(statistics.median(theirs)), spread)

    def report(self, work, measure, unit):
        if self.wants(work):
            self.line(
                work, f"{figure(statistics.median(self._sample(measure) for _ in range(self.reps)))} {unit}"
            )
