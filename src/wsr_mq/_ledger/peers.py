"""The rule that a peer is answered only on a queue that it may write to, or one that leads back to it.

`admitted` applies it as a message arrives, and `check_reply` at a send. `_model/access.py` says why.

Over a link in one process, a name that was not allowed must lead back to the forwarding manager.
"""

from __future__ import annotations

from wsr_mq._ledger.change import Change
from wsr_mq._model.access import BARRED, Access, BarredName, reply_names
from wsr_mq._model.calls import HUBS_PRIVATE
from wsr_mq._model.codec import Header
from wsr_mq._model.errors import InvalidDestinationError
from wsr_mq._model.queue import is_name


def admitted(change: Change, header: Header, access: Access, peer: str) -> Header:
    """A peer's header as it is stored. `peer` is "" for one that has no name."""
    header = dict(header)
    header.pop(BARRED, None)
    properties = header.pop("properties", {})
    # With these, the hub would take it for its own message, and answer to a step of another's process.
    properties = {name: value for name, value in properties.items() if name not in HUBS_PRIVATE}
    if properties:
        header["properties"] = properties
    barred = {}
    for name in reply_names(header):
        if name not in access.queues and not _leads_back(change, name, peer):
            barred[name] = peer
    if barred:
        header[BARRED] = barred
    return header


def _leads_back(change: Change, name: str, peer: str) -> bool:
    queue = change.find_queue(name) if is_name(name) else None
    return queue is not None and queue.kind == "transfer" and queue.remote_manager == peer


def check_reply(change: Change, name: BarredName) -> None:
    """The way back may have been declared since the message came."""
    queue = change.destination(name.unmarked())
    if _leads_back(change, queue.name, name.peer):
        return
    peer = f"the peer {name.peer!r}" if name.peer else "a peer"
    raise InvalidDestinationError(
        f"{peer} asked to be answered on {queue.name!r}, which it may not write to and which does not lead "
        "back to it: have it name another queue, or list this one in the server's queues, and send again",
        error_code="reply_not_allowed",
        queue=queue.name,
    )
