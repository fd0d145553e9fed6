"""Settlements that were decided where no write could be made: on an event loop, or in the collector.

They are the acknowledgements of async receives, the claims of cancelled ones, and the rollbacks of dropped
sessions. The next call on the manager writes them first, so the application never sees the store without
them. If no call comes, a thread does, and it goes on trying for as long as the store fails.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from typing import TypeVar

import attrs

from wsr_mq._delivery.transaction import Transaction
from wsr_mq._ledger.change import Change
from wsr_mq._ledger.ledger import Ledger
from wsr_mq._ledger.settle import Release, settle
from wsr_mq._model.errors import JMSException
from wsr_mq._model.log import log
from wsr_mq._model.message import error_info
from wsr_mq._store.sql import PAGE
from wsr_mq._threads import Background

T = TypeVar("T")

RETRY = 1.0  # seconds between tries on a store that fails
_HEAD_START = 0.005  # seconds for the application's next receive to carry them, which saves a commit
_LINGER = 1.0  # seconds


@attrs.frozen(eq=False)
class _Debt:
    release: Release
    transaction: Transaction  # keeps the holder alive
    ends_it: bool
    since: float = attrs.Factory(time.monotonic)


class OwedSettlements:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self.debts: dict[_Debt, None] = {}  # oldest first
        self._writing = threading.RLock()
        self._paid_at = 0.0
        self.has_thread = True  # not in a simulation, which must repeat itself
        self._thread = Background("settlements", self._step)

    def add(self, release: Release, transaction: Transaction, *, ends_it: bool) -> None:
        self.debts[_Debt(release, transaction, ends_it)] = None
        if self.has_thread:
            self._thread.try_start()

    def write_now(self) -> None:
        """If the store fails, the caller's own work will say so, and the thread tries again."""
        # The wait is bounded, as the caller may be an enlisted function that holds the other writer up.
        if not self.debts or not self._writing.acquire(timeout=RETRY):
            return
        try:
            while self.debts:
                self.write_with(_nothing)
        except JMSException:
            self._thread.wake()
        finally:
            self._writing.release()

    def write_with(self, work: Callable[[Change], T]) -> T:
        """Writes a page of them, and `work` in the same commit."""
        with self._writing:
            debts = list(self.debts)[:PAGE]
            releases = [debt.release for debt in debts if not debt.transaction.acknowledgement]

            def write(change: Change) -> T:
                settle(change, releases)
                return work(change)

            result = self._ledger.write(write)
            self._paid_at = time.monotonic()
            for debt in debts:
                if debt.transaction.acknowledgement:  # the application's transaction has the first say
                    debt.transaction.roll_back(debt.release, quietly=True)
                elif debt.ends_it:
                    debt.transaction.release()
                self.debts.pop(debt, None)
            return result

    def _step(self) -> float | None:
        if self._ledger.closed:
            return None
        now, oldest = time.monotonic(), list(self.debts)[:1]
        if not oldest:
            return _LINGER if now < self._paid_at + _LINGER else None
        if now < oldest[0].since + _HEAD_START:
            time.sleep(_HEAD_START)  # whatever is added meanwhile
            return 0
        try:
            with self._writing:
                if oldest[0] in self.debts:
                    self.write_with(_nothing)
        except Exception as error:
            if not self._ledger.closed:
                log("error", "store.failed", {"manager": self._ledger.name, "queue": None}, error_info(error))
                time.sleep(RETRY)
        return 0

    def close(self) -> None:
        """After the store has closed."""
        self.debts.clear()
        self._thread.wake()


def _nothing(change: Change) -> None:
    pass
