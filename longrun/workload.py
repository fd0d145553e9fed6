"""The program whose power is cut. Numbers go from the shop's queue "in" to the hub's queue "arrived".

It runs under disk.c, and adds to the same log what it is doing and what has been acknowledged. After a
kill it takes the interrupted step again, as an application would, with the same dedup keys.
"""

import contextlib
import ctypes
import json
import os
import signal
import sqlite3
import sys
import traceback
from pathlib import Path

import structlog

from wsr_mq import QueueManager, run_until_idle

PAIRED = 1_000_000  # a session sends a number together with this much more
_LARGE = 4_500_000  # bytes; enough to make SQLite checkpoint


class Flow:
    def __init__(self, folder, durability, note=lambda *_: None):
        self._note = note
        self.shop = QueueManager("shop", f"{folder}/shop.db", durability=durability)
        note("doing", "opening")
        self.hub = QueueManager("hub", f"{folder}/hub.db", durability=durability)

    def declare(self):
        self.hub.create_queue("arrived")
        self.shop.create_queue("large")
        self.shop.create_transfer_queue("onward", manager="hub", queue="arrived", backoff=0)
        self.shop.create_queue("in", max_deliveries=None, backoff=0)
        with self.shop.session() as session:
            session.enlist(lambda db: db.execute("CREATE TABLE IF NOT EXISTS witness (number INTEGER)"))
        self.shop.listen("in", self._handle)
        self.shop.connect("hub", self)

    def _handle(self, message, context):
        self._note("doing", "listener")
        _pass_on(message, context)

    def accept(self, batch):
        self._note("doing", "transfer")
        return self.hub.accept(batch)

    def close(self):
        self.shop.close()
        self.hub.close()

    # The steps

    def send(self, number):
        self.shop.send("in", number, dedup_key=str(number))
        self._note("sent", number)

    def send_unsynced(self, number):
        """Promises nothing, but a later step repeats its key."""
        self.shop.send("in", number, dedup_key=str(number), persistent=False)

    def send_large(self, number):
        self.shop.send("large", bytes([number % 256]) * _LARGE, dedup_key=f"large {number}")
        self._note("large", number)

    def session_send(self, number):
        with self.shop.session() as session:
            session.send("in", number, dedup_key=str(number))
        self._note("sent", number)

    def session_pair(self, number):
        with self.shop.session() as session:
            for each in (number, number + PAIRED):
                session.send("in", each, dedup_key=str(each))
        self._note("sent", number)
        self._note("sent", number + PAIRED)

    def session_receive(self, _):
        with self.shop.session() as session:
            if message := session.receive("in", timeout=0):
                _pass_on(message, session)
        if message:
            self._note("consumed", message.body)

    def deliver(self, _=None):
        run_until_idle(self.shop, self.hub)


def _pass_on(message, transaction):
    transaction.enlist(lambda db: db.execute("INSERT INTO witness VALUES (?)", [message.body]))
    transaction.send("onward", message.body)


def query(file, sql):
    with contextlib.closing(sqlite3.connect(file)) as connection:
        return [value for (value,) in connection.execute(sql)]


def _live(record, durability, steps, first, killed):
    """One process's share of the steps. A step is (name, number, the sync at which to be killed or 0)."""
    countdown = ctypes.c_int.in_dll(ctypes.CDLL(None), "syncs_until_kill")
    log = open(record / "log", "a", buffering=1)  # noqa: SIM115
    flow = None

    def note(*words):
        log.write(" ".join(map(str, words)) + "\n")

    for place, (name, number, kill_at) in list(enumerate(steps))[first:]:
        note("step", place)
        countdown.value = 0 if killed and place == first else kill_at
        if not flow:
            note("doing", "migration" if name == "migrate" else "opening")
            flow = Flow(record / "live", durability, note)
            flow.declare()
        note("doing", name)
        if name == "close":
            flow = flow.close()
        elif name not in ("open", "migrate"):
            getattr(flow, name)(number)


def main(record, durability, steps):
    structlog.configure(processors=[lambda *_: ""], logger_factory=structlog.ReturnLoggerFactory())
    first, killed = 0, False
    while True:
        if not (child := os.fork()):
            try:
                _live(record, durability, steps, first, killed)
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)  # without closing, which would sync
        if (status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])) != -signal.SIGKILL:
            return status
        lines = (record / "log").read_text().splitlines()
        first, killed = max(int(line.split()[1]) for line in lines if line.startswith("step")), True
        with open(record / "log", "a") as log:
            log.write("killed\n")


if __name__ == "__main__":
    sys.exit(main(Path(os.environ["WSR_MQ_RECORD"]), sys.argv[1], json.loads(sys.argv[2])))
