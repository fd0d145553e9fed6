"""What a handler can do during one delivery."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal

from structlog.typing import FilteringBoundLogger

from wsr_mq._delivery.transaction import TIME_IS_UP, Transaction
from wsr_mq._ledger.change import log_keys
from wsr_mq._ledger.ledger import Ledger
from wsr_mq._ledger.passage import publication_id
from wsr_mq._ledger.send import SendOptions
from wsr_mq._model.calls import STEP_ID
from wsr_mq._model.clock import Duration, micros
from wsr_mq._model.codec import make_header
from wsr_mq._model.errors import (
    Guard,
    IllegalStateError,
    InvalidDestinationError,
    MessageFormatError,
    located,
)
from wsr_mq._model.events import ANNOTATIONS, flattened
from wsr_mq._model.log import logger
from wsr_mq._model.message import Message
from wsr_mq._model.queue import MAX_NAME, Queue, check_choice
from wsr_mq._model.text import cut, text_of

if TYPE_CHECKING:
    from typing_extensions import Unpack

_FACT = 2000  # characters
_FACTS = 256  # of one delivery, each of whose events and log lines holds them all


class Context:
    """A handler's second argument. Its sends and enlisted writes commit together with the receive.

    It is valid until the handler returns, or its time is up. Each delivery has its own context variables.
    Threads are made on demand and shared between listeners, so a `threading.local` may not last from one
    message to the next. Handlers that still run from before a `stop` count toward `concurrency` after the
    next `start`.

    An instance of a handler class has one message at a time. It is replaced after a system exception, a
    timeout or a failed commit. An instance of a plain class stays on the thread that made it, so it may keep
    a connection there. It is dropped after 60 s idle.
    """

    def __init__(
        self, ledger: Ledger, transaction: Transaction, queue: Queue, is_stopping: Callable[[], bool]
    ) -> None:
        self._queue = queue  # as it was declared at the claim
        self._ledger = ledger
        self._is_stopping = is_stopping
        self._transaction = transaction
        self._row, self._message = transaction.taken[0]
        self._rollback_only = self._deferred = self._defers_queue = False
        self._wait: int | None = None
        self._over = False

    def _open(self) -> Transaction:
        self._check_live()
        self._transaction.check_changeable()
        return self._transaction

    def _check_live(self) -> None:
        if self._over:
            raise IllegalStateError(
                "this delivery is over: use a context only until its handler returns or its time is up",
                error_code="closed",
            )

    @property
    def stopping(self) -> bool:
        """Whether a stop has begun. A long handler can then save its progress, and `defer`."""
        return self._is_stopping()

    @located
    def send(self, queue: str, body: Any, **options: Unpack[SendOptions]) -> str:
        return self._open().send(queue, body, options)

    @located
    def reply(self, body: Any, **options: Unpack[SendOptions]) -> str:
        """Sends to the message's `reply_to`, with its correlation id or, if it has none, its id.

        For a copy from a topic, that is the publication's id.
        """
        message = self._message
        if message.reply_to is None:
            raise InvalidDestinationError(
                f"{message.id} has no reply_to: send it with one, or check before replying",
                error_code="no_reply_to",
            )
        options.setdefault(
            "correlation_id",
            publication_id(message.id) if message.correlation_id is None else message.correlation_id,
        )
        if STEP_ID in message.properties:  # by which a persistent process knows its reply
            given = options.get("properties", body.properties if isinstance(body, Message) else None)
            own = make_header({"properties": given}).get("properties", {})
            options["properties"] = {**own, STEP_ID: message.properties[STEP_ID]}
        return self.send(message.reply_to, body, **options)

    @located
    def enlist(self, fn: Callable[[Any], object]) -> None:
        """Runs `fn(connection)` inside the commit's own database transaction."""
        self._open().enlist(fn)

    @located
    def acknowledge(self, connection: Any) -> None:
        """Writes the receive and the sends so far into your open transaction, which then decides alone."""
        if self._transaction.deadline != TIME_IS_UP:  # which is a rollback, so that the caller's rows go too
            self._check_live()
        self._transaction.acknowledge(connection, mixed=self._deferred or self._rollback_only)

    @located
    def set_rollback_only(self, delay: Duration | None = None) -> None:
        """However the handler ends, the message is retried: after `delay`, or else after the back-off."""
        self._open()
        self._wait = None if delay is None else micros(delay, "delay")
        self._rollback_only, self._deferred = True, False

    @located
    def defer(self, delay: Duration, *, whole_queue: bool = False) -> None:
        """However the handler ends, its work is dropped and the message comes again after `delay`.

        That is no failure: the message keeps its place and its `delivery_count`. With `whole_queue`, no
        process takes any other message of the queue for that long either.

        Of this and `set_rollback_only`, the later call decides. A timeout overrides a deferral.
        """
        self._open()
        check_choice(whole_queue, "whole_queue", Literal[True, False])
        self._wait, self._deferred = micros(delay, "delay"), True
        self._defers_queue = whole_queue

    @located
    def reject(self, reason: str) -> None:
        """At the commit, the message goes to its dead queue instead of being acknowledged."""
        self._open().reject(self._message, reason)

    @located
    def annotate(self, /, **facts: object) -> None:
        """Adds facts to this delivery's log lines and events, whether or not it commits.

        A fact never replaces one of the library's keys. If structlog or `logging` uses its name, such as
        `event`, `level` or `name`, it is logged with an underscore after it. Control characters are escaped.
        """
        self._check_live()
        own = self._transaction.facts
        _check_names({*own.get(ANNOTATIONS, {}), *facts})
        own[ANNOTATIONS] = {**own.get(ANNOTATIONS, {}), **{name: _storable(v) for name, v in facts.items()}}

    def _log_keys(self) -> dict[str, Any]:
        return {
            **flattened(self._transaction.facts),
            **log_keys(self._row, self._transaction.thread),
            "manager": self._ledger.name,
        }

    @property
    def log(self) -> FilteringBoundLogger:
        """A structlog logger bound to the message's ids and the annotations so far."""
        return logger(self._log_keys())


def _check_names(names: set[str]) -> None:
    if len(names) > _FACTS:
        raise MessageFormatError(
            f"that makes {len(names)} annotations, and a delivery may have {_FACTS}: give fewer facts",
            error_code="too_large",
        )
    if any(len(name) > MAX_NAME for name in names):
        raise MessageFormatError(
            f"an annotation's name has over {MAX_NAME} characters: shorten it", error_code="too_large"
        )


def _storable(value: object) -> object:
    text = ""
    with Guard():
        text = json.dumps(value, allow_nan=False)
    return json.loads(text) if 0 < len(text) <= _FACT else cut(text_of(value), _FACT)
