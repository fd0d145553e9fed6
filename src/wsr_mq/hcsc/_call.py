"""Invoking services, during one delivery of a request."""

from __future__ import annotations

import abc
import hashlib
import sys
from collections import Counter
from collections.abc import Callable
from datetime import datetime
from typing import Any, Literal, NoReturn

import attrs

from wsr_mq._hosting import Context, Host
from wsr_mq._model.clock import Duration
from wsr_mq._model.errors import ApplicationError, ConfigurationError, is_wrong_type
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
    fault_of,
    retry_after,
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

    def find(self, name: str) -> Service | BusinessProcess:
        if name not in self.by_name:
            raise ServiceUnavailableError(
                f"the service {quoted(name)} is unknown: check its name, or register it with add_service()",
                error_code="unknown_service",
            )
        return self.by_name[name]


class Call:
    def __init__(self, services: Services, context: Context) -> None:
        self.services = services
        self.context = context
        self.host = Host(context)
        # For each queued send, the exceptions that were being handled when it was made, and its entry.
        self._queued: list[tuple[list[BaseException], dict[str, str]]] = []

    def has_succeeded(self, name: str, error: Exception) -> bool:
        """Whether the service's call did, despite the error. A process that lets one out has not finished."""
        is_service = isinstance(self.services.by_name.get(name), Service)
        return is_service and isinstance(error, TransformError) and error.answered

    def wait_after(self, error: Exception, tries: int) -> int:
        """The microseconds until the next try of a call with `attempts`."""
        asked = retry_after(error)
        return self.host.backoff(tries) if asked is None else asked

    def running(self, name: str) -> Service | BusinessProcess:
        service = self.services.find(name)
        if self.host.is_stopped(name):
            raise ServiceUnavailableError(
                f"service {name!r} is stopped: start_service({name!r})", error_code="service_stopped"
            )
        return service

    def invoke(
        self, request: Request, *, may_wait: bool = False, raises: bool = False, needs_reply: bool = True
    ) -> Any:
        """Runs a service or a process that is not persistent, and notes how that ended.

        With `raises`, a call that fails raises, whatever its service's `on_send_error` says.
        Without `needs_reply`, a success whose reply cannot be read is a success all the same.
        """
        entry = {"service": cut(text_of(request.service), 200), "outcome": "running"}
        noted = self.host.facts.setdefault("invokes", [])
        if len(noted) < _MOST_INVOKES:
            noted.append(entry)
        try:
            service = self.running(request.service)
            if service.waits and not (may_wait and isinstance(service, Service)):
                _cannot_wait(request.service, service)
            if isinstance(service, BusinessProcess):
                body = self.run(service.function, request)
            else:
                body = self._call(service, request, raises, needs_reply)
        except BaseException as error:
            outcome = "fault" if issubclass(type(error), ServiceFault) else "failed"
            entry.update(outcome=outcome, error=cut(str(error_info(error)), 200))
            raise
        entry["outcome"] = "answered"
        if isinstance(service, Service) and not service.adapter._answers:
            entry["outcome"] = "queued"
            handled = sys.exc_info()[1]
            self._queued[self.host.sends - 1 :] = [([handled] if handled else [], entry)]
        return body

    def run(self, function: ProcessFunction, request: Request) -> Any:
        """A fault drops the process's queued sends, except those that it made while handling that fault."""
        first, outer = self.host.sends, sys.exc_info()[1]
        del self._queued[first:]
        try:
            body = function(request, PlainProcess(self, request))
            check_ran(body)
        except ApplicationError as error:
            self._drop_sends(first, kept_for=chain_of(error, until=outer))
            if isinstance(error, ServiceFault):
                raise
            raise fault_of(error, request.service, "process") from error
        finally:
            for handled, _ in self._queued[first:] if outer else ():
                handled.append(outer)  # type: ignore[arg-type]
        return body

    def _drop_sends(self, first: int, kept_for: list[BaseException]) -> None:
        chain = set(map(id, kept_for))
        dropped = set()
        for place in range(first, len(self._queued)):
            handled, entry = self._queued[place]
            if chain.isdisjoint(map(id, handled)):
                dropped.add(place)
                entry["outcome"] = "dropped"
        self.host.drop_each_send(dropped)
        self._queued = [each for place, each in enumerate(self._queued) if place not in dropped]

    def _call(self, service: Service, request: Request, raises: bool, needs_reply: bool) -> Any:
        name = request.service
        request = attrs.evolve(request, body=transformed(service.transform, request.body, "request", name))
        try:
            body = self._send(service, request)
        except ApplicationError as error:
            raise fault_of(error, name, "service") from error
        except SendError as error:
            if isinstance(error, UnreadableAnswerError) and error.succeeded and not needs_reply:
                return None
            if raises or service.on_send_error == "raise" or isinstance(error, UnreadableAnswerError):
                raise
            as_fault = ApplicationError(str(error), code=error.error_code, actor=self.services.manager)
            raise fault_of(as_fault, name, "send") from error
        return transformed(service.transform_reply, body, "reply", name) if service.adapter._answers else None

    def _send(self, service: Service, request: Request) -> Any:
        try:
            body = service.adapter._call(request, self.context)
            check_ran(body)
        except Exception as error:
            if is_wrong_type(error):
                raise
            if isinstance(error, ApplicationError | UnreadableAnswerError) or (
                isinstance(error, ServiceUnavailableError) and not service.adapter._answers
            ):
                raise
            failure = SendError(
                f"the call to the service {request.service!r} failed: {error_info(error)}",
                linked_exception=error,
            )
            failure._retry_after = retry_after(error)
            raise failure from error
        return body


