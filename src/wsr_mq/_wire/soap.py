"""The SOAP envelopes of a transfer, as docs/wire.md describes them: requests, responses and faults.

It does no I/O. A request carries one parcel, and a response answers for all the requests of one HTTP body.
The reader checks form and types, the body's too. Whether the values make a message is for `accept` to say.

The invariant: a message counts as delivered only if a response names its group and number, with no fault.
"""

from __future__ import annotations

import base64
import contextlib
import hashlib
import json
import re
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterator, Mapping
from datetime import datetime
from typing import Any, NamedTuple
from xml.sax.saxutils import escape

from wsr_mq._model.access import BARRED
from wsr_mq._model.clock import from_datetime, to_datetime
from wsr_mq._model.codec import BYTES, JSON, TEXT, check_encoded, dumps
from wsr_mq._model.errors import MessageFormatError
from wsr_mq._model.text import cut, quoted, spell_out
from wsr_mq._model.transfer import HORIZON, Parcel, Range, Receipt, merged
from wsr_mq._wire.xml import Element, XmlError, etree, parse

CONTENT_TYPE = "text/xml; charset=utf-8"

# In braces, as lxml puts them before a tag.
SOAP = "{http://schemas.xmlsoap.org/soap/envelope/}"
WSRM = "{http://docs.oasis-open.org/wsrm/2004/06/ws-reliability-1.1.xsd}"
MQ = "{urn:wsr-mq:wire:1}"  # the number is the version of the wire format

OPENING = f'<soap:Envelope xmlns:soap="{SOAP[1:-1]}" xmlns:wsrm="{WSRM[1:-1]}" xmlns:mq="{MQ[1:-1]}">'

SMALL = 2**20  # bytes; what is longer must not be able to grow many times over in memory
_MAX_MARKUP = 100_000
_UNSIGNED_LONG = re.compile(r"\s*\+?([0-9]{1,20})\s*")
_NOT_XML = re.compile("[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]")


class MessageId(NamedTuple):
    group: str
    number: int | None  # None in a group of one message


class WireFault(Exception):
    """Why a request, or one message in it, was not taken. `code` is a QName with one of our prefixes."""

    def __init__(
        self, text: str, code: str = "soap:Client", *, status: int = 400, type: str = "MessageFormatError"
    ) -> None:
        super().__init__(text)
        self.text = cut(text, 500)
        self.code = code
        self.status = status  # of the HTTP answer
        self.type = type  # the name of the error that the sender records


def open_envelope(data: bytes, charset: str | None) -> tuple[list[Element], Element]:
    """The header's entries, and the Body."""
    # Each element or attribute costs hundreds of bytes once parsed. Some encodings could hide them.
    if len(data) > _MAX_MARKUP and data.count(b"<") + data.count(b"=") > _MAX_MARKUP:
        raise WireFault(
            f"the envelope is over the limit of {_MAX_MARKUP:,} '<' and '=' signs: send the body as base64",
            status=413,
        )
    try:
        root = parse(data, "utf-8" if len(data) > SMALL else charset)
    except XmlError as error:
        raise WireFault(str(error)) from None
    if root.tag != f"{SOAP}Envelope":
        code = "soap:VersionMismatch" if root.tag.endswith("}Envelope") else "soap:Client"
        raise WireFault("the root is not a SOAP 1.1 Envelope: send one", code)
    header, body = _child(root, f"{SOAP}Header"), _child(root, f"{SOAP}Body")
    if body is None:
        raise WireFault("the envelope has no Body: add one")
    entries = [] if header is None else list(header.iterchildren("*"))
    return entries, body


def _child(parent: Element | None, tag: str) -> Element | None:
    return None if parent is None else _only(list(parent.iterchildren(tag)))


def _only(elements: list[Element]) -> Element | None:
    """A second element is refused, as two readers might not take the same one."""
    if len(elements) > 1:
        # Its name is not shown, as it may be part of a body.
        raise WireFault(f"line {elements[1].sourceline} has one element too many: remove it")
    return elements[0] if elements else None


def _text_in(element: Element | None) -> str:
    if element is None:
        return ""
    if len(element):  # it has children, which may be mere comments
        return str(element.xpath("string()"))
    return element.text or ""


def _number_in(element: Element, attribute: str) -> int:
    value = element.get(attribute, "")
    match = _UNSIGNED_LONG.fullmatch(value)
    if not match or int(match[1]) >= 2**64:
        raise WireFault(
            f"{attribute} is {quoted(value)}: give a whole number from 0", "wsrm:InvalidMessageId"
        )
    return int(match[1])


def _escaped(text: str) -> str:
    """For an element or a quoted attribute. What XML cannot hold is spelled out."""
    return escape(_NOT_XML.sub(spell_out, text), {'"': "&quot;"})


# Requests: a parcel to and from its envelope.

