"""One run of a persistent process: its function from the top, over the steps that are recorded."""

from __future__ import annotations

import json
from collections.abc import Callable
from functools import partial
from typing import Any

import attrs

from wsr_mq._hosting import StepRow, Wait
from wsr_mq._model.calls import input_of
from wsr_mq._model.clock import Duration, micros, to_datetime
from wsr_mq._model.codec import JSON, decode_body, encode_body
from wsr_mq._model.errors import ApplicationError, IllegalStateError
from wsr_mq._model.message import Message
from wsr_mq._model.queue import check_name
from wsr_mq._model.text import cut, text_of
from wsr_mq._model.user_code import check_plain_function, check_ran
from wsr_mq.hcsc._call import Call, Process, ProcessFunction, Service, fault_of, transformed
from wsr_mq.hcsc._errors import ServiceFault
from wsr_mq.hcsc._messages import FAULT_TYPE, Request, fault_body, read_reply, step_id_of

MOST_STEPS = 1000


class Suspended(BaseException):
    """Unwinds the function of an instance that must wait."""

    def __init__(self, wait: Wait) -> None:
        self.wait = wait


class Stuck(BaseException):
    """The instance cannot go on until someone mends it, so its request dies at once."""


@attrs.frozen
class _Step:
    kind: str  # "undo" for the invoking of a compensation, or else the name of the process's method
    name: str
    outcome: str = ""  # "done" or "fault"; empty while it waits
    deadline: int = 0
    step_id: str = ""  # if it waits for a reply
    stay: int = 0  # the host's, when it was last recorded
    format: int = JSON
    body: bytes = b"null"  # its result, or its fault's fields

    def row(self) -> StepRow:
        return StepRow(json.dumps(attrs.astuple(self)[:-2]), self.format, self.body)

    def __str__(self) -> str:
        return f"the compensation {self.name!r}" if self.kind == "undo" else f"{self.kind}({self.name!r})"


def run(call: Call, request: Request, function: ProcessFunction) -> Any:
    """Returns the reply's body, or raises the fault that is the reply, `Suspended` or `Stuck`."""
    rows = call.host.start(request.client_correlation_id, request.service)
    if rows is None:
        raise Stuck(
            f"a live instance already has the id {request.client_correlation_id!r}: "
            "give each call its own, and a dedup_key to one that may be sent twice"
        )
    steps = [attrs.evolve(_Step(*json.loads(row.record)), format=row.format, body=row.body) for row in rows]
    return _Instance(call, request, steps).run(function)


