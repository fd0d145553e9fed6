"""The handler of a queue of tasks."""

from __future__ import annotations

import asyncio
import contextlib
import json
import os
import socket
from typing import TYPE_CHECKING, Any

import attrs
from asgiref.sync import async_to_sync, iscoroutinefunction
from django.tasks import Task, TaskContext, TaskResult, TaskResultStatus
from django.tasks.base import TaskError
from django.tasks.exceptions import InvalidTask
from django.tasks.signals import task_finished, task_started
from django.utils.json import normalize_json

from wsr_mq import _outcomes
from wsr_mq._delivery import delivery
from wsr_mq._delivery.context import Context
from wsr_mq._manager import QueueManager
from wsr_mq._model.codec import check_size
from wsr_mq._model.errors import ApplicationError
from wsr_mq._model.message import Message, error_info
from wsr_mq.django._connections import no_transaction_left_open
from wsr_mq.django.tasks._record import Record, record_of

if TYPE_CHECKING:
    from wsr_mq.django.tasks._backend import Backend


def as_json(value: object) -> Any:
    """As it is after a round trip, by Django's rules."""
    return json.loads(json.dumps(normalize_json(value)))


def this_worker() -> str:
    return f"{socket.gethostname()}:{os.getpid()}"


def run_task(backend: Backend, qm: QueueManager, message: Message, context: Context) -> None:
    found = _outcomes.find(qm, message.id)
    if not isinstance(found, _outcomes.Unfinished) or found.held_since is None:
        return  # an earlier delivery succeeded but was not acknowledged, or this one has lost the message
    started = found.held_since.isoformat()
    context.annotate(task_worker=this_worker(), task_started=started)
    try:
        record = record_of(found)
        record.add_attempt(this_worker(), started)
        record.status = TaskResultStatus.RUNNING
        result = record.as_result()
    except InvalidTask as error:
        context.annotate(task_error=_class_path(error))
        _outcomes.reject(context, error)
        return

    context.annotate(task=result.task.module_path)
    task_started.send_robust(type(backend), task_result=result)
    try:
        success = attrs.evolve(record, return_value=as_json(_call(result)))
        success.finish(TaskResultStatus.SUCCESSFUL, _outcomes.now(qm))
        outcome = success.dumps()
        check_size(len(outcome))  # a result that cannot be stored is the task's own failure
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        if context._over:  # it was abandoned, and that has been recorded
            raise
        context.annotate(task_error=_class_path(error))
        may_retry = result.task.queue_name in backend.retry_queues and not isinstance(error, ApplicationError)
        if may_retry and _has_deliveries_left(qm, message):
            raise
        _outcomes.reject(context, error)
        traceback = error_info(error).traceback
        record.errors.append(TaskError(exception_class_path=_class_path(error), traceback=traceback))
        record.finish(TaskResultStatus.FAILED, _outcomes.now(qm))
        _announce_end(backend, record)  # here, as Django's receiver logs the exception being handled
    else:
        _outcomes.keep(context, outcome, backend.keep_results)
        _announce_end(backend, success)


def _call(result: TaskResult[..., Any]) -> Any:
    first = [TaskContext(task_result=result)] if result.task.takes_context else []
    args = [*first, *result.args]
    with no_transaction_left_open():
        if iscoroutinefunction(result.task.func):
            return async_to_sync(_await_until_abandoned)(result.task, args, result.kwargs)
        return result.task.call(*args, **result.kwargs)


async def _await_until_abandoned(task: Task[..., Any], args: list[Any], kwargs: dict[str, Any]) -> Any:
    """It is cancelled at the time limit or at the end of a grace, as an async handler is."""
    this_delivery, running = delivery.current.get(), asyncio.current_task()
    assert this_delivery is not None
    assert running is not None

    def cancel() -> None:
        with contextlib.suppress(RuntimeError):  # the loop is closed
            running.get_loop().call_soon_threadsafe(running.cancel)

    this_delivery.cancel_inner = cancel
    if this_delivery.ended:
        raise asyncio.CancelledError
    return await task.acall(*args, **kwargs)


def _has_deliveries_left(qm: QueueManager, message: Message) -> bool:
    limit = qm.options(message.queue)["max_deliveries"]
    return limit is None or message.delivery_count < limit


def _announce_end(backend: Backend, record: Record) -> None:
    task_finished.send_robust(type(backend), task_result=record.as_result())


def _class_path(error: BaseException) -> str:
    return f"{type(error).__module__}.{type(error).__qualname__}"
