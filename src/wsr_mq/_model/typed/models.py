"""pydantic models, through their own methods."""

from __future__ import annotations

import json
import sys
from typing import Any

from wsr_mq._model.typed.misfit import ANY_KEY, Misfit

# What strict mode says of a JSON value that has passed through a "before" validator, and so counts as a
# Python object: it then wants a real datetime or tuple, which JSON cannot hold.
_WANTS_AN_OBJECT = {
    "is_instance_of",
    "dataclass_exact_type",
    *(f"{name}_type" for name in ("datetime", "date", "time", "time_delta", "tuple", "set", "frozen_set")),
}


def is_model(cls: object) -> bool:
    main = sys.modules.get("pydantic.main")
    return hasattr(cls, "model_validate_json") and main is not None and main.BaseModel in _bases(cls)


def _bases(cls: object) -> tuple[type, ...]:
    return getattr(cls, "__mro__", ())


def dump(model: Any) -> Any:
    return model.model_dump(mode="json", by_alias=True, round_trip=True, warnings=False)  # they quote values


def load(body: object, cls: Any) -> Any:
    if isinstance(body, bytes):
        raise Misfit("is bytes, and not JSON")
    text = json.dumps(body)
    try:
        model = cls.model_validate_json(text, strict=True)
    except Exception as error:
        _raise_unless_too_strict(error, cls)
        try:
            model = cls.model_validate_json(text)
        except Exception as error:
            raise _misfit(error, _problems(error), cls) from None
    return model


def _problems(error: Exception) -> list[Any]:
    if isinstance(error, sys.modules["pydantic_core"].ValidationError):
        return list(error.errors())
    return []


def _raise_unless_too_strict(error: Exception, cls: Any) -> None:
    problems = _problems(error)
    real = [problem for problem in problems if not _is_too_strict(problem)]
    if real or not problems:
        raise _misfit(error, real, cls) from None


def _is_too_strict(problem: Any) -> bool:
    return problem["type"] in _WANTS_AN_OBJECT and isinstance(problem["input"], str | list | dict)


def _misfit(error: Exception, problems: list[Any], cls: Any) -> Misfit:
    if not problems:
        return Misfit(f"is refused by its class ({type(error).__name__})")
    kind, location = problems[0]["type"], problems[0]["loc"]
    names = _declared_names(cls)
    if kind == "extra_forbidden":
        names.add(location[-1])
    return Misfit(f"is refused by its model ({kind})", _path(location, names))


def _path(location: tuple[str | int, ...], names: set[str]) -> str:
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
