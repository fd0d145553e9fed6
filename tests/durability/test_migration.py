"""Stores that earlier releases made, and their processes, meet this release."""

import contextlib
import itertools
import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg
import pytest
from support import bodies, drain, eventually

from wsr_mq import QueueFullError, StoreError, run_until_idle
from wsr_mq.hcsc import Hcsc, Requester

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(os.name != "posix", reason="the first release needs POSIX"),
]

RELEASES = {1: "c492f9e", 2: "3695ed1"}  # commits, by their format
QUEUES_TABLE = {1: "wsr_mq_queues", 2: "wsr_mq_destinations"}
LARGE = b"0123456789" * 300_000

# Runs each line of its input, and answers with what that raised.
OBEY = """
import json, sqlite3, sys, structlog
from wsr_mq import *
structlog.configure(logger_factory=structlog.ReturnLoggerFactory())
store = sys.argv[1]
for line in sys.stdin:
    try:
        exec(json.loads(line))
        print("ok", flush=True)
    except JMSException as error:
        print(type(error).__name__, flush=True)
"""
FILL = """
qm = QueueManager("main", store, lease=3600)
qm.create_queue("q", capacity=5)
qm.create_queue("large")
qm.send("q", 1, dedup_key="one")
qm.send("q", 2, group="g")
qm.send("large", b"0123456789" * 300_000)
"""
CONNECT = """
if store.startswith("postgres"):
    import psycopg
    db = psycopg.connect(store)
else:
    db = sqlite3.connect(store)
"""
SENDER = """
sender = QueueManager("sender", ":memory:")
sender.create_transfer_queue("away", manager="main", queue="q")
sender.send("away", 3)
class Peer:
    def accept(self, parcels):
        global batch
        batch = parcels
        raise ConnectionError
sender.connect("main", Peer())
run_until_idle(sender)
"""
# The transfer leads to its own manager, so one store holds both the message in doubt and its arrival.
UNFINISHED = """
from wsr_mq.hcsc import Hcsc, Requester
for name in ("arrived", "failing", "east", "west", "requests", "replies"):
    qm.create_queue(name, max_deliveries=1)
class Forgetful:
    def accept(self, parcels):
        qm.accept(parcels)
        raise ConnectionError
qm.create_transfer_queue("away", manager="main", queue="arrived", backoff=3600)
qm.connect("main", Forgetful())
qm.send("away", "in doubt")
qm.listen("failing", lambda message, context: 1 / 0)
qm.send("failing", "dead")
qm.create_topic("news")
qm.subscribe("news", "east")
qm.subscribe("news", "west")
qm.send("news", "before")
@Hcsc(qm).process("order", persistent=True)
def order(request, process):
    return [process.step("reserve", lambda: "the first hold"), process.receive("paid")]
Requester(qm, "requests", reply_via="replies", replies="replies").send("order", 1, client_correlation_id="A1")
run_until_idle(qm)
assert qm.depth("away") == qm.depth("arrived") == qm.depth("DMQ") == 1
qm.close()
"""
# Opens the store, and acts once the migration's transaction has run so many statements.
INTERRUPT = """
import itertools, os
from wsr_mq._store import schema
def interrupted(tx, *arguments, prepare=schema.prepare, **options):
    count, run = itertools.count(1), tx.run
    def counted(*statement):
        run(*statement)
        tx.query("SELECT 1")
        if next(count) == {statements}:
            {action}
    tx.run = counted
    return prepare(tx, *arguments, **options)
schema.prepare = interrupted
QueueManager("main", store).close()
"""
PAUSE = INTERRUPT.format(statements=3, action="print('migrating', flush=True); input()")


class Process:
    def __init__(self, store, source):
        environment = {**os.environ, "PYTHONPATH": str(source)} if source else None
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.child = subprocess.Popen(
            [sys.executable, "-c", OBEY, store], env=environment, text=True, **pipes
        )

    def do(self, code):
        print(json.dumps(code), file=self.child.stdin, flush=True)
        return self.child.stdout.readline().strip()


@pytest.fixture(scope="module", params=RELEASES, ids="format_{}".format)
def format(request):
    return request.param


