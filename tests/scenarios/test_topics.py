"""Publications across managers and releases, under races, repeated writes and kills."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from durability.test_migration import Process, first_release  # noqa: F401
from internals import after_reading_subscriptions, repeat_each_write
from scenarios.tools import size, sql
from support import bodies

from wsr_mq import run_until_idle
from wsr_mq.http import serve

pytestmark = pytest.mark.usefixtures("logs")
TOKEN = "a-token-for-these-tests-only"


@pytest.fixture
def path(store):
    return store


def declare(qm, *queues):
    qm.create_topic("news")
    for queue in queues:
        if queue not in qm.queues():
            qm.create_queue(queue)
        qm.subscribe("news", queue)


@pytest.fixture(params=["in process", pytest.param("http", marks=pytest.mark.slow)])
def link(request):
    """Gives `sender` the queue "to_<receiver>", which leads to the receiver's "news"."""

    def link(sender, receiver):
        sender.create_transfer_queue(f"to_{receiver.name}", manager=receiver.name, queue="news", backoff=1)
        if request.param == "http":
            server = stack.enter_context(serve(receiver, port=0, queues=["news"], token=TOKEN))
            sender.connect(receiver.name, server.url, token=TOKEN)
        else:
            sender.connect(receiver.name, receiver)

    with contextlib.ExitStack() as stack:
        yield link


class Recorder:
    """A peer that notes each parcel, and loses its first answers."""

    def __init__(self, manager, losses=0):
        self.manager, self.losses, self.parcels = manager, losses, []

    def accept(self, batch):
        self.parcels += batch
        receipts = self.manager.accept(batch)
        if self.losses:
            self.losses -= 1
            raise ConnectionError
        return receipts


def test_a_publication_goes_on_to_others_and_not_back_to_its_sender(qm, open_manager, clock, link):
    left, right = open_manager("left", clock=clock), open_manager("right", clock=clock)
    for spoke in (left, right):
        link(spoke, qm)
        link(qm, spoke)
        declare(spoke, "a", "to_main")
    declare(qm, "a", "to_left", "to_right")
    left.send("news", "x")
    run_until_idle(left, qm, right, max_steps=100)
    assert [bodies(manager, "a") for manager in (left, qm, right)] == [["x"]] * 3


def test_a_transfer_waits_whole_while_one_subscriber_is_full(qm, open_manager, clock, link):
    far = open_manager("far", clock=clock)
    declare(qm, "a", "b")
    qm.alter_queue("b", capacity=2)
    link(far, qm)
    for n in range(3):
        far.send("to_main", n)
    run_until_idle(far)
    assert (bodies(qm, "a"), bodies(qm, "b"), bodies(far, "to_main")) == ([0, 1], [0, 1], [2])
    qm.receive("b", timeout=0)
    run_until_idle(far, advance=True)
    assert (bodies(qm, "a"), bodies(qm, "b"), bodies(far, "to_main")) == ([0, 1, 2], [1, 2], [])


def test_a_repeated_transfer_is_published_once_even_to_a_new_subscriber(qm, open_manager, clock):
    far = open_manager("far", clock=clock)
    declare(qm, "a")
    far.create_transfer_queue("out", manager="main", queue="news", backoff=1)
    far.connect("main", peer := Recorder(qm, losses=1))
    far.send("out", "x")
    run_until_idle(far)
    declare(qm, "b")
    run_until_idle(far, advance=True)
    assert (len(peer.parcels), bodies(qm, "a"), bodies(qm, "b"), far.depth("out")) == (2, ["x"], [], 0)


@pytest.mark.parametrize("way", ["send", "session", "transfer"])
def test_a_repeated_write_leaves_no_gap_in_transfer_numbers(qm, open_manager, clock, monkeypatch, way):
    source, sink = open_manager("source", clock=clock), open_manager("sink", clock=clock)
    sink.create_queue("q")
    source.create_transfer_queue("out", manager="main", queue="news")
    source.connect("main", qm)
    qm.create_transfer_queue("out", manager="sink", queue="q")
    qm.connect("sink", peer := Recorder(sink))
    declare(qm, "out")
    with monkeypatch.context() as patch:
        repeat_each_write(patch, qm)
        for n in range(3):
            if way == "session":
                with qm.session() as session:
                    session.send("news", n)
            elif way == "send":
                qm.send("news", n)
            else:
                source.send("out", n)
                run_until_idle(source)
    run_until_idle(qm)
    numbers = [parcel.number for parcel in peer.parcels]
    assert (bodies(sink, "q"), [n - numbers[0] for n in numbers]) == ([0, 1, 2], [0, 1, 2])


@pytest.mark.parametrize("successor", [None, "topic", "paused queue"])
def test_a_session_publishes_though_a_subscriber_is_deleted_during_its_send(
    live, open_file, monkeypatch, successor
):
    declare(live, "a", "gone", "z")
    other = open_file()

    def delete():
        other.delete_queue("gone")
        if successor == "topic":
            other.create_topic("gone")
        elif successor:
            other.create_queue("gone")
            other.pause("gone")

    after_reading_subscriptions(monkeypatch, delete)
    with live.session() as session:
        session.send("news", "x")
    assert (bodies(live, "a"), bodies(live, "z"), list(live.subscriptions("news"))) == (
        ["x"],
        ["x"],
        ["a", "z"],
    )


