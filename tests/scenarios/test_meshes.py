"""A publication passes each topic once, however the topics of several managers are joined."""

import contextlib
import itertools
import threading

import attrs
import pytest
from durability.test_migration import Process, source_of_release
from internals import repeat_each_write
from support import bodies

from wsr_mq import QueueManager, diagnose, run_until_idle, trace
from wsr_mq.http import serve
from wsr_mq.testing import Simulation

pytestmark = pytest.mark.usefixtures("logs")
TOKEN = "a-token-for-these-tests-only"
SHAPES = {
    "self": ["aa"],
    "ring": ["ab", "bc", "ca"],
    "ring downstream": ["ab", "bc", "cd", "db"],
    "diamond": ["ab", "ac", "bd", "cd"],
    "mesh": [x + y for x, y in itertools.permutations("abc", 2)],
}


def declare(qm, *peers):
    qm.create_topic("news", dedup_window=1)
    qm.create_queue("local")
    qm.subscribe("news", "local")
    for peer in peers:
        qm.create_transfer_queue(f"to_{peer}", manager=peer, queue="news", backoff=1)
        qm.subscribe("news", f"to_{peer}")


def peers_of(name, shape):
    return [y for x, y in SHAPES[shape] if x == name]


def names_in(shape):
    return sorted(set("".join(SHAPES[shape])))


@pytest.fixture
def network(open_manager, clock):
    def network(shape):
        managers = {name: open_manager(name, clock=clock) for name in names_in(shape)}
        for name, qm in managers.items():
            declare(qm, *peers_of(name, shape))
            for peer in peers_of(name, shape):
                qm.connect(peer, managers[peer])
        return list(managers.values())

    return network


@pytest.mark.parametrize("shape", SHAPES)
def test_each_subscriber_gets_each_publication_once_and_in_order(network, shape, monkeypatch):
    managers = network(shape)
    repeat_each_write(monkeypatch, managers[-1])
    ids = [managers[0].send("news", n, group="g") for n in range(3)]
    run_until_idle(*managers, max_steps=200)
    for qm in managers:
        assert bodies(qm, "local") == [0, 1, 2]
        assert next(qm.browse("local")).id.startswith(ids[0])
        while qm.receive("local", timeout=0):
            pass
    assert diagnose(ids[0], *managers).state == "completed"


def test_a_copy_that_comes_by_a_second_way_a_year_later_is_only_recorded(network, clock):
    a, b, c, d = managers = network("diamond")
    id = a.send("news", "x")
    run_until_idle(a, b, d)
    clock.advance(365 * 86400)
    run_until_idle(d)
    late = next(c.browse("to_d")).id
    run_until_idle(*managers)
    assert (bodies(d, "local"), c.depth("to_d")) == (["x"], 0)
    assert "reached news from c, which had published it already" in str(trace(id, *managers))
    verdict = diagnose(late, *managers)
    assert (verdict.state, verdict.cause) == ("completed", "it had already reached 'news' by another way")


def test_a_copy_goes_back_to_the_senders_plain_queue_and_to_its_other_topic(network):
    a, b, c = network("ring")
    a.create_topic("other")
    for queue in ("plain", "of_other"):
        a.create_queue(queue)
    a.subscribe("other", "of_other")
    b.connect("a", a)
    for queue in ("plain", "other", "news"):
        b.create_transfer_queue(f"back_{queue}", manager="a", queue=queue)
        b.subscribe("news", f"back_{queue}")
    a.send("news", "published")
    a.send("to_b", "sent")
    run_until_idle(a, b, c, max_steps=200)
    assert [bodies(a, queue) for queue in ("plain", "of_other", "local")] == [["published", "sent"]] * 3


def test_a_ring_that_is_too_long_for_an_id_to_name_ends_too(clock):
    names = [f"m{n}" for n in range(25)]
    with contextlib.ExitStack() as stack:
        managers = [stack.enter_context(QueueManager(name, ":memory:", clock=clock)) for name in names]
        for qm, following in zip(managers, managers[1:] + managers[:1], strict=True):
            declare(qm, following.name, *["m1"] * (qm is managers[-1]))
            qm.connect(following.name, following)
        managers[-1].connect("m1", managers[1])
        id = managers[0].send("news", "x")
        run_until_idle(*managers, max_steps=200)
        assert [[m.id.startswith(id) for m in qm.browse("local")] for qm in managers] == [[True]] * 25


