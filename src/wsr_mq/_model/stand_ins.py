"""Exceptions to give to loggers, in place of the real ones.

A real exception leads to its frames, and so to the message that the handler was given. rich, Sentry and
Django's error mails all print those variables. Its attributes can hold a body too, as `JSONDecodeError.doc`
does. Clearing the frames is no way out: one that still runs cannot be cleared, and the exception is not ours.

A stand-in has the class, the text, the notes, the chain and the places of the real one, and nothing else.
"""

from __future__ import annotations

import sys
import traceback
from collections.abc import Iterator
from types import FunctionType, TracebackType
from typing import Any

from wsr_mq._model.errors import Guard
from wsr_mq._model.server_errors import summary
from wsr_mq._model.text import cut, printable, text_of, type_name

_MAX_EXCEPTIONS = 50  # of one chain, with the members of its groups


def slot(error: BaseException, name: str) -> Any:
    """What the interpreter stored as `__name__`, past any property of a subclass."""
    return vars(BaseException)[f"__{name}__"].__get__(error)


def stand_in(error: BaseException) -> BaseException:
    """Never raises, whatever the exception's own methods do."""
    with Guard():
        return _copy_chain(error, set())
    return namesake(type_name(error), text_of(error))


def leads_to_server_error(error: BaseException) -> bool:
    """Whether PostgreSQL reported it, or one in its chain or its group."""
    waiting, seen = [error], set()
    while waiting:
        link = waiting.pop()
        if link is None or id(link) in seen:
            continue
        seen.add(id(link))
        waiting += [slot(link, "cause"), slot(link, "context")]
        with Guard():
            if summary(link):
                return True
            if sys.version_info >= (3, 11) and isinstance(link, BaseExceptionGroup):  # noqa: F821
                waiting += link.exceptions
    return False


def namesake(name: str, text: str, module: str = "builtins") -> BaseException:
    """An exception of a new class, which prints as `name: text`."""
    kind: type[Exception] = type(printable(name), (Exception,), {"__module__": module})
    return kind(_one_line(text))


def _one_line(text: str) -> str:
    return printable(cut(text, 2000))


def _copy_chain(error: BaseException, seen: set[int]) -> BaseException:
    seen.add(id(error))
    copy = _copy(error, seen)
    copy.__traceback__ = _without_variables(slot(error, "traceback"))
    with Guard():
        for note in vars(error).get("__notes__", ()):
            vars(copy).setdefault("__notes__", []).append(_one_line(text_of(note)))
    link = "cause" if slot(error, "suppress_context") else "context"
    earlier = slot(error, link)
    if earlier is not None and id(earlier) not in seen and len(seen) < _MAX_EXCEPTIONS:
        setattr(copy, f"__{link}__", _copy_chain(earlier, seen))
    return copy


def _copy(error: BaseException, seen: set[int]) -> BaseException:
    """It is of the real class if that can show the text without its attributes. No `__init__` is run."""
    kind = type(error)
    text = _one_line(text_of(error))
    module = "builtins"
    with Guard():
        module = text_of(kind.__module__)
        if sys.version_info >= (3, 11) and isinstance(error, BaseExceptionGroup):  # noqa: F821
            first = error.exceptions[: max(1, _MAX_EXCEPTIONS - len(seen))]
            members = [_copy_chain(member, seen) for member in first]
            return BaseExceptionGroup(_one_line(error.message), members)  # noqa: F821
        built_in: Any = next(base for base in kind.__mro__ if base.__module__ == "builtins")
        copy: BaseException = built_in.__new__(kind)
        copy.args = error.args if kind is KeyError else (text,)  # a KeyError's text is its key's repr
        copy.__traceback__ = None  # a frozen class refuses this
        traceback.format_exception_only(copy)  # and an unruly one this
        if str(copy) == text:
            return copy
    return namesake(type_name(error), text, module)


def _blank() -> Iterator[None]:
    yield


def _without_variables(real: TracebackType | None) -> TracebackType | None:
    """Each frame is that of a generator which never ran. A function's frame would lead to its caller's."""
    result = None
    for frame, line in reversed(list(traceback.walk_tb(real))):
        line = max(line or 0, 0)
        code = _blank.__code__.replace(
            co_filename=frame.f_code.co_filename, co_name=frame.f_code.co_name, co_firstlineno=line
        )
        generator = FunctionType(code, {"__name__": frame.f_globals.get("__name__")})()
        result = TracebackType(result, generator.gi_frame, 0, line)
    return result