def source_of_release(format, tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    command = ["git", "archive", "-o", folder / "src.tar", RELEASES[format], "src"]
    if not shutil.which("git") or subprocess.call(command, cwd=Path(__file__).parents[2]):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            f"git has no commit {RELEASES[format]}: fetch it"
        )
    subprocess.run(["tar", "xf", "src.tar"], cwd=folder, check=True)
    return folder / "src"


@pytest.fixture(scope="module")
def release(format, tmp_path_factory):
    return source_of_release(format, tmp_path_factory)


@pytest.fixture(scope="module")
def first_release(tmp_path_factory):
    return source_of_release(1, tmp_path_factory)


@pytest.fixture
def store(new_store, request):
    location = new_store()
    return request.getfixturevalue("schemas").take(fresh=True) if on_postgres(location) else location


@pytest.fixture
def start(store):
    with contextlib.ExitStack() as stack:

        def start(source=None):
            process = Process(store, source)
            stack.enter_context(process.child)
            stack.callback(process.child.kill)
            return process

        yield start


@pytest.fixture
def old(start, format, release, store, open_manager):
    """A process of an earlier release, which has filled the store and has only sent."""
    process = start(release)
    assert process.do(FILL) == "ok"
    assert format_of(store) == format
    yield process
    process.child.kill()
    if on_postgres(store):  # the schema is used again, by tests that expect today's tables
        sql(store, "DELETE FROM wsr_mq_owners")
        open_manager("main", store)


@pytest.fixture
def impatient(monkeypatch):
    for name, module in list(sys.modules.items()):
        if name.startswith("wsr_mq.") and "LOCK_WAIT" in vars(module):
            monkeypatch.setattr(module, "LOCK_WAIT", 0.2)


def on_postgres(store):
    return store.startswith("postgres")


def connect(store):
    return contextlib.closing((psycopg if on_postgres(store) else sqlite3).connect(store))


def sql(store, statement):
    with connect(store) as connection:
        cursor = connection.execute(statement)
        rows = cursor.fetchall() if cursor.description else []
        connection.commit()
    return rows


def format_of(store):
    return sql(store, "SELECT format FROM wsr_mq_meta")[0][0]


def assert_whole(qm, expected=(1, 2)):
    qm.send("q", "a repeat", dedup_key="one")
    assert (bodies(qm, "q"), bodies(qm, "large")) == (list(expected), [LARGE])
    for _ in range(5 - len(expected)):
        qm.send("q", "filler")
    with pytest.raises(QueueFullError):
        qm.send("q", "one too many")
    assert drain(qm, "large") == [LARGE]


def test_a_migration_that_is_killed_at_any_point_leaves_the_store_whole(
    old, format, start, store, open_manager
):
    for statements in itertools.count(1, 3 if format == 1 else 1):
        opener = start()
        if opener.do(INTERRUPT.format(statements=statements, action="os.kill(os.getpid(), 9)")) == "ok":
            break
        assert opener.child.wait() == -signal.SIGKILL
        assert old.do("assert [message.body for message in qm.browse('q')] == [1, 2]") == "ok"
    assert statements > 3
    assert_whole(open_manager("main", store))


@pytest.mark.parametrize("format", [2], indirect=True)
def test_unfinished_work_goes_on_after_a_killed_migration(old, start, store, open_manager, clock):
    assert old.do(UNFINISHED) == "ok"
    opener = start()
    opener.do(INTERRUPT.format(statements=4, action="os.kill(os.getpid(), 9)"))
    assert (opener.child.wait(), format_of(store)) == (-signal.SIGKILL, 2)

    clock.advance(time.time() - clock.now().timestamp() + 7200)  # past the transfer's back-off
    qm = open_manager("main", store, clock=clock)

    @Hcsc(qm).process("order", persistent=True)
    def order(request, process):
        return [process.step("reserve", lambda: "a second hold"), process.receive("paid")]

    requester = Requester(qm, "requests", reply_via="replies", replies="replies")
    requester.signal("A1", "paid", 5)
    qm.connect("main", qm)
    qm.send("news", "after")
    run_until_idle(qm)
    assert requester.reply("A1", timeout=0).body == ["the first hold", 5]
    assert (qm.depth("away"), drain(qm, "arrived")) == (0, ["in doubt"])
    assert drain(qm, "east") == drain(qm, "west") == ["before", "after"]
    [cause] = qm.stats("DMQ").by_cause
    assert cause.startswith("ZeroDivisionError")
    assert (qm.redrive(cause=cause), drain(qm, "failing")) == (1, ["dead"])


