"""A send that returned is kept, whatever is done to the store's files while it is open."""

import gc
import os
import shutil
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from support import bodies, eventually

from wsr_mq import QueueManager, StoreError

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="open files cannot be moved")
linux = pytest.mark.skipif(sys.platform != "linux", reason="needs open file description locks")


@pytest.fixture
def path(tmp_path):
    (tmp_path / "data").mkdir()
    return tmp_path / "data/shop.db"


@pytest.fixture(params=["just opened", "quiet folder"])
def shop(path, request):
    with QueueManager("shop", path) as qm:
        qm.create_queue("q")
        qm.send("q", "before")
        if request.param == "quiet folder":  # from then on, it looks at the folder and not at each file
            eventually(lambda: qm.depth("q") and qm._ledger.store._connections.guard.checked_stamp)
        yield qm


def elsewhere(path, code):
    start = "import os, sys, shutil, wsr_mq; path = sys.argv[1]; qm = wsr_mq.QueueManager('shop', path)\n"
    command = [sys.executable, "-c", start + code, str(path)]
    return subprocess.run(command, capture_output=True, text=True, timeout=30, check=False)


def stored(path):
    with closing(sqlite3.connect(path)) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    with QueueManager("shop", path, create=False) as qm:
        return bodies(qm, "q")


def refused(call, *arguments):
    with pytest.raises(StoreError) as caught:
        call(*arguments)
    assert caught.value.error_code == "store_moved"
    return str(caught.value)


@linux
@pytest.mark.slow
def test_a_zip_of_the_folder_does_not_let_another_process_delete_the_wal(shop, path, tmp_path):
    shutil.make_archive(tmp_path / "nightly", "zip", path.parent)
    wal = os.stat(f"{path}-wal")
    assert elsewhere(path, "qm.send('q', 'other'); qm.close()").returncode == 0
    assert os.path.samestat(wal, os.stat(f"{path}-wal"))
    shop.send("q", "after")
    assert elsewhere(path, "print(qm.depth('q'))").stdout == "3\n"


@pytest.mark.slow
@pytest.mark.parametrize("sides", [["wal"], ["shm"], ["wal", "shm"]], ids="+".join)
def test_sends_around_a_deleted_side_file_outlive_a_kill(path, sides):
    code = f"""
qm.create_queue('q'); qm.send('q', 1)
for side in {sides}: os.unlink(path + '-' + side)
qm.send('q', 2); os._exit(0)"""
    assert elsewhere(path, code).returncode == 0
    assert stored(path) == [1, 2]


@pytest.mark.parametrize("shop", ["quiet folder"], indirect=True)
def test_a_commit_in_a_quiet_folder_looks_at_one_file(shop, path, monkeypatch):
    monkeypatch.setattr("wsr_mq._store.sqlite.file_guard._LINK_CHECK", 3600)
    monkeypatch.setattr("wsr_mq._store.sqlite.locks._TRUST", 3600)
    monkeypatch.setattr("wsr_mq._store.sqlite.store._LONG_WRITE", 3600)
    shop.send("q", "sets the timers")
    looks, stat = [], os.stat
    with monkeypatch.context() as patch:
        patch.setattr(os, "stat", lambda name: looks.append(name) or stat(name))
        shop.send("q", 1)
    assert looks == [str(path.parent)]
    os.rename(path, path.with_name("away.db"))
    refused(shop.send, "q", "refused")
    shop.close()
    assert stored(path.with_name("away.db")) == ["before", "sets the timers", 1]


def test_a_wal_deleted_while_a_send_waits_for_a_lock_is_saved_before_the_send_returns(shop, path, tmp_path):
    with ThreadPoolExecutor(1) as pool, closing(sqlite3.connect(path)) as app:
        app.execute("BEGIN IMMEDIATE")
        send = pool.submit(shop.send, "q", "during")
        eventually(lambda: shop._ledger.store._group_commit.stalled)
        time.sleep(0.1)
        os.unlink(f"{path}-wal")
        app.rollback()
        send.result()
    assert stored(shutil.copy(path, tmp_path / "copy.db")) == ["before", "during"]


def test_two_managers_both_carry_on_after_a_deleted_wal(shop, path):
    with QueueManager("shop", path) as other:
        other.send("q", 1)
        os.unlink(f"{path}-wal")
        for n, qm in enumerate([shop, other, shop], 2):
            qm.send("q", n)
    shop.close()
    assert stored(path) == ["before", 1, 2, 3, 4]


