"""A cycle: one write that settles the jobs which have ended, and claims messages for new ones.

A consumer is a listener or a transfer agent. A job is what it does with a claim: one delivery, or one request
to a peer. This module knows neither, and it knows no threads. The dispatcher decides when a cycle runs and
what is in it; `run_until_idle` and the simulator run the same cycles on the caller's thread.
"""

from __future__ import annotations

import abc
import contextvars
from collections.abc import Callable, Sequence
from functools import partial

from wsr_mq._delivery.receiver import Receiver
from wsr_mq._ledger import flow
from wsr_mq._ledger.change import Change
from wsr_mq._ledger.claim import Claimed, ClaimRequest, claim_in_passing
from wsr_mq._ledger.ledger import Ledger
from wsr_mq._ledger.settle import Commit, How, Settlement, settle
from wsr_mq._ledger.waiters import Waiter
from wsr_mq._model.errors import InvalidDestinationError, StoreError
from wsr_mq._model.selector import Selector
from wsr_mq._threads import Pool


class Job(abc.ABC):
    """It is run, it ends with a `settlement`, a cycle writes that, and then it is closed."""

    settlement: Settlement | None = None  # None, once it has ended, if nothing is left to write
    error: BaseException | None = None  # what went wrong, for `run_until_idle` to raise
    # Whether its settlement needs a cycle of its own, which the dispatcher's thread must not run.
    settles_alone = True
    hand_in: Callable[[Job], None]  # set by whoever runs it; called if it ends elsewhere than in `run`

    def __init__(self, consumer: Consumer) -> None:
        self.consumer = consumer
        self.variables = contextvars.Context()  # its own context variables

    @abc.abstractmethod
    def run(self) -> bool:
        """On a thread that may block. Returns False if it has ended elsewhere, or is yet to."""

    @abc.abstractmethod
    def close(self) -> None:
        """Gives its holder up. The housekeeper returns whatever has not been settled."""

    @abc.abstractmethod
    def abandon(self, how: How, error: BaseException, *, with_stack: bool = True) -> None:
        """From another thread: ends it with a release, unless it has ended. What it does later is void."""

    @property
    def succeeded(self) -> bool:
        return self.error is None and isinstance(self.settlement, Commit)

    def prepare(self) -> None:  # noqa: B027
        """Just before the cycle's write."""

    def written(self) -> None:  # noqa: B027
        """Its settlement has committed."""

    def write_failed(self, error: Exception) -> None:
        """Replaces its settlement with the next thing to try, or with None."""
        self.settlement = None


class Consumer(abc.ABC):
    queue: str
    selector: Selector | None = None
    concurrency: int = 1  # its slots: how many jobs it runs at once
    shares_limits = False  # whether the end of one of its jobs may let another consumer go on
    shares_cycles = False  # whether it can claim with no look at the queue first, beside settlements

    def __init__(self, pool: Pool) -> None:
        self.pool = pool  # runs its jobs, and whatever of theirs may block
        self.joining_pool = pool  # ends a claim that has joined another thread's commit
        self.rests_until = 0.0  # by `time.monotonic`; till then a dispatcher claims nothing for it
        # Each slot in use belongs to one of these. There is no count that an interrupt could leave wrong.
        self.claims: set[Claim] = set()
        self.jobs: set[Job] = set()

    @abc.abstractmethod
    def request(self, slots: int) -> ClaimRequest:
        """What to claim for so many jobs, under a new holder."""

    @abc.abstractmethod
    def make_jobs(self, request: ClaimRequest, claimed: Claimed) -> Sequence[Job]: ...

    def start_tasks(self, jobs: Sequence[Job]) -> Sequence[Job]:
        """Starts those that need no thread, and returns the others."""
        return jobs

    def free_slots(self) -> int:
        free = self.concurrency - len(self.jobs)
        if self.claims:
            for claim in tuple(self.claims):
                free -= claim.slots
        return free

    def is_held_up(self) -> bool:
        """Whether it must claim nothing just now, though it may have free slots."""
        return False

    def held_up_for(self) -> int | None:
        """How long that lasts, if time alone ends it."""
        return None

    def occupy(self, claim: Claim) -> None:
        self.claims.add(claim)


