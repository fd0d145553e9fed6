"""wsr_mq's pytest plugin.

It stands outside the package because pytest loads it in every run: wsr_mq itself is imported only
when a test asks for one of these fixtures.
"""

from __future__ import annotations

import os
import sys
import traceback
import zlib
from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from wsr_mq import QueueManager
    from wsr_mq.testing import Simulation, VirtualClock


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Iterator[None]:
    """Hundreds of simulated runs would bury a failure under their logs. `-s` shows them all the same."""
    if "wsr_mq.testing" not in sys.modules or item.config.getoption("capture") == "no":
        yield
        return
    from wsr_mq.testing._report import without_simulated_logs

    with without_simulated_logs():
        yield


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
    outcome = yield
    if call.excinfo and "wsr_mq.testing" in sys.modules and "hypothesis.stateful" in sys.modules:
        for report in _state_machine_reports(call.excinfo.value):
            outcome.get_result().sections.append(("wsr_mq simulation", report))


def _state_machine_reports(error: BaseException) -> Iterator[str]:
    """A state machine's simulation outlives each rule, so no `with` block sees the failure."""
    from hypothesis.stateful import RuleBasedStateMachine

    from wsr_mq.testing import Simulation

    if type(error).__name__.endswith("ExceptionGroup"):  # by name, as Python 3.10 has only a backport
        for each in getattr(error, "exceptions", ()):
            yield from _state_machine_reports(each)
    owners = (frame.f_locals.get("self") for frame, _ in traceback.walk_tb(error.__traceback__))
    if machine := next((owner for owner in owners if issubclass(type(owner), RuleBasedStateMachine)), None):
        for value in vars(machine).values():
            if isinstance(value, Simulation) and (report := value._report()) not in str(error):
                yield report


@pytest.fixture
def mq_clock() -> VirtualClock:
    """A virtual clock."""
    from wsr_mq.testing import VirtualClock

    return VirtualClock()


@pytest.fixture
def mq_manager(mq_clock: VirtualClock) -> Iterator[QueueManager]:
    """The manager "test", in memory and on `mq_clock`."""
    from wsr_mq import QueueManager

    with QueueManager("test", ":memory:", clock=mq_clock) as manager:
        yield manager


@pytest.fixture
def mq_simulation(request: pytest.FixtureRequest) -> Iterator[Simulation]:
    """A simulation seeded by the test's name, or by WSR_MQ_SEED. A failure shows its seed and history."""
    from wsr_mq.testing import Simulation

    seed = int(os.environ.get("WSR_MQ_SEED") or zlib.crc32(request.node.name.encode()))
    simulation = Simulation(seed)

    class Reporter:
        @pytest.hookimpl(tryfirst=True)
        def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> None:
            if call.excinfo:
                item.add_report_section(call.when, "wsr_mq simulation", simulation._report())

    reporter = Reporter()
    request.config.pluginmanager.register(reporter)
    yield simulation
    request.config.pluginmanager.unregister(reporter)
    simulation.close()
