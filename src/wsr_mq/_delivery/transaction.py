"""The work of a session or a handler since its last commit. No database lock is held meanwhile."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

from wsr_mq._ledger import send
from wsr_mq._ledger.acknowledgement import Acknowledgement, Verdict
from wsr_mq._ledger.change import Change, Facts, log_keys
from wsr_mq._ledger.ledger import Ledger
from wsr_mq._ledger.send import Draft, SendOptions
from wsr_mq._ledger.settle import Commit, How, Release, claim_lost, settle
from wsr_mq._model.errors import (
    IllegalStateError,
    JMSException,
    StoreError,
    TransactionRolledBackError,
)
from wsr_mq._model.events import DELIVERY_FAILED, flattened
from wsr_mq._model.log import log
from wsr_mq._model.message import ErrorInfo, Message, error_info
from wsr_mq._model.text import by_type, quoted, text_of
from wsr_mq._model.user_code import check_plain_function
from wsr_mq._store.external import unwrap
from wsr_mq._store.rows import Row

T = TypeVar("T")

TIME_IS_UP = -1  # a deadline that has passed on any clock
_PATIENCE = 0.3  # seconds that the caller's transaction gets to be seen to have ended
_deciding = threading.RLock()  # between an acknowledgement and a time limit; never held over I/O


class Taken(NamedTuple):
    row: Row
    message: Message


class Transaction:
    """It is used once, and owns the holder that its messages are claimed under.

    Once it has been released, or nothing refers to it, the housekeeper returns whatever it has not settled.
    So no claim outlives it.
    """

    def __init__(self, ledger: Ledger, holder: str | None = None) -> None:
        """With a `holder`, it takes over rows that have been claimed under that name."""
        self._ledger = ledger
        self._identity = ledger.identity
        # Named at once: a cancelled async receive and the next one may both be asking for it.
        self._holder = holder or self._identity.session_holder()
        self._holding = holder is not None
        if self._holding:
            self._identity.hold(self._holder, self)
        self.over = False
        self.thread = 0  # of its handler; a session's work is done by whichever thread commits
        self.deadline: int | None = None  # for an acknowledgement, by the monotonic clock
        self.acknowledgement: Acknowledgement | None = None
        self.rejected_for: BaseException | None = None  # a task's error, which its handler has caught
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

    def holder(self) -> str:
        if not self._holding:
            self._ledger.store.register_owner(self._identity.owner)
            self._identity.hold(self._holder, self)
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
            own = self._deduplicated.get(draft.row.dedup)
            if own:
                return send.repeat(draft, own)
            first = ledger.read(partial(send.earlier_id, draft=draft))
            if first:
                self._repeats |= draft.persistent
                return first
        pending, revision = self._pending.get(queue, 0), ledger.revision
        known_open = self._unbounded.get(queue) == revision and not draft.row.collapse
        if draft.row.collapse:  # it may replace one of this transaction's own, which only the commit can tell
            pending = 0
        if not (known_open or send.may_be_refused(ledger, draft, pending)):
            self._unbounded[queue] = revision
        self._keep(draft)
        return draft.row.id

    def _keep(self, draft: Draft) -> None:
        if draft.row.dedup:
            self._deduplicated[draft.row.dedup] = send.remembered(draft)
        if not draft.row.collapse:
            self._pending[draft.row.queue] = self._pending.get(draft.row.queue, 0) + 1
        self._drafts.append(draft)

    @property
    def drafts(self) -> Sequence[Draft]:
        return self._drafts

    def enlist(self, function: Callable[[Any], object]) -> None:
        check_plain_function(function, "enlist()")
        self._enlisted.append(function)

    def reject(self, message: Message, reason: object) -> None:
        self._places.update(((row.queue, row.id), row.seq) for row, _ in self.taken[self._placed :])
        self._placed = len(self.taken)
        seq = self._places.get((message.queue, message.id)) if isinstance(message, Message) else None
        if seq:
            self.rejected[seq] = ErrorInfo("Rejected", text_of(reason))
            return
        shown = quoted(message.id) if isinstance(message, Message) else f"a value {by_type(message)}"
        raise IllegalStateError(
            f"{shown} is not held here: reject a message that this session has received since its last commit"
        )

    @property
    def sends(self) -> int:
        return len(self._drafts)

    def drop_sends(self, after: int) -> None:
        while len(self._drafts) > after:
            draft = self._drafts.pop()
            if not draft.row.collapse:
                self._pending[draft.row.queue] -= 1
            self._deduplicated.pop(draft.row.dedup, None)

    def drop_each_send(self, places: Collection[int]) -> None:
        drafts = self._drafts[:]
        self.drop_sends(after=0)
        for place, draft in enumerate(drafts):
            if place not in places:
                self._keep(draft)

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

    def checkpoint(self, key: str, work: Callable[[Change], T], *, sync: bool = True) -> T:
        """Commits `work`, under the lock `key`, and the sends so far. The messages stay held."""

        def write(change: Change) -> T:
            send.lock_for(change, self._drafts, [(row.queue, row.lane) for row, _ in self.taken], [key])
            result = work(change)
            send.send_all(change, self._drafts, self.facts)
            return result

        self._check_in_time()
        result = self._ledger.write(write, sync=sync)
        self.note_commit()
        self.drop_sends(after=0)
        return result

    @property
    def has_own_commit(self) -> bool:
        """Whether ending it runs the application's code, or waits for the application's transaction."""
        return bool(self._enlisted or self.before_commit or self.acknowledgement or self.refusal)

    def as_commit(self, excused: ErrorInfo | None = None) -> Commit:
        return Commit(
            held=[taken.row for taken in self.taken],
            rejected=self.rejected,
            excused=excused,
            drafts=self._drafts,
            enlisted=self._enlisted,
            facts=self.facts,
            thread=self.thread or threading.get_ident(),
            repeats=self._repeats,
            before=self.before_commit,
        )

    def as_release(self, how: How, error: ErrorInfo | None, wait: int | None) -> Release:
        return Release([taken.row for taken in self.taken], how, error, wait, self.facts, self.thread)

    def as_failed_commit(self, error: Exception, wait: int | None) -> Release:
        cause = error.linked_exception if isinstance(error, TransactionRolledBackError) else None
        how: How = "interrupted" if isinstance(error, StoreError) else "failed"
        return self.as_release(how, error_info(error if cause is None else cause), wait)

    def note_commit(self) -> None:
        if self._ledger.observer is not None:
            self._ledger.observer.sent(self._drafts)

    def acknowledge(self, connection: Any, *, mixed: bool = False) -> None:
        """Writes what `commit` would into the caller's transaction. `mixed`: it is marked for rollback."""

        def write(change: Change) -> None:
            acknowledgement.write(change, partial(settle, settlements=[self.as_commit()]))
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
            external = unwrap(connection)
            acknowledgement = Acknowledgement(self._ledger, external)
            self._ledger.write_unannounced(external, write)
        except BaseException as error:
            self.refusal = self.refusal or error_info(error)
            raise

    def _check_in_time(self) -> None:
        if self.inherited:
            raise claim_lost()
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

    def commit(self) -> None:
        """For a session. If it fails, it rolls back and raises."""
        if self.acknowledgement or self.refusal:
            self._confirm()
            return
        try:
            if self.empty:
                return
            if self.inherited:
                raise claim_lost()
            commit = self.as_commit()
            work = partial(settle, settlements=[commit])
            self._ledger.write(work, sync=commit.sync, own_commit=bool(commit.enlisted))
            self.note_commit()
        except Exception as error:
            self.roll_back(self.as_failed_commit(error, wait=0), quietly=True)
            interrupt = interrupt_behind(error)
            if interrupt is not None:
                raise interrupt from None
            raise
        finally:
            self.release()

    def _confirm(self) -> None:
        """A commit after `acknowledge` only finds out what the caller did."""
        if self.acknowledgement and self.acknowledgement.verdict(_PATIENCE) is Verdict.OPEN:
            raise IllegalStateError(
                "the transaction that acknowledge() joined is still open: end it, and then commit the session"
            )
        if self.roll_back(self.as_release("failed", None, 0), quietly=True) is not Verdict.COMMITTED:
            raise self.rolled_back()

    def roll_back(self, release: Release, *, quietly: bool) -> Verdict:
        """It never undoes an acknowledgement, and while that is undecided the messages stay in flight.

        If the store fails even this, the housekeeper returns the messages once it works again.
        """
        try:
            if self.inherited:
                return Verdict.ROLLED_BACK
            if self.acknowledgement:
                verdict = self._follow_acknowledgement(self.acknowledgement, release)
                if verdict is not Verdict.ROLLED_BACK:
                    return verdict
            if release.error is None and (self.acknowledgement or self.refusal):
                release.error = self.refusal or error_info(self.rolled_back())
            if release.held:
                self._ledger.write(partial(settle, settlements=[release]))
        except JMSException as failure:
            log_unsettled(self._ledger, release, failure)
            if not quietly:
                raise
        finally:
            self.release()
        return Verdict.ROLLED_BACK

    def _follow_acknowledgement(self, acknowledgement: Acknowledgement, release: Release) -> Verdict:
        first_look = not self._unfinished
        verdict = Verdict.OPEN
        with contextlib.suppress(JMSException):  # the store is down, or closed
            verdict = acknowledgement.verdict(_PATIENCE if first_look else 0)
        self._unfinished = verdict is Verdict.OPEN and bool(self.taken)
        if verdict is Verdict.COMMITTED:
            acknowledgement.announce()
            self.note_commit()
        if first_look and self._unfinished:
            advice = "the transaction that acknowledge() joined is still open: commit it or roll it back"
            _log(self._ledger, "acknowledge.unfinished", release, release.error, {"advice": advice})
            self._ledger.unfinished.add(lambda: self.roll_back(release, quietly=True) is not Verdict.OPEN)
        elif first_look and release.error and verdict is not Verdict.ROLLED_BACK:
            _log(self._ledger, "acknowledge.late_error", release, release.error, {})
        return verdict

    def release(self) -> None:
        if not self._unfinished:
            self._identity.give_up(self._holder, self)
        self._ledger.gate.exit(self._holder)
        self.over = True


def interrupt_behind(error: Exception) -> BaseException | None:
    """An interrupt or a cancel that ended an enlisted function must reach the caller as what it is."""
    cause = error.linked_exception if isinstance(error, TransactionRolledBackError) else None
    if cause is None or issubclass(type(cause), (Exception, SystemExit)):
        return None
    return cause


def log_unsettled(ledger: Ledger, release: Release, failure: Exception) -> None:
    """The store could not record the end of these deliveries, so the log is its only witness."""
    _log(ledger, DELIVERY_FAILED, release, release.error or error_info(failure), {})


def _log(ledger: Ledger, event: str, release: Release, error: ErrorInfo | None, more: Facts) -> None:
    for row in release.held:
        keys = {**flattened(release.facts), **log_keys(row, release.thread or threading.get_ident())}
        log("error", event, {**keys, "manager": ledger.name, **more}, error)
