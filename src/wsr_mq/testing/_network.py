"""The links between simulated managers."""

from __future__ import annotations

import contextlib
import random
from collections.abc import Callable, Mapping, Sequence

from wsr_mq._model.clock import SECOND, Clock
from wsr_mq._model.errors import StoreError
from wsr_mq._model.transfer import Parcel, Receipt
from wsr_mq.testing._node import Crash, Node


class Network:
    """The peer of every manager: a parcel names its own two ends."""

    def __init__(
        self,
        nodes: Mapping[str, Node],
        clock: Clock,
        chance: random.Random,
        next_fault: Callable[[str], str | None],
    ) -> None:
        self._nodes = nodes
        self._clock = clock
        self._chance = chance
        self._next_fault = next_fault
        self._parted: dict[frozenset[str], int] = {}  # until when
        self._late: list[Sequence[Parcel]] = []

    def accept(self, batch: Sequence[Parcel]) -> Sequence[Receipt]:
        sender, receiver = batch[0].sender, batch[0].manager
        if self._nodes[receiver].away:
            raise ConnectionError("the peer is down (simulated)")
        if self._late and self._chance.random() < 0.3:
            self.deliver_one_late()
        ends, now = frozenset((sender, receiver)), self._clock._monotonic()
        fault = self._next_fault(f"{sender} -> {receiver}") if self._parted.get(ends, 0) <= now else "parted"
        if fault == "partition":
            self._parted[ends] = now + self._chance.randint(2, 120) * SECOND
        if fault in ("delay", "duplicate"):
            self._late.append(batch)
        if fault in ("parted", "partition", "drop", "delay"):
            raise ConnectionError(f"the request did not arrive (simulated {fault})")
        receipts = self._deliver(batch)
        if fault == "lose_ack":
            raise ConnectionError("the answer was lost (simulated)")
        return receipts

    def _deliver(self, batch: Sequence[Parcel]) -> Sequence[Receipt]:
        try:
            return self._nodes[batch[0].manager].manager.accept(batch)
        except Crash:
            raise ConnectionError("the peer crashed (simulated)") from None

    def deliver_one_late(self) -> bool:
        """Lets a delayed request or a duplicate arrive, if there is one. Nobody hears the answer."""
        due = [place for place, batch in enumerate(self._late) if not self._nodes[batch[0].manager].away]
        if not due:
            return False
        with contextlib.suppress(ConnectionError, StoreError):
            self._deliver(self._late.pop(self._chance.choice(due)))
        return True
