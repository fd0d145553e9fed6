import asyncio
import threading
from pathlib import Path

from django.db import transaction
from django.tasks import task

seen = []


class Declined(Exception):
    pass


@task
def echo(*args, **kwargs):
    seen.append(args)
    return [args, kwargs]


@task(takes_context=True)
async def awaited(context, number):
    await asyncio.sleep(0)
    stored = await awaited.aget_result(context.task_result.id)
    return [number, context.attempt, stored.status, stored.attempts]


@task(takes_context=True)
def fails_until(context, attempt, secret=None):
    if context.attempt < attempt:
        raise Declined("not yet")
    return context.attempt


@task(takes_context=True)
def hangs_at_first(context):
    if context.attempt == 1:
        Path("hanging").touch()
        threading.Event().wait()
    return context.attempt


@task(backend="limited")
async def waits_for_ever():
    try:
        await asyncio.Event().wait()
    except asyncio.CancelledError:
        seen.append("cancelled")
        raise


@task
def never_commits(fails):
    transaction.set_autocommit(False)
    echo.enqueue("uncommitted")
    if fails:
        raise Declined("its own")


@task
def unstorable():
    return object()


@task
def too_large():
    return "x" * 2**26


@task
def exits():
    raise SystemExit(3)


@task(backend="immediate")
def borrowed():
    return "ran"


def not_a_task():
    seen.append("not a task")
