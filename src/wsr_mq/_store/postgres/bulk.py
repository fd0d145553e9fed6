"""One long transaction for a copy. Unlike a write it is never repeated, and may sit idle for any time."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Collection, Generator, Iterator, Sequence
from typing import Any

import attrs
import psycopg

from wsr_mq._store.postgres.address import Address
from wsr_mq._store.postgres.channel import Channel, Statement
from wsr_mq._store.postgres.pipelined import UNPLAN, ReadingTx
from wsr_mq._store.postgres.pool import STALL, Pool
from wsr_mq._store.postgres.store import any_lease, check_server, schema_info, with_lease
from wsr_mq._store.postgres.tx import APPLICATIONS, OPEN, QUEUES, SEQUENCE, SchemaInfo
from wsr_mq._store.sql import Tx

_LOCK_TIMED_OUT = "55P03"
_CLOSING_WAIT = 1  # seconds, for a connection that is about to close
_SETTINGS = (
    "SELECT set_config('lock_timeout', '2s', true), "  # other managers' writes may queue behind a wait
    "set_config('statement_timeout', '0', true), "
    "set_config('idle_in_transaction_session_timeout', '0', true), "
    "set_config('synchronous_commit', "
    "COALESCE(NULLIF(current_setting('synchronous_commit'), 'off'), 'on'), true), "
    "pg_advisory_xact_lock(?)"  # the session's: by it a slow statement is told from a silent server
)


@contextlib.contextmanager
def postgres_bulk(url: str) -> Iterator[PostgresBulk]:
    address = Address(url)
    with contextlib.closing(Pool(address)) as pool:
        check_server(pool)
        try:
            with contextlib.closing(pool.connect(STALL)) as channel:
                bulk = PostgresBulk(channel)
                yield bulk
                bulk.tx.end()  # closing rolls back too, but frees the locks a moment later
        except psycopg.Error as error:
            raise address.failure(error) from error


class _BulkTx(ReadingTx):
    """It writes too, one statement at a time."""

    def _opening(self) -> list[Statement]:
        self.open = True
        return [
            ("BEGIN ISOLATION LEVEL READ COMMITTED", ()),
            (UNPLAN, ()),  # it reads whole tables, which the session's settings would keep from scanning
            (_SETTINGS, (self._channel.session,)),
        ]

    def _wait_for(self, sql: str, values: Sequence[Any]) -> None:
        self.run(sql, values)


class PostgresBulk:
    def __init__(self, channel: Channel) -> None:
        self.where = channel.address.shown
        self._channel = channel
        self.tx = _BulkTx(SchemaInfo(), channel, snapshot=False)

    def has_consumers(self, tx: Tx) -> bool:
        return any_lease(tx)

    def exclude_others(self, manager: int) -> bool:
        # With no name it leaves the tables to the search path, as a migration needs.
        schema = attrs.evolve(schema_info(self.tx, manager), name="")
        self.tx = _BulkTx(schema, self._channel, snapshot=False)
        self.tx.open = True  # it goes on with the same transaction
        # A wait in the lock's queue would turn away the new connections of a manager that is running.
        deadline = time.monotonic() + _CLOSING_WAIT
        while self.tx.query("SELECT pg_try_advisory_xact_lock(?)", (schema.lock_number(OPEN),)) != [(True,)]:
            if time.monotonic() > deadline:
                return False
            time.sleep(0.05)
        try:
            for key in (APPLICATIONS, QUEUES):
                self.tx.run("SELECT pg_advisory_xact_lock(?)", (schema.lock_number(key),))
        except psycopg.Error as error:
            if error.sqlstate == _LOCK_TIMED_OUT:
                return False
            raise
        return True

    def alive(self, owners: Collection[str]) -> set[str]:
        return with_lease(self.tx, owners)

    def lock_for_loading(self) -> None:
        self.tx.lock_schema()

    def highest_number(self) -> int:
        return int(self.tx.query(f"SELECT COALESCE(pg_sequence_last_value({SEQUENCE}), 0)")[0][0])

    def reserve_numbers(self, count: int) -> int:
        # This changes nothing, but keeps the other managers from drawing a number until the commit.
        self.tx.run("ALTER SEQUENCE wsr_mq_events_number_seq INCREMENT BY 1")
        [(last,)] = self.tx.query(f"SELECT setval({SEQUENCE}, nextval({SEQUENCE}) + ?)", (count,))
        return int(last) - count

    def columns(self, table: str) -> list[str]:
        sql = "SELECT attname::text FROM pg_attribute WHERE attrelid = to_regclass(?) AND attnum > 0"
        return [name for (name,) in self.tx.query(f"{sql} AND NOT attisdropped ORDER BY attnum", (table,))]

    def stream(self, sql: str) -> Generator[Sequence[Any]]:
        try:
            yield from self._channel.connection.cursor(binary=True).stream(sql)
            # libpq stays in single-row mode for a pipeline that follows, until a plain query ends that.
            self._channel.connection.execute("SELECT 1")
        except psycopg.Error as error:  # or the other store would be blamed
            raise self._channel.address.failure(error) from error

    def load(self, table: str, columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
        with self._channel.connection.cursor().copy(
            f"COPY {table} ({', '.join(columns)}) FROM STDIN"
        ) as copy:
            for row in rows:
                copy.write_row(row)

    def commit(self) -> None:
        self.tx.run("COMMIT")
        self.tx.open = False
