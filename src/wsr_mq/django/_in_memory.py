"""Sends into Django's in-memory test database, which the manager's own connections cannot share.

The manager has an in-memory store of its own, where `setup` declares the queues. A test's first send copies
that store into Django's database. Sends then run there, with the usual rules for topics, keys and capacity.
SQLite's CREATE TABLE is part of the transaction, so the copy goes when the test rolls back.
"""

from __future__ import annotations

from wsr_mq._store.contract import T, Work
from wsr_mq._store.external import ExternalConnection
from wsr_mq._store.sql import Tx
from wsr_mq._store.sqlite.external import ExternalTx, in_savepoint
from wsr_mq._store.sqlite.store import MEMORY, SqliteStore
from wsr_mq._store.sqlite.tx import SqliteTx


class InMemoryStore(SqliteStore):
    def __init__(self, name: str) -> None:
        super().__init__(MEMORY, name, create=True, sync=False)

    def within(self, external: ExternalConnection, work: Work[T]) -> T:
        tx = ExternalTx(external.connection)
        if not has_tables(external):
            for statement in self.read(_dump):
                tx.run(statement)
        return in_savepoint(external, tx, "Django's in-memory database", work)


def has_tables(external: ExternalConnection) -> bool:
    return bool(
        ExternalTx(external.connection).query("SELECT 1 FROM sqlite_master WHERE name = 'wsr_mq_meta'")
    )


def _dump(tx: Tx) -> list[str]:
    assert isinstance(tx, SqliteTx)
    return [statement for statement in tx.connection.iterdump() if "wsr_mq_" in statement]
