"""The HTTP adapter, against a server that answers as each test says, and against FastAPI and Flask."""

import codecs
import dataclasses
import email.utils
from datetime import timedelta
from urllib.parse import quote

import pytest

from wsr_mq import ConfigurationError, diagnose, run_until_idle, trace
from wsr_mq.hcsc import Hcsc, HttpAdapter, Requester

JSON = "application/json"


@dataclasses.dataclass
class Order:
    sku: str
    count: int


class Hub:
    """One manager, whose reception tries three times, 1,000 s apart."""

    def __init__(self, manager):
        self.manager = manager
        manager.create_queue("requests", max_deliveries=3, backoff=1000)
        manager.create_queue("replies")
        self.hcsc = Hcsc(manager)
        self.requester = Requester(manager, "requests", reply_via="replies", replies="replies")

    def call(self, adapter, body="order", name="rest"):
        self.hcsc.add_service("rest", adapter)
        self.requester.send(name, body, client_correlation_id="k1")
        run_until_idle(self.manager, advance=True)
        return self.requester.reply("k1", timeout=0)

    def death(self):
        [message] = self.manager.browse("DMQ")
        return message.dead


@pytest.fixture
def hub(open_manager, clock):
    return Hub(open_manager("hub", clock=clock))


def answer_in_turn(service, clock, *answers):
    """Each answer is a status and headers. Returns a list that gets the time of each request."""
    times = []

    def respond(handler):
        status, headers = answers[min(len(times), len(answers) - 1)]
        times.append(clock.now())
        handler.send_response_only(status)
        for name, value in {"Content-Length": 0, **headers}.items():
            handler.send_header(name, value)
        handler.end_headers()

    service.respond = respond
    return times


