"""Steps the jobs of some managers on the caller's thread, until nothing is due."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from wsr_mq._delivery.jobs import Job, Pace
from wsr_mq._delivery.runner import Runner
from wsr_mq._model.errors import IllegalStateError


def run_until_idle(runners: Sequence[Runner], advance: bool, raise_errors: bool, max_steps: int) -> None:
    steps = 0

    def go_on() -> bool:
        nonlocal steps
        steps += 1
        return steps % 100 != 0 and steps < max_steps  # now and then the other jobs get a turn

    pace = Pace(
        lambda: False, go_on, lambda error: raise_errors or issubclass(type(error), KeyboardInterrupt)
    )
    clocks = dict.fromkeys(runner.receiver.ledger.clock for runner in runners)
    for clock in clocks if advance else ():
        clock._skip(0)
    while True:
        if not any([step(runner, pace) for runner in runners]):  # noqa: C419
            wakes = [wake for runner in runners for wake in wakes_of(runner)]
            if not (advance and wakes):
                return
            for clock in clocks:
                clock._skip(min(wakes))
        elif (steps := steps + 1) > max_steps:
            raise not_idle(max_steps)


def not_idle(max_steps: int) -> IllegalStateError:
    return IllegalStateError(
        f"still busy after max_steps={max_steps}: raise it, or look for a message that is retried "
        "without end (no dead queue, a peer that stays down) or a handler that feeds its own queue",
        error_code="not_idle",
    )


def in_turn(jobs: Sequence[Job], pace: Pace) -> bool:
    return any([job.step(pace) for job in jobs])  # noqa: C419


def step(runner: Runner, pace: Pace, step_jobs: Callable[[Sequence[Job], Pace], bool] = in_turn) -> bool:
    """One round of all jobs."""
    if runner.stepping:  # called from one of this manager's own handlers
        return False
    if runner.started:
        name = runner.receiver.ledger.name
        raise IllegalStateError(f"the manager {name!r} is running on threads: stop() it first", manager=name)
    try:
        runner.stepping = True
        busy = runner.receiver.housekeeper.step()
        runner.loop.lent = None  # the caller may be on it
        runner.inline = {key: runner.inline.get(key) or make() for key, make in list(runner.jobs())}
        return step_jobs(list(runner.inline.values()), pace) or busy
    finally:
        runner.stepping = False


def wakes_of(runner: Runner) -> list[int]:
    """After a round that did nothing: how long until each thing that is to come."""
    wakes = [job.next_wake() for job in runner.inline.values()]
    return [wake for wake in [*wakes, runner.receiver.housekeeper.next_wake()] if wake]
