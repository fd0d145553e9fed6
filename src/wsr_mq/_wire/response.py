"""The answer to a request: one Response header, with a range for each run of messages that fared alike."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterator, Mapping

from wsr_mq._model.text import cut
from wsr_mq._model.transfer import Receipt, merged
from wsr_mq._wire.envelope import UNSUPPORTED
from wsr_mq._wire.soap import (
    MQ,
    OPENING,
    SOAP,
    WSRM,
    Fault,
    MessageId,
    child,
    escaped,
    number_in,
    only,
    text_in,
)
from wsr_mq._wire.xml import Element

Outcomes = Mapping[MessageId, Fault | None]  # None is an acknowledgement

_PERMANENT = "wsrm:PermanentProcessingFailure"
_AS_WSRM = {"soap:Client": "wsrm:InvalidRequest", "soap:MustUnderstand": UNSUPPORTED}


def fault_of(receipt: Receipt) -> Fault | None:
    if receipt.outcome == "accepted":
        return None
    if receipt.outcome == "rejected":
        return Fault(receipt.error, _PERMANENT, type=receipt.error_type)
    return Fault(receipt.error, "wsrm:MessageProcessingFailure", status=409, type=receipt.error_type)


def receipt_of(stream: str, number: int, fault: Fault | None) -> Receipt:
    if fault is None:
        return Receipt(stream, number)
    final = fault.code == _PERMANENT or fault.code.startswith("wsrm:Invalid")
    return Receipt(stream, number, "rejected" if final else "refused", fault.type, fault.text)


def write(outcomes: Outcomes, fault: Fault | None) -> bytes:
    """`fault` goes in the Body, for a reader that knows only SOAP."""
    header = body = ""
    if outcomes:
        replies = "".join(_replies(outcomes))
        header = (
            f'<soap:Header><wsrm:Response soap:mustUnderstand="1">{replies}</wsrm:Response></soap:Header>'
        )
    if fault:
        text = f"<faultcode>{fault.code}</faultcode><faultstring>{escaped(fault.text)}</faultstring>"
        body = f"<soap:Fault>{text}</soap:Fault>"
    return f"{OPENING}{header}<soap:Body>{body}</soap:Body></soap:Envelope>\n".encode()


def _replies(outcomes: Outcomes) -> Iterator[str]:
    groups: dict[str, dict[str, list[tuple[int, int]]]] = {}
    for (group, number), fault in outcomes.items():
        if number is None:
            yield f'<wsrm:NonSequenceReply groupId="{escaped(group)}"{_ending(fault)}</wsrm:NonSequenceReply>'
        else:
            groups.setdefault(group, {}).setdefault(_ending(fault), []).append((number, number))
    for group, by_ending in groups.items():
        yield f'<wsrm:SequenceReplies groupId="{escaped(group)}">'
        for (low, high), end in sorted((run, end) for end, some in by_ending.items() for run in merged(some)):
            yield f'<wsrm:ReplyRange from="{low}" to="{high}"{end}</wsrm:ReplyRange>'
        yield "</wsrm:SequenceReplies>"


def _ending(fault: Fault | None) -> str:
    """The rest of a reply's start tag, and its content."""
    if not fault:
        return ">"
    code = _AS_WSRM.get(fault.code, fault.code)
    return f' fault="{code}"><mq:Error type="{escaped(fault.type)}">{escaped(fault.text)}</mq:Error>'


def read(entries: list[Element], sent: Collection[MessageId]) -> Outcomes:
    """What the header says about the messages that were sent. Raises Fault if any of it is malformed."""
    response = only([entry for entry in entries if entry.tag == f"{WSRM}Response"])
    numbers: dict[str, list[int]] = {}
    for group, number in sorted(sent):
        numbers.setdefault(group, []).append(number or 0)
    outcomes: dict[MessageId, Fault | None] = {}
    for replies in () if response is None else response.iterchildren(f"{WSRM}SequenceReplies"):
        ours = numbers.get(group := replies.get("groupId", "").strip(), [])
        for reply in replies.iterchildren(f"{WSRM}ReplyRange"):
            low, high, fault = number_in(reply, "from"), number_in(reply, "to"), _fault_in(reply)
            for number in ours[bisect_left(ours, low) : bisect_right(ours, high)]:
                if (id := MessageId(group, number)) in outcomes:
                    raise Fault(f"it answers twice for message {number}")
                outcomes[id] = fault
    return outcomes


def _fault_in(reply: Element) -> Fault | None:
    if (qname := reply.get("fault")) is None:
        return None
    prefix, _, name = qname.strip().rpartition(":")
    if f"{{{reply.nsmap.get(prefix or None)}}}" != WSRM:
        raise Fault("a fault code is not one of WS-Reliability's")
    error = child(reply, f"{MQ}Error")
    type = cut(name if error is None else error.get("type", name), 100)
    return Fault(text_in(error) or f"the peer answered with the fault {name}", f"wsrm:{name}", type=type)


def fault_text(body: Element) -> str:
    return text_in(child(child(body, f"{SOAP}Fault"), "faultstring"))
