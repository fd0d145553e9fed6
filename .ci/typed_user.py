"""A user's script, which must pass strict mypy with no cast. Each `ignore` marks a mistake to catch."""

import sqlite3
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import wsr_mq.http
from wsr_mq import Backoff, Context, JMSException, Message, QueueManager, diagnose, run_until_idle, trace
from wsr_mq.aio import AsyncQueueManager
from wsr_mq.hcsc import CallAdapter, Hcsc, Process, QueueAdapter, Request, Requester, SoapAdapter, Xslt
from wsr_mq.testing import VirtualClock

qm = QueueManager("shop", Path("shop.db"), clock=VirtualClock(), history=timedelta(hours=1))
qm.create_queue("orders", max_deliveries=None, backoff=Backoff(initial=timedelta(seconds=2)), ttl=60)
qm.create_queue("orders", max_delivery=3)  # type: ignore[call-arg]
properties = {"region": "east"}
message_id: str = qm.send(
    "orders", {"sku": "A1"}, properties=properties, connection=sqlite3.connect("shop.db")
)
qm.send("orders", "A1", priority="high")  # type: ignore[arg-type]


@qm.listener("orders", concurrency=4)
def bill(message: Message, context: Context) -> None:
    context.send("invoices", message.body["sku"], group=message.group)
    context.enlist(lambda connection: connection.execute("SELECT 1"))
    context.log.info("billed", count=message.delivery_count)


@qm.listener("orders")
async def notify(message: Message, context: Context) -> None:
    context.reply(message.id)


@dataclass
class Charge:
    cents: int


cents: int = Message({"cents": 5}).body_as(Charge).cents
wrong: str = Message({"cents": 5}).body_as(Charge).cents  # type: ignore[assignment]


class Bean:
    def on_message(self, message: Message, context: Context) -> None:
        context.reject("no")


qm.listen("orders", Bean, on_application_error="commit")
with qm.session() as session:
    if order := session.receive("orders", timeout=1, selector="region = 'east'"):
        session.send("invoices", order)
reasons: list[str] = [m.dead.reason for m in qm.browse("DMQ", source="orders") if m.dead]
ready: int = qm.stats("orders").ready + qm.redrive(reason="expired", ids=[message_id])

hcsc = Hcsc(qm)
hcsc.add_service("billing", QueueAdapter("to_billing"), transform=Xslt(Path("invoice.xsl")))
hcsc.add_service("stock", SoapAdapter("https://stock.example"), on_send_error="fault")
hcsc.add_service("quote", CallAdapter(lambda request: request.body))


@hcsc.process("order")
def place(request: Request, process: Process) -> int:
    price: int = process.invoke("quote", request.body)
    return price


requester = Requester(qm, "to_hub", reply_via="to_shop", replies="replies")
if (reply := requester.reply(requester.send("order", "A1"), timeout=5)) and reply.fault:
    text: str = reply.fault.message

with wsr_mq.http.serve(qm, port=0, queues=["orders"]) as server:
    qm.connect("hub", server.url, token="secret", timeout=timedelta(seconds=5))
try:
    run_until_idle(qm, advance=True)
except JMSException as error:
    checks: list[str] = list(diagnose(error, qm).checks)
kinds: list[str] = [event.kind for event in trace(message_id, qm)]


async def main() -> str:
    async with AsyncQueueManager(qm) as queues, queues.session() as session:
        message = await session.receive("orders", timeout=1)
        return await queues.send("invoices", message.body if message else None, delay=5)
