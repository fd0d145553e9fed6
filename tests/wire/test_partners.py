"""Real curl against `serve` and gunicorn, and transfers with a real manager of release 0.2.0."""

import json
import os
import shutil
import socket
import subprocess
import sys
from urllib.parse import quote

import pytest
from durability.test_migration import source_of_release
from wire.tools import TOKEN

from wsr_mq import QueueManager
from wsr_mq.http import serve

pytestmark = [pytest.mark.slow, pytest.mark.posix("gunicorn and curl")]

ODD_NAME = "注文/a%2Fb c"
SITE = f"""
import wsr_mq.http
app = wsr_mq.http.wsgi_app(wsr_mq.QueueManager("hub", "hub.db"), queues=[{ODD_NAME!r}], token={TOKEN!r})
"""
OLD_SHOP = """
import sys, wsr_mq, wsr_mq.http
assert sys.argv[3] in wsr_mq.__file__
with wsr_mq.QueueManager("shop", "shop.db") as shop:
    shop.create_queue("replies")
    shop.create_transfer_queue("to_hub", manager="hub", queue="requests")
    shop.connect("hub", sys.argv[1], token=sys.argv[2])
    with wsr_mq.http.serve(shop, port=0, queues=["replies"], token=sys.argv[2]) as server:
        print(server.url, flush=True)
        shop.start()
        for name in ("secret", "to_shop"):
            shop.send("to_hub", name, reply_to=name)
        answers = [shop.receive("replies", timeout=60) for _ in range(2)]
        assert {(m.body, m.reply_to) for m in answers} == {("TO_SHOP", None), ("secret", "secret")}
"""


@pytest.fixture
def hub(stack, tmp_path):
    return stack.enter_context(QueueManager("hub", tmp_path / "hub.db"))


@pytest.fixture(params=["serve", "gunicorn"])
def url(request, stack, hub, tmp_path):
    hub.create_queue(ODD_NAME)
    if request.param == "serve":
        return stack.enter_context(serve(hub, port=0, queues=[ODD_NAME], token=TOKEN)).url
    (tmp_path / "partners.py").write_text(SITE, encoding="utf-8")
    listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    command = [sys.executable, "-m", "gunicorn", "-b", f"fd://{listener.fileno()}", "partners:app"]
    env = os.environ | {"SCRIPT_NAME": "/mq", "HOME": str(tmp_path), "XDG_RUNTIME_DIR": str(tmp_path)}
    child = subprocess.Popen(command, cwd=tmp_path, env=env, pass_fds=[listener.fileno()])
    stack.enter_context(child)
    stack.callback(child.terminate)
    return f"http://127.0.0.1:{listener.getsockname()[1]}/mq"


def curl(url, *headers, data):
    command = ["curl", "-qsS", "--noproxy", "*", "-w", "%{http_code}", "--data-binary", "@-"]
    for header in (f"Authorization: Bearer {TOKEN}", *headers):
        command += ["-H", header.encode()]
    command.append(f"{url}/queues/{quote(ODD_NAME, safe='')}")
    output = subprocess.run(command, input=data, stdout=subprocess.PIPE, check=True, timeout=60).stdout
    return int(output[-3:]), json.loads(output[:-3])


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_a_partner_posts_with_curl(hub, url):
    headers = ["Content-Type: application/json", "Idempotency-Key: 鍵", 'WSR-MQ-Options: {"type": "茶"}']
    first = curl(url, *headers, data=b'{"pots": 2}')
    assert curl(url, *headers, data=b'{"pots": 2}') == first
    message = hub.receive(ODD_NAME, timeout=0)
    assert (first, message.body, message.type) == ((201, {"id": message.id}), {"pots": 2}, "茶")

    long = bytes(range(256)) * 10_000  # for which curl asks whether to continue
    for framing in ([], ["Transfer-Encoding: chunked"]):
        assert curl(url, "Content-Type: image/png", *framing, data=long)[0] == 201
        assert hub.receive(ODD_NAME, timeout=0).body == long

    assert curl(url, data=b"{}")[0] == 400
    assert curl(url, "Content-Type: text/plain", "Origin: null", data=b"x")[0] == 403
    assert hub.depth(ODD_NAME) == 0


@pytest.mark.parametrize("token", [TOKEN, {"shop": TOKEN}], ids=["shared", "named"])
def test_transfers_cross_to_and_from_release_0_2_0(stack, hub, token, tmp_path, tmp_path_factory):
    source = str(source_of_release(2, tmp_path_factory))
    hub.create_queue("requests", max_deliveries=1)
    hub.create_queue("secret")
    hub.create_transfer_queue("to_shop", manager="shop", queue="replies")
    hub.listen("requests", lambda message, context: context.reply(message.body.upper()))
    hub.listen("DMQ", lambda message, context: context.send("to_shop", message))
    server = stack.enter_context(serve(hub, port=0, queues=["requests"], token=token))
    command = [sys.executable, "-c", OLD_SHOP, server.url, TOKEN, source]
    env = os.environ | {"PYTHONPATH": source}
    shop = stack.enter_context(
        subprocess.Popen(command, cwd=tmp_path, env=env, text=True, stdout=subprocess.PIPE)
    )
    stack.callback(shop.kill)
    hub.connect("shop", shop.stdout.readline().strip(), token=TOKEN)
    hub.start()
    shop.communicate(timeout=120)
    assert (shop.returncode, hub.depth("secret")) == (0, 0)
