"""What can go wrong in a simulation, and when it does."""

from __future__ import annotations

import random
from collections.abc import Collection, Iterable
from typing import Literal, NamedTuple, TypeVar, get_args

import attrs

from wsr_mq._model.errors import ConfigurationError, JMSException
from wsr_mq._model.queue import check_choice, check_count
from wsr_mq._model.text import quoted

CommitFault = Literal["crash_before", "crash_after", "store_failure", "clock_forward", "clock_back"]
LinkFault = Literal["drop", "lose_ack", "duplicate", "delay", "partition"]
CallFault = Literal["call_fails", "answer_lost"]
RandomFault = Literal[CommitFault, LinkFault, CallFault]
StepFault = Literal["step_faults", "step_times_out"]  # these change a process's outcome, so none is random
FaultKind = Literal[RandomFault, StepFault]

UNDOING: tuple[FaultKind, ...] = ("crash_before", "store_failure")  # after which a handler runs again
_MOST = 40  # random faults of one family in one run, so that every run ends
_MARK = "_wsr_mq_injected"

E = TypeVar("E", bound=BaseException)


class Handling(NamedTuple):
    """A message in a handler."""

    manager: str
    queue: str
    id: str


@attrs.frozen(repr=False)
class Fault:
    """`kind` happens at the `at`-th commit, request, outside call or step, as suits the kind, from 0.

    With `after_handler`, only the commits of a handler's work count. An occasion meets one fault at most:
    the last that names it.
    """

    kind: FaultKind
    at: int
    after_handler: bool = attrs.field(default=False, kw_only=True)

    def __attrs_post_init__(self) -> None:
        check_choice(self.kind, "a fault's kind", FaultKind)
        check_count(self.at, "at", 0)
        if self.after_handler:
            check_choice(self.kind, "the kind of a fault after a handler", CommitFault)

    def __repr__(self) -> str:
        return f"Fault(kind={self.kind!r}, at={self.at}{', after_handler=True' * bool(self.after_handler)})"


class Occasions:
    """Counts the commits, the requests or the outside calls, and says which fault each one meets."""

    def __init__(self, kinds: object, schedule: Iterable[Fault] | None, chance: random.Random) -> None:
        self.count = 0
        self.kinds: tuple[FaultKind, ...] = get_args(kinds)
        self._chance = chance
        self._rate = chance.uniform(0.02, 0.3)
        self._left, self._drawn = _MOST, self.kinds
        self._handled = 0  # commits of a handler's work
        self._queues: set[tuple[str, str]] = set()  # whose handlers have reached a commit
        self._undone: set[Handling] = set()  # whose last commit was made to fail
        self._schedule: dict[tuple[int, bool], tuple[int, Fault]] | None = None
        if schedule is not None:
            self._schedule = {
                (fault.at, bool(fault.after_handler)): (place, fault)
                for place, fault in enumerate(schedule)
                if fault.kind in self.kinds
            }

    def renew(self, without: Collection[str] = ()) -> None:
        """Allows more random faults, of all kinds but those."""
        self._left, self._drawn = _MOST, tuple(kind for kind in self.kinds if kind not in without)

    def next(self, handling: Handling | None = None, *, spared: bool = False) -> Fault | None:
        """`handling` is whose work a commit holds. `spared` rules out a random fault."""
        at, self.count = self.count, self.count + 1
        keys = [(at, False), (self._handled, True)] if handling else [(at, False)]
        self._handled += bool(handling)
        if self._schedule is not None:
            named = [self._schedule[key] for key in keys if key in self._schedule]
            return max(named)[1] if named else None
        if spared or not self._left:
            return None
        kind = None
        if handling and self._chance.random() < self._favour(handling):
            kind = self._chance.choice(UNDOING)
        elif self._chance.random() < self._rate:
            kind = self._chance.choice(self._drawn)
        if handling:
            self._queues.add((handling.manager, handling.queue))
            (self._undone.add if kind in UNDOING else self._undone.discard)(handling)
        self._left -= bool(kind)
        return Fault(kind, at) if kind else None

    def _favour(self, handling: Handling) -> float:
        """The added chance that a handler must run again, which is when most of its bugs show."""
        if handling in self._undone:  # once is enough, and more would use up the message's deliveries
            return 0
        return 0.4 if (handling.manager, handling.queue) in self._queues else 0.97


def injected(error: E) -> E:
    """Marks an error as a fault's doing."""
    setattr(error, _MARK, True)
    return error


def is_injected(error: BaseException) -> bool:
    """Whether it is a fault's doing, or was raised from one."""
    seen: set[int] = set()
    cause: BaseException | None = error
    while cause is not None and id(cause) not in seen:
        if _MARK in vars(cause):
            return True
        if type(cause).__name__.endswith("ExceptionGroup"):  # Python 3.10 has no such class
            return all(map(is_injected, getattr(cause, "exceptions", ())))
        seen.add(id(cause))
        cause = cause.__cause__ or (cause.linked_exception if isinstance(cause, JMSException) else None)
    return False


def check_schedule(faults: Iterable[Fault] | None) -> list[Fault] | None:
    if faults is None:
        return None
    schedule = list(faults) if isinstance(faults, Iterable) else None
    if schedule is None or not all(isinstance(fault, Fault) for fault in schedule):
        raise ConfigurationError(f"faults is {quoted(faults)}: give a list of Fault, or None for random ones")
    return schedule