def test_an_older_copy_of_the_wal_undoes_nothing(shop, path, tmp_path):
    shutil.copy(f"{path}-wal", tmp_path / "old")
    shop.send("q", 1)
    os.replace(tmp_path / "old", f"{path}-wal")
    shop.send("q", 2)
    assert bodies(shop, "q") == ["before", 1, 2]


def test_a_wal_deleted_during_a_commit_is_saved_before_the_commit_returns(shop, path, tmp_path):
    with shop.session() as session:
        session.send("q", "during")
        session.enlist(lambda _: os.unlink(f"{path}-wal"))
    assert stored(shutil.copy(path, tmp_path / "copy.db")) == ["before", "during"]


def test_an_idle_started_manager_saves_a_deleted_wal(shop, path):
    shop.start()
    os.unlink(f"{path}-wal")
    eventually(lambda: os.path.exists(f"{path}-wal"))
    assert bodies(shop, "q") == ["before"]


@pytest.mark.parametrize("moved", [lambda path: path, lambda path: path.parent], ids=["file", "folder"])
def test_sends_raise_until_what_was_renamed_is_back(shop, path, tmp_path, moved):
    os.rename(moved(path), tmp_path / "away")
    assert "put the file back" in refused(shop.send, "q", "refused")
    os.rename(tmp_path / "away", moved(path))
    shop.send("q", "after")
    shop.close()
    assert stored(path) == ["before", "after"]


def test_a_file_renamed_before_the_close_has_every_send(shop, path, tmp_path):
    os.rename(path, tmp_path / "new.db")
    shop.close()
    assert stored(tmp_path / "new.db") == ["before"]


def test_a_deleted_file_refuses_sends_and_is_not_made_again(shop, path):
    path.unlink()
    refused(shop.send, "q", "refused")
    assert not path.exists()


def test_a_file_put_in_the_stores_place_is_left_whole(shop, path, tmp_path):
    with QueueManager("shop", tmp_path / "other.db") as other:
        other.create_queue("q")
        other.send("q", "other")
    os.replace(tmp_path / "other.db", path)
    refused(shop.send, "q", "refused")
    shop.close()
    assert stored(path) == ["other"]


def test_a_hard_link_stops_both_names_until_it_is_removed(shop, path, tmp_path):
    os.link(path, tmp_path / "link.db")
    time.sleep(0.02)  # a link in another folder is looked for every 10 ms
    assert "remove the link" in refused(shop.send, "q", "refused")
    refused(QueueManager, "shop", tmp_path / "link.db")
    os.unlink(tmp_path / "link.db")
    shop.send("q", "after")
    assert bodies(shop, "q") == ["before", "after"]


@linux
@pytest.mark.slow
@pytest.mark.parametrize("sides", [["wal"], ["wal", "shm"]], ids="+".join)
def test_a_newcomer_cannot_write_past_commits_that_await_their_rescue(shop, path, sides):
    for side in sides:
        os.unlink(f"{path}-{side}")
    assert "StoreError" in elsewhere(path, "qm.create_queue('q'); qm.send('q', 'early')").stderr
    shop.send("q", "after")
    assert elsewhere(path, "qm.send('q', 'late')").returncode == 0
    shop.close()
    assert stored(path) == ["before", "after", "late"]


def test_a_send_on_a_connection_that_holds_a_deleted_wal_is_refused(shop, path):
    with closing(sqlite3.connect(path)) as app:
        app.execute("SELECT * FROM sqlite_master").fetchall()
        os.unlink(f"{path}-wal")
        assert shop.depth("q") == 1
        refused(lambda: shop.send("q", "refused", connection=app))
    with closing(sqlite3.connect(path)) as app, app:
        shop.send("q", "after", connection=app)
    assert bodies(shop, "q") == ["before", "after"]


def test_the_last_close_removes_the_wal(shop, path):
    shop.close()
    assert not Path(f"{path}-wal").exists()


@linux
@pytest.mark.slow
def test_a_close_leaves_the_applications_own_locks(shop, path):
    with closing(sqlite3.connect(path)) as app:
        app.execute("SELECT * FROM sqlite_master").fetchall()
        shop.close()
        assert elsewhere(path, "qm.close()").returncode == 0
        assert Path(f"{path}-wal").exists()


@linux
@pytest.mark.slow
def test_closed_managers_leave_no_more_descriptors_than_the_first(shop, path, tmp_path):
    def descriptors_after(numbers):
        for n in numbers:
            QueueManager("shop", path).close()
            QueueManager("shop", tmp_path / f"{n}.db", durability="process").close()
        gc.collect()
        return len(os.listdir("/proc/self/fd"))

    assert descriptors_after([0]) >= descriptors_after(range(1, 6))
