"""Made format_2.db and format_2.sql. They stand for what users have stored, so they are never made again."""

import contextlib
import re
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parent))

from cluster import Cluster, program  # noqa: E402

from wsr_mq import QueueManager, run_until_idle  # noqa: E402
from wsr_mq.hcsc import Hcsc, Requester  # noqa: E402
from wsr_mq.testing import VirtualClock  # noqa: E402

# Keeps local paths out of the stores.
traceback.format_exception = lambda kind, error, frames: traceback.format_exception_only(error)


def order(request, process):
    hold = process.step("reserve", lambda: "the first hold")
    return [hold, process.receive("paid", timeout=3600)]


def fill(qm):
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


with (
    tempfile.TemporaryDirectory() as folder,
    QueueManager("shop", f"{folder}/s", clock=VirtualClock()) as qm,
):
    fill(qm)
    subprocess.run(
        [sys.executable, "-m", "wsr_mq", "backup", f"{folder}/s", HERE / "format_2.db"], check=True
    )

with (
    contextlib.closing(Cluster()) as pg,
    QueueManager("shop", pg.url, clock=VirtualClock(), lease=1) as qm,
):
    fill(qm)
    dump = subprocess.check_output([program("pg_dump"), "--inserts", "--no-owner", pg.url], text=True)
    # Without the schema's name, the settings and the comments, it loads into any schema.
    dump = re.sub(r"^(--|SET |\\|SELECT pg_catalog.set_config).*\n", "", dump, flags=re.MULTILINE)
    (HERE / "format_2.sql").write_text(re.sub(r"\n+", "\n", dump.replace("public.", "")).lstrip())
