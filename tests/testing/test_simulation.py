import asyncio
from unittest.mock import Mock

import pytest
from support import bodies

from wsr_mq import ApplicationError, ConfigurationError, IllegalStateError, JMSException
from wsr_mq._ledger import accept
from wsr_mq.hcsc import CallAdapter, Hcsc, Requester
from wsr_mq.testing import Fault, Simulation

pytestmark = pytest.mark.usefixtures("logs")


@pytest.fixture
def simulate():
    """Makes a simulation in which "out" on the manager "a" leads to "q" on the manager "b"."""
    simulations = []

    def simulate(*faults, handler=None, seed=0, **listener_options):
        def receiver(qm):
            qm.create_queue("q", backoff=1)
            if handler:
                qm.listen("q", handler, **listener_options)

        simulations.append(simulation := Simulation(seed, faults))
        simulation.add("a", lambda qm: qm.create_transfer_queue("out", manager="b", queue="q", backoff=1))
        simulation.add("b", receiver)
        return simulation

    yield simulate
    for simulation in simulations:
        simulation.close()


@pytest.mark.parametrize(
    ("kind", "answered", "stored", "reopened", "seconds"),
    [
        ("crash_before", False, [], True, 0),
        ("crash_after", False, ["x"], True, 0),
        ("store_failure", False, [], False, 0),
        ("clock_forward", True, ["x"], False, 3600),
        ("clock_back", True, ["x"], False, -3600),
    ],
)
def test_a_fault_strikes_its_commit(simulate, kind, answered, stored, reopened, seconds):
    simulation = simulate(Fault(kind, 0))
    manager, start = simulation["b"], simulation.clock.now()
    assert bool(simulation.send("b", "q", "x")) == answered
    assert bodies(simulation["b"], "q") == stored
    assert (simulation["b"] is not manager) == reopened
    assert (simulation.clock.now() - start).total_seconds() == seconds
    assert simulation.faults == [Fault(kind, 0)]
    simulation.check()


@pytest.mark.parametrize(
    ("kind", "arrives_at_once", "failures", "copies"),
    [("drop", False, 1, 1), ("lose_ack", True, 1, 2), ("duplicate", True, 0, 2), ("delay", False, 1, 2)],
)
def test_a_fault_strikes_its_request(simulate, kind, arrives_at_once, failures, copies):
    simulation = simulate(Fault(kind, 0))
    simulation["b"].accept = Mock(wraps=simulation["b"].accept)
    id = simulation["a"].send("out", "x")
    simulation.run()
    [arrival] = simulation["b"].events(id)
    sent, *failed, _ = simulation["a"].events(id)
    assert (arrival.at == sent.at, len(failed)) == (arrives_at_once, failures)
    assert simulation["b"].accept.call_count == copies
    assert bodies(simulation["b"], "q") == ["x"]
    simulation.check()


def test_a_partition_outlasts_a_retry_and_heals(simulate):
    simulation = simulate(Fault("partition", 0))
    id = simulation["a"].send("out", "x")
    simulation.run()
    assert sum(event.kind == "transfer.failed" for event in simulation["a"].events(id)) > 1
    assert bodies(simulation["b"], "q") == ["x"]


def test_faults_spare_what_is_done_on_a_manager_directly(simulate):
    simulation = simulate(Fault("crash_before", 0))
    simulation["b"].send("q", "x")
    assert (simulation.commits, simulation.faults) == (0, [])


def note(message, context):
    row = message.body, message.delivery_count
    context.enlist(lambda connection: connection.execute("INSERT INTO notes VALUES (?, ?)", row))


async def note_later(message, context):
    await asyncio.sleep(0)
    note(message, context)


class Noter:
    def on_message(self, message, context):
        note(message, context)


class LateNoter:
    async def on_message(self, message, context):
        await note_later(message, context)


