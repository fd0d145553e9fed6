"""The calls of an `Inspector` as JSON, as docs/wire.md describes them, and how a server answers one."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Mapping
from typing import Any, get_type_hints

import attrs

from wsr_mq._model import errors
from wsr_mq._model.errors import ConfigurationError, JMSException, StoreError
from wsr_mq._model.inspection import Inspector
from wsr_mq._model.log import log
from wsr_mq._model.message import error_info
from wsr_mq._model.text import quoted, type_name
from wsr_mq._wire import values
from wsr_mq._wire.client import PeerError
from wsr_mq._wire.post import NetworkError
from wsr_mq._wire.values import Malformed, Reader

CONTENT_TYPE = "application/vnd.wsr-mq.inspect+json"
MAX_REQUEST = 2**20  # bytes
MAX_ANSWER = 32 * 2**20  # bytes

ERRORS: Mapping[str, type[JMSException]] = {
    cls.__name__: cls
    for cls in (*vars(errors).values(), PeerError, NetworkError)
    if isinstance(cls, type) and issubclass(cls, JMSException)
}


@attrs.frozen
class Request:
    call: str
    arguments: dict[str, Any] = attrs.field(factory=dict)


@attrs.frozen
class Failure:
    type: str  # a key of ERRORS, unless a later release sent it
    code: str
    text: str
    manager: str | None = None
    queue: str | None = None


@attrs.frozen
class Call:
    is_property: bool
    signature: inspect.Signature  # without self
    arguments: Mapping[str, Reader]
    result: Reader


@functools.cache
def calls() -> Mapping[str, Call]:
    """The protocol's members, and so nothing else that an inspector may have."""
    return {name: _call(member) for name, member in vars(Inspector).items() if not name.startswith("_")}


def _call(member: Any) -> Call:
    function = getattr(member, "fget", member)
    readers = {name: values.reader(hint) for name, hint in get_type_hints(function).items()}
    result = readers.pop("return")
    return Call(function is not member, inspect.signature(functools.partial(function, None)), readers, result)


def answer(inspector: Inspector, data: bytes) -> bytes:
    try:
        reply = values.dumps({"result": _run(inspector, data)})
    except JMSException as error:
        if isinstance(error, StoreError):
            log("error", "store.failed", {"manager": inspector.name}, error_info(error))
        return failure(error)
    except Exception as error:
        log("error", "http.failed", {"manager": inspector.name}, error_info(error))
        return failure(PeerError(f"the call failed with {type_name(error)}: see http.failed in its log"))
    if len(reply) > MAX_ANSWER:
        text = f"the answer is over the limit of {MAX_ANSWER:,} bytes: ask for less, or open the store itself"
        return failure(NetworkError(text, error_code="too_large"))
    return reply


def failure(error: JMSException) -> bytes:
    known = next(cls.__name__ for cls in type(error).__mro__ if cls.__name__ in ERRORS)
    return values.dumps({"error": Failure(known, error.error_code, str(error), error.manager, error.queue)})


def _run(inspector: Inspector, data: bytes) -> object:
    try:
        request = values.reader(Request)(values.loads(data))
        call = calls().get(request.call)
        if call is None or request.arguments.keys() - call.arguments.keys():
            raise PeerError(
                f"this release has no call {quoted(request.call)} with those arguments: upgrade it"
            )
        arguments = {name: call.arguments[name](value) for name, value in request.arguments.items()}
        call.signature.bind(**arguments)
    except (Malformed, TypeError) as error:
        raise ConfigurationError(f"the call is not valid ({error}): correct its arguments") from None
    member = getattr(inspector, request.call)
    return member if call.is_property else member(**arguments)
