"""Idle CPU and peak memory, each in a process of its own. It reads /proc, so it needs Linux."""

import time
from pathlib import Path

from benchmarks.backlog import MILLION, fill
from benchmarks.harness import figure, in_new_process
from benchmarks.queues import WsrMq

LARGE = 64 * 2**20


def peak():
    [line] = [line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM")]
    return int(line.split()[1]) * 1024


def idle(folder, queues, listeners):
    with WsrMq(folder).q as qm:
        for n in range(queues):
            qm.create_queue(f"q{n}")
        for n in range(listeners):
            qm.listen(f"q{n}", lambda message, context: None)
        qm.start()
        time.sleep(1)
        start = time.process_time()
        time.sleep(10)
        return (time.process_time() - start) / 10 * 100


def million(folder):
    queue = WsrMq(folder)
    fill(queue.q, MILLION)
    assert sum(1 for _ in queue.q.browse("q")) == queue.q.stats("q").depth == MILLION
    queue.take(1000)
    return peak() / 1e6


def large(folder, kind):
    """Counts the application's own copy of the body."""
    with WsrMq(folder).q as qm:
        before = peak()
        qm.send("q", b"x" * LARGE if kind == "bytes" else "x" * LARGE)
        assert len(qm.receive("q", timeout=0).body) == LARGE
        return (peak() - before) / LARGE


def run(bench):
    bench.heading("Measure", "Result")
    for queues in (50, 500, 5000):
        share = figure(in_new_process(idle, bench.fresh(), queues, 50))
        bench.line(f"50 idle listeners among {queues:,} queues", f"{share}% of a core")
    bench.line(
        "Peak memory to send and browse 1,000,000 messages",
        f"{figure(in_new_process(million, bench.fresh()))} MB",
    )
    for kind in ("bytes", "str"):
        times = figure(in_new_process(large, bench.fresh(), kind))
        bench.line(f"Peak memory to send and receive 64 MiB of {kind}", f"{times} times its size")
