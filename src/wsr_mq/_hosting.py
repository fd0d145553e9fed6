"""The hub's one interface to the inside of a manager: a delivery's own facts, and persistent instances.

The hub is a listener, and `Host` is its view of one delivery. A handler commits once, but an instance must
keep each step. So `Host.advance` commits a `Progress` while the request stays held. `sleep`, `end` and
`file_input` write nothing at the call. They leave their work in the transaction's `before_commit`, which the
delivery's settlement runs as `Commit.before`.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import Any, TypeVar

import attrs

from wsr_mq._delivery.context import Context as Context
from wsr_mq._delivery.session import Session as Session
from wsr_mq._delivery.transaction import Taken
from wsr_mq._ledger import inputs, posting, reports, send, workers
from wsr_mq._ledger import instances as rules
from wsr_mq._ledger.change import Change, queue_keys
from wsr_mq._ledger.claim import read_message
from wsr_mq._ledger.failure import instance_of, reread
from wsr_mq._ledger.inputs import TIMER as TIMER
from wsr_mq._ledger.inputs import Inbox as Inbox
from wsr_mq._ledger.inputs import Input as Input
from wsr_mq._ledger.inputs import Order as Order
from wsr_mq._ledger.instances import Progress as Progress
from wsr_mq._ledger.instances import Wait as Wait
from wsr_mq._ledger.ledger import Ledger
from wsr_mq._ledger.send import Draft as Draft
from wsr_mq._ledger.send import SendOptions as SendOptions
from wsr_mq._ledger.settle import claim_lost, still_held
from wsr_mq._ledger.views import body_or_bytes, failure_state, message_of
from wsr_mq._manager import QueueManager
from wsr_mq._model.calls import CALL_TOKEN, REQUEST_DUE, REQUEST_ID
from wsr_mq._model.clock import SECOND, from_datetime
from wsr_mq._model.errors import ConfigurationError, IllegalStateError, JMSException, MessageFormatError
from wsr_mq._model.events import Instance
from wsr_mq._model.log import log
from wsr_mq._model.message import ErrorInfo, Message, Property
from wsr_mq._model.text import index_key, quoted
from wsr_mq._store import instances as table
from wsr_mq._store.instances import StepRow as StepRow
from wsr_mq._store.rows import HELD, Row

T = TypeVar("T")


# For a requester


def new_call_id(manager: QueueManager) -> str:
    """The time comes first so that new ids land together in an index."""
    clock = manager._ledger.clock
    return f"{clock._time() // SECOND:08x}{clock._entropy(8).hex()}"


def send_call(
    manager: QueueManager,
    queue: str,
    body: Any,
    options: SendOptions,
    session: Session | Context | None,
    connection: Any,
) -> str | None:
    """Sends a request. If it is a duplicate, returns the first one's client correlation id."""
    ledger = manager._ledger
    try:
        if session is None:
            if connection is None:
                connection = manager._connection_for_send()
            send.send(ledger, draft := send.prepare(ledger, queue, body, options, None), connection)
        elif (
            connection is not None
            or not isinstance(session, Session | Context)
            or session._ledger is not ledger
        ):
            raise ConfigurationError(
                "session must be a session or a context of this manager, with no connection"
            )
        else:
            transaction = session._open()
            transaction.add(draft := transaction.prepare(queue, body, options))
    except JMSException as error:
        error.manager, error.queue = error.manager or manager.name, error.queue or queue
        raise
    return draft.first_call_id or None


def token_for_repeat(
    manager: QueueManager, queue: str, replies: str | None, call_id: str, session: object
) -> dict[str, Property]:
    """The property that tells a call from earlier ones with its id, if there have been any."""

    def was_used(change: Change) -> bool:
        waiting = table.of_call_on(change.tx, [queue, replies or queue], call_id)
        return bool(waiting or table.requests_in_history(change.tx, queue, call_id))

    transaction = session._transaction if isinstance(session, Session | Context) else None
    drafts = transaction.drafts if transaction and not transaction.over else ()
    if any(draft.row.call_id == call_id for draft in drafts) or manager._read_as_caller(was_used):
        return {CALL_TOKEN: manager._ledger.identity.token()}
    return {}


