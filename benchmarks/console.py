"""How long the console's pages take with a million messages, 100,000 dead ones and a 64 MiB body."""

import time

from werkzeug.test import Client

from benchmarks.harness import BODY, figure
from wsr_mq import QueueManager
from wsr_mq.console import wsgi_app

READY, DEAD, STEP = 1_000_000, 100_000, 2000


def fill(qm, queue, count):
    for _ in range(count // STEP):
        with qm.session() as session:
            ids = [session.send(queue, BODY, properties={"region": "east"}) for _ in range(STEP)]
    return ids[-1]


def run(bench):
    with QueueManager("shop", f"{bench.fresh()}/shop.db", durability="process") as qm:
        for queue in ("orders", "charges", "files"):
            qm.create_queue(queue)
        dead = fill(qm, "charges", DEAD)
        for _ in range(DEAD // STEP):
            with qm.session() as session:
                for message in session.receive_many("charges", STEP):
                    session.reject(message, "no such card")
        last, large = fill(qm, "orders", READY), qm.send("files", "x" * 64 * 2**20)
        client = Client(wsgi_app(qm, token="a-secret-for-benchmarks", allow_changes=True))
        group = "m=0&queue=DMQ&source=charges&reason=rejected&error_type=Rejected"
        pages = {
            "Overview": "/",
            "A queue of a million": "/queue?m=0&queue=orders",
            "The same, with a selector that matches none": "/queue?m=0&queue=orders&selector=region='west'",
            "The dead queue": "/queue?m=0&queue=DMQ",
            "Dead messages in groups": "/dead",
            "A group of 100,000": f"/dead/group?{group}",
            "A dead message": f"/message?m=0&queue=DMQ&id={dead}",
            "A message of 64 MiB": f"/message?m=0&queue=files&id={large}",
            "A search": f"/search?q={last}",
        }
        bench.heading("Page", f"Slowest of {bench.reps}", "Size")
        for name, path in pages.items():
            times = []
            for _ in range(bench.reps):
                start = time.perf_counter()
                answer = client.get(
                    path, headers={"Authorization": "Bearer a-secret-for-benchmarks"}, follow_redirects=True
                )
                times.append(time.perf_counter() - start)
                assert answer.status_code == 200, path
            bench.line(name, f"{figure(max(times) * 1000)} ms", f"{figure(len(answer.data) / 1024)} KiB")
