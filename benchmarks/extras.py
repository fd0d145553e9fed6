"""Figures that have no peer: the disk, syncs, lower durability, and a whole call through the hub."""

import contextlib
import os
import statistics
import time
from functools import partial

from benchmarks.harness import BODY, rate
from benchmarks.queues import WsrMq
from benchmarks.rates import DEPTH, listener, sends, threaded_sends
from benchmarks.tracing import SqlTrace
from wsr_mq import QueueManager
from wsr_mq.hcsc import CallAdapter, Hcsc, Requester


def disk(folder):
    with open(f"{folder}/f", "wb", buffering=0) as file:
        page = os.urandom(4096)
        return rate(lambda: (os.pwrite(file.fileno(), page, 0), os.fdatasync(file.fileno())))


def synced_commits(work, fill, folder):
    """Each commit syncs the WAL once. Checkpoints add two syncs for every thousand pages."""
    trace = SqlTrace()

    def timing(queue):
        before = queue.q.depth("q")
        trace.clear()
        work(queue)
        return trace.commits() / abs(queue.q.depth("q") - before)

    with trace.installed():
        return WsrMq.measure(timing, fill)(folder)


@contextlib.contextmanager
def through_the_hub(folder):
    with QueueManager("shop", f"{folder}/shop.db") as shop, QueueManager("hub", f"{folder}/hub.db") as hub:
        shop.create_transfer_queue("to_hub", manager="hub", queue="requests")
        shop.create_queue("replies")
        hub.create_transfer_queue("to_shop", manager="shop", queue="replies")
        hub.create_queue("requests")
        Hcsc(hub).add_service("echo", CallAdapter(lambda request: request.body))
        for manager, peer in ((shop, hub), (hub, shop)):
            manager.connect(peer.name, peer)
            manager.start()
        yield Requester(shop, "to_hub", reply_via="to_shop", replies="replies")
        shop.stop()
        hub.stop()


def call_latency(folder):
    with through_the_hub(folder) as requester:
        times = []
        for _ in range(200):
            start = time.perf_counter()
            assert requester.reply(requester.send("echo", BODY), timeout=30)
            times.append(time.perf_counter() - start)
        return statistics.median(times) * 1000


def call_rate(folder, count=1000):
    with through_the_hub(folder) as requester:
        start = time.perf_counter()
        for call in [requester.send("echo", BODY) for _ in range(count)]:
            assert requester.reply(call, timeout=30)
        return count / (time.perf_counter() - start)


def run(bench):
    bench.heading("Measure", "Result")
    bench.report("The disk: a 4 KiB overwrite and fdatasync", disk, "a second")
    for name, work, fill in (
        ("single sends", sends, 0),
        ("8 threads sending", threaded_sends, 0),
        ("one listener", listener, DEPTH),
        ("listener, concurrency 8", partial(listener, concurrency=8), DEPTH),
    ):
        bench.report(f"Synced commits, {name}", partial(synced_commits, work, fill), "a message")
    for name, options in (
        ('durability="process"', {"durability": "process"}),
        ('":memory:"', {"store": ":memory:"}),
    ):
        bench.report(f"Single sends, `{name}`", WsrMq.measure(sends, **options), "a second")
        bench.report(f"One listener, `{name}`", WsrMq.measure(listener, DEPTH, **options), "a second")
    bench.report("A call through the hub and back, one at a time", call_latency, "ms")
    bench.report("Calls through the hub and back, 1,000 in flight", call_rate, "a second")
