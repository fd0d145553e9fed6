"""Production managers on one thread and one virtual clock, with faults that a seed decides."""

from __future__ import annotations

import contextlib
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple, TypeVar, cast

from wsr_mq._ledger.views import event_of
from wsr_mq._manager import QueueManager
from wsr_mq._model.clock import SECOND, Duration, micros
from wsr_mq._model.errors import (
    ConfigurationError,
    HandlerTimeout,
    IllegalStateError,
    StoreError,
    TransactionRolledBackError,
)
from wsr_mq._model.events import Event
from wsr_mq._model.queue import check_count, check_name
from wsr_mq._model.text import quoted
from wsr_mq.hcsc._errors import SendError, TransformError
from wsr_mq.testing._audit import Audit
from wsr_mq.testing._clock import VirtualClock
from wsr_mq.testing._driver import Driver
from wsr_mq.testing._external import wrap
from wsr_mq.testing._faults import (
    CallFault,
    CommitFault,
    Fault,
    FaultKind,
    Handling,
    LinkFault,
    Occasions,
    check_schedule,
    is_injected,
)
from wsr_mq.testing._network import Network
from wsr_mq.testing._node import Crash, Node
from wsr_mq.testing._report import history_line, report
from wsr_mq.testing._steps import StepFaults

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])
Setup = Callable[[QueueManager], object]

_HOUR = 3600


class Occasion(NamedTuple):
    """A commit, request, outside call or step that was exposed to faults."""

    kinds: tuple[FaultKind, ...]
    at: int
    circumstances: object  # equal in two runs that have gone the same way


class _SeededClock(VirtualClock):
    def __init__(self, seed: int) -> None:
        super().__init__()
        self._chance = random.Random(f"clock {seed}")

    def _entropy(self, size: int) -> bytes:
        return self._chance.randbytes(size)


