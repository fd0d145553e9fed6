"""One bit is flipped in each stored value in turn, and then everything in the store is used."""

import shutil
import sqlite3
from contextlib import closing

import pytest
from scenarios.tools import sql

from wsr_mq import QueueManager, Rate, StoreError, diagnose, run_until_idle, trace
from wsr_mq.hcsc import Hcsc, Requester
from wsr_mq.testing import VirtualClock

LARGE = "large" * 1000

# What the manual says no checksum covers: the columns by which a row is found, and dedup keys.
# An instance finds its request by the id, so that value is one of them.
UNCOVERED = {
    "wsr_mq_meta": {"format"},
    "wsr_mq_managers": {"name"},
    "wsr_mq_destinations": {"manager_id", "name"},
    "wsr_mq_messages": {"manager", "queue", "state", "call_id"},
    "wsr_mq_keys": {"manager", "key", "value"},
    "wsr_mq_instances": {"manager", "call_id"},
}


def pay(request, process):
    amount = process.step("amount", lambda: 1000)
    process.receive("approve", timeout=3600)
    return amount


def declare(qm):
    for queue in ("plain", "copies", "requests", "replies"):
        qm.create_queue(queue)
    qm.create_queue("bounded", capacity=2)
    qm.create_queue("paced", rate=Rate(1, burst=5))
    qm.create_queue("ticks")
    qm.schedule("often", "ticks", "tick", every=5)
    qm.create_topic("news")
    qm.subscribe("news", "copies", selector="n = 1")


def serve(qm):
    Hcsc(qm, reception="requests").process("pay", persistent=True)(pay)
    return Requester(qm, "requests", reply_via="replies", replies="replies")


def fill(path):
    with QueueManager("main", path, clock=VirtualClock(), history=86400) as qm:
        declare(qm)
        ids = {"dead": qm.send("plain", "dead")}
        with qm.session() as session:
            session.reject(session.receive("plain", timeout=0), "no")
        options = {"group": "g", "correlation_id": "c", "properties": {"n": 1}, "ttl": 3600}
        ids["first"] = qm.send("plain", "first", dedup_key="k", **options)
        ids[LARGE] = qm.send("plain", LARGE, group="g", delay=5)
        ids["kept"] = qm.send("bounded", "kept")
        qm.send("paced", "taken")
        qm.receive("paced", timeout=0)
        qm.send("paced", "replaced", collapse_key="k")
        ids["latest"] = qm.send("paced", "latest", collapse_key="k")
        call = serve(qm).send("pay", 1)
        [ids["request"]] = [message.id for message in qm.browse("requests")]
        run_until_idle(qm)
    return ids, call


def use(path, ids, call):
    """Returns what went wrong in silence."""
    clock = VirtualClock()
    with QueueManager("main", path, clock=clock, durability="process") as qm:
        for id in [*ids.values(), call]:
            str(trace(id, qm)), str(diagnose(id, qm))
        for queue in qm.queues():
            qm.stats(queue)
        repeated = qm.send("plain", "first", dedup_key="k")
        qm.send("bounded", "added")
        qm.send("news", "published", properties={"n": 1})
        qm.schedules()
        qm.schedule("often", "ticks", "tick", every=5)
        requester = serve(qm)
        requester.signal(call, "approve")
        clock.advance(10)
        run_until_idle(qm)
        reply = requester.reply(call, timeout=0)
        got = []
        for queue in ("plain", "bounded", "copies", "paced", "ticks"):
            got += iter(lambda queue=queue: qm.receive(queue, timeout=0), None)
        dead = [m for m in qm.browse("DMQ") if m.body != "dead"]
    wrong = [m.body for m in got if m.body not in ("added", "published", "tick") and ids.get(m.body) != m.id]
    wrong += [m.trace_id for m in got if m.body in ids and m.trace_id != m.id]
    if repeated != ids["first"]:
        wrong.append("the id of a repeated send")
    if reply and reply.body != 1000:
        wrong.append(reply.body)

    ticks = [m for m in got if m.body == "tick"]  # a schedule that damage has hidden starts afresh
    if [m.properties["ScheduledFor"] for m in ticks] not in ([], ["2030-01-01T00:00:10+00:00"]):
        wrong.append("a wrong tick")
    if len(got) - len(ticks) + bool(reply) + len(dead) < 7:
        wrong.append("a message is missing")
    return wrong


def flipped(value):
    if isinstance(value, int):
        return value ^ 1
    if isinstance(value, float):
        return -value
    data = value.encode() if isinstance(value, str) else value
    middle = len(data) // 2
    data = data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :] if data else b"x"
    return data.decode() if isinstance(value, str) else data


def stored_values(path):
    """Yields a table, a column, and each of its different values."""
    for (table,) in sql(path, "SELECT name FROM sqlite_master WHERE type = 'table'"):
        for _, column, *_ in sql(path, f"PRAGMA table_info({table})"):
            for (value,) in sql(path, f"SELECT DISTINCT {column} FROM {table} WHERE {column} IS NOT NULL"):
                yield table, column, value


@pytest.mark.slow
@pytest.mark.timeout(60)
def test_a_flipped_bit_gives_the_right_value_a_dead_message_or_store_damaged(path, tmp_path):
    ids, call = fill(path)
    assert use(shutil.copy(path, tmp_path / "sound.db"), ids, call) == []
    faults = []
    for number, (table, column, value) in enumerate(stored_values(path)):
        if column in UNCOVERED.get(table, ()) or (column, value) == ("id", ids["request"]):
            continue
        copy = shutil.copy(path, tmp_path / f"{number}.db")
        with closing(sqlite3.connect(copy)) as db, db:
            db.execute("PRAGMA synchronous = OFF")
            db.execute(
                f"UPDATE OR IGNORE {table} SET {column} = ? WHERE {column} = ?", (flipped(value), value)
            )
        try:
            wrong = use(copy, ids, call)
        except Exception as error:
            is_damage = isinstance(error, StoreError) and error.error_code == "store_damaged"
            wrong = [] if is_damage else [repr(error)]
        if wrong:
            faults.append(f"{table}.{column} {value!r:.40}: {wrong!r:.130}")
    assert not faults, "\n".join(faults)
