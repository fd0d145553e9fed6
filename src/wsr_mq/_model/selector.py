"""JMS message selectors: text is split into tokens, parsed, and compiled once into nested functions.

A selector knows a `Message` and nothing of stores. The invariant: only compiling can fail. Matching is pure
and never raises, whatever a message holds, so one odd message cannot stop a search of its queue.

The grammar is parsed by recursive descent, in which only parentheses recurse. A run of operators is one loop,
both in the parser and in the function that it becomes, so the limit on nesting bounds the stack.
"""

from __future__ import annotations

import functools
import math
import operator
import re
import unicodedata
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from wsr_mq._model.calls import CALL_ID, CALL_TOKEN
from wsr_mq._model.clock import from_datetime
from wsr_mq._model.errors import InvalidSelectorError
from wsr_mq._model.like import compile_like

if TYPE_CHECKING:
    from wsr_mq._model.message import Message


class Selector:
    """A condition on a message's headers and properties, such as `region = 'east' AND JMSPriority > 4`.

    An empty selector matches every message. Text that is not a selector raises `InvalidSelectorError`.

    - Comparing a missing property gives unknown, as does dividing by zero. Only true matches.
    - Values of unlike types compare false, even under `<>`. The string '5' is not the number 5.
    - Only numbers have an order. `name < 'm'` is refused, and `<` between two string properties is false.
    - Integers are Java's `long`: division truncates, overflow wraps round, and a leading zero means octal.
    - `x = NULL` is refused, so write `x IS NULL`. So is arithmetic that is compared with nothing.
    - `JMSMessageID` and `JMSTimestamp` are NULL for a `Message` that was not sent.
    - For a receive or a listener, `JMSXDeliveryCount` includes the delivery that is being decided.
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


def of_call(call_id: str, token: str | None = None) -> Selector:
    """The selector for a client correlation id, made without the parser, as each call has its own."""
    if token is not None:
        return Selector(f"{CALL_ID} = '{call_id}' AND {CALL_TOKEN} = '{token}'")
    escaped = call_id.replace("'", "''")
    selector = Selector.__new__(Selector)
    selector._text = f"{CALL_ID} = '{escaped}'"
    selector._pin = (CALL_ID, call_id)
    selector._evaluate = comparison("=", lookup(CALL_ID), constant(call_id))
    return selector


# A parsed selector is up to a hundred times the size of its text, so few long ones are kept.
_LONG = 500  # characters
_parsed_short = functools.lru_cache(1024)(Selector)
_parsed_long = functools.lru_cache(8)(Selector)


def _parsed(text: str) -> Selector:
    return _parsed_long(text) if len(text) > _LONG else _parsed_short(text)


def parse_selector(selector: str | Selector | None) -> Selector | None:
    """A `selector=` argument, or None if it selects everything."""
    if selector is not None and not isinstance(selector, Selector):
        selector = _parsed(selector) if isinstance(selector, str) else Selector(selector)
    return selector if selector and selector.text.strip() else None


# What the operators mean. Each makes a function of a message. None is NULL, and the truth value unknown.

Evaluate = Callable[["Message"], Any]

_HEADERS: dict[str, Evaluate] = {
    "JMSMessageID": lambda message: message.id or None,
    "JMSTimestamp": lambda message: message.timestamp and from_datetime(message.timestamp) // 1000,
    "JMSCorrelationID": lambda message: message.correlation_id,
    "JMSType": lambda message: message.type,
    "JMSPriority": lambda message: message.priority,
    "JMSDeliveryMode": lambda message: "PERSISTENT" if message.persistent else "NON_PERSISTENT",
    "JMSXDeliveryCount": lambda message: message.delivery_count,
    "JMSXGroupID": lambda message: message.properties.get("JMSXGroupID", message.group),
}
EQUALITIES = {"=": operator.eq, "<>": operator.ne}
COMPARISONS = {**EQUALITIES, "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def _is_number(value: object) -> bool:
    return isinstance(value, (int, float)) and not isinstance(value, bool)


def _divide(left: float, right: float) -> float | None:
    if right == 0:
        return None
    if isinstance(left, float) or isinstance(right, float):
        return left / right
    quotient = abs(left) // abs(right)
    return quotient if (left < 0) == (right < 0) else -quotient


_ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": _divide,
}


def constant(value: object) -> Evaluate:
    def evaluate(message: Message) -> object:
        return value

    return evaluate


def lookup(name: str) -> Evaluate:
    """A header or, failing that, a property."""

    def evaluate(message: Message) -> object:
        return message.properties.get(name)

    return _HEADERS.get(name, evaluate)


def arithmetic(first: Evaluate, steps: list[tuple[str, Evaluate]]) -> Evaluate:
    """Works from left to right. Integers wrap round as Java's longs do, so no chain makes them grow."""

    def evaluate(message: Message) -> Any:
        total = first(message)
        for symbol, operand in steps:
            value = operand(message)
            if not (_is_number(total) and _is_number(value)):
                return None
            total = _ARITHMETIC[symbol](total, value)
            if isinstance(total, int):
                total = (total + 2**63) % 2**64 - 2**63
        return total

    return evaluate


