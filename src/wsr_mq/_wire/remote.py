"""An `Inspector` at a URL. Each of its errors is a JMSException whose text names the URL."""

from __future__ import annotations

import functools
import re
import ssl
from collections.abc import Callable
from typing import Any

from wsr_mq._model.clock import Duration
from wsr_mq._model.errors import ConfigurationError, JMSException
from wsr_mq._model.text import cut, printable
from wsr_mq._model.tokens import check_token
from wsr_mq._wire import calls, values
from wsr_mq._wire.client import PeerError
from wsr_mq._wire.post import Answer, NetworkError, Poster
from wsr_mq._wire.soap import MQ
from wsr_mq._wire.values import Malformed


class RemoteInspector:
    def __init__(self, url: str, token: str, ssl_context: ssl.SSLContext | None, timeout: Duration) -> None:
        headers = {"Authorization": f"Bearer {check_token(token)}", "Content-Type": calls.CONTENT_TYPE}
        self._token = token
        self._poster = Poster(url, timeout=timeout, ssl_context=ssl_context, headers=headers)
        self._name: str | None = None
        self.url = self._poster.url  # safe to show

    def __repr__(self) -> str:
        return f"<RemoteInspector {self.url}>"

    def close(self) -> None:
        self._poster.close()

    @property
    def name(self) -> str:
        if self._name is None:  # not cached_property, whose lock before Python 3.12 all remotes would share
            self._name = self._ask("name")
        return self._name

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name not in calls.calls():
            raise AttributeError(name)
        return functools.partial(self._ask, name)

    def _ask(self, name: str, /, *args: object, **kwargs: object) -> Any:
        call = calls.calls()[name]
        answer = self._post(calls.Request(name, dict(call.signature.bind(*args, **kwargs).arguments)))
        try:
            reply = values.reader(dict[str, Any])(values.loads(answer.data))
            if answer.status == 200 and "result" in reply:
                return call.result(reply["result"])
            if "error" not in reply:
                raise Malformed("it has no result")
            error = self._error(values.reader(calls.Failure)(reply["error"]))
        except Malformed as flaw:
            error = PeerError(f"{self.url} answered HTTP {answer.status}: {_advice(answer, flaw)}")
        raise error

    def _post(self, request: calls.Request) -> Answer:
        try:
            data = values.dumps(request)
        except (TypeError, ValueError) as error:
            raise ConfigurationError(
                f"an argument for {self.url} is not valid ({error}): correct it"
            ) from None
        if len(data) > calls.MAX_REQUEST:
            raise ConfigurationError(
                f"the call to {self.url} is over the limit of {calls.MAX_REQUEST:,} bytes: ask for less"
            )
        try:
            return self._poster.post(data, {}, calls.MAX_ANSWER, repeatable=True)
        except NetworkError as error:
            text = self.url.join(map(self._safe, str(error).split(self.url)))
            linked = None if self._token in repr(error.linked_exception) else error.linked_exception
            failed = NetworkError(text, error_code=error.error_code, linked_exception=linked)
        raise failed  # out here, so that the first error is not its context

    def _error(self, failure: calls.Failure) -> JMSException:
        return calls.ERRORS.get(failure.type, JMSException)(
            f"{self.url} answered: {self._safe(failure.text)}",
            error_code=self._safe(failure.code),
            manager=failure.manager,
            queue=failure.queue,
        )

    def _safe(self, text: str) -> str:
        """A peer's words, which may quote the token. A short token is not looked for inside words."""
        pattern = (
            re.escape(self._token) if len(self._token) > 5 else rf"(?<!\w){re.escape(self._token)}(?!\w)"
        )
        return printable(cut(re.sub(pattern, "***", text), 2000))


def _advice(answer: Answer, flaw: Malformed) -> str:
    if answer.status != 200 and MQ[1:-1].encode() in answer.data:
        return (
            "it takes transfers but offers no inspection: give its server an inspect_token, "
            "and first upgrade it if it runs wsr_mq 0.1.0"
        )
    if answer.status in (401, 403):
        return "check the token, which must be the server's inspect_token"
    if 300 <= answer.status < 400:
        return "redirects are not followed, so give the final URL"
    return (
        f"that is no answer to an inspection ({flaw}), so check that the URL leads to a running wsr_mq "
        "server, and that this release is not too old for it"
    )
