"""Settling: each way in which claimed messages are let go. Only their holder can do it."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from wsr_mq._ledger.change import Change, Facts
from wsr_mq._ledger.failure import fail, places_of, report, reread
from wsr_mq._ledger.send import Draft, lock_for, send_all
from wsr_mq._ledger.views import failure_state
from wsr_mq._model.clock import SECOND
from wsr_mq._model.errors import QueueFullError, StoreError, TransactionRolledBackError
from wsr_mq._model.events import CONSUMED, DEFERRED, TRANSFERRED
from wsr_mq._model.fate import FailureKind
from wsr_mq._model.message import ErrorInfo
from wsr_mq._model.queue import Queue
from wsr_mq._model.transfer import Receipt
from wsr_mq._model.user_code import check_ran, end_if_forked
from wsr_mq._store.contract import enlist_failed
from wsr_mq._store.rows import Row


def finish(change: Change, rows: Sequence[Row], kind: str, facts: Facts) -> None:
    change.remove(rows)
    change.record_all(kind, rows, facts)


def still_held(change: Change, holder: str, rows: Sequence[Row]) -> list[Row]:
    """Those that `holder` still has, locked. Unlike `reread`, it reads only their lanes."""
    lanes = change.tx.held_lanes(holder, rows)
    held = [row for row in rows if row.seq in lanes]
    for row in held:
        row.lane = lanes[row.seq]  # the queue may have been redeclared meanwhile
    return held


class Settlement(NamedTuple):
    """All that a transaction did."""

    holder: str
    held: Sequence[Row]
    rejected: Mapping[int, ErrorInfo]  # by seq
    excused: ErrorInfo | None  # raised by the handler, whose work commits all the same
    drafts: Sequence[Draft]
    enlisted: Sequence[Callable[[Any], object]]
    facts: Facts


def commit(change: Change, work: Settlement) -> None:
    rejected = [row for row in work.held if row.seq in work.rejected] if work.rejected else []
    places = [(row.queue, row.lane) for row in work.held]
    lock_for(change, work.drafts, places + places_of(change, rejected) if rejected else places)
    if work.held:
        if len(still_held(change, work.holder, work.held)) != len(work.held):
            raise claim_lost()
        if work.excused:
            for row in work.held:
                report(change, row, work.excused, {**work.facts, "committed": True})
        consumed = [row for row in work.held if row.seq not in work.rejected] if rejected else work.held
        finish(change, consumed, CONSUMED, work.facts)
    if rejected:
        for row in reread(change, rejected):
            wait = None if row.cause else 0  # a dead message cannot die again, and must not spin
            fail(change, row, "rejected", work.rejected[row.seq], wait=wait, facts=work.facts)
        change.flush()
    send_all(change, work.drafts, work.facts)
    change.flush()
    for function in work.enlisted:
        change.tx.before_enlisting()
        try:
            change.tx.enlist(partial(_call_enlisted, function))
        except BaseException as error:
            if type(error) is StoreError:  # not the function's fault, nor the message's
                raise
            raise enlist_failed(error) from error


def _call_enlisted(function: Callable[[Any], object], connection: Any) -> None:
    pid = os.getpid()
    try:
        check_ran(function(connection))
    except BaseException as error:
        end_if_forked(pid, error)
        raise
    end_if_forked(pid, None)


def defer(change: Change, held: Sequence[Row], wait: int, facts: Facts, error: ErrorInfo | None) -> None:
    """Takes the delivery back uncounted. `error` is what the handler went on to raise."""
    for row in reread(change, held):
        state = failure_state(row)
        state.deferrals += 1
        row.deliveries, row.due, row.trouble = row.deliveries - 1, change.now + wait, state.dumps()
        facts = {**facts, "delay": wait / SECOND, "deferrals": state.deferrals}
        change.log("info", DEFERRED, row, facts, error)
        change.record_repeat(DEFERRED, row, state.deferrals, facts, None)
        row.ready_at = 0  # it was not free to go out while it was held
        change.put_back(row)


def roll_back(
    change: Change,
    held: Sequence[Row],
    failure_kind: FailureKind,
    error: ErrorInfo | None,
    wait: int | None,
    facts: Facts,
) -> None:
    for row in reread(change, held):
        row.ready_at = 0  # as in `defer`
        fail(change, row, failure_kind, error, wait=wait, facts=facts)


class Carried(NamedTuple):
    """How the peer answered one request."""

    queue: Queue  # as it is declared now
    arrived: int
    full: bool  # some found the remote queue full
    failed: bool  # some failed in another way


def transfer(
    change: Change,
    route: Queue,
    rows: Sequence[Row],
    receipts: Mapping[tuple[str, int], Receipt],
    silence: ErrorInfo,
    full_counts: bool,
) -> Carried:
    """Only a receipt deletes a row; one without fails with `silence`.

    Rows that found the remote queue full go back uncounted: the peer has said that it has no copy.
    With `full_counts`, the first of them fails instead, unless another row arrived.
    """
    facts = {"peer": route.remote_manager, "peer_queue": route.remote_queue}
    arrived: list[Row] = []
    others: list[Row] = []
    change.lock(places_of(change, rows))
    for row in still_held(change, rows[0].holder, sorted(rows, key=lambda row: row.seq)):
        receipt = receipts.get((row.stream, row.number))
        (arrived if receipt and receipt.outcome == "accepted" else others).append(row)
    full, failed = {}, False
    for row in reread(change, others):
        receipt = receipts.get((row.stream, row.number))
        error = ErrorInfo(receipt.error_type, receipt.error) if receipt else silence
        if receipt and receipt.outcome == "rejected":
            fail(change, row, "rejected", error, facts=facts)
        elif receipt and receipt.error_type == QueueFullError.__name__:
            full[row.seq] = row, error
        else:
            fail(change, row, "failed", error, facts=facts)
            failed = True
    for place, (row, error) in enumerate(full[sent.seq] for sent in rows if sent.seq in full):
        if place == 0 and full_counts and not arrived:
            fail(change, row, "failed", error, facts=facts)
        else:
            row.deliveries, row.due = row.deliveries - 1, 0
            change.put_back(row)
    finish(change, arrived, TRANSFERRED, facts)
    return Carried(change.find_queue(route.name) or route, len(arrived), bool(full), failed)


def claim_lost() -> TransactionRolledBackError:
    return TransactionRolledBackError(
        "this transaction no longer owns its work (its lease ended, its queue was deleted, or it began "
        "before a fork), so nothing was committed: receive again",
        error_code="claim_lost",
    )
