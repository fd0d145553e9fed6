"""The receiving end of transfers and inspections, as a WSGI application.

It knows a manager only as an `Inspector` and an `accept` function, and no server. Its limits bound the memory
of all requests together. The invariant: it reads nothing of a body before it has checked the token.
"""

from __future__ import annotations

import contextlib
import io
import re
import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from http import HTTPStatus
from operator import attrgetter
from typing import Any

from wsr_mq._model.clock import Clock
from wsr_mq._model.errors import ConfigurationError, JMSException, StoreError
from wsr_mq._model.inspection import Inspector
from wsr_mq._model.log import log
from wsr_mq._model.message import error_info
from wsr_mq._model.tokens import check_token, is_token
from wsr_mq._model.transfer import Parcel, Receipt
from wsr_mq._wire import inspection, mime, soap
from wsr_mq._wire.post import PeerError
from wsr_mq._wire.soap import CONTENT_TYPE, MessageId, WireFault

MAX_REQUEST = 96 * 2**20  # bytes; the largest body in base64, with the largest header
MAX_HELD = 256 * 2**20  # bytes of all the requests in progress together
_PIECE = 64 * 2**10
_LENGTH = re.compile("[0-9]{1,30}")
_EXTRA_HEADERS = {401: [("WWW-Authenticate", "Bearer")], 405: [("Allow", "POST")]}

Environ = Mapping[str, Any]
Messages = dict[MessageId, Parcel | WireFault]
Accept = Callable[[Sequence[Parcel], Collection[str]], list[Receipt]]


class App:
    """An inspection is told from a transfer by its Content-Type, so both work at any path."""

    def __init__(
        self,
        inspector: Inspector,
        clock: Clock,
        accept: Accept,
        queues: Collection[str],
        token: str | None,
        inspect_token: str | None,
    ) -> None:
        self.name = inspector.name
        self._inspector = inspector
        self._clock = clock
        self._accept = accept
        self._queues = queues
        self._token = None if token is None else check_token(token)
        self._inspect_token = None if inspect_token is None else check_token(inspect_token)
        if token is not None and token == inspect_token:
            raise ConfigurationError("token and inspect_token are equal, so a reader could write: give two")
        self._held: dict[object, int] = {}  # bytes, by request
        self._parsing = threading.Semaphore(4)  # a parsed envelope is several times its size
        self._inspecting = threading.Semaphore(4)  # apart, so that readers hold up no transfer

    def __call__(self, environ: Environ, start_response: Callable[..., object]) -> list[bytes]:
        kind = environ.get("CONTENT_TYPE", "").partition(";")[0].strip().lower()
        if self._inspect_token and kind == inspection.CONTENT_TYPE:
            code, data = self._inspect(environ)
        else:
            kind = CONTENT_TYPE
            code, data = self._transfer(environ)
        status = HTTPStatus(code)
        headers = [("Content-Type", kind), ("Content-Length", str(len(data)))]
        start_response(f"{status.value} {status.phrase}", headers + _EXTRA_HEADERS.get(status, []))
        return [] if environ["REQUEST_METHOD"] == "HEAD" else [data]

    def _inspect(self, environ: Environ) -> tuple[int, bytes]:
        try:
            if not _bears(environ, self._inspect_token):
                raise WireFault("the token is missing or wrong: give the server's inspect_token", status=401)
            if environ["REQUEST_METHOD"] != "POST":
                raise WireFault("an inspection is a POST: send one", status=405)
            with self._holding() as hold:
                request = _body(environ, hold, inspection.MAX_REQUEST)
                with self._inspecting:
                    return 200, inspection.answer(self._inspector, request)
        except WireFault as refusal:
            self._log_refusal(environ, refusal)
            return refusal.status, inspection.failure(PeerError(f"{refusal.text} (HTTP {refusal.status})"))

    def _transfer(self, environ: Environ) -> tuple[int, bytes]:
        outcomes: soap.Outcomes = {}
        try:
            self._admit(environ)
            with self._holding() as hold:
                outcomes = self._take(self._read(environ, hold))
            faults = filter(None, outcomes.values())
            fault = min(faults, key=attrgetter("status"), default=None)
        except WireFault as refusal:
            # A copy, because the traceback leads to the request's bytes and back to this frame.
            fault = WireFault(refusal.text, refusal.code, status=refusal.status)
            self._log_refusal(environ, fault)
        status = fault.status if fault else 200
        return status, soap.write_response(outcomes, fault)

    def _log_refusal(self, environ: Environ, fault: WireFault) -> None:
        keys = {"status": fault.status, "client": environ.get("REMOTE_ADDR"), "error": fault.text}
        log("warning", "http.refused", {"manager": self.name, **keys})

    def _admit(self, environ: Environ) -> None:
        if self._token and not _bears(environ, self._token):
            raise WireFault(
                "the token is missing or wrong: give the one that the server was given", status=401
            )
        if _bears(environ, self._inspect_token):
            raise WireFault("that token is for inspection only: send transfers without it", status=401)
        if not self._queues:
            raise WireFault("this server takes no transfers: list the queue in its queues", status=403)
        if environ["REQUEST_METHOD"] != "POST":
            raise WireFault("this is a WS-Reliability endpoint: POST an envelope to it", status=405)

    @contextlib.contextmanager
    def _holding(self) -> Iterator[Callable[[int], None]]:
        """Counts bytes as they arrive, so that a length that is only announced keeps nobody out."""
        request = object()

        def hold(size: int) -> None:
            self._held[request] = size
            if sum(self._held.copy().values()) > MAX_HELD:
                raise WireFault(
                    "too many large requests are in progress: try again", "soap:Server", status=503
                )

        try:
            yield hold
        finally:
            self._held.pop(request, None)

    def _read(self, environ: Environ, hold: Callable[[int], None]) -> Messages:
        parts = mime.unpack(environ.get("CONTENT_TYPE", ""), _body(environ, hold, MAX_REQUEST))
        defaults = {"manager": self.name, "sender": "http", "sent_at": self._clock._time()}
        if len(self._queues) == 1:
            [defaults["queue"]] = self._queues
        messages: Messages = {}
        with self._parsing:
            for data, charset in parts:
                id, message = soap.read_request(data, charset, defaults)
                messages.setdefault(id, message)  # of one id, the first counts
        return messages

    def _take(self, messages: Messages) -> soap.Outcomes:
        batch = [parcel for parcel in messages.values() if isinstance(parcel, Parcel)]
        try:
            receipts = self._accept(batch, self._queues) if batch else []
        except JMSException as error:
            info = error_info(error)
            if isinstance(error, StoreError):
                log("error", "store.failed", {"manager": self.name}, info)
            receipts = [Receipt(p.stream, p.number, "refused", info.type, info.text) for p in batch]
        faults = {(receipt.stream, receipt.number): soap.fault_of(receipt) for receipt in receipts}
        outcomes: dict[MessageId, WireFault | None] = {}
        for id, message in messages.items():
            if isinstance(message, WireFault):
                outcomes[id] = message
            else:
                outcomes[id] = faults[message.stream, message.number]
        return outcomes


