"""The one read-only interface to a manager, which its own store and a `Remote` both offer.

Arguments and results are plain values, and none holds a body, so each call can cross a network.
"""

from __future__ import annotations

from datetime import datetime
from typing import Literal, Protocol

import attrs

from wsr_mq._model.events import Event, Instance, QueueStats, ScheduleInfo, WorkerInfo
from wsr_mq._model.flow import Limit
from wsr_mq._model.message import ErrorInfo, Message, Reason
from wsr_mq._model.queue import Queue

State = Literal["in flight", "ready", "delayed", "blocked", "parked", "asleep"]
Position = tuple[int, int]  # in a queue's order
MOST_AHEAD = 10_000  # so far the messages ahead of another are counted


@attrs.frozen
class Listening:
    worker: WorkerInfo
    stalled: bool  # it has too many abandoned threads to take a message


@attrs.frozen
class Held:
    """A message in flight. `host` and `pid` are those of a started listener or a session."""

    message_id: str
    seconds: float
    by: Literal["handler", "session", "transfer", "lost"]
    host: str | None = None
    pid: int | None = None


@attrs.frozen
class FailedHead:
    """A message that has failed, and has held up its group or its ordered queue for `seconds` since."""

    message_id: str
    seconds: float


@attrs.frozen
class Vitals:
    """All that the rule of trouble knows of a queue.

    `wait` is the longest, in seconds, that any of these has waited: a ready message, an instance whose timer
    is over, and a transfer that is being tried again.
    """

    stats: QueueStats
    wait: float | None
    listeners: list[Listening]
    held: list[Held]  # the longest first
    dead_instances: int = 0  # of which this queue is the reception
    dead_instance: str | None = None  # the client correlation id of one
    holds_replies: bool = False  # it has ready messages, and `Requester.reply` reads it
    failed_head: FailedHead | None = None  # the one that has held others up the longest

    @property
    def workers(self) -> int:
        return sum(listener.worker.concurrency for listener in self.listeners)

    @property
    def busy(self) -> int:
        return sum(len(listener.worker.handling) for listener in self.listeners)


@attrs.frozen
class InstanceQuery:
    text: str = ""  # a part of the client correlation id, the process's name or what it waits for
    only_dead: bool = False
    longest_first: bool = False  # otherwise by client correlation id


@attrs.frozen
class InstancePage:
    instances: list[Instance]
    matching: int
    total: int


@attrs.frozen
class MessageStatus:
    """How a message stands on its queue just now. Instants and durations are microseconds."""

    queue: Queue
    state: State
    lost: bool  # it is in flight, but its consumer is gone
    expired: bool
    in_doubt: bool
    behind: str | None  # the id of the message that holds its group
    due: int
    due_in: int
    held_for: int
    last_error: ErrorInfo | None  # the queue's
    waits_for: str | None  # under the rules for suspects
    instance: Instance | None  # whose request it is
    listeners: list[Listening]  # of its queue
    limited_by: Limit | None = None  # which lets nothing out of its queue just now
    opens: int = 0  # when that limit next will, if time alone decides that
    ahead: int = 0  # ready messages that come before it, if it is ready itself


@attrs.frozen
class Query:
    """The filters of `browse`, as plain values."""

    ids: list[str] | None = None
    selector: str | None = None
    source: str | None = None
    reason: Reason | None = None
    error_type: str | None = None
    cause: str | None = None


@attrs.frozen
class Entry:
    message: Message  # its body is None
    state: State
    size: int  # of its body, in bytes


@attrs.frozen
class Page:
    """It may be short, or empty, and still have a `next`, as each call reads a bounded number of rows."""

    entries: list[Entry]
    next: Position | None


@attrs.frozen
class DeadGroup:
    count: int
    source: str
    reason: Reason
    error_type: str | None
    cause: str = ""  # a manager of 0.2.0 tells none


class Inspector(Protocol):
    @property
    def name(self) -> str:
        """The manager's."""

    def fingerprint(self) -> str:
        """The same by whatever way the manager is reached, and different for a namesake in another store."""

    def now(self) -> datetime:
        """By the manager's clock."""

    def events(self, id: str) -> list[Event]:
        """As `QueueManager.events`."""

    def trace_events(self, trace_id: str) -> list[Event]: ...

    def events_of_traces(self, trace_ids: list[str]) -> list[Event]:
        """Of all these traces together, oldest first."""

    def status(self, queue: str, id: str) -> MessageStatus | None:
        """None if the message is not on that queue."""

    def queues(self) -> list[str]: ...

    def definition(self, queue: str) -> Queue: ...

    def stats(self, queue: str, quick: bool = False) -> QueueStats:
        """With `quick`, a long queue's ages come from its front, and it has no counts by cause."""

    def all_stats(self, quick: bool = False) -> list[QueueStats]: ...

    def vitals(self, queue: str | None = None, quick: bool = False) -> list[Vitals]:
        """Of one queue, or of all."""

    def topics(self) -> dict[str, dict[str, str | None]]:
        """Each with its subscriptions."""

    def workers(self) -> list[WorkerInfo]: ...

    def schedules(self) -> list[ScheduleInfo]: ...

    def instances(self, after: str = "", limit: int = 1000) -> list[Instance]:
        """In the order of their client correlation ids, from the first past `after`."""

    def find_instances(self, query: InstanceQuery, start: int = 0, limit: int = 100) -> InstancePage: ...

    def page(self, queue: str, query: Query, after: Position | None = None, limit: int = 100) -> Page: ...

    def dead_groups(self, queue: str) -> list[DeadGroup]:
        """The largest first."""
