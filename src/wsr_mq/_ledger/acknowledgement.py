"""A settlement that was written into the application's transaction, and what became of it.

A missing row proves no commit: another process may have recovered the message and consumed it. So the
settlement leaves a marker, which exists exactly if it committed.
"""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable
from enum import Enum, auto

from wsr_mq._ledger.change import Change
from wsr_mq._ledger.ledger import Ledger
from wsr_mq._model.clock import SECOND
from wsr_mq._model.errors import JMSException
from wsr_mq._store.external import ExternalConnection

_KEPT = 30 * 86400 * SECOND  # for a marker that its process never deletes
_BATCH = 100  # markers that one write deletes


class Verdict(Enum):
    COMMITTED = auto()
    ROLLED_BACK = auto()
    OPEN = auto()


class Acknowledgement:
    def __init__(self, ledger: Ledger, guest: ExternalConnection) -> None:
        self._ledger = ledger
        self._guest: ExternalConnection | None = guest
        self._verdict = Verdict.OPEN
        self._key = f"\x02acknowledged {ledger.identity.token()}"

    def write(self, change: Change, settle: Callable[[Change], None]) -> None:
        self._change = change
        change.tx.hold_until_end(self._key)
        settle(change)
        change.tx.put_value(self._key, "1", change.now + _KEPT)

    def verdict(self, patience: float) -> Verdict:
        """Waits up to `patience` seconds for the caller's transaction to end."""
        if self._verdict is Verdict.OPEN:  # any other is final, even if the store fails afterwards
            self._verdict = self._find_out(patience)
        return self._verdict

    def _find_out(self, patience: float) -> Verdict:
        # Kept any longer, a connection that the application has dropped would never close.
        guest, self._guest, deadline = self._guest, None, time.monotonic() + patience
        while not self._marked():
            if self._ledger.store.has_ended(self._key, guest):
                return Verdict.COMMITTED if self._marked() else Verdict.ROLLED_BACK
            if time.monotonic() >= deadline:
                return Verdict.OPEN
            time.sleep(0.002)
        return Verdict.COMMITTED

    def _marked(self) -> bool:
        return self._ledger.store.read(lambda tx: tx.value(self._key, 0)) is not None

    def announce(self) -> None:
        """Once it is known to have committed."""
        ledger = self._ledger
        ledger.announce(self._change)
        ledger.spent_keys.append(self._key)
        if len(ledger.spent_keys) >= _BATCH:
            keys, ledger.spent_keys = ledger.spent_keys, []
            with contextlib.suppress(JMSException):  # they expire too
                ledger.store.write(lambda tx: tx.drop_keys(keys), sync=False)
