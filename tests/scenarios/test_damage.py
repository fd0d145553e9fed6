"""A damaged row goes to the dead queue and stops nothing else. Nothing wrong is delivered."""

import pytest
from scenarios.tools import sql
from support import bodies, drain, logged

from wsr_mq import StoreError, diagnose, run_until_idle, trace
from wsr_mq.hcsc import Hcsc, Requester

GARBAGE = ["{", "[]", "7", "null", '"text"', '{"x":1}', "[[],[],[]]", '{"error":7}', '{"error":{"x":1}}']
LARGE = b"abcdefg" * 400_000  # three parts


@pytest.fixture
def path(store):
    return store


@pytest.fixture
def put(path):
    """Overwrites a column. On SQLite, bytes go into a text column as they are, valid UTF-8 or not."""

    def put(id, column, value, table="messages", key="id"):
        mark = "?"
        if isinstance(value, bytes) and column != "body":
            value, mark = (value.decode("latin-1"), "?") if "://" in path else (value, "CAST(? AS TEXT)")
        sql(path, f"UPDATE wsr_mq_{table} SET {column} = {mark} WHERE {key} = ?", (value, id))

    return put


def by_receive(main, open_manager):
    return drain(main, "in")


def by_selector(main, open_manager):
    return drain(main, "in", selector="n = 1") + drain(main, "in")


def by_session(main, open_manager):
    got = []
    with main.session() as session:
        while messages := session.receive_many("in", 1000, timeout=0):
            got += [message.body for message in messages]
            session.commit()
    return got


def by_listener(main, open_manager):
    got = []
    main.listen("in", lambda message, context: got.append(message.body))
    run_until_idle(main)
    return got


def by_transfer(main, open_manager):
    hub = open_manager("hub")
    hub.create_queue("in")
    main.connect("hub", hub)
    run_until_idle(main)
    return drain(hub, "in")


@pytest.fixture(params=[by_receive, by_selector, by_session, by_listener, by_transfer])
def consume(request, main, open_manager):
    """Takes all that "in" will deliver, in each way there is."""
    if request.param is by_transfer:
        main.delete_queue("in")
        main.create_transfer_queue("in", manager="hub", queue="in")
    return lambda: request.param(main, open_manager)


def send(main, body="sound", **options):
    return main.send("in", body, type="t", group="g", properties={"n": 1}, **options)


def look_at_everything(main, *ids):
    for queue in main.queues():
        assert len(list(main.browse(queue))) == main.stats(queue).depth
        list(main.browse(queue, selector="n = 1"))
    for id in ids:
        assert main.events(id)
        assert str(trace(id, main))
        assert diagnose(id, main).message_id == id


def assert_dead_of_damage(main, ids):
    dead = list(main.browse("DMQ"))
    assert sorted(message.id for message in dead) == sorted(ids)
    assert {(m.dead.reason, m.dead.error.type) for m in dead} == {("rejected", "MessageFormatError")}


@pytest.mark.parametrize("bit", [0x01, pytest.param(0x80, marks=pytest.mark.slow)])
@pytest.mark.parametrize("column", ["header", "body"])
@pytest.mark.slow
def test_a_flipped_bit_in_any_byte_kills_that_message_alone(main, path, put, consume, column, bit):
    send(main, {"k": "first"})
    [(stored,)] = sql(path, f"SELECT {column} FROM wsr_mq_messages")
    stored = stored.encode() if isinstance(stored, str) else bytes(stored)
    ids = [send(main, {"k": "first"}) for _ in stored]
    for at, id in enumerate(ids):
        put(id, column, stored[:at] + bytes([stored[at] ^ bit]) + stored[at + 1 :])
    send(main, "last")
    look_at_everything(main, *ids)
    assert consume() == [{"k": "first"}, "last"]
    assert_dead_of_damage(main, ids)
    assert len(drain(main, "DMQ")) == len(ids)


@pytest.mark.slow
@pytest.mark.parametrize("number", range(3))
@pytest.mark.parametrize(
    "damage",
    [
        "DELETE FROM wsr_mq_parts",
        "UPDATE wsr_mq_parts SET data = substr(data, 2)",
        "UPDATE wsr_mq_parts SET number = CASE number WHEN 2 THEN -1 ELSE 9 END",
    ],
    ids=["missing", "short", "misplaced"],
)
def test_a_large_body_with_a_bad_part_is_never_delivered(main, path, consume, damage, number):
    id = send(main, LARGE)
    sql(path, f"{damage} WHERE number = ?", (number,))
    send(main)
    look_at_everything(main, id)
    assert consume() == ["sound"]
    assert_dead_of_damage(main, [id])


