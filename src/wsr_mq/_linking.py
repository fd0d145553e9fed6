"""Turns the arguments of `connect` into a link: over HTTP for a URL, or else straight to the peer."""

from __future__ import annotations

from typing import TYPE_CHECKING

from wsr_mq._model.clock import Duration
from wsr_mq._model.errors import ConfigurationError
from wsr_mq._model.text import quoted
from wsr_mq._model.transfer import Peer
from wsr_mq._transfer.agent import Link

if TYPE_CHECKING:
    from ssl import SSLContext


def make_link(
    manager: str,
    peer: Peer | str,
    own_name: str | None,
    token: str | None,
    ssl_context: SSLContext | None,
    timeout: Duration,
) -> Link:
    """`own_name` is the peer's, where that is known without asking it."""
    if isinstance(peer, str):
        from wsr_mq._wire.client import Client  # only now, because it needs the http extra

        client = Client(peer, token, ssl_context, timeout)
        return Link(client, client.close)
    if token is not None or ssl_context is not None:
        raise ConfigurationError("token and ssl_context are for a URL: give one as a str, or leave them out")
    if not callable(getattr(peer, "accept", None)):
        raise ConfigurationError(
            f"the peer is {quoted(peer)}: give a QueueManager, a URL, or anything with accept()"
        )
    if own_name not in (None, manager):
        raise ConfigurationError(
            f"the peer is the manager {own_name!r}, not {manager!r}: connect it under its own name",
            error_code="wrong_manager",
        )
    return Link(peer)
