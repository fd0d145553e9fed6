"""Persistent processes: their place on the reception, their listing, and what they leave in the store."""

import contextlib
import sqlite3
from datetime import timedelta

import attrs
import psycopg
import pytest
from hcsc.saga import DAY, code_of, refuse

from wsr_mq import diagnose
from wsr_mq.hcsc import Hcsc, Instance, QueueAdapter, Requester


def napping(request, process):
    process.sleep(60)
    process.invoke("reserve", request.body)
    return code_of(process.receive, "go", timeout=60)


def send_here(saga, service, call_id, **options):
    """A request that starts on the reception, so that the reception's own `ttl` applies."""
    properties = {"CSCServiceName": service, "CSCCorrelationID": call_id, "CSCReplyToQueueName": "to_shop"}
    return saga.hub.send("requests", call_id, properties=properties, **options)


def rows_besides_history(store):
    """How many rows each table has. Those that list processes and commits are left out too."""
    on_postgres = store.startswith("postgresql")
    listing = (
        "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"
        if on_postgres
        else "SELECT name FROM sqlite_master WHERE type = 'table'"
    )
    with contextlib.closing((psycopg if on_postgres else sqlite3).connect(store)) as connection:
        tables = {name for (name,) in connection.execute(listing)}
        tables -= {"wsr_mq_events", "wsr_mq_new_events", "wsr_mq_owners", "wsr_mq_commits", "wsr_mq_ranges"}
        return {name: connection.execute(f"SELECT COUNT(*) FROM {name}").fetchone()[0] for name in tables}


def test_a_timer_holds_up_nothing_on_an_ordered_reception(saga):
    saga.reception(ordered=True)
    saga.process(lambda request, process: process.invoke("charge", 1, timeout=600))
    saga.start()
    call = saga.requester.send("reserve", 1)
    saga.answer("paid")
    assert (saga.reply(call).body, saga.reply().body) == ("reserved 1", "paid")


@pytest.mark.parametrize("ordered", ["from the start", "later"])
@pytest.mark.slow
def test_an_instance_goes_on_while_an_ordered_reception_is_held_up(saga, ordered):
    saga.reception(ordered=ordered != "later")
    saga.process(napping)
    saga.start()
    send_here(saga, "refund", "first", delay=DAY)
    saga.reception(ordered=True)
    saga.run(60)
    saga.run(60)
    assert (saga.reply().body, saga.calls) == ("timeout", [("reserve", "book")])


@pytest.mark.slow
def test_an_instance_that_fails_or_is_redriven_holds_up_nothing_on_an_ordered_reception(saga):
    saga.reception(ordered=True)
    saga.process(lambda request, process: [process.sleep(1), 1 / 0])
    saga.start()
    for prepare in (lambda: saga.run(1), saga.hub.redrive):
        prepare()
        call = saga.requester.send("reserve", 1)
        saga.run()
        assert saga.reply(call).body == "reserved 1"
        saga.retry()


@pytest.mark.slow
def test_the_receptions_ttl_ends_no_timer_and_no_continuation(saga):
    saga.reception(ttl=10, backoff=30)
    saga.behaviour["reserve"] = lambda body: 1 / 0
    saga.process(napping)
    send_here(saga, "order", "A")
    saga.run()
    for _ in range(3):
        saga.run(60)
    assert [message.dead.reason for message in saga.dead()] == ["max_deliveries"]
    saga.behaviour.clear()
    saga.hub.redrive()
    saga.run(DAY)
    saga.run(DAY)
    assert (saga.reply().body, saga.left()) == ("timeout", {})


def test_instances_neither_need_nor_take_the_receptions_capacity(saga):
    saga.reception(capacity=1)
    saga.process(napping)
    for name in "ABC":
        send_here(saga, "order", name)
        saga.run()
    send_here(saga, "refund", "filler", delay=DAY)
    saga.run(60)
    saga.run(60)
    assert [saga.reply(name).body for name in "ABC"] == ["timeout"] * 3
    with pytest.raises(Exception, match="is full"):
        send_here(saga, "refund", "too many")


@pytest.mark.slow
def test_a_capacity_that_is_set_later_does_not_count_timers(saga):
    saga.process(napping)
    saga.start("A")
    saga.start("B")
    saga.reception(capacity=1)
    send_here(saga, "refund", "filler", delay=DAY)
    saga.run(60)
    saga.run(60)
    with pytest.raises(Exception, match="is full"):
        send_here(saga, "refund", "too many")
    assert saga.left() == {"requests": 1}


def test_a_dead_instance_can_be_redriven_to_a_full_reception(saga):
    saga.reception(capacity=1)
    saga.behaviour["reserve"] = lambda body: 1 / 0
    saga.process(lambda request, process: process.invoke("reserve", 1))
    saga.start()
    saga.retry()
    send_here(saga, "refund", "filler", delay=DAY)
    saga.behaviour.clear()
    assert saga.hub.redrive() == 1
    saga.run()
    assert saga.reply().body == "reserved 1"


def test_a_pause_for_sending_stops_no_instance_and_one_for_receiving_does(saga):
    saga.process(napping)
    send_here(saga, "order", "A")
    saga.hub.pause("requests", "send")
    saga.run()
    saga.run(60)
    assert len(saga.calls) == 1
    saga.hub.pause("requests", "receive")
    saga.run(60)
    assert saga.live() == ["A"]
    saga.hub.resume("requests", "receive")
    saga.run()
    assert saga.reply().body == "timeout"


