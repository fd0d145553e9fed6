"""What 100,000 waiting instances cost a hub: threads, and the time of a new call."""

import contextlib
import random
import statistics
import threading
import time

from benchmarks.harness import BODY, figure
from wsr_mq import QueueManager, run_until_idle
from wsr_mq.hcsc import CallAdapter, Hcsc, QueueAdapter, Requester

WAITING = 100_000
CALLS = 100  # in each sample


def order(request, process):
    return process.invoke("charge", request.body, timeout=86400)


def approval(request, process):
    return process.receive("approve", timeout=86400)


class Hub:
    def __init__(self, path, **options):
        self.qm = qm = QueueManager("hub", path, **options)
        for queue in ("requests", "replies", "charges"):
            qm.create_queue(queue)
        qm.listen("charges", lambda message, context: context.reply(message.body))
        self.hcsc = Hcsc(qm)
        self.hcsc.add_service("echo", CallAdapter(lambda request: request.body))
        self.hcsc.add_service("charge", QueueAdapter("charges", reply_via="requests"))
        self.hcsc.process("order", persistent=True)(order)
        self.hcsc.process("approval", persistent=True)(approval)
        self.requester = Requester(qm, "requests", reply_via="replies", replies="replies")

    def close(self):
        self.qm.close()

    def call(self, service):
        assert self.requester.reply(self.requester.send(service, BODY), timeout=60).body == BODY

    def sample(self, service):
        """Milliseconds a call, elapsed and of CPU, on the manager's own threads; and how many those are."""
        self.qm.start()
        for _ in range(10):
            self.call(service)
        start, cpu = time.perf_counter(), time.process_time()
        for _ in range(CALLS):
            self.call(service)
        spent = time.perf_counter() - start, time.process_time() - cpu
        threads = threading.active_count()
        self.qm.stop()
        return *(seconds * 1000 / CALLS for seconds in spent), threads


def filled(folder, count):
    path = f"{folder}/hub.db"
    with contextlib.closing(Hub(path, durability="process")) as hub:
        for _ in range(count // 1000):
            with hub.qm.session() as session:
                for _ in range(1000):
                    hub.requester.send("approval", BODY, session=session)
            run_until_idle(hub.qm, raise_errors=True)
    return contextlib.closing(Hub(path))


def run(bench):
    with filled(bench.fresh(), WAITING) as full, filled(bench.fresh(), 0) as empty:
        bench.heading("Measure", f"{WAITING:,} waiting", "None waiting", "Ratio (range)")
        for work, service in {"A plain call": "echo", "A persistent call": "order"}.items():
            samples = {full: [], empty: []}
            for _ in range(bench.reps):
                for hub in random.sample(list(samples), 2):
                    samples[hub].append(hub.sample(service))
            for column, unit in enumerate(["ms", "ms of CPU", "threads"]):
                ours, theirs = ([sample[column] for sample in samples[hub]] for hub in (full, empty))
                ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
                spread = f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
                medians = (figure(statistics.median(values)) for values in (ours, theirs))
                bench.line(f"{work}, {unit}", *medians, spread)
        assert len(full.hcsc.instances()) == WAITING
