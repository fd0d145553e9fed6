"""The hub's one interface to the inside of a manager: a delivery's own facts, and persistent instances."""

from __future__ import annotations

from collections.abc import Callable
from datetime import datetime
from functools import partial
from typing import Any, TypeVar

from wsr_mq._delivery.context import Context as Context
from wsr_mq._delivery.session import Session as Session
from wsr_mq._delivery.transaction import Taken
from wsr_mq._ledger import instances as rules
from wsr_mq._ledger import reports, send
from wsr_mq._ledger.change import Change
from wsr_mq._ledger.failure import reread
from wsr_mq._ledger.instances import Wait as Wait
from wsr_mq._ledger.send import SendOptions as SendOptions
from wsr_mq._ledger.settle import claim_lost
from wsr_mq._ledger.views import decoded, failure_state
from wsr_mq._manager import QueueManager
from wsr_mq._model.clock import SECOND, from_datetime
from wsr_mq._model.errors import ConfigurationError, JMSException
from wsr_mq._model.events import Instance
from wsr_mq._model.log import log
from wsr_mq._model.message import ErrorInfo
from wsr_mq._store import instances as table
from wsr_mq._store.instances import StepRow as StepRow
from wsr_mq._store.rows import Row

T = TypeVar("T")


def instances(manager: QueueManager, reception: str | None = None) -> list[Instance]:
    return list(reports.instances(manager._ledger, reception))


def new_call_id(manager: QueueManager) -> str:
    """The time comes first so that new ids land together in an index."""
    clock = manager._ledger.clock
    return f"{clock._time() // SECOND:08x}{clock._entropy(8).hex()}"


def send_call(
    manager: QueueManager,
    queue: str,
    body: Any,
    options: SendOptions,
    session: Session | Context | None,
    connection: Any,
) -> str | None:
    """Sends a request. If it is a duplicate, returns the first one's client correlation id."""
    ledger = manager._ledger
    try:
        if session is None:
            send.send(ledger, draft := send.prepare(ledger, queue, body, options, None), connection)
        elif (
            connection is not None
            or not isinstance(session, Session | Context)
            or session._ledger is not ledger
        ):
            raise ConfigurationError(
                "session must be a session or a context of this manager, with no connection"
            )
        else:
            transaction = session._open()
            transaction.add(draft := transaction.prepare(queue, body, options))
    except JMSException as error:
        error.manager, error.queue = error.manager or manager.name, error.queue or queue
        raise
    return draft.first_call_id or None


class Host:
    """One delivery on a reception."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._ledger = context._ledger
        self._transaction = context._transaction
        self.facts = self._transaction.facts  # for its events and log lines

    @property
    def _row(self) -> Row:
        return self._transaction.taken[0].row

    @property
    def edition(self) -> int:
        """How often the request's body has been mended."""
        return failure_state(self._row).edition if self._row.trouble else 0

    @property
    def stay(self) -> int:
        """A number that changes when the request is redriven."""
        return self._row.seq

    def now(self) -> int:
        return self._ledger.clock._time()

    def log(self, level: str, event: str, error: ErrorInfo) -> None:
        log(level, event, self._context._log_keys(), error)

    def send(self, queue: str, body: Any, options: SendOptions, expires_at: datetime | None) -> None:
        transaction = self._context._open()
        draft = transaction.prepare(queue, body, options)
        if expires_at:
            draft.row.ttl = max(1, from_datetime(expires_at) - draft.row.sent_at)
        transaction.add(draft)

    @property
    def sends(self) -> int:
        return self._transaction.sends

    def drop_sends(self, after: int) -> None:
        self._transaction.drop_sends(after)

    def reject(self, error: ErrorInfo) -> None:
        """The request dies at the commit, and nothing that is not committed yet is sent."""
        self._transaction.drop_sends(0)
        self._transaction.before_commit = None
        self._transaction.rejected[self._row.seq] = error

    # Instances. Each of `start`, `open_step` and `close_step` is a commit, with the sends so far.

    def _commit(self, call_id: str, work: Callable[[Change, Row], T]) -> T:
        def owned(change: Change) -> tuple[Row, T]:
            if not (rows := reread(change, [self._row])):
                raise claim_lost()
            return rows[0], work(change, rows[0])

        row, result = self._context._open().checkpoint(table.lock_key(call_id), owned)
        self._transaction.taken[0] = Taken(row, self._context._message)
        return result

    def start(self, call_id: str, process: str) -> list[StepRow] | None:
        """The steps so far, or None if the id is another live instance's."""
        work = partial(rules.start, call_id=call_id, process=process, facts=self.facts)
        if not (self._row.exempt or self._commit(call_id, work)):
            return None
        return self._ledger.store.read(lambda tx: table.steps(tx, call_id))

    def open_step(self, number: int, step: StepRow, wait: Wait) -> None:
        self._commit(
            self._row.call_id, lambda change, row: rules.open_step(change, row.call_id, number, step, wait)
        )

    def next_input(self, wait: Wait) -> Taken | None:
        def find(change: Change) -> Taken | None:
            row = rules.next_input(change, self._row, wait)
            return Taken(row, decoded(row, change.tx.body(row) or b"")) if row else None

        return self._ledger.read(find)

    def close_step(
        self,
        number: int,
        step: StepRow,
        facts: dict[str, Any],
        wait: Wait | None = None,
        taken: Taken | None = None,
    ) -> None:
        facts = {**self.facts, **facts}
        work = partial(
            rules.close_step,
            number=number,
            step=step,
            wait=wait,
            taken=taken[0] if taken else None,
            facts=facts,
        )
        self._commit(self._row.call_id, work)

    def sleep(self, wait: Wait) -> None:
        """In place of the acknowledgement."""
        self._settle_by(partial(rules.sleep, wait=wait, facts=self.facts))

    def file_input(self) -> None:
        """In place of the acknowledgement."""
        self._settle_by(partial(rules.file_input, facts=self.facts))

    def _settle_by(self, work: Callable[[Change, Row], None]) -> None:
        def settle(change: Change) -> bool:
            change.lock([(self._row.queue, self._row.lane)], [table.lock_key(self._row.call_id)])
            for row in reread(change, [self._row]):  # a step may have taken an input meanwhile
                work(change, row)
            change.flush()
            return True

        self._transaction.before_commit = settle

    def end(self) -> None:
        """Together with the acknowledgement."""

        def end(change: Change) -> bool:
            rules.end(change, self._row, self.facts)
            return False

        self._transaction.before_commit = end
