"""Orders that a persistent process sees through, with timers, signals, deferrals, time limits and topics."""

import random
from collections import Counter

from wsr_mq.hcsc import CallAdapter, Hcsc, QueueAdapter, Requester
from wsr_mq.testing import Simulation

# The answers that each kind of order may get, whatever the faults.
ANSWERS = {
    "paid": ["shipped"],
    "deferred": ["shipped"],  # billing puts it off more often than its queue allows deliveries
    "slow": ["shipped"],  # billing's first try passes its time limit
    "racing": ["shipped", "timeout"],  # billing answers about when the hub gives up
    "unpaid": ["timeout"],
    "unapproved": ["timeout"],
    "declined": ["declined"],
    "cancelled": ["cancelled"],
}
AGES = 10**8  # seconds; more than all the clock steps of a run
RETRIES = {"max_deliveries": 3, "backoff": 2}
TIME_LIMIT, TIMEOUT, REST = 10, 600, 60
MANAGERS = ["shop", "hub", "billing"]
MAILED = ("order-0", "order-2")


def run_flow(seed, faults=None, kinds=None):
    """Places orders, by default of three kinds, checks how they ended, and returns the closed simulation."""
    chance = random.Random(seed)
    kinds = kinds or chance.choices(list(ANSWERS), k=3)
    with Simulation(seed, faults, overlap=chance.random() < 0.5) as simulation:
        flow = Flow(simulation, kinds)
        for act in (flow.place, flow.decide):
            for call in flow.calls:
                act(call)
                if chance.random() < 0.3:
                    simulation.run(duration=chance.choice([1, REST, TIMEOUT]))
                if chance.random() < 0.15:
                    simulation.down(chance.choice(["hub", "billing"]), chance.choice([5, 2 * TIMEOUT]))
            simulation.check()  # while instances wait
        flow.finish()
    return simulation


def call_of(message):
    return message.properties["CSCCorrelationID"]


def record(context, call, what):
    context.enlist(lambda connection: connection.execute("INSERT INTO results VALUES (?, ?)", (call, what)))


