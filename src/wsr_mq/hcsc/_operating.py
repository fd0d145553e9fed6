"""What an operator does with an instance. It needs only the store, so the command does it too."""

from __future__ import annotations

from typing import Any

from wsr_mq import _hosting
from wsr_mq._hosting import Amendment, Drafter, Progress
from wsr_mq._manager import QueueManager
from wsr_mq._model.codec import decode_body, encode_body
from wsr_mq._model.errors import IllegalStateError
from wsr_mq._model.events import InstanceDetails, StepInfo
from wsr_mq.hcsc import _inner
from wsr_mq.hcsc._record import SUMMARY, Record, Step
from wsr_mq.hcsc._requester import Requester


def describe(manager: QueueManager, id: str) -> InstanceDetails:
    stored = _hosting.read_instance(manager, id)
    steps = Record.load(stored.steps).all()
    children = [step.child for step in steps if step.child]
    instance = stored.instance
    return InstanceDetails(
        process=instance.process,
        client_correlation_id=instance.client_correlation_id,
        waiting_for=instance.waiting_for,
        since=instance.since,
        state=instance.state,
        request=stored.request.body if stored.request else None,
        steps=tuple(map(_step_info, steps)),
        children=tuple(_hosting.live_instances(manager, children)),
    )


def _step_info(step: Step) -> StepInfo:
    state = "withdrawn" if step.withdrawn else step.outcome
    if not state:
        state = "failed" if step.has_failed or step.tries else "open"
    result = decode_body(step.format, step.body)
    if step.outcome == "fault":
        del result["service"], result["origin"]
    return StepInfo(step.number, step.kind, step.name, step.operation, state, result)


def signal(manager: QueueManager, id: str, name: str, body: Any, dedup_key: str | None = None) -> None:
    _requester_of(manager, id).signal(id, name, body, dedup_key=dedup_key)


def cancel(manager: QueueManager, id: str) -> None:
    _requester_of(manager, id).cancel(id)


def _requester_of(manager: QueueManager, id: str) -> Requester:
    """A manager may have several receptions, and only the instance's own passes an input on to it."""
    return Requester(manager, _hosting.read_instance(manager, id).reception)


def retry(manager: QueueManager, id: str) -> None:
    _hosting.retry_instance(manager, id)


def resolve(manager: QueueManager, id: str, result: Any) -> None:
    """The step's work counts as done, so it must neither be done again nor be undone.

    That is why a child is not cancelled, as it is when its step is withdrawn. It ends where it is, as if it
    had returned, and so do its own children.
    """
    format, body = encode_body(result)

    def work(amendment: Amendment) -> None:
        stored = amendment.read(id)
        steps = Record.load(stored.steps).stuck_at(stored.instance.state == "dead", stored.awaits)
        if len(steps) != 1:
            raise _no_single_step(id, steps)
        [step] = steps
        open_calls = [step] if step.step_id and not step.outcome else []
        if step.kind != "compensate" or step.lost_body:  # or else it has the body that the code gave it
            step.format, step.body = format, body
        step.outcome, step.ended = "done", (amendment.now, 0)
        step.tentative = step.withdrawn = False
        facts = {"step": step.number, "step_kind": step.kind, "step_name": step.name, "resolved": True}
        if open_calls:
            facts["step_id"] = step.step_id
        progress = Progress(steps={step.number: step.row()}, ended=[facts], ends_wait=True)
        children = _stop_calls(amendment, open_calls, stored.drafter, progress)
        amendment.advance(id, progress)
        while children:
            children += _end_as_returned(amendment, children.pop())

    _hosting.amend_instances(manager, work)


def _stop_calls(amendment: Amendment, calls: list[Step], drafter: Drafter, progress: Progress) -> list[str]:
    """Withdraws them with no undo for a late success. Returns the live children, which are still to end."""
    children = []
    for step in calls:
        progress.withdrawn[step.step_id] = None if step.answerer == "component" else _inner.NO_UNDO
        if not step.child:
            continue
        progress.withdrawn[step.step_id] = _inner.NOT_NEEDED
        if amendment.is_live(step.child):
            children.append(step.child)
        else:  # it has nothing to undo, and must not start
            progress.posts.append(_inner.cancel_of(drafter, step.child))
    return children


def _end_as_returned(amendment: Amendment, id: str) -> list[str]:
    """The child keeps all its steps, and its function is not run again. Returns its own live children."""
    stored = amendment.read(id)
    record = Record.load(stored.steps)
    if record.ending:  # it has ended by itself, and the undos that it has begun are owed
        return []
    record.ending = "done"
    record.kept = [step.number for step in record.steps if step.undo]
    progress = Progress(steps={SUMMARY: record.summary()}, ends_wait=True)
    open_calls = [step for step in record.steps if step.step_id and not step.outcome]
    for step in open_calls:
        step.withdrawn = True
        progress.steps[step.number] = step.row()
        facts = {"step": step.number, "step_kind": step.kind, "step_name": step.name, "resolved": True}
        progress.ended.append({**facts, "step_id": step.step_id})
    children = _stop_calls(amendment, open_calls, stored.drafter, progress)
    amendment.advance(id, progress)
    return children


def _no_single_step(id: str, steps: list[Step]) -> IllegalStateError:
    if steps:
        names = ", ".join(map(str, steps[:10]))
        text = f"waits for {len(steps)} steps ({names}), and only one can be resolved: signal or cancel it"
    else:
        text = "is at no recorded step, so there is none to resolve: retry it, or cancel it"
    return IllegalStateError(f"the instance {id!r} {text}", error_code="no_single_step")
