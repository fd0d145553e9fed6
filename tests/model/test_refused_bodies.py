import math
from decimal import Decimal

import pytest

from wsr_mq import MessageFormatError, QueueManager


@pytest.fixture(scope="module")
def refusal(tmp_path_factory):
    def refusal(body):
        with pytest.raises(MessageFormatError) as caught:
            qm.send("q", body)
        return str(caught.value)

    with QueueManager("main", str(tmp_path_factory.mktemp("bodies") / "store.db")) as qm:
        qm.create_queue("q")
        yield refusal


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (Decimal(1), "body is a value of type Decimal"),
        ({"lines": [{}, 1, {"price": Decimal(1)}]}, "body['lines'][2]['price'] is a value of type Decimal"),
        ((0, [b""]), "body[1][0] is a value of type bytes"),
        ([1, 1.0, Decimal(1)], "body[2] is a value of type Decimal"),
        ({"a": 1.0, "b": math.nan}, "body['b'] is nan"),
        ([[-math.inf]], "body[0][0] is -inf"),
        ({1: "a"}, "body has a key of type int"),
        ({"a": [{"b": 1, None: 2}]}, "body['a'][0] has a key None"),
    ],
)
def test_the_error_names_the_path_to_what_is_refused(refusal, body, words):
    assert words in refusal(body)


def test_the_error_shows_no_value(refusal):
    assert "4242" not in refusal({"card": "4242", "pin": Decimal(4242)})


def test_a_long_path_keeps_its_two_ends(refusal):
    body = {"last": set()}
    for _ in range(90):
        body = {"k" * 100_000: body}
    text = refusal({"first": body})
    assert "body['first']" in text and "['last'] is a value of type set" in text
    assert len(text) < 600


def test_the_error_is_one_printable_line_whatever_the_names(refusal):
    unruly = type("A\n\x1b[2J" * 1000, (), {"__repr__": lambda self: "\r\x1b[2J\ud800" * 1000})()
    for body in [{"\n\x1b\0\ud800\u202e": unruly}, [{unruly: 1}]]:
        text = refusal(body)
        assert text.isprintable() and len(text) < 1000
