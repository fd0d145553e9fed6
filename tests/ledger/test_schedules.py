"""A schedule sends one message for each tick, however many processes declare it."""

import asyncio
import contextlib
import subprocess
import sys
from datetime import datetime, timedelta

import applications
import internals
import pytest
from support import bodies, drain, eventually, logged

from wsr_mq import (
    ConfigurationError,
    IllegalStateError,
    InvalidDestinationError,
    MessageFormatError,
    StoreError,
    run_until_idle,
)
from wsr_mq.aio import AsyncQueueManager
from wsr_mq.testing import VirtualClock

START = datetime.fromisoformat("2030-01-01T00:00:00+00:00")  # of the virtual clock
on_sqlite = pytest.mark.parametrize("new_store", ["sqlite"], indirect=True)


@pytest.fixture
def qm(qm, new_store):  # older pytest does not see the fixtures of one that is overridden
    qm.create_queue("q")
    return qm


@pytest.fixture
def after(qm, clock):
    """Lets that many seconds pass, and returns for when the messages were scheduled that then came."""

    def after(seconds):
        clock.advance(seconds)
        run_until_idle(qm)
        return [message.properties["ScheduledFor"] for message in iter(receive, None)]

    def receive():
        return qm.receive("q", timeout=0)

    return after


def at(seconds):
    return (START + timedelta(seconds=seconds)).isoformat()


def execute(store, sql):
    driver = "psycopg" if applications.on_postgres(store) else "sqlite3"
    with contextlib.closing(applications.connect(driver, store)) as connection:
        connection.execute(sql)
        connection.commit()


def test_every_counts_from_the_epoch_and_begins_after_the_declaration(qm, after):
    after(60)
    qm.schedule("s", "q", 1, every=60)
    [info] = qm.schedules()
    assert (info.name, info.queue, info.last, info.next.isoformat()) == ("s", "q", None, at(120))
    assert [after(seconds) for seconds in (0, 59, 1, 0, 61)] == [[], [], [at(120)], [], [at(180)]]
    [info] = qm.schedules()
    assert (info.last.isoformat(), info.next.isoformat()) == (at(180), at(240))


def test_each_message_has_the_body_and_options_as_they_were_declared(qm, clock):
    body, properties = {"items": [1]}, {"n": 1}
    qm.schedule("s", "q", body, every=60, properties=properties, priority=9, delay=5, ttl=30)
    body["items"].clear()
    properties.clear()
    for tick in (60, 120):
        clock.advance(60 if tick == 60 else 55)
        run_until_idle(qm)
        assert drain(qm, "q") == []
        clock.advance(5)
        message = qm.receive("q", timeout=0)
        assert (message.body, message.priority) == ({"items": [1]}, 9)
        assert message.properties == {"n": 1, "ScheduledFor": at(tick)}


def test_the_body_may_be_whatever_send_takes(qm, clock):
    qm.send("q", "model", properties={"n": 1}, type="t")
    qm.schedule("message", "q", qm.receive("q", timeout=0), every=60)
    qm.schedule("bytes", "q", b"raw", every=60)
    clock.advance(60)
    run_until_idle(qm)
    copy, raw = qm.browse("q")
    assert (copy.body, copy.type, copy.properties) == ("model", "t", {"n": 1, "ScheduledFor": at(60)})
    assert raw.body == b"raw"


