"""PostgreSQL: beside procrastinate and bare SQL, with more processes, and behind a million messages."""

import asyncio
import contextlib
import multiprocessing
import os
import sys
import time
from functools import partial
from pathlib import Path

import psycopg

from benchmarks import backlog
from benchmarks.queues import Queue, WsrMq
from benchmarks.rates import COLUMNS, batched_sends, listener, sends, takes
from wsr_mq import QueueManager

DEPTH = 2000


class Procrastinate(Queue):
    def __init__(self, folder, store):
        import procrastinate

        self._app = procrastinate.App(connector=procrastinate.PsycopgConnector(conninfo=store))
        self._done = []

        @self._app.task(name="work")
        async def work(body):
            self._done.append(body)

        self._task = work
        self.q = self._app.open()
        self._app.schema_manager.apply_schema()

    def send(self, body):
        self._task.defer(body=body)

    def send_batch(self, bodies):
        self._task.batch_defer(*({"body": body} for body in bodies))

    def take(self):
        """Only warms up, and a worker is slow to start: `work` takes these messages with the others."""

    def work(self):
        async def run():
            async with self._app.open_async():
                start = time.perf_counter()
                await self._app.run_worker_async(wait=False, install_signal_handlers=False)
                return len(self._done) / (time.perf_counter() - start)

        return asyncio.run(run())


class BareSql(Queue):
    """One table and no history. One statement acknowledges a message and claims the next."""

    def __init__(self, folder, store):
        self.q = psycopg.connect(store, autocommit=True)
        self.q.execute("CREATE TABLE q (id bigserial PRIMARY KEY, held bool DEFAULT false, body text)")
        self.q.execute("CREATE INDEX ON q (id) WHERE NOT held")
        self.q.execute("SET enable_seqscan = off")
        self._held = 0

    def send(self, body):
        self.q.execute("INSERT INTO q (body) VALUES (%s)", [body])

    def send_batch(self, bodies):
        self.q.execute("INSERT INTO q (body) SELECT unnest(%s::text[])", [bodies])

    def take(self):
        self._held, _ = self.q.execute(
            "WITH done AS (DELETE FROM q WHERE id = %s) UPDATE q SET held = true WHERE id = "
            "(SELECT id FROM q WHERE NOT held ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED) RETURNING id, body",
            [self._held],
        ).fetchone()


def serve(store, gate):
    with QueueManager("bench", store) as qm:
        qm.listen("q", lambda message, context: None)
        gate.wait()
        qm.run()


def processes(queue, store, count):
    context = multiprocessing.get_context("spawn")
    gate = context.Barrier(count + 1)
    workers = [context.Process(target=serve, args=(store, gate)) for _ in range(count)]
    for worker in workers:
        worker.start()
    gate.wait(60)
    time.sleep(0.2)
    before, start = queue.q.depth("q"), time.perf_counter()
    time.sleep(1.5)
    after, elapsed = queue.q.depth("q"), time.perf_counter() - start
    for worker in workers:
        worker.terminate()
        worker.join()
    assert after, "the queue ran dry"
    return (before - after) / elapsed


@contextlib.contextmanager
def empty_stores():
    """Gives a function that returns the URL of a new schema."""
    sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
    from cluster import Cluster, Schemas

    with contextlib.ExitStack() as stack:
        url = os.environ.get("WSR_MQ_TEST_POSTGRES") or stack.enter_context(contextlib.closing(Cluster())).url
        schemas = stack.enter_context(contextlib.closing(Schemas(url)))
        stack.callback(schemas.recycle)
        yield partial(schemas.take, fresh=True)


def run(bench):
    with empty_stores() as new:

        def on(kind, timing, fill=0):
            return lambda folder: kind.measure(timing, fill, store=new())(folder)

        def workers(count, folder):
            store = new()
            return WsrMq.measure(partial(processes, store=store, count=count), 15_000, store=store)(folder)

        bench.heading(*COLUMNS)
        peers = {"procrastinate": on(Procrastinate, sends), "bare SQL": on(BareSql, sends)}
        bench.compare("Single sends", on(WsrMq, sends), peers)
        peers = {
            "procrastinate": on(Procrastinate, Procrastinate.work, 500),
            "bare SQL": on(BareSql, takes, DEPTH),
        }
        bench.compare("One listener", on(WsrMq, listener, DEPTH), peers)
        bench.compare("Four worker processes", partial(workers, 4), {"one": partial(workers, 1)})
        bench.compare(
            "Sends, 100 to a commit",
            on(WsrMq, batched_sends),
            {"procrastinate": on(Procrastinate, batched_sends)},
        )
        backlog.compare(bench, ["ready"], lambda: {"store": new()})
