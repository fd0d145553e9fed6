"""Reads one message's events, and says how it stands."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence

import attrs

from wsr_mq._diagnosis.describe import at_hub, fault_of, is_fault
from wsr_mq._diagnosis.sources import Sources
from wsr_mq._diagnosis.verdict import Diagnosis, Role, State, general_checks
from wsr_mq._diagnosis.waiting import make_room, why_waiting
from wsr_mq._model import events as kinds
from wsr_mq._model.events import Event
from wsr_mq._model.message import ErrorInfo

_FAILED = (kinds.DELIVERY_FAILED, kinds.TRANSFER_FAILED)
_PROGRESS = (kinds.STEP, kinds.WAITING, kinds.FILED)  # after which earlier failures are over
_OWN_FRAME = r"/wsr_mq/(_\w+|hcsc|aio|otel|testing)[/.]"
_ENDS = {"max_deliveries": "reached max_deliveries", "expired": "expired", "rejected": "was rejected"}
_LOST = "ConsumerLost"
_RECONCILE = "the process has gone on without it: reconcile with the component what was done"


class Journey:
    def __init__(self, events: Sequence[Event], sources: Sources, ended_steps: Collection[str]) -> None:
        first = events[0]
        self._step_ended = first.facts.get("step_id") in ended_steps or any(
            e.facts.get("step_ended") for e in events
        )
        self._sources = sources
        self._from_hub = first.kind == kinds.SENT and at_hub(first)
        self._is_reply = self._from_hub and first.facts.get("reply") == first.message_id
        began_here = first.kind == kinds.SENT or first.message_id == first.trace_id
        self._is_request = began_here and not self._from_hub and "client_correlation_id" in first.facts
        # Only its last manager counts, and there only what has happened since it came or was redriven.
        arrivals = [event for event in events if event.kind in (kinds.SENT, kinds.ACCEPTED)]
        here = [event for event in events if event.manager == (arrivals or events)[-1].manager]
        starts = [n for n, e in enumerate(here) if e.kind in kinds.ARRIVALS]
        stay = here[max(starts, default=0) :]
        self._last = stay[-1]
        self._death = next((event for event in stay if event.kind == kinds.DEAD), None)
        before_death = stay[: stay.index(self._death)] if self._death else stay
        self._failure = next((event for event in reversed(before_death) if event.kind in _FAILED), None)
        if self._failure and any(event.kind in _PROGRESS for event in stay[stay.index(self._failure) :]):
            self._failure = None
        self._is_request |= any(event.kind in _PROGRESS for event in events)
        self._error = self._failure.error if self._failure else None
        self._start = stay[0]
        self._elsewhere = [event for event in events if event.manager != self._start.manager]
        self._peer = self._start.facts.get("peer")  # set if the queue is a transfer queue

    def _role(self) -> Role:
        if self._peer:
            return "hcsc" if self._from_hub else "requester"
        if self._failure and at_hub(self._failure):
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
        if last.kind == kinds.PURGED:
            return self._troubled("discarded", f"it was purged from {last.queue!r}", [])
        if self._death or last.kind in (kinds.KEPT, kinds.DISCARDED):
            return self._ended(self._death or last)
        if last.kind == kinds.TRANSFERRED:
            return self._gone_on(last.facts.get("peer", "?"))
        if is_fault(last):
            return self._fault()
        if last.kind == kinds.CONSUMED:
            if self._failure and self._failure.facts.get("committed"):
                return self._troubled("completed", f"it was committed on {last.queue!r} despite an error", [])
            return self._says("completed", f"it was consumed from {last.queue!r}")
        if self._is_reply and not self._peer and not self._failure:
            return self._says("completed", f"its reply is ready on {last.queue!r}")
        count = self._failure.facts.get("deliveries", 1) if self._failure else 0
        why, checks = why_waiting(self._sources, last, count)
        if self._step_ended:
            checks.insert(0, _RECONCILE)
        if not self._failure or last.kind == kinds.DEFERRED:
            return self._says("waiting", why, [*checks, *general_checks(self._role())], self._role())
        route = (
            f"transfer {count} to {self._peer!r}" if self._peer else f"delivery {count} from {last.queue!r}"
        )
        return self._troubled(
            "retrying", f"{route} {'failed' if self._error else 'was rolled back'}; {why}", checks
        )

    def _ended(self, end: Event) -> Diagnosis:
        reason, dead_queue, count = (
            end.facts.get(name, "?") for name in ("reason", "dead_queue", "deliveries")
        )
        tally = f" at attempt {count}" if reason == "max_deliveries" else ""
        cause = f"it {_ENDS.get(reason, 'ended')} on {end.queue!r}{tally} and "
        checks = (
            [f"is {end.queue!r} being served, and is the ttl long enough?"] if reason == "expired" else []
        )
        if end.kind == kinds.DISCARDED:
            checks.append(
                _RECONCILE
                if self._step_ended
                else f"it cannot be redriven: send it again, and to keep the next one see the options "
                f"dead_queue, dead_fallback and on_expiry of {end.queue!r}"
            )
            return self._troubled("discarded", f"{cause}was discarded", checks)
        if self._step_ended:
            still_here = self._last.kind != kinds.CONSUMED
            checks.append(_RECONCILE + ", and then purge it" * still_here)
        if end.kind == kinds.KEPT:
            cause += "is kept there until a dead queue has room"
            return self._troubled("dead", cause, [*checks, make_room(end.queue, dead_queue)])
        if self._last.kind == kinds.CONSUMED:
            return self._troubled("dead", f"{cause}has since been received from {dead_queue!r}", checks)
        if self._step_ended:
            doubt = f" ({self._peer!r} may have a copy)" if self._peer and count else ""
            return self._troubled("dead", f"{cause}is in {dead_queue!r}{doubt}", checks)
        if self._failure and self._failure.facts.get("error_code") == "invalid_request":
            checks.append("a redrive would fail the same way: send a corrected request, and purge this one")
        else:
            redrive = f"redrive({dead_queue!r}, ids=[{end.message_id!r}])"
            checks.append(f"once that is mended, on {end.manager!r}: {redrive}")
        doubt = f" ({self._peer!r} may have a copy; a redrive is safe)" if self._peer and count else ""
        return self._troubled("dead", f"{cause}is in {dead_queue!r}{doubt}", checks)

    def _troubled(self, state: State, cause: str, checks: Sequence[str]) -> Diagnosis:
        role, hint = self._role(), ""
        if self._failure and self._error:
            cause += f"; last error: {self._error}"
            first, hint = self._first_check(self._failure, self._error)
            checks = [first, *checks]
        return self._says(state, cause, [*checks, *general_checks(role, hint)], role)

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
        if at_hub(failure) and "error_code" in failure.facts:
            return error.text, failure.facts["error_code"]
        if error.type == "Rejected" or failure.facts.get("application_error"):
            return f"the handler on {failure.queue!r} refused the message: {error.text}", ""
        who = (
            f"the process {failure.facts.get('service')!r}"
            if at_hub(failure)
            else f"the handler on {failure.queue!r}"
        )
        return f"{who} raised {error}{_users_line(error.traceback)}", "program"

    def _gone_on(self, peer: str) -> Diagnosis:
        cause = f"the trail leads from {self._last.manager!r} to the manager {peer!r}, "
        if self._sources.answers(peer):
            cause += "which has no record of it"
            check = f"was the store of {peer!r} replaced or restored, or is its history too short?"
        elif self._sources.failures:
            cause += "which is not among those that answered"
            check = f"ask {peer!r} next: bring it up or add its store, and diagnose again"
        else:
            cause += "whose store was not given"
            check = f"ask {peer!r} next: add its store and diagnose again"
        last = self._last
        return Diagnosis(
            "unknown", peer, None, cause, (check,), last.facts.get("peer_queue"), last.message_id
        )

    def _fault(self) -> Diagnosis:
        facts, fault = self._last.facts, fault_of(self._last)
        who = (
            f"the service {facts['fault_service']!r}"
            if facts["fault_service"]
            else f"the process {facts['service']!r}"
        )
        role: Role = "hcsc" if facts["fault_from_send"] else "component"
        check = fault if facts["fault_from_send"] else f"{who} refused the request: {fault}"
        checks = (check, *general_checks(role, "send_failed"))
        cause = f"{who} ended in a fault, which the hub sent as the reply: {fault}"
        error = ErrorInfo("ServiceFault", facts["fault"])
        return attrs.evolve(self._says("fault", cause, checks, role), error=error)


def _users_line(traceback: str) -> str:
    """The innermost frame outside Python's libraries or, if the application is installed, its outermost."""
    frames = [frame for frame in re.findall(r'File ".*', traceback) if not re.search(_OWN_FRAME, frame)]
    found = [frame for frame in frames if "/lib/python" not in frame][-1:] or frames[:1]
    return f" ({found[0]})" if found else ""
