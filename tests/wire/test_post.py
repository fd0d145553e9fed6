"""POST /queues/NAME: bodies, options, refusals, and each peer's own token, queues and keys."""

import http.client
import io
import json
import tracemalloc
from contextlib import closing
from datetime import timedelta

import pytest
from wire.tools import TOKEN, address, call, envelope

from wsr_mq import ConfigurationError, diagnose, run_until_idle, trace
from wsr_mq._wire import inspection
from wsr_mq.hcsc import CallAdapter, Hcsc
from wsr_mq.http import wsgi_app

TOKENS = {"acme": "acme-token", "bolt": "bolt-token"}


@pytest.fixture
def app(hub):
    return wsgi_app(hub, queues=["requests", "missing", "DMQ"], token=TOKEN)


@pytest.mark.parametrize(
    ("content_type", "data", "body"),
    [
        ("application/json", '\ufeff{"茶": [1, 2.5]}'.encode(), {"茶": [1, 2.5]}),
        ("text/csv; charset=Shift_JIS", "茶,1".encode("cp932"), "茶,1"),
        ("text/csv; charset=GB2312", "镕".encode("gbk"), "镕"),
        ("text/csv; charset=euc-kr", "똠".encode("cp949"), "똠"),
        ("text/csv; charset=ks_c_5601-1987", "똠".encode("cp949"), "똠"),
        ("text/csv; charset=big5", "碁€".encode("cp950"), "碁€"),
        ("TEXT/plain", "thé".encode("utf-16"), "thé"),
        ("text/xml", b"<a/>", "<a/>"),
        ("application/xml", b"<a/>", b"<a/>"),
        ("", b"\xff", b"\xff"),
    ],
)
def test_the_content_type_chooses_the_body(hub, app, content_type, data, body):
    status, answer, _ = call(app, data=data, CONTENT_TYPE=content_type)
    message = hub.receive("requests", timeout=0)
    assert (status, answer, message.body) == (201, {"id": message.id}, body)


def test_options_are_those_of_a_send(hub, app, clock):
    same = {"properties": {"city": "東京"}, "priority": 7, "group": "g", "correlation_id": "c", "type": "t"}
    same["reply_to"] = "anywhere"
    at = (clock.now() + timedelta(seconds=5)).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    assert call(app, options={**same, "at": at, "ttl": 60})[0] == 201
    assert hub.receive("requests", timeout=0) is None
    clock.advance(5)
    message = hub.receive("requests", timeout=0)
    assert {name: getattr(message, name) for name in same} == same
    assert message.expires_at == message.timestamp + timedelta(seconds=60)


@pytest.mark.parametrize(
    ("request_", "status", "code"),
    [
        ({"CONTENT_TYPE": "application/x-www-form-urlencoded"}, 400, "bad_message"),
        ({"CONTENT_TYPE": "multipart/form-data; boundary=b"}, 400, "bad_message"),
        ({"CONTENT_TYPE": "text/plain", "data": b"\xe9"}, 400, "bad_message"),
        ({"HTTP_CONTENT_ENCODING": "gzip"}, 400, "bad_message"),
        ({"data": b"[NaN]"}, 400, "bad_message"),
        ({"options": [1]}, 400, "bad_option"),
        ({"options": {"persistent": False}}, 400, "bad_option"),
        ({"options": {"connection": None}}, 400, "bad_option"),
        ({"options": {"dedup_key": "k"}}, 400, "bad_option"),
        ({"options": {"at": "2030-01-01T00:00:00"}}, 400, "bad_option"),
        ({"options": {"delay": "5"}}, 400, "bad_option"),
        ({"options": {"priority": 10}}, 400, "bad_message"),
        ({"options": {"reply_to": "a", "collapse_key": "k"}}, 400, "bad_option"),
        ({"HTTP_IDEMPOTENCY_KEY": ""}, 400, "bad_option"),
        ({"QUERY_STRING": "delay=3600"}, 400, "bad_option"),
        ({"CONTENT_LENGTH": "", "wsgi.input_terminated": True, "data": b""}, 411, "length_required"),
        ({"queue": "DMQ"}, 400, "wrong_queue_kind"),
        ({"CONTENT_LENGTH": "3"}, 400, "bad_request"),
        ({"token": "wrong"}, 401, "unauthorized"),
        ({"HTTP_ORIGIN": "null"}, 403, "forbidden"),
        ({"queue": "missing"}, 404, "unknown_queue"),
        ({"REQUEST_METHOD": "GET"}, 405, "method_not_allowed"),
        ({"CONTENT_LENGTH": str(64 * 2**20 + 1)}, 413, "too_large"),
        ({"data": b"[" * 101 + b"]" * 101}, 413, "too_large"),
        ({"data": b"[" * 100_000 + b"]" * 100_000}, 413, "too_large"),
    ],
)
def test_a_refusal_is_json_and_stores_nothing(hub, app, request_, status, code):
    got, answer, _ = call(app, **request_)
    assert (got, answer["error"], sorted(answer)) == (status, code, ["error", "message"])
    assert hub.depth("requests") == 0


