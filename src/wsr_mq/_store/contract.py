"""What the ledger asks of a database. The statements themselves are in `sql`, shared by all drivers."""

from __future__ import annotations

from collections.abc import Callable, Collection, Generator, Sequence
from typing import Any, Protocol, TypeVar

from wsr_mq._model.errors import IllegalStateError, TransactionRolledBackError
from wsr_mq._model.message import error_info
from wsr_mq._store.external import ExternalConnection
from wsr_mq._store.sql import Tx

T = TypeVar("T")
Work = Callable[[Tx], T]

LOCK_WAIT = 10  # seconds that a write waits for a lock held from outside


class GaveWay(Exception):
    """A write that asked to give way met a lock, and changed nothing."""


class Store(Protocol):
    name: str  # the manager's
    place: str  # the same in each process that opens it, and with no password

    @property
    def restarts(self) -> int:
        """Moves whenever the database may have restarted, and so may give out a seq again."""

    def write(self, work: Work[T], *, sync: bool = True, own_commit: bool = False) -> T:
        """Commits all of `work` or none.

        `work` may be run again, on another thread, or in one transaction with other threads' work, so
        whatever else it changes must be safe to repeat. Work that enlists needs `own_commit`, and then none
        of this happens to an enlisted function. Without `sync` the commit need not reach the disk.
        """

    def read(self, work: Work[T], *, snapshot: bool = False) -> T:
        """Runs `work` on committed rows. With `snapshot` its queries see one state.

        It blocks no writer, except in memory, where there is one connection.
        """

    def await_write(self) -> None:
        """With one writer at a time, returns once this process's present write has committed or failed."""

    def settled(self) -> int:
        """Up to this seq, no row can still commit behind one that a reader has seen."""

    def within(self, external: ExternalConnection, work: Work[T]) -> T:
        """Runs `work` in the application's open transaction, which is left open and usable."""

    def has_ended(self, key: str, external: ExternalConnection | None) -> bool:
        """Whether the transaction that called `hold_until_end(key)` is sure to be over. It does not wait."""

    def register_owner(self, owner: str) -> None:
        """Makes `owner` count as alive until this store closes or its process ends. Cheap to repeat."""

    def alive(self, owners: Collection[str]) -> set[str]: ...

    def signal(self, queues: Collection[str]) -> None:
        """Hints to other processes that these queues have something to receive. A hint may be lost."""

    def watch(self, callback: Callable[[str], None]) -> None:
        """Passes other processes' hints to `callback`. Cheap to repeat."""

    def before_fork(self) -> None:
        """Raises TimeoutError if another thread stays in the store. `after_fork` follows either way."""

    def after_fork(self, *, child: bool) -> None: ...

    def close(self) -> None: ...


class Bulk(Protocol):
    """One long transaction, for whole tables. It is rolled back unless `commit` is called."""

    where: str  # the store, as errors name it

    @property
    def tx(self) -> Tx:
        """It is for no manager in particular until `exclude_others`."""

    def has_consumers(self, tx: Tx) -> bool:
        """Whether a live process consumes from the store, for any manager."""

    def exclude_others(self, manager: int) -> bool:
        """Keeps other processes from changing the manager. Returns False if one is seen to have it open."""

    def alive(self, owners: Collection[str]) -> set[str]: ...

    def lock_for_loading(self) -> None:
        """Keeps others from creating tables or adding a manager."""

    def highest_number(self) -> int:
        """No seq, event number or stamp has been above it."""

    def reserve_numbers(self, count: int) -> int:
        """Returns n. The store will not give out n + 1 to n + count. Commit at once, as it stalls others."""

    def columns(self, table: str) -> list[str]: ...

    def stream(self, sql: str) -> Generator[Sequence[Any]]:
        """The query's rows, of which it holds one at a time."""

    def load(self, table: str, columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> None: ...

    def commit(self) -> None:
        """It is on disk when this returns."""


def closed(manager: str | None = None) -> IllegalStateError:
    return IllegalStateError(
        "the manager is closed: open a new QueueManager", error_code="closed", manager=manager
    )


def inside_commit() -> IllegalStateError:
    return IllegalStateError(
        "the manager cannot be changed from inside its own commit: "
        "in an enlisted function use only the connection, and send through the session"
    )


def enlist_failed(error: BaseException) -> TransactionRolledBackError:
    return TransactionRolledBackError(
        f"an enlisted function failed, so nothing was committed: {error_info(error)}",
        error_code="enlist_failed",
        linked_exception=error,
    )