def test_a_large_body_with_no_part_left_is_never_delivered(main, path, consume):
    id = send(main, LARGE)
    sql(path, "DELETE FROM wsr_mq_parts")
    send(main)
    assert consume() == ["sound"]
    assert_dead_of_damage(main, [id])


def test_the_log_says_that_the_message_is_damaged(main, put, logs):
    put(send(main), "body", b"other")
    assert drain(main, "in") == []
    assert "is damaged" in logged(logs, "message.dead")[0]["error"]


@pytest.mark.parametrize("value", [-(2**63), -1, 2**63 - 1])
def test_a_time_of_sending_out_of_range_kills_that_message_alone(main, put, consume, value):
    put(id := send(main), "sent_at", value)
    send(main)
    look_at_everything(main, id)
    assert consume() == ["sound"]
    assert_dead_of_damage(main, [id])


@pytest.mark.parametrize("value", [-(2**63), 2**63 - 1])
@pytest.mark.parametrize("column", ["due", "expires", "wake", "ready_at", "ttl"])
def test_another_time_out_of_range_loses_nothing_and_stops_nothing(main, put, consume, column, value):
    put(id := main.send("in", "odd"), column, value)
    send(main)
    look_at_everything(main, id)
    assert sorted(consume() + bodies(main, "DMQ")) == ["odd", "sound"]


@pytest.mark.parametrize("value", [-(2**63), 2**63 - 1])
def test_a_lifetime_out_of_range_stops_no_redrive(main, put, value):
    ids = [main.send("in", n) for n in range(2)]
    reject_all(main)
    put(ids[0], "ttl", value)
    assert main.redrive() == 2
    assert sorted(drain(main, "in") + bodies(main, "DMQ")) == [0, 1]


def reject_all(main):
    with main.session() as session:
        for message in session.receive_many("in", 100, timeout=0):
            session.reject(message, "no")


def test_garbage_in_the_record_of_failures_costs_no_message(main, put, consume):
    wrong_types = ['{"deferrals":"x","died_at":"x","in_doubt":[],"crashed":0}', b"\xff"]
    ids = [main.send("in", n) for n in range(len(GARBAGE + wrong_types))]
    for id, garbage in zip(ids, GARBAGE + wrong_types, strict=True):
        put(id, "trouble", garbage)
    look_at_everything(main, *ids)
    assert consume() == list(range(len(ids)))


@pytest.mark.parametrize("column", ["trouble", "cause"])
@pytest.mark.parametrize("garbage", [*GARBAGE, '{"died_at":"x"}', '["in",[],null]', b"\xff"])
def test_garbage_about_a_death_stops_no_work_on_the_dead_queue(main, put, column, garbage):
    ids = [main.send("in", n) for n in range(2)]
    reject_all(main)
    put(ids[0], column, garbage)
    look_at_everything(main, *ids)
    assert main.redrive(error_type="Rejected") >= 1
    assert sorted(drain(main, "in") + drain(main, "DMQ")) == [0, 1]


@pytest.mark.parametrize("garbage", [*GARBAGE, '{"facts":7}', '{"facts":{}}', b"\xff"])
def test_garbage_in_events_stops_no_report(main, put, open_manager, garbage):
    main.create_transfer_queue("away", manager="hub", queue="in")
    main.connect("hub", hub := open_manager("hub"))
    hub.create_queue("in")
    ids = [main.send("in", "dies"), main.send("out", "fails"), main.send("away", "leaves")]
    reject_all(main)
    with main.session() as session:
        session.receive("out")
        session.rollback()
    run_until_idle(main)
    for id in ids:
        put(id, "detail", garbage, "events", "message_id")
    look_at_everything(main, *ids)


def test_an_event_time_out_of_range_stops_no_report(main, put):
    put(id := send(main), "at", 2**63 - 1, "events", "message_id")
    look_at_everything(main, id)


