"""The task backend's one interface to the inside of a manager: a message's outcome, kept under its id.

An outcome is an expiring key, and so the pruner of dedup keys deletes it. As a message on a queue of results
it would be a backlog to `health`, and an unfinished call to `diagnose`.
"""

from __future__ import annotations

from datetime import datetime
from functools import partial

import attrs

from wsr_mq._delivery.context import Context
from wsr_mq._ledger.change import Change
from wsr_mq._ledger.settle import claim_lost, still_held
from wsr_mq._ledger.views import body_or_bytes, event_of, message_of
from wsr_mq._manager import QueueManager
from wsr_mq._model.clock import to_datetime
from wsr_mq._model.errors import StoreError
from wsr_mq._model.events import Event
from wsr_mq._model.message import Message, error_info
from wsr_mq._model.text import index_key, with_checksum, without_checksum
from wsr_mq._store.rows import HELD, PARKED


@attrs.frozen
class Unfinished:
    """A message that is still on a queue, be it a dead one."""

    message: Message
    events: list[Event]
    held_since: datetime | None
    holder: str
    parked: bool
    expired: bool  # though no sweep has come by yet


def _key(id: str) -> str:
    return f"\x02outcome {index_key(id)}"


def find(manager: QueueManager, id: str) -> str | Unfinished | None:
    """The outcome, or else the message, of what has committed."""
    return manager._ledger.read(partial(find_in, manager=manager.name, id=id), snapshot=True)


def find_in(change: Change, manager: str, id: str) -> str | Unfinished | None:
    stored = change.tx.value(_key(id), change.now)
    if stored is not None:
        outcome = without_checksum(stored)
        if outcome is None:
            raise StoreError(f"the result of {id} is damaged: check the disk", error_code="store_damaged")
        return outcome
    for row in change.tx.with_ids([index_key(id)]):
        held = row.state == HELD and not row.cause
        return Unfinished(
            message=message_of(row, body_or_bytes(row, change.tx.body(row) or b"")),
            events=[event_of(manager, event) for event in change.tx.events(["message_id"], row.id)],
            held_since=to_datetime(row.due) if held else None,
            holder=row.holder,
            parked=row.state == PARKED,
            expired=not held and not row.cause and 0 < row.expires <= change.now,
        )
    return None


def is_lost(manager: QueueManager, holder: str) -> bool:
    return bool(manager._ledger.lost({holder}))


def now(manager: QueueManager) -> datetime:
    return manager._ledger.clock.now()


def keep(context: Context, outcome: str, duration: int) -> None:
    """Commits at once, unless the delivery has lost its message. The acknowledgement syncs it."""
    row = context._row

    def write(change: Change) -> None:
        if not still_held(change, [row]):
            raise claim_lost()
        change.tx.put_value(_key(row.id), with_checksum(outcome), change.now + duration)

    context._open().checkpoint(_key(row.id), write, sync=False)


def reject(context: Context, error: BaseException) -> None:
    """As `context.reject`, but the dead message has the error's own type and traceback."""
    transaction = context._open()
    transaction.rejected[context._row.seq] = error_info(error)
    transaction.rejected_for = error
