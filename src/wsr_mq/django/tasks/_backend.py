"""The calls that Django makes of a backend. A task is a message, and a result's id is that message's."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime, timedelta
from functools import partial
from typing import Any, ParamSpec, TypeVar
from weakref import WeakKeyDictionary

from django.apps import apps
from django.core import checks
from django.core.signals import setting_changed
from django.dispatch import receiver
from django.tasks import (
    DEFAULT_TASK_BACKEND_ALIAS,
    DEFAULT_TASK_QUEUE_NAME,
    Task,
    TaskResult,
    TaskResultStatus,
)
from django.tasks.backends.base import BaseTaskBackend
from django.tasks.exceptions import InvalidTask, TaskResultDoesNotExist
from django.tasks.signals import task_enqueued
from django.utils import timezone

from wsr_mq import _outcomes
from wsr_mq._delivery.context import Context
from wsr_mq._manager import QueueManager
from wsr_mq._model.clock import check_within_reach, from_datetime, micros
from wsr_mq._model.errors import ConfigurationError
from wsr_mq._model.message import FINE_PRIORITY, Message
from wsr_mq._model.queue import check_count, check_name
from wsr_mq._model.text import quoted
from wsr_mq.django import send
from wsr_mq.django._current import _for_sending, current, refuse_on_event_loop
from wsr_mq.django._task_queues import add_task_queues
from wsr_mq.django.tasks._declared import declare
from wsr_mq.django.tasks._record import UNKNOWN_WORKER, Record, record_of
from wsr_mq.django.tasks._running import as_json, run_task, this_worker

P = ParamSpec("P")
R = TypeVar("R")

_OPTIONS = {"concurrency": 1, "time_limit": None, "keep_results": timedelta(days=7), "retry_queues": ()}

# Django makes a backend anew for each thread, and whenever a test overrides TASKS.
# So this has the latest backend of each queue that has a listener.
_attached: WeakKeyDictionary[QueueManager, dict[str, Backend]] = WeakKeyDictionary()


class Backend(BaseTaskBackend):
    supports_async_task = True
    supports_defer = True
    supports_get_result = True
    supports_priority = True

    def __init__(self, alias: str, params: dict[str, Any]) -> None:
        super().__init__(alias, params)
        self._params = params

    @property
    def keep_results(self) -> int:
        return micros(self._option("keep_results"), "keep_results")

    @property
    def retry_queues(self) -> Collection[str]:
        """Django's tasks are not written to be retried, so one that raises runs again only on these."""
        names: Collection[str] = self._option("retry_queues")
        return names

    def _option(self, name: str) -> Any:
        return self.options.get(name, _OPTIONS[name])

    def _queue_for(self, queue_name: str) -> str:
        """An empty QUEUES allows any name. No worker could know those, so they share one queue."""
        name = queue_name if self.queues else DEFAULT_TASK_QUEUE_NAME
        return name if self.alias == DEFAULT_TASK_BACKEND_ALIAS else f"{self.alias}.{name}"

    def _own_queues(self) -> list[str]:
        return sorted(self._queue_for(name) for name in self.queues or [DEFAULT_TASK_QUEUE_NAME])

    def attach(self, qm: QueueManager) -> None:
        """Adds its listeners, and the queues that are missing. The others keep their options."""
        self._check_settings()
        attached = _attached.setdefault(qm, {})
        existing = qm.queues()
        for queue in self._own_queues():
            if queue not in existing:
                qm.create_queue(queue)
            is_new = queue not in attached
            attached[queue] = self
            if is_new:
                qm.listen(
                    queue,
                    partial(_run_by_latest_backend, qm),
                    concurrency=self._option("concurrency"),
                    time_limit=self._option("time_limit"),
                )

    def validate_task(self, task: Task[..., Any]) -> None:
        """Django calls this for each task that is declared."""
        super().validate_task(task)
        declare(task)

    def enqueue(self, task: Task[P, R], args: Sequence[Any], kwargs: Mapping[str, Any]) -> TaskResult[P, R]:
        refuse_on_event_loop()
        self.validate_task(task)
        run_after = _aware(task.run_after) if task.run_after else None
        if run_after:
            check_within_reach(run_after, from_datetime(_outcomes.now(_for_sending())), "run_after")
        call = {
            "task": task.module_path,
            "args": as_json(args),
            "kwargs": as_json(kwargs),
            "backend": self.alias,
            "queue_name": task.queue_name,
            "priority": int(task.priority),
            "run_after": run_after.isoformat() if run_after else None,
        }
        id = send(
            self._queue_for(task.queue_name),
            call,
            type=task.module_path,
            at=run_after,
            properties={FINE_PRIORITY: int(task.priority)} if task.priority else None,
        )
        result: TaskResult[P, R] = Record(id, call, _aware(timezone.now()).isoformat()).as_result()
        task_enqueued.send(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> TaskResult[..., Any]:
        qm, id = _for_sending(), str(result_id)
        found = _outcomes.find(qm, id)
        if found is None:  # the caller's own transaction may have enqueued it
            found = qm._read_as_caller(partial(_outcomes.find_in, manager=qm.name, id=id))
        missing = f"the backend {self.alias!r} has no result {quoted(id)}"
        if found is None:
            raise TaskResultDoesNotExist(f"{missing}: it is too old, was purged, or never committed")
        try:
            record = record_of(found)
            if record.call["backend"] != self.alias:
                raise TaskResultDoesNotExist(f"{missing}: ask the backend that enqueued it")
            if isinstance(found, _outcomes.Unfinished):
                _add_present_attempt(record, found, qm)
            return record.as_result()
        except InvalidTask as error:
            raise TaskResultDoesNotExist(f"{missing}: {error}") from error

    def check(self, **kwargs: Any) -> list[checks.CheckMessage]:
        try:
            self._check_settings()
        except ConfigurationError as error:
            return [checks.Error(f"TASKS[{self.alias!r}]: {error}", id="wsr_mq.E002")]
        return []

    def _check_settings(self) -> None:
        if not apps.is_installed("wsr_mq.django"):
            raise ConfigurationError('mq_worker runs the tasks: add "wsr_mq.django" to INSTALLED_APPS')
        if isinstance(self._params.get("QUEUES"), str):
            raise ConfigurationError("QUEUES is a str: give a list of names")
        for name in self.queues:
            check_name(name, "a name in QUEUES")
        if not isinstance(self.options, Mapping) or not self.options.keys() <= _OPTIONS.keys():
            raise ConfigurationError(f"OPTIONS is {quoted(self.options)}: give only {', '.join(_OPTIONS)}")
        check_count(self._option("concurrency"), "concurrency")
        if self._option("time_limit") is not None:
            micros(self._option("time_limit"), "time_limit")
        micros(self._option("keep_results"), "keep_results")
        if not isinstance(self.retry_queues, list | tuple | set | frozenset):
            raise ConfigurationError(f"retry_queues is {quoted(self.retry_queues)}: give a list of names")
        for name in self.retry_queues:
            check_name(name, "a name in retry_queues")
            if self.queues and name not in self.queues:
                raise ConfigurationError(f"retry_queues has {quoted(name)}: add it to QUEUES")


def _run_by_latest_backend(qm: QueueManager, message: Message, context: Context) -> None:
    run_task(_attached[qm][message.queue], qm, message, context)


@receiver(setting_changed)
def _follow_overridden_settings(setting: str, **_: object) -> None:
    qm = current.if_open()
    if setting == "TASKS" and qm:
        with contextlib.suppress(ConfigurationError):  # the system check reports it
            add_task_queues(qm)


def _aware(instant: datetime) -> datetime:
    if timezone.is_aware(instant):
        return instant
    return timezone.make_aware(instant, timezone.get_default_timezone())


def _add_present_attempt(record: Record, found: _outcomes.Unfinished, qm: QueueManager) -> None:
    if found.held_since is None:
        return
    if _outcomes.is_lost(qm, found.holder):  # it is ready again as soon as a worker looks
        record.add_attempt(UNKNOWN_WORKER, found.held_since.isoformat())
        return
    workers = [f"{worker.host}:{worker.pid}" for worker in qm.workers() if record.id in worker.handling]
    # run_until_idle starts no worker.
    record.add_attempt(workers[0] if workers else this_worker(), found.held_since.isoformat())
    record.status = TaskResultStatus.RUNNING
