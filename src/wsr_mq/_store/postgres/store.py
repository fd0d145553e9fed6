"""The PostgreSQL store: runs transactions, repeats some, and finds out what a lost commit did.

A connection can fail between a `COMMIT` and its answer. Repeating the write might then store it twice, and
raising might refuse a message that is stored. So each write also records its number under its session, in
`wsr_mq_commits`. After such a failure another connection ends the old session, bars it from committing, and
reads that number.
"""

from __future__ import annotations

import contextlib
import itertools
import random
import threading
import time
import weakref
from collections.abc import Callable, Collection
from typing import NamedTuple

import psycopg

from wsr_mq._model.errors import ConfigurationError, JMSException, StoreError
from wsr_mq._store.contract import LOCK_WAIT, GaveWay, T, Work, closed, inside_commit
from wsr_mq._store.external import ExternalConnection
from wsr_mq._store.postgres.address import READ_ONLY, Address, is_loss
from wsr_mq._store.postgres.channel import Channel
from wsr_mq._store.postgres.external import within
from wsr_mq._store.postgres.heartbeat import Heartbeat
from wsr_mq._store.postgres.pipelined import STALE, ReadingTx, WritingTx
from wsr_mq._store.postgres.pool import Pool, being_copied
from wsr_mq._store.postgres.tx import (
    APPLICATIONS,
    AS_LOGIN,
    AS_USUAL,
    HOLDERS,
    HOLDERS_OF_EITHER,
    IDENTITY,
    NOW,
    OPEN,
    QUEUES,
    SEQUENCE,
    SchemaInfo,
)
from wsr_mq._store.schema import open_manager
from wsr_mq._store.sql import Tx

_OLDEST_SERVER = 12  # for plan_cache_mode, and the vacuum settings of the messages table
_OLDEST_LIBPQ = 14  # for pipelines
_PASSING = ("40P01", "55P03")  # a deadlock, and a lock's timeout
_GRACE = 3  # seconds that others get to renew their leases after an outage
_BAR = (
    f"INSERT INTO wsr_mq_commits AS old VALUES (?, -1, {NOW}) ON CONFLICT (session) "
    "DO UPDATE SET last_number = -ABS(old.last_number), at = excluded.at RETURNING -last_number"
)


class Writers(NamedTuple):
    """The transactions that may still commit rows behind those that a reader has seen."""

    highest: int  # of the numbers given out. Each belongs to a finished transaction, or to one in `floors`.
    floors: dict[str, int]  # for each open transaction, a number below all of its own


def _look_at_writers(tx: Tx, schema: SchemaInfo, earlier: Writers) -> Writers:
    """A writer holds a lock before it draws a number, so one that is new since `earlier` drew a later one."""
    [(highest,)] = tx.query(f"SELECT COALESCE(pg_sequence_last_value({SEQUENCE}), 0)")
    locks = schema.lock_number(QUEUES), schema.lock_number(APPLICATIONS)
    found = tx.query(f"SELECT virtualtransaction, pid {HOLDERS_OF_EITHER}", locks)
    # PREPARE TRANSACTION leaves a writer without a process, and may rename it.
    return Writers(
        highest, {name: earlier.floors.get(name, earlier.highest if pid else 0) for name, pid in found}
    )


