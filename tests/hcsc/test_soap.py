"""The SOAP adapter, against a server that answers as each test says."""

import base64
import gzip
import socket
import ssl
import subprocess
import sys

import pytest
import trustme
from lxml import etree

from wsr_mq import ConfigurationError, diagnose
from wsr_mq.hcsc import ServiceFault, SoapAdapter, Xslt

NAMESPACES = {
    "1.1": "http://schemas.xmlsoap.org/soap/envelope/",
    "1.2": "http://www.w3.org/2003/05/soap-envelope",
}
FAULTS = {
    "1.1": """<s:Fault><faultcode> s:Client.SoldOut </faultcode><faultstring>none &amp; no more</faultstring>
        <faultactor>urn:depot</faultactor><detail> <m:sku>A1</m:sku> </detail></s:Fault>""",
    "1.2": """<s:Fault><s:Code><s:Value>s:Sender</s:Value><s:Subcode><s:Value>m:SoldOut</s:Value></s:Subcode>
        </s:Code><s:Reason><s:Text xml:lang="en">none &amp; no more</s:Text><s:Text xml:lang="de">aus</s:Text>
        </s:Reason><s:Role>urn:depot</s:Role><s:Detail><m:sku>A1</m:sku></s:Detail></s:Fault>""",
}


def envelope(content="<ok/>", version="1.1", header=""):
    namespaces = f'xmlns:s="{NAMESPACES[version]}" xmlns:m="urn:stock"'
    return f"<s:Envelope {namespaces}>{header}<s:Body>{content}</s:Body></s:Envelope>"


def declared(encoding):
    return f'<?xml version="1.0" encoding="{encoding}"?>\r\n'


@pytest.fixture
def new_store():
    """The store plays no part here."""
    return lambda: ":memory:"


@pytest.fixture
def call(system, service):
    def call(body="<check/>", url=None, on_send_error="raise", **options):
        adapter = SoapAdapter(url or service.url, **options)
        system.hcsc.add_service("stock", adapter, on_send_error=on_send_error)
        return system.call("stock", body, client_correlation_id="k1")

    return call


def send_error(system):
    """Checks that the call ended as case 4d, and returns the cause."""
    [message] = system.hub.browse("DMQ")
    assert (message.dead.error.type, message.dead.deliveries) == ("SendError", 3)
    diagnosis = diagnose("k1", *system.managers)
    assert (diagnosis.state, diagnosis.manager, diagnosis.role) == ("dead", "hub", "hcsc")
    return diagnosis.cause


@pytest.mark.parametrize(
    ("version", "action", "content_type", "soap_action"),
    [
        ("1.1", None, "text/xml; charset=utf-8", '""'),
        ("1.1", "urn:a#b", "text/xml; charset=utf-8", '"urn:a#b"'),
        ("1.2", None, "application/soap+xml; charset=utf-8", None),
        ("1.2", "urn:a#b", 'application/soap+xml; charset=utf-8; action="urn:a#b"', None),
    ],
)
def test_a_request_is_posted_as_its_version_says(call, service, version, action, content_type, soap_action):
    service.answer(envelope(version=version))
    assert call(version=version, action=action, headers={"X-Key": "k"}).fault is None
    [(headers, body)] = service.requests
    assert [headers[name] for name in ["Content-Type", "SOAPAction", "X-Key"]] == [
        content_type,
        soap_action,
        "k",
    ]
    assert len(etree.XML(body).xpath("/s:Envelope/s:Body/check", namespaces={"s": NAMESPACES[version]})) == 1


def test_the_users_headers_override_the_adapters(call, service):
    service.answer(envelope())
    call(headers={"soapaction": "bare"})
    assert service.requests[0][0].get_all("SOAPAction") == ["bare"]


def test_a_whole_envelope_is_sent_with_its_headers_and_not_wrapped_again(call, service):
    service.answer(envelope())
    call(whole := envelope("<a/><b/>", header="<s:Header><m:login>me</m:login></s:Header>"))
    assert etree.tostring(etree.XML(service.requests[0][1])).decode() == whole


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("plain words", "not XML"),
        ("", "not XML"),
        ("<a/></soap:Body><soap:Body><b/>", "not XML"),
        ({"sku": "A1"}, "dict"),
        (b"<a>\xff</a>", "not XML"),
        ('<!DOCTYPE a [<!ENTITY e "x">]><a>&e;</a>', "DTD"),
        (envelope(version="1.2"), "version='1.2'"),
    ],
)
def test_a_body_that_cannot_be_sent_never_reaches_the_network(call, system, service, body, cause):
    assert call(body) is None
    assert cause in send_error(system)
    assert service.requests == []


