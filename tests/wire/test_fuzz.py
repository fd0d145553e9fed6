"""Whatever is done to a request or an answer, nothing crashes and no queue is poisoned."""

import io
import random
import re

import pytest
from lxml import etree
from support import bodies
from wire.tools import MULTIPART, TOKEN, batch, envelope, forward, reply

from wsr_mq import run_until_idle
from wsr_mq.http import wsgi_app

FIELDS = (
    '{"queue": "requests", "manager": "hub", "sender": "shop", "id": "ID:1", "trace_id": "ID:0", '
    '"sent_at": 5, "header": {"priority": 7, "group": "g", "persistent": false, '
    '"properties": {"CSCCorrelationID": "c", "n": 1.5}}}'
)
BODIES = [
    '<mq:Payload format="json">{"a": [1]}</mq:Payload>',
    '<mq:Payload encoding="base64">dGVh</mq:Payload>',
]
ODD = [
    *[
        "null",
        "true",
        "-1",
        "0",
        "NaN",
        "1e999",
        "[]",
        "{}",
        "9223372036854775807",
        "4999",
        "0001",
        "<!--x-->",
        "<?x?>",
        "<a/>",
        "&#0;",
        "&#13;",
        "&x;",
        "é",
        "٣",
        "*",
        ";",
        "'",
    ],
    *['""', '"\\u0000"', '"\\ud800"', "9" * 5000, "x" * 300, "", "\0", "\r\n", "<![CDATA[", "*0*=x'", "--b"],
]


def mutated(text, chance):
    tokens = (
        re.findall(r'"[^"]*"|\w+|\s+|.', text)
        if chance.random() < 0.5
        else re.findall(r"<[^>]*>|\w+|\W", text)
    )
    for _ in range(chance.choice([1, 1, 2, 4])):
        at = chance.randrange(len(tokens))
        tokens[at] = chance.choice(
            [chance.choice(ODD), chance.choice(ODD), chance.choice(tokens), tokens[at] * 2]
        )
    return "".join(tokens)


@pytest.mark.parametrize("seed", range(3))
def test_a_damaged_request_is_refused_or_gives_a_sound_message(hub, seed):
    chance, app, statuses = random.Random(seed), wsgi_app(hub, queues=["requests"], authenticated=True), []
    for number in range(500):
        spoil = chance.choice(["fields", "fields", "envelope", "envelope", "batch", "type"])
        text = envelope(
            number, mutated(FIELDS, chance) if spoil == "fields" else FIELDS, chance.choice(BODIES)
        )
        text, kind = text.replace("9999", "2031"), "text/xml"
        if spoil in ("batch", "type"):
            text, kind = batch(text, text), f"{MULTIPART}; charset=utf-8"
        if spoil == "type":
            kind = mutated(kind, chance)
        data = (mutated(text, chance) if spoil in ("envelope", "batch") else text).encode()
        environ = {"CONTENT_TYPE": kind, "CONTENT_LENGTH": str(len(data)), "wsgi.input": io.BytesIO(data)}
        [answer] = app({"REQUEST_METHOD": "POST", **environ}, lambda status, _: statuses.append(status[:3]))
        assert (etree.fromstring(answer).find(".//faultcode") is None) == (statuses[-1] == "200")
    assert {"200", "400"} <= set(statuses) <= {"200", "400", "409", "415"}
    stored = hub.depth("requests")
    hub.create_queue("copies")
    hub.listen("requests", lambda message, context: context.send("copies", message))
    run_until_idle(hub, raise_errors=True)
    assert {message.dead.reason for message in hub.browse("DMQ")} <= {"expired"}
    assert hub.depth("copies") + hub.depth("DMQ") == stored > 50


@pytest.mark.slow
def test_a_damaged_answer_never_acknowledges_a_refused_message(shop, hub, url, fake, clock):
    chance = random.Random(0)

    def damage(request):
        head, _, answer = forward(request, url).partition(b"\r\n\r\n")
        return reply(head.split()[1].decode(), mutated(answer.decode(), chance).encode())

    hub.pause("requests")
    shop.connect("hub", fake(damage).url, token=TOKEN)
    shop.send("to_hub", "order")
    errors = set()
    for _ in range(100):
        run_until_idle(shop)
        errors.add(shop.stats("to_hub").last_error.type)
        clock.advance(300)
    assert bodies(shop, "to_hub") == ["order"]
    assert {"PeerError", "QueuePausedError"} <= errors
    assert not errors & {"ValueError", "TypeError", "KeyError", "AttributeError", "IndexError", "Fault"}
