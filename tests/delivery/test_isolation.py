"""A message that cannot be decoded or settled harms no other."""

import asyncio
import json
import sys
import threading

import pytest
from internals import before_each_write
from support import bodies, eventually, logged

from wsr_mq import run_until_idle

HEAVY = ["too much for this process"]


@pytest.fixture
def qm(qm, new_store):  # pytest 8 finds no parameters behind an overridden fixture
    qm.create_queue("in", max_deliveries=2, backoff=3600)
    qm.create_queue("out")
    return qm


class Shortage:
    """While `active`, the JSON decoder raises `error` for the body HEAVY."""

    def __init__(self, error):
        self.error = error
        self.active = True
        self._loads = json.loads

    def loads(self, text, **options):
        value = self._loads(text, **options)
        if self.active and value == HEAVY:
            raise self.error
        return value


@pytest.fixture(params=[MemoryError, RecursionError])
def shortage(request, monkeypatch):
    shortage = Shortage(request.param)
    monkeypatch.setattr(json, "loads", shortage.loads)
    return shortage


@pytest.mark.parametrize("how", ["inline", "threads", "tasks"])
def test_a_shortage_while_decoding_fails_that_delivery_alone_and_counts(qm, clock, shortage, how):
    def forward(message, context):
        context.send("out", [message.body, message.delivery_count])

    async def forward_async(message, context):
        forward(message, context)

    def work_until(condition):
        if how == "inline":
            run_until_idle(qm)
        else:
            qm.start()
        eventually(condition)

    qm.listen("in", forward_async if how == "tasks" else forward, concurrency=2)
    for body in ["a", "b", HEAVY, "c"]:
        qm.send("in", body)
    work_until(lambda: qm.depth("out") == 3 and qm.stats("in").delayed == 1)
    assert sorted(bodies(qm, "out")) == [["a", 1], ["b", 1], ["c", 1]]
    clock.advance(2 * 3600)
    work_until(lambda: qm.depth("DMQ"))
    shortage.active = False
    (message,) = qm.browse("DMQ")
    assert (message.body, message.dead.reason, message.dead.deliveries) == (HEAVY, "max_deliveries", 2)
    assert message.dead.error.type == shortage.error.__name__


def test_a_shortage_in_a_session_raises_and_spares_what_it_holds(qm, clock, shortage):
    qm.send("in", "sound")
    qm.send("in", HEAVY)
    with qm.session() as session:
        session.send("out", session.receive("in", timeout=0).body)
        with pytest.raises(shortage.error):
            session.receive("in", timeout=0)
    shortage.active = False
    clock.advance(2 * 3600)
    message = qm.receive("in", timeout=0)
    assert (message.body, message.delivery_count) == (HEAVY, 2)
    assert (bodies(qm, "out"), qm.depth("in"), qm.depth("DMQ")) == (["sound"], 0, 0)


def test_a_shortage_in_a_batch_leaves_that_message_out(qm, shortage):
    for body in ["a", HEAVY, "b"]:
        qm.send("in", body)
    with qm.session() as session:
        assert [message.body for message in session.receive_many("in", 3, timeout=0)] == ["a", "b"]
    assert (qm.depth("in"), qm.depth("DMQ"), qm.stats("in").last_error.type) == (
        1,
        0,
        shortage.error.__name__,
    )


def test_a_shortage_in_a_plain_receive_raises_and_leaves_the_message_waiting(qm, shortage):
    qm.send("in", HEAVY)
    for _ in range(3):
        with pytest.raises(shortage.error):
            qm.receive("in", timeout=0)
    shortage.active = False
    message = qm.receive("in", timeout=0)
    assert (message.body, message.delivery_count) == (HEAVY, 1)


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="the JSON decoder has a stack limit of its own")
def test_a_receive_from_deep_in_the_stack_does_not_take_a_nested_body_for_damage(qm):
    def receive_with_room_for(frames):
        try:
            return receive_with_room_for(frames)
        except RecursionError:
            frames[0] -= 1
            if frames[0] > 0:
                raise
        try:
            return qm.receive("in", timeout=0)
        except RecursionError as error:
            return error

    body = json.loads("[" * 95 + "]" * 95)
    qm.send("in", body)
    assert isinstance(receive_with_room_for([80]), RecursionError)
    assert (qm.depth("DMQ"), qm.receive("in", timeout=0).body) == (0, body)


@pytest.mark.parametrize("how", ["threads", "tasks"])
@pytest.mark.parametrize("obstacle", ["a full queue", "a duplicate key", "a deleted queue"])
def test_a_settlement_that_fails_does_not_hurt_those_that_share_its_commit(
    qm, monkeypatch, logs, obstacle, how
):
    staged, ended, go_on, writable = [], [], threading.Event(), threading.Event()

    def stage(message, context):
        context.send("out", message.body)
        if message.body == 3:
            context.send("narrow", "late", dedup_key="k" if obstacle == "a duplicate key" else None)
        staged.append(message.body)

    def handle(message, context):
        stage(message, context)
        go_on.wait(10)
        ended.append(message.body)

    async def handle_async(message, context):
        stage(message, context)
        while not go_on.is_set():
            await asyncio.sleep(0.001)
        ended.append(message.body)

    qm.create_queue("narrow", capacity=1 if obstacle == "a full queue" else None)
    qm.listen("in", handle if how == "threads" else handle_async, concurrency=7)
    ids = [qm.send("in", n) for n in range(7)]
    qm.start()
    try:
        eventually(lambda: len(staged) == 7)
        if obstacle == "a deleted queue":
            qm.delete_queue("narrow")
        else:
            qm.send("narrow", "early", dedup_key="k")
        # While the first commit is held up, the other settlements gather for the next.
        before_each_write(monkeypatch, qm, lambda: writable.wait(10))
    finally:
        go_on.set()
    eventually(lambda: len(ended) == 7)
    writable.set()
    qm.stop()
    assert sorted(bodies(qm, "out")) == [0, 1, 2, 4, 5, 6]
    assert (len(staged), bodies(qm, "in"), qm.stats("in").in_flight) == (7, [3], 0)
    assert [line["message_id"] for line in logged(logs, "delivery.failed")] == [ids[3]]