@pytest.mark.parametrize("handler", [note, note_later, Noter, LateNoter])
@pytest.mark.parametrize(("kind", "deliveries"), [("crash_before", 2), ("crash_after", 1)])
def test_each_kind_of_handler_commits_once_through_a_crash(simulate, handler, kind, deliveries):
    simulation = simulate(Fault(kind, 1), handler=handler)
    simulation.query("b", "CREATE TABLE notes (body, deliveries)")
    simulation["b"].send("q", "x")
    simulation.run()
    assert simulation.query("b", "SELECT * FROM notes") == [("x", deliveries)]
    simulation.check()


@pytest.mark.parametrize(("policy", "dead"), [("reject", ["x"]), ("rollback", ["x"]), ("commit", [])])
def test_check_accepts_each_end_of_an_application_error(simulate, policy, dead):
    def refuse(message, context):
        raise ApplicationError("no")

    simulation = simulate(handler=refuse, on_application_error=policy)
    simulation.send("a", "out", "x")
    simulation.run()
    assert bodies(simulation["b"], "DMQ") == dead
    simulation.check()


def test_check_accepts_what_is_received_or_purged_by_hand(simulate):
    simulation = simulate()
    for body in "xyz":
        simulation.send("b", "q", body)
    assert simulation["b"].receive("q", timeout=0).body == "x"
    with simulation["b"].session() as session:
        assert session.receive("q", timeout=0).body == "y"
    assert simulation["b"].purge("q") == 1
    simulation.check()


def test_a_crash_returns_what_a_session_held(simulate):
    simulation = simulate()
    simulation.send("b", "q", "x")
    simulation["b"].session().receive("q", timeout=0)
    simulation.crash("b")
    assert simulation["b"].receive("q", timeout=0).delivery_count == 2
    simulation.check()


def test_check_finds_a_lost_message_and_shows_the_seed_and_history(simulate):
    simulation = simulate(Fault("drop", 0), seed=41)
    id = simulation.send("a", "out", "x")
    simulation.run()
    simulation.query("b", "DELETE FROM wsr_mq_messages")
    with pytest.raises(AssertionError, match=f"{id} was accepted and is lost") as caught:
        simulation.check()
    assert "Simulation(41, faults=[Fault(kind='drop', at=0)])" in str(caught.value)
    assert f"a: {id} sent to out" in str(caught.value)
    assert "a -> b: Fault(kind='drop', at=0)" in str(caught.value)


@pytest.mark.parametrize("handler", [lambda message, context: None, None], ids=["listener", "by hand"])
def test_check_finds_a_message_that_arrived_and_committed_twice(simulate, monkeypatch, handler):
    monkeypatch.setattr(accept, "contains", lambda ranges, number: False)
    simulation = simulate(Fault("lose_ack", 0), handler=handler)
    simulation.send("a", "out", "x")
    simulation.run()
    while simulation["b"].receive("q", timeout=0):
        pass
    with pytest.raises(AssertionError, match=r"committed 2 times on 'b'\n.* arrived 2 times on 'q'"):
        simulation.check()


def test_check_finds_a_delivery_that_was_not_counted(simulate):
    calls = []

    def lose_the_count(message, context):
        calls.append(message)
        if len(calls) == 1:
            simulation.query("b", "UPDATE wsr_mq_messages SET deliveries = 0")
            context.set_rollback_only()

    simulation = simulate(handler=lose_the_count)
    simulation.send("b", "q", "x")
    simulation.run()
    with pytest.raises(AssertionError, match="without being counted"):
        simulation.check()


def test_check_finds_a_group_out_of_order(simulate):
    simulation = simulate(handler=lambda message, context: None)
    simulation.send("b", "q", "first", group="g", delay=5)
    id = simulation.send("b", "q", "second")
    simulation.query("b", """UPDATE wsr_mq_sim_arrivals SET header = '{"group": "g"}' WHERE id = ?""", [id])
    simulation.run()
    with pytest.raises(AssertionError, match=f"after {id}, out of order"):
        simulation.check()


