"""Steps a simulation's managers, moves its clock, and lets their handlers overlap."""

from __future__ import annotations

import contextlib
import random
from collections.abc import Callable, Sequence
from functools import partial

from wsr_mq._delivery import inline
from wsr_mq._delivery.jobs import Job, Pace
from wsr_mq._delivery.transaction import Transaction
from wsr_mq._delivery.worker import Worker
from wsr_mq._model.clock import Clock
from wsr_mq._model.errors import StoreError
from wsr_mq.testing._node import Node

_MOST_STEPS = 20_000


class Driver:
    def __init__(self, clock: Clock, chance: random.Random, overlap: bool) -> None:
        self._clock = clock
        self._chance = chance
        self._overlap = overlap
        self._raced: set[tuple[str, str]] = set()  # (manager, queue) where two handlers have overlapped
        self.sparing = False  # from random faults, which would otherwise break up a queue's first overlap

    def run(
        self,
        nodes: Sequence[Node],
        steps: int | None,
        end: int | None,
        raises: Callable[[BaseException], bool],
    ) -> bool:
        """Until nothing is to come before `end`, by the monotonic clock. False if `steps` ran out first."""
        limit, taken = steps or _MOST_STEPS, 0

        def go_on() -> bool:
            nonlocal taken
            taken += 1
            return taken % 100 != 0 and taken < limit  # now and then the other jobs get a turn

        pace = Pace(lambda: False, go_on, raises)
        for node in nodes:
            node.manager._ledger.check_open()
        self._clock._skip(0)
        while True:
            away = [node for node in nodes if node.away]
            began = self._clock._time()
            busy = any([self._step(node, pace) for node in nodes if not node.away])  # noqa: C419
            if busy or self._clock._time() != began:  # a step of the clock may have made something due
                if (taken := taken + 1) > limit:
                    if steps:
                        return False
                    raise inline.not_idle(limit)
                continue
            wakes = [node.away for node in away]
            wakes += [w for node in nodes if node not in away for w in inline.wakes_of(node.manager._runner)]
            if not wakes or (end is not None and self._clock._monotonic() + min(wakes) > end):
                return True
            self._clock._skip(min(wakes))
            if not steps and (away or end is not None):  # retries for a bounded time are not endless
                taken = 0

    def _step(self, node: Node, pace: Pace) -> bool:
        step_jobs = partial(self._overlapping, node) if self._overlap else inline.in_turn
        return inline.step(node.manager._runner, pace, step_jobs)

    def _overlapping(self, node: Node, jobs: Sequence[Job], pace: Pace) -> bool:
        """Every worker runs its handler, and only then do they commit."""
        workers = [job for job in jobs if isinstance(job, Worker)]
        unraced = {
            listener.queue
            for listener in node.manager._runner.listeners
            if listener.concurrency > 1 and (node.name, listener.queue) not in self._raced
        }
        begun: list[tuple[str, Callable[[], BaseException | None]]] = []
        errors: list[BaseException] = []
        with contextlib.ExitStack() as stack:
            stack.callback(setattr, self, "sparing", False)
            for worker in workers:
                self.sparing = worker.queue in unraced
                transaction = stack.enter_context(Transaction(node.manager._ledger, worker.number))
                try:
                    if settle := worker.begin(transaction, pace):
                        begun.append((worker.queue, settle))
                except StoreError as error:  # one worker's failed claim does not stop the others
                    errors.append(error)
            self._chance.shuffle(begun)
            queues = [queue for queue, _ in begun]
            racing = {queue for queue in unraced if queues.count(queue) > 1}
            self._raced |= {(node.name, queue) for queue in racing}
            for place, (_, settle) in enumerate(begun):
                self.sparing = any(queues[:place].count(first) < 2 for first in racing)
                if (failure := settle()) is not None and pace.raises(failure):
                    errors.insert(0, failure)
        if errors:
            raise errors[0]
        return inline.in_turn([job for job in jobs if not isinstance(job, Worker)], pace) or bool(begun)
