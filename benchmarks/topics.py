"""What topics cost plain sends, and a publication's syncs, memory and time. It needs Linux and strace."""

import contextlib
import random
import statistics
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.footprint import LARGE, peak
from benchmarks.harness import BODY, figure, in_new_process, quiet
from benchmarks.revisions import imported_from, process_on, source_of
from wsr_mq import QueueManager

SENDS = 500
PUBLICATIONS = 200
SUBSCRIBERS = [f"s{n}" for n in range(10)]
SELECTORS = (100, 1_000, 3_000)


def add_topic(qm):
    qm.create_topic("t")
    for queue in SUBSCRIBERS:
        qm.create_queue(queue)
        qm.subscribe("t", queue)


def microseconds(operation, times):
    """Of one call: elapsed, and of CPU."""
    start, cpu = time.perf_counter(), time.process_time()
    for _ in range(times):
        operation()
    return (time.perf_counter() - start) / times * 1e6, (time.process_time() - cpu) / times * 1e6


def plain_sends(store, with_topic):
    with QueueManager("m", store) as qm:
        qm.create_queue("q")
        if with_topic:
            add_topic(qm)
        microseconds(lambda: qm.send("q", BODY), 400)  # grows the WAL
        return microseconds(lambda: qm.send("q", BODY), SENDS)


def compare_plain_sends(bench):
    variants = {"ours": (imported_from(), True), "no topic": (imported_from(), False)}
    if bench.against:
        variants[bench.against] = (source_of(bench.against, bench.fresh()), False)
    bench.heading("A plain send", "With a topic", "Against", "There", "Ratio (range)")
    with contextlib.ExitStack() as stack:
        pools = {name: stack.enter_context(process_on(source)) for name, (source, _) in variants.items()}
        for in_memory in (False, True):
            samples = {name: [] for name in variants}
            for _ in range(bench.reps):
                for name in random.sample(list(variants), len(variants)):
                    store = ":memory:" if in_memory else f"{bench.fresh()}/m.db"
                    samples[name].append(pools[name].submit(plain_sends, store, variants[name][1]).result())
            ours = samples.pop("ours")
            for column, unit in enumerate(("µs", "µs of CPU")):
                work = f"{'In memory' if in_memory else 'A file'}, {unit}"
                for name, theirs in samples.items():
                    bench.ratio(work, [s[column] for s in ours], name, [s[column] for s in theirs])


def send_many(folder, destination, count):
    quiet()
    with QueueManager("m", f"{folder}/m.db") as qm:
        add_topic(qm)
        for _ in range(count):
            qm.send(destination, BODY)
        assert sum(map(qm.depth, SUBSCRIBERS)) == count * (len(SUBSCRIBERS) if destination == "t" else 1)


def syncs(folder, destination, count):
    """The system calls of a whole process, so checkpoints count too."""
    program = f"from benchmarks.topics import send_many; send_many({folder!r}, {destination!r}, {count})"
    log = Path(folder, "syncs")
    strace = ["strace", "-f", "--seccomp-bpf", "-e", "trace=fsync,fdatasync", "-o", log]
    subprocess.run([*strace, sys.executable, "-c", program], check=True)
    return log.read_text().count("sync(")


def large(folder, kind):
    """Counts the application's own copy of the body."""
    with QueueManager("m", f"{folder}/m.db") as qm:
        add_topic(qm)
        before = peak()
        qm.send("t", b"x" * LARGE if kind == "bytes" else "x" * LARGE)
        for queue in SUBSCRIBERS:
            assert len(qm.receive(queue, timeout=0).body) == LARGE
        return (peak() - before) / LARGE


def selectors(count, reps):
    """Microseconds of CPU for each subscription: to make it, and in a publication that just one matches."""
    with QueueManager("m", ":memory:") as qm:
        qm.create_topic("t")
        start = time.process_time()
        for n in range(count):
            qm.create_queue(f"s{n}")
            qm.subscribe("t", f"s{n}", selector=f"customer = {n} AND total > 100")
        subscribing = (time.process_time() - start) * 1e6

        def publish():
            qm.send("t", BODY, properties={"customer": 7, "total": 500})

        first = microseconds(publish, 1)[1]
        later = statistics.median(microseconds(publish, 3)[1] for _ in range(reps))
        assert (qm.depth("s7"), qm.depth("s8")) == (1 + 3 * reps, 0)
        return subscribing / count, first / count, later / count


def run(bench):
    if bench.wants("plain"):
        compare_plain_sends(bench)
    if bench.wants("syncs"):
        print()
        bench.heading("Syncs", "Result")
        setup = syncs(bench.fresh(), "t", 0)
        for work, destination in (("A send to a queue", "s0"), ("A publication to ten subscribers", "t")):
            count = syncs(bench.fresh(), destination, PUBLICATIONS) - setup
            bench.line(work, f"{count} for {PUBLICATIONS}")
    if bench.wants("memory"):
        print()
        bench.heading("Peak memory", "Result")
        for kind in ("bytes", "str"):
            times = figure(in_new_process(large, bench.fresh(), kind))
            bench.line(f"64 MiB of {kind} to ten subscribers", f"{times} times its size")
    if bench.wants("selectors"):
        print()
        bench.heading("Selectors", "Declaring and subscribing", "The first publication", "A later one")
        for count in SELECTORS:
            bench.line(f"{count:,}", *map(figure, selectors(count, bench.reps)))
