"""Persistent processes in the simulator, with a fault at every commit."""

import collections

import pytest

from wsr_mq.hcsc import CallAdapter, Hcsc, QueueAdapter, Requester
from wsr_mq.testing import Fault, Simulation

PATIENT = {"max_deliveries": None, "backoff": 1}
# The fault that ends the order, and what the warehouse is told.
ENDINGS = {
    "paid": (None, ["hold", "ship"]),
    "silent": ("timeout", ["hold", "release"]),
    "declined": ("card", ["hold", "release"]),
}


class Orders:
    def __init__(self, simulation):
        self.simulation = simulation
        self.charges = collections.defaultdict(set)  # the ids of the messages that reached billing, by body
        self.quotes = collections.defaultdict(list)  # idempotency keys, by order
        for setup in (self.shop, self.hub, self.billing):
            simulation.add(setup.__name__, setup)

    def shop(self, qm):
        qm.create_transfer_queue("to_hub", manager="hub", queue="requests", **PATIENT)
        qm.create_queue("replies")
        self.requester = Requester(qm, "to_hub", reply_via="to_shop", replies="replies")

    def hub(self, qm):
        qm.create_queue("requests", **PATIENT)
        qm.create_queue("warehouse")
        qm.create_transfer_queue("to_shop", manager="shop", queue="replies", **PATIENT)
        qm.create_transfer_queue("to_billing", manager="billing", queue="charges", **PATIENT)
        self.hcsc = hcsc = Hcsc(qm)
        hcsc.add_service("quote", CallAdapter(lambda r: self.quotes[r.body].append(r.idempotency_key)))
        hcsc.add_service("warehouse", QueueAdapter("warehouse"))
        hcsc.add_service("charge", QueueAdapter("to_billing", reply_via="to_hub"))

        @hcsc.process("order", persistent=True)
        def order(request, process):
            process.invoke("quote", request.body)
            process.invoke("warehouse", [request.body, "hold"])
            process.compensate("warehouse", [request.body, "release"])
            process.compensate("charge", f"void {request.body}")
            note = process.receive("approve")
            process.invoke("charge", request.body, timeout=30 * 86400)
            process.sleep(60)
            process.invoke("warehouse", [request.body, "ship"])
            return note

    def billing(self, qm):
        qm.create_queue("charges", **PATIENT)
        qm.create_transfer_queue("to_hub", manager="hub", queue="requests", **PATIENT)

        @qm.listener("charges")
        def charge(message, context):
            self.charges[message.body].add(message.id)
            if message.body == "declined":
                context.reply({"code": "card", "message": "declined"}, type="CSCFault")
            elif message.body != "silent":
                context.reply("done")

    def place(self, *names):
        for name in names:
            self.requester.send("order", name, client_correlation_id=name)
            self.requester.signal(name, "approve", "fine")
        self.simulation.run()
        self.simulation.check()
        hub = self.simulation["hub"]
        for name in names:
            code, told = ENDINGS[name]
            reply = self.requester.reply(name, timeout=0)
            assert (reply.body, reply.fault and reply.fault.code) == (None if code else "fine", code)
            assert [m.body[1] for m in hub.browse("warehouse") if m.body[0] == name] == told
            assert (len(self.charges[name]), len(self.charges[f"void {name}"])) == (1, int(bool(code)))
            assert len(set(self.quotes[name])) == 1
            assert len(self.quotes[name]) <= 1 + len(self.simulation.faults)
        assert (self.hcsc.instances(), hub.depth("requests"), hub.depth("DMQ")) == ([], 0, 0)
        assert self.simulation["shop"].depth("replies") == 0


def test_each_ending_passes_the_simulators_check():
    with Simulation(faults=[]) as simulation:
        Orders(simulation).place(*ENDINGS)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["crash_before", "crash_after", "store_failure"])
@pytest.mark.parametrize("name", ENDINGS)
def test_a_fault_at_any_commit_leaves_one_reply_and_each_queued_step_sent_once(name, kind):
    with Simulation(faults=[]) as simulation:
        Orders(simulation).place(name)
        commits = simulation.commits
    assert commits > 15
    for at in range(commits):
        with Simulation(faults=[Fault(kind, at)]) as simulation:
            Orders(simulation).place(name)
            assert simulation.faults == [Fault(kind, at)]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(10))
def test_orders_end_once_under_random_faults(seed):
    with Simulation(seed) as simulation:
        Orders(simulation).place(*ENDINGS)
