import signal
import socket
from datetime import datetime, timedelta, timezone

import pytest
from support import bodies, eventually

from wsr_mq import run_until_idle

APPLICATION = """
import threading
from wsr_mq import QueueManager

def hang(message, context):
    context.send("out", "never")
    threading.Event().wait()

def manager(name, store):
    qm = QueueManager(name, store, lease=4)  # on PostgreSQL, a killed process counts as live for this long
    qm.listen("hung", hang)
    qm.listen("picky", hang, selector="wanted = TRUE", concurrency=2)
    return qm

main = lambda: manager("main", {stores[0]!r})
other = lambda: manager("other", {stores[1]!r})
"""


@pytest.fixture
def past(qm, clock):
    """A manager whose clock stands an hour ago, so that the command finds all that it sends that old."""
    clock.advance(datetime.now(timezone.utc) - timedelta(hours=1) - clock.now())
    return qm


@pytest.fixture
def hang(open_manager, store, new_store, spawn, tmp_path):
    """Runs managers in one process until each hangs on a message. Returns it, the managers and the ids."""

    def hang(*names, options=()):
        stores = [store, new_store()]
        managers = [open_manager(name, where) for name, where in zip(names, stores, strict=False)]
        for qm in managers:
            for queue in ("hung", "picky", "out"):
                qm.create_queue(queue)
        ids = [qm.send("hung", 1) for qm in managers]
        (tmp_path / "app.py").write_text(APPLICATION.format(stores=stores))
        process = spawn("run", *(f"app:{name}" for name in names), *options)
        eventually(lambda: all(any(worker.handling for worker in qm.workers()) for qm in managers))
        return process, managers, ids

    return hang


def reasons(cli, store):
    found = cli("health", store, "--max-wait", 60, "--json", status=1).json()
    assert found["healthy"] is False
    return {problem["queue"]: problem["reason"] for problem in found["problems"]}


def test_a_wait_is_unhealthy_only_past_the_limit(cli, past, store):
    past.create_queue("q")
    past.send("q", 1)
    assert cli("health", store, "--max-wait", 7200).out.startswith("Healthy")
    assert cli("health", store, "--max-wait", 7200, "--json").json() == {"healthy": True, "problems": []}
    [line] = cli("health", store, "--max-wait", 3000, status=1).out.splitlines()
    assert line.startswith("q: a message has waited 3,6") and line.endswith("no listener is running")


def test_delayed_deferred_and_dead_messages_are_healthy(cli, past, store):
    for queue in ("delayed", "deferred", "failing"):
        past.create_queue(queue, max_deliveries=1)
        past.send(queue, 1, delay=86400 if queue == "delayed" else 0)
    past.listen("deferred", lambda message, context: context.defer(86400))
    past.listen("failing", lambda message, context: 1 / 0)
    run_until_idle(past)
    assert [past.depth(queue) for queue in ("delayed", "deferred", "DMQ")] == [1, 1, 1]
    assert cli("health", store, "--max-wait", 60).out.startswith("Healthy")
    assert cli("health", store, "--max-wait", 60, "--max-dead", 1).out.startswith("Healthy")
    out = cli("health", store, "--max-wait", 60, "--max-dead", 0, status=1).out
    assert out == "DMQ: it holds 1 dead message\n"


@pytest.mark.parametrize(
    ("side", "cause"), [("receive", "paused"), ("both", "paused"), ("send", "no listener")]
)
def test_a_pause_is_blamed_only_if_it_stops_receives(cli, past, store, side, cause):
    past.create_queue("q")
    past.send("q", 1)
    past.pause("q", side)
    assert cause in reasons(cli, store)["q"]


def test_a_transfer_that_waits_names_its_peer_and_the_last_error(cli, past, store, open_manager, clock):
    past.create_transfer_queue("away", manager="hub", queue="missing")
    past.send("away", 1)
    assert "connected to the peer" in reasons(cli, store)["away"]
    past.connect("hub", open_manager("hub", clock=clock))
    run_until_idle(past)
    reason = reasons(cli, store)["away"]
    assert "hub" in reason and str(past.stats("away").last_error)[:100] in reason


def test_queues_tells_the_oldest_ready_message_from_the_oldest(cli, past, store):
    past.create_queue("q")
    past.send("q", 1, delay=1800)
    [row] = [line.split() for line in cli("queues", store).out.splitlines() if line.startswith("q ")]
    assert row[-4:] == ["60", "min", "30", "min"]
    [stats] = [stats for stats in cli("queues", store, "--json").json() if stats["queue"] == "q"]
    assert stats["oldest_age"] - stats["oldest_ready_age"] == pytest.approx(1800)


