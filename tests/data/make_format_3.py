"""Made format_3.db and format_3.sql. They stand for what users have stored, so they are never made again."""

import contextlib
import sqlite3

import psycopg
from keeping import keep

from wsr_mq import Rate, run_until_idle
from wsr_mq.hcsc import CallAdapter, Hcsc, QueueAdapter, Requester


def trip(request, process):
    process.invoke("hotel", request.body, undo="refund")
    flight = process.start("flight", request.body, undo="refund", timeout=600)
    return [flight.result(), process.receive("approve")]


def fill_queues(qm):
    qm.create_queue("altered", max_deliveries=3)
    qm.alter_queue("altered", max_deliveries=7)

    qm.create_queue("paced", rate=Rate(1, per=60, burst=2))
    for body in ("spent", "second", "third"):
        qm.send("paced", body)
    qm.receive("paced", timeout=0)

    qm.create_queue("deferred")
    qm.listen("deferred", lambda message, context: context.defer(300, whole_queue=True))
    for body in ("put off", "behind"):
        qm.send("deferred", body)

    qm.create_queue("jobs")
    for body in ("replaced", "waiting"):
        qm.send("jobs", body, collapse_key="catalogue", correlation_id=body)

    qm.create_queue("work", max_deliveries=1)
    qm.listen("work", lambda message, context: {}[message.body])
    qm.send("work", "failed")


def fill_hub(qm, clock):
    for queue in ("requests", "replies", "flights"):
        qm.create_queue(queue)
    hcsc = Hcsc(qm)
    hcsc.add_service("hotel", CallAdapter(lambda request: f"a room in {request.body}"))
    hcsc.add_service("flight", QueueAdapter("flights", reply_via="requests"))
    for service in ("refund", "stopped"):
        hcsc.add_service(service, CallAdapter(lambda request: None))
    hcsc.stop_service("stopped")
    hcsc.process("trip", persistent=True)(trip)
    requester = Requester(qm, "requests", reply_via="replies", replies="replies")

    # The first trip's flight is taken, and the step times out. Its success is yet to come.
    requester.send("trip", "Lima", client_correlation_id="withdrawn")
    run_until_idle(qm)
    taken = qm.receive("flights", timeout=0)
    qm.create_queue("steps")
    qm.send("steps", taken.properties["CSCStepID"])
    clock.advance(601)

    for call_id, city in [("kept", "Oslo"), ("cancelled", "Rome")]:
        requester.send("trip", city, client_correlation_id=call_id)
    requester.signal("kept", "approve", "early")
    run_until_idle(qm)


def fill(qm, clock, store):
    qm.create_queue("ticks")
    qm.schedule("hourly", "ticks", "tick", every=3600)
    run_until_idle(qm)
    fill_hub(qm, clock)
    fill_queues(qm)
    run_until_idle(qm)

    # On PostgreSQL this leaves rows in `unplaced` and `growth`, for the next writer.
    qm.create_queue("outbox", capacity=2)
    connect = psycopg.connect if "://" in store else sqlite3.connect
    with contextlib.closing(connect(store)) as connection:
        for body in ("first", "second"):
            qm.send("outbox", body, group="g", connection=connection)
        connection.commit()


keep("format_3", fill)
