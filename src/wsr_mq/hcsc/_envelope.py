"""SOAP 1.1 and 1.2 envelopes for a call to a service. Needs lxml."""

from __future__ import annotations

import html
import re
from collections.abc import Mapping

from lxml import etree

from wsr_mq._model.codec import MAX_BODY
from wsr_mq._model.errors import ApplicationError, MessageFormatError
from wsr_mq._model.text import quoted
from wsr_mq._wire.mime import unpack_related
from wsr_mq._wire.post import Answer, ContentError, Poster
from wsr_mq._wire.soap import WireFault
from wsr_mq.hcsc import _attachments
from wsr_mq.hcsc._errors import SendError, UnreadableAnswerError
from wsr_mq.hcsc._xml import as_output, read_content, read_xml

_NAMESPACES = {
    "1.1": "http://schemas.xmlsoap.org/soap/envelope/",
    "1.2": "http://www.w3.org/2003/05/soap-envelope",
}
_VERSIONS = {f"{{{namespace}}}Envelope": version for version, namespace in _NAMESPACES.items()}
_FAULTS = [f"{{{namespace}}}Fault" for namespace in _NAMESPACES.values()]
_XML_TYPE = re.compile(r"\s*(multipart/related|\w+/(?!xhtml)([\w.-]+\+)?xml)\s*(;|$)", re.IGNORECASE)
_XML_START = re.compile(rb"<\?xml\s|<([\w.-]+:)?Envelope\b")


def call(poster: Poster, body: object, version: str, headers: Mapping[str, str]) -> str:
    """Posts once. Returns the Body's content, or raises the fault."""
    try:
        answer = poster.post(_write_request(body, version), headers, MAX_BODY)
    except ContentError as error:
        raise _not_soap(error.head, error, is_xml=bool(_XML_TYPE.match(error.head.content_type))) from error
    try:
        return _read_answer(answer)
    except (ValueError, WireFault) as error:
        raise _not_soap(answer, error, is_xml=_is_xml(answer)) from error


def _is_xml(answer: Answer) -> bool:
    """By its label, or else by its start. A proxy's page in XHTML is not the service's answer."""
    if _XML_TYPE.match(answer.content_type):
        return bool(answer.data.strip())
    start = answer.data[:1000].replace(b"\0", b"")
    return bool(_XML_START.search(start)) and b"<html" not in start.lower()


def _not_soap(answer: Answer, why: Exception, *, is_xml: bool) -> SendError:
    text = f"the answer (HTTP {answer.status}, {quoted(answer.content_type)}) is not a SOAP reply ({why}): "
    if is_xml and (200 <= answer.status < 300 or answer.status == 500):
        return UnreadableAnswerError(text + "the service may have done its work, so ask it before a redrive")
    return SendError(text + "check the adapter's URL, version and headers, and the service's log")


def _write_request(body: object, version: str) -> bytes:
    try:
        root, is_document = read_content(body)
    except ValueError as error:
        raise MessageFormatError(
            f"the request's body is not XML ({error}): send XML elements, or give the service a transform",
            linked_exception=error,
        ) from error
    given = _VERSIONS.get(root.tag)
    if given not in (None, version):
        raise MessageFormatError(
            f"the request's body is a SOAP {given} envelope: send only its payload, "
            f"or give the adapter version={given!r}"
        )
    text = _markup(root) if is_document else _content(root)
    if not given:
        # Joined as text: moving the element would drop prefixes that only its values use.
        text = f"<soap:Body>{text}</soap:Body>"
        text = f'<soap:Envelope xmlns:soap="{_NAMESPACES[version]}">{text}</soap:Envelope>'
    return f'<?xml version="1.0" encoding="UTF-8"?>{text}'.encode()


def _read_answer(answer: Answer) -> str:
    """A server may answer in the other version. Raises ValueError or WireFault if it is no reply."""
    succeeded = 200 <= answer.status < 300
    if 300 <= answer.status < 400:
        raise ValueError("redirects are not followed")
    if succeeded and not answer.data.strip():  # a one-way operation
        return as_output("")
    data, charset, parts = unpack_related(answer.content_type, answer.data)
    root = read_xml(data, charset)
    if root.tag not in _VERSIONS or (body := root.find(root.tag.removesuffix("Envelope") + "Body")) is None:
        is_page = root.tag.rpartition("}")[2].lower() == "html"  # any other name may be part of a body
        raise ValueError("it has no Envelope with a Body" + ("; its root is 'html'" if is_page else ""))
    unnamed = _attachments.inline(body, parts)
    if (fault := next((child for child in body if child.tag in _FAULTS), None)) is not None:
        if unnamed:
            details = [*fault.iterfind("{*}detail"), *fault.iterfind("{*}Detail")]
            _attachments.append(details[0] if details else etree.SubElement(fault, "detail"), unnamed)
        raise _read_fault(fault)
    if not succeeded:
        raise ValueError("it has an error's status but no Fault")
    _attachments.append(body, unnamed)
    return as_output(_content(body))


def _read_fault(fault: etree._Element) -> ApplicationError:
    """Servers mix the two versions' words, and qualify them or not, whatever their envelope's version."""
    codes = [(value.text or "").strip() for value in fault.iterfind("{*}Code//{*}Value")]
    code = ".".join(codes[:1] + [subcode.rpartition(":")[2] for subcode in codes[1:]])
    return ApplicationError(
        _text(fault, "{*}faultstring")
        or _text(fault, "{*}Reason/{*}Text")
        or _text(fault, "{*}Reason")
        or "",
        code=code or _text(fault, "{*}faultcode") or _text(fault, "{*}Code"),
        actor=_text(fault, "{*}faultactor") or _text(fault, "{*}Role") or _text(fault, "{*}Node"),
        detail=_detail(fault.find("{*}detail")) or _detail(fault.find("{*}Detail")),
    )


def _text(parent: etree._Element, path: str) -> str | None:
    element = parent.find(path)
    return None if element is None else str(element.xpath("string()")).strip() or None


def _detail(element: etree._Element | None) -> str | None:
    if element is None:
        return None
    return _text(element, ".") if element.find("*") is None else _content(element)


def _content(parent: etree._Element) -> str:
    parts, size = [_escaped(parent.text)], 0
    for child in parent:
        parts.append(_markup(child) + _escaped(child.tail))
        # Each child repeats the namespaces, so a small answer can make a huge text.
        if (size := size + len(parts[-1])) > MAX_BODY:
            raise ValueError(_attachments.TOO_LARGE)
    return "".join(parts).strip()


def _escaped(text: str | None) -> str:
    return html.escape(text or "", quote=False)


def _markup(element: etree._Element) -> str:
    """It declares every namespace in scope, as a value such as xsi:type="xsd:int" may need any of them."""
    return etree.tostring(element, encoding="unicode", with_tail=False)
