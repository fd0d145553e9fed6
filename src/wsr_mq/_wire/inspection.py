"""An `Inspector` over HTTP, as docs/wire.md describes it: calls as JSON, the answering end and the client.

Names, arguments and results all come from the `Inspector` protocol and its type
hints, so a new member needs no code here, and a peer can reach nothing outside the protocol.

The invariant: only a type hint says which class is built. A peer names none, except an error from `ERRORS`.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import json
import re
import ssl
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from operator import attrgetter
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import attrs

from wsr_mq._model import errors
from wsr_mq._model.clock import Duration
from wsr_mq._model.errors import ConfigurationError, JMSException, StoreError
from wsr_mq._model.events import Event, Instance, QueueStats, ScheduleInfo, WorkerInfo
from wsr_mq._model.inspection import Held, Inspector, InstancePage, InstanceQuery, Listening, Vitals
from wsr_mq._model.log import log
from wsr_mq._model.message import error_info
from wsr_mq._model.text import cut, printable, quoted, type_name
from wsr_mq._model.tokens import check_token
from wsr_mq._wire.post import Answer, NetworkError, PeerError, Poster
from wsr_mq._wire.soap import MQ

CONTENT_TYPE = "application/vnd.wsr-mq.inspect+json"
MAX_REQUEST = 2**20  # bytes
MAX_ANSWER = 32 * 2**20  # bytes
_NO_SUCH_CALL = "this release has no call"

ERRORS: Mapping[str, type[JMSException]] = {
    cls.__name__: cls
    for cls in (*vars(errors).values(), PeerError, NetworkError)
    if isinstance(cls, type) and issubclass(cls, JMSException)
}


@attrs.frozen
class Question:
    """What a client sends: the name of a member of the protocol, and its arguments."""

    call: str
    arguments: dict[str, Any] = attrs.field(factory=dict)


@attrs.frozen
class Failure:
    """What a server sends in place of a result."""

    type: str  # a key of ERRORS, unless a later release sent it
    code: str
    text: str
    manager: str | None = None
    queue: str | None = None


@attrs.frozen
class Member:
    """A method or property of the protocol."""

    is_property: bool
    signature: inspect.Signature  # without self
    argument_hints: Mapping[str, Any]
    result_hint: Any


@functools.cache
def members() -> Mapping[str, Member]:
    """The protocol's members, and so nothing else that an inspector may have."""
    return {name: _describe(member) for name, member in vars(Inspector).items() if not name.startswith("_")}


def _describe(member: Any) -> Member:
    is_property = isinstance(member, property)
    function = member.fget if is_property else member
    hints = get_type_hints(function)
    result_hint = hints.pop("return")
    return Member(
        is_property=is_property,
        signature=inspect.signature(functools.partial(function, None)),
        argument_hints=hints,
        result_hint=result_hint,
    )


# The answering end.


def answer(inspector: Inspector, data: bytes) -> bytes:
    """Runs one call. Whatever it raises becomes a failure in the answer."""
    try:
        reply = dumps({"result": _run(inspector, data)})
    except JMSException as error:
        if isinstance(error, StoreError):
            log("error", "store.failed", {"manager": inspector.name}, error_info(error))
        return failure(error)
    except Exception as error:
        log("error", "http.failed", {"manager": inspector.name}, error_info(error))
        return failure(PeerError(f"the call failed with {type_name(error)}: see http.failed in its log"))
    if len(reply) > MAX_ANSWER:
        text = f"the answer is over the limit of {MAX_ANSWER:,} bytes: ask for less, or open the store itself"
        return failure(NetworkError(text, error_code="too_large"))
    return reply


def failure(error: JMSException) -> bytes:
    known = next(cls.__name__ for cls in type(error).__mro__ if cls.__name__ in ERRORS)
    told = Failure(
        type=known, code=error.error_code, text=str(error), manager=error.manager, queue=error.queue
    )
    return dumps({"error": told})


def _run(inspector: Inspector, data: bytes) -> object:
    try:
        question = build(Question, loads(data))
        member = members().get(question.call)
        if member is None or question.arguments.keys() - member.argument_hints.keys():
            raise PeerError(f"{_NO_SUCH_CALL} {quoted(question.call)} with those arguments: upgrade it")
        arguments = {}
        for name, value in question.arguments.items():
            arguments[name] = build(member.argument_hints[name], value)
        member.signature.bind(**arguments)
    except (Malformed, TypeError) as error:
        raise ConfigurationError(f"the call is not valid ({error}): correct its arguments") from None
    found = getattr(inspector, question.call)
    return found if member.is_property else found(**arguments)


