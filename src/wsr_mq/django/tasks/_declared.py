"""Finds the task that a message names, among those that the application has declared.

The invariant: a name from a message is only ever looked up. What is imported is chosen by the settings.
"""

from __future__ import annotations

import sys
from importlib import import_module
from typing import Any

from django.conf import settings
from django.tasks import Task
from django.tasks.exceptions import InvalidTask
from django.utils.module_loading import autodiscover_modules

from wsr_mq._model.text import quoted

_tasks: dict[str, Task[..., Any]] = {}


def declare(task: Task[..., Any]) -> None:
    _tasks[task.module_path] = task


def declared_task(name: str) -> Task[..., Any]:
    task = _loaded_task(name)
    if task is None:
        autodiscover_modules("tasks")
        if getattr(settings, "ROOT_URLCONF", None):
            import_module(settings.ROOT_URLCONF)
        task = _loaded_task(name)
    if task is None:
        raise InvalidTask(
            f"{quoted(name)} is not a task that this process has declared: define or import it in the "
            "module `tasks` of an installed app"
        )
    return task


def _loaded_task(name: str) -> Task[..., Any] | None:
    if name in _tasks:
        return _tasks[name]
    # One that was declared for another backend comes here by `using(backend=...)`, in its sender alone.
    module = sys.modules.get(name.rpartition(".")[0])
    for value in list(getattr(module, "__dict__", {}).values()):
        if issubclass(type(value), Task) and value.module_path == name:  # isinstance wakes lazy objects
            task: Task[..., Any] = value
            return task
    return None