@pytest.mark.slow
def test_steady_subscribers_miss_nothing_while_others_come_and_go(live, open_file):
    declare(live, "a", "z")
    other, done, count = open_file(), threading.Event(), size(40, 1000)

    def churn():
        while not done.is_set():
            declare(other, "m", "gone")
            other.unsubscribe("news", "m")
            other.delete_queue("gone", force=True)

    def publish(first):
        for n in range(first, count, 2):
            if first:
                with live.session() as session:
                    session.send("news", n, group="g")
            else:
                live.send("news", n, group="g")

    with ThreadPoolExecutor() as pool:
        churning = pool.submit(churn)
        try:
            list(pool.map(publish, range(2)))
        finally:
            done.set()
        churning.result()
    assert sorted(bodies(live, "a")) == list(range(count))
    assert bodies(live, "z") == bodies(live, "a")
    assert len(set(bodies(live, "m"))) == live.depth("m")
    live.create_queue("gone")
    assert (live.depth("gone"), live.subscriptions("news")) == (0, {"a": None, "z": None})


KILL = """
    import sqlite3, psycopg

    way = sys.argv[2]

    def ends_statement(frame, event, function, in_library=ends_statement):
        in_psycopg = event == "return" and frame.f_code is psycopg.Connection.wait.__code__
        return in_psycopg or in_library(frame, event, function)

    def victim(step):
        qm = open_main()
        if way == "transfer":
            far = QueueManager("far", ":memory:")
            far.create_transfer_queue("out", manager="main", queue="news")
            far.send("out", step)

            class Peer:
                def accept(self, batch):
                    sys.setprofile(strike(step))
                    qm.accept(batch)
                    os._exit(0)

            far.connect("main", Peer())
            run_until_idle(far)
        elif way == "outbox":
            db = psycopg.connect(path) if "://" in path else sqlite3.connect(path)
            db.execute(f"INSERT INTO bills VALUES ({step})")
            sys.setprofile(strike(step))
            qm.send("news", step, connection=db)
            db.commit()
        elif way == "handler":
            qm.create_queue(f"in{step}")
            qm.send(f"in{step}", step)

            def handler(message, context):
                context.send("news", step)
                context.enlist(lambda db: db.execute(f"INSERT INTO bills VALUES ({step})"))
                sys.setprofile(strike(step))

            qm.listen(f"in{step}", handler)
            run_until_idle(qm)
        else:
            sys.setprofile(strike(step))
            qm.send("news", step)

    for step in itertools.count(1):
        if not (pid := os.fork()):
            victim(step)
            os._exit(0)
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        print(status)
        if status != -signal.SIGKILL:
            break
"""


@pytest.mark.slow
@pytest.mark.posix("fork")
@pytest.mark.parametrize("way", ["send", "handler", "outbox", "transfer"])
def test_a_kill_at_any_statement_leaves_all_copies_or_none(live, spawn, path, way):
    declare(live, "a", "b", "c")
    sql(path, "CREATE TABLE bills (number INTEGER)")
    statuses = spawn(KILL, way).communicate(timeout=300)[0].split()
    published = bodies(live, "a")
    assert (set(statuses[:-1]), statuses[-1]) == ({"-9"}, "0")
    assert 0 < len(published) < len(statuses), "victims must end on both sides of the commit"
    assert bodies(live, "b") == bodies(live, "c") == published
    if way in ("handler", "outbox"):
        assert sorted(number for (number,) in sql(path, "SELECT number FROM bills")) == published


OLD_PEER = """
from wsr_mq.http import serve
assert not hasattr(QueueManager, "create_topic")
qm = QueueManager("old", store)
qm.create_queue("copies")
qm.create_transfer_queue("out", manager="main", queue="news")
qm.connect("main", {url!r}, token={token!r})
qm.send("out", "from old")
run_until_idle(qm)
server = serve(qm, port=0, queues=["copies"], token={token!r})
print(server.url, flush=True)
"""


@pytest.mark.slow
@pytest.mark.posix("the first release")
def test_a_peer_of_the_first_release_publishes_and_receives_a_copy(live, first_release, tmp_path):  # noqa: F811
    live.create_transfer_queue("to_old", manager="old", queue="copies")
    declare(live, "a", "to_old")
    old = Process(str(tmp_path / "old.db"), first_release)
    with old.child, serve(live, port=0, queues=["news"], token=TOKEN) as server:
        try:
            url = old.do(OLD_PEER.format(url=server.url, token=TOKEN))
            assert old.child.stdout.readline().strip() == "ok"
            live.connect("old", url, token=TOKEN)
            live.send("news", "from new", properties={"n": 1}, reply_to="in", group="g")
            run_until_idle(live)
            assert bodies(live, "a") == ["from old", "from new"]
            copies = [("from old", {}), ("from new", {"n": 1})]
            check = f"assert [(m.body, m.properties) for m in qm.browse('copies')] == {copies}"
            assert old.do(check) == "ok"
        finally:
            old.child.kill()