_NEVER = "9999-12-31T23:59:59Z"
_FORMATS = {"text": TEXT, "bytes": BYTES, "json": JSON}
_FORMAT_NAMES = {number: name for name, number in _FORMATS.items()}
_FIELDS = {
    "manager": str,
    "queue": str,
    "sender": str,
    "id": str,
    "trace_id": str,
    "sent_at": int,
    "ttl": int,
    "header": dict,
}
_MAX_FIELDS = 2 * 2**20  # characters; the largest header fits with every character escaped
_MAX_GROUP = 1000  # characters
_PLAIN = re.compile(rb"[\t\n -~]{0,65536}")  # a body that travels as it is, readable
_NO_MARKUP = {ord(sign): f"\\u{ord(sign):04x}" for sign in "<>&=\x7f"}  # JSON has these only in strings
_OUR_GROUP = re.compile(r"mid:([0-9a-z.]{1,100})@wsr-mq")
_DATE_TIME = re.compile(r"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)(?:\.(\d+))?(?:Z|([+-]\d\d:\d\d))?", re.ASCII)
_UNDERSTOOD = (f"{WSRM}Request", f"{MQ}Message")
_FOR_US = (None, "http://schemas.xmlsoap.org/soap/actor/next")
_INVALID = "wsrm:InvalidMessageParameters"
_UNSUPPORTED = "wsrm:FeatureNotSupported"


def message_id(parcel: Parcel) -> MessageId:
    return MessageId(f"mid:{parcel.stream}@wsr-mq", parcel.number)


def write_request(parcel: Parcel) -> bytes:
    expiry = _NEVER
    if 0 < parcel.expires < HORIZON:
        expiry = f"{to_datetime(parcel.expires):%Y-%m-%dT%H:%M:%S.%fZ}"
    values = {name: getattr(parcel, name) for name in _FIELDS}
    if BARRED in parcel.header:  # the next server holds the names to this manager's own rights there
        values["header"] = {name: value for name, value in parcel.header.items() if name != BARRED}
    fields = dumps(values).translate(_NO_MARKUP)
    if _PLAIN.fullmatch(parcel.body):
        encoding = ""
        body = parcel.body.replace(b"&", b"&amp;").replace(b"<", b"&lt;").replace(b">", b"&gt;")
    else:
        encoding = ' encoding="base64"'
        body = base64.b64encode(parcel.body)
    head = (
        f'{OPENING}<soap:Header><wsrm:Request soap:mustUnderstand="1">'
        f'<wsrm:MessageId groupId="{message_id(parcel).group}">'
        f'<wsrm:SequenceNum number="{parcel.number}"/></wsrm:MessageId>'
        f"<wsrm:ExpiryTime>{expiry}</wsrm:ExpiryTime>"
        "<wsrm:ReplyPattern><wsrm:Value>Response</wsrm:Value></wsrm:ReplyPattern>"
        "<wsrm:AckRequested/><wsrm:DuplicateElimination/></wsrm:Request>"
        f'<mq:Message soap:mustUnderstand="1">{fields}</mq:Message></soap:Header>'
        f'<soap:Body><mq:Payload format="{_FORMAT_NAMES.get(parcel.format)}"{encoding}>'
    )
    return b"".join([head.encode(), body, b"</mq:Payload></soap:Body></soap:Envelope>"])


def read_request(
    data: bytes, charset: str | None, defaults: Mapping[str, Any], peer: str = ""
) -> tuple[MessageId, Parcel | WireFault]:
    """Raises the fault of an envelope that has no id to answer to.

    `defaults` has the manager, sender, sent_at and perhaps queue for an envelope that does not give them.
    `peer` is the name that its token proves, if any.
    """
    entries, body = open_envelope(data, charset)
    request = _only([entry for entry in entries if entry.tag == f"{WSRM}Request"])
    if request is None:
        if any(entry.tag == f"{WSRM}PollRequest" for entry in entries):
            raise WireFault("polling is not supported: use the Response reply pattern", _UNSUPPORTED)
        raise WireFault(
            "the envelope has no WS-Reliability 1.1 Request header: add one", "wsrm:InvalidRequest"
        )
    id = _id(request)
    try:
        _check_features(entries, request)
        stream = _stream(id.group, peer)
        number = id.number or 0
        fields = {"id": f"ID:{stream}-{number}", "header": {}, **defaults, **_fields(entries)}
        if "queue" not in fields:
            raise WireFault(
                'the envelope names no queue: add <mq:Message>{"queue": "..."}</mq:Message>', _INVALID
            )
        fields.setdefault("trace_id", fields["id"])
        fields["format"], fields["body"] = _payload(body)
        return id, Parcel(stream=stream, number=number, expires=_expiry(request), **fields)
    except WireFault as fault:
        return id, fault.with_traceback(None)  # which would keep the parsed tree in memory


