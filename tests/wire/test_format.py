"""What docs/wire.md promises."""

import email
import math
import os
import shutil
import subprocess
from datetime import datetime, timedelta, timezone

import attrs
import pytest
from hypothesis import HealthCheck, given, settings
from lxml import etree
from support import bodies
from wire.tools import (
    ANSWER,
    LONE,
    MESSAGE,
    MULTIPART,
    PAYLOAD,
    ROOT,
    TEA,
    TOKEN,
    WSRM,
    batch,
    blocks,
    envelope,
    forward,
    post,
    reply,
)

from wsr_mq import QueueManager, run_until_idle
from wsr_mq.http import serve
from wsr_mq.testing import strategies

NEVER = "9999-12-31T23:59:59Z"
AWKWARD = "\0\r\n\r\t \x1b\x7f\x85<&>]]>\"'=\udc00x\ud800\ufffe\uffff注文😀\r\n--"


def replies(answer):
    """(from, to, fault) of each range."""
    ranges = etree.fromstring(answer).iter(f"{WSRM}ReplyRange")
    return [(int(found.get("from")), int(found.get("to")), found.get("fault")) for found in ranges]


def crosses_unchanged(shop, hub, body, **options):
    shop.send("to_hub", body, **options)
    [sent] = shop.browse("to_hub")
    run_until_idle(shop)
    arrived = hub.receive("requests", timeout=0)
    expected = attrs.evolve(sent, queue="requests", delivery_count=1)
    return repr(arrived) == repr(expected)  # which tells 1 from 1.0 and True, and finds NaN equal


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_the_manuals_envelope_posted_twice_with_its_curl_command_is_stored_once(url, hub, tmp_path):
    (tmp_path / "order.xml").write_text(LONE)
    command, _ = blocks("wire.md", "sh")
    environment = {"PATH": os.environ["PATH"], "URL": url, "TOKEN": TOKEN}
    for _ in range(2):
        assert replies(subprocess.check_output(command, shell=True, cwd=tmp_path, env=environment)) == [
            (0, 0, None)
        ]
    assert [(message.body, message.expires_at) for message in hub.browse("requests")] == [(TEA, None)]


def test_the_manuals_optional_elements_choose_the_queue_headers_and_format(start, hub):
    url = start(queues=["requests", "other"]).url
    status, answer = post(url, LONE)
    assert (status, b"names no queue" in answer) == (400, True)
    assert (
        post(url, LONE.replace("</soap:Header>", f"{MESSAGE}</soap:Header>").replace(TEA, PAYLOAD))[0] == 200
    )
    [message] = hub.browse("requests")
    assert (message.body, message.priority) == ({"item": "tea", "pots": 2}, 7)
    assert message.properties == {"CSCServiceName": "billing"}


def test_a_null_header_has_its_default_and_a_bad_trace_context_is_dropped(hub, fake):
    header = '{"properties": null, "priority": null, "group": "g", "trace_context": ["junk"]}'
    hub.create_transfer_queue("onward", manager="depot", queue="in")
    hub.connect("depot", (depot := fake(lambda request: reply(503))).url)
    with serve(hub, port=0, queues=["onward"]) as server:
        assert post(server.url, envelope(fields=f'{{"header": {header}}}'))[0] == 200
    run_until_idle(hub)
    assert b'"header":{"group":"g"}' in depot.requests[0][2]


def test_an_element_in_the_body_arrives_as_xml_text(url, hub):
    post(url, envelope(body='<!-- note --> <order xmlns="urn:shop">茶 &amp; cake</order> '))
    order = etree.fromstring(hub.receive("requests", timeout=0).body)
    assert (order.tag, order.text) == ("{urn:shop}order", "茶 & cake")


def test_a_message_without_a_sequence_number_is_a_group_of_one(url, hub):
    for _ in range(2):
        _, answer = post(url, LONE.replace('<wsrm:SequenceNum number="0"/>', ""))
        [found] = etree.fromstring(answer).iter(f"{WSRM}NonSequenceReply")
        assert dict(found.attrib) == {"groupId": "mid:orders-1@shop.example"}
    assert hub.depth("requests") == 1


