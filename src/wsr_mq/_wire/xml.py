"""The one way in which XML is read: no DTD, and so no entities, files or network."""

from __future__ import annotations

import codecs
import contextlib
import re
from typing import Any, TypeAlias
from xml.parsers import expat

from wsr_mq._model.errors import needs
from wsr_mq._model.text import quoted

with needs("http"):
    from lxml import etree as etree

Element: TypeAlias = etree._Element

SHIFT_JIS = frozenset({"shift_jis", "shift-jis", "sjis", "x-sjis"})
WINDOWS_31J = frozenset({"windows-31j", "ms932", "cp932"})
BOMS = {  # longest first, as that of UTF-32LE begins with that of UTF-16LE
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}

_MAX_DEPTH = 256  # libxslt recurses in C, and under `huge_tree` an older libxml2 lets any depth through
_TOO_DEEP = "/*" * (_MAX_DEPTH + 1)
_DECLARED = re.compile(rb"""<\?xml\s[^>]{0,200}?encoding\s*=\s*["']([\w.-]+)""")
_NO_PROLOG = re.compile(b"<[A-Za-z]")


class XmlError(ValueError):
    """The bytes are not XML, have a DTD, or are nested too deeply."""


class _RootReached(Exception):
    pass


class _Prolog:
    """A parser target that stops before a DTD's first declaration is read, or else at the root."""

    def doctype(self, *declaration: object) -> None:
        raise XmlError("the XML has a DTD, which is not allowed: remove its <!DOCTYPE>")

    def start(self, *element: object) -> None:
        raise _RootReached

    def close(self) -> None:
        pass


def parse(data: bytes, charset: str | None = None) -> Element:
    """Returns the root. A BOM outranks `charset`, which outranks the declaration (RFC 7303)."""
    try:
        data, encoding = _for_libxml2(data, charset)
        if not _NO_PROLOG.match(data):
            with contextlib.suppress(_RootReached):
                etree.fromstring(data, _parser(encoding, _Prolog()))
        root = _root(data, encoding)
        if len(data) > _MAX_DEPTH * len("<a></a>") and root.xpath(_TOO_DEEP):
            raise XmlError(f"the XML's nesting is over the limit of {_MAX_DEPTH} levels: flatten it")
        return root
    except etree.XMLSyntaxError as error:
        line, column = error.position
        name = error_name(error.code)  # type: ignore[attr-defined]
        why = f"{name} at line {line}, column {column}"
    except expat.ExpatError as error:
        why = f"{expat.ErrorString(error.code)} at line {error.lineno}, column {error.offset + 1}"
    except UnicodeDecodeError as error:
        why = f"byte {error.start} cannot be decoded as {error.encoding}"
    raise XmlError(f"the XML is not well-formed: {why}")  # out here, so that the parser's error is not kept


def _root(data: bytes, encoding: str | None) -> Element:
    """A namespace's name may be any text, but libxml2 wants a URI unless it is told to recover.

    It then also passes over true errors, and does not list them all: it would drop a second root in
    silence. So expat, which takes any name, judges such a document.
    """
    try:
        return etree.fromstring(data, _parser(encoding, None))
    except etree.XMLSyntaxError as error:
        if error_name(error.code) != "war ns uri":  # type: ignore[attr-defined]
            raise
    parser = _parser(encoding, None, recover=True)
    root = etree.fromstring(data, parser)
    marked = [name for bom, name in BOMS.items() if data.startswith(bom)]
    encoding = marked[0] if marked else encoding or root.getroottree().docinfo.encoding
    try:
        text = data.decode(encoding or "utf-8")
    except LookupError:
        raise _unknown_charset(encoding) from None
    expat.ParserCreate(namespace_separator="\x01").Parse(text, True)  # no name can hold that character
    for entry in parser.error_log:
        if entry.level_name == "FATAL":  # a limit of libxml2's own, where it stopped reading
            raise XmlError(f"the XML cannot be read: {error_name(entry.type)} at line {entry.line}")
    return root


def _unknown_charset(name: str | None) -> XmlError:
    return XmlError(f"the charset {quoted(name)} is unknown: use UTF-8")


def error_name(code: int) -> str:
    """What libxml2 calls an error, such as "tag name mismatch". Its own text would quote the document."""
    for name, value in vars(etree.ErrorTypes).items():
        if name.isupper() and value == code:
            return str(name).removeprefix("ERR_").replace("_", " ").lower()
    return f"error {code}"


def _for_libxml2(data: bytes, charset: str | None) -> tuple[bytes, str | None]:
    """The bytes and the encoding to parse them in. None leaves that to their BOM or declaration."""
    if data.startswith(tuple(BOMS)):
        return data, None
    declared = _DECLARED.match(data)
    declared_name = declared[1].decode() if declared else ""
    name = (charset or declared_name).lower()
    if name in WINDOWS_31J:  # libxml2 lacks the name, and maps some signs unlike Windows
        return data.decode("cp932").encode(), "utf-8"
    if name in SHIFT_JIS:  # libxml2's own has no circled digits, and turns \ and ~ into other signs
        return data, "CP932"
    return data, charset or None


def _parser(encoding: str | None, target: Any, *, recover: bool = False) -> etree.XMLParser:
    """A new one each time, because threads cannot share one. `huge_tree` allows text of over 10 MB."""
    try:
        return etree.XMLParser(
            encoding=encoding,
            target=target,
            recover=recover,
            resolve_entities=False,
            no_network=True,
            huge_tree=True,
            collect_ids=False,
        )
    except (LookupError, ValueError):
        raise _unknown_charset(encoding) from None
