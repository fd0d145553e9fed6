"""How diagnosis, the command, the server and the console look into a manager: as an `Inspector`."""

from __future__ import annotations

import contextlib
import hashlib
import socket
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from functools import partial
from itertools import islice
from typing import Protocol, cast

import attrs

from wsr_mq._ledger import admin, confirmed, definitions, reports, workers
from wsr_mq._ledger.change import Change
from wsr_mq._ledger.confirmed import Plan as Plan
from wsr_mq._ledger.confirmed import Report as Report
from wsr_mq._ledger.failure import last_error_key
from wsr_mq._ledger.flow import present_allowance
from wsr_mq._ledger.reports import Filters as Filters
from wsr_mq._ledger.suspects import noted_wait
from wsr_mq._ledger.views import cause_of, in_doubt, message_of, stored_error
from wsr_mq._ledger.vitals import vitals_of
from wsr_mq._manager import QueueManager
from wsr_mq._model.errors import ConfigurationError, InvalidDestinationError, located
from wsr_mq._model.events import Event, Instance, QueueStats, ScheduleInfo, WorkerInfo
from wsr_mq._model.inspection import (
    MOST_AHEAD,
    DeadGroup,
    Entry,
    Inspector,
    InstancePage,
    InstanceQuery,
    Listening,
    MessageStatus,
    Page,
    Position,
    Query,
    State,
    Vitals,
)
from wsr_mq._model.queue import Queue, Rate, check_count, check_queue_name
from wsr_mq._model.text import index_key, quoted
from wsr_mq._store import URL_SCHEMES as URL_SCHEMES
from wsr_mq._store import instances as table
from wsr_mq._store import previews
from wsr_mq._store.rows import BLOCKED, DELAYED, HELD, READY, Row
from wsr_mq._store.sqlite.backup import backup as backup

_STATES: tuple[State, ...] = ("in flight", "ready", "delayed", "blocked", "parked", "asleep")  # by number
_READ = 5000  # rows that one page looks at


class Elsewhere(Protocol):
    """A `Remote`, which this layer cannot import."""

    def _inspector(self, hurried: bool = False) -> Inspector:
        """`hurried` is for a page that somebody waits for: the default timeout is then short."""


Inspectable = QueueManager | Elsewhere


def inspector(target: Inspectable, hurried: bool = False) -> Inspector:
    if isinstance(target, QueueManager):
        return Local(target)
    if not hasattr(target, "_inspector"):
        raise ConfigurationError(
            f"{quoted(target)} is not a QueueManager or a Remote: pass each as an argument"
        )
    return target._inspector(hurried)


def inspectors(targets: Sequence[Inspectable]) -> list[Inspector]:
    """One for each that is not given twice."""
    return [inspector(target) for target in {id(target): target for target in targets}.values()]


@attrs.frozen
class BodyStart:
    format: int
    data: bytes = attrs.field(repr=False)
    size: int  # of the whole body


