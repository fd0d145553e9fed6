import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import psycopg
import pytest
from internals import after_each_page_of_a_copy, tables_that_copy_knows
from postgres.pooler import behind_pgbouncer
from support import bodies, drain, eventually

from wsr_mq import (
    ApplicationError,
    ConfigurationError,
    QueueFullError,
    QueueManager,
    StoreError,
    run_until_idle,
)
from wsr_mq.hcsc import Hcsc, Requester

DATA = Path(__file__).parents[1] / "data"
LONG = bytes(range(256)) * 5000  # two parts


@pytest.fixture
def new_store(new_file):
    return new_file


@pytest.fixture
def make(request, clock):
    """Makes a store of a kind. One on PostgreSQL has another manager already, with the same first seqs."""

    def make(kind):
        if kind == "sqlite":
            return request.getfixturevalue("new_file")()
        url = request.getfixturevalue("new_schema")()
        with QueueManager("other", url, clock=clock, lease=1) as other:
            other.create_queue("work")
            for body in ("theirs", LONG[:3000]):
                other.send("work", body)
        return url

    return make


@pytest.fixture(params=["sqlite", "postgres"])
def source(request, make):
    return make(request.param)


@pytest.fixture(params=["sqlite", "postgres"])
def target(request, make):
    return make(request.param)


@pytest.fixture
def copy(cli):
    return lambda source, target, name="shop", **options: cli(
        "copy", source, target, "--manager", name, **options
    )


def connect_to(store):
    return closing(psycopg.connect(store) if "://" in store else sqlite3.connect(store))


def tables_in(store):
    sql = "SELECT name FROM sqlite_master WHERE type = 'table'"
    if "://" in store:
        sql = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"
    with connect_to(store) as connection:
        return {name for (name,) in connection.execute(sql)}


def contents(store):
    """Of all tables but those that processes tidy."""
    with connect_to(store) as connection:
        return {
            table: sorted(connection.execute(f"SELECT * FROM {table}"), key=repr)
            for table in tables_in(store) - {"wsr_mq_owners", "wsr_mq_commits"}
        }


def has_shop(store):
    return any(name == "shop" for _, name in contents(store).get("wsr_mq_managers", []))


def serve(qm, refunds):
    """A hub whose process waits for a signal, and has a compensation that always ends in a fault."""
    hcsc = Hcsc(qm)

    @hcsc.process("refund")
    def refund(request, process):
        refunds.append(request.body)
        raise ApplicationError("no")

    @hcsc.process("order", persistent=True)
    def order(request, process):
        process.compensate("refund", request.body)
        process.step("reserve", lambda: request.body)
        if process.receive("paid") == "no":
            raise ApplicationError("unpaid")
        return request.body

    return hcsc, Requester(qm, "requests", reply_via="replies", replies="replies")


def fill(qm, clock):
    for queue in ("work", "failing", "requests", "replies", "paused", "all", "east"):
        qm.create_queue(queue)
    qm.alter_queue("failing", max_deliveries=1)
    qm.create_queue("bounded", capacity=1, rate=5)
    qm.send("bounded", "taken")
    qm.receive("bounded", timeout=0)
    qm.send("bounded", "only")
    qm.pause("paused")
    qm.create_topic("news")
    qm.subscribe("news", "all")
    qm.subscribe("news", "east", selector="region = 'east'")
    qm.send("news", "注文\0\\\n", properties={"region": "east"})
    qm.send("failing", "bad")
    qm.listen("failing", lambda message, context: 1 / 0)
    qm.schedule("hourly", "all", "tick", every=3600)
    hcsc, requester = serve(qm, [])
    for call in ("waiting", "stuck"):
        requester.send("order", call, client_correlation_id=call)
    run_until_idle(qm)
    requester.signal("stuck", "paid", "no")
    run_until_idle(qm)
    hcsc.stop_service("refund")
    qm.send("work", "retried", priority=9)
    with qm.session() as session:
        session.receive("work", timeout=0)
        session.rollback()
    qm.send("work", "first", group="g", dedup_key="once")
    qm.send("work", "second", group="g", priority=8)
    qm.send("work", "old", collapse_key="k")
    qm.send("work", LONG)
    qm.send("work", "late", delay=600)