class Claim:
    """One consumer's part in a cycle. It keeps the holder alive until each job has taken its rows over."""

    def __init__(self, receiver: Receiver, consumer: Consumer, slots: int) -> None:
        self.consumer = consumer
        self.slots = slots
        self.request = consumer.request(slots)
        self.claimed: Claimed | None = None
        self.jobs: Sequence[Job] = ()
        self.exhausted = False  # the queue had nothing more for it
        self._receiver = receiver
        self._identity = receiver.ledger.identity
        self._holder = self.request.holder or ""
        self._identity.hold(self._holder, self)

    def take_in_passing(self, change: Change) -> None:
        """Inside a write that has other work. If that is run again, so is this."""
        queue = self.request.queue
        outcome = claim_in_passing(change, self.request)
        self.claimed = outcome if isinstance(outcome, Claimed) else None
        self.exhausted = False
        if self.claimed and len(self.claimed.rows) == self.request.limit:
            return
        # Knowing that there is no more saves the consumer a look of its own, and the others a wake-up.
        for probe in flow.look(change.tx, change.now, [queue]):
            self.exhausted = not (probe.ready or probe.unplaced or 0 < probe.wake <= change.now)
            self._receiver.housekeeper.expect(queue, probe.next_due)
            if self.exhausted and self.claimed and not probe.next_due:
                change.to_wake.discard(queue)

    def take_after_a_look(self, waiter: Waiter | None) -> None:
        """In writes of its own, which can sweep, search by a selector, and pass over a suspect."""
        self._receiver.ledger.store.register_owner(self._identity.owner)
        self.request.gives_way = waiter is not None  # the dispatcher has other queues to serve
        try:
            self.claimed = self._receiver.try_claim(self.request, waiter)
        except InvalidDestinationError:  # it idles until the queue is declared again
            self.claimed = None
        self.exhausted = self.claimed is None

    def forget(self) -> None:
        """Its write has failed. If the store did commit it, the housekeeper returns the rows."""
        self.claimed = None
        self.exhausted = False

    def keep_if_committed(self) -> None:
        """Asks the store, when the write has ended without news."""
        claimed = self.claimed
        self.forget()
        if claimed and self._receiver.ledger.store.read(lambda tx: tx.held_lanes(claimed.rows)):
            self.claimed = claimed

    def finish(self) -> Sequence[Job]:
        """Hands the rows over to new jobs."""
        if self.claimed:
            self.jobs = self.consumer.make_jobs(self.request, self.claimed)
        self.close()
        return self.jobs

    def close(self) -> None:
        self._identity.give_up(self._holder, self)


def run_cycle(ledger: Ledger, jobs: Sequence[Job], claims: Sequence[Claim]) -> bool:
    """Settles and closes the jobs. A claim is made only if there is a settlement to write.

    A job must not fail the others of a shared cycle, nor keep them waiting for a lock. So if the write meets
    either, this returns False and leaves the jobs open: each then needs a cycle of its own.
    """
    done = True
    try:
        for job in jobs:
            job.prepare()
        done = _settle(ledger, jobs, claims, shared=not jobs[0].settles_alone)
    except BaseException:
        for claim in claims:
            claim.forget()
        raise
    finally:
        if done:
            for job in jobs:
                job.close()
    return done


def _settle(ledger: Ledger, jobs: Sequence[Job], claims: Sequence[Claim], shared: bool) -> bool:
    settlements, enlists = [], False
    for job in jobs:
        if job.settlement:
            settlements.append(job.settlement)
            enlists |= isinstance(job.settlement, Commit) and bool(job.settlement.enlisted)
    if not settlements:
        return True
    try:
        ledger.write(
            partial(_write, settlements=settlements, claims=claims, shared=shared), own_commit=enlists
        )
    except Exception as error:
        for claim in claims:
            claim.forget()
        # A store that is down would only make each job wait in turn.
        store_is_down = isinstance(error, StoreError) and error.error_code != "store_damaged"
        if shared and not store_is_down:
            return False
        # The claim may have been at fault. But an enlisted function must not run twice.
        if store_is_down or enlists or not claims:
            for job in jobs:
                job.write_failed(error)
        return _settle(ledger, jobs, (), shared)
    for job in jobs:
        job.written()
    return True


def _write(change: Change, settlements: Sequence[Settlement], claims: Sequence[Claim], shared: bool) -> None:
    if shared:
        change.tx.give_way()
    settle(change, settlements)
    for claim in claims:
        claim.take_in_passing(change)
