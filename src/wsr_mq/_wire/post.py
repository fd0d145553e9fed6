"""HTTP requests on kept connections, for transfers, inspection and the hub's adapters.

It knows bytes and headers, and nothing of what they mean. The invariant: a connection is kept only after a
whole answer has been read from it, so that no caller can be given the answer to another's request.
"""

from __future__ import annotations

import contextlib
import os
import re
import socket
import ssl
import threading
from collections.abc import Iterator, Mapping
from http.client import HTTPException, HTTPResponse
from types import MappingProxyType
from urllib.parse import unquote

import attrs

from wsr_mq._model.clock import SECOND, Duration, micros
from wsr_mq._model.errors import ConfigurationError, JMSException, needs
from wsr_mq._model.text import cut, quoted
from wsr_mq._wire.compression import decompress

with needs("http"):
    import urllib3
    from urllib3.connection import HTTPConnection, HTTPSConnection

_PIECE = 64 * 2**10  # bytes
_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_VALUE = re.compile(r"[\t\x20-\x7e\xa0-\xff]*")
_HUNG_UP = (ConnectionError, ssl.SSLEOFError)


class NetworkError(JMSException):
    """The request got no whole answer. The server may have acted on it all the same."""

    error_code = "network_failed"
    head: Answer | None = None  # the answer without its content, if that much came


class PeerError(JMSException):
    """The server answered, but not with an acknowledgement or the result of an inspection."""

    error_code = "bad_answer"


@attrs.frozen
class Answer:
    status: int
    content_type: str  # the whole header, or ""
    data: bytes = attrs.field(repr=False)
    retry_after: str | None = None
    date: str = ""


@attrs.define(repr=False)
class _Exchange:
    """A request, and the head of its answer once that has come."""

    method: str
    target: str
    headers: Mapping[str, str]
    body: bytes
    head: Answer | None = None


class ContentError(NetworkError):
    """The server answered, but its content is too large or cannot be decompressed."""

    head: Answer

    def __init__(self, text: str, head: Answer, error_code: str = NetworkError.error_code) -> None:
        super().__init__(text, error_code=error_code)
        self.head = head


class _FinalResponse(HTTPResponse):
    """Leaves nothing of one answer on a kept connection, where the next caller would take it for its own."""

    def begin(self) -> None:
        super().begin()
        while self.status < 200:  # http.client skips only 100
            self.headers = None  # type: ignore[assignment]  # so that begin() reads on
            super().begin()
        if self.status in (204, 304) and self.headers.get("Content-Length", "0") != "0":
            self.will_close = True  # http.client does not read such content
        # urllib3 would log a malformed head, with the URL's query.
        self.headers.defects.clear()
        self.headers.set_payload("")


