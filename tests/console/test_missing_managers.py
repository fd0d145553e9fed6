"""An answer that is made without some manager says so."""

import itertools
import re
import sys
import threading
import time

import pytest
import structlog
from console.desk import TOKEN, Desk, kill
from werkzeug.serving import make_server

from wsr_mq import QueueManager
from wsr_mq._cli import main
from wsr_mq.http import Remote, wsgi_app

pytestmark = pytest.mark.slow


class Far:
    """A manager's server that gives a number of answers, and then fails or freezes."""

    def __init__(self, manager):
        self.manager = manager
        self.app = wsgi_app(manager, inspect_token=TOKEN)
        self.answers, self.refused, self.delay = 10**6, 0, 0
        self.thawed = threading.Event()
        self.thawed.set()

    def __call__(self, environ, start_response):
        time.sleep(self.delay)
        if self.answers:
            self.answers -= 1
            return self.app(environ, start_response)
        self.refused += 1
        self.thawed.wait(120)
        start_response("503 Service Unavailable", [])
        return []

    def failing_at_each_request(self, ask):
        """Yields what `ask` gives when the first request fails, then the second, until none does."""
        for answers in itertools.count():
            self.answers, self.refused = answers, 0
            result = ask()
            if not self.refused:
                assert answers
                return
            yield result


@pytest.fixture
def far():
    with QueueManager("far", ":memory:") as manager:
        kill(manager, "x", correlation_id="order")
        far = Far(manager)
        server = make_server("127.0.0.1", 0, far, threaded=True)
        far.url = f"http://127.0.0.1:{server.port}"
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        yield far
        far.thawed.set()
        server.shutdown()
        thread.join()


@pytest.mark.parametrize("path", ["/", "/dead", "/workers", "/instances", "/search?q=order"])
def test_a_page_names_a_remote_whichever_of_its_answers_fails(qm, far, path):
    def ask():
        with Remote(far.url, TOKEN, timeout=60) as remote:
            return Desk(qm, remote).get(path)

    for page in far.failing_at_each_request(ask):
        assert page.status == 200
        assert "unreachable" in page.text.lower()
        assert f"{far.url} answered HTTP 503" in page.text


@pytest.mark.parametrize("command", ["trace", "diagnose"])
def test_the_command_names_a_remote_whichever_of_its_answers_fails(
    tmp_path, far, command, monkeypatch, capsys
):
    store = str(tmp_path / "near.db")
    QueueManager("near", store).close()

    monkeypatch.setenv("WSR_MQ_TOKEN", TOKEN)
    monkeypatch.setattr(sys, "argv", ["wsr-mq", command, "order", store, far.url])

    def ask():
        logging = structlog.get_config()
        main()
        structlog.configure(**logging)
        return "".join(capsys.readouterr())

    for output in far.failing_at_each_request(ask):
        assert f"{far.url} answered HTTP 503" in output


def test_a_page_waits_for_each_answer_and_not_for_their_sum(far):
    far.delay = 0.8
    with Remote(far.url, TOKEN, timeout=60) as remote:
        page = Desk(remote).get("/")
    assert ("jobs" in page.text, "Unreachable" in page.text) == (True, False)


@pytest.mark.parametrize(("options", "seconds"), [({}, 3), ({"timeout": 0.5}, 0.5)])
def test_a_frozen_remote_costs_a_page_one_short_timeout(far, options, seconds):
    far.answers = 0
    far.thawed.clear()
    with Remote(far.url, TOKEN, **options) as remote:
        desk = Desk(remote)
        page = desk.get("/queue", m=0, queue="jobs")
    assert (page.status, f"timed out after {seconds} s" in page.text) == (502, True)
    assert far.refused <= 1


def test_a_remote_that_has_never_answered_is_drawn_once(qm, far):
    qm.create_transfer_queue("to_far", manager="far", queue="jobs")
    far.answers = 0
    with Remote(far.url, TOKEN, timeout=60) as remote:
        desk = Desk(remote, qm)
        html = desk.client.get("/", headers=desk.headers).text
    assert set(re.findall(r"<title>(\S+): (?:No trouble|Unreachable|Not )", html)) == {"main", "far"}
    assert far.url in html


def stores_in_metrics(desk):
    return desk.client.get("/metrics", headers=desk.headers).text.count("wsr_mq_store_up{")


def test_a_manager_given_as_a_store_and_as_a_url_is_shown_once(far):
    with Remote(far.url, TOKEN, timeout=60) as remote, QueueManager("far", ":memory:") as namesake:
        twice = Desk(remote, far.manager, allow_changes=True)
        assert stores_in_metrics(twice) == 1
        assert "Purge the group" in twice.follow(twice.get("/dead"), "1 message").text
        assert stores_in_metrics(Desk(remote, namesake)) == 2
