"""The public API against a small model of queues, their limits, a topic, sessions and dead messages.

The model shares no code with the library. Its time is in whole seconds.
"""

import contextlib
import itertools
import math
from dataclasses import dataclass, field, replace

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from wsr_mq import QueueFullError, QueueManager, QueuePausedError, Rate, run_until_idle, trace
from wsr_mq.testing import VirtualClock

BACKOFF, DEDUP_WINDOW = 2, 4


@dataclass(eq=False)
class Item:
    id: str
    queue: str
    priority: int
    group: str | None
    colour: str
    ttl: float
    expires: float
    due: int
    sent: int
    collapse_key: str | None  # until it is first claimed, or cannot be delivered
    copy: bool = False
    deliveries: int = 0
    held: bool = False
    kept: str | None = None  # why it cannot be delivered, while it has nowhere to go
    dead: tuple[str, str] | None = None  # source and reason


@dataclass
class Work:
    """What a session has done since its last commit."""

    taken: list = field(default_factory=list)
    rejected: set = field(default_factory=set)
    sent: list = field(default_factory=list)  # items, and publications, which are on "news"


def twin_of(new, items):
    """The item that it would replace."""
    for item in items if new.collapse_key else []:
        if (item.queue, item.group, item.collapse_key) == (new.queue, new.group, new.collapse_key):
            return item
    return None


class Model:
    def __init__(self, options):
        self.options = options
        self.dead_queues = ["DMQ"]
        self.items = []  # in the order that they joined their queues
        self.paused = set()
        self.keys = {}
        self.subscriptions = {}  # the colour that each queue wants, or None for any
        self.buckets = {}  # by queue: when a claim last drew on its rate, and how many more were left
        self.deferred = {}  # by queue, until when
        self.now = 0

    def on(self, queue):
        return [item for item in self.items if item.queue == queue]

    def refusal(self, new, pending=()):
        """Until its commit, a session cannot tell whether a send with a collapse key will need room."""
        if (new.queue, "send") in self.paused:
            return QueuePausedError
        ahead = [item for item in pending if item.queue == new.queue and not item.collapse_key]
        room = self.room(new.queue) - (0 if new.collapse_key else len(ahead))
        return QueueFullError if room <= 0 and not twin_of(new, self.items) else None

    def room(self, queue):
        return (self.options[queue]["capacity"] or math.inf) - len(self.on(queue))

    def copies(self, items):
        """What these sends put on queues now. A copy has its publication's id until its own is known."""
        for item in items:
            if item.queue != "news":
                yield item
                continue
            for queue, colour in self.subscriptions.items():
                if colour in (None, item.colour):
                    ttl = item.ttl if item.ttl < math.inf else self.options[queue]["ttl"] or math.inf
                    yield replace(item, queue=queue, ttl=ttl, expires=item.sent + ttl, copy=True)

    def add(self, new):
        self.items.append(new)
        if twin := twin_of(new, self.items[:-1]):
            new.due = min(new.due, twin.due)
            if new.group or self.options[new.queue]["ordered"]:
                self.items.remove(twin)
            else:
                self.items[self.items.index(twin)] = self.items.pop()

    def tokens(self, queue):
        rate = self.options[queue]["rate"]
        if not rate:
            return math.inf
        since, left = self.buckets.get(queue, (-math.inf, 0))
        return min(rate.burst, left + (self.now - since) * rate.count / rate.per)

    def is_held_back(self, queue):
        return (
            (queue, "receive") in self.paused
            or self.now < self.deferred.get(queue, 0)
            or sum(item.held for item in self.on(queue)) >= (self.options[queue]["max_in_flight"] or math.inf)
            or self.tokens(queue) < 1
        )

    def take(self, queue, colour):
        self.tidy()
        groups, ready = set(), []
        for item in self.on(queue):
            group = "all" if self.options[queue]["ordered"] else item.group
            if item.kept or group in groups:
                continue
            if group:
                groups.add(group)
            if not item.held and item.due <= self.now and colour in (None, item.colour):
                ready.append(item)
        if not ready or self.is_held_back(queue):
            return None
        if self.options[queue]["rate"]:
            self.buckets[queue] = self.now, self.tokens(queue) - 1
        item = max(ready, key=lambda item: item.priority)
        item.held, item.deliveries, item.collapse_key = True, item.deliveries + 1, None
        return item

    def fail(self, item, delay):
        item.held, item.due = False, self.now + delay
        at_limit = item.deliveries >= (self.options[item.queue]["max_deliveries"] or math.inf)
        if at_limit and not self.bury(item, "max_deliveries"):
            item.due = self.now + max(delay, BACKOFF)

    def bury(self, item, reason):
        """Returns whether the item left its queue."""
        options, item.collapse_key = self.options[item.queue], None
        discards = options["dead_fallback"] == "discard"
        unwanted = options["on_expiry"] == "discard" or (discards and options["max_deliveries"] is None)
        if options["dead_queue"] in self.dead_queues and not (reason == "expired" and unwanted):
            item.dead, item.queue, item.kept = (item.queue, reason), options["dead_queue"], None
        elif discards or (reason == "expired" and unwanted):
            self.items.remove(item)
        else:
            return False
        return True

    def tidy(self):
        for item in list(self.items):
            if not item.dead and not item.held:
                item.kept = item.kept or ("expired" if item.expires <= self.now else None)
                if item.kept:
                    self.bury(item, item.kept)

    def commit(self, work):
        for item in work.taken:
            item.held = False
            if item in work.rejected:
                item.kept = "rejected"
                self.bury(item, "rejected")
            else:
                self.items.remove(item)
        for item in self.copies(work.sent):
            self.add(item)

    def commit_refusal(self, work):
        """What the session consumes makes room for what it sends."""
        errors, sent = set(), list(self.copies(work.sent))
        for queue in {item.queue for item in sent}:
            options = self.options[queue]
            leaves = options["dead_queue"] in self.dead_queues or options["dead_fallback"] == "discard"
            freed = sum(i.queue == queue and (leaves or i not in work.rejected) for i in work.taken)
            needed = sum(
                item.queue == queue and not twin_of(item, self.items + sent[:place])
                for place, item in enumerate(sent)
            )
            if (queue, "send") in self.paused:
                errors.add(QueuePausedError)
            elif needed > self.room(queue) + freed:
                errors.add(QueueFullError)
        return tuple(errors)

    def redrive(self, dead_queue, limit, gap, priority):
        moved = 0
        for item in self.on(dead_queue):
            if moved != limit and self.room(item.dead[0]) > 0:
                item.queue, item.dead, item.deliveries = item.dead[0], None, 0
                item.due = self.now + moved * gap
                item.expires = item.due + item.ttl
                item.priority = item.priority if priority is None else priority
                self.items.remove(item)
                self.items.append(item)
                moved += 1
        return moved


