"""Who may write what, and what a client cannot do to the server."""

import select
import socket
import ssl
import threading
import tracemalloc
from wsgiref.simple_server import WSGIRequestHandler, make_server
from wsgiref.validate import validator

import pytest
import trustme
from internals import set_limit
from support import bodies, eventually
from wire.tools import LONE, TEA, TOKEN, address, envelope, forward, head, post, read_to_end

from wsr_mq import ConfigurationError, JMSException, run_until_idle
from wsr_mq.http import Remote, serve, wsgi_app

CHUNKED = head(5).replace(b"Content-Length", b"Transfer-Encoding: chunked\r\nContent-Length")


@pytest.fixture(scope="module")
def authority():
    return trustme.CA()


@pytest.fixture
def serving(authority):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.configure_trust(context)
    return context


@pytest.fixture
def trusting(authority):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authority.configure_trust(context)
    return context


def attempt(shop, url, **options):
    """Returns the error, if a new message and those before it are still waiting."""
    shop.connect("hub", url, **{"token": TOKEN, **options})
    shop.send("to_hub", "order")
    run_until_idle(shop)
    return shop.depth("to_hub") and shop.stats("to_hub").last_error.text


def later_attempt(shop, clock, url, **options):
    clock.advance(300)
    return attempt(shop, url, **options)


@pytest.mark.parametrize(
    "authorization", [None, "Bearer", "Bearer é", f"Bearer {TOKEN}x", f"Basic {TOKEN}", TOKEN]
)
def test_a_request_without_the_token_is_refused(url, hub, logs, authorization):
    assert (post(url, LONE, authorization=authorization)[0], hub.depth("requests")) == (401, 0)
    assert TOKEN not in repr(logs)


def test_a_queue_that_is_not_listed_looks_the_same_as_a_missing_one(url, hub):
    text = envelope(fields='{"queue": "private"}')
    missing = post(url, text)
    hub.create_queue("private")
    assert (post(url, text), missing[0], hub.depth("private")) == (missing, 409, 0)


@pytest.mark.parametrize("verify_mode", [None, ssl.CERT_NONE, ssl.CERT_OPTIONAL])
@pytest.mark.parametrize("host", ["0.0.0.0", "::", "0"])
def test_it_does_not_start_beyond_loopback_without_a_token_or_client_certificates(
    start, serving, host, verify_mode
):
    serving.verify_mode = verify_mode or ssl.CERT_NONE
    with pytest.raises(ConfigurationError, match="give a token") as caught:
        start(host=host, token=None, ssl_context=None if verify_mode is None else serving)
    assert caught.value.error_code == "unguarded_server"


def test_it_listens_on_loopback_by_default_and_needs_no_token_there(start):
    url = start(token=None).url
    assert (address(url)[0], post(url, LONE, authorization=None)[0]) == ("127.0.0.1", 200)


@pytest.mark.parametrize(
    "options",
    [
        {"queues": "requests"},
        {"queues": []},
        {"queues": None},
        {"queues": [5]},
        {"token": ""},
        {"port": "80"},
        {"port": 65536},
        {"host": ""},
        {"ssl_context": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)},
    ],
    ids=lambda options: next(iter(options)),
)
def test_a_bad_option_is_refused(start, options):
    with pytest.raises(ConfigurationError, match=r"token|queue|port|host|ssl_context"):
        start(**options)


def test_a_port_in_use_is_reported(start, url):
    with pytest.raises(ConfigurationError, match="cannot listen"):
        start(port=address(url)[1])


def test_the_client_verifies_the_servers_authority_and_name(
    start, shop, hub, clock, authority, serving, trusting
):
    url = start(ssl_context=serving).url
    assert "CERTIFICATE_VERIFY_FAILED" in attempt(shop, url)
    misnamed = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("other.example").configure_cert(misnamed)
    assert "mismatch" in later_attempt(shop, clock, start(ssl_context=misnamed).url, ssl_context=trusting)
    assert later_attempt(shop, clock, url.replace("https", "http"))
    assert hub.depth("requests") == 0
    assert not later_attempt(shop, clock, url, ssl_context=trusting)
    assert hub.depth("requests") == 4


