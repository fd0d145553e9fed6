"""attrs classes and dataclasses, through cattrs.

cattrs's own hooks call the type on the value, which makes "None" of None, 2 of 2.5 and a list of "41". So it
keeps the classes, generics and aliases, and the hooks for scalars, collections and unions are replaced.
"""

from __future__ import annotations

import dataclasses
import functools
import re
import types
import typing
from collections import abc, deque
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any, Literal, get_args, get_origin
from uuid import UUID

import attrs

from wsr_mq._model.errors import ConfigurationError, needs
from wsr_mq._model.typed import models, times
from wsr_mq._model.typed.misfit import ANY_KEY, Misfit

with needs("typed"):
    import cattrs
    from cattrs.gen import make_dict_structure_fn
    from cattrs.gen.typeddicts import make_dict_structure_fn as make_typeddict_structure_fn

# Each of these is stored as text. Their parsers take more, such as "1_0", or a date for a datetime.
_TEXT_FORMS: dict[type, re.Pattern[str]] = {
    Decimal: re.compile(r"[-+]?((\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?|Infinity)", re.A),
    UUID: re.compile(r"[0-9a-fA-F]{8}(-?[0-9a-fA-F]{4}){4}[0-9a-fA-F]{8}"),
    date: re.compile(r"\d{4}-\d\d-\d\d"),
    datetime: re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d.*"),
    time: re.compile(r"\d\d:\d\d.*"),
    timedelta: times.DURATION,
}
_INT_KEY = re.compile(r"0|-?[1-9][0-9]*")  # just what str() makes of an int
# What a JSON list is made into, by the declared type.
_COLLECTIONS: dict[object, Callable[[list[Any]], Any]] = {
    list: list,
    tuple: tuple,
    set: set,
    frozenset: frozenset,
    deque: deque,
    abc.Sequence: list,
    abc.MutableSequence: list,
    abc.Set: frozenset,
    abc.MutableSet: set,
}


def dump(value: object) -> Any:
    return _with_text_keys(_converter.unstructure(value))


def _with_text_keys(value: Any) -> Any:
    """JSON's keys are text. A key that was not declared as an int then fails the reading back."""
    if type(value) in (list, tuple):
        return [_with_text_keys(item) for item in value]
    if type(value) is not dict:
        return value
    converted = {}
    for key, item in value.items():
        is_int = isinstance(key, int) and not isinstance(key, bool)
        converted[str(int(key)) if is_int else key] = _with_text_keys(item)
    return converted


def load(body: object, cls: Any, step: str = "") -> Any:
    """`step` is the last part of the path to `body`."""
    try:
        return _converter.structure(body, cls)
    except Exception as error:
        misfit = _misfit(error, cls)
    raise Misfit(misfit.complaint, step + misfit.path)  # a new one, as cattrs has put its note on the old


def _misfit(error: Exception, cls: Any) -> Misfit:
    """Of the first failure among those that cattrs has gathered."""
    if isinstance(error, Misfit):
        return error
    if isinstance(error, ConfigurationError):
        raise error from None
    if isinstance(error, cattrs.StructureHandlerNotFoundError | NameError):
        unknown = error if isinstance(error, NameError) else error.type_
        raise ConfigurationError(
            f"a body cannot be read as {_name(cls)} ({unknown}): use JSON's types, Decimal, datetime, date, "
            "time, timedelta, UUID, enums, and classes that are defined at the top of a module"
        ) from None
    if not isinstance(error, cattrs.ClassValidationError):
        return Misfit(f"is no {_name(cls)}")
    in_fields, in_init = error.group_exceptions()
    if in_fields:
        inner, note = in_fields[0]
        misfit = Misfit("is missing") if isinstance(inner, KeyError) else _misfit(inner, note.type)
        misfit.path = f".{note.name}{misfit.path}"
        return misfit
    # The validators of attrs quote the field's name.
    named = [name for name in _field_types(error.cl) if f"'{name}'" in str(in_init[0])]
    return Misfit(f"is refused by its class ({type(in_init[0]).__name__})", f".{named[0]}" if named else "")


