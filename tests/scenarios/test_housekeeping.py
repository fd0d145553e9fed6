"""Housekeeping costs what the job needs, counted at N and 10N in the steps of SQLite's virtual machine."""

import signal
import sys
import time

import pytest
from scenarios.tools import fill, sql
from support import drain

from wsr_mq import QueueManager, Selector, run_until_idle

DAY = 86400


def lines_run(action):
    count = 0

    def tracer(frame, event, argument):
        nonlocal count
        count += 1
        return tracer

    before = sys.gettrace()
    sys.settrace(tracer)
    try:
        action()
    finally:
        sys.settrace(before)
    return count


def test_leaving_history_out_keeps_what_is_stored(open_manager, store, clock):
    app = open_manager("main", store, clock=clock, history=365 * DAY)
    app.create_queue("in")
    id = app.send("in", 1)
    app.receive("in")
    app.close()
    script = open_manager("main", store, clock=clock)
    clock.advance(364 * DAY)
    run_until_idle(script)
    assert len(script.events(id)) == 2
    clock.advance(2 * DAY)
    run_until_idle(script)
    assert script.events(id) == []


@pytest.mark.parametrize(("given", "kept"), [(DAY, 0), (7 * DAY, 0), (9 * DAY, 2)])
def test_the_history_given_last_holds_for_every_opener(open_manager, store, clock, given, kept):
    app = open_manager("main", store, clock=clock, history=365 * DAY)
    app.create_queue("in")
    id = app.send("in", 1)
    app.receive("in")
    open_manager("main", store, clock=clock, history=given).close()
    clock.advance(8 * DAY)
    run_until_idle(app)
    assert len(app.events(id)) == kept


@pytest.mark.slow
def test_a_receive_costs_the_same_however_much_has_expired_elsewhere(meter, main, clock):
    def cost(count):
        run_until_idle(main)
        fill(main, "out", count, ttl=1)
        clock.advance(2)
        return meter.steps(lambda: main.receive("in", timeout=0))

    few = cost(1200)
    assert cost(12_000) <= 1.2 * few


@pytest.mark.parametrize("selectors", [30, pytest.param(300, marks=pytest.mark.slow)])
def test_no_selector_scans_twice_however_many_are_in_use(main, monkeypatch, selectors):
    def look():
        looks.clear()
        for n in range(selectors):
            assert main.receive("in", timeout=0, selector=f"tenant = {n}") is None
        return len(looks)

    matches, looks = Selector.matches, []
    monkeypatch.setattr(Selector, "matches", lambda *args: looks.append(None) or matches(*args))
    fill(main, "in", 200, properties={"tenant": -1})
    assert look() >= 200 * selectors
    assert look() == 0


@pytest.mark.usefixtures("no_collector")
def test_a_reject_costs_the_same_however_many_are_held(main):
    def cost(count):
        fill(main, "in", count)
        with main.session() as session:
            messages = session.receive_many("in", count)
            return lines_run(lambda: [session.reject(message, "no") for message in messages])

    few = cost(30)
    assert cost(300) <= 11 * few


@pytest.mark.slow
def test_recovery_costs_the_same_for_each_message_however_many_were_held(meter, main, spawn):
    def cost(count):
        fill(main, "in", count)
        script = 'session = open_main().session(); session.receive_many("in", int(sys.argv[2])); die()'
        assert spawn(script, count).wait(60) == -signal.SIGKILL
        steps = meter.steps(lambda: run_until_idle(main))
        assert main.purge("in") == count
        return steps

    few = cost(1000)
    assert cost(10_000) <= 11 * few


@pytest.mark.slow
def test_a_change_of_order_holds_the_lock_as_long_however_deep_the_queue(meter, main):
    def longest_write(queue, count):
        fill(main, queue, count)
        meter.statements.clear()
        main.create_queue(queue, ordered=True)
        starts = [n for n, (_, text) in enumerate(meter.statements) if text == "BEGIN IMMEDIATE"]
        return max(b - a for a, b in zip(starts, [*starts[1:], len(meter.statements)], strict=True))

    few = longest_write("in", 1000)
    assert longest_write("out", 10_000) <= 1.2 * few


