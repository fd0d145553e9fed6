"""One call of `receive`. Its rules are the same for a thread and a task, which differ in how they sleep."""

from __future__ import annotations

import time
from collections.abc import Callable

from wsr_mq._delivery.receiver import Receiver, Withdrawal, is_over
from wsr_mq._delivery.transaction import Transaction
from wsr_mq._ledger.bell import Waiter
from wsr_mq._ledger.claim import Claimed, Outcome, Request
from wsr_mq._model.clock import SECOND, Duration, micros
from wsr_mq._model.message import Message
from wsr_mq._model.queue import check_count, check_queue_name
from wsr_mq._model.selector import Selector, parse_selector

_LONG = 2 * SECOND


class Receive:
    """Call `attempt` and give its outcome to `result`; while that is None, sleep and do so again."""

    def __init__(
        self,
        receiver: Receiver,
        queue: str,
        limit: int,
        timeout: Duration | None,
        selector: str | Selector | None,
    ) -> None:
        self._receiver = receiver
        self._ledger = receiver.ledger
        self._limit = check_count(limit, "limit")
        self._began = time.time_ns()
        self.remaining: Callable[[], int | None] = (
            (lambda: None) if timeout is None else self._ledger.clock._countdown(micros(timeout, "timeout"))
        )
        self.queue = check_queue_name(queue)
        self._given = selector
        self.selector: Selector | None = None  # parsed by the first attempt, as it could hold up a loop
        self._first = True
        self._waits = False  # whether it has left the other queues to the slow poll
        self._left: int | None = None  # of the timeout, at the last attempt

    def attempt(
        self, transaction: Transaction | None, withdrawal: Withdrawal | None = None, *, groups: bool = True
    ) -> Outcome:
        """Without a transaction, it acknowledges what it takes."""
        if self._first:
            self.selector = parse_selector(self._given)
        self._left = self.remaining()
        holder = transaction.holder() if transaction else None
        request = Request(self.queue, self._limit, holder, self.selector, groups=groups)
        if self._first or (self._waits and is_over(self._left)):  # the clock may outrun the slow poll
            self._waits = self._left is None or self._left > _LONG
            return self._receiver.poll(request, withdrawal, waits=self._waits)
        return self._receiver.try_claim(request, withdrawal)

    def result(self, outcome: Outcome, transaction: Transaction | None) -> list[Message] | None:
        self._first = False
        if not isinstance(outcome, Claimed):
            return [] if is_over(self._left) else None
        self._receiver.housekeeper.received += len(outcome.taken)
        if transaction:
            transaction.taken += outcome.taken
        messages = [message for _, message in outcome.taken]
        if self._receiver.by_hand is not None:
            self._receiver.by_hand.update(message.id for message in messages)
        if self._ledger.observer is not None:
            self._ledger.observer.received(messages, self._began)
        return messages

    def wait(self, transaction: Transaction | None) -> list[Message]:
        """The whole call, on this thread."""
        if (messages := self.result(self.attempt(transaction), transaction)) is not None:
            return messages
        rung = Waiter()
        self._ledger.store.watch(self._ledger.bell.ring)
        with self._ledger.bell.subscribe(self.queue, rung.ring):
            while True:
                self._receiver.housekeeper.poll()
                rung.clear()
                if (messages := self.result(self.attempt(transaction), transaction)) is not None:
                    return messages
                rung.wait(self._receiver.max_sleep(self.queue, self._left))
