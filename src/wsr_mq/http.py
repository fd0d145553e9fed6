"""Takes posts and transfers over HTTP(S), and lets other machines look at a manager. Needs the http extra."""

from __future__ import annotations

import ipaddress
import socket
import ssl
from collections.abc import Callable, Iterable, Mapping
from typing import Any, cast

from wsr_mq._inspection import inspector
from wsr_mq._manager import QueueManager, check_managers
from wsr_mq._model.access import Access
from wsr_mq._model.clock import Duration
from wsr_mq._model.errors import ConfigurationError
from wsr_mq._model.events import Event, QueueStats, WorkerInfo
from wsr_mq._model.inspection import Inspector
from wsr_mq._model.queue import check_name, check_queue_name
from wsr_mq._model.text import quoted
from wsr_mq._model.tokens import check_token
from wsr_mq._wire.app import App
from wsr_mq._wire.inspection import RemoteInspector
from wsr_mq._wire.post import check_ssl_context
from wsr_mq._wire.server import Server

__all__ = ["Remote", "Server", "serve", "wsgi_app"]

Queues = Iterable[str] | Mapping[str, Iterable[str]]
Tokens = str | Mapping[str, str] | None


def serve(
    manager: QueueManager,
    host: str = "127.0.0.1",
    port: int = 8443,
    *,
    queues: Queues = (),
    token: Tokens = None,
    inspect_token: str | None = None,
    ssl_context: ssl.SSLContext | None = None,
) -> Server:
    """Starts taking messages for `queues` on background threads. `port=0` picks a free port.

    `token` and `queues` may be dicts by peer name, so that each peer has its own.
    Beyond loopback, `queues` need a `token`, or an `ssl_context` that requires client certificates.
    With `inspect_token`, a `Remote` that has it may look at the manager, and `queues` may be empty.
    """
    peers = _peers(queues, token, inspect_token)
    app = _app(manager, peers, inspect_token)
    check_ssl_context(ssl_context, wrong=ssl.PROTOCOL_TLS_CLIENT)
    check_name(host, "host")
    if type(port) is not int or not 0 <= port < 2**16:
        raise ConfigurationError(f"port is {quoted(port)}: give a whole number from 0 to 65535")
    guarded = token is not None or (ssl_context is not None and ssl_context.verify_mode == ssl.CERT_REQUIRED)
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if _takes_writes(peers) and not (guarded or ipaddress.ip_address(address[0]).is_loopback):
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
    queues: Queues = (),
    token: Tokens = None,
    inspect_token: str | None = None,
    authenticated: bool = False,
) -> Callable[[dict[str, Any], Callable[..., Any]], Iterable[bytes]]:
    """The same endpoint, to mount in a WSGI server. TLS and timeouts are then up to that.

    `queues` need a `token`, or `authenticated=True` to say that the server checks its clients.
    """
    peers = _peers(queues, token, inspect_token)
    app = _app(manager, peers, inspect_token)
    if type(authenticated) is not bool:
        raise ConfigurationError(f"authenticated is {quoted(authenticated)}: give True or False")
    if _takes_writes(peers) and token is None and not authenticated:
        raise ConfigurationError(
            "anyone who can reach the application could write to the queues: give a token, or "
            "authenticated=True if its server checks clients",
            error_code="unguarded_server",
            manager=manager.name,
        )
    return app


def _peers(queues: Queues, token: Tokens, inspect_token: str | None) -> dict[str | None, Access]:
    """What each token may do."""
    peers: dict[str | None, Access]
    if isinstance(token, Mapping):
        peers = _named_peers(queues, token)
    elif isinstance(queues, Mapping):
        raise ConfigurationError(
            "queues is a dict by peer name, and only a token proves a name: give token as such a dict too"
        )
    else:
        peers = {None if token is None else check_token(token): Access("", _queue_names(queues))}
    if inspect_token is None and not _takes_writes(peers):
        raise ConfigurationError("queues is empty: give a list of those that peers may write to")
    return peers


def _named_peers(queues: Queues, tokens: Mapping[str, str]) -> dict[str | None, Access]:
    if not tokens:
        raise ConfigurationError("token is an empty dict: give each peer's token under its name")
    if isinstance(queues, Mapping):
        listed = {name: _queue_names(names) for name, names in queues.items()}
    else:
        listed = dict.fromkeys(tokens, _queue_names(queues))
    for name in listed:
        if name not in tokens:
            raise ConfigurationError(f"queues names the peer {quoted(name)}, which has no token: give it one")
    peers: dict[str | None, Access] = {}
    for name, token in tokens.items():
        check_name(name, "a peer's name")
        if check_token(token) in peers:
            raise ConfigurationError("two peers have the same token, which then proves no name: give two")
        peers[token] = Access(name, listed.get(name, frozenset()))
    return peers


def _queue_names(queues: Iterable[str]) -> frozenset[str]:
    if isinstance(queues, str) or not isinstance(queues, Iterable):
        raise ConfigurationError(f"queues is {quoted(queues)}: give a list of those that peers may write to")
    return frozenset(check_name(name, "a queue's name") for name in queues)


def _takes_writes(peers: dict[str | None, Access]) -> bool:
    return any(access.queues for access in peers.values())


def _app(manager: QueueManager, peers: dict[str | None, Access], inspect_token: str | None) -> App:
    check_managers([manager])
    manager._ledger.check_open()
    return App(
        inspector(manager), manager._ledger.clock, manager._accept, manager._post, peers, inspect_token
    )


class _Default(int):
    """A number that can be told from an equal one that the caller gave."""


_DEFAULT_TIMEOUT = _Default(30)
_HURRIED_TIMEOUT = 3


class Remote:
    """A manager on another machine, to pass to `trace` and `diagnose`. It only reads, and no body crosses.

    `token` is the server's `inspect_token`. Nothing is sent before the first call.
    `timeout` is for each answer. Unless it is given it is 30 s, or 3 s in the console.
    """

    def __init__(
        self,
        url: str,
        token: str,
        ssl_context: ssl.SSLContext | None = None,
        timeout: Duration = _DEFAULT_TIMEOUT,
    ) -> None:
        self._client = RemoteInspector(url, token, ssl_context, timeout)
        self._hurried = self._client
        if timeout is _DEFAULT_TIMEOUT:
            self._hurried = RemoteInspector(url, token, ssl_context, _HURRIED_TIMEOUT)

    def __repr__(self) -> str:
        return f"<Remote {self.url}>"

    def __enter__(self) -> Remote:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Closes the kept connections. A later call connects again."""
        self._client.close()
        self._hurried.close()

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

    def _inspector(self, hurried: bool = False) -> Inspector:
        return cast(Inspector, self._hurried if hurried else self._client)
