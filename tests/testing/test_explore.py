import itertools
import traceback
from collections import Counter

import pytest

from wsr_mq import ConfigurationError, IllegalStateError
from wsr_mq.testing import Fault, Simulation, explore


def listening(simulation, handler):
    def setup(qm):
        qm.create_queue("q", backoff=1)
        qm.listen("q", handler)

    simulation.add("b", setup)


@pytest.mark.slow
def test_every_kind_strikes_every_commit_request_and_outside_call_once(capsys):
    struck, commits = [], []

    def scenario(simulation):
        outside = simulation.external(lambda: None)
        simulation.add("a", lambda qm: qm.create_transfer_queue("out", manager="b", queue="q"))
        listening(simulation, lambda message, context: outside())
        simulation["a"].send("out", "x")
        simulation.run(raise_errors=True)
        struck.append(tuple(simulation.faults))
        commits.append(simulation.commits)

    assert explore(scenario) == len(struck)
    commit_kinds = ["crash_before", "crash_after", "store_failure", "clock_forward", "clock_back"]
    once = ["drop", "lose_ack", "duplicate", "delay", "partition", "call_fails", "answer_lost"]
    faults = [Fault(kind, at) for kind in commit_kinds for at in range(commits[0])]
    faults += [Fault(kind, 0) for kind in once]
    assert Counter(struck) == Counter([(), *((fault,) for fault in faults)])
    assert tuple(capsys.readouterr()) == ("", "")


def test_each_pair_runs_once_and_both_of_its_faults_strike():
    struck = []

    def scenario(simulation):
        simulation.add("a", lambda qm: qm.create_queue("q"))
        for body in "xy":
            simulation.send("a", "q", body)
        struck.append(tuple(simulation.faults))

    assert explore(scenario, depth=2) == len(set(struck)) == 1 + 10 + 25


def test_a_second_fault_reaches_an_occasion_that_only_the_first_brings_about():
    def scenario(simulation):
        done = []
        outside = simulation.external(lambda: done.append(1))
        simulation.add("a", lambda qm: qm.create_queue("q"))

        def try_twice(qm):
            for _ in range(2):
                try:
                    return outside()
                except ConnectionError:
                    continue
            return None

        simulation.call("a", try_twice)
        assert done

    assert explore(scenario) == 3
    with pytest.raises(AssertionError) as caught:
        explore(scenario, depth=2)
    assert str([Fault("call_fails", 0), Fault("call_fails", 1)]) in text_of(caught.value)


def text_of(error):
    return "".join([*traceback.format_exception_only(error), *getattr(error, "__notes__", ())])


def test_a_repeated_effect_is_raised_with_its_fault():
    def scenario(simulation):
        effects = []
        listening(simulation, lambda message, context: effects.append(message.id))
        simulation["b"].send("q", "x")
        simulation.run()
        assert len(effects) == 1

    with pytest.raises(AssertionError) as caught:
        explore(scenario)
    assert repr(Fault("crash_before", 1)) in text_of(caught.value)


def test_each_run_is_checked():
    def scenario(simulation):
        simulation.add("a", lambda qm: qm.create_queue("q"))
        simulation["a"].send("q", "x")
        simulation.query("a", "DELETE FROM wsr_mq_messages")

    with pytest.raises(AssertionError, match="is lost"):
        explore(scenario)


@pytest.mark.parametrize("sizes", [[1, 2], [2, 1], [1, 0]])
@pytest.mark.parametrize("fails", [False, True])
def test_a_scenario_that_does_not_repeat_itself_is_refused(sizes, fails):
    counts = itertools.chain(sizes, itertools.repeat(sizes[-1]))

    def scenario(simulation):
        listening(simulation, lambda message, context: None)
        for _ in range(count := next(counts)):
            simulation["b"].send("q", "x")
        simulation.run()
        assert not fails or count == sizes[0]

    with pytest.raises(IllegalStateError, match="does not repeat itself"):
        explore(scenario)


@pytest.mark.parametrize("overlap", [False, True])
def test_the_scenario_gets_the_overlap_that_was_asked_for(overlap):
    seen = []
    explore(lambda simulation: seen.append(repr(simulation)), overlap=overlap)
    assert seen == [repr(Simulation(faults=[], overlap=overlap))]
    assert ("overlap=True" in seen[0]) == overlap


async def waits(simulation):
    pass


def yields(simulation):
    yield


@pytest.mark.parametrize(
    ("scenario", "depth"),
    [*((pytest.fail, depth) for depth in (0, 3, "1", 1.0, True)), (None, 1), (waits, 1), (yields, 1)],
)
def test_a_mistake_is_refused(scenario, depth):
    with pytest.raises(ConfigurationError):
        explore(scenario, depth=depth)
