"""A queue's definition: its options, their defaults and their limits.

It knows nothing of messages or stores. Users' options reach a `Queue` only through `_checked`, which turns
durations into microseconds. The fields of a `Queue` are stored as JSON, and so are part of the format.
That JSON ends with a checksum, as damage could otherwise pass for an operator's alteration.
"""

from __future__ import annotations

import json
import math
import re
from typing import Any, Literal, TypedDict, TypeVar, get_args

import attrs

from wsr_mq._model.clock import SECOND, Duration, micros
from wsr_mq._model.errors import ConfigurationError, InvalidDestinationError, JMSException, StoreError
from wsr_mq._model.text import by_type, quoted, with_checksum, without_checksum

Kind = Literal["local", "transfer", "dead", "topic"]
Side = Literal["send", "receive", "both"]
DeadFallback = Literal["keep", "discard"]
OnExpiry = Literal["dead", "discard"]

DMQ = "DMQ"
MAX_NAME = 200
_NAME = re.compile(f"[^\0\ud800-\udfff]{{1,{MAX_NAME}}}")

_LONGEST_INTERVAL = 100 * 365 * 86400 * SECOND

T = TypeVar("T")


def is_name(text: str) -> bool:
    return len(text) <= MAX_NAME and bool(_NAME.fullmatch(text))


def check_name(name: str, what: str, error: type[JMSException] = ConfigurationError) -> str:
    if not isinstance(name, str):
        shown = by_type(name)  # it may be a body, given in the wrong place
    elif len(name) > MAX_NAME:
        shown = f"{len(name)} characters long"
    elif not _NAME.fullmatch(name):
        shown = quoted(name)
    else:
        return name
    raise error(f"{what} is {shown}: a name is text of 1 to {MAX_NAME} characters, without NUL")


def check_queue_name(name: str) -> str:
    """For a call that uses a queue, as opposed to one that declares it."""
    if type(name) is str and 0 < len(name) <= MAX_NAME and name.isprintable():  # much quicker than a match
        return name
    return check_name(name, "the queue", InvalidDestinationError)


def check_count(value: int, name: str, least: int = 1) -> int:
    if type(value) is int and value >= 2**63:
        raise ConfigurationError(f"{name} is {quoted(value)}: give a whole number, at most {2**63 - 1}")
    if type(value) is not int or value < least:
        raise ConfigurationError(f"{name} is {quoted(value)}: give a whole number, at least {least}")
    return value


def check_choice(value: T, name: str, choices: object) -> T:
    """`choices` is a Literal type."""
    if value not in get_args(choices):
        raise ConfigurationError(f"{name} is {quoted(value)}: give one of {list(get_args(choices))}")
    return value


def _seconds(value: Duration) -> float:
    return micros(value, "backoff") / SECOND


@attrs.frozen
class Backoff:
    """Waits `initial` after the first failure, then `factor` times longer each time, up to `maximum`.

    Each wait is moved at random by up to `jitter` of itself, either way, but never past `maximum`.
    That is 300 seconds by default, or `initial` if that is longer.
    """

    initial: float = attrs.field(default=1, converter=_seconds)
    factor: float = 2
    maximum: float = attrs.field(
        default=attrs.Factory(lambda self: max(300, self.initial), takes_self=True), converter=_seconds
    )
    jitter: float = 0.1

    def __attrs_post_init__(self) -> None:
        if not (isinstance(self.factor, int | float) and 1 <= self.factor < math.inf):
            raise ConfigurationError(f"factor is {quoted(self.factor)}: give a number, at least 1")
        if not (isinstance(self.jitter, int | float) and 0 <= self.jitter <= 1):
            raise ConfigurationError(f"jitter is {quoted(self.jitter)}: give a fraction from 0 to 1")

    def _wait(self, failures: int, chance: float) -> int:
        """Microseconds to wait after that many failures in a row. `chance` is from 0 to 1."""
        # A growth of e**100 is past any maximum, and a much larger one would overflow.
        most_steps = 100 / math.log(max(self.factor, 1 + 1e-9))
        growth: float = float(self.factor) ** min(failures - 1, most_steps)
        wait = min(self.initial * growth, self.maximum)
        wait *= 1 + self.jitter * (2 * chance - 1)
        return round(min(wait, self.maximum) * SECOND)


