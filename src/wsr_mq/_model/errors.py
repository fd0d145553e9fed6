"""The exceptions, and the three ways in which the library handles those that pass through it.

Each class has a default `error_code`, which a raise may make more specific. `needs` turns a failed import
into advice, `located` adds the manager and queue to an error, and `Guard` stops what users' code raises.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import threading
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, Literal, ParamSpec, TypeVar


class JMSException(Exception):
    """The base of every error that the library raises. Its text names the cause and the remedy."""

    error_code: str = "jms_error"

    def __init__(
        self,
        text: str,
        *,
        error_code: str | None = None,
        manager: str | None = None,
        queue: str | None = None,
        linked_exception: BaseException | None = None,
    ) -> None:
        super().__init__(text)
        self.error_code = error_code or self.error_code
        self.manager = manager
        self.queue = queue
        self.linked_exception = linked_exception


class InvalidDestinationError(JMSException):
    """The queue does not exist, or is of a kind that does not allow the call."""

    error_code = "unknown_queue"


class QueueFullError(JMSException):
    """The queue is at its capacity."""

    error_code = "queue_full"


class QueuePausedError(JMSException):
    """The queue is paused for sending."""

    error_code = "queue_paused"


class MessageFormatError(JMSException):
    """A body, header or property cannot be stored as it is."""

    error_code = "bad_message"


class InvalidSelectorError(JMSException):
    """The text is not a JMS selector."""

    error_code = "bad_selector"


class ConfigurationError(JMSException):
    """An option or argument is wrong."""

    error_code = "bad_option"


class IllegalStateError(JMSException):
    """The call is not allowed at this point, for example after `close()`."""

    error_code = "illegal_state"


class TransactionRolledBackError(JMSException):
    """The commit did not happen, and none of the transaction's work was kept."""

    error_code = "rolled_back"


class HandlerTimeout(JMSException):
    """A delivery ran past its time limit. It is recorded, and never raised inside the handler."""

    error_code = "time_limit"


class StoreError(JMSException):
    """The database failed."""

    error_code = "store_failed"


class ApplicationError(Exception):
    """A user-defined exception: raised by a handler or service to say that the request itself is wrong."""

    # Defaults for subclasses whose own __init__ does not call this one.
    code: str | None = None
    actor: str | None = None
    detail: object = None

    def __init__(
        self, text: str = "", *, code: str | None = None, actor: str | None = None, detail: object = None
    ) -> None:
        super().__init__(text)
        self.code = self.code if code is None else code
        self.actor = self.actor if actor is None else actor
        self.detail = self.detail if detail is None else detail


class MissingExtraError(ConfigurationError, ImportError):
    """An optional dependency is not installed."""

    error_code = "missing_extra"


# As in pyproject.toml. wsr_mq is on no package index, so advice to install `wsr_mq[extra]` could fail, or
# fetch a stranger's package of that name.
_PACKAGES = {
    "cli": ["click>=8.2", "rich>=13.9"],
    "console": ["flask>=3.1", "cheroot>=10.0.1,<12"],
    "cron": ["cronsim>=2.6"],
    "django": ["django>=5.2", "asgiref>=3.12"],
    "http": ["lxml>=5", "urllib3>=2.7", "cheroot>=10.0.1,<12"],
    "otel": ["opentelemetry-api>=1.30"],
    "postgres": ["psycopg[binary]>=3.2.1"],
    "testing": ["pytest>=8", "hypothesis>=6.100"],
    "typed": ["cattrs>=24.1"],
}


@contextlib.contextmanager
def needs(extra: str) -> Iterator[None]:
    """Has a failed import inside it say what to install."""
    try:
        yield
    except MissingExtraError:
        raise
    except ImportError as error:
        packages = " ".join(f'"{package}"' for package in _PACKAGES[extra])
        raise MissingExtraError(
            f"this feature needs the {extra!r} extra ({error}): pip install {packages}",
            linked_exception=error,
        ) from error


P = ParamSpec("P")
T = TypeVar("T")


# Whether this thread or task is inside one of the library's calls. If it is, and yet the application makes
# another, that comes from a signal handler or an enlisted function, and the first call may be holding a lock.
# A call that is "asleep" holds none.
in_call: ContextVar[Literal["no", "busy", "asleep", "enlisted"]] = ContextVar("wsr_mq.in_call", default="no")


def located(method: Callable[P, T]) -> Callable[P, T]:
    """For a public method. Its errors name its object's manager, and the queue that is its first argument.

    The code that raises an error thus need not know where it runs.
    """
    first_argument = inspect.unwrap(method).__code__.co_varnames[1:2]  # after self, if there is one
    takes_queue = first_argument in (("queue",), ("name",), ("dead_queue",))

    @functools.wraps(method)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
        outer = in_call.get()
        try:
            in_call.set("busy")
            return method(*args, **kwargs)
        except JMSException as error:
            target: Any = args[0]
            error.manager = error.manager or (getattr(target, "_ledger", None) or target._manager).name
            queue = args[1] if len(args) > 1 else kwargs.get("queue")
            if takes_queue and isinstance(queue, str):
                error.queue = error.queue or queue
            raise
        finally:
            in_call.set(outer)

    return wrapper


def is_interrupt(error: BaseException) -> bool:
    """Python raises Ctrl-C on the main thread alone. Elsewhere it is one more exception."""
    # isinstance() would ask the exception for its __class__.
    return (
        issubclass(type(error), KeyboardInterrupt) and threading.current_thread() is threading.main_thread()
    )


def is_wrong_type(error: BaseException | None) -> bool:
    """Whether `body_as` has refused a body, which no retry can mend."""
    return issubclass(type(error), MessageFormatError) and vars(error).get("error_code") == "wrong_type"


def is_reply_not_allowed(error: BaseException | None) -> bool:
    """Whether a peer has named a reply queue that is not its to name, which no retry can mend."""
    return issubclass(type(error), JMSException) and vars(error).get("error_code") == "reply_not_allowed"


class Guard:
    """Suppresses whatever users' code raises, `SystemExit` included. Only a real Ctrl-C goes on.

    One guard may serve many threads at once.
    """

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if error is None or is_interrupt(error):
            return False
        self.caught(error)
        return True

    def caught(self, error: BaseException) -> None:
        """For a subclass that reports what it suppresses."""