@on_sqlite
def test_a_mistake_is_refused_at_the_call_with_its_cause(qm):
    mistakes = [
        ({}, "either cron"),
        ({"cron": "* * * * *", "every": 1}, "either cron"),
        ({"cron": "* * * *"}, "five fields"),
        ({"cron": "* * * * * *"}, "five fields"),
        ({"cron": 5}, "five fields"),
        ({"cron": "61 * * * *"}, "Bad minute"),
        ({"cron": "*/0 * * * *"}, "Bad minute"),
        ({"cron": "² * * * *"}, "cron is"),
        ({"cron": "0 0 30 2 *"}, "day-of-month"),
        ({"cron": "0 0 * * funday"}, "day-of-week"),
        ({"cron": "0 0 */31 * 1#3"}, "no day that will come"),
        *(
            ({"cron": "0 3 * * *", "tz": tz}, "no known zone")
            for tz in ("Mars/Olympus", "Europe", "", None, 1)
        ),
        ({"every": 60, "tz": "Europe/Paris"}, "leave out tz"),
        *(({"every": every}, "every") for every in (0, -1, "60", float("nan"), float("inf"), 1e30)),
        ({"every": 60, "dedup_key": "k"}, "dedup_key"),
        ({"every": 60, "at": START}, "no at"),
        ({"every": 60, "connection": object()}, "connection"),
        ({"every": 60, "priority": 10}, "priority"),
        ({"every": 60, "evry": 60}, "evry"),
    ]
    for options, cause in mistakes:
        with pytest.raises((ConfigurationError, MessageFormatError), match=cause):
            qm.schedule("s", "q", 1, **options)
    with pytest.raises(MessageFormatError):
        qm.schedule("s", "q", object(), every=60)
    with pytest.raises(ConfigurationError, match="name"):
        qm.schedule("", "q", 1, every=60)
    for queue in ("missing", "DMQ"):
        with pytest.raises(InvalidDestinationError, match=queue):
            qm.schedule("s", queue, 1, every=60)
    assert qm.schedules() == []


@on_sqlite
@pytest.mark.parametrize(
    ("cron", "start", "ticks"),
    [
        ("30 2 * * *", "03-31T00:00+01:00", ["03-31T03:00+02:00"]),
        ("0,30 2 * * *", "03-31T00:00+01:00", ["03-31T03:00+02:00"]),
        ("30 2 * * *", "10-27T01:00+02:00", ["10-27T02:30+02:00"]),
        ("30 2 * * *", "10-27T02:10+01:00", []),
        ("30 * * * *", "03-31T01:00+01:00", ["03-31T01:30+01:00", "03-31T03:30+02:00", "03-31T04:30+02:00"]),
        ("30 * * * *", "10-27T02:00+02:00", ["10-27T02:30+02:00", "10-27T02:30+01:00", "10-27T03:30+01:00"]),
        ("30 * * * *", "10-27T02:10+01:00", ["10-27T02:30+01:00", "10-27T03:30+01:00", "10-27T04:30+01:00"]),
    ],
)
def test_three_hours_around_a_clock_change(qm, clock, after, cron, start, ticks):
    clock.advance(datetime.fromisoformat(f"2030-{start}") - START)
    qm.schedule("s", "q", 1, cron=cron, tz="Europe/Paris")
    sent = [tick for _ in range(9) for tick in after(1200)]
    assert sent == [datetime.fromisoformat(f"2030-{tick}").isoformat() for tick in ticks]


@pytest.mark.parametrize("times", [{"every": 60}, {"cron": "* * * * *"}])
def test_missed_ticks_send_the_latest_and_a_clock_that_steps_back_repeats_none(qm, after, times):
    qm.schedule("s", "q", 1, **times)
    years = 3 * 365 * 86400
    assert after(years + 30) == [at(years)]
    assert after(-150) == []
    qm.schedule("s", "q", 1, **times)
    assert [after(60) for _ in range(3)] == [[], [], [at(years + 60)]]


def test_the_latest_of_rare_ticks(qm, after):
    qm.schedule("s", "q", 1, cron="0 0 1 * *")
    assert after(timedelta(days=100)) == ["2030-04-01T00:00:00+00:00"]


def test_a_restart_sends_what_was_missed_and_new_times_start_afresh(qm, clock, after):
    qm.schedule("s", "q", 1, every=60)
    clock.advance(130)
    qm.schedule("s", "q", "another body", every=60)
    assert after(0) == [at(120)]
    clock.advance(130)
    qm.schedule("s", "q", 1, every=100)
    assert (after(0), after(40)) == ([], [at(300)])
    clock.advance(-100)
    qm.schedule("s", "q", 1, every=50)
    assert (after(100), after(50)) == ([], [at(350)])


def test_it_acts_only_where_it_is_declared(qm, open_manager, store, clock, after):
    other = open_manager("main", store, clock=clock)
    other.schedule("s", "q", 1, every=60)
    assert after(60) == []
    assert [info.name for info in qm.schedules()] == ["s"]
    run_until_idle(other)
    assert after(0) == [at(60)]


def test_of_two_that_find_a_tick_due_one_sends(qm, open_manager, store, clock, monkeypatch, after):
    other = open_manager("main", store, clock=clock)
    for manager in (qm, other):
        manager.schedule("s", "q", "mine" if manager is qm else "theirs", every=60)
    after(0)
    clock.advance(60)
    internals.before_each_write(monkeypatch, qm, lambda: run_until_idle(other))
    run_until_idle(qm)
    assert drain(qm, "q") == ["theirs"]