def _bears(environ: Environ, token: str | None) -> bool:
    scheme, _, given = environ.get("HTTP_AUTHORIZATION", "").partition(" ")
    return token is not None and is_token(given.strip(), token) and scheme.lower() == "bearer"


def _body(environ: Environ, hold: Callable[[int], None], limit: int) -> bytes:
    length = _length(environ, limit)
    left = limit + 1 if length is None else length  # one byte more shows that it is over the limit
    body = io.BytesIO()
    try:
        while left:
            piece = environ["wsgi.input"].read(min(left, _PIECE))
            if not piece:
                break
            left -= body.write(piece)
            hold(body.tell())
    except OSError:
        raise WireFault("the request came too slowly or broke off: send it again", status=408) from None
    except ValueError:
        raise WireFault("the request's chunks are malformed or broke off: send it again") from None
    if left and length is not None:
        raise WireFault("the request is shorter than its Content-Length: send it again")
    _within_limit(body.tell(), limit)
    return body.getvalue()


def _length(environ: Environ, limit: int) -> int | None:
    """None if the server finds the body's end itself, as one that decodes chunks does."""
    if "HTTP_TRANSFER_ENCODING" not in environ and _LENGTH.fullmatch(environ.get("CONTENT_LENGTH", "")):
        return _within_limit(int(environ["CONTENT_LENGTH"]), limit)
    if environ.get("wsgi.input_terminated"):
        return None
    raise WireFault("the request has no valid Content-Length: give one", status=411)


def _within_limit(size: int, limit: int) -> int:
    if size > limit:
        raise WireFault(f"the request is over the limit of {limit // 2**20} MiB: send less", status=413)
    return size
