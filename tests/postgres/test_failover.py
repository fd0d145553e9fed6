"""A primary, its standby, and sessions that cannot write."""

import contextlib
import subprocess

import psycopg
import pytest
from cluster import UNPRIVILEGED, Cluster, free_port, own_folder, program
from scenarios.tools import sql
from support import bodies, drain, eventually

from wsr_mq import StoreError

pytestmark = pytest.mark.slow


class Standby(Cluster):
    def __init__(self, primary):
        self._postgres, self._settings = primary._postgres, primary._settings
        self.folder, self.port = own_folder(), free_port()
        self.url = f"postgresql://tester@127.0.0.1:{self.port}/postgres"
        command = [program("pg_basebackup"), "-d", primary.url, "-D", "data", "-R", "-N", "-c", "fast"]
        subprocess.run(command, cwd=self.folder, check=True, capture_output=True, **UNPRIVILEGED)
        self.start()


@pytest.fixture
def primary():
    with contextlib.closing(Cluster("fsync=off")) as cluster:
        yield cluster


def sent(qm, body):
    with contextlib.suppress(StoreError):
        return qm.send("in", body)


def test_a_manager_follows_the_primary_and_never_falls_back_on_a_standby(primary, open_shop, open_manager):
    open_shop(primary.url).send("in", "before")
    with contextlib.closing(Standby(primary)) as standby:
        qm = open_shop(
            f"postgresql://tester@127.0.0.1:{standby.port},127.0.0.1:{primary.port}/postgres", lease=2
        )
        reader = open_manager("shop", standby.url, create=False)
        assert (bodies(reader, "in"), sent(reader, "refused")) == (["before"], None)
        assert qm.session().receive("in").body == "before"
        primary.crash()
        with pytest.raises(StoreError, match="standby"):
            qm.depth("in")
        sql(standby.url, "SELECT pg_promote()")
        qm.send("out", "after")
        reader.send("out", "promoted")
        assert drain(qm, "out") == ["after", "promoted"]
        [(now,)] = sql(standby.url, "SELECT (EXTRACT(EPOCH FROM now()) * 1e6)::bigint")
        eventually(lambda: sql(standby.url, f"SELECT 1 FROM wsr_mq_owners WHERE expires > {now + 3 * 10**6}"))
        qm.close()


def test_sessions_that_are_read_only_for_life_are_replaced(primary, open_shop):
    qm = open_shop(primary.url)
    with psycopg.connect(primary.url, autocommit=True) as admin:
        admin.execute("ALTER DATABASE postgres SET default_transaction_read_only = on")
        others = "FROM pg_stat_activity WHERE application_name = 'wsr_mq'"
        admin.execute(f"SELECT pg_terminate_backend(pid) {others}")
        assert (sent(qm, 1), qm.depth("in")) == (None, 0)
        admin.execute("ALTER DATABASE postgres RESET default_transaction_read_only")
    qm.send("in", 2)
    assert drain(qm, "in") == [2]