def test_check_finds_a_publication_that_missed_a_queue(simulate):
    simulation = simulate()
    simulation["b"].create_topic("news")
    for queue in ("q", "r"):
        simulation["b"].create_queue(queue)
        simulation["b"].subscribe("news", queue)
    simulation.send("b", "news", "whole")
    simulation.check()
    skip = "BEFORE INSERT ON wsr_mq_messages WHEN new.queue = 'r' BEGIN SELECT RAISE(IGNORE); END"
    simulation.query("b", f"CREATE TRIGGER skip {skip}")
    id = simulation.send("b", "news", "partial")
    with pytest.raises(AssertionError, match=f"{id} was published to 2 queues, and reached 1"):
        simulation.check()


@pytest.mark.parametrize("seed", range(5))
def test_publications_stay_whole_under_random_faults(seed):
    def setup(qm):
        qm.create_topic("news")
        qm.create_queue("in")
        qm.create_queue("q")
        qm.create_transfer_queue("out", manager="b" if qm.name == "a" else "a", queue="news")
        qm.subscribe("news", "q")
        qm.subscribe("news", "out")
        qm.listen("in", lambda message, context: context.send("news", message.body, group="g"))

    with Simulation(seed) as simulation:
        for name in "ab":
            simulation.add(name, setup)
        for n in range(8):
            simulation.send("ab"[n % 2], "in" if n % 3 else "news", n, group="g")
        simulation.run()
        simulation.check()
        assert sorted(bodies(simulation["a"], "q")) == sorted(bodies(simulation["b"], "q")) != []


def test_any_exception_leaves_with_the_seed_and_history():
    with pytest.raises(KeyError) as caught, Simulation(7) as simulation:
        simulation.add("a", lambda qm: qm.create_queue("q"))
        id = simulation["a"].send("q", "x")
        raise KeyError
    [report] = caught.value.__notes__
    assert "Replay with Simulation(7)" in report
    assert id in report


def test_a_run_can_stop_midway(simulate):
    simulation = simulate(handler=lambda message, context: context.send("q", "again"))
    simulation.send("b", "q", "first")
    simulation.run(steps=5)
    assert bodies(simulation["b"], "q") == ["again"]
    simulation.check()


def test_a_manager_that_crashed_says_how_to_get_the_new_one(simulate):
    simulation = simulate()
    old = simulation["b"]
    simulation.crash("b")
    with pytest.raises(IllegalStateError, match=r"simulation\[name\]"):
        simulation.call("b", lambda qm: old.send("q", "x"))


@pytest.mark.parametrize(
    ("error", "mistake"),
    [
        (ConfigurationError, lambda simulation: Simulation("seven")),
        (ConfigurationError, lambda simulation: Simulation(faults=["drop"])),
        (ConfigurationError, lambda simulation: Simulation(faults=Fault("drop", 0))),
        (ConfigurationError, lambda simulation: Fault("flood", 0)),
        (ConfigurationError, lambda simulation: Fault("drop", -1)),
        (ConfigurationError, lambda simulation: simulation["c"]),
        (ConfigurationError, lambda simulation: simulation.add("a", print)),
        (ConfigurationError, lambda simulation: simulation.run(steps=0)),
        (ConfigurationError, lambda simulation: simulation.run(duration=-1)),
        (ConfigurationError, lambda simulation: simulation.down("a", -1)),
        (ConfigurationError, lambda simulation: simulation.down("c", 1)),
        (ConfigurationError, lambda simulation: simulation.external("bank")),
        (ConfigurationError, lambda simulation: Fault("drop", 0, after_handler=True)),
        (IllegalStateError, lambda simulation: simulation.call("a", lambda qm: simulation.run())),
    ],
)
def test_a_mistake_is_refused(simulate, error, mistake):
    with pytest.raises(error):
        mistake(simulate())


def seconds_since(start, simulation):
    return (simulation.clock.now() - start).total_seconds()


