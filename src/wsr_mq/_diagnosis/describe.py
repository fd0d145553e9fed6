"""An event in words."""

from __future__ import annotations

from wsr_mq._model import events
from wsr_mq._model.events import Event, without_annotations
from wsr_mq._model.text import cut, printable

_FAILURES = {events.DELIVERY_FAILED, events.TRANSFER_FAILED, events.KEPT, events.DEAD, events.DISCARDED}
_OUTCOMES = {"dropped": "queued, then dropped by the fault", "running": "still running"}


def is_fault(event: Event) -> bool:
    return (
        event.kind == events.CONSUMED
        and at_hub(event)
        and "fault_service" in without_annotations(event).facts
        and "fault" in event.facts
    )


def is_refusal(event: Event) -> bool:
    """Whether a listener answered with a fault. The send of that reply has the same facts."""
    return event.kind == events.CONSUMED and "replied_with" in without_annotations(event).facts


def at_hub(event: Event) -> bool:
    return without_annotations(event).facts.get("role") == "hcsc"


def sender_of(event: Event) -> str | None:
    """The manager that the message came from, if this is its arrival by transfer."""
    arrives = event.kind in (events.ACCEPTED, events.PUBLISHED, events.REPEATED)
    return without_annotations(event).facts.get("sender") if arrives else None


def is_failure(event: Event) -> bool:
    return event.kind in _FAILURES or is_fault(event) or is_refusal(event)


def fault_of(event: Event) -> str:
    code = event.facts.get("fault_code")
    return f"{event.facts.get('fault')}" + ("" if code is None else f" (code {code})")


def describe(event: Event) -> str:
    event = without_annotations(event)
    fact, queue = event.facts.get, event.queue
    why = f": {event.error}" if event.error else ""
    outcome = f"failed{why}" if why else "was rolled back"
    posted = f", in a post from {fact('posted_by')}" if fact("posted_by") else ""
    text = {
        events.SENT: f"sent to {queue}"
        + _as_input(event)
        + posted
        + (", as a started call" if fact("started") else "")
        + (f", by the schedule {fact('schedule')}" if fact("schedule") else "")
        + (f", as a copy from {fact('topic')}" if fact("topic") else "")
        + (f", in place of {fact('successor_of')}" if fact("successor_of") else ""),
        events.ACCEPTED: f"arrived on {queue} from {fact('sender')}" + _as_input(event),
        events.PUBLISHED: f"published to {queue}"
        + (f" from {fact('sender')}" if fact("sender") else "")
        + posted
        + f": {_copies(fact('copies'))}",
        events.REPEATED: f"reached {queue} from {fact('sender')}, which had published it already",
        events.TRANSFERRED: f"left {queue} for {fact('peer')}",
        events.CONSUMED: f"consumed from {queue}",
        events.DELIVERY_FAILED: f"delivery {fact('deliveries')} from {queue} {outcome}",
        events.DEFERRED: f"deferred on {queue} for {fact('delay')} s"
        + (", with the whole queue" if fact("whole_queue") else ""),
        events.REPLACED: f"replaced on {queue} by {fact('replaced_by')}",
        events.BROUGHT_FORWARD: f"brought forward on {queue}, to the time of a message that it replaced",
        events.RETURNED: f"returned to {queue} uncounted, as a shutdown's grace ended",
        events.TRANSFER_FAILED: f"transfer {fact('deliveries')} from {queue} failed{why}",
        events.KEPT: f"kept on {queue}, undeliverable ({fact('reason')})",
        events.DEAD: f"died ({fact('reason')}), moved from {queue} to {fact('dead_queue')}",
        events.DISCARDED: f"discarded from {queue} ({fact('reason')})",
        events.REDRIVEN: f"redriven from {fact('dead_queue')} to {queue}"
        + (f", with priority {fact('priority')}" if fact("priority") is not None else "")
        + (", with a new body" if fact("mended") is True else ""),
        events.STARTED: f"started the process {fact('service')}",
        events.STEP: f"step {fact('step')}, {fact('step_kind')} {fact('step_name')}: " + _end_of_step(event),
        events.WAITING: f"waits for {fact('waiting_for')}",
        events.FILED: f"{'gave up, and is ' if fact('reason') else ''}kept on {queue} for its instance",
        events.PURGED: f"{'withdrawn' if fact('withdrawn') else 'purged'} from {queue}",
    }.get(event.kind, event.kind)
    if event.kind == events.CONSUMED:
        text += _how_consumed(event)
    return printable(cut(text, 300) + _by_peer(event) + cut(_invokes(event), 4000))


def _by_peer(event: Event) -> str:
    if event.kind not in (events.STEP, events.CONSUMED, events.REDRIVEN):
        return ""
    for verb in ("signalled", "answered", "cancelled"):
        peer = event.facts.get(f"{verb}_by")
        if peer:
            return f" ({verb} by {peer})"
    return ""


def _as_input(event: Event) -> str:
    if "signal" in event.facts:
        return f", as the signal {event.facts['signal']!r}"
    return ", as a cancel" if event.facts.get("cancel") else ""


def _end_of_step(event: Event) -> str:
    if event.facts.get("resolved"):
        return "resolved by an operator"
    return f"fault: {event.facts['step_fault']}" if event.facts.get("step_fault") else "done"


def _how_consumed(event: Event) -> str:
    fact = event.facts.get
    if fact("never_started"):
        return ", cancelled before it started"
    if is_fault(event):
        return f", {'answered with' if fact('reply') else 'ended in'} a fault: {fault_of(event)}"
    if fact("replied_with"):
        return f", answered with a fault: {fact('replied_with')}"
    if fact("withdrawn"):
        return ", and not called, as its step was withdrawn"
    return ", after its step was withdrawn" if fact("late") else ""


def _copies(count: object) -> str:
    return "no subscription matched" if not count else "1 copy" if count == 1 else f"{count} copies"


def _invokes(event: Event) -> str:
    """What the hub called in this delivery or step."""
    invokes = event.facts.get("invokes") if at_hub(event) else None
    if not isinstance(invokes, list) or event.kind not in (
        events.CONSUMED,
        events.DELIVERY_FAILED,
        events.STEP,
    ):
        return ""
    words = {
        **_OUTCOMES,
        **({"queued": "queued, then rolled back"} if event.kind == events.DELIVERY_FAILED else {}),
    }
    return "".join(
        f"; {each['service']}: {words.get(str(each['outcome']), each['outcome'])}"
        + (f" ({each['error']})" if "error" in each else "")
        for each in invokes
        if isinstance(each, dict) and {"service", "outcome"} <= each.keys()
    )
