"""The hub's failures. All but ServiceFault roll the request back."""

from __future__ import annotations

from wsr_mq._model.errors import ApplicationError, JMSException


class InvalidRequestError(JMSException):
    """The message is not a valid request."""

    error_code = "invalid_request"


class ServiceUnavailableError(JMSException):
    """The service is unknown or stopped, or its destination is missing."""

    error_code = "service_unavailable"


class TransformError(JMSException):
    """A transformation of the request or the reply failed."""

    error_code = "transform_failed"


class SendError(JMSException):
    """The adapter's call, or the sending of the reply, failed."""

    error_code = "send_failed"


class UnreadableAnswerError(SendError):
    """The service answered, and so may have done its work. The request is rejected, and not sent again."""

    error_code = "unreadable_answer"


class ServiceFault(ApplicationError):
    """A service answered with a fault. A process may catch it; if none does, it is the reply."""

    service: str | None = None
    _origin = "process"  # or "service", "send" or "wait"

    @property
    def message(self) -> str:
        return str(self)
