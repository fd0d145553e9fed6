"""The sending side: a consumer for each transfer queue whose manager is connected.

A message is claimed before it leaves and deleted only on its receipt, so a crash at any point can
only repeat a request, and the peer recognises the repeat.

An `Agent` is to a transfer queue what a listener is to a local one, and its job is a `Transfer`. Unlike a
delivery, that job writes its own settlement, on its worker. It leaves one for a cycle only if it is
abandoned.
"""

from __future__ import annotations

import threading
import time
import weakref
from collections.abc import Callable, Sequence
from functools import partial

import attrs

from wsr_mq._delivery.cycle import Claim, Consumer, Job
from wsr_mq._delivery.runtime import Runtime
from wsr_mq._ledger.claim import Claimed, ClaimRequest, read_body
from wsr_mq._ledger.settle import Carried, How, Release, settle, settle_transfer, unreadable
from wsr_mq._ledger.views import check_whole, header_of
from wsr_mq._model.errors import MessageFormatError, is_interrupt
from wsr_mq._model.message import ErrorInfo, error_info
from wsr_mq._model.queue import Queue
from wsr_mq._model.transfer import Parcel, Peer, Receipt
from wsr_mq._store.rows import Row
from wsr_mq._transfer.pacing import Pacing

_GATHER = 0.02  # seconds
_REQUESTS = 8  # to one peer at once, as each has a thread
_NO_RECEIPT = ErrorInfo("NoReceipt", "the peer answered without a receipt for this message")


class Link:
    """One call to connect(). Connecting again makes a new link, which has no back-off yet."""

    def __init__(self, peer: Peer, close: Callable[[], None] = lambda: None) -> None:
        self.peer = peer
        self.close = close  # frees what connect() made; a given peer is its giver's
        self.reset()

    def reset(self) -> None:
        self.pacings: weakref.WeakValueDictionary[str, Pacing] = weakref.WeakValueDictionary()
        self.claimers: set[Agent] = set()  # each that is busy, and some that have finished since

    def busy_agents(self) -> list[Agent]:
        return [agent for agent in list(self.claimers) if agent.free_slots() <= 0]


class Agents:
    """A manager's links, and an agent for each transfer queue that has one."""

    def __init__(self) -> None:
        self.links: dict[str, Link] = {}  # by the peer's name
        self._agents: dict[tuple[str, str | None], Agent] = {}  # by queue and destination
        self._owner = ""

    def find(self, runtime: Runtime) -> list[Agent]:
        """As of the housekeeper's last look. Nothing is kept of a queue that has gone."""
        if self._owner != runtime.ledger.identity.owner:  # a fork leaves the parent's requests behind
            self._owner, self._agents = runtime.ledger.identity.owner, {}
            for link in list(self.links.values()):
                link.reset()
        agents = {}
        for route in runtime.receiver.housekeeper.transfer_queues:
            if route.remote_manager in self.links:
                key = route.name, route.destination
                agents[key] = self._agents.get(key) or Agent(runtime, route)
                agents[key].use(self.links[route.remote_manager])
        self._agents = agents
        return list(agents.values())


