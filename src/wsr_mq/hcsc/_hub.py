"""The hub: its services and processes, the listener that serves them, and the calls for operators."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import attrs

from wsr_mq import _hosting
from wsr_mq._manager import QueueManager
from wsr_mq._model.clock import Duration
from wsr_mq._model.errors import ConfigurationError, IllegalStateError, located
from wsr_mq._model.events import ChangedInstance, Instance, InstanceDetails
from wsr_mq._model.queue import check_choice, check_name
from wsr_mq._model.text import quoted
from wsr_mq._model.user_code import check_plain_function
from wsr_mq.hcsc import _operating, _serving
from wsr_mq.hcsc._adapters import Adapter
from wsr_mq.hcsc._call import BusinessProcess, OnSendError, ProcessFunction, Service, Services, Transform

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
        serve = partial(_serving.on_message, self._services)
        manager.listen(reception, serve, concurrency=concurrency, time_limit=time_limit)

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
                f"the adapter is {quoted(adapter)}: "
                "give a QueueAdapter, CallAdapter, HttpAdapter or SoapAdapter"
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

        A service or process that returns a coroutine or a generator has not run, so its request fails.

        For an instance of a persistent process:

        - One delivery at a time runs it, however many workers there are.
        - It belongs to one request. A second request with its id is rejected to the dead queue while it
          lives, and never gets its steps.
        - It dies if it passes 1,000 steps. Undos, compensations and `patched` do not count.
        - A step gives plain JSON, on its first run as on a replay. `Message(result).body_as(cls)` types it.
        - A reply or signal that reached the reception in time beats the timeout, even if it is handled later.
        - Its request's `ttl` and group end when it starts. The request stays stored, but `depth`, `stats` and
          `browse` do not see it while the instance waits.
        - The reception's `ttl` spares its replies, signals and cancels. Such a message's own `ttl` holds.
        - Its timers, continuations, started calls and children are outside the reception's order, `ttl`,
          `capacity` and pause for sending.
        - If a child's request or a started call is purged or discarded, that step ends in the fault
          `abandoned`.
        - A late fault for a withdrawn step with an `undo` is consumed, as there is nothing to undo.
        - A step that 0.2.0 recorded matches any operation, and its compensation takes the code's. If the code
          does not reach that compensation, a cancel leaves the instance dead.
        - It keeps its history while it lives, however old. Once finished, it leaves only its history.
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

    @located
    def stop_service(self, name: str) -> None:
        """Requests for it fail and are retried, in every process, until `start_service`."""
        self._services.find(name)
        _hosting.set_stopped(self._manager, self._reception, name, True)

    @located
    def start_service(self, name: str) -> None:
        self._services.find(name)
        _hosting.set_stopped(self._manager, self._reception, name, False)

    @located
    def instances(self) -> list[Instance]:
        """The live instances of persistent processes on this reception."""
        return _hosting.instances(self._manager, self._reception)

    @located
    def describe(self, id: str) -> InstanceDetails:
        """A live instance, with its request's body, its steps and its live children."""
        return _operating.describe(self._manager, id)

    @located
    def retry(self, id: str) -> None:
        """Redrives a dead instance's request, from the instance's copy if it is gone.

        The instance goes on from its last step. A compensation that faulted is invoked again.
        """
        _operating.retry(self._manager, id)

    @located
    def resolve(self, id: str, result: Any) -> None:
        """Ends the step or compensation at which the instance died or waits, as if it had returned that.

        It raises `no_single_step` if there is no such step, or more than one. Resolving undoes nothing. The
        step's child ends where it is and keeps its steps, unless it is already undoing them. A service's
        late reply to a resolved step goes to the dead queue.
        """
        _operating.resolve(self._manager, id, result)

    @located
    def check(self) -> list[ChangedInstance]:
        """Replays the live instances on this code, and returns those that no longer match. No step runs.

        It also returns those whose recorded undo or compensation names a service that is gone.
        """
        changed = []
        for instance in self.instances():
            try:
                stored = _hosting.read_instance(self._manager, instance.client_correlation_id)
            except IllegalStateError as error:
                if error.error_code != "no_instance":  # it may have ended meanwhile
                    raise
                continue
            why = _serving.mismatch_of(self._services, stored)
            if why:
                changed.append(ChangedInstance(**attrs.asdict(instance), why=why))
        return changed