class Local:
    """Besides an `Inspector`'s calls, it has those for an operator who has the store itself."""

    def __init__(self, manager: QueueManager) -> None:
        self.manager = manager
        self.name = manager.name
        self._ledger = manager._ledger
        manager._receiver.owed.write_now()
        self.events, self.queues = manager.events, manager.queues

    def fingerprint(self) -> str:
        is_shared = self._ledger.store.read(lambda tx: tx.many_managers)
        host = "" if is_shared else socket.gethostname()  # each host may have its own file at one path
        return hashlib.sha256(ascii((self.identity, host)).encode()).hexdigest()

    def now(self) -> datetime:
        return self._ledger.clock.now()

    def trace_events(self, trace_id: str) -> list[Event]:
        return reports.trace_events(self._ledger, index_key(trace_id))

    def events_of_traces(self, trace_ids: list[str]) -> list[Event]:
        return reports.trace_events(self._ledger, *map(index_key, trace_ids))

    @located
    def status(self, queue: str, id: str) -> MessageStatus | None:
        check_queue_name(queue)
        found = self._ledger.read(partial(_status, queue=queue, id=index_key(id)))
        if found is None:
            return None
        status, holder = found
        listeners = [Listening(*entry) for entry in workers.workers(self._ledger, queue)]
        return attrs.evolve(status, lost=bool(holder and self._ledger.lost({holder})), listeners=listeners)

    @located
    def definition(self, queue: str) -> Queue:
        return reports.definition(self._ledger, queue)

    @located
    def stats(self, queue: str, quick: bool = False) -> QueueStats:
        return self._ledger.read(partial(reports.stats, queue=check_queue_name(queue), quick=quick))

    def all_stats(self, quick: bool = False) -> list[QueueStats]:
        found = []
        for name in self.queues():
            with contextlib.suppress(InvalidDestinationError):  # deleted meanwhile
                found.append(self.stats(name, quick))
        return found

    def vitals(self, queue: str | None = None, quick: bool = False) -> list[Vitals]:
        return self.vitals_of(self.all_stats(quick) if queue is None else [self.stats(queue, quick)])

    def topics(self) -> dict[str, dict[str, str | None]]:
        found = {}
        for name in self.manager.topics():
            with contextlib.suppress(InvalidDestinationError):  # deleted meanwhile
                found[name] = self.manager.subscriptions(name)
        return found

    def workers(self) -> list[WorkerInfo]:
        return self.manager.workers()

    def schedules(self) -> list[ScheduleInfo]:
        return self.manager.schedules()

    def instances(self, after: str = "", limit: int = 1000) -> list[Instance]:
        rows = self._ledger.store.read(lambda tx: table.page(tx, after, check_count(limit, "limit")))
        return self._ledger.read(partial(reports.instances_of, rows=rows), snapshot=True)

    def find_instances(self, query: InstanceQuery, start: int = 0, limit: int = 100) -> InstancePage:
        def find(change: Change) -> InstancePage:
            rows = table.find(change.tx, query, start, check_count(limit, "limit"))
            matching, total = table.count(change.tx, query), table.count(change.tx, InstanceQuery())
            return InstancePage(reports.instances_of(change, rows), matching, total)

        return self._ledger.read(find, snapshot=True)

    @located
    def page(self, queue: str, query: Query, after: Position | None = None, limit: int = 100) -> Page:
        rows, wanted = reports.candidates(self._ledger, queue, cast(Filters, attrs.asdict(query)), after)
        entries, position, limit = [], None, check_count(limit, "limit")
        for row in islice(rows, _READ):
            position = row.rank, row.seq
            if wanted(row):
                entries.append(Entry(message_of(row, None), _state(row), row.size or len(row.body)))
                if len(entries) == limit:
                    break
        return Page(entries, position if next(rows, None) else None)

    @located
    def dead_groups(self, queue: str) -> list[DeadGroup]:
        self.definition(queue)
        counts: Counter[str] = Counter()
        for entry in self._ledger.read(lambda change: change.tx.state_counts(queue, change.now)):
            counts[entry.cause] += entry.rows
        return [DeadGroup(count, *cause_of(cause)) for cause, count in counts.most_common() if cause]

    # Only here

    def vitals_of(self, queues: Sequence[QueueStats]) -> list[Vitals]:
        return vitals_of(self._ledger, queues)

    @located
    def declared(self, queue: str) -> Queue:
        return self._ledger.read(partial(definitions.declared, name=check_queue_name(queue)))

    @located
    def body_start(self, queue: str, id: str, limit: int) -> BodyStart | None:
        """Up to `limit` bytes, and never more than 1 MiB. None if the message is not on that queue."""
        for row in reports.matching(self._ledger, queue, {"ids": [id]}):
            data = self._ledger.store.read(partial(previews.first_part, row=row))
            return BodyStart(row.format, data[:limit], row.size or len(row.body))
        return None

    def mark(self) -> int:
        """Each message that arrives on a queue from now on, be it by dying, is past this mark."""
        return self._ledger.store.read(lambda tx: tx.last_event_number())

    @located
    def messages_up_to(self, mark: int, queue: str, filters: Filters) -> list[tuple[int, str]]:
        """(seq, id), sorted. Here an `error_type` of None means that there was no error."""
        rows = (row for row in reports.matching(self._ledger, queue, filters) if row.seq <= mark)
        if "error_type" in filters:
            rows = (row for row in rows if cause_of(row.cause).error_type == filters["error_type"])
        found = sorted((row.seq, row.id) for row in rows)
        late = self._ledger.store.read(lambda tx: tx.died_after(mark))  # a death keeps the seq
        return [(seq, id) for seq, id in found if id not in late]

    @located
    def free_ids(self, queue: str, filters: Filters) -> Iterator[str]:
        """Of the matching messages that a purge or a redrive would take now."""
        return (row.id for row in admin.free(self._ledger, reports.matching(self._ledger, queue, filters)))

    @located
    def redrive_in_steps(
        self,
        queue: str,
        filters: Filters,
        limit: int | None,
        dry_run: bool,
        rate: Rate | float | None = None,
        priority: int | None = None,
    ) -> Iterator[int]:
        """As `QueueManager.redrive`, and yields how many each step moved."""
        return admin.redrive(self._ledger, queue, filters, limit, dry_run, rate=rate, priority=priority)

    @property
    def identity(self) -> str:
        """Tells it from a manager of the same name in another store, and does not give the store away."""
        return f"{self.name}@{hashlib.sha256(ascii(self._ledger.store.place).encode()).hexdigest()[:8]}"

    def report(self, ticket: str) -> Report | None:
        return confirmed.report_of(self._ledger, ticket)

    def carry_on(self, plan: Plan) -> Iterator[tuple[Report, bool]]:
        for step in confirmed.carry_on(self._ledger, plan):
            self.manager._receiver.housekeeper.keep_up()
            yield step

    def do_once(self, ticket: str, report: Report, action: Callable[[], object]) -> None:
        confirmed.do_once(self._ledger, ticket, report, action)


def _state(row: Row) -> State:
    return _STATES[row.state]


def _status(change: Change, queue: str, id: str) -> tuple[MessageStatus, str] | None:
    """With the row's holder."""
    row = next((row for row in change.tx.with_ids([id]) if row.queue == queue), None)
    if row is None:
        return None
    ahead = change.tx.head(queue, row.lane) if row.state == BLOCKED else None
    if ahead and ahead.seq == row.seq:  # it lacks only its placing
        ahead = None
        row.state = DELAYED if row.due > change.now else READY
    instance = table.get(change.tx, row.call_id)
    own = [instance] if instance and instance.message_id == row.id else []
    definition = change.queue(queue)
    allowed = present_allowance(change, definition)
    status = MessageStatus(
        queue=definition,
        state=_state(row),
        lost=False,
        expired=not row.cause and 0 < row.expires <= change.now,
        in_doubt=in_doubt(row),
        behind=ahead.id if ahead else None,
        due=row.due,
        due_in=0 if row.state == READY else max(0, row.due - change.now),
        held_for=max(0, change.now - row.due) if row.state == HELD else 0,
        last_error=stored_error(change.tx.value(last_error_key(queue), 0)),
        waits_for=noted_wait(change, row),
        instance=next(iter(reports.instances_of(change, own)), None),
        listeners=[],
        limited_by=allowed.limit,
        opens=allowed.opens,
        ahead=change.tx.count_ahead(row, MOST_AHEAD) if row.state == READY else 0,
    )
    return status, row.holder
