"""The hub's failures. All but ServiceFault roll the request back."""

from __future__ import annotations

from wsr_mq._model.errors import ApplicationError, JMSException
from wsr_mq._model.text import text_of


class InvalidRequestError(JMSException):
    """The message is not a valid request."""

    error_code = "invalid_request"


class ServiceUnavailableError(JMSException):
    """The service is unknown or stopped, or its destination is missing."""

    error_code = "service_unavailable"


class TransformError(JMSException):
    """A transformation of the request or the reply failed."""

    error_code = "transform_failed"
    answered = False  # whether it was the reply's, so that the call has been made
    _raw_reply: object = None  # if so, as the service gave it


class SendError(JMSException):
    """The adapter's call, or the sending of the reply, failed."""

    error_code = "send_failed"
    _retry_after: int | None = None  # the microseconds that the service asked for, in place of the back-off


class UnreadableAnswerError(SendError):
    """The service answered, and so may have done its work. The request is rejected, and not sent again."""

    error_code = "unreadable_answer"
    succeeded = False  # whether the status alone shows that it has, so that only the reply is lost


class ServiceFault(ApplicationError):
    """A service answered with a fault. A process may catch it; if none does, it is the reply."""

    service: str | None = None
    _origin = "process"  # or "service", "send" or "wait"

    @property
    def message(self) -> str:
        return str(self)


CALL_FAILURES = (ServiceUnavailableError, TransformError, SendError)  # those that `attempts` counts


class Stuck(BaseException):
    """No retry can mend this, so the request dies at once. A process's `except Exception` does not see it."""

    def __init__(self, text: str, traceback: str = "") -> None:
        super().__init__(text)
        self.traceback = traceback  # of the true cause


class Mismatch(Stuck):
    """The code no longer makes the steps that are recorded."""


def retry_after(error: BaseException) -> int | None:
    return error._retry_after if isinstance(error, SendError) else None


def unstorable(what: str, error: Exception) -> Stuck:
    return Stuck(f"{what} cannot be stored: {error}")


def fault_of(error: ApplicationError, service: str | None, origin: str) -> ServiceFault:
    fault = ServiceFault(text_of(error), code=error.code, actor=error.actor, detail=error.detail)
    fault.service, fault._origin = service, origin
    return fault


def as_fault(error: ApplicationError, process: str) -> ServiceFault:
    """Of an error that a process has let out."""
    return error if isinstance(error, ServiceFault) else fault_of(error, process, "process")


def cancelled(hub: str, service: str | None) -> ServiceFault:
    return fault_of(ApplicationError("the call was cancelled", code="cancelled", actor=hub), service, "wait")


def send_failed(error: object, hub: str, service: str) -> ServiceFault:
    return fault_of(ApplicationError(str(error), code="send_failed", actor=hub), service, "send")
