"""Arguments that several commands take, and opening the stores that they name."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Sequence
from typing import Any, get_args

import click

from wsr_mq._manager import QueueManager
from wsr_mq._model.clock import micros
from wsr_mq._model.errors import ConfigurationError
from wsr_mq._model.message import Reason

Command = Callable[..., None]

_SIDE_FILES = ("-wsr_mq", "-wal", "-shm")

as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
dry_run = click.option("--dry-run", is_flag=True, help="Say how many, and change nothing.")


def seconds(context: click.Context, parameter: click.Parameter, value: float | None) -> float | None:
    """An option's callback, which refuses a wrong duration before the command does anything."""
    if value is not None:
        try:
            micros(value, parameter.opts[0])
        except ConfigurationError:
            raise click.BadParameter("give seconds, from 0 to 1,000 years") from None
    return value


def _owner(store: str) -> str | None:
    """The store that this is a side file of."""
    path = store.rstrip(os.sep)
    owners = [path.removesuffix(side) for side in _SIDE_FILES if path.endswith(side)]
    return next(filter(os.path.isfile, owners), None)


def open_manager(store: str, name: str | None) -> QueueManager:
    """It stays open until the command ends."""
    if owner := _owner(store):
        raise click.ClickException(f"{store!r} is not a store, but belongs to one: give {owner!r}")
    if os.path.isdir(store):
        raise click.ClickException(f"{store!r} is a folder: give a store's file")
    try:
        return click.get_current_context().with_resource(QueueManager(name, store, create=False))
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


def one_store(function: Command) -> Command:
    """Takes STORE, and passes its manager as the first argument."""

    @click.argument("store")
    @click.option("--manager", metavar="NAME", help="The manager, if the store holds several.")
    @functools.wraps(function)
    def wrapper(store: str, manager: str | None, **others: Any) -> None:
        function(open_manager(store, manager), **others)

    return wrapper


def many_stores(function: Command) -> Command:
    """Takes STORE..., and passes their managers as the first argument."""

    @click.argument("stores", metavar="STORE...", nargs=-1, required=True)
    @click.option(
        "--manager",
        metavar="NAME",
        multiple=True,
        help="A manager of a store that holds several. Repeatable.",
    )
    @functools.wraps(function)
    def wrapper(stores: Sequence[str], manager: Sequence[str], **others: Any) -> None:
        function(_open_managers(stores, manager), **others)

    return wrapper


def _message_ids(qm: QueueManager, id: str) -> set[str]:
    # A message's id may also be its reply's correlation id, and must not select the reply.
    return {id} if id.startswith("ID:") else {id, *(event.message_id for event in qm.events(id))}


def filtered(function: Command) -> Command:
    """Takes the filters, and passes those that were given as `filters`."""

    @click.option(
        "--id", "ids", metavar="ID", multiple=True, help="Only this message, or this call's. Repeatable."
    )
    @click.option("--selector", metavar="TEXT", help="Only messages that this JMS selector matches.")
    @click.option("--source", metavar="QUEUE", help="Only dead messages from this queue.")
    @click.option("--reason", type=click.Choice(get_args(Reason)), help="Only those dead for this reason.")
    @click.option("--error-type", metavar="NAME", help="Only dead messages with this last error.")
    @functools.wraps(function)
    def wrapper(qm: QueueManager, ids: Sequence[str], **others: Any) -> None:
        given = {name: others.pop(name) for name in ("selector", "source", "reason", "error_type")}
        given["ids"] = [found for id in ids for found in _message_ids(qm, id)] if ids else None
        function(qm, filters={k: v for k, v in given.items() if v is not None}, **others)

    return wrapper
