"""A peer at a URL. Only what a Response header acknowledges by group and number counts as delivered."""

from __future__ import annotations

import ssl
from collections.abc import Sequence

import attrs

from wsr_mq._model.clock import Duration
from wsr_mq._model.errors import JMSException
from wsr_mq._model.message import error_info
from wsr_mq._model.text import cut
from wsr_mq._model.tokens import check_token
from wsr_mq._model.transfer import Parcel, Receipt
from wsr_mq._wire import envelope, mime, response
from wsr_mq._wire.post import Answer, Poster
from wsr_mq._wire.soap import Fault, open_envelope

_MAX_ANSWER = 4 * 2**20  # bytes; enough for a different fault for each message of a batch


class PeerError(JMSException):
    """The server answered, but not with an acknowledgement or the result of an inspection."""

    error_code = "bad_answer"


class Client:
    def __init__(
        self, url: str, token: str | None, ssl_context: ssl.SSLContext | None, timeout: Duration
    ) -> None:
        headers = {"SOAPAction": '""'}
        if token is not None:
            headers["Authorization"] = f"Bearer {check_token(token)}"
        self._token = token
        self._poster = Poster(url, timeout=timeout, ssl_context=ssl_context, headers=headers)

    def close(self) -> None:
        self._poster.close()

    def accept(self, batch: Sequence[Parcel]) -> list[Receipt]:
        answer = self._post(batch)
        if answer.status != 413:
            return self._receipts(batch, answer)
        if len(batch) > 1:
            return self._in_halves(batch[: len(batch) // 2], batch[len(batch) // 2 :])
        text = (
            f"{self._poster.url} refuses a body of {len(batch[0].body):,} bytes as too large (HTTP 413): "
            "raise the limit of the proxy before it, and redrive"
        )
        return [Receipt(batch[0].stream, batch[0].number, "rejected", "MessageFormatError", text)]

    def _post(self, batch: Sequence[Parcel]) -> Answer:
        content_type, body = mime.pack([envelope.write(parcel) for parcel in batch])
        return self._poster.post(body, {"Content-Type": content_type}, _MAX_ANSWER, repeatable=True)

    def _in_halves(self, first: Sequence[Parcel], second: Sequence[Parcel]) -> list[Receipt]:
        """The second half must not overtake a message of the first that will be tried again."""
        receipts = self.accept(first)
        if len(receipts) < len(first):
            return receipts
        obstacle = next((receipt for receipt in receipts if receipt.outcome == "refused"), None)
        if not obstacle:
            try:
                return receipts + self.accept(second)
            except JMSException as error:
                info = error_info(error)
                obstacle = Receipt("", 0, "refused", info.type, info.text)
        return receipts + [attrs.evolve(obstacle, stream=p.stream, number=p.number) for p in second]

    def _receipts(self, batch: Sequence[Parcel], answer: Answer) -> list[Receipt]:
        sent = {envelope.message_id(parcel): parcel for parcel in batch}
        try:
            entries, body = open_envelope(answer.data, mime.charset_of(answer.content_type))
            outcomes = response.read(entries, sent)
            cause = response.fault_text(body)  # a gateway's may quote the token that it refuses
            cause = cut(cause.replace(self._token, "***") if self._token else cause, 500)
        except Fault:  # its text could quote the answer, and the answer could quote the token
            outcomes, cause = {}, ""
        if not (outcomes if answer.status == 200 else any(outcomes.values())):
            raise PeerError(
                f"{self._poster.url} answered HTTP {answer.status}: {cause or _advice(answer.status)}"
            )
        return [
            response.receipt_of(sent[id].stream, sent[id].number, fault) for id, fault in outcomes.items()
        ]


def _advice(status: int) -> str:
    if status in (401, 403):
        return "check the token"
    if 300 <= status < 400:
        return "redirects are not followed, so give connect() the final URL"
    return "that is not an acknowledgement, so check that the URL leads to a running wsr_mq server"
