"""Holds `diagnose` to what a simulation's disks show, at random points of a three-manager flow.

The truth is read from message rows and from the simulator's witnesses, and never from the history.
"""

import json
import random
from collections import Counter
from typing import NamedTuple

import attrs
from internals import row_state

from wsr_mq import ApplicationError, diagnose
from wsr_mq.hcsc import CallAdapter, Hcsc, QueueAdapter, Requester
from wsr_mq.testing import Simulation

MANAGERS = ("shop", "hub", "billing")
TROUBLE = ("dead", "discarded", "retrying")
WORST_FIRST = (*TROUBLE, "fault", "waiting", "completed")
ORDERS = ("order-1", "order-2")  # correlation ids, which calls and plain messages share
HELD, PARKED = row_state("HELD"), row_state("PARKED")
ROWS = "SELECT id, queue, state, deliveries, exempt, trouble FROM wsr_mq_messages"
EXPIRED = "SELECT id FROM wsr_mq_messages WHERE cause LIKE '%expired%'"
RETRIES = {"max_deliveries": 2, "backoff": 2}
BODIES = ("plain", "plain", "flaky", "broken", "declined", "unpriced", "bounces")


class Place(NamedTuple):
    state: str
    manager: str
    queue: str  # where it is or, if it has died or gone, where it last waited


def shop(qm):
    qm.create_transfer_queue("to_hub", manager="hub", queue="requests", **RETRIES)
    qm.create_transfer_queue("to_billing", manager="billing", queue="charges", **RETRIES)
    qm.create_queue("replies", **RETRIES)
    qm.create_queue("unserved", on_expiry="discard")
    qm.listen("replies", lambda message, context: 1 / (message.body != "bounces"))


def hub(qm):
    qm.create_queue("requests", **RETRIES)
    qm.create_transfer_queue("to_shop", manager="shop", queue="replies", **RETRIES)
    qm.create_transfer_queue("to_billing", manager="billing", queue="charges", **RETRIES)
    qm.create_transfer_queue("to_stock", manager="billing", queue="stock")
    hcsc = Hcsc(qm)
    hcsc.add_service("quote", CallAdapter(quote))
    hcsc.add_service("charge", QueueAdapter("to_billing"))
    hcsc.add_service("ship", QueueAdapter("to_stock"))
    hcsc.add_service("reserve", QueueAdapter("to_stock", reply_via="to_hub"), transform=lambda body: [body])

    @hcsc.process("order")
    def order(request, process):
        process.invoke("charge", request.body)
        process.invoke("ship", request.body)
        return process.invoke("quote", request.body)

    @hcsc.process("saga", persistent=True)
    def saga(request, process):
        process.invoke("reserve", request.body, timeout=600)
        process.compensate("ship", "back")
        process.invoke("charge", request.body)
        process.receive("approve", timeout=600)
        return process.invoke("quote", request.body)


def billing(qm):
    qm.create_queue("charges", capacity=2, **RETRIES)
    qm.create_queue("stock", **RETRIES)
    qm.create_queue("mail", dead_queue=None)  # so what it rejects is parked
    qm.create_transfer_queue("to_hub", manager="hub", queue="requests", **RETRIES)
    qm.listen("charges", charge)
    qm.listen("stock", lambda message, context: message.reply_to and context.reply("held"))
    qm.listen("mail", lambda message, context: message.body == "bounces" and context.reject("no address"))


def quote(request):
    if request.body == "unpriced":
        raise ApplicationError("not for sale")
    return request.body


def charge(message, context):
    context.annotate(role="hcsc", fault="none", peer="shop")
    context.send("mail", message.body)  # it has none of the call's ids
    if message.body == "declined":
        raise ApplicationError("the card was declined")
    if message.body == "broken" or (message.body == "flaky" and not message.redelivered):
        raise RuntimeError("the gateway is down")


