"""Gives a manager the queues and listeners of `settings.TASKS`. Django 5.2 can import this too."""

from __future__ import annotations

import django

from wsr_mq._manager import QueueManager


def add_task_queues(qm: QueueManager) -> None:
    if django.VERSION < (6, 0):
        return
    from django.tasks import task_backends

    from wsr_mq.django.tasks import Backend

    for backend in task_backends.all():
        if isinstance(backend, Backend):
            backend.attach(qm)
