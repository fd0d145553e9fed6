"""The sender believes only an acknowledgement, and outlasts whatever else answers."""

import os
import random
import re
import socket
import ssl
import subprocess
import sys

import pytest
from scenarios.tools import sql
from support import bodies, eventually, logged
from wire.tools import TOKEN, cutting, forward, post, reply

from wsr_mq import ConfigurationError, QueueManager, run_until_idle


def failure(shop, url, **options):
    """The error of an attempt that must leave its message waiting."""
    shop.connect("hub", url, **{"token": TOKEN, **options})
    shop.send("to_hub", "order")
    run_until_idle(shop)
    assert (shop.depth("to_hub"), shop.depth("DMQ")) == (1, 0)
    return str(shop.stats("to_hub").last_error)


def test_many_messages_share_a_request_and_requests_share_a_connection(shop, hub, url, fake):
    proxy = fake(lambda request: forward(request, url))
    shop.connect("hub", proxy.url, token=TOKEN)
    with shop.session() as session:
        for n in range(600):
            session.send("to_hub", n)
    run_until_idle(shop)
    assert bodies(hub, "requests") == list(range(600))
    assert (len(proxy.requests), len({client for client, _, _ in proxy.requests})) == (2, 1)


def test_nothing_is_dialled_until_there_is_a_message(shop):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        shop.connect("hub", f"http://127.0.0.1:{listener.getsockname()[1]}")
        run_until_idle(shop)
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_closing_the_manager_closes_its_kept_connection(shop, url, fake):
    seen = []
    shop.connect(
        "hub", fake(lambda request: seen.append(request.connection) or forward(request, url)).url, token=TOKEN
    )
    shop.send("to_hub", "order")
    run_until_idle(shop)
    assert seen[0].fileno() != -1
    shop.close()
    eventually(lambda: seen[0].fileno() == -1)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_requests_and_answers_cut_midway_lose_and_repeat_nothing(shop, hub, url, fake, seed):
    cuts = []
    shop.connect("hub", fake(cutting(url, random.Random(seed), cuts)).url, token=TOKEN)
    for n in range(40):
        shop.send("to_hub", n)
        if n % 5 == 4:
            run_until_idle(shop, advance=True)
    assert (bodies(hub, "requests"), shop.depth("to_hub"), shop.depth("DMQ")) == (list(range(40)), 0, 0)
    assert set(cuts) == {"request", "answer", None}


@pytest.mark.parametrize(
    ("status", "pattern", "replacement"),
    [
        (200, rb"(?s).+", b""),
        (200, rb"(?s).+", b"<html>Welcome</html>"),
        (200, rb"<soap:Header>.*</soap:Header>", b""),
        (200, rb"mid:", b"mid:other"),
        (200, rb'from="0" to="0"', b'from="1" to="9"'),
        (200, rb'from="0"', b'from="-1"'),
        (200, rb'to="0"', b'to="0" fault="soap:InvalidRequest"'),
        (200, rb"<wsrm:ReplyRange.*Range>", rb"\g<0>\g<0>"),
        (200, rb"2004/06", b"2005/02"),
        (200, rb"\A", b"<!DOCTYPE a>"),
        (500, rb"\A", b""),
    ],
)
def test_only_a_well_formed_acknowledgement_of_the_message_counts(
    shop, url, fake, status, pattern, replacement
):
    def spoil(request):
        return reply(status, re.sub(pattern, replacement, forward(request, url).partition(b"\r\n\r\n")[2]))

    assert failure(shop, fake(spoil).url).startswith("PeerError")


@pytest.mark.parametrize(("code", "dead"), [("r:InvalidRequest", 1), ("r:MessageProcessingFailure", 0)])
def test_a_fault_code_is_a_qname_and_only_a_final_one_rejects(shop, url, fake, code, dead):
    def refuse(request):
        answer = (
            forward(request, url).partition(b"\r\n\r\n")[2].replace(b"wsrm:", b"r:").replace(b":wsrm", b":r")
        )
        return reply(500, answer.replace(b'to="0"', f'to="0" fault="{code}"'.encode()))

    shop.connect("hub", fake(refuse).url, token=TOKEN)
    shop.send("to_hub", "order")
    run_until_idle(shop)
    assert (shop.depth("DMQ"), shop.stats("to_hub").last_error.type) == (dead, code[2:])


