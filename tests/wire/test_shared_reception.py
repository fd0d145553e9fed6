"""Peers that share a reception can act on each other's calls, and the call's history says who did."""

import pytest
from wire.tools import call

from wsr_mq import QueueManager, run_until_idle, trace
from wsr_mq.hcsc import Hcsc, QueueAdapter
from wsr_mq.http import serve, wsgi_app

PEERS = {"token": {"acme": "acme", "shop": "shop"}, "queues": ["requests"]}
CANCEL = {"CSCCancel": "true"}


@pytest.fixture
def hub(store, clock):
    with QueueManager("hub", store, clock=clock) as hub:
        hub.create_queue("requests", max_deliveries=1)
        hub.create_queue("component")
        hcsc = Hcsc(hub)
        hcsc.add_service("component", QueueAdapter("component", reply_via="requests"))
        hcsc.process("wait", persistent=True)(lambda request, process: process.receive("paid"))
        hcsc.process("ask", persistent=True)(lambda request, process: process.invoke("component", 1))
        hcsc.process("die", persistent=True)(lambda request, process: 1 / 0)
        yield hub


def post(hub, peer, **properties):
    options = {"properties": {"CSCCorrelationID": "o1", **properties}}
    _, answer, _ = call(wsgi_app(hub, **PEERS), options=options, token=peer)
    run_until_idle(hub)
    return answer["id"]


def named(hub, id, fact):
    peers = {event.facts[fact] for event in hub.events(id) if fact in event.facts}
    for peer in peers:
        assert f"({fact.replace('_', ' ')} {peer})" in str(trace(id, hub))
    return peers


@pytest.mark.parametrize(
    ("process", "properties", "fact"),
    [
        ("wait", {"CSCSignalName": "paid"}, "signalled_by"),
        ("wait", CANCEL, "cancelled_by"),
        ("die", CANCEL, "cancelled_by"),
    ],
)
def test_a_signal_or_cancel_names_its_peer(hub, process, properties, fact):
    id = post(hub, "acme", CSCServiceName=process)
    post(hub, "shop", **properties)
    assert named(hub, id, fact) == {"shop"}
    assert "in a post from shop" in str(trace("o1", hub))


def test_a_cancel_in_advance_names_its_peer(hub):
    post(hub, "shop", **CANCEL)
    id = post(hub, "acme", CSCServiceName="wait")
    assert named(hub, id, "cancelled_by") == {"shop"}


def test_a_steps_reply_names_its_peer(hub):
    id = post(hub, "acme", CSCServiceName="ask")
    post(hub, "shop", **hub.receive("component", timeout=0).properties)
    assert named(hub, id, "answered_by") == {"shop"}


@pytest.mark.slow
def test_a_transferred_cancel_names_its_manager(hub, shop):
    id = post(hub, "acme", CSCServiceName="wait")
    with serve(hub, port=0, **PEERS) as server:
        shop.connect("hub", server.url, token="shop")
        shop.send("to_hub", None, properties={"CSCCorrelationID": "o1", **CANCEL})
        run_until_idle(shop, hub)
    assert named(hub, id, "cancelled_by") == {"shop"}
