import pytest
from hypothesis import Phase, find, given, settings
from hypothesis import strategies as st

from wsr_mq import QueueManager, Selector
from wsr_mq.testing import Simulation, strategies

FIELDS = ["body", "properties", "priority", "correlation_id", "type", "group", "persistent"]
quick = settings(max_examples=30)


@quick
@given(strategies.messages(), strategies.queue_options())
@pytest.mark.slow
def test_any_message_crosses_a_queue_with_any_options_unchanged(message, options):
    with QueueManager("main", ":memory:") as qm:
        qm.create_transfer_queue("out", manager="other", queue="q", **options)
        qm.create_queue("q", **options)
        qm.send("q", message, ttl=3600)
        received = qm.receive("q", timeout=0)
    assert [getattr(received, name) for name in FIELDS] == [getattr(message, name) for name in FIELDS]


@quick
@given(strategies.selectors(), strategies.messages(st.just("")))
@pytest.mark.slow
def test_any_selector_parses_and_never_matches_with_its_opposite(text, message):
    assert not (Selector(text).matches(message) and Selector(f"NOT ({text})").matches(message))


@pytest.mark.parametrize("outcome", [True, False])
def test_selectors_both_match_and_miss_messages(outcome):
    pairs = st.tuples(strategies.selectors(), strategies.messages(st.just("")))
    text, message = find(
        pairs,
        lambda pair: Selector(pair[0]).matches(pair[1]) is outcome,
        settings=settings(phases=[Phase.generate]),
    )
    assert Selector(text).matches(message) is outcome


@quick
@given(strategies.fault_schedules(within=6, max_size=4))
@pytest.mark.slow
def test_a_message_crosses_a_link_under_any_fault_schedule(faults):
    assert len(faults) <= 4
    assert all(fault.at < 6 for fault in faults)
    with Simulation(faults=faults) as simulation:
        simulation.add("a", lambda qm: qm.create_transfer_queue("out", manager="b", queue="q"))
        simulation.add("b", lambda qm: qm.create_queue("q"))
        simulation["a"].send("out", "x")
        simulation.run()
        simulation.check()
        assert (simulation["a"].depth("out"), simulation["b"].depth("q")) == (0, 1)


@pytest.mark.slow
def test_many_fault_schedules_run_a_handler_twice_however_late_its_commit():
    repeats = []

    @settings(max_examples=60, derandomize=True, database=None)
    @given(strategies.fault_schedules())
    def run(faults):
        calls = []

        def setup(qm):
            qm.create_queue("q")
            qm.create_queue("other")
            qm.listen("q", lambda message, context: calls.append(message))

        with Simulation(faults=faults) as simulation:
            simulation.add("a", setup)
            for _ in range(10):
                simulation.send("a", "other", "x")
            simulation["a"].send("q", "x")
            simulation.run()
        repeats.append(len(calls) > 1)

    run()
    assert sum(repeats) >= 12