def _id(request: Element) -> MessageId:
    element = _child(request, f"{WSRM}MessageId")
    group = "" if element is None else element.get("groupId", "").strip()
    if not 0 < len(group) <= _MAX_GROUP:
        raise WireFault(
            f"MessageId needs a groupId: give a URI of up to {_MAX_GROUP:,} characters",
            "wsrm:InvalidMessageId",
        )
    sequence = _child(element, f"{WSRM}SequenceNum")
    return MessageId(group, None if sequence is None else _number_in(sequence, "number"))


def _stream(group: str, peer: str) -> str:
    """Our own groups keep their streams' names, so a repeat is recognised whichever way it comes.

    Those names are random. Any other is chosen, perhaps by two peers alike, so it is its peer's own.
    """
    ours = _OUR_GROUP.fullmatch(group)
    if ours:
        return ours[1]
    name = f"{peer}\0{group}" if peer else group
    return "G" + hashlib.sha256(name.encode()).hexdigest()[:32]


def _check_features(entries: list[Element], request: Element) -> None:
    for entry in entries:
        if (
            entry.tag not in _UNDERSTOOD
            and entry.get(f"{SOAP}mustUnderstand", "").strip() in ("1", "true")
            and entry.get(f"{SOAP}actor") in _FOR_US
        ):
            raise WireFault(
                f"the header {quoted(entry.tag)} is not understood: leave it out, or upgrade the receiver",
                "soap:MustUnderstand",
            )
    pattern = _text_in(_child(_child(request, f"{WSRM}ReplyPattern"), f"{WSRM}Value")).strip()
    if pattern != "Response":
        code = _UNSUPPORTED if pattern in ("Callback", "Poll") else "wsrm:InvalidReplyPattern"
        raise WireFault(f"the reply pattern is {quoted(pattern)}: use Response", code)
    if _child(request, f"{WSRM}MessageOrder") is not None:
        raise WireFault("MessageOrder is not supported: send the messages in order instead", _UNSUPPORTED)


def _expiry(request: Element) -> int:
    text = _text_in(_child(request, f"{WSRM}ExpiryTime")).strip()
    match = _DATE_TIME.fullmatch(text)
    if match:
        with contextlib.suppress(ValueError):
            exact = f"{match[1]}.{match[2] or '':0<6.6}{match[3] or '+00:00'}"  # all that Python 3.10 reads
            instant = from_datetime(datetime.fromisoformat(exact))
            if instant > 0:
                return instant if instant < HORIZON else 0
    raise WireFault(
        f"ExpiryTime is {quoted(text)}: give a time after 1970, like {_NEVER}", "wsrm:InvalidExpiryTime"
    )


def _fields(entries: list[Element]) -> dict[str, Any]:
    """Unknown keys are skipped, so that a later release can add some."""
    text = _text_in(_only([entry for entry in entries if entry.tag == f"{MQ}Message"])) or "{}"
    given = None
    if len(text) <= _MAX_FIELDS:
        with contextlib.suppress(ValueError, RecursionError):
            given = json.loads(text)
    if not isinstance(given, dict):
        raise WireFault("mq:Message is malformed: give a JSON object of up to 2 MiB", _INVALID)
    for name, kind in _FIELDS.items():
        if name in given and type(given[name]) is not kind:
            raise WireFault(f"{name} in mq:Message has the wrong type: give a {kind.__name__}", _INVALID)
    return {name: given[name] for name in _FIELDS if name in given}


def _payload(body: Element) -> tuple[int, bytes]:
    """The message's format and bytes. A Body without an mq:Payload is taken as text."""
    element = _only(list(body.iterchildren("*")))
    if element is None:
        return TEXT, _text_in(body).encode()
    if element.tag != f"{MQ}Payload":
        return TEXT, etree.tostring(element, encoding="utf-8", with_tail=False)
    format = _FORMATS.get(element.get("format", "text"))
    encoding = element.get("encoding")
    has_elements = next(element.iterchildren("*"), None) is not None
    if format is None or encoding not in (None, "base64") or has_elements:
        raise WireFault("mq:Payload is malformed: give text, bytes or json, escaped or as base64", _INVALID)
    data = _text_in(element).encode()
    try:
        if encoding:
            data = data.translate(None, b" \t\r\n")
            data = base64.b64decode(data, validate=True)
        check_encoded(format, data)
    except (ValueError, MessageFormatError):
        raise WireFault(
            "mq:Payload is not what its attributes say: give valid base64, UTF-8 text, or JSON of up to "
            "100 levels with finite numbers",
            _INVALID,
        ) from None
    return format, data


# Responses: one Response header, with a range for each run of messages that fared alike.

Outcomes = Mapping[MessageId, WireFault | None]  # None is an acknowledgement

