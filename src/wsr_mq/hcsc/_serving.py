"""One delivery on the reception. `_dispatch` tells three kinds of message apart.

    an input          a reply, signal or cancel, which is filed for its instance
    a started call    a step that runs in a delivery of its own, and is answered with an input
    a request         calls a service or a process, and is answered on its reply queue

A request's sends, its reply and its acknowledgement are one transaction. Only an instance commits on the way:
see `_instance`.
"""

from __future__ import annotations

from functools import partial
from typing import Any, cast

import attrs

from wsr_mq._hosting import Context, StoredInstance
from wsr_mq._model.calls import (
    ATTEMPTS,
    CALL_TOKEN,
    COMMON_ID,
    FAULT_TYPE,
    KEY,
    REPLY_OF,
    REPLY_QUEUE,
    SERVICE,
    STEP_ID,
    UNDO,
    call_id_of,
    common_id_of,
    input_of,
    is_started_call,
)
from wsr_mq._model.clock import SECOND, from_datetime
from wsr_mq._model.codec import fault_body
from wsr_mq._model.errors import JMSException, MessageFormatError, is_reply_not_allowed, is_wrong_type
from wsr_mq._model.message import ErrorInfo, Message, error_info, without_traceback
from wsr_mq._model.text import cut, quoted, text_of, type_name
from wsr_mq.hcsc import _inner, _instance
from wsr_mq.hcsc._call import BusinessProcess, Call, Process, ProcessFunction, Service, Services, transformed
from wsr_mq.hcsc._engine import Suspended
from wsr_mq.hcsc._errors import (
    CALL_FAILURES,
    InvalidRequestError,
    SendError,
    ServiceFault,
    Stuck,
    TransformError,
    UnreadableAnswerError,
    cancelled,
    retry_after,
    send_failed,
    unstorable,
)
from wsr_mq.hcsc._messages import Request, check_call_id, passed_on, read_reply, read_request
from wsr_mq.hcsc._record import Record, Step


def on_message(services: Services, message: Message, context: Context) -> None:
    call = Call(services, context)
    host = call.host
    host.facts.update(role="hcsc", common_id=message.properties.get(COMMON_ID, common_id_of(message.id)))
    try:
        _dispatch(call, message)
    except Suspended:
        pass
    except Stuck as stuck:
        info = ErrorInfo("Rejected", str(stuck), stuck.traceback)
        host.log("error", "hcsc.failed", without_traceback(info))
        host.reject(info)
    except Exception as error:
        if isinstance(error, JMSException):
            error.manager = error.manager or services.manager
            host.facts["error_code"] = error.error_code
        info = error_info(error)
        host.log("error", "hcsc.failed", without_traceback(info))
        is_damage = isinstance(error, JMSException) and error.error_code == "undecodable"
        is_senders_mistake = is_wrong_type(error) or is_reply_not_allowed(error)
        if not (is_damage or is_senders_mistake or isinstance(error, UnreadableAnswerError)):
            wait = retry_after(error)
            if wait is not None:
                context.set_rollback_only(delay=wait / SECOND)
            raise
        host.reject(info)


def _dispatch(call: Call, message: Message) -> None:
    host, properties = call.host, message.properties
    if input_of(properties):
        host.facts["client_correlation_id"] = check_call_id(call_id_of(properties), InvalidRequestError)
        host.file_input(lambda note: _inner.answer_to_late_reply(host.drafter, message, note))
        return
    if message.type == FAULT_TYPE and SERVICE not in properties:
        fault = read_reply(message).fault
        host.facts["one_way_fault"] = True
        text = (
            "a fault" if fault is None else f"the fault {quoted(fault.message)} (code {quoted(fault.code)})"
        )
        host.reject(ErrorInfo("ServiceFault", f"a one-way call ended in {text}, and nobody can be told"))
        return
    request = read_request(message, host.edition)
    host.facts.update(service=request.service, client_correlation_id=request.client_correlation_id)
    if is_started_call(properties):
        _serve_started_call(call, request)
    else:
        _answer(call, request)


