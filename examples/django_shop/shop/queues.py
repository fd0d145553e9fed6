from django.db import connection, transaction
from django.db.models import Sum

from shop import gateway
from shop.bodies import Charge
from shop.models import Payment
from wsr_mq import Rate


def charge(message, context):
    due = message.body_as(Charge)
    receipt = gateway.charge(due.cents, idempotency_key=message.id)  # no lock is held yet
    with transaction.atomic():  # the row, the send and the acknowledgement commit together
        Payment.objects.create(order_id=due.order, receipt=receipt)
        context.send("mail", receipt)
        context.acknowledge(connection)


def mail(message, context):
    context.log.info("mailed", text=message.body)


def report(message, context):
    takings = Payment.objects.aggregate(cents=Sum("order__cents", default=0))
    context.send("mail", f"{takings['cents']} cents taken so far")


def setup(qm):
    qm.create_queue("charges", rate=Rate(20, burst=5))  # the gateway's limit, over all workers
    qm.create_queue("mail")
    qm.create_queue("reports")
    qm.listen("charges", charge, concurrency=2, time_limit=60)
    qm.listen("mail", mail)
    qm.listen("reports", report)
    qm.schedule("nightly", "reports", "takings", cron="0 3 * * *", tz="Europe/Paris")
