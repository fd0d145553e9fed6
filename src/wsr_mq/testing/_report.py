"""What a failing simulation prints: the faults, a short history, and none of the library's log."""

from __future__ import annotations

import contextlib
import re
import sys
import traceback
from collections.abc import Iterator, Sequence

import structlog
from structlog.typing import EventDict

from wsr_mq._diagnosis.describe import at_hub, describe
from wsr_mq._model.clock import SECOND
from wsr_mq._model.events import Event, without_annotations
from wsr_mq._model.log import log
from wsr_mq._model.text import cut, printable
from wsr_mq.testing._faults import Fault

Entry = tuple[int, str, Event | str]  # when, where and what

_FAULTS_SHOWN = 5
_LINES_SHOWN = 24
_WIDTH = 200  # characters
_ID = re.compile(r"ID:\w+(\w{4})-0*([0-9a-f]+)")  # the end of the sender's random name, and its counter


def history_line(entry: Entry) -> str:
    at, where, what = entry
    text = what if isinstance(what, str) else f"{what.message_id} {describe(what)}"
    return f"{at / SECOND:10.3f}s  {printable(where)}: {text}"


def report(seed: int, replay: str, faults: Sequence[Fault], entries: Sequence[Entry]) -> str:
    names = set(map(repr, faults))
    struck = [n for n, (*_, what) in enumerate(entries) if isinstance(what, str) and what in names]
    lines = ["Faults:" if faults else "No fault struck."]
    lines += [history_line(entries[n]) for n in struck[:_FAULTS_SHOWN]]
    if len(struck) > _FAULTS_SHOWN:
        lines.append(f"    (and {len(struck) - _FAULTS_SHOWN} more in .faults)")
    lines.append(f"The seed is {seed}. Replay with {replay}. History:")
    return "\n".join([*lines, *_short_history(entries, struck[:_FAULTS_SHOWN])])


def _short_history(entries: Sequence[Entry], struck: Sequence[int]) -> Iterator[str]:
    """The lines nearest to a fault or to the end. An id is whole only where it first appears."""
    seen: set[str] = set()

    def shorten(id: re.Match[str]) -> str:
        text = f"{id[1]}-{id[2]}" if id[0] in seen else id[0]
        seen.add(id[0])
        return text

    marks = [*struck, len(entries)]
    nearest = sorted(range(len(entries)), key=lambda n: min(abs(n - mark) for mark in marks))
    services, expected = _services(entries), 0
    for n in sorted(nearest[:_LINES_SHOWN]):
        if n > expected:
            yield f"    ({n - expected} more in .history)"
        expected = n + 1
        line, what = history_line(entries[n]), entries[n][2]
        if isinstance(what, Event) and (service := services.get(what.message_id)):
            line = line.replace(what.message_id, f"{what.message_id} [{service}]", 1)
        yield cut(_ID.sub(shorten, line), _WIDTH)


def _services(entries: Sequence[Entry]) -> dict[str, str]:
    """By message id, the service whose call the message belongs to."""
    return {
        what.message_id: printable(str(service))
        for *_, what in entries
        if isinstance(what, Event)
        and at_hub(what)
        and (service := without_annotations(what).facts.get("service"))
    }


@contextlib.contextmanager
def without_simulated_logs() -> Iterator[None]:
    """Drops the lines that the library logs inside a simulation, whose history tells the same."""
    processors = structlog.get_config()["processors"]  # changed in place, as cached loggers share the list
    if not isinstance(processors, list) or any(
        isinstance(p, structlog.testing.LogCapture) for p in processors
    ):
        yield
        return
    processors.insert(0, _drop_simulated)
    try:
        yield
    finally:
        with contextlib.suppress(ValueError):
            processors.remove(_drop_simulated)


def _drop_simulated(logger: object, level: str, line: EventDict) -> EventDict:
    """Only the stack tells: `context.log` shares the library's logger, and any manager may have any name."""
    by_library = False
    for frame, _ in traceback.walk_stack(sys._getframe()):
        by_library = by_library or frame.f_code is log.__code__
        if by_library and frame.f_globals.get("__package__") == __package__:
            raise structlog.DropEvent
    return line
