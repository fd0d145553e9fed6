"""Messages that are damaged, expire or fail oddly, and the way back from the dead queue."""

import signal
from datetime import timedelta

import pytest
from scenarios.tools import size, sql
from support import bodies

from wsr_mq import run_until_idle


@pytest.fixture
def path(store):
    return store


def fail(message, context):
    raise RuntimeError("no")


@pytest.mark.parametrize("sent", ["text", {"a": 1}])
def test_an_undecodable_body_dies_with_its_bytes_and_its_neighbours_complete(main, path, sent):
    ids = [main.send("in", body, group="g") for body in ["before", sent, "after"]]
    sql(path, "UPDATE wsr_mq_messages SET body = ? WHERE id = ?", [b"\xff{\x00", ids[1]])
    main.listen("in", lambda message, context: context.send("out", message.body))
    run_until_idle(main)
    assert bodies(main, "out") == ["before", "after"]
    dead = main.receive("DMQ", timeout=0)
    assert (dead.id, dead.body, dead.dead.error.type) == (ids[1], b"\xff{\x00", "MessageFormatError")


@pytest.mark.parametrize("ordered", [False, True])
def test_a_short_lifetime_ends_on_time_behind_a_long_one_while_the_link_is_down(
    main, open_file, clock, ordered
):
    hub = open_file("hub", ":memory:")
    hub.close()
    main.create_transfer_queue("to_hub", manager="hub", queue="in", backoff=3600, ordered=ordered)
    main.connect("hub", hub)
    main.send("to_hub", "long", ttl=10_000)
    main.send("to_hub", "short", ttl=5)
    due = clock.now() + timedelta(seconds=5)
    run_until_idle(main, advance=True)
    [short] = [message for message in main.browse("DMQ") if message.body == "short"]
    assert (short.dead.reason, short.dead.at) == ("expired", due)


@pytest.mark.parametrize(
    "handler", [fail, lambda message, context: context.reject("no")], ids=["raises", "rejects"]
)
def test_a_failing_listener_on_the_dead_queue_loses_nothing_and_does_not_spin(main, clock, logs, handler):
    main.send("in", "order", ttl=1)
    tries = []
    main.listen("DMQ", lambda message, context: tries.append(clock.now()) or handler(message, context))
    for _ in range(30):
        clock.advance(86400)
        run_until_idle(main, max_steps=20)
    [message] = main.browse("DMQ")
    assert (message.body, message.dead.reason, message.dead.source) == ("order", "expired", "in")
    assert len(tries) == len(set(tries)) == 30


class Unprintable(Exception):
    def __str__(self):
        raise ValueError("no text")


@pytest.mark.parametrize(
    "make",
    [lambda: ValueError("x" * 10**7), lambda: ValueError("a\0b\ud800c\udfff"), Unprintable],
    ids=["10 MB", "NUL and surrogates", "unprintable"],
)
def test_any_exception_kills_its_message_with_a_cause_that_is_cut_to_size(main, make):
    @main.listener("in")
    def handle(message, context):
        raise make()

    main.create_queue("in", max_deliveries=1)
    main.send("in", "order")
    run_until_idle(main)
    [message] = main.browse("DMQ")
    error = message.dead.error
    assert (message.body, error.type) == ("order", type(make()).__name__)
    assert 0 < len((error.text + error.traceback).encode()) < 100_000


@pytest.mark.slow
def test_a_redrive_killed_midway_leaves_each_message_whole_in_one_place(main, spawn, logs):
    count = size(700, 20_000)
    main.create_queue("in", max_deliveries=1)
    with main.session() as session:
        sent = {session.send("in", n, dedup_key=str(n), properties={"n": n}): n for n in range(count)}

    def kill_all():
        with main.session() as session:
            assert len(session.receive_many("in", count, timeout=0)) == count
            session.rollback()
        assert (main.depth("in"), main.depth("DMQ")) == (0, count)

    kill_all()
    child = spawn("""
        qm, observer = open_main(), open_main()

        def die_inside_a_later_step(frame, event, function):
            if ends_statement(frame, event, function) and observer.depth("in"):
                die()

        sys.setprofile(die_inside_a_later_step)
        qm.redrive()
    """)
    assert child.wait(60) == -signal.SIGKILL
    moved, left = list(main.browse("in")), list(main.browse("DMQ"))
    assert moved
    assert left
    assert [(m.id, m.body, m.properties["n"]) for m in moved + left] == [(id, n, n) for id, n in sent.items()]
    assert main.redrive() == len(left)
    kill_all()
