"""Dead messages in groups, and one message."""

import re
import tracemalloc

import pytest
from console.desk import TOKEN, Desk, kill

from wsr_mq.http import Remote, serve


def test_the_pages_of_a_group_list_each_of_its_messages_once(qm):
    ids, _ = kill(qm, *range(60)), kill(qm, "x", queue="other")
    desk = Desk(qm)
    first = desk.follow(desk.get("/dead"), "60 messages")
    pages = first, desk.follow(first, "Next page")
    assert [id for page in pages for id in re.findall(r"id=[^>]*><code>(.*?)<", page.html)] == ids
    assert "Next page" not in pages[1].text
    assert desk.get(first.link("Next page").replace("after=", "after=x")).status == 400


def test_no_dead_messages_and_a_message_that_has_gone_are_explained(qm):
    assert "No dead messages" in Desk(qm).get("/dead").text
    page = Desk(qm).get("/message", m=0, queue="DMQ", id="ID:1")
    assert (page.status, "is not on DMQ" in page.text) == (404, True)


def test_users_text_stays_text_and_looking_changes_nothing(qm):
    odd = "<i>請求\u202e\ud800"
    [id] = kill(qm, odd, text=odd, properties={"note": odd}, correlation_id=odd)
    desk, before = Desk(qm, allow_changes=True), qm.events(id)
    group = desk.follow(desk.get("/dead"), "1 message")
    message = desk.get("/message", m=0, queue="DMQ", id=id)
    for page in (group, message, desk.follow(message, "See its call")):
        assert r"<i>請求\u202e\ud800" in page.text
        assert "<i>" not in page.html
    assert "Traceback (most recent call last)" in message.text
    for label in ("Redrive", "Purge"):
        desk.follow(message, label)
    assert qm.events(id) == before


def test_bytes_are_shown_in_hexadecimal(qm):
    [id] = kill(qm, b"\x00\xff<a")
    assert "00 ff 3c 61 ..<a" in Desk(qm).get("/message", m=0, queue="DMQ", id=id).text


@pytest.mark.slow
def test_only_the_start_of_a_large_body_is_read(qm):
    qm.create_queue("jobs")
    id, desk = qm.send("jobs", "start" + "あ" * 2**23), Desk(qm)
    tracemalloc.start()
    page = desk.get("/message", m=0, queue="jobs", id=id)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert "startあ" in page.text
    assert "Only the start" in page.text
    assert len(page.html) < 30_000
    assert peak < 12 * 2**20


def test_a_remote_shows_all_but_the_body(qm):
    [id] = kill(qm, "secret", properties={"shop": "Kyoto"})
    with serve(qm, inspect_token=TOKEN, port=0) as server, Remote(server.url, token=TOKEN) as remote:
        desk = Desk(remote)
        assert id in desk.follow(desk.get("/dead"), "1 message").text
        page = desk.get("/message", m=0, queue="DMQ", id=id)
    assert "Kyoto" in page.text
    assert "secret" not in page.html
