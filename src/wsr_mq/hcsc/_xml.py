"""XML as users, services and stylesheets give it: text or bytes, in any encoding. Needs lxml."""

from __future__ import annotations

import codecs
import html
import re
from contextvars import ContextVar
from typing import AnyStr, NamedTuple

from wsr_mq._wire.xml import Element, XmlError, etree, parse

_WIDE = {  # how a document starts in the encodings where ASCII is not itself; longest first
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    b"<\0\0\0": "utf-32-le",
    b"\0\0\0<": "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    b"<\0": "utf-16-le",
    b"\0<": "utf-16-be",
}
_START = re.compile(rb"\s*(\xef\xbb\xbf)?\s*(<\?xml\s[^>]*>)?")
_REMARKS = rb"(?:\s|<!--(?:[^-]|-[^-])*-->|<\?(?:[^?]|\?(?!>))*\?>)*"
_EMPTY_DOCTYPE = re.compile(
    rb"""(%b)(?i:<!DOCTYPE)\s(?:[^"'\[>]|"[^"]*"|'[^']*')*(?:\[%b\]\s*)?>""" % (_REMARKS, _REMARKS)
)
_SURROGATE = re.compile("[\ud800-\udfff]")
_MAX_PROLOG = 2**16  # bytes in which a DOCTYPE is looked for; `parse` refuses any that is left


class _Output(NamedTuple):
    body: str | bytes
    method: str  # as in xsl:output
    charset: str | None


# Beside the body and not on it, because a message's body must be exactly a str or bytes.
_last_output: ContextVar[_Output | None] = ContextVar("last_output", default=None)


def as_output(body: AnyStr, method: str = "xml", charset: str | None = None) -> AnyStr:
    """Returns `body`, and tells the next step what its content cannot: how it was written."""
    _last_output.set(_Output(body, method, charset))
    return body


def read_xml(source: object, charset: str | None = None) -> Element:
    """Returns a document's root. Raises ValueError."""
    declaration, rest, charset = _split(source, charset)
    return parse(declaration + rest, charset)


def read_content(source: object) -> tuple[Element, bool]:
    """Returns a document's root and True, or an element that holds a fragment and False. Raises ValueError.

    A fragment needs an element, unless it is the last step's output: other plain text is a mistake.
    """
    output = _last_output.get()
    if output is not None and output.body is not source:
        output = None
    charset = output.charset if output else None
    # Python encodes plain text, perhaps under a name that libxml2 lacks.
    if output and charset and (output.method == "text" or re.match("utf-?(16|32)", charset.lower())):
        source = _decoded(output)
    declaration, rest, charset = _split(source, charset)
    try:
        return parse(declaration + rest, charset), True
    except XmlError as error:
        failure = error
    try:
        holder = parse(b"%b<text>%b</text>" % (declaration, rest.strip()), charset)
    except XmlError:
        holder = None
    if holder is not None and holder.find("*") is not None:
        return holder, False
    if output is None:
        raise failure
    if output.method == "text":
        return read_xml(f"<text>{html.escape(_decoded(output))}</text>"), False
    if holder is not None:
        return holder, False
    return _read_html(_decoded(output))


def _decoded(output: _Output) -> str:
    return output.body if isinstance(output.body, str) else _decode(output.body, output.charset or "utf-8")


def _decode(data: bytes, encoding: str) -> str:
    try:
        return data.decode(encoding)
    except LookupError as error:
        why = str(error)
    except UnicodeDecodeError as error:  # it holds all of the bytes, so it is not kept
        why = f"byte {error.start} cannot be decoded as {encoding}"
    raise XmlError(why)


def _read_html(text: str) -> tuple[Element, bool]:
    root = etree.HTML(text.encode(), etree.HTMLParser(encoding="utf-8", no_network=True))
    if root is None:
        raise XmlError("it is neither XML nor HTML")
    is_page = re.search(r"<html[\s>]", text, re.IGNORECASE) is not None
    if not is_page:
        etree.strip_tags(root, "head", "body")  # the parser's additions
    return read_xml(etree.tostring(root)), is_page


def _split(source: object, charset: str | None) -> tuple[bytes, bytes, str | None]:
    """The XML declaration, the rest without a DOCTYPE that declares nothing, and their charset."""
    if isinstance(source, bytes) and (wide := list(filter(source.startswith, _WIDE))):
        source = _decode(source, _WIDE[wide[0]])
    if isinstance(source, str):
        if _SURROGATE.search(source):
            raise XmlError("it has a lone surrogate, which XML cannot hold")
        source, charset = source.removeprefix("\ufeff").lstrip().encode(), "utf-8"
    if not isinstance(source, bytes):
        raise ValueError(f"it is of the type {type(source).__name__}, not str or bytes")
    start = _START.match(source)
    assert start  # all of the pattern is optional
    rest = source[start.end() :]
    if doctype := _EMPTY_DOCTYPE.match(rest, 0, _MAX_PROLOG):
        rest = doctype[1] + rest[doctype.end() :]
    return start[2] or b"", rest, "utf-8" if start[1] else charset
