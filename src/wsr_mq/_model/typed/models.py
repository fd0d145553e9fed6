"""pydantic models, through their own methods."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Iterable
from typing import Any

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
    return isinstance(cls, type) and hasattr(cls, "model_validate_json")


def dump(model: Any) -> Any:
    return model.model_dump(mode="json", by_alias=True, round_trip=True, warnings=False)  # they quote values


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
    try:
        return cls.model_validate_json(text, strict=True), True
    except Exception as error:
        if not any(map(_is_too_strict, _problems(error))):
            raise
    return cls.model_validate_json(text), False


def _problems(error: Exception) -> list[Any]:
    validation_error: Any = sys.modules["pydantic_core"].ValidationError
    return list(validation_error.errors(error)) if isinstance(error, validation_error) else []


def _is_too_strict(problem: Any) -> bool:
    return problem["type"] in _WANTS_AN_OBJECT and isinstance(problem["input"], str | list | dict)


def _find_converted(given: Any, dumped: Any, was_strict: bool) -> Location | None:
    """Where the model holds another kind of value than it was given, if anywhere."""
    steps: Iterable[Any]
    if type(given) is dict and type(dumped) is dict:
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


def _is_converted(given: Any, dumped: Any, was_strict: bool) -> bool:
    """Even strict mode takes true for `Literal[1]` or an enum's 1, "0" for a date, and 0.1 for a Decimal.

    After it, any other difference is the work of the model's own validators.
    """
    if type(given) is str and type(dumped) is str:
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
    problems = _problems(error)
    if not problems:
        return Misfit(f"is refused by its class ({type(error).__name__})")
    kind, location = problems[0]["type"], problems[0]["loc"]
    names = _declared_names(cls)
    if kind == "extra_forbidden":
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
    waiting = [cls.__pydantic_core_schema__]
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
