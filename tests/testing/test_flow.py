import os
import subprocess
import sys
from pathlib import Path

import pytest
from testing import explored, flow, saga_flow

from wsr_mq.testing import Fault, Simulation, explore

HERE = Path(__file__).parent

pytestmark = pytest.mark.usefixtures("logs")  # printing every traceback would take most of the time


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.slow
def test_every_call_reaches_its_end_under_random_faults(seed):
    assert flow.run_flow(seed).faults


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["crash_before", "crash_after"])
def test_every_call_reaches_its_end_through_a_crash_at_each_commit_in_turn(kind):
    calls = ["broken", "unpriced"]
    commits = flow.run_flow(0, [], calls).commits
    assert commits > 20
    for at in range(commits):
        assert flow.run_flow(0, [Fault(kind, at)], calls).faults == [Fault(kind, at)]


@pytest.mark.slow
def test_a_seed_replays_exactly_ids_included_in_any_process():
    history = flow.run_flow(5).history
    assert any("ID:" in line for line in history)
    script = (
        "import flow, structlog\n"
        "with structlog.testing.capture_logs(): print(*flow.run_flow(5).history, sep='\\n')"
    )
    for hash_seed in ["1", "2"]:
        environment = {**os.environ, "PYTHONHASHSEED": hash_seed}
        output = subprocess.check_output([sys.executable, "-c", script], cwd=HERE, env=environment, text=True)
        assert output.splitlines() == history


@pytest.mark.parametrize("kind", saga_flow.ANSWERS)
def test_each_kind_of_order_reaches_its_end_with_no_fault(kind):
    assert saga_flow.run_flow(0, [], [kind]).commits


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.slow
def test_every_order_reaches_its_end_under_random_faults(seed):
    assert saga_flow.run_flow(seed).faults


@pytest.mark.parametrize("name", explored.SCENARIOS)
def test_each_explored_scenario_ends_as_its_example_says_with_no_fault(name):
    with Simulation(faults=[]) as simulation:
        explored.SCENARIOS[name](simulation)
        simulation.check()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["case-2", "saga-paid"])
def test_no_single_fault_changes_how_an_explored_scenario_ends(name):
    assert explore(explored.SCENARIOS[name]) > 50


def test_a_suspect_that_is_back_at_the_front_does_not_wait_for_its_like_behind_it():
    def setup(qm):
        qm.create_queue("jobs", max_deliveries=2, backoff=0)
        qm.listen("jobs", lambda message, context: None, concurrency=2)

    for at in range(4, 9):  # among these is the commit of the first suspect, which the second waits for
        faults = [Fault("crash_before", 2), Fault("store_failure", at)]
        with Simulation(faults=faults, overlap=True) as simulation:
            simulation.add("app", setup)
            simulation["app"].send("jobs", "first")
            simulation["app"].send("jobs", "second")
            simulation.run()
            assert simulation.faults == faults
            assert simulation["app"].depth("jobs") == 0


def test_a_retry_that_a_step_of_the_clock_made_due_does_not_wait_for_a_manager_that_is_down():
    for at in range(6, 11):
        with Simulation(faults=[Fault("store_failure", 5), Fault("clock_forward", at)]) as simulation:
            explored.SCENARIOS["case-3"](simulation)
