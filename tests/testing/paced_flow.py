"""A shop and a worker whose queues have limits, collapse keys and schedules, under a simulation's faults.

`check()` holds them to the limits. This checks that all the work is done nonetheless.
"""

import random
from collections import Counter
from datetime import datetime

from wsr_mq import Rate
from wsr_mq.testing import Simulation

# Each is played by the method of that name.
PARTS = ["charge", "alter", "throttle", "redrive", "rebuild", "tick"]
RATES = [Rate(1), Rate(3, burst=2), Rate(1, per=7, burst=4)]
AGES = 10**8  # seconds; more than all the clock steps of a run
PATIENT = {"max_deliveries": None, "backoff": 2, "dedup_window": AGES}
EVERY = 60


def run_flow(seed, faults=None, kinds=None):
    """Plays some parts, by default all, checks how they ended, and returns the closed simulation."""
    chance = random.Random(f"paced {seed}")
    with Simulation(seed, faults, overlap=chance.random() < 0.7) as simulation:
        flow = Flow(simulation, chance)
        for part in kinds or chance.sample(PARTS, len(PARTS)):
            getattr(flow, part)()
        simulation.run()
        simulation.check()
        flow.check_ends()
    return simulation


def record(context, what, value):
    context.enlist(lambda connection: connection.execute("INSERT INTO results VALUES (?, ?)", (what, value)))


class Flow:
    def __init__(self, simulation, chance):
        self.simulation, self.chance = simulation, chance
        self.limits = {"rate": chance.choice(RATES), "max_in_flight": chance.choice([1, 2])}
        self.charges = 0  # how many have been sent
        self.refusals = Counter()  # by charge, how often the gateway has yet to ask for a pause
        self.is_broken = False
        self.versions = Counter()  # by page, the last that was sent
        self.has_schedule = False
        simulation.add("shop", self.shop)
        simulation.add("worker", self.worker)
        simulation.query("worker", "CREATE TABLE results (what, value)")

    # The managers

    def shop(self, qm):
        qm.create_transfer_queue(
            "to_worker", manager="worker", queue="charges", rate=Rate(5, burst=3), max_in_flight=2, **PATIENT
        )

    def worker(self, qm):
        qm.create_queue("charges", **self.limits, **PATIENT)
        qm.create_queue("pages", rate=Rate(1, burst=2), **PATIENT)
        qm.create_topic("edits", dedup_window=AGES)
        qm.subscribe("edits", "pages")
        qm.create_queue("ticks", **PATIENT)
        qm.listen("charges", self.take_charge, concurrency=4)
        qm.listen("pages", self.take_page, concurrency=2)
        qm.listen("ticks", self.take_tick)
        if self.has_schedule:
            qm.schedule("minutely", "ticks", None, every=EVERY)

    def take_charge(self, message, context):
        if self.is_broken:
            context.reject("the gateway is down")
            return
        record(context, "charge", message.body)  # first, so that each deferral has a write to undo
        if self.refusals[message.body]:
            self.refusals[message.body] -= 1
            context.defer(self.chance.choice([1, 30]), whole_queue=True)

    def take_page(self, message, context):
        record(context, *message.body)

    def take_tick(self, message, context):
        record(context, "tick", datetime.fromisoformat(message.properties["ScheduledFor"]).timestamp())

    # The parts

    def insist(self, manager, queue, body, **options):
        """A send that a fault left in doubt is repeated under the same key."""
        while not self.simulation.send(manager, queue, body, dedup_key=str(body), **options):
            pass

    def go_on(self):
        if self.chance.random() < 0.3:
            self.simulation.run(steps=self.chance.randint(1, 3))

    def charge(self):
        for _ in range(6):
            manager, queue = self.chance.choice([("shop", "to_worker"), ("worker", "charges")])
            self.insist(manager, queue, self.charges, group=self.chance.choice([None, None, "ann"]))
            self.charges += 1
            self.go_on()

    def alter(self):
        for _ in range(2):
            self.charge()
            self.simulation.run(duration=self.chance.choice([0.5, 2]))
            rate, most = self.chance.choice([None, *RATES]), self.chance.choice([None, 1, 3])
            self.simulation["worker"].alter_queue("charges", rate=rate, max_in_flight=most)

    def throttle(self):
        self.refusals.update(self.charges + self.chance.randrange(6) for _ in range(3))
        self.charge()

    def redrive(self):
        self.is_broken = True
        self.charge()
        self.simulation.run()
        self.is_broken = False
        while self.simulation["worker"].depth("DMQ"):
            self.simulation.call("worker", lambda qm: qm.redrive(rate=0.5, priority=1))

    def rebuild(self):
        for _ in range(8):
            page = self.chance.choice(["home", "about"])
            self.versions[page] += 1
            options = {"delay": self.chance.choice([None, None, 5]), "group": {"home": "g"}.get(page)}
            destination = self.chance.choice(["pages", "edits"])
            self.insist("worker", destination, [page, self.versions[page]], collapse_key=page, **options)
            self.go_on()

    def tick(self):
        """A run for a duration has no steps of the clock, so it misses no tick."""
        self.has_schedule = True
        self.simulation.crash("worker")
        [schedule] = self.simulation["worker"].schedules()
        self.simulation.run(duration=4 * EVERY)
        self.simulation.run()
        assert set(self.results("tick")) >= {schedule.next.timestamp() + n * EVERY for n in range(4)}

    # The checks

    def results(self, what):
        sql = "SELECT value FROM results WHERE what = ? ORDER BY rowid"
        return [value for [value] in self.simulation.query("worker", sql, [what])]

    def check_ends(self):
        assert sorted(self.results("charge")) == list(range(self.charges))
        for page, version in self.versions.items():
            assert version in self.results(page), f"{page} was not built after its last edit"
        assert self.results("home") == sorted(self.results("home")), "a group's page went back"
        assert len(self.results("tick")) == len(set(self.results("tick")))
        for name in ("shop", "worker"):
            assert not (left := self.simulation.query(name, "SELECT id, queue FROM wsr_mq_messages")), left
