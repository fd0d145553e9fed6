"""The receiving end of posts, transfers and inspections, as a WSGI application.

It knows a manager only as an `Inspector` and two functions, and no server. Its limits bound the memory of all
requests together. The invariant: it reads nothing of a body before it has checked the token.
"""

from __future__ import annotations

import contextlib
import io
import re
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from http import HTTPStatus
from operator import attrgetter
from typing import Any

from wsr_mq._ledger.change import unknown_queue
from wsr_mq._model.access import Access
from wsr_mq._model.clock import Clock
from wsr_mq._model.codec import MAX_BODY
from wsr_mq._model.errors import ConfigurationError, JMSException, StoreError
from wsr_mq._model.inspection import Inspector
from wsr_mq._model.log import log
from wsr_mq._model.message import error_info
from wsr_mq._model.queue import MAX_NAME
from wsr_mq._model.text import cut
from wsr_mq._model.tokens import check_token, is_token
from wsr_mq._model.transfer import Parcel, Receipt
from wsr_mq._wire import bodies, inspection, mime, plain, soap
from wsr_mq._wire.post import PeerError
from wsr_mq._wire.soap import CONTENT_TYPE, MessageId, WireFault

MAX_REQUEST = 96 * 2**20  # bytes; the largest body in base64, with the largest header
MAX_HELD = 256 * 2**20  # bytes of all the requests in progress together
_PIECE = 64 * 2**10
_LENGTH = re.compile("[0-9]{1,30}")
_EXTRA_HEADERS = {
    401: [("WWW-Authenticate", "Bearer")],
    405: [("Allow", "POST")],
    429: [("Retry-After", "1")],
}

Environ = Mapping[str, Any]
Messages = dict[MessageId, Parcel | WireFault]
Accept = Callable[[Sequence[Parcel], Access], list[Receipt]]
Post = Callable[[Access, str, Any, dict[str, Any], dict[str, str] | None], str]


