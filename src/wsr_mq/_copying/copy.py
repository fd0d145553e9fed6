"""The steps of a copy.

The source is read in one transaction, which keeps its writers out and is rolled back at the end. So the copy
can first migrate it, and finish what its writers left for later, and yet leave it as it was. The target gets
the manager and all its rows in one commit. An earlier commit only makes its tables and sets numbers aside.

Nothing need be done about messages in flight or transfers in doubt. A held row's owner is not alive in the
target, so the row is recovered as after a crash. It keeps its stream and number, by which the peer knows it.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from wsr_mq._copying import tables
from wsr_mq._ledger import retention, workers
from wsr_mq._ledger.change import Change
from wsr_mq._ledger.identity import Identity
from wsr_mq._model.clock import Clock
from wsr_mq._model.errors import ConfigurationError, StoreError
from wsr_mq._store import open_bulk, schema
from wsr_mq._store.contract import Bulk
from wsr_mq._store.sql import Tx

Progress = Callable[[int, int], None]  # is given the rows that are done, and the total

_PAGE_ROWS = 2000
_PAGE_BYTES = 2**22


class Copied(NamedTuple):
    manager: str
    messages: int
    instances: int
    events: int


def copy_manager(source: str, target: str, name: str | None, progress: Progress) -> Copied:
    """Without a name, copies the only manager that the source holds."""
    with open_bulk(source, create=False) as old:
        name, old_number = _find_manager(old, name)
        _look_at_target(target, name)
        _take_source(old, name, old_number)
        counts = {table: tables.count_rows(old, table) for table in tables.COPIED}
        with open_bulk(target, create=True) as new:
            offset = _make_room(new, name, old.highest_number())
            number = _add_manager(new, name)
            done = 0
            for table in tables.COPIED:
                columns = old.columns(table.name)
                with contextlib.closing(tables.rows_for_target(old, table, columns, number, offset)) as rows:
                    for page in _pages(rows):
                        new.load(table.name, columns, page)
                        done += len(page)
                        progress(done, sum(counts.values()))
            new.commit()
    return Copied(name, counts[tables.MESSAGES], counts[tables.INSTANCES], counts[tables.EVENTS])


def only_manager(store: str) -> str:
    """Its name. Unlike opening the manager, this does not migrate the store."""
    with open_bulk(store, create=False) as bulk:
        name, _ = _find_manager(bulk, None)
    return name


def _find_manager(bulk: Bulk, name: str | None) -> tuple[str, int]:
    schema.find_manager(bulk.tx, name, bulk.where, create=False)  # raises unless the name fits one
    managers = schema.managers_in(bulk.tx, bulk.where)
    name = name or next(iter(managers))
    return name, managers[name]


def _look_at_target(target: str, name: str) -> None:
    """This comes before the source is locked, as the two may be one store."""
    try:
        with open_bulk(target, create=False) as new:
            _check_target(new, name)
    except StoreError as error:
        if error.error_code != "no_store":
            raise


def _check_target(new: Bulk, name: str) -> None:
    managers = schema.managers_in(new.tx, new.where)
    if name in managers:
        raise ConfigurationError(
            f"{new.where} already holds the manager {name!r}: copy to a store that does not"
        )
    if managers and not new.tx.many_managers:
        raise ConfigurationError(
            f"{new.where} already holds the manager {next(iter(managers))!r}, and a SQLite file holds only "
            "one: copy to a new file"
        )


def _take_source(old: Bulk, name: str, number: int) -> None:
    """Keeps others out, and brings all that the manager has into the tables that are copied."""
    in_use = StoreError(
        f"the manager {name!r} in {old.where} is in use: stop every process that has it open, and try again "
        "(on PostgreSQL, one that was killed counts until its lease ends)",
        error_code="store_locked",
    )
    if not old.exclude_others(number):
        raise in_use
    schema.bring_up_to_date(old.tx, old.where, old.has_consumers)
    if old.alive(workers.known_owners(old.tx)):
        raise in_use
    _finish_applications_work(old.tx, name)
    old.tx.index_events()
    retention.count_afresh(old.tx)


def _finish_applications_work(tx: Tx, name: str) -> None:
    """On PostgreSQL, applications' transactions leave lanes, collapse keys and counters to later writers."""
    if not tx.many_writers:
        return
    clock = Clock()
    identity = Identity(clock, name)
    for queue in tx.names():
        while tx.unplaced(queue):
            change = Change(tx, clock, identity, thread=0)
            change.place(queue)
            change.flush()
    growth = (
        f"SELECT queue, SUM(amount)::bigint FROM wsr_mq_growth WHERE manager = {tx.manager} GROUP BY queue"
    )
    for queue, amount in tx.query(growth):
        tx.move_counter(queue, amount)


def _make_room(new: Bulk, name: str, count: int) -> int:
    """Returns the offset of the numbers that it has set aside."""
    new.lock_for_loading()
    _check_target(new, name)
    schema.bring_up_to_date(new.tx, new.where, new.has_consumers)
    offset = new.reserve_numbers(count)
    new.commit()
    return offset


def _add_manager(new: Bulk, name: str) -> int:
    """Returns its number. It has no queue yet, not even the dead one."""
    new.lock_for_loading()
    _check_target(new, name)
    number, _ = schema.prepare(new.tx, name, new.where, create=True)
    new.tx.run("DELETE FROM wsr_mq_destinations WHERE manager_id = ?", (number,))
    return number


def _pages(rows: Iterable[Sequence[Any]]) -> Iterator[list[Sequence[Any]]]:
    page: list[Sequence[Any]] = []
    size = 0
    for row in rows:
        page.append(row)
        size += sum(len(value) for value in row if isinstance(value, (str, bytes)))
        if len(page) == _PAGE_ROWS or size >= _PAGE_BYTES:
            yield page
            page, size = [], 0
    if page:
        yield page
