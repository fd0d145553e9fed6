"""The managers that a console shows."""

from __future__ import annotations

import contextlib
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent import futures
from concurrent.futures import Future
from typing import Any, Generic, TypeVar

import attrs
from flask import abort, current_app, request

from wsr_mq._inspection import Inspectable, inspector
from wsr_mq._manager import QueueManager
from wsr_mq._model.errors import ConfigurationError, JMSException
from wsr_mq._model.inspection import Inspector
from wsr_mq.console._visitor import missing_permission

T = TypeVar("T")

_PATIENCE = 3  # seconds that a page of all managers waits for a store; a remote has its own timeout


@attrs.define(eq=False)
class Site:
    number: int  # the `m` of a link
    target: Inspectable
    look: Inspector
    url: str  # a remote's
    name: str  # for a remote that has never answered, its URL
    fingerprint: str = ""  # asked for only if another site has the same name

    @property
    def manager(self) -> QueueManager | None:
        """Only a local one shows bodies, and can be changed."""
        return self.target if isinstance(self.target, QueueManager) else None

    def _inspector(self, hurried: bool = False) -> Inspector:
        """So a diagnosis can ask it."""
        return self.look

    def ask(self, question: Callable[[Inspector], T]) -> T:
        self.name = self.look.name
        return question(self.look)


@attrs.frozen
class Answer(Generic[T]):
    site: Site
    value: T | None
    problem: str = ""  # why there is no value


@attrs.frozen
class Console:
    sites: list[Site]
    allow_changes: bool

    @staticmethod
    def of(targets: Sequence[Inspectable], allow_changes: bool) -> Console:
        if not targets:
            raise ConfigurationError("the console has no manager to show: pass each one, or a Remote for it")
        sites = []
        for number, target in enumerate({id(target): target for target in targets}.values()):
            look = inspector(target, hurried=True)
            url = getattr(look, "url", "")
            sites.append(Site(number, target, look, url, url or look.name))
        return Console(sites, bool(allow_changes))

    def may_change(self, site: Site) -> bool:
        return self.allow_changes and site.manager is not None and not missing_permission()

    def named(self, name: str | None) -> Site | None:
        return next((site for site in self.sites if site.name == name), None)

    def ask_all(self, question: Callable[[Inspector], T]) -> list[Answer[T]]:
        """Side by side, so that a manager which is silent costs the page a moment, and nothing else."""
        deadline = time.monotonic() + _PATIENCE
        asked = [_apart(site, question) for site in self.sites]
        answers = [_answer(site, future, deadline) for site, future in zip(self.sites, asked, strict=True)]
        return _once_each(answers)


def _once_each(answers: list[Answer[T]]) -> list[Answer[T]]:
    """A manager may be given as a store and as a URL. Its store is preferred, unless that did not answer."""
    names = Counter(answer.site.name for answer in answers)
    chosen: dict[object, Site] = {}
    for answer in sorted(answers, key=_preference):
        site = answer.site
        if names[site.name] > 1 and not (site.fingerprint or answer.problem):
            with contextlib.suppress(JMSException):  # then both are shown, and it is asked again next time
                site.fingerprint = site.look.fingerprint()
        chosen.setdefault(site.fingerprint or site, site)
    return [answer for answer in answers if answer.site in chosen.values()]


def _preference(answer: Answer[Any]) -> tuple[bool, bool]:
    return bool(answer.problem), bool(answer.site.url)


def _apart(site: Site, question: Callable[[Inspector], T]) -> Future[T]:
    future: Future[T] = Future()

    def ask() -> None:
        try:
            future.set_result(site.ask(question))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=ask, name="wsr_mq console", daemon=True).start()
    return future


def _answer(site: Site, future: Future[T], deadline: float) -> Answer[T]:
    timeout = None if site.url else max(0, deadline - time.monotonic())
    try:
        return Answer(site, future.result(timeout))
    except JMSException as error:
        return Answer(site, None, str(error))
    except futures.TimeoutError:
        return Answer(site, None, f"it has not answered within {_PATIENCE} s")


def current() -> Console:
    console: Console = current_app.extensions["wsr_mq"]
    return console


def chosen_site() -> Site:
    """The one that the request's `m` names."""
    sites: dict[Any, Site] = {str(site.number): site for site in current().sites}
    site = sites.get(request.values.get("m")) or abort(404, "The console shows no such manager.")
    site.ask(lambda look: None)  # learns a remote's name
    return site
