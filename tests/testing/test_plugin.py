import pytest

pytest_plugins = ["pytester"]

USERS_TESTS = """
import sys

import pytest


def test_nothing_is_imported_until_a_fixture_is_used(request):
    assert request.config.pluginmanager.has_plugin("wsr_mq")
    assert "wsr_mq" not in sys.modules


@pytest.mark.parametrize("again", [False, True])
def test_the_manager_is_fresh_and_on_the_clock(mq_manager, mq_clock, again):
    assert mq_manager.queues() == ["DMQ"]
    mq_manager.create_queue("q")
    mq_manager.send("q", "x", delay=60)
    assert mq_manager.receive("q", timeout=0) is None
    mq_clock.advance(60)
    assert mq_manager.receive("q", timeout=0).body == "x"


def test_the_seed_can_be_set(mq_simulation):
    assert mq_simulation.seed == 41


def test_that_fails(mq_simulation):
    mq_simulation.add("shop", lambda qm: qm.create_queue("orders"))
    mq_simulation["shop"].send("orders", "x")
    assert False
"""


@pytest.mark.slow
def test_the_fixtures_work_in_a_project_that_only_installed_the_package(pytester, monkeypatch):
    monkeypatch.setenv("WSR_MQ_SEED", "41")
    pytester.makepyfile(USERS_TESTS)
    result = pytester.runpytest_subprocess("-p", "no:hypothesispytest")
    result.assert_outcomes(passed=4, failed=1)
    result.stdout.fnmatch_lines(["*_ test_that_fails _*", "The seed is 41.*", "*shop: ID:* sent to orders"])


SHOP = """
import structlog
from hypothesis import given, settings
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from wsr_mq import run_until_idle
from wsr_mq.testing import Fault, Simulation, explore, strategies

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def open_shop(simulation):
    charges = []

    def shop(qm):
        qm.create_queue("orders", max_deliveries=None)
        qm.listen("orders", lambda message, context: charges.append(message.id))

    simulation.add("shop", shop)
    return charges


def scenario(simulation):
    charges = open_shop(simulation)
    simulation["shop"].send("orders", "A1")
    simulation.run()
    assert len(charges) == 1
"""

GIVEN = """
@given(strategies.fault_schedules())
def test_it(faults):
    with Simulation(faults=faults) as simulation:
        scenario(simulation)
"""

EXPLORE = """
def test_it():
    explore(scenario)
"""

MACHINE = """
class Shop(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.simulation = Simulation(faults=[Fault("crash_before", 1)])
        self.charges = open_shop(self.simulation)

    @rule()
    def order(self):
        self.simulation["shop"].send("orders", "A1")

    @rule()
    def work(self):
        self.simulation.run()

    @invariant()
    def charged_once(self):
        assert len(self.charges) == len(set(self.charges))

    def teardown(self):
        self.simulation.close()


TestShop = Shop.TestCase
"""

LOGS = """
PROCESSORS = list(structlog.get_config()["processors"])


def fail(message, context):
    context.log.info("from the context")
    structlog.get_logger().info("from the application")
    raise KeyError


def send_one(qm, queue):
    qm.create_queue(queue, max_deliveries=1)
    qm.listen(queue, fail)
    qm.send(queue, "x")


def test_it(mq_simulation, mq_manager, capsys, caplog):
    caplog.set_level("INFO")
    mq_simulation.add("shop", lambda qm: send_one(qm, "simulated"))
    mq_simulation.run()
    simulated = capsys.readouterr().out + caplog.text
    assert "from the context" in simulated and "from the application" in simulated
    assert "delivery.failed" not in simulated

    send_one(mq_manager, "real")
    run_until_idle(mq_manager)
    assert "delivery.failed" in caplog.text


def teardown_module():
    assert structlog.get_config()["processors"] == PROCESSORS
    assert not structlog.is_configured()
"""


@pytest.mark.slow
@pytest.mark.parametrize("test", [GIVEN, EXPLORE, MACHINE], ids=["given", "explore", "machine"])
def test_a_failure_is_short_and_has_one_report(pytester, test):
    pytester.makepyfile(SHOP + test)
    result = pytester.runpytest_subprocess("-q", "-p", "no:django", "--tb=short", "-rN")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*Faults:", "*shop: Fault(*", "*The seed is 0.*", "*consumed from orders"])
    assert result.stdout.str().count("The seed is") == 1
    assert "Captured stdout" not in result.stdout.str()
    assert len(result.outlines) < 60


@pytest.mark.slow
def test_only_the_librarys_lines_in_a_simulation_are_dropped_and_only_during_the_test(pytester):
    pytester.makepyfile(SHOP + LOGS)
    pytester.runpytest_subprocess("-p", "no:django").assert_outcomes(passed=1)
