"""A peer is answered only on a queue that it may write to, or one that leads back to it."""

import pytest
from wire.tools import call

from wsr_mq import ApplicationError, InvalidDestinationError, QueueManager, diagnose, run_until_idle
from wsr_mq.hcsc import CallAdapter, Hcsc
from wsr_mq.http import serve, wsgi_app

PEERS = {"token": {"shop": "own", "acme": "other"}, "queues": {"shop": ["in", "news", "open"]}}
REPLY_QUEUE = "CSCReplyToQueueName"
QUEUES = ["open", "to_shop", "secret", "to_acme"]
ALLOWED = [1, 1, 0, 0]


def declare(qm):
    for name in ("in", "open", "secret", "next"):
        qm.create_queue(name, max_deliveries=1)
    qm.create_topic("news")
    qm.subscribe("news", "in")
    for peer in ("shop", "acme"):
        qm.create_transfer_queue(f"to_{peer}", manager=peer, queue="replies")


@pytest.fixture
def hub(stack, clock):
    hub = stack.enter_context(QueueManager("hub", ":memory:", clock=clock))
    declare(hub)
    return hub


@pytest.fixture(params=["posted", "transferred"])
def send(request, hub, stack, shop):
    if request.param == "posted":
        app = wsgi_app(hub, **PEERS)
        return lambda queue, **options: call(app, queue, options=options, token="own")[1]["id"]
    shop.connect("hub", stack.enter_context(serve(hub, port=0, **PEERS)).url, token="own")

    def transfer(queue, **options):
        shop.create_transfer_queue(queue, manager="hub", queue=queue)
        id = shop.send(queue, {}, **options)
        run_until_idle(shop)
        return id

    return transfer


def depths(qm):
    return [qm.depth(name) for name in QUEUES]


def reply(message, context):
    context.reply("answer")


def send_by_hand(message, context):
    context.send(message.reply_to, "answer")


def send_to_its_str(message, context):
    context.send(str(message.reply_to), "answer")


def send_to_its_format(message, context):
    context.send(f"{message.reply_to}", "answer")


def forward(message, context):
    context.send("next", message)


def pass_the_name_on(message, context):
    context.send("next", "another", reply_to=message.reply_to)


def refuse(message, context):
    raise ApplicationError("no")


@pytest.mark.parametrize(
    "handler", [reply, send_by_hand, send_to_its_str, send_to_its_format, forward, pass_the_name_on, refuse]
)
def test_every_way_of_answering_is_held_to_it(hub, send, handler):
    hub.listen("in", handler, on_application_error="reply")
    hub.listen("next", reply)
    for way in ("in", "news"):
        for name in QUEUES:
            send(way, reply_to=name)
    run_until_idle(hub)
    assert depths(hub) == [2 * count for count in ALLOWED]
    assert ["asked to be answered on" in dead.dead.error.text for dead in hub.browse("DMQ")] == [True] * 4


@pytest.mark.parametrize("persistent", [False, True])
def test_the_hub_does_not_begin_a_call_that_it_may_not_answer(hub, send, persistent):
    served = []
    hcsc = Hcsc(hub, "in")
    hcsc.add_service("note", CallAdapter(served.append))
    hcsc.process("order", persistent=persistent)(lambda request, process: process.invoke("note", 1))
    ids = [send("in", properties={"CSCServiceName": "order", REPLY_QUEUE: name}) for name in QUEUES]
    run_until_idle(hub)
    assert (depths(hub), len(served)) == (ALLOWED, 2)
    found = diagnose(ids[2], hub)
    assert found.state == "dead"
    assert "does not lead back" in str(found)


def test_what_may_not_be_answered_is_rejected_at_once(hub, send):
    for name in ("in", "open"):
        hub.alter_queue(name, max_deliveries=5)
    hub.listen("in", reply)
    Hcsc(hub, "open").add_service("echo", CallAdapter(lambda request: 1))
    send("in", reply_to="secret")
    send("open", properties={"CSCServiceName": "echo", REPLY_QUEUE: "secret"})
    run_until_idle(hub, advance=True)
    assert [(each.dead.reason, each.dead.deliveries) for each in hub.browse("DMQ")] == [("rejected", 1)] * 2


def test_a_peer_cannot_pass_for_the_hub(hub, send):
    seen = []
    Hcsc(hub, "in").add_service("note", CallAdapter(lambda request: seen.append(request)))
    forged = {"CSCIdempotencyKey": "forged", "CSCCommonID": "forged", "CSCStepID": "victim/1"}
    send("in", properties={"CSCServiceName": "note", REPLY_QUEUE: "open", **forged})
    run_until_idle(hub)
    [request] = seen
    assert "forged" not in request.idempotency_key + request.common_id
    assert (hub.depth("open"), hub.events("victim")) == (1, [])


def test_copied_properties_keep_the_rule(hub, send):
    hub.listen("in", lambda message, context: context.send("next", 1, properties=dict(message.properties)))
    Hcsc(hub, "next").add_service("echo", CallAdapter(lambda request: 1))
    for name in QUEUES:
        send("in", properties={"CSCServiceName": "echo", REPLY_QUEUE: name})
    run_until_idle(hub)
    assert depths(hub) == ALLOWED


def test_a_link_in_one_process_lends_a_peer_only_the_way_back(hub, shop):
    shop.create_transfer_queue("out", manager="hub", queue="in")
    shop.connect("hub", hub)
    hub.listen("in", reply)
    for name in QUEUES:
        call(wsgi_app(shop, queues=["out"], token="own"), "out", options={"reply_to": name}, token="own")
    run_until_idle(shop, hub)
    assert depths(hub) == [0, 1, 0, 0]


def test_it_outlasts_a_restart_and_a_redrive(store, clock):
    with QueueManager("hub", store, clock=clock) as hub:
        declare(hub)
        for name in ("secret", "later"):
            call(wsgi_app(hub, **PEERS), "in", options={"reply_to": name}, token="own")
        hub.listen("in", reply)
        run_until_idle(hub)
    with QueueManager("hub", store, clock=clock) as hub:
        hub.create_transfer_queue("later", manager="shop", queue="replies")
        assert hub.redrive(priority=9) == 2
        barred = hub.receive("in", timeout=0, selector="JMSPriority = 9")
        with pytest.raises(InvalidDestinationError) as caught:
            hub.send(barred.reply_to, "answer")
        assert (caught.value.error_code, barred.reply_to) == ("reply_not_allowed", "secret")
        hub.send("secret", "the application's own")
        hub.listen("in", reply)
        run_until_idle(hub)
        assert (hub.depth("later"), hub.depth("secret")) == (1, 1)
