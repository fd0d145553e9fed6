"""Hypothesis strategies. All that they draw is valid, and shrinks towards the defaults."""

from __future__ import annotations

from typing import Any, get_args

from wsr_mq._model.errors import needs
from wsr_mq._model.message import Message, Property
from wsr_mq._model.queue import Backoff
from wsr_mq._model.selector import is_identifier
from wsr_mq.testing._faults import UNDOING, Fault, RandomFault

with needs("testing"):
    from hypothesis import strategies as st

__all__ = ["bodies", "fault_schedules", "messages", "properties", "queue_options", "selectors"]

# Messages and selectors share a few names and values, so that selectors sometimes match.
_NAMES = st.sampled_from(["a", "b", "region", "数量"])
_WORDS = st.sampled_from(["", "east", "west", "it's", "東京"])
_SMALL = st.integers(-3, 9)
_FLOATS = st.floats(allow_nan=False, allow_infinity=False)


def bodies() -> st.SearchStrategy[Any]:
    """Text, bytes and JSON values."""
    scalars = st.none() | st.booleans() | st.integers() | _FLOATS | st.text()
    values = st.recursive(
        scalars, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=8
    )
    return st.text() | st.binary() | values


def properties() -> st.SearchStrategy[dict[str, Property]]:
    names = _NAMES | st.text("abcXYZ_$019é注", min_size=1, max_size=8).filter(is_identifier)
    values = _SMALL | _WORDS | st.booleans() | st.integers(-(2**63), 2**63 - 1) | _FLOATS | st.text()
    return st.dictionaries(names, values, max_size=4)


def messages(body: st.SearchStrategy[Any] | None = None) -> st.SearchStrategy[Message]:
    """Unsent messages, which `send(queue, message)` takes whole."""
    return st.builds(
        Message,
        bodies() if body is None else body,
        properties=properties(),
        priority=st.just(4) | st.integers(0, 9),
        correlation_id=st.none() | _WORDS | st.text(),
        type=st.none() | _WORDS,
        group=st.none() | st.sampled_from(["g1", "g2", "g3"]),
        persistent=st.sampled_from([True, False]),
    )


def queue_options() -> st.SearchStrategy[dict[str, Any]]:
    """Keyword arguments for `create_queue` and `create_transfer_queue`."""
    seconds = st.integers(1, 600)
    options: dict[str, st.SearchStrategy[Any]] = {
        "max_deliveries": st.integers(1, 5) | st.none(),
        "ttl": st.none() | seconds,
        "capacity": st.none() | st.integers(1, 10),
        "ordered": st.booleans(),
        "backoff": seconds | st.builds(Backoff, initial=st.integers(1, 10), factor=st.integers(1, 3)),
        "dead_queue": st.sampled_from(["DMQ", None]),
        "dead_fallback": st.sampled_from(["keep", "discard"]),
        "on_expiry": st.sampled_from(["dead", "discard"]),
        "dedup_window": seconds,
    }
    return st.fixed_dictionaries({}, optional=options)


def selectors() -> st.SearchStrategy[str]:
    """Selector texts."""

    def joined(form: str, *parts: st.SearchStrategy[object]) -> st.SearchStrategy[str]:
        return st.tuples(*parts).map(lambda drawn: form.format(*drawn))

    name = _NAMES | st.sampled_from(["JMSPriority", "JMSType", "JMSCorrelationID"])
    word = _WORDS.map(lambda text: "'" + text.replace("'", "''") + "'")
    negation = st.sampled_from(["", "NOT "])
    operand = _NAMES | st.just("JMSPriority") | _SMALL.map(str)
    number = operand | joined("({} {} {})", operand, st.sampled_from("+-*/"), operand)
    test = st.one_of(
        joined("{} {} {}", number, st.sampled_from(["=", "<>", "<", "<=", ">", ">="]), number),
        joined("{} {} {}", name, st.sampled_from(["=", "<>"]), word),
        joined("{} IS {}NULL", name, negation),
        joined("{} {}BETWEEN {} AND {}", number, negation, number, number),
        joined("{} {}IN ({}, {})", name, negation, word, word),
        joined("{} {}LIKE '{}'", name, negation, st.text("%_east東", max_size=5)),
    )
    return st.recursive(
        test,
        lambda inner: (
            joined("NOT ({})", inner) | joined("({} {} {})", inner, st.sampled_from(["AND", "OR"]), inner)
        ),
        max_leaves=4,
    )


def fault_schedules(within: int = 20, max_size: int = 8) -> st.SearchStrategy[list[Fault]]:
    """For `Simulation(faults=...)`: faults among the first `within` commits, requests and outside calls.

    About half of them undo one of the first `within` commits of handlers' work, so that a handler runs again.
    """
    anywhere = st.builds(Fault, st.sampled_from(get_args(RandomFault)), st.integers(0, within - 1))
    early = st.just(0) | st.integers(0, min(within, 4) - 1) | st.integers(0, within - 1)
    after_handler = st.builds(Fault, st.sampled_from(UNDOING), early, after_handler=st.just(True))
    return st.lists(anywhere | after_handler, max_size=max_size)
