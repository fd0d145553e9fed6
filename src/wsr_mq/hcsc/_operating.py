"""What an operator does with an instance. It needs only the store, so the command does it too."""

from __future__ import annotations

from typing import Any

from wsr_mq import _hosting
from wsr_mq._hosting import Progress, StoredInstance
from wsr_mq._manager import QueueManager
from wsr_mq._model.codec import decode_body, encode_body
from wsr_mq._model.errors import IllegalStateError
from wsr_mq._model.events import InstanceDetails, StepInfo
from wsr_mq.hcsc import _inner
from wsr_mq.hcsc._record import Record, Step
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
        state = "failed" if step.tentative or step.tries else "open"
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
    format, body = encode_body(result)

    def decide(stored: StoredInstance, now: int) -> Progress:
        steps = Record.load(stored.steps).stuck_at(stored.instance.state == "dead", stored.awaits)
        if len(steps) != 1:
            raise _no_single_step(id, steps)
        [step] = steps
        is_open_call = step.step_id and not step.outcome
        step.outcome, step.format, step.body = "done", format, body
        step.ended, step.tentative = (now, 0), False
        facts = {"step": step.number, "step_kind": step.kind, "step_name": step.name, "resolved": True}
        progress = Progress(steps={step.number: step.row()}, ended=[facts], ends_wait=True)
        if is_open_call:  # its work has been done by hand, so its message must not do it again
            facts["step_id"] = step.step_id
            progress.withdrawn[step.step_id] = None if step.answerer == "component" else _inner.NO_UNDO
            if step.child:
                progress.posts.append(_inner.cancel_of(stored.drafter, step.child))
        return progress

    _hosting.amend_instance(manager, id, decide)


def _no_single_step(id: str, steps: list[Step]) -> IllegalStateError:
    if steps:
        names = ", ".join(map(str, steps[:10]))
        text = f"waits for {len(steps)} steps ({names}), and only one can be resolved: signal or cancel it"
    else:
        text = "is at no recorded step, so there is none to resolve: retry it, or cancel it"
    return IllegalStateError(f"the instance {id!r} {text}", error_code="no_single_step")
