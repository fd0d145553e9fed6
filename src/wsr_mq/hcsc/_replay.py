"""Runs a persistent process's function from the top, over its record.

A step that is in the record gives its recorded outcome, and costs no I/O. Only one that has none yet goes to
the `Engine`. Without an engine the replay stops there, which is how `check` compares code with a record and
changes nothing.
"""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from typing import Any

from wsr_mq._hosting import Wait
from wsr_mq._model.clock import Duration, micros, to_datetime
from wsr_mq._model.errors import ApplicationError, ConfigurationError, IllegalStateError
from wsr_mq._model.message import error_info
from wsr_mq._model.queue import check_count, check_name
from wsr_mq._model.text import quoted
from wsr_mq._model.user_code import check_plain_function, check_ran
from wsr_mq.hcsc._call import Pending, Process, ProcessFunction, chain_of
from wsr_mq.hcsc._engine import Engine, Suspended
from wsr_mq.hcsc._errors import Mismatch, ServiceFault, Stuck, as_fault, cancelled
from wsr_mq.hcsc._messages import Request
from wsr_mq.hcsc._record import MOST_STEPS, Record, Step


class _Pending(Pending):
    def __init__(self, replay: Replay, step: Step) -> None:
        self.replay = replay
        self.step = step
        self.cancels_raised = 0  # in this run

    def result(self) -> Any:
        return self.replay.result_of(self)

    def __repr__(self) -> str:
        return f"<Pending {self.step}>"