@pytest.mark.parametrize(
    ("text", "status"),
    [
        (r'{"a": {"a": "a", "b": "\": {"}, "b": [{"a": 1}, {"a": 0.1}], "}\\": "茶\ud83d\ude00"}', 201),
        ("[" * 100 + "]" * 100, 201),
        ("[" * 101 + "]" * 101, 413),
        (r'{"a": {"b": 1}, "\u0061" : 2}', 400),
        ("[0.12345678901234567890123]", 400),
        ("[NaN]", 400),
        ("[1,]", 400),
        ('["open', 400),
        ("1 2", 400),
        ("", 400),
    ],
    ids=lambda value: ascii(value)[:12],
)
def test_long_json_is_judged_as_short_json_is(hub, app, text, status):
    for padding in ("", " " * 2**19):
        assert call(app, data=(padding + text).encode("utf-16"))[0] == status
    bodies = [message.body for message in hub.browse("requests")]
    assert bodies == ([json.loads(text)] * 2 if status == 201 else [])


@pytest.mark.slow
def test_long_json_does_not_grow_many_times_over(app):
    data = b"[" + b"[]," * 2**19 + b"0]"
    tracemalloc.start()
    try:
        assert call(app, data=data)[0] == 201
        assert tracemalloc.get_traced_memory()[1] < 10 * len(data)
    finally:
        tracemalloc.stop()


def test_options_past_the_limit_of_headers_are_refused_in_json(url):
    headers = {"Authorization": f"Bearer {TOKEN}", "WSR-MQ-Options": json.dumps({"type": "x" * 40_000})}
    with closing(http.client.HTTPConnection(*address(url), timeout=20)) as connection:
        connection.request("POST", "/queues/requests", b"x", headers)
        answer = connection.getresponse()
        assert (answer.status, answer.headers["Content-Type"]) == (413, "application/json")
        assert json.load(answer)["error"] == "too_large"


@pytest.mark.parametrize(
    ("name", "again"),
    [
        ("WSR-MQ-Options", "wsr-mq-options"),
        ("Idempotency-Key", "Idempotency-Key"),
        ("Idempotency-Key", "Idempotency_Key"),
    ],
)
def test_a_repeated_header_is_refused(hub, url, name, again):
    with closing(http.client.HTTPConnection(*address(url), timeout=20)) as connection:
        connection.putrequest("POST", "/queues/requests")
        connection.putheader("Authorization", f"Bearer {TOKEN}")
        connection.putheader("Content-Length", "1")
        connection.putheader(name, "{}")
        connection.putheader(again, "{}")
        connection.endheaders(b"x")
        answer = connection.getresponse()
        assert (answer.status, hub.depth("requests")) == (400, 0)
        assert f"{name} is given more than once" in json.load(answer)["message"]


def test_a_web_page_may_not_inspect_either(hub):
    environ = {"REQUEST_METHOD": "POST", "CONTENT_TYPE": inspection.CONTENT_TYPE, "HTTP_ORIGIN": "null"}
    started = []
    app = wsgi_app(hub, inspect_token=TOKEN)
    app({**environ, "HTTP_AUTHORIZATION": f"Bearer {TOKEN}"}, lambda *start: started.extend(start))
    assert started[0] == "403 Forbidden"


def test_an_unlisted_queue_looks_missing(hub):
    unlisted = call(wsgi_app(hub, queues=["other"], token=TOKEN))
    hub.delete_queue("requests")
    assert call(wsgi_app(hub, queues=["requests"], token=TOKEN)) == unlisted


def test_a_full_paused_or_closed_destination_says_so(hub, app):
    hub.alter_queue("requests", capacity=1)
    first = call(app, HTTP_IDEMPOTENCY_KEY="k")
    status, answer, headers = call(app)
    assert (status, answer["error"], headers["Retry-After"]) == (429, "queue_full", "1")
    assert call(app, HTTP_IDEMPOTENCY_KEY="k") == first
    assert hub.send("requests", 1, dedup_key="k") == first[1]["id"]
    hub.pause("requests")
    assert call(app)[0] == 503
    hub.close()
    assert call(app)[0] == 503


