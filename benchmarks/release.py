"""This tree beside the revision `--against`, at full sync. Rates are a second, so above 1 this tree wins.

Each side keeps its processes and stores through all rounds, so that a round is short and the disk drifts
little within it. This module also runs on the other revision, so it uses only what 0.1.0 has.
"""

import contextlib
import random
import threading
import time
from functools import partial

from benchmarks.extras import through_the_hub
from benchmarks.harness import BATCH, BODIES, BODY, rate
from benchmarks.queues import WsrMq
from benchmarks.revisions import imported_from, process_on, source_of
from wsr_mq import QueueManager
from wsr_mq.hcsc import Hcsc, QueueAdapter, Requester
from wsr_mq.http import serve

SECONDS = 0.25
TOKEN = "benchmark"
INBOX = "in"
RING = {"shop": "hub", "hub": "component", "component": "shop"}  # whom each manager transfers to

# What a process keeps between the jobs that it is given.
opened = contextlib.ExitStack()
kept = {}


def timed(count, work):
    start = time.perf_counter()
    work()
    return count / (time.perf_counter() - start)


def in_flight(name, count):
    requester = kept[name]

    def work():
        for call in [requester.send("echo", BODY) for _ in range(count)]:
            assert requester.reply(call, timeout=60).body == BODY

    return timed(count, work)


def one_at_a_time(name):
    return rate(partial(in_flight, name, 1), seconds=2 * SECONDS)


def sends():
    queue = kept["queue"]
    result = rate(lambda: queue.send(BODY), seconds=SECONDS)
    queue.q.purge("q")
    return result


def batched_sends(batches=40):
    queue = kept["queue"]
    result = timed(batches * BATCH, lambda: [queue.send_batch(BODIES) for _ in range(batches)])
    queue.q.purge("q")
    return result


def batched_receives(batches=40):
    queue = kept["queue"]
    queue.fill(batches * BATCH)
    return timed(batches * BATCH, lambda: [queue.take_batch(BATCH) for _ in range(batches)])


def listener(count=500):
    """From start() until the last of the messages has been committed."""
    queue, handled = kept["queue"], kept["handled"]
    queue.fill(count)
    handled.expect(count)

    def work():
        queue.q.start()
        assert handled.done.wait(60)
        queue.q.stop()

    result = timed(count, work)
    assert queue.q.depth("q") == 0
    return result


class Countdown:
    def expect(self, count):
        self._left, self.done = count, threading.Event()

    def __call__(self, message, context):
        self._left -= 1
        if not self._left:
            self.done.set()


WORK = {
    "Calls, 1,000 in flight": partial(in_flight, "near", 1000),
    "Calls, one at a time": partial(one_at_a_time, "near"),
    "Single sends": sends,
    "One listener": listener,
    "Sends, 100 to a commit": batched_sends,
    "Receives, 100 to a commit": batched_receives,
    "Calls across three processes over HTTP, 200 in flight": partial(in_flight, "far", 200),
    "Calls across three processes over HTTP, one at a time": partial(one_at_a_time, "far"),
}


def open_local(queue_folder, hub_folder):
    queue = kept["queue"] = opened.enter_context(contextlib.closing(WsrMq(queue_folder)))
    kept["handled"] = Countdown()
    queue.q.listen("q", kept["handled"])
    kept["near"] = opened.enter_context(through_the_hub(hub_folder))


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
def side(bench, source):
    """The process that does the work. It is also the shop of the ring."""
    with contextlib.ExitStack() as stack:
        processes = {name: stack.enter_context(process_on(source)) for name in RING}
        for process in processes.values():
            stack.callback(lambda process=process: process.submit(close).result())
        urls = {
            name: each.submit(open_server, name, bench.fresh()).result() for name, each in processes.items()
        }
        for process in processes.values():
            process.submit(join_ring, urls).result()
        processes["shop"].submit(open_local, bench.fresh(), bench.fresh()).result()
        yield processes["shop"]


def run(bench):
    rows = [work for work in WORK if bench.wants(work)]
    with (
        side(bench, imported_from()) as ours,
        side(bench, source_of(bench.against, bench.fresh())) as theirs,
    ):
        samples = {(work, process): [] for work in rows for process in (ours, theirs)}
        for _ in range(1 + bench.reps):  # the first round only warms the stores
            for work in random.sample(rows, len(rows)):
                for process in random.sample([ours, theirs], 2):
                    samples[work, process].append(process.submit(WORK[work]).result())
    bench.heading("Work, a second", "This tree", "Against", "There", "Ratio (range)")
    for work in rows:
        bench.ratio(work, samples[work, ours][1:], bench.against, samples[work, theirs][1:])
