"""Waits for sockets: the library's own waits, and a limit on those that psycopg makes."""

from __future__ import annotations

import select
import time
from collections.abc import Callable, Generator, Sequence
from typing import Any

import psycopg


class Silence(psycopg.OperationalError):
    def __init__(self, seconds: float) -> None:
        super().__init__(f"the server has not answered for {seconds:g} s")


def ready(sockets: Sequence[int], seconds: float, *, write: bool = False) -> bool:
    """Waits until one of them can be read or, with `write`, written."""
    if not hasattr(select, "poll"):  # Windows. Elsewhere, select() refuses descriptors above 1023.
        return any(select.select(sockets, sockets if write else [], sockets, seconds))
    poll = select.poll()
    for socket in sockets:
        poll.register(socket, select.POLLIN | (select.POLLOUT if write else 0))
    return bool(poll.poll(seconds * 1000))


def limited(
    steps: Generator[Any, Any, Any], patience: float, working: Callable[[], bool]
) -> Generator[Any, Any, Any]:
    """Runs one of psycopg's operations, until the server has neither answered nor been seen `working`.

    psycopg sends `steps` what its socket is ready for, and ten times a second that it is ready for nothing.
    """
    heard = asked = time.monotonic()
    try:
        wanted = next(steps)
        while True:
            if events := (yield wanted):
                heard = asked = time.monotonic()
            elif time.monotonic() - heard >= patience:
                raise Silence(patience)
            elif time.monotonic() - asked >= patience / 4:
                seen, asked = working(), time.monotonic()
                heard = asked if seen else heard
            wanted = steps.send(events)
    except StopIteration as end:
        return end.value
