"""One call of `receive`. Its rules are the same for a thread and a task, which differ in how they sleep."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial

from wsr_mq._delivery.housekeeper import POLL
from wsr_mq._delivery.receiver import CancelToken, Receiver
from wsr_mq._delivery.transaction import Taken, Transaction
from wsr_mq._ledger.change import Change
from wsr_mq._ledger.claim import Claimed, ClaimRequest, Outcome, claim_in_passing, read_message
from wsr_mq._ledger.settle import settle, unreadable
from wsr_mq._ledger.waiters import Waiter
from wsr_mq._model.clock import SECOND, Duration, micros
from wsr_mq._model.errors import JMSException, MessageFormatError, in_call
from wsr_mq._model.message import Message
from wsr_mq._model.queue import check_count, check_queue_name
from wsr_mq._model.selector import Selector, parse_selector
from wsr_mq._threads import Wakeup

_LONG = 2 * SECOND  # a receive that may wait for longer leaves the other queues to the housekeeper's poll


class ThreadWaiter(Waiter):
    def __init__(self, queue: str, selector: Selector | None) -> None:
        super().__init__(queue, selector)
        self.wakeup = Wakeup()

    def on_wake(self) -> bool:
        self.wakeup.set()
        return True

    def sleep(self, seconds: float) -> bool:
        """Returns whether it was woken."""
        try:
            in_call.set("asleep")
            return self.wakeup.wait(seconds)
        finally:
            in_call.set("busy")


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
        self._countdown: Callable[[], int] | None = None
        if timeout is not None:
            self._countdown = self._ledger.clock._countdown(micros(timeout, "timeout"))
        self.queue = check_queue_name(queue)
        self._given = selector
        self.selector: Selector | None = None  # parsed by the first attempt, as it could hold up a loop
        self._first = True
        self._long = False
        self._last = False  # whether the timeout had passed at the latest attempt

    def seconds_left(self) -> float | None:
        """Real seconds until the timeout. On a virtual clock that is infinite, until it is 0."""
        if self._countdown is None:
            return None
        return self._ledger.clock._real_seconds(max(self._countdown(), 0))

    def attempt(
        self, transaction: Transaction | None, waiter: Waiter | None = None, token: CancelToken | None = None
    ) -> list[Taken]:
        """Without a transaction, it acknowledges what it takes."""
        left = self._countdown() if self._countdown else None
        self._last = left is not None and left <= 0
        if self._first:
            self.selector = parse_selector(self._given)
            self._long = left is None or left > _LONG
        request = ClaimRequest(self.queue, self._limit, transaction.holder() if transaction else None)
        request.selector = self.selector
        while True:
            claimed = self._claim(request, waiter, token)
            if claimed is None:
                return []
            if transaction is None:
                return [Taken(claimed.rows[0], claimed.messages[0])]
            taken = self._read(claimed)
            if taken:
                return taken

    def _claim(
        self, request: ClaimRequest, waiter: Waiter | None, token: CancelToken | None
    ) -> Claimed | None:
        receiver, housekeeper = self._receiver, self._receiver.housekeeper
        if receiver.owed.debts:
            claimed = self._claim_with_owed(request, token) if self._first else None
            if claimed:
                return claimed
            receiver.owed.write_now()
        # The application may run nothing in the background, so a receive keeps the store tidy.
        if self._first:
            housekeeper.step_if_due(self.queue)
        claimed = receiver.try_claim(request, waiter, token)
        # Before it comes back with nothing: one step for the other queues, whose messages may die into this
        # one, and then all of this one's own work.
        tidies = self._last if self._long else self._first
        if claimed is None and tidies and housekeeper.step_sparingly(self.queue):
            claimed = receiver.try_claim(request, waiter, token)
            while claimed is None and housekeeper.tend([self.queue]):
                claimed = receiver.try_claim(request, waiter, token)
        return claimed

    def _claim_with_owed(self, request: ClaimRequest, token: CancelToken | None) -> Claimed | None:
        """A task that receives in a loop acknowledges each message in the commit that claims the next."""

        def work(change: Change) -> Outcome:
            outcome = claim_in_passing(change, request)
            if token and isinstance(outcome, Claimed):
                token.check(committing=True)
            return outcome

        if request.selector or request.holder is None:
            return None
        self._receiver.housekeeper.step_if_due(self.queue)
        outcome = self._receiver.owed.write_with(work)
        return outcome if isinstance(outcome, Claimed) else None

    def _read(self, claimed: Claimed) -> list[Taken]:
        """A message that cannot be read fails alone. If there is no other, the caller is told why."""
        taken, releases = [], []
        trouble: Exception | None = None
        for row in claimed.rows:
            try:
                taken.append(Taken(row, read_message(self._ledger, claimed.queue, row)))
            except Exception as error:
                releases.append(unreadable(row, error))
                if not isinstance(error, MessageFormatError):  # damage is told by the dead queue
                    trouble = error
        if releases:
            try:
                self._ledger.write(partial(settle, settlements=releases))
            except JMSException as error:  # they come back when the transaction ends
                trouble = trouble or error
        if trouble and not taken:
            raise trouble
        return taken

    def result(self, taken: list[Taken], transaction: Transaction | None) -> list[Message] | None:
        self._first = False
        if not taken:
            return [] if self._last else None
        if transaction:
            transaction.taken += taken
        messages = [each.message for each in taken]
        if self._receiver.by_hand is not None:
            self._receiver.by_hand.update(message.id for message in messages)
        if self._ledger.observer is not None:
            self._ledger.observer.received(messages, self._began)
        return messages

    def wait(self, transaction: Transaction | None) -> list[Message]:
        """The whole call, on this thread."""
        messages = self.result(self.attempt(transaction), transaction)
        if messages is not None:
            return messages
        waiters, waiter = self._ledger.waiters, ThreadWaiter(self.queue, self.selector)
        self._ledger.store.watch(waiters.notify)
        try:
            waiters.join(waiter)
            while True:
                waiter.wakeup.clear()
                messages = self.result(self.attempt(transaction, waiter), transaction)
                if messages is not None:
                    return messages
                self._sleep(waiter)
        finally:
            waiters.leave(waiter, served=bool(messages))

    def _sleep(self, waiter: ThreadWaiter) -> None:
        """Until it is woken or times out. Meanwhile it shares the housekeeper's poll with all who wait."""
        housekeeper = self._receiver.housekeeper
        while True:
            left = self.seconds_left()
            if left == 0 or waiter.sleep(
                min(housekeeper.seconds_to_next_poll(), POLL if left is None else left)
            ):
                return
            housekeeper.poll()
