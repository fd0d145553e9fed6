"""Background work is a set of jobs. A runner gives each a thread, and `run_until_idle` steps them in turn."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from typing import Protocol

import attrs

from wsr_mq._ledger.bell import Waiter


@attrs.frozen
class Pace:
    """How whoever steps a job wants it to behave."""

    stopping: Callable[[], bool]
    go_on: Callable[[], bool]  # whether one step may go straight on to another message
    raises: Callable[[BaseException], bool]  # whether a handler's exception is passed on
    rest: Callable[[float], object] = lambda seconds: None  # sleeps, if the job has a thread of its own


class Job(Protocol):
    queue: str  # whose bell wakes it

    def step(self, pace: Pace) -> bool:
        """Does some work if there is any, and returns whether there was."""

    def next_wake(self) -> int | None:
        """After a step that found nothing: how long until there may be work, though nothing rings."""

    def idle(self, pace: Pace, rung: Waiter, seconds: float) -> None:
        """On a thread of its own: sleeps until it is rung, and does what was claimed for it meanwhile."""


# Lists the jobs that there should be now: a key for each, and how to make it.
FindJobs = Callable[[], Iterable[tuple[Hashable, Callable[[], Job]]]]