def _cannot_wait(name: str, service: Service | BusinessProcess) -> NoReturn:
    what = (
        f"the process {name!r} is persistent"
        if isinstance(service, BusinessProcess)
        else f"the service {name!r} replies later"
    )
    raise ConfigurationError(f"{what}, and this process cannot wait: register it with persistent=True")


def chain_of(error: BaseException, until: BaseException | None = None) -> list[BaseException]:
    """The error, and those that it is chained to."""
    chain: list[BaseException] = []
    waiting: list[BaseException | None] = [error]
    while waiting:
        each = waiting.pop()
        if each is not None and each is not until and not any(each is known for known in chain):
            chain.append(each)
            waiting += [each.__cause__, each.__context__]
    return chain


def transformed(transform: Transform | None, body: Any, what: str, service: str) -> Any:
    if transform is None:
        return body
    try:
        result = transform(body)
        check_ran(result)
    except Exception as error:
        failure = TransformError(
            f"transforming the {what} of the service {service!r} failed: {error_info(error)}",
            linked_exception=error,
        )
        if what == "reply":
            failure.answered, failure._raw_reply = True, body
        raise failure from error
    return result


class Pending(abc.ABC):
    """A step that has been started, or a signal that is expected."""

    @abc.abstractmethod
    def result(self) -> Any:
        """Waits, and returns the reply or raises the fault."""


class Process(abc.ABC):
    """A business process's second argument. All but a plain `invoke` need a persistent process."""

    @abc.abstractmethod
    def invoke(
        self,
        service: str,
        body: Any,
        *,
        operation: str | None = None,
        timeout: Duration | None = None,
        undo: str | None = None,
        attempts: int | None = None,
    ) -> Any:
        """Calls a service, and returns its reply, or None if it is one-way. Raises ServiceFault.

        `timeout` bounds the wait for a reply that comes later. The service `undo` is invoked with the reply,
        unless the process gets that and then returns. With `attempts`, a call that fails is tried so many
        times, and then raises the fault `send_failed`.
        """

    def start(
        self,
        service: str,
        body: Any,
        *,
        operation: str | None = None,
        timeout: Duration | None = None,
        undo: str | None = None,
        attempts: int | None = None,
    ) -> Pending:
        """Like `invoke`, but it returns at once, and the call goes on beside the process.

        A success that comes after the step was withdrawn is undone by a one-way request. If that ends in a
        fault, or the reply fails `transform_reply`, it dies, and a redrive invokes it again. A started call
        whose late success cannot be stored dies too. A redrive repeats it under its key, and then undoes
        it.

        A step with no `undo` that is open when the process returns goes on. Its reply goes to the dead
        queue only if it is a fault.
        """
        _not_persistent("start()")

    def expect(self, name: str) -> Pending:
        """The next signal of that name. It is taken only when `result` or `first` returns it."""
        _not_persistent("expect()")

    def first(self, *pendings: Pending, timeout: Duration | None = None) -> Pending:
        """Waits, and returns the one whose end came first. The others go on, also after a timeout."""
        _not_persistent("first()")

    def compensate(self, service: str, body: Any, *, operation: str | None = None) -> None:
        """Has the service invoked, last first, if the process ends in a fault."""
        _not_persistent("compensate()")

    def receive(self, name: str, *, timeout: Duration | None = None) -> Any:
        """Waits for the signal of that name, and returns its body."""
        _not_persistent("receive()")

    def sleep(self, duration: Duration) -> None:
        _not_persistent("sleep()")

    def step(self, name: str, function: Callable[[], Any]) -> Any:
        """Calls `function()` and records its result, which later runs are given in its place."""
        _not_persistent("step()")

    def now(self) -> datetime:
        """The manager's time, as a step."""
        _not_persistent("now()")

    def patched(self, name: str) -> bool:
        """False for an instance that had passed this point before the call was added, and otherwise true.

        A name has one answer in an instance. A recorded answer that the code does not ask for is skipped.
        """
        _not_persistent("patched()")


class PlainProcess(Process):
    def __init__(self, call: Call, request: Request) -> None:
        self._call = call
        self._request = request
        self._invoked: Counter[str] = Counter()

    def invoke(
        self,
        service: str,
        body: Any,
        *,
        operation: str | None = None,
        timeout: Duration | None = None,
        undo: str | None = None,
        attempts: int | None = None,
    ) -> Any:
        if undo is not None or attempts is not None:
            _not_persistent("attempts=" if undo is None else "undo=")
        # Counted for each service, so that a retry which takes another branch reuses no other's key.
        tag = hashlib.sha256(text_of(service).encode(errors="replace")).hexdigest()[:8]
        self._invoked[tag] += 1
        key = f"{self._request.idempotency_key}.{tag}-{self._invoked[tag]}"
        request = attrs.evolve(
            self._request, body=body, service=service, operation=operation, idempotency_key=key
        )
        return self._call.invoke(request)


def _not_persistent(what: str) -> NoReturn:
    raise ConfigurationError(f"{what} needs a persistent process: register it with persistent=True")