def picture(qm):
    messages = {queue: list(qm.browse(queue)) for queue in qm.queues()}
    return {
        "messages": messages,
        "events": [qm.events(message.id) for some in messages.values() for message in some],
        "calls": [qm.events(call) for call in ("waiting", "stuck")],
        "queues": [(qm.stats(queue), qm.options(queue)) for queue in qm.queues()],
        "topics": {topic: qm.subscriptions(topic) for topic in qm.topics()},
        "schedules": qm.schedules(),
    }


def test_copy_knows_every_table(source, clock):
    QueueManager("shop", source).close()
    assert tables_in(source) - tables_that_copy_knows() == set()


def test_everything_comes_and_the_source_stays(source, target, copy, open_manager, clock):
    with open_manager("shop", source, clock=clock) as old:
        fill(old, clock)
        before = picture(old)
    rows = contents(source)
    assert "2 process instances" in copy(source, target).out
    assert contents(source) == rows
    new = open_manager("shop", target, clock=clock, create=False)
    assert picture(new) == before

    new.send("work", "again", dedup_key="once")
    new.send("work", "new", collapse_key="k")
    new.send("work", "last")
    with pytest.raises(QueueFullError):
        new.send("bounded", "too many")
    clock.advance(601)
    assert drain(new, "work") == ["retried", "first", "second", "new", LONG, "late", "last"]

    refunds = []
    hcsc, requester = serve(new, refunds)
    requester.signal("waiting", "paid", "yes")
    run_until_idle(new)
    assert requester.reply("waiting", timeout=0).body == "waiting"
    hcsc.start_service("refund")
    hcsc.retry("stuck")
    run_until_idle(new)
    assert refunds == ["stuck"]
    if "://" in target:
        assert drain(open_manager("other", target, clock=clock), "work") == ["theirs", LONG[:3000]]


@pytest.mark.parametrize("kind", ["postgres"])
def test_no_row_changes_on_the_way_there_and_back_but_for_its_numbers(kind, make, copy, clock):
    first, middle, last = make("sqlite"), make(kind), make("sqlite")
    with QueueManager("shop", first, clock=clock) as qm:
        fill(qm, clock)
    copy(first, middle)
    copy(middle, last)
    same = make("sqlite")
    copy(first, same)  # which has the same numbers as the first
    there_and_back, direct = contents(last), contents(same)
    for table in ("destinations", "subscriptions", "flow", "keys", "instances", "parts"):
        assert there_and_back[f"wsr_mq_{table}"] == contents(first)[f"wsr_mq_{table}"] != []
    offset = min(there_and_back["wsr_mq_events"])[0] - min(direct["wsr_mq_events"])[0]
    assert offset > 0
    assert sorted((number - offset, *rest) for number, *rest in there_and_back["wsr_mq_events"]) == sorted(
        direct["wsr_mq_events"]
    )
    stays = "SELECT json_extract(record, '$.stay') FROM wsr_mq_steps WHERE call_id = 'stuck' AND number > 0"
    with connect_to(last) as connection:
        request = connection.execute("SELECT seq FROM wsr_mq_messages WHERE call_id = 'stuck'").fetchall()
        assert list(set(connection.execute(stays))) == request


class LosingAnswers:
    def __init__(self, peer):
        self.peer = peer

    def accept(self, batch):
        self.peer.accept(batch)
        raise ConnectionError("the answer was lost")


