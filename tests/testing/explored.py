"""Scenarios for `explore`: the examples' seven failure cases and their order saga."""

import runpy
from functools import partial
from pathlib import Path
from types import SimpleNamespace

from wsr_mq import JMSException, QueuePausedError, diagnose
from wsr_mq.hcsc import CallAdapter, Hcsc, QueueAdapter, Requester

EXAMPLES = Path(__file__).parents[2] / "examples"
cases = SimpleNamespace(**runpy.run_path(str(EXAMPLES / "failure_cases.py")))
saga = SimpleNamespace(**runpy.run_path(str(EXAMPLES / "order_saga.py")))
MANAGERS = ["shop", "hub", "billing"]
AGES = 10**8  # seconds; more than all the clock steps of a run

# The service, what differs from a good order, and the manager and queue where the one message ends.
CASES = {
    "1": ("billing", {"amount": 5000}, "billing", "charges"),
    "2": ("billing", {"country": "NZ"}, "billing", "charges"),
    "3": ("billing", {}, "hub", "to_billing"),
    "4a": (None, {}, "hub", "requests"),
    "4b": ("billing", {}, "hub", "requests"),
    "4c": ("billing", {"amount": "four"}, "hub", "requests"),
    "4d": ("billing", {}, "hub", "requests"),
    "5": ("billing", {}, "shop", "to_hub"),
    "6": ("billing", {}, "shop", "to_hub"),
    "7": ("quote", {"item": "caviar"}, "shop", "replies"),
}


def requester(qm):
    return Requester(qm, "to_hub", reply_via="to_shop", replies="replies")


def insist(simulation, send):
    """A send that a fault left in doubt is repeated, so it needs a key."""
    while not simulation.call("shop", send):
        pass


def held(simulation):
    """Every message that is left: its manager, its queue or the one that it died on, and whether it did."""
    return [
        (name, message.dead.source if message.dead else queue, bool(message.dead))
        for name in MANAGERS
        for queue in simulation[name].queues()
        for message in simulation[name].browse(queue)
    ]


def failure_case(case, simulation):
    """Whatever else goes wrong, the call ends where its case says, and `diagnose` finds it there."""
    service, changes, manager, queue = CASES[case]

    def tries(name):
        """Only the queue of the case gives up, so that no fault ends the call on its way there."""
        return {"max_deliveries": 3 if name == queue else None}

    def shop(qm):
        qm.create_transfer_queue("to_hub", manager="hub", queue="requests", **tries("to_hub"))
        qm.create_queue("replies")
        if case == "6":
            qm.pause("to_hub", side="send")

    def hub(qm):
        qm.create_queue("requests", **tries("requests"))
        qm.create_transfer_queue("to_shop", manager="shop", queue="replies")
        qm.create_transfer_queue("to_billing", manager="billing", queue="charges", **tries("to_billing"))
        hcsc = Hcsc(qm)
        hcsc.add_service("billing", QueueAdapter("to_billing"), transform=cases.to_charge)
        hcsc.add_service("quote", CallAdapter(simulation.external(cases.quote)))
        if case == "4b":
            hcsc.stop_service("billing")
        if case == "4d":
            qm.pause("to_billing", side="send")

    def billing(qm):
        qm.create_queue("charges", **tries("charges"))
        qm.create_queue("invoices")
        qm.listen("charges", cases.bill)

    def send(qm):
        if service is None:
            return qm.send("to_hub", cases.ORDER, properties={"CSCCorrelationID": "call"}, dedup_key="call")
        return requester(qm).send(
            service, cases.ORDER | changes, client_correlation_id="call", dedup_key="call"
        )

    for name, setup in zip(MANAGERS, (shop, hub, billing), strict=True):
        simulation.add(name, setup)
    if away := {"3": "billing", "5": "hub"}.get(case):
        simulation.down(away, AGES)
    subject = "call"
    try:
        insist(simulation, send)
    except JMSException as error:
        subject = error
    simulation.run()
    assert isinstance(subject, QueuePausedError) == (case == "6"), subject
    assert held(simulation) == ([] if case == "6" else [(manager, queue, case != "7")])
    found = diagnose(subject, *(simulation[name] for name in MANAGERS))
    if case == "7":
        assert "we do not sell caviar" in found.cause, found
    else:
        assert (found.manager, found.queue) == (manager, queue), found
        assert (found.state == "dead") == (case != "6"), found


def order_saga(item, simulation):
    """The item is reserved once, and is then shipped or released once, as the one reply says."""
    effects, hubs = {}, []

    @simulation.external
    def warehouse(request):
        effects.setdefault(request.idempotency_key, request.service)
        return request.body

    def shop(qm):
        qm.create_transfer_queue("to_hub", manager="hub", queue="requests")
        qm.create_queue("replies")

    def hub(qm):
        qm.create_queue("requests")
        qm.create_transfer_queue("to_shop", manager="shop", queue="replies")
        qm.create_transfer_queue("to_billing", manager="billing", queue="charges")
        hubs.append(hcsc := Hcsc(qm))
        for name in ("reserve", "release", "ship"):
            hcsc.add_service(name, CallAdapter(warehouse))
        hcsc.add_service("charge", QueueAdapter("to_billing", reply_via="to_hub"))
        hcsc.process("order", persistent=True)(saga.order)

    def billing(qm):
        qm.create_transfer_queue("to_hub", manager="hub", queue="requests")
        qm.create_queue("charges")
        qm.listen("charges", saga.charge)

    for name, setup in zip(MANAGERS, (shop, hub, billing), strict=True):
        simulation.add(name, setup)
    insist(
        simulation,
        lambda qm: requester(qm).send("order", item, client_correlation_id="call", dedup_key="call"),
    )
    simulation.run()
    reply = requester(simulation["shop"]).reply("call", timeout=0)
    paid = item != "coffee"
    if reply.fault:
        assert reply.fault.code == "timeout"
        assert not paid or any(fault.kind in ("clock_forward", "delay") for fault in simulation.faults)
    else:
        assert reply.body == {"shipped": item, "receipt": f"paid for {item}"}
    assert list(effects.values()) == ["reserve", "release" if reply.fault else "ship"]
    # A charge that timed out is withdrawn, or expires. If billing had it by then, its reply is late.
    was_charged = any(event.kind == "message.consumed" for event in simulation["billing"].events("call"))
    left = held(simulation)
    expired = [("hub", "to_billing", True), ("billing", "charges", True)] if reply.fault else []
    late = [("hub", "requests", True)] * bool(paid and reply.fault and was_charged)
    assert [place for place in left if place not in expired] == late
    assert not hubs[-1].instances()


SCENARIOS = {
    **{f"case-{case}": partial(failure_case, case) for case in CASES},
    "saga-paid": partial(order_saga, "tea"),
    "saga-unpaid": partial(order_saga, "coffee"),
}
