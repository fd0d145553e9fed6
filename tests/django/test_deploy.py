"""The example shop takes a rolling deploy under load, with gunicorn and two workers on PostgreSQL."""

import contextlib
import copy
import itertools
import json
import re
import shutil
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit
from urllib.request import urlopen

import pytest
from shops import copy_of_shop
from support import eventually

from wsr_mq import QueueManager, Rate

pytestmark = [pytest.mark.slow, pytest.mark.posix("gunicorn")]
PATIENCE = 120  # seconds; it only keeps a failure from hanging
CUSTOMERS = 4

# The folder is beside the releases, so that a charge fails once whichever of them tries it again.
FAILING_GATEWAY = """
from pathlib import Path


def charge(cents, idempotency_key, as_usual=charge):
    tried = Path("../tried", str(cents))
    if cents % 10 == 0 and not tried.exists():
        tried.touch()
        raise ConnectionError(f"the gateway dropped {cents}")
    return as_usual(cents, idempotency_key)
"""


@pytest.fixture(params=["postgres"])
def old(request):
    with copy_of_shop(request) as shop:
        shop.env |= {"HOME": str(shop.folder), "XDG_RUNTIME_DIR": str(shop.folder)}
        shop.append("gateway.py", FAILING_GATEWAY)
        (shop.folder.parent / "tried").mkdir()
        shop.run("manage.py", "migrate")
        yield shop


def release_with_a_higher_rate(old):
    new = copy.copy(old)
    new.folder = shutil.copytree(old.folder, old.folder.with_name("new"))
    new.env = old.env | {"HOME": str(new.folder), "XDG_RUNTIME_DIR": str(new.folder)}  # gunicorn's socket
    source = new.folder / "shop" / "queues.py"
    source.write_text(source.read_text().replace("Rate(20,", "Rate(200,"))
    return new


class Customers:
    """Each orders, asks until it has a receipt, and orders again. So a slow machine builds no backlog."""

    def __init__(self, port):
        self.url = f"http://127.0.0.1:{port}/orders"
        self.prices = itertools.count(1)
        self.paid = []
        self.leaving = threading.Event()

    def call(self, path="", data=None):
        with urlopen(self.url + path, data, timeout=PATIENCE) as answer:  # raises if the request fails
            return json.load(answer)

    def receipts(self, order):
        time.sleep(0.2)  # which leaves the processor to the processes that are starting
        return self.call(f"/{order}")["receipts"]

    def buy(self):
        cents = next(self.prices)
        order = self.call(data=f"sku=A1&cents={cents}".encode())["order"]
        eventually(lambda: self.receipts(order), PATIENCE)
        self.paid.append(cents)

    def keep_buying(self):
        while not self.leaving.is_set():
            self.buy()

    @contextlib.contextmanager
    def buying(self):
        with ThreadPoolExecutor(CUSTOMERS) as pool:
            self.visits = [pool.submit(self.keep_buying) for _ in range(CUSTOMERS)]
            try:
                yield
            finally:
                self.leaving.set()
                for visit in self.visits:
                    visit.result()

    def wait_for_more_sales(self):
        goal = len(self.paid) + 10
        eventually(lambda: len(self.paid) >= goal or any(visit.done() for visit in self.visits), PATIENCE)


def start_web(stack, release, server):
    options = ["--workers=2", f"--bind=fd://{server.fileno()}", "--access-logfile=access"]
    options.append("--access-logformat=%(m)s %(p)s")
    (release.folder / "access").touch()
    return stack.enter_context(
        release.running("-m", "gunicorn", *options, "shop.wsgi", pass_fds=[server.fileno()])
    )


def wait_until_both_web_workers_have_sent(release):
    access = release.folder / "access"
    eventually(lambda: len(set(re.findall(r"POST <(\d+)>", access.read_text()))) == 2, PATIENCE)


def start_worker(stack, release, qm, log):
    process = stack.enter_context(release.running("manage.py", "mq_worker", stderr=log))
    eventually(lambda: process.pid in [worker.pid for worker in qm.workers()], PATIENCE)
    return process


def stop(process):
    process.terminate()
    assert process.wait(PATIENCE) == 0


@pytest.mark.timeout(600)
def test_a_rolling_deploy_changes_a_rate_and_fails_no_request(old, postgres_url, tmp_path):
    new = release_with_a_higher_rate(old)
    with contextlib.ExitStack() as stack:
        qm = stack.enter_context(QueueManager("shop", database_url(postgres_url, old)))
        log = stack.enter_context(open(tmp_path / "log", "a"))
        server = stack.enter_context(socket.create_server(("127.0.0.1", 0)))  # both releases accept on it
        customers = Customers(server.getsockname()[1])
        old_web = start_web(stack, old, server)
        old_workers = [start_worker(stack, old, qm, log) for _ in range(2)]
        with customers.buying():
            wait_until_both_web_workers_have_sent(old)
            customers.wait_for_more_sales()
            assert qm.options("charges")["rate"] == Rate(20, burst=5)

            start_web(stack, new, server)
            wait_until_both_web_workers_have_sent(new)
            stop(old_web)
            for worker in old_workers:
                start_worker(stack, new, qm, log)
                stop(worker)
                customers.wait_for_more_sales()

        eventually(lambda: not any(qm.depth(queue) for queue in qm.queues() if queue != "DMQ"), PATIENCE)
        assert qm.depth("DMQ") == 0
        assert qm.options("charges")["rate"] == Rate(200, burst=5)

    code = (
        "from shop.models import Payment\nprint(sorted(each.order.cents for each in Payment.objects.all()))"
    )
    assert json.loads(new.evaluate(code)) == sorted(customers.paid)

    # Each failure is one record in the format of the shop's LOGGING, with the frames of the shop's code.
    records = re.split(r"^\d{4}-\d\d-\d\d \S+ ", (tmp_path / "log").read_text(), flags=re.MULTILINE)
    failure = r"ERROR wsr_mq .*Traceback.*queues\.py.*gateway\.py.*ConnectionError: the gateway dropped (\d+)"
    matches = [re.match(failure, record, re.DOTALL) for record in records]
    dropped = sorted(int(match[1]) for match in matches if match)
    assert dropped == sorted(cents for cents in customers.paid if cents % 10 == 0)
    assert len(dropped) >= 3


def database_url(postgres_url, shop):
    return urlsplit(postgres_url)._replace(path=f"/{shop.env['PGDATABASE']}").geturl()
