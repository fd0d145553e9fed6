"""`wsr-mq console`, as a process on a real socket."""

import os
import re
import signal
import socket
import subprocess
import sys
from urllib.parse import urlsplit

import httpx
import pytest
from internals import demo

from wsr_mq import QueueManager, diagnose

pytestmark = pytest.mark.slow


@pytest.fixture
def start(tmp_path):
    QueueManager("shop", tmp_path / "shop.db").close()
    processes = []

    def start(*arguments, token="", python=("-m", "wsr_mq")):
        environment = {**os.environ, "WSR_MQ_CONSOLE_TOKEN": token, "PYTHONUNBUFFERED": ""}
        pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
        command = [sys.executable, *python, *map(str, arguments)]
        processes.append(subprocess.Popen(command, cwd=tmp_path, env=environment, text=True, **pipes))
        return processes[-1]

    yield start
    for process in processes:
        with process:
            process.kill()


def get(url, **options):
    return httpx.get(url, follow_redirects=True, trust_env=False, **options)


def refusal(process):
    out, err = process.communicate()
    assert (process.returncode, out) == (1, "")
    [line] = err.splitlines()
    return line


@pytest.mark.posix("signals")
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_the_printed_address_signs_in_and_a_signal_ends_it_with_no_token_logged(start, ending):
    process = start("console", "shop.db", "--port", 0)
    address = process.stdout.readline().strip()
    root, token = re.fullmatch(r"(http://127\.0\.0\.1:\d+/)\?token=([\w-]{40,})", address).groups()
    assert get(root).status_code == 401
    with socket.create_connection(("127.0.0.1", urlsplit(root).port)):  # as a browser keeps a spare one
        page = get(address)
        assert (page.status_code, page.url) == (200, root)
        assert "shop" in page.text
        process.send_signal(ending)
        out, err = process.communicate()
    assert (process.returncode, out) == (0, "")
    assert token not in err
    assert len(err.splitlines()) == 1


def test_a_given_token_opens_it_and_is_never_printed(start):
    process = start("console", "shop.db", "--port", 0, token="open sesame, if you please")
    address = process.stdout.readline().strip()
    assert get(address, headers={"Authorization": "Bearer open sesame, if you please"}).status_code == 200
    assert get(address, params={"token": "open sesame, if you please"}).status_code == 200
    process.terminate()
    assert "sesame" not in address + "".join(process.communicate())


def test_a_token_that_no_header_can_carry_is_refused_by_its_variable(start):
    line = refusal(start("console", "shop.db", "--port", 0, token="合言葉"))
    assert "WSR_MQ_CONSOLE_TOKEN" in line
    assert "合言葉" not in line


def test_a_busy_port_is_one_line_with_the_remedy(start):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        line = refusal(start("console", "shop.db", "--port", port))
    assert f"port {port}" in line
    assert "--port 0" in line


def test_beyond_loopback_it_warns_that_there_is_no_tls(start):
    process = start("console", "shop.db", "--host", "0.0.0.0", "--port", 0)
    assert process.stdout.readline().startswith("http://127.0.0.1:")
    assert "no TLS" in process.stderr.readline()


@pytest.mark.parametrize("missing", ["flask", "cheroot"])
@pytest.mark.parametrize("arguments", [("console", "shop.db"), ("demo", "kept", "--console")])
def test_a_missing_extra_says_what_to_install(start, tmp_path, missing, arguments):
    script = f"import sys; sys.modules[{missing!r}] = None; from wsr_mq.__main__ import main; main()"
    assert 'pip install "flask' in refusal(start(*arguments, python=("-c", script)))
    assert not (tmp_path / "kept").exists()


@pytest.mark.posix("signals")
def test_the_running_demo_leaves_each_case_as_it_was_diagnosed(start, tmp_path):
    process = start("demo", "kept", "--console")
    assert get(process.stdout.readline().strip()).status_code == 200
    assert "case-2" in process.stdout.readline()
    with (
        QueueManager("shop", tmp_path / "kept/shop.db") as shop,
        QueueManager("hub", tmp_path / "kept/hub.db") as hub,
        QueueManager("billing", tmp_path / "kept/billing.db") as billing,
    ):
        assert [worker.queue for worker in billing.workers()] == ["invoices"]
        process.terminate()
        assert process.wait() == 0
        played = [QueueManager(name, ":memory:") for name in demo().MANAGERS]
        for id, _, expected in demo().play(*played):
            if id != "case-6":  # a refused send stores nothing
                found = diagnose(id, shop, hub, billing)
                assert (found.state, found.manager) == (expected.state, expected.manager)
        for manager in played:
            manager.close()


def test_a_short_token_is_refused(start):
    assert "at least 16" in refusal(start("console", "shop.db", "--port", 0, token="short"))


@pytest.mark.parametrize(("length", "status"), [(10, b"401"), (2**20, b"400")])
def test_the_line_before_a_chunk_has_a_limit(start, length, status):
    port = urlsplit(start("console", "shop.db", "--port", 0).stdout.readline()).port
    head = b"POST / HTTP/1.1\r\nHost: x\r\nContent-Type: application/x-www-form-urlencoded\r\n"
    with socket.create_connection(("127.0.0.1", port), timeout=10) as client:
        client.sendall(head + b"Transfer-Encoding: chunked\r\n\r\n1;" + b"a" * length + b"\r\nx\r\n0\r\n\r\n")
        assert client.recv(100).split()[1] == status
