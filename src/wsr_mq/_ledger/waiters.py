"""Who waits for which queue in this process: receiving threads, receiving tasks, listeners and transfers.

A waiter joins its queue's line. Then, over and over, it arms itself, tries to claim, and sleeps. As it is
armed before it looks, a commit between the look and the sleep still wakes it.

A commit wakes one waiter only, and reads nothing. That one may be the wrong one, as its selector may not
match, or one may not be enough. So the commit also marks the line as changed, and the waiter that next ends
an attempt looks at the queue for the others: see `Receiver.pass_on`. The housekeeper's poll does the same,
which covers a waiter that was woken and cannot run.
"""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING

from wsr_mq._model.selector import Selector

if TYPE_CHECKING:
    from wsr_mq._ledger.change import Change


class Line:
    def __init__(self) -> None:
        self.members: set[Waiter] = set()
        self.asleep: dict[Waiter, bool] = {}  # in the order in which they armed themselves
        self.changed = False

    def first_asleep(self) -> Waiter | None:
        while True:
            try:
                return next(iter(self.asleep), None)
            except RuntimeError:  # another thread has changed the dict
                continue


class Waiter:
    """A subclass says how it is woken."""

    def __init__(self, queue: str, selector: Selector | None) -> None:
        self.queue = queue
        self.selector = selector
        self.line = Line()  # its queue's, once it has joined
        # Its last attempt left a matching message that it could not have yet, so each poll wakes it.
        self.passed_over = False

    def on_wake(self) -> bool:
        """Called on any thread, so it must not block. Returns False if the waiter cannot run just now."""
        raise NotImplementedError

    def join_commit(self, change: Change) -> None:
        """The write that is about to wake it has not committed yet, and can make its claim as well."""

    @property
    def asleep(self) -> bool:
        return self in self.line.asleep

    def arm(self) -> None:
        self.line.asleep[self] = True

    def disarm(self) -> None:
        self.line.asleep.pop(self, None)

    def wake(self) -> bool:
        """Returns whether it was asleep, and will look now."""
        try:
            return self.line.asleep.pop(self, False) and self.on_wake()
        except BaseException:  # an interrupt must not leave it disarmed, and sleeping
            self.on_wake()
            raise


class Waiters:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.lines: dict[str, Line] = {}  # by queue, for as long as somebody waits for it
        self._lock = threading.RLock()

    def join(self, waiter: Waiter) -> None:
        with self._lock:
            waiter.line = self.lines.setdefault(waiter.queue, waiter.line)
            waiter.line.members.add(waiter)

    def leave(self, waiter: Waiter, *, served: bool = False) -> None:
        """Unless it has been `served`, a wake-up that it has not acted on goes to the next in line."""
        line = waiter.line
        unused_wakeup = not (served or waiter.asleep)
        with self._lock:
            waiter.disarm()
            line.members.discard(waiter)
            if not line.members and self.lines.get(waiter.queue) is line:
                del self.lines[waiter.queue]
        if unused_wakeup or line.changed:
            self.notify(waiter.queue)

    def notify(self, queue: str) -> None:
        """The queue may have a message for somebody."""
        line = self.lines.get(queue)
        if line is None:
            return
        if len(line.members) > 1:
            line.changed = True
        waiter = line.first_asleep()
        while waiter is not None and not waiter.wake():
            waiter = line.first_asleep()

    def wake_line(self, queue: str) -> None:
        line = self.lines.get(queue)
        for waiter in list(line.asleep) if line else []:
            waiter.wake()

    def wake_all(self) -> None:
        for queue in list(self.lines):
            self.wake_line(queue)
