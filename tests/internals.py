"""The private names that tests of behaviour need, so that moving one of them changes only this file.

Unit tests of the model, the ledger and the store import what they test. Each helper here imports for itself:
a name that has moved then fails only the tests that use it, and the first release can import this file.
"""

import contextlib
import pkgutil
import socket
import sys
import weakref

LIMITS = {
    "counts of a dead queue": "wsr_mq._ledger.reports._MOST_COUNTS",
    "server's patience": "wsr_mq._wire.server.PATIENCE",
    "server's idle time": "wsr_mq._wire.server.IDLE",
    "server's connections": "wsr_mq._wire.server.MAX_CONNECTIONS",
    "transfer's size": "wsr_mq._wire.app.MAX_REQUEST",
    "bytes held by the server": "wsr_mq._wire.app.MAX_HELD",
    "remote request's size": "wsr_mq._wire.inspection.MAX_REQUEST",
    "remote answer's size": "wsr_mq._wire.inspection.MAX_ANSWER",
    "pool's connections": "wsr_mq._store.postgres.pool._SIZE",
    "gauge's patience": "wsr_mq.otel._gauges._PATIENCE",
    "console's patience": "wsr_mq.console._sites._PATIENCE",
    "rows read for a page": "wsr_mq._inspection._READ",
    "slow handler's time": "wsr_mq._model.trouble._LONG_WAIT",
    "rows counted in a write": "wsr_mq._ledger.definitions._COUNTED_AT_ONCE",
    "history's default events": "wsr_mq._ledger.retention._DEFAULT_EVENTS",
    "rows in a sweep": "wsr_mq._ledger.housekeeping.PAGE",
    "claim's look ahead": "wsr_mq._ledger.housekeeping._LOOK_AHEAD",
    "keys dropped in a write": "wsr_mq._ledger.definitions.PAGE",
    "rows in an operator's write": "wsr_mq._ledger.admin.PAGE",
    "long queue's depth": "wsr_mq._ledger.reports._LONG",
}


def limit(name):
    return pkgutil.resolve_name(LIMITS[name])


def set_limit(monkeypatch, name, value):
    monkeypatch.setattr(LIMITS[name], value)


def row_state(name):
    """The number that the column `state` holds for a state such as "HELD"."""
    from wsr_mq._store import rows

    return getattr(rows, name)


def inspector(manager):
    """The read-only interface that diagnosis, the command and the console use."""
    from wsr_mq import _inspection

    return _inspection.inspector(manager)


def page_query(**filters):
    """The filter that an inspector's `page` takes."""
    from wsr_mq._model.inspection import Query

    return Query(**filters)


def is_annotated(event):
    return event._annotated


def remote_content_type():
    from wsr_mq._wire import inspection

    return inspection.CONTENT_TYPE


def demo():
    """The module behind the console's demonstration, with its `MANAGERS` and `play`."""
    return pkgutil.resolve_name("wsr_mq._cli.demo")


def watch_for_collection(qm):
    """A weak reference that dies once nothing keeps the inside of the manager."""
    return weakref.ref(qm._ledger)


def lose_liveness_locks(qm):
    """SQLite has no lease to outlast: an owner is taken for dead only if it loses its locks."""
    qm._ledger.store._locks.forget()


def repeat_each_write(monkeypatch, qm):
    """Runs each write's work once in a transaction that rolls back, as the store's contract allows."""
    own_store = qm._ledger.store
    write = type(own_store).write

    def twice(store, work, **options):
        def undone(tx):
            work(tx)
            raise LookupError

        if store is own_store:
            with contextlib.suppress(LookupError):
                write(store, undone, **options)
        return write(store, work, **options)

    monkeypatch.setattr(type(own_store), "write", twice)


def after_reading_subscriptions(monkeypatch, action):
    """Runs `action` once, just after a send has next read a topic's subscriptions."""
    from wsr_mq._store import subscriptions

    of_topic = subscriptions.of_topic

    def read_then_act(tx, topic):
        found = of_topic(tx, topic)
        monkeypatch.setattr(subscriptions, "of_topic", of_topic)
        action()
        return found

    monkeypatch.setattr(subscriptions, "of_topic", read_then_act)


def set_poll(monkeypatch, seconds):
    """How often managers look at their stores unasked. A long time lays a lost wake-up bare."""
    for name, module in list(sys.modules.items()):
        if name.startswith("wsr_mq.") and "POLL" in vars(module):
            monkeypatch.setattr(module, "POLL", seconds)


def sleepers(qm, queue):
    """How many receives and listeners have found nothing on the queue, and wait."""
    line = qm._ledger.waiters.lines.get(queue)
    return len(line.asleep) if line else 0


