"""Steps a simulation's managers, moves its clock, and lets their handlers overlap."""

from __future__ import annotations

import contextlib
import random
from collections.abc import Callable, Sequence

from wsr_mq._delivery import inline
from wsr_mq._delivery.cycle import Job
from wsr_mq._delivery.listener import Listener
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
        counter = inline.Steps(steps or _MOST_STEPS, raises)
        for node in nodes:
            node.manager._ledger.check_open()
        self._clock._skip(0)
        while True:
            away = [node for node in nodes if node.away]
            began = self._clock._time()
            busy = False
            for node in nodes:
                if not node.away:
                    busy |= self._round(node, counter)
            if busy or self._clock._time() != began:  # a step of the clock may have made something due
                counter.taken += 1
                if counter.taken > counter.limit:
                    if steps:
                        return False
                    raise counter.too_many()
                continue
            wakes = [node.away for node in away]
            wakes += [w for node in nodes if node not in away for w in inline.wakes_of(node.manager._runtime)]
            if end is not None:  # a schedule has no last tick, so only a run for a duration waits for one
                runtimes = [node.manager._runtime for node in nodes if node not in away]
                wakes += [wake for runtime in runtimes for wake in runtime.until_ticks() if wake]
            if not wakes or (end is not None and self._clock._monotonic() + min(wakes) > end):
                return True
            self._clock._skip(min(wakes))
            if not steps and (away or end is not None):  # retries for a bounded time are not endless
                counter.taken = 0

    def _round(self, node: Node, counter: inline.Steps) -> bool:
        runtime = node.manager._runtime
        if not self._overlap or runtime.stepping:
            return inline.one_round(runtime, counter)
        with inline.stepping(runtime):
            busy = inline.keep_house(runtime)
            consumers = runtime.consumers()
            busy |= self._overlap_handlers(node, counter)
            for consumer in consumers:
                if not isinstance(consumer, Listener):
                    busy |= inline.work_off(runtime, consumer, counter)
            return busy

    def _overlap_handlers(self, node: Node, counter: inline.Steps) -> bool:
        """Every worker runs its handler, and only then do they commit."""
        runtime = node.manager._runtime
        listeners = list(runtime.listeners)
        unraced = {
            listener.queue
            for listener in listeners
            if listener.concurrency > 1 and (node.name, listener.queue) not in self._raced
        }
        jobs: list[Job] = []
        errors: list[BaseException] = []
        with contextlib.ExitStack() as stack:
            stack.callback(setattr, self, "sparing", False)
            for listener in listeners:
                self.sparing = listener.queue in unraced
                for _ in range(listener.concurrency):
                    try:
                        job = inline.claim_one(runtime, listener)
                    except StoreError as error:  # one worker's failed claim does not stop the others
                        errors.append(error)
                        continue
                    if job is None:
                        break
                    stack.callback(job.close)
                    inline.run_job(job)
                    jobs.append(job)
            self._chance.shuffle(jobs)
            queues = [job.consumer.queue for job in jobs]
            racing = {queue for queue in unraced if queues.count(queue) > 1}
            self._raced |= {(node.name, queue) for queue in racing}
            for place, job in enumerate(jobs):
                self.sparing = any(queues[:place].count(first) < 2 for first in racing)
                inline.settle_job(runtime, job)
                if job.error is not None and counter.raises(job.error):
                    errors.insert(0, job.error)
        if errors:
            raise errors[0]
        return bool(jobs)
