"""The hub: one listener that takes a request, calls services and replies, all in one transaction."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import attrs

from wsr_mq import _hosting
from wsr_mq._hosting import Context
from wsr_mq._manager import QueueManager
from wsr_mq._model.calls import call_id_of, common_id_of, input_of
from wsr_mq._model.clock import Duration
from wsr_mq._model.errors import ConfigurationError, JMSException
from wsr_mq._model.events import Instance
from wsr_mq._model.message import ErrorInfo, Message, error_info
from wsr_mq._model.queue import check_choice, check_name
from wsr_mq._model.text import cut, quoted, text_of, type_name
from wsr_mq._model.user_code import check_plain_function
from wsr_mq.hcsc import _instance
from wsr_mq.hcsc._adapters import Adapter
from wsr_mq.hcsc._call import (
    BusinessProcess,
    Call,
    OnSendError,
    ProcessFunction,
    Service,
    Services,
    Transform,
)
from wsr_mq.hcsc._errors import InvalidRequestError, SendError, ServiceFault, UnreadableAnswerError
from wsr_mq.hcsc._messages import (
    FAULT_TYPE,
    REPLY_QUEUE,
    Request,
    check_call_id,
    fault_body,
    passed_on,
    read_request,
)

F = TypeVar("F", bound=ProcessFunction)


class Hcsc:
    """Serves the requests that reach the local queue `reception`, whenever `manager` runs."""

    def __init__(
        self,
        manager: QueueManager,
        reception: str = "requests",
        concurrency: int = 1,
        *,
        time_limit: Duration | None = None,
    ) -> None:
        self._manager = manager
        self._reception = reception
        self._services = Services(manager.name)
        manager.listen(reception, self._on_message, concurrency=concurrency, time_limit=time_limit)

    def add_service(
        self,
        name: str,
        adapter: Adapter,
        *,
        transform: Transform | None = None,
        transform_reply: Transform | None = None,
        on_send_error: OnSendError = "raise",
    ) -> None:
        """When the adapter's call fails, "raise" rolls the request back and "fault" answers with a fault."""
        if not isinstance(adapter, Adapter):
            raise ConfigurationError(
                f"the adapter is {quoted(adapter)}: give a QueueAdapter, CallAdapter or SoapAdapter"
            )
        for function in (transform, transform_reply):
            if function is not None:
                check_plain_function(function, "a transform")
        check_choice(on_send_error, "on_send_error", OnSendError)
        self._add(name, Service(adapter, transform, transform_reply, on_send_error))

    def process(self, name: str, *, persistent: bool = False) -> Callable[[F], F]:
        """Registers `function(request, process)` as a business process. What it returns is the reply.

        A persistent one can wait. It is run again from the top over its recorded steps, so between steps
        it must be deterministic.
        """

        def register(function: F) -> F:
            check_plain_function(function, "process()")
            self._add(name, BusinessProcess(function, bool(persistent)))
            return function

        return register

    def _add(self, name: str, service: Service | BusinessProcess) -> None:
        if check_name(name, "the service's name") in self._services.by_name:
            raise ConfigurationError(f"there is already a service or process {name!r}: choose another name")
        self._services.by_name[name] = service

    def stop_service(self, name: str) -> None:
        """Requests for it fail and are retried until `start_service`. It lasts as long as this object."""
        self._services.find(name)
        self._services.stopped.add(name)

    def start_service(self, name: str) -> None:
        self._services.find(name)
        self._services.stopped.discard(name)

    def instances(self) -> list[Instance]:
        """The live instances of persistent processes on this reception."""
        return _hosting.instances(self._manager, self._reception)

    def _on_message(self, message: Message, context: Context) -> None:
        call = Call(self._services, context)
        host = call.host
        host.facts.update(role="hcsc", common_id=common_id_of(message.id))
        try:
            if input_of(message.properties):
                call_id = check_call_id(call_id_of(message.properties), InvalidRequestError)
                host.facts["client_correlation_id"] = call_id
                host.file_input()
                return
            request = read_request(message, host.edition)
            host.facts.update(service=request.service, client_correlation_id=request.client_correlation_id)
            self._answer(call, request)
        except _instance.Suspended as suspended:
            host.sleep(suspended.wait)
        except _instance.Stuck as stuck:
            host.log("error", "hcsc.failed", info := ErrorInfo("Rejected", str(stuck)))
            host.reject(info)
        except Exception as error:
            if isinstance(error, JMSException):
                error.manager = error.manager or self._manager.name
                host.facts["error_code"] = error.error_code
            host.log("error", "hcsc.failed", attrs.evolve(info := error_info(error), traceback=""))
            is_damage = isinstance(error, JMSException) and error.error_code == "undecodable"
            if not (is_damage or isinstance(error, UnreadableAnswerError)):
                raise
            host.reject(info)

    def _serve(self, call: Call, request: Request) -> Any:
        service = self._services.by_name.get(request.service)
        if isinstance(service, Service) and service.waits:  # an instance of one step waits for the reply
            return _instance.run(
                call,
                request,
                lambda _, process: process.invoke(request.service, request.body, operation=request.operation),
            )
        if not isinstance(service, BusinessProcess):
            return call.invoke(request)
        self._services.running(request.service)
        if not service.waits:
            return call.run(service.function, request)
        timeless = attrs.evolve(request.message, expires_at=None)
        return _instance.run(call, attrs.evolve(request, message=timeless), service.function)

    def _answer(self, call: Call, request: Request) -> None:
        queue, fault = request.message.properties.get(REPLY_QUEUE), None
        try:
            body = self._serve(call, request)
            service = self._services.find(request.service)
            if queue is None or (
                isinstance(service, Service) and not (service.adapter._answers or service.waits)
            ):
                return
        except ServiceFault as error:
            body = fault_body(error)
            code = body["code"]
            call.host.facts.update(
                fault=cut(text_of(body["message"]), 2000),
                fault_code=code if code is None or isinstance(code, int) else cut(text_of(code), 2000),
                fault_service=error.service,
                fault_origin=error._origin,
            )
            if queue is None:
                raise SendError(
                    f"the fault {quoted(text_of(error))} cannot be returned, as the request names no reply "
                    f"queue: set {REPLY_QUEUE}, or give the Requester reply_via",
                    error_code="reply_failed",
                    linked_exception=error,
                ) from error
            fault = ErrorInfo(type_name(error), text_of(error))
        try:
            reply = call.context.send(
                str(queue),
                body,
                type=FAULT_TYPE if fault else None,
                properties=passed_on(request),
                correlation_id=request.message.correlation_id,
            )
        except JMSException as error:
            raise SendError(
                f"the reply cannot be sent: {error}",
                error_code="reply_failed",
                queue=str(queue),
                linked_exception=error,
            ) from error
        call.host.facts["reply"] = reply
        if fault:
            call.host.log("warning", "hcsc.failed", fault)