@pytest.mark.slow
class TestOneCall:
    @pytest.fixture
    def new_store(self):
        """The store plays no part here."""
        return lambda: ":memory:"

    @pytest.mark.parametrize(
        ("body", "content_type", "data"),
        [
            ({"a": ["é", "\ud800"]}, JSON, '{"a":["é","\\ud800"]}'.encode()),
            (None, JSON, b"null"),
            ("é\r\n", "text/plain; charset=utf-8", "é\r\n".encode()),
            (b"\xff\0", "application/octet-stream", b"\xff\0"),
        ],
    )
    def test_a_body_is_sent_by_its_kind(self, hub, service, body, content_type, data):
        assert hub.call(HttpAdapter(service.url), body).body is None
        [(headers, sent)] = service.requests
        assert (headers["Content-Type"], sent) == (content_type, data)

    def test_the_users_headers_decide_the_type_charset_and_key(self, hub, service):
        own = {"content-type": "text/csv; charset=Shift_JIS", "idempotency-key": "mine"}
        hub.call(HttpAdapter(service.url, headers=own), "①")
        [(headers, sent)] = service.requests
        assert [headers.get_all(name) for name in own] == [[value] for value in own.values()]
        assert sent == "①".encode("cp932")

    def test_a_get_of_none_has_no_content(self, hub, service):
        hub.call(HttpAdapter(service.url, method="GET"), None)
        [(headers, sent)] = service.requests
        assert (headers["Content-Type"], sent) == (None, b"")

    def test_any_managers_name_fits_the_key(self, open_manager, clock, service):
        assert Hub(open_manager("本社", clock=clock)).call(HttpAdapter(service.url)).fault is None
        assert service.requests[0][0]["Idempotency-Key"].isascii()

    @pytest.mark.parametrize(
        ("content_type", "data", "body"),
        [
            (JSON, codecs.BOM_UTF8 + b'{"a": 0.10000000000000001}', {"a": 0.1}),
            ("Application/HAL+JSON", b"[1e22, 18446744073709551617]", [1e22, 2**64 + 1]),
            (JSON, "[1]".encode("utf-16"), [1]),
            (JSON, b"", None),
            ("text/csv; charset=ISO-8859-1", b"\xe9", "é"),
            ('text/plain; charset="Windows-31J"', "①".encode("cp932"), "①"),
            ("text/plain; charset=ISO-8859-1", "é".encode("utf-8-sig"), "é"),
            ("text/plain; charset=utf-32", "é".encode("utf-32"), "é"),
            ("application/xml", b"<a/>", b"<a/>"),
            ("", b"x", b"x"),
        ],
    )
    def test_a_2xx_is_the_reply(self, hub, service, content_type, data, body):
        service.answer(data, 201, content_type)
        assert hub.call(HttpAdapter(service.url)).body == body

    @pytest.mark.parametrize(
        ("content_type", "data", "headers", "cause"),
        [
            (JSON, "{", {}, "not JSON"),
            (JSON, '{"a": 1, "a": 2}', {}, "repeats the key 'a'"),
            (JSON, "[NaN]", {}, "NaN"),
            (JSON, "12345678901234567.89", {}, "would round"),
            (JSON, "1e400", {}, "would round"),
            (JSON, "1e-400", {}, "would round"),
            (JSON, "[" * 101 + "]" * 101, {}, "100 levels"),
            (JSON, "[" * 200_000, {}, "too deeply"),
            ("text/plain", b"caf\xe9", {}, "byte 3"),
            ("text/plain; charset=martian", "x", {}, "'martian' is unknown"),
            ("text/plain; charset=unicode_escape", "x", {}, "is unknown"),
            ("text/plain; charset=utf-16", b"x\0", {}, "byte order"),
            (JSON, "[1, 2]", {"Content-Encoding": "gzip"}, "Content-Encoding"),
            (JSON, "1", {"Content-Length": 2**26 + 1}, "over the limit"),
            (JSON, "1", {"Content-Length": 9, "Connection": "close"}, "failed"),
        ],
        ids=lambda value: str(value)[:20],
    )
    def test_an_unreadable_2xx_is_not_posted_again(self, hub, service, content_type, data, headers, cause):
        service.answer(data, 200, content_type, **headers)
        assert hub.call(HttpAdapter(service.url)) is None
        assert cause in hub.death().error.text
        assert "may have done its work" in hub.death().error.text
        assert len(service.requests) == 1

    @pytest.mark.parametrize(("data", "detail"), [('{"a": 1}', {"a": 1}), ("<p>no", "<p>no"), ("", None)])
    def test_a_4xx_is_a_fault(self, hub, service, data, detail):
        service.answer(data, 404, JSON)
        fault = hub.call(HttpAdapter(service.url)).fault
        assert (fault.code, fault.detail, len(service.requests)) == ("http_404", detail, 1)

    @pytest.mark.parametrize(
        ("status", "headers"),
        [(status, {}) for status in (401, 407, 408, 429, 500, 503)]
        + [(403, {"Retry-After": "soon"}), (307, {"Location": "/elsewhere"})],
    )
    def test_any_other_answer_is_retried_with_one_key(self, hub, service, status, headers):
        service.answer("", status, **headers)
        assert hub.call(HttpAdapter(service.url)) is None
        assert (hub.death().error.type, len(service.requests)) == ("SendError", 3)
        assert len({headers["Idempotency-Key"] for headers, _ in service.requests}) == 1
        diagnosis = diagnose("k1", hub.manager)
        assert (diagnosis.state, diagnosis.role) == ("dead", "hcsc")
        assert f"HTTP {status}" in diagnosis.cause
        assert f"HTTP {status}" in str(trace("k1", hub.manager))

    @pytest.mark.parametrize(
        ("headers", "seconds"),
        [
            ({"Retry-After": "0"}, 0),
            ({"Retry-After": "9" * 400}, 7 * 86400),
            ({"Retry-After": "-5"}, 1000),
            ({"Retry-After": "Sun Nov  6 08:50:00 1994", "Date": "Sun, 06 Nov 1994 08:49:30 GMT"}, 30),
            ({"Retry-After": "Sunday, 06-Nov-94 08:49:37 GMT"}, 0),
        ],
    )
    def test_the_forms_of_retry_after(self, hub, service, clock, headers, seconds):
        times = answer_in_turn(service, clock, (503, headers), (204, {}))
        hub.call(HttpAdapter(service.url))
        assert times[1] - times[0] == timedelta(seconds=seconds)

    def test_with_no_date_the_managers_clock_counts(self, hub, service, clock):
        until = clock.now().replace(microsecond=0) + timedelta(seconds=90)
        times = answer_in_turn(service, clock, (429, {"Retry-After": email.utils.format_datetime(until)}))
        hub.call(HttpAdapter(service.url))
        assert times[1] == until

    @pytest.mark.parametrize("value", ["../admin", "%2E%2e", "a#b", "a\r\nX-Evil: 1"])
    def test_a_value_that_would_change_the_url_is_not_sent(self, hub, service, value):
        assert hub.call(HttpAdapter(lambda request: f"{service.url}/{request.body}"), value) is None
        assert (hub.death().error.type, service.requests) == ("SendError", [])

    @pytest.mark.parametrize("failure", [200, 404, 500, "hang up", "function"])
    def test_no_secret_is_shown(self, hub, service, capsys, caplog, failure):
        url = service.url.replace("//", "//me:s3cret@") + "/s3cret?key=s3cret"
        if failure == "hang up":
            service.respond = lambda handler: setattr(handler, "close_connection", True)
        elif failure == "function":
            url = lambda request: {}["s3cret"]  # noqa: E731
        else:
            service.answer("no /s3cret here", failure, JSON)
        adapter = HttpAdapter(url, headers={"X-Key": "s3cret"})
        reply = hub.call(adapter)
        errors = [message.dead.error for message in hub.manager.browse("DMQ")]
        assert errors or reply.fault
        shown = [adapter, reply, trace("k1", hub.manager), diagnose("k1", hub.manager), capsys.readouterr()]
        shown += [caplog.text, *((error.text, error.traceback) for error in errors)]
        assert "s3cret" not in "".join(f"{each}{each!r}" for each in shown)

    @pytest.mark.parametrize(
        "options",
        [{"method": "GET /x"}, {"timeout": 0}, {"headers": {"A": "b\r\nc"}}, {"ssl_context": 1}, {"url": 7}],
    )
    def test_a_wrong_option_is_refused_at_once(self, options):
        with pytest.raises(ConfigurationError):
            HttpAdapter(**{"url": lambda request: "", **options})


