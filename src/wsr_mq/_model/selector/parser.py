"""The selector grammar, by recursive descent.

Only parentheses recurse. A run of operators is one loop, both here and in the closure that it becomes, so
the limit on nesting bounds the stack.
"""

import math
import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

from wsr_mq._model.calls import CALL_ID
from wsr_mq._model.errors import InvalidSelectorError
from wsr_mq._model.selector import operators
from wsr_mq._model.selector.operators import COMPARISONS, EQUALITIES, Evaluate, compile_like

# Splits a selector into tokens. Names and numbers are spelled as in Java, and strings as in SQL.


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
        if math.isinf(value := float(token.text.rstrip("fFdD"))):
            raise token.error("the number does not fit a double", "keep it below 1.8e308")
        return sign * value
    digits = token.text.lower().rstrip("l")
    base = 16 if digits.startswith("0x") else 8 if digits.startswith("0") else 10
    if base == 8 and not set(digits).isdisjoint("89"):
        raise token.error("a leading zero makes a number octal", "remove the zero")
    # The length comes first because int() refuses thousands of decimal digits.
    if (base == 10 and len(digits) > 19) or not -(2**63) <= sign * int(digits, base) < 2**63:
        raise token.error("the integer does not fit 64 bits", "write it as a float, such as 1e19")
    return sign * int(digits, base)


_MAX_BYTES = 64 * 1024
_MAX_LEVELS = 100

# (name, text) of a correlation id without which a term cannot be true; a store has an index for these.
Pin = tuple[str, str] | None


class Term(NamedTuple):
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
            return Term(operators.constant(True), "condition", self._next)
        term = self._junction("OR")
        self._expect("end", remedy="join conditions with AND or OR, and pair the parentheses")
        term.used_as("condition")
        return term

    def _take(self, *kinds: str) -> Token | None:
        token = self._next
        if token.kind not in kinds:
            return None
        self._next = next(self._tokens, token)
        return token

    def _expect(self, *kinds: str, remedy: str) -> Token:
        if token := self._take(*kinds):
            return token
        raise self._next.error("this was not expected", remedy)

    def _string(self) -> Token:
        return self._expect("string", remedy="write a string in single quotes")

    def _junction(self, word: str) -> Term:
        terms: list[Term] = []
        while not terms or self._take(word):
            terms.append(self._junction("AND") if word == "OR" else self._condition())
        if len(terms) == 1:
            return terms[0]
        evaluate = operators.junction(word, [term.used_as("condition") for term in terms])
        pinned = (term.pin for term in terms if term.pin is not None)
        return Term(evaluate, "condition", terms[0].token, next(pinned, None) if word == "AND" else None)

    def _condition(self) -> Term:
        negations = 0
        while self._take("NOT"):
            negations += 1
        term = self._arithmetic("+", "-")
        if symbol := self._take(*COMPARISONS):
            term = self._comparison(symbol.kind, term, self._arithmetic("+", "-"))
        elif self._next.kind in ("NOT", "BETWEEN", "IN", "LIKE", "IS"):
            term = Term(self._predicate(term), "condition", term.token)
        if negations:
            return Term(operators.negation(term.used_as("condition"), negations), "condition", term.token)
        return term

    def _comparison(self, symbol: str, left: Term, right: Term) -> Term:
        if symbol not in EQUALITIES:
            left.used_as("number")
            right.used_as("number")
        pinned = _pin(left, right) if symbol == "=" else None
        return Term(
            operators.comparison(symbol, left.evaluate, right.evaluate), "condition", left.token, pinned
        )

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
            test = operators.is_null(subject.evaluate)
        else:
            test = self._in(subject.evaluate) if word.kind == "IN" else self._like(subject.evaluate)
        return operators.negation(test) if negated else test

    def _between(self, subject: Evaluate, negated: bool) -> Evaluate:
        low = self._arithmetic("+", "-").used_as("number")
        self._expect("AND", remedy="write BETWEEN low AND high")
        high = self._arithmetic("+", "-").used_as("number")
        # JMS defines NOT BETWEEN by its own two comparisons, so both forms are false of a string.
        first, word, second = ("<", "OR", ">") if negated else (">=", "AND", "<=")
        bounds = [operators.comparison(first, subject, low), operators.comparison(second, subject, high)]
        return operators.junction(word, bounds)

    def _in(self, subject: Evaluate) -> Evaluate:
        self._expect("(", remedy="write IN ('a', 'b')")
        choices = {string_value(self._string())}
        while self._take(","):
            choices.add(string_value(self._string()))
        self._expect(")", remedy="write IN ('a', 'b')")
        return operators.string_test(subject, choices.__contains__)

    def _like(self, subject: Evaluate) -> Evaluate:
        pattern, escape = self._string(), None
        if self._take("ESCAPE"):
            token = self._string()
            if len(escape := string_value(token)) != 1:
                raise token.error("ESCAPE takes one character", "write, for example, ESCAPE '!'")
        try:
            return operators.string_test(subject, compile_like(string_value(pattern), escape))
        except ValueError as error:
            raise pattern.error(str(error), "double it to match that character") from None

    def _arithmetic(self, *symbols: str) -> Term:
        terms: list[Term] = []
        between: list[str] = []
        while True:
            terms.append(self._arithmetic("*", "/") if "+" in symbols else self._operand())
            if not (symbol := self._take(*symbols)):
                break
            between.append(symbol.kind)
        if not between:
            return terms[0]
        first, *rest = [term.used_as("number") for term in terms]
        return Term(
            operators.arithmetic(first, list(zip(between, rest, strict=True))), "number", terms[0].token
        )

    def _operand(self) -> Term:
        signed, sign = False, 1
        while symbol := self._take("+", "-"):
            signed, sign = True, -sign if symbol.kind == "-" else sign
        if token := self._take("integer", "float"):
            return Term(operators.constant(number_value(token, sign)), "number", token)
        if token := self._take("("):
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
            return Term(operators.arithmetic(operators.constant(sign), steps), "number", term.token)
        return term

    def _atom(self) -> Term:
        if token := self._take("name"):
            return Term(operators.lookup(token.text), "name", token)
        if token := self._take("string"):
            return Term(operators.constant(string_value(token)), "string", token)
        if token := self._take("TRUE", "FALSE"):
            return Term(operators.constant(token.kind == "TRUE"), "condition", token)
        if token := self._take("NULL"):
            raise token.error("nothing compares with NULL", "write IS NULL or IS NOT NULL")
        raise self._next.error("a value is missing", "write a literal, or a name that is not a reserved word")
