"""console: serves the console until a signal ends it."""

from __future__ import annotations

import contextlib
import ipaddress
import os
import secrets
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import click

from wsr_mq._cli.opening import many_stores_or_urls
from wsr_mq._cli.options import Command
from wsr_mq._cli.output import say
from wsr_mq._inspection import Inspectable
from wsr_mq._model.errors import ConfigurationError, needs
from wsr_mq._model.tokens import check_console_token

_TOKEN = "WSR_MQ_CONSOLE_TOKEN"
_THREADS = 32  # a browser opens spare connections, and each holds a thread until it times out


def address_options(port: int) -> Callable[[Command], Command]:
    host_option = click.option(
        "--host", default="127.0.0.1", show_default=True, help="The address that the console listens on."
    )
    port_option = click.option(
        "--port", type=click.IntRange(0, 65535), default=port, show_default=True, help="0 picks a free one."
    )
    return lambda function: host_option(port_option(function))


@click.command()
@address_options(port=8470)
@click.option("--allow-changes", is_flag=True, help="Allow redrive, purge, mend and pause on the stores.")
@many_stores_or_urls
def console(managers: Sequence[Inspectable], host: str, port: int, allow_changes: bool) -> None:
    """Show queues, dead messages and calls in a browser.

    It prints an address that signs you in. To choose the token yourself, set WSR_MQ_CONSOLE_TOKEN.
    """
    serve(managers, host, port, allow_changes)


def check_installed() -> None:
    with needs("console"):
        import cheroot  # noqa: F401
        import flask  # noqa: F401


def serve(managers: Sequence[Inspectable], host: str, port: int, allow_changes: bool, hint: str = "") -> None:
    check_installed()
    from wsr_mq.console import wsgi_app

    given = _given_token()
    token = given or secrets.token_urlsafe()
    app = wsgi_app(*managers, token=token, allow_changes=allow_changes)
    with _listening(app, host, port) as (bound, port), _signals() as signalled:
        if not ipaddress.ip_address(bound).is_loopback:
            say(
                "Warning: there is no TLS, so the token and the messages cross the network readable. "
                "Put a proxy with TLS in front, or use an SSH tunnel.",
                err=True,
            )
        shown = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(bound, bound)  # nobody can open "all addresses"
        authority = f"[{shown}]" if ":" in shown else shown
        say(f"http://{authority}:{port}/" + ("" if given else f"?token={token}"))
        if hint:
            say(hint)
        sign_in = f" and sign in with the token in {_TOKEN}" if given else ""
        changes = "Changes are allowed" if allow_changes else "It only looks, without --allow-changes"
        say(f"Open that address{sign_in}. {changes}. Stop with Ctrl-C.", err=True)
        while not signalled:
            time.sleep(0.05)


def _given_token() -> str:
    token = os.environ.get(_TOKEN, "").strip()
    try:
        return token and check_console_token(token)
    except ConfigurationError as error:
        raise click.ClickException(f"{_TOKEN}: {error}") from None


@contextlib.contextmanager
def _listening(app: Any, host: str, port: int) -> Iterator[tuple[str, int]]:
    """Cheroot keeps no access log, which would hold the token of a sign-in."""
    from wsr_mq._cli.console_server import ConsoleServer

    try:
        address = str(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0][4][0])
        server = ConsoleServer(
            (address, port), app, _THREADS, server_name="wsr_mq", request_queue_size=128, shutdown_timeout=1
        )
        server.prepare()
    except (OSError, UnicodeError) as error:
        raise click.ClickException(
            f"cannot listen on {host!r}, port {port} ({error}): "
            "give a --host of this machine and a free --port, or --port 0"
        ) from None
    thread = threading.Thread(target=server.serve, name="wsr_mq console")
    thread.start()
    try:
        yield server.bind_addr[:2]
    finally:
        server.stop()
        thread.join()


@contextlib.contextmanager
def _signals() -> Iterator[list[int]]:
    """Yields a list that they are added to. Afterwards, a second one has its usual effect."""
    signalled: list[int] = []
    with contextlib.ExitStack() as stack:
        for name in ("SIGINT", "SIGTERM", "SIGBREAK"):
            if number := getattr(signal, name, None):
                usual = signal.signal(number, lambda number, _: signalled.append(number))
                stack.callback(signal.signal, number, usual)
        yield signalled