def test_openers_wait_for_a_migration_however_long_it_holds_the_lock(
    old, start, store, open_manager, impatient, monkeypatch
):
    from wsr_mq._store import schema

    migrator, looks, find = start(), [], schema.find_manager
    assert migrator.do(PAUSE) == "migrating"
    monkeypatch.setattr(
        schema, "find_manager", lambda *a, **k: looks.append(threading.get_ident()) or find(*a, **k)
    )
    with ThreadPoolExecutor(4) as pool:
        openers = [pool.submit(open_manager, "main", store) for _ in range(4)]
        eventually(lambda: sum(looks.count(thread) > 2 for thread in set(looks)) == 4)
        assert migrator.do("") == "ok"
    assert_whole([opener.result() for opener in openers][-1])


def test_many_processes_open_an_old_store_at_once(old, start, store, open_manager):
    openers = [start() for _ in range(5)]
    assert [opener.do("") for opener in openers] == ["ok"] * 5
    consume = "qm = QueueManager('main', store); qm.session().receive('DMQ', timeout=0)"
    with ThreadPoolExecutor(5) as pool:
        assert list(pool.map(lambda opener: opener.do(consume), openers)) == ["ok"] * 5
    assert_whole(open_manager("main", store))


def test_an_opener_does_not_wait_long_for_the_applications_own_lock(
    old, format, store, open_manager, impatient
):
    with connect(store) as connection:
        connection.execute(f"UPDATE {QUEUES_TABLE[format]} SET depth = depth")
        with pytest.raises(StoreError) as raised:
            open_manager("main", store)
    assert raised.value.error_code == "store_locked"


@pytest.mark.parametrize(
    "use", ["session = qm.session(); session.receive('q')", "qm.listen('DMQ', print); qm.start()"]
)
def test_a_store_that_an_old_release_is_seen_to_use_is_not_migrated(old, format, store, open_manager, use):
    assert old.do(use) == "ok"
    if on_postgres(store):
        eventually(lambda: sql(store, "SELECT 1 FROM wsr_mq_owners"))
    else:
        eventually(lambda: list(Path(f"{store}-wsr_mq").glob("*.alive")))
    with pytest.raises(StoreError, match="stop that process first") as raised:
        open_manager("main", store)
    assert (raised.value.error_code, format_of(store)) == ("old_release_running", format)
    assert old.do("qm.send('q', 3); qm.close()") == "ok"
    assert_whole(open_manager("main", store), [1, 2, 3])


HOLD = "session = qm.session(); held = session.receive('q')"
UNSEEN = {
    "send": ("", "qm.send('q', 3)"),
    "send with a key": ("", "qm.send('q', 3, dedup_key='three')"),
    "receive": ("", "qm.receive('q', timeout=0)"),
    "session that sent": ("session = qm.session(); session.send('q', 3)", "session.commit()"),
    "session that received": (HOLD, "session.commit()"),
    "session that rolls back": (HOLD, "session.rollback()"),
    "outbox": (CONNECT, "try: qm.send('q', 3, connection=db)\nfinally: db.commit()"),
    "accept": (SENDER, "qm.accept(batch)"),
    "purge": ("", "qm.purge('q')"),
    "open": ("", "QueueManager('main', store)"),
    "create": ("", "qm.create_queue('new')"),
    "delete": ("qm.create_queue('new')", "qm.delete_queue('new')"),
    "pause": ("", "qm.pause('q')"),
    "redrive": ("", "qm.redrive()"),
    "session that rejects": (HOLD, "session.reject(held, 'no'); session.commit()"),
}
# A process that stays between two steps, on a thread, until `go` is set.
BETWEEN_STEPS = """
import threading
from wsr_mq.hcsc import Hcsc, Requester
inside, go, raised = threading.Event(), threading.Event(), []
def work():
    inside.set()
    go.wait()
def run():
    try:
        run_until_idle(qm)
    except JMSException as error:
        raised.append(error)
qm.create_queue("requests")
qm.create_queue("replies")
Hcsc(qm).process("order", persistent=True)(lambda request, process: process.step("work", work))
Requester(qm, "requests", reply_via="replies", replies="replies").send("order", "tea")
thread = threading.Thread(target=run)
thread.start()
inside.wait()
"""
TOPIC = "qm.create_topic('news'); qm.subscribe('news', 'large')"
UNSEEN_IN_FORMAT_2 = {
    "repeat of a key": ("", "qm.send('q', 3, dedup_key='one')"),
    "alter": ("", "qm.alter_queue('q', capacity=9)"),
    "publish": (TOPIC, "qm.send('news', 3)"),
    "subscribe": (TOPIC, "qm.subscribe('news', 'q')"),
    "unsubscribe": (TOPIC, "qm.unsubscribe('news', 'large')"),
    "step": (BETWEEN_STEPS, "go.set(); thread.join(); raise raised[0]"),
}


