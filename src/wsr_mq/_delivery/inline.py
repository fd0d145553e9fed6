"""Runs managers on the caller's thread, until nothing is due: the same cycles, with no dispatcher."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Callable, Iterator, Sequence

from wsr_mq._delivery.cycle import Claim, Consumer, Job, run_cycle
from wsr_mq._delivery.runtime import Runtime
from wsr_mq._model.errors import IllegalStateError
from wsr_mq._threads import Wakeup

_IN_A_ROW = 100  # jobs, after which the other consumers get their chance


class Steps:
    """Counts the work that has been done, and says which errors of handlers reach the caller."""

    def __init__(self, limit: int, raises: Callable[[BaseException], bool]) -> None:
        self.taken = 0
        self.limit = limit
        self.raises = raises

    def go_on(self) -> bool:
        self.taken += 1
        return self.taken % _IN_A_ROW != 0 and self.taken < self.limit

    def too_many(self) -> IllegalStateError:
        return IllegalStateError(
            f"still busy after max_steps={self.limit}: raise it, or look for a message that is retried "
            "without end (no dead queue, a peer that stays down), a handler that feeds its own queue, "
            "or a schedule whose message is still to be waited for at its next tick",
            error_code="not_idle",
        )


def run_until_idle(runtimes: Sequence[Runtime], advance: bool, raise_errors: bool, max_steps: int) -> None:
    steps = Steps(max_steps, lambda error: raise_errors or issubclass(type(error), KeyboardInterrupt))
    clocks = dict.fromkeys(runtime.ledger.clock for runtime in runtimes)
    if advance:
        for clock in clocks:
            clock._skip(0)  # raises for a clock that cannot be moved
    while True:
        busy = False
        for runtime in runtimes:
            busy |= one_round(runtime, steps)
        if busy:
            steps.taken += 1
            if steps.taken > max_steps:
                raise steps.too_many()
            continue
        wakes = [wake for runtime in runtimes for wake in wakes_of(runtime)] if advance else []
        if not wakes:
            return
        for clock in clocks:
            clock._skip(min(wakes))


def one_round(runtime: Runtime, steps: Steps) -> bool:
    """The housekeeper and each consumer have their chance. Returns whether any did something."""
    if runtime.stepping:  # called from one of this manager's own handlers
        return False
    with stepping(runtime):
        busy = keep_house(runtime)
        for consumer in runtime.consumers():
            busy |= work_off(runtime, consumer, steps)
        return busy


def keep_house(runtime: Runtime) -> bool:
    busy = runtime.receiver.housekeeper.step()
    return (not runtime.ledger.locked_out and runtime.tick_schedules()) or busy


@contextlib.contextmanager
def stepping(runtime: Runtime) -> Iterator[None]:
    if runtime.started:
        name = runtime.ledger.name
        raise IllegalStateError(f"the manager {name!r} is running on threads: stop() it first", manager=name)
    try:
        runtime.stepping = True
        runtime.receiver.owed.write_now()
        runtime.stops_before_start = runtime.stops
        if runtime.loop.borrowed:  # the caller may be on it
            runtime.loop.borrowed.end()
            runtime.loop.borrowed = None
        yield
    finally:
        runtime.stepping = False


def wakes_of(runtime: Runtime) -> list[int]:
    """After a round that did nothing: how long until each thing that is to come."""
    wakes = [runtime.receiver.housekeeper.next_wake()]
    for consumer in runtime.consumers():
        duration = consumer.held_up_for()
        if duration is not None and _has_ready(runtime, consumer.queue):
            wakes.append(max(duration, 1))  # it may have passed since the round
    return [wake for wake in wakes if wake]


def _has_ready(runtime: Runtime, queue: str) -> bool:
    probes = runtime.ledger.look([queue])
    return any(probe.ready and probe.queue.delivers for probe in probes)


def work_off(runtime: Runtime, consumer: Consumer, steps: Steps) -> bool:
    """Runs a consumer's jobs one after another. Each that succeeds claims the next in its own commit."""
    job = claim_one(runtime, consumer)
    busy = job is not None
    while job:
        following = None
        try:
            run_job(job)
            goes_on = consumer.shares_cycles and job.succeeded and steps.go_on()
            claims = [Claim(runtime.receiver, consumer, slots=1)] if goes_on else []
            settle_job(runtime, job, claims)
            for claim in claims:
                following = next(iter(claim.finish()), None)
        finally:
            job.close()
        if job.error is not None and steps.raises(job.error):
            raise job.error
        job = following
    return busy


def claim_one(runtime: Runtime, consumer: Consumer) -> Job | None:
    if consumer.is_held_up() or consumer.free_slots() <= 0 or runtime.ledger.locked_out:
        return None
    claim = Claim(runtime.receiver, consumer, slots=1)
    try:
        claim.take_after_a_look(None)
        jobs = claim.finish()
    finally:
        claim.close()
    return jobs[0] if jobs else None


def run_job(job: Job) -> None:
    """Until it has ended. An async handler runs on the manager's own loop meanwhile."""
    ended = Wakeup()
    job.hand_in = lambda job: ended.set()
    job.variables = contextvars.copy_context()
    if not job.variables.run(job.run):
        while not ended.wait(1):
            pass


def settle_job(runtime: Runtime, job: Job, claims: Sequence[Claim] = ()) -> None:
    job.settles_alone = True
    job.variables.copy().run(run_cycle, runtime.ledger, [job], claims)
