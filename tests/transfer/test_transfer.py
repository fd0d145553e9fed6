"""A message reaches the remote queue exactly once, whatever the link and the two managers do."""

import random
import threading

import attrs
import pytest
from support import bodies, drain, eventually, logged

from wsr_mq import run_until_idle


class Link:
    """A peer that suffers the given faults, one for each request, and then works."""

    def __init__(self, peer, *faults):
        self.peer, self.faults, self.batches = peer, list(faults), []

    def accept(self, batch):
        self.batches.append(batch)
        fault = self.faults.pop(0) if self.faults else None
        if fault == "lose request":
            raise ConnectionError("the request was lost")
        if fault == "duplicate":
            self.peer.accept(batch)
        receipts = self.peer.accept(batch)
        if fault == "lose answer":
            raise TimeoutError("the answer was lost")
        return receipts


def declare(shop, **options):
    shop.create_transfer_queue("to_hub", manager="hub", queue="requests", **{"backoff": 10, **options})
    return shop


def send_all(shop, numbers):
    return [shop.send("to_hub", n) for n in numbers]


@pytest.fixture
def shop(open_manager, store, clock):
    return declare(open_manager("shop", store, clock=clock))


@pytest.fixture
def hub(open_manager, clock):
    hub = open_manager("hub", clock=clock)
    hub.create_queue("requests")
    return hub


@pytest.mark.parametrize("body", ["注文", b"\x00\xff", {"lines": [1, 2.5, None]}])
def test_a_message_arrives_unchanged_and_both_sides_record_it(shop, hub, connect, logs, body):
    connect(shop, hub)
    headers = {"priority": 7, "correlation_id": "c1", "reply_to": "replies", "type": "order", "group": "g"}
    shop.send("to_hub", body, properties={"n": 1, "x": 1.5, "ok": True, "s": "é"}, ttl=60, **headers)
    [sent] = shop.browse("to_hub")
    run_until_idle(shop, hub)
    assert list(hub.browse("requests")) == [attrs.evolve(sent, queue="requests")]
    assert [event.kind for event in shop.events(sent.id)] == ["message.sent", "message.transferred"]
    assert [event.kind for event in hub.events(sent.id)] == ["message.accepted"]
    assert (shop.depth("to_hub"), logs) == (0, [])


def test_nothing_is_tried_until_the_peer_is_connected(shop, hub, connect, logs):
    shop.send("to_hub", "order")
    run_until_idle(shop, hub, advance=True)
    assert (shop.stats("to_hub").ready, logs) == (1, [])
    connect(shop, hub)
    run_until_idle(shop)
    assert bodies(hub, "requests") == ["order"]


@pytest.mark.parametrize("fault", ["lose request", "lose answer", "duplicate"])
def test_a_message_arrives_once_and_its_count_starts_again(shop, hub, fault):
    arrived = []
    hub.listen("requests", lambda message, context: arrived.append((message.id, message.delivery_count)))
    shop.connect("hub", Link(hub, fault, fault))
    sent = shop.send("to_hub", "order")
    run_until_idle(shop, hub, advance=True)
    assert (arrived, shop.depth("to_hub")) == ([(sent, 1)], 0)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("ordered", [True, False])
@pytest.mark.slow
def test_order_survives_a_faulty_link_and_a_small_remote_queue(shop, hub, ordered, seed):
    chance, arrived = random.Random(seed), []
    declare(shop, ordered=ordered)
    hub.create_queue("requests", capacity=4, ordered=True)  # so that it hands out in the order of arrival
    shop.connect("hub", Link(hub, *chance.choices(["lose request", "lose answer", "duplicate", None], k=20)))
    for n in range(24):
        shop.send("to_hub", n, group=None if ordered else f"g{n % 3}", priority=chance.randrange(10))
    hub.listen("requests", lambda message, context: arrived.append(message.body))
    run_until_idle(shop, hub, advance=True)
    lanes = 1 if ordered else 3
    for lane in range(lanes):
        assert [n for n in arrived if n % lanes == lane] == list(range(lane, 24, lanes))


@pytest.mark.parametrize(
    "spoil",
    [
        pytest.param(lambda hub: hub.delete_queue("requests"), id="missing"),
        pytest.param(lambda hub: hub.pause("requests", "send"), id="paused"),
        pytest.param(
            lambda hub: (hub.create_queue("requests", capacity=1), hub.send("requests", 0)), id="full"
        ),
        pytest.param(lambda hub: hub.close(), id="closed"),
    ],
)
def test_a_refusal_counts_as_a_delivery_and_is_logged_on_the_sender(shop, hub, connect, logs, spoil):
    connect(declare(shop, max_deliveries=3), hub)
    spoil(hub)
    sent = shop.send("to_hub", "order")
    logs.clear()
    run_until_idle(shop, advance=True)
    [message] = shop.browse("DMQ")
    assert (message.id, message.dead.reason, message.dead.deliveries) == (sent, "max_deliveries", 3)
    assert [line["event"] for line in logs] == ["transfer.failed"] * 3 + ["message.dead"]
    assert {line["manager"] for line in logs} == {"shop"}


def test_a_long_outage_loses_nothing_and_is_probed_with_one_message(shop, hub, clock):
    shop.connect("hub", link := Link(hub, *["lose request"] * 15))
    send_all(shop, range(5))
    run_until_idle(shop)
    shop.send("to_hub", 5)
    clock.advance(9)
    run_until_idle(shop)
    assert [len(batch) for batch in link.batches] == [5]
    assert shop.stats("to_hub").last_error.text.endswith("the request was lost")
    run_until_idle(shop, advance=True)
    assert [len(batch) for batch in link.batches[1:16]] == [1] * 15
    assert (sorted(bodies(hub, "requests")), shop.depth("DMQ")) == (list(range(6)), 0)


