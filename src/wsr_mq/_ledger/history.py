"""How long events are kept. The setting is stored, so that every process prunes alike."""

from __future__ import annotations

from wsr_mq._ledger.ledger import Ledger
from wsr_mq._model.clock import SECOND
from wsr_mq._store.sql import PAGE, Tx

_KEY = "\x02history"
_DEFAULT = 7 * 86400 * SECOND


def keep_for(ledger: Ledger, duration: int) -> None:
    if ledger.store.read(_duration) != duration:
        ledger.store.write(lambda tx: tx.put_value(_KEY, str(duration)))


def _duration(tx: Tx) -> int:
    stored = tx.value(_KEY, 0)
    if stored is None:
        return _DEFAULT
    return int(stored) if stored.isdecimal() else 2**62  # a damaged setting must not cost the history


def prune(ledger: Ledger, received: int) -> bool:
    """Forgets a page of old messages and keys, or enough to keep up. Returns whether more may be left."""
    now = ledger.clock._time()
    for _ in range(1 + received // PAGE):
        ends, keys = ledger.store.read(lambda tx: tx.stale(now - _duration(tx), now, PAGE))
        if ends or keys:
            ledger.store.write(lambda tx: tx.prune(ends, keys, now), sync=False)  # noqa: B023
        if PAGE not in (len(ends), len(keys)):
            return False
    return True
