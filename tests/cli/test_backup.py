import os
import subprocess
import sys
import threading

import pytest
from support import bodies

from wsr_mq import QueueManager


@pytest.fixture
def live(tmp_path):
    with QueueManager("shop", tmp_path / "shop.db", durability="process") as qm:
        qm.create_queue("q")
        qm.send("q", "first")
        yield qm


@pytest.mark.slow
def test_a_copy_taken_during_commits_holds_whole_transactions(cli, live, tmp_path):
    live.create_queue("twin")
    live.send("twin", bytes(20 * 2**20))  # so that the copy takes several steps
    done = threading.Event()

    def write():
        while not done.is_set():
            with live.session() as session:
                session.send("q", 1)
                session.send("twin", 1)

    writer = threading.Thread(target=write)
    writer.start()
    try:
        cli("backup", tmp_path / "shop.db", tmp_path / "copy.db")
    finally:
        done.set()
        writer.join()
    with QueueManager("shop", tmp_path / "copy.db", create=False) as copy:
        assert copy.depth("q") == copy.depth("twin") > 0


def test_only_force_replaces_a_file(cli, refused, live, tmp_path):
    copy = tmp_path / "copy.db"
    copy.write_text("precious")
    assert "--force" in refused("backup", tmp_path / "shop.db", copy)
    assert copy.read_text() == "precious"
    cli("backup", tmp_path / "shop.db", copy, "--force")
    with QueueManager("shop", copy, create=False) as qm:
        assert bodies(qm, "q") == ["first"]


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("shop.db", "itself"),
        ("shop.db-wal", "itself"),
        ("open.db", "in use"),
        (".", "folder"),
        ("a/b", "folder"),
    ],
)
def test_even_force_refuses_a_harmful_target(refused, live, tmp_path, name, words):
    with QueueManager("other", tmp_path / "open.db"):
        assert words in refused("backup", tmp_path / "shop.db", tmp_path / name, "--force")


@pytest.mark.posix("resource limits")
@pytest.mark.slow
def test_a_backup_that_runs_out_of_room_leaves_nothing(live, tmp_path):
    import resource

    live.send("q", bytes(2**21))
    (tmp_path / "copies").mkdir()
    result = subprocess.run(
        [sys.executable, "-m", "wsr_mq", "backup", "shop.db", "copies/shop.db"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, 2**20)),
    )
    assert "the backup to 'copies/shop.db' failed" in result.stderr
    assert os.listdir(tmp_path / "copies") == []
