"""A claim that an idle job leaves behind, for the commit that brings its next message to make.

That saves the claim a commit and a sync of its own. It is as if the job had been the next to write.
"""

from __future__ import annotations

from collections.abc import Callable

import attrs

from wsr_mq._ledger.bell import Waiter
from wsr_mq._ledger.change import Change
from wsr_mq._ledger.claim import Claimed, Miss, Outcome, Request, claim_in_passing
from wsr_mq._ledger.ledger import Ledger

_PATIENCE = 0.05  # seconds that a job waits to be told of the commit, before it asks the store


@attrs.define(eq=False)
class _Standby:
    request: Request
    willing: Callable[[], bool]
    rung: Waiter
    outcome: Outcome = Miss.EMPTY
    committed: Waiter = attrs.Factory(Waiter)

    def claim(self, change: Change) -> None:
        self.outcome = claim_in_passing(change, self.request)
        change.flush()
        change.waiters.append(self.committed)
        if isinstance(self.outcome, Claimed):
            self.rung.ring()  # before the commit, so that no interrupt can leave its job asleep with a claim

    def held(self, change: Change) -> Outcome:
        rows = [row for row, _ in self.outcome.taken] if isinstance(self.outcome, Claimed) else []
        return self.outcome if rows and change.tx.held_lanes(rows[0].holder, rows) else Miss.EMPTY


def stand_by(
    ledger: Ledger, request: Request, willing: Callable[[], bool], rung: Waiter, seconds: float
) -> Outcome:
    """Sleeps until it is rung, and returns what has been claimed for it meanwhile."""
    standby = _Standby(request, willing, rung)
    waiting = ledger.standbys.setdefault(request.queue, {})
    try:
        waiting[standby] = True
        rung.wait(seconds)
    finally:
        withdrawn = waiting.pop(standby, False)
    if withdrawn:
        return Miss.EMPTY
    if standby.committed.wait(_PATIENCE):
        return standby.outcome
    ledger.store.await_write()  # it is slow, has failed, or its thread was interrupted
    return ledger.read(standby.held)