def test_a_duplicate_is_acknowledged_even_by_a_queue_that_now_refuses(shop, hub, clock):
    shop.connect("hub", Link(hub, "lose answer"))
    shop.send("to_hub", "order")
    run_until_idle(shop)
    hub.pause("requests")
    clock.advance(10)
    run_until_idle(shop)
    assert (shop.depth("to_hub"), shop.depth("DMQ"), hub.depth("requests")) == (0, 0, 1)


def test_a_request_replayed_a_year_later_is_still_a_duplicate(shop, hub, clock):
    shop.connect("hub", link := Link(hub))
    shop.send("to_hub", "order")
    run_until_idle(shop)
    assert drain(hub, "requests") == ["order"]
    clock.advance(365 * 86400)
    run_until_idle(hub)
    hub.accept(link.batches[0])
    assert hub.depth("requests") == 0


@pytest.mark.parametrize("fault", ["lose request", "lose answer"])
def test_redriving_a_message_in_doubt_delivers_it_once(shop, hub, fault):
    declare(shop, max_deliveries=1).connect("hub", Link(hub, fault))
    shop.send("to_hub", 1)
    run_until_idle(shop)
    assert [message.dead.in_doubt for message in shop.browse("DMQ")] == [True]
    shop.send("to_hub", 2)
    run_until_idle(shop, advance=True)
    assert shop.redrive() == 1
    run_until_idle(shop, advance=True)
    assert (sorted(bodies(hub, "requests")), shop.depth("to_hub"), shop.depth("DMQ")) == ([1, 2], 0, 0)


@pytest.mark.parametrize("tried", [False, True])
def test_an_expired_message_is_in_doubt_only_if_a_request_left(shop, hub, tried):
    if tried:
        shop.connect("hub", Link(hub, "lose request"))
    shop.send("to_hub", "order", ttl=5)
    run_until_idle(shop, advance=True)
    [message] = shop.browse("DMQ")
    assert (message.dead.reason, message.dead.in_doubt, hub.depth("requests")) == ("expired", tried, 0)


def test_a_restart_of_both_sides_after_a_lost_answer_repeats_nothing(
    open_manager, new_store, store, clock, shop, connect
):
    hub_store = new_store()
    hub = open_manager("hub", hub_store, clock=clock)
    hub.create_queue("requests")
    shop.connect("hub", Link(hub, "lose answer"))
    send_all(shop, [1, 2])
    run_until_idle(shop)
    shop.close()
    hub.close()
    shop, hub = open_manager("shop", store, clock=clock), open_manager("hub", hub_store, clock=clock)
    connect(shop, hub)
    shop.send("to_hub", 3)
    run_until_idle(shop, advance=True)
    assert (bodies(hub, "requests"), shop.depth("to_hub")) == ([1, 2, 3], 0)


def test_a_recreated_senders_messages_are_not_taken_for_duplicates(open_manager, clock, hub, connect):
    for n in range(2):
        shop = declare(open_manager("shop", clock=clock))
        connect(shop, hub)
        shop.send("to_hub", n)
        run_until_idle(shop)
    assert bodies(hub, "requests") == [0, 1]


def test_a_message_is_relayed_through_a_remote_transfer_queue(shop, hub, open_manager, clock, connect):
    depot = open_manager("depot", clock=clock)
    depot.create_queue("in")
    hub.create_transfer_queue("onward", manager="depot", queue="in")
    shop.create_transfer_queue("to_depot", manager="hub", queue="onward")
    connect(shop, hub)
    connect(hub, depot)
    sent = shop.send("to_depot", "order")
    run_until_idle(depot, hub, shop)
    assert [message.id for message in depot.browse("in")] == [sent]


def test_a_missing_remote_queue_delays_no_other_on_that_manager(shop, hub, connect, logs):
    shop.create_transfer_queue("astray", manager="hub", queue="missing")
    connect(shop, hub)
    shop.send("astray", "lost")
    run_until_idle(shop)
    shop.send("to_hub", "order")
    run_until_idle(shop)
    assert bodies(hub, "requests") == ["order"]
    assert [line["queue"] for line in logged(logs, "transfer.failed")] == ["astray"]


def test_a_peer_that_hangs_delays_no_other(shop, hub, connect):
    entered, release = threading.Event(), threading.Event()

    class Hanging:
        def accept(self, batch):
            entered.set()
            release.wait(60)
            raise TimeoutError

    shop.create_transfer_queue("to_depot", manager="depot", queue="in")
    shop.connect("depot", Hanging())
    shop.send("to_depot", "stuck")
    shop.start()
    try:
        assert entered.wait(20)
        connect(shop, hub)
        shop.send("to_hub", "order")
        assert eventually(lambda: bodies(hub, "requests")) == ["order"]
    finally:
        release.set()


def test_two_agents_on_one_store_keep_the_order_and_repeat_nothing(open_manager, store, connect):
    hub, shops = open_manager("hub"), [declare(open_manager("shop", store), ordered=True) for _ in range(2)]
    hub.create_queue("requests")
    for shop in shops:
        connect(shop, hub)
        shop.start()
    for n in range(60):
        shops[n % 2].send("to_hub", n)
    eventually(lambda: shops[0].depth("to_hub") == 0)
    assert bodies(hub, "requests") == list(range(60))
