"""What one send, delivery and hub call cost, in counts that hardly depend on the machine or its load.

It watches from outside, with Python's profile hook and SQLite's trace hook, and calls only the public API.
So it runs on any revision. The counts cover every thread, and so include the timers that fire meanwhile.
"""

import contextlib
import os
import statistics
import sys
import threading

from benchmarks.extras import through_the_hub
from benchmarks.harness import BODY, Countdown, figure
from benchmarks.queues import WsrMq
from benchmarks.revisions import in_process_on, sources
from benchmarks.tracing import SqlTrace

COLUMNS = "Python calls", "SQL statements", "Commits", "`stat` calls", "Threads"
STAT_CALLS = (os.stat, os.fstat, os.lstat)
WARM_UP = 20


class Meter:
    """Sees only the threads and connections that are made while it is installed, and the calling thread."""

    def __init__(self):
        self._sql = SqlTrace()
        self._calls = []  # the thread of each call; appending needs no lock
        self._stats = []
        self._threads = set()

    @contextlib.contextmanager
    def installed(self):
        with self._sql.installed():
            threading.setprofile(self._profile)
            sys.setprofile(self._profile)
            try:
                yield self
            finally:
                sys.setprofile(None)
                threading.setprofile(None)

    def _profile(self, frame, event, function):
        if event == "call":
            self._calls.append(threading.get_ident())
        elif event == "c_call" and function in STAT_CALLS:
            self._stats.append(function)

    def reset(self):
        self._sql.clear()
        self._stats.clear()
        self._calls.clear()

    def note_threads(self):
        """Adds the threads that exist now, as one that only sleeps makes no call."""
        self._threads.update(thread.ident for thread in threading.enumerate())

    def read(self, count):
        """The figures of COLUMNS for each of `count` operations. Threads are a total, less the caller."""
        calls, stats = list(self._calls), len(self._stats)
        statements, commits = self._sql.statements(), self._sql.commits()
        self.note_threads()
        threads = self._threads.union(calls) - {threading.get_ident()}
        return len(calls) / count, statements / count, commits / count, stats / count, len(threads)


def send(meter, folder, count):
    with WsrMq(folder).q as qm:
        for _ in range(WARM_UP):
            qm.send("q", BODY)
        meter.reset()
        for _ in range(count):
            qm.send("q", BODY)
        return meter.read(count)


def delivery(meter, folder, count):
    """One listener works off a backlog."""
    queue, handled = WsrMq(folder), Countdown()
    with queue.q as qm:
        queue.fill(count)
        handled.expect(count)
        qm.listen("q", handled)
        meter.reset()
        qm.start()
        assert handled.done.wait(300)
        meter.note_threads()
        qm.stop()
        figures = meter.read(count)
        assert qm.depth("q") == 0
        return figures


def hub_call(meter, folder, count):
    """From the requester's file to the hub's and back, one call at a time."""
    with through_the_hub(folder) as requester:
        for number in range(WARM_UP + count):
            if number == WARM_UP:
                meter.reset()
            assert requester.reply(requester.send("echo", BODY), timeout=60).body == BODY
        return meter.read(count)


WORK = {"A send": (send, 1000), "A delivery": (delivery, 1000), "A hub call": (hub_call, 200)}


def metered(work, folder, count):
    with Meter().installed() as meter:
        return work(meter, folder, count)


def run(bench):
    trees = sources(bench)
    bench.heading("Work", "Revision", *COLUMNS)
    for name in filter(bench.wants, WORK):
        work, count = WORK[name]
        for revision, source in trees.items():
            samples = [
                in_process_on(source, metered, work, bench.fresh(), bench.size(count))
                for _ in range(bench.reps)
            ]
            medians = [figure(statistics.median(column)) for column in zip(*samples, strict=True)]
            bench.line(name, revision, *medians)