def note_reply_queue(manager: QueueManager, queue: str) -> bool:
    """Returns whether it could. A full or failing store must not keep a caller from its reply."""
    try:
        workers.note_reply_queue(manager._ledger, queue)
    except JMSException:
        return False
    return True


def token_of_latest(manager: QueueManager, queue: str, call_id: str) -> str | None:
    """Raises if that call is in the caller's own open transaction, as no reply could ever come."""

    def read(change: Change) -> list[tuple[int, str, Mapping[str, Any]]]:
        return table.requests_in_history(change.tx, queue, call_id)

    calls = manager._read_as_caller(read)
    if calls and manager._in_transaction() and calls[-1] not in manager._ledger.read(read):
        raise IllegalStateError(
            f"the call {quoted(call_id)} has not committed, so nothing can answer it: "
            "wait for its reply after the atomic() block"
        )
    token = calls[-1][2].get("call_token") if calls else None
    return token if isinstance(token, str) and token.replace(".", "").isalnum() else None


def announcement(manager: QueueManager, queue: str, call_id: str) -> dict[str, Property]:
    """For a signal or cancel that will overtake its request, as that still waits on a transfer queue."""
    rows = manager._read_as_caller(lambda change: table.naming_a_service(change.tx, queue, call_id))
    waiting = [row for row in rows if row.stream and inputs.is_request(row)]
    if not waiting:
        return {}
    return {REQUEST_ID: waiting[-1].id, REQUEST_DUE: max(waiting[-1].due, waiting[-1].sent_at)}


# Stopped services


def _stopped_key(reception: str, service: str) -> str:
    return f"{queue_keys(reception)}\x02stopped {index_key(service)}"


def set_stopped(manager: QueueManager, reception: str, service: str, stopped: bool) -> None:
    key = _stopped_key(reception, service)
    if stopped:
        manager._ledger.store.write(lambda tx: tx.put_value(key, ""))
    else:
        manager._ledger.store.write(lambda tx: tx.drop_keys([key]))


# For operators


@attrs.frozen
class Drafter:
    """Makes the hub's messages to itself."""

    ledger: Ledger
    reception: str
    parent: Message | None

    def draft(self, body: Any, options: SendOptions, expires: int = 0) -> Draft:
        draft = send.prepare(self.ledger, self.reception, body, options, self.parent)
        if expires:
            draft.row.ttl = max(1, expires - draft.row.sent_at)
        return draft


@attrs.frozen
class StoredInstance:
    instance: Instance
    reception: str
    steps: dict[int, StepRow]
    awaits: set[str]
    request: Message | None
    edition: int
    drafter: Drafter


def instances(manager: QueueManager, reception: str | None = None) -> list[Instance]:
    return list(reports.instances(manager._ledger, reception))


def live_instances(manager: QueueManager, ids: Sequence[str]) -> list[Instance]:
    def read(change: Change) -> list[Instance]:
        rows = [table.get(change.tx, id) for id in ids]
        return reports.instances_of(change, [row for row in rows if row])

    return manager._ledger.read(read, snapshot=True)


def _instance_row(change: Change, id: str) -> table.InstanceRow:
    found = table.get(change.tx, index_key(id)) if isinstance(id, str) else None
    if found is None:
        raise IllegalStateError(
            f"no live instance has the id {quoted(id)}: see instances(), or diagnose the id",
            error_code="no_instance",
        )
    return found


def _locked_instance_row(change: Change, id: str) -> table.InstanceRow:
    """The first look refuses an id that is not even text, of which no lock could be made."""
    change.lock([], [table.lock_key(_instance_row(change, id).call_id)])
    return _instance_row(change, id)