def test_a_requests_ttl_and_group_end_when_its_instance_starts(saga):
    outcomes = iter([0, 1])
    saga.behaviour["reserve"] = lambda body: 1 // next(outcomes)
    saga.hcsc.add_service("pay", QueueAdapter("to_billing", reply_via="to_hub", inherit_expiry=True))
    saga.process(lambda request, process: [process.invoke("reserve", 1), process.invoke("pay", 1)])
    send_here(saga, "order", "A", ttl=10, group="ann")
    send_here(saga, "refund", "B", group="ann")
    saga.run()
    assert saga.reply("B")
    saga.run(DAY)
    charge = saga.charge()
    saga.answer("paid", charge)
    assert (charge.expires_at, saga.reply().body) == (None, [1, "paid"])


def test_a_request_that_expires_first_starts_no_instance(saga):
    saga.process(napping)
    send_here(saga, "order", "A", ttl=10)
    saga.run(10)
    assert (saga.live(), [message.dead.reason for message in saga.dead()]) == ([], ["expired"])


def test_instances_says_what_each_waits_for_and_since_when(saga):
    saga.process(lambda request, process: [process.invoke("charge", 1), process.receive("approve")])
    saga.start()
    [first] = saga.hcsc.instances()
    assert first == Instance(
        "order", "A", first.waiting_for, next(saga.billing.browse("charges")).timestamp, state="waiting"
    )
    assert "charge" in first.waiting_for
    with pytest.raises(attrs.exceptions.FrozenInstanceError):
        first.process = "other"
    saga.run(30)
    saga.answer("paid")
    saga.run(30)
    saga.signal("other", 1)
    saga.restart()
    [second] = saga.hcsc.instances()
    assert "approve" in second.waiting_for
    assert second.since - first.since == timedelta(seconds=30)


@pytest.mark.slow
def test_two_hubs_on_one_manager_keep_their_instances_apart(saga):
    saga.process(lambda request, process: process.receive("go"))
    saga.hub.create_queue("others")
    other = Hcsc(saga.hub, "others")
    other.process("order", persistent=True)(lambda request, process: ["other", process.receive("go")])
    requester = Requester(saga.hub, "others", reply_via="to_shop")
    requester.send("order", 1, client_correlation_id="B")
    saga.start()
    requester.signal("B", "go", 1)
    saga.run()
    assert (saga.reply("B").body, saga.live(), other.instances()) == (["other", 1], ["A"], [])
    assert saga.dead() == []


def test_a_live_instance_keeps_its_history_and_is_at_best_waiting(saga):
    saga.process(lambda request, process: [process.invoke("charge", 1), process.receive("go")])
    saga.start()
    saga.answer("paid")
    assert diagnose("A", saga.shop, saga.hub, saga.billing).state == "waiting"
    history = saga.hub.events("A")
    for _ in range(3):
        saga.run(30 * DAY)
    assert saga.hub.events("A") == history
    saga.signal("go", 1)
    assert saga.reply().body == ["paid", 1]
    assert saga.hub.events("A")
    for _ in range(3):
        saga.run(30 * DAY)
    assert saga.hub.events("A") == []


@pytest.mark.parametrize("ending", [list, refuse])
def test_a_finished_instance_leaves_only_its_history(saga, ending):
    @saga.process
    def order(request, process):
        process.compensate("release", process.step("big", lambda: "x" * 5000))
        process.invoke("charge", 1, timeout=600)
        process.receive("go", timeout=600)
        code_of(process.sleep, 600)
        return ending()

    before = rows_besides_history(saga.store)
    saga.start(body="x" * 5000)
    assert rows_besides_history(saga.store) != before
    saga.answer("y" * 5000)
    saga.signal("go", "z" * 5000)
    saga.cancel()
    assert saga.reply()
    assert rows_besides_history(saga.store) == before
    assert saga.hub.events("A")


def test_purging_the_reception_strands_no_instance(saga):
    saga.process(napping)
    saga.start()
    saga.hub.purge("requests")
    saga.run(60)
    saga.run(60)
    assert saga.left() == {}


def test_purging_a_dead_instance_ends_it_and_frees_its_id(saga):
    before = rows_besides_history(saga.store)
    saga.process(lambda request, process: [process.invoke("reserve", 1), 1 // request.body])
    saga.start(body=0)
    saga.retry()
    assert saga.hub.purge("DMQ") == 1
    assert saga.left() == {}
    saga.start(body=1)
    assert (saga.reply().body, len(saga.calls)) == (["reserved 1", 1], 2)
    after = rows_besides_history(saga.store)
    assert {**after, "wsr_mq_keys": after["wsr_mq_keys"] - 1} == before  # the queue's last error


def test_an_instance_that_the_reception_discards_is_gone_with_its_signals(saga):
    saga.reception(dead_queue=None, dead_fallback="discard")
    saga.process(lambda request, process: [process.receive("go"), 1 // request.body])
    saga.start(body=0)
    saga.signal("other", 1)
    saga.signal("go", "old")
    saga.retry()
    saga.retry()
    assert (saga.left(), rows_besides_history(saga.store)["wsr_mq_messages"]) == ({}, 0)
    saga.start(body=1)
    saga.signal("go", "new")
    assert saga.reply().body == ["new", 1]


def test_a_reception_with_instances_is_deleted_only_by_force_and_they_go_with_it(saga):
    before = rows_besides_history(saga.store)
    saga.process(lambda request, process: process.receive("go"))
    saga.start()
    saga.signal("other", "x" * 5000)
    with pytest.raises(Exception, match="force=True"):
        saga.hub.delete_queue("requests")
    saga.hub.delete_queue("requests", force=True)
    saga.reception()
    assert (saga.left(), rows_besides_history(saga.store)) == ({}, before)
