"""Generated persistent processes, held to the promise of a process on three simulated managers.

A program is plain data, which travels as the request's body to one process that interprets it. Each of its
instructions has a label of its own, and a service answers with the label that it was given. So an undo's
body says which success it undoes.

What happened is read from the services and from the simulator's witnesses, and never from an instance's
record. History is asked only whether a cancel died.
"""

import itertools
import json
import random
from collections import Counter, defaultdict

from internals import open_keys

from wsr_mq import ApplicationError, diagnose
from wsr_mq.hcsc import CallAdapter, Hcsc, QueueAdapter, Requester, ServiceFault
from wsr_mq.testing import Simulation

MANAGERS = ("shop", "hub", "partner")
UNDOS = ("undo_here", "undo_there", "undo_one_way")
CONDUCT = {  # "here" is a synchronous service, and "there" a component
    "here": ["well"] * 5 + ["faults", "flaky", "broken", "slow", "cancels", "cancels"],
    "there": ["well"] * 3 + ["faults", "late", "late", "twice", "late twice", "late fault", "silent"],
}
SHORT, LATE, LONG = 20, 60, 10**5  # seconds
AGES = 10**8  # more than all the clock steps of a run


class Generator:
    def __init__(self, chance):
        self.chance = chance
        self.numbers = itertools.count()
        self.instructions = {}  # by label
        self.owners = {}  # for each label, that of its program
        self.signals = []  # (call, name)

    def program(self, label, depth=0):
        body, pendings = [], []
        for _ in range(self.chance.randint(1, 3 if depth else 6)):
            instruction = self.instruction(label, depth, pendings)
            body.append(instruction)
            if instruction["do"] in ("start", "expect"):
                pendings.append(instruction["label"])
        return {"label": label, "body": body, "raises": self.chance.random() < 0.25}

    def instruction(self, owner, depth, pendings):
        pick = self.chance.choice
        kinds = ["invoke"] * 3 + ["start"] * 5 + ["compensate", "receive", "sleep"]
        kinds += ["expect"] * (depth == 0) + ["result", "first"] * 3 * bool(pendings)
        do, label = pick(kinds), f"{owner}-{next(self.numbers)}"
        new = {"do": do, "label": label, "catches": pick([True, False])}
        new["timeout"] = pick([None, SHORT, SHORT, LONG])
        self.instructions[label], self.owners[label] = new, owner
        if do in ("invoke", "start"):
            self.make_call(new, depth)
        elif do == "compensate":
            new["undo"] = pick(UNDOS)
        elif do in ("result", "first"):
            new["of"] = self.chance.sample(pendings, self.chance.randint(1, len(pendings)))
            new["reads"] = pick([True, False])
        elif do == "receive" and depth:  # nobody knows a child's id, so its signal never comes
            new["timeout"] = SHORT
        elif do in ("receive", "expect"):
            self.signals.append((owner, label))
        return new

    def make_call(self, new, depth):
        pick = self.chance.choice
        service = pick(["here", "there"] * 2 + ["program"] * (depth < 2))
        new.update(service=service, undo=pick([None, *UNDOS]), attempts=pick([None, None, 1, 3]))
        if service == "program":
            new["request"] = self.program(new["label"], depth + 1)
            return
        new["request"] = {"label": new["label"], "conduct": pick(CONDUCT[service])}
        if new["request"]["conduct"] == "silent":
            new["timeout"] = SHORT


