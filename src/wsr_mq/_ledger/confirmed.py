"""A change that a person has confirmed. It happens once, however many threads and processes are asked for it.

Each has a ticket, under which the store keeps its `Report`. A purge or a redrive writes that report in the
same commit as each of its steps, so the report is never ahead of the messages or behind them. A step is made
only if the report is still the one that it was planned from. So nobody owns the change: whoever is asked for
it carries it on from where it is, beside the others or after a failure, and all end with the same report.
"""

from __future__ import annotations

import bisect
import contextlib
import json
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from operator import itemgetter

import attrs

from wsr_mq._ledger import admin
from wsr_mq._ledger.change import Change
from wsr_mq._ledger.failure import in_send_order, reread
from wsr_mq._ledger.ledger import Ledger
from wsr_mq._ledger.views import cause_of
from wsr_mq._model.clock import SECOND
from wsr_mq._model.errors import IllegalStateError, StoreError
from wsr_mq._model.queue import Rate
from wsr_mq._store.contract import LOCK_WAIT
from wsr_mq._store.rows import Row
from wsr_mq._store.sql import PAGE

_KEPT = 7 * 86400 * SECOND
_CLAIMED = 2 * LOCK_WAIT  # seconds after which a single change that has not ended counts as given up
_HANDLED = "a consumer is handling it"


@attrs.define
class Report:
    what: str
    queue: str
    confirmed: int  # how many messages it is for
    done: int = 0
    left: dict[str, int] = attrs.Factory(dict)  # how many had to stay, by the reason
    ended: bool = False
    last_seq: int = 0  # of the messages that it has dealt with
    began: int = 0  # when a redrive's pace counts from
    full: list[str] = attrs.Factory(list)  # the queues that have turned a message away

    @property
    def remaining(self) -> int:
        """At the end, these are the messages that something else had taken first."""
        return self.confirmed - self.done - sum(self.left.values())

    def leave(self, reason: str, count: int) -> None:
        if count:
            self.left[reason] = self.left.get(reason, 0) + count


@attrs.frozen
class Plan:
    ticket: str
    what: str  # "purge", or else a kind of redrive
    queue: str
    confirmed: int
    messages: Sequence[tuple[int, str]]  # (seq, id), sorted
    rate: Rate | None = None
    priority: int | None = None
    new_body: admin.EncodedBody | None = None


def _key(ticket: str) -> str:
    return f"\x02change {ticket}"


def _stored(change: Change, ticket: str) -> Report | None:
    text = change.tx.value(_key(ticket), change.now)
    return Report(**json.loads(text)) if text else None


def _store(change: Change, ticket: str, report: Report, kept: int = _KEPT) -> None:
    change.tx.put_value(_key(ticket), json.dumps(attrs.asdict(report)), change.now + kept)


def report_of(ledger: Ledger, ticket: str) -> Report | None:
    return ledger.read(partial(_stored, ticket=ticket))


def carry_on(ledger: Ledger, plan: Plan) -> Iterator[tuple[Report, bool]]:
    """Yields the report as it goes, each time with whether this caller wrote it."""
    report = report_of(ledger, plan.ticket) or Report(plan.what, plan.queue, plan.confirmed)
    yield report, False
    while not report.ended:
        start = bisect.bisect_right(plan.messages, report.last_seq, key=itemgetter(0))
        page = dict(plan.messages[start : start + PAGE])
        found = [
            row for row in _peek(ledger, list(page)) if (row.queue, row.id) == (plan.queue, page[row.seq])
        ]
        last_seq = max(page, default=report.last_seq)
        if len(found) > report.remaining:
            found = in_send_order(found)[: report.remaining]
            last_seq = found[-1].seq if found else report.last_seq
        free = list(admin.free(ledger, found))
        step = _Step(
            after=report.last_seq,
            last_seq=last_seq,
            is_last=not page or last_seq == plan.messages[-1][0],
            rows=free,
            held={row.seq for row in found} - {row.seq for row in free},
        )
        report, is_own, rest = ledger.write(partial(_make_step, plan=plan, step=step))
        yield report, is_own
        admin.await_claim(ledger, rest)


def _peek(ledger: Ledger, seqs: list[int]) -> list[Row]:
    return ledger.store.read(lambda tx: tx.peek(seqs))


@attrs.frozen
class _Step:
    after: int  # the `last_seq` of the report that it was planned from
    last_seq: int
    is_last: bool
    rows: list[Row]
    held: set[int]  # seqs


def _make_step(change: Change, plan: Plan, step: _Step) -> tuple[Report, bool, list[Row]]:
    """Also returns the rows that it has left over. The next step is planned from the first of them."""
    change.lock([], [_key(plan.ticket)])
    report = _stored(change, plan.ticket) or Report(plan.what, plan.queue, plan.confirmed, began=change.now)
    if report.ended or report.last_seq != step.after:
        return report, False, []
    if plan.what == "purge":
        count, rest = admin.purge_step(change, plan.queue, step.rows)
        report.done += count
    else:
        rest = _redrive(change, plan, step.rows, report)
    report.last_seq = rest[0].seq - 1 if rest else step.last_seq
    report.leave(_HANDLED, sum(seq <= report.last_seq for seq in step.held))
    report.ended = (step.is_last and not rest) or report.remaining <= 0
    _store(change, plan.ticket, report)
    return report, True, rest


def _redrive(change: Change, plan: Plan, rows: list[Row], report: Report) -> list[Row]:
    if plan.rate:  # after an interruption it must not make up for the lost time
        report.began = max(report.began, change.now - round(report.done * plan.rate._interval))
    how = admin.Return(plan.new_body, plan.priority, plan.rate, report.began)
    moved, full, rest = admin.redrive_step(change, rows, len(rows), how, report.done, set(report.full))
    report.done += moved
    report.full = sorted(full)
    tried = [row for row in rows if not rest or row.seq < rest[0].seq]
    if moved < len(tried):
        change.flush()
        for row in reread(change, tried):
            source = cause_of(row.cause).source
            report.leave(f"its queue {source} {'is full' if source in full else 'has been deleted'}", 1)
    return rest


def do_once(ledger: Ledger, ticket: str, report: Report, action: Callable[[], object]) -> None:
    """For a change that makes its own commit, which cannot carry the report.

    So the ticket is claimed first, and another caller waits to learn whether the action succeeded.
    """
    deadline = time.monotonic() + _CLAIMED + 1
    while True:
        earlier = ledger.write(partial(_claim, ticket=ticket, report=report))
        if earlier is None:
            break
        if earlier.ended:
            return
        if time.monotonic() > deadline:
            raise IllegalStateError("this change is still being made: look at its result in a moment")
        time.sleep(0.1)
    try:
        action()
    except Exception:
        with contextlib.suppress(StoreError):  # then the claim runs out
            ledger.write(lambda change: change.tx.drop_keys([_key(ticket)]))
        raise
    with contextlib.suppress(StoreError):  # the change stands, and must not be reported as failed
        ledger.write(partial(_store, ticket=ticket, report=attrs.evolve(report, done=1, ended=True)))


def _claim(change: Change, ticket: str, report: Report) -> Report | None:
    change.lock([], [_key(ticket)])
    earlier = _stored(change, ticket)
    if earlier is None:
        _store(change, ticket, report, kept=_CLAIMED * SECOND)
    return earlier
