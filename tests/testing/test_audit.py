"""`check()` passes the library as it is, and fails it once one of its rules is broken."""

import pytest

from wsr_mq._delivery.delivery import Delivery
from wsr_mq._ledger import instances, settle, topics
from wsr_mq.hcsc import Hcsc, Requester
from wsr_mq.testing import Fault, Simulation

pytestmark = pytest.mark.usefixtures("logs")


def deferring(simulation):
    delays = [100, 100]

    def handle(message, context):
        if delays:
            context.defer(delays.pop())

    def setup(qm):
        qm.create_queue("jobs")
        qm.listen("jobs", handle)

    simulation.add("app", setup)
    simulation.send("app", "jobs", "job")


def overrunning(simulation):
    def setup(qm):
        qm.create_queue("jobs", max_deliveries=2)
        qm.listen("jobs", lambda message, context: simulation.clock.advance(11), time_limit=10)

    simulation.add("app", setup)
    simulation.send("app", "jobs", "job")


def waiting(wait):
    def scenario(simulation):
        def setup(qm):
            qm.create_queue("requests")
            qm.create_queue("replies")
            Hcsc(qm).process("wait", persistent=True)(lambda request, process: wait(process))

        simulation.add("app", setup)
        simulation.call("app", lambda qm: Requester(qm, "requests", reply_via="replies").send("wait", None))

    return scenario


sleeping = waiting(lambda process: process.sleep(100))
timing_out = waiting(lambda process: process.receive("approve", timeout=100))


def publishing(simulation):
    def setup(qm):
        qm.create_topic("news")
        for queue in ("mail", "ledger"):
            qm.create_queue(queue)
            qm.subscribe("news", queue)

    simulation.add("app", setup)
    simulation.send("app", "news", "extra")


def play(scenario, faults=(), seed=0):
    with Simulation(seed, faults) as simulation:
        scenario(simulation)
        simulation.run()
        simulation.check()
    return simulation


SCENARIOS = [deferring, overrunning, sleeping, timing_out, publishing]


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_a_correct_program_passes_under_random_faults(scenario):
    assert sum(len(play(scenario, None, seed).faults) for seed in range(10))


@pytest.mark.parametrize("kind", ["clock_back", "clock_forward"])
@pytest.mark.parametrize("scenario", [deferring, sleeping, timing_out])
@pytest.mark.slow
def test_a_step_of_the_clock_at_any_commit_is_not_taken_for_an_early_return(scenario, kind):
    for at in range(play(scenario).commits):
        assert play(scenario, [Fault(kind, at)]).faults == [Fault(kind, at)]


@pytest.fixture
def after(monkeypatch):
    """Has `damage` follow each call of one of the library's functions, with the same arguments."""

    def plant(owner, name, damage):
        original = getattr(owner, name)

        def broken(*arguments, **options):
            original(*arguments, **options)
            damage(*arguments, **options)

        monkeypatch.setattr(owner, name, broken)

    return plant


def sql(statement):
    def damage(change, *arguments, **options):
        change.flush()
        change.tx.query(statement, ())

    return damage


HALF_WAY = "UPDATE wsr_mq_messages SET due = due - 50000000, wake = wake - 50000000"
REPEAT_STEP = (
    "INSERT INTO wsr_mq_new_events SELECT NULL, manager, at, kind, queue, message_id, trace_id, thread, "
    "final, correlation, call_id, common_id, detail FROM wsr_mq_new_events "
    "WHERE kind = 'process.step'"
)


@pytest.mark.parametrize(
    ("scenario", "owner", "function", "statement", "complaint"),
    [
        (
            deferring,
            settle,
            "_release_all",
            "UPDATE wsr_mq_messages SET deliveries = 1",
            "count 2 .* after 0 failures",
        ),
        (deferring, settle, "_release_all", HALF_WAY, "came back early"),
        (sleeping, instances, "sleep", "UPDATE wsr_mq_messages SET wake = 0", "no timer will wake it"),
        (timing_out, instances, "sleep", "UPDATE wsr_mq_messages SET wake = 0", "no timer will wake it"),
        (sleeping, instances, "advance", REPEAT_STEP, "ended its step 1 twice"),
        (publishing, topics, "publish", "DELETE FROM wsr_mq_messages WHERE queue = 'mail'", "is lost"),
    ],
)
def test_a_rule_that_is_broken_in_the_store_is_caught(after, scenario, owner, function, statement, complaint):
    after(owner, function, sql(statement))
    with pytest.raises(AssertionError, match=complaint):
        play(scenario)


@pytest.mark.parametrize("scenario", [sleeping, timing_out])
def test_a_timer_that_fires_early_is_caught(after, monkeypatch, scenario):
    after(instances, "sleep", sql("UPDATE wsr_mq_messages SET wake = wake - 50000000"))
    ahead = [0]  # until the instance has gone to sleep
    after(instances, "sleep", lambda *arguments: ahead.append(10**8))
    monkeypatch.setattr("wsr_mq._hosting.Host.now", lambda host: host._ledger.clock._time() + ahead[-1])
    with pytest.raises(AssertionError, match="fire early"):
        play(scenario)


@pytest.mark.parametrize("scenario", [deferring, overrunning])
def test_work_that_commits_after_a_deferral_or_a_timeout_is_caught(after, scenario):
    def commit_all_the_same(delivery):
        for function in [] if delivery.succeeded else delivery._transaction._enlisted:
            delivery._ledger.write(lambda change, function=function: change.tx.enlist(function))

    after(Delivery, "written", commit_all_the_same)
    with pytest.raises(AssertionError, match="committed"):
        play(scenario)


def test_a_time_limit_that_is_ignored_is_caught(monkeypatch):
    monkeypatch.setattr("wsr_mq._delivery.delivery.Delivery.is_late", lambda delivery: False)
    with pytest.raises(AssertionError, match="ran past its time limit"):
        play(overrunning)


def test_a_doubled_copy_is_caught(after):
    def copy_again(change, draft, queues, facts):
        if draft.copies.pop("mail", None) and len(queues) > 1:
            draft.copies.update(one=None, two=None)  # so that it gets an id of its own
            topics.publish(change, draft, [change.queue("mail")], facts)

    after(topics, "publish", copy_again)
    with pytest.raises(AssertionError, match="copied 2 times to 'mail'"):
        play(publishing)
