"""Why a message that has not failed for good is still on its queue. This alone reads the queue itself."""

from __future__ import annotations

from wsr_mq._ledger import reports
from wsr_mq._manager import QueueManager
from wsr_mq._model.clock import SECOND, to_datetime
from wsr_mq._model.events import Event


def make_room(queue: str, dead_queue: str | None) -> str:
    return f"create or empty the dead queue {dead_queue!r}" if dead_queue else f"give {queue!r} a dead_queue"


def why_waiting(manager: QueueManager, event: Event, failures: int) -> tuple[str, list[str]]:
    """The reason, and what would move the message on."""
    found = manager._ledger.read(lambda change: reports.status(change, event.queue, event.message_id))
    if found is None:
        return f"it has just left {event.queue!r}", ["ask again"]
    why, checks = _reason(manager, found, failures > 0)
    queue = found.queue
    if queue.max_deliveries and failures >= queue.max_deliveries:
        room = make_room(queue.name, queue.dead_queue)
        checks.append(f"it is past max_deliveries with nowhere to go, so it is retried without end: {room}")
    return why, checks


def _reason(manager: QueueManager, found: reports.MessageStatus, failed: bool) -> tuple[str, list[str]]:
    queue, name = found.queue, found.queue.name
    run = f"is a process running {manager.name!r} with start() or run()?"
    if found.holder:
        if manager._ledger.lost({found.holder}):
            return "its consumer was lost, and it returns when the manager next runs", [run]
        return "it is being transferred now" if queue.kind == "transfer" else "it is being handled now", []
    if found.expired:
        return "it has expired, and leaves its queue when the manager next runs", [run]
    if queue.receive_paused:
        return f"the queue {name!r} is paused", [f"on {manager.name!r}: resume({name!r})"]
    if found.behind:
        whose = "its ordered queue" if queue.ordered else "its group"
        why = f"{whose} is held by {found.behind}, which must finish first"
        if queue.destination and found.last_error:
            why += f"; the last failure to reach the peer was {found.last_error}"
        return why, [f"diagnose {found.behind}"]
    if found.due_in:
        until = f"{to_datetime(found.due):%Y-%m-%d %H:%M:%S} UTC (in {found.due_in / SECOND:.1f} s)"
        return f"it is in back-off until {until}" if failed else f"it is delayed until {until}", []
    if queue.kind == "transfer":
        peer = queue.remote_manager
        if failed:
            return "it goes again after the destination's back-off", []
        if found.last_error:
            return (
                f"it waits for the peer {peer!r}; the last failure, which may be old, was {found.last_error}",
                [f"is the peer {peer!r} up, and its queue {queue.remote_queue!r} open?", run],
            )
        return (
            f"nobody has taken it from {name!r}: no process has tried to transfer it to {peer!r}",
            [f"is the peer connected, with connect({peer!r}, ...)?", run],
        )
    return (
        f"nobody has taken it from {name!r}{' again' if failed else ''}",
        [f"is there a listener or receiver on {name!r}, whose selector matches it?", run],
    )
