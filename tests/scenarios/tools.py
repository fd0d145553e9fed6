"""Sizes, and ways to watch or interrupt the library from outside."""

import contextlib
import os
import sqlite3
import sys
import threading

import psycopg


def size(small, full):
    return full if os.environ.get("WSR_MQ_LONG") == "1" else small


def sql(path, statement, values=()):
    if "://" in path:
        with psycopg.connect(path) as connection:
            cursor = connection.execute(statement.replace("?", "%s"), values)
            return cursor.fetchall() if cursor.description else []
    with contextlib.closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(statement, values).fetchall()


def fill(qm, queue, count, **options):
    """Sends the numbers below `count`."""
    for start in range(0, count, 5000):
        with qm.session() as session:
            for n in range(start, min(count, start + 5000)):
                session.send(queue, n, **options)


def before_each_sleep(action):
    """Runs `action` whenever this thread is about to wait for a message."""
    from wsr_mq._delivery.receive import ThreadWaiter

    def profile(frame, event, _):
        if event == "call" and frame.f_code is ThreadWaiter.sleep.__code__:
            action()

    sys.setprofile(profile)


class Meter:
    """Counts what SQLite does on the connections that it is given."""

    def __init__(self):
        self.connections, self.statements = [], []

    def attach(self, connection):
        self.connections.append(connection)
        connection.set_trace_callback(lambda text: self.statements.append((threading.get_ident(), text)))
        return connection

    def write_locks(self):
        return sum(text == "BEGIN IMMEDIATE" for _, text in list(self.statements))

    def on_each_step(self, handler):
        """A handler that returns true fails the statement."""
        for connection in self.connections:
            with contextlib.suppress(sqlite3.ProgrammingError):  # closed
                connection.set_progress_handler(handler, 1)

    def steps(self, action):
        """How many steps SQLite's virtual machine takes during `action`."""
        count = 0

        def step():
            nonlocal count
            count += 1

        self.on_each_step(step)
        try:
            action()
        finally:
            self.on_each_step(None)
        assert count, "no metered connection was used"
        return count
