"""Limits at sizes where a check could cost more than what it guards."""

import json
import random
import re
import tracemalloc

import pytest

from wsr_mq import Message, MessageFormatError, QueueManager, Selector
from wsr_mq._model import json_check

PARTS = [
    *'[]{},:"\\ \n0-.eux',
    "é",
    "𝄞",
    "\x01",
    '"a"',
    "\\u00e9",
    '\\"',
    "true",
    "NaN",
    "1e999",
    '{"k":',
    "[[",
]


def peak_of(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def random_value(chance, levels):
    kind = chance.randrange(5 if levels else 3)
    if kind < 3:
        return ["".join(chance.choices(PARTS, k=3)), chance.choice([0, -12, 2.5e30]), None][kind]
    items = [random_value(chance, levels - 1) for _ in range(chance.randrange(4))]
    return items if kind == 3 else {f'{n}",': item for n, item in enumerate(items)}


def is_sound(text, max_levels):
    def fits(value, levels):
        if isinstance(value, list):
            return levels > 0 and all(fits(item, levels - 1) for item in value)
        return not isinstance(value, float) or abs(value) < float("inf")

    try:
        value = json.loads(text, object_pairs_hook=lambda pairs: [item for _, item in pairs])
    except ValueError:
        return False
    return fits(value, max_levels)


@pytest.mark.parametrize("window", [1, 2, 3, 7, 1000])
def test_json_read_in_windows_is_judged_as_if_whole(monkeypatch, window):
    monkeypatch.setattr(json_check, "WINDOW", window)
    chance, verdicts = random.Random(window), set()
    for _ in range(1500):
        text = json.dumps(random_value(chance, 4), ensure_ascii=chance.random() < 0.5)
        for _ in range(chance.randrange(3)):
            at = chance.randrange(len(text) + 1)
            text = text[:at] + chance.choice([*PARTS, ""]) + text[at + chance.randrange(2) :]
        try:
            json_check.check_json(text.encode(), 3)
            accepted = True
        except ValueError:
            accepted = False
        assert accepted == is_sound(text, 3), text
        verdicts.add(accepted)
    assert verdicts == {True, False}


@pytest.mark.slow
def test_checking_long_json_does_not_build_its_value():
    data = b"[" + b"[]," * 300_000 + b"0]"
    assert peak_of(lambda: json_check.check_json(data, 100)) < 4 * 2**20


@pytest.mark.parametrize("shape", ["value", "key", "many", "text"])
def test_a_body_that_grows_past_the_limit_when_encoded_is_refused_without_a_copy(shape):
    text = "𝄞" * 17_000_000 if shape == "text" else "\0" * 12_000_000
    body = {"value": [text], "key": {text: 1}, "many": [text[:2000]] * 6000, "text": text}[shape]
    with QueueManager("m", ":memory:") as qm:
        qm.create_queue("q")

        def send():
            with pytest.raises(MessageFormatError, match="64 MiB"):
                qm.send("q", body)

        assert peak_of(send) < 4 * 2**20


@pytest.mark.parametrize("letters", ["ab", "aš\U00010061\ud861"], ids=["ascii", "wide"])
@pytest.mark.slow
def test_like_agrees_with_a_regular_expression_on_long_values(letters):
    chance, verdicts = random.Random(0), set()
    for _ in range(200):
        value = "".join(chance.choices(letters, k=chance.choice([40, 1200])))
        pieces = ["".join(chance.choices(letters + "_", k=chance.randrange(n))) for n in (2, 12, 12, 2)]
        expected = re.fullmatch(".*".join(pieces).replace("_", "."), value) is not None
        selector = Selector(f"s LIKE '{'%'.join(pieces)}'")
        assert selector.matches(Message("", properties={"s": value})) == expected, pieces
        verdicts.add(expected)
    assert verdicts == {True, False}


def test_a_like_pattern_of_distinct_characters_stays_small():
    text = "s LIKE '%_" + "".join(map(chr, range(0x4E00, 0x4E00 + 21_000))) + "%'"
    assert peak_of(lambda: Selector(text)) < 4 * 2**20
