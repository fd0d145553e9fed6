"""The three programs. Each could run on a machine of its own, given an https URL for the next one.

Usage: machines.py shop|hub|component PORT NEXT_URL, with the shared tokens in TRANSFER_TOKEN and
INSPECT_TOKEN.
"""

import os
import sys

import structlog

from wsr_mq import QueueManager
from wsr_mq.hcsc import Hcsc, QueueAdapter, Requester
from wsr_mq.http import serve

TOKEN = os.environ.get("TRANSFER_TOKEN")
TOKENS = {"token": TOKEN, "inspect_token": os.environ.get("INSPECT_TOKEN")}


def shop(qm, port, hub_url):
    qm.create_transfer_queue("to_hub", manager="hub", queue="requests", ordered=True, backoff=0.1)
    qm.connect("hub", hub_url, token=TOKEN)
    qm.start()
    print("ready", flush=True)
    requester = Requester(qm, "to_hub")
    for line in sys.stdin:  # an order's number on each
        order = int(line)
        # It succeeds whether the hub is up or not.
        requester.send("billing", {"order": order}, client_correlation_id=f"order-{order}")


def hub(qm, port, component_url):
    qm.create_queue("requests", ordered=True)
    qm.create_transfer_queue("to_billing", manager="component", queue="orders", ordered=True, backoff=0.1)
    qm.connect("component", component_url, token=TOKEN)
    Hcsc(qm, reception="requests").add_service("billing", QueueAdapter("to_billing"))
    print(serve(qm, port=port, queues=["requests"], **TOKENS).url, flush=True)


def component(qm, port, next_url):
    qm.create_queue("orders", ordered=True, max_deliveries=3, backoff=0.1)
    qm.create_queue("invoices")

    @qm.listener("orders")
    def bill(message, context):
        if message.body["order"] == 404:
            raise LookupError("order 404 has no price")
        context.send("invoices", message.body["order"])  # commits with the receive

    print(serve(qm, port=port, queues=["orders"], **TOKENS).url, flush=True)


if __name__ == "__main__":
    name, port, next_url = sys.argv[1:]
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())  # remove this to see the log
    with QueueManager(name, f"{name}.db") as qm:
        {"shop": shop, "hub": hub, "component": component}[name](qm, int(port), next_url)
        qm.run()
