"""Message-driven handlers: one worker takes a message, calls the handler, and settles by how it ended."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Protocol

import attrs

from wsr_mq._delivery.context import Context
from wsr_mq._delivery.transaction import Transaction
from wsr_mq._ledger.claim import Claimed, Miss, Outcome, Request
from wsr_mq._ledger.send import handling
from wsr_mq._model.errors import ApplicationError, ConfigurationError, JMSException
from wsr_mq._model.functions import check_ran
from wsr_mq._model.message import Message, error_info
from wsr_mq._model.queue import check_choice, check_count
from wsr_mq._model.selector import Selector
from wsr_mq._model.text import quoted

if TYPE_CHECKING:
    from wsr_mq._delivery.runner import Pace, Runner

OnApplicationError = Literal["reject", "rollback", "commit"]


class Bean(Protocol):
    def on_message(self, message: Message, context: Context, /) -> object: ...


Handler = Callable[[Message, Context], object] | type[Bean] | Bean


@attrs.frozen
class Listener:
    queue: str
    handler: Any
    selector: Selector | None
    concurrency: int
    on_application_error: OnApplicationError

    def __attrs_post_init__(self) -> None:
        check_count(self.concurrency, "concurrency")
        check_choice(self.on_application_error, "on_application_error", OnApplicationError)
        if not hasattr(self.handler, "on_message") and not _takes_two(self.handler):
            raise ConfigurationError(
                f"the handler is {quoted(self.handler)}: give a function of (message, context), "
                "or a class with on_message(message, context)"
            )

    def instantiate(self) -> Callable[[Message, Context], object]:
        target: Any = self.handler() if isinstance(self.handler, type) else self.handler
        return getattr(target, "on_message", target)  # type: ignore[no-any-return]


def _takes_two(function: Any) -> bool:
    if isinstance(function, type) or inspect.isgeneratorfunction(function):
        return False
    try:
        with contextlib.suppress(ValueError):  # a built-in may have no signature
            inspect.signature(function, follow_wrapped=False).bind(None, None)
    except TypeError:
        return False
    return True


class Worker:
    def __init__(self, runner: Runner, listener: Listener) -> None:
        self.queue = listener.queue
        self._runner = runner
        self._receiver = runner.receiver
        self._ledger = runner.receiver.ledger
        self._listener = listener
        self._call: Callable[[Message, Context], object] | None = None

    def next_wake(self) -> int | None:
        return self._receiver.until_wake(self.queue)

    def step(self, pace: Pace) -> bool:
        # The gate comes before the claim: a message that is counted while it waits for a poison
        # message to finish would be blamed for the crash.
        for suspects in (False, True):
            with self._runner.gate.enter(alone=suspects):
                outcome = self._work(pace, suspects=suspects)
            if outcome is not Miss.SUSPECT:
                break
        return isinstance(outcome, Claimed)

    def _work(self, pace: Pace, *, suspects: bool) -> Outcome:
        if pace.stopping():
            return Miss.EMPTY
        with Transaction(self._ledger) as transaction:
            request = Request(self.queue, 1, transaction.holder(), self._listener.selector, suspects=suspects)
            outcome = self._receiver.claim_for_job(request)
            if isinstance(outcome, Claimed):
                transaction.taken += outcome.taken
                self._deliver_all(transaction, pace, chained=not suspects and not request.selector)
        return outcome

    def _deliver_all(self, transaction: Transaction, pace: Pace, *, chained: bool) -> None:
        while transaction.taken:
            following = Transaction(self._ledger)
            with transaction:
                deliver = partial(self._deliver, transaction, pace, following if chained else None)
                if (observer := self._ledger.observer) is None:
                    error = deliver()
                else:
                    error = observer.process(transaction.taken[0].message, transaction.facts, deliver)
            if error is not None and pace.raises(error):
                raise error
            transaction = following

    def _deliver(
        self, transaction: Transaction, pace: Pace, following: Transaction | None
    ) -> BaseException | None:
        context = Context(self._ledger, transaction)
        error = self._invoke(context)
        info = None if error is None else error_info(error)
        policy = self._listener.on_application_error if isinstance(error, ApplicationError) else "rollback"
        if isinstance(error, ApplicationError):
            transaction.facts["application_error"] = True
        elif info:
            self._call = None
        if context._rollback_only or (info and policy == "rollback"):
            transaction.roll_back(info, context._wait, quietly=True)
        else:
            if info and policy == "reject":
                transaction.drop_work()
                transaction.rejected[context._row.seq] = info
            try:
                go_on = following and not info and pace.go_on() and not self._runner.gate.wanted
                request = (
                    Request(self.queue, 1, following.holder(), suspects=False)
                    if following and go_on
                    else None
                )
                excused = info if policy == "commit" else None
                outcome = transaction.commit(wait=None, excused=excused, next_claim=request)
                if following and isinstance(outcome, Claimed):
                    following.taken += outcome.taken
                elif outcome is Miss.EMPTY:
                    self._receiver.mark_empty(self.queue)
            except JMSException as failure:  # logged and rolled back by the transaction
                self._call, error = None, failure
        return error

    def _invoke(self, context: Context) -> BaseException | None:
        token = handling.set(context._message)
        try:
            self._call = self._call or self._listener.instantiate()
            result = self._call(context._message, context)
            if result is not None and inspect.isawaitable(result):
                self._runner.loop.run(result)
            else:
                check_ran(result)
        except BaseException as error:
            return error
        finally:
            context._over = True
            handling.reset(token)
        return None
