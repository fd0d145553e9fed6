"""Gives a step its outcome: by making its call, or by what has reached the reception.

All that it decides collects in a `Progress`, which commits before the next call is made, or with the sleep
or the end of the instance.

Replies, signals, cancels and timers take effect in the order in which they reached the reception, however
late the hub gets to them. So no reply or timer that came after a cancel is looked at until the function has
been given that cancel. A step that has an outcome thus came before it, and a replay needs no more than the
record to raise the cancel at the same place.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import attrs

from wsr_mq._hosting import TIMER, Inbox, Input, Order, Progress, Wait
from wsr_mq._model.calls import CANCEL_INPUT, FAULT_TYPE
from wsr_mq._model.clock import to_datetime
from wsr_mq._model.codec import decode_body, encode_body
from wsr_mq._model.errors import ApplicationError, ConfigurationError, JMSException, MessageFormatError
from wsr_mq._model.message import error_info, without_traceback
from wsr_mq._model.text import cut, text_of
from wsr_mq._model.user_code import check_ran
from wsr_mq.hcsc import _inner
from wsr_mq.hcsc._call import BusinessProcess, Call, Service, transformed
from wsr_mq.hcsc._errors import (
    CALL_FAILURES,
    ServiceFault,
    ServiceUnavailableError,
    Stuck,
    UnreadableAnswerError,
    as_fault,
    cancelled,
    fault_of,
    send_failed,
    unstorable,
)
from wsr_mq.hcsc._messages import Request, fault_in, step_id_of
from wsr_mq.hcsc._record import SUMMARY, Record, Step, stored_fault, undo_key

End = tuple[Order, int, Step, Input | None]  # when, the step's number, the step, and what ends it
_PAGE = 100  # steps that end in one commit


class Suspended(BaseException):
    """Unwinds the function of an instance that must wait."""

    def __init__(self, wait: Wait) -> None:
        self.wait = wait


class Engine:
    def __init__(self, call: Call, request: Request, record: Record, inbox: Inbox) -> None:
        self._call = call
        self._host = call.host
        self._hub = call.services.manager
        self._request = request
        self._record = record
        self._inbox = inbox
        self._progress = Progress()
        self._changed: dict[int, Step] = {}
        self._open = {f"reply {s.step_id}": s for s in record.all() if s.step_id and not s.outcome}
        self._is_retry = request.message.redelivered  # of the step that comes next
        self._now = 0  # as of the last look

    # Recording

    def note(self, step: Step) -> None:
        """The step has changed."""
        self._changed[step.number] = step

    def note_summary(self) -> None:
        self._progress.steps[SUMMARY] = self._record.summary()

    def take_progress(self) -> Progress:
        progress, self._progress = self._progress, Progress()
        for number, step in self._changed.items():
            progress.steps[number] = step.row()
        self._changed = {}
        return progress

    def _commit(self) -> None:
        self._host.advance(self.take_progress())

    def close(
        self, step: Step, result: Any, order: Order | None = None, peer: dict[str, str] | None = None
    ) -> None:
        """Ends a step with a result, or with a `ServiceFault`. `peer` is the fact of who sent that."""
        facts: dict[str, Any] = {"step": step.number, "step_kind": step.kind, "step_name": step.name}
        facts.update(peer or {})
        if isinstance(result, ServiceFault):
            step.format, step.body = stored_fault(result)
            step.outcome = "fault"
            facts["step_fault"] = cut(f"{text_of(result)} (code {text_of(result.code)})", 300)
        else:
            try:
                step.format, step.body = encode_body(result)
            except MessageFormatError as error:
                # A reply that came as a message is not lost, as that stays until a step takes it.
                step.lost_body |= step.kind == "compensate" or bool(step.undo and not step.step_id)
                self._note_failure(step)
                raise unstorable(f"the result of step {step.number}, {step},", error) from None
            step.outcome = "done"
        order = order or Order(self._host.now())
        step.ended, step.delayed = (order.at, order.seq), order.delayed
        step.stay, step.tentative = self._host.stay, False
        if step.step_id:
            facts["step_id"] = step.step_id
            if step.undo and step.outcome == "fault":  # a success may still come
                facts["step_undo"] = step.undo
            self._open.pop(f"reply {step.step_id}", None)
            self._progress.closed.append(step.step_id)
        if "invokes" in self._host.facts:
            facts["invokes"] = self._host.facts.pop("invokes")
        self._progress.ended.append(facts)
        self._progress.ends_wait |= step.awaited
        self.note(step)

    def _take(self, each: Input) -> None:
        self._inbox.taken.add(each.row.seq)
        self._progress.taken.append(each.row)

    def _note_failure(self, step: Step) -> None:
        """The caller goes on to raise. It must, as all progress since the last commit may be lost here."""
        self._host.drop_sends(after=0)
        with contextlib.suppress(JMSException):  # the step's own error is the one to tell
            self._commit_as_failed(step)

    def _commit_as_failed(self, step: Step) -> None:
        """So that an operator can be told at which step the instance died, and can resolve it."""
        if step.step_id:
            step.tries += 1
        elif step.undo and step.lost_body:  # it has succeeded, so the code may no longer replace it
            step.tentative = False
        elif not step.tries:
            step.tentative = True
        self.note(step)
        self._commit()

    @contextlib.contextmanager
    def _working_on(self, step: Step) -> Iterator[None]:
        if self._is_retry:  # it may be about to crash, or hang, for the last time
            self._is_retry = False
            self._commit_as_failed(step)
        try:
            yield
        except ApplicationError as error:
            self.close(step, as_fault(error, self._request.service))
        except Exception:
            self._note_failure(step)
            raise

    # Steps that end at once

    def run(self, step: Step, function: Callable[[], Any]) -> None:
        if not self._is_cancelled_at(step):
            with self._working_on(step):
                result = function()
                check_ran(result)
                self.close(step, result)
        self._commit()

    def compensate(self, step: Step, body: Any) -> None:
        try:
            self._call.services.find(step.name)  # now, and not when it is needed
        except ServiceUnavailableError:
            try:  # a cancel of the dead instance will need it
                step.format, step.body = encode_body(body)
            except MessageFormatError:
                step.lost_body = True
            self._note_failure(step)
            raise
        self.close(step, body)
        self._commit()

    def record_time(self, step: Step) -> None:
        self.close(step, self._host.now())
        self._commit()

    # Calls

    def invoke(self, step: Step, body: Any, timeout: int | None, attempts: int | None) -> None:
        if not step.step_id:
            if self._is_cancelled_at(step):
                self._commit()
                return
            if step.retry_at > self._now:
                raise self._suspension([step], step.retry_at)
            self._begin(step, body, timeout, attempts)
        if step.outcome:
            return
        if not step.step_id:
            raise self._suspension([step], step.retry_at)
        if self._wait([step], 0) is None:
            self._raise_cancel(step)
            self._withdraw(step)
            self._commit()

    def start(self, step: Step, body: Any, timeout: int | None, attempts: int | None) -> None:
        if self._is_cancelled_at(step):
            self._commit()
        else:
            self._begin(step, body, timeout, attempts)

    def _begin(self, step: Step, body: Any, timeout: int | None, attempts: int | None) -> None:
        """Makes the step's call, or sends it off, and commits."""
        request = self._request_for(step, body)
        if timeout is not None and not step.deadline:
            step.deadline = self._now + timeout
        with self._working_on(step):
            if step.undo:
                self._check_undo(step.name, step.undo)
            try:
                self._make_call(step, request, attempts)
            except CALL_FAILURES as error:
                if step.undo and self._call.has_succeeded(step.name, error):
                    step.lost_body = True
                if attempts is None or isinstance(error, UnreadableAnswerError):
                    raise
                self._host.drop_sends(after=0)
                self._try_later(step, request, attempts, error)
        step.tentative = False
        self.note(step)
        self._commit()

    def _request_for(self, step: Step, body: Any) -> Request:
        key = f"{self._request.idempotency_key}.{self._record.key_of(step)}"
        return attrs.evolve(
            self._request, body=body, service=step.name, operation=step.operation, idempotency_key=key
        )

    def _check_undo(self, name: str, undo: str) -> None:
        """Now, and not when it is needed. This is a mistake in the code, so `attempts` does not cover it."""
        self._call.services.find(undo)
        service = self._call.services.by_name.get(name)
        if isinstance(service, Service) and not (service.adapter._answers or service.waits):
            raise ConfigurationError(
                f"the service {name!r} is one-way, so its success is never known: leave out undo=, "
                "and use compensate(), or give its adapter reply_via"
            )

    def _make_call(self, step: Step, request: Request, attempts: int | None) -> None:
        service = self._call.services.find(step.name)
        is_queued = isinstance(service, Service) and not service.adapter._answers
        if isinstance(service, BusinessProcess) and service.waits:
            step.child = _inner.child_id(request)
            self._post_call(step, request, "child")
        elif step.kind == "start" and not is_queued:
            self._post_call(step, request, "hub", attempts)
        elif service.waits:
            self._call.invoke(request, may_wait=True, raises=attempts is not None)
            self._host.expire_sends_by(step.deadline, since=self._host.now())
            self._send_off(step, request, "component")
        else:
            self.close(step, self._call.invoke(request, raises=attempts is not None))

    def _post_call(
        self, step: Step, request: Request, answerer: str, attempts: int | None = None, delay: int = 0
    ) -> None:
        try:
            draft = _inner.call_for_step(self._host.drafter, request, step, attempts, delay)
        except MessageFormatError as error:
            self._note_failure(step)
            raise unstorable(f"the body of step {step.number}, {step},", error) from None
        self._progress.posts.append(draft)
        self._send_off(step, request, answerer)

    def _send_off(self, step: Step, request: Request, answerer: str) -> None:
        step.step_id, step.answerer, step.tries = step_id_of(request), answerer, 0
        self._open[f"reply {step.step_id}"] = step
        self._progress.opened.append(step.step_id)
        self._host.facts.pop("invokes", None)

    def _try_later(self, step: Step, request: Request, attempts: int, error: JMSException) -> None:
        """The call has failed, which with `attempts` is no failure of the request."""
        step.tries += 1
        self._host.log("warning", "hcsc.failed", without_traceback(error_info(error)))
        if step.tries >= attempts or getattr(error, "answered", False):
            self.close(step, send_failed(error, self._hub, step.name))
            return
        step.last_error = cut(str(error_info(error)), 500)
        backoff = self._call.wait_after(error, step.tries)
        service = self._call.services.by_name.get(step.name)
        if step.kind == "start" or (service and service.waits):
            # The next tries are a delivery of their own, which the step's timeout can withdraw.
            self._post_call(step, request, "hub", attempts - step.tries, backoff)
        else:
            step.retry_at = self._host.now() + backoff
            self._host.facts.pop("invokes", None)

    def _withdraw(self, step: Step) -> None:
        step.withdrawn = True
        key = f"{self._request.idempotency_key}.{undo_key(step.number)}"
        self._progress.withdrawn[step.step_id] = _inner.note_for_late_reply(self._request, step, key)
        if step.child:
            self._progress.posts.append(_inner.cancel_of(self._host.drafter, step.child))

    # Waits

    def wait(self, step: Step, timeout: int | None) -> None:
        """For a signal, or for time to pass."""
        self._set_deadline(step, timeout)
        is_new = timeout is not None
        if self._wait([step], step.deadline, is_new=is_new) is None:
            self._end_without_result(step, [step], is_new)
            self._commit()

    def wait_for_result(self, step: Step) -> None:
        if self._wait([step], 0) is None:
            step.cancels_at_result += 1
            self._take_cancels()
            self.note(step)
            self._commit()

    def first(self, step: Step, among: Sequence[Step], timeout: int | None) -> None:
        self._set_deadline(step, timeout)
        step.awaited = True
        is_new = timeout is not None
        winner = self._wait(among, step.deadline, mark=False, is_new=is_new)
        if winner is None:
            self._end_without_result(step, among, is_new)
        else:
            self.close(step, winner.number)
        self._commit()

    def _set_deadline(self, step: Step, timeout: int | None) -> None:
        if timeout is not None:
            step.deadline = self._host.now() + timeout
        self.note(step)

    def _has_passed(self, deadline: int) -> bool:
        """Until then, all that is here is in time, even if the clock has stepped back since it came."""
        return 0 < deadline <= self._now

    def _end_without_result(self, step: Step, awaited: Sequence[Step], is_new: bool) -> None:
        """Its own time has run out, or a cancel has come, whichever was first."""
        cancel, timer = self._cancel_order(), Order(step.deadline, TIMER)
        if cancel and (is_new or not self._has_passed(step.deadline) or cancel < timer):
            self._raise_cancel(step)
        elif step.kind == "sleep":
            self.close(step, None, timer)
        else:
            self.close(step, self._timeout(awaited, None), timer)

    def _timeout(self, awaited: Sequence[Step], service: str | None) -> ServiceFault:
        text = f"the time ran out while waiting for {_described(awaited)}"
        return fault_of(ApplicationError(text, code="timeout", actor=self._hub), service, "wait")

    def _wait(
        self, steps: Sequence[Step], deadline: int, *, mark: bool = True, is_new: bool = False
    ) -> Step | None:
        """Returns the step whose end came first, or None if a cancel or the deadline came before any.

        What is here when a wait `is_new` is in time, whatever the clock said at its arrival.
        """
        self._catch_up()
        ends = [(step.order, step.number, step, None) for step in steps if step.outcome]
        signals: list[End] = []
        for step in steps:
            if step.signal and not step.outcome:
                found = self._host.first_signal(self._inbox, step.signal)
                if found:
                    signals.append((self._inbox.order_of(found), step.number, step, found))
        cancel = self._cancel_order()
        # A step that has an outcome came before any cancel that is still to be raised.
        timely = [*ends, *(signal for signal in signals if not cancel or signal[0] < cancel)]
        if self._has_passed(deadline) and not is_new:
            timely = [end for end in timely if end[0] < Order(deadline, TIMER)]
        if timely:
            order, _, step, signal = _earliest(timely)
            if signal:
                self._take(signal)
                peer = self._host.name_peer("signalled_by", signal.row)
                self.close(step, self._host.read(signal).body, order, peer)
                if mark:  # otherwise `first` commits it with its own record
                    self._commit()
            return step
        if cancel or self._has_passed(deadline):
            return None
        for step in steps if mark else ():
            step.awaited = True
            self.note(step)
        raise self._suspension(steps, deadline)

    def _suspension(self, steps: Sequence[Step], deadline: int) -> Suspended:
        inputs = [f"step {step.number}" for step in steps]
        inputs += [step.signal or f"reply {step.step_id}" for step in steps if step.signal or step.step_id]
        if not self._record.ending:
            inputs.append(CANCEL_INPUT)
        until = min(filter(None, [deadline, *(step.deadline for step in steps if step.step_id)]), default=0)
        text = _described(steps) + (f", until {to_datetime(until):%Y-%m-%d %H:%M:%S} UTC" if until else "")
        timers = [deadline, *(step.deadline for step in self._open.values())]
        return Suspended(Wait(text, tuple(inputs), min(filter(None, timers), default=0)))

    # What has reached the reception

    def _cancel_order(self) -> Order | None:
        cancel = None if self._record.ending else self._inbox.first(CANCEL_INPUT)
        return self._inbox.order_of(cancel) if cancel else None

    def _is_cancelled_at(self, step: Step) -> bool:
        """No work begins once a cancel has come."""
        self._catch_up()
        if self._cancel_order() is None:
            return False
        self._raise_cancel(step)
        return True

    def _raise_cancel(self, step: Step) -> None:
        step.cancelled = True
        self._take_cancels()
        self.close(step, cancelled(self._hub, step.name if step.step_id else None))

    def _take_cancels(self) -> None:
        """Those that wait together count as one."""
        self._progress.ends_wait = True
        cancel = self._inbox.first(CANCEL_INPUT)
        if cancel:
            self._host.facts.update(self._host.name_peer("cancelled_by", cancel.row))
        while cancel:
            self._take(cancel)
            cancel = self._inbox.first(CANCEL_INPUT)

    def _catch_up(self, *, is_ending: bool = False) -> None:
        """Ends each open call whose reply or deadline has come."""
        self._now = self._host.now()  # before the look, so that nothing timely is missed
        self._host.look(self._inbox)
        if not self._open:
            return
        limit = None if is_ending else self._cancel_order()
        ends: list[End] = []
        for kind, step in self._open.items():
            if kind in self._inbox.by_kind or self._has_passed(step.deadline):
                reply = self._inbox.first(kind)
                if reply and reply.gave_up and step.undo and _inner.lost_its_reply(self._host, reply):
                    step.lost_body = True
                    self.note(step)
                if reply and reply.gave_up and is_ending:  # it is about to be withdrawn, or left to itself
                    continue
                end = self._end_of(step, reply)
                if end and not (limit and limit < end[0]):
                    ends.append((end[0], step.number, step, end[1]))
        ends.sort(key=lambda end: end[:2])
        for count, (order, _, step, reply) in enumerate(ends, 1):
            self._end_call(step, reply, order, is_ending)
            if count % _PAGE == 0 or count == len(ends):
                self._commit()

    def _end_of(self, step: Step, reply: Input | None) -> tuple[Order, Input | None] | None:
        timer = Order(step.deadline, TIMER)
        if self._has_passed(step.deadline) and (reply is None or timer < self._inbox.order_of(reply)):
            return timer, None
        return (self._inbox.order_of(reply), reply) if reply else None

    def _end_call(self, step: Step, reply: Input | None, order: Order, is_ending: bool) -> None:
        if reply is None:
            self.close(step, self._timeout([step], step.name), order)
            self._withdraw(step)
        elif reply.gave_up:
            self._give_up(step, reply)
        else:
            try:
                result = self._result_in(reply, step)
                if is_ending and not isinstance(result, ServiceFault):
                    encode_body(result)
            except Exception:
                # Nobody will ask for this result, so it must not hold up the undos. The step stays open,
                # and the reply is then handled as a late one.
                if is_ending:
                    return
                self._note_failure(step)
                raise
            is_in_trace = reply.row.trace_id == self._request.message.trace_id  # which then shows its sender
            peer = None if is_in_trace else self._host.name_peer("answered_by", reply.row)
            self.close(step, result, order, peer)
            self._take(reply)

    def _result_in(self, reply: Input, step: Step) -> Any:
        message = self._host.read(reply)
        if message.type == FAULT_TYPE:
            return fault_in(message, step.name)
        if not _inner.is_raw(message):
            return message.body
        service = self._call.services.find(step.name)
        transform = service.transform_reply if isinstance(service, Service) else None
        return transformed(transform, message.body, "reply", step.name)

    def _give_up(self, step: Step, call: Input) -> None:
        error, may_be_a_fault = _inner.last_failure(self._host, call)
        if may_be_a_fault:
            self._take(call)
            self.close(step, send_failed(error, self._hub, step.name))
            return
        self._note_failure(step)
        raise Stuck(f"step {step.number}, {step}, failed for the last time: {error}", error.traceback)

    # The ending

    def end(
        self, body: Any, fault: ServiceFault | None, got: set[int], *, heeds_cancel: bool = False
    ) -> None:
        """The function has ended. What has come by now counts, and the rest is withdrawn."""
        record = self._record
        if self._open:
            self._catch_up(is_ending=True)
        # From here on all is one commit. Until that, a cancel that revived the instance stays to be heeded.
        self._progress.heeds_cancel = heeds_cancel
        record.ending = "fault" if fault else "done"
        succeeded = [] if fault else [step for step in record.steps if step.outcome == "done"]
        record.kept = [step.number for step in succeeded if step.undo and step.number in got]
        for step in record.to_withdraw():
            if step.kind == "compensate" and not heeds_cancel:  # the code no longer asks for it
                step.lost_body = False
            elif step.kind == "compensate" and not step.lost_body:  # the instance died at it
                self.close(step, decode_body(step.format, step.body))
                continue
            step.withdrawn = True
            self.close(
                step, fault_of(ApplicationError("it was withdrawn", code="withdrawn"), step.name, "wait")
            )
            if step.step_id:
                self._withdraw(step)
        for kind, step in list(self._open.items()):
            if step.kind != "undo":  # it goes on, and nobody waits for it
                self._progress.unawaited.append(self._open.pop(kind).step_id)
        if record.to_undo():
            record.format, record.body = stored_fault(fault) if fault else encode_body(body)
            self.note_summary()
            self._commit()

    def heed_cancel_of_the_dead(self) -> ServiceFault:
        fault = cancelled(self._hub, None)
        self.end(None, fault, set(), heeds_cancel=True)
        return fault

    def end_with_late_undo(self) -> None:
        """The request is a late undo. As this instance's one compensation, it dies of a fault like any."""
        steps, service = self._record.steps, self._request.service
        if not (steps and steps[0].outcome):
            steps[:] = [Step("compensate", service, number=1, undo=service)]
            self.close(steps[0], self._request.body)
        self.end(None, None, set())

    def undo_all(self) -> None:
        """Invokes the undos and compensations that are due, last first, each as a step."""
        undos = self._record.undos
        for declared in self._record.to_undo():
            if declared.outcome != "done":
                self._host.facts["body_lost"] = True
                raise _no_body_for(declared, self._request.client_correlation_id)
            undo = undos[-1] if undos and undos[-1].undoes == declared.number else None
            while undo is None or undo.outcome != "done":
                if undo and undo.outcome and undo.stay == self._host.stay:
                    raise Stuck(
                        f"step {undo.number}, {undo}, ended in a fault ({_fault_text(undo)}): {_MEND}"
                    )
                if undo is None or undo.outcome:  # after a redrive, one that faulted is tried again
                    undo = self._new_undo(declared)
                self.invoke(undo, decode_body(declared.format, declared.body), None, None)

    def _new_undo(self, declared: Step) -> Step:
        undos = self._record.undos
        if undos and undos[-1].tentative:
            undos.pop()
        undo = Step("undo", declared.undo or declared.name, undoes=declared.number)
        undo.operation = None if declared.undo else declared.operation
        undo.number = len(self._record.steps) + len(undos) + 1
        undos.append(undo)
        return undo