def test_client_certificates_stand_in_for_a_token(start, shop, hub, clock, authority, serving, trusting):
    serving.verify_mode = ssl.CERT_REQUIRED
    url = start(token=None, ssl_context=serving).url
    assert attempt(shop, url, token=None, ssl_context=trusting)
    assert hub.depth("requests") == 0
    authority.issue_cert("shop.example").configure_cert(trusting)
    assert not later_attempt(shop, clock, url, token=None, ssl_context=trusting)


@pytest.mark.parametrize(
    ("start_of_request", "status"),
    [
        (head(10**12), 413),
        (head(50 * 2**20, token="wrong"), 401),
        (head(-5), 411),
        (CHUNKED + b"100001\r\n", 411),
        (CHUNKED + b"tea\r\n", 400),
        (CHUNKED + b"1;" + b"x" * 40_000, 400),
        (head(5).replace(b"POST", b"GET"), 405),
        (head(5, token="x" * 40_000), 413),
        (b"POST / HTTP/1.1\r\n folded\r\n\r\n", 400),
        (b"POST //[ HTTP/1.1\r\n\r\n", 400),
        (b"\x16\x03\x01\r\n", 400),
    ],
    ids=lambda value: value if isinstance(value, int) else "",
)
def test_a_bad_request_is_refused_without_waiting_for_its_body(
    url, dial, monkeypatch, start_of_request, status
):
    set_limit(monkeypatch, "server's patience", 600)
    assert read_to_end(dial(url, start_of_request)).startswith(f"HTTP/1.1 {status} ".encode())


def test_a_proxy_may_pass_requests_on_in_chunks(url, shop, hub, fake):
    def in_chunks(request):
        whole = request.body
        request.body = (whole[at : at + 100] for at in range(0, len(whole), 100))
        return forward(request, url)

    shop.send("to_hub", "first")
    assert not attempt(shop, fake(in_chunks).url)
    assert bodies(hub, "requests") == ["first", "order"]


def test_what_follows_the_last_chunk_is_not_taken_for_a_request(url, dial):
    chunks = f"{len(LONE):x}\r\n{LONE}\r\n0\r\nX-Trailer: 1\r\n\r\n".encode()
    answers = read_to_end(dial(url, CHUNKED + chunks))
    assert (answers[:12], answers.count(b"HTTP/1.1")) == (b"HTTP/1.1 200", 1)


def test_chunks_count_towards_the_limit_of_a_request(url, monkeypatch):
    set_limit(monkeypatch, "transfer's size", len(LONE))
    assert [post(url, iter([LONE.encode(), more]))[0] for more in (b"", b" ")] == [200, 413]


def test_the_body_of_a_refused_request_is_not_kept(url):
    body = bytes(32 * 2**20)
    tracemalloc.start()
    try:
        assert post(url, body, authorization="Bearer wrong")[0] == 401
        assert tracemalloc.get_traced_memory()[1] < 4 * 2**20
    finally:
        tracemalloc.stop()


def test_requests_in_progress_share_a_bounded_memory(url, dial, monkeypatch):
    set_limit(monkeypatch, "bytes held by the server", 2**20)
    set_limit(monkeypatch, "server's patience", 600)
    large = envelope(body="x" * 600_000)
    dial(url, head(90 * 2**20))
    assert post(url, large)[0] == 200
    hoarder = dial(url, head(2**20) + bytes(600_000))
    eventually(lambda: select.select([hoarder], [], [], 0)[0] or post(url, large)[0] == 503)
    hoarder.close()
    eventually(lambda: post(url, large)[0] == 200)


