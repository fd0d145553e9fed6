"""Typed bodies: attrs instances, dataclasses and pydantic models, to and from plain JSON values.

No class name is stored, so the type always comes from the caller. cattrs is imported at its first use, and
pydantic only for a class that was made with it.

What a validator or a converter raises often quotes the value. So it ends here, and only a `Misfit` goes on,
which has a place and a complaint. Its catcher raises outside the `except` block, so that nothing is chained.
"""

from __future__ import annotations

import dataclasses
from typing import Annotated, Any, Literal, get_args, get_origin

import attrs

from wsr_mq._model.errors import ConfigurationError
from wsr_mq._model.text import type_name
from wsr_mq._model.typed import models, times
from wsr_mq._model.typed.misfit import Misfit

__all__ = ["Misfit", "check_type", "dump", "is_same", "is_typed", "load"]


def is_typed(value: object) -> bool:
    """The library's own classes, such as `Message`, are envelopes and not bodies."""
    cls = type(value)
    if cls.__module__.partition(".")[0] == "wsr_mq":
        return False
    return models.is_model(cls) or attrs.has(cls) or dataclasses.is_dataclass(cls)


def check_type(cls: object) -> None:
    """A mistake in the call must not pass for a mismatch, which would reject a sound message."""
    origin, arguments = get_origin(cls), get_args(cls)
    if origin is None:
        is_from_typing = type(cls).__module__ in ("typing", "typing_extensions")  # such as a NewType
        if not (isinstance(cls, type) or is_from_typing):
            raise ConfigurationError(
                f"body_as was given an instance of {type_name(cls)} in place of a type: "
                "give the class itself, as in body_as(Charge) or body_as(list[Charge])"
            )
    elif origin is Annotated:
        check_type(arguments[0])
    elif origin is not Literal:
        for argument in arguments:
            if argument not in (..., None, ()):
                check_type(argument)


def is_same(loaded: object, sent: object) -> bool:
    """Whether they are equal, where two datetimes of one instant count as equal."""
    return loaded == sent or times.with_fixed_offsets(loaded) == times.with_fixed_offsets(sent)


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
