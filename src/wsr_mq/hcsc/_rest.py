"""One call to a REST service, and what its answer means to the hub. Needs urllib3.

An error's text reaches logs and history, so it names only a URL's scheme, host and port: a webhook's secret
is often its path. Nor does it quote an answer's content, which may echo the request. That goes only into a
fault's detail.
"""

from __future__ import annotations

import functools
import re
import ssl
import traceback
from collections.abc import Callable, Mapping
from datetime import timezone
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import unquote, urlsplit

from wsr_mq._model.clock import SECOND, Duration, from_datetime
from wsr_mq._model.codec import MAX_BODY
from wsr_mq._model.errors import ApplicationError, ConfigurationError, MessageFormatError, is_wrong_type
from wsr_mq._model.text import quoted, type_name
from wsr_mq._model.user_code import check_plain_function
from wsr_mq._wire import bodies
from wsr_mq._wire.mime import charset_of
from wsr_mq._wire.post import (
    Answer,
    NetworkError,
    Poster,
    check_headers,
    check_ssl_context,
    check_timeout,
    split_url,
)
from wsr_mq.hcsc._errors import SendError, UnreadableAnswerError
from wsr_mq.hcsc._messages import Request, idempotency_header

_METHOD = re.compile("[A-Z-]+")
_WITH_CONTENT = ("POST", "PUT", "PATCH")
_KEPT_ORIGINS = 32
_LONGEST_WAIT = 7 * 86400 * SECOND  # so that one wrong header cannot strand a call for good
_RETRIED = {  # the 4xx that do not refuse the request itself, each with its remedy
    401: "check the adapter's credentials",
    407: "check the adapter's credentials for the proxy",
    408: "check the network",
    429: "call it less often, for example with a rate on the reception",
}


class RestClient:
    def __init__(
        self,
        url: str | Callable[[Request], str],
        method: str,
        headers: Mapping[str, str],
        timeout: Duration,
        ssl_context: ssl.SSLContext | None,
    ) -> None:
        if not (isinstance(method, str) and _METHOD.fullmatch(method)) or method == "CONNECT":
            raise ConfigurationError(f"method is {quoted(method)}: give one such as 'GET' or 'PUT'")
        check_timeout(timeout)
        check_ssl_context(ssl_context, wrong=ssl.PROTOCOL_TLS_SERVER)
        self.method = method
        self._url = url
        self._own_headers = {name.lower(): value for name, value in check_headers(headers).items()}
        new_poster = functools.partial(Poster, timeout=timeout, ssl_context=ssl_context, headers={**headers})
        self._poster_for = functools.lru_cache(_KEPT_ORIGINS)(new_poster)
        if callable(url):
            check_plain_function(url, "HttpAdapter")
            self.shown_url = "<function>"
        else:
            self.shown_url = repr(self._poster_for(split_url(url)[0]).url)

    def call(self, request: Request, now: Callable[[], int]) -> Any:
        """Returns the reply, or raises the fault or a SendError."""
        url = _computed_url(self._url, request) if callable(self._url) else self._url
        origin, target = split_url(url)
        poster = self._poster_for(origin)
        headers, data = self._content(request)
        unread = None
        try:
            answer = poster.post(data, headers, MAX_BODY, method=self.method, target=target)
        except NetworkError as error:
            if error.head is None:
                raise
            answer = error.head  # the status still says what the service did
            unread = error
        said = f"{poster.url} answered {self.method} with HTTP {answer.status}"
        if 200 <= answer.status < 300:
            if unread:
                raise _unreadable(said, unread)
            return _reply(said, answer)
        if 400 <= answer.status < 500 and answer.status not in _RETRIED and answer.retry_after is None:
            raise ApplicationError(said, code=f"http_{answer.status}", detail=_detail(answer))
        raise _failure(said, answer, now())

    def _content(self, request: Request) -> tuple[dict[str, str], bytes]:
        """The headers that the user has not given, and the content."""
        headers = idempotency_header(request)
        data = b""
        if request.body is not None or self.method in _WITH_CONTENT:
            charset = charset_of(self._own_headers.get("content-type", ""))
            headers["Content-Type"], data = bodies.encode(request.body)
            if charset and not isinstance(request.body, bytes):
                data = bodies.encode_text(data.decode(), charset)
            if self.method not in _WITH_CONTENT:
                # A server that expects no content leaves it unread, and would take it for the next request.
                headers["Connection"] = "close"
        return {name: value for name, value in headers.items() if name.lower() not in self._own_headers}, data


def _computed_url(function: Callable[[Request], str], request: Request) -> str:
    try:
        url = function(request)
    except Exception as error:
        if isinstance(error, ApplicationError) or is_wrong_type(error):
            raise
        # The error's text, or the line of source in its traceback, could show a secret.
        frame = traceback.extract_tb(error.__traceback__)[-1]
        raise SendError(
            f"the url function raised {type_name(error)} at line {frame.lineno} of {frame.filename}: "
            "mend it, or the request"
        ) from None
    split_url(url)
    segments = re.split(r"[/\\]", urlsplit(url).path)
    if "#" in url or any(unquote(segment) in (".", "..") for segment in segments):
        raise SendError(
            "the url function gave a '#', or a path with '.' or '..', which would reach another resource: "
            "pass each value through urllib.parse.quote(value, safe=''), and refuse one that is only dots"
        )
    return url


def _reply(said: str, answer: Answer) -> Any:
    try:
        return bodies.decode(answer.content_type, answer.data) if answer.data else None
    except MessageFormatError as error:
        raise _unreadable(said, error) from None


def _unreadable(said: str, why: Exception) -> UnreadableAnswerError:
    error = UnreadableAnswerError(
        f"{said}, but its content cannot be read ({why}): "
        "the service may have done its work, so ask it before a redrive"
    )
    error.succeeded = True
    return error


def _detail(answer: Answer) -> Any:
    try:
        return bodies.decode(answer.content_type, answer.data) if answer.data else None
    except MessageFormatError:
        return answer.data.decode(errors="backslashreplace")


def _failure(said: str, answer: Answer, now: int) -> SendError:
    wait = _asked_wait(answer, now)
    if wait is not None:
        said += f" and asked for a wait of {wait / SECOND:g} s"
    if 300 <= answer.status < 400:
        remedy = "redirects are not followed, so give the adapter the final URL"
    else:
        remedy = _RETRIED.get(answer.status, "check the service's log")
    failure = SendError(f"{said}: {remedy}")
    failure._retry_after = wait
    return failure


def _asked_wait(answer: Answer, now: int) -> int | None:
    """In microseconds. A date counts from the answer's own, as the two machines' clocks may differ."""
    text = (answer.retry_after or "").strip()
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", text):
        return int(min(float(text) * SECOND, _LONGEST_WAIT))
    until = _instant(text)
    if until is None:
        return None
    answered_at = _instant(answer.date) or now
    wait = max(0, until - answered_at)
    return min(wait, _LONGEST_WAIT)


def _instant(http_date: str) -> int | None:
    try:
        moment = parsedate_to_datetime(http_date)
        return from_datetime(moment.replace(tzinfo=moment.tzinfo or timezone.utc))
    except (ValueError, OverflowError):
        return None
