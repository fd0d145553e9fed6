"""Requests and replies, and how they are laid out as ordinary messages."""

from __future__ import annotations

import re
import string
from typing import Any, TypeVar
from urllib.parse import quote

import attrs

from wsr_mq._model.calls import (
    CALL_ID,
    CALL_TOKEN,
    CANCEL,
    COMMON_ID,
    FAULT_TYPE,
    HUBS_PRIVATE,
    KEY,
    REPLY_QUEUE,
    REQUEST_DUE,
    REQUEST_ID,
    SERVICE,
    SIGNAL,
    STEP_ID,
    common_id_of,
)
from wsr_mq._model.codec import body_as
from wsr_mq._model.errors import ApplicationError, MessageFormatError
from wsr_mq._model.message import Message, Property
from wsr_mq._model.queue import check_name
from wsr_mq._model.text import quoted, text_of
from wsr_mq.hcsc._errors import InvalidRequestError, ServiceFault, fault_of

T = TypeVar("T")

OPERATION = "CSCServiceOperationName"
HUBS_OWN = (*HUBS_PRIVATE, CALL_TOKEN, REQUEST_DUE, REQUEST_ID)
_RESERVED = (SERVICE, OPERATION, CALL_ID, REPLY_QUEUE, STEP_ID, SIGNAL, CANCEL, *HUBS_OWN)

_CALL_ID = re.compile(r"[A-Za-z0-9_.-]{1,255}")


@attrs.frozen
class Request:
    """A call as a service or process sees it. `idempotency_key` is the same on each retry of one invoke."""

    body: Any = attrs.field(repr=False)
    service: str
    operation: str | None
    client_correlation_id: str
    common_id: str
    message: Message
    idempotency_key: str = ""

    def body_as(self, cls: type[T], /) -> T:
        """As `Message.body_as`.

        A `CallAdapter` or plain process that is invoked directly is handed a typed object itself as `body`.
        This reads either form.
        """
        return body_as(self.body, cls)


@attrs.frozen
class Fault:
    code: str | None
    message: str
    actor: str | None
    detail: Any = attrs.field(repr=False)


@attrs.frozen
class Reply:
    """The answer to a call. If it is a fault, `body` is None."""

    body: Any = attrs.field(repr=False)
    fault: Fault | None
    message: Message

    def body_as(self, cls: type[T], /) -> T:
        """As `Message.body_as`."""
        return body_as(self.body, cls)


def check_call_id(value: object, error: type[InvalidRequestError | MessageFormatError]) -> str:
    if not isinstance(value, str) or not _CALL_ID.fullmatch(value):
        raise error(
            f"the client correlation id ({CALL_ID}) is {quoted(value)}: "
            "use 1 to 255 ASCII letters, digits and _.-"
        )
    return value


def step_id_of(request: Request) -> str:
    return f"{request.client_correlation_id}/{request.idempotency_key}"


def idempotency_header(request: Request) -> dict[str, str]:
    """The key holds a message's id, and so a manager's name, which may be any text."""
    key = quote(request.idempotency_key, safe=string.punctuation, errors="surrogatepass")
    return {"Idempotency-Key": key}


def read_request(message: Message, edition: int) -> Request:
    properties: Any = message.properties
    if SERVICE not in properties:
        raise InvalidRequestError(
            f"the request has no {SERVICE} property: set it, or send through a Requester"
        )
    for name in (SERVICE, OPERATION, REPLY_QUEUE):
        if name in properties:
            check_name(properties[name], f"the request's {name}", InvalidRequestError)
    common_id = common_id_of(message.id)
    call_id = check_call_id(properties.get(CALL_ID, common_id[:255]), InvalidRequestError)
    key = str(properties.get(KEY, common_id)) + (f".v{edition}" if edition else "")
    common_id = str(properties.get(COMMON_ID, common_id))
    return Request(
        message.body, properties[SERVICE], properties.get(OPERATION), call_id, common_id, message, key
    )


def passed_on(request: Request) -> dict[str, Property]:
    """The properties that go on to a component or into the reply: the user's, and the call's id."""
    own = {name: value for name, value in request.message.properties.items() if name not in _RESERVED}
    return {**own, CALL_ID: request.client_correlation_id}


def fault_in(message: Message, service: str) -> ServiceFault:
    """Of a step's reply. The hub's own says where it came from."""
    fault = read_reply(message).fault
    if fault is None:
        return fault_of(ApplicationError(text_of(message.body or "")), service, "service")
    origin = message.body.get("origin", "service") if KEY in message.properties else "service"
    error = ApplicationError(
        text_of(fault.message or ""), code=fault.code, actor=fault.actor, detail=fault.detail
    )
    return fault_of(error, service, origin)


def read_reply(message: Message) -> Reply:
    if message.type == FAULT_TYPE and isinstance(message.body, dict):
        fields: Any = {field.name: message.body.get(field.name) for field in attrs.fields(Fault)}
        return Reply(None, Fault(**fields), message)
    return Reply(message.body, None, message)