def _serve_started_call(call: Call, request: Request) -> None:
    """A call that its process has withdrawn does not begin.

    One that has succeeded with a reply that was lost is repeated, as its undo needs that reply.
    """
    host, message = call.host, request.message
    step_id = str(message.properties[STEP_ID])
    if host.is_withdrawn(step_id) and not host.has_noted_success(step_id):
        host.facts["withdrawn"] = True
        return
    attempts = message.properties.get(ATTEMPTS)
    try:
        timeless = attrs.evolve(request, message=attrs.evolve(message, expires_at=None))
        result = call.invoke(timeless, may_wait=True, raises=attempts is not None)
        if call.services.find(request.service).waits:  # the component answers the step itself
            if message.expires_at:
                host.expire_sends_by(from_datetime(message.expires_at), since=host.sent_at)
            return
    except ServiceFault as fault:
        result = fault
    except CALL_FAILURES as error:
        if UNDO in message.properties and call.has_succeeded(request.service, error):
            # The success must not be forgotten, so it goes on as a component's reply does.
            _reply_to_step(call, request, cast(TransformError, error)._raw_reply, raw=True)
            return
        if not isinstance(attempts, int) or isinstance(error, UnreadableAnswerError):
            raise
        host.log("warning", "hcsc.failed", without_traceback(error_info(error)))
        tries = host.deferrals + 1
        if tries < attempts and not getattr(error, "answered", False):
            host.facts["try_failed"] = cut(str(error_info(error)), 500)
            call.context.defer(call.wait_after(error, tries) / SECOND)
            return
        host.drop_sends(after=0)
        result = send_failed(error, call.services.manager, request.service)
    _reply_to_step(call, request, result)


def _reply_to_step(call: Call, request: Request, result: Any, *, raw: bool = False) -> None:
    try:
        call.host.post(_inner.reply_to_step(call.host.drafter, request.message, result, raw=raw))
    except MessageFormatError as error:
        what = f"the result of {request.service!r}"
        undo = request.message.properties.get(UNDO)
        if undo:
            call.host.note_success(str(request.message.properties[STEP_ID]))
            what += f", which succeeded and has not been undone by {undo!r},"
        raise unstorable(what, error) from None


def _answer(call: Call, request: Request) -> None:
    properties = request.message.properties
    queue = cast("str | None", properties.get(REPLY_QUEUE))  # not a copy, which would lose a peer's mark
    _check_reply_queue(call, queue)
    is_child = KEY in properties and STEP_ID in properties
    service = call.services.by_name.get(request.service)
    try:
        if call.host.is_cancelled_before_start(request.service):
            call.host.facts["never_started"] = True
            raise cancelled(call.services.manager, None)
        result = _serve(call, request, replies=is_child or queue is not None)
    except ServiceFault as fault:
        result = fault
        _note_fault(call, fault)
    else:
        if isinstance(service, Service) and not (service.adapter._answers or service.waits):
            return
    if is_child:
        _reply_to_step(call, request, result)
    elif queue is not None:
        _reply(call, request, queue, result)
    elif isinstance(result, ServiceFault):
        _leave_one_way_fault(call, request, result, is_instance=call.host.has_instance())


def _check_reply_queue(call: Call, queue: str | None) -> None:
    """A call that may not be answered does not begin. A missing queue fails only the reply, as ever."""
    try:
        call.host.check_reply_queue(queue)
    except JMSException as error:
        if is_reply_not_allowed(error):
            raise InvalidRequestError(str(error), error_code=error.error_code, queue=error.queue) from None
        if error.error_code != "unknown_queue":
            raise


def _serve(call: Call, request: Request, replies: bool) -> Any:
    answered_by = request.message.properties.get(REPLY_OF)
    if answered_by is not None:  # the undo of a late reply, which is given what the step would have been
        found = call.services.find(str(answered_by))
        transform = found.transform_reply if isinstance(found, Service) else None
        request = attrs.evolve(request, body=transformed(transform, request.body, "reply", str(answered_by)))
    service = call.services.by_name.get(request.service)
    if isinstance(service, Service) and service.waits:
        return _instance.run(call, request, _only_invoke, replies=replies)
    if call.host.has_instance():  # its code is looked up only if it is to run, which a cancel may not need
        return _instance.run(call, _timeless(request), partial(_run_persistent, call), replies=replies)
    if not isinstance(service, BusinessProcess):
        return call.invoke(request, needs_reply=replies)
    call.running(request.service)
    if service.waits:
        return _instance.run(call, _timeless(request), service.function, replies=replies)
    return call.run(service.function, request)


