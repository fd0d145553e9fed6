"""One delivery: it reads a claimed message, calls the handler, and decides the settlement by how that ended.

Two threads may want to end a delivery: the handler's, and one that gives up on it at a time limit or at the
end of a grace. Whichever comes first, under the delivery's lock, decides and sees to the settlement. An
abandoned handler runs on with a closed context, and nothing that it does afterwards counts.
"""

from __future__ import annotations

import contextlib
import contextvars
import inspect
import sys
import threading
import traceback
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, cast

from wsr_mq._delivery.context import Context
from wsr_mq._delivery.cycle import Job
from wsr_mq._delivery.transaction import Taken, Transaction, interrupt_behind, log_unsettled
from wsr_mq._ledger.acknowledgement import Verdict
from wsr_mq._ledger.claim import read_message
from wsr_mq._ledger.ledger import EndProcess
from wsr_mq._ledger.send import handling
from wsr_mq._ledger.settle import Commit, How, Release, Settlement, unreadable
from wsr_mq._model.calls import FAULT_TYPE
from wsr_mq._model.clock import SECOND
from wsr_mq._model.codec import fault_body
from wsr_mq._model.errors import (
    ApplicationError,
    HandlerTimeout,
    in_call,
    is_reply_not_allowed,
    is_wrong_type,
)
from wsr_mq._model.log import log
from wsr_mq._model.message import ErrorInfo, error_info
from wsr_mq._model.queue import Queue
from wsr_mq._model.text import cut
from wsr_mq._model.user_code import check_ran, end_forked_child
from wsr_mq._store.rows import Row

if TYPE_CHECKING:
    import asyncio

    from wsr_mq._delivery.listener import Call, Listener

SLOW = 600 * SECOND  # a delivery with no time limit is logged at this age, and each time that it doubles

# The delivery whose handler this code is part of, even on another thread or in another task.
current: contextvars.ContextVar[Delivery | None] = contextvars.ContextVar("wsr_mq.delivery", default=None)