def _name(cls: Any) -> str:
    return str(cls) if get_args(cls) else getattr(cls, "__name__", str(cls))


def _origin(cls: Any) -> Any:
    return get_origin(cls) or cls


def _expect(value: object, kind: type, cls: Any) -> None:
    if type(value) is not kind:
        found = "None" if value is None else f"of type {type(value).__name__}"
        raise Misfit(f"is {found}, and not {_name(cls)}")


def _is_class(cls: Any) -> bool:
    origin = _origin(cls)
    return isinstance(origin, type) and (attrs.has(origin) or dataclasses.is_dataclass(origin))


@functools.lru_cache(maxsize=1024)
def _field_types(cls: Any) -> dict[str, Any]:
    if attrs.has(_origin(cls)):
        return {field.name: field.type for field in attrs.fields(attrs.resolve_types(_origin(cls)))}
    return typing.get_type_hints(_origin(cls))


# The hooks


def _scalar(value: Any, cls: Any) -> Any:
    """cattrs also calls it for subclasses, such as bool and IntEnum."""
    if issubclass(cls, Enum):
        member = cls(value)
        _expect(value, type(member.value), cls)
        if member.value != value:  # `_missing_` has found it
            raise Misfit(f"is no {_name(cls)}")
        return member
    if cls is float and type(value) is int and float(value) == value:  # JSON has one kind of number
        return float(value)
    kind = next(kind for kind in (bool, int, float, str, bytes, types.NoneType) if issubclass(cls, kind))
    _expect(value, kind, cls)
    return value if cls is kind else cls(value)


def _from_text(value: Any, cls: Any) -> Any:
    if cls is Decimal and type(value) is int:  # exact, as a float is not
        return Decimal(value)
    _expect(value, str, cls)
    form = next(_TEXT_FORMS[base] for base in cls.__mro__ if base in _TEXT_FORMS)
    match = form.fullmatch(value)
    if not match:
        raise Misfit(f"is no {_name(cls)}")
    if issubclass(cls, timedelta):
        return times.duration_from(match)
    if issubclass(cls, date | time):
        return cls.fromisoformat(value.replace("Z", "+00:00"))  # Python 3.10 knows no Z
    return cls(value)


def _to_text(value: object) -> object:
    """A field may hold something other than it declares. That is left for the reading back to find."""
    if isinstance(value, timedelta):
        return times.duration_to_text(value)
    if isinstance(value, date | time):
        return value.isoformat()
    return str(value) if isinstance(value, Decimal | UUID) else value


def _matching_choices(value: object, literal: Any) -> list[Any]:
    matching = []
    for choice in get_args(literal):
        stored = choice.value if isinstance(choice, Enum) else choice
        if type(stored) is type(value) and stored == value:
            matching.append(choice)
    return matching


def _literal(value: object, cls: Any) -> Any:
    matching = _matching_choices(value, cls)
    if not matching:
        raise Misfit(f"is no {_name(cls)}")
    return matching[0]


def _collection(value: Any, cls: Any) -> Any:
    _expect(value, list, cls)
    origin, item_types = _origin(cls), get_args(cls)
    is_bare = cls in (tuple, typing.Tuple)  # noqa: UP006
    has_fixed_length = origin is tuple and not is_bare and ... not in item_types
    if has_fixed_length:
        if len(value) != len(item_types):
            raise Misfit(f"has the wrong length for {_name(cls)}")
    else:
        item_types = (item_types[0] if item_types else Any,) * len(value)
    items = [load(item, item_types[index], f"[{index}]") for index, item in enumerate(value)]
    collection = _COLLECTIONS[origin](items)
    if len(collection) != len(items):
        raise Misfit("has an item twice, which a set cannot")
    return collection