def _run_persistent(call: Call, request: Request, process: Process) -> Any:
    service = call.running(request.service)
    if not (isinstance(service, BusinessProcess) and service.waits):
        raise Stuck(f"{request.service!r} is no longer a persistent process: restore it, and redrive")
    return service.function(request, process)


def _only_invoke(request: Request, process: Process) -> Any:
    """A request straight to a service that replies later is an instance of one step."""
    return process.invoke(request.service, request.body, operation=request.operation)


def _timeless(request: Request) -> Request:
    return attrs.evolve(request, message=attrs.evolve(request.message, expires_at=None))


def _note_fault(call: Call, fault: ServiceFault) -> None:
    code = fault_body(fault)["code"]
    call.host.facts.update(
        fault=cut(text_of(fault), 2000),
        fault_code=code if code is None or isinstance(code, int) else cut(text_of(code), 2000),
        fault_service=fault.service,
        fault_origin=fault._origin,
    )


def _leave_one_way_fault(call: Call, request: Request, fault: ServiceFault, is_instance: bool) -> None:
    """An instance has compensated, and must not run again. Any other call is rolled back, and retried."""
    if "never_started" in call.host.facts or (is_instance and fault.code == "cancelled"):
        return
    if not is_instance:
        if _inner.is_late_undo(request):
            text = (
                f"the undo of a late success ended in the fault {quoted(text_of(fault))}: "
                "mend its cause and redrive, or undo that by hand"
            )
        else:
            text = (
                f"the call ended in the fault {quoted(text_of(fault))}, and names no reply queue to take "
                "it: mend its cause, and redrive"
            )
        raise SendError(text, error_code="reply_failed", linked_exception=fault) from fault
    call.host.post(_inner.fault_of_one_way_call(call.host.drafter, request, fault))
    call.host.log("warning", "hcsc.failed", ErrorInfo(type_name(fault), text_of(fault)))


def _reply(call: Call, request: Request, queue: str, result: Any) -> None:
    is_fault, properties = isinstance(result, ServiceFault), passed_on(request)
    if CALL_TOKEN in request.message.properties:
        properties[CALL_TOKEN] = request.message.properties[CALL_TOKEN]
    try:
        call.host.facts["reply"] = call.context.send(
            queue,
            fault_body(result) if is_fault else result,
            type=FAULT_TYPE if is_fault else None,
            properties=properties,
            correlation_id=request.message.correlation_id,
        )
    except MessageFormatError as error:
        raise unstorable(f"the result of {request.service!r}", error) from None
    except JMSException as error:
        raise SendError(
            f"the reply cannot be sent: {error}",
            error_code="reply_failed",
            queue=queue,
            linked_exception=error,
        ) from error
    if is_fault:
        call.host.log("warning", "hcsc.failed", ErrorInfo(type_name(result), text_of(result)))


def mismatch_of(services: Services, stored: StoredInstance) -> str | None:
    """Why this hub could not go on with the instance, if it could not."""
    name = stored.instance.process
    service = services.by_name.get(name)
    if service is None or not service.waits:
        return f"the hub no longer has the persistent process {name!r}"
    if stored.request is None:
        return None
    function: ProcessFunction = service.function if isinstance(service, BusinessProcess) else _only_invoke
    request = _timeless(read_request(stored.request, stored.edition))
    record = Record.load(stored.steps)
    declared = [step for step in record.may_undo() if not step.tentative]  # before the replay adds to them
    why = _instance.mismatch_of(request, function, record, services.manager)
    return why or _unknown_undo(services, declared)


def _unknown_undo(services: Services, declared: list[Step]) -> str | None:
    for step in declared:
        name = step.undo or step.name
        if name not in services.by_name:
            return (
                f"step {step.number}, {step}, is undone by the service {name!r}, which the hub no longer "
                "has: keep that service until the instance has ended"
            )
    return None
