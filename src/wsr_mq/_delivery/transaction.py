"""The work of a session or a handler since its last commit. No database lock is held meanwhile."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from wsr_mq._ledger import send, settle
from wsr_mq._ledger.acknowledgement import Acknowledgement, Verdict
from wsr_mq._ledger.change import Change, Facts, log_keys
from wsr_mq._ledger.claim import Outcome, Request, Taken, claim_without_sweep
from wsr_mq._ledger.ledger import Ledger
from wsr_mq._ledger.send import Draft, SendOptions
from wsr_mq._model.errors import (
    IllegalStateError,
    JMSException,
    StoreError,
    TransactionRolledBackError,
)
from wsr_mq._model.events import DELIVERY_FAILED, flattened
from wsr_mq._model.fate import FailureKind
from wsr_mq._model.log import log
from wsr_mq._model.message import ErrorInfo, Message, error_info
from wsr_mq._model.text import quoted, text_of
from wsr_mq._model.user_code import check_plain_function
from wsr_mq._store.external import unwrap
from wsr_mq._store.rows import Row

T = TypeVar("T")

TIME_IS_UP = -1  # a deadline that has passed on any clock
_PATIENCE = 0.3  # seconds that the caller's transaction gets to be seen to have ended
_deciding = threading.RLock()  # between an acknowledgement and a time limit; never held over I/O


class Transaction:
    """It is used once, and owns the holder that its messages are claimed under.

    As a context manager it gives the holder up on exit. The housekeeper then returns whatever has not
    been settled, so no claim outlives it.
    """

    def __init__(self, ledger: Ledger, listener: int | None = None) -> None:
        self._ledger = ledger
        self._identity = ledger.identity
        # Named at once: a cancelled async receive and the next one may both be asking for it.
        self._holder = self._identity.token() + ("" if listener is None else f".{listener}")
        self._holding = False
        self.over = self.failed = False
        self.deadline: int | None = None  # for an acknowledgement, by the monotonic clock
        self.acknowledgement: Acknowledgement | None = None
        self.refusal: ErrorInfo | None = None  # what `acknowledge` raised, after which nothing commits
        self._unfinished = False  # its holder outlives it, until the caller's transaction ends
        # For the hub: runs first in the commit, and returns whether it has settled the message itself.
        self.before_commit: Callable[[Change], bool] | None = None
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
        if not self._holding:
            self._ledger.store.register_owner(self._identity.owner)
            self._identity.holders[self._holder] = self
            self._holding = True
        return self._holder

    @property
    def inherited(self) -> bool:
        """Whether it began before a fork, and so is the parent's."""
        return self._identity is not self._ledger.identity

    @property
    def empty(self) -> bool:
        return not (self.taken or self._drafts or self._enlisted or self._repeats)

    def send(self, queue: str, body: Any, options: SendOptions) -> str:
        return self.add(self.prepare(queue, body, options))

    def prepare(self, queue: str, body: Any, options: SendOptions) -> Draft:
        return send.prepare(
            self._ledger, queue, body, options, self.taken[-1].message if self.taken else None
        )

    def add(self, draft: Draft) -> str:
        observer = self._ledger.observer
        return self._add(draft) if observer is None else observer.stage(draft, partial(self._add, draft))

    def _add(self, draft: Draft) -> str:
        ledger, queue = self._ledger, draft.row.queue
        if draft.row.dedup:
            if own := self._deduplicated.get(draft.row.dedup):
                return send.repeat(draft, own)
            if first := ledger.read(lambda change: send.earlier_id(change, draft)):
                self._repeats |= draft.persistent
                return first
        pending, revision = self._pending.get(queue, 0), ledger.revision
        known_open = self._unbounded.get(queue) == revision
        if not (known_open or send.may_be_refused(ledger, draft, pending)):
            self._unbounded[queue] = revision
        if draft.row.dedup:
            self._deduplicated[draft.row.dedup] = send.remembered(draft)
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
            self._deduplicated.pop(draft.row.dedup, None)

    def drop_work(self) -> None:
        """Forgets the sends and enlisted functions, and keeps the messages."""
        self.drop_sends(after=0)
        self._enlisted.clear()

    def check_changeable(self) -> None:
        if self.acknowledgement:
            raise IllegalStateError(
                "acknowledge() has written this transaction's work: do all else before it, and in a session "
                "call commit() once your own transaction has ended"
            )

    def checkpoint(self, key: str, work: Callable[[Change], T]) -> T:
        """Commits `work`, under the lock `key`, and the sends so far. The messages stay held."""

        def write(change: Change) -> T:
            send.lock_for(change, self._drafts, [(row.queue, row.lane) for row, _ in self.taken], [key])
            result = work(change)
            send.send_all(change, self._drafts, self.facts)
            return result

        self._check_in_time()
        result = self._ledger.write(write)
        if self._ledger.observer is not None:
            self._ledger.observer.sent(self._drafts)
        self.drop_sends(after=0)
        return result

    def _settle(self, change: Change, excused: ErrorInfo | None = None) -> None:
        if self.before_commit and self.before_commit(change):
            return
        if self._repeats:
            change.tx.touch()
        held = [row for row, _ in self.taken]
        settle.commit(
            change,
            settle.Settlement(
                self._holder, held, self.rejected, excused, self._drafts, self._enlisted, self.facts
            ),
        )

    def acknowledge(self, connection: Any, *, mixed: bool = False) -> None:
        """Writes what `commit` would into the caller's transaction. `mixed`: it is marked for rollback."""

        def write(change: Change) -> None:
            acknowledgement.write(change, self._settle)
            change.flush()
            with _deciding:  # raising here takes it out of the caller's transaction again
                self._check_in_time()
                self.acknowledgement = acknowledgement

        self.check_changeable()
        try:
            if mixed or self._enlisted:
                raise IllegalStateError(
                    "acknowledge() cannot be mixed with enlist(), defer() or set_rollback_only(): use one"
                )
            if self.refusal:
                raise self.rolled_back()
            self._check_in_time()
            acknowledgement = Acknowledgement(self._ledger, guest := unwrap(connection))
            self._ledger.join(guest, write)
        except BaseException as error:
            self.refusal = self.refusal or error_info(error)
            raise

    def _check_in_time(self) -> None:
        if self.inherited:
            raise settle.claim_lost()
        if self.deadline is not None and self._ledger.clock._monotonic() > self.deadline:
            raise TransactionRolledBackError(
                "the delivery is past its time limit, so nothing more can commit: roll your own work back",
                error_code="claim_lost",
            )

    def time_is_up(self) -> None:
        """From now on it cannot be acknowledged."""
        with _deciding:
            self.deadline = TIME_IS_UP

    def rolled_back(self) -> TransactionRolledBackError:
        why = (
            f"acknowledge() raised {self.refusal}" if self.refusal else "its own transaction was rolled back"
        )
        return TransactionRolledBackError(
            f"nothing was committed, as {why}: receive again", error_code="not_acknowledged"
        )

    def commit(
        self,
        *,
        wait: int | None = 0,
        excused: ErrorInfo | None = None,
        next_claim: Request | None = None,
    ) -> Outcome | None:
        """If it fails, rolls back with `wait` and raises. `next_claim` shares the commit, to save a sync."""
        if self.acknowledgement or self.refusal:
            self._confirm(wait)
            return None

        def commit(change: Change) -> Outcome | None:
            self._settle(change, excused)
            return claim_without_sweep(change, next_claim) if next_claim else None

        try:
            if self.empty:
                return None
            if self.inherited:
                raise settle.claim_lost()
            sync = bool(self.taken or self._enlisted or self._repeats) or any(
                draft.persistent for draft in self._drafts
            )
            result = self._ledger.write(commit, sync=sync, own_commit=bool(self._enlisted))
            if self._ledger.observer is not None:
                self._ledger.observer.sent(self._drafts)
            return result
        except Exception as error:
            cause = error.linked_exception if isinstance(error, TransactionRolledBackError) else None
            failure_kind: FailureKind = "interrupted" if isinstance(error, StoreError) else "failed"
            self.roll_back(error_info(error if cause is None else cause), wait, failure_kind, quietly=True)
            self.failed = True
            if cause is not None and not issubclass(type(cause), (Exception, SystemExit)):
                raise cause from None  # an interrupt or a cancel stays what it is
            raise
        finally:
            self.release()

    def _confirm(self, wait: int | None) -> None:
        """A commit after `acknowledge` only finds out what the caller did."""
        if self.acknowledgement and self.acknowledgement.verdict(_PATIENCE) is Verdict.OPEN:
            raise IllegalStateError(
                "the transaction that acknowledge() joined is still open: end it, and then commit the session"
            )
        if self.roll_back(None, wait, quietly=True) is not Verdict.COMMITTED:
            raise self.rolled_back()

    def roll_back(
        self,
        error: ErrorInfo | None,
        wait: int | None,
        failure_kind: FailureKind = "failed",
        *,
        quietly: bool = False,
    ) -> Verdict:
        """It never undoes an acknowledgement, and while that is undecided the messages stay in flight."""
        verdict, first = Verdict.ROLLED_BACK, not self._unfinished
        if self.acknowledgement and not self.inherited:
            verdict = Verdict.OPEN
            with contextlib.suppress(JMSException):  # the store is down, or closed
                verdict = self.acknowledgement.verdict(_PATIENCE * first)
            self._unfinished = verdict is Verdict.OPEN and bool(self.taken)
            if verdict is not Verdict.ROLLED_BACK:
                if verdict is Verdict.COMMITTED:
                    self.acknowledgement.announce()
                    if self._ledger.observer is not None:
                        self._ledger.observer.sent(self._drafts)
                if first and self._unfinished:
                    advice = (
                        "the transaction that acknowledge() joined is still open: commit it or roll it back"
                    )
                    self._log("acknowledge.unfinished", error, {"advice": advice})
                    self._ledger.unfinished.add(
                        lambda: self.roll_back(error, wait, quietly=True) is not Verdict.OPEN
                    )
                elif first and error:
                    self._log("acknowledge.late_error", error, {})
                self.release()
                return verdict
        if self.acknowledgement or self.refusal:
            error = error or self.refusal or error_info(self.rolled_back())
        work = partial(settle.roll_back, failure_kind=failure_kind, error=error, wait=wait, facts=self.facts)
        self._let_go(work, error, quietly)
        return verdict

    def _log(self, event: str, error: ErrorInfo | None, more: Facts) -> None:
        for row, _ in self.taken:
            keys = {
                **flattened(self.facts),
                **log_keys(row, threading.get_ident()),
                "manager": self._ledger.name,
            }
            log("error", event, {**keys, **more}, error)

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
            self._log(DELIVERY_FAILED, error or error_info(failure), {})
            if not quietly:
                raise
        finally:
            self.release()

    def release(self) -> None:
        if not self._unfinished:
            self._identity.holders.pop(self._holder, None)
        self._ledger.turns.end(self._holder)
        self.over = True