def _stored(change: Change, ledger: Ledger, id: str) -> StoredInstance:
    found = _instance_row(change, id)
    row, data = table.request_of(change.tx, found, lock=False), None
    if row is None:
        row, data = table.copy_of_request(change.tx, found)
    request = message_of(row, body_or_bytes(row, data or change.tx.body(row) or b"")) if row else None
    return StoredInstance(
        instance=reports.instances_of(change, [found])[0],
        reception=found.queue,
        steps=table.steps(change.tx, found.call_id),
        awaits=set(json.loads(found.awaits)),
        request=request,
        edition=failure_state(row).edition if row else 0,
        drafter=Drafter(ledger, found.queue, request),
    )


def read_instance(manager: QueueManager, id: str) -> StoredInstance:
    return manager._ledger.read(partial(_stored, ledger=manager._ledger, id=id), snapshot=True)


def retry_instance(manager: QueueManager, id: str) -> None:
    def work(change: Change) -> None:
        if not rules.revive(change, _locked_instance_row(change, id)):
            raise IllegalStateError(f"the instance {id!r} is not dead, so there is nothing to retry")

    manager._ledger.write(work)


@attrs.frozen
class Amendment:
    """One transaction in which an operator changes instances."""

    _change: Change
    _ledger: Ledger

    @property
    def now(self) -> int:
        return self._change.now

    def is_live(self, id: str) -> bool:
        """One that is not cannot start before the commit."""
        self._change.lock([], [table.lock_key(id)])
        return table.get(self._change.tx, id) is not None

    def read(self, id: str) -> StoredInstance:
        """The instance stays as it is until the commit."""
        found = _locked_instance_row(self._change, id)
        row = table.request_of(self._change.tx, found)
        if row and row.state == HELD and row.queue == found.queue:
            raise IllegalStateError(
                f"the instance {id!r} is running just now: try again once it waits or dies"
            )
        return _stored(self._change, self._ledger, id)

    def advance(self, id: str, progress: Progress) -> None:
        """Records the progress of an instance that has been read, and has it run again."""
        change = self._change
        found = _instance_row(change, id)
        rules.revive(change, found)
        row = table.request_of(change.tx, found)
        if row:
            rules.advance(change, row, progress, {"role": "hcsc", "client_correlation_id": id})
            row.due = 0  # it may be in a back-off
            change.wake_up(row)
            change.flush()


def amend_instances(manager: QueueManager, work: Callable[[Amendment], None]) -> None:
    manager._ledger.write(lambda change: work(Amendment(change, manager._ledger)))


# For a delivery


@attrs.frozen
class Started:
    steps: dict[int, StepRow]
    was_cancelled: bool  # while it was dead