def _is_mapping(cls: Any) -> bool:
    origin = _origin(cls)
    return isinstance(origin, type) and issubclass(origin, abc.Mapping) and not _is_typeddict(cls)


def _is_typeddict(cls: Any) -> bool:
    return hasattr(_origin(cls), "__required_keys__")  # those of typing_extensions too


def _mapping(value: Any, cls: Any) -> Any:
    _expect(value, dict, cls)
    key_type, item_type = (*get_args(cls), Any, Any)[:2]
    items = {_key(key, key_type): load(item, item_type, ANY_KEY) for key, item in value.items()}
    if len(items) != len(value):
        raise Misfit("has a key twice")
    return items if isinstance(items, _origin(cls)) else _origin(cls)(items)


def _key(key: str, cls: Any) -> Any:
    try:
        return load(key, cls, ANY_KEY)
    except Misfit:
        if not _INT_KEY.fullmatch(key):
            raise
    return load(int(key), cls, ANY_KEY)


def _union(value: object, cls: Any) -> Any:
    if type(value) in get_args(cls) and not isinstance(value, list | dict):
        return value
    members = [member for member in get_args(cls) if member is not types.NoneType]
    if isinstance(value, dict):
        members = _likeliest_first(members, value)
    misfits = []
    for member in members:
        try:
            return load(value, member)
        except Misfit as misfit:
            misfits.append(misfit)
    inside = [misfit for misfit in misfits if misfit.path]
    raise inside[0] if inside else Misfit(f"is no {_name(cls)}")


def _likeliest_first(members: list[Any], value: dict[str, Any]) -> list[Any]:
    """Unknown keys are ignored, so several classes may fit. The one that ignores the fewest is meant.

    A class whose `Literal` field differs is not tried, or a tree of them would take exponential time.
    """
    distances = {}
    for member in members:
        if not (_is_class(member) or models.is_model(member)):
            distances[member] = (0, 1)
            continue
        fields = models.stored_fields(member) if models.is_model(member) else _field_types(member)
        tags = [name for name in fields if name in value and get_origin(fields[name]) is Literal]
        if len(members) == 1 or all(_matching_choices(value[name], fields[name]) for name in tags):
            ignored = value.keys() - fields.keys()
            absent = fields.keys() - value.keys()
            distances[member] = (len(ignored), len(absent))
    return sorted(distances, key=distances.__getitem__)


def _object_hook(cls: Any) -> Callable[[Any, Any], Any]:
    make_hook = make_typeddict_structure_fn if _is_typeddict(cls) else make_dict_structure_fn
    if attrs.has(_origin(cls)):
        attrs.resolve_types(_origin(cls))
    parameters = getattr(cls, "__parameters__", ())  # those of a generic class that were not given
    from_dict = make_hook(cls[(Any,) * len(parameters)] if parameters else cls, _converter)

    def hook(value: Any, _: Any) -> Any:
        _expect(value, dict, cls)
        return from_dict(value, cls)

    return hook


_converter = cattrs.Converter(unstruct_collection_overrides={abc.Set: list, abc.Sequence: list})
for _cls in (str, bytes, int, float, Enum, types.NoneType):
    _converter.register_structure_hook(_cls, _scalar)
for _cls in _TEXT_FORMS:
    _converter.register_structure_hook(_cls, _from_text)
    _converter.register_unstructure_hook(_cls, _to_text)
_converter.register_structure_hook_func(lambda cls: _origin(cls) is Literal, _literal)
_converter.register_structure_hook_func(lambda cls: _origin(cls) in _COLLECTIONS, _collection)
_converter.register_structure_hook_func(_is_mapping, _mapping)
_converter.register_structure_hook_func(lambda cls: _origin(cls) in (typing.Union, types.UnionType), _union)
_converter.register_structure_hook_factory(_is_class, _object_hook)
_converter.register_structure_hook_factory(_is_typeddict, _object_hook)
_converter.register_structure_hook_func(models.is_model, models.load)
_converter.register_unstructure_hook_func(models.is_model, models.dump)
