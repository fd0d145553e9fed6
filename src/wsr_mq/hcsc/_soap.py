"""The adapter for SOAP services. Importing this needs no extra."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Literal

from wsr_mq._hosting import Context
from wsr_mq._model.clock import Duration
from wsr_mq._model.errors import ApplicationError, ConfigurationError, needs
from wsr_mq._model.queue import check_choice
from wsr_mq._model.text import cut, quoted
from wsr_mq.hcsc._adapters import Adapter
from wsr_mq.hcsc._errors import SendError
from wsr_mq.hcsc._messages import Request, idempotency_header

if TYPE_CHECKING:
    import ssl

Version = Literal["1.1", "1.2"]
ServerFaults = Literal["fault", "retry"]

_SERVER_CODE = re.compile(r"([^:]*:)?(Server|Receiver)(\.|$)")
_ACTION = re.compile(r'(?:(?!["\\])[ -~])*')  # what stays itself between an HTTP header's quotes


class SoapAdapter(Adapter):
    """A synchronous service behind a SOAP endpoint. It posts once for each delivery.

    The request's body is XML for the SOAP Body, or a whole envelope. The reply is the Body's content.

    A request that is not XML is never posted. Each element of the reply declares the namespaces in scope. A
    fault counts with any status but a redirect, and its fields are read in either version's words. Its
    detail is XML, or plain text if it has no element.

    A reply may be several elements, as with Axis and `multiRef`. A stylesheet sees each as a child of
    `/`. A 1xx status is skipped. Only gzip and deflate are decompressed, and must be whole.
    """

    def __init__(
        self,
        url: str,
        *,
        version: Version = "1.1",
        action: str | None = None,
        timeout: Duration = 30,
        headers: Mapping[str, str] | None = None,
        ssl_context: ssl.SSLContext | None = None,
        server_faults: ServerFaults = "fault",
    ) -> None:
        with needs("http"):
            from wsr_mq._wire.post import Poster, check_headers
            from wsr_mq.hcsc._envelope import call
        self._exchange = call
        self._retries = check_choice(server_faults, "server_faults", ServerFaults) == "retry"
        self._version = check_choice(version, "version", Version)
        headers = {**_soap_headers(version, action), **check_headers({} if headers is None else headers)}
        self._has_own_key = "idempotency-key" in map(str.lower, headers)
        self._poster = Poster(url, timeout=timeout, ssl_context=ssl_context, headers=headers)

    def __repr__(self) -> str:
        return f"SoapAdapter({self._poster.url!r}, version={self._version!r})"

    def _call(self, request: Request, context: Context) -> str:
        headers = {} if self._has_own_key else idempotency_header(request)
        try:
            return self._exchange(self._poster, request.body, self._version, headers)
        except ApplicationError as fault:
            if self._retries and fault.detail is None and _SERVER_CODE.match(fault.code or ""):
                raise SendError(
                    f"the service failed with {quoted(fault.code)} ({cut(str(fault), 300)}): check its log"
                ) from None
            raise


def _soap_headers(version: Version, action: str | None) -> dict[str, str]:
    if action is not None and not (isinstance(action, str) and _ACTION.fullmatch(action)):
        raise ConfigurationError(
            f"action is {quoted(action)}: give a URI without quotes, and percent-encode what is not ASCII"
        )
    if version == "1.1":
        return {"Content-Type": "text/xml; charset=utf-8", "SOAPAction": f'"{action or ""}"'}
    return {
        "Content-Type": "application/soap+xml; charset=utf-8" + (f'; action="{action}"' if action else "")
    }