def test_during_a_deploy_both_follow_the_later_times(qm, open_manager, store, clock, after):
    qm.schedule("s", "q", 1, every=1000)
    after(0)
    open_manager("main", store, clock=clock).schedule("s", "q", 1, every=300)
    assert (after(300), after(700)) == ([at(300)], [at(900)])


def test_a_repeated_write_sends_once(qm, after, monkeypatch):
    internals.repeat_each_write(monkeypatch, qm)
    qm.schedule("s", "q", 1, every=60)
    assert after(60) == [at(60)]


@pytest.mark.parametrize("why", ["paused", "full", "deleted", "damaged"])
def test_a_refused_send_is_tried_again_and_holds_up_no_other(qm, store, after, logs, why):
    qm.create_queue("closed", capacity=1)
    qm.schedule("refused", "closed", "tick", every=60)
    qm.schedule("other", "q", 1, every=60)
    if why == "paused":
        qm.pause("closed")
    elif why == "full":
        qm.send("closed", "filler")
    elif why == "deleted":
        qm.delete_queue("closed")
    else:
        execute(store, "UPDATE wsr_mq_destinations SET definition = 'x' WHERE name = 'closed'")
    assert (after(60), after(60)) == ([at(60)], [at(120)])
    assert [line["schedule"] for line in logged(logs, "schedule.refused")] == ["refused"]
    assert [info.last for info in qm.schedules() if info.name == "refused"] == [None]
    qm.create_queue("closed", capacity=1)
    qm.resume("closed")
    qm.purge("closed")
    after(0)
    assert [message.properties["ScheduledFor"] for message in qm.browse("closed")] == [at(120)]


def test_times_that_this_process_cannot_follow_hold_up_no_other(
    qm, open_manager, store, clock, after, logs, monkeypatch
):
    qm.schedule("changed", "q", 1, every=60)
    qm.schedule("other", "q", 1, every=90)
    open_manager("main", store, clock=clock).schedule("changed", "q", 1, cron="* * * * *")
    monkeypatch.setitem(sys.modules, "cronsim", None)
    assert after(90) == [at(90)]
    assert "cronsim" in str(logged(logs, "schedule.refused"))


def test_a_damaged_schedule_is_reported_and_mended(qm, store, after):
    qm.schedule("s", "q", 1, every=60)
    execute(store, "UPDATE wsr_mq_keys SET value = REPLACE(value, '60000000', '70000000')")
    with pytest.raises(StoreError, match="declare it again"):
        qm.schedules()
    assert (after(0), after(60)) == ([], [at(60)])


def test_a_topic_gets_each_tick_and_a_collapse_key_keeps_only_the_last(qm, fill, clock, after):
    fill("idle")
    qm.create_topic("news")
    for queue in ("q", "idle"):
        qm.subscribe("news", queue, selector="ScheduledFor IS NOT NULL")
    qm.schedule("s", "news", 1, every=60, collapse_key="k")
    assert (after(60), after(60)) == ([at(60)], [at(120)])
    assert [message.properties["ScheduledFor"] for message in qm.browse("idle")] == [at(120)]


def test_run_until_idle_does_not_advance_for_it(qm):
    qm.schedule("s", "q", "tick", every=60)
    run_until_idle(qm, advance=True)
    assert bodies(qm, "q") == []
    qm.send("q", "delayed", delay=70)
    run_until_idle(qm, advance=True)
    assert bodies(qm, "q") == ["delayed", "tick"]


@pytest.mark.parametrize("options", [{"delay": 90}, {"ttl": 90}])
def test_run_until_idle_names_a_schedule_that_always_leaves_something_to_wait_for(qm, clock, options):
    qm.schedule("s", "q", "tick", every=60, **options)
    clock.advance(60)
    with pytest.raises(IllegalStateError, match="a schedule"):
        run_until_idle(qm, advance=True, max_steps=10)


def test_it_may_be_declared_after_the_start_and_rests_after_the_stop(qm, clock, monkeypatch):
    internals.set_poll(monkeypatch, 60)
    qm.start()
    qm.schedule("s", "q", "tick", every=60)
    clock.advance(60)
    eventually(lambda: bodies(qm, "q"))
    qm.stop()
    clock.advance(60)
    assert bodies(qm, "q") == ["tick"]