@pytest.mark.parametrize(
    ("codec", "declared", "content_type"),
    [
        ("utf-8-sig", None, "text/xml; charset=latin1"),
        ("utf-16", "UTF-16", "text/xml"),
        ("cp932", "Shift_JIS", "application/xml"),
        ("cp932", "UTF-8", 'Text/XML; charset="Shift_JIS"'),
        ("cp932", None, "text/xml; charset=Windows-31J"),
    ],
)
@pytest.mark.parametrize("as_part", [False, True])
def test_an_envelope_is_read_as_people_save_it(url, hub, codec, declared, content_type, as_part):
    text = f'<?xml version="1.0" encoding="{declared}"?>\n' if declared else ""
    text += envelope(body='<mq:Payload format="json">"注文①\\n~"</mq:Payload>')
    data = text.replace("\n", "\r\n").encode(codec)
    if as_part:
        data = f"--b\r\nContent-Type: {content_type}\r\n\r\n".encode() + data + b"\r\n--b--\r\n"
    assert post(url, data, MULTIPART if as_part else content_type)[0] == 200
    assert bodies(hub, "requests") == ["注文①\n~"]


def test_an_envelope_may_be_256_levels_deep(url):
    nested = [envelope(body="<a>" * levels + "</a>" * levels) for levels in (254, 255)]
    (within, _), (past, answer) = (post(url, text) for text in nested)
    assert (within, past, b"256 levels" in answer) == (200, 400, True)


@pytest.mark.parametrize(
    "text", ["2040-01-01T00:00:00.5Z", "2040-01-01T09:00:00.500000001+09:00", " 2040-01-01T00:00:00.50 "]
)
def test_an_expiry_time_is_read_in_any_zone_and_precision(url, hub, text):
    post(url, LONE.replace(NEVER, text))
    assert hub.receive("requests", timeout=0).expires_at == datetime(
        2040, 1, 1, 0, 0, 0, 500000, timezone.utc
    )


@pytest.mark.parametrize(
    "body",
    ["", " \n", "a<b&c]]>\t", "\r\n", AWKWARD, b"", b"plain", bytes(range(256)), None, {AWKWARD: [1, 1.0]}],
    ids=ascii,
)
def test_an_awkward_message_survives_the_wire(shop, hub, url, body):
    shop.connect("hub", url, token=TOKEN)
    numbers = {"nan": math.nan, "low": -math.inf, "zero": -0.0, "one": 1.0, "big": 2**63 - 1, "yes": True}
    headers = dict.fromkeys(["correlation_id", "type", "group"], AWKWARD)
    options = {"persistent": False, "ttl": timedelta(days=365_000, microseconds=-1), **headers}
    assert crosses_unchanged(shop, hub, body, properties={"名前": AWKWARD, **numbers}, **options)


@settings(max_examples=60, suppress_health_check=list(HealthCheck))
@given(message=strategies.messages())
@pytest.mark.slow
def test_any_message_survives_the_wire(shop, hub, url, message):
    shop.connect("hub", url, token=TOKEN)
    assert crosses_unchanged(shop, hub, message)


@pytest.mark.parametrize("filler", "\0=")
def test_the_largest_header_survives_the_wire(shop, hub, url, filler):
    shop.connect("hub", url, token=TOKEN)
    headers = dict.fromkeys(["correlation_id", "type", "group"], filler * 2**16)
    assert crosses_unchanged(shop, hub, filler * 2**16, properties={"p": filler * (2**16 - 1)}, **headers)


@pytest.mark.slow
def test_the_largest_body_survives_the_wire(shop, hub, url):
    shop.connect("hub", url, token=TOKEN)
    shop.send("to_hub", body := bytes(range(256)) * 2**18)
    run_until_idle(shop)
    assert bodies(hub, "requests") == [body]


def test_names_of_any_script_survive_the_wire():
    name = '\x01\r<&"\uffff' + "注😀" * 97
    with QueueManager(name, ":memory:") as qm, serve(qm, port=0, queues=[name]) as server:
        qm.create_transfer_queue("out", manager=name, queue=name, backoff=0.001)
        qm.connect(name, server.url)
        sent = qm.send("out", "order", reply_to=name)
        qm.create_queue(name)
        run_until_idle(qm)
        assert (qm.receive(name, timeout=0).reply_to, qm.events(sent)[1].facts["sender"]) == (name, name)


@pytest.mark.parametrize(("own", "queues"), [(5, 1), (None, 5)])
def test_a_lifetime_crosses_the_wire_however_long_ago_the_message_was_sent(
    shop, hub, url, clock, own, queues
):
    shop.alter_queue("to_hub", ttl=queues)
    shop.send("to_hub", "order", ttl=own)
    clock.advance(100)
    shop.connect("hub", url, token=TOKEN)
    run_until_idle(shop)
    assert shop.redrive() == 1
    run_until_idle(shop, hub, advance=True)
    assert hub.redrive() == 1
    assert hub.receive("requests", timeout=0).expires_at == clock.now() + timedelta(seconds=5)