@pytest.mark.parametrize(
    "body",
    [
        "\ufeff" + declared("Shift_JIS") + "<a>é日本</a>",
        "\n  " + declared("no-such-encoding") + "<a>é日本</a>",
        (declared("UTF-16") + "<a>é日本</a>").encode("utf-16"),
        (declared("Shift_JIS") + "<a>&#233;日本</a>").encode("shift_jis"),
    ],
)
def test_a_request_in_any_encoding_goes_out_in_utf_8(call, service, body):
    service.answer(envelope())
    call(body)
    assert "<soap:Body><a>é日本</a></soap:Body>" in service.requests[0][1].decode()


def test_the_reply_keeps_the_prefixes_that_only_its_values_use(call, service):
    service.answer(envelope('\n<count type="m:Units">3</count>\n', header="<s:Header><m:h/></s:Header>"))
    reply = etree.XML(call().body)
    assert (reply.tag, reply.text, reply.nsmap["m"]) == ("count", "3", "urn:stock")


def test_the_reply_is_all_of_the_body(call, service):
    service.answer(envelope("<m:a/>&lt;<m:Fault/>"))
    parts = etree.XML(f"<all>{call().body}</all>")
    assert [(part.tag, part.tail) for part in parts] == [("{urn:stock}a", "<"), ("{urn:stock}Fault", None)]


@pytest.mark.parametrize(
    ("data", "status"), [(envelope(""), 200), ("", 202), ("", 200), ("", 204), ("\r\n", 200)]
)
def test_an_operation_with_no_output_has_an_empty_reply(call, service, data, status):
    service.answer(data, status)
    assert call().body == ""


@pytest.mark.parametrize(
    ("text", "codec", "charset", "declaration"),
    [
        ("é日本", "utf-8", None, None),
        ("é日本", "utf-8-sig", "ISO-8859-1", "UTF-8"),
        ("é日本", "utf-16", "Shift_JIS", "UTF-16"),
        ("é", "latin-1", None, "ISO-8859-1"),
        ("é", "latin-1", '"iso-8859-1"', "UTF-8"),
        ("日本", "euc-jp", "EUC-JP", None),
        ("表ｱ〜\\~", "shift_jis", None, "Shift_JIS"),
        ("①髙㈱", "cp932", "Shift_JIS", None),
        ("①髙～", "cp932", "Windows-31J", "UTF-8"),
        ("①髙～", "cp932", None, "Windows-31J"),
    ],
)
def test_an_answer_is_read_by_its_bom_then_its_charset_then_its_declaration(
    call, service, text, codec, charset, declaration
):
    data = ((declared(declaration) if declaration else "") + envelope(f"<a>{text}</a>")).encode(codec)
    service.answer(data, content_type="text/xml" + (f"; Charset={charset}" if charset else ""))
    assert etree.XML(call().body).text == text


@pytest.mark.parametrize("status", [200, 400, 500])
@pytest.mark.parametrize(("version", "code"), [("1.1", "s:Client.SoldOut"), ("1.2", "s:Sender.SoldOut")])
def test_a_fault_of_either_version_is_the_reply_whatever_the_status(
    call, system, service, version, code, status
):
    service.answer(envelope(FAULTS[version], version), status)
    fault = call().fault
    assert (fault.code, fault.message, fault.actor) == (code, "none & no more", "urn:depot")
    assert etree.XML(fault.detail).xpath("/m:sku/text()", namespaces={"m": "urn:stock"}) == ["A1"]
    assert (len(service.requests), system.whereabouts()) == (1, {})
    diagnosis = diagnose("k1", *system.managers)
    assert (diagnosis.state, diagnosis.role) == ("fault", "component")
    assert f"none & no more (code {code})" in diagnosis.cause


@pytest.mark.parametrize(
    ("version", "parts", "expected"),
    [
        ("1.1", "", (None, "", None, None)),
        ("1.1", "<s:faultcode>x</s:faultcode><detail>a &lt; b</detail>", ("x", "", None, "a < b")),
        ("1.2", "<s:Node>urn:n</s:Node><s:Detail/>", (None, "", "urn:n", None)),
    ],
)
def test_a_process_catches_a_fault_however_little_it_holds(system, service, version, parts, expected):
    service.answer(envelope(f"<s:Fault>{parts}</s:Fault>", version), 500)
    system.hcsc.add_service("stock", SoapAdapter(service.url, version=version))

    @system.hcsc.process("order")
    def order(request, process):
        with pytest.raises(ServiceFault) as raised:
            process.invoke("stock", "<check/>")
        return [getattr(raised.value, name) for name in ["code", "message", "actor", "detail"]]

    assert tuple(system.call("order").body) == expected


