from datetime import timedelta
from unittest import mock

import pytest

from shop.bodies import Charge
from shop.models import Order, Payment
from shop.views import HAS_TASKS
from wsr_mq import Context, QueuePausedError, run_until_idle
from wsr_mq.django import manager, sent
from wsr_mq.testing import VirtualClock

pytestmark = pytest.mark.django_db(transaction=True)
ORDER = {"sku": "A1", "cents": 450}


def test_an_order_is_charged_once(client):
    number = client.post("/orders", ORDER).json()["order"]
    assert [message.body_as(Charge) for message in sent("charges")] == [Charge(number, 450)]
    run_until_idle(manager(), raise_errors=True)
    assert len(client.get(f"/orders/{number}").json()["receipts"]) == 1
    assert manager().depth("charges") == 0


def test_an_order_that_cannot_be_sent_is_not_saved(client):
    manager().pause("charges")
    with pytest.raises(QueuePausedError):
        client.post("/orders", ORDER)
    assert Order.objects.count() == 0


def test_a_charge_that_fails_leaves_no_payment_and_keeps_its_message(client):
    client.post("/orders", ORDER)
    with mock.patch.object(Context, "send", side_effect=OSError), pytest.raises(OSError):
        run_until_idle(manager(), raise_errors=True)
    assert (Payment.objects.count(), manager().depth("charges")) == (0, 1)


def test_the_takings_are_mailed_each_night(client, settings, caplog):
    clock = VirtualClock()
    settings.WSR_MQ = {**settings.WSR_MQ, "OPTIONS": {"clock": clock}}
    client.post("/orders", ORDER)
    run_until_idle(manager(), raise_errors=True)
    caplog.clear()
    clock.advance(timedelta(hours=25))
    run_until_idle(manager(), raise_errors=True)
    assert caplog.text.count("450 cents taken so far") == 1


@pytest.mark.skipif(not HAS_TASKS, reason="needs Django 6")
def test_an_order_gets_a_label(client):
    from shop.tasks import print_label

    number = client.post("/orders", ORDER).json()["order"]
    [enqueued] = sent("default")
    run_until_idle(manager(), raise_errors=True)
    assert print_label.get_result(enqueued.id).return_value == f"Order {number}: A1"


def test_the_console_is_behind_the_staff_login(client, django_user_model):
    assert client.get("/mq/", follow=True).redirect_chain == [("/admin/login/?next=/mq/", 302)]
    client.force_login(django_user_model.objects.create(username="operator", is_staff=True))
    assert "charges" in client.get("/mq/").text
