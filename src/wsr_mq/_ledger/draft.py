"""A message between the call that sends it and the commit that stores it."""

from __future__ import annotations

import attrs

from wsr_mq._model.codec import TRACE_CONTEXT, Header, dumps
from wsr_mq._store.rows import Row


@attrs.define
class Draft:
    row: Row
    header: Header
    body: bytes
    parent: str  # the id of the message that was being handled
    successor: bool  # whether its parent is a dead message that it replaces
    sender: str = ""  # the manager that it came from, for a publication by transfer
    copies: dict[str, Row] = attrs.Factory(dict)  # of a publication, by queue
    first_call_id: str = ""  # of the earlier send that it turned out to repeat

    @property
    def persistent(self) -> bool:
        return "persistent" not in self.header  # a header holds no defaults

    def carry(self, context: dict[str, str]) -> None:
        self.header[TRACE_CONTEXT] = context
        self.row.header = dumps(self.header)