class Agent(Consumer):
    shares_limits = True
    link: Link
    pacing: Pacing

    def __init__(self, runtime: Runtime, route: Queue) -> None:
        super().__init__(runtime.workers)
        self.ledger = runtime.ledger
        self.route = route
        self.queue = route.name

    def use(self, link: Link) -> None:
        self.pacing = link.pacings.setdefault(self.route.remote_queue, Pacing())
        self.link = link

    def _waits_for_another(self) -> bool:
        busy = self.link.busy_agents()
        if len(busy) >= _REQUESTS:
            return True
        # One request at a time finds out whether the trouble is over.
        in_trouble = self.pacing.retry_at is not None
        return in_trouble and any(agent.pacing is self.pacing for agent in busy)

    def is_held_up(self) -> bool:
        retry_at = self.pacing.retry_at
        backs_off = retry_at is not None and self.ledger.clock._monotonic() < retry_at
        return backs_off or self._waits_for_another()

    def held_up_for(self) -> int | None:
        retry_at = self.pacing.retry_at
        if retry_at is None or self._waits_for_another():
            return None
        return retry_at - self.ledger.clock._monotonic()

    def occupy(self, claim: Claim) -> None:
        self.link.claimers = {self, *self.link.busy_agents()}
        super().occupy(claim)

    def request(self, slots: int) -> ClaimRequest:
        holder = self.ledger.identity.token()
        return ClaimRequest(self.queue, self.pacing.limit, holder, destination=self.route.destination)

    def make_jobs(self, request: ClaimRequest, claimed: Claimed) -> Sequence[Job]:
        return [Transfer(self, claimed.rows, had_room=len(claimed.rows) < request.limit)]

    def gather(self) -> None:
        """More messages straight after a request mean a sender who is still at work.

        One request for many of its messages costs far less than one for each, so a started manager waits.
        """
        if any(probe.ready for probe in self.ledger.look([self.queue])):
            self.rests_until = time.monotonic() + _GATHER


class Transfer(Job):
    """One request to the peer. It settles its rows itself, by the answer."""

    def __init__(self, agent: Agent, rows: Sequence[Row], had_room: bool) -> None:
        super().__init__(agent)
        self._agent = agent
        self._ledger = agent.ledger
        self._rows = rows
        self._had_room = had_room and not any(row.parts for row in rows)
        self._holder = rows[0].holder
        self._ending = threading.Lock()  # taken by whoever ends it
        self._identity = agent.ledger.identity
        self._identity.hold(self._holder, self)

    def run(self) -> bool:
        try:
            self._transfer()
        except BaseException:
            if self._ending.acquire(blocking=False):
                raise
            return False
        return self._ending.acquire(blocking=False)

    def abandon(self, how: How, error: BaseException, *, with_stack: bool = True) -> None:
        if self._ending.acquire(blocking=False):
            self.settlement = Release(self._rows, how, error_info(error))
            self.settles_alone = False
            self.hand_in(self)

    def _transfer(self) -> None:
        agent, clock = self._agent, self._ledger.clock
        pacing = agent.pacing
        full_counts = pacing.full_counts(clock._monotonic())
        carried = self._carry(agent.link.peer, full_counts)
        if carried:
            pacing.note(carried, full_counts, clock)
            if self._had_room and carried.arrived == len(self._rows):
                agent.gather()

    def _carry(self, peer: Peer, full_counts: bool) -> Carried | None:
        """Returns None if every row was damaged."""
        damaged: list[Release] = []
        receipts: dict[tuple[str, int], Receipt] = {}
        silence = _NO_RECEIPT
        try:
            batch = self._read(damaged)
            if batch:
                receipts = {(receipt.stream, receipt.number): receipt for receipt in peer.accept(batch)}
        except BaseException as error:
            if is_interrupt(error):
                raise
            silence = attrs.evolve(error_info(error), traceback="")
        if damaged:
            self._ledger.write(partial(settle, settlements=damaged))
        if len(damaged) == len(self._rows):
            return None
        work = partial(
            settle_transfer,
            route=self._agent.route,
            rows=self._rows,
            receipts=receipts,
            silence=silence,
            full_counts=full_counts,
        )
        return self._ledger.write(work)

    def _read(self, damaged: list[Release]) -> list[Parcel]:
        batch = []
        for row in self._rows:
            body = read_body(self._ledger, row)
            try:
                check_whole(row, body)
            except MessageFormatError as error:
                damaged.append(unreadable(row, error))
            else:
                batch.append(self._parcel(row, body))
        return batch

    def _parcel(self, row: Row, body: bytes) -> Parcel:
        route = self._agent.route
        return Parcel(
            self._ledger.name,
            route.remote_manager,
            route.remote_queue,
            row.stream,
            row.number,
            row.id,
            row.trace_id or row.id,
            row.sent_at,
            row.expires,
            header_of(row),
            row.format,
            body,
            row.ttl or route.ttl or 0,
        )

    def close(self) -> None:
        self._identity.give_up(self._holder, self)
