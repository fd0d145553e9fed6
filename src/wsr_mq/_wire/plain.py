"""`POST /queues/NAME`: what its path and headers mean, and how a refusal is answered.

It does no I/O, and checks only what HTTP adds. The values are checked by the send, as any other's are.

A request is such a post if its path has `/queues/` and it has no `SOAPAction`. A query in the URL is
refused, and so is a repeated `WSR-MQ-Options` or `Idempotency-Key`.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from wsr_mq._model.codec import trace_context
from wsr_mq._model.errors import ConfigurationError, JMSException, MessageFormatError
from wsr_mq._model.text import cut, quoted
from wsr_mq._wire import bodies

CONTENT_TYPE = "application/json"
ROUTE = "/queues/"
SINGLE_HEADERS = (b"wsr-mq-options", b"idempotency-key")
REPEAT = "\n"  # `serve` puts it between the values of such a header that came twice; no value can hold it

Environ = Mapping[str, Any]

_FORMS = ("application/x-www-form-urlencoded", "multipart/form-data")
_OPTIONS = (
    "properties",
    "priority",
    "ttl",
    "delay",
    "at",
    "group",
    "correlation_id",
    "type",
    "reply_to",
    "collapse_key",
)
_STATUS_BY_CODE = {"unknown_queue": 404, "too_large": 413, "queue_full": 429, "wrong_queue_kind": 400}
# For a request that is refused before it is a message.
CODE_BY_STATUS = {
    400: "bad_request",
    401: "unauthorized",
    403: "forbidden",
    405: "method_not_allowed",
    408: "request_timeout",
    411: "length_required",
    413: "too_large",
    503: "busy",
}


def is_post(environ: Environ) -> bool:
    """A proxy may leave its prefix in the path. A manager sends SOAPAction, and may be given any URL."""
    return ROUTE in environ.get("PATH_INFO", "") and "HTTP_SOAPACTION" not in environ


def queue_of(environ: Environ) -> str:
    _, _, name = environ["PATH_INFO"].partition(ROUTE)
    return _utf8(name, "the queue's name")


def _utf8(value: str, what: str) -> str:
    """WSGI gives the bytes of a path or header as Latin-1."""
    try:
        return value.encode("latin-1").decode()
    except UnicodeError:
        raise ConfigurationError(f"{what} is not UTF-8: encode it so") from None


def _single(value: str, header: str) -> str:
    if REPEAT in value:
        raise ConfigurationError(f"{header} is given more than once: give it once, on one line")
    return _utf8(value, header)


def check_content(environ: Environ, media_type: str) -> None:
    if media_type in _FORMS:
        raise MessageFormatError(
            f"the Content-Type is {media_type}, a form's, which is curl's default: "
            "give application/json, text/plain or application/octet-stream"
        )
    if environ.get("HTTP_CONTENT_ENCODING", "").strip().lower() not in ("", "identity"):
        raise MessageFormatError("the body has a Content-Encoding: send it uncompressed")


def options_of(environ: Environ) -> dict[str, Any]:
    """As `send` takes them."""
    if environ.get("QUERY_STRING"):
        raise ConfigurationError(
            'the URL has a query: give options in the header WSR-MQ-Options, such as {"delay": 60}, '
            "and write a ? in a queue's name as %3F"
        )
    text = _single(environ.get("HTTP_WSR_MQ_OPTIONS", "{}"), "WSR-MQ-Options")
    options = bodies.parse_json(text, "WSR-MQ-Options")
    if not isinstance(options, dict):
        raise ConfigurationError('WSR-MQ-Options is not a JSON object: give one, such as {"priority": 7}')
    for name in options:
        if name not in _OPTIONS:
            raise ConfigurationError(
                f"{cut(quoted(name), 60)} is not an option of a post: use {', '.join(_OPTIONS)}, "
                "or the header Idempotency-Key"
            )
    if options.get("at") is not None:
        options["at"] = _instant(options["at"])
    if "HTTP_IDEMPOTENCY_KEY" in environ:
        options["dedup_key"] = _single(environ["HTTP_IDEMPOTENCY_KEY"], "Idempotency-Key")
        if not options["dedup_key"]:  # as from a variable that was not set; all such posts would be one
            raise ConfigurationError("Idempotency-Key is empty: give a key, or leave the header out")
    return options


def _instant(value: object) -> datetime:
    try:
        instant = datetime.fromisoformat(str(value).replace("Z", "+00:00"))  # Python 3.10 does not read Z
    except ValueError:
        instant = None
    if instant is None or instant.tzinfo is None or not isinstance(value, str):
        raise ConfigurationError(
            f"at is {quoted(value)}: give an ISO 8601 time with its offset, such as 2030-01-31T09:00:00Z"
        )
    return instant


def trace_context_of(environ: Environ) -> dict[str, str] | None:
    given = {"traceparent": environ.get("HTTP_TRACEPARENT"), "tracestate": environ.get("HTTP_TRACESTATE")}
    return trace_context(given)


def status_of(error: JMSException) -> int:
    """What is not the request's fault may pass: a pause, a closed manager, a failure of the store."""
    is_bad_request = isinstance(error, MessageFormatError | ConfigurationError)
    return _STATUS_BY_CODE.get(error.error_code, 400 if is_bad_request else 503)


def answer(**fields: str) -> bytes:
    return json.dumps(fields).encode() + b"\n"
