"""Posts a second from eight clients on loopback, beside the same sends from eight threads. Both are synced.

The clients are threads of another process, each with one kept connection.
"""

import http.client
import json
import multiprocessing
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from urllib.parse import urlsplit

from benchmarks.harness import BODY
from wsr_mq import QueueManager
from wsr_mq.http import serve

CLIENTS = 8
EACH = 500
TOKEN = "benchmark"


def seconds_for_all(client):
    with ThreadPoolExecutor(CLIENTS) as pool:
        start = time.perf_counter()
        for running in [pool.submit(client) for _ in range(CLIENTS)]:
            running.result()
        return time.perf_counter() - start


def post_each(url):
    connection = http.client.HTTPConnection(urlsplit(url).netloc)
    headers = {"Authorization": f"Bearer {TOKEN}", "Content-Type": "application/json"}
    for _ in range(EACH):
        connection.request("POST", "/queues/in", json.dumps(BODY).encode(), headers)
        answer = connection.getresponse()
        text = answer.read()
        assert answer.status == 201, text
    connection.close()


def by_post(manager):
    with (
        serve(manager, port=0, queues=["in"], token=TOKEN) as server,
        multiprocessing.get_context("spawn").Pool(1) as clients,
    ):
        return clients.apply(seconds_for_all, [partial(post_each, server.url)])


def in_process(manager):
    def send_each():
        for _ in range(EACH):
            manager.send("in", BODY)

    return seconds_for_all(send_each)


def rate(folder, way):
    with QueueManager("bench", f"{folder}/posts.db") as manager:
        manager.create_queue("in")
        seconds = way(manager)
        assert manager.depth("in") == CLIENTS * EACH
    return CLIENTS * EACH / seconds


def run(bench):
    bench.heading("Work", "wsr_mq")
    bench.report("Posts from eight clients", partial(rate, way=by_post), "messages/s")
    bench.report("The same sends from eight threads, in process", partial(rate, way=in_process), "messages/s")
