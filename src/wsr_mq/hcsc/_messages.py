"""Requests and replies, and how they are laid out as ordinary messages."""

from __future__ import annotations

import re
from typing import Any

import attrs

from wsr_mq._model.calls import CALL_ID, CANCEL, SERVICE, SIGNAL, STEP_ID, common_id_of
from wsr_mq._model.codec import encode_body
from wsr_mq._model.errors import ApplicationError, MessageFormatError
from wsr_mq._model.message import Message, Property
from wsr_mq._model.queue import check_name
from wsr_mq._model.text import cut, quoted, text_of
from wsr_mq.hcsc._errors import InvalidRequestError

OPERATION = "CSCServiceOperationName"
REPLY_QUEUE = "CSCReplyToQueueName"
_RESERVED = (SERVICE, OPERATION, CALL_ID, REPLY_QUEUE, STEP_ID, SIGNAL, CANCEL)
FAULT_TYPE = "CSCFault"  # a fault reply's `type`; its body holds Fault's fields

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


def check_call_id(value: object, error: type[InvalidRequestError | MessageFormatError]) -> str:
    if not isinstance(value, str) or not _CALL_ID.fullmatch(value):
        raise error(
            f"the client correlation id ({CALL_ID}) is {quoted(value)}: "
            "use 1 to 255 ASCII letters, digits and _.-"
        )
    return value


def step_id_of(request: Request) -> str:
    return f"{request.client_correlation_id}/{request.idempotency_key}"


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
    key = f"{common_id}.v{edition}" if edition else common_id
    return Request(
        message.body, properties[SERVICE], properties.get(OPERATION), call_id, common_id, message, key
    )


def passed_on(request: Request) -> dict[str, Property]:
    """The properties that go on to a component or into the reply: the user's, and the call's id."""
    own = {name: value for name, value in request.message.properties.items() if name not in _RESERVED}
    return {**own, CALL_ID: request.client_correlation_id}


def fault_body(error: ApplicationError) -> dict[str, Any]:
    """A fault must always fit into a message, so what JSON cannot carry goes as text."""

    def carried(value: object) -> object:
        try:
            return value if len(encode_body([value])[1]) <= 2**20 else cut(text_of(value), 2**16)
        except MessageFormatError:
            return cut(text_of(value), 2**16)

    fields = {"code": error.code, "message": text_of(error), "actor": error.actor, "detail": error.detail}
    return {name: carried(value) for name, value in fields.items()}


def read_reply(message: Message) -> Reply:
    if message.type == FAULT_TYPE and isinstance(message.body, dict):
        fields: Any = {field.name: message.body.get(field.name) for field in attrs.fields(Fault)}
        return Reply(None, Fault(**fields), message)
    return Reply(message.body, None, message)