@pytest.mark.parametrize("script_name, prefix", [("/mq", ""), ("", "/mq")])
def test_it_works_under_a_prefix(app, script_name, prefix):
    assert call(app, SCRIPT_NAME=script_name, PATH_INFO=f"{prefix}/queues/requests")[0] == 201


def test_a_manager_may_still_be_given_any_url(hub, shop, url):
    shop.connect("hub", f"{url}/queues/requests", token=TOKEN)
    shop.send("to_hub", {"item": "tea"})
    run_until_idle(shop)
    assert [message.body for message in hub.browse("requests")] == [{"item": "tea"}]


def test_each_peer_has_its_own_queues_and_keys(qm):
    for name in ("in", "own"):
        qm.create_queue(name)
    qm.create_topic("news")
    qm.subscribe("news", "in")
    app = wsgi_app(qm, token=TOKENS, queues={"acme": ["news", "own"], "bolt": ["news"]})
    assert [call(app, "own", token=token)[0] for token in TOKENS.values()] == [201, 404]
    qm.send("news", "local", dedup_key="k", collapse_key="c")
    for key in ("k", "k", "later"):
        for name, token in TOKENS.items():
            data = json.dumps(f"{name} {key}").encode()
            call(app, "news", data, {"collapse_key": "c"}, token, HTTP_IDEMPOTENCY_KEY=key)
        assert [message.body for message in qm.browse("in")] == ["local", f"acme {key}", f"bolt {key}"]
    call(app, "news", b"0", {"collapse_key": "c"}, TOKENS["acme"], HTTP_IDEMPOTENCY_KEY="k")
    assert "acme later" in [message.body for message in qm.browse("in")]


def test_a_token_proves_a_managers_name(hub, shop, start):
    url = start(token={"shop": "own", "acme": "other"}).url
    shop.connect("hub", url, token="other")
    sent = shop.send("to_hub", 1)
    run_until_idle(shop)
    assert hub.depth("requests") == 0
    assert "that token is for the peer 'acme'" in str(diagnose(sent, shop))
    shop.connect("hub", url, token="own")
    run_until_idle(shop, advance=True)
    assert hub.receive("requests", timeout=0).id == sent


def test_two_peers_may_choose_the_same_group_for_an_envelope(hub):
    app = wsgi_app(hub, token=TOKENS, queues=["requests"])
    data = envelope().encode()
    for token in [*TOKENS.values()] * 2:
        environ = {"REQUEST_METHOD": "POST", "CONTENT_TYPE": "text/xml", "CONTENT_LENGTH": str(len(data))}
        app({**environ, "wsgi.input": io.BytesIO(data), "HTTP_AUTHORIZATION": f"Bearer {token}"}, print)
    assert [hub.events(message.id)[0].facts["sender"] for message in hub.browse("requests")] == list(TOKENS)


@pytest.mark.parametrize(
    "options",
    [
        {"token": "sesame", "queues": {"acme": ["requests"]}},
        {"token": {}, "queues": ["requests"]},
        {"token": {"acme": "sesame", "bolt": "sesame"}, "queues": ["requests"]},
        {"token": {"acme": "sesame"}, "queues": {"acne": ["requests"]}},
        {"token": {"acme": "sesame"}, "queues": {"acme": "requests"}},
        {"token": {"acme": None}, "queues": ["requests"]},
        {"token": {"": "sesame"}, "queues": ["requests"]},
        {"token": {"acme": "sesame"}, "queues": ["requests"], "inspect_token": "sesame"},
    ],
)
def test_peers_that_could_be_confused_are_refused(hub, options):
    with pytest.raises(ConfigurationError) as caught:
        wsgi_app(hub, **options)
    assert "sesame" not in str(caught.value)


def test_a_posted_call_is_served_traced_and_diagnosed(hub):
    hub.create_queue("answers")
    Hcsc(hub, "requests").add_service("double", CallAdapter(lambda request: request.body * 2))
    app = wsgi_app(hub, token=TOKENS, queues=["requests", "answers"])
    properties = {"CSCServiceName": "double", "CSCCorrelationID": "c1", "CSCReplyToQueueName": "answers"}
    _, answer, _ = call(app, data=b"21", options={"properties": properties}, token=TOKENS["acme"])
    run_until_idle(hub)
    assert hub.receive("answers", timeout=0).body == 42
    for id in ("c1", answer["id"]):
        assert "sent to requests, in a post from acme" in str(trace(id, hub))
        assert diagnose(id, hub).state == "completed"