@pytest.mark.slow
@pytest.mark.parametrize("moved", ["shop", "hub"])
def test_a_transfer_in_doubt_arrives_once(source, target, moved, new_file, copy, open_manager, clock):
    stores = {"shop": new_file(), "hub": new_file(), moved: source}
    shop, hub = [open_manager(name, store, clock=clock) for name, store in stores.items()]
    hub.create_queue("requests")
    shop.create_transfer_queue("to_hub", manager="hub", queue="requests")
    shop.connect("hub", LosingAnswers(hub))
    shop.send("to_hub", "in doubt")
    run_until_idle(shop)
    assert (shop.depth("to_hub"), drain(hub, "requests")) == (1, ["in doubt"])
    shop.close()
    hub.close()
    copy(source, target, moved)
    for store, body in [(target, "from the copy"), (source, "from the source, started by mistake")]:
        stores[moved] = store
        shop, hub = [open_manager(name, store, clock=clock) for name, store in stores.items()]
        shop.connect("hub", hub)
        shop.send("to_hub", body)
        run_until_idle(shop, advance=True)
        assert (shop.depth("to_hub"), drain(hub, "requests")) == (0, [body])


@pytest.mark.parametrize("kind", ["postgres"])
def test_what_an_applications_transaction_left_comes_too(kind, make, target, copy, open_manager):
    source = make(kind)
    with open_manager("shop", source) as qm, psycopg.connect(source) as connection:
        qm.create_queue("work", capacity=4)
        for body in (1, 2):
            qm.send("work", body, group="g", connection=connection)
            qm.send("work", f"collapsed {body}", collapse_key="k", connection=connection)
    assert contents(source)["wsr_mq_unplaced"] and contents(source)["wsr_mq_growth"]
    copy(source, target)
    new = open_manager("shop", target)
    new.send("work", "fourth")
    with pytest.raises(QueueFullError):
        new.send("work", "fifth")
    assert drain(new, "work") == [1, "collapsed 2", 2, "fourth"]


@pytest.mark.parametrize("format", [1, 2])
@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_an_old_source_keeps_its_format(format, kind, target, request, tmp_path, cli, open_manager, clock):
    if kind == "sqlite":
        source = shutil.copy(DATA / f"format_{format}.db", str(tmp_path))
    else:
        source = request.getfixturevalue("new_schema")(fresh=True)
        with psycopg.connect(source) as connection:
            connection.execute((DATA / f"format_{format}.sql").read_text(encoding="utf-8"))
    rows = contents(source)
    cli("copy", source, target)
    assert contents(source) == rows
    old, new = [open_manager("shop", store, clock=clock) for store in (source, target)]
    assert picture(new) == picture(old)
    if format == 2:
        Hcsc(new).process("order", persistent=True)(
            lambda request, process: [process.step("reserve", list), process.receive("paid", timeout=3600)]
        )
        requester = Requester(new, "requests", reply_via="replies", replies="replies")
        requester.signal("signalled", "paid", 5)
        run_until_idle(new)
        assert requester.reply("signalled", timeout=0).body == ["the first hold", 5]


def test_a_copy_has_the_servers_own_planner(make, copy, open_manager):
    """It reads whole tables, which the settings of a manager's connection would keep from scanning."""
    source, target = make("sqlite"), make("postgres")
    with QueueManager("shop", source) as qm:
        qm.create_queue("work")
        qm.send("work", "copied")
    with psycopg.connect(target, autocommit=True) as connection:
        scans = "current_setting('enable_seqscan') = 'on'"
        connection.execute(f"ALTER TABLE wsr_mq_messages ADD CONSTRAINT scans CHECK ({scans})")
        try:
            copy(source, target)
        finally:  # a later test gets these tables
            connection.execute("ALTER TABLE wsr_mq_messages DROP CONSTRAINT scans")
    assert bodies(open_manager("shop", target), "work") == ["copied"]


@pytest.mark.parametrize("use", ["listening", "holding", "sending"])
@pytest.mark.slow
def test_a_source_in_use_is_refused(source, use, new_file, refused, copy, open_manager):
    qm, target = open_manager("shop", source), new_file()
    qm.create_queue("work")
    qm.send("work", 1)
    if use == "listening":
        qm.listen("work", lambda message, context: None)
        qm.start()
        eventually(qm.workers)
    session = qm.session()
    if use == "holding":
        session.receive("work", timeout=0)
    assert "is in use: stop" in refused("copy", source, target, "--manager", "shop")
    assert not Path(target).exists()
    qm.send("work", 2)
    session.close()
    qm.close()
    copy(source, target)


