"""Made format_2.db and format_2.sql. They stand for what users have stored, so they are never made again."""

from keeping import keep

from wsr_mq import run_until_idle
from wsr_mq.hcsc import Hcsc, Requester


def order(request, process):
    hold = process.step("reserve", lambda: "the first hold")
    return [hold, process.receive("paid", timeout=3600)]


def fill(qm, clock, store):
    # On SQLite, so many events in one write are indexed at once. All the later ones wait.
    qm.create_queue("done")
    with qm.session() as session:
        for n in range(50):
            session.send("done", n, correlation_id=f"done-{n}")
    qm.receive("done", timeout=0)
    with qm.session() as session:
        session.receive_many("done", 49, timeout=0)

    qm.create_topic("news")
    for queue, selector in [("all", None), ("east", "region = 'east'")]:
        qm.create_queue(queue)
        qm.subscribe("news", queue, selector=selector)
    qm.send("news", "注文", properties={"region": "east"}, dedup_key="once")
    qm.send("news", "long " * 1000, properties={"region": "west"})
    qm.create_queue("keyed")
    qm.send("keyed", "first", dedup_key="once")

    def handle(message, context):
        if message.body == "later":
            context.defer(600)
        elif message.body == "rejected":
            context.reject("not for us")
        else:
            raise KeyError(message.body)

    qm.create_queue("work", max_deliveries=1)
    for body in ("failed", "rejected", "later"):
        qm.send("work", body, correlation_id=body)
    qm.listen("work", handle)

    qm.create_queue("requests")
    qm.create_queue("replies")
    Hcsc(qm).process("order", persistent=True)(order)
    requester = Requester(qm, "requests", reply_via="replies", replies="replies")
    for call_id in ("signalled", "forgotten"):
        requester.send("order", "tea", client_correlation_id=call_id)
    run_until_idle(qm)


keep("format_2", fill)