def test_it_ticks_under_asyncio_and_waits_for_no_poll(open_manager, monkeypatch):
    internals.set_poll(monkeypatch, 60)
    qm = open_manager()
    qm.create_queue("q")
    qm.schedule("s", "q", "tick", every=0.001)

    async def main():
        async with AsyncQueueManager(qm) as aqm:
            await aqm.start()
            return [await aqm.receive("q", timeout=10) for _ in range(30)]

    ticks = [datetime.fromisoformat(message.properties["ScheduledFor"]) for message in asyncio.run(main())]
    assert ticks == sorted(set(ticks))


TICK = """
import sys
from wsr_mq import QueueManager
with QueueManager("main", sys.argv[1]) as qm:
    qm.schedule("s", "q", "tick", every=0.02)
    qm.start()
    print(flush=True)
    sys.stdin.read()
"""


@pytest.mark.slow
def test_several_processes_send_each_tick_once(open_manager, store):
    qm = open_manager(store=store)
    qm.create_queue("q")
    command = [sys.executable, "-c", TICK, store]
    with contextlib.ExitStack() as running:
        processes = [
            running.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
            for _ in range(3)
        ]
        for process in processes:
            process.stdout.readline()
        before = qm.depth("q")
        eventually(lambda: qm.depth("q") > before + 40)
    assert [process.returncode for process in processes] == [0, 0, 0]
    ticks = [datetime.fromisoformat(message.properties["ScheduledFor"]) for message in qm.browse("q")]
    assert ticks == sorted(set(ticks))


# For each tick, a child is killed one line further into it, and another then takes over. Prints their number.
KILL = """
import itertools, os, signal, sys, threading
from wsr_mq import QueueManager, run_until_idle
from wsr_mq.testing import VirtualClock

def tick(number, lines):
    def count(frame, event, argument):
        nonlocal lines
        if not frame.f_code.co_filename.endswith("schedules.py"):
            return None
        lines -= 1
        if lines == 0:
            os.kill(os.getpid(), signal.SIGKILL)
        return count

    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    clock = VirtualClock()
    clock.advance(60 * number - 1)
    with QueueManager("main", sys.argv[1], clock=clock) as qm:
        qm.schedule("s", "q", "tick", every=60)
        clock.advance(1)
        threading.settrace(count)
        sys.settrace(count)
        run_until_idle(qm)
    os._exit(0)

import psycopg  # once, and not in each child
for number in itertools.count(1):
    if tick(number, number) == 0:
        break
    assert tick(number, -1) == 0
print(number)
"""


@pytest.mark.slow
@pytest.mark.posix("fork")
@pytest.mark.timeout(120)
def test_a_kill_at_any_line_of_a_tick_neither_loses_nor_repeats_it(qm, store):
    count = int(subprocess.check_output([sys.executable, "-c", KILL, store]))
    assert count > 30
    ticks = [message.properties["ScheduledFor"] for message in qm.browse("q")]
    assert ticks == [at(60 * number) for number in range(1, count + 1)]


def test_a_tick_by_a_clock_that_was_a_year_ahead_does_not_silence_it(qm, after):
    qm.schedule("s", "q", 1, every=60)
    year = 365 * 86400
    assert after(year) == [at(year)]
    assert after(-year) == []
    assert after(60) == []  # it looks at the store once a minute
    assert after(60) == [at(120)]


def test_a_declaration_by_a_clock_that_was_a_year_ahead_does_not_silence_it(qm, clock, after):
    year = 365 * 86400
    clock.advance(year)
    qm.schedule("s", "q", 1, every=60)
    clock.advance(-year)
    qm.schedule("s", "q", 1, every=60)
    assert after(60) == [at(60)]


@pytest.mark.parametrize("times", [{"every": 30}, {"cron": "* * * * *"}], ids=str)
def test_other_times_from_a_clock_that_was_a_year_ahead_do_not_silence_it(
    qm, open_manager, store, after, times
):
    qm.schedule("s", "q", 1, every=60)
    wrong = VirtualClock()
    wrong.advance(365 * 86400)
    open_manager(qm.name, store, clock=wrong).schedule("s", "q", 1, **times)
    assert [after(60), after(60)] == [[], [at(120)]]