@pytest.mark.parametrize("header", [*GARBAGE, '{"group":7}', '{"properties":{"n":[]}}', b'{"type":"\xee"}'])
@pytest.mark.parametrize("way", ["expiry", "purge", "delete_queue", "redrive", "reorder"])
def test_a_damaged_message_can_be_cleared_away(main, put, clock, header, way):
    put(id := send(main, ttl=5), "header", header)
    main.send("out", "sound")
    look_at_everything(main, id)
    if way == "purge":
        assert main.purge("in", ids=[id]) == 1
    elif way == "delete_queue":
        main.delete_queue("in", force=True)
    elif way == "expiry":
        clock.advance(6)
    elif way == "reorder":
        main.create_queue("in", ordered=True)
        assert drain(main, "in") == []
    else:
        assert (drain(main, "in"), main.redrive(), drain(main, "in")) == ([], 1, [])
    assert drain(main, "out") == ["sound"]
    assert [m.id for m in main.browse("DMQ")] == ([] if way in ("purge", "delete_queue") else [id])


@pytest.mark.parametrize("garbage", [*GARBAGE, b"\xff"])
def test_a_damaged_definition_stops_no_other_queue_and_declaring_mends_it(main, put, clock, garbage):
    send(main)
    send(main, ttl=1)
    main.send("out", "other")
    put("in", "definition", garbage, "destinations", "name")
    clock.advance(2)
    run_until_idle(main)
    assert drain(main, "out") == ["other"]
    for use in (lambda: send(main), lambda: drain(main, "in"), lambda: main.stats("in")):
        with pytest.raises(StoreError) as caught:
            use()
        assert caught.value.error_code == "store_damaged"
    main.create_queue("in")
    assert drain(main, "in") == ["sound"]


@pytest.mark.slow
def test_a_flipped_bit_in_any_byte_of_a_definition_stops_no_other_queue(main, path, put, clock):
    [(stored,)] = sql(path, "SELECT definition FROM wsr_mq_destinations WHERE name = 'in'")
    for at, character in enumerate(stored):
        send(main, ttl=1)
        flipped = stored[:at] + chr(ord(character) ^ 1) + stored[at + 1 :]
        put("in", "definition", flipped, "destinations", "name")
        clock.advance(2)
        main.send("out", at)
        assert drain(main, "out") == [at]
        main.create_queue("in")


@pytest.fixture
def requester(main):
    def pay(request, process):
        amount = process.step("amount", lambda: 1000)
        process.receive("approve")
        return amount

    main.create_queue("requests")
    main.create_queue("replies")
    Hcsc(main, reception="requests").process("pay", persistent=True)(pay)
    return Requester(main, "requests", reply_via="replies", replies="replies")


@pytest.mark.parametrize(("column", "value"), [("body", b"9000"), ("record", "["), ("format", 9)])
def test_a_damaged_step_kills_that_request_alone(main, put, requester, column, value):
    damaged, sound = requester.send("pay", 1), requester.send("pay", 2)
    run_until_idle(main)
    put(damaged, column, value, "steps", "call_id")
    for call in (damaged, sound):
        requester.signal(call, "approve")
    run_until_idle(main)
    assert requester.reply(sound, timeout=0).body == 1000
    assert requester.reply(damaged, timeout=0) is None
    [dead] = main.browse("DMQ")
    assert (dead.dead.reason, dead.dead.error.type) == ("rejected", "MessageFormatError")


@pytest.mark.parametrize("garbage", [*GARBAGE, '"n = 3"', '""', b"\xff"])
def test_a_damaged_subscription_refuses_publications_until_it_is_made_again(main, put, garbage):
    main.create_topic("news")
    main.subscribe("news", "in", selector="n = 1")
    put("in", "selector", garbage, "subscriptions", "queue")
    for use in (lambda: main.send("news", "lost"), lambda: main.subscriptions("news")):
        with pytest.raises(StoreError) as caught:
            use()
        assert caught.value.error_code == "store_damaged"
    main.subscribe("news", "in", selector="n = 1")
    main.send("news", "sound", properties={"n": 1})
    assert drain(main, "in") == ["sound"]


def test_a_subscription_that_damage_has_hidden_is_missed(main, put):
    main.create_topic("news")
    for queue in ("in", "out"):
        main.subscribe("news", queue)
    put("in", "topic", "mews", "subscriptions", "queue")
    with pytest.raises(StoreError) as caught:
        main.send("news", "lost")
    assert caught.value.error_code == "store_damaged"
    main.subscribe("news", "in")
    main.send("news", "sound")
    assert drain(main, "in") + drain(main, "out") == ["sound", "sound"]
