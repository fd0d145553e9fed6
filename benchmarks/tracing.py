"""Counts SQL from outside the library, with SQLite's trace hook."""

import sqlite3
from unittest import mock

WRITES = ("INSERT", "UPDATE", "DELETE", "REPLACE")


class SqlTrace:
    """Sees the connections that are opened while it is installed."""

    def __init__(self):
        self._traces = []  # a list of statements for each connection
        self._connect = sqlite3.connect

    def installed(self):
        return mock.patch.object(sqlite3, "connect", self._traced_connection)

    def _traced_connection(self, *arguments, **options):
        connection = self._connect(*arguments, **options)
        statements = []
        self._traces.append(statements)
        connection.set_trace_callback(statements.append)
        return connection

    def clear(self):
        for statements in self._traces:
            statements.clear()

    def statements(self):
        return sum(len(statements) for statements in self._traces)

    def commits(self):
        """Counts only the commits that wrote, as only they cost a sync."""
        commits = 0
        for statements in self._traces:
            wrote = False
            for statement in statements:
                verb = statement.split(maxsplit=1)[0].upper()
                if verb in WRITES:
                    wrote = True
                elif verb == "BEGIN":
                    wrote = False
                elif verb == "COMMIT" and wrote:
                    commits += 1
        assert commits, "no traced connection wrote"
        return commits
