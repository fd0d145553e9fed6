"""Runs a shop, the hub and a component as three processes that talk HTTP, and kills the hub mid-stream.

Then one order fails on the component, and the shop finds out where and why.

python examples/three_machines
"""

import contextlib
import os
import secrets
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from wsr_mq import QueueManager, diagnose
from wsr_mq.http import Remote

ORDERS = 300
PROGRAM = Path(__file__).resolve().with_name("machines.py")
INSPECT_TOKEN = secrets.token_urlsafe()
ENVIRONMENT = {**os.environ, "TRANSFER_TOKEN": secrets.token_urlsafe(), "INSPECT_TOKEN": INSPECT_TOKEN}


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        if time.monotonic() > deadline:
            sys.exit("Nothing has moved for too long: turn on the log in machines.py to see why.")
        time.sleep(0.01)


def main(stack):
    folder = stack.enter_context(tempfile.TemporaryDirectory())

    def start(name, port=0, next_url=""):
        """Returns the process, and the URL at which it listens."""
        command = [sys.executable, PROGRAM, name, str(port), next_url]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        process = subprocess.Popen(command, cwd=folder, env=ENVIRONMENT, text=True, **pipes)
        stack.enter_context(process)
        stack.callback(process.kill)
        return process, process.stdout.readline().strip() or sys.exit(f"The {name} did not start.")

    def look_at(name):
        """Any process may open a store, here only to read it."""
        return stack.enter_context(QueueManager(name, Path(folder, f"{name}.db"), create=False))

    _, component_url = start("component")
    hub_process, hub_url = start("hub", next_url=component_url)
    shop_process, _ = start("shop", next_url=hub_url)
    shop, component = look_at("shop"), look_at("component")
    print(f"The shop sends {ORDERS} orders to the hub ({hub_url}), for the component ({component_url}).")

    def order(numbers):
        print(*numbers, sep="\n", file=shop_process.stdin, flush=True)

    order(range(1, ORDERS // 2))
    wait_until(lambda: component.depth("invoices") >= ORDERS // 10)
    hub_process.kill()
    hub_process.wait()
    print(f"Killed the hub with SIGKILL after {component.depth('invoices')} invoices.")

    order(range(ORDERS // 2, ORDERS + 1))
    wait_until(lambda: shop.stats("to_hub").last_error)
    stats = shop.stats("to_hub")
    print(f"Orders waiting at the shop: {stats.depth}. Why: {stats.last_error}")

    start("hub", port=hub_url.rpartition(":")[2], next_url=component_url)
    print("Restarted the hub.")
    hub = look_at("hub")
    wait_until(lambda: component.depth("invoices") >= ORDERS)
    wait_until(lambda: shop.depth("to_hub") + hub.depth("requests") + hub.depth("to_billing") == 0)
    wait_until(lambda: component.depth("orders") == 0)  # so that a repeat would have shown by now

    billed = [invoice.body for invoice in component.browse("invoices")]
    if billed != list(range(1, ORDERS + 1)):
        sys.exit(f"Orders were lost, repeated or reordered: {billed}")
    print(f"All {len(billed)} orders arrived once and in order.")

    order([404])
    wait_until(lambda: component.depth("DMQ"))
    print("Order 404 got no invoice. The shop asks, with its own store and the two URLs:")
    remotes = [stack.enter_context(Remote(url, token=INSPECT_TOKEN)) for url in (hub_url, component_url)]
    print(diagnose("order-404", shop, *remotes))


with contextlib.ExitStack() as stack:
    main(stack)
