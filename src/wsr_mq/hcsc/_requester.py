"""The calling side."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from wsr_mq import _hosting
from wsr_mq._hosting import Context, Session
from wsr_mq._manager import QueueManager
from wsr_mq._model.calls import CALL_ID, CANCEL, REPLY_QUEUE, SERVICE, SIGNAL
from wsr_mq._model.clock import Duration
from wsr_mq._model.codec import DEFAULT_PRIORITY, check_text, make_header
from wsr_mq._model.errors import IllegalStateError, MessageFormatError, located
from wsr_mq._model.message import Property
from wsr_mq._model.queue import check_name
from wsr_mq._model.selector import of_call
from wsr_mq.hcsc._messages import HUBS_OWN, OPERATION, Reply, check_call_id, read_reply


class Requester:
    """Calls services through `queue`, which is usually a transfer queue to the hub's reception.

    `reply_via` is the hub's queue for the replies, and `replies` the local queue that it leads to.
    Without them, calls are one-way.
    """

    def __init__(
        self, manager: QueueManager, queue: str, *, reply_via: str | None = None, replies: str | None = None
    ) -> None:
        self._manager = manager
        self._queue = check_name(queue, "queue")
        self._reply_via = None if reply_via is None else check_name(reply_via, "reply_via")
        self._replies = None if replies is None else check_name(replies, "replies")
        self._has_read = False

    @located
    def send(
        self,
        service: str,
        body: Any,
        operation: str | None = None,
        client_correlation_id: str | None = None,
        correlation_id: str | None = None,
        properties: Mapping[str, Property] | None = None,
        *,
        priority: int = DEFAULT_PRIORITY,
        ttl: Duration | None = None,
        delay: Duration | None = None,
        group: str | None = None,
        dedup_key: str | None = None,
        connection: Any = None,
        session: Session | Context | None = None,
    ) -> str:
        """Queues a call, and returns its client correlation id, which is generated if not given.

        The keywords are those of `send`, and `session` is a session or a context to send in. A duplicate
        returns the first call's id.
        """
        call_id = (
            _hosting.new_call_id(self._manager) if client_correlation_id is None else client_correlation_id
        )
        given = make_header({"properties": properties}).get("properties", {})
        layout = {
            **{name: value for name, value in given.items() if name not in HUBS_OWN},
            SERVICE: check_name(service, "the service", MessageFormatError),
            CALL_ID: check_call_id(call_id, MessageFormatError),
        }
        if operation is not None:
            layout[OPERATION] = check_name(operation, "the operation", MessageFormatError)
        if self._reply_via:
            layout[REPLY_QUEUE] = self._reply_via
            if client_correlation_id is not None:
                layout |= _hosting.token_for_repeat(
                    self._manager, self._queue, self._replies, call_id, session
                )
        options: _hosting.SendOptions = {
            "properties": layout,
            "correlation_id": correlation_id,
            "ttl": ttl,
            "delay": delay,
            "dedup_key": dedup_key,
        }
        if priority != DEFAULT_PRIORITY:  # otherwise a Message as the body keeps its own
            options["priority"] = priority
        if group is not None:
            options["group"] = group
        return _hosting.send_call(self._manager, self._queue, body, options, session, connection) or call_id

    @located
    def signal(
        self,
        call_id: str,
        name: str,
        body: Any = None,
        *,
        dedup_key: str | None = None,
        connection: Any = None,
        session: Session | Context | None = None,
    ) -> None:
        """Gives `body` to the call's `process.receive(name)`. One that comes early is kept.

        A signal or cancel belongs to the latest call with its id that reached the reception before it, or
        else to the first that comes. A finished call counts for as long as history has it. One that overtakes
        its request is kept until a day after that was due, if a `Requester` sent it. Any other for no call is
        retried, and dies. A signal that is still unread at the end is rejected to the dead queue.
        """
        name = check_name(name, "the signal's name", MessageFormatError)
        self._send_input(call_id, {SIGNAL: name}, body, dedup_key, connection, session)

    @located
    def cancel(
        self,
        call_id: str,
        *,
        dedup_key: str | None = None,
        connection: Any = None,
        session: Session | Context | None = None,
    ) -> None:
        """Keeps the call from starting, or has its next step or wait raise the fault `cancelled`.

        It finds its call as `signal` does, and even from the dead queue it keeps that call from starting. A
        cancel of a live instance that uses up `max_deliveries` stays on the reception, and is retried.

        It never interrupts a compensation. If it interrupts `result` or `first`, nothing is withdrawn until
        the function ends. Cancels that wait together count as one. A finished instance ignores a cancel.
        """
        self._send_input(call_id, {CANCEL: "true"}, None, dedup_key, connection, session)

    def _send_input(
        self,
        call_id: str,
        kind: dict[str, Property],
        body: Any,
        dedup_key: str | None,
        connection: Any,
        session: Session | Context | None,
    ) -> None:
        properties = {CALL_ID: check_call_id(call_id, MessageFormatError), **kind}
        options: _hosting.SendOptions = {}
        if dedup_key is not None:  # it counts for this call and this signal's name alone
            key = json.dumps([properties, check_text(dedup_key, "dedup_key")])
            options["dedup_key"] = "CSC " + hashlib.sha256(key.encode()).hexdigest()
        options["properties"] = properties | _hosting.announcement(self._manager, self._queue, call_id)
        _hosting.send_call(self._manager, self._queue, body, options, session, connection)

    @located
    def reply(self, call_id: str, timeout: Duration | None = None) -> Reply | None:
        """Receives the reply of the latest call with that id, or returns None at the timeout. None waits.

        A second send with the id is the latest call, even if the hub rejects it because a live instance has
        that id. The first call's reply then stays on the queue, where `receive` can take it.
        """
        if self._replies is None:
            raise IllegalStateError("this Requester has no queue to read: give it replies, and reply_via")
        check_call_id(call_id, MessageFormatError)
        if not self._has_read:
            self._has_read = _hosting.note_reply_queue(self._manager, self._replies)
        selector = of_call(call_id, _hosting.token_of_latest(self._manager, self._queue, call_id))
        message = self._manager.receive(self._replies, timeout=timeout, selector=selector)
        return read_reply(message) if message else None
