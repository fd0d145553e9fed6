"""Reads one message's events, and says how it stands."""

from __future__ import annotations

from collections.abc import Sequence

import attrs

from wsr_mq._diagnosis import remedies
from wsr_mq._diagnosis.cases import case_of_failure, case_of_fault
from wsr_mq._diagnosis.describe import at_hub, fault_of, is_fault, is_refusal
from wsr_mq._diagnosis.sources import Sources
from wsr_mq._diagnosis.story import Story
from wsr_mq._diagnosis.verdict import Diagnosis, Role, State, general_checks
from wsr_mq._diagnosis.waiting import why_waiting
from wsr_mq._model import events as kinds
from wsr_mq._model.causes import place_of_error
from wsr_mq._model.events import Event, Instance
from wsr_mq._model.message import ErrorInfo

_FAILED = (kinds.DELIVERY_FAILED, kinds.TRANSFER_FAILED)
_PROGRESS = (kinds.STEP, kinds.WAITING, kinds.FILED)  # after which earlier failures are over
_STAYING = (*kinds.ARRIVALS, *_FAILED, kinds.DEFERRED, kinds.RETURNED, kinds.WAITING)
_ENDS = {"max_deliveries": "reached max_deliveries", "expired": "expired", "rejected": "was rejected"}
_LOST = "ConsumerLost"


# How finished a trail looks where it leaves the records at hand. The least finished is followed first.
_OPEN, _REPLIED, _ANSWERED, _FORGOTTEN = range(4)


