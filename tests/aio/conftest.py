"""Runs `async def` tests, and lets a test stop the store at a chosen moment."""

import asyncio
import inspect
import sys
import threading

import pytest

from wsr_mq.aio import AsyncQueueManager


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    if not inspect.iscoroutinefunction(test := pyfuncitem.obj):
        return None
    complaints = []

    async def main():
        asyncio.get_running_loop().set_exception_handler(lambda _, complaint: complaints.append(complaint))
        await test(**{name: pyfuncitem.funcargs[name] for name in inspect.signature(test).parameters})

    asyncio.run(main())
    assert not complaints
    return True


@pytest.fixture
def qm(open_manager, store):
    """On the real clock. One counted failure would kill a message of "q"."""
    qm = open_manager("main", store, durability="process")
    qm.create_queue("q", max_deliveries=1)
    qm.create_queue("out")
    return qm


@pytest.fixture
def aqm(qm):
    return AsyncQueueManager(qm)


@pytest.fixture
def no_poll(monkeypatch):
    """Takes away the slow poll, which would hide a lost wake-up."""
    for name in ("_delivery.housekeeper", "_delivery.receive", "_delivery.dispatcher"):
        monkeypatch.setattr(sys.modules[f"wsr_mq.{name}"], "POLL", 3600)


class Tap:
    """Counts a store's reads, and can keep the thread of one write waiting just after its commit."""

    def __init__(self, store):
        self.reads = 0
        self.committed, self.go_on = threading.Event(), threading.Event()
        self.errors = []  # for the next writes to raise
        self._armed = False
        self._read, self._write = store.read, store.write
        store.read, store.write = self.read, self.write

    def stall_next_commit(self):
        self.committed.clear()
        self.go_on.clear()
        self._armed = True

    def read(self, work, **options):
        self.reads += 1
        return self._read(work, **options)

    def write(self, work, **options):
        if self.errors:
            raise self.errors.pop()
        result = self._write(work, **options)
        if self._armed:
            self._armed = False
            self.committed.set()
            assert self.go_on.wait(20)
        return result


@pytest.fixture
def tap(qm):
    tap = Tap(qm._ledger.store)
    yield tap
    tap.go_on.set()
