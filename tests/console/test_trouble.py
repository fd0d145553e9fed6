"""The overview, the queue page and /metrics give one answer to whether a queue is in trouble."""

import os
import socket
import threading

import pytest
from console.desk import TOKEN, Desk
from support import eventually

from wsr_mq import run_until_idle
from wsr_mq.hcsc import Hcsc, Requester
from wsr_mq.http import Remote, serve


def scrape(desk):
    response = desk.client.get("/metrics", headers=desk.headers)
    assert response.content_type == "text/plain; version=0.0.4; charset=utf-8"
    pairs = [line.rsplit(" ", 1) for line in response.text.split("\n")[:-1] if not line.startswith("#")]
    assert len(dict(pairs)) == len(pairs)
    return {series: float(value) for series, value in pairs}


def gauge(desk, name, queue):
    labels = f'wsr_mq_manager="main",messaging_destination_name="{queue}",wsr_mq_queue_kind="local"'
    return scrape(desk)[f"wsr_mq_queue_{name}{{{labels}}}"]


def test_a_message_that_a_session_holds_too_long_is_trouble_and_names_its_process(qm, clock):
    qm.create_queue("q", ordered=True)
    first, _ = qm.send("q", 1), qm.send("q", 2)
    desk = Desk(qm)
    with qm.session() as session:
        session.receive("q")
        assert "No trouble" in desk.get("/").text and gauge(desk, "in_trouble", "q") == 0
        clock.advance(70)
        assert "Held by a session" in desk.get("/").text
        place = f"on {socket.gethostname()}, pid {os.getpid()}"
        assert f"A session has held {first} for 70.0 s {place}" in desk.get("/queue", m=0, queue="q").text
        assert f"a session {place}" in desk.get("/workers").text
        assert (gauge(desk, "in_trouble", "q"), gauge(desk, "oldest_held_age_seconds", "q")) == (1, 70)


def test_unread_replies_miss_no_worker_until_a_listener_has_started_there(qm, clock):
    qm.create_queue("replies")
    assert Requester(qm, "requests", reply_via="replies", replies="replies").reply("a", timeout=0) is None
    qm.send("replies", "late")
    clock.advance(600)
    text = Desk(qm).get("/").text
    assert "Unread replies" in text and "No trouble" in text and "No worker" not in text
    qm.listen("replies", print, selector="wanted = TRUE")
    qm.start()
    eventually(qm.workers)
    qm.stop()
    eventually(lambda: "No worker" in Desk(qm).get("/").text)


@pytest.mark.slow
def test_a_stalled_listener_is_trouble_at_once(open_manager, store):
    qm, done = open_manager("main", store), threading.Event()
    qm.create_queue("q", max_deliveries=None, backoff=0)
    qm.listen("q", lambda message, context: done.wait(), time_limit=0.02)
    qm.send("q", 1)
    qm.start()
    try:
        eventually(lambda: "Stalled listener" in Desk(qm).get("/").text)
        assert "Stalled" in Desk(qm).get("/workers").text
    finally:
        done.set()


def test_instances_are_counted_filtered_and_sorted_and_a_dead_one_is_trouble(qm, clock):
    qm.create_queue("requests", max_deliveries=1)
    hcsc = Hcsc(qm, reception="requests")
    hcsc.process("refund", persistent=True)(lambda request, process: 1 / process.receive("approve"))
    requester, desk = Requester(qm, "requests"), Desk(qm)
    for id in ("c_1", "a-1", "b-2"):
        requester.send("refund", 1, client_correlation_id=id)
        run_until_idle(qm)
        clock.advance(100)
    assert gauge(desk, "in_trouble", "requests") == 0

    def listed(**query):
        return [text for text, href in desk.get("/instances", **query).links if "/search" in href]

    assert (listed(), listed(sort="wait")) == (["a-1", "b-2", "c_1"], ["c_1", "a-1", "b-2"])
    assert (listed(text="_1"), listed(text="%"), len(listed(text="APPROVE"))) == (["c_1"], [], 3)
    assert "1 of 3 instances" in desk.get("/instances", text="b-").text
    requester.signal("a-1", "approve", 0)
    run_until_idle(qm)
    assert listed(state="dead") == ["a-1"]
    assert "an operator, as it is dead" in desk.get("/instance", m=0, id="a-1").text
    assert "It has 1 dead instance, such as a-1" in desk.get("/queue", m=0, queue="requests").text
    assert desk.get("/instances", text="\0").status == 400


def test_metrics_need_the_token_escape_names_and_tell_of_a_silent_store(qm, open_manager):
    qm.create_queue('a"\\\nб')
    qm.send('a"\\\nб', 1)
    with serve(open_manager("hub"), inspect_token=TOKEN, port=0) as server:
        remote = Remote(server.url, token=TOKEN)
        desk = Desk(qm, remote, open_manager("main"))
        assert desk.client.get("/metrics").status_code == 401
        assert gauge(desk, "depth", r"a\"\\\nб") == 1
        assert scrape(desk)['wsr_mq_store_up{wsr_mq_manager="hub"}'] == 1
    with remote:
        assert {series: value for series, value in scrape(desk).items() if "_up" in series} == {
            'wsr_mq_store_up{wsr_mq_manager="main"}': 1,
            'wsr_mq_store_up{wsr_mq_manager="hub"}': 0,
            'wsr_mq_store_up{wsr_mq_manager="main",wsr_mq_store="2"}': 1,
        }


def test_a_transfer_that_keeps_failing_is_trouble_also_between_its_attempts(qm, open_manager, clock):
    qm.create_transfer_queue(
        "away", manager="hub", queue="missing", backoff=3600, max_deliveries=1, dead_queue=None
    )
    qm.connect("hub", open_manager("hub", clock=clock))
    qm.send("away", 1)
    run_until_idle(qm)
    assert "1 queue to watch" in Desk(qm).get("/").text
    clock.advance(70)
    assert qm.stats("away").oldest_ready_age is None
    assert "waited 70.0 s: it has not reached hub/missing" in Desk(qm).get("/queue", m=0, queue="away").text


def test_a_transfers_delay_does_not_count_as_its_wait(qm, open_manager, clock):
    qm.create_transfer_queue(
        "away", manager="hub", queue="missing", backoff=3600, max_deliveries=1, dead_queue=None
    )
    qm.connect("hub", open_manager("hub", clock=clock))
    qm.send("away", 1, delay=600)
    clock.advance(600)
    run_until_idle(qm)
    assert "1 queue to watch" in Desk(qm).get("/").text
    clock.advance(70)
    assert "waited 70.0 s" in Desk(qm).get("/queue", m=0, queue="away").text