@pytest.mark.parametrize(
    ("data", "options", "cause"),
    [
        ("", {"status": 500}, "HTTP 500"),
        ("<html><body>Welcome</body></html>", {"content_type": "text/html"}, "'html'"),
        ("Bad Gateway", {"status": 502}, "HTTP 502"),
        (envelope()[:-5], {"status": 503}, "not well-formed"),
        (envelope(), {"status": 307, "Location": "/elsewhere"}, "redirect"),
    ],
)
def test_an_answer_that_is_not_soap_is_a_failed_send(call, system, service, data, options, cause):
    service.answer(data, **options)
    assert call() is None
    assert cause in send_error(system)
    assert len(service.requests) == 3


MTOM = 'multipart/related; type="application/xop+xml"; start="<root>"; boundary="u:1"'
INCLUDE = '<x:Include xmlns:x="http://www.w3.org/2004/08/xop/include" href="cid:a%40b"/>'
PART = bytes(range(256)) + b"\r\n\r"


def mtom(content, part=PART, encoding=b"binary"):
    return b"".join(
        [
            b"--u:1\r\nContent-ID: <a@b>\r\nContent-Transfer-Encoding: %b\r\n\r\n%b" % (encoding, part),
            b"\r\n--u:1\r\nContent-ID: <root>\r\nContent-Type: text/xml; charset=ISO-8859-1\r\n\r\n",
            envelope(content).encode("latin-1") + b"\r\n--u:1--\r\n",
        ]
    )


def stylesheet(template, output=""):
    return Xslt(f"""<xsl:transform version="1.0" xmlns:xsl="http://www.w3.org/1999/XSL/Transform">
        <xsl:output {output}/><xsl:template match="/">{template}</xsl:template></xsl:transform>""")


