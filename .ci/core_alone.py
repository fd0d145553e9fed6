"""With no extra installed the core works, and each other feature says what to install."""

import importlib.metadata
import subprocess
import sys

import wsr_mq
from wsr_mq.hcsc import SoapAdapter, Xslt

installed = {package.name.replace("-", "_") for package in importlib.metadata.distributions()}
assert installed - {"pip", "setuptools", "typing_extensions"} == {"attrs", "structlog", "wsr_mq"}, installed

with wsr_mq.QueueManager("shop", ":memory:", clock=wsr_mq.testing.VirtualClock()) as qm:
    qm.create_queue("orders")
    qm.send("orders", "A1")
    assert qm.receive("orders").body == "A1"
    wsr_mq.aio.AsyncQueueManager(qm)

    for extra, use in [
        ("http", lambda: wsr_mq.http.serve(qm, port=0, queues=["orders"])),
        ("http", lambda: qm.connect("hub", "http://127.0.0.1:1")),
        ("http", lambda: SoapAdapter("http://127.0.0.1:1")),
        ("http", lambda: Xslt("<a/>")),
        ("postgres", lambda: wsr_mq.QueueManager("shop", "postgresql://127.0.0.1:1/shop")),
        ("console", lambda: importlib.import_module("wsr_mq.console")),
        ("django", lambda: wsr_mq.django.manager()),
        ("otel", lambda: wsr_mq.otel.instrument(qm)),
        ("testing", lambda: importlib.import_module("wsr_mq.testing.strategies")),
    ]:
        try:
            use()
        except wsr_mq.ConfigurationError as error:
            assert f"the {extra!r} extra" in str(error), error
        else:
            sys.exit(f"a feature worked without the {extra} extra")

command = subprocess.run([sys.executable, "-m", "wsr_mq", "demo"], capture_output=True, text=True)
assert command.returncode == 1 and 'pip install "click' in command.stderr, command
