"""What a location may be, and how long a call waits for a lock."""

import os
import sqlite3
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from support import bodies, eventually

from wsr_mq import ConfigurationError, QueueManager, StoreError
from wsr_mq._store.sqlite import group_commit as group

ADDRESSES = [
    "file:x?mode=memory",
    "sqlite:///x",
    "sqlite:x",
    ":memory:?cache=shared",
    "host=db dbname=shop password=hunter2",
    "user=ann\tpassword = hunter2",
    " service=shop",
    "port=5432",
    "sslpassword=hunter2",
    "postgresql+psycopg://ann:hunter2@db/shop",
]


@pytest.mark.parametrize("location", [*ADDRESSES, b"password=hunter2"])
def test_an_address_makes_no_file_and_is_not_quoted(location, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ConfigurationError, match="give a path") as caught:
        QueueManager("shop", location)
    assert "hunter2" not in str(caught.value)
    assert os.listdir() == []


@pytest.mark.skipif(sys.platform == "win32", reason="no such file names")
@pytest.mark.parametrize("location", ["file:x?mode=memory", "user=ann password=hunter2"])
def test_a_file_that_is_named_like_an_address_opens(location, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with QueueManager("shop", "env=test.db") as qm:
        qm.create_queue("q")
    os.rename("env=test.db", location)
    with QueueManager("shop", location) as qm:
        assert "q" in qm.queues()
    with pytest.raises(ConfigurationError) as caught:
        QueueManager("billing", location)
    assert "hunter2" not in str(caught.value)


def test_a_sqlite_that_is_too_old_is_named(monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 23, 1))
    with pytest.raises(StoreError, match=r"needs 3\.24"):
        QueueManager("shop", ":memory:")


def test_each_call_waits_for_a_lock_until_its_own_deadline(tmp_path, monkeypatch):
    def enlist():
        with qm.session() as session:
            session.enlist(lambda _: None)

    with (
        ThreadPoolExecutor(5) as pool,
        QueueManager("shop", tmp_path / "shop.db") as qm,
        closing(sqlite3.connect(tmp_path / "shop.db")) as app,
    ):
        qm.create_queue("q")
        app.execute("BEGIN IMMEDIATE")
        monkeypatch.setattr(group, "LOCK_WAIT", 3600)
        patient = pool.submit(qm.send, "q", "patient")
        eventually(lambda: qm._ledger.store._group_commit.stalled)
        monkeypatch.setattr(group, "LOCK_WAIT", 0.05)
        for hasty in [pool.submit(enlist) for _ in range(4)]:
            assert hasty.exception(20).error_code == "store_locked"
        app.rollback()
        patient.result()
        assert bodies(qm, "q") == ["patient"]
