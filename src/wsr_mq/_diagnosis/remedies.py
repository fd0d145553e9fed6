"""What to do with a message that has ended badly. Each remedy can be carried out as it is written."""

from __future__ import annotations

from wsr_mq._diagnosis.describe import at_hub
from wsr_mq._diagnosis.sources import Sources
from wsr_mq._model.calls import CALL_ID
from wsr_mq._model.events import Event

RECONCILE = "the process has gone on without it: reconcile with the component what was done"
STEP_IS_OVER = (
    "the process has gone on without it: a late success is undone if the step has an undo; "
    "otherwise reconcile with the component what was done"
)
REPLY_IS_OWED_AN_UNDO = "the process has gone on without it, but a success is undone once the hub gets it"
SEND_AGAIN = "it cannot be redriven: send it again if it is still wanted"
SEND_AGAIN_IF_CANCELLED = "it was cancelled on request: send a new call if the work is still wanted"
UNDOS_GIVEN_UP = (
    "its instance is gone, and its undos and compensations were never invoked: reconcile its steps"
)
CHILDS_UNDOS_GIVEN_UP = "the child's undos and compensations were never invoked: reconcile its steps"
SEND_AGAIN_IF_DISTINCT = "only if it is no repeat of the earlier call, send it again with an id of its own"
MAY_BE_UNANSWERED = "it is the message of a step, and no reply to it is on record: its process may still wait"
SIGNAL_CAME_LATE = "its call has ended without reading it"


def retry(manager: str, call_id: str) -> str:
    return f"once that is mended, on {manager!r}: hcsc.retry({call_id!r}), which has a copy of the request"


def resolve_or_cancel(call_id: str) -> str:
    return (
        f"if the call is stuck at a step, end that by hand with hcsc.resolve({call_id!r}, result), "
        f"or give the call up with cancel({call_id!r})"
    )


def for_an_expired_step(call_id: str) -> str:
    """Its message expires at the step's deadline, which may be before the hub has recorded the timeout."""
    return f"its step may have timed out, so it must not run now; {resolve_or_cancel(call_id)}"


def for_a_duplicate(death: Event, call_id: str) -> list[str]:
    """For a request that was rejected because a live instance had its id."""
    return [
        f"running it would do the earlier call's work a second time, so remove it, {purge(death)}",
        SEND_AGAIN_IF_DISTINCT,
        earlier_reply(call_id),
    ]


def for_a_repeat(manager: str, queue: str, id: str) -> list[str]:
    """For a step's message whose answer the hub has already."""
    return [
        f"handling it would do the work a second time, so remove it, on {manager!r}: "
        f"purge({queue!r}, ids=[{id!r}])",
        f"was the store of {manager!r} restored? Then look for other repeats before you start it",
    ]


def for_a_lost_body(death: Event, call_id: str) -> list[str]:
    """For an instance whose undo or compensation is due, and has nothing to be invoked with."""
    return [
        f"give the undo or compensation its body, on {death.manager!r}: hcsc.resolve({call_id!r}, body)",
        f"or undo that step and the earlier ones by hand, and then {purge(death)}",
    ]


def earlier_reply(call_id: str) -> str:
    selector = f"{CALL_ID} = '{call_id}'"
    return (
        f"reply({call_id!r}) waits for this latest call: take the earlier call's reply from the "
        f"requester's queue with receive(..., selector={selector!r})"
    )


def make_room(queue: str, dead_queue: str | None) -> str:
    if dead_queue:
        return f"create or empty the dead queue {dead_queue!r}"
    return f"give {queue!r} a dead_queue: alter_queue({queue!r}, dead_queue='DMQ')"


def keep_the_next(end: Event) -> str:
    options = "dead_fallback='keep'"
    if end.facts.get("reason") == "expired":
        options += ", on_expiry='dead'"
    if not end.facts.get("dead_queue"):
        options += ", dead_queue='DMQ'"
    return f"to keep the next one, on {end.manager!r}: alter_queue({end.queue!r}, {options})"


def purge(death: Event) -> str:
    return f"on {death.manager!r}: purge({_which(death)})"


def is_one_way_fault(failure: Event) -> bool:
    """The same code stands for a reply queue that is missing or full, which can be mended."""
    text = failure.error.text if failure.error else ""
    return failure.facts.get("error_code") == "reply_failed" and "names no reply queue" in text


def for_the_dead(sources: Sources, death: Event, failure: Event | None, body_is_fixed: bool) -> list[str]:
    """For a message that is in its dead queue now."""
    if failure and failure.facts.get("one_way_fault"):
        return [f"its process has ended and compensated, so this is only a notice: purge it, {purge(death)}"]
    code = failure.facts.get("error_code") if failure and at_hub(failure) else None
    if code in ("invalid_request", "reply_not_allowed"):
        return [
            f"a redrive would fail the same way: send a corrected request, and purge this one, {purge(death)}"
        ]
    redrive = f"on {death.manager!r}: redrive({_which(death)}"
    steps = _open_the_way(sources, death)
    if code == "unreadable_answer":
        return [
            f"the service may have done its work: reconcile with it, and if it has, {purge(death)}",
            *steps,
            f"only if it has not, {redrive})",
        ]
    steps.append(f"once that is mended, {redrive})")
    was_refused = failure and (_was_refused(death, failure) or is_one_way_fault(failure))
    if not body_is_fixed and (code == "transform_failed" or was_refused):
        steps.append(f"or, if the body is at fault, {redrive}, body=...)")
    return steps


def _which(death: Event) -> str:
    return f"{death.facts.get('dead_queue')!r}, ids=[{death.message_id!r}]"


def _was_refused(death: Event, failure: Event) -> bool:
    return not at_hub(failure) and (
        death.facts.get("reason") == "rejected" or bool(failure.facts.get("application_error"))
    )


def _open_the_way(sources: Sources, death: Event) -> list[str]:
    """A redrive leaves a message where it is if its queue is gone or full."""
    name, where = death.queue, f"on {death.manager!r}"
    found = sources.queue(death.manager, name)
    if found is None:
        return (
            [f"{name!r} has been deleted: create it again {where}"] if sources.answers(death.manager) else []
        )
    queue, depth = found
    if queue.capacity and depth >= queue.capacity:
        return [f"{name!r} is full: let it drain, or {where}: alter_queue({name!r}, capacity={depth + 1})"]
    return []
