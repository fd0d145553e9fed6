"""What the console may change, and that it changes no more than was confirmed."""

import socket
import threading

import pytest
from console.desk import TOKEN, Desk, kill

from wsr_mq import run_until_idle
from wsr_mq.http import Remote, serve


@pytest.fixture
def desk(qm):
    return Desk(qm, allow_changes=True)


def dead_ids(qm):
    return [message.id for message in qm.browse("DMQ")]


def test_every_change_is_refused_without_permission_and_on_a_remote(qm):
    [id] = kill(qm, "x")
    with serve(qm, inspect_token=TOKEN, port=0) as server, Remote(server.url, token=TOKEN) as remote:
        for desk in (Desk(qm), Desk(remote, allow_changes=True)):
            for path in ("/redrive", "/purge", "/mend", "/pause", "/resume"):
                assert desk.post(path).status == 403
                assert desk.post(path, m=0, queue="DMQ", id=id, count=1, mark=99, body="y").status == 403
    assert dead_ids(qm) == [id]
    assert not qm.stats("DMQ").paused


@pytest.mark.parametrize(("what", "returned"), [("Redrive", 2), ("Purge", 0)])
def test_a_group_change_spares_what_died_after_the_confirmation(qm, desk, logs, what, returned):
    first, *_ = kill(qm, "a", "b", "c")
    form = desk.follow(desk.get("/dead"), "3 messages", what)
    assert f"{what} 3 messages?" in form.text
    qm.redrive(ids=[first])
    later = kill(qm, "d", priority=9)
    assert "You confirmed 3" in desk.submit(form).text
    assert set(dead_ids(qm)) == {first, *later}
    assert qm.depth("jobs") == returned
    [line] = [line for line in logs if line["event"] == "console.changed"]
    assert {"what": what.lower(), "manager": "main", "queue": "DMQ", "count": 2}.items() <= line.items()
    assert "client" in line


def test_a_group_with_no_error_leaves_out_those_with_one(qm, desk, clock):
    qm.create_queue("jobs", ttl=10, backoff=100)
    failed = qm.send("jobs", "a", type="tried")
    qm.listen("jobs", lambda message, context: 1 / 0, selector="JMSType = 'tried'")
    qm.send("jobs", "b")
    run_until_idle(qm, advance=True)
    group = desk.get("/dead/group", m=0, queue="DMQ", source="jobs", reason="expired", error_type="")
    assert failed not in group.text
    desk.submit(desk.follow(group, "Purge"))
    assert dead_ids(qm) == [failed]


def test_one_message_is_purged_only_when_confirmed(qm, desk):
    one, other = kill(qm, "a", "b")
    assert desk.post("/purge", m=0, queue="DMQ", id=one).status == 400
    assert "Purged 1 message" in desk.submit(desk.get("/purge", m=0, queue="DMQ", id=one)).text
    assert dead_ids(qm) == [other]


@pytest.mark.parametrize(
    "body",
    ["\nold\n請求\n", "old\r\nb\r\n", "old\rb", '{"old": 1}', "</textarea>old", {"old": ["\ud800", 1.5]}],
)
def test_mending_changes_only_what_was_edited(qm, desk, logs, body):
    [id] = kill(qm, body)
    form = desk.get("/mend", m=0, queue="DMQ", id=id)
    desk.submit(form, body=form.fields["body"].replace("old", "mended-text"))
    wanted = body.replace("old", "mended-text") if isinstance(body, str) else {"mended-text": body["old"]}
    assert [(message.id, message.body) for message in qm.browse("jobs")] == [(id, wanted)]
    assert [line["what"] for line in logs if line["event"] == "console.changed"] == ["mend"]
    assert "mended-text" not in str(logs)


@pytest.mark.parametrize(("edit", "why"), [('{"a": }', "line 1 column 7"), ("[NaN]", "line 1 column 2")])
def test_bad_json_is_explained_and_the_edit_is_kept(qm, desk, edit, why):
    [id] = kill(qm, {"a": 1})
    page = desk.submit(desk.get("/mend", m=0, queue="DMQ", id=id), body=edit)
    assert (page.status, page.fields["body"], dead_ids(qm)) == (400, edit, [id])
    assert why in page.text


@pytest.mark.parametrize(
    ("body", "why"),
    [(b"x", "binary"), ("x" * 300_000, "edits up to"), ("a\nb\r\n", "line ends"), ("\0", "would replace")],
    ids=["binary", "large", "mixed", "nul"],
)
def test_a_body_that_a_browser_would_damage_is_refused(qm, desk, body, why):
    [id] = kill(qm, body)
    assert why in desk.get("/mend", m=0, queue="DMQ", id=id).text
    assert desk.post("/mend", m=0, queue="DMQ", id=id, mark=99, body="y").status == 409
    assert dead_ids(qm) == [id]


def test_an_edit_is_kept_if_the_message_died_again_or_has_no_way_back(qm, desk):
    [id] = kill(qm, "a")
    stale = desk.get("/mend", m=0, queue="DMQ", id=id)
    qm.redrive()
    kill(qm)
    assert "died again" in desk.submit(stale, body="b").text
    form = desk.get("/mend", m=0, queue="DMQ", id=id)
    qm.delete_queue("jobs")
    page = desk.submit(form, body="b")
    assert (page.status, page.fields["body"]) == (409, "b")
    assert [message.body for message in qm.browse("DMQ")] == ["a"]


def test_pausing_and_resuming_lead_back_to_the_queue(qm, desk):
    qm.create_queue("jobs")
    assert desk.post("/pause", False, m=0, queue="jobs", side="send").location == "/queue?m=0&queue=jobs"
    assert desk.post("/resume", m=0, queue="jobs", side="sideways").status == 400
    assert qm.stats("jobs").paused_side == "send"
    desk.post("/resume", False, m=0, queue="jobs", side="both")
    assert not qm.stats("jobs").paused


@pytest.mark.slow
def test_a_message_that_the_peer_may_have_is_not_mended(qm, desk):
    def hang_up(listener):
        with listener.accept()[0] as connection:
            connection.recv(65536)

    qm.create_transfer_queue("out", manager="peer", queue="in", max_deliveries=1)
    id = qm.send("out", "a")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=hang_up, args=[listener], daemon=True).start()
        qm.connect("peer", f"http://127.0.0.1:{listener.getsockname()[1]}")
        run_until_idle(qm)
    page = desk.get("/mend", m=0, queue="DMQ", id=id)
    assert (page.status, "in doubt" in page.text) == (409, True)