@pytest.mark.parametrize("style", ["plain", "async", "returns an awaitable"])
@pytest.mark.parametrize(("kind", "effects"), [("call_fails", 1), ("answer_lost", 2)])
def test_an_outside_call_fails_before_or_after_its_effect(simulate, style, kind, effects):
    done, outcomes = [], []

    def charge(amount):
        done.append(amount)
        return "paid"

    async def charge_later(amount):
        return charge(amount)

    async def handler(message, context):
        try:
            outcomes.append(outside(amount=5) if style == "plain" else await outside(amount=5))
        except ConnectionError:
            outcomes.append("failed")
            raise

    simulation = simulate(Fault(kind, 0), handler=handler)
    styles = {"plain": charge, "async": charge_later}
    outside = simulation.external(styles.get(style, lambda amount: charge_later(amount)))
    simulation["b"].send("q", "x")
    simulation.run(raise_errors=True)
    assert (done, outcomes) == ([5] * effects, ["failed", "paid"])
    simulation.check()


def test_a_manager_that_is_down_does_nothing_and_catches_up_when_it_returns(simulate):
    handled = []
    simulation = simulate(handler=lambda message, context: handled.append(message.body))
    simulation["b"].send("q", "waiting")
    simulation.down("b", 60)
    assert simulation.send("b", "q", "refused") is None
    simulation.send("a", "out", "sent")
    simulation.run(duration=59)
    assert (handled, simulation["a"].depth("out"), simulation["b"].depth("q")) == ([], 1, 1)
    simulation.run()
    assert sorted(handled) == ["sent", "waiting"]
    simulation.check()


def test_a_run_waits_for_a_manager_that_is_down(simulate):
    simulation = simulate(handler=lambda message, context: None)
    start = simulation.clock.now()
    simulation["b"].send("q", "x")
    simulation.down("b", 600)
    simulation.run()
    assert (seconds_since(start, simulation), simulation["b"].depth("q")) == (600, 0)


@pytest.mark.parametrize("seed", range(5))
def test_a_duration_is_how_far_the_clock_moves_under_random_faults(seed):
    handled = set()

    def setup(qm):
        qm.create_queue("q", backoff=1, max_deliveries=None)
        qm.listen("q", lambda message, context: handled.add(message.body))

    with Simulation(seed) as simulation:
        simulation.add("a", setup)
        start = simulation.clock.now()
        for delay in (10, 20, 30, 101):
            simulation["a"].send("q", delay, delay=delay)
        simulation.run(duration=100)
        assert (seconds_since(start, simulation), handled) == (100, {10, 20, 30})


def hub(simulation, service, **options):
    def setup(qm):
        qm.create_queue("requests")
        Hcsc(qm, **options).add_service("serve", CallAdapter(service))

    simulation.add("hub", setup)
    return Requester(simulation["hub"], "requests")


@pytest.mark.parametrize("overlap", [False, True])
@pytest.mark.parametrize("faults", [[], [Fault("crash_before", 1)], [Fault("store_failure", 1)]])
def test_a_services_own_assert_reaches_the_test_whatever_strikes_its_rollback(faults, overlap):
    with Simulation(faults=faults, overlap=overlap) as simulation:
        hub(simulation, Mock(side_effect=[AssertionError("mine"), None])).send("serve", 1)
        with pytest.raises(AssertionError, match="mine"):
            simulation.run(raise_errors=True)


@pytest.mark.parametrize(
    "fault", [Fault("call_fails", 0), Fault("store_failure", 1), Fault("crash_before", 1)], ids=repr
)
def test_an_injected_fault_does_not_reach_the_test_even_as_a_cause(fault):
    def service(request):
        try:
            outside()
        except ConnectionError as error:
            raise RuntimeError("no bank") from error

    with Simulation(faults=[fault]) as simulation:
        outside = simulation.external(lambda: None)
        hub(simulation, service).send("serve", 1)
        simulation.run(raise_errors=True)
        assert (simulation.faults, simulation["hub"].depth("requests")) == ([fault], 0)