@pytest.mark.parametrize(
    ("data", "options", "cause"),
    [
        ("<Envelope><Body/></Envelope>", {}, "no Envelope"),
        (f'<Envelope xmlns="{NAMESPACES["1.1"]}"/>', {}, "with a Body"),
        (envelope()[:-5], {}, "not well-formed"),
        (envelope("&#x1B;"), {"content_type": "text/plain"}, "not well-formed"),
        (envelope("<s:Fault>ü</s:Fault>").encode("latin-1"), {"status": 500}, "not well-formed"),
        (envelope(), {"status": 500}, "no Fault"),
        (envelope(), {"content_type": "text/xml; charset=martian"}, "martian"),
        (b"<a>\x81</a>", {"content_type": "text/xml; charset=Windows-31J"}, "decode"),
        ('<!DOCTYPE a [<!ENTITY e "x">]>' + envelope("&e;"), {}, "DTD"),
        (envelope(), {"Content-Length": 2**26 + 1}, "over the limit"),
        (envelope(), {"Content-Encoding": "gzip"}, "Content-Encoding"),
        (envelope(INCLUDE), {}, "lacks the MTOM part"),
        (mtom("<a/>")[:-9], {"content_type": MTOM}, "closing boundary"),
        (mtom(INCLUDE * 700, b"x" * 100_000), {"content_type": MTOM}, "content is over"),
        (envelope("<a/>" * 100_000).replace("urn:stock", "urn:" + "x" * 40_000), {}, "content is over"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_an_xml_answer_that_cannot_be_read_is_never_posted_again(call, system, service, data, options, cause):
    service.answer(data, **options)
    assert call() is None
    [message] = system.hub.browse("DMQ")
    assert cause in message.dead.error.text
    assert "may have done its work" in message.dead.error.text
    assert len(service.requests) == 1


@pytest.mark.parametrize(
    ("data", "headers"),
    [
        ("\r\n" + declared("UTF-8") + envelope("<a>é</a>"), {}),
        ("\n\ufeff" + declared("UTF-8") + envelope("<a>é</a>"), {}),
        ('<!DOCTYPE Envelope SYSTEM "soap.dtd">' + envelope("<a>é</a>"), {}),
        (gzip.compress(envelope("<a>é</a>").encode(), mtime=0), {"Content-Encoding": "gzip"}),
        (mtom("<a>é</a>"), {"content_type": MTOM}),
    ],
    ids=["blank line", "blank line and BOM", "DOCTYPE", "gzip", "MTOM"],
)
def test_an_answer_is_read_as_stacks_send_it(call, service, data, headers):
    service.answer(data, **headers)
    assert etree.XML(f"<all>{call().body}</all>")[0].text == "é"


@pytest.mark.parametrize(
    ("part", "encoding"), [(PART, b"binary"), (base64.encodebytes(PART), b"BASE64")], ids=["binary", "base64"]
)
def test_mtom_parts_are_inlined_as_base64(call, service, part, encoding):
    service.answer(mtom(f"<a>\n {INCLUDE}\n</a>", part, encoding), content_type=MTOM)
    reply = etree.XML(call().body)
    assert (reply.text, len(reply)) == (base64.b64encode(PART).decode(), 0)


def test_a_fault_in_mtom_is_unwrapped(call, service):
    service.answer(
        mtom(f"<s:Fault><faultstring>no</faultstring><detail>{INCLUDE}</detail></s:Fault>"), 500, MTOM
    )
    fault = call().fault
    assert (fault.message, base64.b64decode(fault.detail)) == ("no", PART)


@pytest.mark.parametrize(("words", "version", "code"), [("1.1", "1.2", "Client"), ("1.2", "1.1", "Sender")])
def test_a_fault_is_read_in_the_other_versions_words(call, service, words, version, code):
    service.answer(envelope(FAULTS[words], version), 500)
    fault = call().fault
    assert (fault.code, fault.message, fault.actor) == (f"s:{code}.SoldOut", "none & no more", "urn:depot")
    assert etree.XML(fault.detail).text == "A1"


@pytest.mark.parametrize(
    ("fields", "server_faults", "posts"),
    [
        ("<faultcode>s:Server</faultcode>", "fault", 1),
        ("<faultcode>s:Server</faultcode>", "retry", 3),
        ("<faultcode>Server.Busy</faultcode><detail> </detail>", "retry", 3),
        ("<s:Code><s:Value>s:Receiver</s:Value></s:Code>", "retry", 3),
        ("<faultcode>s:Server</faultcode><detail><m:SoldOut/></detail>", "retry", 1),
        ("<faultcode>s:Client.Server</faultcode>", "retry", 1),
        ("<faultcode>m:ServerName</faultcode>", "retry", 1),
    ],
)
def test_only_a_server_fault_without_detail_can_be_retried(
    call, system, service, fields, server_faults, posts
):
    service.answer(envelope(f"<s:Fault>{fields}<faultstring>busy</faultstring></s:Fault>"), 500)
    reply = call(server_faults=server_faults)
    assert "busy" in (reply.fault.message if posts == 1 else send_error(system))
    assert len(service.requests) == posts


def test_the_idempotency_key_is_the_same_on_a_retry_and_differs_between_calls(call, system, service):
    service.answer("busy", 503)
    call()
    system.call("stock", "<check/>")
    keys = [headers["Idempotency-Key"] for headers, _ in service.requests]
    assert keys == [keys[0]] * 3 + [keys[3]] * 3
    assert keys[0] != keys[3]


@pytest.mark.parametrize("status", [100, 102, 103])
def test_an_interim_status_is_skipped_and_each_caller_gets_its_own_reply(system, service, status):
    def respond(handler):
        handler.wfile.write(b"HTTP/1.1 %d Wait\r\nLink: </a>\r\n\r\n" % status * 2)
        handler.wfile.write(
            b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % len(handler.body) + handler.body
        )

    service.respond = respond
    system.hcsc.add_service("echo", SoapAdapter(service.url))
    assert [etree.XML(system.call("echo", f"<{name}/>").body).tag for name in "ab"] == ["a", "b"]
    assert len(service.requests) == 2


@pytest.mark.parametrize(
    ("data", "reply"), [(envelope('<r href="#1"/><multiRef>14C</multiRef>'), "14C"), ("", "")]
)
def test_a_reply_of_several_elements_or_none_can_be_transformed(system, service, data, reply):
    service.answer(data)
    transform = stylesheet('<xsl:value-of select="/multiRef"/>', 'method="text"')
    system.hcsc.add_service("stock", SoapAdapter(service.url), transform_reply=transform)
    assert system.call("stock", "<check/>").body == reply


@pytest.mark.parametrize(
    ("template", "output", "sent"),
    [
        ("<a/><b/>", "", "<a/><b/>"),
        ("é &lt;", 'method="text"', "é &lt;"),
        ("<a>é</a>", 'encoding="ISO-8859-1" omit-xml-declaration="yes"', "<a>é</a>"),
        ("<a>é</a>", 'encoding="UTF-16" doctype-system="a.dtd"', "<a>é</a>"),
    ],
)
def test_any_output_of_xslt_can_be_posted_or_be_the_reply(system, service, template, output, sent):
    service.answer(envelope())
    transform = stylesheet(template, output)
    system.hcsc.add_service("stock", SoapAdapter(service.url), transform=transform, transform_reply=transform)
    assert system.call("stock", "<check/>").body == transform("<ok/>")
    assert f"<soap:Body>{sent}</soap:Body>" in service.requests[0][1].decode()


@pytest.fixture
def refusing_url():
    with socket.socket() as unused:  # bound, so that nothing else can take the port
        unused.bind(("127.0.0.1", 0))
        yield f"http://me:secret@127.0.0.1:{unused.getsockname()[1]}/soap?key=secret"


def test_a_refused_connection_is_a_failed_send_that_shows_no_secret(call, system, logs, refusing_url):
    assert call(url=refusing_url, headers={"X-Key": "secret"}) is None
    assert "refused" in send_error(system)
    assert "secret" not in repr([logs, SoapAdapter(refusing_url)])


def test_a_network_error_can_be_a_fault_that_is_still_the_hubs(call, system, refusing_url):
    fault = call(url=refusing_url, on_send_error="fault").fault
    assert (fault.code, fault.actor) == ("send_failed", "hub")
    diagnosis = diagnose("k1", *system.managers)
    assert (diagnosis.state, diagnosis.role) == ("fault", "hcsc")
    assert "refused" in diagnosis.cause


def test_a_stalled_service_times_out(call, system, service):
    service.respond = lambda handler: service.finished.wait()
    assert call(timeout=0.05) is None
    assert "timed out" in send_error(system)


def test_a_request_is_not_repeated_when_a_kept_connection_is_cut(call, system, service):
    service.answer(envelope())
    assert call(on_send_error="fault").fault is None
    service.respond = lambda handler: setattr(handler, "close_connection", True)
    assert system.call("stock", "<again/>").fault.code == "send_failed"
    assert len(service.requests) == 2


@pytest.mark.parametrize("trusted", [True, False])
def test_tls_is_verified(call, system, serving, service, trusted):
    authority, secure = trustme.CA(), type(service)()
    server_side, client_side = (
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER),
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
    )
    authority.issue_cert("127.0.0.1").configure_cert(server_side)
    authority.configure_trust(client_side)
    secure.socket = server_side.wrap_socket(secure.socket, server_side=True)
    serving(secure).answer(envelope())
    reply = call(url=secure.url.replace("http", "https"), ssl_context=client_side if trusted else None)
    assert reply.body.startswith("<ok") if trusted else "CERTIFICATE_VERIFY_FAILED" in send_error(system)


@pytest.mark.parametrize(
    "options",
    [
        {"url": "stock.example/soap"},
        {"version": 1.2},
        {"server_faults": "raise"},
        {"action": 'a"; b="c'},
        {"action": "a\r\nX-Other: b"},
        {"action": "在庫"},
        {"timeout": 0},
        {"headers": {"X-Key": "a\r\nX-Other: b"}},
        {"headers": ["X-Key"]},
        {"ssl_context": "ca.pem"},
    ],
)
def test_a_bad_option_is_refused_by_name(service, options):
    [name] = options
    with pytest.raises(ConfigurationError, match=f"(?i){name.removesuffix('s')}"):
        SoapAdapter(**{"url": service.url, **options})


@pytest.mark.parametrize(
    ("missing", "use"),
    [("lxml", "SoapAdapter(url)"), ("urllib3", "SoapAdapter(url)"), ("lxml", "Xslt('<a/>')")],
)
@pytest.mark.slow
def test_the_hub_imports_without_the_extra_and_its_xml_parts_say_what_to_install(service, missing, use):
    program = f"import sys; sys.modules[{missing!r}] = None; url = {service.url!r}; from wsr_mq.hcsc import *"
    result = subprocess.run([sys.executable, "-c", f"{program}; print('in'); {use}"], capture_output=True)
    assert result.stdout == b"in\n"
    assert b'pip install "lxml' in result.stderr.splitlines()[-1]
