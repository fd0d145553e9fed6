"""Kills real workers that acknowledge in the application's own transaction, on SQLite and PostgreSQL.

Each number must leave one row in the application's table and one message on "out", and must leave "in".
"""

import contextlib
import multiprocessing
import os
import random
import signal
import sqlite3
import tempfile
import time
from collections import Counter

import psycopg

from longrun.kills import tally
from longrun.workers import GROUPS
from wsr_mq import Backoff, QueueManager, TransactionRolledBackError

_PROCESSES = multiprocessing.get_context("fork")
_CREW = ["listener", "listener", "session"]
_SHARE = 10  # messages sent for each kill
_PATIENCE = 60  # seconds without progress
_COUNTS = """SELECT (SELECT COUNT(*) FROM witness),
    (SELECT COUNT(*) FROM wsr_mq_messages WHERE queue = 'out'),
    (SELECT COUNT(*) FROM wsr_mq_messages WHERE queue = 'in')"""


def _open(store):
    return QueueManager("main", store, durability="process", lease=1)


def _connect(store):
    return contextlib.closing(
        psycopg.connect(store) if "://" in store else sqlite3.connect(store, timeout=30)
    )


def _query(store, sql):
    with _connect(store) as db:  # none is kept: a connection must not be open across a fork
        return db.execute(sql).fetchall()


def _work(store, consumer, seed, parent):
    """One transaction in ten rolls back after its acknowledgement."""
    qm, chance = _open(store), random.Random(seed)

    def charge(message, transaction):
        transaction.send("out", message.body)
        with _connect(store) as db:
            db.execute(f"INSERT INTO witness (number) VALUES ({message.body})")
            transaction.acknowledge(db)
            time.sleep(chance.random() / 500)  # so that some kills fall here
            db.rollback() if chance.random() < 0.1 else db.commit()

    if consumer == "listener":
        qm.listen("in", charge)
        qm.start()
    while os.getppid() == parent:
        if consumer == "listener":
            time.sleep(0.1)
            continue
        with contextlib.suppress(TransactionRolledBackError), qm.session() as session:
            if message := session.receive("in", timeout=0.1):
                charge(message, session)


def _drive(store, kills, chance, faults):
    def start(consumer):
        worker = _PROCESSES.Process(target=_work, args=(store, consumer, chance.random(), os.getpid()))
        worker.start()
        return worker

    def wait_for(goal):
        """Each look is one snapshot, in which the rows, the sends and the acknowledgements must agree."""
        last, since = None, 0
        while True:
            [(rows, sends, waiting)] = _query(store, _COUNTS)
            faults["disagreements"] += not rows == sends == kills * _SHARE - waiting
            if rows != last:
                last, since = rows, time.monotonic()
            if rows >= goal or time.monotonic() - since > _PATIENCE:
                return rows >= goal
            time.sleep(0.005)

    workers = [start(consumer) for consumer in _CREW]
    try:
        for turn in range(kills):
            if not wait_for(turn * _SHARE + chance.randrange(_SHARE)):
                break
            place = chance.randrange(len(_CREW))
            workers[place].kill()
            workers[place].join()
            faults["workers that ended by themselves"] += workers[place].exitcode != -signal.SIGKILL
            workers[place] = start(_CREW[place])
        faults["stalls"] += not wait_for(kills * _SHARE)
    finally:
        for worker in workers:
            worker.kill()
            worker.join()


def _run_on(store, kills, seed):
    sent, faults, on_postgres = range(kills * _SHARE), Counter(), "://" in store
    with _open(store) as qm:
        qm.create_queue("in", max_deliveries=None, backoff=Backoff(0.001, maximum=0.001))
        qm.create_queue("out")
        with qm.session() as session:
            for number in sent:  # on PostgreSQL a kill holds up its group for a lease, so groups are short
                session.send("in", number, group=f"{number % GROUPS} {number // (4 * GROUPS)}")
    with _connect(store) as db:
        db.execute("CREATE TABLE witness (number INTEGER)")
        db.commit()
    _drive(store, kills, random.Random(seed), faults)
    with _open(store) as qm:
        receipts = [message.body for message in qm.browse("out")]
    for numbers in ([number for (number,) in _query(store, "SELECT number FROM witness")], receipts):
        faults.update(tally(sorted(numbers), sent))
    del faults["out of group order"]
    events = "SELECT * FROM wsr_mq_events" + " UNION ALL SELECT * FROM wsr_mq_new_events" * (not on_postgres)
    lost = (
        f"SELECT COUNT(*) FROM ({events}) e WHERE kind = 'delivery.failed' AND detail LIKE '%ConsumerLost%'"
    )
    print(
        f"{'PostgreSQL' if on_postgres else 'SQLite'}: {len(sent):,} messages, {kills:,} SIGKILLs, "
        f"which interrupted {_query(store, lost)[0][0]:,} deliveries"
    )
    print(", ".join(f"{count:,} {what}" for what, count in faults.items()))
    return not faults.total()


def run(kills, seed):
    from cluster import Cluster

    with tempfile.TemporaryDirectory(prefix="wsr_mq-acknowledge-") as folder:
        on_sqlite = _run_on(f"{folder}/main.db", kills, seed)
    with contextlib.closing(Cluster("fsync=off")) as cluster:
        return _run_on(cluster.url, kills, seed) and on_sqlite