def test_a_handlers_own_connection_error_reaches_the_test(simulate):
    simulation = simulate(Fault("drop", 0), handler=Mock(spec=[], side_effect=ConnectionError("mine")))
    simulation.send("a", "out", "x")
    with pytest.raises(ConnectionError, match="mine"):
        simulation.run(raise_errors=True)


def test_a_handler_that_moves_the_clock_past_its_limit_times_out(simulate):
    def slow_at_first(message, context):
        context.send("done", message.delivery_count)
        simulation.clock.advance(11 if message.delivery_count == 1 else 9)

    simulation = simulate(handler=slow_at_first, time_limit=10)
    simulation["b"].create_queue("done")
    simulation["b"].send("q", "x")
    with pytest.raises(JMSException, match="time limit"):
        simulation.run(raise_errors=True)
    simulation.run(raise_errors=True)
    assert bodies(simulation["b"], "done") == [2]
    simulation.check()


def count_to_eight(simulation, concurrency, **queue_options):
    """Returns the total that eight handlers reach by reading and then writing, and their order of commits."""

    def increment(message, context):
        [(total,)] = simulation.query("a", "SELECT count(DISTINCT total) FROM totals")
        row = total + 1, message.body
        context.enlist(lambda connection: connection.execute("INSERT INTO totals VALUES (?, ?)", row))

    def setup(qm):
        qm.create_queue("q", max_deliveries=None, **queue_options)
        qm.listen("q", increment, concurrency=concurrency)

    with simulation:
        simulation.add("a", setup)
        simulation.query("a", "CREATE TABLE totals (total, body)")
        for body in range(8):
            simulation["a"].send("q", body)
        simulation.run(raise_errors=True)
        simulation.check()
        totals, order = zip(*simulation.query("a", "SELECT * FROM totals ORDER BY rowid"), strict=True)
        return max(totals), order


@pytest.mark.parametrize(
    ("overlap", "concurrency", "ordered", "total"),
    [(False, 8, False, 8), (True, 1, False, 8), (True, 4, False, 2), (True, 8, False, 1), (True, 8, True, 8)],
)
def test_as_many_handlers_overlap_as_could_on_threads(overlap, concurrency, ordered, total):
    assert count_to_eight(Simulation(faults=[], overlap=overlap), concurrency, ordered=ordered)[0] == total


@pytest.mark.parametrize("seed", range(10))
def test_a_lost_update_shows_on_every_seed(seed):
    assert count_to_eight(Simulation(seed, overlap=True), 8)[0] < 8


def test_the_seed_decides_the_order_of_overlapping_commits():
    first, again, other = (count_to_eight(Simulation(seed, [], overlap=True), 8) for seed in (1, 1, 2))
    assert first == again != other


def test_hub_services_overlap():
    consumed = []

    def service(request):
        consumed.append(sum(simulation["hub"].events(id)[-1].kind == "message.consumed" for id in ids))

    with Simulation(faults=[], overlap=True) as simulation:
        requester = hub(simulation, service, concurrency=3)
        for _ in range(4):
            requester.send("serve", 1)
        ids = [message.id for message in simulation["hub"].browse("requests")]
        simulation.run(raise_errors=True)
    assert consumed == [0, 0, 0, 3]


def test_a_fault_after_a_handler_counts_only_handlers_commits(simulate):
    handled = []
    fault = Fault("crash_before", 1, after_handler=True)
    simulation = simulate(fault, handler=lambda message, context: handled.append(message.body))
    for body in "xy":
        simulation.send("a", "out", body)
    simulation.run()
    assert (handled, simulation.faults) == (["x", "y", "y"], [fault])


def test_nearly_every_seed_runs_a_service_twice():
    def calls(seed):
        with Simulation(seed) as simulation:
            hub(simulation, service := Mock(return_value=None)).send("serve", 1)
            simulation.run()
            return service.call_count

    assert sum(calls(seed) > 1 for seed in range(20)) >= 18
