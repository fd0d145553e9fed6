"""The lock files beside a SQLite store: deleted, dropped, and shared with other users."""

import gc
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import pytest
from support import eventually

from wsr_mq import QueueManager
from wsr_mq._delivery import housekeeper
from wsr_mq._store.sqlite import locks, platform

linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
deletes = pytest.mark.posix("deleting open files")

HOLD = """
import sys, wsr_mq
session = wsr_mq.QueueManager("main", sys.argv[1]).session()
print(session.receive("in").body, flush=True)
input()
session.commit()
"""

AS_USER = """
import os, sys, wsr_mq, wsr_mq._store.sqlite.locks
wsr_mq.QueueManager("imports", ":memory:").close()
os.setgroups([4000]); os.setgid(int(sys.argv[2])); os.setuid(int(sys.argv[2]))
qm = wsr_mq.QueueManager("main", sys.argv[1])
exec(sys.argv[3])
qm.close()
"""


@pytest.fixture
def path(new_file):
    return new_file()


@pytest.fixture
def live(path):
    with QueueManager("main", path) as qm:
        qm.create_queue("in", max_deliveries=2)
        yield qm


@pytest.fixture
def holder(live, path):
    live.send("in", "order")
    pipes = dict.fromkeys(["stdin", "stdout"], subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", HOLD, path], text=True, **pipes) as child:
        assert child.stdout.readline() == "order\n"
        yield child
        child.kill()


@pytest.fixture(params=["folder", "files"])
def delete(request, path):
    def delete():
        folder = Path(f"{path}-wsr_mq")
        if request.param == "folder":
            return shutil.rmtree(folder)
        for file in folder.glob("*.*"):
            file.unlink()
        return None

    return delete


@linux
@pytest.mark.slow
def test_a_live_owner_keeps_its_message_when_its_lock_file_is_deleted(live, holder, delete):
    delete()
    assert live.receive("in", timeout=0.5) is None
    holder.communicate("commit\n", timeout=20)
    assert (holder.returncode, live.depth("in"), live.depth("DMQ")) == (0, 0, 0)


@deletes
@pytest.mark.slow
def test_a_dead_owners_message_returns_though_its_lock_file_is_deleted(live, holder, delete):
    delete()
    holder.kill()
    assert live.receive("in", timeout=20).delivery_count == 2


@deletes
def test_without_marks_an_owner_has_a_grace_to_make_its_file_again(live, path, monkeypatch):
    def no_marks(*_):
        raise OSError

    monkeypatch.setattr(platform, "is_marked", no_marks)
    monkeypatch.setattr(locks, "_CHECK", 0)
    owner, judge = locks.ProcessLocks(path), locks.ProcessLocks(path)
    owner.register_owner("owner")
    judge.take_write_lock(time.monotonic() + 0.05)
    shutil.rmtree(f"{path}-wsr_mq")
    assert judge.is_alive("owner") and judge.is_alive("dead")
    owner.take_write_lock(time.monotonic() + 0.05)
    judge._grace_until = 1
    assert judge.is_alive("owner") and not judge.is_alive("dead")


@deletes
def test_writers_exclude_each_other_after_the_folder_is_deleted(live, path, monkeypatch):
    monkeypatch.setattr(locks, "_TRUST", 0)
    old = locks.ProcessLocks(path)
    old.take_write_lock(time.monotonic() + 0.05)
    old.release_write_lock()
    shutil.rmtree(f"{path}-wsr_mq")
    new = locks.ProcessLocks(path)
    new.take_write_lock(time.monotonic() + 0.05)
    with pytest.raises(TimeoutError):
        old.take_write_lock(time.monotonic() + 0.05)


@deletes
def test_waking_resumes_after_a_deletion(live, path, delete, monkeypatch):
    monkeypatch.setattr(locks, "_CHECK", 0.05)
    monkeypatch.setattr(housekeeper, "POLL", 3600)
    heard, watcher = [], locks.ProcessLocks(path)
    watcher.watch(heard.append)
    delete()
    eventually(lambda: live.send("in", "order") and heard)
    watcher.close()
    assert set(heard) == {"in"}


def test_only_another_live_owner_counts_as_anyone_alive(live, path):
    one, other = locks.ProcessLocks(path), locks.ProcessLocks(path)
    one.register_owner("one")
    assert (one.anyone_alive(), other.anyone_alive()) == (False, True)
    one.close()
    assert not other.anyone_alive()


def test_a_dropped_managers_message_comes_back(live, path):
    live.send("in", "order")
    assert QueueManager("main", path).session().receive("in").body == "order"
    gc.collect()
    assert live.receive("in", timeout=20).delivery_count == 2


@linux
@pytest.mark.slow
def test_dropped_managers_leave_no_descriptor_or_thread(live, path):
    gc.collect()
    descriptors, threads = set(os.listdir("/proc/self/fd")), set(threading.enumerate())
    live.close()  # SQLite keeps a closed connection's descriptor while another has the file locked
    for _ in range(5):
        assert QueueManager("main", path).receive("in", timeout=0.01) is None
    gc.collect()
    eventually(lambda: set(threading.enumerate()) <= threads)
    assert len(os.listdir("/proc/self/fd")) < len(descriptors)
    assert os.listdir(f"{path}-wsr_mq") == ["turn"]


@pytest.fixture
def as_user():
    if os.name != "posix" or os.geteuid():
        pytest.skip("needs root, to become other users")
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)

        def as_user(uid, code):
            command = [sys.executable, "-c", AS_USER, f"{folder}/shop.db", str(uid), code]
            return subprocess.run(command, capture_output=True, text=True, check=False).stderr

        as_user.folder = Path(folder)
        assert as_user(4001, "qm.create_queue('in')") == ""
        yield as_user


@pytest.mark.slow
def test_a_user_who_may_only_read_a_closed_store_is_refused_and_leaves_nothing(as_user):
    before = set(as_user.folder.rglob("*"))
    assert "run as its owner" in as_user(4002, "qm.depth('in')")
    assert set(as_user.folder.rglob("*")) == before
    assert as_user(4001, "qm.send('in', 1)") == ""


@pytest.mark.slow
def test_a_member_of_the_stores_group_who_dies_does_not_lock_the_owner_out(as_user):
    os.chown(as_user.folder / "shop.db", -1, 4000)
    os.chmod(as_user.folder / "shop.db", 0o660)
    assert as_user(4002, "qm.depth('in'); os._exit(0)") == ""
    assert as_user(4001, "qm.send('in', 1)") == ""
