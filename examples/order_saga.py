"""A persistent process reserves an item, waits for the payment, and then ships or releases it.

One order is paid, one times out and is released, and one survives a restart of the hub.
"""

import contextlib
import tempfile
from pathlib import Path

import structlog

from wsr_mq import QueueManager, run_until_idle
from wsr_mq.hcsc import CallAdapter, Hcsc, QueueAdapter, Requester
from wsr_mq.testing import VirtualClock

WAREHOUSE = {}  # by idempotency key, so that a repeated call changes nothing


def warehouse(request):
    WAREHOUSE.setdefault(request.idempotency_key, f"{request.service} {request.body}")
    return request.body


def order(request, process):
    item = process.invoke("reserve", request.body)
    process.compensate("release", item)  # invoked only if the process ends in a fault
    receipt = process.invoke("charge", item, timeout=600)  # waits, holding no worker
    return {"shipped": process.invoke("ship", item), "receipt": receipt}


def charge(message, context):
    if message.body != "coffee":  # that customer never pays
        context.reply(f"paid for {message.body}")


@contextlib.contextmanager
def running_hub(folder, clock, shop, billing):
    """All that the hub's program does when it starts."""
    with QueueManager("hub", Path(folder, "hub.db"), clock=clock) as hub:
        hub.create_queue("requests")
        hub.create_transfer_queue("to_shop", manager="shop", queue="replies")
        hub.create_transfer_queue("to_billing", manager="billing", queue="charges")
        for peer in (shop, billing):
            hub.connect(peer.name, peer)
            peer.connect("hub", hub)

        hcsc = Hcsc(hub, reception="requests")
        for name in ("reserve", "release", "ship"):
            hcsc.add_service(name, CallAdapter(warehouse))
        hcsc.add_service("charge", QueueAdapter("to_billing", reply_via="to_hub"))
        hcsc.process("order", persistent=True)(order)
        yield hub, hcsc


def waiting(hcsc):
    return ", ".join(sorted(instance.client_correlation_id for instance in hcsc.instances()))


def show_reply(requester, call_id):
    reply = requester.reply(call_id, timeout=0)
    print(f"  {call_id}:", f"fault {reply.fault.code}" if reply.fault else reply.body)


def main(folder, clock, shop, billing):
    shop.create_transfer_queue("to_hub", manager="hub", queue="requests")
    shop.create_queue("replies")
    requester = Requester(shop, "to_hub", reply_via="to_shop", replies="replies")

    billing.create_transfer_queue("to_hub", manager="hub", queue="requests")
    billing.create_queue("charges")
    billing.listen("charges", charge)

    with running_hub(folder, clock, shop, billing) as (hub, hcsc):
        requester.send("order", "tea", client_correlation_id="order-1")
        requester.send("order", "coffee", client_correlation_id="order-2")
        run_until_idle(shop, hub)  # a real application calls start() on each instead
        print("Waiting for the payment:", waiting(hcsc))

        run_until_idle(shop, hub, billing)
        show_reply(requester, "order-1")

        print("Ten minutes later:")
        clock.advance(600)
        run_until_idle(shop, hub, billing)
        show_reply(requester, "order-2")

        requester.send("order", "cocoa", client_correlation_id="order-3")
        run_until_idle(shop, hub)  # the hub stops before billing has answered

    with running_hub(folder, clock, shop, billing) as (hub, hcsc):
        print("Waiting after the restart:", waiting(hcsc))
        run_until_idle(shop, hub, billing)
        show_reply(requester, "order-3")

        print("The warehouse's record:", *WAREHOUSE.values(), sep="\n  ")
        print("Live instances:", len(hcsc.instances()))


if __name__ == "__main__":
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())  # remove this to see the log
    clock = VirtualClock()  # the ten minutes take no real time
    with (
        tempfile.TemporaryDirectory() as folder,
        QueueManager("shop", Path(folder, "shop.db"), clock=clock) as shop,
        QueueManager("billing", Path(folder, "billing.db"), clock=clock) as billing,
    ):
        main(folder, clock, shop, billing)
