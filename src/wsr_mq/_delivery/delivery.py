"""One run of a handler against its time limit. Either its worker settles it or the supervisor does."""

from __future__ import annotations

import sys
import threading
import traceback

from wsr_mq._delivery.context import Context
from wsr_mq._delivery.loop import Task
from wsr_mq._delivery.transaction import Transaction
from wsr_mq._ledger.ledger import Ledger
from wsr_mq._model.clock import SECOND
from wsr_mq._model.errors import HandlerTimeout
from wsr_mq._model.message import ErrorInfo


class Delivery:
    def __init__(self, ledger: Ledger, transaction: Transaction, time_limit: int | None) -> None:
        self.context = Context(ledger, transaction)
        self.task = Task(lambda: transaction.acknowledgement is not None)  # for an async handler
        self.abandoned = False
        self._clock = ledger.clock
        self._transaction = transaction
        self._limit = time_limit
        self._began = ledger.clock._monotonic()
        if time_limit is not None:
            transaction.deadline = self._began + time_limit
        self._timeout: HandlerTimeout | None = None
        self._ending = threading.Lock()

    def elapsed(self) -> int:
        return self._clock._monotonic() - self._began

    @property
    def acknowledged(self) -> bool:
        return self.task.spared()

    def _late(self) -> bool:
        return self._limit is not None and self.elapsed() > self._limit

    def end(self) -> HandlerTimeout | None:
        """The handler has returned. If that was too late, its message has been settled."""
        with self._ending:
            if not self.context._over:
                self.context._over = True
                if self._late() and not self.acknowledged:
                    self._time_out(None, "")
            return self._timeout

    def abandon(self, grace: float | None) -> bool:
        """From another thread. Returns False if the handler has returned, or is not late after all."""
        with self._ending:
            if self.context._over or not (grace is not None or self._late()):
                return False
            self._transaction.time_is_up()
            self.context._over = self.abandoned = True
            frame = sys._current_frames().get(self.context._thread)
            stack = self.task.stack() or (traceback.extract_stack(frame) if frame else [])
            self.task.cancel()
            self._time_out(
                grace, "".join(["Traceback (most recent call last):\n", *traceback.format_list(stack)])
            )
            return True

    def _time_out(self, grace: float | None, stack: str) -> None:
        if grace is None:
            text = f"past its time limit of {(self._limit or 0) / SECOND:g} s: speed it up, or raise that"
        else:
            text = f"past the grace of {grace:g} s at shutdown: make it quicker, or raise the grace"
        error = self._timeout = HandlerTimeout(f"the handler ran {text}", queue=self.context._row.queue)
        name = type(error).__name__
        info = ErrorInfo(name, str(error), stack and f"{stack}{name}: {error}\n")
        self._transaction.roll_back(info, None, quietly=True)
