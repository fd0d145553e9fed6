"""This tree beside the revision `--against`, at full sync. Rates are a second, so above 1 this tree wins.

Each side keeps its processes and stores through all rounds, so that a round is short and the disk drifts
little within it. This module also runs on the other revision, so it uses only what 0.1.0 has.
"""

import contextlib
import random
import tempfile
import time
from functools import cache, partial

from benchmarks.extras import through_the_hub
from benchmarks.harness import BATCH, BODIES, BODY, Countdown, rate
from benchmarks.queues import WsrMq
from benchmarks.revisions import imported_from, process_on, source_of
from wsr_mq import QueueManager
from wsr_mq.hcsc import Hcsc, QueueAdapter, Requester
from wsr_mq.http import serve

SECONDS = 0.25
TOKEN = "benchmark"
INBOX = "in"
RING = {"shop": "hub", "hub": "component", "component": "shop"}  # whom each manager transfers to

# What a process keeps between the jobs that it is given. It opens only what the chosen rows use.
opened = contextlib.ExitStack()
kept = {}


def new_folder():
    return tempfile.mkdtemp(dir=kept["folder"])


def new_queue():
    return opened.enter_context(contextlib.closing(WsrMq(new_folder())))


@cache
def plain_queue():
    return new_queue()


@cache
def queue_with_listener(concurrency, seconds):
    queue, handled = new_queue(), Countdown(seconds)
    queue.q.listen("q", handled, concurrency=concurrency)
    return queue, handled


@cache
def near_requester():
    return opened.enter_context(through_the_hub(new_folder()))


def far_requester():
    return kept["far"]


def timed(count, work):
    start = time.perf_counter()
    work()
    return count / (time.perf_counter() - start)


def in_flight(get_requester, count):
    requester = get_requester()

    def work():
        for call in [requester.send("echo", BODY) for _ in range(count)]:
            assert requester.reply(call, timeout=60).body == BODY

    return timed(count, work)


def one_at_a_time(get_requester):
    return rate(partial(in_flight, get_requester, 1), seconds=2 * SECONDS)


def sends():
    queue = plain_queue()
    result = rate(lambda: queue.send(BODY), seconds=SECONDS)
    queue.q.purge("q")
    return result


def batched_sends(batches):
    queue = plain_queue()
    result = timed(batches * BATCH, lambda: [queue.send_batch(BODIES) for _ in range(batches)])
    queue.q.purge("q")
    return result


def batched_receives(batches):
    queue = plain_queue()
    queue.fill(batches * BATCH)
    return timed(batches * BATCH, lambda: [queue.take_batch(BATCH) for _ in range(batches)])


def listener(count, concurrency=1, seconds=0):
    """From start() until the last of the messages has been committed."""
    queue, handled = queue_with_listener(concurrency, seconds)
    queue.fill(count)
    handled.expect(count)

    def work():
        queue.q.start()
        assert handled.done.wait(60)
        queue.q.stop()

    result = timed(count, work)
    assert queue.q.depth("q") == 0
    return result


def local_rows(size):
    return {
        f"Calls, {size(1000):,} in flight": partial(in_flight, near_requester, size(1000)),
        "Calls, one at a time": partial(one_at_a_time, near_requester),
        "Single sends": sends,
        "One listener": partial(listener, size(500)),
        "Eight workers": partial(listener, size(1500), concurrency=8),
        "64 workers, 5 ms handlers": partial(listener, size(1500), concurrency=64, seconds=0.005),
        "Sends, 100 to a commit": partial(batched_sends, size(4000) // BATCH),
        "Receives, 100 to a commit": partial(batched_receives, size(4000) // BATCH),
    }


def ring_rows(size):
    calls = "Calls across three processes over HTTP"
    return {
        f"{calls}, {size(200):,} in flight": partial(in_flight, far_requester, size(200)),
        f"{calls}, one at a time": partial(one_at_a_time, far_requester),
    }


def keep_stores_in(folder):
    kept["folder"] = folder


def open_server(name, folder):
    qm = kept["manager"] = opened.enter_context(QueueManager(name, f"{folder}/{name}.db"))
    qm.create_queue(INBOX)
    qm.create_transfer_queue("out", manager=RING[name], queue=INBOX)
    return opened.enter_context(serve(qm, port=0, queues=[INBOX], token=TOKEN)).url


def answer(message, context):
    context.send("out", message.body, properties=message.properties)


def join_ring(urls):
    """A call is three transfers: to the hub, to the component, and the component's answer to the shop."""
    qm = kept["manager"]
    qm.connect(RING[qm.name], urls[RING[qm.name]], token=TOKEN)
    if qm.name == "shop":
        kept["far"] = Requester(qm, "out", replies=INBOX)
    elif qm.name == "hub":
        Hcsc(qm, INBOX).add_service("echo", QueueAdapter("out"))
    else:
        qm.listen(INBOX, answer)
    qm.start()


def close():
    opened.close()


@contextlib.contextmanager
def side(bench, source, with_ring):
    """The process that does the work. It is also the shop of the ring."""
    with contextlib.ExitStack() as stack:
        names = RING if with_ring else ["shop"]
        processes = {name: stack.enter_context(process_on(source)) for name in names}
        for process in processes.values():
            stack.callback(lambda process=process: process.submit(close).result())
        if with_ring:
            urls = {
                name: each.submit(open_server, name, bench.fresh()).result()
                for name, each in processes.items()
            }
            for process in processes.values():
                process.submit(join_ring, urls).result()
        processes["shop"].submit(keep_stores_in, bench.fresh()).result()
        yield processes["shop"]


def run(bench):
    on_the_ring = ring_rows(bench.size)
    work = local_rows(bench.size) | on_the_ring
    rows = [row for row in work if bench.wants(row)]
    with_ring = any(row in on_the_ring for row in rows)
    with (
        side(bench, imported_from(), with_ring) as ours,
        side(bench, source_of(bench.against, bench.fresh()), with_ring) as theirs,
    ):
        samples = {(row, process): [] for row in rows for process in (ours, theirs)}
        order = [ours, theirs]
        for _ in range(1 + bench.reps):  # the first round only opens and warms the stores
            order.reverse()
            for row in random.sample(rows, len(rows)):
                for process in order:
                    samples[row, process].append(process.submit(work[row]).result())
    bench.heading("Work, a second", "This tree", "Against", "There", "Ratio (range)")
    for row in rows:
        bench.ratio(row, samples[row, ours][1:], bench.against, samples[row, theirs][1:])
