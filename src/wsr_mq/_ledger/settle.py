"""Settling: each way in which claimed messages are let go. Only their holder can do it.

A transaction ends in a `Commit` or a `Release`. Both are plain records, so one write can settle many.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Literal

import attrs

from wsr_mq._ledger.change import NO_FACTS, Change, Facts
from wsr_mq._ledger.failure import fail, places_of, report, reread
from wsr_mq._ledger.identity import Identity
from wsr_mq._ledger.send import Draft, lock_for, send_all
from wsr_mq._ledger.views import failure_state
from wsr_mq._model.clock import SECOND
from wsr_mq._model.errors import (
    MessageFormatError,
    QueueFullError,
    StoreError,
    TransactionRolledBackError,
    in_call,
)
from wsr_mq._model.events import CONSUMED, DEFERRED, RETURNED, TRANSFERRED
from wsr_mq._model.message import ErrorInfo, error_info
from wsr_mq._model.queue import Queue
from wsr_mq._model.transfer import Receipt
from wsr_mq._model.user_code import check_ran, end_if_forked
from wsr_mq._store.contract import enlist_failed
from wsr_mq._store.rows import Row

_FREE_RETURNS = 5  # so many times a shutdown may cut a message's delivery short before that counts

How = Literal[
    "failed",  # counts towards the limit
    "interrupted",  # the store failed, which is no fault of the message
    "rejected",
    "deferred",
    "deferred_queue",  # with all the others of its queue
    "stopped",  # a shutdown's grace ended
    "unseen",  # no code of the application has had it, so it leaves no trace
    "consumed",  # the application has had it, and there is no work to commit with that
]


@attrs.define
class Commit:
    """All that a transaction did. It commits whole, or the write fails."""

    held: Sequence[Row]
    rejected: Mapping[int, ErrorInfo]  # by seq
    excused: ErrorInfo | None  # raised by the handler, whose work commits all the same
    drafts: Sequence[Draft]
    enlisted: Sequence[Callable[[Any], object]]
    facts: Facts
    thread: int  # that did the work
    # A send has returned an earlier id. That one's commit may not have reached the disk, so this one must.
    repeats: bool
    # For the hub. It runs first, and returns whether it has settled the message itself.
    before: Callable[[Change], bool] | None

    @property
    def sync(self) -> bool:
        if self.held or self.enlisted or self.repeats:
            return True
        return any(draft.persistent for draft in self.drafts)


@attrs.define
class Release:
    """Messages that are let go with no work. Any that their holder no longer has are left alone."""

    held: Sequence[Row]
    how: How
    error: ErrorInfo | None = None
    wait: int | None = 0  # before the next delivery; None is the queue's back-off
    facts: Facts = NO_FACTS
    thread: int = 0  # that did the work, if it is not the writer's


Settlement = Commit | Release


def unreadable(row: Row, error: Exception) -> Release:
    """For a claimed message whose body could not be read. Lack of memory or stack is not damage."""
    if isinstance(error, MessageFormatError):
        return Release([row], "rejected", error_info(error))
    how: How = "interrupted" if isinstance(error, StoreError) else "failed"
    return Release([row], how, error_info(error), wait=None)


def settle(change: Change, settlements: Sequence[Settlement]) -> None:
    commits, releases = [], []
    for each in settlements:
        if isinstance(each, Release):
            releases.append(each)
        elif not (each.before and each.before(change)):
            commits.append(each)
    if change.tx.many_writers:
        _lock(change, commits, releases)
    writer = change.thread
    if releases:
        _release_all(change, releases)
        change.flush()
    if commits:
        _commit_all(change, commits)
    change.thread = writer


def _lock(change: Change, commits: Sequence[Commit], releases: Sequence[Release]) -> None:
    """Names all the keys at once, before any row is locked."""
    may_die = [row for release in releases for row in release.held]
    may_die += [row for commit in commits for row in commit.held if row.seq in commit.rejected]
    places = [(row.queue, row.lane) for commit in commits for row in commit.held]
    drafts = [draft for commit in commits for draft in commit.drafts]
    lock_for(change, drafts, places + places_of(change, may_die))


def finish(change: Change, rows: Sequence[Row], kind: str, facts: Facts) -> None:
    change.remove(rows)
    change.record_all(kind, rows, facts)


def still_held(change: Change, rows: Sequence[Row]) -> list[Row]:
    """Those that their holders still have, locked. Unlike `reread`, it reads only their lanes."""
    lanes = change.tx.held_lanes(rows)
    held = [row for row in rows if row.seq in lanes]
    for row in held:
        row.lane = lanes[row.seq]  # the queue may have been redeclared meanwhile
    return held


def _commit_all(change: Change, commits: Sequence[Commit]) -> None:
    held: list[Row] = []
    rejected: set[int] = set()
    for commit in commits:
        held += commit.held
        rejected.update(commit.rejected)
    if held and (rejected or len(held) > 1 or not change.remove_if_held(held[0])):
        if len(still_held(change, held)) != len(held):
            raise claim_lost()
        change.remove(_without(held, rejected))
    for commit in commits:
        change.thread = commit.thread
        if commit.excused:
            for row in commit.held:
                report(change, row, commit.excused, {**commit.facts, "committed": True})
        change.record_all(
            CONSUMED, _without(commit.held, rejected) if rejected else commit.held, commit.facts
        )
        if commit.rejected:
            _reject(change, commit)
        if commit.drafts:
            send_all(change, commit.drafts, commit.facts)
        if commit.repeats:
            change.tx.touch()
    change.flush()
    for commit in commits:
        for function in commit.enlisted:
            _enlist(change, function)


def _without(rows: Sequence[Row], seqs: set[int]) -> Sequence[Row]:
    return [row for row in rows if row.seq not in seqs]


def _reject(change: Change, commit: Commit) -> None:
    for row in reread(change, [row for row in commit.held if row.seq in commit.rejected]):
        wait = None if row.cause else 0  # a dead message cannot die again, and must not spin
        fail(change, row, "rejected", commit.rejected[row.seq], wait=wait, facts=commit.facts)
    change.flush()


def _enlist(change: Change, function: Callable[[Any], object]) -> None:
    change.tx.before_enlisting()
    try:
        change.tx.enlist(partial(_call_enlisted, function, change.identity))
    except BaseException as error:
        if type(error) is StoreError:  # not the function's fault, nor the message's
            raise
        raise enlist_failed(error) from error


def _call_enlisted(function: Callable[[Any], object], identity: Identity, connection: Any) -> None:
    pid, outer = os.getpid(), in_call.get()
    try:
        in_call.set("enlisted")
        identity.enlisting.add(threading.get_ident())
        check_ran(function(connection))
    except BaseException as error:
        end_if_forked(pid, error)
        raise
    finally:
        in_call.set(outer)
        identity.enlisting.discard(threading.get_ident())
    end_if_forked(pid, None)


def _release_all(change: Change, releases: Sequence[Release]) -> None:
    by_seq = {row.seq: release for release in releases for row in release.held}
    writer = change.thread
    for row in reread(change, [row for release in releases for row in release.held]):
        release = by_seq[row.seq]
        change.thread = release.thread or writer
        _release(change, row, release)


def _release(change: Change, row: Row, release: Release) -> None:
    how = release.how
    if how == "consumed":
        finish(change, [row], CONSUMED, release.facts)
        return
    if how == "unseen":
        change.put_back_uncounted(row)
        return
    if not row.stream:  # only a transfer's wait goes on through its attempts
        row.ready_at = 0
    if how == "deferred" or how == "deferred_queue":
        _defer(change, row, release)
    elif how == "stopped":
        _return_at_shutdown(change, row, release)
    else:
        fail(change, row, how, release.error, wait=release.wait, facts=release.facts)


def _defer(change: Change, row: Row, release: Release) -> None:
    wait = release.wait or 0
    state = failure_state(row)
    state.deferrals += 1
    row.trouble = state.dumps()
    facts = {**release.facts, "delay": wait / SECOND, "deferrals": state.deferrals}
    if release.how == "deferred_queue":
        change.tx.hold_back(row.queue, change.now + wait)
        facts["whole_queue"] = True
    change.log("info", DEFERRED, row, facts, release.error)
    change.record_repeat(DEFERRED, row, state.deferrals, facts, None)
    change.put_back_uncounted(row, due=change.now + wait)


def _return_at_shutdown(change: Change, row: Row, release: Release) -> None:
    """A deploy must not kill a message. But one that outlasts every grace must not go round for ever."""
    state = failure_state(row)
    if state.returns >= _FREE_RETURNS:
        fail(change, row, "failed", release.error, wait=None, facts=release.facts)
        return
    state.returns += 1
    state.in_doubt |= bool(row.stream) and not row.cause  # the peer may have had the request
    row.trouble = state.dumps()
    facts = {**release.facts, "returns": state.returns}
    change.log("warning", RETURNED, row, facts, release.error)
    change.record(RETURNED, row, facts)
    change.put_back_uncounted(row)


@attrs.frozen
class Carried:
    """How the peer answered one request."""

    queue: Queue  # as it is declared now
    arrived: int
    full: bool  # some found the remote queue full
    failed: bool  # some failed in another way


def settle_transfer(
    change: Change,
    route: Queue,
    rows: Sequence[Row],
    receipts: Mapping[tuple[str, int], Receipt],
    silence: ErrorInfo,
    full_counts: bool,
) -> Carried:
    """Only a receipt deletes a row; one without fails with `silence`.

    The write must be synced. If a power cut could undo it, a message that had arrived might die here.

    Rows that found the remote queue full go back uncounted: the peer has said that it has no copy.
    With `full_counts`, the first of them fails instead, unless another row arrived.
    """
    facts = {"peer": route.remote_manager, "peer_queue": route.remote_queue}
    arrived: list[Row] = []
    others: list[Row] = []
    change.lock(places_of(change, rows))
    for row in still_held(change, sorted(rows, key=lambda row: row.seq)):
        receipt = receipts.get((row.stream, row.number))
        if receipt and receipt.outcome == "accepted":
            arrived.append(row)
        else:
            others.append(row)

    refused: dict[int, tuple[Row, ErrorInfo]] = {}  # for lack of room, by seq
    failed = False
    for row in reread(change, others):
        receipt = receipts.get((row.stream, row.number))
        error = ErrorInfo(receipt.error_type, receipt.error) if receipt else silence
        if receipt and receipt.outcome == "rejected":
            fail(change, row, "rejected", error, facts=facts)
        elif receipt and receipt.error_type == QueueFullError.__name__:
            refused[row.seq] = row, error
        else:
            fail(change, row, "failed", error, facts=facts)
            failed = True

    in_order_sent = [refused[sent.seq] for sent in rows if sent.seq in refused]
    for place, (row, error) in enumerate(in_order_sent):
        if place == 0 and full_counts and not arrived:
            fail(change, row, "failed", error, facts=facts)
        else:
            change.put_back_uncounted(row)
    finish(change, arrived, TRANSFERRED, facts)
    return Carried(change.find_queue(route.name) or route, len(arrived), bool(refused), failed)


def claim_lost() -> TransactionRolledBackError:
    return TransactionRolledBackError(
        "this transaction no longer owns its work (its lease ended, its queue was deleted, or it began "
        "before a fork), so nothing was committed: receive again",
        error_code="claim_lost",
    )