class PostgresStore:
    def __init__(self, url: str, name: str | None, *, create: bool, sync: bool, lease: float) -> None:
        self._address = Address(url)
        self._sync = sync
        self._idle = min(max(lease, LOCK_WAIT), 86400)  # a process paused in a transaction loses its locks
        self._pool = Pool(self._address)
        self._schema = SchemaInfo()
        self._writing: set[int] = set()  # threads
        self._writers = 0, Writers(0, {})  # the last look, after that many restarts
        where = self._address.shown
        try:
            check_server(self._pool)
            number, self.name = open_manager(self, name, where, create=create, in_use=any_lease)
            self._schema = self.read(lambda tx: schema_info(tx, number))
            self._pool.open_lock = self._schema.lock_number(OPEN)
            self.read(lambda tx: None)  # so that a copy sees a manager that has done nothing yet
        except BaseException:
            self._pool.close()
            raise
        self.place = self._schema.identity
        self._grace = min(lease, _GRACE)
        self._heartbeat = Heartbeat(self._pool, self._schema, self.name, lease)
        for end in (self._heartbeat.stop, self._pool.close):  # for a manager that is dropped without close()
            weakref.finalize(self, end).atexit = False

    @property
    def restarts(self) -> int:
        return self._pool.losses

    def read(self, work: Work[T], *, snapshot: bool = False) -> T:
        again = True
        while True:
            tx = None
            try:
                channel = self._pool.take()
                tx = ReadingTx(self._schema, channel, snapshot)
                try:
                    return work(tx)
                finally:
                    self._finish(tx, channel)
            except psycopg.Error as error:
                if not (tx and is_loss(error) and again):
                    raise self._address.failure(error) from error
                again = False
                self._pool.note_loss()

    def _finish(self, tx: ReadingTx, channel: Channel) -> bool:
        """Gives the connection back, and returns whether it broke. From then on it may be another's."""
        try:
            with contextlib.suppress(psycopg.Error):  # closing it rolls back as well
                tx.end()
            return not channel.in_step
        finally:
            self._pool.give_back(channel, usable=channel.in_step and not tx.open)

    def write(self, work: Work[T], *, sync: bool = True, own_commit: bool = False) -> T:
        thread = threading.get_ident()
        if thread in self._writing:
            raise inside_commit()
        try:
            self._writing.add(thread)
            return self._write(work, sync and self._sync)
        except psycopg.Error as error:
            raise self._address.failure(error) from error
        finally:
            self._writing.discard(thread)

    def _write(self, work: Work[T], sync: bool) -> T:
        # Each try waits only briefly for a lock. One that waited long would hold up all who queue behind
        # it, keep a connection from others, and take the server a second to notice as a deadlock.
        deadline = time.monotonic() + LOCK_WAIT
        losses = 0
        for tries in itertools.count(1):
            channel = self._pool.take()
            wait = min(tries / 10, 1)
            tx = WritingTx(self._schema, channel, sync=sync, guess=tries == 1, wait=wait, idle=self._idle)
            try:
                try:
                    result = work(tx)
                    tx.commit()
                    break
                finally:
                    guessed = tx.guessed
                    broken = self._finish(tx, channel)
            except JMSException as error:
                if broken:
                    self._committed(tx, channel.session, error)
                if not guessed:  # otherwise the refusal may rest on an old definition
                    raise
            except psycopg.Error as error:
                if is_loss(error) and self._committed(tx, channel.session, error):
                    break
                if error.sqlstate == READ_ONLY:  # a new connection may reach a writer
                    self._pool.note_loss()
                lost = is_loss(error) or error.sqlstate == READ_ONLY
                if lost:
                    losses += 1
                locked = error.sqlstate in _PASSING and time.monotonic() < deadline
                if tx.enlisted or not (locked or STALE in str(error) or (lost and losses <= 2)):
                    raise
                if locked and not channel.direct and self._is_being_copied():
                    raise being_copied(self._address) from None
                if locked and tx.gives_way:
                    raise GaveWay from None
                if locked:
                    time.sleep(random.SystemRandom().random() * wait)
        return result

    def _is_being_copied(self) -> bool:
        """A write that waited for the copy's end would succeed, in a store that is no longer used."""
        sql = "SELECT pg_try_advisory_xact_lock_shared(?)"
        return self.read(lambda tx: tx.query(sql, (self._pool.open_lock,))) != [(True,)]

    def _committed(self, tx: WritingTx, session: int, cause: Exception) -> bool:
        """Ends the lost session, which may still hold locks, and bars it, so that the answer stands."""
        self._pool.note_loss()
        statements = [
            ("SELECT set_config('synchronous_commit', ?, true)", (self._schema.sync_level,)),
            (AS_LOGIN, ()),
            (f"SELECT pg_terminate_backend(pid) {HOLDERS}", (session,)),
            (AS_USUAL, ()),
        ]
        if not (tx.committing and tx.mark):
            with contextlib.suppress(psycopg.Error, JMSException):
                self._pool.exchange(statements, self._schema.name)
            return False
        deadline = time.monotonic() + LOCK_WAIT
        while time.monotonic() < deadline:
            with contextlib.suppress(psycopg.Error, JMSException):
                last = self._pool.exchange([*statements, (_BAR, (session,))], self._schema.name)
                return last == [(tx.mark,)]
            time.sleep(0.1)
        raise StoreError(
            f"the connection to {self._address.shown} was lost during a commit, and the server has not come "
            "back to say whether it happened: look when it is back, or send again with the same dedup_key",
            error_code="outcome_unknown",
            linked_exception=cause,
        ) from cause

    def await_write(self) -> None:
        """There are many writers."""

    def settled(self) -> int:
        highest, floors = self.writers()
        return min([highest, *floors.values()])

    def writers(self) -> Writers:
        restarts = self.restarts
        then, earlier = self._writers
        if then != restarts:
            earlier = Writers(0, {})
        found = self.read(lambda tx: _look_at_writers(tx, self._schema, earlier))
        self._writers = restarts, found
        return found

    def within(self, external: ExternalConnection, work: Work[T]) -> T:
        if self._pool.closed:
            raise closed()
        try:
            return within(external, self._schema, self._address.shown, work)
        except psycopg.Error as error:
            raise self._address.failure(error) from error

    def has_ended(self, key: str, external: ExternalConnection | None) -> bool:
        sql, number = "SELECT pg_try_advisory_xact_lock(?)", self._schema.lock_number(key)
        return self.read(lambda tx: tx.query(sql, (number,))) == [(True,)]

    def register_owner(self, owner: str) -> None:
        if not self._heartbeat.renews(owner):
            self.read(lambda tx: tx.query(*self._heartbeat.renewal(owner)))  # before its first claim
            self._heartbeat.register_owner(owner)

    def alive(self, owners: Collection[str]) -> set[str]:
        if not owners or time.monotonic() < self._pool.lost_at + self._grace:
            return set(owners)
        return self.read(lambda tx: with_lease(tx, owners))

    def signal(self, queues: Collection[str]) -> None:
        self._heartbeat.signal(queues)

    def watch(self, callback: Callable[[str], None]) -> None:
        self._heartbeat.watch(callback)

    def before_fork(self) -> None:
        pass

    def after_fork(self, *, child: bool) -> None:
        if child:
            self._pool.forget()
            self._heartbeat.forget()
            self._writing = set()

    def close(self) -> None:
        if threading.get_ident() in self._writing:
            raise inside_commit()
        self._heartbeat.close()
        if self._heartbeat.owners and not self._pool.closed:
            sql = "DELETE FROM wsr_mq_owners WHERE owner = ANY(?)"
            with contextlib.suppress(psycopg.Error, JMSException):  # the leases end by themselves too
                self._pool.exchange([(sql, [list(self._heartbeat.owners)])], self._schema.name)
        self._pool.close()


