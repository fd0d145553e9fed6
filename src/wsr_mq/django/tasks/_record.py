"""What is known of one enqueued task, and the `TaskResult` that shows it.

Only a success is stored, whole, as its message then leaves. Until then the record is read from the message
and its history. So a crash, a timeout, an expiry or a redrive has nothing to bring up to date.
"""

from __future__ import annotations

import dataclasses
import json
from datetime import datetime
from typing import Any

import attrs
from django.conf import settings
from django.tasks import TaskResult, TaskResultStatus
from django.tasks.base import TaskError
from django.tasks.exceptions import InvalidTask
from django.utils import timezone

from wsr_mq._model import events as kinds
from wsr_mq._model.events import Event
from wsr_mq._outcomes import Unfinished
from wsr_mq.django.tasks._declared import declared_task

UNKNOWN_WORKER = "unknown"
_TIMEOUT = "builtins.TimeoutError"
_OTHER_FAILURE = "django.tasks.exceptions.TaskException"
_EXPIRED = TaskError(exception_class_path=_TIMEOUT, traceback="TimeoutError: the task expired\n")
_CALL = {
    "task": str,
    "args": list,
    "kwargs": dict,
    "backend": str,
    "queue_name": str,
    "priority": int,
    "run_after": str | None,
}


@attrs.define
class Record:
    """Its instants are in ISO 8601."""

    id: str
    call: dict[str, Any] = attrs.field(repr=False)  # the message's body
    enqueued_at: str
    status: str = TaskResultStatus.READY
    started_at: str | None = None
    last_attempted_at: str | None = None
    finished_at: str | None = None
    worker_ids: list[str] = attrs.Factory(list)
    errors: list[TaskError] = attrs.Factory(list)
    return_value: Any = attrs.field(default=None, repr=False)

    def add_attempt(self, worker: str, at: str) -> None:
        self.worker_ids.append(worker)
        self.started_at = self.started_at or at
        self.last_attempted_at = at

    def finish(self, status: str, at: datetime) -> None:
        self.status = status
        self.finished_at = at.isoformat()

    def dumps(self) -> str:
        fields = attrs.asdict(self, recurse=False)
        fields["errors"] = [dataclasses.asdict(error) for error in self.errors]
        return json.dumps(fields)

    def as_result(self) -> TaskResult[Any, Any]:
        task = dataclasses.replace(
            declared_task(self.call["task"]),
            backend=self.call["backend"],
            queue_name=self.call["queue_name"],
            priority=self.call["priority"],
            run_after=_instant(self.call["run_after"]),
        )
        result: TaskResult[..., Any] = TaskResult(
            task=task,
            id=self.id,
            status=TaskResultStatus(self.status),
            enqueued_at=_instant(self.enqueued_at),
            started_at=_instant(self.started_at),
            last_attempted_at=_instant(self.last_attempted_at),
            finished_at=_instant(self.finished_at),
            args=self.call["args"],
            kwargs=self.call["kwargs"],
            backend=task.backend,
            errors=list(self.errors),
            worker_ids=list(self.worker_ids),
        )
        object.__setattr__(result, "_return_value", self.return_value)  # Django gives backends no other way
        return result


def _instant(text: str | None) -> datetime | None:
    if text is None:
        return None
    instant = datetime.fromisoformat(text)
    return instant if settings.USE_TZ else timezone.make_naive(instant, timezone.get_default_timezone())


def record_of(found: str | Unfinished) -> Record:
    """It leaves out an attempt that is under way."""
    if isinstance(found, str):
        fields = json.loads(found)
        fields["errors"] = [TaskError(**error) for error in fields["errors"]]
        return Record(**fields)

    message = found.message
    assert message.timestamp is not None
    record = Record(message.id, _checked_call(message.body), message.timestamp.isoformat())
    _add_history(record, found.events)
    if message.dead:
        record.finish(TaskResultStatus.FAILED, message.dead.at)
    elif found.parked:
        record.finish(TaskResultStatus.FAILED, found.events[-1].at)
    elif found.expired and message.expires_at:
        record.errors.append(_EXPIRED)
        record.finish(TaskResultStatus.FAILED, message.expires_at)
    return record


def _checked_call(body: Any) -> dict[str, Any]:
    if not isinstance(body, dict) or not all(isinstance(body.get(key, ...), _CALL[key]) for key in _CALL):
        raise InvalidTask("the message is not a task: only enqueue() may send to a queue of tasks")
    return body


def _add_history(record: Record, events: list[Event]) -> None:
    counted = 0  # deliveries since the send or the last redrive
    for event in events:
        if event.kind == kinds.REDRIVEN:
            counted = 0
        elif event.kind == kinds.RETURNED:
            _add_attempt(record, event)
        elif event.kind == kinds.DELIVERY_FAILED:
            # Of many failures, history keeps only the first and the latest.
            record.worker_ids += [UNKNOWN_WORKER] * (event.facts["deliveries"] - counted - 1)
            counted = event.facts["deliveries"]
            _add_attempt(record, event)
            record.errors.append(_error_of(event))
        elif event.kind in (kinds.DEAD, kinds.KEPT):
            noted = record.errors[-1:] == [_EXPIRED]  # one that was parked dies later
            if event.facts["reason"] == "expired" and not noted:
                record.errors.append(_EXPIRED)


def _add_attempt(record: Record, end: Event) -> None:
    """A worker that was killed has left no annotations."""
    worker = end.facts.get("task_worker", UNKNOWN_WORKER)
    record.add_attempt(worker, end.facts.get("task_started", end.at.isoformat()))


def _error_of(failure: Event) -> TaskError:
    """The library's own kinds of failure have no class to import, so a standard one stands for each."""
    error = failure.error
    if error is None:
        return TaskError(exception_class_path=_OTHER_FAILURE, traceback="The delivery was rolled back.\n")
    path = _TIMEOUT if error.type == "HandlerTimeout" else failure.facts.get("task_error", _OTHER_FAILURE)
    return TaskError(exception_class_path=path, traceback=error.traceback or f"{error}\n")