def comparison(symbol: str, left: Evaluate, right: Evaluate) -> Evaluate:
    """Unlike types compare false, even under <>, and only numbers have an order."""
    compare = COMPARISONS[symbol]
    unordered = (str, bool) if symbol in EQUALITIES else ()

    def evaluate(message: Message) -> Any:
        a, b = left(message), right(message)
        if a is None or b is None:
            return None
        if _is_number(a) and _is_number(b):
            promote = isinstance(a, float) or isinstance(b, float)
            return compare(float(a), float(b)) if promote else compare(a, b)
        for kind in unordered:
            if isinstance(a, kind) and isinstance(b, kind):
                return compare(a, b)
        return False

    return evaluate


def junction(word: str, operands: list[Evaluate]) -> Evaluate:
    """AND or OR. An operand that is not a boolean counts as unknown."""
    decisive = word == "OR"  # the value of one operand that settles the result
    neutral = not decisive

    def evaluate(message: Message) -> bool | None:
        result: bool | None = neutral
        for operand in operands:
            value: object = operand(message)
            if value is decisive:
                return decisive
            if value is not neutral:
                result = None
        return result

    return evaluate


def negation(operand: Evaluate, times: int = 1) -> Evaluate:
    """NOT, so many times over. An operand that is not a boolean counts as unknown."""
    flips = times % 2 == 1

    def evaluate(message: Message) -> bool | None:
        value = operand(message)
        if not isinstance(value, bool):
            return None
        return not value if flips else value

    return evaluate


def is_null(operand: Evaluate) -> Evaluate:
    def evaluate(message: Message) -> bool:
        return operand(message) is None

    return evaluate


def string_test(operand: Evaluate, test: Callable[[str], bool]) -> Evaluate:
    """IN and LIKE, which are false of anything but a string."""

    def evaluate(message: Message) -> bool | None:
        value = operand(message)
        if value is None:
            return None
        return isinstance(value, str) and test(value)

    return evaluate


# Tokens. Names and numbers are spelled as in Java, and strings as in SQL.

_RESERVED = {"AND", "BETWEEN", "ESCAPE", "FALSE", "IN", "IS", "LIKE", "NOT", "NULL", "OR", "TRUE"}
_ASCII_NAME = re.compile(r"[A-Za-z_$][A-Za-z0-9_$]*")
_NAME_START = {"Lu", "Ll", "Lt", "Lm", "Lo", "Nl", "Sc", "Pc"}
_NAME_PART = _NAME_START | {"Nd", "Mn", "Mc"}
_TOKEN = re.compile(
    r"""(?P<space>[ \t\f\r\n]+)
      | (?P<string>'[^']*(?:''[^']*)*')
      | (?P<float>(?:\d+\.\d*|\.\d+)(?:[eE][-+]?\d+)?[fFdD]? | \d+(?:[eE][-+]?\d+[fFdD]?|[fFdD]))
      | (?P<integer>(?:0[xX][\da-fA-F]+|\d+)[lL]?)
      | (?P<name>[\w$\x80-\U0010ffff]+)
      | (?P<symbol><>|<=|>=|[-+*/=<>(),])
      | (?P<stray>.)""",
    re.VERBOSE | re.ASCII | re.DOTALL,
)
_STRAY_REMEDIES = {
    "'": "close the string, and double any quote inside it",
    '"': "put strings in single quotes",
    "!": "write <> or NOT",
    "&": "write AND",
    "|": "write OR",
}


class Token(NamedTuple):
    kind: str  # "string", "float", "integer", "name", "end", or the symbol or reserved word itself
    text: str
    offset: int

    def error(self, cause: str, remedy: str) -> InvalidSelectorError:
        found = "its end" if self.kind == "end" else repr(self.text[:30])
        return InvalidSelectorError(
            f"Invalid selector at position {self.offset + 1} ({found}): {cause}; {remedy}."
        )


def is_identifier(name: str) -> bool:
    """Whether a selector can refer to a property of this name."""
    if name.isascii():
        return _ASCII_NAME.fullmatch(name) is not None and name.upper() not in _RESERVED
    return unicodedata.category(name[0]) in _NAME_START and all(
        unicodedata.category(character) in _NAME_PART for character in name
    )