def check_server(pool: Pool) -> None:
    where = pool.address.shown
    libpq = psycopg.pq.version() // 10000
    if libpq < _OLDEST_LIBPQ:
        raise ConfigurationError(
            f"psycopg uses libpq {libpq}, and {_OLDEST_LIBPQ} or later is needed: install psycopg[binary]"
        )
    sql = "SELECT current_setting('server_version_num')::int / 10000, current_setting('server_encoding')"
    try:
        [(version, encoding)] = pool.exchange([(sql, ())], "")
    except psycopg.Error as error:
        raise pool.address.failure(error) from error
    if version < _OLDEST_SERVER:
        raise ConfigurationError(
            f"{where} runs PostgreSQL {version}: upgrade the server to {_OLDEST_SERVER} or later"
        )
    if encoding != "UTF8":
        raise ConfigurationError(f"{where} has the encoding {encoding}: use a database with ENCODING 'UTF8'")


def with_lease(tx: Tx, owners: Collection[str]) -> set[str]:
    sql = f"SELECT owner FROM wsr_mq_owners WHERE owner = ANY(?) AND expires > {NOW}"
    return {owner for (owner,) in tx.query(sql, [list(owners)])}


def any_lease(tx: Tx) -> bool:
    return bool(tx.query(f"SELECT 1 FROM wsr_mq_owners WHERE expires > {NOW} LIMIT 1"))


def schema_info(tx: Tx, manager: int) -> SchemaInfo:
    [(where, identity, level)] = tx.query(
        f"SELECT relnamespace::regnamespace::text, {IDENTITY}, current_setting('synchronous_commit') "
        "FROM wsr_mq_meta AS meta JOIN pg_class ON pg_class.oid = meta.tableoid"
    )
    return SchemaInfo(manager, where, identity, "on" if level == "off" else level)
