"""A peer at a URL: the sending end of a transfer.

It knows parcels and receipts, and nothing of queues or retries. The invariant: a receipt says "accepted" only
if a Response header acknowledges that group and number. A proxy's bare 200 is an error.
"""

from __future__ import annotations

import ssl
from collections.abc import Sequence

from wsr_mq._model.clock import Duration
from wsr_mq._model.errors import JMSException
from wsr_mq._model.message import error_info
from wsr_mq._model.text import cut
from wsr_mq._model.tokens import check_token
from wsr_mq._model.transfer import Parcel, Receipt
from wsr_mq._wire import mime, soap
from wsr_mq._wire.post import Answer, PeerError, Poster
from wsr_mq._wire.soap import WireFault

_MAX_ANSWER = 4 * 2**20  # bytes; enough for a different fault for each message of a batch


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
        """A batch that the server or a proxy finds too large is split, down to single messages."""
        answer = self._post(batch)
        if answer.status != 413:
            return self._receipts(batch, answer)
        if len(batch) > 1:
            middle = len(batch) // 2
            return self._in_halves(batch[:middle], batch[middle:])
        [parcel] = batch
        text = (
            f"{self._poster.url} refuses a body of {len(parcel.body):,} bytes as too large (HTTP 413): "
            "raise the limit of the proxy before it, and redrive"
        )
        return [
            Receipt(parcel.stream, parcel.number, "rejected", error_type="MessageFormatError", error=text)
        ]

    def _post(self, batch: Sequence[Parcel]) -> Answer:
        content_type, body = mime.pack([soap.write_request(parcel) for parcel in batch])
        return self._poster.post(body, {"Content-Type": content_type}, _MAX_ANSWER, repeatable=True)

    def _in_halves(self, first: Sequence[Parcel], second: Sequence[Parcel]) -> list[Receipt]:
        """The second half must not overtake a message of the first that will be tried again."""
        receipts = self.accept(first)
        if len(receipts) < len(first):
            return receipts
        refusals = [receipt for receipt in receipts if receipt.outcome == "refused"]
        if refusals:
            error_type, text = refusals[0].error_type, refusals[0].error
        else:
            try:
                return receipts + self.accept(second)
            except JMSException as error:
                info = error_info(error)
                error_type, text = info.type, info.text
        for parcel in second:
            receipts.append(Receipt(parcel.stream, parcel.number, "refused", error_type, text))
        return receipts

    def _receipts(self, batch: Sequence[Parcel], answer: Answer) -> list[Receipt]:
        sent = {soap.message_id(parcel): parcel for parcel in batch}
        try:
            entries, body = soap.open_envelope(answer.data, mime.charset_of(answer.content_type))
            outcomes = soap.read_response(entries, sent)
            cause = soap.fault_text(body)
        except WireFault:  # its text could quote the answer, and the answer could quote the token
            outcomes, cause = {}, ""
        # An error status is believed only if some message's fault explains it.
        understood = bool(outcomes) if answer.status == 200 else any(outcomes.values())
        if not understood:
            if self._token:  # a gateway's fault may quote the token that it refuses
                cause = cause.replace(self._token, "***")
            cause = cut(cause, 500) or _advice(answer.status)
            raise PeerError(f"{self._poster.url} answered HTTP {answer.status}: {cause}")
        return [soap.receipt_of(sent[id].stream, sent[id].number, fault) for id, fault in outcomes.items()]


def _advice(status: int) -> str:
    if status in (401, 403):
        return "check the token"
    if 300 <= status < 400:
        return "redirects are not followed, so give connect() the final URL"
    return "that is not an acknowledgement, so check that the URL leads to a running wsr_mq server"