_PERMANENT = "wsrm:PermanentProcessingFailure"
_AS_WSRM = {"soap:Client": "wsrm:InvalidRequest", "soap:MustUnderstand": _UNSUPPORTED}


def fault_of(receipt: Receipt) -> WireFault | None:
    if receipt.outcome == "accepted":
        return None
    if receipt.outcome == "rejected":
        return WireFault(receipt.error, _PERMANENT, type=receipt.error_type)
    return WireFault(receipt.error, "wsrm:MessageProcessingFailure", status=409, type=receipt.error_type)


def receipt_of(stream: str, number: int, fault: WireFault | None) -> Receipt:
    if fault is None:
        return Receipt(stream, number)
    if fault.code == _PERMANENT or fault.code.startswith("wsrm:Invalid"):
        return Receipt(stream, number, "rejected", error_type=fault.type, error=fault.text)
    return Receipt(stream, number, "refused", error_type=fault.type, error=fault.text)


def write_response(outcomes: Outcomes, fault: WireFault | None) -> bytes:
    """`fault` goes in the Body, for a reader that knows only SOAP."""
    header = body = ""
    if outcomes:
        replies = "".join(_replies(outcomes))
        header = (
            f'<soap:Header><wsrm:Response soap:mustUnderstand="1">{replies}</wsrm:Response></soap:Header>'
        )
    if fault:
        text = f"<faultcode>{fault.code}</faultcode><faultstring>{_escaped(fault.text)}</faultstring>"
        body = f"<soap:Fault>{text}</soap:Fault>"
    return f"{OPENING}{header}<soap:Body>{body}</soap:Body></soap:Envelope>\n".encode()


def _replies(outcomes: Outcomes) -> Iterator[str]:
    groups: dict[str, dict[str, list[Range]]] = {}  # by group, then by what is said of them
    for (group, number), fault in outcomes.items():
        ending = _ending(fault)
        if number is None:
            yield f'<wsrm:NonSequenceReply groupId="{_escaped(group)}"{ending}</wsrm:NonSequenceReply>'
        else:
            by_ending = groups.setdefault(group, {})
            by_ending.setdefault(ending, []).append((number, number))
    for group, by_ending in groups.items():
        yield f'<wsrm:SequenceReplies groupId="{_escaped(group)}">'
        runs = []
        for ending, numbers in by_ending.items():
            runs += [(low, high, ending) for low, high in merged(numbers)]
        for low, high, ending in sorted(runs):
            yield f'<wsrm:ReplyRange from="{low}" to="{high}"{ending}</wsrm:ReplyRange>'
        yield "</wsrm:SequenceReplies>"


def _ending(fault: WireFault | None) -> str:
    """The rest of a reply's start tag, and its content."""
    if not fault:
        return ">"
    code = _AS_WSRM.get(fault.code, fault.code)
    return f' fault="{code}"><mq:Error type="{_escaped(fault.type)}">{_escaped(fault.text)}</mq:Error>'


def read_response(entries: list[Element], sent: Collection[MessageId]) -> Outcomes:
    """What the header says about the messages that were sent. Raises WireFault if any of it is malformed."""
    response = _only([entry for entry in entries if entry.tag == f"{WSRM}Response"])
    if response is None:
        return {}
    numbers: dict[str, list[int]] = {}  # as sent, by group
    for group, number in sorted(sent):
        numbers.setdefault(group, []).append(number or 0)
    outcomes: dict[MessageId, WireFault | None] = {}
    for replies in response.iterchildren(f"{WSRM}SequenceReplies"):
        group = replies.get("groupId", "").strip()
        ours = numbers.get(group, [])
        for reply in replies.iterchildren(f"{WSRM}ReplyRange"):
            low = _number_in(reply, "from")
            high = _number_in(reply, "to")
            fault = _fault_in(reply)
            # Only the numbers that were sent are walked, as the peer's range may be of any length.
            for number in ours[bisect_left(ours, low) : bisect_right(ours, high)]:
                id = MessageId(group, number)
                if id in outcomes:
                    raise WireFault(f"it answers twice for message {number}")
                outcomes[id] = fault
    return outcomes


def _fault_in(reply: Element) -> WireFault | None:
    qname = reply.get("fault")
    if qname is None:
        return None
    prefix, _, name = qname.strip().rpartition(":")
    if f"{{{reply.nsmap.get(prefix or None)}}}" != WSRM:
        raise WireFault("a fault code is not one of WS-Reliability's")
    error = _child(reply, f"{MQ}Error")
    type = cut(name if error is None else error.get("type", name), 100)
    return WireFault(_text_in(error) or f"the peer answered with the fault {name}", f"wsrm:{name}", type=type)


def fault_text(body: Element) -> str:
    return _text_in(_child(_child(body, f"{SOAP}Fault"), "faultstring"))