def one_of(*values):
    return st.sampled_from(values)


def raising(errors):
    return pytest.raises(errors) if errors else contextlib.nullcontext()


def selector(colour):
    return colour and f"colour = '{colour}'"


QUEUE, SESSION, COLOUR = one_of("a", "a", "a", "b"), one_of(0, 0, 1), one_of(None, None, "red", "blue")
LIMITS = {
    "rate": one_of(None, None, Rate(1), Rate(1, per=2, burst=2), Rate(1, per=4, burst=3)),
    "max_in_flight": one_of(None, None, 1, 2),
}
OPTIONS = st.fixed_dictionaries(
    {
        **LIMITS,
        "max_deliveries": one_of(1, 2, None),
        "ttl": one_of(None, None, 5),
        "capacity": one_of(None, None, 3),
        "ordered": one_of(False, False, True),
        "dead_queue": one_of("DMQ", "later", None),
        "dead_fallback": one_of("keep", "keep", "discard"),
        "on_expiry": one_of("dead", "dead", "discard"),
    }
)
DRAFT = st.fixed_dictionaries(
    {
        "priority": one_of(4, 0, 9),
        "group": one_of(None, "g", "g", "h"),
        "ttl": one_of(None, None, 2),
        "delay": one_of(0, 0, 0, 3),
        "collapse_key": one_of(None, None, "c", "c", "d"),
        "properties": one_of({"colour": "red"}, {"colour": "blue"}),
    }
)