class _Instance(Process):
    def __init__(self, call: Call, request: Request, steps: list[_Step]) -> None:
        super().__init__(call, request)
        self._host = call.host
        self._steps = steps
        self._number = 0  # of the steps begun in this run
        self._inside = False  # a step is running
        # What ended a step without a result. It ends the run too, whatever the function makes of it.
        self._halt: BaseException | None = None
        self._compensations: list[tuple[str, Any, str | None]] = []

    def run(self, function: ProcessFunction) -> Any:
        body, fault = None, None
        try:
            check_ran(body := function(self._request, self))
        except ApplicationError as error:
            fault = (
                error
                if isinstance(error, ServiceFault)
                else fault_of(error, self._request.service, "process")
            )
        except BaseException:
            if self._halt is None:
                raise
        if self._halt is not None:
            raise self._halt
        for compensation in reversed(self._compensations) if fault is not None else ():
            self._undo(*compensation)
        if self._number < len(self._steps):
            raise self._changed(self._number + 1, "it ends there")
        self._host.end()
        if fault is not None:
            raise fault
        return body

    def _undo(self, service: str, body: Any, operation: str | None) -> None:
        while True:
            try:
                self._step("undo", service, partial(self._invoke, body, operation, None))
                return
            except ServiceFault as fault:
                if (
                    self._steps[self._number - 1].stay == self._host.stay
                ):  # after a redrive, it is tried again
                    raise Stuck(
                        f"step {self._number}, the compensation {service!r}, ended in a fault ({fault}): "
                        "mend that, and redrive"
                    ) from None

    def _changed(self, number: int, now: str) -> Stuck:
        return Stuck(
            f"the process {self._request.service!r} no longer matches its record: step {number} was "
            f"{self._steps[number - 1]}, and now {now}: restore the code that started it, and redrive"
        )

    # The steps

    def invoke(
        self, service: str, body: Any, *, operation: str | None = None, timeout: Duration | None = None
    ) -> Any:
        return self._step("invoke", service, partial(self._invoke, body, operation, timeout))

    def compensate(self, service: str, body: Any, *, operation: str | None = None) -> None:
        def note(step: _Step) -> _Step:
            self._call.services.find(service)  # now, and not when it is needed
            return self._close(step, lambda: body)

        self._compensations.append((service, self._step("compensate", service, note), operation))

    def receive(self, name: str, *, timeout: Duration | None = None) -> Any:
        return self._step("receive", name, partial(self._wait, timeout))

    def sleep(self, duration: Duration) -> None:
        micros(duration, "the duration")
        self._step("sleep", "sleep", partial(self._wait, duration))

    def step(self, name: str, function: Callable[[], Any]) -> Any:
        check_plain_function(function, "step()")
        return self._step("step", name, lambda step: self._close(step, function))

    def _step(self, kind: str, name: str, take: Callable[[_Step], _Step]) -> Any:
        """The recorded result of the next step. If it has none yet, `take` gives it one."""
        if self._halt is not None:
            raise self._halt
        if self._inside:
            raise IllegalStateError("a step cannot run inside another: call it from the process's function")
        step = _Step(kind, check_name(name, "the step's name"))
        self._number += 1
        try:
            self._inside = True
            if self._number > MOST_STEPS:
                raise Stuck(f"the instance has passed {MOST_STEPS:,} steps, at {step}: split the process up")
            if self._number > len(self._steps):
                self._steps.append(step)
            recorded = self._steps[self._number - 1]
            if (recorded.kind, recorded.name) != (kind, name):
                raise self._changed(self._number, f"it is {step}")
            if not recorded.outcome:
                recorded = self._steps[self._number - 1] = take(recorded)
        except BaseException as error:
            self._halt = error
            raise
        finally:
            self._inside = False
        result = decode_body(recorded.format, recorded.body)
        if recorded.outcome == "fault":
            service, origin = result.pop("service"), result.pop("origin")
            raise fault_of(ApplicationError(result.pop("message"), **result), service, origin)
        return result

    def _invoke(self, body: Any, operation: str | None, timeout: Duration | None, step: _Step) -> _Step:
        if step.step_id:
            return self._wait(timeout, step)
        request = self._request_to(step.name, body, operation, self._number)
        if not self._call.services.find(step.name).waits:
            return self._close(step, partial(self._call.invoke, request))
        try:
            self._call.invoke(request, may_wait=True)
        except ServiceFault as fault:  # it could not be sent
            return self._close(step, partial(_raise, fault))
        return self._wait(timeout, attrs.evolve(step, step_id=step_id_of(request)))

    def _wait(self, timeout: Duration | None, step: _Step) -> _Step:
        if opening := not step.stay:
            deadline = 0 if timeout is None else self._host.now() + micros(timeout, "timeout")
            step = attrs.evolve(step, deadline=deadline, stay=self._host.stay)
        wait = _wait_of(step)
        if opening:
            self._host.facts.pop("invokes", None)
            self._host.open_step(self._number, step.row(), wait)
        over = 0 < step.deadline <= self._host.now()  # before the look, so that nothing timely is missed
        if not (taken := self._host.next_input(wait)) and not over:
            raise Suspended(wait)
        return self._close(step, partial(self._result, step, taken.message if taken else None), wait, taken)

    def _result(self, step: _Step, message: Message | None) -> Any:
        service, hub = step.name if step.step_id else None, self._call.services.manager
        if message is None:
            if step.kind == "sleep":
                return None
            text = f"the time ran out while waiting for {_awaited(step)}"
            raise fault_of(ApplicationError(text, code="timeout", actor=hub), service, "wait")
        if input_of(message.properties) == "cancel":
            raise fault_of(
                ApplicationError("the call was cancelled", code="cancelled", actor=hub), service, "wait"
            )
        if service is None:
            return message.body
        if message.type == FAULT_TYPE:
            fault = read_reply(message).fault
            fields = attrs.asdict(fault, recurse=False) if fault else {"message": message.body}
            raise fault_of(
                ApplicationError(text_of(fields.pop("message") or ""), **fields), service, "service"
            )
        found = self._call.services.find(service)
        return transformed(
            found.transform_reply if isinstance(found, Service) else None, message.body, "reply", service
        )

    def _close(
        self, step: _Step, function: Callable[[], Any], wait: Wait | None = None, taken: Any = None
    ) -> _Step:
        """Records what `function` returns, or its fault."""
        facts: dict[str, Any] = {"step": self._number, "step_kind": step.kind, "step_name": step.name}
        try:
            check_ran(result := function())
            outcome = "done"
        except ApplicationError as error:
            fault = (
                error
                if isinstance(error, ServiceFault)
                else fault_of(error, self._request.service, "process")
            )
            outcome, result = (
                "fault",
                {**fault_body(fault), "service": fault.service, "origin": fault._origin},
            )
            facts["step_fault"] = cut(f"{result['message']} (code {result['code']})", 300)
        format, body = encode_body(result)
        step = attrs.evolve(step, outcome=outcome, stay=self._host.stay, format=format, body=body)
        if step.step_id:
            facts["step_id"] = step.step_id
        self._host.close_step(self._number, step.row(), facts, wait, taken)
        self._host.facts.pop("invokes", None)  # the step's event has them
        return step


def _raise(fault: ServiceFault) -> None:
    raise fault


def _awaited(step: _Step) -> str:
    if step.step_id:
        return f"the reply of {step.name!r}"
    return f"the signal {step.name!r}" if step.kind == "receive" else "the end of its sleep"


def _wait_of(step: _Step) -> Wait:
    inputs = [f"reply {step.step_id}"] if step.step_id else [f"signal {step.name}"] * (step.kind == "receive")
    until = f", until {to_datetime(step.deadline):%Y-%m-%d %H:%M:%S} UTC" if step.deadline else ""
    return Wait(_awaited(step) + until, (*inputs, *["cancel"] * (step.kind != "undo")), step.deadline)
