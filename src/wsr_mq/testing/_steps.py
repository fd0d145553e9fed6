"""Ends a chosen step of a persistent process in a fault or a timeout.

The hub knows nothing of this. Its processes and services are wrapped as they are registered, and the
wrappers bring about what could happen anyway: a service refuses, a reply is late, or a signal does not come.
So the hub's own code withdraws, undoes and compensates.

A process is replayed, and a call is retried. Each step therefore meets its fault once, when it is first
reached, and keeps it under its idempotency key, which outlasts a crash.
"""

from __future__ import annotations

from collections.abc import Callable
from datetime import datetime
from functools import partial
from typing import Any

import attrs

from wsr_mq._delivery.context import Context
from wsr_mq._model.calls import STEP_ID
from wsr_mq._model.clock import SECOND, Duration
from wsr_mq._model.errors import ApplicationError
from wsr_mq._model.message import Message
from wsr_mq.hcsc import _serving
from wsr_mq.hcsc._adapters import Adapter
from wsr_mq.hcsc._call import BusinessProcess, Pending, Process, ProcessFunction, Service
from wsr_mq.hcsc._messages import Request
from wsr_mq.hcsc._replay import Replay, _duration
from wsr_mq.testing._faults import injected

_WITHHELD = "withheld-by-the-simulation"  # the name of a signal that never comes


class StepFaults:
    """Which steps of a simulation fault, and which time out.

    `strikes(kind, where)` says whether a fault of that kind strikes now. `pass_time` takes microseconds.
    """

    def __init__(self, strikes: Callable[[str, str], bool], pass_time: Callable[[int], None]) -> None:
        self._strikes = strikes
        self.pass_time = pass_time
        self._met: set[str] = set()
        self.refused: set[str] = set()
        self.lateness: dict[str, int] = {}  # enough to miss the step's deadline

    def watch(self, handler: object) -> None:
        """If the handler is a hub's, wraps what will be registered on it."""
        if isinstance(handler, partial) and handler.func is _serving.on_message:
            handler.args[0].by_name = _Registry(self)

    def meet(self, key: str, where: str, *, can_fault: bool, timeout: Duration | None) -> None:
        if key in self._met:
            return
        lateness = None if timeout is None else _duration(timeout, "timeout") + SECOND
        self._met.add(key)
        if can_fault and self._strikes("step_faults", where):
            self.refused.add(key)
        elif lateness and self._strikes("step_times_out", where):
            self.lateness[key] = lateness

    def raise_if_refused(self, key: str, name: str) -> None:
        if key in self.refused:
            raise injected(ApplicationError(f"{name} refused (simulated)", code="simulated"))

    def delay_replies(self, message: Message, context: Context) -> None:
        """After a component's handler: its work stands, and its reply comes too late."""
        step_id = message.properties.get(STEP_ID)
        lateness = self.lateness.get(str(step_id).partition("/")[2])
        if lateness and message.reply_to:
            for draft in context._transaction.drafts:
                if draft.row.queue == message.reply_to:
                    draft.row.due = max(draft.row.due, draft.row.sent_at + lateness)


class _Registry(dict[str, Service | BusinessProcess]):
    def __init__(self, faults: StepFaults) -> None:
        super().__init__()
        self.faults = faults

    def __setitem__(self, name: str, service: Service | BusinessProcess) -> None:
        if isinstance(service, BusinessProcess):
            service = attrs.evolve(service, function=partial(self._run, service.function))
        elif service.adapter._answers:
            service = attrs.evolve(service, adapter=_Synchronous(service.adapter, self.faults))
        elif service.waits:
            service = attrs.evolve(service, adapter=_Component(service.adapter, self.faults))
        super().__setitem__(name, service)

    def _run(self, function: ProcessFunction, request: Request, process: Process) -> Any:
        """A process may itself be another's step. A late child does all of its work, and then sleeps."""
        self.faults.raise_if_refused(request.idempotency_key, request.service)
        lateness = self.faults.lateness.get(request.idempotency_key)
        if isinstance(process, Replay):
            result = function(request, _Process(process, request, self))
            if lateness:
                process.sleep(lateness / SECOND)
        else:
            result = function(request, process)
            if lateness:
                self.faults.pass_time(lateness)
        return result


@attrs.frozen
class _Synchronous(Adapter):
    real: Adapter
    faults: StepFaults

    def _call(self, request: Request, context: Context) -> Any:
        self.faults.raise_if_refused(request.idempotency_key, request.service)
        if request.idempotency_key in self.faults.lateness:
            self.faults.pass_time(self.faults.lateness[request.idempotency_key])
        return self.real._call(request, context)


@attrs.frozen
class _Component(Adapter):
    real: Adapter
    faults: StepFaults
    _answers = False

    @property
    def _replies_later(self) -> bool:
        return True

    def _call(self, request: Request, context: Context) -> Any:
        self.faults.raise_if_refused(request.idempotency_key, request.service)
        return self.real._call(request, context)


class _Process(Process):
    """Tells `StepFaults` of each step that could fault or time out, before the step is made."""

    def __init__(self, real: Replay, request: Request, services: _Registry) -> None:
        self._real = real
        self._request = request
        self._services = services
        self._faults = services.faults

    def _meet(self, what: str, *, can_fault: bool, timeout: Duration | None) -> str:
        """Returns the key of the step that comes next."""
        key = f"{self._request.idempotency_key}.{self._real._position + 1}"
        self._faults.meet(key, f"{self._request.service}, {what}", can_fault=can_fault, timeout=timeout)
        return key

    def _meet_call(self, kind: str, name: str, timeout: Duration | None) -> None:
        """A one-way service gives no answer, and a timeout does not bound a synchronous `invoke`."""
        service = self._services.get(name)
        if service is None or (
            isinstance(service, Service) and not (service.adapter._answers or service.waits)
        ):
            return
        is_timed = kind == "start" or service.waits
        self._meet(f"{kind} {name}", can_fault=True, timeout=timeout if is_timed else None)

    def invoke(self, service: str, body: Any, *, timeout: Duration | None = None, **options: Any) -> Any:
        self._meet_call("invoke", service, timeout)
        return self._real.invoke(service, body, timeout=timeout, **options)

    def start(self, service: str, body: Any, *, timeout: Duration | None = None, **options: Any) -> Pending:
        self._meet_call("start", service, timeout)
        return self._real.start(service, body, timeout=timeout, **options)

    def receive(self, name: str, *, timeout: Duration | None = None) -> Any:
        key = self._meet(f"receive {name}", can_fault=False, timeout=timeout)
        return self._real.receive(_WITHHELD if key in self._faults.lateness else name, timeout=timeout)

    def first(self, *pendings: Pending, timeout: Duration | None = None) -> Pending:
        if self._meet("first", can_fault=False, timeout=timeout) in self._faults.lateness:
            return self._real.first(self._real.expect(_WITHHELD), timeout=timeout)
        return self._real.first(*pendings, timeout=timeout)

    def step(self, name: str, function: Callable[[], Any]) -> Any:
        key = self._meet(f"step {name}", can_fault=True, timeout=None)
        if key in self._faults.refused:
            function = partial(self._faults.raise_if_refused, key, name)
        return self._real.step(name, function)

    def expect(self, name: str) -> Pending:
        return self._real.expect(name)

    def compensate(self, service: str, body: Any, *, operation: str | None = None) -> None:
        self._real.compensate(service, body, operation=operation)

    def sleep(self, duration: Duration) -> None:
        self._real.sleep(duration)

    def now(self) -> datetime:
        return self._real.now()

    def patched(self, name: str) -> bool:
        return self._real.patched(name)
