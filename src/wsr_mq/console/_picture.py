"""Lays out the managers in a line, with an arc for each pair that transfer queues join."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence
from itertools import accumulate

import attrs

from wsr_mq._model.text import printable
from wsr_mq._model.trouble import LEVELS, Health, Level, worst
from wsr_mq.console._sites import Answer, Site

_MAX_PEERS, _MAX_LINKS = 8, 40
_MAX_ACROSS = 5  # boxes
_WIDTH, _HEIGHT = 164, 60  # of a box


@attrs.frozen
class Box:
    name: str
    note: str
    level: str
    site: Site | None


@attrs.frozen
class Link:
    """All the transfer queues from one manager to another, the worst first."""

    site: Site
    peer: str
    queues: list[Health]

    @property
    def level(self) -> Level:
        return self.queues[0].level

    @property
    def depth(self) -> int:
        return sum(queue.vitals.stats.depth for queue in self.queues)


@attrs.frozen
class Arc:
    link: Link
    path: str
    x: float  # of its middle
    y: float


@attrs.frozen
class Drawing:
    across: bool
    view: tuple[float, float, float, float]
    boxes: list[tuple[Box, float, float]]  # with their centres
    arcs: list[Arc]


@attrs.frozen
class Picture:
    drawings: list[Drawing]  # the style sheet shows the one that fits the screen
    left_out: int  # links
    box_size: tuple[int, int] = (_WIDTH, _HEIGHT)


def picture(answers: Sequence[Answer[list[Health]]]) -> Picture:
    boxes = [_box(answer) for answer in answers]
    shown = {box.name for box in boxes}
    links = [link for answer in answers for link in _links(answer, shown)]
    links.sort(key=lambda link: LEVELS.index(link.level))
    peers = list(dict.fromkeys(link.peer for link in links if link.peer not in shown))[:_MAX_PEERS]
    # A remote that has never answered has told no name, so it may be any of these peers.
    named = [box for box in boxes if box.site and box.name != box.site.url]
    note = "Not in this console"
    if peers and len(named) < len(boxes):
        boxes, note = named, "Not reached"
    boxes += [Box(peer, note, "unknown", None) for peer in peers]
    drawn = [link for link in links if link.peer in shown or link.peer in peers][:_MAX_LINKS]
    ways = (True, False) if len(boxes) <= _MAX_ACROSS else (False,)
    return Picture([_draw(boxes, drawn, across) for across in ways], len(links) - len(drawn))


def fit(text: str, columns: int) -> str:
    """SVG neither wraps nor cuts text. A Japanese character takes two columns."""
    text = printable(text)
    ends = list(accumulate(1 + (unicodedata.east_asian_width(letter) in "WF") for letter in text))
    return text if not ends or ends[-1] <= columns else text[: sum(end < columns for end in ends)] + "…"


def _links(answer: Answer[list[Health]], shown: set[str]) -> list[Link]:
    by_peer: dict[str, list[Health]] = {}
    for queue in answer.value or ():
        if destination := queue.vitals.stats.destination:  # manager/queue, and either name may hold a slash
            known = (name for name in shown if destination.startswith(f"{name}/"))
            peer = max(known, key=len, default=destination.partition("/")[0])
            by_peer.setdefault(peer, []).append(queue)
    return [Link(answer.site, peer, queues) for peer, queues in by_peer.items()]


def _box(answer: Answer[list[Health]]) -> Box:
    site = answer.site
    if answer.value is None:
        return Box(site.name, "Unreachable", "bad unknown", site)
    levels = [queue.level for queue in answer.value]
    level = worst(levels)
    if level == "calm":
        return Box(site.name, "No trouble", level, site)
    count = levels.count(level)
    note = f"{count:,} queue{'s' * (count > 1)} {'in trouble' if level == 'bad' else 'to watch'}"
    return Box(site.name, note, level, site)


def _draw(boxes: list[Box], links: list[Link], across: bool) -> Drawing:
    """Arcs that lead forward bow to one side of the line, and those that lead back to the other."""
    step, edge, bow = (_WIDTH + 84, _HEIGHT / 2, 40) if across else (_HEIGHT + 40, _WIDTH / 2, 40)
    length = _WIDTH if across else _HEIGHT

    def point(along: float, aside: float) -> tuple[float, float]:
        return (along, aside) if across else (aside, along)

    places = {box.name: place for place, box in reversed(list(enumerate(boxes)))}
    sites = [box.site for box in boxes]
    arcs, reach = [], {1: edge + 4, -1: edge + 4}
    for link in links:
        start, end = sites.index(link.site), places[link.peer]
        span, way = abs(end - start), 1 if end >= start else -1
        inset = way * length * 0.25 / max(span, 1) ** 2  # longer arcs stay outside shorter ones
        first, last = start * step + inset, end * step - inset
        rise = bow * max(span, 1) ** 0.75
        near, far = -way * (edge + 2), -way * (edge + rise * 4 / 3)
        points = (point(first, near), point(first, far), point(last, far), point(last, near))
        path = "M{} C{} {} {}".format(*(f"{x:.0f},{y:.0f}" for x, y in points))
        arcs.append(Arc(link, path, *point(round((first + last) / 2), round(-way * (edge + rise)))))
        reach[way] = max(reach[way], round(edge + rise + (16 if across else 32)))
    view = (
        *point(-length / 2 - 4, -reach[1]),
        *point((len(boxes) - 1) * step + length + 8, sum(reach.values())),
    )
    return Drawing(across, view, [(box, *point(place * step, 0)) for place, box in enumerate(boxes)], arcs)
