"""One delivery of a persistent process's request: replay, go on as far as it can, and sleep or end."""

from __future__ import annotations

import contextlib
from typing import Any

from wsr_mq._model.codec import encode_body
from wsr_mq._model.errors import MessageFormatError
from wsr_mq._model.message import Message, error_info
from wsr_mq.hcsc import _inner
from wsr_mq.hcsc._call import Call, ProcessFunction
from wsr_mq.hcsc._engine import Engine, Suspended
from wsr_mq.hcsc._errors import Mismatch, ServiceFault, Stuck, unstorable
from wsr_mq.hcsc._messages import Request
from wsr_mq.hcsc._record import Record, outcome_of
from wsr_mq.hcsc._replay import Replay


def run(call: Call, request: Request, function: ProcessFunction, *, replies: bool) -> Any:
    """Returns the reply's body, or raises the fault that is the reply, `Suspended` or `Stuck`."""
    host = call.host
    stored = host.start(request.client_correlation_id, request.service)
    if stored is None:
        host.facts["id_in_use"] = True
        raise Stuck(
            f"a live instance already has the id {request.client_correlation_id!r}: "
            "give each call its own, and a dedup_key to one that may be sent twice"
        )
    record = Record.load(stored.steps)
    stored.steps.clear()
    engine = Engine(call, request, record, host.inbox())
    try:
        body, fault = None, None
        if _inner.is_late_undo(request) and not record.ending:
            engine.end_with_late_undo()
        if stored.was_cancelled:
            _learn_old_compensations(request, function, record, engine, call.services.manager)
            fault = engine.heed_cancel_of_the_dead()
        elif record.ending:
            body, fault = _recorded_ending(record)
        else:
            replay = Replay(request, record, engine, call.services.manager)
            body, fault = replay.run(function)
            body = _storable(body, request) if replies else None
            engine.end(body, fault, replay.got)
        engine.undo_all()
        host.end(engine.take_progress())
    except Suspended as suspended:
        host.sleep(engine.take_progress(), suspended.wait)
        raise
    finally:
        # Exceptions and their frames form cycles, in which the results would wait for the collector.
        for step in record.all():
            step.body = b""
    if fault is not None:
        raise fault
    return body


def _recorded_ending(record: Record) -> tuple[Any, ServiceFault | None]:
    try:
        return outcome_of(record.ending, record.format, record.body), None
    except ServiceFault as fault:
        return None, fault


def _storable(body: Any, request: Request) -> Any:
    """It is found out now, while the process can still be mended and its steps are still kept."""
    try:
        encode_body(getattr(body, "body", None) if isinstance(body, Message) else body)
    except MessageFormatError as error:
        raise unstorable(f"the result of the process {request.service!r}", error) from None
    return body


def _learn_old_compensations(
    request: Request, function: ProcessFunction, record: Record, engine: Engine, hub: str
) -> None:
    """Format 2 did not record a compensation's operation, so only the code can tell."""
    old = [step for step in record.steps if step.kind == "compensate" and step.any_operation]
    if not old:
        return
    recorded = list(record.steps)
    with contextlib.suppress(Suspended, Stuck, Exception):
        Replay(request, record, None, hub).run(function)
    record.steps = recorded
    for step in old:
        if step.any_operation:
            raise Stuck(
                f"the code no longer reaches step {step.number}, {step}, whose operation was not recorded: "
                "restore the code that started the instance, and redrive"
            )
        engine.note(step)


def mismatch_of(request: Request, function: ProcessFunction, record: Record, hub: str) -> str | None:
    """Why the function does not match the record, if it does not. No step is run."""
    if record.ending:
        return None
    replay = Replay(request, record, None, hub)
    try:
        replay.run(function)
    except Mismatch as mismatch:
        return str(mismatch)
    except (Suspended, Stuck):
        return None
    except Exception as error:
        if not replay.has_caught_up:
            return f"the process {request.service!r} raises {error_info(error)} before the end of its record"
    return None
