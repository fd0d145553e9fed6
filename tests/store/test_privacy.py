"""Who can read a SQLite store's files, and what is left in them."""

import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from support import bodies

from wsr_mq import QueueManager

SECRET = "card 4111 "


@pytest.fixture
def path(tmp_path):
    return tmp_path / "shop.db"


@pytest.fixture
def careless_build(monkeypatch):
    """Connections start as on a SQLite that was built with its makers' defaults."""

    def connect(*arguments, connect=sqlite3.connect, **keywords):
        connection = connect(*arguments, **keywords)
        connection.execute("PRAGMA secure_delete = OFF").fetchall()
        return connection

    monkeypatch.setattr(sqlite3, "connect", connect)


def back_up(path):
    copy = path.with_name("copy.db")
    subprocess.run([sys.executable, "-m", "wsr_mq", "backup", path, copy], check=True, capture_output=True)
    return copy


@pytest.mark.skipif(os.name != "posix", reason="needs modes")
@pytest.mark.parametrize(("existing", "modes"), [(None, {0o600, 0o700}), (0o664, {0o664, 0o775})])
def test_a_new_store_is_its_owners_alone_and_an_existing_file_keeps_its_mode(path, existing, modes):
    umask = os.umask(0)
    try:
        if existing:
            path.touch(existing)
            with closing(sqlite3.connect(path)) as app:
                app.execute("CREATE TABLE orders (id)")
        with QueueManager("shop", path) as qm:
            qm.create_queue("q")
            qm.listen("q", print)
            qm.start()
            back_up(path)
            found = {file.name: file.stat().st_mode & 0o777 for file in path.parent.rglob("*")}
    finally:
        os.umask(umask)
    assert {"shop.db", "shop.db-wal", "shop.db-shm", "shop.db-wsr_mq", "copy.db"} < set(found)
    assert set(found.values()) == modes


@pytest.mark.skipif(os.name != "posix", reason="needs modes")
@pytest.mark.parametrize("statement", ["", "PRAGMA journal_mode = WAL; PRAGMA schema_version"])
def test_a_store_made_in_an_empty_database_is_its_owners_alone(path, statement):
    with closing(sqlite3.connect(path)) as app:
        path.chmod(0o644)
        app.executescript(statement)
        with QueueManager("shop", path) as qm:
            qm.create_queue("q")
            found = {file.name: file.stat().st_mode & 0o077 for file in path.parent.rglob("*")}
    assert {"shop.db", "shop.db-wal", "shop.db-shm"} <= set(found)
    assert set(found.values()) == {0}


@pytest.mark.parametrize("way", ["purge", "receive", "acknowledge"])
def test_a_deleted_body_is_overwritten(path, careless_build, way):
    with QueueManager("shop", path) as qm, closing(sqlite3.connect(path)) as app:
        qm.create_queue("q")
        for repeats in (1, 100, 10_000):
            qm.send("q", SECRET * repeats)
        if way == "purge":
            qm.purge("q")
        elif way == "receive":
            assert all(qm.receive("q", timeout=0) for _ in range(3))
        else:
            with qm.session() as session, app:
                assert len(session.receive_many("q", 3, timeout=0)) == 3
                session.acknowledge(app)
        assert app.execute("PRAGMA secure_delete").fetchall() == [(0,)]
    assert SECRET.encode() not in path.read_bytes()


def test_a_backup_leaves_out_what_was_deleted_carelessly(path, careless_build):
    with QueueManager("shop", path) as qm:
        qm.create_queue("q")
        qm.send("q", "kept")
    with closing(sqlite3.connect(path)) as app:
        app.executescript(f"CREATE TABLE t AS SELECT '{SECRET * 5000}' AS body; DELETE FROM t")
    assert SECRET.encode() in path.read_bytes()
    copy = back_up(path)
    assert SECRET.encode() not in copy.read_bytes()
    with QueueManager("shop", copy) as qm:
        assert bodies(qm, "q") == ["kept"]


def test_a_file_that_needs_the_applications_collation_can_be_backed_up(path):
    with QueueManager("shop", path) as qm, closing(sqlite3.connect(path)) as app:
        qm.create_queue("q")
        qm.send("q", "kept")
        app.create_collation("own", lambda a, b: (a > b) - (a < b))
        app.executescript("CREATE TABLE t (name TEXT COLLATE own UNIQUE); INSERT INTO t VALUES ('a'), ('b')")
    with QueueManager("shop", back_up(path)) as qm:
        assert bodies(qm, "q") == ["kept"]