def tokenize(text: str) -> Iterator[Token]:
    for match in _TOKEN.finditer(text):
        token = Token(str(match.lastgroup), match[0], match.start())
        if token.kind == "stray":
            remedy = _STRAY_REMEDIES.get(token.text, "remove it, or put it in a single-quoted string")
            raise token.error("this character cannot stand here", remedy)
        if token.kind == "symbol" or (token.text.isascii() and token.text.upper() in _RESERVED):
            yield token._replace(kind=token.text.upper())
        elif token.kind == "name" and not is_identifier(token.text):
            raise token.error("this is not a name", "use letters, digits, _ and $, or single-quote a string")
        elif token.kind != "space":
            yield token
    yield Token("end", "", len(text))


def string_value(token: Token) -> str:
    return token.text[1:-1].replace("''", "'")


def number_value(token: Token, sign: int) -> int | float:
    """The sign is part of the literal because the least long has no positive twin."""
    if token.kind == "float":
        value = float(token.text.rstrip("fFdD"))
        if math.isinf(value):
            raise token.error("the number does not fit a double", "keep it below 1.8e308")
        return sign * value
    digits = token.text.lower().rstrip("l")
    if digits.startswith("0x"):
        base = 16
    elif digits.startswith("0"):
        base = 8
    else:
        base = 10
    if base == 8 and not set(digits).isdisjoint("89"):
        raise token.error("a leading zero makes a number octal", "remove the zero")
    # The length comes first because int() refuses thousands of decimal digits.
    if (base == 10 and len(digits) > 19) or not -(2**63) <= sign * int(digits, base) < 2**63:
        raise token.error("the integer does not fit 64 bits", "write it as a float, such as 1e19")
    return sign * int(digits, base)


# The grammar.

_MAX_BYTES = 64 * 1024
_MAX_LEVELS = 100

# (name, text) of a correlation id without which a term cannot be true; a store has an index for these.
Pin = tuple[str, str] | None


class Term(NamedTuple):
    """A parsed part of a selector."""

    evaluate: Evaluate
    kind: str  # "condition", "number", "string", or "name", whose type is known only from a message
    token: Token  # the name or literal itself, or a token of the term for errors to point at
    pin: Pin = None

    def used_as(self, kind: str) -> Evaluate:
        if self.kind not in (kind, "name"):
            remedy = {
                "condition": "compare it with something",
                "number": "only = and <> apply to strings and booleans",
            }
            raise self.token.error(f"a {self.kind} stands where a {kind} is needed", remedy[kind])
        return self.evaluate


def parse(text: str) -> Term:
    if len(text) > _MAX_BYTES or len(text.encode(errors="surrogatepass")) > _MAX_BYTES:
        raise InvalidSelectorError("The selector is over the limit of 64 KiB; shorten it.")
    return _Parser(text).selector()


def _pin(left: Term, right: Term) -> Pin:
    for name, literal in ((left, right), (right, left)):
        if (
            name.kind == "name"
            and name.token.text in ("JMSCorrelationID", CALL_ID)
            and literal.kind == "string"
        ):
            return name.token.text, string_value(literal.token)
    return None


