import asyncio
import time

from wsr_mq.aio._bridge import bridge_of


async def until(condition):
    """`eventually`, for a task."""
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        await asyncio.sleep(0.001)


async def soon(awaitable):
    """The limit only keeps a failure from hanging."""
    return await asyncio.wait_for(awaitable, 20)


async def asleep(qm, receives):
    """Starts the receives, and returns their tasks once each has found nothing and waits."""
    bridge, tasks = bridge_of(qm), [asyncio.ensure_future(receive) for receive in receives]

    def waiting():
        return sum(waiter.asleep for waiter in list(bridge._waiters))

    expected = waiting() + len(tasks)
    await until(lambda: waiting() == expected and not bridge._pending)
    return tasks


async def cancelled(task):
    task.cancel()
    await asyncio.wait([task], timeout=20)
    return task.cancelled()
