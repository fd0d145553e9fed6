"""What a peer of the HTTP server may do, and the mark on a reply queue that it may not name.

A message names its reply queue, and whoever answers has the manager's own rights. So a peer could reach any
queue by naming it for the reply. Such a message is taken all the same: its name may be meant for a later
manager, and a refusal would tell the peer which queues exist. Its header notes the name as barred instead,
and so the note follows it through topics, dead queues and restarts.

A receiver gets that name as a `BarredName`, which is a str that every send checks. The mark is on the name
and not on the message, because the name is what goes on: to `reply`, to a plain `send` long after the
receive, or into another message that is answered in its turn.
"""

from __future__ import annotations

import attrs

from wsr_mq._model.calls import REPLY_QUEUE

# The key of a stored header that has, for each barred name, the peer that gave it. It never crosses a wire.
BARRED = "barred"


@attrs.frozen
class Access:
    """`peer` is the name that its token proves, or "" where all peers share one."""

    peer: str
    queues: frozenset[str]


class BarredName(str):
    """A queue that takes a send under this name only if it leads back to `peer`."""

    peer = ""

    @classmethod
    def given_by(cls, peer: str, name: str) -> BarredName:
        barred = cls(name)
        barred.peer = peer
        return barred

    def __str__(self) -> str:
        return self

    def __format__(self, spec: str) -> str:
        return super().__format__(spec) if spec else self

    def unmarked(self) -> str:
        return super().__str__()


def reply_names(header: dict[str, object]) -> list[str]:
    """Every queue on which the library would answer a message with this header."""
    names = [header.get("reply_to")]
    properties = header.get("properties")
    if isinstance(properties, dict):
        names.append(properties.get(REPLY_QUEUE))
    return [name for name in names if isinstance(name, str)]


def note_barred_names(header: dict[str, object]) -> None:
    """For a header that is about to be stored, and may have been given another message's names."""
    barred = {name.unmarked(): name.peer for name in reply_names(header) if isinstance(name, BarredName)}
    if barred:
        header[BARRED] = barred


def mark_barred_names(fields: dict[str, object], barred: dict[str, str]) -> None:
    """The reverse, for the fields of a message that has been read."""
    for holder, key in ((fields, "reply_to"), (fields.get("properties"), REPLY_QUEUE)):
        if isinstance(holder, dict) and holder.get(key) in barred:
            holder[key] = BarredName.given_by(barred[holder[key]], holder[key])
