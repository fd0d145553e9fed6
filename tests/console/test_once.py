"""A change names its manager, happens once, tells what it did, and loses nothing that was typed."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from console.desk import TOKEN, Desk, Page, expire, failing_at, kill

from wsr_mq import run_until_idle

OWN_PAGE = {"Origin": "http://localhost"}


@pytest.fixture
def desk(qm):
    return Desk(qm, allow_changes=True)


def changes(logs):
    return [(line["what"], line["count"]) for line in logs if line["event"] == "console.changed"]


def mend_form(desk, id):
    return desk.get("/mend", m=0, queue="DMQ", id=id)


@pytest.mark.slow
@pytest.mark.parametrize(("what", "told", "back"), [("Purge", "Purged", 0), ("Redrive", "Redrove", 1200)])
def test_overlapping_submits_make_one_change(open_manager, qm, store, clock, desk, logs, what, told, back):
    expire(qm, clock, 1200)
    form = desk.follow(desk.get("/dead"), "1,200 messages", what)
    desks = [Desk(open_manager("main", store, clock=clock), allow_changes=True) for _ in range(4)]
    with ThreadPoolExecutor() as pool:
        pages = list(pool.map(lambda desk: desk.submit(form), desks))
    for page in [*pages, desk.submit(form)]:
        assert f"{told} 1,200 messages" in page.text
    assert (qm.depth("DMQ"), qm.depth("jobs")) == (0, back)
    assert changes(logs) == [(what.lower(), 1200)]


@pytest.mark.slow
def test_a_purge_that_fails_part_way_says_how_far_it_got_and_can_go_on(qm, store, clock, desk, logs):
    ids = expire(qm, clock, 1200)
    form = desk.follow(desk.get("/dead"), "1,200 messages", "Purge")
    with failing_at(store, ids[700]):
        page = desk.submit(form)
    assert (page.status, qm.depth("DMQ")) == (502, 700)
    assert "Purged 500 of 1,200, then the store failed" in page.text
    assert "Purged 1,200 messages" in desk.submit(page).text
    assert changes(logs) == [("purge", 500), ("purge", 1200)]


def test_a_message_that_dies_again_is_not_redriven_by_the_same_form(qm, desk, logs):
    [id] = kill(qm, "a")
    for form in (lambda: desk.get("/redrive", m=0, queue="DMQ", id=id), lambda: mend_form(desk, id)):
        page = form()
        for _ in range(2):
            assert "edrove 1 message on main" in desk.submit(page).text
            run_until_idle(qm)
    assert changes(logs) == [("redrive", 1), ("mend", 1)]


def test_a_message_that_was_alive_at_the_confirmation_is_spared(qm, desk):
    later = kill(qm, "first", delay=100)
    dead = kill(qm, "a", "b")
    form = desk.follow(desk.get("/dead"), "2 messages", "Purge")
    run_until_idle(qm, advance=True)
    assert {message.id for message in qm.browse("DMQ")} == {*later, *dead}
    desk.submit(form)
    assert [message.id for message in qm.browse("DMQ")] == later


@pytest.mark.parametrize("other_name", ["main", "other"])
def test_a_form_means_its_own_manager_after_a_restart(qm, open_manager, clock, other_name):
    other = open_manager(other_name, clock=clock)
    kill(qm, "a", "b"), kill(other, "a", "b")
    before = Desk(qm, other, allow_changes=True)
    forms = before.follow(before.get("/dead"), "2 messages", "Purge"), before.get("/queue", m=0, queue="jobs")
    pause = re.search('action="(/pause.*?)"', forms[1].html)[1].replace("&amp;", "&")
    assert Desk(other, allow_changes=True).submit(forms[0]).status == 409
    after = Desk(other, qm, allow_changes=True)
    assert "Purged 2 messages" in after.submit(forms[0]).text
    after.post(pause)
    assert after.post("/pause", m=0, queue="jobs").status == 400
    assert [(each.depth("DMQ"), each.stats("jobs").paused) for each in (qm, other)] == [(0, True), (2, False)]


def test_a_redrive_gives_its_own_reason(qm, desk):
    kill(qm, "a", "b", "c")
    qm.alter_queue("jobs", capacity=1)
    text = desk.submit(desk.follow(desk.get("/dead"), "3 messages", "Redrive")).text
    assert "Redrove 1 message" in text and "2 messages stayed, each because its queue jobs is full." in text
    qm.delete_queue("jobs", force=True)
    text = desk.submit(desk.follow(desk.get("/dead"), "2 messages", "Redrive")).text
    assert "jobs has been deleted" in text and "full" not in text


def test_an_address_alone_claims_no_change(qm, desk):
    qm.create_queue("jobs")
    text = desk.get("/search", q=qm.send("jobs", "a"), watch=5, m=0, change="0" * 32).text
    assert "follows the call" in text and not re.search("edrove|edriven|stored", text)
    assert desk.get("/purge/done", m=0, count=5, change="0" * 32).status == 404


def test_a_name_with_a_line_break_is_redriven(qm, desk):
    kill(qm, "a", "b", queue="two\nlines")
    desk.submit(desk.follow(desk.get("/dead"), "2 messages", "Redrive"))
    assert qm.depth("two\nlines") == 2


@pytest.mark.parametrize(
    ("old", "edit", "place"),
    [
        ({}, '{"a": {"a": 1},\n "b": "a", "a": 2}', 'repeats the key "a", at line 2 column 12'),
        ({}, '["1e999",\n12345678901234567.89]', "without quotes, at line 2 column 1"),
        ({}, "[1.10, 1e-999]", "line 1 column 8"),
        ('{"a": 1}', '{"a": 1\n"b": 2}', "line 2 column 1"),
    ],
)
def test_a_body_that_would_not_be_saved_as_typed_is_refused_with_the_place(qm, desk, old, edit, place):
    [id] = kill(qm, old)
    page = desk.submit(mend_form(desk, id), body=edit)
    assert (page.status, page.fields["body"].replace("\r", "")) == (400, edit)
    assert place in page.text and "^" in page.text
    assert [message.body for message in qm.browse("DMQ")] == [old]


def test_text_that_held_json_can_become_other_text_on_request(qm, desk):
    [id] = kill(qm, "[1]")
    desk.submit(desk.submit(mend_form(desk, id), body="plain"), any_text="yes")
    assert [message.body for message in qm.browse("jobs")] == ["plain"]


def test_mending_is_offered_only_where_it_can_work(qm, desk):
    ids = kill(qm, "a", b"a", "a" * 300_000)
    assert ["Mend" in desk.get("/message", m=0, queue="DMQ", id=id).text for id in ids] == [
        True,
        False,
        False,
    ]


def test_an_edit_outlasts_a_failing_store_and_a_colleagues_redrive(qm, store, desk):
    [id] = kill(qm, "a")
    form = mend_form(desk, id)
    with failing_at(store, id):
        failed = desk.submit(form, body="mine")
    assert (failed.status, failed.fields["body"]) == (502, "mine")
    assert "Mended" in desk.submit(failed).text
    late = desk.submit(form, body="theirs")
    assert (late.status, late.fields["body"]) == (409, "theirs")
    assert [message.body for message in qm.browse("jobs")] == ["mine"]


def test_a_change_goes_on_after_signing_in_again_unless_another_site_posted_it(qm, desk):
    [id] = kill(qm, "a")
    form = mend_form(desk, id)

    def post(fields, headers):
        return Page(desk.client.post(form.action, data=fields, headers=headers, follow_redirects=True))

    assert post(form.fields, {"Origin": "http://example.invalid"}).fields == {"token": ""}
    sign_in = post({**form.fields, "body": "mine"}, OWN_PAGE)
    sign_in = post({**sign_in.fields, "token": "wrong"}, OWN_PAGE)
    assert (sign_in.status, qm.depth("DMQ")) == (401, 1)
    assert "Sign out" in post({**sign_in.fields, "token": TOKEN}, OWN_PAGE).html
    assert [message.body for message in qm.browse("jobs")] == ["mine"]
    assert desk.client.post("/sign-out", headers=OWN_PAGE, follow_redirects=True).status_code == 401
