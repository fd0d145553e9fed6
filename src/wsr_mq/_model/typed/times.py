"""What Python lacks for times in a body: a text for a duration, and a comparison by instant."""

from __future__ import annotations

import copy
import dataclasses
import re
from collections import abc, deque
from datetime import datetime, timedelta, timezone
from typing import Any

import attrs

from wsr_mq._model.typed import models

# ISO 8601, without years and months, which have no fixed length.
DURATION = re.compile(
    r"""
    (?P<minus>-)? P(?=.)
    ((?P<days>\d+)D)?
    (T(?=.) ((?P<hours>\d+)H)? ((?P<minutes>\d+)M)? ((?P<seconds>\d+)(\.(?P<fraction>\d{1,6}))?S)?)?
    """,
    re.ASCII | re.VERBOSE,
)


def duration_to_text(duration: timedelta) -> str:
    sign = "-" if duration < timedelta(0) else ""
    length = abs(duration)
    fraction = f".{length.microseconds:06}" if length.microseconds else ""
    return f"{sign}P{length.days}DT{length.seconds}{fraction}S"


def duration_from(match: re.Match[str]) -> timedelta:
    parts = match.groupdict("0")
    units = {unit: int(parts[unit]) for unit in ("days", "hours", "minutes", "seconds")}
    length = timedelta(**units, microseconds=int(parts["fraction"].ljust(6, "0")))
    return -length if match["minus"] else length


def with_fixed_offsets(value: object) -> object:
    """A copy in which each aware datetime has its offset in place of its zone.

    In the hour that a zone repeats or skips, Python holds its datetimes unequal to those of any other zone,
    even at the same instant (PEP 495). Such copies compare by instant, under their classes' own `__eq__`.
    """
    replacements: dict[int, Any] = {}
    seen: set[int] = set()
    waiting = [value]
    while waiting:
        part = waiting.pop()
        if isinstance(part, datetime):
            offset = part.utcoffset()
            if offset is not None:
                replacements[id(part)] = part.replace(tzinfo=timezone(offset))
        elif id(part) not in seen:
            seen.add(id(part))
            waiting.extend(_parts(part))
    if not replacements:
        return value
    return copy.deepcopy(value, replacements)  # it takes them for copies that it has made already


def _parts(value: Any) -> list[Any]:
    cls = type(value)
    if isinstance(value, abc.Mapping):
        return [*value.keys(), *value.values()]
    if isinstance(value, list | tuple | set | frozenset | deque):
        return list(value)
    if attrs.has(cls):
        return [getattr(value, field.name, None) for field in attrs.fields(cls)]
    if dataclasses.is_dataclass(cls):
        return [getattr(value, field.name, None) for field in dataclasses.fields(cls)]
    if models.is_model(cls):
        return [*vars(value).values(), value.model_extra]
    return []