def _period(value: Duration) -> float:
    return micros(value, "per") / SECOND


@attrs.frozen
class Rate:
    """`count` in each `per` seconds, evenly spread. After a pause, up to `burst` may go at once.

    `count` may be a fraction, and `burst` is a whole number. Each message of a `receive_many` or of a
    transfer counts, so `burst` bounds a batch. A clock that steps back holds a rate up for at most 5 s.
    """

    count: float
    per: float = attrs.field(default=1, converter=_period)
    burst: int = 1

    def __attrs_post_init__(self) -> None:
        is_number = isinstance(self.count, int | float) and not isinstance(self.count, bool)
        if not (is_number and 0 < self.count <= 10**12):
            raise ConfigurationError(f"the rate is {quoted(self.count)}: give a positive number, or a Rate")
        if not self.per:
            raise ConfigurationError("per is 0: give a duration of at least a microsecond")
        if self._interval > _LONGEST_INTERVAL:
            raise ConfigurationError(
                f"the rate is {self.count:g} in {self.per:g} s: give at least one in 100 years"
            )
        if check_count(self.burst, "burst") > 10**9:
            raise ConfigurationError(f"burst is {self.burst:,}: give at most 1,000,000,000")

    @property
    def _interval(self) -> float:
        """Microseconds for each one."""
        return self.per * SECOND / self.count


def as_rate(value: Rate | float) -> Rate:
    """A number means so many a second."""
    return value if isinstance(value, Rate) else Rate(value)


class QueueOptions(TypedDict, total=False):
    max_deliveries: int | None
    ttl: Duration | None
    capacity: int | None
    ordered: bool
    backoff: Backoff | Duration
    dead_queue: str | None
    dead_fallback: DeadFallback
    on_expiry: OnExpiry
    dedup_window: Duration
    rate: Rate | float | None
    max_in_flight: int | None


@attrs.frozen
class Queue:
    name: str
    kind: Kind = "local"
    max_deliveries: int | None = 10
    ttl: int | None = None
    capacity: int | None = None
    ordered: bool = False
    backoff: Backoff = Backoff()
    dead_queue: str | None = DMQ
    dead_fallback: DeadFallback = "keep"
    on_expiry: OnExpiry = "dead"
    dedup_window: int = 86400 * SECOND
    remote_manager: str = ""
    remote_queue: str = ""
    send_paused: bool = False
    receive_paused: bool = False
    reordering: bool = False  # `ordered` has changed, and rows lack their new places or are held from before
    counting: str = ""  # a token, while the counter of a queue that was given a capacity is not yet right
    rate: Rate | None = None
    max_in_flight: int | None = None

    @property
    def is_limited(self) -> bool:
        return self.rate is not None or self.max_in_flight is not None

    @property
    def delivers(self) -> bool:
        return not (self.receive_paused or self.reordering)

    @property
    def destination(self) -> str | None:
        return f"{self.remote_manager}/{self.remote_queue}" if self.kind == "transfer" else None

    def dumps(self) -> str:
        return with_checksum(json.dumps(attrs.asdict(self)))


_loaded: dict[str, Queue] = {}  # by stored text


def forget_queue(queue: Queue) -> None:
    """It has been deleted."""
    _loaded.pop(queue.dumps(), None)


def load_queue(text: str) -> Queue:
    queue = _loaded.get(text)
    if queue:
        return queue
    plain = without_checksum(text)
    if plain is None:
        raise damaged_definition()
    try:
        fields = json.loads(plain)
        rate = Rate(**fields["rate"]) if fields.get("rate") else None
        queue = Queue(**{**fields, "backoff": Backoff(**fields["backoff"]), "rate": rate})
        check_choice(queue.kind, "kind", Kind)
    except (ValueError, TypeError, KeyError, ConfigurationError):
        raise damaged_definition() from None
    if len(_loaded) >= 2**16:
        _loaded.clear()
    _loaded[text] = queue
    return queue


