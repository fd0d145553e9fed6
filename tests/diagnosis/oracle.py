"""Holds `diagnose` to what a simulation's disks show, at random points of a three-manager flow.

The truth is read from message rows and from the simulator's witnesses, and never from the history.
Two runs in five are varied: they also have topics, limits, collapse keys, a schedule and a component that
does not answer, and they end with a restore from a backup.
"""

import itertools
import json
import random
from collections import Counter
from typing import NamedTuple

import attrs
from internals import row_state

from wsr_mq import ApplicationError, Rate, diagnose
from wsr_mq.hcsc import CallAdapter, Hcsc, QueueAdapter, Requester
from wsr_mq.testing import Simulation

MANAGERS = ("shop", "hub", "billing")
TROUBLE = ("dead", "discarded", "retrying")
WORST_FIRST = (*TROUBLE, "fault", "waiting", "completed")
ORDERS = ("order-1", "order-2")  # correlation ids, which calls and plain messages share
HELD, PARKED = row_state("HELD"), row_state("PARKED")
ROWS = "SELECT id, queue, state, deliveries, exempt, trouble FROM wsr_mq_messages"
EXPIRED = "SELECT id FROM wsr_mq_messages WHERE cause LIKE '%expired%'"
KEYED = "SELECT id FROM wsr_mq_sim_flow WHERE what = 'keyed' ORDER BY rowid"
LIMITS = ({"rate": Rate(1, per=20)}, {"max_in_flight": 1}, {"rate": None, "max_in_flight": None})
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
    qm.create_queue("digest", **RETRIES)
    qm.listen("digest", lambda message, context: 1 / (message.body != "broken"))
    qm.create_topic("news")
    qm.subscribe("news", "to_billing")
    qm.subscribe("news", "digest")


def scheduling_shop(qm):
    shop(qm)
    qm.schedule("tick", "to_billing", "flaky", every=300, correlation_id=ORDERS[1])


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
    qm.listen("stock", reserve)
    qm.listen("mail", lambda message, context: message.body == "bounces" and context.reject("no address"))


def quote(request):
    if request.body == "unpriced":
        raise ApplicationError("not for sale")
    return request.body


def reserve(message, context):
    if message.reply_to and message.body != ["unanswered"]:
        context.reply("held")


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
        keyed = [id for (id,) in simulation.query("shop", KEYED)]  # all have one key
        replacements = {
            id: later
            for id, later in itertools.pairwise(keyed)
            if ("shop", id) not in {*rows, *purged} and id not in {*committed, *successors}
        }
        self.open_steps = {id for id, header in self.headers.items() if "reply_to" in header} - over
        self.unanswered = {id for id in self.open_steps & committed if not self.children[id]}
        for id, successor in (*successors.items(), *replacements.items()):
            self.children.setdefault(id, []).append(successor)
        for id, (name, queue) in homes.items():
            if (name, id) in rows:
                state = self._of_row(*rows[name, id])
            elif (name, id) in purged or queue == "unserved":
                state = "discarded"
            elif id in instances:  # its request was taken from the dead queue
                state = "dead"
            elif id in self.unanswered:
                state = "waiting"
            elif id in successors or id in replacements:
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
        self.is_varied = seed % 5 in (1, 2)
        setups = scheduling_shop if self.is_varied else shop, hub, billing
        for name, setup in zip(MANAGERS, setups, strict=True):
            simulation.add(name, setup)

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

    def vary(self):
        pick, shop = self.chance.choice, self.simulation["shop"]
        name, queue = pick(
            [("shop", "to_hub"), ("shop", "digest"), ("hub", "to_stock"), ("billing", "stock")]
        )
        self.simulation[name].alter_queue(queue, **pick(LIMITS))
        kind = pick(["publish", "collapse", "reserve"])
        if kind == "reserve":
            self.ids.append(self.requester().send(pick(["reserve", "saga"]), pick(["plain", "unanswered"])))
        elif kind == "publish":
            self.ids.append(order := pick(ORDERS))
            shop.send("news", pick(BODIES), correlation_id=order)
        else:
            for order in self.chance.sample(ORDERS, 2):
                self.ids.append(order)
                shop.send("digest", pick(["plain", "broken"]), correlation_id=order, collapse_key="k")

    def back_up(self):
        """The witnesses come last, as putting a row back sets off their triggers."""
        names = self.simulation.query("billing", "SELECT name FROM sqlite_master WHERE type = 'table'")
        tables = sorted((name for (name,) in names), key=lambda name: "_sim_" in name)
        return {table: self.simulation.query("billing", f"SELECT * FROM {table}") for table in tables}

    def restore_and_look(self, backup):
        """A call whose open step was lost with billing's store points there, unless worse happened."""
        before = Truth(self.simulation, self.successors, self.purged)
        for table, rows in backup.items():
            self.simulation.query("billing", f"DELETE FROM {table}")
            for row in rows:
                self.simulation.query(
                    "billing", f"INSERT INTO {table} VALUES ({','.join('?' * len(row))})", row
                )
        self.simulation.crash("billing")
        known = {id for name in ("hub", "billing") for id, *_ in self.simulation.query(name, ROWS)}
        known.update(id for id, *_ in backup["wsr_mq_sim_arrivals"])
        at_hub = {id for id, *_ in self.simulation.query("hub", "SELECT * FROM wsr_mq_sim_arrivals")}
        for id in sorted(before.open_steps - known):
            if at_hub.intersection(before.children.get(id, ())) or ("hub", id) in self.purged:
                continue  # its reply has come, or it never left
            if id in self.successors or before.places[id].manager != "billing":
                continue
            answer = self.ask(before.headers[id]["properties"]["CSCCorrelationID"], MANAGERS)
            is_named = (answer.manager, answer.role) == ("billing", "component") and "restored" in str(answer)
            assert is_named or answer.state in TROUBLE, f"{id} was lost in a restore, but\n{answer}"
            self.seen["restores"] += is_named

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
        if worst == "waiting" and id not in ORDERS and truth.unanswered.intersection(places):
            require(answer.manager == "billing" or "has waited" not in answer.cause, names, answer)
        if answer.state in ("dead", "retrying") and answer.queue in ("charges", "mail", "digest"):
            require(answer.case in ("1", "2") or not answer.error, names, answer)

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
        if "hub" not in names and answer.state == "completed" and truth.unanswered.intersection(places):
            require("no reply to it is on record" in str(answer), names, answer)
            return  # only the hub knows that the step is still open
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
    """Returns how often each state was the right answer, and how many referrals and restores were met."""
    with Simulation(seed, None if seed % 4 else []) as simulation:
        run = Run(simulation, seed)
        backups = []
        for stop in range(5):
            if stop < 3:
                run.send()
            if stop < 3 and run.is_varied:
                backups.append(run.back_up())
                run.vary()
            simulation.run(steps=run.chance.choice([1, 2, 3, 5, 8, 20]))
            run.look()
            run.intervene()
        run.look()
        if backups:
            run.restore_and_look(run.chance.choice(backups))
    return run.seen
