"""Envelopes in an HTTP body: one alone, or several as MIME parts.

It does no I/O, and does not look inside an envelope. `email` parses only the headers, which are cut to a
limit. The body is split here, so that each part's bytes stay exactly as they came.
"""

from __future__ import annotations

import binascii
import functools
import re
import secrets
from collections.abc import Callable, Sequence
from email.message import Message
from email.parser import HeaderParser
from email.utils import collapse_rfc2231_value

import attrs

from wsr_mq._wire.soap import CONTENT_TYPE, WireFault

_MAX_PARTS = 1000
_MAX_HEAD = 2000  # characters in a Content-Type, or in all of a part's headers
_XML_TYPES = ("text/xml", "application/xml", "application/soap+xml")
_PART_HEAD = f"\r\nContent-Type: {CONTENT_TYPE}\r\nContent-Transfer-Encoding: binary\r\n\r\n".encode()
_DECODERS: dict[str, Callable[[bytes], bytes]] = {
    "base64": binascii.a2b_base64,
    "quoted-printable": binascii.a2b_qp,
}
_BLANK_LINE = re.compile(rb"\n\r?\n")


@attrs.frozen(eq=False)
class Part:
    """Of an answer. A header that it lacks is empty."""

    id: str
    type: str
    location: str
    filename: str
    data: bytes = attrs.field(repr=False)


def pack(envelopes: Sequence[bytes]) -> tuple[str, bytes]:
    """The Content-Type and the body."""
    if len(envelopes) == 1:
        return CONTENT_TYPE, envelopes[0]
    boundary = secrets.token_hex(16)
    delimiter = f"--{boundary}".encode()
    pieces = []
    for envelope in envelopes:
        pieces += [delimiter, _PART_HEAD, envelope, b"\r\n"]
    body = b"".join([*pieces, delimiter, b"--\r\n"])
    return f'multipart/related; type="text/xml"; boundary={boundary}', body


def unpack(content_type: str, data: bytes) -> list[tuple[bytes, str | None]]:
    """Each envelope with its charset."""
    kind, charset, boundary = _describe(f"Content-Type: {content_type}"[:_MAX_HEAD])
    if kind in _XML_TYPES:
        return [(data, charset)]
    # A web page cannot post these types to another site unasked, which guards a server without a token.
    if kind not in ("multipart/related", "multipart/mixed") or not boundary:
        raise WireFault("the Content-Type must be text/xml, or multipart/related with a boundary", status=415)
    return [(content, _describe(head)[1]) for head, content in _parts(data, boundary)]


def unpack_related(content_type: str, data: bytes) -> tuple[bytes, str | None, list[Part]]:
    """An answer's root, its charset, and the other parts. What is not multipart is its own root."""
    head = f"Content-Type: {content_type}"[:_MAX_HEAD]
    kind, charset, boundary = _describe(head)
    if kind != "multipart/related" or not boundary:
        return data, charset, []
    start = (_parameter(HeaderParser().parsestr(head), "start") or "").strip("<> ")
    parts = [_decoded_part(part_head, content) for part_head, content in _parts(data, boundary)]
    named = [part for part in parts if start and part.id == start]
    root = (named or parts)[0]
    parts.remove(root)
    return root.data, charset_of(root.type), parts


def _decoded_part(head: str, content: bytes) -> Part:
    headers = HeaderParser().parsestr(head)
    decode = _DECODERS.get(headers.get("Content-Transfer-Encoding", "").strip().lower(), bytes)
    return Part(
        id=headers.get("Content-ID", "").strip().strip("<>"),
        type=" ".join(headers.get("Content-Type", "").split()),
        location=headers.get("Content-Location", "").strip(),
        filename=headers.get_filename(""),
        data=decode(content),
    )


def _parts(data: bytes, boundary: str) -> list[tuple[str, bytes]]:
    """The headers and the content of each."""
    delimiter = b"--" + boundary.encode(errors="replace")
    first, *parts = data.split(b"\n" + delimiter, _MAX_PARTS + 2)
    if first.startswith(delimiter):  # otherwise it is a preamble
        parts.insert(0, first[len(delimiter) :])
    if len(parts) > _MAX_PARTS + 1:
        raise WireFault(f"the request is over the limit of {_MAX_PARTS:,} parts: split it", status=413)
    if len(parts) < 2 or not parts.pop().startswith(b"--"):
        raise WireFault("the MIME body is empty or has no closing boundary: send all of it")
    return [_part(part) for part in parts]


def _part(part: bytes) -> tuple[str, bytes]:
    blank = _BLANK_LINE.search(part, 0, _MAX_HEAD)
    if not blank:
        raise WireFault("a MIME part has no blank line after its headers: add one")
    end = len(part)
    if part.endswith(b"\r"):  # that CR is the next delimiter's, and is no character in UTF-16
        end -= 1
    return _head_text(part[: blank.start()].strip()), part[blank.end() : end]


def _head_text(head: bytes) -> str:
    """Servers write a file's name in raw UTF-8, and older ones in Latin-1."""
    try:
        return head.decode()
    except UnicodeDecodeError:
        return head.decode("latin-1")


def charset_of(content_type: str) -> str | None:
    return _describe(f"Content-Type: {content_type}"[:_MAX_HEAD])[1]


def type_and_charset(content_type: str) -> tuple[str, str | None]:
    """The media type is in lower case. It is "" for a header that names none."""
    return content_type.partition(";")[0].strip().lower(), charset_of(content_type)


@functools.lru_cache(64)  # the parts of a batch all have the same headers
def _describe(head: str) -> tuple[str, str | None, str | None]:
    """The media type, charset and boundary."""
    headers = HeaderParser().parsestr(head)
    try:
        return headers.get_content_type(), _parameter(headers, "charset"), _parameter(headers, "boundary")
    except (ValueError, TypeError):  # from parameters in the manner of RFC 2231
        raise WireFault("a Content-Type has malformed parameters: correct them") from None


def _parameter(headers: Message, name: str) -> str | None:
    value = headers.get_param(name)
    return collapse_rfc2231_value(value) if value else None