class _Parser:
    def __init__(self, text: str) -> None:
        self._tokens = tokenize(text)
        self._next = next(self._tokens)
        self._levels = 0

    def selector(self) -> Term:
        if self._next.kind == "end":
            return Term(constant(True), "condition", self._next)
        term = self._junction("OR")
        self._expect("end", remedy="join conditions with AND or OR, and pair the parentheses")
        term.used_as("condition")
        return term

    def _take(self, *kinds: str) -> Token | None:
        """Moves past the next token if it is of one of these kinds."""
        token = self._next
        if token.kind not in kinds:
            return None
        self._next = next(self._tokens, token)
        return token

    def _expect(self, *kinds: str, remedy: str) -> Token:
        token = self._take(*kinds)
        if token is None:
            raise self._next.error("this was not expected", remedy)
        return token

    def _string(self) -> Token:
        return self._expect("string", remedy="write a string in single quotes")

    def _junction(self, word: str) -> Term:
        terms: list[Term] = []
        while not terms or self._take(word):
            terms.append(self._junction("AND") if word == "OR" else self._condition())
        if len(terms) == 1:
            return terms[0]
        evaluate = junction(word, [term.used_as("condition") for term in terms])
        pins = [term.pin for term in terms if term.pin is not None]
        pin = pins[0] if pins and word == "AND" else None
        return Term(evaluate, "condition", terms[0].token, pin)

    def _condition(self) -> Term:
        negations = 0
        while self._take("NOT"):
            negations += 1
        term = self._arithmetic("+", "-")
        symbol = self._take(*COMPARISONS)
        if symbol:
            term = self._comparison(symbol.kind, term, self._arithmetic("+", "-"))
        elif self._next.kind in ("NOT", "BETWEEN", "IN", "LIKE", "IS"):
            term = Term(self._predicate(term), "condition", term.token)
        if negations:
            return Term(negation(term.used_as("condition"), negations), "condition", term.token)
        return term

    def _comparison(self, symbol: str, left: Term, right: Term) -> Term:
        if symbol not in EQUALITIES:
            left.used_as("number")
            right.used_as("number")
        pinned = _pin(left, right) if symbol == "=" else None
        return Term(comparison(symbol, left.evaluate, right.evaluate), "condition", left.token, pinned)

    def _predicate(self, subject: Term) -> Evaluate:
        word = self._take("IS")
        negated = self._take("NOT") is not None
        word = word or self._expect("BETWEEN", "IN", "LIKE", remedy="follow NOT with BETWEEN, IN or LIKE")
        if word.kind == "BETWEEN":
            return self._between(subject.used_as("number"), negated)
        if subject.kind != "name":
            raise word.error(f"{word.kind} tests a property or a header", "put a name on its left")
        if word.kind == "IS":
            self._expect("NULL", remedy="write IS NULL or IS NOT NULL")
            test = is_null(subject.evaluate)
        else:
            test = self._in(subject.evaluate) if word.kind == "IN" else self._like(subject.evaluate)
        return negation(test) if negated else test

    def _between(self, subject: Evaluate, negated: bool) -> Evaluate:
        low = self._arithmetic("+", "-").used_as("number")
        self._expect("AND", remedy="write BETWEEN low AND high")
        high = self._arithmetic("+", "-").used_as("number")
        # JMS defines NOT BETWEEN by its own two comparisons, so both forms are false of a string.
        first, word, second = ("<", "OR", ">") if negated else (">=", "AND", "<=")
        bounds = [comparison(first, subject, low), comparison(second, subject, high)]
        return junction(word, bounds)

    def _in(self, subject: Evaluate) -> Evaluate:
        self._expect("(", remedy="write IN ('a', 'b')")
        choices = {string_value(self._string())}
        while self._take(","):
            choices.add(string_value(self._string()))
        self._expect(")", remedy="write IN ('a', 'b')")
        return string_test(subject, choices.__contains__)

    def _like(self, subject: Evaluate) -> Evaluate:
        pattern, escape = self._string(), None
        if self._take("ESCAPE"):
            token = self._string()
            escape = string_value(token)
            if len(escape) != 1:
                raise token.error("ESCAPE takes one character", "write, for example, ESCAPE '!'")
        try:
            return string_test(subject, compile_like(string_value(pattern), escape))
        except ValueError as error:
            raise pattern.error(str(error), "double it to match that character") from None

    def _arithmetic(self, *symbols: str) -> Term:
        terms: list[Term] = []
        between: list[str] = []
        while True:
            terms.append(self._arithmetic("*", "/") if "+" in symbols else self._operand())
            symbol = self._take(*symbols)
            if symbol is None:
                break
            between.append(symbol.kind)
        if not between:
            return terms[0]
        first, *rest = [term.used_as("number") for term in terms]
        return Term(arithmetic(first, list(zip(between, rest, strict=True))), "number", terms[0].token)

    def _operand(self) -> Term:
        signed = self._next.kind in ("+", "-")
        sign = 1
        while self._next.kind in ("+", "-"):
            if self._next.kind == "-":
                sign = -sign
            self._take("+", "-")
        token = self._take("integer", "float")
        if token:
            return Term(constant(number_value(token, sign)), "number", token)
        token = self._take("(")
        if token:
            self._levels += 1
            if self._levels > _MAX_LEVELS:
                raise token.error(
                    f"nesting is over the limit of {_MAX_LEVELS} levels", "use fewer parentheses"
                )
            term = self._junction("OR")
            self._expect(")", remedy=f"close the parenthesis at position {token.offset + 1}")
            self._levels -= 1
        else:
            term = self._atom()
        if signed:
            steps = [("*", term.used_as("number"))]
            return Term(arithmetic(constant(sign), steps), "number", term.token)
        return term

    def _atom(self) -> Term:
        token = self._take("name", "string", "TRUE", "FALSE", "NULL")
        if token is None:
            remedy = "write a literal, or a name that is not a reserved word"
            raise self._next.error("a value is missing", remedy)
        if token.kind == "name":
            return Term(lookup(token.text), "name", token)
        if token.kind == "string":
            return Term(constant(string_value(token)), "string", token)
        if token.kind == "NULL":
            raise token.error("nothing compares with NULL", "write IS NULL or IS NOT NULL")
        return Term(constant(token.kind == "TRUE"), "condition", token)
