"""The console is closed, and safe to look at. The tests crawl it, so they cover each new screen too."""

import re
import time
from html.parser import HTMLParser
from urllib.parse import parse_qsl, urlencode, urljoin, urlsplit

import attrs
import pytest

from wsr_mq import ConfigurationError, QueueManager, run_until_idle
from wsr_mq.console import wsgi_app
from wsr_mq.testing import VirtualClock

TOKEN = "open-sesame-open-sesame"
BEARER = {"Authorization": f"Bearer {TOKEN}"}
MARKUP = "\"'><xss a=1>{{7*7}}&amp;注文"
CONTROLS = f"</textarea>{MARKUP}\x00\x1b\u202e"
ODD = ["", "-1", "9" * 30, "9" * 5000, "nan", "²", "\x00", "a = ", "(" * 3000, CONTROLS, b"\xff\xed\xa0\x80"]


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.text, self.tags, self.links, self.forms = text, [], [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        found = dict(attributes)
        self.tags.append((tag, found))
        self.links += [found[name] for name in ("href", "src", "action", "formaction") if name in found]
        if tag == "form":
            self.forms.append((found.get("method", "get").upper(), found.get("action", ""), {}))
        elif tag in ("input", "textarea", "select", "button") and "name" in found:
            self.forms[-1][2][found["name"]] = found.get("value") or ""


def crawl(client, prefix="", **options):
    """Every page that a link or a GET form leads to, by its address."""
    pages, waiting = {}, [f"{prefix}/", f"{prefix}/search?{urlencode({'q': MARKUP})}"]
    seen = set(waiting)
    while waiting:
        address = waiting.pop()
        with client.get(address.removeprefix(prefix), **options) as response:
            assert response.status_code in (200, 302, 303, 409), address  # 409: a body that no form can mend
            assert "default-src 'none'" in response.headers["Content-Security-Policy"]
            links = [response.location] if response.location else []
            if response.mimetype == "text/html" and not links:
                page = pages[address] = Page(response.text)
                actions = [action for _, action, _ in page.forms]
                links = [link for link in page.links if link not in actions]
                links += [
                    f"{urlsplit(action).path}?{urlencode(fields)}"
                    for method, action, fields in page.forms
                    if method == "GET" and "q" not in fields
                ]
        for link in links:
            target = urljoin(address, link).partition("#")[0]
            assert target.startswith(f"{prefix}/") and not target.startswith("//"), (address, link)
            if target not in seen:
                seen.add(target)
                waiting.append(target)
    return pages


def changes(pages):
    return [
        (urljoin(address, action), fields)
        for address, page in pages.items()
        for method, action, fields in page.forms
        if method == "POST" and not action.endswith("/sign-out")
    ]


def state(qm):
    return [(attrs.asdict(qm.stats(queue)), list(qm.browse(queue))) for queue in qm.queues()]


@pytest.fixture
def qm():
    """Markup in each place that takes users' text, in a waiting message and in dead ones."""
    with QueueManager(f"m{MARKUP}", ":memory:", clock=VirtualClock()) as qm:
        qm.create_queue(MARKUP, max_deliveries=1)
        qm.create_queue(f"waiting/../?#%{MARKUP}")
        qm.create_transfer_queue("out", manager=f"far{MARKUP}", queue=MARKUP)

        @qm.listener(MARKUP)
        def fail(message, context):
            raise type(MARKUP, (Exception,), {})(f"{CONTROLS}\ud800")

        headers = {"correlation_id": MARKUP, "type": MARKUP, "properties": {"note": CONTROLS}}
        for body in (CONTROLS, {CONTROLS: CONTROLS}, CONTROLS.encode() + b"\xff"):
            qm.send(MARKUP, body, **headers)
        qm.send(f"waiting/../?#%{MARKUP}", CONTROLS, group=MARKUP, **headers)
        run_until_idle(qm)
        yield qm


@pytest.fixture
def app(qm):
    return wsgi_app(qm, token=TOKEN, allow_changes=True)


@pytest.fixture
def client(app):
    return app.test_client()


@pytest.fixture
def signed_in(client):
    assert client.post("/", data={"token": TOKEN}).status_code == 303
    return client


def routes(app):
    return [
        (method, re.sub(r"<any\((\w+)[^>]*>", r"\1", rule.rule))
        for rule in app.url_map.iter_rules()
        for method in rule.methods
        if rule.endpoint != "static"
    ]


@pytest.mark.parametrize("token", ["", None, " padded ", "合言葉"])
def test_there_is_no_console_without_a_usable_token(qm, token):
    with pytest.raises(ConfigurationError):
        wsgi_app(qm, token=token)


@pytest.mark.parametrize(
    "given", ["", "Bearer", "Bearer wrong", f"Basic {TOKEN}", f"Bearer {TOKEN}x", "Bearer é"]
)
def test_every_route_needs_the_token(app, client, given):
    assert len(routes(app)) > 10
    for method, path in [*routes(app), ("GET", "/nowhere")]:
        response = client.open(path, method=method, headers={"Authorization": given}, query_string="token=no")
        assert response.status_code == 401, (method, path)
        assert "xss" not in response.text
        assert "Set-Cookie" not in response.headers


def test_signing_in_leads_to_the_page_asked_for_and_keeps_the_token_out_of_the_browser(client):
    response = client.post("/search?q=7&token=outdated", data={"token": TOKEN})
    assert (response.status_code, response.location) == (303, "/search?q=7")
    cookie = response.headers["Set-Cookie"]
    assert "HttpOnly" in cookie and "SameSite=Lax" in cookie and TOKEN not in cookie
    assert client.get("/").status_code == 200


@pytest.mark.parametrize("path", ["/", "/%2Fexample.invalid", "/%5Cexample.invalid"])
def test_signing_in_never_leads_elsewhere(client, path):
    assert client.get(f"{path}?token={TOKEN}").location == "/"


def test_a_cookie_cannot_be_prolonged_and_ends_with_its_time_or_its_token(qm, app, monkeypatch):
    cookie = app.test_client().get(f"/?token={TOKEN}").headers["Set-Cookie"].partition(";")[0]

    def status(app, cookie):
        return app.test_client(use_cookies=False).get("/", headers={"Cookie": cookie}).status_code

    assert status(app, cookie) == 200
    assert status(app, cookie.replace("=", "=9", 1)) == 401
    assert status(wsgi_app(qm, token="another" * 3), cookie) == 401
    later = time.time() + 12 * 3600 + 1
    monkeypatch.setattr(time, "time", lambda: later)
    assert status(app, cookie) == 401


@pytest.mark.slow
def test_a_change_is_refused_unless_it_comes_from_the_consoles_own_page(qm, signed_in):
    found, before = changes(crawl(signed_in)), state(qm)
    assert found
    for headers in (
        {},
        {"Origin": "null"},
        {"Origin": "null", "X-Forwarded-Host": ""},
        {"Origin": "http://localhost:81"},
        {"Origin": "http://localhost.example.invalid"},
        {"Origin": "http://["},
        {"Referer": "http://example.invalid/localhost"},
        {"Sec-Fetch-Site": "same-site", "Origin": "http://localhost"},
        {"Origin": "http://example.invalid", **BEARER},
    ):
        for action, fields in found:
            assert signed_in.post(action, data=fields, headers=headers).status_code == 403, (action, headers)
    assert state(qm) == before
    for action, fields in found:
        assert signed_in.post(action, data=fields, headers={"Origin": "http://localhost"}).status_code != 403
    assert state(qm) != before


@pytest.mark.slow
def test_without_allow_changes_the_server_refuses_each_change(qm, client):
    found, before = changes(crawl(client, headers=BEARER)), state(qm)
    closed = wsgi_app(qm, token=TOKEN).test_client()
    assert {closed.post(action, data=fields, headers=BEARER).status_code for action, fields in found} == {403}
    assert changes(crawl(closed, headers=BEARER)) == []
    assert state(qm) == before


@pytest.mark.slow
def test_looking_changes_nothing_and_each_page_shows_users_text_as_text(qm, client):
    before = state(qm)
    pages = crawl(client, headers=BEARER)
    assert state(qm) == before
    assert sum("&lt;xss" in page.text for page in pages.values()) > 10
    for address, page in pages.items():
        assert not set(page.text) & set("\x00\x1b"), address
        shown = re.sub(r"(?s)<textarea.*?</textarea>", "", page.text)  # a body to edit must stay as it is
        assert "\u202e" not in shown, address
        for tag, attributes in page.tags:
            assert tag not in ("xss", "style"), address
            assert tag != "script" or "src" in attributes, address
            assert not [name for name in attributes if name.startswith("on") or name == "style"], address


@pytest.mark.slow
@pytest.mark.parametrize(
    "mount", [{"base_url": "http://localhost/ops/mq"}, {"headers": {"X-Forwarded-Prefix": "/ops/mq/"}}]
)
def test_under_a_prefix_every_link_form_and_redirect_stays_under_it(client, mount):
    response = client.get(f"/?token={TOKEN}", **mount)
    assert response.location == "/ops/mq/"
    assert "Path=/ops/mq;" in response.headers["Set-Cookie"]
    options = {**mount, "headers": {**mount.get("headers", {}), **BEARER}}
    for action, fields in changes(crawl(client, "/ops/mq", **options)):
        assert action.startswith("/ops/mq/")
        location = client.post(action.removeprefix("/ops/mq"), data=fields, **options).location
        assert location is None or location.startswith("/ops/mq/")


@pytest.mark.parametrize("prefix", ["//example.invalid", "/\\example.invalid", "/..", '/"><xss>', "/a;b"])
def test_a_forwarded_prefix_that_is_no_plain_path_is_ignored(client, prefix):
    assert client.get(f"/?token={TOKEN}", headers={"X-Forwarded-Prefix": prefix}).location == "/"


def test_a_forwarded_prefix_goes_before_the_mount(client):
    mount = {"base_url": "http://localhost/mq", "headers": {"X-Forwarded-Prefix": "/app"}}
    assert client.get(f"/?token={TOKEN}", **mount).location == "/app/mq/"


@pytest.mark.parametrize("schemes", ["https", "https, https", "https,http"])
def test_behind_tls_the_cookie_is_for_tls_only(client, schemes):
    response = client.get(f"/?token={TOKEN}", headers={"X-Forwarded-Proto": schemes})
    assert "Secure" in response.headers["Set-Cookie"]


@pytest.mark.slow
def test_no_odd_value_in_a_query_or_a_form_is_a_server_error(client):
    pages = crawl(client, headers=BEARER)
    asked = [("GET", address, {}) for address in pages] + [("POST", *change) for change in changes(pages)]
    kinds = {}
    for method, address, fields in asked:
        parts = urlsplit(address)
        fields = dict(parse_qsl(parts.query, keep_blank_values=True)) | fields
        kinds[(method, parts.path, *sorted(fields))] = fields
    failed = []
    for (method, path, *names), fields in kinds.items():
        for name in names:
            without = {key: value for key, value in fields.items() if key != name}
            for sent in [without, *({**fields, name: value} for value in ODD)]:
                place = {"query_string" if method == "GET" else "data": urlencode(sent)}
                kind = "application/x-www-form-urlencoded"
                response = client.open(path, method=method, headers=BEARER, content_type=kind, **place)
                if response.status_code >= 500 or (
                    response.mimetype == "text/html" and "<xss" in response.text
                ):
                    failed.append((method, path, name, repr(sent.get(name))[:20]))
    assert failed == []


def test_a_token_has_at_least_16_characters(qm):
    with pytest.raises(ConfigurationError, match="at least 16"):
        wsgi_app(qm, token="t" * 15)
    assert wsgi_app(qm, token="t" * 16).test_client().get("/?token=" + "t" * 16).status_code == 303
