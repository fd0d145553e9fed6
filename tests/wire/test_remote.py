import contextlib
import json
import math
import os
import shutil
import subprocess
import threading
import wsgiref.simple_server

import pytest
from internals import inspector, is_annotated, limit, page_query, remote_content_type, set_limit
from wire.tools import TOKEN, blocks, envelope, post, read_to_end, reply

from wsr_mq import Backoff, ConfigurationError, JMSException, diagnose, run_until_idle, trace
from wsr_mq.http import Remote, serve, wsgi_app

CONTENT_TYPE = remote_content_type()
LOOK = "only-looking"
ODD = "a\ud83d" + "\ude00 \ud800\0é"


@pytest.fixture
def hub(open_manager, clock):
    hub = open_manager("hub", clock=clock)
    hub.create_queue("requests")
    return hub


@pytest.fixture
def remote_at(stack):
    return lambda url, token=LOOK, **options: stack.enter_context(Remote(url, token=token, **options))


@pytest.fixture
def url(start):
    return start(inspect_token=LOOK).url


@pytest.fixture
def remote(remote_at, url):
    return remote_at(url)


@pytest.fixture
def ids(hub):
    """Of a dead message and two waiting ones."""
    hub.create_queue("work", max_deliveries=1, backoff=Backoff(0.3, 1.5, 7, 0.2))

    @hub.listener("work")
    def fail(message, context):
        context.annotate(role="x", odd=ODD)
        raise ValueError(ODD)

    options = {"correlation_id": "c", "properties": {"odd": ODD, "far": -math.inf, "one": 1.0, "yes": True}}
    ids = [hub.send(queue, "the secret body", **options) for queue in ("work", "requests", "requests")]
    run_until_idle(hub)
    return ids


def failure(call, *arguments):
    with pytest.raises(JMSException) as caught:
        call(*arguments)
    return caught.value


def ask(url, call, token=LOOK, **arguments):
    request = json.dumps({"call": call, "arguments": arguments})
    return post(url, request, CONTENT_TYPE, f"Bearer {token}")


def test_results_equal_the_local_ones(hub, remote, ids):
    hub.send("requests", "x", properties={"nan": math.nan})

    def look(it):
        first = it.page("requests", page_query(), limit=1)
        return [
            (it.name, it.now(), it.queues(), it.all_stats(), it.workers(), it.instances()),
            (it.events("c"), it.events(ODD), it.trace_events(ids[0]), it.stats("DMQ"), it.definition("work")),
            (it.status("DMQ", ids[0]), it.status("requests", ids[1]), it.status("work", ids[0])),
            (
                first,
                it.page("requests", page_query(ids=ids), first.next),
                it.page("DMQ", page_query(source="work")),
            ),
            (it.dead_groups("DMQ"), [is_annotated(event) for event in it.events("c")]),
        ]

    assert look(inspector(remote)) == look(inspector(hub))
    assert any(is_annotated(event) for event in remote.events("c"))
    *plain, last = (
        entry.message.properties for entry in inspector(remote).page("requests", page_query()).entries
    )
    assert math.isnan(last["nan"]) and (type(plain[0]["one"]), type(plain[0]["yes"])) == (float, bool)


@pytest.mark.parametrize("state", ["waiting", "dead", "completed"])
def test_a_remote_gives_the_same_trace_and_diagnosis_as_its_manager(shop, hub, remote, state):
    hub.create_queue("requests", max_deliveries=2, backoff=0)
    if state != "waiting":
        hub.listen("requests", lambda message, context: 1 / (state == "completed"))
    shop.connect("hub", hub)
    id = shop.send("to_hub", "tea")
    run_until_idle(shop, hub)
    found = diagnose(id, shop, remote)
    assert found == diagnose(id, shop, hub) and found.state == state
    assert list(trace(id, shop, remote)) == list(trace(id, shop, hub))
    assert str(trace(id, shop, remote)) == str(trace(id, shop, hub))