@pytest.mark.parametrize(
    "first",
    [b"POST / HTTP/1.1\r\nX: ", head(30_000), CHUNKED + b"ffff\r\n"],
    ids=["headers", "body", "chunk"],
)
def test_a_request_that_drips_is_refused(url, dial, monkeypatch, first):
    set_limit(monkeypatch, "server's patience", 0.15)
    sock = dial(url, first)
    eventually(lambda: select.select([sock], [], [], 0)[0] or sock.sendall(b"x"))
    assert read_to_end(sock).startswith(b"HTTP/1.1 408 ")


@pytest.mark.parametrize("tls", [False, True])
def test_a_silent_connection_is_dropped(start, dial, serving, monkeypatch, tls):
    set_limit(monkeypatch, "server's patience", 0.05)
    assert read_to_end(dial(start(ssl_context=serving if tls else None).url)) == b""


@pytest.mark.parametrize("tls", [False, True])
def test_slow_clients_make_way_for_a_good_one(start, shop, dial, serving, trusting, monkeypatch, tls):
    set_limit(monkeypatch, "server's patience", 600)
    set_limit(monkeypatch, "server's connections", 20)
    url = start(ssl_context=serving if tls else None).url
    slow = [dial(url, b"\x16\x03" if tls else head(1000)) for _ in range(40)]
    assert not attempt(shop, url, ssl_context=trusting if tls else None)
    assert len(select.select(slow, [], [], 0)[0]) == 21


def test_a_remote_checks_the_servers_certificate(start, serving, trusting):
    url = start(ssl_context=serving, inspect_token="only-looking").url
    with Remote(url, token="only-looking", ssl_context=trusting) as remote:
        assert remote.name == "hub"
    with pytest.raises(JMSException, match=f"{url}.*CERTIFICATE_VERIFY_FAILED"):
        Remote(url, token="only-looking").queues()


def test_closing_waits_for_no_client_and_frees_the_port_and_threads(hub, shop, dial, monkeypatch):
    set_limit(monkeypatch, "server's patience", 600)
    set_limit(monkeypatch, "server's idle time", 600)
    before = set(threading.enumerate())
    with serve(hub, port=0, queues=["requests"], token=TOKEN) as first:
        stalled = dial(first.url, head(1000))
        assert not attempt(shop, first.url)
    first.close()
    assert read_to_end(stalled) == b""
    eventually(lambda: set(threading.enumerate()) <= before)
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(address(first.url))
    with serve(hub, port=address(first.url)[1], queues=["requests"], token=TOKEN):
        shop.send("to_hub", "again")
        run_until_idle(shop)
    assert bodies(hub, "requests") == ["order", "again"]


def test_the_wsgi_application_works_in_another_server(hub, shop, stack, monkeypatch):
    other = stack.enter_context(
        make_server("127.0.0.1", 0, validator(wsgi_app(hub, queues=["requests"], token=TOKEN)))
    )
    monkeypatch.setattr(WSGIRequestHandler, "log_message", lambda *arguments: None)
    threading.Thread(target=other.serve_forever, args=[0.01], daemon=True).start()
    stack.callback(other.shutdown)
    url = f"http://127.0.0.1:{other.server_port}"
    assert not attempt(shop, f"{url}/mounted/here")
    assert [post(url, LONE)[0], post(url, envelope(1), authorization=None)[0]] == [200, 401]
    assert post(url, iter([]))[0] == 411  # wsgiref does not decode chunks
    assert bodies(hub, "requests") == ["order", TEA]


def test_the_wsgi_application_takes_writes_only_if_somebody_checks_clients(hub):
    with pytest.raises(ConfigurationError, match="authenticated=True") as caught:
        wsgi_app(hub, queues=["requests"], inspect_token=TOKEN)
    assert caught.value.error_code == "unguarded_server"
    with pytest.raises(ConfigurationError, match="True or False"):
        wsgi_app(hub, queues=["requests"], authenticated="no")
