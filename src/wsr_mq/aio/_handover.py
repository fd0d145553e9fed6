"""One attempt to take messages on a thread, for a task that may be cancelled at any moment.

What the attempt commits is either accepted by the task, which then returns it without another await,
or given back. Never both, and never neither.
"""

from __future__ import annotations

import threading

from wsr_mq._delivery.receive import Receive
from wsr_mq._delivery.receiver import Withdrawal
from wsr_mq._delivery.transaction import Transaction
from wsr_mq._ledger import undo
from wsr_mq._ledger.change import log_keys
from wsr_mq._ledger.claim import Claimed, Miss, Outcome
from wsr_mq._ledger.ledger import Ledger
from wsr_mq._model.errors import JMSException, StoreError
from wsr_mq._model.events import DISCARDED
from wsr_mq._model.log import log
from wsr_mq._model.message import error_info


class Handover:
    """Without a transaction, it acknowledges what it takes."""

    def __init__(self, ledger: Ledger, transaction: Transaction | None) -> None:
        self._ledger = ledger
        self._transaction = transaction
        self._outcome: Outcome = Miss.EMPTY
        self._withdrawal = Withdrawal()
        self._deciding = threading.RLock()  # between the task and a close(); never held over I/O
        self._working = threading.Lock()

    def take(self, receive: Receive, groups: bool) -> None:
        with self._working:
            try:
                self._withdrawal.check()
                self._outcome = receive.attempt(self._transaction, self._withdrawal, groups=groups)
            except Exception:
                self._ledger.bell.ring(receive.queue)  # others may have skipped the rows that this had locked
                raise

    def accept(self) -> Outcome:
        with self._deciding:
            self._withdrawal.check()
            outcome, self._outcome = self._outcome, Miss.EMPTY
        return outcome

    def withdraw(self) -> bool:
        """Returns whether there may be something to give back."""
        with self._deciding:
            return self._withdrawal.withdraw()

    def give_back(self, *, last_try: bool) -> bool:
        """Waits for the attempt to end, and undoes it. Returns False if it must be called again."""
        with self._working:
            taken = self._outcome.taken if isinstance(self._outcome, Claimed) else ()
            try:
                if taken:
                    work = undo.unclaim if self._transaction else undo.unacknowledge
                    self._ledger.write(lambda change: work(change, taken))
            except JMSException as error:
                again = isinstance(error, StoreError) and not last_try
                # A claim comes back by itself in the end, and an acknowledged message does not.
                event = "store.failed" if again or self._transaction else DISCARDED
                for row, _ in taken:
                    keys = {**log_keys(row, threading.get_ident()), "manager": self._ledger.name}
                    log("error", event, {**keys, "reason": "cancelled_receive"}, error_info(error))
                if again:
                    return False
            self._outcome = Miss.EMPTY
            return True
