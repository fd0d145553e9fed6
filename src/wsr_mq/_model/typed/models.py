"""pydantic's models, through their own methods, and its dataclasses, through its `TypeAdapter`."""

from __future__ import annotations

import functools
import json
import re
import sys
from collections.abc import Iterable
from typing import Any, get_origin

from wsr_mq._model.errors import ConfigurationError
from wsr_mq._model.typed.misfit import ANY_KEY, Misfit

Location = tuple[str | int, ...]

_NUMBER = re.compile(r"[-+]?[\d.]+([eE][-+]?\d+)?")
_DATE = re.compile(r"\d{4}-\d\d-\d\d")

# What strict mode says of a JSON value that has passed through a "before" validator, and so counts as a
# Python object: it then wants a real datetime or tuple, which JSON cannot hold.
_WANTS_AN_OBJECT = {
    "is_instance_of",
    "dataclass_exact_type",
    *(f"{name}_type" for name in ("datetime", "date", "time", "time_delta", "tuple", "set", "frozen_set")),
}


def is_model(cls: object) -> bool:
    return _is_base_model(cls) or _is_dataclass(cls)


def _is_base_model(cls: object) -> bool:
    return isinstance(cls, type) and hasattr(cls, "model_validate_json")


def _is_dataclass(cls: object) -> bool:
    origin = get_origin(cls) or cls
    if not isinstance(origin, type) or _is_base_model(origin):
        return False
    return "__pydantic_validator__" in vars(origin)  # a plain subclass only inherits it


@functools.lru_cache(maxsize=1024)
def _adapter(cls: Any) -> Any:
    import pydantic

    return pydantic.TypeAdapter(cls)


def stored_fields(cls: Any) -> dict[str, Any]:
    """Each field's type, by the key that it has in a body."""
    fields = cls.model_fields if _is_base_model(cls) else (get_origin(cls) or cls).__pydantic_fields__
    return {field.serialization_alias or name: field.annotation for name, field in fields.items()}


def dump(model: Any) -> Any:
    options = {"mode": "json", "by_alias": True, "round_trip": True, "warnings": False}  # they quote values
    cls: Any = type(model)
    if _is_dataclass(cls):
        return _adapter(cls).dump_python(model, **options)
    return model.model_dump(**options)


def load(body: object, cls: Any) -> Any:
    if isinstance(body, bytes):
        raise Misfit("is bytes, and not JSON")
    text = json.dumps(body)
    try:
        model, was_strict = _validate(text, cls)
        location = _find_converted(body, dump(model), was_strict)
    except Exception as error:
        raise _misfit(error, cls) from None
    if location is not None:
        raise Misfit("is not of its declared type", _path(location, _declared_names(cls)))
    return model


def _validate(text: str, cls: Any) -> tuple[Any, bool]:
    """The model, and whether strict mode made it."""
    validate_json = _adapter(cls).validate_json if _is_dataclass(cls) else cls.model_validate_json
    try:
        return validate_json(text, strict=True), True
    except Exception as error:
        if not any(map(_is_too_strict, _problems(error))):
            raise
    return validate_json(text), False


def _problems(error: Exception) -> list[Any]:
    validation_error: Any = sys.modules["pydantic_core"].ValidationError
    return list(validation_error.errors(error)) if isinstance(error, validation_error) else []


def _is_too_strict(problem: Any) -> bool:
    if problem["type"] in ("int_type", "enum") and problem["loc"][-1:] == ("[key]",):  # JSON's keys are text
        return True
    return problem["type"] in _WANTS_AN_OBJECT and isinstance(problem["input"], str | list | dict)


def _find_converted(given: Any, dumped: Any, was_strict: bool) -> Location | None:
    """Where the model holds another kind of value than it was given, if anywhere."""
    steps: Iterable[Any]
    if type(given) is dict and type(dumped) is dict:
        for key in given:
            if key not in dumped and _as_int_key(key) in dumped:
                return (key,)
        steps = [key for key in given if key in dumped]
    elif type(given) is list and type(dumped) is list:
        steps = range(min(len(given), len(dumped)))
    else:
        return () if _is_converted(given, dumped, was_strict) else None
    for step in steps:
        location = _find_converted(given[step], dumped[step], was_strict)
        if location is not None:
            return (step, *location)
    return None


def _as_int_key(key: str) -> str | None:
    """pydantic takes "01" and "1.0" for the key 1, which it dumps as "1"."""
    try:
        return str(int(key.partition(".")[0]))
    except ValueError:
        return None


def _is_converted(given: Any, dumped: Any, was_strict: bool) -> bool:
    """Even strict mode takes true for `Literal[1]` or an enum's 1, "0" for a date, and 0.1 for a Decimal.

    After it, any other difference is the work of the model's own validators.
    """
    if type(given) is str and type(dumped) is str:
        if not was_strict and _DATE.fullmatch(given) and dumped.startswith(f"{given}T"):
            return True  # a date was taken for a datetime
        return bool(_NUMBER.fullmatch(given) and _DATE.match(dumped))
    if type(given) is type(dumped):
        return False
    if type(given) is int and type(dumped) is float:
        return given != dumped and abs(given) > 2**53  # it was rounded
    if type(given) is float and type(dumped) is str:
        return not was_strict or bool(_NUMBER.fullmatch(dumped))
    if type(given) is int and dumped == str(given):  # a Decimal, and an exact one
        return False
    return not was_strict or bool(given == dumped)


def _misfit(error: Exception, cls: Any) -> Misfit:
    if isinstance(error, sys.modules["pydantic.errors"].PydanticUserError):
        raise ConfigurationError(
            f"a body cannot be read as {cls.__name__} ({error.code}): define the model and each type it names"
        ) from None
    problems = _problems(error)
    if not problems:
        return Misfit(f"is refused by its class ({type(error).__name__})")
    kind, location = problems[0]["type"], problems[0]["loc"]
    names = _declared_names(cls)
    if kind in ("extra_forbidden", "unexpected_keyword_argument"):
        names.add(location[-1])
    return Misfit(f"is refused by its model ({kind})", _path(location, names))


def _path(location: Location, names: set[str]) -> str:
    path = ""
    for step in location:
        if isinstance(step, int):
            path += f"[{step}]"
        else:
            path += f".{step}" if step in names else ANY_KEY
    return path


def _declared_names(cls: Any) -> set[str]:
    """The texts of the model's schema. These come from the code, and have each field's name and alias."""
    names: set[str] = set()
    seen: set[int] = set()
    waiting = [_adapter(cls).core_schema]
    while waiting:
        part = waiting.pop()
        if isinstance(part, str):
            names.add(part)
        elif isinstance(part, dict | list | tuple) and id(part) not in seen:
            seen.add(id(part))
            waiting.extend(part)
            if isinstance(part, dict):
                waiting.extend(part.values())
    return names
