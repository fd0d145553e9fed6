from unittest import mock

import pytest

from shop.models import Order, Payment
from wsr_mq import Context, QueuePausedError, run_until_idle
from wsr_mq.django import manager

pytestmark = pytest.mark.django_db(transaction=True)
ORDER = {"sku": "A1", "cents": 450}


def test_an_order_is_charged_once(client):
    number = client.post("/orders", ORDER).json()["order"]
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
