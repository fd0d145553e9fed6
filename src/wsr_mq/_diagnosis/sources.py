"""Asks the managers that were given, and goes on without the remotes that do not answer."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from wsr_mq._inspection import Inspectable, inspectors
from wsr_mq._model.errors import ConfigurationError, InvalidDestinationError, JMSException
from wsr_mq._model.events import Event
from wsr_mq._model.inspection import Inspector, MessageStatus
from wsr_mq._model.queue import Queue
from wsr_mq._model.text import quoted

T = TypeVar("T")


class Sources:
    """It serves one trace or diagnosis: history is read once, and a failing remote costs one timeout."""

    def __init__(self, targets: Sequence[Inspectable]) -> None:
        if not targets:
            raise ConfigurationError(
                "there is no manager to ask: pass each one that the call may have crossed"
            )
        self._given = inspectors(targets)
        self._by_name: dict[str, Inspector] = {}
        self._queues: dict[tuple[str, str], tuple[Queue, int] | None] = {}
        self._named: dict[str, list[Event]] = {}
        self._records: dict[tuple[str, ...], list[list[Event]]] = {}
        self.failures: dict[str, JMSException] = {}  # by URL

    @property
    def names(self) -> list[str]:
        """Of those that answered `named`."""
        return list(self._by_name)

    @property
    def unreachable(self) -> tuple[str, ...]:
        return tuple(f"{url} could not be asked: {error}" for url, error in sorted(self.failures.items()))

    def named(self, id: str) -> list[Event]:
        """The events of the messages that have this id, as their own or any other."""
        if not isinstance(id, str):
            raise ConfigurationError(f"the id is {quoted(id)}: give a str")
        if id in self._named:
            return self._named[id]
        found: dict[str, list[Event]] = {}
        for source, name, events in self._ask_all(lambda each: (each, each.name, each.events(id))):
            if not found.get(name):  # a manager may be given both as itself and as a remote
                self._by_name[name], found[name] = source, events
        self._given = list(self._by_name.values())
        self._named[id] = [event for events in found.values() for event in events]
        return self._named[id]

    def records(self, trace_ids: Sequence[str]) -> list[list[Event]]:
        """Each manager's events of these traces."""
        key = tuple(trace_ids)
        if key not in self._records:
            self._records[key] = self._ask_all(lambda each: each.events_of_traces(list(key)))
        return self._records[key]

    def status(self, event: Event) -> MessageStatus | None:
        found = self._ask(
            self._by_name[event.manager], lambda each: each.status(event.queue, event.message_id)
        )
        return found[0] if found else None

    def queue(self, manager: str, name: str) -> tuple[Queue, int] | None:
        """With its depth, if it has a capacity. None if it is gone, or the manager does not answer."""

        def question(source: Inspector) -> tuple[Queue, int] | None:
            try:
                queue = source.definition(name)
                return queue, source.stats(name, True).depth if queue.capacity else 0
            except InvalidDestinationError:
                return None

        if (manager, name) not in self._queues:
            self._queues[manager, name] = next(iter(self._ask(self._by_name[manager], question)), None)
        return self._queues[manager, name]

    def answers(self, name: str) -> bool:
        return name in self._by_name and _url(self._by_name[name]) not in self.failures

    def _ask_all(self, question: Callable[[Inspector], T]) -> list[T]:
        remotes = [each for each in self._given if _url(each)]
        if len(remotes) < 2:
            return [answer for each in self._given for answer in self._ask(each, question)]
        with ThreadPoolExecutor(len(remotes), "wsr-mq-ask") as pool:
            asked = [pool.submit(self._ask, each, question) if _url(each) else None for each in self._given]
            return [
                answer
                for each, future in zip(self._given, asked, strict=True)
                for answer in (future.result() if future else self._ask(each, question))
            ]

    def _ask(self, source: Inspector, question: Callable[[Inspector], T]) -> list[T]:
        """The answer, or nothing."""
        url = _url(source)
        try:
            return [] if url in self.failures else [question(source)]
        except JMSException as error:
            if not url:
                raise
            self.failures[url] = error
            return []


def _url(source: Inspector) -> str:
    return getattr(source, "url", "")
