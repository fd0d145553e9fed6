"""What becomes of a message that was not handled. This is the only place that decides.

It knows a queue's definition and a count, and nothing of rows or stores. The invariant: a message is deleted
only if its queue's options ask for that.
"""

from __future__ import annotations

from enum import Enum, auto
from typing import Literal

from wsr_mq._model.queue import Queue

# "interrupted" is a delivery that the store failed to settle, which is no fault of the message.
FailureKind = Literal["failed", "interrupted", "expired", "rejected"]


class Fate(Enum):
    RETRY = auto()
    RETRY_SLOWLY = auto()  # past its limit, with nowhere to go
    PARK = auto()  # stays on its queue, is never delivered, and moves when the dead queue has room
    MOVE = auto()
    DELETE = auto()


def fate(queue: Queue, failure_kind: FailureKind, deliveries: int, dead_queue_has_room: bool) -> Fate:
    below_limit = queue.max_deliveries is None or deliveries < queue.max_deliveries
    if queue.kind == "dead" or failure_kind == "interrupted" or (failure_kind == "failed" and below_limit):
        return Fate.RETRY
    if failure_kind == "expired" and (queue.on_expiry == "discard" or discards_expired_anyway(queue)):
        return Fate.DELETE
    if dead_queue_has_room:
        return Fate.MOVE
    if queue.dead_fallback == "discard":
        return Fate.DELETE
    return Fate.RETRY_SLOWLY if failure_kind == "failed" else Fate.PARK


def discards_expired_anyway(queue: Queue) -> bool:
    """The original platform deletes these even when the dead queue has room."""
    return queue.dead_fallback == "discard" and queue.max_deliveries is None