# The client.


class RemoteInspector:
    """An `Inspector` at a URL. Each of its errors is a JMSException whose text names the URL."""

    def __init__(self, url: str, token: str, ssl_context: ssl.SSLContext | None, timeout: Duration) -> None:
        headers = {"Authorization": f"Bearer {check_token(token)}", "Content-Type": CONTENT_TYPE}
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

    # A server of 0.2.0 lacks these calls.

    def fingerprint(self) -> str:
        return self._ask_if_known("fingerprint") or self.url

    def schedules(self) -> list[ScheduleInfo]:
        return self._ask_if_known("schedules") or []

    def vitals(self, queue: str | None = None, quick: bool = False) -> list[Vitals]:
        """Without the call, only waits and handlers are known."""
        found: list[Vitals] | None = self._ask_if_known("vitals", queue, quick)
        if found is not None:
            return found
        queues = self.all_stats(quick) if queue is None else [self.stats(queue, quick)]
        workers, now = self.workers(), self.now()
        return [_vitals_from(stats, workers, now) for stats in queues]

    def find_instances(self, query: InstanceQuery, start: int = 0, limit: int = 100) -> InstancePage:
        found: InstancePage | None = self._ask_if_known("find_instances", query, start, limit)
        if found is not None:
            return found
        instances = page = self.instances()
        while page:
            page = self.instances(page[-1].client_correlation_id)
            instances = instances + page
        matching = [instance for instance in instances if _matches(instance, query)]
        if query.longest_first:
            matching.sort(key=attrgetter("since"))
        return InstancePage(matching[start : start + limit], len(matching), len(instances))

    def _ask_if_known(self, name: str, /, *args: object) -> Any:
        try:
            return self._ask(name, *args)
        except PeerError as error:
            if _NO_SUCH_CALL in str(error):
                return None
            raise

    def events_of_traces(self, trace_ids: list[str]) -> list[Event]:
        """One trace after another, if the server is of 0.2.0 or the answer would be too long."""
        try:
            return list(self._ask("events_of_traces", trace_ids))
        except JMSException as error:
            if _NO_SUCH_CALL not in str(error) and error.error_code != "too_large":
                raise
        return [event for trace_id in trace_ids for event in self._ask("trace_events", trace_id)]

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name not in members():
            raise AttributeError(name)
        return functools.partial(self._ask, name)

    def _ask(self, name: str, /, *args: object, **kwargs: object) -> Any:
        member = members()[name]
        arguments = member.signature.bind(*args, **kwargs).arguments
        answer = self._post(Question(name, dict(arguments)))
        try:
            reply = build(dict[str, Any], loads(answer.data))
            if answer.status == 200 and "result" in reply:
                return build(member.result_hint, reply["result"])
            if "error" not in reply:
                raise Malformed("it has no result")
            error = self._error(build(Failure, reply["error"]))
        except Malformed as flaw:
            error = PeerError(f"{self.url} answered HTTP {answer.status}: {_advice(answer, flaw)}")
        raise error

    def _post(self, question: Question) -> Answer:
        try:
            data = dumps(question)
        except (TypeError, ValueError) as error:
            raise ConfigurationError(
                f"an argument for {self.url} is not valid ({error}): correct it"
            ) from None
        if len(data) > MAX_REQUEST:
            raise ConfigurationError(
                f"the call to {self.url} is over the limit of {MAX_REQUEST:,} bytes: ask for less"
            )
        try:
            return self._poster.post(data, {}, MAX_ANSWER, repeatable=True)
        except NetworkError as error:
            text = self.url.join(map(self._safe, str(error).split(self.url)))
            linked = None if self._token in repr(error.linked_exception) else error.linked_exception
            failed = NetworkError(text, error_code=error.error_code, linked_exception=linked)
        raise failed  # out here, so that the first error is not its context

    def _error(self, failure: Failure) -> JMSException:
        return ERRORS.get(failure.type, JMSException)(
            f"{self.url} answered: {self._safe(failure.text)}",
            error_code=self._safe(failure.code),
            manager=failure.manager,
            queue=failure.queue,
        )

    def _safe(self, text: str) -> str:
        """A peer's words, which may quote the token. A short token is not looked for inside words."""
        pattern = re.escape(self._token)
        if len(self._token) <= 5:
            pattern = rf"(?<!\w){pattern}(?!\w)"
        return printable(cut(re.sub(pattern, "***", text), 2000))