class World:
    def __init__(self, simulation, chance):
        self.simulation, self.chance = simulation, chance
        self.generator = Generator(chance)
        self.calls = []
        self.seen = Counter()  # what the run has covered
        self.is_mended = False  # the broken services work again
        self.tries = Counter()  # by label
        self.keys = defaultdict(set)  # by label, the idempotency keys under which its work began
        self.succeeded = set()  # labels, of synchronous services
        self.undo_keys = defaultdict(set)  # by label, at the synchronous undo
        self.reached = set()  # labels of instructions
        self.passed = set()  # those that ended with no fault
        self.forbidden = {}  # those first reached while a cancel waited, and that cancel's message id
        self.returned = {}  # by program, the labels of the replies that it had got
        self.outside = simulation.external(lambda effect, value: effect.add(value))
        for name in MANAGERS:
            simulation.add(name, getattr(self, name))
        simulation.query("partner", "CREATE TABLE done (label, what)")

    # The managers

    def shop(self, qm):
        qm.create_transfer_queue("to_hub", manager="hub", queue="requests", ordered=True, dedup_window=AGES)
        qm.create_queue("replies")

    def hub(self, qm):
        qm.create_queue("requests", max_deliveries=3, backoff=2)
        qm.create_transfer_queue("to_shop", manager="shop", queue="replies")
        qm.create_transfer_queue("to_work", manager="partner", queue="work")
        qm.create_transfer_queue("to_undo", manager="partner", queue="undo")
        self.hcsc = hcsc = Hcsc(qm, concurrency=3)
        hcsc.add_service("here", CallAdapter(self.work_here))
        hcsc.add_service("there", QueueAdapter("to_work", reply_via="to_hub"))
        hcsc.add_service("undo_here", CallAdapter(self.undo_here))
        hcsc.add_service("undo_there", QueueAdapter("to_undo", reply_via="to_hub"))
        hcsc.add_service("undo_one_way", QueueAdapter("to_undo"))
        hcsc.process("program", persistent=True)(self.interpret)

    def partner(self, qm):
        qm.create_transfer_queue("to_hub", manager="hub", queue="requests")
        qm.create_queue("work", max_deliveries=None)
        qm.create_queue("undo", max_deliveries=None)
        qm.listen("work", self.work_there, concurrency=2)
        qm.listen("undo", self.undo_there)

    # The services

    def work_here(self, request):
        label, conduct = request.body["label"], request.body["conduct"]
        self.keys[label].add(request.idempotency_key)
        self.tries[label] += 1
        if conduct == "faults":
            raise ApplicationError("refused", code="refused")
        if (conduct == "flaky" and self.tries[label] < 3) or (conduct == "broken" and not self.is_mended):
            raise ConnectionError("the service is down")
        if conduct == "slow":
            self.simulation.clock.advance(LATE)
        if conduct == "cancels" and self.tries[label] == 1:  # so that a cancel comes between two steps
            Requester(self.simulation["hub"], "requests").cancel(request.client_correlation_id)
        self.outside(self.succeeded, label)
        return label

    def work_there(self, message, context):
        label, conduct = message.body["label"], message.body["conduct"]
        self.keys[label].add(message.properties["CSCStepID"].partition("/")[2])
        delay = LATE if "late" in conduct else None
        if "fault" in conduct:
            context.reply({"message": "refused", "code": "refused"}, type="CSCFault", delay=delay)
        elif conduct != "silent":
            record(context, label, "work")
            context.reply(label, delay=delay)
            if "twice" in conduct:
                context.reply(label, delay=LATE)

    def undo_here(self, request):
        self.outside(self.undo_keys[request.body], request.idempotency_key)

    def undo_there(self, message, context):
        record(context, message.body, "undo")
        if message.reply_to:
            context.reply(None)

    # The process

    def interpret(self, request, process):
        program, pendings, got, was_cancelled = request.body, {}, set(), False
        self.keys[program["label"]].add(request.idempotency_key)
        for instruction in program["body"]:
            label = instruction["label"]
            if label not in self.reached and not was_cancelled:
                for cancel in self.cancels_of(request.client_correlation_id):
                    self.forbidden[label] = cancel
            self.reached.add(label)
            try:
                got.update(self.carry_out(instruction, process, pendings))
                self.passed.add(label)
            except ServiceFault as fault:
                was_cancelled |= fault.code == "cancelled"
                if not instruction["catches"]:
                    raise
        if program["raises"]:
            raise ApplicationError("rejected", code="rejected")
        assert self.returned.setdefault(program["label"], got) == got, "a replay went another way"
        return program["label"]

    def carry_out(self, instruction, process, pendings):
        """Returns the labels of the replies that the process got. `first` alone gives only a step's end."""
        do, label, timeout = instruction["do"], instruction["label"], instruction["timeout"]
        among = [each for each in instruction.get("of", ()) if each in pendings]
        if do in ("invoke", "start"):
            options = {name: instruction[name] for name in ("timeout", "undo", "attempts")}
            answer = getattr(process, do)(instruction["service"], instruction["request"], **options)
            if do == "invoke":
                return [answer]
            pendings[label] = answer
        elif do == "expect":
            pendings[label] = process.expect(label)
        elif do == "result" and among:
            return [pendings[among[0]].result()]
        elif do == "first" and among:
            winner = process.first(*(pendings[each] for each in among), timeout=timeout)
            if instruction["reads"]:
                return [winner.result()]
            return [f"end of {each}" for each in among if pendings[each] is winner]
        elif do == "receive":
            process.receive(label, timeout=timeout)
        elif do == "sleep":
            process.sleep(SHORT)
        elif do == "compensate":
            process.compensate(instruction["undo"], label)
        return []

    # The witnesses

    def arrivals(self, name, queue):
        """The header of each message that has reached the queue, by its id."""
        sql = "SELECT id, header FROM wsr_mq_sim_arrivals WHERE queue = ?"
        return {id: json.loads(header or "{}") for id, header in self.simulation.query(name, sql, [queue])}

    def cancels_of(self, call):
        sql = "SELECT id, header FROM wsr_mq_sim_arrivals WHERE queue = 'requests' AND header LIKE '%Cancel%'"
        rows = self.simulation.query("hub", sql)
        return [id for id, header in rows if json.loads(header)["properties"]["CSCCorrelationID"] == call]

    def answers(self, name="shop", queue="replies"):
        """For each label, whether each reply is a success: a step's at the hub, a call's on that queue."""
        labels = {key: label for label, keys in self.keys.items() for key in keys}
        answers = defaultdict(list)
        for header in self.arrivals(name, queue).values():
            answers[header["properties"]["CSCCorrelationID"]].append(header.get("type") != "CSCFault")
        for header in self.arrivals("hub", "requests").values():
            key = header["properties"].get("CSCStepID", "").partition("/")[2]
            if key in labels and "CSCServiceName" not in header["properties"]:
                answers[labels[key]].append(header.get("type") != "CSCFault")
        return answers

    # The requester and the operator

    def insist(self, method, *arguments, **options):
        """Repeats what a fault left in doubt."""

        def act(qm):
            requester = Requester(qm, "to_hub", reply_via="to_shop", replies="replies")
            getattr(requester, method)(*arguments, **options)
            return True

        while not self.simulation.call("shop", act):
            pass

    def play(self):
        for number in range(self.chance.choice([1, 1, 1, 2])):
            self.calls.append(call := f"call{number}")
            self.insist("send", "program", self.generator.program(call), None, call, dedup_key=call)
        inputs = [("signal", call, name, name) for call, name in self.generator.signals]
        inputs += [("cancel", call) for call in self.calls if self.chance.random() < 0.3]
        self.chance.shuffle(inputs)
        for each in inputs:
            self.go_on()
            self.insist(*each, dedup_key="once")
        self.go_on()
        for _ in range(50):
            self.simulation.run()
            self.check_diagnoses()
            if not self.mend():
                return
        raise AssertionError("messages keep dying")

    def go_on(self):
        pick = self.chance.choice
        if self.chance.random() < 0.1:
            self.simulation.down(pick(["hub", "partner"]), pick([5, 2 * LATE]))
        for _ in range(pick([0, 1, 1, 2, 3])):
            if pick([True, True, False]):
                self.simulation.run(steps=pick([1, 2, 3, 5]))
            else:
                self.simulation.run(duration=pick([1, SHORT, LATE]))
        self.check_diagnoses()

    def mend(self):
        """Cancels or retries each dead instance, and redrives what the faults killed. False if none is."""
        self.is_mended, hub = True, self.simulation["hub"]
        instances = {each.client_correlation_id: each.state for each in self.hcsc.instances()}
        dead = [id for id, state in instances.items() if state == "dead"]
        for id in dead:
            self.seen["dead instances"] += 1
            # The instance of a late undo is not cancelled, as that would be giving the undo up.
            if self.hcsc.describe(id).process == "program" and self.chance.random() < 0.5:
                self.insist("cancel", id)
            else:
                self.hcsc.retry(id)
        ids = []
        for message in hub.browse("DMQ"):
            call, properties = message.properties.get("CSCCorrelationID"), message.properties
            if message.dead.reason in ("rejected", "expired") or call in dead:
                continue
            if "CSCServiceName" in properties or "CSCStepID" in properties or call in instances:
                ids.append(message.id)
        if ids:
            hub.redrive(ids=ids)
        return bool(dead or ids)

    # The checks

    def check_diagnoses(self):
        managers = [self.simulation[name] for name in MANAGERS]
        sql = "SELECT id, queue FROM wsr_mq_messages"
        rows = {(name, id): queue for name in MANAGERS for id, queue in self.simulation.query(name, sql)}
        states = {each.client_correlation_id: each.state for each in self.hcsc.instances()}
        answers, reception = self.answers("hub", "to_shop"), self.arrivals("hub", "requests")
        silent = "SELECT id FROM wsr_mq_sim_commits WHERE queue = 'work' AND sent = ''"
        unanswered = {id for (id,) in self.simulation.query("partner", silent)}
        for call in self.calls:
            found = diagnose(call, *managers)
            self.seen["diagnoses"] += 1
            queue = rows.get((found.manager, found.message_id))
            if found.state == "waiting" and found.message_id in unanswered:
                # A child that nobody awaits may outlive its call.
                family = {state for id, state in states.items() if id.partition(".")[0] == call}
                is_live = states.get(call) != "dead" and family & {"waiting", "running"}
                is_right = found.manager == "partner" and bool(is_live)
            elif found.state in ("waiting", "retrying"):
                is_right = queue == found.queue and states.get(call) != "dead"
            elif found.state == "dead":
                properties = reception.get(found.message_id, {}).get("properties", {})
                is_late_signal = "CSCSignalName" in properties and answers[call]
                is_right = queue == "DMQ" and not is_late_signal
            else:
                is_right = call not in states and answers[call] == [found.state == "completed"]
                is_right &= found.state in ("completed", "fault")
            if all(queue == "replies" for queue in rows.values()):
                is_right &= found.state in ("completed", "fault")
            assert is_right, f"{call} is diagnosed as {found.state}:\n{found}\nbut see {rows}, {states}"

    def check_the_end(self):
        answers = self.answers()
        self.check_nothing_is_left()
        for label, keys in self.keys.items():
            assert len(keys) == 1, f"{label} was called under the keys {keys}"
        for label in {*self.calls, *self.generator.owners.values()}:
            if label in self.calls or label in self.keys:  # a child that never ran has no known key
                assert len(answers[label]) == 1, f"{label} was answered {len(answers[label])} times"
        history = "\n".join(self.simulation.history)
        for label, cancel in self.forbidden.items():
            has_died = f"{cancel} died" in history  # a dead cancel has left the reception
            if not has_died and "service" in self.generator.instructions[label]:
                assert label not in self.keys, f"{label} began after a cancel had come"
                self.seen["calls that a cancel forbade"] += 1
        done = Counter(self.simulation.query("partner", "SELECT label, what FROM done"))
        for label, instruction in self.generator.instructions.items():
            assert done[label, "work"] <= 1, f"{label} was done {done[label, 'work']} times"
            undone = done[label, "undo"] + len(self.undo_keys[label])
            allowed = self.undos_allowed(instruction, answers)
            assert undone in allowed, f"{label} was undone {undone} times, not {allowed}: {instruction}"
            self.seen["undone"] += undone

    def undos_allowed(self, instruction, answers):
        label = instruction["label"]
        owner = self.generator.owners[label]
        has_returned = any(answers[owner])
        if not instruction.get("undo") or label not in self.reached:
            return [0]
        if instruction["do"] == "compensate":
            if has_returned:
                return [0]
            return [1] if label in self.passed else [0, 1]
        if has_returned and label in self.returned[owner]:
            self.seen["kept"] += any(answers[label]) or label in self.succeeded
            return [0]
        if has_returned and f"end of {label}" in self.returned[owner]:
            return [0, 1] if instruction["timeout"] else [0]  # that end may have been its timeout
        if any(answers[label]) or (instruction["do"] == "invoke" and label in self.passed):
            return [1]
        if label in self.succeeded:  # only a fault can hide a synchronous success from the hub
            self.seen["successes that a fault may have hidden"] += 1
            return [0, 1] if self.simulation.faults else [1]
        return [0]

    def check_nothing_is_left(self):
        assert not self.hcsc.instances(), f"left behind: {self.hcsc.instances()}"
        assert not self.simulation.query("hub", "SELECT * FROM wsr_mq_steps"), "steps are left behind"
        assert not open_keys(self.simulation["hub"]), "open keys are left behind"
        for name in MANAGERS:
            sql = "SELECT id, queue FROM wsr_mq_messages WHERE queue NOT IN ('DMQ', 'replies')"
            assert not (left := self.simulation.query(name, sql)), f"left on {name}: {left}"


def record(context, label, what):
    context.enlist(lambda connection: connection.execute("INSERT INTO done VALUES (?, ?)", (label, what)))


def run_programs(seed):
    """One run in four has no faults but its services' own. Returns counts of what the run covered."""
    chance = random.Random(f"programs {seed}")
    with Simulation(seed, None if seed % 4 else [], overlap=chance.random() < 0.5) as simulation:
        world = World(simulation, chance)
        world.play()
        simulation.check()
        world.check_the_end()
    return world.seen + Counter(faults=len(simulation.faults))
