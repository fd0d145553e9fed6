import asyncio
from unittest.mock import Mock

import pytest
from support import bodies

from wsr_mq import ApplicationError, ConfigurationError, IllegalStateError
from wsr_mq._ledger import accept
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
        (IllegalStateError, lambda simulation: simulation.call("a", lambda qm: simulation.run())),
    ],
)
def test_a_mistake_is_refused(simulate, error, mistake):
    with pytest.raises(error):
        mistake(simulate())
