"""The adapter for REST services and webhooks. Importing this needs no extra."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from wsr_mq._hosting import Context, Host
from wsr_mq._model.clock import Duration
from wsr_mq._model.errors import needs
from wsr_mq.hcsc._adapters import Adapter
from wsr_mq.hcsc._messages import Request

if TYPE_CHECKING:
    import ssl


class HttpAdapter(Adapter):
    """A synchronous service behind a URL, which may be a function of the request.

    It makes one request for each delivery. Bodies go and come back as JSON, text or bytes.

    A body of None is no content, unless `method` is POST, PUT or PATCH. A computed URL with `#`, or with a
    segment `.` or `..`, fails the send. Errors show only the URL's scheme, host and port.

    An answer's text is decoded by its byte order mark, else its charset, else as UTF-8. JSON with a
    repeated key, NaN or a number that a float would round counts as undecodable. A one-way call does not
    keep the content of a 4xx.
    """

    def __init__(
        self,
        url: str | Callable[[Request], str],
        *,
        method: str = "POST",
        headers: Mapping[str, str] | None = None,
        timeout: Duration = 30,
        ssl_context: ssl.SSLContext | None = None,
    ) -> None:
        with needs("http"):
            from wsr_mq.hcsc._rest import RestClient
        self._client = RestClient(url, method, {} if headers is None else headers, timeout, ssl_context)

    def __repr__(self) -> str:
        return f"HttpAdapter({self._client.shown_url}, method={self._client.method!r})"

    def _call(self, request: Request, context: Context) -> Any:
        return self._client.call(request, Host(context).now)
