"""JMS message selectors. Text is compiled once, and matching is pure and cannot raise."""

import functools

from wsr_mq._model.calls import CALL_ID
from wsr_mq._model.errors import InvalidSelectorError
from wsr_mq._model.message import Message
from wsr_mq._model.selector.operators import comparison, constant, lookup
from wsr_mq._model.selector.parser import is_identifier, parse

__all__ = ["Selector", "is_identifier", "of_call", "parse_selector"]


class Selector:
    """A condition on a message's headers and properties, such as `region = 'east' AND JMSPriority > 4`.

    An empty selector matches every message. Text that is not a selector raises `InvalidSelectorError`.
    """

    __slots__ = ("_evaluate", "_pin", "_text")

    def __init__(self, text: str) -> None:
        if not isinstance(text, str):
            raise InvalidSelectorError(
                f"A selector is a str, not {type(text).__name__}; pass text such as \"region = 'east'\"."
            )
        term = parse(text)
        self._text = text
        self._evaluate = term.evaluate
        self._pin = term.pin

    @property
    def text(self) -> str:
        return self._text

    def matches(self, message: Message) -> bool:
        """Whether the condition is true for the message. Unknown, as from a missing property, is not."""
        return self._evaluate(message) is True

    def __eq__(self, other: object) -> bool:
        return self._text == other._text if isinstance(other, Selector) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._text)

    def __repr__(self) -> str:
        return f"Selector({self._text!r})"


def of_call(call_id: str) -> Selector:
    """The selector for a client correlation id, made without the parser, as each call has its own."""
    selector, quoted = Selector.__new__(Selector), call_id.replace("'", "''")
    selector._text, selector._pin = f"{CALL_ID} = '{quoted}'", (CALL_ID, call_id)
    selector._evaluate = comparison("=", lookup(CALL_ID), constant(call_id))
    return selector


_parsed = functools.lru_cache(1024)(Selector)


def parse_selector(selector: str | Selector | None) -> Selector | None:
    """A `selector=` argument, or None if it selects everything."""
    if selector is not None and not isinstance(selector, Selector):
        selector = _parsed(selector) if isinstance(selector, str) else Selector(selector)
    return selector if selector and selector.text.strip() else None
