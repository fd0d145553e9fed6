"""Draws a trace: for a terminal, with a lane for each manager, or as a Mermaid sequence diagram."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, groupby

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.text import Text

from wsr_mq._cli.output import text
from wsr_mq._diagnosis import is_failure
from wsr_mq._diagnosis.describe import sender_of
from wsr_mq._diagnosis.fold import describe_folded, folded
from wsr_mq._model.events import Event
from wsr_mq._model.text import cut, printable

_TIME = len("00:00:00.000  ")
_LONGEST_NAME = 16  # cells
_LEAST_ROOM = 24  # cells for a description, however narrow the terminal
# Mermaid refuses over 50,000 UTF-16 units or 500 edges. Each line may bring a note of what is left out.
_MERMAID_TEXT, _MERMAID_LINES = 45_000, 240
_LONGEST_LABEL = 600  # characters
_ASCII = str.maketrans("│─├┤●×", "|-++oX")


def _numbered(values: Iterable[str]) -> dict[str, int]:
    return {value: number for number, value in enumerate(dict.fromkeys(values), 1)}


class _Lanes:
    def __init__(self, events: Sequence[Event], ascii_only: bool) -> None:
        self._glyphs = _ASCII if ascii_only else {}
        self._places: dict[str, int] = {}
        self.heading = ""
        for manager in _numbered(event.manager for event in events):
            name = printable(manager)
            self._places[manager] = cell_len(self.heading)
            self.heading += set_cell_size(name, min(max(cell_len(name), 3), _LONGEST_NAME)) + "  "

    def draw(self, event: Event | None = None) -> Text:
        cells = ["│" if at in self._places.values() else " " for at in range(cell_len(self.heading))]
        marks = []
        if event:
            here = self._places[event.manager]
            there = self._places.get(sender_of(event) or "", here)
            left, right = sorted((here, there))
            if left < right:
                cells[left:right] = "─" * (right - left)
                cells[there], cells[here + (-1 if there < here else 1)] = "├>" if there < here else "┤<"
            cells[here] = "×" if is_failure(event) else "●"
            marks = [("not dim bold red" if is_failure(event) else "not dim cyan", left, right + 1)]
        drawn = Text("".join(cells).translate(self._glyphs))
        drawn.stylize("dim")
        for mark in marks:
            drawn.stylize(*mark)
        return drawn


def timeline(events: Sequence[Event], console: Console) -> Iterator[Text]:
    lanes = _Lanes(events, console.options.ascii_only)
    numbers = _numbered(event.message_id for event in events)
    yield Text("UTC".ljust(_TIME) + lanes.heading.rstrip(), "bold")
    day = None
    for event, count in folded(events):
        if day != (day := event.at.date()):
            yield Text.assemble((str(day).ljust(_TIME), "dim"), lanes.draw())
        label = f"#{numbers[event.message_id]} "
        room = max(console.width - _TIME - cell_len(lanes.heading) - len(label), _LEAST_ROOM)
        first, *rest = text(describe_folded(event, count), "red" if is_failure(event) else "").wrap(
            console, room
        )
        time = f"{event.at:%H:%M:%S.%f}"[:-3].ljust(_TIME)
        yield Text.assemble((time, "dim"), lanes.draw(event), (label, "dim"), first)
        for line in rest:
            yield Text.assemble(" " * _TIME, lanes.draw(), " " * len(label), line)
    yield Text()
    for id, number in numbers.items():
        yield text(f"#{number} is {id}", "dim")


def _escaped(words: str) -> str:
    """Mermaid reads much punctuation as syntax or HTML, and `#59;` as the character with that number.

    After "style" or "classDef" it takes a colon that no space follows for CSS, and cuts the label.
    """
    return re.sub(r"[^\w ,.:'()-]|:(?! )|(?<=wrap):", lambda match: f"#{ord(match[0])};", printable(words))


def _units(line: str) -> int:
    return len(line.encode("utf-16-le")) // 2 + 1


def _left_out(count: int) -> str:
    return f"    Note over m1: {count:,} more, left out to fit"


def _fitting(lines: Sequence[str], failures: Sequence[bool], room: int) -> set[int]:
    """The places of the lines to draw: failures before the rest, and both from the ends inward."""
    if len(lines) <= 2 * _MERMAID_LINES and sum(map(_units, lines)) <= room:
        return set(range(len(lines)))
    best = sorted(range(len(lines)), key=lambda at: (not failures[at], min(at, len(lines) - 1 - at)))
    sizes = accumulate(_units(lines[at]) + _units(_left_out(len(lines))) for at in best[:_MERMAID_LINES])
    return {at for at, size in zip(best, sizes, strict=False) if size <= room}


def mermaid(events: Sequence[Event]) -> Iterator[str]:
    lanes = _numbered(name for event in events for name in (sender_of(event), event.manager) if name)
    numbers = _numbered(event.message_id for event in events)

    def line(event: Event, count: int) -> str:
        here = f"m{lanes[event.manager]}"
        words = (
            f"({numbers[event.message_id]}) {_escaped(cut(describe_folded(event, count), _LONGEST_LABEL))}"
        )
        if sender := sender_of(event):
            return f"    m{lanes[sender]}->>{here}: {words}"
        return f"    {here}-x{here}: {words}" if is_failure(event) else f"    Note over {here}: {words}"

    head = ["sequenceDiagram", *(f"    participant m{n} as {_escaped(name)}" for name, n in lanes.items())]
    entries = folded(events)
    lines = [line(*entry) for entry in entries]
    drawn = _fitting(
        lines, [is_failure(event) for event, _ in entries], _MERMAID_TEXT - sum(map(_units, head))
    )
    yield from head
    for fits, places in groupby(range(len(lines)), drawn.__contains__):
        run = [lines[at] for at in places]
        yield from run if fits else [_left_out(len(run))]
