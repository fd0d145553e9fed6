"""When, and with how many messages, a sender next tries a remote queue."""

from __future__ import annotations

import attrs

from wsr_mq._ledger.settle import Carried
from wsr_mq._model.clock import SECOND, Clock

_BATCH = 500  # messages
_PATIENCE = 2 * SECOND  # a full queue that took a message this lately is busy, and has not failed
_MIN_PAUSE = SECOND // 1000
_MAX_PAUSE = 3600 * SECOND


@attrs.define
class Pacing:
    """How a remote queue has been answering. The transfer queues that lead to it share this.

    Instants are by the monotonic clock.
    """

    limit: int = _BATCH  # of the next request
    retry_at: int | None = None  # None while requests get through
    _failures: int = 0  # in a row
    _window: int = _BATCH  # how many messages the queue may have room for
    _pause: int = _MIN_PAUSE  # after the next request that finds no room at all
    _excused_until: int | None = None

    def full_counts(self, now: int) -> bool:
        """Whether finding no room at all is a failure: once for each back-off, while nothing arrives."""
        return self._excused_until is None or self._excused_until <= now

    def note(self, carried: Carried, full_counted: bool, clock: Clock) -> None:
        now, backoff = clock._monotonic(), carried.queue.backoff
        if carried.arrived:
            self._excused_until = now + max(_PATIENCE, backoff._wait(1, 0.5))
            self._pause = max(min(self._pause, _PATIENCE) // 4, _MIN_PAUSE)
        if carried.full:
            self._window = 2 * carried.arrived or 1
        else:
            self._window = min(max(self._window, 2 * carried.arrived), _BATCH)
        self.limit = 1 if carried.failed else min(self._window, _BATCH)
        if carried.failed:
            self._failures += 1
            self.retry_at = now + backoff._wait(self._failures, clock._random())
        elif carried.full and not carried.arrived:
            if full_counted:
                self._failures += 1
                self._excused_until = now + backoff._wait(self._failures, clock._random())
            self.retry_at = min(now + self._pause, self._excused_until or now)
            self._pause = min(2 * self._pause, _MAX_PAUSE)
        else:
            self._failures, self.retry_at = 0, None