class Machine(RuleBasedStateMachine):
    def __init__(self, store):
        super().__init__()
        self.store, self.clock = store, VirtualClock()
        self.open()

    def open(self):
        self.qm = QueueManager("main", self.store, clock=self.clock, durability="process")
        self.sessions, self.work = [self.qm.session(), self.qm.session()], [Work(), Work()]
        self.messages = {}  # those received, by id

    def teardown(self):
        self.qm.close()

    @initialize(a=OPTIONS, b=OPTIONS, drafts=st.lists(DRAFT, min_size=3, max_size=5))
    def declare(self, a, b, drafts):
        self.model = Model({"a": a, "b": b})
        for name, options in self.model.options.items():
            self.qm.create_queue(name, backoff=BACKOFF, dedup_window=DEDUP_WINDOW, **options)
        self.qm.create_topic("news")
        self.subscribe("a", None)
        self.subscribe("b", "red")
        for draft in drafts:
            self.send("a", draft, None)

    def item(self, queue, draft):
        now, ttl = self.model.now, draft["ttl"] or self.model.options.get(queue, {}).get("ttl") or math.inf
        colour, due, key = draft["properties"]["colour"], now + draft["delay"], draft["collapse_key"]
        return Item(None, queue, draft["priority"], draft["group"], colour, ttl, now + ttl, due, now, key)

    @rule(queue=QUEUE, draft=DRAFT, key=one_of(None, "k"))
    def send(self, queue, draft, key):
        first, until = self.model.keys.get((queue, key), (None, 0))
        if key and self.model.now < until:
            assert self.qm.send(queue, "", dedup_key=key, **draft) == first
            return
        item = self.item(queue, draft)
        with raising(self.model.refusal(item)):
            item.id = self.qm.send(queue, "", dedup_key=key, **draft)
            self.model.add(item)
            self.model.keys[queue, key] = item.id, self.model.now + DEDUP_WINDOW

    @rule(queue=QUEUE, first=DRAFT, last=DRAFT, group=one_of(None, "g"))
    def send_twins_with_another_between(self, queue, first, last, group):
        for draft, collapse_key in [(first, "c"), (last, None), (last, "c")]:
            self.send(queue, {**draft, "group": group, "collapse_key": collapse_key}, None)

    @rule(n=SESSION, queue=QUEUE, draft=DRAFT)
    def send_in_session(self, n, queue, draft):
        item = self.item(queue, draft)
        with raising(self.model.refusal(item, self.work[n].sent)):
            item.id = self.sessions[n].send(queue, "", **draft)
            self.work[n].sent.append(item)

    @rule(queue=one_of("a", "b"), colour=COLOUR)
    def subscribe(self, queue, colour):
        self.qm.subscribe("news", queue, selector=selector(colour))
        self.model.subscriptions[queue] = colour

    @precondition(lambda self: len(self.model.subscriptions) == 2)
    @rule(queue=one_of("a", "b"))
    def unsubscribe(self, queue):
        self.qm.unsubscribe("news", queue)
        del self.model.subscriptions[queue]

    @rule(draft=DRAFT)
    def publish(self, draft):
        work = Work(sent=[self.item("news", draft)])
        with raising(self.model.commit_refusal(work)):
            work.sent[0].id = self.qm.send("news", "", **draft)
            self.model.commit(work)

    @rule(n=SESSION, draft=DRAFT)
    def publish_and_commit(self, n, draft):
        """The call may refuse early, so the queues' refusals are left to the other rules."""
        item = self.item("news", draft)
        if not self.model.commit_refusal(Work(sent=[*self.work[n].sent, item])):
            item.id = self.sessions[n].send("news", "", **draft)
            self.work[n].sent.append(item)
            self.commit(n)

    def learn_the_ids_of_copies(self):
        for item in self.model.items:
            if item.copy:
                [item.id] = [
                    event.message_id
                    for event in trace(item.id, self.qm)
                    if (event.kind, event.queue) == ("message.sent", item.queue)
                    and event.facts.get("parent") == item.id
                ]
                item.copy = False

    def take(self, source, queue, colour):
        item = self.model.take(queue, colour)
        message = source.receive(queue, timeout=0, selector=selector(colour))
        assert (message and (message.id, message.delivery_count)) == (item and (item.id, item.deliveries))
        if item:
            self.messages[item.id] = message
        return item

    @rule(queue=QUEUE, colour=COLOUR, after=one_of(0, 0, 2))
    def receive(self, queue, colour, after):
        self.wait(after)  # so that a receive also meets messages that nothing has swept
        if item := self.take(self.qm, queue, colour):
            self.model.items.remove(item)

    @rule(n=SESSION, queue=QUEUE, colour=COLOUR, reject=st.booleans())
    def receive_in_session(self, n, queue, colour, reject):
        if item := self.take(self.sessions[n], queue, colour):
            self.work[n].taken.append(item)
            if reject:
                self.sessions[n].reject(self.messages[item.id], "no good")
                self.work[n].rejected.add(item)

    @rule(n=SESSION, queue=QUEUE, delay=one_of(0, 0, 3))
    def receive_and_roll_back(self, n, queue, delay):
        self.receive_in_session(n, queue, None, False)
        self.sessions[n].rollback(delay)
        self.undo(n, delay)

    @rule(queue=QUEUE, delay=one_of(1, 3))
    def defer_the_whole_queue_in_another_manager(self, queue, delay):
        handled = []

        def handle(message, context):
            handled.append(message.id)
            context.defer(delay, whole_queue=True)

        with QueueManager("main", self.store, clock=self.clock, durability="process") as other:
            other.listen(queue, handle)
            run_until_idle(other)
        item = self.model.take(queue, None)
        assert handled == ([item.id] if item else [])
        if item:
            item.held, item.deliveries, item.due = False, item.deliveries - 1, self.model.now + delay
            self.model.deferred[queue] = item.due

    @rule(queue=QUEUE, limits=st.fixed_dictionaries(LIMITS))
    def alter_the_limits(self, queue, limits):
        self.qm.alter_queue(queue, **limits)
        self.model.options[queue].update(limits)

    def undo(self, n, delay=0):
        for item in self.work[n].taken:
            self.model.fail(item, delay)
        self.work[n] = Work()

    @precondition(lambda self: any(work != Work() for work in self.work))
    @rule(n=SESSION)
    def commit(self, n):
        n = n if self.work[n] != Work() else 1 - n
        errors = self.model.commit_refusal(self.work[n])
        with raising(errors):
            self.sessions[n].commit()
        if not errors:
            self.model.commit(self.work[n])
            self.work[n] = Work()
        self.undo(n)

    @rule(seconds=one_of(1, 2, 5))
    def wait(self, seconds):
        self.clock.advance(seconds)
        self.model.now += seconds

    @rule(queue=QUEUE, side=one_of("send", "receive"))
    def pause_or_resume(self, queue, side):
        if self.model.paused:
            self.qm.resume(*self.model.paused.pop())
        else:
            self.qm.pause(queue, side)
            self.model.paused.add((queue, side))

    @precondition(lambda self: any(item.dead for item in self.model.items))
    @rule(limit=one_of(None, None, 1), gap=one_of(0, 2), priority=one_of(None, 0, 9))
    def redrive(self, limit, gap, priority):
        for dead_queue in self.model.dead_queues:
            moved = self.qm.redrive(dead_queue, limit=limit, rate=1 / gap if gap else None, priority=priority)
            assert moved == self.model.redrive(dead_queue, limit, gap, priority)

    @rule(n=SESSION, priority=one_of(None, 9))
    def reject_several_and_pace_their_redrive(self, n, priority):
        for _ in range(3):
            self.receive_in_session(n, "a", None, True)
        self.commit(n)
        self.every_queue_holds_what_the_model_does()
        self.redrive(None, 2, priority)

    @rule(queue=one_of("a", "b", "DMQ"), colour=one_of("red", "blue"))
    def purge(self, queue, colour):
        doomed = [item for item in self.model.on(queue) if item.colour == colour and not item.held]
        assert self.qm.purge(queue, selector=selector(colour)) == len(doomed)
        self.model.items = [item for item in self.model.items if item not in doomed]
        gone = {item.id for item in doomed}
        self.model.keys = {key: first for key, first in self.model.keys.items() if first[0] not in gone}

    @precondition(
        lambda self: "later" not in self.model.dead_queues and any(i.kept for i in self.model.items)
    )
    @rule()
    def create_the_missing_dead_queue(self):
        self.qm.create_dead_queue("later")
        self.model.dead_queues.append("later")

    @precondition(lambda self: any(work != Work() for work in self.work))
    @rule()
    def reopen(self):
        self.qm.close()
        self.undo(0)
        self.undo(1)
        self.open()

    @invariant()
    def every_queue_holds_what_the_model_does(self):
        self.learn_the_ids_of_copies()
        run_until_idle(self.qm)
        self.model.tidy()
        for queue in itertools.chain(self.model.options, self.model.dead_queues):
            items, stats = self.model.on(queue), self.qm.stats(queue)
            found = [
                (m.id, m.priority, m.dead and (m.dead.source, m.dead.reason)) for m in self.qm.browse(queue)
            ]
            if not self.model.options.get(queue, {}).get("ordered"):
                items.sort(key=lambda item: -item.priority)
            assert found == [(item.id, item.priority, item.dead) for item in items]
            assert (stats.depth, stats.delayed, stats.in_flight, stats.parked) == (
                len(items),
                sum(
                    item.due > self.model.now and not (item.held or item.kept or item.dead) for item in items
                ),
                sum(item.held for item in items),
                sum(bool(item.kept) for item in items),
            )


def test_the_manager_behaves_as_the_model_does(new_store):
    quick = settings(max_examples=25, stateful_step_count=30, suppress_health_check=list(HealthCheck))
    run_state_machine_as_test(lambda: Machine(new_store()), settings=quick)


@pytest.mark.parametrize("key", [None, "d"])
def test_a_replacement_leaves_the_last_room_to_a_later_send_of_its_commit(new_store, key):
    """The machine seldom comes upon this."""
    with QueueManager("main", new_store()) as qm:
        qm.create_queue("a", capacity=2)
        qm.send("a", "old", collapse_key="c")
        with qm.session() as session:
            session.send("a", "new", collapse_key="c")
            session.send("a", "other", collapse_key=key)
            session.commit()
        assert [message.body for message in qm.browse("a")] == ["new", "other"]
