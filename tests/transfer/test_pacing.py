"""A full remote queue paces the sender quietly. One that stays full is a failure."""

import pytest
from support import bodies, eventually, logged

from wsr_mq import diagnose, run_until_idle


class Counting:
    def __init__(self, peer):
        self.peer, self.sizes = peer, []

    def accept(self, batch):
        self.sizes.append(len(batch))
        return self.peer.accept(batch)


def declare(shop, **options):
    shop.create_transfer_queue("to_hub", manager="hub", queue="requests", **options)
    return shop


def fill(shop, count, groups=0):
    with shop.session() as session:
        return [session.send("to_hub", n, group=f"g{n % groups}" if groups else None) for n in range(count)]


@pytest.fixture
def shop(open_manager, store, clock):
    return declare(open_manager("shop", store, clock=clock, durability="process"), max_deliveries=1)


@pytest.fixture
def hub(open_manager, clock):
    hub = open_manager("hub", clock=clock, durability="process")
    hub.create_queue("requests", capacity=4, ordered=True)
    return hub


@pytest.mark.parametrize("groups", [0, 1, 3])
def test_a_consumer_that_keeps_up_gets_all_in_order_with_no_wait_or_failure(shop, hub, connect, logs, groups):
    arrived = []
    hub.listen("requests", lambda message, context: arrived.append(message.body))
    connect(shop, hub)
    ids = fill(shop, 30, groups)
    run_until_idle(shop, hub)
    assert (sorted(arrived), logs) == (list(range(30)), [])
    for group in range(groups):
        assert [n for n in arrived if n % groups == group] == list(range(group, 30, groups))
    assert {event.kind for id in ids for event in shop.events(id)} == {"message.sent", "message.transferred"}
    assert shop.stats("to_hub").last_error is None


def test_a_slow_consumer_never_finds_the_queue_empty(shop, hub, clock, logs):
    shop.connect("hub", hub)
    fill(shop, 30)
    for n in range(30):
        run_until_idle(shop)
        assert hub.receive("requests", timeout=0).body == n
        clock.advance(0.5)
    assert logs == []


@pytest.mark.parametrize("count", [60, pytest.param(600, marks=pytest.mark.slow)])
def test_a_message_is_offered_a_few_times_however_many_wait(shop, hub, count):
    hub.listen("requests", lambda message, context: None)
    shop.connect("hub", link := Counting(hub))
    fill(shop, count)
    run_until_idle(shop, hub)
    assert shop.depth("to_hub") == 0
    assert sum(link.sizes[1:]) <= 2 * count


def test_requests_grow_again_when_there_is_room(shop, hub, clock):
    shop.connect("hub", link := Counting(hub))
    fill(shop, 131)
    run_until_idle(shop)
    hub.create_queue("requests", ordered=True)
    clock.advance(1)
    run_until_idle(shop)
    assert link.sizes[-7:] == [1, 2, 4, 8, 16, 32, 64]


def test_a_queue_that_stays_full_fails_one_message_for_each_back_off(shop, hub, clock, connect, logs):
    connect(declare(shop, backoff=10, max_deliveries=3), hub)
    ids = fill(shop, 20)
    counts = []
    for _ in range(7):
        run_until_idle(shop)
        counts.append(len(logged(logs, "transfer.failed")))
        clock.advance(5)
    assert counts == [0, 0, 1, 1, 2, 2, 3]
    assert [(m.id, m.dead.deliveries, m.dead.error.type) for m in shop.browse("DMQ")] == [
        (ids[4], 3, "QueueFullError")
    ]
    assert [message.delivery_count for message in shop.browse("to_hub")] == [0] * 15
    for id in (ids[4], ids[-1]):
        assert "is full" in str(diagnose(id, shop, hub))


def test_a_queue_that_stays_full_ends_every_message_by_max_deliveries(shop, hub):
    declare(shop, max_deliveries=2).connect("hub", hub)
    fill(shop, 7)
    run_until_idle(shop, advance=True)
    assert [(m.body, m.dead.deliveries) for m in shop.browse("DMQ")] == [(4, 2), (5, 2), (6, 2)]


def test_room_is_found_before_the_back_off_ends(shop, hub, clock, logs):
    declare(shop, backoff=60).connect("hub", hub)
    for _ in range(4):
        hub.send("requests", "in the way")
    fill(shop, 3)
    run_until_idle(shop)
    hub.purge("requests")
    clock.advance(0.1)
    run_until_idle(shop)
    assert (bodies(hub, "requests"), len(logged(logs, "transfer.failed"))) == ([0, 1, 2], 1)


def test_a_message_that_only_waited_for_room_is_not_in_doubt(shop, hub):
    shop.connect("hub", hub)
    fill(shop, 4)
    shop.send("to_hub", "late", ttl=1)
    run_until_idle(shop, advance=True)
    assert [(m.dead.reason, m.dead.in_doubt) for m in shop.browse("DMQ")] == [("expired", False)]


def test_pacing_on_threads_keeps_the_order(open_manager, connect):
    shop, hub, arrived = declare(open_manager("shop"), ordered=True), open_manager("hub"), []
    hub.create_queue("requests", capacity=3, ordered=True)
    hub.listen("requests", lambda message, context: arrived.append(message.body))
    connect(shop, hub)
    fill(shop, 40)
    hub.start()
    shop.start()
    eventually(lambda: len(arrived) == 40)
    assert arrived == list(range(40))


def test_a_message_sent_during_a_request_leaves_with_no_further_send(open_manager):
    shop, hub = declare(open_manager("shop")), open_manager("hub")
    hub.create_queue("requests")

    class Busy(Counting):
        def accept(self, batch):
            if len(self.sizes) < 3:
                shop.send("to_hub", len(self.sizes) + 1)
            return super().accept(batch)

    shop.connect("hub", Busy(hub))
    shop.start()
    shop.send("to_hub", 0)
    eventually(lambda: bodies(hub, "requests") == [0, 1, 2, 3] and not shop.depth("to_hub"))