def damaged_definition() -> StoreError:
    return StoreError(
        "the queue's stored definition is damaged: declare the queue again, which keeps its messages",
        error_code="store_damaged",
    )


def local_queue(name: str, options: QueueOptions) -> Queue:
    check_name(name, "the queue's name")
    return Queue(name, **{option: _checked(option, value) for option, value in options.items()})


def transfer_queue(name: str, manager: str, queue: str, options: QueueOptions) -> Queue:
    return attrs.evolve(
        local_queue(name, {"max_deliveries": None, **options}),
        kind="transfer",
        remote_manager=check_name(manager, "manager"),
        remote_queue=check_name(queue, "queue"),
    )


def topic(name: str, dedup_window: Duration) -> Queue:
    """It is stored as a queue is, so that they share one set of names."""
    return attrs.evolve(local_queue(name, {"dedup_window": dedup_window, "dead_queue": None}), kind="topic")


def dead_queue(name: str, capacity: int | None) -> Queue:
    options: QueueOptions = {"max_deliveries": None, "dead_queue": None, "capacity": capacity}
    return attrs.evolve(local_queue(name, options), kind="dead")


def options_of(queue: Queue) -> dict[str, Any]:
    """As its declaration takes them, with durations in seconds."""
    options = {name: getattr(queue, name) for name in _option_names(queue)}
    for name in options.keys() & {"ttl", "dedup_window"}:
        if options[name]:
            options[name] /= SECOND
    return options


def _option_names(queue: Queue) -> list[str]:
    return ["capacity"] if queue.kind == "dead" else list(QueueOptions.__annotations__)


def altered(queue: Queue, options: QueueOptions) -> Queue:
    checked = {option: _checked(option, value) for option, value in options.items()}
    unfit = checked.keys() - _option_names(queue)
    if unfit:
        raise ConfigurationError(
            f"{queue.name!r} is a {queue.kind} queue, which has no {min(unfit)}: "
            f"alter only {', '.join(_option_names(queue))}"
        )
    return attrs.evolve(queue, **checked)


def differing_options(one: Queue, other: Queue) -> list[str]:
    return [name for name in _option_names(one) if getattr(one, name) != getattr(other, name)]


def redeclared(in_force: Queue, last: Queue, wanted: Queue) -> Queue:
    """`wanted`, but each option that it declares as `last` did keeps the value that it has `in_force`."""
    changed = differing_options(wanted, last)
    kept = {name: getattr(in_force, name) for name in _option_names(wanted) if name not in changed}
    return attrs.evolve(wanted, **kept)


def _checked(name: str, value: Any) -> Any:
    match name:
        case "max_deliveries" | "capacity" | "ttl" | "dead_queue" | "rate" | "max_in_flight" if value is None:
            return None
        case "rate":
            return as_rate(value)
        case "max_deliveries" | "capacity" | "max_in_flight":
            return check_count(value, name)
        case "ttl":
            return lifetime(value)
        case "dedup_window":
            return micros(value, name)
        case "ordered":
            return bool(check_choice(value, name, Literal[True, False]))
        case "backoff":
            if isinstance(value, Backoff):
                return value
            return Backoff(initial=value, factor=1, maximum=value, jitter=0)
        case "dead_queue":
            return check_name(value, name)
        case "dead_fallback":
            return check_choice(value, name, DeadFallback)
        case "on_expiry":
            return check_choice(value, name, OnExpiry)
    raise ConfigurationError(f"{name!r} is not a queue option: use {', '.join(QueueOptions.__annotations__)}")


def lifetime(ttl: Duration) -> int:
    duration = micros(ttl, "ttl")
    # Zero means "for ever" in JMS and "at once" elsewhere; either guess would surprise someone.
    if duration == 0:
        raise ConfigurationError("ttl is 0: give a positive duration, or None for no expiry")
    return duration
