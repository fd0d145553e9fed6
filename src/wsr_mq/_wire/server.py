"""Cheroot, with a thread and a deadline for each connection.

Cheroot's own loop shakes hands for TLS on its one accepting thread, hands requests to a fixed pool, and
starts a timeout again with each byte. There, a few slow clients would hold up all others, and `close`.
So only its HTTP parsing is used. A connection's deadline moves on with the bytes that it sends, and when
there are too many connections, the one that is furthest behind is dropped.
"""

from __future__ import annotations

import contextlib
import io
import logging
import os
import selectors
import socket
import ssl
import sys
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any, TypeVar
from urllib.parse import unquote_to_bytes, urlsplit

from wsr_mq._model.errors import needs
from wsr_mq._model.forks import Stage, on_fork
from wsr_mq._model.log import log
from wsr_mq._model.message import error_info
from wsr_mq._wire import plain
from wsr_mq._wire.app import App
from wsr_mq._wire.post import hang_up
from wsr_mq._wire.soap import WireFault

with needs("http"):
    from cheroot import wsgi
    from cheroot.errors import MaxSizeExceeded
    from cheroot.server import HTTPConnection, HTTPRequest

PATIENCE = 5.0  # seconds that a request may fall behind MIN_RATE
MIN_RATE = 8 * 2**10  # bytes a second
IDLE = 60.0  # seconds that a connection is kept after a request that succeeded
MAX_CONNECTIONS = 256
_MAX_HEAD = 32 * 2**10  # bytes
_MAX_CHUNK = 2**20  # bytes
_LINGER = 2.0  # seconds
# Seconds between looks at `hung_up`: on Windows a shutdown need not wake a reader.
_GLANCE = 0.1 if os.name == "nt" else 1.0
_T = TypeVar("_T")


class _Paced(io.RawIOBase):
    """Reads a socket for as long as the client keeps up."""

    def __init__(self, sock: socket.socket) -> None:
        self._socket = sock
        self.kept_up_until = time.monotonic()
        self.patience = PATIENCE
        self.hung_up = False

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size = self.wait_for(self._socket.recv_into, buffer)
        self.kept_up_until = min(self.kept_up_until + size / MIN_RATE, time.monotonic())
        return size

    def wait_for(self, read: Callable[..., _T], *arguments: object) -> _T:
        """Repeats a call that reads the socket, until it succeeds or the client is given up."""
        while True:
            left = self.kept_up_until + self.patience - time.monotonic()
            if self.hung_up or left <= 0:
                raise TimeoutError("timed out")  # the words that cheroot looks for
            self._socket.settimeout(min(left, _GLANCE))
            try:
                return read(*arguments)
            except TimeoutError as error:
                if error.errno:  # the network's, not this wait's
                    raise
            finally:
                self._socket.settimeout(PATIENCE)  # for writing

    def restart(self, patience: float) -> None:
        self.kept_up_until = time.monotonic()
        self.patience = patience


class _Bounded(io.BufferedReader):
    """Cheroot reads each chunk of a request whole, and the line before it, however long they are."""

    def read(self, size: int | None = -1, /) -> bytes:
        if size and size > _MAX_CHUNK:  # not 413, on which a sender would give the message up
            raise WireFault(
                "a chunk is over the limit of 1 MiB: send smaller ones, or a Content-Length", status=411
            )
        return super().read(size)

    def readline(self, size: int | None = _MAX_HEAD, /) -> bytes:
        return super().readline(size)


class _Headers(dict[bytes, bytes]):
    """Of a header that is repeated or folded, cheroot keeps the last line alone. A post must see them all."""

    def __setitem__(self, name: bytes, value: bytes) -> None:
        as_in_wsgi = name.lower().replace(b"_", b"-")
        if as_in_wsgi in plain.SINGLE_HEADERS:
            name = as_in_wsgi
            if name in self:
                value = self[name] + plain.REPEAT.encode() + value
        super().__setitem__(name, value)


class _CherootRequest(HTTPRequest):
    def parse_request(self) -> None:
        try:
            super().parse_request()
            if self.ready:  # cheroot leaves %2F as it is, so a queue's "/" could not be told from "%2F"
                self.path = unquote_to_bytes(urlsplit(self.uri).path)
        except (ValueError, UnboundLocalError):  # from an odd target or a folded first header
            self.simple_response("400 Bad Request", "Malformed request")

    def read_request_headers(self) -> bool:
        self.inheaders = _Headers()
        try:
            return bool(super().read_request_headers())  # type: ignore[no-untyped-call]
        except MaxSizeExceeded:
            if plain.ROUTE.encode() not in self.uri:
                raise
        # Long options get here, and cheroot's own refusal is not JSON.
        text = f"the headers are over the limit of {_MAX_HEAD // 2**10} KiB: move long values into the body"
        data = plain.answer(error="too_large", message=text)
        self.status = b"413 Request Entity Too Large"  # type: ignore[assignment]
        self.outheaders = [(b"Content-Type", b"application/json"), (b"Content-Length", b"%d" % len(data))]
        self.send_headers()
        self.write(data)
        return False

    def send_headers(self) -> None:
        # Cheroot would read a refused body into memory, and take what follows the last chunk for a request.
        if int(self.status[:3]) not in (200, 201) or self.chunked_read:
            self.close_connection = True
        super().send_headers()


