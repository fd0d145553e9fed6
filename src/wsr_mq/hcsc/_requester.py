"""The calling side."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from wsr_mq import _hosting
from wsr_mq._hosting import Context, Session
from wsr_mq._manager import QueueManager
from wsr_mq._model.calls import CALL_ID, CANCEL, SERVICE, SIGNAL
from wsr_mq._model.clock import Duration
from wsr_mq._model.codec import make_header
from wsr_mq._model.errors import IllegalStateError, MessageFormatError, located
from wsr_mq._model.message import DEFAULT_PRIORITY, Property
from wsr_mq._model.queue import check_name
from wsr_mq._model.selector import of_call
from wsr_mq.hcsc._messages import OPERATION, REPLY_QUEUE, Reply, check_call_id, read_reply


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
        layout = {
            **make_header({"properties": properties}).get("properties", {}),
            SERVICE: check_name(service, "the service", MessageFormatError),
            CALL_ID: check_call_id(call_id, MessageFormatError),
        }
        if operation is not None:
            layout[OPERATION] = check_name(operation, "the operation", MessageFormatError)
        if self._reply_via:
            layout[REPLY_QUEUE] = self._reply_via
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
    def signal(self, call_id: str, name: str, body: Any = None) -> None:
        """Gives `body` to the call's `process.receive(name)`. One that comes early is kept."""
        name = check_name(name, "the signal's name", MessageFormatError)
        properties = {CALL_ID: check_call_id(call_id, MessageFormatError), SIGNAL: name}
        self._manager.send(self._queue, body, properties=properties)

    @located
    def cancel(self, call_id: str) -> None:
        """Has the call's present or next wait raise a fault with the code `cancelled`."""
        properties = {CALL_ID: check_call_id(call_id, MessageFormatError), CANCEL: "true"}
        self._manager.send(self._queue, None, properties=properties)

    @located
    def reply(self, call_id: str, timeout: Duration | None = None) -> Reply | None:
        """Receives the call's reply, or returns None at the timeout. None waits, 0 does not."""
        if self._replies is None:
            raise IllegalStateError("this Requester is one-way: give it reply_via and replies")
        selector = of_call(check_call_id(call_id, MessageFormatError))
        message = self._manager.receive(self._replies, timeout=timeout, selector=selector)
        return read_reply(message) if message else None