class Poster:
    """Posts to one URL, from any thread or forked child. It follows no redirect and uses no proxy.

    `timeout` bounds connecting, sending each 64 KiB, and the whole answer. So a large request may take
    its time on a slow line, and a server that stalls or drips cannot hold the caller.
    """

    def __init__(
        self,
        url: str,
        *,
        timeout: Duration,
        ssl_context: ssl.SSLContext | None = None,
        headers: Mapping[str, str] = MappingProxyType({}),
    ) -> None:
        self._idle: dict[int, list[HTTPConnection]] = {}  # by process id: a child must not use its parent's
        self._url = parts = _parse_url(url)
        self.url = parts._replace(auth=None, query=None, fragment=None).url  # safe to show
        self._timeout = check_timeout(timeout)
        if ssl_context is not None and parts.scheme != "https":
            raise ConfigurationError(f"{self.url} would not use ssl_context: give an https:// URL")
        self._ssl_context = check_ssl_context(ssl_context, wrong=ssl.PROTOCOL_TLS_SERVER)
        self._headers = urllib3.HTTPHeaderDict()
        if parts.auth:
            login = unquote(parts.auth if ":" in parts.auth else f"{parts.auth}:")
            self._headers.update(urllib3.make_headers(basic_auth=login.encode().decode("latin-1")))
        self._headers.update(check_headers(headers))

    def __repr__(self) -> str:
        return f"<Poster {self.url}>"

    def close(self) -> None:
        """Closes the kept connections; those in use, when they finish. A later post connects again."""
        idle = self._idle
        self._idle = {}
        for connections in list(idle.values()):
            for connection in _drain(connections):
                connection.close()

    __del__ = close

    def post(
        self,
        body: bytes,
        headers: Mapping[str, str],
        limit: int,
        *,
        repeatable: bool = False,
        method: str = "POST",
        target: str | None = None,
    ) -> Answer:
        """Returns an answer of any status and up to `limit` bytes, or raises NetworkError.

        A `repeatable` request is sent again if a kept connection turns out to have been closed.
        A `target`, from `split_url`, replaces the URL's path and query, and no error shows it.
        """
        all_headers = self._headers.copy()
        all_headers.update({**headers, "Content-Length": str(len(body))})
        exchange = _Exchange(method, target or self._url.request_uri, all_headers, body)
        try:
            kept = self._kept()
            if kept:
                try:
                    return self._exchange(kept, exchange, limit)
                except _HUNG_UP:
                    if not repeatable:
                        raise
            return self._exchange(self._new(), exchange, limit)
        except (TimeoutError, urllib3.exceptions.ReadTimeoutError) as error:
            failure = NetworkError(
                f"{self.url} timed out after {self._timeout:g} s: check the server, or raise the timeout",
                linked_exception=error,
            )
        except (OSError, ValueError, HTTPException, urllib3.exceptions.HTTPError) as error:
            # The system's errors are safe to show. A parser's quote the answer, which may echo the request.
            cause = error.__cause__ or error
            from_system = isinstance(cause, OSError)
            why = type(cause).__name__ + (f": {cut(str(cause), 300)}" if from_system else "")
            failure = NetworkError(
                f"the request to {self.url} failed ({why}): check the URL, the server and the network",
                linked_exception=error if from_system else None,
            )
        failure.head = exchange.head
        raise failure

    def _kept(self) -> HTTPConnection | None:
        for connection in _drain(self._idle.get(os.getpid(), [])):
            if connection.is_connected:
                return connection
            connection.close()
        return None

    def _new(self) -> HTTPConnection:
        host, port = str(self._url.host).strip("[]"), self._url.port
        if self._url.scheme == "http":
            connection = HTTPConnection(host, port or 80, timeout=self._timeout)
        else:
            connection = HTTPSConnection(
                host, port or 443, timeout=self._timeout, ssl_context=self._ssl_context
            )
        connection.response_class = _FinalResponse
        return connection

    def _exchange(self, connection: HTTPConnection, exchange: _Exchange, limit: int) -> Answer:
        idle = self._idle  # `close` replaces it, and this connection is then not kept
        keep = False
        try:
            if connection.is_closed:
                connection.connect()
            body = exchange.body
            pieces = (body[at : at + _PIECE] for at in range(0, len(body), _PIECE))
            with contextlib.suppress(*_HUNG_UP):  # a server may answer and hang up before it has read all
                connection.request(
                    exchange.method, exchange.target, pieces, exchange.headers, preload_content=False
                )
            with _deadline(connection.sock, self._timeout), connection.getresponse() as response:
                exchange.head = _head_of(response)
                answer = self._read(response, exchange.head, limit)
            keep = idle is self._idle and not connection.is_closed
            return answer
        finally:
            if keep:
                idle.setdefault(os.getpid(), []).append(connection)
            else:
                connection.close()

    def _read(self, response: urllib3.BaseHTTPResponse, head: Answer, limit: int) -> Answer:
        received = bytearray()
        while True:
            if max(len(received), response.length_remaining or 0) > limit:
                raise self._too_large(head, limit)
            piece = response.read(_PIECE, decode_content=False)
            if not piece:
                break
            received += piece
        try:
            data = decompress(response.headers.get("Content-Encoding", ""), bytes(received), limit)
        except ValueError as error:
            raise ContentError(
                f"the answer of {self.url} has a bad Content-Encoding ({error}): check the server",
                head,
            ) from None
        if len(data) > limit:
            raise self._too_large(head, limit)
        return attrs.evolve(head, data=data)

    def _too_large(self, head: Answer, limit: int) -> ContentError:
        return ContentError(
            f"the answer of {self.url} is over the limit of {limit:,} bytes: check the URL", head, "too_large"
        )