class Truth:
    """Where each message is now. `successors` and `purged` are what the operator knows that it did."""

    def __init__(self, simulation, successors, purged):
        self.headers, self.children, self.places = {}, {}, {}
        homes, rows, committed = {}, {}, set()
        for name in MANAGERS:
            for id, queue, header in simulation.query(name, "SELECT * FROM wsr_mq_sim_arrivals"):
                self.headers[id] = json.loads(header or "{}")
                # Once a message has arrived, a copy that its sender still has does not count.
                if queue != "DMQ" and not (id in homes and queue.startswith("to_")):
                    homes[id] = name, queue
            for id, *row in simulation.query(name, ROWS):
                rows[name, id] = row
            for id, sent in simulation.query(name, "SELECT id, sent FROM wsr_mq_sim_commits"):
                committed.add(id)
                self.children.setdefault(id, []).extend(sent.split())
        instances = {id for (id,) in simulation.query("hub", "SELECT message_id FROM wsr_mq_instances")}
        keys = [key for (key,) in simulation.query("hub", "SELECT key FROM wsr_mq_keys")]
        over = {  # the messages of steps that take no reply any more
            id
            for id, header in self.headers.items()
            if "reply_to" in header
            and not any(key.endswith(header["properties"]["CSCStepID"]) for key in keys)
        }
        self.withdrawn = over.intersection(id for (id,) in simulation.query("billing", EXPIRED))
        for id, successor in successors.items():
            self.children.setdefault(id, []).append(successor)
        for id, (name, queue) in homes.items():
            if (name, id) in rows:
                state = self._of_row(*rows[name, id])
            elif (name, id) in purged or queue == "unserved":
                state = "discarded"
            elif id in instances:  # its request was taken from the dead queue
                state = "dead"
            elif id in successors:
                continue
            elif id in over and name == "hub":  # withdrawing deleted it
                state = "completed"
            elif any(self.headers[child].get("type") == "CSCFault" for child in self.children.get(id, ())):
                state = "fault"
            else:
                assert id in committed or queue == "requests", f"{id} is lost"  # an input has no witness
                state = "completed"
            self.places[id] = Place(state, name, queue)

    @staticmethod
    def _of_row(queue, state, deliveries, of_instance, trouble):
        if queue == "DMQ" or state == PARKED:
            return "dead"
        went_on = of_instance and (state, deliveries) == (HELD, 1)  # a step restarts the count
        if json.loads(trouble or "{}").get("error") and not went_on:
            return "retrying"
        return "completed" if queue == "replies" else "waiting"

    def covered_by(self, id):
        found = [
            message
            for message, header in self.headers.items()
            if id in (header.get("correlation_id"), header.get("properties", {}).get("CSCCorrelationID"))
        ]
        for message in found:
            found.extend(child for child in self.children.get(message, ()) if child not in found)
        return {message: self.places[message] for message in found if message in self.places}

    def deciding(self, places):
        """A signal or cancel has no say once the hub has finished with its call. Nor has a withdrawn step."""
        places = {id: place for id, place in places.items() if id not in self.withdrawn}
        properties = {id: self.headers[id].get("properties", {}) for id in places}
        ended = {
            properties[id].get("CSCCorrelationID")
            for id, place in places.items()
            if "CSCServiceName" in properties[id] and place.state in ("completed", "fault")
        }
        return {
            id: place
            for id, place in places.items()
            if not ({"CSCSignalName", "CSCCancel"} & properties[id].keys())
            or properties[id]["CSCCorrelationID"] not in ended
        }


