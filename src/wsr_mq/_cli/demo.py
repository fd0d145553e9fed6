"""demo: makes a service call fail in each of the ways that it can, and diagnoses it."""

from __future__ import annotations

import contextlib
import shlex
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import attrs
import click
import structlog

from wsr_mq import Context
from wsr_mq._cli import console, tracing
from wsr_mq._cli.output import say
from wsr_mq._diagnosis import Diagnosis, diagnose
from wsr_mq._manager import QueueManager, run_until_idle
from wsr_mq._model.calls import CALL_ID
from wsr_mq._model.errors import ApplicationError, JMSException
from wsr_mq._model.message import Message
from wsr_mq._model.queue import QueueOptions
from wsr_mq._model.transfer import Parcel, Receipt
from wsr_mq.hcsc import CallAdapter, Hcsc, QueueAdapter, Request, Requester

MANAGERS = ("shop", "hub", "billing")
_RETRY: QueueOptions = {"max_deliveries": 2, "backoff": 0}
_ORDER = {"sku": "A1", "card": "valid", "currency": "JPY"}
_EXERCISE = "The order case-2 was never billed. Search for it, find out why, and mend it: billing takes JPY."


class _Down:
    def accept(self, batch: Sequence[Parcel]) -> list[Receipt]:
        raise ConnectionRefusedError("connection refused")


def _bill(message: Message, context: Context) -> None:
    if message.body["card"] == "expired":
        raise ApplicationError("the card has expired", code="card_expired")
    if message.body["currency"] != "JPY":
        raise LookupError(f"no exchange rate for {message.body['currency']}")


def _invoice(order: Any) -> Any:
    return {"card": order["card"], "currency": order["currency"]}


def _stock(request: Request) -> Any:
    raise ApplicationError(f"{request.body['sku']} is sold out", code="sold_out")


def _wire(shop: QueueManager, hub: QueueManager, billing: QueueManager) -> Requester:
    for sender, receiver, queue in (
        (shop, hub, "requests"),
        (hub, billing, "invoices"),
        (hub, shop, "replies"),
    ):
        receiver.create_queue(queue, **_RETRY)
        sender.create_transfer_queue(f"to_{receiver.name}", manager=receiver.name, queue=queue, **_RETRY)
        sender.connect(receiver.name, receiver)
    billing.listen("invoices", _bill)
    hcsc = Hcsc(hub)
    hcsc.add_service("billing", QueueAdapter("to_billing"), transform=_invoice)
    hcsc.add_service("stock", CallAdapter(_stock))
    return Requester(shop, "to_hub", reply_via="to_shop", replies="replies")


def play(
    shop: QueueManager, hub: QueueManager, billing: QueueManager
) -> Iterator[tuple[str, str, Diagnosis]]:
    """Yields each case's client correlation id, story and diagnosis."""
    requester = _wire(shop, hub, billing)

    def outcome(id: str, story: str) -> tuple[str, str, Diagnosis]:
        run_until_idle(shop, hub, billing)
        return id, story, diagnose(id, shop, hub, billing)

    def call(id: str, story: str, service: str = "billing", body: Any = _ORDER) -> tuple[str, str, Diagnosis]:
        try:
            requester.send(service, body, client_correlation_id=id)
        except JMSException as error:
            return id, story, diagnose(error)
        return outcome(id, story)

    yield call("case-1", "the component raises a user-defined exception", body={**_ORDER, "card": "expired"})
    yield call("case-2", "the component raises a system exception", body={**_ORDER, "currency": "CHF"})

    hub.connect("billing", _Down())
    yield call("case-3", "the hub cannot reach the component")
    hub.connect("billing", billing)

    shop.send("to_hub", _ORDER, properties={CALL_ID: "case-4a"})
    yield outcome("case-4a", "the request is invalid")
    yield call("case-4b", "the service is unknown", service="biling")
    yield call("case-4c", "a transformation fails", body={"sku": "A1"})

    hub.pause("to_billing", "send")
    yield call("case-4d", "the adapter's send fails")
    hub.resume("to_billing")

    shop.connect("hub", _Down())
    yield call("case-5", "the requester cannot reach the hub")
    shop.connect("hub", hub)

    shop.pause("to_hub", "send")
    yield call("case-6", "the requester cannot put to its queue, so only the exception tells")
    shop.resume("to_hub")

    yield call("case-7", "a synchronous service raises a user-defined exception", service="stock")


@click.command()
@click.argument("folder", required=False, type=click.Path(file_okay=False, path_type=Path))
@click.option("--logs", is_flag=True, help="Also print the managers' logs, on standard error.")
@click.option(
    "--console", "in_console", is_flag=True, help="Show the cases in a browser, to mend them there."
)
@console.address_options(port=0)
def demo(folder: Path | None, logs: bool, in_console: bool, host: str, port: int) -> None:
    """Play the seven failure cases, and diagnose each.

    A shop calls services through a hub. With FOLDER, their stores are kept there to try other commands on.
    """
    if in_console:
        console.check_installed()  # before FOLDER is filled
    with contextlib.ExitStack() as stack:
        place = folder or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        stores = {name: place / f"{name}.db" for name in MANAGERS}
        for store in stores.values():
            if store.exists():
                raise click.ClickException(f"{str(store)!r} exists: give a new folder")
        place.mkdir(parents=True, exist_ok=True)
        if not logs:
            structlog.configure(logger_factory=structlog.ReturnLoggerFactory())
        managers = [stack.enter_context(QueueManager(name, store)) for name, store in stores.items()]
        cases = list(play(*managers))
        if in_console:
            for manager in managers:
                manager.start()
            console.serve(managers, host, port, allow_changes=True, hint=_EXERCISE)
            return
        for id, story, found in cases:
            say(f"{id}: {story}", bold=True)
            tracing.show(attrs.evolve(found, checks=found.checks[:2]))
            say()
    if folder:
        where = shlex.quote(str(folder))
        say("The stores are kept, and know each case but case-6, whose send stored nothing. Try:")
        say(f"  wsr-mq diagnose case-4b {where}/*.db")
        say(f"  wsr-mq trace case-2 {where}/*.db")
        say(f"  wsr-mq dead {where}/hub.db")
    else:
        say("To keep the stores and look into them: wsr-mq demo FOLDER")
        say("To see them in a browser: wsr-mq demo --console")
