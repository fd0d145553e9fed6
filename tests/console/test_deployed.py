"""The console in Chromium, behind a proxy with TLS, on three gunicorn workers and on both databases."""

import http.client
import os
import socket
import ssl
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
import trustme
from console.desk import TOKEN, expire, failing_at, kill
from console.test_browser import browser  # noqa: F401
from playwright.sync_api import expect

pytestmark = [pytest.mark.slow, pytest.mark.posix("gunicorn")]

SITE = f"""
import os
from wsr_mq import QueueManager
from wsr_mq.console import wsgi_app
application = wsgi_app(QueueManager("main", os.environ["STORE"]), token="{TOKEN}", allow_changes=True)
"""


@pytest.fixture
def workers(qm, store, tmp_path):
    (tmp_path / "deployed.py").write_text(SITE)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, "-m", "gunicorn", "-w3", f"-bfd://{listener.fileno()}", "deployed"]
        environment = {**os.environ, "STORE": store, "HOME": str(tmp_path), "XDG_RUNTIME_DIR": str(tmp_path)}
        with subprocess.Popen(
            command, cwd=tmp_path, env=environment, pass_fds=[listener.fileno()]
        ) as process:
            try:
                yield listener.getsockname()
            finally:
                process.terminate()


@pytest.fixture
def proxy(workers):
    """It sends each post three times at once, and only while `gate` is open."""
    gate = threading.Event()
    gate.set()

    class Forward(BaseHTTPRequestHandler):
        def ask(self, body):
            headers = {name: value for name, value in self.headers.items() if name != "Host"}
            headers |= {"X-Forwarded-Prefix": "/mq", "X-Forwarded-Proto": "https, http"}
            upstream = http.client.HTTPConnection(*workers)
            upstream.request(self.command, self.path.removeprefix("/mq"), body, headers)
            with upstream.getresponse() as answer:
                content = answer.read()
            upstream.close()
            return answer, content

        def tell(self, answer, content):
            self.send_response_only(answer.status)
            for header in answer.getheaders():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(content)

        def do_GET(self):
            self.tell(*self.ask(None))

        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            gate.wait(60)
            with ThreadPoolExecutor() as pool:
                answers = list(pool.map(self.ask, [body] * 3))
            self.tell(*answers[-1])

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    trustme.CA().issue_cert("127.0.0.1").configure_cert(tls)
    with ThreadingHTTPServer(("127.0.0.1", 0), Forward) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield SimpleNamespace(url=f"https://127.0.0.1:{server.server_port}/mq/", gate=gate)
        gate.set()
        server.shutdown()


@pytest.fixture
def page(browser, proxy):  # noqa: F811
    errors = []
    with browser.new_context(ignore_https_errors=True) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.goto(f"{proxy.url}dead?token={TOKEN}")
        yield page
    assert errors == []


def click(page, role, name):
    with page.expect_navigation():
        page.get_by_role(role, name=name).click()


def test_a_working_day(page, proxy, qm, store, clock):
    assert [cookie["secure"] for cookie in page.context.cookies()] == [True]

    # A purge fails part-way, and then goes on with its progress in view.
    ids = expire(qm, clock, 1200)
    page.reload()
    click(page, "link", "1,200 messages")
    click(page, "link", "Purge the group")
    with failing_at(store, ids[700]):
        click(page, "button", "Purge 1,200 messages")
    expect(page.get_by_role("heading")).to_have_text("Purged 500 of 1,200, then the store failed")
    assert qm.depth("DMQ") == 700
    proxy.gate.clear()
    with page.expect_navigation():
        with page.expect_console_message(lambda line: line.text == "500 of 1,200 done"):
            page.evaluate(  # no locator can be asked while the page waits for its answer
                """() => {
                    const status = document.querySelector("#progress span");
                    const observer = new MutationObserver(() => console.log(status.textContent));
                    observer.observe(status, {childList: true});
                    setTimeout(() => document.querySelector("main button").click());
                }"""
            )
        proxy.gate.set()
    expect(page.get_by_role("heading")).to_have_text("Purged 1,200 messages")

    # An edit outlasts another's login page, a slip, and the end of the sign-in.
    [id] = kill(qm, {"a": 1}, queue="two\nlines")
    page.goto(f"{proxy.url}search?q={id}")
    click(page, "link", "Mend the body")
    page.get_by_label("Body").fill('{"😀": 1,\n"b" 2}')
    address = page.url
    page.route(
        "**/mend?*", lambda route: route.fulfill(content_type="text/html", body="A login page"), times=1
    )
    click(page, "button", "Save")
    page.goto(address)
    click(page, "button", "Save")
    expect(page.get_by_role("alert")).to_contain_text("line 2 column 5")
    page.wait_for_function("() => document.activeElement.selectionStart === 14")
    page.keyboard.type(":")
    page.context.clear_cookies()
    click(page, "button", "Save")
    page.get_by_label("token").fill(TOKEN)
    click(page, "button", "Sign in and make the change")
    expect(page.get_by_role("main")).to_contain_text("Mended and redrove 1 message on main")
    assert [message.body for message in qm.browse("two\nlines")] == [{"😀": 1, "b": 2}]

    # The page follows the call, and leaves the keyboard where it is.
    page.get_by_role("region", name="Events").focus()
    qm.receive("two\nlines", timeout=0)
    expect(page.get_by_role("main")).not_to_contain_text("follows the call")
    expect(page.get_by_role("region", name="Events")).to_be_focused()

    page.goto(f"{proxy.url}queue?m=0&queue=two%0Alines")
    click(page, "button", "Pause sending")
    assert qm.stats("two\nlines").paused_side == "send"
    click(page, "button", "Sign out")
    expect(page.get_by_role("heading")).to_have_text("Sign in")
