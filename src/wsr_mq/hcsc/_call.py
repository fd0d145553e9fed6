"""Invoking services, during one delivery of a request."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Callable
from typing import Any, Literal, NoReturn

import attrs

from wsr_mq._hosting import Context, Host
from wsr_mq._model.clock import Duration
from wsr_mq._model.errors import ApplicationError, ConfigurationError
from wsr_mq._model.message import error_info
from wsr_mq._model.text import cut, quoted, text_of
from wsr_mq._model.user_code import check_ran
from wsr_mq.hcsc._adapters import Adapter
from wsr_mq.hcsc._errors import (
    SendError,
    ServiceFault,
    ServiceUnavailableError,
    TransformError,
    UnreadableAnswerError,
)
from wsr_mq.hcsc._messages import Request

OnSendError = Literal["raise", "fault"]
Transform = Callable[[Any], Any]
ProcessFunction = Callable[[Request, "Process"], Any]

_MOST_INVOKES = 1000  # that one event lists


@attrs.frozen
class Service:
    adapter: Adapter
    transform: Transform | None
    transform_reply: Transform | None
    on_send_error: OnSendError

    @property
    def waits(self) -> bool:
        return self.adapter._replies_later


@attrs.frozen
class BusinessProcess:
    function: ProcessFunction
    waits: bool  # whether it is persistent


@attrs.define
class Services:
    manager: str
    by_name: dict[str, Service | BusinessProcess] = attrs.Factory(dict)
    stopped: set[str] = attrs.Factory(set)

    def find(self, name: str) -> Service | BusinessProcess:
        if name not in self.by_name:
            raise ServiceUnavailableError(
                f"the service {quoted(name)} is unknown: check its name, or register it with add_service()",
                error_code="unknown_service",
            )
        return self.by_name[name]

    def running(self, name: str) -> Service | BusinessProcess:
        if name in self.stopped:
            raise ServiceUnavailableError(
                f"service {name!r} is stopped: start_service({name!r})", error_code="service_stopped"
            )
        return self.find(name)


class Call:
    def __init__(self, services: Services, context: Context) -> None:
        self.services = services
        self.context = context
        self.host = Host(context)

    def invoke(self, request: Request, *, may_wait: bool = False) -> Any:
        """Runs a service or a process that is not persistent, and notes how that ended."""
        entry = {"service": cut(text_of(request.service), 200), "outcome": "running"}
        if len(noted := self.host.facts.setdefault("invokes", [])) < _MOST_INVOKES:
            noted.append(entry)
        try:
            service = self.services.running(request.service)
            if service.waits and not (may_wait and isinstance(service, Service)):
                _cannot_wait(request.service, service)
            if isinstance(service, BusinessProcess):
                body = self.run(service.function, request)
            else:
                body = self._call(service, request)
        except BaseException as error:
            outcome = "fault" if issubclass(type(error), ServiceFault) else "failed"
            entry.update(outcome=outcome, error=cut(str(error_info(error)), 200))
            raise
        entry["outcome"] = (
            "queued" if isinstance(service, Service) and not service.adapter._answers else "answered"
        )
        return body

    def run(self, function: ProcessFunction, request: Request) -> Any:
        """A fault drops the sends that the process has queued."""
        sent, invoked = self.host.sends, len(self.host.facts.get("invokes", ()))
        try:
            check_ran(body := function(request, Process(self, request)))
        except ApplicationError as error:
            self.host.drop_sends(after=sent)
            for entry in self.host.facts.get("invokes", [])[invoked:]:
                if entry["outcome"] == "queued":
                    entry["outcome"] = "dropped"
            if isinstance(error, ServiceFault):
                raise
            raise fault_of(error, request.service, "process") from error
        return body

    def _call(self, service: Service, request: Request) -> Any:
        name = request.service
        request = attrs.evolve(request, body=transformed(service.transform, request.body, "request", name))
        try:
            body = self._send(service, request)
        except ApplicationError as error:
            raise fault_of(error, name, "service") from error
        except SendError as error:
            if service.on_send_error == "raise" or isinstance(error, UnreadableAnswerError):
                raise
            as_fault = ApplicationError(str(error), code=error.error_code, actor=self.services.manager)
            raise fault_of(as_fault, name, "send") from error
        return transformed(service.transform_reply, body, "reply", name) if service.adapter._answers else None

    def _send(self, service: Service, request: Request) -> Any:
        try:
            check_ran(body := service.adapter._call(request, self.context))
        except Exception as error:
            if isinstance(error, ApplicationError | UnreadableAnswerError) or (
                isinstance(error, ServiceUnavailableError) and not service.adapter._answers
            ):
                raise
            raise SendError(
                f"the call to the service {request.service!r} failed: {error_info(error)}",
                linked_exception=error,
            ) from error
        return body


def _cannot_wait(name: str, service: Service | BusinessProcess) -> NoReturn:
    if isinstance(service, BusinessProcess):
        raise ConfigurationError(f"no process can invoke the persistent process {name!r}: send it a request")
    raise ConfigurationError(
        f"the service {name!r} replies later, and this process cannot wait: register it with persistent=True"
    )


def fault_of(error: ApplicationError, service: str | None, origin: str) -> ServiceFault:
    fault = ServiceFault(text_of(error), code=error.code, actor=error.actor, detail=error.detail)
    fault.service, fault._origin = service, origin
    return fault


def transformed(transform: Transform | None, body: Any, what: str, service: str) -> Any:
    if transform is None:
        return body
    try:
        check_ran(result := transform(body))
    except Exception as error:
        raise TransformError(
            f"transforming the {what} of the service {service!r} failed: {error_info(error)}",
            linked_exception=error,
        ) from error
    return result


class Process:
    """A business process's second argument. All but `invoke` need a persistent process."""

    def __init__(self, call: Call, request: Request) -> None:
        self._call = call
        self._request = request
        self._invoked: Counter[str] = Counter()

    def _request_to(self, service: str, body: Any, operation: str | None, key: object) -> Request:
        key = f"{self._request.idempotency_key}.{key}"
        return attrs.evolve(
            self._request, body=body, service=service, operation=operation, idempotency_key=key
        )

    def invoke(
        self, service: str, body: Any, *, operation: str | None = None, timeout: Duration | None = None
    ) -> Any:
        """Calls a service, and returns its reply, or None if it is one-way. Raises ServiceFault.

        `timeout` bounds the wait for a service that has `reply_via`.
        """
        # Counted for each service, so that a retry which takes another branch reuses no other's key.
        tag = hashlib.sha256(text_of(service).encode(errors="replace")).hexdigest()[:8]
        self._invoked[tag] += 1
        return self._call.invoke(self._request_to(service, body, operation, f"{tag}-{self._invoked[tag]}"))

    def compensate(self, service: str, body: Any, *, operation: str | None = None) -> None:
        """Has the service invoked, last first, if the process ends in a fault."""
        _not_persistent("compensate")

    def receive(self, name: str, *, timeout: Duration | None = None) -> Any:
        """Waits for the signal of that name, and returns its body."""
        _not_persistent("receive")

    def sleep(self, duration: Duration) -> None:
        _not_persistent("sleep")

    def step(self, name: str, function: Callable[[], Any]) -> Any:
        """Calls `function()` and records its result, which later runs are given in its place."""
        _not_persistent("step")


def _not_persistent(method: str) -> NoReturn:
    raise ConfigurationError(f"{method}() needs a persistent process: register it with persistent=True")
