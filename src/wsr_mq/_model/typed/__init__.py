"""Typed bodies: attrs instances, dataclasses and pydantic models, to and from plain JSON values.

No class name is stored, so the type always comes from the caller. cattrs is imported at its first use, and
pydantic only for a class that was made with it.

What a validator or a converter raises often quotes the value. So it ends here, and only a `Misfit` goes on,
which has a place and a complaint. Its catcher raises outside the `except` block, so that nothing is chained.
"""

from __future__ import annotations

import dataclasses
from collections import abc, deque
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
    """Whether they are equal, and so is each field. Two datetimes of one instant count as equal."""
    if loaded == sent and _has_same_parts(loaded, sent):
        return True
    loaded, sent = times.with_fixed_offsets(loaded), times.with_fixed_offsets(sent)
    return loaded == sent and _has_same_parts(loaded, sent)


def _has_same_parts(loaded: Any, sent: Any) -> bool:
    """A class's own `==` may leave fields out, as with `compare=False`."""
    names = _field_names(type(sent))
    if names is not None:
        pairs = [(getattr(loaded, name, None), getattr(sent, name, None)) for name in names]
    elif isinstance(sent, abc.Mapping) and isinstance(loaded, abc.Mapping):
        if loaded.keys() != sent.keys():
            return False
        pairs = [(loaded[key], sent[key]) for key in sent]
    elif isinstance(sent, abc.Set) and loaded == sent:
        twins = {item: item for item in loaded}
        pairs = [(twins[item], item) for item in sent]
    elif isinstance(sent, list | tuple | deque) and isinstance(loaded, type(sent)):
        if len(loaded) != len(sent):
            return False
        pairs = list(zip(loaded, sent, strict=True))
    else:
        return bool(loaded == sent)
    return all(_has_same_parts(*pair) for pair in pairs)


def _field_names(cls: Any) -> list[str] | None:
    if attrs.has(cls):
        return [field.name for field in attrs.fields(cls)]
    if dataclasses.is_dataclass(cls):
        return [field.name for field in dataclasses.fields(cls)]
    if models.is_model(cls):
        return [*cls.model_fields, "model_extra"]
    return None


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