def _earliest(ends: Sequence[End]) -> End:
    """The messages are compared first, or a timer between two that are misdated could let the later win."""
    by_seq = sorted((end for end in ends if end[0].goes_by_seq), key=lambda end: end[:2])
    by_clock = [end for end in ends if not end[0].goes_by_seq]
    return min([*by_seq[:1], *by_clock], key=lambda end: end[:2])


_MEND = "mend that, and redrive"


def _no_body_for(step: Step, call_id: str) -> Stuck:
    if step.undo:
        what = (
            f"succeeded and is not undone, as its reply for {step.undo!r} could not be transformed or stored"
        )
    else:
        what = "is due and is not invoked, as its body could not be stored"
    return Stuck(
        f"step {step.number}, {step}, {what}: give that body with resolve({call_id!r}, body), or undo this "
        "and the earlier steps by hand and purge the request; a redrive does not help"
    )


def _fault_text(step: Step) -> str:
    return text_of(decode_body(step.format, step.body)["message"])


def _described(steps: Sequence[Step]) -> str:
    words = []
    for step in steps[:10]:
        if step.signal:
            words.append(f"the signal {step.name!r}")
        elif step.step_id:
            words.append(f"the reply of {step.name!r}")
        else:
            words.append("the end of its sleep" if step.kind == "sleep" else f"its next try of {step.name!r}")
        if step.last_error:
            words[-1] += f" ({'an earlier' if step.step_id else 'the last'} try failed: {step.last_error})"
    if len(steps) > len(words):
        words.append(f"one of {len(steps) - len(words):,} more")
    return " or ".join(words)