def _head_of(response: urllib3.BaseHTTPResponse) -> Answer:
    return Answer(
        status=response.status,
        content_type=response.headers.get("Content-Type", ""),
        data=b"",
        retry_after=response.headers.get("Retry-After"),
        date=response.headers.get("Date", ""),
    )


def _drain(connections: list[HTTPConnection]) -> Iterator[HTTPConnection]:
    """Takes one after another out of a list that threads share. A lock could be left held by a fork."""
    while True:
        try:
            connection = connections.pop()
        except IndexError:
            return
        yield connection


def hang_up(sock: socket.socket) -> None:
    """Wakes a thread that is blocked on the socket. SSLSocket's own shutdown is not safe for that."""
    with contextlib.suppress(OSError):
        socket.socket.shutdown(sock, socket.SHUT_RDWR)


@contextlib.contextmanager
def _deadline(sock: socket.socket, seconds: float) -> Iterator[None]:
    """A socket's own timeout starts again with each byte."""
    late = threading.Event()

    def expire() -> None:
        late.set()
        hang_up(sock)

    timer = threading.Timer(seconds, expire)
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        if late.is_set():
            raise TimeoutError


def check_timeout(timeout: Duration) -> float:
    """In seconds."""
    seconds = micros(timeout, "timeout") / SECOND
    if not 0 < seconds <= 86400:
        raise ConfigurationError(f"timeout is {quoted(timeout)}: give more than 0, and up to a day")
    return seconds


def split_url(url: str) -> tuple[str, str]:
    """The URL up to its port, with any login, and then its path and query."""
    parts = _parse_url(url)
    return parts._replace(path=None, query=None, fragment=None).url, parts.request_uri


def _parse_url(url: str) -> urllib3.util.Url:
    with contextlib.suppress(ValueError):  # its text would show a password
        if isinstance(url, str) and url.isprintable():
            parts = urllib3.util.parse_url(url)
            if parts.scheme in ("http", "https") and parts.host and " " not in parts.host and parts.port != 0:
                _check_hides_no_password(parts)
                return parts
    raise ConfigurationError("the URL is not valid: give http://host:port/path or https://host:port/path")


def _check_hides_no_password(parts: urllib3.util.Url) -> None:
    """A bare /, ? or # in a password ends the host early. Errors would show the pieces as port and path."""
    after_host = f"{parts.path}{parts.query}{parts.fragment}"
    shown = unquote(f"{parts.host}{parts.path}").lower()
    if "@" in after_host or "@" in unquote(parts.host or "") or "password=" in shown:
        raise ConfigurationError(
            "the URL could hide a password: write http://user:password@host:port/path, and percent-encode "
            "any @, /, ? or # in the password, and any @ after the host"
        )


def check_headers(headers: Mapping[str, str]) -> Mapping[str, str]:
    """Errors do not show values, which may be secrets."""
    if not isinstance(headers, Mapping):
        raise ConfigurationError(f"headers is a {type(headers).__name__}: give a dict of str")
    for name, value in headers.items():
        if not (isinstance(name, str) and _NAME.fullmatch(name)):
            raise ConfigurationError("a header's name is not valid: use letters, digits and hyphens")
        if name.lower() in ("content-length", "transfer-encoding"):
            raise ConfigurationError(f"the header {name} is set for each request: leave it out")
        if not (isinstance(value, str) and _VALUE.fullmatch(value)):
            raise ConfigurationError(f"the header {name} is not valid: give one line of Latin-1 text")
    return headers


def check_ssl_context(context: ssl.SSLContext | None, *, wrong: int) -> ssl.SSLContext | None:
    """`wrong` is the protocol of the other end's contexts."""
    if context is not None and (not isinstance(context, ssl.SSLContext) or context.protocol == wrong):
        raise ConfigurationError(
            "ssl_context is not an ssl.SSLContext for this end: give ssl.create_default_context() to "
            "connect, and ssl.create_default_context(ssl.Purpose.CLIENT_AUTH) to serve"
        )
    return context