@pytest.mark.slow
def test_a_source_that_is_open_and_has_done_nothing_is_refused(source, new_file, refused):
    with QueueManager("shop", source):
        assert "is in use: stop" in refused("copy", source, new_file(), "--manager", "shop")


@pytest.mark.parametrize("kind", ["postgres"])
def test_a_manager_that_opens_during_its_copy_is_refused(kind, make, copy, new_file, monkeypatch):
    source, refusals = make(kind), []
    QueueManager("shop", source).close()

    def open_source():
        with pytest.raises(StoreError, match="is being copied") as refusal:
            QueueManager("shop", source)
        refusals.append(refusal.value.error_code)

    after_each_page_of_a_copy(monkeypatch, open_source)
    copy(source, new_file())
    assert set(refusals) == {"store_locked"}
    QueueManager("shop", source).close()


@pytest.mark.parametrize("kind", ["postgres"])
@pytest.mark.slow
def test_a_send_through_a_pooler_is_refused_during_the_copy(kind, new_schema, copy, new_file, monkeypatch):
    refusals = []
    with behind_pgbouncer(4) as source, QueueManager("shop", source) as qm:
        qm.create_queue("work")

        def send():
            with pytest.raises(StoreError, match="is being copied") as refusal:
                qm.send("work", 1)
            refusals.append(refusal.value.error_code)

        after_each_page_of_a_copy(monkeypatch, send)
        copy(source, new_file())
        assert (set(refusals), qm.depth("work")) == ({"store_locked"}, 0)


@pytest.mark.parametrize("kind", ["postgres"])
def test_other_managers_of_both_schemas_go_on_working(kind, make, copy, open_manager, monkeypatch):
    source, target = make(kind), make(kind)
    with open_manager("shop", source) as qm:
        qm.create_queue("work")
        qm.send("work", "ours")
    others = [open_manager("other", store) for store in (source, target)]
    handled, sent = [], []
    for other in others:
        other.create_queue("live")
        other.listen("live", lambda message, context: handled.append(message.id))
        other.start()
    after_each_page_of_a_copy(monkeypatch, lambda: sent.extend(other.send("live", 1) for other in others))
    copy(source, target)
    eventually(lambda: sorted(handled) == sorted(sent) != [])
    assert drain(open_manager("shop", target), "work") == ["ours"]


def test_mistakes_change_nothing(source, new_file, refused, tmp_path):
    QueueManager("shop", source).close()
    taken, rows = new_file(), contents(source)
    QueueManager("hub", taken).close()
    for target, words in [
        (source, "already holds the manager 'shop'"),
        (taken, "already holds the manager 'hub'"),
        (":memory:", "give the path of a file"),
        ("mysql://me:secret@db/shop", "unknown kind"),
        (tmp_path, "is a folder"),
        (tmp_path / "missing" / "new.db", "check that its folder exists"),
    ]:
        assert words in refused("copy", source, target, "--manager", "shop")
    assert "no queue manager" in refused("copy", tmp_path / "typo.db", tmp_path / "new.db")
    assert "not 'hub'" in refused("copy", source, tmp_path / "new.db", "--manager", "hub")
    if "://" in source:
        assert "--manager" in refused("copy", source, tmp_path / "new.db")
        assert "use VACUUM" in refused("compact", source)
    assert "no queue manager" in refused("compact", tmp_path / "typo.db")
    assert contents(source) == rows
    assert not {"typo.db", "new.db"} & {path.name for path in tmp_path.iterdir()}


KILLED_CONSUMER = """
import os, sys, wsr_mq
session = wsr_mq.QueueManager("shop", sys.argv[1], lease=1).session()
session.receive("work")
os.kill(os.getpid(), 9)
"""