class Delivery(Job):
    context: Context  # once it has begun
    loop: asyncio.AbstractEventLoop | None = None  # once it has been given to one
    task: asyncio.Task[None] | None = None
    awaitable: Awaitable[object] | None = None  # what its handler returned
    cancel_inner: Callable[[], None] | None = None  # of a plain handler that waits for a coroutine

    def __init__(self, listener: Listener, queue: Queue, row: Row) -> None:
        super().__init__(listener)
        self.listener = listener
        self.row = row
        self.ended = False  # its settlement has been decided
        self.closed = False  # and written
        self.began: int | None = None  # by the monotonic clock
        self.slow_after = SLOW
        self._ledger = listener.runtime.ledger
        self._queue = queue
        self._transaction = Transaction(self._ledger, row.holder)
        self._stops = listener.runtime.stops_before_start
        self._call = listener.call
        self._instances: list[Call] | None = None  # where its instance goes back to, unless it is spoiled
        self._end_process: EndProcess | None = None
        self._returned = False  # its handler has
        self._abandoned = False
        self._lock = threading.RLock()  # never held over I/O, or the handler's code

    @property
    def acknowledged(self) -> bool:
        return self._transaction.acknowledgement is not None

    def elapsed(self) -> int:
        return 0 if self.began is None else self._ledger.clock._monotonic() - self.began

    def is_late(self) -> bool:
        limit = self.listener.options.time_limit
        return limit is not None and self.elapsed() > limit

    def _is_stopping(self) -> bool:
        return self.listener.runtime.stops > self._stops

    # Running

    def run(self) -> bool:
        try:
            if not self._begin():
                return False
        except Exception as error:
            return self._end_unread(error)
        try:
            result = self._call_handler()
            if result is not None and inspect.isawaitable(result):
                self.awaitable = result
                self.variables = contextvars.copy_context()
                self.listener.runtime.loop.start([self])
                return False
            check_ran(result)
        except BaseException as error:
            return self._end(error)
        return self._end(None)

    async def run_as_task(self) -> None:
        """The whole of an async handler's delivery, or the rest of one that began on a thread."""
        try:
            if self.awaitable is None and not self._begin():
                return
        except Exception as error:
            if self._end_unread(error):
                self.hand_in(self)
            return
        failure = None
        try:
            if self.awaitable is None:
                result: Any = self._call_handler()
                self.awaitable = result
            if not self.ended:
                await self.awaitable
        except BaseException as error:  # a SystemExit would otherwise stop the loop
            if self.loop and self.loop.is_closed():  # the task is being destroyed, and the timer sees to it
                raise
            failure = error
        if self._end(failure):
            if self.settles_alone:
                self.variables = contextvars.copy_context()
            self.hand_in(self)

    def task_is_over(self, why: Callable[[], BaseException]) -> None:
        """Its task has ended, or never will. If that was before the handler did, the delivery fails."""
        if not self._returned:
            self.abandon("failed", why())
            self._note_returned()
        if inspect.iscoroutine(self.awaitable) and self.awaitable.cr_await is None:
            self.awaitable.close()  # or Python would warn of one that was never awaited

    def _begin(self) -> bool:
        """Returns False if the delivery has been taken back."""
        ledger, transaction = self._ledger, self._transaction
        message = read_message(ledger, self._queue, self.row)
        transaction.thread = threading.get_ident()
        transaction.taken.append(Taken(self.row, message))
        self.context = Context(ledger, transaction, self._queue, self._is_stopping)
        with self._lock:
            if self.ended or self.closed:
                return False
            self.began = ledger.clock._monotonic()
            self.listener.running[self] = None
            limit = self.listener.options.time_limit
            if limit is not None:
                transaction.deadline = self.began + limit
            if ledger.observer is not None:
                self._end_process = ledger.observer.process(message)
        handling.set(message)
        current.set(self)
        in_call.set("no")
        return True

    def take_idle_instance(self) -> bool:
        """Returns whether the handler can be called without making an instance of it."""
        if self._call is None:
            self._instances = self.listener.idle_instances()
            with contextlib.suppress(IndexError):
                self._call = self._instances.pop()
        return self._call is not None

    def _call_handler(self) -> object:
        if self._call is None:
            self.take_idle_instance()
            self._call = self._call or self.listener.instantiate()
        result = self._call(self.context._message, self.context)
        if self._transaction.inherited:  # this is a child that the handler has forked
            end_forked_child(None)
        return result

    # Ending. Each of these returns whether it was the one to end the delivery.

    def _end_unread(self, error: Exception) -> bool:
        with self._lock:
            self._returned = True
            if self.ended:
                return False
            self._decide(unreadable(self.row, error))
            return True

    def _end(self, error: BaseException | None) -> bool:
        """The handler has returned, or raised `error`."""
        if self._transaction.inherited:
            end_forked_child(error)
        if error is not None and self.listener.options.on_application_error == "reply":
            error = self._answer_with_fault(error)
        info = None
        if error is not None and (not self.ended or self.acknowledged):
            info = error_info(error)  # the error's own methods count as the handler's time
        with self._lock:
            self._returned = True
            if not self.ended:
                if self._transaction.deadline and self.is_late() and not self.acknowledged:
                    self._fail("failed", self.timeout(), stack="")
                else:
                    self.error = self._transaction.rejected_for if error is None else error
                    self._decide(self._settlement_after(error, info))
                return True
        self._note_returned()
        if info and self.acknowledged:
            log("error", "acknowledge.late_error", self.context._log_keys(), info)
        return False

    def _answer_with_fault(self, error: BaseException) -> BaseException | None:
        """Returns what is left to fail of. A message that cannot be answered is rejected, as by default."""
        context, transaction = self.context, self._transaction
        is_decided = self.ended or context._deferred or context._rollback_only or self.acknowledged
        if is_decided or not issubclass(type(error), ApplicationError) or context._message.reply_to is None:
            return error
        try:
            transaction.drop_work()
            transaction.rejected.clear()
            context.reply(fault_body(cast(ApplicationError, error)), type=FAULT_TYPE)
        except Exception as failure:
            return failure
        transaction.facts.update(application_error=True, replied_with=cut(str(error_info(error)), 300))
        return None

    def _note_returned(self) -> None:
        with self._lock:
            self._returned = True
            if self._abandoned:
                self.listener.note_ended(self)

    def _settlement_after(self, error: BaseException | None, info: ErrorInfo | None) -> Settlement:
        context, transaction = self.context, self._transaction
        policy = "commit"
        if issubclass(type(error), ApplicationError):
            policy = self.listener.options.on_application_error
            transaction.facts["application_error"] = True
        elif is_wrong_type(error) or is_reply_not_allowed(error):
            policy = "reject"
        elif info:
            policy = "rollback"
            self._instances = None
        if transaction.acknowledgement or transaction.refusal:  # it takes effect only if that rolled back
            return transaction.as_release("failed", info, None if context._deferred else context._wait)
        if context._deferred:
            how: How = "deferred_queue" if context._defers_queue else "deferred"
            return transaction.as_release(how, info, context._wait)
        if context._rollback_only or policy == "rollback":
            return transaction.as_release("failed", info, context._wait)
        if info and policy in ("reject", "reply"):
            transaction.drop_work()
            transaction.rejected[self.row.seq] = info
            return transaction.as_commit()
        return transaction.as_commit(excused=info)

    def _decide(self, settlement: Settlement) -> None:
        self.settlement = settlement
        self.ended = True
        self.settles_alone = False
        if self.began is not None:
            self.context._over = True
            self.listener.running.pop(self, None)
            self.settles_alone = self._needs_own_cycle(settlement)

    def _needs_own_cycle(self, settlement: Settlement) -> bool:
        """A failure does, so that its log lines have the context variables that the handler set.

        So does a plain class, whose instance must not have another message until its commit has succeeded.
        """
        if self._abandoned:
            return self.acknowledged
        if not isinstance(settlement, Commit) or settlement.rejected or settlement.excused:
            return True
        return self._transaction.has_own_commit or (self.listener.is_class and not self.listener.is_async)

    def _fail(self, how: How, error: BaseException, stack: str) -> None:
        name = type(error).__name__
        info = ErrorInfo(name, str(error), stack and f"{stack}{name}: {error}\n")
        self.error = error
        self._instances = None
        self._decide(self._transaction.as_release(how, info, None))

    # From another thread

    def timeout(self) -> HandlerTimeout:
        limit = (self.listener.options.time_limit or 0) / SECOND
        text = f"the handler ran past its time limit of {limit:g} s: speed it up, or raise that"
        return HandlerTimeout(text, queue=self.row.queue)

    def take_back_if_unseen(self) -> None:
        with self._lock:
            if self.ended or self.began is not None:
                return
            self._decide(Release([self.row], "unseen"))
        self.hand_in(self)

    def abandon(self, how: How, error: BaseException, *, with_stack: bool = True) -> None:
        """Ends the delivery without its handler. A task is cancelled, unless it has acknowledged."""
        self.take_back_if_unseen()
        with self._lock:
            if self.ended:
                return
            self._transaction.time_is_up()
            self._abandoned = True
            self._fail(how, error, self.stack() if with_stack else "")
            self.listener.note_abandoned(self)
            if self.loop is None:
                self.listener.pool.disown(self._transaction.thread)
                if self.cancel_inner:
                    self.cancel_inner()
            elif not self.acknowledged:  # a cancel would roll its transaction back
                self.listener.runtime.loop.cancel(self)
        self.hand_in(self)

    def stack(self) -> str:
        """Where the handler stands: for an async one, down to the innermost await."""
        frames, inner = [], self.awaitable
        while inspect.iscoroutine(inner) and inner.cr_frame:
            frames.append((inner.cr_frame, inner.cr_frame.f_lineno))
            inner = inner.cr_await
        stack = traceback.StackSummary.extract(frames)
        if self.awaitable is None:
            frame = sys._current_frames().get(self._transaction.thread)
            if frame:
                stack = traceback.extract_stack(frame)
        return "".join(["Traceback (most recent call last):\n", *stack.format()])

    def log(self, level: str, event: str, error: ErrorInfo | None = None) -> None:
        log(level, event, {**self.context._log_keys(), "seconds": round(self.elapsed() / SECOND, 1)}, error)

    # In a cycle

    def prepare(self) -> None:
        """After `acknowledge`, the application's transaction has decided, and it remains to find out how."""
        transaction, release = self._transaction, self.settlement
        if isinstance(release, Release) and (transaction.acknowledgement or transaction.refusal):
            self.settlement = None
            if transaction.roll_back(release, quietly=True) is Verdict.ROLLED_BACK and self.error is None:
                self.error = transaction.rolled_back()

    def written(self) -> None:
        if isinstance(self.settlement, Commit):
            self._transaction.note_commit()

    def write_failed(self, error: Exception) -> None:
        if isinstance(self.settlement, Commit):
            self.settlement = self._transaction.as_failed_commit(error, wait=None)
            self.error = interrupt_behind(error) or error
            self._instances = None
        elif self.settlement:
            log_unsettled(self._ledger, self.settlement, error)
            self.settlement = None

    def close(self) -> None:
        self.closed = True
        self.listener.running.pop(self, None)
        self._transaction.release()
        if self._instances is not None and self._call:
            self._instances.append(self._call)
        self._instances = None
        end_process, self._end_process = self._end_process, None
        if end_process:
            end_process(self._transaction.facts, self.error)