@pytest.mark.slow
def test_workers_shows_a_live_process_and_not_a_killed_one(cli, hang, store):
    process, [qm], [id] = hang("main")
    eventually(lambda: len(qm.workers()) == 2)
    found = {worker["queue"]: worker for worker in cli("workers", store, "--json").json()}
    place = {"host": socket.gethostname(), "pid": process.pid}
    assert found["picky"] == {"queue": "picky", **place, "concurrency": 2, "handling": {}}
    assert datetime.fromisoformat(found["hung"]["handling"][id]) <= datetime.now(timezone.utc)
    out = cli("workers", store).out
    assert [str(process.pid), "2", "0"] in [line.split()[-3:] for line in out.splitlines()]
    assert f"hung: the handler of {id} has run for" in out
    process.kill()
    process.wait()
    eventually(lambda: cli("workers", store, "--json").json() == [])
    assert cli("workers", store).err == "No listener is running.\n"
    [lost] = cli("health", store, "--max-wait", 0, "--json", status=1).json()["problems"]
    assert lost["reason"].startswith(f"a lost process has held {id}")
    assert lost["reason"].endswith("no listener is running")


@pytest.mark.slow
def test_health_names_a_hung_handler_and_tells_busy_workers_from_free_ones(cli, hang, store):
    process, [qm], [id] = hang("main")
    eventually(lambda: len(qm.workers()) == 2)
    qm.send("hung", 2)
    qm.send("picky", 3)
    assert cli("health", store, "--max-wait", 3600).out.startswith("Healthy")
    waiting, running, unwanted = cli("health", store, "--max-wait", 0, "--json", status=1).json()["problems"]
    assert (waiting["queue"], running["queue"], unwanted["queue"]) == ("hung", "hung", "picky")
    assert "all workers are busy (1 of 1)" in waiting["reason"]
    assert running["message_id"] == id and running["seconds"] > 0
    assert running["reason"].endswith(f"on {socket.gethostname()}, pid {process.pid}")
    assert "0 of 2 workers are busy" in unwanted["reason"]


@pytest.mark.slow
@pytest.mark.posix("signals")
def test_after_the_grace_run_returns_the_hung_handlers_messages_on_every_manager_and_exits(hang):
    process, managers, _ = hang("main", "other", options=["--grace", 0.1])
    process.send_signal(signal.SIGTERM)
    process.communicate()
    assert process.returncode == 0
    for qm in managers:
        stats = qm.stats("hung")
        assert (stats.depth, stats.in_flight, stats.last_error) == (1, 0, None)
        assert [message.delivery_count for message in qm.browse("hung")] == [0]
        assert bodies(qm, "out") == []


@pytest.mark.parametrize(("ordered", "group"), [(True, None), (False, "g")])
def test_a_wait_behind_a_failed_head_is_trouble(cli, past, store, ordered, group):
    past.create_queue("q", ordered=ordered, backoff=86400)
    head = past.send("q", 1, group=group)
    past.listen("q", lambda message, context: 1 / 0)
    run_until_idle(past)
    assert cli("health", store, "--max-wait", 60).out.startswith("Healthy")
    past.send("q", 2, group=group)
    [problem] = cli("health", store, "--max-wait", 60, "--json", status=1).json()["problems"]
    assert problem["message_id"] == head and f"behind {head}, which has failed" in problem["reason"]
    assert cli("health", store, "--max-wait", 7200).out.startswith("Healthy")


def test_a_wait_that_somebody_chose_is_no_trouble(cli, past, store):
    for queue in ("delayed", "deferred", "next delayed"):
        past.create_queue(queue, ordered=True, backoff=86400)
        past.send(queue, 1, delay=86400 if queue == "delayed" else 0)
        past.send(queue, 2, delay=86400 if queue == "next delayed" else 0)
        past.send(queue, 3)
    past.listen("deferred", lambda message, context: context.defer(86400))
    past.listen("next delayed", lambda message, context: 1 / 0)
    run_until_idle(past)
    assert cli("health", store, "--max-wait", 60).out.startswith("Healthy")


def test_the_wait_behind_a_head_counts_from_its_first_failure(cli, past, store, clock):
    past.create_queue("q", ordered=True, backoff=1000)
    past.send("q", 1, delay=1500)
    past.send("q", 2)
    past.listen("q", lambda message, context: 1 / 0)
    for seconds in (1500, 1000, 1000):
        clock.advance(seconds)
        run_until_idle(past)
    [problem] = cli("health", store, "--max-wait", 2000, "--json", status=1).json()["problems"]
    assert 2100 <= problem["seconds"] < 3000
