"""A settlement that was written into the application's transaction, and what became of it.

A missing row proves no commit: another process may have recovered the message and consumed it. So the
settlement leaves a marker, which exists exactly if it committed.
"""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable
from enum import Enum, auto
from typing import TYPE_CHECKING

from wsr_mq._ledger.change import Change
from wsr_mq._model.clock import SECOND
from wsr_mq._model.errors import JMSException
from wsr_mq._store.external import ExternalConnection
from wsr_mq._threads import Background

if TYPE_CHECKING:
    from wsr_mq._ledger.ledger import Ledger

_KEPT = 30 * 86400 * SECOND  # for a marker that its process never deletes
_POLL = 0.2  # seconds
_BATCH = 100  # markers that one write deletes


class Verdict(Enum):
    COMMITTED = auto()
    ROLLED_BACK = auto()
    OPEN = auto()


class Acknowledgement:
    def __init__(self, ledger: Ledger, connection: ExternalConnection) -> None:
        self._ledger = ledger
        self._connection: ExternalConnection | None = connection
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
        connection, self._connection = self._connection, None
        deadline = time.monotonic() + patience
        while not self._marked():
            if self._ledger.store.has_ended(self._key, connection):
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


class Unfinished:
    """Deliveries that are over, but whose messages stay in flight until the application's transaction ends.

    A thread looks after them, as the manager may be stopped, or never have started.
    """

    def __init__(self) -> None:
        self._tries: list[Callable[[], bool]] = []
        self._lock = threading.RLock()
        self._closed = False
        self._thread = Background("unfinished", self._watch)

    def __bool__(self) -> bool:
        return bool(self._tries)

    def add(self, settle: Callable[[], bool]) -> None:
        """`settle` is called until it returns True."""
        self._tries.append(settle)
        self._thread.try_start()  # the housekeeper tries too

    def try_all(self) -> bool:
        """Returns whether any was settled."""
        if not self._tries:
            return False
        with self._lock:
            settled = [settle for settle in self._tries[:] if settle()]
            for settle in settled:
                self._tries.remove(settle)
        return bool(settled)

    def _watch(self) -> float | None:
        if self._closed:
            return None
        self.try_all()
        return _POLL if self._tries else None

    def close(self) -> None:
        self._closed = True
        self._thread.wake()
