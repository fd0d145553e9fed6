"""The work of a session or a handler since its last commit. No database lock is held meanwhile."""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import partial
from typing import Any

from wsr_mq._ledger import send, settle
from wsr_mq._ledger.change import Change, log_keys
from wsr_mq._ledger.claim import Outcome, Request, Taken, claim_without_sweep
from wsr_mq._ledger.draft import Draft
from wsr_mq._ledger.ledger import Ledger
from wsr_mq._ledger.send import SendOptions
from wsr_mq._model.errors import (
    IllegalStateError,
    JMSException,
    StoreError,
    TransactionRolledBackError,
)
from wsr_mq._model.events import DELIVERY_FAILED
from wsr_mq._model.fate import Mishap
from wsr_mq._model.functions import check_plain_function
from wsr_mq._model.log import log
from wsr_mq._model.message import ErrorInfo, Message, error_info
from wsr_mq._model.text import quoted, text_of
from wsr_mq._store.rows import Row


class Transaction:
    """It is used once, and owns the holder that its messages are claimed under.

    As a context manager it gives the holder up on exit. The housekeeper then returns whatever has not
    been settled, so no claim outlives it.
    """

    def __init__(self, ledger: Ledger, listener: int | None = None) -> None:
        self._ledger = ledger
        self._identity = ledger.identity
        self._holder = ""
        self._listener = listener  # its number
        self.over = self.failed = False
        self.taken: list[Taken] = []
        self.rejected: dict[int, ErrorInfo] = {}
        self.facts: dict[str, Any] = {}
        self._enlisted: list[Callable[[Any], object]] = []
        self._drafts: list[Draft] = []
        self._deduplicated: dict[str, str] = {}
        self._repeats = False  # a send has returned an earlier id, whose commit may not have reached the disk
        self._places: dict[tuple[str, str], int] = {}  # seq by (queue, id), of those taken
        self._placed = 0
        self._pending: dict[str, int] = {}
        self._unbounded: dict[str, int] = {}  # queues found open, and at which of the ledger's revisions

    def __enter__(self) -> Transaction:
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()

    def holder(self) -> str:
        if not self._holder:
            self._ledger.store.attend(self._identity.owner)
            holder = self._identity.token() + ("" if self._listener is None else f".{self._listener}")
            self._identity.holders[holder] = self
            self._holder = holder
        return self._holder

    @property
    def inherited(self) -> bool:
        """Whether it began before a fork, and so is the parent's."""
        return self._identity is not self._ledger.identity

    @property
    def empty(self) -> bool:
        return not (self.taken or self._drafts or self._enlisted or self._repeats)

    def send(self, queue: str, body: Any, options: SendOptions, draft: Draft | None = None) -> str:
        """An observer calls back with the `draft`. Splitting this in two would slow every send."""
        ledger = self._ledger
        if draft is None:
            draft = send.prepare(ledger, queue, body, options, self.taken[-1].message if self.taken else None)
            if ledger.observer is not None:
                return ledger.observer.stage(draft, partial(self.send, queue, body, options, draft))
        if draft.dedup:
            first = self._deduplicated.get(draft.dedup) or ledger.read(lambda c: send.earlier_id(c, draft))
            if first:
                self._repeats |= draft.persistent
                return first
        pending, revision = self._pending.get(queue, 0), ledger.revision
        if self._unbounded.get(queue) != revision:
            found = ledger.read(lambda change: send.open_for_sending(change, queue, pending))
            if not found.capacity:
                self._unbounded[queue] = revision
        if draft.dedup:
            self._deduplicated[draft.dedup] = draft.row.id
        self._pending[queue] = pending + 1
        self._drafts.append(draft)
        return draft.row.id

    def enlist(self, function: Callable[[Any], object]) -> None:
        check_plain_function(function, "enlist()")
        self._enlisted.append(function)

    def reject(self, message: Message, reason: object) -> None:
        self._places.update(((row.queue, row.id), row.seq) for row, _ in self.taken[self._placed :])
        self._placed = len(self.taken)
        if isinstance(message, Message) and (seq := self._places.get((message.queue, message.id))):
            self.rejected[seq] = ErrorInfo("Rejected", text_of(reason))
            return
        raise IllegalStateError(
            f"{quoted(getattr(message, 'id', message))} is not held here: "
            "reject a message that this session has received since its last commit"
        )

    @property
    def sends(self) -> int:
        return len(self._drafts)

    def drop_sends(self, after: int) -> None:
        while len(self._drafts) > after:
            draft = self._drafts.pop()
            self._pending[draft.row.queue] -= 1
            self._deduplicated.pop(draft.dedup, None)

    def drop_work(self) -> None:
        """Forgets the sends and enlisted functions, and keeps the messages."""
        self.drop_sends(after=0)
        self._enlisted.clear()

    def commit(
        self,
        *,
        wait: int | None = 0,
        excused: ErrorInfo | None = None,
        next_claim: Request | None = None,
    ) -> Outcome | None:
        """If it fails, rolls back with `wait` and raises. `next_claim` shares the commit, to save a sync."""
        held = [row for row, _ in self.taken]
        work = settle.Settlement(
            self._holder, held, self.rejected, excused, self._drafts, self._enlisted, self.facts
        )

        def commit(change: Change) -> Outcome | None:
            if self._repeats:
                change.tx.touch()
            settle.commit(change, work)
            return claim_without_sweep(change, next_claim) if next_claim else None

        try:
            if self.empty:
                return None
            if self.inherited:
                raise settle.claim_lost()
            sync = bool(held or self._enlisted or self._repeats) or any(
                draft.persistent for draft in self._drafts
            )
            result = self._ledger.write(commit, sync=sync, alone=bool(self._enlisted))
            if self._ledger.observer is not None:
                self._ledger.observer.sent(self._drafts)
            return result
        except Exception as error:
            cause = error.linked_exception if isinstance(error, TransactionRolledBackError) else None
            mishap: Mishap = "interrupted" if isinstance(error, StoreError) else "failed"
            self.roll_back(error_info(error if cause is None else cause), wait, mishap, quietly=True)
            self.failed = True
            if cause is not None and not issubclass(type(cause), (Exception, SystemExit)):
                raise cause from None  # an interrupt or a cancel stays what it is
            raise
        finally:
            self.release()

    def roll_back(
        self, error: ErrorInfo | None, wait: int | None, mishap: Mishap = "failed", *, quietly: bool = False
    ) -> None:
        work = partial(settle.roll_back, mishap=mishap, error=error, wait=wait, facts=self.facts)
        self._let_go(work, error, quietly)

    def defer(self, wait: int, error: ErrorInfo | None) -> None:
        self._let_go(partial(settle.defer, wait=wait, facts=self.facts, error=error), error, quietly=True)

    def _let_go(
        self, work: Callable[[Change, list[Row]], None], error: ErrorInfo | None, quietly: bool
    ) -> None:
        """If the store fails even this, the housekeeper returns the messages once it works again."""
        held = [row for row, _ in self.taken]
        try:
            if held and not self.inherited:
                self._ledger.write(lambda change: work(change, held))
        except JMSException as failure:
            for row in held:
                keys = {**self.facts, **log_keys(row, threading.get_ident()), "manager": self._ledger.name}
                log("error", DELIVERY_FAILED, keys, error or error_info(failure))
            if not quietly:
                raise
        finally:
            self.release()

    def release(self) -> None:
        self._identity.holders.pop(self._holder, None)
        self._ledger.turns.end(self._holder)
        self.over = True
