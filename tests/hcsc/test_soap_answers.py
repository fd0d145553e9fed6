"""Attachments, and namespaces that are no strict URI."""

import base64

import pytest
from hcsc.test_soap import envelope, stylesheet
from lxml import etree

from wsr_mq import MessageFormatError
from wsr_mq.hcsc import SoapAdapter, Xslt

ODD_NAMES = ["urn:a b", "http://example.org/注文", "urn:a\\b", "{urn:a}", "%"]


@pytest.fixture
def new_store():
    """The store plays no part here."""
    return lambda: ":memory:"


@pytest.fixture
def call(system, service):
    system.hcsc.add_service("stock", SoapAdapter(service.url))
    return lambda body="<check/>": system.call("stock", body)


def answer_with_parts(service, content, *parts, status=200):
    parts = [f"Content-Type: text/xml\r\n\r\n{envelope(content)}", *parts]
    data = "".join(f"--b\r\n{part}\r\n" for part in parts) + "--b--\r\n"
    service.answer(data, status, "multipart/related; boundary=b")


def attachments(text):
    elements = etree.XML(f"<all>{text}</all>").iter("{urn:wsr-mq:attachment}Attachment")
    return [(dict(each.attrib), base64.b64decode(each.text)) for each in elements]


@pytest.mark.parametrize("content", ['<a href="cid:d%401"/>', "<a> cid:d@1 </a>", '<a href="CID:d@1"> </a>'])
def test_a_part_takes_the_place_of_its_reference(call, service, content):
    answer_with_parts(service, content, "Content-ID: <d@1>\r\n\r\npdf")
    element = etree.XML(call().body)
    assert (dict(element.attrib), base64.b64decode(element.text)) == ({}, b"pdf")


def test_every_other_part_follows_the_content(call, service):
    answer_with_parts(
        service,
        '<a href="cid:d">kept</a><b>cid:none</b>',
        "Content-ID: <d>\r\nContent-Type: application/pdf\r\n\r\none",
        "Content-ID: <d>\r\n\r\ntwo",
        'Content-Location: c.txt\r\nContent-Disposition: attachment; filename="<&.txt"\r\n\r\nthree',
        "\r\nfour",
    )
    body = call().body
    assert 'href="cid:d">kept</a>' in body
    assert ">cid:none</b>" in body
    assert attachments(body) == [
        ({"id": "d", "type": "application/pdf"}, b"one"),
        ({"id": "d"}, b"two"),
        ({"location": "c.txt", "filename": "<&.txt"}, b"three"),
        ({}, b"four"),
    ]


@pytest.mark.parametrize("detail", ["", "<detail>why</detail>"])
def test_a_faults_part_is_in_its_detail(call, service, detail):
    fault = f"<s:Fault><faultstring>no</faultstring>{detail}</s:Fault>"
    answer_with_parts(service, fault, "Content-ID: <d>\r\n\r\nlog", status=500)
    text = call().fault.detail
    assert attachments(text) == [({"id": "d"}, b"log")]
    assert text.startswith("why") == bool(detail)


@pytest.mark.parametrize("name", ODD_NAMES)
def test_any_namespace_goes_out_and_comes_back(call, service, name):
    element = f'<p:a xmlns:p="{name}">7</p:a>'
    service.answer(envelope(element))
    assert f'xmlns:p="{name}"' in call(element * 2).body
    assert service.requests[0][1].decode().count(element) == 2


@pytest.mark.parametrize("encoding", ["Shift_JIS", "EUC-JP", "UTF-16"])
def test_such_a_namespace_in_another_encoding(call, service, encoding):
    text = f'<?xml version="1.0" encoding="{encoding}"?>' + envelope('<a xmlns="注 文">茶</a>')
    service.answer(text.encode(encoding))
    assert ">茶</a>" in call().body


@pytest.mark.parametrize("name", ODD_NAMES)
def test_a_stylesheet_and_its_includes_may_use_one(tmp_path, name):
    head = f'<x:transform version="1.0" xmlns:x="http://www.w3.org/1999/XSL/Transform" xmlns:p="{name}">'
    template = '<x:template match="/"><x:value-of select="sum(p:a)"/></x:template>'
    (tmp_path / "sum.xsl").write_text(f"{head}{template}</x:transform>", "utf-8")
    main = f'{head}<x:include href="sum.xsl"/><x:output method="text"/></x:transform>'
    (tmp_path / "main.xsl").write_text(main, "utf-8")
    assert Xslt(tmp_path / "main.xsl")(f'<a xmlns="{name}">7</a>' * 2) == "14"


@pytest.mark.parametrize("count", [1, 200])  # libxml2 lists only 100 errors
@pytest.mark.parametrize("end", ["<c></r>", "<q:c/></r>", "&nbsp;</r>", "</r><", "", '<c a="1" a="2"/></r>'])
def test_such_a_namespace_hides_no_error(count, end):
    with pytest.raises(MessageFormatError, match="not well-formed"):
        stylesheet("<ok/>")("<r>" + '<a xmlns="a b"/>' * count + end)


@pytest.mark.parametrize(("name", "encoding"), [("請求.pdf", "utf-8"), ("reçu.pdf", "latin-1")])
def test_a_raw_filename_is_utf_8_or_else_latin_1(call, service, name, encoding):
    part = f'Content-Disposition: attachment; filename="{name}"\r\n\r\npdf'
    data = f"--b\r\nContent-Type: text/xml\r\n\r\n{envelope('<r/>')}\r\n--b\r\n{part}\r\n--b--\r\n"
    service.answer(data.encode(encoding), 200, "multipart/related; boundary=b")
    assert attachments(call().body) == [({"filename": name}, b"pdf")]
