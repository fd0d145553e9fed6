"""Takes transfers over HTTP(S), and lets other machines look at a manager. Needs the http extra."""

from __future__ import annotations

import ipaddress
import socket
import ssl
from collections.abc import Callable, Iterable
from typing import Any, cast

from wsr_mq._inspection import inspector
from wsr_mq._manager import QueueManager, check_managers
from wsr_mq._model.clock import Duration
from wsr_mq._model.errors import ConfigurationError
from wsr_mq._model.events import Event, QueueStats, WorkerInfo
from wsr_mq._model.inspection import Inspector
from wsr_mq._model.queue import check_name, check_queue_name
from wsr_mq._model.text import quoted
from wsr_mq._wire.app import App
from wsr_mq._wire.inspection import RemoteInspector
from wsr_mq._wire.post import check_ssl_context
from wsr_mq._wire.server import Server

__all__ = ["Remote", "Server", "serve", "wsgi_app"]


def serve(
    manager: QueueManager,
    host: str = "127.0.0.1",
    port: int = 8443,
    *,
    queues: Iterable[str] = (),
    token: str | None = None,
    inspect_token: str | None = None,
    ssl_context: ssl.SSLContext | None = None,
) -> Server:
    """Starts taking messages for `queues` on background threads. `port=0` picks a free port.

    Beyond loopback, `queues` need a `token`, or an `ssl_context` that requires client certificates.
    With `inspect_token`, a `Remote` that has it may look at the manager, and `queues` may be empty.
    """
    names = _writable(queues, inspect_token)
    app = _app(manager, names, token, inspect_token)
    check_ssl_context(ssl_context, wrong=ssl.PROTOCOL_TLS_CLIENT)
    check_name(host, "host")
    if type(port) is not int or not 0 <= port < 2**16:
        raise ConfigurationError(f"port is {quoted(port)}: give a whole number from 0 to 65535")
    guarded = token is not None or (ssl_context is not None and ssl_context.verify_mode == ssl.CERT_REQUIRED)
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if names and not (guarded or ipaddress.ip_address(address[0]).is_loopback):
            raise ConfigurationError(
                f"anyone who can reach {quoted(host)} could write to the queues: give a token, or an "
                "ssl_context whose verify_mode is ssl.CERT_REQUIRED",
                error_code="unguarded_server",
                manager=manager.name,
            )
        listener = socket.create_server(address, family=family, backlog=socket.SOMAXCONN)
    except (OSError, UnicodeError) as error:
        raise ConfigurationError(
            f"cannot listen on {quoted(host)}, port {port} ({error}): give a free port of this machine",
            error_code="cannot_listen",
            manager=manager.name,
            linked_exception=error,
        ) from error
    shown = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)  # nobody can connect to "all addresses"
    authority = f"[{shown}]" if ":" in shown else shown
    url = f"{'https' if ssl_context else 'http'}://{authority}:{listener.getsockname()[1]}"
    return Server(app, listener, url, ssl_context)


def wsgi_app(
    manager: QueueManager,
    *,
    queues: Iterable[str] = (),
    token: str | None = None,
    inspect_token: str | None = None,
    authenticated: bool = False,
) -> Callable[[dict[str, Any], Callable[..., Any]], Iterable[bytes]]:
    """The same endpoint, to mount in a WSGI server. TLS and timeouts are then up to that.

    `queues` need a `token`, or `authenticated=True` to say that the server checks its clients.
    """
    names = _writable(queues, inspect_token)
    app = _app(manager, names, token, inspect_token)
    if type(authenticated) is not bool:
        raise ConfigurationError(f"authenticated is {quoted(authenticated)}: give True or False")
    if names and token is None and not authenticated:
        raise ConfigurationError(
            "anyone who can reach the application could write to the queues: give a token, or "
            "authenticated=True if its server checks clients",
            error_code="unguarded_server",
            manager=manager.name,
        )
    return app


def _writable(queues: Iterable[str], inspect_token: str | None) -> frozenset[str]:
    if isinstance(queues, Iterable) and not isinstance(queues, str):
        names = frozenset(check_name(name, "a queue's name") for name in queues)
        if names or inspect_token is not None:
            return names
    raise ConfigurationError(f"queues is {quoted(queues)}: give a list of those that peers may write to")


def _app(manager: QueueManager, queues: frozenset[str], token: str | None, inspect_token: str | None) -> App:
    check_managers([manager])
    manager._ledger.check_open()
    return App(inspector(manager), manager._ledger.clock, manager._accept, queues, token, inspect_token)


class Remote:
    """A manager on another machine, to pass to `trace` and `diagnose`. It only reads, and no body crosses.

    `token` is the server's `inspect_token`. Nothing is sent before the first call.
    """

    def __init__(
        self, url: str, token: str, ssl_context: ssl.SSLContext | None = None, timeout: Duration = 30
    ) -> None:
        self._client = RemoteInspector(url, token, ssl_context, timeout)

    def __repr__(self) -> str:
        return f"<Remote {self.url}>"

    def __enter__(self) -> Remote:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Closes the kept connections. A later call connects again."""
        self._client.close()

    @property
    def url(self) -> str:
        """Without any login or query, so it is safe to show."""
        return self._client.url

    @property
    def name(self) -> str:
        """The manager's, which is asked for once."""
        return self._client.name

    def events(self, id: str) -> list[Event]:
        return self._inspector().events(id)

    def queues(self) -> list[str]:
        return self._inspector().queues()

    def stats(self, queue: str) -> QueueStats:
        return self._inspector().stats(check_queue_name(queue))

    def workers(self) -> list[WorkerInfo]:
        return self._inspector().workers()

    def _inspector(self) -> Inspector:
        return cast(Inspector, self._client)