class Replay(Process):
    def __init__(self, request: Request, record: Record, engine: Engine | None, hub: str) -> None:
        self._request = request
        self._record = record
        self._engine = engine
        self._hub = hub
        self._position = 0  # how many steps the function has made in this run
        self._reached: set[int] = set()  # the steps for which it has waited in this run
        self.got: set[int] = set()  # the steps whose replies it has been given
        self._inside = False  # a step is running
        # What ended a step without a result. It ends the run too, whatever the function makes of it.
        self._halt: BaseException | None = None
        self._thread = threading.get_ident()
        self._atomic_blocks = _open_atomic_blocks()
        self._outer_error = sys.exc_info()[1]
        self._cleaned_up_after: list[tuple[BaseException, Step]] = []

    def run(self, function: ProcessFunction) -> tuple[Any, ServiceFault | None]:
        """Returns what the function returned, or its fault. Raises `Suspended` or `Stuck`."""
        body, fault = None, None
        try:
            body = function(self._request, self)
            check_ran(body)
        except ApplicationError as error:
            fault = as_fault(error, self._request.service)
        except BaseException as error:
            if self._halt is None:
                self._check_can_retry(error)
                raise
        finally:
            halt, self._halt = self._halt, _OVER
            self._cleaned_up_after = []
        if halt is not None:
            try:
                raise halt
            finally:
                del halt  # its traceback has this frame, and so the whole record
        if self._position < len(self._record.steps) and not self._record.steps[self._position].tentative:
            raise self._mismatch(self._record.steps[self._position], "it ends there")
        if self._record.undos and fault is None:
            raise self._mismatch(self._record.undos[0], "it returns")
        return body, fault

    @property
    def has_caught_up(self) -> bool:
        return all(step.tentative for step in self._record.steps[self._position :])

    def _check_can_retry(self, error: BaseException) -> None:
        chain = chain_of(error)
        for handled, step in self._cleaned_up_after:
            if any(handled is each for each in chain):
                info = error_info(error)
                raise Stuck(
                    f"{info} left the process after step {step.number}, {step}, had run in its finally, with "
                    "or except block, so no retry can match the record: clean up with undo= or compensate()",
                    info.traceback,
                ) from None

    def _mismatch(self, recorded: Step, now: str) -> Mismatch:
        return Mismatch(
            f"the process {self._request.service!r} no longer matches its record: step {recorded.number} was "
            f"{recorded}, and now {now}: restore the code that started it, and redrive"
        )

    # What all steps share

    @contextlib.contextmanager
    def _stepping(self, step: Step) -> Iterator[None]:
        if self._halt is _OVER:
            raise IllegalStateError("this run of the process is over: use `process` only inside its function")
        if self._halt is not None:
            raise self._halt
        if threading.get_ident() != self._thread:
            self._halt = Stuck(f"{step} was called from another thread: run steps together with start()")
            raise self._halt
        if self._inside:
            raise IllegalStateError("a step cannot run inside another: call it from the process's function")
        try:
            self._inside = True
            yield
        except BaseException as error:
            self._halt = error
            raise
        finally:
            self._inside = False

    def _match(self, step: Step) -> Step:
        """The recorded step at this position, or else `step`, which is new."""
        steps = self._record.steps
        self._position += 1
        step.number = self._position
        if self._position > MOST_STEPS:
            raise Stuck(f"the instance has passed {MOST_STEPS:,} steps, at {step}: split the process up")
        handled = sys.exc_info()[1]
        if not (handled is None or handled is self._outer_error or isinstance(handled, ApplicationError)):
            self._cleaned_up_after.append((handled, step))
        if self._position > len(steps):
            if self._record.undos:
                raise self._mismatch(self._record.undos[0], f"it is {step}")
            steps.append(step)
            return step
        recorded = steps[self._position - 1]
        if recorded.tentative:
            steps[self._position - 1] = step
            return step
        if not recorded.matches(step):
            raise self._mismatch(recorded, f"it is {step}")
        if recorded.any_operation:
            recorded.operation, recorded.any_operation = step.operation, False
            if self._engine:
                self._engine.note(recorded)
        return recorded

    def _live(self, step: Step) -> Engine:
        """The record goes no further than this."""
        if self._engine is None:
            raise Suspended(Wait("", (), 0))
        if _open_atomic_blocks() > self._atomic_blocks:
            raise Stuck(
                f"step {step.number}, {step}, is inside an atomic() of the process, which could roll its "
                "work back after it was recorded: open the atomic() inside the step's function instead"
            )
        return self._engine

    # The steps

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
        step, wait = _call("invoke", service, operation, undo, attempts), _wait(timeout, "timeout")
        with self._stepping(step):
            step = self._match(step)
            if not step.outcome:
                self._live(step).invoke(step, body, wait, attempts)
        self.got.add(step.number)
        return step.result()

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
        step, wait = _call("start", service, operation, undo, attempts), _wait(timeout, "timeout")
        with self._stepping(step):
            step = self._match(step)
            if not (step.outcome or step.step_id):
                self._live(step).start(step, body, wait, attempts)
        if step.cancelled:
            step.result()
        return _Pending(self, step)

    def expect(self, name: str) -> Pending:
        new = Step("expect", check_name(name, "the signal's name"))
        with self._stepping(new):
            step = self._match(new)
            if step is new:
                self._live(step).note(step)
        return _Pending(self, step)

    def result_of(self, pending: _Pending) -> Any:
        step = pending.step
        with self._stepping(step):
            self._reached.add(step.number)
            if not (step.outcome or pending.cancels_raised < step.cancels_at_result):
                self._live(step).wait_for_result(step)
        if pending.cancels_raised < step.cancels_at_result:
            pending.cancels_raised += 1
            raise cancelled(self._hub, None if step.signal else step.name)
        self.got.add(step.number)
        return step.result()

    def first(self, *pendings: Pending, timeout: Duration | None = None) -> Pending:
        own = [pending for pending in pendings if isinstance(pending, _Pending) and pending.replay is self]
        if not own or len(own) != len(pendings):
            raise ConfigurationError(
                f"first() was given {quoted(pendings)}: give one or more results of start() or expect()"
            )
        by_number = {pending.step.number: pending for pending in own}
        new, wait = Step("first", "first"), _wait(timeout, "timeout")
        with self._stepping(new):
            step = self._match(new)
            if not step.outcome:
                self._live(step).first(step, [pending.step for pending in own], wait if step is new else None)
            if step.outcome == "done" and step.result() not in by_number:
                raise self._mismatch(step, f"it is not given step {step.result()}, which came first")
        number: int = step.result()
        self.got.add(number)
        return by_number[number]

    def receive(self, name: str, *, timeout: Duration | None = None) -> Any:
        return self._wait_as(Step("receive", check_name(name, "the step's name")), _wait(timeout, "timeout"))

    def sleep(self, duration: Duration) -> None:
        self._wait_as(Step("sleep", "sleep"), _duration(duration, "the duration"))

    def _wait_as(self, new: Step, wait: int | None) -> Any:
        with self._stepping(new):
            step = self._match(new)
            if not step.outcome:
                self._live(step).wait(step, wait if step is new else None)
        return step.result()

    def step(self, name: str, function: Callable[[], Any]) -> Any:
        check_plain_function(function, "step()")
        step = Step("step", check_name(name, "the step's name"))
        with self._stepping(step):
            step = self._match(step)
            if not step.outcome:
                self._live(step).run(step, function)
        return step.result()

    def compensate(self, service: str, body: Any, *, operation: str | None = None) -> None:
        step = _call("compensate", service, operation, None, None)
        with self._stepping(step):
            step = self._match(step)
            if not step.outcome:
                self._live(step).compensate(step, body)

    def now(self) -> datetime:
        step = Step("now", "now")
        with self._stepping(step):
            step = self._match(step)
            if not step.outcome:
                self._live(step).record_time(step)
        return to_datetime(step.result())

    def patched(self, name: str) -> bool:
        """Its answers are kept by name, apart from the steps, so one that is not asked for is skipped."""
        patches = self._record.patches
        with self._stepping(Step("patched", check_name(name, "the patch's name"))):
            if name not in patches:
                patches[name] = not self._has_passed_here()
                if self._engine:
                    self._engine.note_summary()
        return patches[name]

    def _has_passed_here(self) -> bool:
        """Whether an earlier run went on from here: to another step, or to wait for a result."""
        steps = self._record.steps
        if self._position < len(steps) or self._record.undos:
            return True
        pendings = [step for step in steps if step.kind in ("start", "expect")]
        return any(step.awaited and step.number not in self._reached for step in pendings)


_OVER = BaseException()  # in place of a halt, once the function has ended


def _call(kind: str, service: str, operation: str | None, undo: str | None, attempts: int | None) -> Step:
    if attempts is not None:
        check_count(attempts, "attempts")
    return Step(
        kind,
        check_name(service, "the step's name"),
        operation=None if operation is None else check_name(operation, "the operation"),
        undo=None if undo is None else check_name(undo, "undo"),
    )


def _wait(timeout: Duration | None, name: str) -> int | None:
    return None if timeout is None else _duration(timeout, name)


def _duration(duration: Duration, name: str) -> int:
    """A negative one, such as the time until a date that has passed, is over at once."""
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if isinstance(seconds, int | float) and seconds < 0:
        return 0
    return micros(duration, name)


def _open_atomic_blocks() -> int:
    """Of Django's on this thread, in an application that uses it."""
    database, conf = sys.modules.get("django.db"), sys.modules.get("django.conf")
    if database is None or conf is None or not conf.settings.configured:
        return 0
    return sum(len(each.atomic_blocks) for each in database.connections.all(initialized_only=True))