@pytest.mark.slow
@pytest.mark.posix("SIGKILL")
@pytest.mark.parametrize("kinds", ["sqlite postgres", "postgres sqlite"])
def test_a_message_in_flight_at_a_crash_returns_in_the_copy(kinds, make, copy, open_manager):
    source, target = map(make, kinds.split())
    with open_manager("shop", source) as qm:
        qm.create_queue("work", ordered=True, backoff=0)
        for body in ("held", "behind"):
            qm.send("work", body)
    assert subprocess.run([sys.executable, "-c", KILLED_CONSUMER, source], timeout=60).returncode == -9
    if "://" in source:
        with psycopg.connect(source, autocommit=True) as connection:
            leases = "SELECT 1 FROM wsr_mq_owners WHERE expires > EXTRACT(EPOCH FROM now()) * 1e6"
            eventually(lambda: not connection.execute(leases).fetchall())
    copy(source, target)
    new = open_manager("shop", target)
    messages = [new.receive("work", timeout=30) for _ in range(2)]
    assert [(message.body, message.redelivered) for message in messages] == [
        ("held", True),
        ("behind", False),
    ]


KILLED_COPY = """
import os, sys, pytest, internals
from wsr_mq.__main__ import main
pages = iter([1, 2, 3])
def kill_at_the_third():
    if next(pages) == 3:
        os.kill(os.getpid(), 9)
internals.after_each_page_of_a_copy(pytest.MonkeyPatch(), kill_at_the_third)
main()
"""


@pytest.mark.slow
@pytest.mark.posix("SIGKILL")
@pytest.mark.parametrize("kinds", ["sqlite postgres", "postgres sqlite"])
def test_a_killed_copy_leaves_no_manager_and_can_be_run_again(kinds, make, copy, open_manager, clock):
    source, target = map(make, kinds.split())
    with open_manager("shop", source, clock=clock) as old:
        fill(old, clock)
        before = picture(old)
    rows = contents(target) if "://" in target else None
    command = [sys.executable, "-c", KILLED_COPY, "copy", source, target, "--manager", "shop"]
    assert subprocess.run(command, cwd=DATA.parent, timeout=60).returncode == -9
    assert not has_shop(target)
    assert rows in (None, contents(target))
    copy(source, target)
    assert picture(open_manager("shop", target, clock=clock)) == before


@pytest.mark.slow
def test_an_interrupted_copy_frees_both_stores(source, target, copy, open_manager, clock, monkeypatch):
    with open_manager("shop", source, clock=clock) as old:
        fill(old, clock)

    def interrupt():
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        after_each_page_of_a_copy(patch, interrupt)
        copy(source, target, status=130)
    with pytest.raises((StoreError, ConfigurationError)):
        QueueManager("shop", target, create=False)
    copy(source, target)


def test_a_damaged_body_stays_damaged(target, new_file, copy, open_manager):
    source = new_file()
    with open_manager("shop", source) as qm:
        qm.create_queue("work")
        for body in ("damaged", "sound"):
            qm.send("work", body)
    with connect_to(source) as connection, connection:
        connection.execute("UPDATE wsr_mq_messages SET body = 7, header = CAST(x'ff' AS TEXT) WHERE seq = 1")
    copy(source, target)
    new = open_manager("shop", target)
    assert (drain(new, "work"), new.depth("DMQ")) == (["sound"], 1)


def test_a_backup_before_an_upgrade_keeps_the_old_format(new_file, cli):
    store, backup = shutil.copy(DATA / "format_2.db", new_file()), new_file()
    rows = contents(store)
    cli("backup", store, backup)
    assert contents(store) == contents(backup) == rows


@pytest.mark.parametrize("live", [False, True])
def test_compact_gives_space_back_and_a_backup_has_none(live, new_file, cli, open_manager):
    store, backup = new_file(), new_file()
    qm = open_manager("shop", store)
    qm.create_queue("work")
    for body in (LONG, LONG, LONG, "kept"):
        qm.send("work", body)
    for _ in range(3):
        qm.receive("work", timeout=0)
    if not live:
        qm.close()
    cli("backup", store, backup)
    assert "Compacted" in cli("compact", store).out
    for path in (store, backup):
        assert sum(file.stat().st_size for file in Path(path).parent.glob(f"{Path(path).name}*")) < len(LONG)
    if not live:
        qm = open_manager("shop", store)
    qm.send("work", "after")
    assert bodies(qm, "work") == ["kept", "after"]