def test_a_message_that_expired_on_the_way_is_acknowledged_and_dies_at_the_receiver(
    shop, hub, url, fake, clock
):
    shop.connect("hub", fake(lambda request: clock.advance(9) or forward(request, url)).url, token=TOKEN)
    sent = shop.send("to_hub", "order", ttl=5)
    run_until_idle(shop, hub)
    assert [(message.id, message.dead.reason) for message in hub.browse("DMQ")] == [(sent, "expired")]
    assert (shop.depth("to_hub"), shop.depth("DMQ")) == (0, 0)


def test_a_batch_is_answered_with_ranges_and_a_bad_message_holds_up_no_other(url, hub):
    hub.create_queue("requests", capacity=4)
    parts = [envelope(n, '{"header": {"priority": 10}}' if n == 2 else None, str(n)) for n in range(8)]
    status, answer = post(url, "a preamble\r\n" + batch(*parts, parts[0]), MULTIPART)
    assert (status, bodies(hub, "requests")) == (400, ["0", "1", "3", "4"])
    assert replies(answer) == [
        (0, 1, None),
        (2, 2, "wsrm:PermanentProcessingFailure"),
        (3, 4, None),
        (5, 7, "wsrm:MessageProcessingFailure"),
    ]


def test_a_message_that_is_stored_is_acknowledged_even_if_its_repeat_in_the_batch_is_malformed(url, hub):
    status, answer = post(url, batch(envelope(), envelope(fields="[]")), MULTIPART)
    assert (status, replies(answer), bodies(hub, "requests")) == (200, [(0, 0, None)], [TEA])


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        (LONE.replace(">Response<", ">Callback<"), "FeatureNotSupported"),
        (LONE.replace(">Response<", ">Poll<"), "FeatureNotSupported"),
        (LONE.replace("</wsrm:Request>", "<wsrm:MessageOrder/></wsrm:Request>"), "FeatureNotSupported"),
        (LONE.replace("<soap:Header>", "<soap:Header>" + MESSAGE.replace(":1", ":2")), "FeatureNotSupported"),
        (LONE.replace(">Response<", ">Pigeon<"), "InvalidReplyPattern"),
        (LONE.replace(NEVER, "2030-02-30T00:00:00Z"), "InvalidExpiryTime"),
        (LONE.replace(NEVER, "1970-01-01T00:00:00Z"), "InvalidExpiryTime"),
        (envelope(body="<a/><b/>"), "InvalidRequest"),
        (envelope(fields="[]"), "InvalidMessageParameters"),
        (envelope(fields="[" * 9999), "InvalidMessageParameters"),
        (envelope(fields='{"id": 5}'), "InvalidMessageParameters"),
        (envelope(fields='{"sent_at": true}'), "InvalidMessageParameters"),
        (envelope(body='<mq:Payload format="pickle"/>'), "InvalidMessageParameters"),
        (envelope(body="<mq:Payload><a/></mq:Payload>"), "InvalidMessageParameters"),
        (envelope(body='<mq:Payload format="json">{</mq:Payload>'), "InvalidMessageParameters"),
        (envelope(body='<mq:Payload format="json">NaN</mq:Payload>'), "InvalidMessageParameters"),
        (envelope(body='<mq:Payload encoding="base64">YQ!==</mq:Payload>'), "InvalidMessageParameters"),
        (envelope(body='<mq:Payload encoding="base64">/w==</mq:Payload>'), "InvalidMessageParameters"),
        (envelope(2**63 - 1), "PermanentProcessingFailure"),
        (envelope(fields='{"sent_at": -1}'), "PermanentProcessingFailure"),
        (envelope(fields='{"sent_at": 999999999999999999}'), "PermanentProcessingFailure"),
        (envelope(fields='{"queue": "\\ud800"}'), "PermanentProcessingFailure"),
        (envelope(fields='{"header": {"properties": {"a": []}}}'), "PermanentProcessingFailure"),
        (envelope(fields='{"header": {"body": 1}}'), "PermanentProcessingFailure"),
    ],
    ids=lambda value: value[:26].split("<")[0],
)
def test_a_message_that_cannot_be_taken_gets_the_standard_fault(url, hub, text, fault):
    status, answer = post(url, text)
    assert (status, [found[2] for found in replies(answer)], hub.depth("requests")) == (
        400,
        [f"wsrm:{fault}"],
        0,
    )