def _vitals_from(stats: QueueStats, workers: Sequence[WorkerInfo], now: datetime) -> Vitals:
    own = [worker for worker in workers if worker.queue == stats.queue]
    held = [
        Held(id, max(0, (now - began).total_seconds()), "handler", worker.host, worker.pid)
        for worker in own
        for id, began in worker.handling.items()
    ]
    held.sort(key=attrgetter("seconds"), reverse=True)
    return Vitals(stats, stats.oldest_ready_age, [Listening(worker, False) for worker in own], held)


def _matches(instance: Instance, query: InstanceQuery) -> bool:
    text = f"{instance.client_correlation_id} {instance.process} {instance.waiting_for}"
    return query.text.lower() in text.lower() and (instance.state == "dead" or not query.only_dead)


def _advice(answer: Answer, flaw: Malformed) -> str:
    if answer.status != 200 and MQ[1:-1].encode() in answer.data:
        return "it takes transfers but offers no inspection: give its server an inspect_token"
    if answer.status in (401, 403):
        return "check the token, which must be the server's inspect_token"
    if 300 <= answer.status < 400:
        return "redirects are not followed, so give the final URL"
    return (
        f"that is no answer to an inspection ({flaw}), so check that the URL leads to a running wsr_mq "
        "server, and that this release is not too old for it"
    )


# Plain values and attrs classes to JSON, and back by their type hints.


class Malformed(ValueError):
    """Its text never quotes the data, which could quote a token."""


def dumps(value: object) -> bytes:
    """Unescaped, because two lone surrogates that are escaped side by side come back as one character."""
    text = json.dumps(value, default=_plain, ensure_ascii=False, separators=(",", ":"))
    return text.encode(errors="surrogatepass")


def loads(data: bytes) -> Any:
    try:
        return json.loads(data.decode(errors="surrogatepass"))
    except (ValueError, RecursionError):
        raise Malformed("it is not JSON") from None


def _plain(value: Any) -> object:
    if attrs.has(type(value)):
        return {field.alias: getattr(value, field.name) for field in attrs.fields(type(value))}
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"a {type(value).__name__} cannot be sent")


def build(hint: Any, data: Any) -> Any:
    """Makes a value of the type `hint` from parsed JSON, or raises Malformed."""
    if hint in (str, int, bool, NoneType):
        return _exactly(data, hint)
    if hint in (Any, object):
        return data
    if hint is float:
        return _exactly(data, float, int)
    if hint is datetime:
        return _build_instant(data)
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Literal:
        if data not in arguments:
            raise Malformed(f"a value is none of {list(arguments)}")
        return data
    if origin in (Union, UnionType):
        return _build_either(arguments, data)
    if origin is tuple and arguments[-1] is not ...:
        if len(_exactly(data, list)) != len(arguments):
            raise Malformed(f"a list does not have {len(arguments)} items")
        return tuple(map(build, arguments, data))
    if origin in (list, tuple, Sequence):
        items = [build(arguments[0], item) for item in _exactly(data, list)]
        return tuple(items) if origin is tuple else items
    if origin in (dict, Mapping) and arguments[0] is str:
        return {key: build(arguments[1], value) for key, value in _exactly(data, dict).items()}
    if attrs.has(hint):
        return _build_record(hint, data)
    raise TypeError(f"{hint} has no form in JSON")


def _exactly(data: Any, *kinds: type) -> Any:
    if type(data) not in kinds:
        raise Malformed(f"{type(data).__name__} stands in place of {kinds[0].__name__}")
    return data


def _build_instant(data: Any) -> datetime:
    with contextlib.suppress(ValueError):
        instant = datetime.fromisoformat(_exactly(data, str))
        if instant.tzinfo:
            return instant
    raise Malformed("an instant is not in ISO 8601 with an offset")


def _build_either(hints: tuple[Any, ...], data: Any) -> Any:
    for hint in hints[1:]:
        with contextlib.suppress(Malformed):
            return build(hint, data)
    return build(hints[0], data)  # last, as its complaint says more than that of `| None`


def _build_record(cls: type, data: Any) -> Any:
    """Unknown fields are skipped and missing ones take their defaults, so that a release can add some."""
    hints = _field_hints(cls)
    fields = {}
    for name, value in _exactly(data, dict).items():
        if name in hints:
            fields[name] = build(hints[name], value)
    try:
        return cls(**fields)
    except (TypeError, ValueError, ArithmeticError, JMSException):
        raise Malformed(f"a field of {cls.__name__} is missing or out of range") from None


@functools.cache
def _field_hints(cls: type) -> dict[str, Any]:
    """By the names that the class's `__init__` takes."""
    hints = get_type_hints(cls)
    return {field.alias: hints[field.name] for field in attrs.fields(cls)}
