"""What the receiving manager does with a batch: its steps, its order, lifetimes and limits."""

from datetime import timedelta

import attrs
import pytest
from internals import before_each_step_of_a_transfer
from support import bodies

from wsr_mq import StoreError, run_until_idle

pytestmark = pytest.mark.usefixtures("logs")


@pytest.fixture
def far(qm, open_manager, clock):
    far = open_manager("far", clock=clock)
    far.create_transfer_queue("out", manager="main", queue="in", ordered=True, backoff=1)
    far.connect("main", qm)
    return far


def fan_out(qm, count):
    qm.create_topic("in")
    for n in range(count):
        qm.create_queue(f"q{n}")
        qm.subscribe("in", f"q{n}")


@pytest.mark.parametrize(("count", "size", "depths"), [(110, 1, [0, 100]), (2, 2**20, [0, 1])])
def test_a_batch_into_a_topic_commits_in_steps(qm, far, monkeypatch, count, size, depths):
    fan_out(qm, 10)
    for _ in range(count):
        far.send("out", "x" * size)
    seen = []
    before_each_step_of_a_transfer(monkeypatch, qm, lambda: seen.append(qm.depth("q9")))
    run_until_idle(far)
    assert (seen, qm.depth("q9")) == (depths, count)


def test_a_failure_between_steps_repeats_nothing(qm, far, monkeypatch):
    fan_out(qm, 10)
    for n in range(110):
        far.send("out", n)
    failures = [None, StoreError("the disk is full")]

    def fail():
        if failures and (error := failures.pop(0)):
            raise error

    before_each_step_of_a_transfer(monkeypatch, qm, fail)
    run_until_idle(far, advance=True)
    assert (failures, bodies(qm, "q0"), far.depth("out")) == ([], list(range(110)), 0)


def test_room_that_appears_between_steps_lets_none_overtake(qm, far, monkeypatch):
    fan_out(qm, 10)
    qm.alter_queue("q9", capacity=95)
    for n in range(110):
        far.send("out", n)
    before_each_step_of_a_transfer(monkeypatch, qm, lambda: qm.purge("q9"))
    run_until_idle(far, advance=True)
    assert bodies(qm, "q0") == list(range(110))


def test_a_publication_does_not_overtake_one_that_waits_for_another_subscriber(qm, far):
    fan_out(qm, 2)
    qm.subscribe("in", "q1", selector="urgent")
    qm.alter_queue("q1", capacity=1)
    for n, urgent in enumerate([True, True, False]):
        far.send("out", n, properties={"urgent": urgent})
    run_until_idle(far)
    qm.purge("q1")
    run_until_idle(far, advance=True)
    assert bodies(qm, "q0") == [0, 1, 2]


@pytest.mark.parametrize("queue", ["in", "q0"], ids=["queue", "topic"])
def test_a_message_with_no_expiry_gets_the_queues_ttl_from_its_arrival(qm, far, clock, queue):
    if queue == "q0":
        fan_out(qm, 1)
    else:
        qm.create_queue("in")
    qm.alter_queue(queue, ttl=10)
    far.send("out", "plain")
    far.send("out", "own", ttl=1000)
    clock.advance(100)
    run_until_idle(far)
    assert [m.expires_at - m.timestamp for m in qm.browse(queue)] == [timedelta(0, 110), timedelta(0, 1000)]
    clock.advance(11)
    run_until_idle(qm)
    assert (bodies(qm, queue), bodies(qm, "DMQ")) == (["own"], ["plain"])


@pytest.mark.parametrize("padding", [0, 2**21])
@pytest.mark.parametrize(
    ("format", "data"),
    [(2, b"[" * 101 + b"]" * 101), (2, b"[NaN]"), (2, b"{"), (0, b"\xff"), (7, b"")],
    ids=range(5),
)
def test_a_body_that_no_send_could_make_is_rejected_from_any_peer(qm, far, format, data, padding):
    class Mangler:
        def accept(self, batch):
            first, *others = batch
            return qm.accept([attrs.evolve(first, format=format, body=data + b" " * padding), *others])

    qm.create_queue("in")
    far.connect("main", Mangler())
    far.send("out", "bad")
    far.send("out", "good")
    run_until_idle(far)
    assert (bodies(qm, "in"), [m.dead.reason for m in far.browse("DMQ")]) == (["good"], ["rejected"])