class App:
    """A post is told by its path. An inspection is told by its Content-Type, and all else is a transfer.

    `peers` has each token's access. The token None lets in anyone.
    """

    def __init__(
        self,
        inspector: Inspector,
        clock: Clock,
        accept: Accept,
        post: Post,
        peers: Mapping[str | None, Access],
        inspect_token: str | None,
    ) -> None:
        self.name = inspector.name
        self._inspector = inspector
        self._clock = clock
        self._accept = accept
        self._send = post
        self._peers = peers
        self._inspect_token = None if inspect_token is None else check_token(inspect_token)
        if inspect_token is not None and inspect_token in peers:
            raise ConfigurationError("token and inspect_token are equal, so a reader could write: give two")
        self._held: dict[object, int] = {}  # bytes, by request
        self._parsing = threading.Semaphore(4)  # a parsed envelope is several times its size
        self._parsing_long_post = threading.Lock()  # and so is a long post's text, with its keys
        self._inspecting = threading.Semaphore(4)  # apart, so that readers hold up no transfer

    def __call__(self, environ: Environ, start_response: Callable[..., object]) -> list[bytes]:
        kind = environ.get("CONTENT_TYPE", "").partition(";")[0].strip().lower()
        if self._inspect_token and kind == inspection.CONTENT_TYPE:
            code, data = self._inspect(environ)
        elif plain.is_post(environ):
            code, data = self._post(environ, kind)
            kind = plain.CONTENT_TYPE
        else:
            kind = CONTENT_TYPE
            code, data = self._transfer(environ)
        status = HTTPStatus(code)
        headers = [("Content-Type", kind), ("Content-Length", str(len(data)))]
        start_response(f"{status.value} {status.phrase}", headers + _EXTRA_HEADERS.get(status, []))
        return [] if environ["REQUEST_METHOD"] == "HEAD" else [data]

    def _inspect(self, environ: Environ) -> tuple[int, bytes]:
        try:
            _refuse_web_pages(environ)
            if not _bears(environ, self._inspect_token):
                raise WireFault("the token is missing or wrong: give the server's inspect_token", status=401)
            if environ["REQUEST_METHOD"] != "POST":
                raise WireFault("an inspection is a POST: send one", status=405)
            with self._holding() as hold:
                request = _body(environ, hold, inspection.MAX_REQUEST)
                with self._inspecting:
                    return 200, inspection.answer(self._inspector, request)
        except WireFault as refusal:
            self._log_refusal(environ, refusal.status, refusal.text)
            return refusal.status, inspection.failure(PeerError(f"{refusal.text} (HTTP {refusal.status})"))

    def _post(self, environ: Environ, media_type: str) -> tuple[int, bytes]:
        try:
            return 201, plain.answer(id=self._take_post(environ, media_type))
        except WireFault as refusal:
            status, code, text = refusal.status, plain.CODE_BY_STATUS[refusal.status], refusal.text
        except JMSException as error:
            status, code, text = plain.status_of(error), error.error_code, str(error)
            if isinstance(error, StoreError):
                log("error", "store.failed", {"manager": self.name}, error_info(error))
        self._log_refusal(environ, status, text)
        return status, plain.answer(error=code, message=text)

    def _take_post(self, environ: Environ, media_type: str) -> str:
        access = self._admit(environ)
        if environ["REQUEST_METHOD"] != "POST":
            raise WireFault("a queue only takes messages: POST one to it", status=405)
        queue = plain.queue_of(environ)
        if queue not in access.queues:
            raise unknown_queue(cut(queue, MAX_NAME))
        plain.check_content(environ, media_type)
        options = plain.options_of(environ)
        with self._holding() as hold:
            data = _body(environ, hold, MAX_BODY)
            is_long = len(data) > soap.SMALL
            with self._parsing_long_post if is_long else contextlib.nullcontext():
                body = bodies.decode(environ.get("CONTENT_TYPE", ""), data, only_to_send=True)
                return self._send(access, queue, body, options, plain.trace_context_of(environ))

    def _transfer(self, environ: Environ) -> tuple[int, bytes]:
        outcomes: soap.Outcomes = {}
        try:
            access = self._admit(environ)
            if not access.queues:
                raise WireFault("this server takes no transfers: list the queue in its queues", status=403)
            if environ["REQUEST_METHOD"] != "POST":
                raise WireFault("this is a WS-Reliability endpoint: POST an envelope to it", status=405)
            with self._holding() as hold:
                outcomes = self._take(self._read(environ, hold, access), access)
            faults = filter(None, outcomes.values())
            fault = min(faults, key=attrgetter("status"), default=None)
        except WireFault as refusal:
            # A copy, because the traceback leads to the request's bytes and back to this frame.
            fault = WireFault(refusal.text, refusal.code, status=refusal.status)
            self._log_refusal(environ, fault.status, fault.text)
        status = fault.status if fault else 200
        return status, soap.write_response(outcomes, fault)

    def _log_refusal(self, environ: Environ, status: int, text: str) -> None:
        keys = {"status": status, "client": environ.get("REMOTE_ADDR"), "error": text}
        log("warning", "http.refused", {"manager": self.name, **keys})

    def _admit(self, environ: Environ) -> Access:
        _refuse_web_pages(environ)
        matches = [access for token, access in self._peers.items() if token is None or _bears(environ, token)]
        if not matches:
            raise WireFault(
                "the token is missing or wrong: give the one that the server was given", status=401
            )
        if _bears(environ, self._inspect_token):
            raise WireFault("that token is for inspection only: send transfers without it", status=401)
        return matches[0]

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

    def _read(self, environ: Environ, hold: Callable[[int], None], access: Access) -> Messages:
        parts = mime.unpack(environ.get("CONTENT_TYPE", ""), _body(environ, hold, MAX_REQUEST))
        defaults = {"manager": self.name, "sender": access.peer or "http", "sent_at": self._clock._time()}
        if len(access.queues) == 1:
            [defaults["queue"]] = access.queues
        messages: Messages = {}
        with self._parsing:
            for data, charset in parts:
                id, message = soap.read_request(data, charset, defaults, access.peer)
                messages.setdefault(id, message)  # of one id, the first counts
        return messages

    def _take(self, messages: Messages, access: Access) -> soap.Outcomes:
        batch = [parcel for parcel in messages.values() if isinstance(parcel, Parcel)]
        try:
            receipts = self._accept(batch, access) if batch else []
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


def _refuse_web_pages(environ: Environ) -> None:
    """Any page that a browser shows could post to a server on loopback."""
    if "HTTP_ORIGIN" in environ:
        raise WireFault("the request has an Origin, so a web page sent it: send it from a server", status=403)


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
    if length is None and not body.tell() and "HTTP_TRANSFER_ENCODING" not in environ:
        raise _no_length()  # gunicorn reads nothing of such a request, whatever follows its headers
    _within_limit(body.tell(), limit)
    return body.getvalue()


def _length(environ: Environ, limit: int) -> int | None:
    """None if the server finds the body's end itself, as one that decodes chunks does."""
    if "HTTP_TRANSFER_ENCODING" not in environ and _LENGTH.fullmatch(environ.get("CONTENT_LENGTH", "")):
        return _within_limit(int(environ["CONTENT_LENGTH"]), limit)
    if environ.get("wsgi.input_terminated"):
        return None
    raise _no_length()


def _no_length() -> WireFault:
    return WireFault("the request has no valid Content-Length: give one", status=411)


def _within_limit(size: int, limit: int) -> int:
    if size > limit:
        raise WireFault(f"the request is over the limit of {limit // 2**20} MiB: send less", status=413)
    return size
