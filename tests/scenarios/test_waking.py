"""Waiters sleep when there is nothing to do, and wake when there is."""

import sys
import threading
import time

import pytest
from internals import sleepers
from scenarios.tools import before_each_sleep, fill
from support import drain, eventually, logged

from wsr_mq import run_until_idle

HOUR = 3600


@pytest.fixture
def no_poll(set_constant):
    """Takes away the slow poll, which would hide a lost wake-up."""
    set_constant("POLL", HOUR)
    yield
    sys.setprofile(None)


@pytest.mark.slow
def test_idle_listeners_take_no_write_lock_and_share_one_poll(meter, main):
    for _ in range(50):
        main.listen("in", print, concurrency=50)
    main.start()
    eventually(lambda: sleepers(main, "in") == 50)
    meter.statements.clear()
    eventually(lambda: len(meter.statements) >= 15)
    pollers = {thread for thread, _ in list(meter.statements)}
    assert (meter.write_locks(), len(pollers), len(meter.statements) < 50) == (0, 1, True)


@pytest.mark.slow
def test_idle_listeners_rest_while_the_store_is_down_and_then_resume(logs, meter, main, clock):
    def failures(queue):
        return sum(line["queue"] == queue for line in logged(list(logs), "store.failed"))

    down = False
    meter.on_each_step(lambda: down)
    main.listen("in", print, concurrency=50)
    main.listen("out", lambda message, context: None)
    main.start()
    down = True
    clock.advance(1)  # wakes every listener
    eventually(lambda: failures("out") >= 3)
    assert 0 < failures("in") <= 5  # not once for each of its workers
    down = False
    main.send("out", "order")
    eventually(lambda: main.depth("out") == 0)


@pytest.mark.timeout(20)
@pytest.mark.parametrize("sender", ["the same manager", "another"])
def test_a_send_between_the_empty_check_and_the_wait_wakes_the_receiver(no_poll, live, open_file, sender):
    other = open_file() if sender == "another" else live
    before_each_sleep(lambda: other.send("in", "order"))
    assert live.receive("in").body == "order"


@pytest.mark.parametrize("outlasts_the_wait", [False, True])
def test_a_lock_held_across_a_due_time_delays_the_message_only_until_it_ends(
    logs, meter, set_constant, open_file, clock, outsider, outlasts_the_wait
):
    set_constant(*(("LOCK_WAIT", 0.05) if outlasts_the_wait else ("POLL", HOUR)))
    qm, handled = open_file(clock=clock), threading.Event()
    qm.send("in", "order", delay=10)
    qm.listen("in", lambda message, context: handled.set())
    qm.start()
    outsider.execute("BEGIN IMMEDIATE")
    meter.statements.clear()
    clock.advance(10)
    eventually(lambda: logged(list(logs), "store.failed") if outlasts_the_wait else meter.write_locks())
    outsider.execute("ROLLBACK")
    assert handled.wait(20)


@pytest.fixture
def step_wall_clock(monkeypatch):
    now = time.time_ns
    yield lambda seconds: monkeypatch.setattr(time, "time_ns", lambda: now() + seconds * 10**9)
    sys.setprofile(None)


@pytest.mark.timeout(20)
def test_a_step_back_does_not_lengthen_a_timeout(live, step_wall_clock):
    before_each_sleep(lambda: step_wall_clock(-HOUR))
    assert live.receive("in", timeout=0.1) is None


def test_a_step_forward_does_not_shorten_a_timeout(live, step_wall_clock):
    actions = [lambda: step_wall_clock(HOUR), lambda: None, lambda: live.send("in", "order")]
    before_each_sleep(lambda: actions and actions.pop(0)())
    assert live.receive("in", timeout=60).body == "order"


@pytest.mark.parametrize("step", [HOUR, -HOUR])
def test_ready_messages_stay_ready_and_in_order_when_the_wall_clock_steps(main, clock, step):
    main.send("in", "was delayed", delay=5)
    fill(main, "in", 2, group="g")
    clock.advance(5)
    run_until_idle(main)
    clock.advance(step)
    main.send("in", "later")
    assert main.stats("in").ready == 4
    assert drain(main, "in") == ["was delayed", 0, 1, "later"]