@pytest.mark.parametrize("attempts", [None, 3])
@pytest.mark.parametrize("how", ["invoke", "start"])
def test_retry_after_replaces_the_backoff_in_a_process(hub, service, clock, how, attempts):
    @hub.hcsc.process("order", persistent=True)
    def order(request, process):
        if how == "start":
            process.start("rest", "x", attempts=attempts).result()
        else:
            process.invoke("rest", "x", attempts=attempts)
        return "done"

    times = answer_in_turn(service, clock, (429, {"Retry-After": 7}), (500, {}), (204, {}))
    assert hub.call(HttpAdapter(service.url), name="order").body == "done"
    assert [(time - times[0]).total_seconds() for time in times] == [0, 7, 1007]


def test_a_one_way_call_is_a_webhook_with_retries_and_a_dead_queue(hub, service, clock):
    times = answer_in_turn(service, clock, *[(409, {"Retry-After": 7})] * 3, (204, {}))
    hub.hcsc.add_service("hook", HttpAdapter(service.url))
    Requester(hub.manager, "requests").send("hook", {"paid": 1})
    run_until_idle(hub.manager, advance=True)
    assert [(time - times[0]).total_seconds() for time in times] == [0, 7, 14]
    assert "HTTP 409 and asked for a wait of 7 s" in hub.death().error.text
    hub.manager.redrive("DMQ")
    run_until_idle(hub.manager, advance=True)
    assert (len(times), hub.manager.depth("DMQ"), hub.manager.depth("requests")) == (4, 0, 0)
    assert len({headers["Idempotency-Key"] for headers, _ in service.requests}) == 1


@pytest.mark.slow
def test_the_4xx_of_a_one_way_call_is_a_fault_with_no_reply_queue(hub, service):
    service.answer("", 404)
    hub.hcsc.add_service("hook", HttpAdapter(service.url))
    Requester(hub.manager, "requests").send("hook", {"paid": 1})
    run_until_idle(hub.manager, advance=True)
    assert len(service.requests) == 3
    assert "HTTP 404" in hub.death().error.text
    assert "CSCReplyToQueueName" not in hub.death().error.text
    [dead] = hub.manager.browse("DMQ")
    advice = str(diagnose(dead.id, hub.manager))
    assert "once that is mended, on 'hub': redrive(" in advice
    assert "purge" not in advice
    service.answer("", 204)
    hub.manager.redrive()
    run_until_idle(hub.manager)
    assert diagnose(dead.id, hub.manager).state == "completed"


@pytest.mark.slow
@pytest.mark.parametrize("headers", [{}, {"Content-Encoding": "br"}])
def test_a_webhook_completes_though_its_2xx_cannot_be_read(hub, service, headers):
    service.answer("OK", 200, JSON, **headers)
    hub.hcsc.add_service("hook", HttpAdapter(service.url))
    id = Requester(hub.manager, "requests").send("hook", {"paid": 1})
    run_until_idle(hub.manager, advance=True)
    assert (len(service.requests), diagnose(id, hub.manager).state) == (1, "completed")


@pytest.mark.slow
@pytest.mark.parametrize(("count", "code"), [(2, None), ("many", "http_422")])
def test_fastapi(hub, service, count, code):
    from fastapi import FastAPI
    from fastapi.testclient import TestClient

    app = FastAPI()

    @app.put("/orders")
    def put(order: Order):
        return {"total": order.count * 3, "sku": order.sku}

    def relay(handler):
        answer = TestClient(app).put("/orders", content=handler.body, headers=dict(handler.headers))
        service.answer(answer.content, answer.status_code, answer.headers["Content-Type"])
        service.respond(handler)

    service.respond = relay
    reply = hub.call(HttpAdapter(service.url, method="PUT"), {"sku": "茶", "count": count})
    if code:
        assert (reply.fault.code, reply.fault.detail["detail"][0]["loc"]) == (code, ["body", "count"])
    else:
        assert reply.body == {"total": 6, "sku": "茶"}


@pytest.mark.slow
def test_flask_gets_a_quoted_value_as_it_was(hub, serving):
    import flask
    from werkzeug.serving import make_server

    app = flask.Flask("stock")

    @app.get("/stock/<path:sku>")
    def get(sku):
        return {"sku": sku, "depot": flask.request.args["depot"]}

    base = f"http://127.0.0.1:{serving(make_server('127.0.0.1', 0, app)).server_port}"

    def url(request):
        value = quote(request.body, safe="")
        return f"{base}/stock/{value}?depot={value}"

    value = "茶 a/b?c=d&e#f@g%41\t"
    assert hub.call(HttpAdapter(url, method="GET"), value).body == {"sku": value, "depot": value}