@pytest.mark.parametrize(
    ("text", "content_type", "status", "code"),
    [
        ("", "text/xml", 400, "soap:Client"),
        ("<html/>", "text/xml", 400, "soap:Client"),
        (LONE, "text/xml; charset=klingon", 400, "soap:Client"),
        (LONE, "text/plain", 415, "soap:Client"),
        (LONE.replace("schemas.xmlsoap.org", "other"), "text/xml", 400, "soap:VersionMismatch"),
        (LONE.replace("wsrm:Request", "wsrm:Other"), "text/xml", 400, "wsrm:InvalidRequest"),
        (LONE.replace("wsrm:Request", "wsrm:PollRequest"), "text/xml", 400, "wsrm:FeatureNotSupported"),
        (LONE.replace("groupId", "id"), "text/xml", 400, "wsrm:InvalidMessageId"),
        (envelope(-1), "text/xml", 400, "wsrm:InvalidMessageId"),
        (batch(LONE, "<"), MULTIPART, 400, "soap:Client"),
        (batch(LONE, LONE)[:-8], MULTIPART, 400, "soap:Client"),
        (batch(*[""] * 1001), MULTIPART, 413, "soap:Client"),
        (envelope(body=f"<a>{'<b/>' * 100_000}</a>"), "text/xml", 413, "soap:Client"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_request_that_cannot_be_read_is_refused_whole(url, hub, text, content_type, status, code):
    found, answer = post(url, text, content_type)
    assert (found, etree.fromstring(answer).findtext(".//faultcode"), hub.depth("requests")) == (
        status,
        code,
        0,
    )


@pytest.mark.parametrize("codec", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_a_dtd_is_refused_in_any_encoding_before_it_is_read(url, hub, codec):
    text = "<!-- first --><!DOCTYPE e [<!ENTITY a 'b'><!NONSENSE>]>" + envelope(body="&a;")
    status, answer = post(url, text.encode(codec))
    assert (status, b"has a DTD" in answer, hub.depth("requests")) == (400, True, 0)


@pytest.mark.parametrize("text", ["[" * 101 + "]" * 101, "[NaN]", "1e999", "[1,]"], ids=lambda text: text[:5])
def test_long_json_is_held_to_the_rules_of_short_json(url, hub, text):
    status, answer = post(url, envelope(body=f'<mq:Payload format="json">{text}{" " * 2**21}</mq:Payload>'))
    assert (status, [found[2] for found in replies(answer)]) == (400, ["wsrm:InvalidMessageParameters"])
    assert (hub.depth("requests"), hub.depth("DMQ")) == (0, 0)


def test_the_headers_validate_against_the_oasis_schema(shop, hub, url, fake):
    folder = ROOT.parent / "shared" / "wsr"
    if not folder.is_dir():
        pytest.skip("the OASIS schema is not beside the repository")

    class Local(etree.Resolver):
        def resolve(self, location, public_id, context):
            return self.resolve_filename(str(folder / location.rpartition("/")[2]), context)

    parser = etree.XMLParser()
    parser.resolvers.add(Local())
    schema = etree.XMLSchema(etree.parse(str(folder / "ws-reliability-1.1.xsd"), parser))
    documents = [
        LONE,
        ANSWER,
        post(url, envelope(body="<a/><b/>").replace('<wsrm:SequenceNum number="0"/>', ""))[1],
    ]

    def record(request):
        mime = email.message_from_bytes(
            f"Content-Type: {request.headers['Content-Type']}\n\n".encode() + request.body
        )
        documents.extend(part.get_payload(decode=True) for part in mime.get_payload())
        answer = forward(request, url)
        documents.append(answer.partition(b"\r\n\r\n")[2])
        return answer

    hub.create_queue("requests", capacity=1)
    shop.connect("hub", fake(record).url, token=TOKEN)
    shop.send("to_hub", "taken", ttl=60)
    shop.send("to_hub", "refused")
    run_until_idle(shop)
    headers = [found for text in documents for found in etree.fromstring(text)[0].iterchildren(f"{WSRM}*")]
    assert len(headers) == 6
    for header in headers:
        schema.assertValid(etree.fromstring(etree.tostring(header)))