class Flow:
    def __init__(self, simulation, kinds):
        self.simulation = simulation
        self.calls = {f"order-{n}": kind for n, kind in enumerate(kinds)}
        self.effects = {}  # at the warehouse, by idempotency key
        self.tries = Counter()  # at billing
        self.warehouse = simulation.external(self.effects.setdefault)
        for name in MANAGERS:
            simulation.add(name, getattr(self, name))
            simulation.query(name, "CREATE TABLE results (call, what)")

    def shop(self, qm):
        qm.create_transfer_queue(
            "to_hub", manager="hub", queue="requests", ordered=True, dedup_window=AGES, **RETRIES
        )
        qm.create_queue("replies", **RETRIES)
        qm.listen("replies", self.take_reply)

    def hub(self, qm):
        qm.create_queue("requests", **RETRIES)
        qm.create_transfer_queue("to_shop", manager="shop", queue="replies")
        qm.create_transfer_queue("to_billing", manager="billing", queue="charges")
        qm.create_transfer_queue("to_news", manager="billing", queue="news")
        qm.create_queue("ledger")
        qm.create_topic("shipped")
        qm.subscribe("shipped", "ledger")
        qm.subscribe("shipped", "to_news")
        qm.listen("ledger", lambda message, context: record(context, call_of(message), "ledger"))
        self.hcsc = hcsc = Hcsc(qm, concurrency=2, time_limit=TIME_LIMIT)
        for name in ("reserve", "release", "ship"):
            hcsc.add_service(name, CallAdapter(self.serve))
        hcsc.add_service("charge", QueueAdapter("to_billing", reply_via="to_hub"))
        hcsc.add_service("announce", QueueAdapter("shipped"))
        hcsc.process("order", persistent=True)(self.order)

    def billing(self, qm):
        qm.create_transfer_queue("to_hub", manager="hub", queue="requests")
        qm.create_queue("charges", **RETRIES)
        qm.create_queue("mail", capacity=1)
        qm.create_topic("news")
        qm.subscribe("news", "mail", selector=f"CSCCorrelationID IN {MAILED}")
        qm.subscribe("news", "to_hub")  # which leads back, and so gets no copy
        qm.listen("charges", self.charge, concurrency=2, time_limit=TIME_LIMIT)
        qm.listen("mail", lambda message, context: record(context, call_of(message), "mail"))

    def order(self, request, process):
        kind = request.body
        process.compensate("release", process.invoke("reserve", kind))
        process.invoke("charge", kind, timeout=TIMEOUT if kind in ("unpaid", "racing") else None)
        process.receive("approve", timeout=TIMEOUT if kind == "unapproved" else None)
        process.sleep(REST)
        process.invoke("ship", kind)
        process.invoke("announce", kind)
        return "shipped"

    def serve(self, request):
        self.warehouse(request.idempotency_key, (request.client_correlation_id, request.service))

    def charge(self, message, context):
        call, kind = call_of(message), message.body
        self.tries[call] += 1
        tries, about = self.tries[call], {"CSCCorrelationID": call}
        if kind == "declined":
            context.reply({"message": "no credit", "code": "declined"}, type="CSCFault", properties=about)
        elif kind != "unpaid":
            context.reply("receipt", properties=about)
        if kind == "slow" and tries == 1:
            record(context, call, "a late charge")
            self.simulation.clock.advance(TIME_LIMIT + 1)
        elif (kind == "deferred" and tries <= 4) or (kind == "racing" and tries == 1):
            record(context, call, "a deferred charge")
            context.defer(TIMEOUT - self.simulation.seed % 3)
        else:
            record(context, call, "charge")

    def take_reply(self, message, context):
        record(
            context, call_of(message), message.body["code"] if message.type == "CSCFault" else message.body
        )

    def insist(self, action):
        """Repeats what a fault left in doubt."""

        def act(qm):
            action(Requester(qm, "to_hub", reply_via="to_shop", replies="replies"))
            return True

        while not self.simulation.call("shop", act):
            pass

    def place(self, call):
        self.insist(lambda to: to.send("order", self.calls[call], client_correlation_id=call, dedup_key=call))

    def decide(self, call):
        if self.calls[call] == "cancelled":
            self.insist(lambda to: to.cancel(call))
        elif self.calls[call] in ("paid", "deferred", "slow", "racing"):
            self.insist(lambda to: to.signal(call, "approve"))

    def results(self, name):
        return self.simulation.query(name, "SELECT call, what FROM results")

    def finish(self):
        """An operator returns what the faults killed, apart from the inputs of orders that are answered."""
        for _ in range(100):
            self.simulation.run()
            answered, done = dict(self.results("shop")), True
            for name in MANAGERS:
                ids = [
                    m.id
                    for m in self.simulation[name].browse("DMQ")
                    if m.dead.reason != "rejected"
                    and not (m.dead.source == "requests" and self.over(m, answered))
                ]
                if ids:
                    done = False
                    self.simulation.call(name, lambda qm, ids=ids: qm.redrive(ids=ids))
            if done:
                self.simulation.check()
                return self.check_ends(answered)
        raise AssertionError("messages keep dying")

    def over(self, message, answered):
        return "CSCServiceName" not in message.properties and call_of(message) in answered

    def check_ends(self, answered):
        found = Counter(self.effects.values())
        for name in MANAGERS:
            qm = self.simulation[name]
            found.update(self.results(name))
            found.update((m.id, f"left on {q}") for q in qm.queues() if q != "DMQ" for m in qm.browse(q))
            found.update((m.id, "dead") for m in qm.browse("DMQ") if not self.over(m, answered))
        found.update((instance.client_correlation_id, "live") for instance in self.hcsc.instances())
        expected = Counter()
        for call, kind in self.calls.items():
            answer = answered.get(call)
            assert answer in ANSWERS[kind], f"{call}, which is {kind}, was answered {answer!r}"
            ends = ["ship", "ledger", *["mail"] * (call in MAILED)] if answer == "shipped" else ["release"]
            done = ["reserve", "charge", *ends]
            if answer in ("timeout", "cancelled") and not found[call, "charge"]:  # it was withdrawn
                done.remove("charge")
            if answer == "cancelled" and done == ["reserve", "release"] and not found[call, "release"]:
                done = ["reserve"] * found[call, "reserve"]  # it never began, or its success was never seen
            expected.update((call, end) for end in [answer, *done])
        assert found == expected, f"missing: {expected - found}; unexpected: {found - expected}"
