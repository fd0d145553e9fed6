"""A parcel to and from its envelope, as docs/wire.md describes it. No I/O.

The reader checks form and types. Whether the values make a message is for `_transfer.accept` to say.
"""

from __future__ import annotations

import base64
import contextlib
import hashlib
import json
import re
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from wsr_mq._model.clock import from_datetime, to_datetime
from wsr_mq._model.codec import BYTES, JSON, TEXT, decode_body, dumps, encode_body
from wsr_mq._model.errors import MessageFormatError
from wsr_mq._model.text import quoted
from wsr_mq._model.transfer import HORIZON, Parcel
from wsr_mq._wire.soap import (
    MQ,
    OPENING,
    SMALL,
    SOAP,
    WSRM,
    Fault,
    MessageId,
    child,
    number_in,
    only,
    open_envelope,
    text_in,
)
from wsr_mq._wire.xml import Element, etree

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
UNSUPPORTED = "wsrm:FeatureNotSupported"


def message_id(parcel: Parcel) -> MessageId:
    return MessageId(f"mid:{parcel.stream}@wsr-mq", parcel.number)


def write(parcel: Parcel) -> bytes:
    expiry = (
        f"{to_datetime(parcel.expires):%Y-%m-%dT%H:%M:%S.%fZ}" if 0 < parcel.expires < HORIZON else _NEVER
    )
    fields = dumps({name: getattr(parcel, name) for name in _FIELDS}).translate(_NO_MARKUP)
    if _PLAIN.fullmatch(parcel.body):
        encoding, body = "", parcel.body.replace(b"&", b"&amp;").replace(b"<", b"&lt;").replace(b">", b"&gt;")
    else:
        encoding, body = ' encoding="base64"', base64.b64encode(parcel.body)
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


def read(data: bytes, charset: str | None, defaults: Mapping[str, Any]) -> tuple[MessageId, Parcel | Fault]:
    """Raises the fault of an envelope that has no id to answer to.

    `defaults` has the manager, sender, sent_at and perhaps queue for an envelope that does not give them.
    """
    entries, body = open_envelope(data, charset)
    request = only([entry for entry in entries if entry.tag == f"{WSRM}Request"])
    if request is None:
        if any(entry.tag == f"{WSRM}PollRequest" for entry in entries):
            raise Fault("polling is not supported: use the Response reply pattern", UNSUPPORTED)
        raise Fault("the envelope has no WS-Reliability 1.1 Request header: add one", "wsrm:InvalidRequest")
    id = _id(request)
    try:
        _check_features(entries, request)
        stream, number = _stream(id.group), id.number or 0
        fields = {"id": f"ID:{stream}-{number}", "header": {}, **defaults, **_fields(entries)}
        if "queue" not in fields:
            raise Fault(
                'the envelope names no queue: add <mq:Message>{"queue": "..."}</mq:Message>', _INVALID
            )
        fields.setdefault("trace_id", fields["id"])
        fields["format"], fields["body"] = _payload(body)
        return id, Parcel(stream=stream, number=number, expires=_expiry(request), **fields)
    except Fault as fault:
        return id, fault.with_traceback(None)  # which would keep the parsed tree in memory


def _id(request: Element) -> MessageId:
    element = child(request, f"{WSRM}MessageId")
    group = "" if element is None else element.get("groupId", "").strip()
    if not 0 < len(group) <= _MAX_GROUP:
        raise Fault(
            f"MessageId needs a groupId: give a URI of up to {_MAX_GROUP:,} characters",
            "wsrm:InvalidMessageId",
        )
    sequence = child(element, f"{WSRM}SequenceNum")
    return MessageId(group, None if sequence is None else number_in(sequence, "number"))


def _stream(group: str) -> str:
    """Our own groups keep their streams' names, so a repeat is recognised whichever way it comes."""
    ours = _OUR_GROUP.fullmatch(group)
    return ours[1] if ours else "G" + hashlib.sha256(group.encode()).hexdigest()[:32]


def _check_features(entries: list[Element], request: Element) -> None:
    for entry in entries:
        if (
            entry.tag not in _UNDERSTOOD
            and entry.get(f"{SOAP}mustUnderstand", "").strip() in ("1", "true")
            and entry.get(f"{SOAP}actor") in _FOR_US
        ):
            raise Fault(
                f"the header {quoted(entry.tag)} is not understood: leave it out, or upgrade the receiver",
                "soap:MustUnderstand",
            )
    pattern = text_in(child(child(request, f"{WSRM}ReplyPattern"), f"{WSRM}Value")).strip()
    if pattern != "Response":
        code = UNSUPPORTED if pattern in ("Callback", "Poll") else "wsrm:InvalidReplyPattern"
        raise Fault(f"the reply pattern is {quoted(pattern)}: use Response", code)
    if child(request, f"{WSRM}MessageOrder") is not None:
        raise Fault("MessageOrder is not supported: send the messages in order instead", UNSUPPORTED)


def _expiry(request: Element) -> int:
    text = text_in(child(request, f"{WSRM}ExpiryTime")).strip()
    if match := _DATE_TIME.fullmatch(text):
        with contextlib.suppress(ValueError):
            exact = f"{match[1]}.{match[2] or '':0<6.6}{match[3] or '+00:00'}"  # all that Python 3.10 reads
            if (instant := from_datetime(datetime.fromisoformat(exact))) > 0:
                return instant if instant < HORIZON else 0
    raise Fault(
        f"ExpiryTime is {quoted(text)}: give a time after 1970, like {_NEVER}", "wsrm:InvalidExpiryTime"
    )


def _fields(entries: list[Element]) -> dict[str, Any]:
    """Unknown keys are skipped, so that a later release can add some."""
    text = text_in(only([entry for entry in entries if entry.tag == f"{MQ}Message"])) or "{}"
    given = None
    if len(text) <= _MAX_FIELDS:
        with contextlib.suppress(ValueError, RecursionError):
            given = json.loads(text)
    if not isinstance(given, dict):
        raise Fault("mq:Message is malformed: give a JSON object of up to 2 MiB", _INVALID)
    for name, kind in _FIELDS.items():
        if name in given and type(given[name]) is not kind:
            raise Fault(f"{name} in mq:Message has the wrong type: give a {kind.__name__}", _INVALID)
    return {name: given[name] for name in _FIELDS if name in given}


def _payload(body: Element) -> tuple[int, bytes]:
    element = only(list(body.iterchildren("*")))
    if element is None:
        return TEXT, text_in(body).encode()
    if element.tag != f"{MQ}Payload":
        return TEXT, etree.tostring(element, encoding="utf-8", with_tail=False)
    format, encoding = _FORMATS.get(element.get("format", "text")), element.get("encoding")
    if (
        format is None
        or encoding not in (None, "base64")
        or next(element.iterchildren("*"), None) is not None
    ):
        raise Fault("mq:Payload is malformed: give text, bytes or json, escaped or as base64", _INVALID)
    data = text_in(element).encode()
    try:
        if encoding:
            data = data.translate(None, b" \t\r\n")
            data = base64.b64decode(data, validate=True)
        # Longer JSON could take gigabytes to check. If it is bad, it dies at its first delivery.
        if format == JSON and len(data) <= SMALL:
            encode_body(decode_body(JSON, data))
        elif format != BYTES:
            decode_body(TEXT, data)
    except (ValueError, MessageFormatError):
        raise Fault(
            "mq:Payload is not what its attributes say: give valid base64, UTF-8 text, or JSON of up to "
            "100 levels with finite numbers",
            _INVALID,
        ) from None
    return format, data
