from django.db import connection, transaction

from shop import gateway
from shop.models import Order


def charge(message, context):
    order = Order.objects.get(pk=message.body)
    receipt = gateway.charge(order.cents, idempotency_key=message.id)  # no lock is held yet
    with transaction.atomic():  # the row, the send and the acknowledgement commit together
        order.payments.create(receipt=receipt)
        context.send("mail", receipt)
        context.acknowledge(connection)


def mail(message, context):
    context.log.info("mailed", receipt=message.body)


def setup(qm):
    qm.create_queue("charges")
    qm.create_queue("mail")
    qm.listen("charges", charge, concurrency=2, time_limit=60)
    qm.listen("mail", mail)
