"""One of a listener's workers: it claims a message, calls the handler, and settles by how that ended."""

from __future__ import annotations

import contextvars
import inspect
import os
from collections.abc import Callable
from functools import partial

from wsr_mq._delivery.context import Context
from wsr_mq._delivery.delivery import Delivery
from wsr_mq._delivery.jobs import Pace
from wsr_mq._delivery.listener import Listener
from wsr_mq._delivery.loop import Loop
from wsr_mq._delivery.receiver import Receiver
from wsr_mq._delivery.transaction import Transaction
from wsr_mq._ledger.acknowledgement import Verdict
from wsr_mq._ledger.bell import Waiter
from wsr_mq._ledger.claim import Claimed, Miss, Outcome, Request
from wsr_mq._ledger.send import handling
from wsr_mq._ledger.standby import stand_by
from wsr_mq._model.errors import ApplicationError
from wsr_mq._model.log import log
from wsr_mq._model.message import ErrorInfo, Message, error_info
from wsr_mq._model.user_code import check_ran, end_if_forked

# A delivery whose handler has returned, what that raised, its description, and the timeout if it was late.
_Handled = tuple[Delivery, BaseException | None, ErrorInfo | None, BaseException | None]


class Worker:
    def __init__(self, receiver: Receiver, loop: Loop, listener: Listener, number: int) -> None:
        self.queue = listener.queue
        self.number = number  # its listener's
        self.delivery: Delivery | None = None  # while a handler runs
        self._receiver = receiver
        self._ledger = receiver.ledger
        self._loop = loop
        self._listener = listener
        self._call: Callable[[Message, Context], object] | None = None
        self._replaced = False  # nobody watches its time any more, so it must take no other message

    def next_wake(self) -> int | None:
        return None if self._held_up() else self._receiver.until_wake(self.queue)

    def _held_up(self) -> bool:
        return self._listener.stalled or self._ledger.locked_out

    def step(self, pace: Pace) -> bool:
        return self._willing(pace) and not self._held_up() and self._work(pace, self._receiver.claim_for_job)

    def idle(self, pace: Pace, rung: Waiter, seconds: float) -> None:
        if self._listener.selector or self._held_up():
            rung.wait(seconds)
        else:
            willing = partial(self._willing, pace)
            self._work(pace, lambda request: stand_by(self._ledger, request, willing, rung, seconds))

    def _willing(self, pace: Pace) -> bool:
        return not (pace.stopping() or self._replaced or self._listener.stalled)

    def _work(self, pace: Pace, claim: Callable[[Request], Outcome]) -> bool:
        following = Transaction(self._ledger, self.number)
        try:
            if not isinstance(outcome := claim(self._request(following)), Claimed):
                return False
            following.taken += outcome.taken
            while following.taken:
                with following as transaction:
                    following = Transaction(self._ledger, self.number)
                    error = contextvars.copy_context().run(self._observe, transaction, following, pace)
                if error is not None and pace.raises(error):
                    raise error
            return True
        finally:
            following.release()

    def _request(self, transaction: Transaction) -> Request:
        return Request(self.queue, 1, transaction.holder(), self._listener.selector, turns=self._ledger.turns)

    def _observe(self, transaction: Transaction, following: Transaction, pace: Pace) -> BaseException | None:
        if (observer := self._ledger.observer) is None:
            return self._deliver(transaction, following, pace)
        deliver = partial(self._deliver, transaction, following, pace)
        return observer.process(transaction.taken[0].message, transaction.facts, deliver)

    def _deliver(self, transaction: Transaction, following: Transaction, pace: Pace) -> BaseException | None:
        """Returns what went wrong. The commit may claim the next message for `following`."""
        return self._settle(transaction, self._handle(transaction), following, pace)

    def begin(self, transaction: Transaction, pace: Pace) -> Callable[[], BaseException | None] | None:
        """Half a step, for a simulation: claims a message and calls the handler. Returns the other half."""
        if self._held_up():
            return None
        if not isinstance(outcome := self._receiver.claim_for_job(self._request(transaction)), Claimed):
            return None
        transaction.taken += outcome.taken
        handled = contextvars.copy_context().run(self._handle, transaction)
        return partial(self._settle, transaction, handled, None, pace)

    def _handle(self, transaction: Transaction) -> _Handled:
        delivery = self.delivery = Delivery(self._ledger, transaction, self._listener.time_limit)
        try:
            error = self._invoke(delivery)
            info = None if error is None else error_info(error)  # its own methods count as the handler's time
        finally:
            timeout = delivery.end()
            self.delivery, self._replaced = None, delivery.abandoned
            if self in self._listener.abandoned:
                self._listener.abandoned.discard(self)
                self._ledger.bell.ring(self.queue)
        return delivery, error, info, timeout

    def _settle(
        self, transaction: Transaction, handled: _Handled, following: Transaction | None, pace: Pace
    ) -> BaseException | None:
        delivery, error, info, timeout = handled
        context = delivery.context
        if timeout:
            if info and delivery.acknowledged:
                log("error", "acknowledge.late_error", context._log_keys(), info)
            self._call = None
            return timeout
        refused = issubclass(type(error), ApplicationError)
        policy = self._listener.on_application_error if refused else "rollback"
        if refused:
            transaction.facts["application_error"] = True
        elif info:
            self._call = None
        if transaction.acknowledgement or transaction.refusal:
            wait = None if context._deferred else context._wait
            if transaction.roll_back(info, wait, quietly=True) is Verdict.ROLLED_BACK and error is None:
                error = transaction.rolled_back()
        elif context._deferred:
            transaction.defer(context._wait or 0, info)
        elif context._rollback_only or (info and policy == "rollback"):
            transaction.roll_back(info, context._wait, quietly=True)
        else:
            if info and policy == "reject":
                transaction.drop_work()
                transaction.rejected[context._row.seq] = info
            listener = self._listener
            go_on = not (info or listener.selector or listener.stalled) and pace.go_on()
            try:
                self._commit(transaction, info if policy == "commit" else None, following if go_on else None)
            except BaseException as failure:  # logged and rolled back by the transaction
                if not transaction.failed:
                    raise
                self._call, error = None, failure
        return error

    def _invoke(self, delivery: Delivery) -> BaseException | None:
        context, pid = delivery.context, os.getpid()
        token = handling.set(context._message)
        try:
            self._call = self._call or self._listener.instantiate()
            result = self._call(context._message, context)
            end_if_forked(pid, None)
            if result is not None and inspect.isawaitable(result):
                self._loop.run(result, delivery.task)
            else:
                check_ran(result)
        except BaseException as error:
            end_if_forked(pid, error)
            return error
        finally:
            handling.reset(token)
        return None

    def _commit(
        self, transaction: Transaction, excused: ErrorInfo | None, following: Transaction | None
    ) -> None:
        outcome = transaction.commit(
            wait=None, excused=excused, next_claim=self._request(following) if following else None
        )
        if following and isinstance(outcome, Claimed):
            following.taken += outcome.taken
        elif outcome is Miss.EMPTY:
            self._receiver.mark_empty(self.queue)

    # For the supervisor, on its thread

    def time_left(self) -> int | None:
        """Until the earliest instant at which a delivery could be late."""
        delivery, limit = self.delivery, self._listener.time_limit
        return limit - delivery.elapsed() if delivery and limit else limit

    def abandon(self, grace: float | None = None) -> bool:
        """Fails the delivery if it is late, or the `grace` is over. Returns whether it did."""
        delivery, listener = self.delivery, self._listener
        stalled = listener.stalled
        listener.abandoned.add(self)  # first, as the handler may end at any moment
        if not (delivery and delivery.abandon(grace)):
            listener.abandoned.discard(self)
            return False
        if listener.stalled and not stalled:
            advice = "it takes no more messages until a handler ends: give their calls a timeout, or restart"
            keys = {"manager": self._ledger.name, "queue": self.queue, "abandoned": len(listener.abandoned)}
            log("error", "listener.stalled", {**keys, "advice": advice})
        return True
