"""The sending side: one job for each transfer queue whose manager is connected.

A message is claimed before it leaves and deleted only on its receipt, so a crash at any point can
only repeat a request, and the peer recognises the repeat.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import attrs

from wsr_mq._delivery.jobs import Pace
from wsr_mq._delivery.receiver import Receiver
from wsr_mq._delivery.transaction import Transaction
from wsr_mq._ledger import settle
from wsr_mq._ledger.bell import Waiter
from wsr_mq._ledger.claim import Claimed, Outcome, Request, Taken
from wsr_mq._ledger.standby import stand_by
from wsr_mq._ledger.views import header_of
from wsr_mq._model.errors import is_interrupt
from wsr_mq._model.message import ErrorInfo, error_info
from wsr_mq._model.queue import Queue
from wsr_mq._model.transfer import Parcel, Peer, Receipt
from wsr_mq._store.rows import Row
from wsr_mq._transfer.destination import Destination

_GATHER = 0.02  # seconds
_NO_RECEIPT = ErrorInfo("NoReceipt", "the peer answered without a receipt for this message")


@attrs.define(eq=False)
class Link:
    """One call to connect(). Connecting again makes a new link, which has no back-off yet."""

    peer: Peer
    close: Callable[[], None] = lambda: None  # frees what connect() made; a given peer is its giver's
    destinations: dict[tuple[str, str], Destination] = attrs.Factory(dict)  # by (owner, remote queue)


class Agent:
    def __init__(self, receiver: Receiver, queue: Queue, links: Mapping[str, Link]) -> None:
        self.queue = queue.name
        self._receiver = receiver
        self._ledger = receiver.ledger
        self._route = queue
        self._links = links
        self._had_room = False  # whether the last step's request could have carried much more

    def _destination(self) -> Destination:
        link = self._links[self._route.remote_manager]
        key = self._ledger.identity.owner, self._route.remote_queue
        return link.destinations.get(key) or link.destinations.setdefault(key, Destination())

    def next_wake(self) -> int | None:
        retry_at = self._destination().retry_at
        if retry_at is not None and any(
            probe.ready and probe.queue.delivers
            for probe in self._ledger.store.read(lambda tx: tx.probe([self.queue]))
        ):
            return max(retry_at - self._ledger.clock._monotonic(), 1)  # it may have passed since the step
        return self._receiver.until_wake(self.queue) or None

    def step(self, pace: Pace) -> bool:
        gathers, self._had_room = self._had_room, False
        if gathers:  # a sender who is still at work: one request for many of its messages costs far less
            if not self._receiver.has_more(Request(self.queue, destination=self._route.destination)):
                return False
            pace.rest(_GATHER)
        destination = self._destination()
        if destination.retry_at is None:
            return self._attempt(destination, self._receiver.claim_for_job)
        with destination.probing:  # one request at a time finds out whether the trouble is over
            retry_at = destination.retry_at
            due = retry_at is None or retry_at <= self._ledger.clock._monotonic()
            return due and self._attempt(destination, self._receiver.claim_for_job)

    def idle(self, pace: Pace, rung: Waiter, seconds: float) -> None:
        destination = self._destination()

        def willing() -> bool:
            return not pace.stopping() and destination.retry_at is None and destination is self._destination()

        self._attempt(destination, lambda request: stand_by(self._ledger, request, willing, rung, seconds))

    def _attempt(self, destination: Destination, claim: Callable[[Request], Outcome]) -> bool:
        clock = self._ledger.clock
        with Transaction(self._ledger) as transaction:
            request = Request(
                self.queue, destination.limit, transaction.holder(), destination=self._route.destination
            )
            if not isinstance(outcome := claim(request), Claimed):
                return False
            full_counts = destination.full_counts(clock._monotonic())
            carried = self._carry(outcome.taken, full_counts)
        self._had_room = len(outcome.taken) == carried.arrived < request.limit and not any(
            row.parts for row, _ in outcome.taken
        )
        destination.note(carried, full_counts, clock)
        return True

    def _parcel(self, row: Row, body: bytes) -> Parcel:
        return Parcel(
            self._ledger.name,
            self._route.remote_manager,
            self._route.remote_queue,
            row.stream,
            row.number,
            row.id,
            row.trace_id or row.id,
            row.sent_at,
            row.expires,
            header_of(row),
            row.format,
            body,
        )

    def _carry(self, taken: Sequence[Taken], full_counts: bool) -> settle.Carried:
        peer = self._links[self._route.remote_manager].peer
        receipts: dict[tuple[str, int], Receipt] = {}
        silence = _NO_RECEIPT
        batch = [self._parcel(row, message.body) for row, message in taken]
        try:
            receipts = {(receipt.stream, receipt.number): receipt for receipt in peer.accept(batch)}
        except BaseException as error:
            if is_interrupt(error):
                raise
            silence = attrs.evolve(error_info(error), traceback="")
        rows = [row for row, _ in taken]
        return self._ledger.write(
            lambda change: settle.transfer(change, self._route, rows, receipts, silence, full_counts)
        )
