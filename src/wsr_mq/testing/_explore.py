"""Runs a scenario under each fault that could strike it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import get_args

from structlog.testing import capture_logs

from wsr_mq._model.errors import ConfigurationError, IllegalStateError
from wsr_mq._model.text import quoted
from wsr_mq._model.user_code import check_plain_function, check_ran
from wsr_mq.testing._faults import Fault, StepFault
from wsr_mq.testing._simulation import Occasion, Simulation

Scenario = Callable[[Simulation], object]


def explore(scenario: Scenario, *, depth: int = 1, overlap: bool = False, steps: bool = False) -> int:
    """Calls `scenario(simulation)` and `check()` with no fault, with each fault and, at depth 2, each pair.

    With `steps`, each step of a persistent process also ends in a fault, and in its timeout if it has one.
    Raises the first failure, which has the fewest faults, or returns the number of runs. Nothing is logged.
    """
    __tracebackhide__ = True
    check_plain_function(scenario, "explore()")
    if type(depth) is not int or depth not in (1, 2):
        raise ConfigurationError(f"depth is {quoted(depth)}: give 1 for each fault, or 2 for each pair too")
    left_out = () if steps else get_args(StepFault)
    runs = 1
    # Each run so far: its faults, its occasions, and how many of those came no later than its last fault.
    level: list[tuple[list[Fault], list[Occasion], int]] = [([], _run(scenario, [], [], overlap), 0)]
    for remaining in reversed(range(depth)):
        earlier, level = level, []
        for faults, occasions, past in earlier:
            for reached, occasion in enumerate(occasions[past:], past + 1):
                for kind in occasion.kinds:
                    if kind in left_out:
                        continue
                    more = [*faults, Fault(kind, occasion.at)]
                    met = _run(scenario, more, occasions[:reached], overlap)
                    runs += 1
                    if remaining:
                        level.append((more, met, reached))
    return runs


def _run(
    scenario: Scenario, faults: list[Fault], expected: Sequence[Occasion], overlap: bool
) -> list[Occasion]:
    """Up to its last fault, a run must meet the `expected` occasions of the run without that fault."""
    __tracebackhide__ = True
    with capture_logs(), Simulation(faults=faults, overlap=overlap) as simulation:
        try:
            check_ran(scenario(simulation))
            simulation.check()
        except Exception:
            _check_repeated(simulation, expected)
            raise
        _check_repeated(simulation, expected)
        return simulation._occasions


def _check_repeated(simulation: Simulation, expected: Sequence[Occasion]) -> None:
    if simulation._occasions[: len(expected)] != expected:
        raise IllegalStateError(
            "the scenario does not repeat itself, as two runs differed before their faults did: make all of "
            "its state inside it, and use simulation.clock and seeded randomness"
        )