def test_a_damaged_message_is_rejected_and_the_rest_of_its_batch_arrives(tmp_path, hub, url):
    with QueueManager("shop", path := str(tmp_path / "shop.db")) as shop:
        shop.create_transfer_queue("to_hub", manager="hub", queue="requests", ordered=True)
        shop.connect("hub", url, token=TOKEN)
        ids = [shop.send("to_hub", n) for n in range(3)]
        sql(path, "UPDATE wsr_mq_messages SET body = ? WHERE id = ?", [b"\xff{", ids[1]])
        run_until_idle(shop)
        assert [(message.id, message.dead.reason) for message in shop.browse("DMQ")] == [(ids[1], "rejected")]
    assert bodies(hub, "requests") == [0, 2]


def test_a_redirect_is_not_followed(shop, hub, url, fake):
    assert "redirects are not followed" in failure(
        shop, fake(lambda _: reply(307, b"", f"Location: {url}")).url
    )
    assert hub.depth("requests") == 0


def test_a_peer_of_another_name_takes_nothing(shop, hub, url):
    shop.create_transfer_queue("to_depot", manager="depot", queue="requests")
    shop.connect("depot", url, token=TOKEN)
    shop.send("to_depot", "order")
    run_until_idle(shop)
    assert "the peer is the manager 'hub', not 'depot'" in shop.stats("to_depot").last_error.text
    assert (shop.depth("to_depot"), hub.depth("requests")) == (1, 0)


@pytest.mark.parametrize(
    "start",
    [
        None,
        b"HTTP/1.1 200 OK\r\nX: ",
        b"HTTP/1.1 200 OK\r\nContent-Length: 99999\r\n\r\n",
        b"HTTP/1.0 200 OK\r\n\r\n",
    ],
)
def test_a_peer_that_stalls_or_drips_times_out(shop, fake, start):
    def drip(request):
        request.wfile.write(start or b"")
        while not request.server.done.wait(0.01):
            request.wfile.write(b" " if start else b"")

    assert "timed out after 0.1 s" in failure(shop, fake(drip).url, timeout=0.1)


def test_an_endless_answer_is_cut_off(shop, fake):
    def flood(request):
        request.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n")
        while True:
            request.wfile.write(bytes(2**16))

    assert "over the limit" in failure(shop, fake(flood).url)


def test_a_kept_connection_that_was_dropped_costs_no_attempt(shop, hub, url, fake, logs):
    proxy = fake(lambda request: None if len(proxy.requests) == 2 else forward(request, url))
    shop.connect("hub", proxy.url, token=TOKEN)
    for n in range(2):
        shop.send("to_hub", n)
        run_until_idle(shop)
    assert (bodies(hub, "requests"), len(proxy.requests), logs) == ([0, 1], 3, [])


def test_a_proxys_size_limit_splits_batches_and_rejects_only_what_is_too_large_alone(shop, hub, url, fake):
    shop.connect(
        "hub", fake(lambda r: reply(413) if len(r.body) > 5000 else forward(r, url)).url, token=TOKEN
    )
    for body in [*range(10), "x" * 5000, *range(10, 20)]:
        shop.send("to_hub", body)
    run_until_idle(shop)
    [message] = shop.browse("DMQ")
    assert (bodies(hub, "requests"), message.dead.reason) == (list(range(20)), "rejected")
    assert "HTTP 413" in message.dead.error.text


