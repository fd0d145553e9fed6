"""Limits, collapse keys and schedules in a simulation, and what `check()` makes of them."""

import pytest
from testing import paced_flow

from wsr_mq import Rate
from wsr_mq.testing import Fault, Simulation

pytestmark = pytest.mark.usefixtures("logs")


@pytest.mark.parametrize("part", paced_flow.PARTS)
def test_each_part_reaches_its_end_under_random_faults(part):
    assert paced_flow.run_flow(1, kinds=[part]).faults


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_all_parts_reach_their_ends_under_random_faults(seed):
    assert paced_flow.run_flow(seed).faults


def ticking(simulation, **limits):
    def setup(qm):
        qm.create_queue("jobs", **limits)
        qm.create_queue("done")
        qm.listen("jobs", lambda message, context: context.send("done", message.properties["ScheduledFor"]))
        qm.schedule("minutely", "jobs", None, every=60)

    simulation.add("app", setup)


def minutes_done(simulation):
    return sorted(int(message.body[14:16]) for message in simulation["app"].browse("done"))


def two_ticks(faults):
    with Simulation(faults=faults) as simulation:
        ticking(simulation)
        simulation.run(duration=150)
        simulation.check()
        assert (minutes_done(simulation), simulation.faults) == ([1, 2], faults)
    return simulation


@pytest.mark.parametrize("kind", ["crash_before", "crash_after", "store_failure"])
def test_a_run_for_a_duration_sends_each_tick_once_whichever_commit_fails(kind):
    commits = two_ticks([]).commits
    assert commits >= 4
    for at in range(commits):
        two_ticks([Fault(kind, at)])


def test_a_manager_that_was_down_sends_only_the_latest_tick():
    with Simulation(faults=[]) as simulation:
        ticking(simulation)
        simulation.down("app", 200)
        simulation.run(duration=240)
        assert minutes_done(simulation) == [3, 4]


def test_a_run_until_idle_does_not_advance_for_a_schedule():
    with Simulation(faults=[]) as simulation:
        ticking(simulation)
        began = simulation.clock.now()
        simulation.run()
        assert (simulation.clock.now(), minutes_done(simulation)) == (began, [])


def test_a_run_until_idle_waits_for_a_rate_and_no_longer():
    def setup(qm):
        qm.create_queue("jobs", rate=Rate(1, per=10, burst=2))
        qm.listen("jobs", lambda message, context: None)

    with Simulation(faults=[]) as simulation:
        simulation.add("app", setup)
        began = simulation.clock.now()
        for job in range(5):
            simulation["app"].send("jobs", job)
        simulation.run()
        assert simulation["app"].depth("jobs") == 0
        assert (simulation.clock.now() - began).total_seconds() == pytest.approx(30)


def receive_by_hand(simulation, count):
    for job in range(count):
        simulation["app"].send("jobs", job)
        assert simulation["app"].receive("jobs", timeout=0).body == job


def test_a_limit_is_judged_by_what_it_was_at_each_claim():
    with Simulation(faults=[]) as simulation:
        simulation.add("app", lambda qm: qm.create_queue("jobs"))
        qm = simulation["app"]
        receive_by_hand(simulation, 3)
        with qm.session() as session:
            for job in range(2):
                qm.send("jobs", job)
                assert session.receive("jobs", timeout=0)
            qm.alter_queue("jobs", rate=1, max_in_flight=1)
            session.commit()
        receive_by_hand(simulation, 1)
        qm.delete_queue("jobs")
        qm.create_queue("jobs", rate=1)
        receive_by_hand(simulation, 1)
        simulation.check()


def test_receives_by_hand_that_pass_the_rate_are_caught(monkeypatch):
    monkeypatch.setattr("wsr_mq._ledger.flow.Permit.spend", lambda permit, claims: None)
    with Simulation(faults=[]) as simulation:
        simulation.add("app", lambda qm: qm.create_queue("jobs", rate=1))
        receive_by_hand(simulation, 2)
        with pytest.raises(AssertionError, match="faster than its Rate"):
            simulation.check()