class Journey:
    def __init__(self, id: str, story: Story, sources: Sources) -> None:
        events, self._story, self._sources = story.journeys[id], story, sources
        named_step = story.origin(id).facts.get("step_id")
        no_step_took_it = any(event.facts.get("step_ended") for event in events)
        self._step_ended = named_step in story.ended_steps or no_step_took_it
        self._may_be_undone = named_step in story.steps_with_undo and not no_step_took_it
        self._from_hub, self._is_reply = story.is_from_hub(id), story.is_reply(id)
        self._call_id, self._is_signal = story.call_of(id), story.is_signal(id)
        self._is_hubs_own, self._is_late_undo = story.is_hubs_own(id), story.is_late_undo(id)
        self._is_steps_call, self._has_parent = story.is_steps_call(id), story.has_parent(id)
        self._is_instance = any(event.kind == kinds.STARTED for event in events)
        self._step_id = story.step_of(id)
        self._is_child = "for_step" in story.origin(id).facts and not self._is_steps_call
        self._signal = story.origin(id).facts.get("signal")  # its name
        self._successor = story.successors.get(id)
        self._has_steps = any(event.kind == kinds.STEP for event in events)
        # Only its last manager counts, and there only what has happened since it came or was redriven.
        arrivals = [event for event in events if event.kind in (kinds.SENT, kinds.ACCEPTED)]
        here = [event for event in events if event.manager == (arrivals or events)[-1].manager]
        starts = [n for n, e in enumerate(here) if e.kind in kinds.ARRIVALS]
        stay = here[max(starts, default=0) :]
        self._last = stay[-1]
        self._death = next((event for event in stay if event.kind == kinds.DEAD), None)
        before_death = stay[: stay.index(self._death)] if self._death else stay
        # Two failures can be equal in every field, so the last one is found by its position.
        failed_at = max(
            (n for n, event in enumerate(before_death) if event.kind in _FAILED), default=len(stay)
        )
        since = stay[failed_at:]
        # A started call that has failed for the last time is filed for its instance, with its failure.
        self._gave_up = self._last.kind == kinds.FILED and "reason" in self._last.facts
        is_over = not self._gave_up and any(event.kind in _PROGRESS for event in since)
        self._failure = since[0] if since and not is_over else None
        self._is_request = story.is_request(id) or any(event.kind in _PROGRESS for event in events)
        self._error = self._failure.error if self._failure else None
        self._is_duplicate = bool(self._failure and self._failure.facts.get("id_in_use"))
        self._start = stay[0]
        self._elsewhere = [event for event in events if event.manager != self._start.manager]
        self._peer = self._start.facts.get("peer")  # set if the queue is a transfer queue

    @property
    def was_sent_again(self) -> bool:
        """It died, was taken from the dead queue and was sent again, so its successor is judged instead."""
        ends = (kinds.PURGED,) if self._is_instance else (kinds.CONSUMED, kinds.PURGED)
        return bool(self._successor and self._death and self._last.kind in ends)

    @property
    def is_aside(self) -> bool:
        """Whether it is only worth a mention, as the call's request says better how the call stands.

        The fault of a child or a component is its step's, and the process may have caught it. A withdrawn
        step's message is meant to expire. A signal that is kept, or came too late, holds nothing up.
        Nor does a purged child or started call, once its step has ended in another way.
        """
        last = self._last
        if self._is_signal:
            return last.kind == kinds.FILED or self._story.has_ended(self._call_id)
        if not self._has_parent:
            return False
        if is_fault(last) or is_refusal(last):
            return self._is_hubs_own or self._is_steps_call
        is_inner_call = self._is_child or (self._is_hubs_own and self._is_steps_call)
        if last.kind == kinds.PURGED and is_inner_call and not last.facts.get("withdrawn"):
            return self._step_id in self._story.ended_steps
        return self._has_expired and self._is_steps_call and self._step_ended

    @property
    def likeness(self) -> tuple[object, ...] | None:
        """The same for messages that wait on one queue in one state. None for any other."""
        last = self._last
        if last.kind not in _STAYING or self._death or "copies" in last.facts:
            return None
        return last.manager, last.queue, last.kind, bool(self._failure), self._is_reply, self.is_aside

    @property
    def _has_expired(self) -> bool:
        return (self._death or self._last).facts.get("reason") == "expired"

    @property
    def closure(self) -> int:
        last = self._last
        if last.kind != kinds.TRANSFERRED:
            return _OPEN
        if self._sources.answers(last.facts.get("peer", "")):
            return _OPEN if self._caller_without_reply() else _FORGOTTEN
        return _REPLIED if self._is_reply else _ANSWERED if self._story.is_answered(last) else _OPEN

    def _role(self) -> Role:
        if self._peer:
            return "hcsc" if self._from_hub else "requester"
        if self._is_hubs_own or (self._failure and at_hub(self._failure)):
            return "hcsc"
        # The hub leaves no mark on a request that it has not handled, or that it crashed on.
        if self._is_request and (not self._failure or (self._error and self._error.type == _LOST)):
            return "hcsc"
        return "requester" if self._is_reply else "component"

    def _says(
        self, state: State, cause: str, checks: Sequence[str] = (), role: Role | None = None
    ) -> Diagnosis:
        start, error = self._start, self._error if role else None
        steps = (*checks, *self._stale_copy())
        return Diagnosis(state, start.manager, role, cause, steps, start.queue, start.message_id, error)

    def _stale_copy(self) -> list[str]:
        """A sender that never got its receipt may give up on a message that did arrive."""
        remedy = (
            "purge that copy" if self._step_ended else "a redrive clears that copy and makes no duplicate"
        )
        return [
            f"it reached {self._start.manager!r}, but the receipt was lost, so {event.manager!r} has a copy "
            f"in {event.facts.get('dead_queue')!r}: {remedy}"
            for event in self._elsewhere[-1:]
            if event.kind == kinds.DEAD
        ]

    def diagnosis(self) -> Diagnosis:
        last = self._last
        if "copies" in last.facts:
            return self._published()
        if last.kind == kinds.REPLACED:
            by = last.facts.get("replaced_by")
            cause = f"it was replaced on {last.queue!r} by {by}, a later message with the same collapse_key"
            return self._says("completed", cause, [f"diagnose {by}, which stands for it"])
        if last.facts.get("withdrawn") and last.kind == kinds.PURGED:
            return self._says("completed", f"its step was withdrawn, so it was deleted from {last.queue!r}")
        if last.kind == kinds.PURGED:
            what = f"the child {self._call_id!r}, with any undos that it owed," if self._is_child else "it"
            return self._gone("discarded", f"{what} was purged from {last.queue!r}")
        if self._gave_up:
            cause = f"this started call failed for the last time, and sleeps until {self._call_id!r} goes on"
            return self._troubled("waiting", cause, [f"diagnose {self._call_id}"])
        if self._death and last.kind == kinds.CONSUMED and last.facts.get("input"):
            return self._says("completed", f"its call took it from {last.queue!r}, and did not start")
        if self._death or last.kind in (kinds.KEPT, kinds.DISCARDED):
            return self._ended(self._death or last)
        if last.kind == kinds.TRANSFERRED:
            return self._gone_on(last.facts.get("peer", "?"))
        if is_fault(last):
            return self._fault()
        if is_refusal(last):
            error = last.facts["replied_with"]
            cause = f"the handler on {last.queue!r} refused it, and replied with a fault: {error}"
            checks = [f"the handler on {last.queue!r} refused the message: {error}"]
            verdict = self._says("fault", cause, [*checks, *general_checks("component")], "component")
            return attrs.evolve(verdict, case="1")
        if last.kind == kinds.CONSUMED:
            if last.facts.get("withdrawn"):
                return self._says("completed", "its step was withdrawn, so the call was not made")
            if last.facts.get("late"):
                return self._says("completed", "it came after its step was withdrawn, and the hub took it")
            caller = self._caller_without_reply() if self._is_steps_call else None
            if caller:
                return self._unanswered(caller)
            if self._failure and self._failure.facts.get("committed"):
                return self._troubled("completed", f"it was committed on {last.queue!r} despite an error", [])
            checks = [remedies.MAY_BE_UNANSWERED] if self._may_be_unanswered else []
            return self._says("completed", f"it was consumed from {last.queue!r}", checks)
        if self._is_reply and not self._peer and not self._failure:
            return self._says("completed", f"its reply is ready on {last.queue!r}")
        if self._is_late_signal:
            return self._late_signal("retrying", "no retry can succeed", "purge it")
        if self._signal and last.kind == kinds.FILED:
            return self._unread_signal()
        if self._is_repeat:
            return self._repeat("retrying" if self._failure else "waiting", last.queue)
        count = self._failure.facts.get("deliveries", 1) if self._failure else 0
        why, checks = why_waiting(self._sources, last, count)
        if self._step_ended:
            checks.insert(0, remedies.STEP_IS_OVER if self._is_steps_call else remedies.RECONCILE)
        if self._is_late_undo:
            why = f"the undo of a success that came late is still to be made: {why}"
        if self._peer and not self._sources.answers(self._peer) and self._may_have_left():
            why += f"; {self._peer!r} may have it already, which only its store can tell"
        if not self._failure or last.kind in (kinds.DEFERRED, kinds.RETURNED):
            return self._says("waiting", why, [*checks, *general_checks(self._role())], self._role())
        route = (
            f"transfer {count} to {self._peer!r}" if self._peer else f"delivery {count} from {last.queue!r}"
        )
        return self._troubled(
            "retrying", f"{route} {'failed' if self._error else 'was rolled back'}; {why}", checks
        )

    @property
    def _is_repeat(self) -> bool:
        """Of a message that is still on a queue: whether the hub has its component's answer to it."""
        story, last = self._story, self._last
        if self._peer or not story.is_for_component(last.message_id):
            return False
        return story.has_reply(self._step_id) and story.is_answered(last)

    def _repeat(self, state: State, queue: str) -> Diagnosis:
        last = self._last
        cause = (
            f"it is on {queue!r}, but it was already answered and the hub has the reply, so it is a repeat"
        )
        return self._says(
            state, cause, remedies.for_a_repeat(last.manager, queue, last.message_id), "component"
        )

    @property
    def _may_be_unanswered(self) -> bool:
        """Of a consumed message. Without the hub's store, nothing shows whether its step is still open."""
        is_step = "step_id" in self._start.facts and not (self._from_hub or at_hub(self._last))
        return is_step and not self._story.has_reply(self._step_id)

    def _unanswered(self, caller: Instance) -> Diagnosis:
        queue = self._last.queue
        cause = f"it was consumed from {queue!r}, but no reply to it is on record"
        checks = [
            f"unless it answers later, does the handler on {queue!r} call context.reply() on every path?",
            remedies.resolve_or_cancel(caller.client_correlation_id),
        ]
        return self._says("waiting", cause, [*checks, *general_checks("component")], "component")

    def _unread_signal(self) -> Diagnosis:
        signal, wait = f"the signal {self._signal!r}", self._story.wait_of(self._call_id)
        cause = f"{signal} is kept until its instance reads it"
        if "the signal " in wait and signal not in wait:
            cause = f"{signal} is kept unread, as its instance waits for {wait}: is it mistyped?"
        return self._says("waiting", cause, general_checks("requester"), "requester")

    @property
    def _is_late_signal(self) -> bool:
        """Whether the hub has refused it because its instance had ended."""
        is_late = self._step_ended or self._story.came_late(self._last.message_id)
        return self._is_signal and is_late and self._failure is not None and at_hub(self._failure)

    def _late_signal(self, state: State, fate: str, check: str) -> Diagnosis:
        """Its recorded error would mislead, as that knows only that no instance has the id."""
        what = f"the signal {self._signal!r}" if self._signal else "the signal"
        when = "was still unread when" if self._step_ended else "came after"
        return self._says(state, f"{what} {when} its instance ended, and {fate}", [check], self._role())

    def _gone(
        self, state: State, cause: str, first: Sequence[str] = (), last: Sequence[str] = ()
    ) -> Diagnosis:
        """For a message that no queue has any more. `first` and `last` are further checks."""
        caller = self._stranded_caller()
        if caller is None:
            return self._troubled(state, cause, [*first, *self._for_the_gone(), *last])
        id = caller.client_correlation_id
        cause += (
            f", so its step gets no reply; the process {caller.process!r} (call {id}) is still live, "
            f"and waits for {caller.waiting_for}"
        )
        given_up = self._for_the_gone() if self._is_child else []
        return self._troubled(state, cause, [*first, remedies.resolve_or_cancel(id), *given_up, *last])

    def _stranded_caller(self) -> Instance | None:
        """The live instance whose open step this message was to end."""
        start = self._story.start_of_caller(self._step_id)
        if start is None or self._step_id in self._story.ended_steps:
            return None
        found = self._sources.status(start)
        return found.instance if found else None

    def _caller_without_reply(self) -> Instance | None:
        """The live instance that lacks a reply: to this step's message, or this reply itself."""
        if self._is_steps_call and self._story.has_reply(self._step_id):
            return None
        return None if self._is_hubs_own else self._stranded_caller()

    def _for_the_gone(self) -> list[str]:
        if self._is_child:
            return [remedies.CHILDS_UNDOS_GIVEN_UP] if self._is_instance else []
        if self._is_duplicate:
            return [remedies.SEND_AGAIN_IF_DISTINCT, remedies.earlier_reply(self._call_id)]
        if self._is_instance:
            return [remedies.UNDOS_GIVEN_UP, remedies.SEND_AGAIN]
        if self._is_late_undo:
            return ["it was to undo a success that came late: undo that by hand"]
        if self._is_signal and self._is_past:
            return [remedies.SIGNAL_CAME_LATE]
        if self._step_ended:
            return [remedies.RECONCILE]
        if self._is_steps_call:
            return [remedies.resolve_or_cancel(self._call_id)]
        if self._failure and self._failure.facts.get("one_way_fault"):
            return []
        return [remedies.SEND_AGAIN]

    @property
    def _is_past(self) -> bool:
        """Of a signal."""
        return self._step_ended or self._story.has_ended(self._call_id)

    def _may_have_left(self) -> bool:
        """Of a message on a transfer queue, which has not failed since it came there or was redriven."""
        found = None if self._failure else self._sources.status(self._last)
        return bool(found and (found.state == "in flight" or self._start.kind == kinds.REDRIVEN))

    def _published(self) -> Diagnosis:
        """Its copies have journeys of their own."""
        topic, where = self._last.queue, f"on {self._last.manager!r}"
        if self._last.facts.get("repeated"):
            return self._says("completed", f"it had already reached {topic!r} by another way")
        if self._last.facts["copies"]:
            return self._says("completed", f"it was published to {topic!r}")
        checks = [
            f"{where}, compare its properties with the selectors in subscriptions({topic!r})",
            f"to keep the next one, {where}: subscribe({topic!r}, ...)",
            remedies.SEND_AGAIN,
        ]
        cause = f"it was published to {topic!r}, and no subscription matched"
        return self._says("discarded", cause, checks, self._role())

    def _ended(self, end: Event) -> Diagnosis:
        reason, count = end.facts.get("reason", ""), end.facts.get("deliveries", 0)
        dead_queue = end.facts.get("dead_queue")
        tally = f" at attempt {count}" if reason == "max_deliveries" else ""
        cause = f"it {_ENDS.get(reason, 'ended')} on {end.queue!r}{tally} and "
        checks = (
            [f"is {end.queue!r} being served, and is the ttl long enough?"] if reason == "expired" else []
        )
        if end.kind == kinds.DISCARDED:
            return self._gone("discarded", f"{cause}was discarded", checks, [remedies.keep_the_next(end)])
        by_hand = [f"or, {remedies.resolve_or_cancel(self._call_id)}"] if self._is_instance else []
        if self._last.kind == kinds.CONSUMED:
            cause += f"has since been received from {dead_queue!r}"
            if not self._is_instance:
                return self._gone("dead", cause, checks)
            checks += [remedies.retry(end.manager, self._call_id), *by_hand]
            return self._troubled("dead", f"{cause}, but its instance stays, dead", checks)
        if self._is_repeat:
            return self._repeat("dead", str(dead_queue) if end.kind == kinds.DEAD else end.queue)
        may_redrive = False
        if self._is_signal and self._is_past:
            checks.append(f"{remedies.SIGNAL_CAME_LATE}, so remove it, {remedies.purge(end)}")
            if end.kind == kinds.DEAD and self._is_late_signal:
                return self._late_signal("dead", f"is in {dead_queue!r}", checks[-1])
        elif self._may_be_undone and not self._is_steps_call:
            checks.append(remedies.REPLY_IS_OWED_AN_UNDO)
            may_redrive = True
        elif self._step_ended:
            checks.append(f"{remedies.RECONCILE}, and then purge it")
        elif self._is_duplicate:
            checks += remedies.for_a_duplicate(end, self._call_id)
        elif self._failure and self._failure.facts.get("body_lost"):
            checks += remedies.for_a_lost_body(end, self._call_id)
        elif self._is_steps_call and self._has_expired:
            checks.append(remedies.for_an_expired_step(self._call_id))
        else:
            may_redrive = True
        if end.kind == kinds.KEPT:
            cause += "is kept there until a dead queue has room"
            return self._troubled("dead", cause, [*checks, remedies.make_room(end.queue, dead_queue)])
        cause += f"is in {dead_queue!r}"
        if self._is_late_undo:
            cause += ", so a success that came late has not been undone"
        if self._peer and count:
            cause += f" ({self._peer!r} may have a copy{'; a redrive is safe' if may_redrive else ''})"
        if self._successor and not self._is_instance:
            checks.append(f"it was sent again as {self._successor}, so remove it, {remedies.purge(end)}")
        elif may_redrive:
            # A peer that has a copy ignores a new body, and recorded steps belong to the old one.
            checks += remedies.for_the_dead(
                self._sources, end, self._failure, bool(self._peer) or self._has_steps
            )
            checks += by_hand
        return self._troubled("dead", cause, checks)

    def _troubled(self, state: State, cause: str, checks: Sequence[str]) -> Diagnosis:
        role, hint = self._role(), ""
        if self._failure and self._error:
            cause += f"; last error: {self._error}"
            first, hint = self._first_check(self._failure, self._error)
            checks = [first, *checks]
        verdict = self._says(state, cause, [*checks, *general_checks(role, hint)], role)
        return attrs.evolve(verdict, case=case_of_failure(self._failure, role) if self._failure else None)

    def _first_check(self, failure: Event, error: ErrorInfo) -> tuple[str, str]:
        """What the error itself points to, and a hint for ordering the general checks."""
        if error.type == _LOST:
            return f"find out why a process of {failure.manager!r} ended while it held the message", ""
        if self._peer:
            if error.type in ("InvalidDestinationError", "QueueFullError", "QueuePausedError"):
                return f"on {self._peer!r}: {error.text}", ""
            if error.type == "PeerError":  # it is up, and the text says what it answered
                return error.text, "transfer"
            return (
                f"is {self._peer!r} up and reachable, with the address and token given to connect()?",
                "transfer",
            )
        if failure.facts.get("one_way_fault") or (self._is_signal and at_hub(failure)):
            return error.text, ""
        if error.type == "Rejected" and at_hub(failure):
            return error.text + _users_line(error), "program"
        if self._is_late_undo and failure.facts.get("error_code") == "reply_failed":
            return f"the undo {failure.facts.get('service')!r} ended in a fault: {fault_of(failure)}", ""
        if remedies.is_one_way_fault(failure):
            return f"the request is one-way, and ended in a fault: {fault_of(failure)}", ""
        if at_hub(failure) and "error_code" in failure.facts:
            return error.text + _users_line(error), failure.facts["error_code"]
        if error.type == "Rejected" or failure.facts.get("application_error"):
            return f"the handler on {failure.queue!r} refused the message: {error.text}", ""
        kind = "service" if self._is_steps_call or self._is_late_undo else "process"
        who = (
            f"the {kind} {failure.facts.get('service')!r}"
            if at_hub(failure)
            else f"the handler on {failure.queue!r}"
        )
        return f"{who} raised {error}{_users_line(error)}", "program"

    def _gone_on(self, peer: str) -> Diagnosis:
        last = self._last
        cause = f"the trail leads from {last.manager!r} to the manager {peer!r}, "
        checks: tuple[str, ...]
        caller = self._caller_without_reply() if self._sources.answers(peer) else None
        if caller:
            return self._lost(peer, caller)
        if self.closure != _FORGOTTEN:
            failed = self._sources.failures
            cause += "which is not among those that answered" if failed else "whose store was not given"
            checks = (f"ask {peer!r} next: {'reach it or ' * bool(failed)}add its store and diagnose again",)
            if self.closure != _OPEN:
                checks += (f"keep {last.manager!r} among the stores: each has only a part of the call",)
        elif self._is_reply or self._step_ended or self._story.is_answered(last):
            cause += "which keeps no record of a finished message after its history"
            return Diagnosis(
                "completed", peer, None, cause, (), last.facts.get("peer_queue"), last.message_id
            )
        else:
            cause += "which has no record of it"
            checks = (
                f"it is not waiting or dead on {peer!r}, which forgets a finished message after its history",
                f"if it is too recent for that, was the store of {peer!r} replaced or restored?",
            )
        return Diagnosis("unknown", peer, None, cause, checks, last.facts.get("peer_queue"), last.message_id)

    def _lost(self, peer: str, caller: Instance) -> Diagnosis:
        """A step's message or its reply, which the peer took and no longer knows."""
        last, id = self._last, caller.client_correlation_id
        what = "the message of its step" if self._is_steps_call else "the reply to its step"
        cause = (
            f"the process {caller.process!r} (call {id}) waits for {caller.waiting_for}; {what} "
            f"went from {last.manager!r} to {peer!r}, which has no record of it"
        )
        checks = (
            f"was the store of {peer!r} replaced or restored? Then it is lost, and no reply will come",
            f"if it is older than the history of {peer!r}, it may have been consumed and not answered",
            f"reconcile with the component what was done; {remedies.resolve_or_cancel(id)}",
        )
        role: Role = "component" if self._is_steps_call else "hcsc"
        return Diagnosis("unknown", peer, role, cause, checks, last.facts.get("peer_queue"), last.message_id)

    def _fault(self) -> Diagnosis:
        fact, fault = self._last.facts.get, fault_of(self._last)
        service = fact("fault_service")
        origin = _fault_origin(self._last)
        process = service if service and origin == "process" else fact("service")
        who = f"the service {service!r}" if origin in ("service", "send") else f"the process {process!r}"
        role: Role = "hcsc"
        check, hint = f"{who} refused the request: {fault}", "program"
        if origin == "send":
            check, hint = fault, "send_failed"
        elif origin == "service":
            role, hint = "component", ""
        elif origin == "wait" and service and fact("fault_code") == "timeout":
            role, check = "component", f"the service {service!r} did not reply in time: {fault}"
        elif origin == "wait" and fact("fault_code") == "cancelled":
            check = remedies.SEND_AGAIN_IF_CANCELLED
        elif origin == "wait":
            check = f"{who} was waiting: {fault}"
        if fact("reply"):
            told = "which the hub sent as the reply"
        else:
            told = "which went to its parent" if self._is_hubs_own else "and the call is one-way"
        cause = f"{who} ended in a fault, {told}: {fault}"
        if fact("never_started"):
            cause = f"the call of {fact('service')!r} was cancelled before it started, so nothing was done"
        verdict = self._says("fault", cause, (check, *general_checks(role, hint)), role)
        case = case_of_fault(origin, self._story.is_listeners_fault(self._last.message_id, service))
        return attrs.evolve(verdict, error=ErrorInfo("ServiceFault", fact("fault", "")), case=case)


def _fault_origin(event: Event) -> str:
    """An event that was stored in format 1 does not say, but its other facts show it."""
    facts = event.facts
    if facts.get("fault_origin"):
        return str(facts["fault_origin"])
    if not facts.get("fault_service"):
        return "process"
    return "send" if facts.get("fault_code") == "send_failed" else "service"


def _users_line(error: ErrorInfo) -> str:
    place = place_of_error(error)
    return f" ({place})" if place else ""