class Simulation:
    """Several managers, each connected to all the others by a faulty link.

    `seed` decides everything, ids included. `faults` replaces the random faults with exactly these.
    With `overlap`, up to `concurrency` handlers run before any of them commits.
    Faults strike only inside `run`, `call` and `send`. As a context manager it closes itself, and adds
    the seed and the history to any exception.
    """

    def __init__(
        self, seed: int = 0, faults: Iterable[Fault] | None = None, *, overlap: bool = False
    ) -> None:
        if not isinstance(seed, int):
            raise ConfigurationError(f"seed is {quoted(seed)}: give an int")
        self.seed = seed
        self.clock: VirtualClock = _SeededClock(seed)
        self.faults: list[Fault] = []  # those that have struck
        self._schedule = check_schedule(faults)
        self._chance = random.Random(f"world {seed}")
        self._commits = Occasions(CommitFault, self._schedule, random.Random(f"commits {seed}"))
        self._requests = Occasions(LinkFault, self._schedule, random.Random(f"requests {seed}"))
        self._calls = Occasions(CallFault, self._schedule, random.Random(f"calls {seed}"))
        self._steps = {
            "step_faults": Occasions(Literal["step_faults"], self._schedule, random.Random(0)),
            "step_times_out": Occasions(Literal["step_times_out"], self._schedule, random.Random(0)),
        }
        self._step_faults = None if self._schedule is None else StepFaults(self._strike_step, self._pass_time)
        self._occasions: list[Occasion] = []
        self._overlap = bool(overlap)
        self._driver = Driver(self.clock, self._chance, self._overlap)
        self._jumped = False  # a fault has moved the clock under a handler, which may make it late
        self._nodes: dict[str, Node] = {}
        self._setups: dict[str, Setup] = {}
        self._network = Network(self._nodes, self.clock, self._chance, self._link_fault)
        self._log: list[tuple[int, str, Event | str]] = []
        self._seen: dict[str, int] = {}
        self._hostile = False

    def __repr__(self) -> str:
        faults = "" if self._schedule is None else f", faults={self._schedule}"
        return f"Simulation({self.seed}{faults}{', overlap=True' * self._overlap})"

    def add(self, name: str, setup: Setup) -> None:
        """Adds a manager. `setup(qm)` declares queues, listeners and schedules, now and after each crash."""
        if check_name(name, "the manager's name") in self._nodes:
            raise ConfigurationError(f"there is already a manager {name!r}: choose another name")
        self._nodes[name] = Node(name, self.clock, self._commit_fault, self._note_events, self._step_faults)
        self._setups[name] = setup
        for node in self._nodes.values():
            self._connect(node)
        setup(self[name])

    def __getitem__(self, name: str) -> QueueManager:
        """The manager as it is now. A crash replaces it, so do not keep it."""
        return self._node(name).manager

    def _node(self, name: str) -> Node:
        if name not in self._nodes:
            raise ConfigurationError(f"there is no manager {quoted(name)} in this simulation: add() it first")
        return self._nodes[name]

    def call(self, name: str, action: Callable[[QueueManager], T]) -> T | None:
        """Runs `action(qm)` under faults. None means that it crashed or the store failed, on either side
        of its commit, or that the manager is down."""
        with self._under_faults():
            return None if self._node(name).away else action(self[name])
        return None

    def send(self, name: str, queue: str, body: Any, **options: Any) -> str | None:
        """A send through `call`."""
        return self.call(name, lambda qm: qm.send(queue, body, **options))

    def external(self, function: F) -> F:
        """Wraps an outside service, plain or async. Its calls can meet `call_fails`, before the effect,
        and `answer_lost`, after it. Both raise ConnectionError."""
        return cast(F, wrap(function, lambda name: self._strike(self._calls, name)))

    def run(
        self, steps: int | None = None, *, duration: Duration | None = None, raise_errors: bool = False
    ) -> None:
        """Runs until nothing is left to do, moving the clock on as needed; or until the clock has moved by
        `duration`; or stops midway, after about `steps` steps or at the first crash or store failure.
        Only with `duration` does the clock move on to a schedule's ticks.

        With `raise_errors`, a handler's own exception is raised here, unless it was raised from a fault.
        A service with `on_send_error="fault"` turns its exception into a fault reply even then.
        """
        __tracebackhide__ = True
        if steps is not None:
            check_count(steps, "steps")
        end = None if duration is None else self.clock._monotonic() + micros(duration, "duration")
        for occasions in (self._commits, self._requests, self._calls):
            occasions.renew(without=() if end is None else ("clock_forward", "clock_back"))

        self._jumped = False

        def raises(error: BaseException) -> bool:
            return isinstance(error, KeyboardInterrupt) or (raise_errors and self._is_own(error))

        while True:
            nodes = list(self._nodes.values())
            self._chance.shuffle(nodes)
            struck, drained, idle = len(self.faults), False, False
            try:
                with self._under_faults():
                    for node in nodes:
                        node.raised.clear()
                    drained = self._driver.run(nodes, steps, end, raises)
                    # A clock step in the last round may have made something due that was already passed over.
                    idle = drained and not self._network.deliver_one_late() and len(self.faults) == struck
                # A crash may have cut in between a handler's exception and its settling.
                for error in filter(raises, [error for node in nodes for error in node.raised]):
                    raise error
            except (SendError, TransformError, TransactionRolledBackError) as error:
                if (own := _unwrapped(error)) is error:
                    raise
                raise own from own.__cause__
            if idle or steps:
                break
        if drained and end is not None:
            self.clock._skip(max(0, end - self.clock._monotonic()))

    def _is_own(self, error: BaseException) -> bool:
        late = isinstance(error, HandlerTimeout) or getattr(error, "error_code", None) == "claim_lost"
        return not (isinstance(error, Crash) or is_injected(error) or (late and self._jumped))

    def down(self, name: str, duration: Duration) -> None:
        """For `duration` from now, the manager does no work, its peers cannot reach it, and `send` and
        `call` do nothing. `simulation[name]` still gives it, for the test to look into."""
        node, span = self._node(name), micros(duration, "duration")
        node.back_at = max(node.back_at, self.clock._monotonic() + span)
        self._note(name, f"down for {span / SECOND:g} s")

    def crash(self, name: str) -> None:
        """Kills a manager now, and opens it again."""
        self._node(name).process.crashed = True
        self._note(name, "crash")
        self._restart()

    def query(self, name: str, sql: str, values: Sequence[Any] = ()) -> list[Any]:
        """Runs SQL on a manager's SQLite database, to create or read the tables that `enlist` writes."""
        return self._node(name).query(sql, values)

    @property
    def commits(self) -> int:
        """How many commits have been exposed to faults so far."""
        return self._commits.count

    @property
    def history(self) -> list[str]:
        """One line for each event and fault."""
        return list(map(history_line, self._log))

    def check(self) -> None:
        """Raises AssertionError unless every accepted message is accounted for, nothing committed or
        arrived twice, publications are whole, every delivery was counted, groups kept their order, queues
        kept their limits, no tick was sent twice, and `health` would name each queue whose work is stuck."""
        events = [what for *_, what in self._log if isinstance(what, Event)]
        if problems := Audit(self._nodes, events).problems():
            raise AssertionError("\n".join([*problems[:10], self._report()]))

    def _report(self) -> str:
        return report(self.seed, repr(self), self.faults, self._log)

    def close(self) -> None:
        for node in self._nodes.values():
            node.shut()
            node.disk.close()

    def __enter__(self) -> Simulation:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        # Any BaseException, as `pytest.fail` and a `pytest.raises` that saw nothing raise no Exception.
        if error is not None and (text := self._report()) not in str(error):
            error.__notes__ = [*getattr(error, "__notes__", ()), text]
        self.close()

    @contextlib.contextmanager
    def _under_faults(self) -> Iterator[None]:
        if self._hostile:  # restarting here would close a manager under its own handler
            raise IllegalStateError(
                "the simulation is already running: in a handler or an action, use its context or manager"
            )
        struck, self._hostile = len(self.faults), True
        try:
            yield
        except Crash:
            if not any(node.process.crashed for node in self._nodes.values()):
                raise IllegalStateError(
                    "a manager was used after its crash: take it from simulation[name] each time"
                ) from None
        except StoreError:
            if len(self.faults) == struck:
                raise
        finally:
            self._hostile = False
            self._restart()

    def _restart(self) -> None:
        for name, node in self._nodes.items():
            if node.process.crashed:
                node.shut()
                node.open()
                self._connect(node)
                self._setups[name](node.manager)

    def _connect(self, node: Node) -> None:
        for name in self._nodes:
            node.manager.connect(name, self._network)

    def _strike(self, occasions: Occasions, where: str, handling: Handling | None = None) -> str | None:
        if not self._hostile:
            return None
        circumstances = where, handling, len(self._log), self.clock._monotonic()
        self._occasions.append(Occasion(occasions.kinds, occasions.count, circumstances))
        if fault := occasions.next(handling, spared=self._driver.sparing and occasions is self._commits):
            self.faults.append(fault)
            self._note(where, repr(fault))
            return fault.kind
        return None

    def _strike_step(self, kind: str, where: str) -> bool:
        return self._strike(self._steps[kind], where) is not None

    def _pass_time(self, span: int) -> None:
        self._jumped = True
        self.clock.advance(span / SECOND)

    def _link_fault(self, link: str) -> str | None:
        return self._strike(self._requests, link)

    def _commit_fault(self, node: Node) -> str | None:
        kind = self._strike(self._commits, node.name, node.committing)
        if kind == "clock_forward" and node.handling:
            self._jumped = True
        if kind in ("clock_forward", "clock_back"):
            self.clock.advance(_HOUR if kind == "clock_forward" else -_HOUR)
        return kind

    def _note(self, where: str, what: Event | str) -> None:
        self._log.append((self.clock._monotonic(), where, what))

    def _note_events(self, node: Node) -> None:
        for number, row in node.disk.read(lambda tx: tx.events_after(self._seen.get(node.name, 0))):
            self._seen[node.name] = number
            self._note(node.name, event_of(node.name, row))


def _unwrapped(error: BaseException) -> BaseException:
    """What a service, a transform or an enlisted function raised, without the library's error around it."""
    while (
        isinstance(error, SendError | TransformError | TransactionRolledBackError) and error.linked_exception
    ):
        error = error.linked_exception
    return error
