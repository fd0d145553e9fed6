"""Production managers on one thread and one virtual clock, with faults that a seed decides."""

from __future__ import annotations

import contextlib
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from wsr_mq._diagnosis import describe
from wsr_mq._ledger.views import event_of
from wsr_mq._manager import QueueManager, run_until_idle
from wsr_mq._model.clock import SECOND
from wsr_mq._model.errors import ConfigurationError, IllegalStateError, StoreError
from wsr_mq._model.events import Event
from wsr_mq._model.queue import check_count, check_name
from wsr_mq._model.text import printable, quoted
from wsr_mq._store.rows import EventRow
from wsr_mq.testing._audit import Audit
from wsr_mq.testing._clock import VirtualClock
from wsr_mq.testing._faults import CommitFault, Fault, LinkFault, Occasions, check_schedule
from wsr_mq.testing._network import Network
from wsr_mq.testing._node import Crash, Node

T = TypeVar("T")
Setup = Callable[[QueueManager], object]

_HOUR = 3600
_MOST_STEPS = 20_000
_SHOWN = 200  # lines of history in a failure's text


class _SeededClock(VirtualClock):
    def __init__(self, seed: int) -> None:
        super().__init__()
        self._chance = random.Random(f"clock {seed}")

    def _entropy(self, size: int) -> bytes:
        return self._chance.randbytes(size)


class Simulation:
    """Several managers, each connected to all the others by a faulty link.

    `seed` decides everything, ids included. `faults` replaces the random faults with exactly these.
    Faults strike only inside `run`, `call` and `send`. As a context manager it closes itself, and adds
    the seed and the history to any exception.
    """

    def __init__(self, seed: int = 0, faults: Iterable[Fault] | None = None) -> None:
        if not isinstance(seed, int):
            raise ConfigurationError(f"seed is {quoted(seed)}: give an int")
        self.seed = seed
        self.clock: VirtualClock = _SeededClock(seed)
        self.faults: list[Fault] = []  # those that have struck
        self._schedule = check_schedule(faults)
        self._chance = random.Random(f"world {seed}")
        self._commits = Occasions(CommitFault, self._schedule, random.Random(f"commits {seed}"))
        self._requests = Occasions(LinkFault, self._schedule, random.Random(f"requests {seed}"))
        self._nodes: dict[str, Node] = {}
        self._setups: dict[str, Setup] = {}
        self._network = Network(self._nodes, self.clock, self._chance, self._link_fault)
        self._log: list[tuple[int, str, Event | str]] = []
        self._seen: dict[str, int] = {}
        self._hostile = False

    def __repr__(self) -> str:
        return f"Simulation({self.seed}{'' if self._schedule is None else f', faults={self._schedule}'})"

    def add(self, name: str, setup: Setup) -> None:
        """Adds a manager. `setup(qm)` declares its queues and listeners, now and after each crash."""
        if check_name(name, "the manager's name") in self._nodes:
            raise ConfigurationError(f"there is already a manager {name!r}: choose another name")
        self._nodes[name] = Node(name, self.clock, self._commit_fault, self._note_events)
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
        of its commit."""
        with self._under_faults():
            return action(self[name])
        return None

    def send(self, name: str, queue: str, body: Any, **options: Any) -> str | None:
        """A send through `call`."""
        return self.call(name, lambda qm: qm.send(queue, body, **options))

    def run(self, steps: int | None = None) -> None:
        """Runs until nothing is left to do, moving the clock on as needed; or stops midway, after about
        `steps` steps or at the first crash or store failure."""
        limit = _MOST_STEPS if steps is None else check_count(steps, "steps")
        self._commits.renew()
        self._requests.renew()
        idle = False
        while not idle:
            managers = [node.manager for node in self._nodes.values()]
            self._chance.shuffle(managers)
            struck = len(self.faults)
            with self._under_faults():
                try:
                    run_until_idle(*managers, advance=True, max_steps=limit)
                    # A clock step in the last round may have made something due that was already passed over.
                    idle = not self._network.deliver_one_late() and len(self.faults) == struck
                except IllegalStateError as error:
                    if not steps or error.error_code != "not_idle":
                        raise
            idle |= bool(steps)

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
        return [
            f"{at / SECOND:10.3f}s  {printable(where)}: "
            + (what if isinstance(what, str) else f"{what.message_id} {describe(what)}")
            for at, where, what in self._log
        ]

    def check(self) -> None:
        """Raises AssertionError unless every accepted message is accounted for, nothing committed or
        arrived twice, publications are whole, every delivery was counted, and groups kept their order."""
        events = [what for *_, what in self._log if isinstance(what, Event)]
        if problems := Audit(self._nodes, events).problems():
            raise AssertionError("\n".join([*problems[:10], self._report()]))

    def _report(self) -> str:
        history = self.history
        earlier = [f"({len(history) - _SHOWN} earlier lines are in .history)"] * (len(history) > _SHOWN)
        return "\n".join(
            [f"The seed is {self.seed}. Replay with {self!r}. History:", *earlier, *history[-_SHOWN:]]
        )

    def close(self) -> None:
        for node in self._nodes.values():
            node.shut()
            node.disk.close()

    def __enter__(self) -> Simulation:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, Exception) and (report := self._report()) not in str(error):
            error.__notes__ = [*getattr(error, "__notes__", ()), report]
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

    def _strike(self, occasions: Occasions, where: str) -> str | None:
        if fault := self._hostile and occasions.next():
            self.faults.append(fault)
            self._note(where, repr(fault))
            return fault.kind
        return None

    def _link_fault(self, link: str) -> str | None:
        return self._strike(self._requests, link)

    def _commit_fault(self, node: Node) -> str | None:
        kind = self._strike(self._commits, node.name)
        if kind in ("clock_forward", "clock_back"):
            self.clock.advance(_HOUR if kind == "clock_forward" else -_HOUR)
        return kind

    def _note(self, where: str, what: Event | str) -> None:
        self._log.append((self.clock._monotonic(), where, what))

    def _note_events(self, node: Node) -> None:
        columns = ", ".join(EventRow._fields)
        sql = f"SELECT number, {columns} FROM wsr_mq_events WHERE number > ? ORDER BY number"
        for number, *fields in node.disk.read(lambda tx: tx.query(sql, (self._seen.get(node.name, 0),))):
            self._seen[node.name] = number
            self._note(node.name, event_of(node.name, EventRow(*fields)))