class Host:
    """One delivery on a reception."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._ledger = context._ledger
        self._transaction = context._transaction
        self.facts = self._transaction.facts  # for its events and log lines
        self.drafter = Drafter(self._ledger, context._queue.name, context._message)
        self._posts: list[Draft] = []
        self._last_work: Callable[[Change], object] | None = None
        self._just_seen_running: str | None = None  # a service

    @property
    def _row(self) -> Row:
        return self._transaction.taken[0].row

    @property
    def edition(self) -> int:
        """How often the request's body has been mended."""
        return failure_state(self._row).edition if self._row.trouble else 0

    @property
    def deferrals(self) -> int:
        return failure_state(self._row).deferrals

    @property
    def stay(self) -> int:
        """A number that changes when the request is redriven."""
        return self._row.seq

    @property
    def sent_at(self) -> int:
        return self._row.sent_at

    def now(self) -> int:
        return self._ledger.clock._time()

    def backoff(self, failures: int) -> int:
        return self._context._queue.backoff._wait(failures, self._ledger.clock._random())

    def log(self, level: str, event: str, error: ErrorInfo) -> None:
        log(level, event, self._context._log_keys(), error)

    def _has_key(self, key: str) -> bool:
        return self._ledger.store.read(lambda tx: tx.value(key, self.now())) is not None

    def check_reply_queue(self, queue: str | None) -> None:
        """Raises what a send there would, if a peer named it without the right."""
        send.check_not_barred(self._ledger, queue)

    def is_stopped(self, service: str) -> bool:
        seen_running, self._just_seen_running = self._just_seen_running, None
        return service != seen_running and self._has_key(_stopped_key(self._row.queue, service))

    def is_withdrawn(self, step_id: str) -> bool:
        note = self._ledger.store.read(lambda tx: tx.value(table.late_key(step_id), self.now()))
        return note not in (None, rules.UNAWAITED)

    def note_success(self, step_id: str) -> None:
        """At once, so that it outlasts this delivery's failure."""
        self._ledger.write(partial(rules.note_success, step_id=step_id))

    def has_noted_success(self, step_id: str) -> bool:
        return self._has_key(rules.success_key(step_id))

    # Its sends

    def send(self, queue: str, body: Any, options: SendOptions, expires_at: datetime | None) -> None:
        transaction = self._context._open()
        draft = transaction.prepare(queue, body, options)
        if expires_at:
            # A redrive gives it the request's whole lifetime, as what is left may be nothing.
            draft.row.ttl = self._row.ttl or self._context._queue.ttl or 0
            draft.expires = from_datetime(expires_at)
        transaction.add(draft)

    def expire_sends_by(self, deadline: int, since: int) -> None:
        """At the deadline, or sooner if they would have anyway. 0 is none.

        A redrive gives them the whole time from `since` to the deadline again.
        """
        for draft in self._transaction.drafts if deadline else ():
            row = draft.row
            usual = row.ttl or self._ledger.read(partial(Change.destination, name=row.queue)).ttl or deadline
            draft.expires = min(deadline, row.sent_at + usual)
            row.ttl = max(1, min(deadline - since, usual))

    @property
    def sends(self) -> int:
        return self._transaction.sends

    def drop_sends(self, after: int) -> None:
        self._transaction.drop_sends(after)

    def drop_each_send(self, places: Collection[int]) -> None:
        self._transaction.drop_each_send(places)

    # How it ends. By default the message is acknowledged, and its sends commit.

    def post(self, draft: Draft) -> None:
        """A message to the hub itself, with the acknowledgement."""
        self._posts.append(draft)
        self._transaction.before_commit = self._before_acknowledging

    def _with_acknowledgement(self, work: Callable[[Change], object]) -> None:
        self._last_work = work
        self._transaction.before_commit = self._before_acknowledging

    def _before_acknowledging(self, change: Change) -> bool:
        if self._last_work:
            self._last_work(change)
        posting.post(change, self._posts, self.facts)
        return False

    def reject(self, error: ErrorInfo) -> None:
        """The request dies at the commit, and nothing that is not committed yet is sent."""
        self._transaction.drop_sends(0)
        self._transaction.before_commit = None
        self._transaction.rejected[self._row.seq] = error
        if self._row.call_id and not self._row.exempt:
            self._posts = []
            self._with_acknowledgement(partial(rules.pass_inputs_on, row=self._row))

    def is_cancelled_before_start(self, service: str) -> bool:
        """If so, the cancels are consumed with the acknowledgement.

        The usual call costs one read, which also answers the next `is_stopped` for its service.
        """
        row, queue = self._row, self._context._queue
        if not row.call_id:
            return False
        dead_queue, stopped_key = queue.dead_queue or queue.name, _stopped_key(queue.name, service)
        if self._ledger.store.read(lambda tx: table.starts_alone(tx, row, dead_queue, stopped_key)):
            self._just_seen_running = service
            return False
        cancels = self._ledger.read(partial(inputs.cancels_before_start, queue=queue, request=row))
        if cancels:
            self.facts.update(self.name_peer("cancelled_by", cancels[0]))
            self._with_acknowledgement(partial(rules.consume_cancels, cancels=cancels, facts=self.facts))
        return bool(cancels)

    def name_peer(self, fact: str, row: Row) -> dict[str, str]:
        """The fact that says which peer an input came from, if it came from one."""
        peer = self._ledger.read(partial(inputs.peer_of, row=row))
        return {fact: peer} if peer else {}

    def file_input(self, on_late: Callable[[str], list[Draft] | None]) -> None:
        """In place of the acknowledgement."""
        self._settle_by(partial(rules.file_input, facts=self.facts, on_late=on_late))

    def _settle_by(self, work: Callable[[Change, Row], None]) -> None:
        def settle(change: Change) -> bool:
            change.lock([(self._row.queue, self._row.lane)], [table.lock_key(self._row.call_id)])
            for row in reread(change, [self._row]):  # a step may have taken an input meanwhile
                work(change, row)
            change.flush()
            return True

        self._transaction.before_commit = settle

    # Instances

    def _commit(self, call_id: str, work: Callable[[Change], T], *, sync: bool = True) -> T:
        """With the sends so far. The request stays held."""

        def if_still_held(change: Change) -> T:
            if not still_held(change, [self._row]):  # unlike a read, this costs PostgreSQL no round trip
                raise claim_lost()
            return work(change)

        return self._context._open().checkpoint(table.lock_key(call_id), if_still_held, sync=sync)

    def _now_holds(self, row: Row) -> None:
        self._transaction.taken[0] = Taken(row, self._context._message)

    def start(self, call_id: str, process: str) -> Started | None:
        """None if the id is another live instance's."""

        def read(change: Change) -> Started | None:
            found = table.get(change.tx, call_id)
            if found is None or found.message_id != self._row.id:
                return None
            was_cancelled = change.tx.value(table.cancel_key(call_id), 0) is not None
            return Started(table.steps(change.tx, call_id), was_cancelled)

        started = self._ledger.read(read) if self._row.exempt else None
        if started:
            return started

        def work(change: Change) -> tuple[Row, bool | None]:
            row = attrs.evolve(self._row, due=change.now)  # a held row's `due` is when its work began
            return row, rules.start(change, row, call_id, process, self.facts)

        # It need not reach the disk before the first step does: a power cut would only repeat the start.
        row, is_new = self._commit(call_id, work, sync=False)
        self._now_holds(row)
        if is_new is None:
            return None
        return Started({}, was_cancelled=False) if is_new else self._ledger.read(read)

    def has_instance(self) -> bool:
        return bool(self._row.exempt and self._ledger.read(partial(instance_of, row=self._row)))

    def inbox(self) -> Inbox:
        return Inbox(self._row.queue, self._row.call_id, self._row.id)

    def look(self, inbox: Inbox) -> None:
        self._ledger.read(inbox.look)

    def first_signal(self, inbox: Inbox, kind: str) -> Input | None:
        return self._ledger.read(partial(inbox.first_signal, kind=kind))

    def read(self, each: Input) -> Message:
        try:
            return read_message(self._ledger, self._context._queue, each.row)
        except MessageFormatError:
            if self._ledger.store.read(lambda tx: tx.peek([each.row.seq])):
                raise
            raise claim_lost() from None  # a long body went with its row, which was just replaced or purged

    def why_it_gave_up(self, call: Input) -> tuple[ErrorInfo, bool]:
        """Its last error, and whether it was rejected."""
        state = failure_state(call.row)
        return state.error or ErrorInfo("Rejected", "it was rolled back"), state.parked_for == "rejected"

    def advance(self, progress: Progress) -> None:
        def work(change: Change) -> Row:
            row = self._row
            if row.deliveries > 1:  # its count may start again, in a write that may be repeated
                [row] = change.tx.get([row.seq])  # as a query, this also checks that it is still held
            rules.advance(change, row, progress, self.facts)
            return row

        self._now_holds(self._commit(self._row.call_id, work))

    def sleep(self, progress: Progress, wait: Wait) -> None:
        """In place of the acknowledgement."""

        def work(change: Change, row: Row) -> None:
            rules.advance(change, row, progress, self.facts)
            rules.sleep(change, row, wait, self.facts)

        self._settle_by(work)

    def end(self, progress: Progress) -> None:
        """Together with the acknowledgement."""

        def work(change: Change) -> None:
            change.lock([], [table.lock_key(self._row.call_id)])
            progress.steps.clear()
            rules.advance(change, attrs.evolve(self._row, deliveries=1), progress, self.facts)
            rules.end(change, self._row, self.facts)

        self._with_acknowledgement(work)
