"""Typed bodies: attrs instances, dataclasses and pydantic models, to and from plain JSON values.

No class name is stored, so the type always comes from the caller. cattrs is imported at its first use, and
pydantic never: a model brings its own methods.

What a validator or a converter raises often quotes the value. So it ends here, and only a `Misfit` goes on,
which has a place and a complaint. Its catcher raises outside the `except` block, so that nothing is chained.
"""

from __future__ import annotations

import dataclasses
from typing import Any

import attrs

from wsr_mq._model.typed import models
from wsr_mq._model.typed.misfit import Misfit

__all__ = ["Misfit", "dump", "is_typed", "load"]


def is_typed(value: object) -> bool:
    """The library's own classes, such as `Message`, are envelopes and not bodies."""
    cls = type(value)
    if cls.__module__.partition(".")[0] == "wsr_mq":
        return False
    return models.is_model(cls) or attrs.has(cls) or dataclasses.is_dataclass(cls)


def dump(value: object) -> Any:
    """Only reading the result back can tell whether it is complete."""
    if models.is_model(type(value)):
        return models.dump(value)
    from wsr_mq._model.typed import classes

    return classes.dump(value)


def load(body: object, cls: Any) -> Any:
    """`body` is as a receiver gets it. Raises `Misfit`."""
    if models.is_model(cls):
        return models.load(body, cls)
    from wsr_mq._model.typed import classes

    return classes.load(body, cls)