def fill_mixed(qm, count):
    with qm.session() as session:
        for n in range(count):
            session.send("in", n, group=f"g{n % 3}", priority=n * 7 % 10)


def assert_in_order(got, count, ordered):
    lanes = 1 if ordered else 3
    for lane in range(lanes):
        assert [n for n in got if n % lanes == lane] == list(range(lane, count, lanes))


@pytest.mark.slow
@pytest.mark.parametrize("ordered", [True, False])
def test_sends_between_the_steps_of_a_change_of_order_keep_their_places(
    open_manager, store, monkeypatch, ordered
):
    def send_one(seconds):
        n = 1200 + len(sent)
        sent.append(other.send("in", n, group=f"g{n % 3}", priority=9))
        got.extend(drain(other, "in"))

    main, other = (open_manager("main", store, durability="process") for _ in range(2))
    main.create_queue("in", ordered=not ordered)
    fill_mixed(main, 1200)
    sent, got, resting = [], [], []

    def rest(seconds):
        if not resting:  # the other's housekeeping rests too
            resting.append(None)
            send_one(seconds)
            resting.clear()

    with monkeypatch.context() as patch:
        patch.setattr(time, "sleep", rest)
        main.create_queue("in", ordered=ordered)
    assert sent
    assert_in_order(got + drain(main, "in"), 1200 + len(sent), ordered)


@pytest.mark.slow
@pytest.mark.parametrize("ordered", [True, False])
def test_another_process_finishes_a_change_of_order_after_a_kill(main, spawn, ordered):
    main.create_queue("in", ordered=not ordered)
    fill_mixed(main, 1600)
    script = """
        qm = open_main()
        time.sleep = lambda seconds: die()  # between two steps
        qm.create_queue("in", ordered=sys.argv[2] == "True")
    """
    assert spawn(script, ordered).wait(60) == -signal.SIGKILL
    main.send("in", 1600, group="g1", priority=9)
    assert_in_order(drain(main, "in"), 1601, ordered)


@pytest.mark.slow
@pytest.mark.parametrize("batch", [200, 2000])
def test_pruning_keeps_up_with_a_batch_consumer(open_file, path, clock, batch):
    main = open_file(clock=clock, history=0)
    fill(main, "in", batch)
    for _ in range(6):
        fill(main, "in", batch)
        clock.advance(1)
        with main.session() as session:
            assert len(session.receive_many("in", batch)) == batch
    [(events,)] = sql(path, "SELECT COUNT(*) FROM wsr_mq_events")
    assert events < 4 * batch  # about one for each that waits, and two for each of the last batch


@pytest.mark.slow
def test_polling_costs_about_the_same_however_many_queues_are_idle(meter, main, clock, monkeypatch):
    def poll_for_ten_seconds():
        for _ in range(50):
            clock.advance(0.2)
            now[0] += 0.2
            assert main.receive("in", timeout=0) is None

    def cost(queues):
        for n in range(len(main.queues()), queues):
            main.create_queue(f"q{n}")
        run_until_idle(main)
        return meter.steps(poll_for_ten_seconds)

    now = [time.monotonic()]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    few = cost(250)
    assert cost(2500) <= 2 * few


@pytest.mark.parametrize("timeout", [1, 10])
def test_a_receive_that_the_clock_ends_at_once_finds_what_had_expired_into_its_queue(
    qm, clock, monkeypatch, timeout
):
    qm.create_dead_queue("dead")
    qm.create_queue("in", dead_queue="dead")
    assert qm.receive("dead", timeout=0) is None
    id = qm.send("in", 1, ttl=0.01)
    clock.advance(0.02)
    monkeypatch.setattr(
        qm._ledger.store, "watch", lambda ring: clock.advance(timeout)
    )  # as it begins to wait
    assert qm.receive("dead", timeout=timeout).id == id


def test_among_many_queues_a_dead_queue_still_gets_what_has_just_expired(clock):
    with QueueManager("main", ":memory:", clock=clock) as qm:
        for n in range(450):
            qm.create_queue(f"q{n}")
        assert qm.receive("DMQ", timeout=0) is None
        id = qm.send("q7", 1, ttl=0.01)
        clock.advance(0.02)
        assert qm.receive("DMQ", timeout=0).id == id