@pytest.mark.parametrize(
    ("format", "operation"),
    [(1, name) for name in UNSEEN] + [(2, name) for name in UNSEEN | UNSEEN_IN_FORMAT_2],
    indirect=["format"],
    scope="module",
)
def test_an_unseen_process_of_an_old_release_fails_and_changes_nothing(old, store, open_manager, operation):
    before, after = (UNSEEN | UNSEEN_IN_FORMAT_2)[operation]
    assert old.do(before) == "ok"
    if on_postgres(store):  # as if it were paused for longer than its lease
        sql(store, "ALTER TABLE wsr_mq_owners ADD CONSTRAINT lapsed CHECK (false) NOT VALID")
        sql(store, "DELETE FROM wsr_mq_owners")
    for path in [] if on_postgres(store) else Path(f"{store}-wsr_mq").glob("*.alive"):
        path.unlink()
    open_manager("main", store).close()
    if on_postgres(store):
        sql(store, "ALTER TABLE wsr_mq_owners DROP CONSTRAINT lapsed")
    tables = ("messages", "events", "keys", "ranges", "parts", "destinations", "subscriptions", "steps")
    rows = [sql(store, f"SELECT * FROM wsr_mq_{table}") for table in tables]
    assert old.do(after) == "StoreError"
    assert [sql(store, f"SELECT * FROM wsr_mq_{table}") for table in tables] == rows
    assert_whole(open_manager("main", store))


@pytest.mark.parametrize("new_store", ["postgres"], indirect=True)
def test_a_migration_keeps_a_write_of_the_first_release_that_is_under_way(old, format, store, open_manager):
    assert old.do(CONNECT + "qm.send('q', 3, connection=db)") == "ok"
    waiting = f"SELECT 1 FROM pg_locks WHERE NOT granted AND relation = '{QUEUES_TABLE[format]}'::regclass"
    with ThreadPoolExecutor(1) as pool:
        opener = pool.submit(open_manager, "main", store)
        eventually(lambda: sql(store, waiting))
        assert old.do("db.commit()") == "ok"
    assert_whole(opener.result(), [1, 2, 3])


@pytest.mark.parametrize("format", [1], indirect=True)
def test_a_migrated_store_takes_collapse_keys_and_schedules(old, store, open_manager, clock):
    assert old.do("qm.close()") == "ok"
    qm = open_manager("main", store, clock=clock)
    qm.schedule("s", "q", "tick", every=60, collapse_key="k")
    qm.send("q", "replaced", collapse_key="k")
    clock.advance(60)
    run_until_idle(qm)
    assert drain(qm, "q") == [1, 2, "tick"]


def test_a_migrations_memory_does_not_grow_with_the_store(old, store, open_manager):
    fill = """
qm.create_queue("many")
with qm.session() as session:
    for n in range(5000):
        session.send("many", bytes(1900))
qm.send("many", bytes(20 * 2**20))
"""
    assert old.do(fill) == "ok"
    tracemalloc.start()
    try:
        qm = open_manager("main", store)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 6 * 2**20
    with qm.session() as session:
        sizes = [
            len(message.body) for _ in range(6) for message in session.receive_many("many", 1000, timeout=0)
        ]
    assert (len(sizes), sum(sizes)) == (5001, 5000 * 1900 + 20 * 2**20)
