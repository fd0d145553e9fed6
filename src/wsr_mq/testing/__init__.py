"""Tools for testing applications that use wsr_mq. For Hypothesis, see `wsr_mq.testing.strategies`."""

import importlib
from typing import TYPE_CHECKING

from wsr_mq.testing._clock import VirtualClock
from wsr_mq.testing._explore import explore
from wsr_mq.testing._faults import Fault
from wsr_mq.testing._simulation import Simulation

__all__ = ["Fault", "Simulation", "VirtualClock", "explore"]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name == "strategies":  # not before it is wanted, as it needs Hypothesis
            return importlib.import_module("wsr_mq.testing.strategies")
        raise AttributeError(f"module 'wsr_mq.testing' has no attribute {name!r}")