def test_a_diagnosis_names_a_remote_that_does_not_answer_and_goes_on(remote, ids, fake, remote_at):
    silent = remote_at(fake(lambda request: None).url)
    found = diagnose(ids[0], silent, remote)
    assert found.state == "dead" and silent.url in str(found)


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_the_manuals_curl_command_gets_the_stats(url, ids):
    _, command = blocks("wire.md", "sh")
    environment = {"PATH": os.environ["PATH"], "URL": url, "INSPECT_TOKEN": LOOK}
    assert json.loads(subprocess.check_output(command, shell=True, env=environment))["result"]["depth"] == 2


def test_a_server_that_lacks_the_call_has_no_schedules_but_a_broken_one_is_an_error(url, fake, remote_at):
    _, refusal = ask(url, "a call of a later release")
    assert inspector(remote_at(fake(lambda request: reply(200, refusal)).url)).schedules() == []
    broken = remote_at(fake(lambda request: reply(200, b"{}")).url)
    assert failure(inspector(broken).schedules).error_code == "bad_answer"


def test_no_body_crosses(url, ids):
    answers = [ask(url, "page", queue="DMQ", query={}), ask(url, "events", id="c")]
    assert all(ids[0].encode() in data and b"the secret body" not in data for _, data in answers)


@pytest.mark.parametrize(
    "call",
    [
        lambda it: it.stats("missing"),
        lambda it: it.stats(5),
        lambda it: it.events(5),
        lambda it: it.events(object()),
        lambda it: inspector(it).page("requests", page_query(selector="a = = 1")),
        lambda it: inspector(it).page("requests", page_query(reason="bored")),
        lambda it: inspector(it).instances(limit=0),
    ],
)
def test_errors_have_the_local_class_and_code(hub, remote, call):
    here, there = failure(call, hub), failure(call, remote)
    assert (type(there), there.error_code) == (type(here), here.error_code)


def test_a_closed_manager_is_an_error_that_names_the_url(hub, remote):
    hub.close()
    error = failure(remote.queues)
    assert type(error) is type(failure(hub.queues)) and remote.url in str(error)


@pytest.mark.parametrize("name", ["redrive_in_steps", "free_ids", "manager", "_ledger", "__init__"])
def test_only_the_protocols_calls_are_served(url, name):
    assert "has no call" in json.loads(ask(url, name)[1])["error"]["text"]


@pytest.mark.parametrize("request_", ["", "[]", "[" * 100_000, '{"call": 1}', '{"call": "stats"}'], ids=len)
def test_a_malformed_request_is_told_so(url, request_):
    _, data = post(url, request_, CONTENT_TYPE, f"Bearer {LOOK}")
    assert json.loads(data)["error"]["type"] == "ConfigurationError"


def test_neither_token_does_the_others_job(hub, start, url, remote_at, logs):
    error = failure(remote_at(url, TOKEN).queues)
    assert "inspect_token" in str(error) and url in str(error)
    for target in (url, start(token=None, inspect_token=LOOK).url):
        assert post(target, envelope(), authorization=f"Bearer {LOOK}")[0] == 401
        assert post(target, '{"call": "name"}', CONTENT_TYPE, None)[0] == 401
    assert hub.depth("requests") == 0
    assert post(url, envelope())[0] == 200
    shown = repr([error, logs, remote_at(url), inspector(remote_at(url))])
    assert "http.refused" in shown and TOKEN not in shown and LOOK not in shown


@pytest.mark.parametrize("inspect_token", [TOKEN, "", "two\nlines", 5])
def test_an_equal_or_invalid_inspect_token_is_refused(hub, inspect_token):
    with pytest.raises(ConfigurationError):
        wsgi_app(hub, queues=["requests"], token=TOKEN, inspect_token=inspect_token)


def test_an_inspect_token_alone_opens_no_transfers(hub, start, remote_at):
    error = failure(lambda: serve(hub, "0.0.0.0", 0, queues=["requests"], inspect_token=LOOK))
    assert error.error_code == "unguarded_server"
    url = start(queues=[], token=None, inspect_token=LOOK).url
    assert remote_at(url).name == "hub"
    assert post(url, envelope(fields='{"queue": "requests"}'), authorization=None)[0] == 403


@pytest.mark.parametrize("token", [None, TOKEN, LOOK])
def test_a_server_without_inspection_is_named_with_the_remedy(start, remote_at, token):
    remote = remote_at(start(token=token).url)
    text = str(failure(remote.queues))
    assert remote.url in text and "offers no inspection" in text and "inspect_token" in text


