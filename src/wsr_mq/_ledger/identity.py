"""The names that one opening of a manager gives out. A fork gets a new identity.

    owner                        one opening or fork of a manager
    owner.serial                 a holder: a transfer
    owner.serial@pid@host        a holder: a session's transaction, with each dot of the host as a slash
    owner.serial.listener.       a listener's claim of several rows
    owner.serial.listener.seq    the holder of one of them

Nothing here is stored, so a store that is recreated or restored can never repeat a name. That goes for a
transfer's (stream, number) too: a stream belongs to one owner and one transfer queue, and counts in memory.
"""

from __future__ import annotations

import itertools
import os
import socket
import weakref
from collections.abc import Iterator

from wsr_mq._model.clock import Clock
from wsr_mq._model.text import printable


class Identity:
    def __init__(self, clock: Clock, manager: str) -> None:
        self.manager = manager
        # The time comes first so that new ids land together in an index.
        self.owner = f"{clock._time() // 1_000_000:09x}{clock._entropy(8).hex()}"
        self._process = f"@{os.getpid()}@{printable(socket.gethostname()).replace('.', '/')}"
        # This owner's open claims and transactions; any other holder of its is lost. Weak, so that one which
        # an interrupt took from its user gives its messages up.
        self._holders: dict[str, weakref.ref[object]] = {}
        self.enlisting: set[int] = set()  # the threads that are in one of its enlisted functions
        self._messages = itertools.count(1)
        self._serials = itertools.count(1)
        self.streams: dict[str, tuple[str, Iterator[int]]] = {}  # by transfer queue; one may be dropped

    def message_id(self) -> str:
        return f"ID:{self.owner}-{next(self._messages):07x}"

    def token(self) -> str:
        return f"{self.owner}.{next(self._serials)}"

    def session_holder(self) -> str:
        """It names the process, which nothing else in the store does unless it has listeners."""
        return self.token() + self._process

    def hold(self, holder: str, user: object) -> None:
        """Keeps the holder alive until `user` gives it up, or is gone."""
        self._holders[holder] = weakref.ref(user)

    def give_up(self, holder: str, user: object) -> None:
        """Does nothing if the holder has been handed on to another user."""
        reference = self._holders.get(holder)
        if reference and reference() is user:
            self._holders.pop(holder, None)

    def give_up_all(self) -> None:
        self._holders.clear()

    def holds(self, holder: str) -> bool:
        # The claim comes first, as it is given up only once each of its rows has a transaction.
        for name in (holder[: holder.rfind(".") + 1], holder):
            reference = self._holders.get(name)
            if reference and reference() is not None:
                return True
        return False

    def forget_dropped(self) -> None:
        for holder, reference in list(self._holders.items()):
            if reference() is None:
                self._holders.pop(holder, None)

    def number(self, transfer_queue: str) -> tuple[str, int]:
        """The next (stream, number) by which a peer will recognise a message."""
        found = self.streams.get(transfer_queue)
        stream, numbers = found or self.streams.setdefault(transfer_queue, (self.token(), itertools.count()))
        return stream, next(numbers)


def owner_of(holder: str) -> str:
    return holder.partition(".")[0]


def process_of(holder: str) -> tuple[str | None, int | None]:
    """The host and the pid of a session's holder."""
    _, _, process = holder.partition("@")
    pid, _, host = process.partition("@")
    return (host.replace("/", "."), int(pid)) if pid else (None, None)


def listener_of(holder: str) -> int | None:
    parts = holder.split(".")
    return int(parts[2]) if len(parts) > 2 else None


def is_for_several(holder: str) -> bool:
    """Whether it names a listener's claim, whose rows each get a holder of their own."""
    return holder.endswith(".")


def holder_of_row(holder: str, seq: int) -> str:
    return f"{holder}{seq}" if is_for_several(holder) else holder