def before_each_write(monkeypatch, qm, action):
    """Runs `action` on the writer's thread, before it asks for the store's write lock."""
    own_store = qm._ledger.store
    write = type(own_store).write

    def act_then_write(store, work, **options):
        if store is own_store:
            action()
        return write(store, work, **options)

    monkeypatch.setattr(type(own_store), "write", act_then_write)


def around_the_next_write(monkeypatch, qm, before, after):
    write = qm._ledger.write

    def once(work, **options):
        monkeypatch.setattr(qm._ledger, "write", write)
        before()
        result = write(work, **options)
        after()
        return result

    monkeypatch.setattr(qm._ledger, "write", once)


def flow_lock_number(qm, queue):
    """Of the PostgreSQL advisory lock that a claim from a queue with limits takes."""
    return qm._ledger.store._schema.lock_number(f"key flow {queue}")


def before_an_input_is_first_read(monkeypatch, action):
    """Calls `action` once, between an instance's look at an input and its reading of the body."""
    from wsr_mq._hosting import Host

    read = Host.read

    def act_and_read(host, each):
        monkeypatch.setattr(Host, "read", read)
        action()
        return read(host, each)

    monkeypatch.setattr(Host, "read", act_and_read)


def watch_borrowed_connections(monkeypatch, action):
    """Calls `action` with the local port of each connection taken from a pool, on the thread that took it."""
    from wsr_mq._store.postgres.pool import Pool

    take = Pool.take

    def take_and_tell(pool):
        channel = take(pool)
        with socket.socket(fileno=socket.dup(channel.socket)) as end:
            if end.family == socket.AF_INET:
                action(end.getsockname()[1])
        return channel

    monkeypatch.setattr(Pool, "take", take_and_tell)


def record_queries(monkeypatch):
    """Returns a list that gains the text of each statement that fetches rows, on either database."""
    from wsr_mq._store.postgres.pipelined import ReadingTx
    from wsr_mq._store.sqlite.tx import SqliteTx

    queries = []

    def recording(query):
        def record(tx, sql, *values):
            queries.append(sql)
            return query(tx, sql, *values)

        return record

    for kind in (SqliteTx, ReadingTx):
        monkeypatch.setattr(kind, "query", recording(kind.query))
    return queries


def delay_owed_settlements(monkeypatch, seconds):
    """For so long, no thread writes an async receive's acknowledgement unasked."""
    monkeypatch.setattr("wsr_mq._delivery.owed._HEAD_START", seconds)


def is_settled(qm):
    """Whether a stop would have nothing to wait for."""
    return qm._runtime.dispatcher.idle


def give_up_on_unsettled(qm):
    """Keeps a manager that is stuck from hanging in its close."""
    qm._runtime.give_up()


def before_each_step_of_a_transfer(monkeypatch, receiver, action):
    """Calls `action` before each commit that stores transferred messages, with no lock held."""
    write = receiver._ledger.write

    def watched(work, **options):
        if "waiting" in getattr(work, "keywords", ()):
            action()
        return write(work, **options)

    monkeypatch.setattr(receiver._ledger, "write", watched)


def redrive_in_steps(qm, limit):
    """Yields how many messages each commit of a redrive moved."""
    from wsr_mq._inspection import Local

    return Local(qm).redrive_in_steps("DMQ", {}, limit, dry_run=False)


def record_rows_read(monkeypatch):
    """Returns a list that gains the number of messages that each statement fetches whole."""
    from wsr_mq._store.sql import Tx

    counts = []
    fetch = Tx.rows

    def counting(tx, where, values):
        rows = fetch(tx, where, values)
        counts.append(len(rows))
        return rows

    monkeypatch.setattr(Tx, "rows", counting)
    return counts


def open_keys(qm):
    """The stored keys that say that a step takes a reply, or that a cancel has revived an instance."""
    from wsr_mq._store.instances import OPEN_KEYS

    keys = qm._ledger.store.read(lambda tx: tx.query("SELECT key FROM wsr_mq_keys", ()))
    return [key for (key,) in keys if key.startswith(OPEN_KEYS)]


def queues_in_trouble(qm, max_wait):
    """Those that `wsr-mq health` would name, for a manager that the command cannot open."""
    from wsr_mq._inspection import inspector
    from wsr_mq._model.trouble import judge

    return {each.stats.queue for each in inspector(qm).vitals() if judge(each, max_wait, None).problems}


def tables_that_copy_knows():
    from wsr_mq._copying import tables

    return {*(table.name for table in tables.COPIED), *tables.FOLDED_IN, *tables.OF_THE_STORE}


def after_each_page_of_a_copy(monkeypatch, action):
    """Calls `action` in place of showing progress."""
    from wsr_mq import _copying

    copy_manager = _copying.copy_manager

    def watched(source, target, name, progress):
        return copy_manager(source, target, name, lambda done, total: action())

    monkeypatch.setattr(_copying, "copy_manager", watched)
