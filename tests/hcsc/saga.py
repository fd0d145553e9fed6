"""A shop, a hub that can be restarted, and a billing component that answers when a test says so."""

from wsr_mq import ApplicationError, run_until_idle
from wsr_mq.hcsc import CallAdapter, Hcsc, QueueAdapter, Requester, ServiceFault

RETRIES = {"max_deliveries": 3, "backoff": 1}
DAY = 86400


def code_of(step, *arguments, **options):
    """What a step returns, or the code of its fault."""
    try:
        return step(*arguments, **options)
    except ServiceFault as fault:
        return fault.code


def refuse(*arguments):
    raise ApplicationError("not today", code="refused", actor="clerk", detail={"left": 0})


class Saga:
    """The services "reserve", "release" and "refund" answer at once, "ship" never, and "charge" later."""

    def __init__(self, open_manager, store, clock):
        self.store, self.clock = store, clock
        self.open = lambda name, store: open_manager(name, store, clock=clock, durability="process")
        self.shop, self.billing = self.open("shop", ":memory:"), self.open("billing", ":memory:")
        for manager, queue in [(self.shop, "replies"), (self.billing, "charges")]:
            manager.create_queue(queue)
            manager.create_transfer_queue("to_hub", manager="hub", queue="requests", backoff=1)
        self.requester = Requester(self.shop, "to_hub", reply_via="to_shop", replies="replies")
        self.requests = []  # that reached a service which answers at once
        self.behaviour = {}  # of such a service, by its name
        self.hub = self._function = None
        self.restart()
        self.hub.create_transfer_queue("to_shop", manager="shop", queue="replies", backoff=1)
        self.hub.create_transfer_queue("to_billing", manager="billing", queue="charges", backoff=1)
        self.hub.create_queue("shipments")

    def restart(self, function=None, **options):
        """Opens the hub anew, with `function` as the process "order" if it is given."""
        old, self.hub = self.hub, self.open("hub", self.store)
        if old:
            old.close()
        else:
            self.reception()
        for other in (self.shop, self.billing):
            other.connect("hub", self.hub)
            self.hub.connect(other.name, other)
        self.hcsc = Hcsc(self.hub, **options)
        for name in ("reserve", "release", "refund"):
            self.hcsc.add_service(name, CallAdapter(self.serve))
        self.hcsc.add_service("ship", QueueAdapter("shipments"))
        self.hcsc.add_service("charge", QueueAdapter("to_billing", reply_via="to_hub"))
        if function := function or self._function:
            self.process(function)

    def reception(self, **options):
        self.hub.create_queue("requests", **{**RETRIES, **options})

    def serve(self, request):
        self.requests.append(request)
        return self.behaviour.get(request.service, lambda body: f"{request.service}d {body}")(request.body)

    @property
    def calls(self):
        return [(request.service, request.body) for request in self.requests]

    def process(self, function):
        self._function = function
        return self.hcsc.process("order", persistent=True)(function)

    def child(self, function):
        return self.hcsc.process("child", persistent=True)(function)

    def run(self, seconds=0):
        """Moves the clock, and then does all that is due."""
        self.clock.advance(seconds)
        run_until_idle(self.shop, self.hub, self.billing)

    def retry(self):
        """Lets whatever fails use up its deliveries."""
        for _ in range(RETRIES["max_deliveries"] + 1):
            self.run(1)

    def carry(self):
        """Brings messages to the reception, where the hub does not take them."""
        run_until_idle(self.shop, self.billing)

    def start(self, call_id="A", body="book", **options):
        self.requester.send("order", body, client_correlation_id=call_id, **options)
        self.run()

    def signal(self, name, body, call_id="A"):
        self.requester.signal(call_id, name, body)
        self.run()

    def cancel(self, call_id="A"):
        self.requester.cancel(call_id)
        self.run()

    def charge(self):
        """Takes the one message that waits at the component."""
        assert self.billing.depth("charges") == 1
        return self.billing.receive("charges", timeout=0)

    def charges(self):
        """Takes all that wait there."""
        return [self.billing.receive("charges", timeout=0) for _ in range(self.billing.depth("charges"))]

    def send_answer(self, charge, body, **options):
        """As a program would that knows nothing of the library's `reply`."""
        step = {"CSCStepID": charge.properties["CSCStepID"]}
        return self.billing.send("to_hub", body, properties=step, **options)

    def answer(self, body, charge=None, **options):
        sent = self.send_answer(charge or self.charge(), body, **options)
        self.run()
        return sent

    def reply(self, call_id="A"):
        """Takes the call's one reply."""
        reply = self.requester.reply(call_id, timeout=0)
        assert reply, (self.dead(), self.hcsc.instances())
        assert self.requester.reply(call_id, timeout=0) is None
        return reply

    def live(self):
        return sorted(instance.client_correlation_id for instance in self.hcsc.instances())

    def dead(self):
        return list(self.hub.browse("DMQ"))

    def why_dead(self):
        [message] = self.dead()
        return str(message.dead.error)

    def state(self, call_id="A"):
        return self.hcsc.describe(call_id).state

    def rejected(self):
        """The bodies of the dead messages, none of which was retried."""
        assert all(m.dead.reason == "rejected" and m.dead.deliveries <= 1 for m in self.dead())
        return [message.body for message in self.dead()]

    def left(self):
        """The live instances, and how many messages each of the hub's queues still holds."""
        return {
            **dict.fromkeys(self.live(), "live"),
            **{queue: depth for queue in self.hub.queues() if (depth := self.hub.depth(queue))},
        }
