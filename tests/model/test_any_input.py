"""Whatever a selector or a message holds, the outcome is a result or the documented error."""

import contextlib

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from wsr_mq import InvalidSelectorError, Message, MessageFormatError, QueueManager, Selector
from wsr_mq._model.codec import BYTES, JSON, TEXT, decode_body, encode_body

ANY_TEXT = st.text(st.characters(exclude_categories=[]), max_size=12)  # lone surrogates too
OPERANDS = [
    "a",
    "b",
    "JMSPriority",
    "JMSType",
    "TRUE",
    "0",
    "-1",
    "0x",
    "08",
    "1L",
    ".5",
    "1e999",
    "9" * 19,
    "'%'",
]
OPERATORS = ["+", "-", "*", "/", "=", "<>", "<", ">=", "AND", "OR", "LIKE", "BETWEEN 0 AND"]
TOKENS = st.sampled_from([*OPERANDS, *OPERATORS, *"(),'", "NOT", "IN", "IS", "NULL", "ESCAPE", "'\\'", "''"])
# Few random texts parse, so these are well formed and only their types and values are wild.
EXPRESSIONS = st.recursive(
    st.sampled_from(OPERANDS),
    lambda inner: st.builds("({} {} {})".format, inner, st.sampled_from(OPERATORS), inner),
    max_leaves=4,
)
PROPERTY = st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.floats() | ANY_TEXT
SCALAR = st.none() | PROPERTY | st.integers() | st.binary(max_size=4)
VALUE = st.recursive(
    SCALAR | st.sampled_from([1j, object(), frozenset(), bytearray(b"x")]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(ANY_TEXT | SCALAR, inner, max_size=3),
    max_leaves=5,
)


@settings(max_examples=60)
@given(ANY_TEXT | st.lists(TOKENS, max_size=8).map(" ".join) | EXPRESSIONS, PROPERTY, PROPERTY)
@example("(" * 30_000 + "a", 0, 0)
@example("NOT " * 15_000 + "a", True, 0)
@example("a = " + "- " * 30_000 + "1", 1, 0)
@example("a = " + "9" * 60_000, 0, 0)
@example("a" + " * a" * 15_000 + " > 0", 2**63 - 1, 0)
@example("a / b = 0", -(2**63), -1)
@pytest.mark.slow
def test_any_text_is_refused_or_is_a_selector_that_answers(text, a, b):
    try:
        selector = Selector(text)
    except InvalidSelectorError:
        return
    assert type(selector.matches(Message("", properties={"a": a, "b": b}))) is bool


@settings(max_examples=60)
@given(VALUE)
@example(["\ud83d\ude00", "\U0001f600"])
def test_any_body_is_refused_or_comes_back_the_same(body):
    try:
        stored = encode_body(body)
    except MessageFormatError:
        return
    assert ascii(decode_body(*stored)) == ascii(body)


def test_an_integer_that_python_cannot_print_is_refused():
    """No `example`, because an older Hypothesis prints those."""
    with pytest.raises(MessageFormatError):
        encode_body([10**5000])


@settings(max_examples=60)
@given(st.sampled_from([TEXT, BYTES, JSON]), st.binary() | st.text('[]{}":,1e-.a\\').map(str.encode))
@example(JSON, b"[" * 200_000)
@example(JSON, b"9" * 200_000)
def test_any_stored_bytes_are_refused_or_decode_to_their_format(format, data):
    with contextlib.suppress(MessageFormatError):
        body = decode_body(format, data)
        assert (
            type(body)
            in {TEXT: [str], BYTES: [bytes], JSON: [str, int, float, bool, list, dict, type(None)]}[format]
        )


@settings(max_examples=60)
@given(
    st.tuples(
        st.sampled_from(["priority", "correlation_id", "reply_to", "type", "group", "persistent"]),
        ANY_TEXT | VALUE,
    )
    | st.tuples(
        st.just("properties"),
        st.dictionaries(st.just("a") | SCALAR, PROPERTY | VALUE, min_size=1, max_size=2),
    )
)
@example(("correlation_id", "\ud800\0"))
@example(("group", "\ud800\0"))
@example(("properties", {"a": float("nan")}))
def test_any_header_is_refused_or_comes_back_the_same(header):
    name, value = header
    with QueueManager("main", ":memory:") as qm:
        qm.create_queue("q")
        try:
            qm.send("q", "", **{name: value})
        except MessageFormatError:
            assert qm.depth("q") == 0
            return
        received = getattr(qm.receive("q", timeout=0), name)
    expected = getattr(Message(""), name) if value is None else value
    assert ascii(dict(received) if name == "properties" else received) == ascii(expected)
