"""How the hub reaches a service. An ApplicationError is the service's fault; any other is a failed send."""

from __future__ import annotations

import abc
from collections.abc import Callable
from typing import Any, ClassVar

import attrs

from wsr_mq._hosting import Context, Host, SendOptions
from wsr_mq._model.calls import STEP_ID
from wsr_mq._model.errors import InvalidDestinationError
from wsr_mq._model.queue import check_name
from wsr_mq._model.user_code import check_plain_function
from wsr_mq.hcsc._errors import ServiceUnavailableError
from wsr_mq.hcsc._messages import OPERATION, Request, passed_on, step_id_of


class Adapter(abc.ABC):
    _answers: ClassVar[bool] = True

    @property
    def _replies_later(self) -> bool:
        return False

    @abc.abstractmethod
    def _call(self, request: Request, context: Context) -> Any: ...


@attrs.frozen
class QueueAdapter(Adapter):
    """An asynchronous service: a listener behind a queue of the hub's manager.

    With `reply_via`, the component's queue that leads to the reception, a persistent process waits for its
    reply. Unless `inherit_expiry` is false, the component's message expires when the request would have.

    That message has the request's priority and group. It has its own queue's `ttl` if the request has no
    expiry, if `inherit_expiry` is false, or if a persistent process sent it. A step's message expires at the
    step's deadline at the latest.
    """

    queue: str = attrs.field(validator=lambda _, __, name: check_name(name, "the adapter's queue"))
    reply_via: str | None = attrs.field(
        default=None,
        kw_only=True,
        validator=lambda _, __, name: name is None or check_name(name, "reply_via"),
    )
    inherit_expiry: bool = attrs.field(default=True, kw_only=True)
    _answers: ClassVar[bool] = False

    @property
    def _replies_later(self) -> bool:
        return self.reply_via is not None

    def _call(self, request: Request, context: Context) -> None:
        properties, message = passed_on(request), request.message
        if request.operation:
            properties[OPERATION] = request.operation
        if self.reply_via:
            properties[STEP_ID] = step_id_of(request)
        options: SendOptions = {
            "properties": properties,
            "correlation_id": message.correlation_id,
            "priority": message.priority,
            "group": message.group,
            "reply_to": self.reply_via,
        }
        try:
            Host(context).send(
                self.queue, request.body, options, message.expires_at if self.inherit_expiry else None
            )
        except InvalidDestinationError as error:
            raise ServiceUnavailableError(
                f"the service {request.service!r} has no destination: {error}",
                error_code="no_destination",
                queue=self.queue,
                linked_exception=error,
            ) from error


@attrs.frozen
class CallAdapter(Adapter):
    """A synchronous service: `function(request)` returns the reply's body."""

    function: Callable[[Request], Any] = attrs.field(
        validator=lambda _, __, function: check_plain_function(function, "CallAdapter")
    )

    def _call(self, request: Request, context: Context) -> Any:
        return self.function(request)
