"""A lone row may take a shorter statement, which must lose no column."""

import attrs
import pytest

from wsr_mq import QueueManager
from wsr_mq._store.rows import new_row
from wsr_mq._store.sql import INSERTED


@pytest.mark.parametrize("column", INSERTED)
def test_a_row_with_one_column_set_is_stored_whole(column):
    row = new_row("q", "id", "", 0, {}, 0)
    setattr(row, column, {int: 7, str: "text", bytes: b"bytes"}[type(getattr(row, column))])
    arrival = (0, "sent", "q", "id", "", 0, 0, "", "", "", "")
    with QueueManager("shop", ":memory:") as qm:
        store = qm._ledger.store
        store.write(lambda tx: tx.insert([row], [arrival]))
        [stored] = store.read(lambda tx: tx.peek([1]))
    assert attrs.evolve(stored, seq=0) == row
