"""The shop is this process. The hub and the billing component are two others, reached only over HTTP."""

import contextlib
import socket
import subprocess
import sys
from urllib.parse import urlsplit

import pytest
from support import eventually

from wsr_mq import QueueManager, QueuePausedError, diagnose
from wsr_mq.hcsc import Requester
from wsr_mq.http import Remote, serve

TOKEN = "the-token-for-looking"

MACHINE = """
import os, sys
import structlog
from wsr_mq import ApplicationError, QueueManager
from wsr_mq.hcsc import CallAdapter, Hcsc, QueueAdapter
from wsr_mq.http import serve

structlog.configure(logger_factory=structlog.ReturnLoggerFactory())
name, *peers = sys.argv[1:]
qm = QueueManager(name, name + ".db")
retry = {"max_deliveries": 2, "backoff": 0}
qm.create_queue("requests", **retry)

def bill(message, context):
    if message.body == "expired":
        raise ApplicationError("the card has expired", code="card_expired")
    raise LookupError("no exchange rate")

def stock(request):
    raise ApplicationError("sold out", code="sold_out")

if name == "billing":
    qm.listen("requests", bill)
else:
    for peer, queue, url in zip(("shop", "billing"), ("replies", "requests"), peers):
        qm.create_transfer_queue("to_" + peer, manager=peer, queue=queue, **retry)
        qm.connect(peer, url)
    qm.create_transfer_queue("closed", manager="billing", queue="requests")
    qm.pause("closed", "send")
    hcsc = Hcsc(qm, reception="requests")
    hcsc.add_service("billing", QueueAdapter("to_billing"), transform=lambda order: order["card"])
    hcsc.add_service("closed", QueueAdapter("closed"))
    hcsc.add_service("stock", CallAdapter(stock))
qm.start()
print(serve(qm, port=0, queues=["requests"], inspect_token=os.environ["WSR_MQ_TOKEN"]).url, flush=True)
sys.stdin.read()
os._exit(0)
"""


@pytest.mark.slow
def test_one_command_on_the_requesters_machine_locates_each_case(cli, refused, tmp_path, monkeypatch):
    monkeypatch.setenv("WSR_MQ_TOKEN", TOKEN)
    with contextlib.ExitStack() as stack:
        processes = {}

        def start(name, *peers):
            (folder := tmp_path / name).mkdir()
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            process = subprocess.Popen([sys.executable, "-c", MACHINE, name, *peers], cwd=folder, **pipes)
            url = stack.enter_context(process).stdout.readline().strip()
            processes[url] = process
            return url

        def kill(url):
            processes[url].kill()
            processes[url].wait()
            keeper = stack.enter_context(socket.socket())  # so that nobody else gets the port
            keeper.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            keeper.bind(("127.0.0.1", urlsplit(url).port))

        store = tmp_path / "shop.db"
        shop = stack.enter_context(QueueManager("shop", store))
        shop.create_queue("replies")
        shop.create_transfer_queue("to_hub", manager="hub", queue="requests", max_deliveries=2, backoff=0)
        billing = start("billing")
        hub = start("hub", stack.enter_context(serve(shop, port=0, queues=["replies"])).url, billing)
        shop.connect("hub", hub)
        shop.start()
        requester = Requester(shop, "to_hub", reply_via="to_shop", replies="replies")
        remotes = [Remote(url, token=TOKEN) for url in (hub, billing)]

        def call(case, service="billing", card="valid"):
            requester.send(service, {"card": card} if card else {}, client_correlation_id=case)
            return case

        def check(case, state, manager, role, cause):
            eventually(lambda: diagnose(case, shop, *remotes).state == state)
            found = cli("diagnose", case, store, hub, billing, "--json").json()
            assert (found["state"], found["manager"], found["role"]) == (state, manager, role), case
            assert cause in found["cause"]

        check(call("1", card="expired"), "dead", "billing", "component", "card has expired")
        check(call("2"), "dead", "billing", "component", "LookupError")
        check(shop.send("to_hub", "no service is named"), "dead", "hub", "hcsc", "InvalidRequestError")
        check(call("4b", "biling"), "dead", "hub", "hcsc", "ServiceUnavailableError")
        check(call("4c", card=None), "dead", "hub", "hcsc", "TransformError")
        check(call("4d", "closed"), "dead", "hub", "hcsc", "SendError")
        check(call("7", "stock"), "fault", "hub", "component", "sold out")

        shop.pause("to_hub", "send")
        with pytest.raises(QueuePausedError):
            call("6")
        line = refused("diagnose", "6", store, hub, billing)
        assert "a send that raised" in line and "'to_hub' on 'shop' is paused for sending" in line
        shop.resume("to_hub")

        kill(billing)
        check(call("3"), "dead", "hub", "hcsc", billing)
        kill(hub)
        check(call("5"), "dead", "shop", "requester", hub)
