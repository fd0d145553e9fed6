"""Opens the stores and URLs that a command names. They stay open until it ends."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import ssl
from collections.abc import Iterator, Sequence
from typing import Any

import click

from wsr_mq import ConfigurationError, QueueManager
from wsr_mq._cli.options import Command, seconds
from wsr_mq._inspection import Inspectable, inspector

_SIDE_FILES = ("-wsr_mq", "-wal", "-shm")
_TOKEN = "WSR_MQ_TOKEN"

manager_option = click.option("--manager", metavar="NAME", help="The manager, if the store holds several.")


def is_url(place: str) -> bool:
    """Of a server, as opposed to a store."""
    return place.lower().startswith(("http://", "https://"))


def _owner(store: str) -> str | None:
    """The store that this is a side file of."""
    path = store.rstrip(os.sep)
    owners = [path.removesuffix(side) for side in _SIDE_FILES if path.endswith(side)]
    return next(filter(os.path.isfile, owners), None)


def check_store(store: str) -> None:
    """Refuses what is easily given for a store, and is none."""
    context = click.get_current_context()
    if is_url(store):
        raise click.ClickException(
            f"{context.info_name} needs the store itself: a URL only reads, and shows no body. "
            "Run it where the store is, with its path or its PostgreSQL URL"
        )
    if owner := _owner(store):
        raise click.ClickException(f"{store!r} is not a store, but belongs to one: give {owner!r}")
    if os.path.isdir(store):
        raise click.ClickException(f"{store!r} is a folder: give a store's file")


def open_manager(store: str, name: str | None) -> QueueManager:
    check_store(store)
    with naming_the_option(name):
        return click.get_current_context().with_resource(QueueManager(name, store, create=False))


@contextlib.contextmanager
def naming_the_option(name: str | None) -> Iterator[None]:
    """Adds --manager to the error about a store that holds several."""
    try:
        yield
    except ConfigurationError as error:
        if error.error_code == "wrong_manager" and name is None:
            raise click.ClickException(f"{error}, with --manager") from None
        raise


def _managers_in(store: str, names: Sequence[str]) -> list[QueueManager]:
    found = []
    for name in names:
        try:
            found.append(open_manager(store, name))
        except ConfigurationError as error:
            if error.error_code != "wrong_manager":
                raise
    return found or [open_manager(store, None)]


def _open_managers(stores: Sequence[str], names: Sequence[str]) -> list[QueueManager]:
    managers: dict[str, QueueManager] = {}
    for store in {os.path.realpath(store): store for store in stores if _owner(store) not in stores}.values():
        for manager in _managers_in(store, list(dict.fromkeys(names))):
            if managers.setdefault(manager.name, manager) is not manager:
                raise click.ClickException(
                    f"{store!r} and another store both hold the manager {manager.name!r}: leave out the copy"
                )
    for name in names:
        if name not in managers:
            raise click.ClickException(f"none of the stores holds the manager {name!r}: check --manager")
    return list(managers.values())


def _by_url(flag: str, given: Sequence[str], urls: Sequence[str]) -> dict[str, str]:
    """Reads each [URL=]VALUE. One without a URL is for the URLs that have none of their own."""
    values: dict[str, str] = {}
    for text in sorted(given, key=is_url):
        if not is_url(text):
            values |= dict.fromkeys(urls, text)
            continue
        url, equals, value = text.partition("=")
        if not equals or url.rstrip("/") not in urls:
            raise click.UsageError(f"{flag} is for a URL that is not given: write it the same, then =VALUE")
        values[url.rstrip("/")] = value
    return values


def _token(url: str, variable: str | None) -> str:
    if token := os.environ.get(variable or _TOKEN, "").strip():
        return token
    # The name is not shown, as it may be the token itself, given by mistake.
    where = "the environment variable that --token-env names" if variable else _TOKEN
    raise click.ClickException(f"there is no token for {url}: set {where} to the server's inspect_token")


def _trusting(ca: str) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca)
    except OSError as error:
        raise click.ClickException(f"--ca {ca!r} cannot be read ({error}): give a PEM certificate") from None


def _open_remotes(
    places: Sequence[str], token_env: Sequence[str], ca: Sequence[str], timeout: float | None
) -> list[Inspectable]:
    urls = list(dict.fromkeys(place.rstrip("/") for place in places))
    if any(re.search(r"[@?#]", url) for url in urls):
        raise click.UsageError(f"a URL may hold no login or query, which others could see: use {_TOKEN}")
    variables, files = _by_url("--token-env", token_env, urls), _by_url("--ca", ca, urls)
    if not urls:
        return []
    from wsr_mq.http import Remote  # only now, because it needs the http extra

    patience = {} if timeout is None else {"timeout": timeout}
    remotes = (
        Remote(
            url,
            token=_token(url, variables.get(url)),
            ssl_context=_trusting(files[url]) if url in files else None,
            **patience,
        )
        for url in urls
    )
    return list(map(click.get_current_context().with_resource, remotes))


def _url_options(function: Command) -> Command:
    """They are passed on under the names that `_open_remotes` takes."""
    for option in (
        click.option(
            "--timeout",
            type=float,
            callback=seconds,
            metavar="SECONDS",
            help="For each answer from a URL.  [default: 30, and 3 in the console]",
        ),
        click.option(
            "--ca",
            metavar="[URL=]FILE",
            multiple=True,
            help="Trust this PEM file's certificates, for one URL or for all. Repeatable.",
        ),
        click.option(
            "--token-env",
            metavar="[URL=]NAME",
            multiple=True,
            help=f"The environment variable that holds the token. Repeatable.  [default: {_TOKEN}]",
        ),
    ):
        function = option(function)
    return function


def _remotes(places: Sequence[str], options: dict[str, Any]) -> list[Inspectable]:
    """Takes its own out of `options`."""
    own = {name: options.pop(name) for name in ("token_env", "ca", "timeout")}
    return _open_remotes([place for place in places if is_url(place)], **own)


def one_store(function: Command) -> Command:
    """Takes STORE, and passes its manager as the first argument."""

    @click.argument("store")
    @manager_option
    @functools.wraps(function)
    def wrapper(store: str, manager: str | None, **others: Any) -> None:
        function(open_manager(store, manager), **others)

    return wrapper


def one_store_or_url(function: Command) -> Command:
    """Takes STORE_OR_URL, and passes its `Inspector` as the first argument."""

    @click.argument("place", metavar="STORE_OR_URL")
    @manager_option
    @_url_options
    @functools.wraps(function)
    def wrapper(place: str, manager: str | None, **others: Any) -> None:
        [target] = _remotes([place], others) or [open_manager(place, manager)]
        source = inspector(target)
        if manager not in (None, source.name):
            raise click.ClickException(f"{place} serves the manager {source.name!r}: check --manager")
        function(source, **others)

    return wrapper


def many_stores_or_urls(function: Command) -> Command:
    """Takes STORE_OR_URL..., and passes a list of managers and remotes. No remote has been asked yet."""

    @click.argument("places", metavar="STORE_OR_URL...", nargs=-1, required=True)
    @click.option(
        "--manager",
        metavar="NAME",
        multiple=True,
        help="A manager of a store that holds several. Repeatable.",
    )
    @_url_options
    @functools.wraps(function)
    def wrapper(places: Sequence[str], manager: Sequence[str], **others: Any) -> None:
        remotes = _remotes(places, others)
        stores = [place for place in places if not is_url(place)]
        function([*_open_managers(stores, manager), *remotes], **others)

    return wrapper
