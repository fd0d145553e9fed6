"""Eight handler bugs, each with its cure. `explore` finds every bug, and passes every cure.

`pytest examples/test_gallery.py -rP -k found` shows each failure's report.
"""

import functools

import pytest

from wsr_mq.hcsc import CallAdapter, Hcsc, QueueAdapter, Requester
from wsr_mq.testing import explore


def add_listener(simulation, handler, **options):
    """The manager "shop", with a handler on its queue "in"."""

    def setup(qm):
        qm.create_queue("in")
        qm.create_queue("out")
        qm.listen("in", handler, **options)

    simulation.add("shop", setup)


def add_hub(simulation, declare):
    """The manager "hub", with the services that `declare(hcsc)` adds."""

    def setup(qm):
        qm.create_queue("requests")
        qm.create_queue("replies")
        qm.create_transfer_queue("to_billing", manager="billing", queue="charges")
        declare(Hcsc(qm, "requests"))

    simulation.add("hub", setup)


def call(simulation, service, body):
    """Runs one call to its end, and returns the reply or None."""

    def requester():  # a crash replaces the manager
        return Requester(simulation["hub"], "requests", reply_via="replies", replies="replies")

    call_id = requester().send(service, body)
    simulation.run()
    return requester().reply(call_id, timeout=0)


def repeated_effect(simulation, cured):
    """A rollback cannot undo a call, so a redelivery reserves again. Cure: pass a key."""
    reservations = {}

    @simulation.external
    def warehouse(item, key):
        reservations[key or len(reservations)] = item

    def reserve(request):
        warehouse(request.body, key=request.idempotency_key if cured else None)

    add_hub(simulation, lambda hcsc: hcsc.add_service("reserve", CallAdapter(reserve)))
    call(simulation, "reserve", "tea")
    assert list(reservations.values()) == ["tea"], "not reserved once"


def lost_update(simulation, cured):
    """Two handlers read the same balance, and the second write wins. Cure: add inside the commit."""

    def deposit(message, context):
        if cured:
            context.enlist(lambda db: db.execute("UPDATE account SET balance = balance + ?", [message.body]))
        else:
            [(balance,)] = simulation.query("shop", "SELECT balance FROM account")
            context.enlist(lambda db: db.execute("UPDATE account SET balance = ?", [balance + message.body]))

    add_listener(simulation, deposit, concurrency=2)
    simulation.query("shop", "CREATE TABLE account AS SELECT 0 AS balance")
    for amount in (10, 20):
        simulation["shop"].send("in", amount)
    simulation.run()
    assert simulation.query("shop", "SELECT balance FROM account") == [(30,)], "a deposit is missing"


def order_dependence(simulation, cured):
    """While the first change waits for its retry, the second overtakes it. Cure: send them in a group."""
    customer = {}
    update = simulation.external(customer.update)

    add_listener(simulation, lambda message, context: update(address=message.body))
    for address in ("Old Street", "New Street"):
        simulation["shop"].send("in", address, group="customer-7" if cured else None)
    simulation.run()
    assert customer == {"address": "New Street"}, "the older address won"


def swallowed_failure(simulation, cured):
    """The handler hides an outage, so its message is consumed. Cure: let the exception out."""
    shipped = set()
    ship = simulation.external(shipped.add)

    def dispatch(message, context):
        try:
            ship(message.body)
        except ConnectionError:
            context.log.warning("the carrier is down")
            if cured:
                raise

    add_listener(simulation, dispatch)
    simulation["shop"].send("in", "A1")
    simulation.run()
    assert shipped == {"A1"}, "never shipped"


def send_beside_the_context(simulation, cured):
    """The manager's send commits alone, and stays when the delivery fails. Cure: send in the context."""

    def invoice(message, context):
        sender = context if cured else simulation["shop"]
        sender.send("out", message.body)

    add_listener(simulation, invoice)
    simulation["shop"].send("in", "A1")
    simulation.run()
    assert simulation["shop"].depth("out") == 1, "not invoiced once"


def shared_key(simulation, cured):
    """A call's steps share `common_id`, so the second looks like a repeat. Cure: `idempotency_key`."""
    payments = {}
    gateway = simulation.external(payments.setdefault)

    def pay(request):
        return gateway(request.idempotency_key if cured else request.common_id, request.body)

    def order(request, process):
        process.invoke("pay", "deposit")
        process.invoke("pay", "balance")

    def declare(hcsc):
        hcsc.add_service("pay", CallAdapter(pay))
        hcsc.process("order")(order)

    add_hub(simulation, declare)
    call(simulation, "order", "tea")
    assert list(payments.values()) == ["deposit", "balance"], "not paid in full"


def process_not_deterministic(simulation, cured):
    """The process runs again after its wait, and finds other stock. Cure: read it in a step."""
    stock = {"tea"}

    def order(request, process):
        def look():
            return request.body in stock

        in_stock = process.step("look", look) if cured else look()
        outcome = process.invoke("pick" if in_stock else "backorder", request.body)
        process.sleep(3600)  # the customer may still cancel
        return outcome

    def declare(hcsc):
        hcsc.add_service("pick", CallAdapter(lambda request: stock.discard(request.body)))
        hcsc.add_service("backorder", CallAdapter(lambda request: "backordered"))
        hcsc.process("order", persistent=True)(order)

    add_hub(simulation, declare)
    assert call(simulation, "order", "tea"), "the order died"


def missing_compensation(simulation, cured):
    """Billing is away, the order times out, and its item stays reserved. Cure: `compensate`."""
    reserved = set()
    reserve, release = simulation.external(reserved.add), simulation.external(reserved.discard)

    def order(request, process):
        process.invoke("reserve", request.body)
        if cured:
            process.compensate("release", request.body)
        return process.invoke("charge", request.body, timeout=60)

    def declare(hcsc):
        hcsc.add_service("reserve", CallAdapter(lambda request: reserve(request.body)))
        hcsc.add_service("release", CallAdapter(lambda request: release(request.body)))
        hcsc.add_service("charge", QueueAdapter("to_billing", reply_via="to_hub"))
        hcsc.process("order", persistent=True)(order)

    def billing(qm):
        qm.create_queue("charges")
        qm.create_transfer_queue("to_hub", manager="hub", queue="requests")
        qm.listen("charges", lambda message, context: context.reply("paid"))

    add_hub(simulation, declare)
    simulation.add("billing", billing)
    simulation.down("billing", 90)
    reply = call(simulation, "order", "tea")
    assert reserved == (set() if reply.fault else {"tea"}), "a failed order holds stock"


SYMPTOMS = {
    repeated_effect: "not reserved once",
    lost_update: "a deposit is missing",
    order_dependence: "the older address won",
    swallowed_failure: "never shipped",
    send_beside_the_context: "not invoiced once",
    shared_key: "not paid in full",
    process_not_deterministic: "the order died",
    missing_compensation: "a failed order holds stock",
}
LONG = (process_not_deterministic, missing_compensation)


@pytest.mark.parametrize("scenario", SYMPTOMS)
def test_the_bug_is_found(scenario):
    with pytest.raises(AssertionError, match=SYMPTOMS[scenario]) as caught:
        explore(functools.partial(scenario, cured=False), overlap=True)
    print(caught.value, *getattr(caught.value, "__notes__", ()), sep="\n")


@pytest.mark.parametrize(
    "scenario", [pytest.param(each, marks=[pytest.mark.slow] if each in LONG else []) for each in SYMPTOMS]
)
def test_the_cure_survives_every_fault(scenario):
    assert explore(functools.partial(scenario, cured=True), overlap=True) > 1
