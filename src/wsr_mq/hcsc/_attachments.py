"""Puts the MIME parts of a SOAP answer into its XML, in Base64. Needs lxml.

The invariant: no part is left out. One that the Body refers to takes the place of the reference. Any other
becomes an element of its own.
"""

from __future__ import annotations

import base64
from collections.abc import Sequence
from urllib.parse import unquote

from lxml import etree

from wsr_mq._model.codec import MAX_BODY
from wsr_mq._wire.mime import Part

TOO_LARGE = "its content is over the limit of 64 MiB"

_INCLUDE = "{http://www.w3.org/2004/08/xop/include}Include"
_NAMESPACE = "urn:wsr-mq:attachment"


def inline(body: etree._Element, parts: Sequence[Part]) -> list[Part]:
    """Replaces each reference by its part. Returns the parts that had none. Raises ValueError."""
    by_id = {part.id: part for part in reversed(parts) if part.id}  # of two with one id, the first counts
    used = set()
    size = 0
    for element in list(body.iter("*" if parts else _INCLUDE)):
        name = _reference(element)
        part = by_id.get(unquote(name), by_id.get(name))
        if part is None:
            if element.tag == _INCLUDE:
                raise ValueError(f"it lacks the MTOM part that line {element.sourceline} names")
            continue
        size += len(part.data) * 4 // 3
        if size > MAX_BODY:  # a part may be named many times
            raise ValueError(TOO_LARGE)
        used.add(part)
        _replace(element, base64.b64encode(part.data).decode())
    etree.strip_elements(body, _INCLUDE, with_tail=False)
    return [part for part in parts if part not in used]


def _reference(element: etree._Element) -> str:
    """The Content-ID that the element stands for, or "". One with content of its own stands for none."""
    href, text = element.get("href", ""), (element.text or "").strip()
    if element.tag == _INCLUDE:
        return href.removeprefix("cid:")
    url = text or href
    return url[len("cid:") :] if len(element) == 0 and url.lower().startswith("cid:") else ""


def _replace(element: etree._Element, content: str) -> None:
    if element.tag != _INCLUDE:
        if not (element.text or "").strip():
            del element.attrib["href"]
        element.text = content
        return
    parent = element.getparent()
    if parent is not None and len(parent) == 1 and not f"{parent.text or ''}{element.tail or ''}".strip():
        parent.text = element.tail = None  # only indentation
    element.tail = content + (element.tail or "")


def append(parent: etree._Element, parts: Sequence[Part]) -> None:
    for part in parts:
        element = etree.SubElement(parent, f"{{{_NAMESPACE}}}Attachment", nsmap={"mq": _NAMESPACE})
        described = {"id": part.id, "type": part.type, "location": part.location, "filename": part.filename}
        for name, value in described.items():
            if value:
                element.set(name, value)
        element.text = base64.b64encode(part.data).decode()
