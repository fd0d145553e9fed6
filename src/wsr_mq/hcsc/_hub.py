"""The hub: one listener that takes a request, calls services and replies, all in one transaction."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal, TypeVar

import attrs

from wsr_mq._delivery.context import Context
from wsr_mq._manager import QueueManager
from wsr_mq._model.clock import Duration
from wsr_mq._model.errors import ApplicationError, ConfigurationError, JMSException
from wsr_mq._model.functions import check_plain_function
from wsr_mq._model.log import log
from wsr_mq._model.message import ErrorInfo, Message, error_info
from wsr_mq._model.queue import check_choice, check_name
from wsr_mq._model.text import quoted, text_of, type_name
from wsr_mq.hcsc._adapters import Adapter
from wsr_mq.hcsc._errors import SendError, ServiceFault, ServiceUnavailableError, TransformError
from wsr_mq.hcsc._messages import (
    FAULT_TYPE,
    REPLY_QUEUE,
    Request,
    common_id_of,
    fault_body,
    passed_on,
    read_request,
)

OnSendError = Literal["raise", "fault"]
Transform = Callable[[Any], Any]
ProcessFunction = Callable[[Request, "Process"], Any]
F = TypeVar("F", bound=ProcessFunction)


@attrs.frozen
class _Service:
    adapter: Adapter
    transform: Transform | None
    transform_reply: Transform | None
    on_send_error: OnSendError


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
        self._services: dict[str, _Service | ProcessFunction] = {}
        self._stopped: set[str] = set()
        manager.listen(reception, self._on_request, concurrency=concurrency, time_limit=time_limit)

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
        self._add(name, _Service(adapter, transform, transform_reply, on_send_error))

    def process(self, name: str) -> Callable[[F], F]:
        """Registers `function(request, process)` as a business process. What it returns is the reply."""

        def register(function: F) -> F:
            check_plain_function(function, "process()")
            self._add(name, function)
            return function

        return register

    def _add(self, name: str, service: _Service | ProcessFunction) -> None:
        if check_name(name, "the service's name") in self._services:
            raise ConfigurationError(f"there is already a service or process {name!r}: choose another name")
        self._services[name] = service

    def stop_service(self, name: str) -> None:
        """Requests for it fail and are retried until `start_service`. It lasts as long as this object."""
        self._find(name)
        self._stopped.add(name)

    def start_service(self, name: str) -> None:
        self._find(name)
        self._stopped.discard(name)

    def _find(self, name: str) -> _Service | ProcessFunction:
        if name not in self._services:
            raise ServiceUnavailableError(
                f"the service {quoted(name)} is unknown: check its name, or register it with add_service()",
                error_code="unknown_service",
            )
        return self._services[name]

    def _on_request(self, message: Message, context: Context) -> None:
        context.annotate(role="hcsc", common_id=common_id_of(message))
        try:
            request = read_request(message)
            context.annotate(service=request.service, client_correlation_id=request.client_correlation_id)
            self._answer(request, context)
        except Exception as error:
            if isinstance(error, JMSException):
                error.manager = error.manager or self._manager.name
                context.annotate(error_code=error.error_code)
            log("error", "hcsc.failed", context._log_keys(), attrs.evolve(error_info(error), traceback=""))
            raise

    def _answer(self, request: Request, context: Context) -> None:
        queue, fault = request.message.properties.get(REPLY_QUEUE), None
        try:
            body = self._invoke(request, context)
            service = self._services[request.service]
            if queue is None or (isinstance(service, _Service) and not service.adapter._answers):
                return
        except ApplicationError as error:
            body = fault_body(error)
            origin = error.service if isinstance(error, ServiceFault) else None
            context.annotate(
                fault=body["message"],
                fault_code=body["code"],
                fault_service=origin,
                fault_from_send=isinstance(error.__cause__, SendError),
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
            reply = context.send(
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
        context.annotate(reply=reply)
        if fault:
            log("warning", "hcsc.failed", context._log_keys(), fault)

    def _invoke(self, request: Request, context: Context) -> Any:
        name, service = request.service, self._find(request.service)
        if name in self._stopped:
            raise ServiceUnavailableError(
                f"service {name!r} is stopped: start_service({name!r})", error_code="service_stopped"
            )
        if not isinstance(service, _Service):
            sent = context._transaction.sends
            try:
                return service(request, Process(self, request, context))
            except ApplicationError as error:
                context._transaction.drop_sends(after=sent)
                if isinstance(error, ServiceFault):
                    raise
                raise _fault_of(error, name) from error
        request = attrs.evolve(request, body=_transformed(service.transform, request.body, "request", name))
        try:
            body = _send(service, request, context)
        except ApplicationError as error:
            raise _fault_of(error, name) from error
        except SendError as error:
            if service.on_send_error == "raise":
                raise
            as_fault = ApplicationError(str(error), code=error.error_code, actor=self._manager.name)
            raise _fault_of(as_fault, name) from error
        return (
            _transformed(service.transform_reply, body, "reply", name) if service.adapter._answers else None
        )


def _fault_of(error: ApplicationError, service: str) -> ServiceFault:
    fault = ServiceFault(text_of(error), code=error.code, actor=error.actor, detail=error.detail)
    fault.service = service
    return fault


def _send(service: _Service, request: Request, context: Context) -> Any:
    try:
        return service.adapter._call(request, context)
    except Exception as error:
        if isinstance(error, ApplicationError) or (
            isinstance(error, ServiceUnavailableError) and not service.adapter._answers
        ):
            raise
        raise SendError(
            f"the call to the service {request.service!r} failed: {error_info(error)}", linked_exception=error
        ) from error


def _transformed(transform: Transform | None, body: Any, what: str, service: str) -> Any:
    try:
        return transform(body) if transform else body
    except Exception as error:
        raise TransformError(
            f"transforming the {what} of the service {service!r} failed: {error_info(error)}",
            linked_exception=error,
        ) from error


class Process:
    """A business process's second argument."""

    def __init__(self, hub: Hcsc, request: Request, context: Context) -> None:
        self._hub = hub
        self._request = request
        self._context = context

    def invoke(self, service: str, body: Any, *, operation: str | None = None) -> Any:
        """Calls a service, and returns its reply, or None if it is asynchronous. Raises ServiceFault."""
        request = attrs.evolve(self._request, body=body, service=service, operation=operation)
        return self._hub._invoke(request, self._context)