def test_it_works_under_a_path_prefix(hub, stack, remote_at):
    app = wsgi_app(hub, inspect_token=LOOK)

    def site(environ, start_response):
        assert environ["PATH_INFO"] == "/apps/mq"
        return app(environ, start_response)

    server = stack.enter_context(wsgiref.simple_server.make_server("127.0.0.1", 0, site))
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    stack.callback(server.shutdown)
    assert remote_at(f"http://127.0.0.1:{server.server_port}/apps/mq").queues() == hub.queues()


def test_the_name_is_asked_for_at_its_first_use_only(fake, remote_at):
    server = fake(lambda request: reply(200, b'{"result": "hub"}'))
    remote = remote_at(server.url.replace("//", "//me:password@") + "/mq?key=secret")
    assert (repr(remote), inspector(remote).url) == (f"<Remote {server.url}/mq>", f"{server.url}/mq")
    assert not server.requests
    assert (remote.name, inspector(remote).name, len(server.requests)) == ("hub", "hub", 1)


def test_instances_of_a_release_that_sends_no_state_are_listed(fake, remote_at):
    old = {
        "process": "p",
        "client_correlation_id": "k",
        "waiting_for": "x",
        "since": "2030-01-01T00:00:00+00:00",
    }
    server = fake(lambda request: reply(200, json.dumps({"result": [old]}).encode()))
    [found] = inspector(remote_at(server.url)).instances()
    assert (found.client_correlation_id, found.state) == ("k", "waiting")


def test_fields_of_a_later_release_are_skipped(hub, url, fake, remote_at):
    answer = json.loads(ask(url, "stats", queue="requests")[1])
    later = json.dumps({"result": {**answer["result"], "new": [1]}, "newer": 2}).encode()
    assert remote_at(fake(lambda request: reply(200, later)).url).stats("requests") == hub.stats("requests")


@pytest.mark.parametrize(
    "answer",
    [
        None,
        f"{LOOK}\x1b[2J\r\n\r\n".encode(),
        reply(200),
        reply(200, b"\xff"),
        reply(200, b"[" * 100_000),
        reply(200, b"{}"),
        reply(200, b'{"result": null}'),
        reply(200, b'{"result": [{}]}'),
        reply(200, b'{"result": [{"at": "2030-01-01T00:00:00"}]}'),
        reply(200, b'{"error": 1}'),
        reply(
            200, json.dumps({"error": {"type": "SystemExit", "code": "x", "text": f"\x1b{LOOK}"}}).encode()
        ),
        reply(500, b'{"result": []}'),
        reply(302, b"", "Location: /elsewhere"),
        reply(401, LOOK.encode()),
        b"HTTP/1.1 200 OK\r\nContent-Length: 99999999999\r\n\r\n",
    ],
    ids=lambda answer: repr(answer)[-30:],
)
def test_a_bad_answer_is_an_error_that_names_the_url_and_no_token(fake, remote_at, answer):
    remote = remote_at(fake(lambda request: answer).url)
    error = failure(remote.events, "c")
    assert remote.url in str(error) and str(error).isprintable()
    assert LOOK not in repr([error, vars(error), error.__context__])


def test_a_server_that_stalls_meets_the_deadline(fake, remote_at):
    server = fake(lambda request: server.done.wait() and None)
    assert f"{server.url} timed out" in str(failure(remote_at(server.url, timeout=0.05).queues))


def test_requests_and_answers_are_bounded(url, remote, ids, dial, monkeypatch):
    assert "over the limit" in str(failure(remote.events, "x" * limit("remote request's size")))
    head = f"POST / HTTP/1.1\r\nAuthorization: Bearer {LOOK}\r\nContent-Type: {CONTENT_TYPE}\r\n"
    with contextlib.closing(dial(url, f"{head}Content-Length: {2**20 + 1}\r\n\r\n".encode())) as sock:
        assert read_to_end(sock).startswith(b"HTTP/1.1 413")
    set_limit(monkeypatch, "remote answer's size", 500)
    error = failure(remote.events, "c")
    assert error.error_code == "too_large" and "ask for less" in str(error)
    assert remote.name == "hub"
