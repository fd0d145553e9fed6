"""Service calls that work: adapters, transforms, business processes and the requester."""

import pytest
from support import bodies

from wsr_mq import ApplicationError, ConfigurationError, JMSException
from wsr_mq.hcsc import CallAdapter, Hcsc, QueueAdapter, Requester, ServiceFault

ECHO = CallAdapter(lambda request: request.body)


def refuse(request):
    raise ApplicationError("none left", code="stock")


def test_an_asynchronous_call_reaches_the_component_with_its_ids_and_gives_no_reply(system, logs):
    system.hcsc.add_service("loud", QueueAdapter("to_billing"), transform=str.upper)
    assert system.call("loud", correlation_id="c1", properties={"region": "east"}) is None
    [message] = system.billing.browse("invoices")
    assert (message.body, message.correlation_id, message.properties["region"]) == ("ORDER", "c1", "east")
    assert (system.whereabouts(), logs) == ({"billing/invoices": 1}, [])


def test_a_synchronous_call_is_transformed_both_ways_and_answered_with_its_ids(system, logs):
    system.hcsc.add_service("echo", ECHO, transform=str.upper, transform_reply=lambda body: [body])
    reply = system.call(
        "echo", client_correlation_id="k1", correlation_id="c1", properties={"region": "east"}
    )
    assert (reply.body, reply.fault, reply.message.correlation_id) == (["ORDER"], None, "c1")
    assert reply.message.properties.items() >= {"region": "east", "CSCCorrelationID": "k1"}.items()
    assert (system.whereabouts(), logs) == ({}, [])


def test_a_service_sees_the_request_with_one_common_id_for_each_call(system):
    seen = []

    def stumble(request):
        seen.append(request)
        return 1 / (request.message.delivery_count - 1)

    system.hcsc.add_service("quote", CallAdapter(stumble))
    for _ in range(2):
        system.call("quote", operation="price", client_correlation_id="k1")
    assert {(r.body, r.service, r.operation, r.client_correlation_id) for r in seen} == {
        ("order", "quote", "price", "k1")
    }
    first, retry, second, _ = [request.common_id for request in seen]
    assert first == retry != second


def test_a_request_is_an_ordinary_message(system):
    system.hcsc.add_service("echo", ECHO)
    system.hub.create_queue("answers")
    system.hub.send(
        "requests", b"ping", properties={"CSCServiceName": "echo", "CSCReplyToQueueName": "answers"}
    )
    system.run()
    assert bodies(system.hub, "answers") == [b"ping"]


def test_with_no_reply_queue_the_call_is_one_way(system):
    seen = []
    system.hcsc.add_service("note", CallAdapter(lambda request: seen.append(request.body)))
    Requester(system.shop, "to_hub").send("note", "order")
    system.run()
    assert (seen, system.whereabouts()) == (["order"], {})


def test_reply_finds_its_own_call_and_the_latest_for_a_reused_id(system):
    system.hcsc.add_service("echo", ECHO)
    reused = [system.requester.send("echo", n, client_correlation_id="a_b.c-1") for n in [1, 2]]
    generated = [system.requester.send("echo", n) for n in [3, 4]]
    system.run()
    assert reused == ["a_b.c-1"] * 2
    assert [system.requester.reply(id, timeout=0).body for id in generated[::-1] + reused[:1]] == [4, 3, 2]
    assert system.requester.reply(reused[0], timeout=0) is None


@pytest.mark.parametrize("bad", ["", "x" * 256, "two words", "it's", "line\n"])
def test_a_malformed_client_correlation_id_is_refused_at_the_send(system, bad):
    with pytest.raises(JMSException, match="255"):
        system.requester.send("billing", "order", client_correlation_id=bad)
    assert system.whereabouts() == {}


def test_a_process_sends_and_replies_once_however_often_it_runs(system):
    system.hcsc.add_service("quote", CallAdapter(lambda request: len(request.body)))

    @system.hcsc.process("order")
    def order(request, process):
        price = process.invoke("quote", request.body)
        process.invoke("billing", price)
        if not request.message.redelivered:
            raise KeyError("sku")
        return {"price": price}

    assert system.call("order", correlation_id="c1").body == {"price": 5}
    assert [(m.body, m.correlation_id) for m in system.billing.browse("invoices")] == [(5, "c1")]
    assert system.whereabouts() == {"billing/invoices": 1}


def test_a_process_may_catch_a_fault(system):
    system.hcsc.add_service("stock", CallAdapter(refuse))

    @system.hcsc.process("order")
    def order(request, process):
        process.invoke("billing", request.body)
        try:
            return process.invoke("stock", request.body)
        except ServiceFault as fault:
            return f"back order: {fault.code}"

    reply = system.call("order")
    assert (reply.body, reply.fault) == ("back order: stock", None)
    assert system.whereabouts() == {"billing/invoices": 1}


@pytest.mark.parametrize("own", [False, True], ids=["ServiceFault", "ApplicationError"])
def test_a_process_that_lets_a_fault_out_answers_with_it_and_drops_its_sends(system, own):
    system.hcsc.add_service("stock", CallAdapter(refuse))

    @system.hcsc.process("order")
    def order(request, process):
        process.invoke("billing", request.body)
        return refuse(request) if own else process.invoke("stock", request.body)

    fault = system.call("order").fault
    assert (fault.code, fault.message, system.whereabouts()) == ("stock", "none left", {})


def test_a_stopped_service_serves_again_once_started(system):
    system.hcsc.stop_service("billing")
    system.call("billing")
    assert system.whereabouts() == {"hub/DMQ": 1}
    system.hcsc.start_service("billing")
    system.hub.redrive()
    system.run()
    assert system.whereabouts() == {"billing/invoices": 1}


@pytest.mark.parametrize(("name", "options"), [("billing", {}), ("echo", {"on_send_error": "ignore"})])
def test_a_name_in_use_or_an_unknown_policy_is_refused(system, name, options):
    with pytest.raises(ConfigurationError):
        system.hcsc.add_service(name, ECHO, **options)


def test_calls_are_answered_on_threads_within_one_manager(open_manager):
    hub = open_manager("hub")
    hub.create_queue("requests")
    hub.create_queue("replies")
    Hcsc(hub, reception="requests", concurrency=3).add_service("echo", ECHO)
    hub.start()
    requester = Requester(hub, "requests", reply_via="replies", replies="replies")
    calls = [requester.send("echo", n) for n in range(12)]
    assert [requester.reply(call_id, timeout=20).body for call_id in calls] == list(range(12))
