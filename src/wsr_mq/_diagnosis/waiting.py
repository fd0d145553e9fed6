"""Why a message that has not failed for good is still on its queue."""

from __future__ import annotations

from wsr_mq._diagnosis.remedies import make_room
from wsr_mq._diagnosis.sources import Sources
from wsr_mq._model.clock import SECOND, to_datetime
from wsr_mq._model.events import DEFERRED, RETURNED, Event, WorkerInfo
from wsr_mq._model.flow import Limit, limits_in_words, wait_in_words
from wsr_mq._model.inspection import MOST_AHEAD, MessageStatus

_MORE_WORKERS = "raise the listener's concurrency, or start more processes"


def why_waiting(sources: Sources, event: Event, failures: int) -> tuple[str, list[str]]:
    """The reason, and what would move the message on."""
    found = sources.status(event)
    if not sources.answers(event.manager):
        return f"it was on {event.queue!r} when {event.manager!r} stopped answering", ["ask again"]
    if found is None:
        return f"it has just left {event.queue!r}", ["ask again"]
    why, checks = _reason(found, event, failures > 0)
    if found.ahead:
        count = "1 message" if found.ahead == 1 else f"{found.ahead:,} messages"
        if found.ahead >= MOST_AHEAD:
            count = f"at least {count}"
        why += f"; it is behind a backlog, with {count} ahead of it"
    queue = found.queue
    if queue.max_deliveries and failures >= queue.max_deliveries:
        room = make_room(queue.name, queue.dead_queue)
        checks.append(f"it is past max_deliveries with nowhere to go, so it is retried without end: {room}")
    return why, checks


def _reason(found: MessageStatus, last: Event, failed: bool) -> tuple[str, list[str]]:
    queue, name = found.queue, found.queue.name
    run = f"is a process running {last.manager!r} with start() or run()?"
    if found.state == "asleep" and (instance := found.instance):
        since = f"{instance.since:%Y-%m-%d %H:%M:%S} UTC"
        why = f"the process {instance.process!r} has waited since {since} for {instance.waiting_for}"
        return f"{why} (call {instance.client_correlation_id})", []
    if found.state == "asleep":
        return "it is kept until its instance reads it", []
    if found.state == "in flight":
        if found.lost:
            return "its consumer was lost, and it returns when the manager next runs", [run]
        if queue.kind == "transfer":
            return "it is being transferred now", []
        why, handlers = "it is being handled now", [(each.worker, each.stalled) for each in found.listeners]
        for info, _ in handlers:
            if last.message_id in info.handling:
                why += f", by pid {info.pid} on {info.host}"
        hung = "if the handler hangs, restart its process, and give the listener a time_limit"
        return f"{why}, and has run for {found.held_for / SECOND:.1f} s", [hung] if handlers else []
    if found.expired:
        return "it has expired, and leaves its queue when the manager next runs", [run]
    if queue.receive_paused:
        return f"the queue {name!r} is paused", [f"on {last.manager!r}: resume({name!r})"]
    if queue.reordering:
        why = f"`ordered` has changed on {name!r}, which first reorders, and lets the held messages end"
        return why, [run]
    if found.behind:
        whose = "its ordered queue" if queue.ordered else "its group"
        why = f"{whose} is held by {found.behind}, which must finish first"
        if queue.destination and found.last_error:
            why += f"; the last failure to reach the peer was {found.last_error}"
        return why, [f"diagnose {found.behind}"]
    if found.due_in:
        until = f"{to_datetime(found.due):%Y-%m-%d %H:%M:%S} UTC (in {found.due_in / SECOND:.1f} s)"
        if last.kind == DEFERRED:
            count = last.facts.get("deferrals", "?")
            what = "it, and the whole queue," if last.facts.get("whole_queue") else "it"
            if "try_failed" in last.facts:
                call = f"the call of {last.facts.get('service')!r}"
                return f"{call} is in back-off until {until}; last error: {last.facts['try_failed']}", []
            return f"its handler has deferred {what} until {until}; that was deferral {count}", []
        return f"it is in back-off until {until}" if failed else f"it is delayed until {until}", []
    if found.limited_by:
        return _limited(found, found.limited_by, last.manager)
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
    if found.waits_for:
        return found.waits_for, ["diagnose that message; a time_limit on its listener bounds the wait"]
    listeners = [(each.worker, each.stalled) for each in found.listeners]
    if listeners and all(stalled or len(info.handling) >= info.concurrency for info, stalled in listeners):
        return _all_busy(name, *listeners[0])
    limits = limits_in_words(queue.rate, queue.max_in_flight)
    if limits and listeners:  # a limit opens for a moment before each claim
        return (
            f"it waits its turn on {name!r}, which has a {' and a '.join(limits.values())}",
            [f"if the queue does not move: does a listener's selector on {name!r} match it?"],
        )
    since = ""
    if last.kind == RETURNED:
        since = " since a shutdown cut its delivery short, and returned it uncounted"
    if listeners:  # a worker is between two messages, or its selector leaves this one
        worker = next(info for info, stalled in listeners if not stalled)
        checks = [f"if the queue does not move: does a listener's selector on {name!r} match it?"]
        if found.ahead:
            checks.insert(0, _MORE_WORKERS)
        where = f"where pid {worker.pid} on {worker.host} listens"
        if since:
            where += f",{since}"
        return f"it waits its turn on {name!r}, {where}", checks
    again = since or (" again" if failed else "")
    return (
        f"nobody has taken it from {name!r}{again}",
        [f"is there a listener or receiver on {name!r}, whose selector matches it?", run],
    )


def _limited(found: MessageStatus, limit: Limit, manager: str) -> tuple[str, list[str]]:
    queue = found.queue
    why = f"it waits on {queue.name!r}, as {wait_in_words(limit, queue.rate, queue.max_in_flight)}"
    if limit == "deferral":
        remedy = f"if that is too long, on {manager!r}: resume({queue.name!r})"
        return f"{why} until {to_datetime(found.opens):%Y-%m-%d %H:%M:%S} UTC", [remedy]
    checks = [f"if what is behind it can take more, on {manager!r}: alter_queue({queue.name!r}, {limit}=...)"]
    if limit == "max_in_flight":
        held = {id: began for each in found.listeners for id, began in each.worker.handling.items()}
        if held:
            checks.insert(0, f"diagnose {min(held, key=held.__getitem__)}, which has been held the longest")
    return why, checks


def _all_busy(queue: str, worker: WorkerInfo, stalled: bool) -> tuple[str, list[str]]:
    where = f"pid {worker.pid} on {worker.host}"
    if stalled:
        why = f"the listener on {queue!r}, in {where}, has too many timed-out handlers that never ended"
        return why, [f"restart {where}, and give the calls that its handler makes a timeout"]
    longest = min(worker.handling, key=worker.handling.__getitem__)
    why = f"all workers on {queue!r} are busy; {where} has had {longest} the longest"
    return why, [f"diagnose {longest}", _MORE_WORKERS]
