import contextlib
import socket
import ssl
import subprocess
import sys

import pytest
import trustme

from wsr_mq import run_until_idle
from wsr_mq.http import serve

TOKEN = "the-token-for-looking"


@pytest.fixture
def served(monkeypatch):
    monkeypatch.setenv("WSR_MQ_TOKEN", TOKEN)
    with contextlib.ExitStack() as stack:

        def served(qm, token=TOKEN, **options):
            return stack.enter_context(serve(qm, port=0, queues=[], inspect_token=token, **options)).url

        yield served


@pytest.fixture
def nobody(monkeypatch):
    """The URL of a port that is ours, and refuses connections."""
    monkeypatch.setenv("WSR_MQ_TOKEN", TOKEN)
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{bound.getsockname()[1]}"


def test_a_url_gives_what_its_store_gives(cli, qm, shop, served):
    url, id = served(qm), next(qm.browse("DMQ")).id
    for command in (["trace", id], ["diagnose", id], ["instances"], ["health", "--max-wait", "1"]):
        assert cli(*command, url, "--json").json() == cli(*command, shop, "--json").json()
    assert cli("trace", id, url).out == cli("trace", id, shop).out
    assert cli("workers", url, "--json").json() == cli("workers", shop, "--json").json()
    assert {each["queue"]: each["depth"] for each in cli("queues", url, "--json").json()}["DMQ"] == 5


@pytest.mark.slow
def test_each_url_may_have_its_own_token_and_ca(
    cli, refused, open_manager, new_store, connect, served, tmp_path, monkeypatch
):
    shop, hub = open_manager("shop", new_store()), open_manager("hub", new_store())
    hub.create_queue("requests")
    shop.create_transfer_queue("to_hub", manager="hub", queue="requests")
    connect(shop, hub)
    id = shop.send("to_hub", 1)
    run_until_idle(shop, hub)
    urls, flags = [], []
    for qm, token in ((shop, TOKEN), (hub, "the-token-of-the-hub")):
        authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        authority.issue_cert("127.0.0.1").configure_cert(context)
        authority.cert_pem.write_to_path(tmp_path / f"{qm.name}.pem")
        urls.append(served(qm, token, ssl_context=context))
        flags += ["--ca", f"{urls[-1]}={tmp_path / qm.name}.pem"]
    monkeypatch.setenv("HUB_TOKEN", "the-token-of-the-hub")
    found = cli("diagnose", id, *urls, *flags, "--token-env", f"{urls[1]}/=HUB_TOKEN", "--json").json()
    assert (found["state"], found["manager"]) == ("waiting", "hub")
    assert urls[1] in cli("trace", id, *urls, *flags).err
    assert "certificate" in refused("queues", urls[0]).lower()


def test_a_url_that_does_not_answer_is_named_and_the_rest_is_used(cli, refused, qm, shop, nobody):
    id = next(qm.browse("DMQ")).id
    traced, diagnosed = cli("trace", id, shop, nobody), cli("diagnose", id, shop, nobody)
    assert "died" in traced.out and nobody in traced.err
    assert diagnosed.out.startswith("dead") and nobody in diagnosed.out
    for command in (["trace", "typo", shop], ["diagnose", "typo", shop], ["health", "--max-wait", "1"]):
        assert nobody in refused(*command, nobody)


@pytest.mark.parametrize(
    "arguments",
    [
        "browse q",
        "dead",
        "send q x",
        "redrive",
        "purge q",
        "pause q",
        "resume q",
        "alter q --ttl 1",
        "backup x",
    ],
)
def test_a_command_that_changes_or_shows_bodies_refuses_a_url(refused, nobody, arguments):
    command, *rest = arguments.split()
    assert f"{command} needs the store itself" in refused(command, nobody, *rest)


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("http://s3cret@{}", 2, "WSR_MQ_TOKEN"),
        ("http://{}?token=s3cret", 2, "WSR_MQ_TOKEN"),
        ("http://{} --token s3cret", 2, "--token"),
        ("http://{} --token-env s3cret", 1, "no token"),
        ("http://{0} --token-env https://{0}=s3cret", 2, "not given"),
        ("https://{} --ca typo.pem", 1, "typo.pem"),
    ],
)
def test_a_misplaced_token_or_ca_is_refused_and_no_token_is_shown(refused, nobody, arguments, status, words):
    line = refused("queues", *arguments.format(nobody.removeprefix("http://")).split(), status=status)
    assert words in line and "s3cret" not in line


def test_an_unknown_id_names_the_queues_that_refuse_a_send(refused, qm, store):
    qm.create_queue("small", capacity=1)
    qm.create_queue("roomy", capacity=2)
    qm.send("small", 1)
    qm.send("roomy", 1)
    assert refused("diagnose", "lost", store).endswith(f"would raise now, as 'small' on {qm.name!r} is full")


@pytest.mark.slow
def test_only_a_url_needs_the_http_extra(shop, nobody):
    code = "import sys; sys.modules.update(lxml=None, urllib3=None, cheroot=None); "
    code += "from wsr_mq.__main__ import main; main()"
    local, remote = (
        subprocess.run([sys.executable, "-c", code, "queues", place], capture_output=True, text=True)
        for place in (shop, nobody)
    )
    assert (local.returncode, remote.returncode) == (0, 1)
    [line] = remote.stderr.splitlines()
    assert 'pip install "lxml' in line


def test_a_url_tells_of_a_failed_head(cli, qm, clock, served):
    qm.create_queue("q", ordered=True, backoff=600)
    head, _ = qm.send("q", 1), qm.send("q", 2)
    qm.listen("q", lambda message, context: 1 / 0)
    run_until_idle(qm)
    clock.advance(61)
    [problem] = cli("health", served(qm), "--max-wait", 60, "--json", status=1).json()["problems"]
    assert (problem["message_id"], problem["seconds"]) == (head, 61)
