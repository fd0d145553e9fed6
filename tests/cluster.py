"""A throw-away PostgreSQL cluster, from the installed binaries."""

import contextlib
import glob
import os
import shutil
import signal
import socket
import subprocess
import tempfile

import psycopg
import pytest
from support import eventually

# PostgreSQL and PgBouncer refuse to run as root.
ROOT = os.name == "posix" and os.geteuid() == 0
UNPRIVILEGED = {"user": "nobody", "group": "nogroup", "extra_groups": []} if ROOT else {}


def program(name):
    """Skips the test if it is not installed, except in CI."""
    folders = [os.environ.get("PATH", ""), *sorted(glob.glob("/usr/lib/postgresql/*/bin"))[::-1], "/usr/sbin"]
    if found := shutil.which(name, path=os.pathsep.join(folders)):
        return found
    stop = pytest.fail if os.environ.get("CI") else pytest.skip
    return stop(f"{name} is not installed: install postgresql and pgbouncer")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def with_options(url, options):
    return f"{url}{'&' if '?' in url else '?'}{options}"


def own_folder():
    folder = tempfile.mkdtemp(prefix="wsr_mq-")
    if UNPRIVILEGED:
        shutil.chown(folder, UNPRIVILEGED["user"])
    return folder


def reachable(url):
    with contextlib.suppress(psycopg.OperationalError), psycopg.connect(url):
        return True
    return False


class Cluster:
    def __init__(self, *settings):
        self._server = None
        initdb, self._postgres = program("initdb"), program("postgres")
        self.folder, self.port = own_folder(), free_port()
        self.url = f"postgresql://tester@127.0.0.1:{self.port}/postgres"
        self._settings = ["listen_addresses=127.0.0.1", "unix_socket_directories=", *settings]
        command = [initdb, "-D", "data", "-U", "tester", "-A", "trust", "-E", "UTF8", "--no-locale", "-N"]
        subprocess.run(command, cwd=self.folder, check=True, capture_output=True, **UNPRIVILEGED)
        self.start()

    def start(self):
        command = [self._postgres, "-D", "data", "-p", str(self.port), *(f"--{s}" for s in self._settings)]
        with open(f"{self.folder}/log", "ab") as log:
            self._server = subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log, **UNPRIVILEGED)
        eventually(lambda: reachable(self.url), 60)

    def crash(self):
        """Stops it with no checkpoint, so that what it had not written is lost."""
        self._server.send_signal(signal.SIGQUIT)
        self._server.wait(60)

    def close(self):
        self.crash()
        shutil.rmtree(self.folder)


class Schemas:
    """Gives out the URLs of empty stores. Emptying the tables is ten times quicker than making them."""

    def __init__(self, url):
        self._url = with_options(url, "options=-csearch_path%3D")
        self._admin = psycopg.connect(url, autocommit=True, prepare_threshold=None)
        self._taken, self._spare = [], []

    def take(self, *, fresh=False):
        """Only a `fresh` one is sure to have no tables."""
        if fresh or not self._spare:
            self._spare.append(f"test_{os.urandom(8).hex()}")
            self._admin.execute(f"CREATE SCHEMA {self._spare[-1]}")
        self._taken.append(self._spare.pop())
        return self._url + self._taken[-1]

    def recycle(self):
        while self._taken:
            name = self._taken.pop()
            found = self._admin.execute("SELECT tablename FROM pg_tables WHERE schemaname = %s", [name])
            steps = [
                ("DELETE FROM {}.{}" if table.startswith("wsr_mq_") else "DROP TABLE {}.{} CASCADE").format(
                    name, table
                )
                for (table,) in found
                if table != "wsr_mq_meta"
            ]
            self._admin.execute(";".join(steps))
            self._spare.append(name)

    def close(self):
        if os.environ.get("WSR_MQ_TEST_POSTGRES"):
            for name in self._spare:
                self._admin.execute(f"DROP SCHEMA {name} CASCADE")
        self._admin.close()