@pytest.mark.parametrize("trouble", ["a refusal", "a hang-up"])
@pytest.mark.parametrize("at", [0, 2])
def test_the_halves_of_a_split_batch_keep_their_order(shop, hub, url, fake, trouble, at):
    small = []

    def limit(request):
        if request.body.count(b"<soap:Body>") > 1:
            return reply(413, b"", "Connection: close")
        small.append(request)
        if len(small) != at + 1:
            hub.resume("requests")
        elif trouble == "a refusal":
            hub.pause("requests")
        else:
            return None
        return forward(request, url).replace(b"\r\n", b"\r\nConnection: close\r\n", 1)

    shop.connect("hub", fake(limit).url, token=TOKEN)
    for n in range(6):
        shop.send("to_hub", n)
    run_until_idle(shop)
    assert (hub.depth("requests"), shop.depth("to_hub")) == (at, 6 - at)
    run_until_idle(shop, advance=True)
    assert bodies(hub, "requests") == list(range(6))


def test_a_refused_token_is_reported_even_for_a_large_request_and_no_secret_is_shown(shop, url, logs):
    shop.connect("hub", url.replace("//", "//me:hunter2@") + "/?key=hunter3", token="hunter4")
    shop.send("to_hub", bytes(8 * 2**20))
    run_until_idle(shop)
    [line] = logged(logs, "transfer.failed")
    assert "HTTP 401: the token is missing or wrong" in line["error"]
    assert [line["status"] for line in logged(logs, "http.refused")] == [401]
    assert "hunter" not in repr(logs) and TOKEN not in repr(logs)


def test_a_gateways_fault_is_shown_without_the_token_that_it_quotes(shop, url, fake):
    def gateway(request):
        answer = post(url, "", authorization=None)[1]
        return reply(401, answer.replace(b"the token", request.headers["Authorization"].encode()))

    assert "HTTP 401: Bearer *** is missing or wrong" in failure(shop, fake(gateway).url)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.posix("fork")
def test_a_forked_child_does_not_use_its_parents_connection(tmp_path, url, fake, hub):
    proxy = fake(lambda request: forward(request, url))
    with QueueManager("shop", tmp_path / "shop.db") as shop:
        shop.create_transfer_queue("to_hub", manager="hub", queue="requests")
        shop.connect("hub", proxy.url, token=TOKEN)

        def transfer(body):
            shop.send("to_hub", body)
            run_until_idle(shop)

        transfer("before")
        if not (child := os.fork()):
            try:
                transfer("child")
                shop.close()
            finally:
                os._exit(0)
        os.waitpid(child, 0)
        transfer("after")
    first, second, third = (client for client, _, _ in proxy.requests)
    assert (bodies(hub, "requests"), first == third != second) == (["before", "child", "after"], True)


@pytest.mark.parametrize(
    ("peer", "options"),
    [
        ("127.0.0.1:8443", {}),
        ("ftp://me:hunter2@127.0.0.1", {}),
        ("http://me:hunter2@127.0.0.1:99999", {}),
        ("http://127.0.0.1/\r\nX: y", {}),
        ("http://127.0.0.1", {"token": "hunter2\n"}),
        ("http://127.0.0.1", {"token": ""}),
        ("http://127.0.0.1", {"token": b"hunter2"}),
        ("http://127.0.0.1", {"timeout": 0}),
        ("http://127.0.0.1", {"timeout": None}),
        ("http://127.0.0.1", {"ssl_context": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)}),
        ("https://127.0.0.1", {"ssl_context": ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)}),
        ("https://127.0.0.1", {"ssl_context": "ca.pem"}),
        (None, {"token": "hunter2"}),
    ],
)
def test_a_bad_argument_is_refused_at_connect_without_showing_secrets(shop, hub, peer, options):
    with pytest.raises(ConfigurationError) as caught:
        shop.connect("hub", peer or hub, **options)
    assert "hunter2" not in str(caught.value)


@pytest.mark.slow
def test_the_core_needs_no_http_library_and_says_what_to_install():
    script = """
import sys
sys.modules.update(lxml=None, urllib3=None, cheroot=None)
import wsr_mq
for use in (lambda: wsr_mq.http, lambda: wsr_mq.QueueManager("a", ":memory:").connect("b", "http://127.0.0.1")):
    try:
        use()
    except wsr_mq.ConfigurationError as error:
        print(error)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).count("urllib3>=") == 2
