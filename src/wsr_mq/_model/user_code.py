"""Users' functions: refuses one whose body would never run, and ends a process that one has forked."""

from __future__ import annotations

import contextlib
import inspect
import os
import sys
import traceback

from wsr_mq._model.errors import ConfigurationError
from wsr_mq._model.text import quoted


def check_plain_function(function: object, where: str) -> None:
    if not callable(function) or inspect.iscoroutinefunction(function):
        raise ConfigurationError(
            f"{where} was given {quoted(function)}: give a plain function, not an async one"
        )


def check_ran(result: object) -> None:
    """A call that only made a generator or a coroutine has done none of its work."""
    if result is None:  # as from nearly every handler
        return
    if inspect.isgenerator(result) or inspect.isasyncgen(result) or inspect.iscoroutine(result):
        if inspect.iscoroutine(result):
            result.close()  # or Python would warn of it later, at some other line
        raise ConfigurationError(
            f"the function returned a {type(result).__name__}, so its body never ran: use a plain function"
        )


def end_if_forked(pid: int, error: BaseException | None) -> None:
    """A child that has left its function must not go on with the parent's work. It ends as a script would."""
    if os.getpid() != pid:
        end_forked_child(error)


def end_forked_child(error: BaseException | None) -> None:
    status = 1
    with contextlib.suppress(BaseException):
        code = error.code if isinstance(error, SystemExit) else error
        if code is None or isinstance(code, int):
            status = (code or 0) & 0xFF
        elif code is error:
            traceback.print_exception(error)
        else:
            print(code, file=sys.stderr)
        sys.stdout.flush()
        sys.stderr.flush()
    os._exit(status)
