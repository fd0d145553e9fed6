"""A compiled stylesheet that can reach nothing but its input and its own folder. Needs lxml."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urljoin, urlsplit
from urllib.request import url2pathname

from lxml import etree

from wsr_mq._model.errors import ConfigurationError, MessageFormatError
from wsr_mq._model.text import quoted
from wsr_mq._wire.xml import SHIFT_JIS, WINDOWS_31J, error_name
from wsr_mq.hcsc._errors import TransformError
from wsr_mq.hcsc._xml import as_output, read_content, read_xml

_XSL = "{http://www.w3.org/1999/XSL/Transform}"
_NO_FILE = "file:///stylesheet-given-as-text"  # document('') needs a URL that is not the network's
_PARAMETER = re.compile(r"([^\W\d][\w.-]*:)?[^\W\d][\w.-]*")
_LXML_KEYWORDS = ("_input", "profile_run")
_ONLY_READ_FILES = etree.XSLTAccessControl(  # type: ignore[call-arg]
    read_file=True, write_file=False, create_dir=False, read_network=False, write_network=False
)
# The words of libxslt's complaints at run time that cannot hold a value.
_NO_VALUE = re.compile(
    r"^runtime error, element '[^']*'|^Variable '[^']*' has not been declared|^The called template .*"
    r"|infinite template recursion|not a valid (QName|NCName)|Cannot add attributes to [a-z -]+|\bdenied$"
)
# lxml can make a document with several roots only as a stylesheet's result.
_UNWRAP = f"""<transform version="1.0" xmlns="{_XSL[1:-1]}">
    <template match="/"><copy-of select="*/node()"/></template></transform>"""


class Sources(etree.Resolver):
    """All that a stylesheet may read. Its modules are read once, so that every thread compiles the same."""

    def __init__(self, source: str | bytes, path: Path | None) -> None:
        self._folder = path.parent.resolve() if path else None
        self.url = (self._folder / path.name).as_uri() if path and self._folder else _NO_FILE
        self.modules: dict[str, bytes] = {}  # by URL
        try:
            root = read_xml(source)
            options = self._add_module(root, [self.url])
            self.method = options.get("method", "xml")
            written, self.encoding = _encodings(options.get("encoding", "UTF-8"), self.method == "text")
        except (ValueError, LookupError) as error:
            raise _unusable(error) from error
        if options:
            etree.SubElement(root, f"{_XSL}output", encoding=written)  # the last one decides
            self.modules[self.url] = etree.tostring(root)

    def resolve(self, url: str, public_id: str, context: Any) -> Any:  # type: ignore[override]
        """It never returns None, which would let libxml2 load the URL itself."""
        try:
            data = self.modules.get(url) or etree.tostring(self._read(urljoin(self.url, url)).getroottree())
            return self.resolve_string(data, context, base_url=url)
        except ValueError:
            name = url.removeprefix(urljoin(self.url, "."))
            if any(name.encode() in module for module in self.modules.values()):
                raise
        # The stylesheet does not spell out the name, so it may have come from the body.
        raise ValueError("a file whose name was computed is denied, missing or not XML")

    def _add_module(self, root: etree._Element, chain: list[str]) -> dict[str, str]:
        """`chain` is the URLs that led to it, its own last. Returns the attributes of xsl:output in force."""
        options: dict[str, str] = {}
        for child in root:  # imports come first, so a later value outranks an earlier
            if child.tag == f"{_XSL}output":
                options.update((str(name), str(value)) for name, value in child.items())
            elif child.tag in (f"{_XSL}include", f"{_XSL}import"):
                href = urljoin(chain[-1], child.get("href", ""))
                if (url := self._path(href).as_uri()) in chain:
                    raise ValueError(f"{quoted(child.get('href'))} includes or imports itself")
                options.update(self._add_module(self._read(href), [*chain, url]))
                child.set("href", url)  # libxml2 takes no space or non-ASCII letter in one
        self.modules[chain[-1]] = etree.tostring(root)
        return options

    def _path(self, url: str) -> Path:
        if self._folder is None:
            raise ValueError(f"reading {quoted(url)} is denied: give the stylesheet as a path")
        parts = urlsplit(url)
        if parts.scheme == "file" and not parts.netloc:
            path = Path(os.path.realpath(url2pathname(parts.path)))
            if path.is_relative_to(self._folder):
                return path
        raise ValueError(f"reading {quoted(url)} is denied: put the file under the stylesheet's folder")

    def _read(self, url: str) -> etree._Element:
        path = self._path(url)
        try:
            if not path.is_file():
                raise ValueError("there is no such file")
            return read_xml(path.read_bytes())
        except (OSError, ValueError) as error:
            raise ValueError(f"{path} cannot be read: {error}") from error


class Stylesheet:
    """For one thread: lxml keeps one error log for all the runs of a stylesheet."""

    def __init__(self, sources: Sources, parameters: Mapping[str, Any]) -> None:
        self._sources, self._parameters = sources, parameters
        self._unwrap = etree.XSLT(etree.XML(_UNWRAP))
        # Every module has been through `read_xml`. `recover` lets in a namespace that is no strict URI.
        parser = etree.XMLParser(resolve_entities=False, no_network=True, huge_tree=True, recover=True)
        parser.resolvers.add(sources)
        try:
            root = etree.fromstring(sources.modules[sources.url], parser, base_url=sources.url)
            self._run: Any = etree.XSLT(root, access_control=_ONLY_READ_FILES)
            # libxslt only warns of an instruction that it does not know, and then leaves it out.
            if warnings := _complaints(self._run):
                raise ValueError(warnings)
        except (ValueError, etree.XSLTError) as error:
            raise _unusable(error) from error

    def apply(self, body: object) -> str | bytes:
        document = self._document(body)
        result = self._result(document)
        method, encoding = self._sources.method, self._sources.encoding
        if method != "text":
            return as_output(bytes(result), method, encoding) if encoding else as_output(str(result), method)
        text = bytes(result).decode()  # str() would edit a text that begins like an XML declaration
        try:
            return as_output(text.encode(encoding), method, encoding) if encoding else as_output(text, method)
        except UnicodeEncodeError as error:  # it holds all of the text, so it is not kept
            position = error.start
        raise TransformError(
            f"character {position} of the result does not fit its encoding: name another in xsl:output"
        )

    def _result(self, document: etree._ElementTree) -> Any:
        try:
            return self._run(document, **self._parameters)
        except ValueError as error:  # from `Sources`
            cause = str(error)
        except re.error:  # from EXSLT
            cause = "a regular expression is not valid"
        except etree.XSLTError:
            cause = _why_it_failed(self._run)
        # Raised out here, so that lxml's error, which may quote the body, is not chained.
        raise TransformError(f"the stylesheet failed ({cause}): check it against the body")

    def _document(self, body: object) -> etree._ElementTree:
        try:
            # The reply of a one-way operation is empty, also after it was stored.
            root, is_document = read_content(as_output("") if body == "" else body)
        except ValueError as error:
            raise MessageFormatError(
                f"the body is not XML that Xslt can read ({error}): give one or more XML elements",
                linked_exception=error,
            ) from error
        return root.getroottree() if is_document or root.find("*") is None else self._unwrap(root)


def check_parameters(parameters: Mapping[str, str]) -> dict[str, Any]:
    """Returns them in the form that libxslt takes as text, and not as XPath."""
    if not isinstance(parameters, Mapping):
        raise ConfigurationError(f"parameters is a {type(parameters).__name__}: give a dict of str")
    checked = {}
    for name, value in parameters.items():
        if not (isinstance(name, str) and _PARAMETER.fullmatch(name)) or name in _LXML_KEYWORDS:
            raise ConfigurationError(f"a parameter cannot be named {quoted(name)}: give another XML name")
        try:
            if not isinstance(value, str):
                raise ValueError(f"it is of the type {type(value).__name__}")
            checked[name] = etree.XSLT.strparam(value)
        except ValueError as error:
            raise ConfigurationError(
                f"the parameter {name} is not text that XML can hold ({error}): give a str"
            ) from error
    return checked


def _unusable(error: Exception) -> ConfigurationError:
    return ConfigurationError(
        f'the stylesheet cannot be used ({error}): give XSLT with version="1.0"',
        error_code="bad_stylesheet",
        linked_exception=error,
    )


def _encodings(name: str, is_text: bool) -> tuple[str, str | None]:
    """The encoding that libxslt is to write, and the result's, None for UTF-8. Raises LookupError.

    Plain text is left for Python to encode, as libxslt would write character references into it.
    """
    if name.lower() in SHIFT_JIS | WINDOWS_31J:
        name = "cp932" if is_text else "Shift_JIS"
    if is_text:
        "".encode(name)
    else:
        etree.XMLParser(encoding=name)  # libxslt would write UTF-8 under a name that it does not know
    return "UTF-8" if is_text else name, None if name.lower() in ("utf-8", "utf8") else name


def _why_it_failed(run: Any) -> str:
    """libxslt's complaints may quote the body, so only the words that are known to be safe are passed on."""
    entries = list(run.error_log)
    if entries and not any(entry.message.startswith("runtime error") for entry in entries):
        return str(entries[-1].message.strip())  # an xsl:message stopped it, in its author's words
    causes = []
    for entry in entries:
        safe = _NO_VALUE.search(entry.message)
        if entry.domain == etree.ErrorDomains.XPATH:
            causes.append(error_name(entry.type))
        elif safe:
            causes.append(safe[0])
    return "; ".join(list(dict.fromkeys(causes))[-5:]) or "libxslt names no cause"


def _complaints(run: Any) -> str:
    """lxml's exception has only the last line of the log, which is often "unknown error"."""
    lines = dict.fromkeys(entry.message.strip() for entry in run.error_log)
    return "; ".join([line for line in lines if line != "unknown error"][-5:])