class Run:
    def __init__(self, simulation, seed):
        self.simulation, self.chance = simulation, random.Random(seed)
        self.ids, self.sagas = [], []
        self.successors, self.purged = {}, set()
        self.seen = Counter()
        for setup in (shop, hub, billing):
            simulation.add(setup.__name__, setup)

    def requester(self):
        return Requester(self.simulation["shop"], "to_hub", reply_via="to_shop", replies="replies")

    def send(self):
        pick = self.chance.choice
        order, body = pick(ORDERS), pick(BODIES)
        options = {"correlation_id": order, **pick([{}, {}, {}, {"ttl": 3}, {"delay": 5}, {"group": "g"}])}
        target = pick(["order", "order", "saga", "saga", "reserve", "nobody", "to_billing", "unserved"])
        self.ids.append(order)
        if target in ("to_billing", "unserved"):
            self.simulation["shop"].send(target, body, **options)
            return
        self.ids.append(call := self.requester().send(target, body, **options))
        if target == "saga":
            self.sagas.append(call)

    def intervene(self):
        """What an operator or a requester may do while the managers stand still."""
        pick = self.chance.choice
        if self.sagas and self.chance.random() < 0.3:
            call, requester = self.sagas.pop(), self.requester()
            pick([lambda: requester.signal(call, "approve"), lambda: requester.cancel(call)])()
        dead = [(self.simulation[name], m) for name in MANAGERS for m in self.simulation[name].browse("DMQ")]
        if not dead:
            return
        qm, message = pick(dead)
        action = pick(["redrive", "purge", None, *(() if message.dead.in_doubt else ("mend", "resend"))])
        if action == "redrive":
            qm.redrive(ids=[message.id])
        elif action == "mend" and qm.depth("charges" if qm.name == "billing" else "DMQ") < 2:
            qm.redrive(ids=[message.id], body="plain")
        elif action == "purge":
            assert qm.purge("DMQ", ids=[message.id]) == 1
            self.purged.add((qm.name, message.id))
        elif action == "resend" and self.can_resend(qm, message):
            with qm.session() as session:
                taken = session.receive("DMQ", timeout=0, selector=f"JMSMessageID = '{message.id}'")
                self.successors[taken.id] = session.send(taken.dead.source, attrs.evolve(taken, body="plain"))

    @staticmethod
    def can_resend(qm, message):
        """Not to a full queue; and not a reply, since only the hub's own count as ready to be taken."""
        source = message.dead.source
        return source not in ("to_shop", "replies") and (source != "charges" or qm.depth(source) < 2)

    def ask(self, id, names):
        return diagnose(id, *(self.simulation[name] for name in names))

    def look(self):
        id = self.chance.choice(self.ids)
        truth = Truth(self.simulation, self.successors, self.purged)
        places = truth.covered_by(id)
        deciding = truth.deciding(places)
        worst = min((place.state for place in deciding.values()), key=WORST_FIRST.index)
        self.seen[worst] += 1

        def require(holds, names, answer):
            assert holds, f"{id} on {names} is diagnosed as\n{answer}\nbut the disks show {places}"

        def is_true(answer):
            return places.get(answer.message_id) == (answer.state, answer.manager, answer.queue)

        names = self.chance.sample(MANAGERS, 3)
        answer = self.ask(id, names)
        require(answer.state == worst and is_true(answer), names, answer)

        if worst in TROUBLE and id not in ORDERS:  # an order may leave the shop in two directions
            self.walk(id, require)

        names = names[: self.chance.randint(1, 2)]
        while (answer := self.ask(id, names)).state == "unknown":
            if answer.manager is None:  # nothing of it has reached these managers
                require(not any(place.manager in names for place in places.values()), names, answer)
                return
            require(answer.manager not in names, names, answer)
            names.append(answer.manager)
            self.seen["referrals"] += 1
        place = places.get(answer.message_id)
        # A sender cannot know that a message arrived if the receipt was lost, nor what the hub calls a reply.
        blind = answer.manager in names and (not place or place.manager not in names)
        unread = place and place.queue == "replies" and "hub" not in names and answer.state == "waiting"
        require(is_true(answer) or (blind and answer.queue.startswith("to_")) or unread, names, answer)
        if answer.state == "completed":
            seen_from_here = [p.state for p in deciding.values() if p.manager in names or "shop" in names]
            require(set(seen_from_here) == {"completed"}, names, answer)
        if "shop" in names and worst in TROUBLE and answer.state not in TROUBLE and not blind:
            # It stopped at a nearer open branch, so it has to say where the others lead.
            require(any(repr(name) in str(answer) for name in {*MANAGERS} - {*names}), names, answer)

    def walk(self, id, require):
        """An operator goes from machine to machine, and has one store at a time."""
        path = ["shop"]
        while (answer := self.ask(id, path[-1:])).state == "unknown":
            require(answer.manager not in (None, *path), path, answer)
            path.append(answer.manager)
        require(answer.state != "completed", path, answer)


def run_diagnoses(seed):
    """Returns how often each state was the right answer, and how many referrals were followed."""
    with Simulation(seed, None if seed % 4 else []) as simulation:
        run = Run(simulation, seed)
        for stop in range(5):
            if stop < 3:
                run.send()
            simulation.run(steps=run.chance.choice([1, 2, 3, 5, 8, 20]))
            run.look()
            run.intervene()
        run.look()
    return run.seen
