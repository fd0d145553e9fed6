import itertools

import pytest

from wsr_mq import ApplicationError, diagnose, run_until_idle, trace
from wsr_mq.hcsc import Hcsc, QueueAdapter, Requester
from wsr_mq.http import Remote, serve

TOKEN = "t" * 32


def take(message, context):
    pass


def refuse(message, context):
    raise ApplicationError("no")


def fan_out(qm, **handlers):
    qm.create_topic("news")
    for queue, handler in handlers.items():
        qm.create_queue(queue)
        qm.subscribe("news", queue)
        if handler:
            qm.listen(queue, handler)


@pytest.fixture
def chain(open_manager):
    """The shop transfers to a topic on the hub, which has one subscriber of its own and one on billing."""
    shop, hub, billing = map(open_manager, ("shop", "hub", "billing"))
    fan_out(hub, audit=take)
    billing.create_queue("invoices")
    billing.listen("invoices", refuse)
    for sender, peer, queue in ((shop, hub, "news"), (hub, billing, "invoices")):
        sender.create_transfer_queue("out", manager=peer.name, queue=queue)
        sender.connect(peer.name, peer)
    hub.subscribe("news", "out")
    return shop, hub, billing


def test_a_trace_shows_the_publication_and_then_every_copy_from_any_id(qm):
    fan_out(qm, a=None, b=None)
    id = qm.send("news", 1, correlation_id="order-1")
    found = trace(id, qm)
    assert [(e.kind, e.queue) for e in found] == [
        ("message.published", "news"),
        ("message.sent", "a"),
        ("message.sent", "b"),
    ]
    assert "#1 published to news: 2 copies" in str(found)
    assert "#3 sent to b, as a copy from news" in str(found)
    assert trace("order-1", qm) == trace(next(qm.browse("b")).id, qm) == found


@pytest.mark.parametrize(
    ("handlers", "state", "queue"),
    [
        ({"a": refuse, "b": None, "c": take}, "dead", "a"),
        ({"a": take, "b": None, "c": refuse}, "dead", "c"),
        ({"a": take, "b": None, "c": take}, "waiting", "b"),
        ({"a": take}, "completed", "a"),
    ],
)
def test_a_publication_is_judged_by_its_worst_placed_copy(qm, handlers, state, queue):
    fan_out(qm, **handlers)
    id = qm.send("news", 1, correlation_id="order-1")
    run_until_idle(qm)
    found = diagnose(id, qm)
    assert (found.state, found.queue) == (state, queue)
    assert diagnose("order-1", qm) == found


def test_the_id_of_a_copy_asks_about_that_copy(qm):
    fan_out(qm, a=refuse, b=None)
    qm.send("news", 1)
    run_until_idle(qm)
    assert diagnose(next(qm.browse("b")).id, qm).state == "waiting"


def test_a_publication_that_matched_nobody_is_discarded_but_its_call_is_not(qm):
    fan_out(qm)
    qm.create_queue("orders")
    published = []
    qm.listen("orders", lambda message, context: published.append(context.send("news", 1)))
    call = qm.send("orders", 1)
    alone = qm.send("news", 2, correlation_id="order-2")
    run_until_idle(qm)
    assert diagnose(call, qm).state == "completed"
    for id in (*published, alone, "order-2"):
        found = diagnose(id, qm)
        assert (found.state, found.queue) == ("discarded", "news")
        assert "no subscription matched" in found.cause


def test_a_publication_that_came_by_transfer_stands_between_its_sender_and_its_copies(chain):
    id = chain[0].send("out", 1)
    run_until_idle(*chain)
    for managers in itertools.permutations(chain):
        found = trace(id, *managers)
        assert [name for name, _ in itertools.groupby(e.manager for e in found)] == ["shop", "hub", "billing"]
        assert "#1 published to news from shop: 2 copies" in str(found)
        verdict = diagnose(id, *managers)
        assert (verdict.state, verdict.manager) == ("dead", "billing")
    verdict = diagnose(id, *chain[:2])
    assert (verdict.state, verdict.manager) == ("unknown", "billing")


def test_a_transferred_publication_that_matched_nobody_is_discarded_where_it_arrived(chain):
    shop, hub, _ = chain
    for queue in hub.subscriptions("news"):
        hub.unsubscribe("news", queue)
    id = shop.send("out", 1)
    run_until_idle(*chain)
    found = diagnose(id, *chain)
    assert (found.state, found.manager, found.queue) == ("discarded", "hub", "news")


def test_remotes_give_the_same_answers_about_a_publication(chain):
    shop, hub, billing = chain
    id = shop.send("out", 1)
    run_until_idle(*chain)
    with serve(hub, port=0, queues=[], inspect_token=TOKEN) as server:
        remote = Remote(server.url, token=TOKEN)
        assert diagnose(id, shop, remote, billing) == diagnose(id, *chain)
        assert str(trace(id, shop, remote, billing)) == str(trace(id, *chain))


def test_a_copy_that_the_hub_published_waits_for_the_component(qm):
    fan_out(qm, a=None)
    for queue in ("requests", "replies"):
        qm.create_queue(queue)
    Hcsc(qm).add_service("tell", QueueAdapter("news"))
    requester = Requester(qm, "requests", replies="replies")
    requester.send("tell", 1, client_correlation_id="heard")
    run_until_idle(qm)
    found = diagnose("heard", qm)
    assert (found.state, found.queue, found.role) == ("waiting", "a", "component")
    qm.unsubscribe("news", "a")
    requester.send("tell", 1, client_correlation_id="unheard")
    run_until_idle(qm)
    assert diagnose("unheard", qm).state == "completed"


def test_a_dead_copy_is_found_after_its_publication_is_forgotten(qm, clock):
    fan_out(qm, a=refuse, b=take)
    id = qm.send("news", 1)
    run_until_idle(qm)
    clock.advance(90 * 86400)
    run_until_idle(qm)
    assert {event.queue for event in trace(id, qm)} == {"a"}
    assert diagnose(id, qm).state == "dead"