@pytest.mark.parametrize("ids", [["same", "same"], ["order~1", "order~2"], ["x" * 200, "x" * 200]])
def test_messages_whose_ids_another_program_chose_stay_apart(network, open_manager, clock, ids):
    managers = network("mesh")

    class Renamer:
        def accept(self, batch):
            renamed = [attrs.evolve(parcel, id=ids[parcel.number]) for parcel in batch]
            return managers[0].accept(renamed)

    far = open_manager("far", clock=clock)
    far.create_transfer_queue("out", manager="a", queue="news")
    far.connect("a", Renamer())
    far.send("out", 0)
    far.send("out", 1)
    run_until_idle(far, *managers, max_steps=200)
    assert [bodies(qm, "local") for qm in managers] == [[0, 1]] * 3


def test_copies_that_arrive_by_two_ways_at_once_are_published_once(network):
    a, b, c, d = network("diamond")
    for n in range(40):
        a.send("news", n)
    run_until_idle(a)
    threads = [threading.Thread(target=run_until_idle, args=[qm]) for qm in (b, c)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (bodies(d, "local"), b.depth("to_d"), c.depth("to_d")) == (list(range(40)), 0, 0)


def simulate(simulation, shape):
    for name in names_in(shape):
        simulation.add(name, lambda qm: declare(qm, *peers_of(qm.name, shape)))
    for n in range(4):
        simulation.send("a", "news", n, group="g")
    simulation.run()
    simulation.check()


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("shape", ["ring", "diamond", "mesh"])
def test_crashes_and_repeats_change_nothing(shape, seed):
    with Simulation(seed) as simulation:
        simulate(simulation, shape)
        for name in names_in(shape):
            assert bodies(simulation[name], "local") == bodies(simulation["a"], "local") != []


@pytest.mark.parametrize(("passed", "complaint"), [(False, "published 2 times"), (True, "is lost")])
def test_the_audit_catches_a_topic_that_misjudges_a_copy(monkeypatch, passed, complaint):
    monkeypatch.setattr("wsr_mq._ledger.passage.has_passed", lambda *arguments: passed)
    with pytest.raises(AssertionError, match=complaint), Simulation(0, faults=()) as simulation:
        simulate(simulation, "diamond")


OLD_PEER = """
from wsr_mq.http import serve
qm = QueueManager("old", store)
qm.create_topic("news")
qm.create_queue("local")
qm.create_transfer_queue("out", manager="b", queue="news")
qm.subscribe("news", "local")
qm.subscribe("news", "out")
qm.connect("b", {url!r}, token={token!r})
server = serve(qm, port=0, queues=["news"], token={token!r})
print(server.url, flush=True)
"""


@pytest.mark.slow
@pytest.mark.posix("an older release")
def test_a_ring_may_lead_through_a_manager_of_the_second_release(open_manager, tmp_path, tmp_path_factory):
    a, b = open_manager("a"), open_manager("b")
    declare(a, "old")
    declare(b, "a", "old")
    b.connect("a", a)
    old = Process(str(tmp_path / "old.db"), source_of_release(2, tmp_path_factory))
    with old.child, serve(b, port=0, queues=["news"], token=TOKEN) as server:
        try:
            url = old.do(OLD_PEER.format(url=server.url, token=TOKEN))
            assert old.child.stdout.readline().strip() == "ok"
            a.connect("old", url, token=TOKEN)
            b.connect("old", url, token=TOKEN)
            a.send("news", "from a")
            for _ in range(3):
                run_until_idle(a, b)
                assert old.do("run_until_idle(qm)") == "ok"
            b.unsubscribe("news", "to_a")
            assert old.do("qm.send('news', 'from old'); run_until_idle(qm)") == "ok"
            run_until_idle(a, b)
            assert (bodies(a, "local"), bodies(b, "local")) == (["from a"], ["from a", "from old"])
            assert old.do("assert [m.body for m in qm.browse('local')] == ['from a', 'from old']") == "ok"
        finally:
            old.child.kill()