class _Connection(HTTPConnection):
    RequestHandlerClass = _CherootRequest

    def __init__(self, server: _Cheroot, sock: socket.socket, address: tuple[str, int]) -> None:
        super().__init__(server, sock)
        self.remote_addr, self.remote_port = address[:2]
        self.paced = _Paced(sock)
        self.rfile.close()
        self.rfile = _Bounded(self.paced)

    def converse(self) -> None:
        with contextlib.suppress(OSError):
            if isinstance(self.socket, ssl.SSLSocket):
                self.paced.wait_for(self.socket.do_handshake)
            while self.rfile.peek(1):
                self.paced.restart(PATIENCE)
                if not self.communicate():  # type: ignore[no-untyped-call]
                    self._linger()
                    break
                self.paced.restart(IDLE)

    def kept_up_until(self) -> float:
        return self.paced.kept_up_until

    def hang_up(self) -> None:
        self.paced.hung_up = True
        hang_up(self.socket)

    def _linger(self) -> None:
        """Closing with data unread resets the connection, and the client might never see the answer."""
        self.socket.shutdown(socket.SHUT_WR)
        self.socket.settimeout(_LINGER)
        end = time.monotonic() + _LINGER
        while not self.paced.hung_up and self.socket.recv(2**16) and time.monotonic() < end:
            pass


class _Cheroot(wsgi.Server):
    max_request_header_size = _MAX_HEAD
    can_add_keepalive_connection = True
    software = "wsr_mq"

    def error_log(self, msg: str = "", level: int = logging.INFO, traceback: bool = False) -> None:
        _, error, _ = sys.exc_info()
        if level >= logging.ERROR and error:  # the rest are clients that hung up
            log("error", "http.failed", {"manager": self.wsgi_app.name}, error_info(error))


class Server:
    """A running server, which `serve` returns. As a context manager it closes on exit."""

    url: str

    def __init__(
        self, app: App, listener: socket.socket, url: str, ssl_context: ssl.SSLContext | None
    ) -> None:
        self.url = url
        self._listener = listener
        self._ssl_context = ssl_context
        self._cheroot = _Cheroot(listener.getsockname()[:2], app, server_name="wsr_mq")
        # Cheroot lists each server there, which would keep it and its manager alive.
        vars(logging)["statistics"].pop(f"Cheroot HTTPServer {id(self._cheroot)}", None)
        self._threads: dict[_Connection, threading.Thread] = {}
        self._lock = threading.Lock()  # no socket is hung up on while it is being closed
        self._stop, self._stopped = socket.socketpair()
        self._acceptor = threading.Thread(target=self._listen, name="wsr_mq http", daemon=True)
        _running.add(self)
        self._acceptor.start()

    def __repr__(self) -> str:
        return f"<Server {self.url}>"

    def __enter__(self) -> Server:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Frees the port and hangs up on all clients. It waits only for commits that have begun."""
        with contextlib.suppress(OSError):  # closed already
            self._stop.send(b".")
        self._acceptor.join()

    def _listen(self) -> None:
        with selectors.DefaultSelector() as selector, self._listener, self._stop, self._stopped:
            self._listener.setblocking(False)
            selector.register(self._listener, selectors.EVENT_READ)
            selector.register(self._stopped, selectors.EVENT_READ)
            while all(key.fileobj is self._listener for key, _ in selector.select()):
                try:
                    self._admit(*self._listener.accept())
                except (ConnectionError, BlockingIOError, ssl.SSLError):  # the client has gone already
                    pass
                except (OSError, RuntimeError):  # out of descriptors or threads
                    self._make_room()
        with self._lock:
            threads = dict(self._threads)
            for connection in threads:
                connection.hang_up()
        for thread in threads.values():
            thread.join()

    def _admit(self, sock: socket.socket, address: tuple[str, int]) -> None:
        if len(self._threads) >= MAX_CONNECTIONS:
            self._make_room()
        with contextlib.ExitStack() as undo:
            undo.enter_context(sock)
            sock.settimeout(PATIENCE)
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if self._ssl_context:
                sock = self._ssl_context.wrap_socket(sock, server_side=True, do_handshake_on_connect=False)
            connection = _Connection(self._cheroot, sock, address)
            thread = threading.Thread(target=self._serve, args=[connection], name="wsr_mq http", daemon=True)
            with self._lock:
                thread.start()
                self._threads[connection] = thread
            undo.pop_all()

    def _make_room(self) -> None:
        """Hangs up on the client that has been idle or slow the longest."""
        with self._lock:
            laggard = min(self._threads, key=_Connection.kept_up_until, default=None)
            thread = laggard and self._threads[laggard]
            if laggard:
                laggard.hang_up()
        if thread:
            thread.join()
        else:
            time.sleep(0.05)  # the application holds all the descriptors

    def _serve(self, connection: _Connection) -> None:
        try:
            connection.converse()
        finally:
            with self._lock:
                del self._threads[connection]
                with contextlib.suppress(OSError):  # it tries again to send what a write left over
                    connection.hang_up()
                    connection.wfile.close()
                connection.socket.close()


_running: weakref.WeakSet[Server] = weakref.WeakSet()


def _leave_to_parent() -> None:
    """A forked child must neither keep the port open nor be able to stop its parent's server."""
    for server in _running:
        server._listener.close()
        server._stop.close()


on_fork(Stage.FEATURES, in_child=_leave_to_parent)
