"""Two worker processes charge orders through an API that allows 10 requests a second, and 3 at once.

They drain 150 new charges, beside a paced redrive of 50 that died in an outage. The API is a mock on
localhost, which answers 429 past either limit. It takes about 25 seconds.
"""

import json
import multiprocessing
import sys
import tempfile
import threading
import time
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import structlog

from wsr_mq import QueueManager

NEW_ORDERS = range(1, 151)
DEAD_ORDERS = range(1001, 1051)
RATE = 9.5  # under the API's 10, because the time from a claim to its request varies
REDRIVE_RATE = 3  # which leaves the rest to new orders

structlog.configure(logger_factory=structlog.ReturnLoggerFactory())  # remove this to see the log


# The shop


def work(store, port, ready, finished):
    """A worker process. It knows nothing of the other, nor of the limits."""
    with QueueManager("shop", store) as qm:

        @qm.listener("charges", concurrency=8)
        def charge(message, context):
            with closing(HTTPConnection("127.0.0.1", port, timeout=10)) as connection:
                connection.request("POST", "/charges", json.dumps(message.body))
                answer = connection.getresponse()
            if answer.status == 429:
                context.defer(int(answer.headers["Retry-After"]), whole_queue=True)
            elif answer.status != 204:
                raise RuntimeError(f"the API answered {answer.status}")

        qm.start()
        ready.wait()
        finished.wait()


def run_the_shop(store, port):
    """Returns how many charges it redrove, and how many are dead at the end."""
    with QueueManager("shop", store) as qm:
        leave_dead_charges(qm)
        qm.create_queue("charges", rate=RATE, max_in_flight=3)

        with two_workers(store, port):
            redriven = qm.redrive(rate=REDRIVE_RATE)
            for order in NEW_ORDERS:
                qm.send("charges", {"order": order})
            deadline = time.monotonic() + 100
            while qm.depth("charges"):
                if time.monotonic() > deadline:
                    sys.exit("The charges have not drained: turn on the log to see why.")
                time.sleep(0.2)
        return redriven, qm.depth("DMQ")


def leave_dead_charges(qm):
    """As last night's outage did."""
    qm.create_queue("charges")
    for order in DEAD_ORDERS:
        qm.send("charges", {"order": order})
    with qm.session() as session:
        for message in session.receive_many("charges", len(DEAD_ORDERS), timeout=0):
            session.reject(message, "the API was down")


@contextmanager
def two_workers(store, port):
    spawn = multiprocessing.get_context("spawn")
    ready, finished = spawn.Barrier(3), spawn.Event()
    workers = [spawn.Process(target=work, args=(store, port, ready, finished)) for _ in range(2)]
    for worker in workers:
        worker.start()
    try:
        ready.wait(60)
        yield
    finally:
        finished.set()
        for worker in workers:
            worker.join()


# The mock of the API


class Api(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), ChargeRequest)
        self.lock = threading.Lock()
        self.charges = []  # (when, order) of each request that it let in
        self.refused = 0
        self.at_once = 0
        self.most_at_once = 0

    def charge(self, order):
        """Returns whether the limits allowed it. Its second is any second, and not just one of the clock."""
        with self.lock:
            now = time.monotonic()
            in_last_second = sum(when > now - 1 for when, _ in self.charges)
            if in_last_second >= 10 or self.at_once >= 3:
                self.refused += 1
                return False
            self.charges.append((now, order))
            self.at_once += 1
            self.most_at_once = max(self.most_at_once, self.at_once)
        time.sleep(0.22)  # the bank takes its time
        with self.lock:
            self.at_once -= 1
        return True


class ChargeRequest(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.server.charge(body["order"]):
            self.send_response(204)
        else:
            self.send_response(429)
            self.send_header("Retry-After", "1")
        self.end_headers()

    def log_message(self, *arguments):
        pass


def per_second(instants):
    return (len(instants) - 1) / (instants[-1] - instants[0])


def main():
    with tempfile.TemporaryDirectory() as folder, Api() as api:
        threading.Thread(target=api.serve_forever, daemon=True).start()
        redriven, dead = run_the_shop(Path(folder, "shop.db"), api.server_port)
        api.shutdown()

    orders = sorted(order for _, order in api.charges)
    if orders != [*NEW_ORDERS, *DEAD_ORDERS]:
        sys.exit(f"Charges were lost or repeated: {orders}")
    requests = len(orders) + api.refused
    pace = per_second([when for when, _ in api.charges])
    redrive_pace = per_second([when for when, order in api.charges if order in DEAD_ORDERS])
    print(f"Charged once each: {len(NEW_ORDERS)} new orders and {redriven} redriven. Dead: {dead}.")
    print(f"Charges a second: {pace:.2f}. Of the redrive, while it lasted: {redrive_pace:.2f}.")
    print(f"Answered 429: {api.refused} of {requests} requests ({api.refused / requests:.1%}).")
    print(f"Most at once: {api.most_at_once}.")


if __name__ == "__main__":
    main()
