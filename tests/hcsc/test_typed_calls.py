from dataclasses import dataclass
from decimal import Decimal

import pytest
from hcsc.saga import refuse

from wsr_mq import Message, run_until_idle
from wsr_mq.hcsc import CallAdapter, Hcsc, Requester


@dataclass
class Charge:
    amount: Decimal


CHARGE, STORED = Charge(Decimal("4.50")), {"amount": "4.50"}


def test_steps_give_the_same_on_the_first_run_and_on_a_replay(saga):
    runs = []

    @saga.process
    def order(request, process):
        charge = request.body_as(Charge)
        runs.append([process.step("price", lambda: charge), process.invoke("reserve", charge)])
        return Message(process.receive("paid")).body_as(Charge)

    saga.behaviour["reserve"] = lambda body: body
    call = saga.requester.send("order", CHARGE)
    saga.run()
    saga.requester.signal(call, "paid", CHARGE)
    saga.run()
    assert runs == [[STORED, STORED]] * 2
    assert saga.requests[0].body_as(Charge) == CHARGE
    assert saga.requester.reply(call, timeout=0).body_as(Charge) == CHARGE


def test_a_compensation_has_a_typed_body(saga):
    @saga.process
    def order(request, process):
        process.compensate("refund", CHARGE)
        refuse()

    saga.requester.send("order", None)
    saga.run()
    assert saga.calls == [("refund", STORED)]


@pytest.mark.parametrize("service", ["read", "plain", "persistent", "step", "invoke", "start"])
def test_a_wrong_type_rejects_the_request_at_once(qm, service):
    def read(request, process=None):
        return request.body_as(Charge)

    qm.create_queue("requests")
    hub = Hcsc(qm)
    hub.add_service("read", CallAdapter(read), on_send_error="fault")
    hub.process("plain")(read)
    for name, function in {
        "persistent": read,
        "step": lambda request, process: process.step("read", lambda: read(request)),
        "invoke": lambda request, process: process.invoke("read", request.body, attempts=3),
        "start": lambda request, process: process.start("read", request.body).result(),
    }.items():
        hub.process(name, persistent=True)(function)
    Requester(qm, "requests").send(service, {"amount": "hunter2"})
    run_until_idle(qm)
    deaths = [message.dead for message in qm.browse("DMQ")]
    assert deaths
    for dead in deaths:
        assert dead.reason == "rejected" and "body.amount" in dead.error.text
        assert "hunter2" not in dead.error.text + dead.error.traceback
