"""Limits and schedules on the console's pages, and its paced redrive."""

import pytest
from console.desk import TOKEN, Desk, kill

from wsr_mq import Rate
from wsr_mq.http import Remote, serve


@pytest.fixture
def new_store():
    """The pages sit above the store."""
    return lambda: ":memory:"


def test_the_pages_show_the_limits_and_the_schedules_of_a_remote(qm, clock):
    qm.create_queue("api", rate=Rate(1, per=3600), max_in_flight=3)
    qm.schedule("<nightly>", "api", "x", every=86400)
    qm.send("api", 1), qm.send("api", 2)
    qm.receive("api", timeout=0)
    clock.advance(120)
    with serve(qm, inspect_token=TOKEN, port=0) as server, Remote(server.url, token=TOKEN) as remote:
        overview, page = Desk(remote).get("/"), Desk(remote).get("/queue", m=0, queue="api")
    assert "rate of 1 in 3,600 s; max_in_flight of 3" in overview.text
    assert "At its rate" in overview.text and "No worker" not in overview.text
    assert f"<nightly> api – {qm.schedules()[0].next:%Y-%m-%d %H:%M:%S} UTC" in overview.text
    assert "rate1 in 3,600 s" in page.text and "max_in_flight3" in page.text


def test_a_long_redrive_keeps_one_pace_and_takes_a_priority(qm, clock):
    qm.create_queue("jobs", ttl=1)
    with qm.session() as session:
        for number in range(1010):
            session.send("jobs", number)
    clock.advance(2)
    qm.receive("jobs", timeout=0)
    qm.alter_queue("jobs", ttl=None)
    desk = Desk(qm, allow_changes=True)
    group = desk.get("/dead/group", m=0, queue="DMQ", source="jobs", reason="expired", error_type="")
    assert "Redrove 1,010" in desk.submit(desk.follow(group, "Redrive"), rate="2", priority="0").text
    clock.advance(2)
    assert (qm.stats("jobs").ready, next(qm.browse("jobs")).priority) == (5, 0)


def test_a_wrong_rate_or_priority_redrives_nothing(qm):
    kill(qm, "a", "b")
    desk = Desk(qm, allow_changes=True)
    form = desk.follow(desk.get("/dead"), "2 messages", "Redrive")
    for edit in [{"rate": "0"}, {"rate": "nan"}, {"rate": "fast"}, {"priority": "10"}]:
        answer = desk.submit(form, **edit)
        assert (answer.status, qm.depth("DMQ")) == (400, 2) and "Nothing was redriven" in answer.text
