import html
import re
import threading

import pytest
from internals import set_limit
from werkzeug.test import Client

from wsr_mq import run_until_idle
from wsr_mq.console import wsgi_app
from wsr_mq.hcsc import Hcsc, Requester
from wsr_mq.http import Remote, serve

TOKEN = "t" * 32


@pytest.fixture
def new_store(new_file):
    return new_file


def browser(*managers, **options):
    client = Client(wsgi_app(*managers, token=TOKEN, **options))

    def get(path, status=200, prefix="", **query):
        headers = {"Authorization": f"Bearer {TOKEN}", "X-Forwarded-Prefix": prefix}
        response = client.get(path, query_string=query or None, headers=headers)
        assert response.status_code == status
        return response.text

    return get


def rows(page):
    """The words of each row, by the name that heads it."""
    found = re.findall(r'<th scope="row">(.*?)</a>(.*?)</tr>', page, re.S)
    return {words(name): words(rest) for name, rest in found}


def words(markup):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", markup)).split())


def every_page(get, page):
    yield page
    while link := re.search(r'href="([^"#]*)[^"]*">Next<', page):
        yield (page := get(html.unescape(link[1])))


def fail(message, context):
    raise LookupError("no rate")


def test_trouble_comes_first_and_an_old_error_is_none(qm, clock):
    for name in ["a calm", "b old error", "c paused", "d unheard"]:
        qm.create_queue(name, max_deliveries=1)
    qm.listen("b old error", fail)
    qm.send("b old error", "x")
    run_until_idle(qm)
    qm.pause("c paused", "send")
    qm.send("d unheard", "x")
    clock.advance(600)
    page = browser(qm)("/")
    found = rows(page)
    assert list(found) == ["DMQ", "d unheard", "c paused", "a calm", "b old error"]
    assert found["d unheard"] == "1 10 min none No worker"
    assert found["c paused"] == "0 none Paused for sending"
    assert found["b old error"] == "0 none LookupError: no rate"
    assert "main: 2 queues in trouble" in page


def test_the_picture_has_hidden_peers_and_marks_a_held_up_transfer(system, clock):
    system.hub.send("to_billing", "x")
    clock.advance(600)
    page = browser(system.shop, system.hub)("/")
    assert "billing: Not in this console" in page
    assert "From hub to billing: 1 waiting. Long wait<" in page
    assert "From shop to hub: 0 waiting<" in page


def test_a_remote_is_shown_and_then_shown_as_unreachable(system):
    id = system.hub.send("requests", "x")
    with serve(system.hub, inspect_token=TOKEN, port=0) as server:
        remote = Remote(server.url, token=TOKEN)
        get = browser(system.shop, remote, allow_changes=True)
        assert rows(get("/"))["requests"].startswith("1 ")
        page = get("/queue", m=1, queue="requests")
        assert list(rows(page)) == [id]
        assert "Pause" not in page
    with remote:
        assert "hub: Unreachable" in get("/")
        assert all("Unreachable" in get(path) for path in ["/workers", "/instances"])


def test_many_queues_and_peers_are_shown_a_part_at_a_time(qm):
    for n in range(70):
        qm.create_transfer_queue(f"q{n}", manager=f"peer{n}", queue="in")
    get = browser(qm)
    pages = list(every_page(get, get("/")))
    assert [len(rows(page)) for page in pages] == [50, 21]
    assert {name for page in pages for name in rows(page)} == set(qm.queues())
    assert "62 more arrows are left out" in pages[0]


def test_a_selector_holds_from_page_to_page_and_consumes_nothing(qm):
    qm.create_queue("注文 &/#")
    ids = [qm.send("注文 &/#", n, properties={"side": "a&+" if n % 2 else "b"}) for n in range(120)]
    get = browser(qm)
    pages = every_page(get, get("/queue", m=0, queue="注文 &/#", selector="side = 'a&+'"))
    assert [list(rows(page)) for page in pages] == [ids[1:100:2], ids[101::2]]
    assert qm.stats("注文 &/#").ready == 120


