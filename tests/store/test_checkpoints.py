"""A checkpoint and a commit never overlap, when one is the library's and the other the application's."""

import os
import sqlite3
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing

import pytest
from support import bodies, eventually

from wsr_mq import QueueManager

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has the locks")
MEGABYTE = b"x" * 2**20


@pytest.fixture
def path(tmp_path):
    return tmp_path / "shop.db"


@pytest.fixture
def shop(path):
    with QueueManager("shop", path, durability="process") as qm:
        qm.create_queue("q")
        yield qm


@pytest.fixture
def connect(path):
    return lambda **options: closing(
        sqlite3.connect(path, isolation_level=None, check_same_thread=False, **options)
    )


def is_refused(connection):
    [(busy, _, _)] = connection.execute("PRAGMA wal_checkpoint")
    return bool(busy)


def test_the_application_can_checkpoint_between_our_writes_but_not_during_one(shop, connect):
    with connect() as app:
        refused = [is_refused(app)]
        with shop.session() as session:
            session.enlist(lambda _: refused.append(is_refused(app)))
        assert [*refused, is_refused(app)] == [False, True, False]


def test_a_send_waits_for_the_applications_checkpoint_without_holding_it_up(shop, connect):
    with connect(timeout=20) as app, connect() as other, ThreadPoolExecutor(2) as pool:
        other.execute("BEGIN IMMEDIATE")
        checkpoint = pool.submit(
            eventually, lambda: app.execute("PRAGMA wal_checkpoint(FULL)").fetchone()[0] == 0
        )
        with connect() as probe:
            eventually(lambda: is_refused(probe))
        send = pool.submit(shop.send, "q", "order")
        assert not wait([send], 0.05).done
        other.execute("ROLLBACK")
        send.result(5)
        checkpoint.result(5)
    assert bodies(shop, "q") == ["order"]


def test_the_application_cannot_write_during_our_checkpoint(path, connect, monkeypatch):
    attempts = []

    def try_to_write(statement):
        if "wal_checkpoint" in statement:
            try:
                app.executescript("BEGIN IMMEDIATE; ROLLBACK")
                attempts.append("wrote")
            except sqlite3.OperationalError as error:
                attempts.append(str(error))

    def traced(*arguments, connect=sqlite3.connect, **keywords):
        connection = connect(*arguments, **keywords)
        connection.set_trace_callback(try_to_write)
        return connection

    with connect(timeout=0) as app:
        monkeypatch.setattr(sqlite3, "connect", traced)
        with QueueManager("shop", path, durability="process") as qm:
            qm.create_queue("q")
            attempts.clear()
            eventually(lambda: qm.send("q", MEGABYTE) and attempts)
        assert set(attempts) == {"database is locked"}
        app.executescript("BEGIN IMMEDIATE; ROLLBACK")


@pytest.mark.slow
def test_the_wal_does_not_grow_with_what_is_sent(shop, path):
    for _ in range(40):
        shop.send("q", MEGABYTE)
    assert os.path.getsize(f"{path}-wal") < 20 * len(MEGABYTE)
