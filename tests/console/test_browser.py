"""`wsr-mq demo --console` in Chromium. Each test also fails on a script, CSP or loading error."""

import http.client
import os
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from wsr_mq import QueueManager

pytestmark = pytest.mark.slow
expect.set_options(timeout=30_000)

TOKEN = "open-sesame-open-sesame"
PREFIX = "/ops/mq"


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:
        yield browser


@pytest.fixture
def demo(tmp_path):
    command = [sys.executable, "-m", "wsr_mq", "demo", tmp_path, "--console"]
    environment = {**os.environ, "WSR_MQ_CONSOLE_TOKEN": TOKEN}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield SimpleNamespace(url=process.stdout.readline().strip(), folder=tmp_path)
        finally:
            process.kill()


@pytest.fixture
def proxy(demo):
    """Strips a prefix and rewrites Host, as nginx does. It serves nothing outside the prefix."""

    class Forward(BaseHTTPRequestHandler):
        def do_GET(self):
            if not self.path.startswith(f"{PREFIX}/"):
                return self.send_error(404)
            headers = {name: value for name, value in self.headers.items() if name != "Host"}
            headers |= {"X-Forwarded-Prefix": PREFIX, "X-Forwarded-Host": self.headers["Host"]}
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            upstream = http.client.HTTPConnection(urlsplit(demo.url).netloc)
            upstream.request(self.command, self.path.removeprefix(PREFIX), body or None, headers)
            with upstream.getresponse() as answer:
                self.send_response_only(answer.status)
                for header in answer.getheaders():
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(answer.read())
            return upstream.close()

        do_POST = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Forward) as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield f"http://127.0.0.1:{server.server_port}{PREFIX}/"
        server.shutdown()


@pytest.fixture
def page(browser, demo):
    problems, hosts = [], set()
    with browser.new_context() as context:
        page = context.new_page()
        page.on("console", lambda line: line.type in ("error", "warning") and problems.append(line.text))
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on("request", lambda request: hosts.add(urlsplit(request.url).netloc))
        yield page
    assert [problem for problem in problems if "status of 401" not in problem] == []  # the sign-in page
    assert len(hosts) == 1


def tab_to(page, target):
    expect(target).to_be_visible()
    for _ in range(40):
        if target.evaluate("element => element === document.activeElement"):
            return
        page.keyboard.press("Tab")
    pytest.fail(f"Tab does not reach {target}")


def enter(page, target, text=""):
    tab_to(page, target)
    page.keyboard.type(text)
    with page.expect_navigation():
        page.keyboard.press("Enter")


def test_a_link_to_a_call_asks_for_the_token_and_then_shows_that_call(page, demo):
    page.goto(f"{demo.url}search?q=case-1")
    enter(page, page.get_by_label("token"), "wrong")
    expect(page.get_by_role("alert")).to_contain_text("not this console's token")
    enter(page, page.get_by_label("token"), TOKEN)
    expect(page.get_by_label("Diagnosis")).to_contain_text("the card has expired")
    assert page.evaluate("document.cookie") == ""


@pytest.mark.parametrize("proxied", [False, True])
def test_an_order_number_and_a_keyboard_are_enough_to_mend_a_call(page, demo, request, proxied):
    root = request.getfixturevalue("proxy") if proxied else demo.url
    page.goto(f"{root}?token={TOKEN}")
    assert page.url == root
    enter(page, page.get_by_role("searchbox"), "case-2")
    expect(page.get_by_label("Diagnosis")).to_contain_text("no exchange rate for CHF")
    enter(page, page.get_by_role("link", name="Mend the body"))
    body = page.get_by_label("Body")
    tab_to(page, body)
    mended = body.input_value().replace("CHF", "JPY")
    page.keyboard.press("ControlOrMeta+A")
    page.keyboard.type(mended)
    enter(page, page.get_by_role("button", name="redrive 1 message"))
    expect(page.get_by_label("Diagnosis").get_by_role("heading", level=2)).to_contain_text("completed")
    assert page.url.startswith(root)


def test_the_overview_refreshes_itself_and_keeps_what_is_being_typed(page, demo):
    page.goto(f"{demo.url}?token={TOKEN}")
    page.get_by_role("searchbox").fill("half an id")
    with QueueManager("shop", demo.folder / "shop.db") as shop:
        shop.create_queue("注文")
    expect(page.get_by_role("link", name="注文")).to_be_visible()
    expect(page.get_by_role("searchbox")).to_have_value("half an id")


def test_a_queues_page_refreshes_its_state_and_keeps_a_half_typed_selector(page, demo):
    with QueueManager("shop", demo.folder / "shop.db") as shop:
        shop.create_queue("jobs")
        page.goto(f"{demo.url}queue?m=0&queue=jobs&token={TOKEN}")
        page.get_by_label("Selector").fill("region =")
        shop.pause("jobs", "send")
    expect(page.get_by_text("Paused for sending")).to_be_visible()
    expect(page.get_by_label("Selector")).to_have_value("region =")


def test_no_screen_is_wider_than_a_phone(page, demo):
    with QueueManager("shop", demo.folder / "shop.db") as shop:
        shop.create_queue("W" * 100)
        shop.send("W" * 100, "W" * 500, correlation_id="W" * 100, properties={"W" * 100: "注文" * 100})
    page.set_viewport_size({"width": 360, "height": 740})
    waiting, widths = [f"{demo.url}search?q=case-2&token={TOKEN}"], {}
    while waiting:
        address = waiting.pop()
        kind = (urlsplit(address).path, "WWW" in address)
        if kind not in widths:
            page.goto(address)
            widths[kind] = page.evaluate("document.documentElement.scrollWidth")
            waiting += page.evaluate("[...document.links].filter(a => a.pathname).map(a => a.href)")
    assert len(widths) > 10
    assert {kind: width for kind, width in widths.items() if width > 360} == {}


def test_the_colours_follow_the_systems_light_or_dark(page, demo):
    def brightness(scheme, part):
        page.emulate_media(color_scheme=scheme)
        colour = page.evaluate(f"getComputedStyle(document.body).{part}")
        return sum(map(int, colour.removeprefix("rgb(").removesuffix(")").split(","))) / 3

    page.goto(f"{demo.url}?token={TOKEN}")
    assert brightness("light", "color") < 80 < 180 < brightness("light", "backgroundColor")
    assert brightness("dark", "backgroundColor") < 80 < 180 < brightness("dark", "color")