def test_a_bad_selector_is_explained_beside_what_was_typed(qm):
    page = browser(qm)("/queue", 400, m=0, queue="DMQ", selector="a = = 1")
    assert 'value="a = = 1"' in page
    assert re.search('id="mistake"[^>]*>[^<]*selector', page)


@pytest.mark.parametrize(
    ("query", "status"),
    [({"m": 7}, 404), ({"queue": "nope"}, 404), ({"after": "x"}, 400), ({"after": "9" * 19 + "_1"}, 400)],
)
def test_a_wrong_address_of_a_queue_is_refused(qm, query, status):
    assert "Back to the overview" in browser(qm)("/queue", status, **{"m": 0, "queue": "DMQ", **query})


def test_the_buttons_follow_the_pause_and_need_permission(qm):
    qm.create_queue("q")
    qm.pause("q", "receive")
    assert 'method="post"' not in browser(qm)("/queue", m=0, queue="q")
    page = browser(qm, allow_changes=True)("/queue", m=0, queue="q")
    forms = re.findall(r'method="post" action="(.*?)\?.*?name="side" value="(.*?)"', page, re.S)
    assert forms == [("/pause", "send"), ("/resume", "receive")]


def test_users_text_stays_text_and_links_keep_the_prefix(open_manager):
    name = '<i>"\u202e'
    qm = open_manager(name)
    qm.create_transfer_queue(name, manager=name + "2", queue=name)
    qm.send(name, "x", correlation_id=name, properties={"p": name})
    get = browser(qm)
    for page in [get("/", prefix="/mq"), get("/queue", prefix="/mq", m=0, queue=name)]:
        assert "<i>" not in page
        assert "\u202e" not in words(page)
        assert all(link.startswith(("/mq/", "#")) for link in re.findall('(?:href|src|action)="(.*?)"', page))


def test_an_error_marks_a_transfer_only_while_messages_are_held_up(open_manager, qm, clock):
    peer = open_manager("east/peer", clock=clock)
    qm.create_transfer_queue("out", manager=peer.name, queue="in")
    qm.connect(peer.name, peer)
    qm.send("out", "x")
    run_until_idle(qm)
    clock.advance(10)
    get = browser(qm, peer)
    assert "From main to east/peer: 1 waiting. Transfer failing<" in get("/")
    peer.create_queue("in")
    run_until_idle(qm)
    qm.send("out", "y")
    assert "From main to east/peer: 1 waiting<" in get("/")


def test_a_worker_shows_what_it_handles_and_is_marked_when_slow(open_manager, monkeypatch):
    qm, began, done = open_manager(), threading.Event(), threading.Event()
    qm.create_queue("q")
    qm.listen("q", lambda message, context: (began.set(), done.wait(30)), concurrency=2)
    get = browser(qm)
    assert "No listener is running" in get("/workers")
    id = qm.send("q", "x")
    qm.start()
    try:
        assert began.wait(30)
        assert f"1 of 2 {id} for " in rows(get("/workers"))["q"]
        assert rows(get("/"))["q"] == "1 1 of 2 busy"
        set_limit(monkeypatch, "slow handler's time", 0)
        assert "Slow handler" in rows(get("/"))["q"]
    finally:
        done.set()


@pytest.mark.slow
def test_waiting_instances_are_paged_and_lead_to_their_calls(qm):
    qm.create_queue("requests")
    qm.create_queue("replies")
    hcsc = Hcsc(qm, reception="requests")
    hcsc.process("返金", persistent=True)(lambda request, process: process.receive("approve", timeout=60))
    requester, get = Requester(qm, "requests", reply_via="replies", replies="replies"), browser(qm)
    assert "No instance is waiting" in get("/instances")
    ids = [requester.send("返金", n, client_correlation_id=f"order-{n:02}") for n in range(51)]
    run_until_idle(qm)
    pages = list(every_page(get, get("/instances")))
    assert [list(rows(page)) for page in pages] == [ids[:50], ids[50:]]
    assert rows(pages[1])["order-50"].startswith("返金 waiting Open the signal 'approve'")
    assert 'href="/search?q=order-50"' in pages[1]
