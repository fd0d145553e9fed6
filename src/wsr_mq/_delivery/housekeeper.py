"""The job that needs no user code: delays, expiry, lost consumers, parked messages and old history.

It reads first, and takes the write lock only when there is something to change. It is also the slow
poll behind every wake-up.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial

from wsr_mq._ledger import sweep
from wsr_mq._ledger.change import Change
from wsr_mq._ledger.ledger import Ledger
from wsr_mq._model.clock import SECOND
from wsr_mq._model.queue import Queue
from wsr_mq._store.contract import GaveWay
from wsr_mq._store.sql import PAGE

POLL = 0.2  # seconds


class Housekeeper:
    def __init__(self, ledger: Ledger, history: int) -> None:
        self._ledger = ledger
        self._history = history
        self.transfer_queues: list[Queue] = []  # as of the last step
        self.wake = 0  # the next instant at which a message comes due or expires, or 0
        self._due = 0
        self._polled = 0.0

    def step(self) -> bool:
        """Returns whether it did something, and so should be called again at once."""
        ledger, busy = self._ledger, False
        self._polled = time.monotonic()
        probes = ledger.store.read(lambda tx: tx.probe())
        self.transfer_queues = [probe.queue for probe in probes if probe.queue.kind == "transfer"]
        self.wake = min((probe.wake for probe in probes if probe.wake), default=0)
        now = ledger.clock._time()
        for queue, wake, ready, held, parked in probes:
            if held:
                busy |= self._recover(queue.name)
            if parked and ledger.read(partial(sweep.can_unpark, queue=queue)):
                busy |= self._write(partial(sweep.unpark, queue=queue.name))
            if 0 < wake <= now:
                busy |= self._write(partial(sweep.sweep, queue=queue.name))
            if ready and not queue.receive_paused:
                ledger.bell.ring(queue.name)
        busy |= self._prune(now)
        self._due = 0 if busy else ledger.clock._monotonic() + int(POLL * SECOND)
        return busy

    def next_wake(self) -> int | None:
        return max(0, self.wake - self._ledger.clock._time()) if self.wake else None

    def step_if_due(self) -> None:
        """Lets an application that only receives keep its store tidy."""
        if self._ledger.clock._monotonic() >= self._due:
            self.step()

    def poll(self) -> None:
        """For waiters, of whom there may be many. It goes by real time, as other processes do."""
        if time.monotonic() - self._polled >= POLL or not self._due:
            self.step()

    def _recover(self, queue: str) -> bool:
        ledger = self._ledger
        claims = ledger.store.read(lambda tx: tx.holders(queue))
        lost = ledger.lost({holder for holder, _ in claims})
        seqs = [seq for holder, seq in claims if holder in lost][:PAGE]
        rows = (
            [row for row in ledger.store.read(lambda tx: tx.peek(seqs)) if row.holder in lost] if seqs else []
        )
        return bool(rows) and self._write(lambda change: sweep.recover(change, rows))

    def _write(self, work: Callable[[Change], object]) -> bool:
        """A queue that another transaction has locked is left for later, so that it delays no other."""

        def politely(change: Change) -> None:
            change.tx.give_way()
            work(change)

        try:
            self._ledger.write(politely)
        except GaveWay:
            return False
        return True

    def _prune(self, now: int) -> bool:
        ends, keys = self._ledger.store.read(lambda tx: tx.stale(now - self._history, now, PAGE))
        if ends or keys:
            self._ledger.store.write(lambda tx: tx.prune(ends, keys, now), sync=False)
        return PAGE in (len(ends), len(keys))
